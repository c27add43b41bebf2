"""Rounds of solving, pruning and growing, until a round and fresh points confirm the error."""

from __future__ import annotations

import logging
from collections.abc import Mapping

import numpy as np

from rfsolve.adapt.collocation.check import Checked
from rfsolve.adapt.collocation.estimate import Fit
from rfsolve.adapt.collocation.posedness import (
    missing_condition,
    require_consistent,
    require_determined,
)
from rfsolve.adapt.collocation.rounds import Method
from rfsolve.adapt.collocation.scaling import rescaled
from rfsolve.adapt.collocation.start import lent_functions, starting_point, zero_on
from rfsolve.adapt.context import Best, Context
from rfsolve.budget import Stalled
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.errors import ProblemError
from rfsolve.progress import report
from rfsolve.results.answer import Answer
from rfsolve.results.expansion import Functions
from rfsolve.results.solution import Solution
from rfsolve.solvers.collocation.ridges.cloud import Cloud
from rfsolve.solvers.collocation.ridges.defects import Defect, defects
from rfsolve.solvers.collocation.ridges.growth import SIGNIFICANT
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
    # The function that this leaves free may lie outside every selection.
    if missing := missing_condition(cloud.form):
        raise ProblemError(f"the solution is not unique: {missing}")
    rounds, selection = _Rounds(cloud, space, guesses, guess), Selection(cloud, may_learn=True)
    try:
        return rounds.run(selection)
    except Stalled:
        if not len(selection.frame) or len(cloud.form.extent.axes) > _FEW_AXES:
            raise
    return rounds.run(Selection(cloud, may_learn=False))


class _Rounds:
    def __init__(
        self,
        cloud: Cloud,
        space: FeatureSpace,
        guesses: Mapping[Symbol, Node],
        guess: Solution | None,
    ) -> None:
        self._cloud, self._space, self._guesses, self._guess = cloud, space, guesses, guess
        self._context, self._tol = cloud.context, cloud.context.tol

    def run(self, selection: Selection) -> Answer:
        cloud, tol = self._cloud, self._tol
        selection.look(defects(cloud, zero_on(cloud.form), cloud.samples(_ROUND_POINTS)))
        space = selection.space(self._space, turning=False)
        lent = lent_functions(space, self._guess)
        space, start = starting_point(space, self._guesses, lent, self._context)
        previous, record, stalls = None, np.inf, 0
        while True:
            fit = self._fit(space, start)
            left = defects(cloud, fit.step.expansion, cloud.samples(_ROUND_POINTS))
            error, worst = _estimate(fit, left)
            is_close = error <= tol
            if is_close and previous and not selection.is_turning:
                error, answer = self._confirm(previous, fit)
                if answer:
                    return answer
            self._note(fit, selection, error)
            record, stalls = (error, 0) if error < record / 2 else (record, stalls + 1)
            if stalls > _PATIENCE or (stalls and len(selection.terms) >= MOST_TERMS):
                raise Stalled(_ADVICE)
            # Where the error is spread over many terms, few of them stand out.
            selection.learn(fit, SIGNIFICANT / (1 + min(stalls, 2) / 2))
            fit.release()
            selection.grow(0 if is_close else stalls)
            if stalls and not is_close:
                selection.widen(worst, is_urgent=stalls > 1)
            is_turning = error > tol or not (previous or error < tol / 10)
            space = selection.space(fit.space, is_turning)
            previous, start = fit, fit.step.expansion

    def _fit(self, space: FeatureSpace, start: Functions) -> Fit:
        fit = _METHOD.fit(space, start, self._tol, self._context)
        require_determined(fit)
        return fit

    def _confirm(self, coarse: Fit, fine: Fit) -> tuple[float, Answer | None]:
        """The error by the two solves and by many fresh points, and the answer if it will do."""
        cloud, system, products = self._cloud, fine.system, fine.step.expansion
        checked = Checked.between(coarse, fine)
        if not checked.confirms(self._tol):
            return checked.error, None
        error = max(checked.error, _estimate(fine, defects(cloud, products, cloud.audit()))[0])
        if error > self._tol:
            # Earlier rounds have missed whatever these points found.
            self._context.best = None
            return error, None
        require_consistent(fine, self._tol)
        sines = plain(products, cloud.form.extent.axes)
        points = cloud.samples(_ROUNDING_POINTS)[cloud.form.interior].points
        wanted = system.plan.jets[: len(cloud.form.symbols)]
        rounding = sines.jets(wanted, points) - products.jets(wanted, points)
        error += (system.norms(rounding, np.full(len(points), 1 / len(points))) / fine.sizes).max()
        if error > self._tol:
            return error, None
        multiple = float(checked.error and checked.multiple * error / checked.error)
        earlier = plain(coarse.step.expansion, cloud.form.extent.axes)
        return error, Answer(
            sines, float(error), [sines.scaled(multiple), earlier.scaled(-multiple)]
        )

    def _note(self, fit: Fit, selection: Selection, error: float) -> None:
        if self._context.is_best(error):
            products, axes = fit.step.expansion, fit.form.extent.axes
            self._context.best = Best(
                lambda: Answer(plain(products, axes), error), error, fit.worst_place()
            )
        text = f"{len(selection.terms)} terms, {len(selection.frame)} learned directions"
        report(f"{text}, error about {error:.0e}")
        logger.debug("%.3f s: %s: error %.1e", self._cloud.context.budget.seconds(), text, error)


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
