"""Rounds of solving, pruning and growing, until a round and fresh points confirm the error."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from rfsolve.adapt.collocation.check import Checked
from rfsolve.adapt.collocation.estimate import Fit
from rfsolve.adapt.collocation.posedness import (
    require_consistent,
    require_determined,
)
from rfsolve.adapt.collocation.rounds import Method
from rfsolve.adapt.collocation.scaling import rescaled
from rfsolve.adapt.collocation.start import lent_functions, starting_point, zero_on
from rfsolve.adapt.loop import adapt
from rfsolve.budget import Stalled
from rfsolve.context import Best, Context
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.progress import report
from rfsolve.results.answer import Answer
from rfsolve.results.expansion import Functions
from rfsolve.results.solution import Solution
from rfsolve.solvers.collocation.ridges.cloud import Cloud
from rfsolve.solvers.collocation.ridges.defects import Defect, defects
from rfsolve.solvers.collocation.ridges.growth import SIGNIFICANT
from rfsolve.solvers.collocation.ridges.modes import amplification
from rfsolve.solvers.collocation.ridges.selection import MOST_TERMS, Selection
from rfsolve.solvers.collocation.ridges.waves import plain
from rfsolve.symbolic.nodes import Node, Symbol

logger = logging.getLogger("rfsolve")

# Points of each region for a round's residuals, and for the sines' rounding in an answer.
_ROUND_POINTS, _ROUNDING_POINTS = 2000, 400
# The estimate over the greater of its two parts.
_MARGIN = 2.0
# Rounds without halving the error, after which the search has stalled.
_PATIENCE = 5
# Only the residuals that cause this share of the error are searched for new terms.
_WORTH_SEARCHING = 0.2
# Up to this many axes, products of axes alone may succeed where learned directions misled.
_FEW_AXES = 12
_ADVICE = (
    "more terms no longer help. Past three dimensions a solution must be smooth, and close to a "
    "sum of functions of a few coordinates or directions each: loosen tol, or use a symmetry to "
    "lower the dimension"
)
_METHOD = Method(retuned=lambda fit, _: rescaled(fit.system, fit.step.jets), most_retunings=1)


def search(
    space: FeatureSpace, guesses: Mapping[Symbol, Node], guess: Solution | None, context: Context
) -> Answer:
    """The answer, on plain sine features."""
    cloud = Cloud(space, context)
    selection = Selection(cloud, may_learn=True)
    try:
        return _searched(cloud, selection, space, guesses, guess)
    except Stalled:
        if not len(selection.frame) or len(cloud.form.extent.axes) > _FEW_AXES:
            raise
    return _searched(cloud, Selection(cloud, may_learn=False), space, guesses, guess)


def _searched(
    cloud: Cloud,
    selection: Selection,
    like: FeatureSpace,
    guesses: Mapping[Symbol, Node],
    guess: Solution | None,
) -> Answer:
    selection.look(defects(cloud, zero_on(cloud.form), cloud.samples(_ROUND_POINTS)))
    space = selection.space(like, turning=False)
    space, start = starting_point(space, guesses, lent_functions(space, guess), cloud.context)
    last: _Trial = adapt(space, partial(_trial, cloud, selection, start), cloud.context)
    assert last.answer is not None
    return last.answer


@dataclass(frozen=True)
class _Trial:
    """A fit on one selection of terms."""

    selection: Selection
    fit: Fit
    bound: float
    """Its error."""
    worst: list[Defect]
    is_first: bool
    is_close: bool
    """Whether its residuals alone would pass."""
    answer: Answer | None
    is_restart = False

    def note(self, context: Context) -> None:
        error, products, axes = self.bound, self.fit.step.expansion, self.fit.form.extent.axes
        context.place = self.fit.worst_place()
        if context.is_best(error):
            context.best = Best(lambda: Answer(plain(products, axes), error), error)
        text = f"{len(self.selection.terms)} terms, {len(self.selection.frame)} learned directions"
        report(f"{text}, error about {error:.0e}")
        logger.debug("%.3f s: %s: error %.1e", context.budget.seconds(), text, error)

    def delay(self, stalls: int) -> float:
        return 1.0

    def refined(self, context: Context, stalls: int) -> FeatureSpace | None:
        selection, tol = self.selection, context.tol
        if self.answer:
            return None
        if stalls > _PATIENCE or (stalls and len(selection.terms) >= MOST_TERMS):
            raise Stalled(_ADVICE)
        # Where the error is spread over many terms, few of them stand out.
        selection.learn(self.fit, SIGNIFICANT / (1 + min(stalls, 2) / 2))
        self.fit.release()
        selection.grow(0 if self.is_close else stalls)
        if stalls and not self.is_close:
            selection.widen(self.worst, is_urgent=stalls > 1)
        return selection.space(self.fit.space, self.bound > (tol / 10 if self.is_first else tol))


def _trial(
    cloud: Cloud, selection: Selection, start: Functions, space: FeatureSpace, last: _Trial | None
) -> _Trial:
    context = cloud.context
    fit = _METHOD.fit(space, last.fit.step.expansion if last else start, context.tol, context)
    require_determined(fit)
    error, worst = _estimate(fit, defects(cloud, fit.step.expansion, cloud.samples(_ROUND_POINTS)))
    is_close, answer = error <= context.tol, None
    if is_close and last and not selection.is_turning:
        error, answer = _confirmed(cloud, last.fit, fit)
    return _Trial(selection, fit, error, worst, last is None, is_close, answer)


def _confirmed(cloud: Cloud, coarse: Fit, fine: Fit) -> tuple[float, Answer | None]:
    """The error by the two solves and by many fresh points, and the answer if it will do."""
    tol, system, products = cloud.context.tol, fine.system, fine.step.expansion
    checked = Checked.between(coarse, fine)
    if not checked.confirms(tol):
        return checked.error, None
    gain = amplification(cloud.form.problem, products, cloud.context.rng)
    error = max(checked.error, gain * _estimate(fine, defects(cloud, products, cloud.audit()))[0])
    if error > tol:
        # Earlier rounds have missed whatever these points found.
        cloud.context.best = None
        return error, None
    require_consistent(fine, tol)
    sines = plain(products, cloud.form.extent.axes)
    points = cloud.samples(_ROUNDING_POINTS)[cloud.form.interior].points
    wanted = system.plan.jets[: len(cloud.form.symbols)]
    rounding = sines.jets(wanted, points) - products.jets(wanted, points)
    error += (system.norms(rounding, np.full(len(points), 1 / len(points))) / fine.sizes).max()
    if error > tol:
        return error, None
    multiple = float(checked.error and checked.multiple * error / checked.error)
    earlier = plain(coarse.step.expansion, cloud.form.extent.axes)
    return error, Answer(sines, float(error), [sines.scaled(multiple), earlier.scaled(-multiple)])


def _estimate(fit: Fit, left: list[Defect]) -> tuple[float, list[Defect]]:
    """A fit's error from its residuals, and those of them that matter.

    Two solves share the error of any term that both lack, so their difference is not enough. The
    predicted error counts only the share of the residual that the terms can follow; here the rest
    counts as much. Each residual is also weighed against the terms of its own relation.
    """
    errors = np.array([defect.error(fit.sizes) for defect in left])
    unfollowed = fit.predicted * np.sqrt(len(fit.factors.weights) / fit.system.elements[0].size)
    worst = [d for d, e in zip(left, errors, strict=True) if e >= _WORTH_SEARCHING * errors.max()]
    return _MARGIN * float(max(np.linalg.norm(errors), unfollowed)), worst
