"""The rounds of least squares: fits until one should pass, and then its check."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from rfsolve.adapt.collocation.audit import audited, graded_to_unknowns
from rfsolve.adapt.collocation.check import Checked, Converge, check, check_from_below
from rfsolve.adapt.collocation.decay import measure_decay
from rfsolve.adapt.collocation.estimate import Fit
from rfsolve.adapt.collocation.gauss_newton import converge
from rfsolve.adapt.collocation.posedness import (
    may_be_spurious,
    require_consistent,
    require_determined,
    require_off_resonance,
)
from rfsolve.adapt.collocation.refine import can_climb, is_richer, refined
from rfsolve.adapt.collocation.scaling import rescaled
from rfsolve.adapt.collocation.waves import may_resonate, resolving_modes
from rfsolve.adapt.loop import GAIN, PATIENCE, adapt
from rfsolve.adapt.softness import round_off
from rfsolve.context import Best, Context
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.discrete.collocation.system import CollocationSystem
from rfsolve.geometry.partition import leaves
from rfsolve.progress import report
from rfsolve.results.answer import Answer
from rfsolve.results.expansion import Functions

logger = logging.getLogger("rfsolve")

FIRST_EFFECTIVITY = 0.1
"""The checked error over the predicted one, until a check has measured it."""
_EFFECTIVITIES = 0.01, 1e4
# A fit whose predicted error is so many times below the tolerance can be the finer of the two.
_WELL_PAST = 6.0
# A function that the equations leave free shows a sensitivity of only about one over the floor. So
# the floor drops where the two multiply to this much.
_HIDING = 1e-3
_EXACT_FLOOR = 1e-12
# Where the floor is what stops refinement, it drops by this factor.
_FLOOR_STEP = 1e-3
# An error within this factor of the floor may be its doing.
_ABOVE_FLOOR = 1e6
# It is, if half of the degrees resolve the solution to this.
_PLAIN = 1e-5
# The patience that a round uses if it closes in on one place, which is cheap and has an end.
_LOCAL_DELAY = 0.3
# And if its solution has settled, or is smooth, while its residual stays: that is a compromise.
_SUSPECT_DELAY = 3.0
# A round that multiplies the cells by more than this has not closed in on one place.
_SPREADING = 1.3
# A solution has settled if a round moves it by this share of its bound.
_SETTLED = 0.02
# Below this share of the tolerance, the predicted and the checked error are both only round-off.
_MEASURABLE = 1e-3


def retuned(fit: Fit, tol: float) -> FeatureSpace:
    """A fit's space, with other scales or a lower floor if it shows those to be far out."""
    space = rescaled(fit.system, fit.step.jets)
    softness = fit.factors.sensitivities.max() / fit.space.scales.max()
    return space.with_floor(_EXACT_FLOOR) if softness * space.family.floor > _HIDING else space


class Method(NamedTuple):
    """How a kind of problem is solved on one space, and how a fit corrects that space."""

    converge: Converge = converge
    retuned: Callable[[Fit, float], FeatureSpace] = retuned
    most_retunings: int = 4
    """Each brings the scales closer by as much as one solve can tell."""

    def fit(
        self,
        space: FeatureSpace,
        start: Functions,
        tol: float,
        context: Context,
        earlier: Fit | None = None,
    ) -> Fit:
        """The solution on a space's cells."""
        system = CollocationSystem(space, context, earlier.system if earlier else None)
        fit = self.converge(system, start, tol, False, earlier)
        for _ in range(self.most_retunings):
            if (space := self.retuned(fit, tol)).is_like(fit.space):
                return fit.in_units(space.units)
            system = CollocationSystem(space, context)
            fit = self.converge(system, fit.step.expansion, tol, False, fit)
        return fit


@dataclass(frozen=True)
class Attempt:
    """A fit, its check if it had one, and what the rounds so far have learned."""

    fit: Fit
    tol: float
    effectivity: float = FIRST_EFFECTIVITY
    is_suspect: bool = False
    """Whether a check has found the sensitivity to leap with the degree."""
    unseen: float = 0.0
    """An error that a check has found, and that no prediction shows."""
    earlier_cells: int = 1
    checked: Checked | None = None
    is_final: bool = False
    is_hasty: bool = False
    """Whether to aim for the next round to be the last, and this one its check."""
    following: FeatureSpace | None = None
    """The next space, if it is no refinement of this one."""
    is_restart: bool = False

    @property
    def latest(self) -> Fit:
        """The best of its solves."""
        return self.checked.fine if self.checked else self.fit

    @property
    def aim(self) -> float:
        """The sum of the indicators at which a check should pass."""
        return self.tol / max(self.effectivity, _WELL_PAST * self.fit.is_cornered)

    @property
    def bound(self) -> float:
        """The sum of the cells' bounds, which spreading a defect over more cells cannot lower."""
        return float(self.fit.bounds.sum())

    def refined(self, context: Context, stalls: int) -> FeatureSpace | None:
        """None if it is final."""
        if self.is_final or self.following:
            return self.following
        fit = self.fit
        if self.is_hasty:
            bold = refined(fit, self.tol / _WELL_PAST)
            if len([*leaves(bold)]) <= len(fit.system.elements):
                return fit.space.on(bold)
        return fit.space.on(refined(fit, min(self.aim, fit.indicated) / 2))

    def answer(self) -> Answer:
        """That of its check."""
        assert self.checked is not None
        return self.checked.answer()

    def delay(self, stalls: int) -> float:
        fit = self.fit
        if self.following:
            return 0.0
        if stalls > 1 and fit.is_round_off:
            raise round_off(may_resonate(fit))
        if len(fit.bounds) <= _SPREADING * self.earlier_cells + 1:
            return _LOCAL_DELAY
        is_settled = fit.relative(fit.step.jets - fit.start) < _SETTLED * min(self.bound, 1)
        is_smooth = measure_decay(fit, int(fit.predictions.argmax())).is_resolved
        return _SUSPECT_DELAY if is_settled or is_smooth else 1.0

    def note(self, context: Context) -> None:
        fit, error = self.latest, self.latest.indicated + self.unseen
        context.place = fit.worst_place()
        if context.is_best(error):
            context.best = Best(partial(Answer, fit.step.expansion, error), error)
        cells = [element.cell.degrees for element in fit.system.elements]
        report(f"{len(cells)} cells, error about {self.effectivity * fit.predicted:.0e}")
        logger.debug(
            "%.3f s: %d cells, up to degrees %s: predicted error %.1e, checked %.1e",
            *(context.budget.seconds(), len(cells), np.max(cells, 0), fit.predicted),
            self.checked.error if self.checked else np.nan,
        )


@dataclass(frozen=True)
class Collocator:
    """Solves by least squares on one space after another, from some functions."""

    start: Functions
    tol: float
    context: Context
    method: Method = Method()  # noqa: RUF009
    effectivity: float = FIRST_EFFECTIVITY

    def solve(self, space: FeatureSpace, patience: float = PATIENCE) -> Attempt:
        """Refine until a second solve confirms the error."""
        self.context.best = None
        return adapt(space, self._checked_round, self.context, patience)

    def sketch(self, space: FeatureSpace) -> Fit:
        """Refine until the predicted error will do. It has no check, and is nobody's answer."""
        best = self.context.best
        try:
            return adapt(space, self._round, self.context).fit
        finally:
            self.context.best = best

    def _round(self, space: FeatureSpace, last: Attempt | None) -> Attempt:
        """It is final if a check should pass."""
        if last is None:
            fit = self.method.fit(space, self.start, self.tol, self.context)
            found = Attempt(fit, self.tol, self.effectivity)
        else:
            fit = last.fit
            if space is not fit.space:
                fit = self.method.fit(
                    space, last.latest.step.expansion, self.tol, self.context, fit
                )
            learned = last.effectivity, last.is_suspect, last.unseen
            found = Attempt(fit, self.tol, *learned, len(last.fit.bounds))
        require_determined(fit)
        if last and not last.following and found.bound > GAIN * last.bound and _is_at_floor(fit):
            lower = fit.space.with_floor(_FLOOR_STEP * fit.space.family.floor)
            if not lower.is_like(fit.space):
                return replace(found, following=lower.on(last.fit.space.mesh), is_restart=True)
        return replace(found, is_final=fit.indicated <= found.aim)

    def _checked_round(self, space: FeatureSpace, last: Attempt | None) -> Attempt:
        found = self._round(space, last)
        fit, may_skip = found.fit, found.fit.is_plain and not found.is_suspect
        if not found.is_final:
            # Where the solve is most of a round's work, one round fewer is worth a bolder step.
            is_dear = len(fit.system.elements) == 1 or fit.space.family.limits.is_costly
            return replace(found, is_hasty=may_skip and is_dear and not found.following)
        found.note(self.context)
        checked = None
        if last and last.is_hasty and is_richer(fit, last.fit):
            checked = Checked.between(last.fit, fit)
        may_skip = may_skip and _WELL_PAST * fit.predicted <= self.tol
        if may_skip and not (checked and checked.confirms(self.tol)):
            # A doubt about the prediction that was learned elsewhere should not last for ever.
            eased = float(np.sqrt(found.effectivity * FIRST_EFFECTIVITY))
            found = replace(found, effectivity=min(found.effectivity, eased))
            checked = check_from_below(fit, self.tol, self.method.converge)
        if not (checked and checked.confirms(self.tol)):
            found = self._learned(found, checked := check(fit, self.tol, self.method.converge))
        is_suspect = found.is_suspect or checked.is_softening
        return self._judged(replace(found, checked=checked, is_suspect=is_suspect), checked)

    def _learned(self, found: Attempt, checked: Checked) -> Attempt:
        """An attempt that knows how far a check has shown its prediction to be out."""
        predicted = found.fit.predicted
        if predicted > _MEASURABLE * self.tol:
            effectivity = float(np.clip(checked.error / predicted, *_EFFECTIVITIES))
            found = replace(found, effectivity=effectivity)
        if not found.fit.form.penalties:
            return found
        self.context.best = None
        return replace(
            found, fit=replace(found.fit, unseen=checked.differences), unseen=checked.error
        )

    def _judged(self, found: Attempt, checked: Checked) -> Attempt:
        fine, unfinished = checked.fine, replace(found, is_final=False)
        require_determined(fine, is_suspect=found.is_suspect)
        require_off_resonance(fine, checked.is_rising)
        space = found.fit.space
        again = space.with_floor(_EXACT_FLOOR) if found.is_suspect else space
        if again.is_like(space):
            again = audited(fine, self.tol).on(space.mesh)
        if not again.is_like(space):
            return replace(unfinished, following=again, is_restart=True)
        if checked.confirms(self.tol) and not may_be_spurious(fine):
            if mesh := graded_to_unknowns(fine, self.tol) or resolving_modes(fine):
                self.context.best = None
                return replace(unfinished, following=space.on(mesh), is_restart=True)
            if fine.rounding > self.tol:
                raise round_off(may_resonate(fine))
            if not fine.is_forced:
                require_consistent(fine, self.tol)
            return found
        if fine is checked.reached:
            return unfinished
        if can_climb(fine):
            return replace(
                unfinished, fit=fine, following=fine.space, is_restart=checked.is_softening
            )
        fine.release()
        return unfinished


def _is_at_floor(fit: Fit) -> bool:
    """Whether a fit that refining did not help needs far fewer degrees than it has."""
    worst = int(fit.predictions.argmax())
    if fit.predicted > _ABOVE_FLOOR * fit.space.family.floor:
        return False
    is_singular = fit.is_cornered or fit.system.elements[worst].cell.is_singular
    return not is_singular and measure_decay(fit, worst).is_below(_PLAIN)
