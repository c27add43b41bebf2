"""The modes of a weak form, A u = λ M u, on one space after another."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rfsolve.adapt.context import Context
from rfsolve.adapt.cycle import adapt
from rfsolve.adapt.estimate import Estimate, combined
from rfsolve.adapt.loop import Round
from rfsolve.adapt.posedness import random_waves
from rfsolve.arrays import Host
from rfsolve.budget import ROUND_OFF, Stuck
from rfsolve.discrete.form import Form, weak_form
from rfsolve.discrete.functions import transferred
from rfsolve.discrete.galerkin import System
from rfsolve.discrete.mesh import Features
from rfsolve.discrete.space import Space
from rfsolve.errors import ProblemError
from rfsolve.linalg.krylov import CLUSTER
from rfsolve.problem.pencil import NO_LOWEST, Pencil
from rfsolve.problem.problem import Problem
from rfsolve.problem.unknowns import Parameter
from rfsolve.results.answer import Answer
from rfsolve.solvers.mode_errors import Pairs
from rfsolve.solvers.resolvent import ASIDE, SHARE, Resolvent, Spectrum
from rfsolve.solvers.sensitivity import held_places
from rfsolve.solvers.wells import Wells
from rfsolve.symbolic import nodes

# Modes past the wanted ones that are watched, in case one of them belongs lower.
_GUARDS = 2
# The shift stays below the lowest value by between these fractions of the spread of the wanted
# ones: further is slow to converge, and nearer loses digits.
_NEAREST, _USUAL, _FURTHEST = 1e-4, 0.1, 1.0
_MOST_MOVES, _MOST_DESCENTS = 24, 8
# An imaginary part of so many errors is not the mesh's.
_SURELY = 10.0


def modal_form(problem: Problem, eigenvalue: Parameter) -> Form | None:
    """The form that holds the eigenvalue; None if there is none, or if a flux has the value."""
    if not (form := weak_form(problem, eigenvalue.symbols)):
        return None
    fluxes = nodes.unknown_jets(part for law in form.laws for part in law.flux)
    return None if any(jet.payload.symbol in form.held for jet in fluxes) else form


class _Finder:
    """Finds so many modes on one space after another: the lowest, or those nearest a value."""

    def __init__(
        self, form: Form, pencil: Pencil, count: int, near: float | None, context: Context
    ) -> None:
        self._count, self._near, self._context = count, near, context
        self._waves = random_waves(form, context.rng)
        self._block = count + _GUARDS + max(4, count // 3)
        outline = pencil.outline(pencil.problem.relations, form.problem.domain.extent.box)
        self._shift = (
            outline.bottom - ASIDE * outline.spacing
            if near is None
            else near + ASIDE * outline.slowest
        )
        self._bottom = self._floor = outline.bottom
        self._descents, self._modes = 0, np.empty(0)
        self.found: list[tuple[complex, Host, Estimate]] = []

    def __call__(self, space: Space, last: Round | None) -> Round:
        system, tol, count = System(space, self._waves), self._context.tol, self._count
        start = self._context.rng.normal(size=(self._block, space.size))
        if last and len(self._modes):
            # The last rows stay noise, which brings in any mode that was missed.
            kept = self._modes[: self._block - _GUARDS]
            start[: len(kept)] = transferred(space, last.space, kept)
        resolvent = Resolvent(system, self._shift, self._context)
        wells, self._modes = Wells(resolvent), np.empty(0)
        if self._near is None:
            floor = wells.floor(self._bottom)
            if floor < self._floor - CLUSTER * abs(self._floor - self._shift):
                if missed := wells.hiding_places(-np.inf):
                    return _unsolved(space, missed)
                # These cells see a deeper well, which may hold a lower mode.
                self._shift, self._floor = floor - abs(self._shift - self._floor), floor
        resolvent, found = self._settled(resolvent, start)
        self._modes = found.modes
        if found.wanted < count + _GUARDS:
            return self._too_few(space, found, last)
        distances = np.abs(found.values[: found.wanted] - self._target)
        chosen = np.argsort(distances, kind="stable")[: count + _GUARDS]
        pairs = Pairs(resolvent, found, chosen, tol)
        estimates = [pairs.estimate(j) for j in range(len(chosen))]
        # A guard need only be known to lie beyond the wanted values.
        margins = (distances[chosen] - distances[chosen[count - 1]]) / np.abs(
            found.values[chosen] - self._shift
        )
        weights = (tol / np.maximum(tol, margins / 2)).tolist()
        values = found.values[chosen[:count]]
        if (checked := combined(estimates, weights)).error <= tol:
            if missed := wells.hiding_places(self._highest(values)):
                return Round(space, pairs.state(0), checked, missed=missed)
            estimates[:count] = (pairs.completed(j, estimates[j]) for j in range(count))
            checked = combined(estimates, weights)
        is_real = np.array([pairs.is_real(j) for j in range(count)])
        if not resolvent.is_complex and not is_real.all():
            # No real state solves the equations then, so the estimate means little.
            value = values[np.argmin(is_real)]
            if checked.error <= tol or abs(value.imag) > _SURELY * checked.error * abs(value):
                raise ProblemError(
                    f"the eigenvalue {value:.6g} is complex: give the fields dtype=complex"
                )
        if checked.error <= tol and max(found.residual, pairs.rounding) > tol / 2:
            raise Stuck(ROUND_OFF)
        values = np.where(is_real, pairs.values[:count].real, pairs.values[:count])
        self.found = [(value, pairs.state(j), estimates[j]) for j, value in enumerate(values)]
        return Round(space, pairs.state(0), checked)

    def _highest(self, values: Host) -> float:
        """The greatest real value that is no further from the target than one of some is."""
        return float(self._target + np.abs(values - self._target).max())

    @property
    def _target(self) -> float:
        return self._shift if self._near is None else self._near

    def _settled(self, resolvent: Resolvent, start: Host) -> tuple[Resolvent, Spectrum]:
        """The spectrum, at a shift that is neither on a value nor far from the wanted ones."""
        for _ in range(_MOST_MOVES):
            if resolvent.shift != self._shift:
                resolvent = Resolvent(resolvent.system, self._shift, self._context)
            found = resolvent.spectrum(start, self._count + _GUARDS, is_final=False)
            if found.wanted < self._count + _GUARDS or not self._move(
                found.values[: found.wanted], found.residual
            ):
                break
            start = np.vstack([found.modes[: len(start) - _GUARDS], start[-_GUARDS:]])
        self._shift = resolvent.shift
        if found.residual > SHARE * self._context.tol:
            found = resolvent.spectrum(found.modes, self._count + _GUARDS)
        return resolvent, found

    def _move(self, values: Host, residual: float) -> bool:
        distances = np.abs(values - self._shift)
        if self._near is not None:
            is_far = (
                abs(self._shift - self._near) > (distances.max() - distances[self._count - 1]) / 2
            )
            step = ASIDE * distances.max() / len(values)
            if is_far and abs(self._shift - self._near) > 2 * step:
                self._shift = self._near + step
            elif distances.min() < _NEAREST * step:
                self._shift += step
            return bool(distances[0] != abs(values[0] - self._shift))
        lowest, spread = values.real.min(), np.ptp(values.real)
        if _NEAREST * spread <= lowest - self._shift <= _FURTHEST * spread:
            return False
        self._descents += bool(lowest < self._shift)
        if self._descents >= _MOST_DESCENTS:
            raise ProblemError(NO_LOWEST)
        # A value that has not converged may still fall.
        self._shift = lowest - max(_USUAL * spread, min(residual, 0.5) * (lowest - self._shift))
        return True

    def _too_few(self, space: Space, found: Spectrum, last: Round | None) -> Round:
        """Ask for smaller cells everywhere."""
        if last and last.missed and len(space.cells) > 100 * self._block:
            raise Stuck(f"only {found.wanted} modes were found: ask for fewer")
        mesh = space.cells.mesh
        widths = mesh.widths[space.cells.boxes].max(axis=0)[None] / 2
        return _unsolved(space, Features.smooth(mesh.lower[:1], mesh.upper[:1], widths))


def _unsolved(space: Space, missed: Features) -> Round:
    nothing, state = np.zeros((len(space.cells), 1)), np.zeros(space.size)
    unknown = Estimate(nothing + 1, nothing, nothing[:, 0], state, 1.0, nothing)
    return Round(space, state, unknown, missed=missed)


def find_modes(
    space: Space, pencil: Pencil, count: int, near: float | None, context: Context
) -> tuple[Host, list[Answer]]:
    """The values in ascending order, and their modes of unit norm."""
    finder = _Finder(space.form, pencil, count, near, context)
    last = adapt(space, finder, context)
    space, answers = last.space, []
    pairs = sorted(finder.found, key=lambda pair: (pair[0].real, pair[0].imag))
    for _, mode, found in pairs:
        squares = (space.parts(mode)[0][:, : space.form.traced] ** 2).sum(axis=(1, 2))
        scales = np.full(space.size, (squares @ space.cells.volumes) ** -0.5)
        scales[held_places(space)] = 1.0
        answers.append(
            last.answer(scales * mode, replace(found, difference=scales * found.difference))
        )
    values = np.array([value for value, *_ in pairs])
    return (values if values.imag.any() else values.real.copy()), answers
