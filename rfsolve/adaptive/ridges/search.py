"""Rounds of solving, pruning and growing, until a round and fresh points confirm the error."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from rfsolve.adaptive.adapt import Adapter, logger
from rfsolve.adaptive.check import Checked
from rfsolve.adaptive.diagnosis import missing_condition, require_consistent, require_determined
from rfsolve.adaptive.mesh import Cell
from rfsolve.adaptive.newton import Fit, converge
from rfsolve.adaptive.ridges.defects import Defect, defects
from rfsolve.adaptive.ridges.growth import SIGNIFICANT
from rfsolve.adaptive.ridges.selection import MOST_TERMS, Selection
from rfsolve.adaptive.ridges.setup import RidgeSetup
from rfsolve.adaptive.ridges.waves import plain
from rfsolve.adaptive.scaling import rescale
from rfsolve.adaptive.setup import Slab
from rfsolve.adaptive.start import Formulas
from rfsolve.adaptive.system import System
from rfsolve.budget import Stalled, Stuck
from rfsolve.errors import ProblemError
from rfsolve.progress import report
from rfsolve.results.answer import Answer
from rfsolve.results.expansion import Functions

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


def search(
    adapter: Adapter, slab: Slab, cell: Cell, start: Callable[[], Functions], tol: float
) -> Answer:
    """The answer, on plain sine features. On failure the ``adapter`` holds the best attempt."""
    setup = slab.setup
    assert isinstance(setup, RidgeSetup)
    # The function that this leaves free may lie outside every selection.
    if missing := missing_condition(setup):
        raise ProblemError(f"the solution is not unique: {missing}")
    rounds, selection = _Rounds(adapter, setup, slab, cell, tol), Selection(setup, may_learn=True)
    try:
        try:
            return rounds.run(selection, start)
        except Stalled:
            if not len(selection.frame) or len(setup.extent.axes) > _FEW_AXES:
                raise
        return rounds.run(Selection(setup, may_learn=False), start)
    except Stuck:
        if adapter.best:
            adapter.best = plain(adapter.best[0], setup.extent.axes), adapter.best[1]
        raise


class _Rounds:
    def __init__(
        self, adapter: Adapter, setup: RidgeSetup, slab: Slab, cell: Cell, tol: float
    ) -> None:
        self._adapter, self._setup, self._slab, self._cell = adapter, setup, slab, cell
        self._tol = tol

    def run(self, selection: Selection, first: Callable[[], Functions]) -> Answer:
        setup, tol = self._setup, self._tol
        zero = Formulas({}, self._slab.window, setup.extent.has_time)
        selection.look(defects(setup, zero, setup.samples(_ROUND_POINTS)))
        selection.adopt(turning=False)
        start, previous, record, stalls = first(), None, np.inf, 0
        while True:
            fit = self._fit(start)
            left = defects(setup, fit.step.expansion, setup.samples(_ROUND_POINTS))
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
            fit.system.release()
            selection.grow(0 if is_close else stalls)
            if stalls and not is_close:
                selection.widen(worst, is_urgent=stalls > 1)
            selection.adopt(turning=error > tol or not (previous or error < tol / 10))
            previous, start = fit, fit.step.expansion

    def _fit(self, start: Functions) -> Fit:
        fit = converge(System(self._slab, self._cell), start, self._tol)
        if rescale(fit.system, fit.step.jets):
            fit = converge(System(self._slab, self._cell), fit.step.expansion, self._tol)
        require_determined(fit)
        return fit

    def _confirm(self, coarse: Fit, fine: Fit) -> tuple[float, Answer | None]:
        """The error by the two solves and by many fresh points, and the answer if it will do."""
        setup, system, products = self._setup, fine.system, fine.step.expansion
        checked = Checked.between(coarse, fine)
        if not checked.confirms(self._tol):
            return checked.error, None
        error = max(checked.error, _estimate(fine, defects(setup, products, setup.audit()))[0])
        if error > self._tol:
            # Earlier rounds have missed whatever these points found.
            self._adapter.best = None
            return error, None
        require_consistent(fine, self._tol)
        sines = plain(products, setup.extent.axes)
        points = setup.samples(_ROUNDING_POINTS)[setup.interior].points
        wanted = system.plan.jets[: len(setup.symbols)]
        rounding = sines.jets(wanted, points) - products.jets(wanted, points)
        error += (system.norms(rounding, np.full(len(points), 1 / len(points))) / fine.sizes).max()
        if error > self._tol:
            return error, None
        multiple = float(checked.error and checked.multiple * error / checked.error)
        earlier = plain(coarse.step.expansion, setup.extent.axes)
        return error, Answer(
            sines, float(error), [sines.scaled(multiple), earlier.scaled(-multiple)]
        )

    def _note(self, fit: Fit, selection: Selection, error: float) -> None:
        adapter = self._adapter
        adapter.latest = fit
        if adapter.best is None or error < adapter.best[1]:
            adapter.best = fit.step.expansion, error
        text = f"{len(selection.terms)} terms, {len(selection.frame)} learned directions"
        report(f"{text}, error about {error:.0e}")
        logger.debug("%.3f s: %s: error %.1e", self._setup.budget.seconds(), text, error)


def _estimate(fit: Fit, left: list[Defect]) -> tuple[float, list[Defect]]:
    """A fit's error from its residuals, and those of them that matter.

    Two solves share the error of any term that both lack, so their difference is not enough. The
    predicted error counts only the share of the residual that the terms can follow; here the rest
    counts as much. Each residual is also weighed against the terms of its own relation.
    """
    errors = np.array([defect.error(fit.sizes) for defect in left])
    unfollowed = fit.predicted * np.sqrt(len(fit.system.weights) / fit.system.elements[0].size)
    worst = [d for d, e in zip(left, errors, strict=True) if e >= _WORTH_SEARCHING * errors.max()]
    return _MARGIN * float(max(np.linalg.norm(errors), unfollowed)), worst
