"""Refining a mesh for several modes at once, by treating one mixture of them as the solution."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

from rfsolve.adaptive.adapt import Adapter
from rfsolve.adaptive.newton import Fit
from rfsolve.adaptive.setup import Slab
from rfsolve.adaptive.spectra.modes import Modes, Resolvent, orthonormal
from rfsolve.adaptive.system import System
from rfsolve.arrays import Array, Host
from rfsolve.errors import ProblemError
from rfsolve.problem.pencil import NO_LOWEST, Pencil
from rfsolve.results.expansion import Expansion, Functions

# Values this close, beside their distance from the shift, are found together or not at all.
_CLUSTER = 2e-3
# The shift stays below the lowest value by between these fractions of the spread of the wanted
# ones: further is slow to converge, and nearer inflates the errors.
_NEAREST, _USUAL, _FURTHEST = 0.03, 0.2, 1.5
# A spectrum whose bottom has had to be sought so often has none.
_MOST_DESCENTS = 8
# A mixture that loses more than this on another mesh no longer holds all the modes.
_KEPT = 0.95
# On a mesh that is not the last, modes are iterated to this fraction of its error.
_ROUGH = 1e-3
# The error below which the lowest value is trusted enough to move the shift up to it.
_RESOLVED = 1e-3


@dataclass
class ModalFit(Fit):
    """A fit of a mixture, and the modes that it is made of."""

    resolvent: Resolvent | None = None
    modes: Modes | None = None


class ModeFinder(Adapter):
    """Finds so many real modes: the lowest, or those nearest a value."""

    most_retunings, is_plain, is_source_free = 10, False, False

    def __init__(self, slab: Slab, pencil: Pencil, count: int, near: float | None) -> None:
        super().__init__()
        self.slab, self.pencil, self._count, self.near = slab, pencil, count, near
        self.block = count + max(count, 6)
        self.shift, self._descents = pencil.shift, 0
        self._last: list[Expansion] = []
        setup = slab.setup
        self.masses = [pencil.mass(relation) for relation in setup.relations]
        moved = {jet.payload.symbol for mass in self.masses for jet in mass.jets}
        is_moved = [not moved.isdisjoint(unknown.symbols) for unknown in setup.problem.unknowns]
        self.weighed = [i for own in itertools.compress(setup.fields, is_moved) for i in own]
        """The positions of the symbols of the fields that the eigenvalue multiplies."""
        # A mode may well be constant, so its error is relative to its norm.
        slab.least_sizes = 0.5 * np.array(is_moved)

    def move(self, shift: float) -> None:
        """Give the slab the relations at another shift."""
        self.shift = float(shift)
        self.slab.relations = [self.pencil.at(r, self.shift) for r in self.slab.setup.relations]

    def descend(self, shift: float) -> None:
        """Move below a value that was lower than expected."""
        self._descents += 1
        if self._descents >= _MOST_DESCENTS:
            raise ProblemError(NO_LOWEST)
        self.move(shift)

    def factorise(self, system: System) -> Host:
        """Factorise a system at the shift, and return the factors of its mass."""
        zero = np.zeros((len(system.plan.jets), len(system.points)))
        system.factorise(system.linearise(zero).factors, 0.0)
        return system.factors_of(self.masses)

    def _resolvent(self, system: System) -> Resolvent:
        return Resolvent(system, self.factorise(system), self.shift, self.weighed)

    def nearest(self, system: System, probes: int) -> complex:
        """Roughly the value nearest the shift; infinity if none stands out."""
        resolvent = self._resolvent(system)
        sources = self._sources(resolvent, probes)
        found = resolvent.modes(sources, lambda v: (np.argsort(np.abs(v - self.shift)), 1), 1e-2)
        return complex(found.values[0] if found.residual < 0.1 else np.inf)

    def _sources(self, resolvent: Resolvent, count: int) -> Array:
        """The last mesh's modes as sources, then noise; it brings in any mode that was missed."""
        system = resolvent.system
        is_source = system.weighted(np.abs(resolvent.mass).sum(axis=0))
        noise = system.setup.rng.normal(size=(len(is_source), count)) * is_source[:, None]
        for column, functions in enumerate(self._last[: count - 2]):
            jets = system.sample(functions)[:, system.row_points]
            noise[:, column] = system.weighted((resolvent.mass * jets).sum(axis=0))
        return system.setup.backend.asarray(noise)

    def _select(self, values: Host) -> tuple[Host, int]:
        distances = np.abs(values - (self.shift if self.near is None else self.near))
        order, wanted = np.argsort(distances), min(self._count, len(values))
        while wanted < len(values) - 2:
            following = values[order[wanted]]
            gap = np.abs(values[order[:wanted], None] - [following, following.conj()]).min()
            if gap > _CLUSTER * abs(following - self.shift):
                break
            wanted += 1
        return order, wanted

    def converge(self, system: System, start: Functions, tol: float, final: bool = False) -> Fit:
        resolvent, initial = self._resolvent(system), system.sample(start)
        error = min(self.latest.predicted, 1.0) if self.latest else 1.0
        accuracy = 0.0 if final else _ROUGH * error
        fit = self._mixture(resolvent, initial, max(tol / 30, accuracy))
        if accuracy > tol / 30 and fit.bias > _ROUGH * fit.predicted * 30:
            fit = self._mixture(resolvent, initial, max(tol / 30, _ROUGH * fit.predicted))
        return fit

    def _mixture(self, resolvent: Resolvent, initial: Host, accuracy: float) -> ModalFit:
        system, backend = resolvent.system, resolvent.system.setup.backend
        modes = resolvent.modes(self._sources(resolvent, self.block), self._select, accuracy)
        wanted = slice(modes.wanted)
        real = np.where(modes.values.imag >= 0, modes.coefficients.real, modes.coefficients.imag)
        self._last = [resolvent.expansion(column) for column in real.T]

        # The start's part in the wanted modes, unless it lacks some: then a new, even mixture.
        basis, _ = orthonormal(resolvent.sample(real[:, wanted]))
        given = system.weighted_values(initial, self.weighed)
        amounts = basis.T @ given
        if not np.linalg.norm(amounts) > _KEPT * np.linalg.norm(given):
            amounts = system.setup.rng.choice([-1.0, 1.0], basis.shape[1]) / np.sqrt(basis.shape[1])
        parts = np.linalg.lstsq(modes.samples[:, wanted], basis @ amounts)[0]
        parts = parts * (modes.values[wanted] - self.shift)
        source = (modes.coefficients[:, wanted] @ parts).real
        targets = backend.to_host(resolvent.targets(source[:, None]))[:, 0]
        step = system.step_to(targets, {})
        return ModalFit(system, step, initial, modes.residual, resolvent, modes)

    def retune(self, fit: Fit, tol: float) -> bool:
        assert isinstance(fit, ModalFit) and fit.modes is not None
        values, wanted = fit.modes.values, fit.modes.wanted
        rescaled, following = super().retune(fit, tol), min(wanted, len(values) - 1)
        if self.near is not None:
            return self._stay_near(self.near, values[: following + 1]) or rescaled
        lowest = values[: following + 1].real.min()
        spread = values[: following + 1].real.max() - lowest
        # A mode that is only half resolved vanishes if the shift comes close.
        is_settled = fit.predicted < (1.0 if lowest < self.shift else _RESOLVED)
        if not is_settled or _NEAREST * spread <= lowest - self.shift <= _FURTHEST * spread:
            return rescaled
        (self.descend if lowest < self.shift else self.move)(lowest - _USUAL * spread)
        return True

    def _stay_near(self, near: float, values: Host) -> bool:
        """Move a shift that is on a value, or so far from ``near`` that it finds other values."""
        distances = np.abs(values - self.shift)
        step = _NEAREST * distances[-1] / max(len(values) - 1, 1)
        if abs(self.shift - near) > distances.max() / 2:
            self.move(near + 3 * step)
        elif distances.min() <= step:
            self.move(self.shift + 3 * step)
        else:
            return False
        return True
