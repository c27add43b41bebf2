"""The modes of a weak form, A u = λ M u, on one space after another."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rfsolve.adapt.galerkin.audit import missed_by
from rfsolve.adapt.galerkin.estimate import Estimate, combined
from rfsolve.adapt.galerkin.posedness import contradiction, random_waves, require_regular
from rfsolve.adapt.galerkin.rounds import Round
from rfsolve.adapt.loop import adapt
from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.budget import ROUND_OFF, Stuck
from rfsolve.context import Context
from rfsolve.discrete.galerkin.boundary import boundaries
from rfsolve.discrete.galerkin.form import Form
from rfsolve.discrete.galerkin.functions import transferred
from rfsolve.discrete.galerkin.mesh import Features
from rfsolve.discrete.galerkin.space import Space
from rfsolve.discrete.galerkin.system import System
from rfsolve.errors import ProblemError
from rfsolve.problem.pencil import EVER_LOWER, Pencil
from rfsolve.results.answer import Answer
from rfsolve.solvers.galerkin.sensitivity import held_places
from rfsolve.solvers.galerkin.spectra.errors import Pairs
from rfsolve.solvers.galerkin.spectra.lower import require_none_lower
from rfsolve.solvers.galerkin.spectra.mass import Mass
from rfsolve.solvers.galerkin.spectra.resolvent import ASIDE, GUARDS, SHARE, Resolvent, Spectrum
from rfsolve.solvers.galerkin.spectra.wells import Wells
from rfsolve.solvers.galerkin.wavelengths import hiding_places

# The shift stays below the lowest value by between these fractions of the spread of the wanted
# ones: further is slow to converge, and nearer loses digits.
_NEAREST, _USUAL, _FURTHEST = 1e-4, 0.1, 1.0
_MOST_MOVES, _MOST_DESCENTS = 40, 8
# An imaginary part is the problem's own if a space with so many times less error changes it by less
# than this fraction. So many spaces are tried.
_TIGHTENING, _PERSISTENT, _MOST_COMPLEX = 10.0, 1e-3, 6
# The tolerance of the iteration on a first space, which shows errors down to about its square.
_ROUGH = 1e-3
# A mode that owes this much to the loads of spare constraints is none of the problem's.
_UNBALANCED = 1e-2
# Gains that agree to this differ by round-off.
_SAME = 1e-13
_SENSITIVE = (
    "finer cells do not settle whether the eigenvalues are real, as when they are too sensitive to "
    "round-off: loosen tol, or give the fields dtype=complex"
)


def is_pencil(space: Space) -> bool:
    """Whether the rows are linear in the eigenvalue, over one field of numbers.

    They are not if it weighs a condition's flux.
    """
    form, floors = space.form, np.full(space.form.traced, UNDERFLOW)
    if len({symbol.owner.is_complex for symbol in form.fields}) > 1:
        return False
    for part in boundaries(space):
        gains = []
        for value in ASIDE, 1 / ASIDE:
            inputs = form.at_rest({form.held[0]: value})
            if (gain := part.linearise(inputs, floors).gain) is not None:
                gains.append(gain)
        if gains and np.ptp(gains, axis=0).max() > _SAME * np.abs(gains).max():
            return False
    return True


class _Finder:
    """Finds so many modes on one space after another: the lowest, or those nearest a value."""

    def __init__(
        self, form: Form, pencil: Pencil, count: int, near: float | None, context: Context
    ) -> None:
        self._pencil, self._count, self._near, self._context = pencil, count, near, context
        self._bands, self._waves = pencil.dispersion, random_waves(form, context.rng)
        self._block = count + GUARDS + max(4, count // 3)
        whole = pencil.problem.relations, form.problem.domain.extent.box
        outline, self._depths = pencil.outline(*whole), pencil.thin_layers(*whole).values()
        self._outline, self._margin, self._reach = outline, ASIDE * outline.spacing, 0.0
        self._shift = (
            outline.bottom - self._margin if near is None else near + ASIDE * outline.slowest
        )
        self._rank = 0
        """How many values the last space with too few had."""
        self._swept = np.inf
        """The floor from which the shift has risen, on cells that could show any mode there."""
        self._descents, self._kept, self._complex = 0, np.empty(0), list[complex]()
        self.found: list[tuple[complex, Host, Estimate]] = []

    def __call__(self, space: Space, last: Round | None) -> Round:
        system, tol, count = System(space, self._waves), self._context.tol, self._count
        start = self._context.rng.normal(size=(self._block, space.size))
        resolvent = Resolvent(system, Mass(system), self._shift, self._context)
        wells = Wells(resolvent, self._depths, self._context.rng)
        kept, self._kept = self._kept, np.empty(0)
        is_sweep = self._near is None and self._is_overlooked(floor := wells.floor(self._outline))
        if is_sweep:
            lowest = self._outline.bottom, self._outline.spacing
            if missed := wells.hiding_places(-np.inf) or self._too_wide(space, *lowest):
                return _unsolved(space, missed)
            self._shift = floor - self._margin
        elif last and len(kept):
            start[: len(kept)] = transferred(space, last.space, kept)
        # The first space is seldom the last, and rough modes tell that as well as exact ones.
        rough = 0.0 if last else _ROUGH
        for accuracy in dict.fromkeys([SHARE * max(tol, rough), SHARE * tol]):
            resolvent, found = self._settled(resolvent, start, accuracy)
            start = found.modes
            # A spectrum may be finite, as Steklov's is on a line.
            if found.wanted < count + GUARDS and not count <= found.wanted == self._rank:
                self._rank = found.wanted
                return self._too_few(space, found, last)
            chosen, weights = self._watched(found)
            pairs, values = (
                Pairs(resolvent, found, chosen, count, tol),
                found.values[chosen[:count]],
            )
            estimates, aims = map(list, zip(*map(pairs.estimate, range(len(chosen))), strict=True))
            if (checked := combined(estimates, weights)).error > max(tol, rough**2):
                break
        self._reach = np.abs(found.values[: found.wanted] - self._shift).max()
        target, reach = self._target, float(np.abs(values - self._target).max())
        missed = wells.hiding_places(target + reach) or self._too_wide(space, target, reach)
        if not missed:
            # The iteration ends too soon to find any mode that its start lacks.
            self._kept = found.modes[: self._block - GUARDS]
            self._swept = floor if is_sweep else self._swept
        if any(aims):
            return Round(space, pairs.state(0), checked, min(tol, *filter(None, aims)))
        if checked.error <= tol:
            if missed := missed or missed_by(system, self._context.rng):
                return Round(space, pairs.state(0), checked, missed=missed)
            estimates[:count] = (pairs.completed(j, estimates[j]) for j in range(count))
            checked = combined(estimates, weights)
        for j in range(count if checked.error <= tol else 0):
            if pairs.imbalance(j) > _UNBALANCED:
                raise contradiction(space.form)
            require_regular(system, pairs.state(j), tol * pairs.scales(j))
        is_real = np.array([pairs.is_real(j) for j in range(count)])
        if not resolvent.is_complex and not is_real.all():
            self._doubt_reality(values[np.argmin(is_real)])
            return Round(space, pairs.state(0), checked, checked.error / _TIGHTENING)
        if checked.error <= tol and max(found.residual, pairs.rounding) > tol / 2:
            raise Stuck(ROUND_OFF)
        if checked.error <= tol and self._near is None and not resolvent.is_complex:
            require_none_lower(self._pencil, resolvent, found, values.real, self._context.rng)
        values = np.where(is_real, pairs.stated[:count].real, pairs.stated[:count])
        self.found = [(value, pairs.state(j), estimates[j]) for j, value in enumerate(values)]
        return Round(space, pairs.state(0), checked)

    def _too_wide(self, space: Space, center: float, reach: float) -> Features | None:
        """Cells too wide for short waves that coupled fields give a value so near a number."""
        if not self._bands:
            return None
        mesh, boxes = space.cells.mesh, space.cells.boxes
        wavenumbers = self._bands.wavenumbers(center, reach, mesh.lower[boxes], mesh.upper[boxes])
        return hiding_places(space, wavenumbers)

    def _is_overlooked(self, floor: float) -> bool:
        """Whether a mode could lie between a floor and the values that the shift sees."""
        seen = self._shift - self._reach
        return bool(floor < seen and floor + _USUAL * (seen - floor) < self._swept)

    def _watched(self, found: Spectrum) -> tuple[Host, list[float]]:
        """The wanted modes and the guards, nearest first, and the weight of each one's error."""
        distances, tol = np.abs(found.values[: found.wanted] - self._target), self._context.tol
        chosen = np.argsort(distances, kind="stable")[: self._count + GUARDS]
        # A guard need only be known to lie beyond the wanted values.
        margins = distances[chosen] - distances[chosen[self._count - 1]]
        margins /= np.abs(found.values[chosen] - self._shift)
        return chosen, (tol / np.maximum(tol, margins / 2)).tolist()

    def _doubt_reality(self, value: complex) -> None:
        """Raise if real fields have a complex value again. A coarse space can make one too."""
        value = complex(value.real, abs(value.imag))
        if any(abs(value - other) < _PERSISTENT * value.imag for other in self._complex[-1:]):
            raise ProblemError(
                f"the eigenvalue {value:.6g} is complex: give the fields dtype=complex"
            )
        self._complex.append(value)
        if len(self._complex) > _MOST_COMPLEX:
            raise Stuck(_SENSITIVE)

    @property
    def _target(self) -> float:
        return self._shift if self._near is None else self._near

    def _settled(
        self, resolvent: Resolvent, start: Host, accuracy: float
    ) -> tuple[Resolvent, Spectrum]:
        """The spectrum, at a shift that is neither on a value nor far from the wanted ones."""
        for _ in range(_MOST_MOVES):
            resolvent = resolvent.moved(self._shift)
            found = resolvent.spectrum(start, self._count, accuracy, is_final=False)
            if found.wanted < self._count + GUARDS or not self._move(
                found.values[: found.wanted], found.residual
            ):
                break
            start = np.vstack([found.modes[: len(start) - GUARDS], start[-GUARDS:]])
        self._shift = resolvent.shift
        if found.residual > accuracy:
            found = resolvent.spectrum(found.modes, self._count, accuracy)
        return resolvent, found

    def _move(self, values: Host, residual: float) -> bool:
        distances = np.abs(values - self._shift)
        if self._near is not None:
            offsets, aside = np.abs(values - self._near), abs(self._shift - self._near)
            step = ASIDE * distances.max() / len(values)
            # Values that were not found are further from the shift, but might be nearer the number.
            is_far = distances.max() - aside < np.sort(offsets)[self._count - 1]
            if is_far and aside > 3 * _NEAREST * step and residual < _ROUGH:
                away = np.copysign(2 * _NEAREST * step, self._near - values[offsets.argmin()].real)
                self._shift = self._near + away * (offsets.min() < 2 * _NEAREST * step)
            elif is_far and aside > 2 * step:
                self._shift = self._near + step
            elif distances.min() < _NEAREST * step:
                self._shift += step
            else:
                return False
            return True
        lowest, spread = values.real.min(), np.ptp(values.real)
        if _NEAREST * spread <= lowest - self._shift <= _FURTHEST * spread:
            return False
        self._descents += bool(lowest < self._shift)
        if self._descents >= _MOST_DESCENTS:
            raise Stuck(EVER_LOWER)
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


def _tilt(value: complex, tol: float) -> float:
    return tol * abs(value.real) * float(np.sign(value.imag)) / 2


def find_modes(
    space: Space, pencil: Pencil, count: int, near: float | None, context: Context
) -> tuple[Host, list[Answer]]:
    """The values in ascending order, and modes of unit norm in the fields that those multiply."""
    finder = _Finder(space.form, pencil, count, near, context)
    last = adapt(space, finder, context)
    space, answers = last.space, []
    # The tilt keeps round-off from deciding between conjugates.
    pairs = sorted(finder.found, key=lambda pair: pair[0].real + _tilt(pair[0], context.tol))
    masses = (pencil.mass(relation) for relation in pencil.problem.relations)
    weighed = {id(jet.payload.symbol.owner) for mass in masses for jet in mass.jets}
    is_weighed = np.array([id(symbol.owner) in weighed for symbol in space.form.fields])
    is_weighed |= not is_weighed.any()
    for _, mode, found in pairs:
        squares = (space.parts(mode)[0][:, is_weighed] ** 2).sum(axis=(1, 2))
        scales = np.full(space.size, (squares @ space.cells.volumes) ** -0.5)
        scales[held_places(space)] = 1.0
        answers.append(
            last.answer(scales * mode, replace(found, difference=scales * found.difference))
        )
    values = np.array([value for value, *_ in pairs])
    return (values if values.imag.any() else values.real.copy()), answers
