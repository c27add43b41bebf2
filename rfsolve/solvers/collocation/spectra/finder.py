"""Refining a mesh for several modes at once, by treating one mixture of them as the solution."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import numpy as np

from rfsolve.adapt.collocation.estimate import Fit
from rfsolve.adapt.collocation.rounds import Method, retuned
from rfsolve.arrays import Array, Host
from rfsolve.budget import Stuck
from rfsolve.context import Context
from rfsolve.discrete.collocation.factorization import QRFactorization
from rfsolve.discrete.collocation.form import StrongForm
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.discrete.collocation.system import CollocationSystem
from rfsolve.problem.pencil import EVER_LOWER, Pencil
from rfsolve.results.expansion import Expansion, Functions
from rfsolve.solvers.collocation.spectra.modes import Modes, Resolvent, orthonormal

# Values this close, beside their distance from the shift, are found together or not at all.
_CLUSTER = 2e-3
# The shift stays below the lowest value by between these fractions of the spread of the wanted
# ones: further is slow to converge, and nearer inflates the errors.
_NEAREST, _USUAL, _FURTHEST = 0.03, 0.2, 1.5
# The bottom of a spectrum is sought so often.
_MOST_DESCENTS = 8
# A mixture that loses more than this on another mesh no longer holds all the modes.
_KEPT = 0.95
# On a mesh that is not the last, modes are iterated to this fraction of its error.
_ROUGH = 1e-3
# The error below which the lowest value is trusted enough to move the shift up to it.
_RESOLVED = 1e-3
_MOST_RETUNINGS = 10


@dataclass(frozen=True, eq=False)
class ModalFit(Fit):
    """A fit of a mixture, and the modes that it is made of."""

    resolvent: Resolvent | None = None
    modes: Modes | None = None


class ModeFinder:
    """Finds so many real modes: the lowest, or those nearest a value."""

    def __init__(
        self, form: StrongForm, pencil: Pencil, count: int, near: float | None, context: Context
    ) -> None:
        self.pencil, self._count, self.near, self.context = pencil, count, near, context
        self.method = Method(self._converge, self._retuned, _MOST_RETUNINGS)
        self.block = count + max(count, 6)
        self.shift, self._descents, self._lowest = pencil.shift, 0, np.inf
        self._last: list[Expansion] = []
        self._error = 1.0
        """That of the last fit."""
        self.masses = [pencil.mass(relation) for relation in form.stated]
        moved = {jet.payload.symbol for mass in self.masses for jet in mass.jets}
        is_moved = [not moved.isdisjoint(unknown.symbols) for unknown in form.problem.unknowns]
        self.weighed = [i for own in itertools.compress(form.fields, is_moved) for i in own]
        """The positions of the symbols of the fields that the eigenvalue multiplies."""
        # A mode may well be constant, so its error is relative to its norm.
        self._least_sizes = 0.5 * np.array(is_moved)

    def moved(self, space: FeatureSpace, shift: float) -> FeatureSpace:
        """A space with the relations at another shift, which is the finder's from now on."""
        self.shift = float(shift)
        relations = [self.pencil.at(relation, self.shift) for relation in space.form.stated]
        return space.posing(relations=relations, least_sizes=self._least_sizes)

    def descended(self, space: FeatureSpace, shift: float) -> FeatureSpace:
        """The same, below a value that was lower than expected."""
        self._descents += 1
        if self._descents >= _MOST_DESCENTS:
            raise Stuck(EVER_LOWER)
        return self.moved(space, shift)

    def _resolvent(self, system: CollocationSystem, earlier: Fit | None = None) -> Resolvent:
        mass = system.coefficients_of(self.masses)
        return Resolvent(factorised(system, earlier), mass, self.shift, self.weighed)

    def nearest(self, space: FeatureSpace, probes: int) -> complex:
        """Roughly the value nearest the shift; infinity if none stands out."""
        resolvent = self._resolvent(CollocationSystem(space, self.context))
        sources = self._sources(resolvent, probes)
        found = resolvent.modes(sources, lambda v: (np.argsort(np.abs(v - self.shift)), 1), 1e-2)
        return complex(found.values[0] if found.residual < 0.1 else np.inf)

    def _sources(self, resolvent: Resolvent, count: int) -> Array:
        """The last mesh's modes as sources, then noise; it brings in any mode that was missed."""
        system = resolvent.system
        is_source = resolvent.factors.weighted(np.abs(resolvent.mass).sum(axis=0))
        noise = system.context.rng.normal(size=(len(is_source), count)) * is_source[:, None]
        for column, functions in enumerate(self._last[: count - 2]):
            jets = system.sample(functions)[:, system.row_points]
            noise[:, column] = resolvent.factors.weighted((resolvent.mass * jets).sum(axis=0))
        return system.context.backend.asarray(noise)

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

    def _converge(
        self,
        system: CollocationSystem,
        start: Functions,
        tol: float,
        final: bool,
        earlier: Fit | None,
    ) -> Fit:
        resolvent, initial = self._resolvent(system, earlier), system.sample(start)
        accuracy = 0.0 if final else _ROUGH * self._error
        fit = self._mixture(resolvent, initial, max(tol / 30, accuracy))
        if accuracy > tol / 30 and fit.bias > _ROUGH * fit.predicted * 30:
            fit = self._mixture(resolvent, initial, max(tol / 30, _ROUGH * fit.predicted))
        self._error = min(fit.predicted, 1.0)
        return fit

    def _mixture(self, resolvent: Resolvent, initial: Host, accuracy: float) -> ModalFit:
        system, backend = resolvent.system, resolvent.system.context.backend
        modes = resolvent.modes(self._sources(resolvent, self.block), self._select, accuracy)
        wanted = slice(modes.wanted)
        real = np.where(modes.values.imag >= 0, modes.coefficients.real, modes.coefficients.imag)
        self._last = [resolvent.expansion(column) for column in real.T]

        # The start's part in the wanted modes, unless it lacks some: then a new, even mixture.
        basis, _ = orthonormal(resolvent.sample(real[:, wanted]))
        given = system.weighted_values(initial, self.weighed)
        amounts = basis.T @ given
        if not np.linalg.norm(amounts) > _KEPT * np.linalg.norm(given):
            amounts = system.context.rng.choice([-1.0, 1.0], basis.shape[1]) / np.sqrt(
                basis.shape[1]
            )
        parts = np.linalg.lstsq(modes.samples[:, wanted], basis @ amounts)[0]
        parts = parts * (modes.values[wanted] - self.shift)
        source = (modes.coefficients[:, wanted] @ parts).real
        targets = backend.to_host(resolvent.targets(source[:, None]))[:, 0]
        step = resolvent.factors.step_to(targets, {})
        fit = ModalFit.of(resolvent.factors, step, initial)
        return replace(fit, bias=modes.residual, is_forced=True, resolvent=resolvent, modes=modes)

    def _retuned(self, fit: Fit, tol: float) -> FeatureSpace:
        assert isinstance(fit, ModalFit) and fit.modes is not None
        space, values = retuned(fit, tol), fit.modes.values[: fit.modes.wanted + 1]
        if self.near is not None:
            return self._kept_near(space, self.near, values)
        # A mode that has been resolved once may be missing from the next space.
        lowest = min(values.real.min(), self._lowest)
        spread = values.real.max() - lowest
        self._lowest = lowest if fit.predicted < _RESOLVED else self._lowest
        # A mode that is only half resolved vanishes if the shift comes close.
        is_settled = fit.predicted < (1.0 if lowest < self.shift else _RESOLVED)
        if not is_settled or _NEAREST * spread <= lowest - self.shift <= _FURTHEST * spread:
            return space
        return (self.descended if lowest < self.shift else self.moved)(
            space, lowest - _USUAL * spread
        )

    def _kept_near(self, space: FeatureSpace, near: float, values: Host) -> FeatureSpace:
        """Move a shift that is on a value, or so far from ``near`` that it finds other values."""
        distances = np.abs(values - self.shift)
        step = _NEAREST * distances[-1] / max(len(values) - 1, 1)
        if abs(self.shift - near) > distances.max() / 2:
            return self.moved(space, near + 3 * step)
        return self.moved(space, self.shift + 3 * step) if distances.min() <= step else space


def factorised(system: CollocationSystem, earlier: Fit | None) -> QRFactorization:
    """A linear system's factors, with what an earlier fit can give up of its own."""
    zero = np.zeros((len(system.plan.jets), len(system.points)))
    coefficients = system.linearise(zero).coefficients
    return QRFactorization(system, coefficients, earlier.factors if earlier else None)
