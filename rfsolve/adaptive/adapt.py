"""Refining one slab until a second, independent solve confirms its error."""

from __future__ import annotations

import logging
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rfsolve.adaptive.budget import Stuck
from rfsolve.adaptive.diagnosis import require_consistent, require_determined
from rfsolve.adaptive.narrow import missed_by
from rfsolve.adaptive.newton import Fit, converge
from rfsolve.adaptive.refine import can_climb, enriched, refined
from rfsolve.adaptive.scaling import rescale
from rfsolve.adaptive.spectrum import measure_decay
from rfsolve.adaptive.system import System
from rfsolve.arrays import Host
from rfsolve.results.expansion import Expansion, Functions

logger = logging.getLogger("rfsolve")

# The check's error is taken as the difference of the two solves, times their ratio of predicted
# errors, times this margin; but never as less or more of the difference than these bounds.
_MARGIN, _LEAST_SHARE, _MOST_SHARE = 5.0, 0.03, 2.0
# A cell whose indicator the check lowers by less than this is singular.
_STUBBORN = 0.3
_SOFTENING = 10.0
# A check with more matrix entries than this does not keep the first solve's for a next round.
_LARGE = 2e7
_MOST_RESCALINGS = 4
# Rounds of refinement without halving the predicted error, after which it has stalled.
PATIENCE = 14
_ROUND_OFF = "round-off in float64 allows no more on this problem: loosen tol"


class Stalled(Stuck):
    """Rounds of refinement have not lowered the error."""


@dataclass
class Checked:
    """Two solves. The error of the finer is estimated as ``share`` of their difference."""

    coarse: Fit
    fine: Fit
    share: float
    difference: Host
    """The symbols' differences at the finer one's points."""

    @cached_property
    def error(self) -> float:
        """The estimated relative error of the finer solve.

        Its own predicted error covers an axis whose degree the check did not raise.
        """
        measured = self.share * self.fine.relative(self.difference)
        return max(math.hypot(measured, self.stubborn), self.fine.predicted)

    @property
    def multiple(self) -> float:
        """The multiple of the difference that is as large as the error."""
        distance = self.fine.relative(self.difference)
        return self.error / distance if distance else 0.0

    @property
    def is_softening(self) -> bool:
        """Whether the sensitivity leaps with the degree, as when a free function comes in reach."""
        return bool(
            (self.fine.system.sensitivities > _SOFTENING * self.coarse.system.sensitivities).any()
        )

    def confirms(self, tol: float) -> bool:
        """Whether the error is below a tolerance, and not only that of one of many solutions."""
        return self.error <= tol and not self.is_softening

    @property
    def stubborn(self) -> float:
        """The error of cells that more features did not help: both solves may share it.

        That happens at a re-entrant corner, whose error spreads over the whole domain.
        """
        solid = self.fine.system.setup.extent.solid
        if solid is None or solid.dimension < 2:
            return 0.0
        stubborn = self.fine.indicators > _STUBBORN * self.coarse.indicators
        return 2 * float(np.linalg.norm(self.fine.bounds[stubborn]))


class _Progress:
    """Stops a refinement that has not halved the error in so many rounds.

    It goes by the sum of the cells' bounds, which spreading a defect over more cells cannot lower.
    """

    def __init__(self, patience: int) -> None:
        self._patience, self._record, self._waited, self._cells = patience, np.inf, 0.0, 1

    def note(self, fit: Fit) -> None:
        bound, cells = float(fit.bounds.sum()), len(fit.bounds)
        spreading, self._cells = cells > 1.3 * self._cells + 1, cells
        if bound <= self._record / 2:
            self._record, self._waited = bound, 0
            return
        if self._waited and fit.is_round_off:
            raise Stuck(_ROUND_OFF)
        if not spreading:
            # Closing in on one place is cheap, and ends when its cells get too small.
            self._waited += 0.3
        else:
            # A solution that has settled, or is smooth, while its residual stays is a compromise.
            settled = fit.relative(fit.step.jets - fit.start) < 0.02 * min(bound, 1)
            self._waited += (
                3 if settled or measure_decay(fit, int(fit.indicators.argmax())).is_resolved else 1
            )
        if self._waited >= self._patience:
            raise Stalled(
                "refining no longer helps, so the solution is singular there, or the equations "
                "and conditions contradict each other"
            )


class Adapter:
    """Solves slabs to a tolerance, learning from each check how far to trust the prediction."""

    def __init__(self) -> None:
        self.trust = 0.1
        """The checked error over the predicted one."""
        self.best: tuple[Expansion, float] | None = None
        """The answer with the least predicted error for the present slab, and that error."""
        self.latest: Fit | None = None

    def solve(
        self, system: System, start: Functions, tol: float, patience: int = PATIENCE
    ) -> Checked:
        """Refine from a system and a starting function until the checked error is below ``tol``."""
        self.best, progress = None, _Progress(patience)
        fit = self._fit(system, start, tol)
        del system
        while True:
            fit = self._approach(fit, tol, progress)
            checked = self._check(fit, tol)
            start = checked.fine.step.expansion
            if missed_by(checked.fine):
                progress = _Progress(patience)
                fit = self._fit(System(fit.system.slab, fit.system.mesh), start, tol)
            elif checked.confirms(tol):
                if checked.fine.rounding > tol:
                    raise Stuck(_ROUND_OFF)
                require_consistent(checked.fine, tol)
                return checked
            elif can_climb(checked.fine):
                progress = _Progress(patience) if checked.is_softening else progress
                fit = checked.fine
            else:
                del checked
                fit = self._refine(fit, start, tol)

    def sketch(self, system: System, start: Functions, tol: float) -> Fit:
        """Refine until the predicted error is below ``tol``, with no check."""
        return self._approach(self._fit(system, start, tol), tol, _Progress(PATIENCE))

    def _approach(self, fit: Fit, tol: float, progress: _Progress) -> Fit:
        while True:
            progress.note(fit)
            if self.trust * fit.predicted <= tol:
                return fit
            fit = self._refine(fit, fit.step.expansion, tol)

    def _refine(self, fit: Fit, start: Functions, tol: float) -> Fit:
        goal = min(tol / self.trust, fit.predicted) / 2
        return self._fit(System(fit.system.slab, refined(fit, goal), fit.system), start, tol)

    def _fit(self, system: System, start: Functions, tol: float) -> Fit:
        fit = converge(system, start, tol)
        for _ in range(_MOST_RESCALINGS):
            if not rescale(fit):
                break
            fit = converge(System(system.slab, system.mesh), fit.step.expansion, tol)
        self._note(fit, "solve")
        return fit

    def _check(self, coarse: Fit, tol: float) -> Checked:
        slab = coarse.system.slab
        system = System(slab, enriched(coarse))
        if system.entries() > _LARGE or not slab.setup.budget.affords(2 * system.entries()):
            coarse.system.release()
        fine = converge(system, coarse.step.expansion, tol, final=True)
        self._note(fine, "check")
        difference = fine.step.jets[: len(slab.setup.symbols)] - system.values(
            coarse.step.expansion
        )
        ratio = fine.predicted / coarse.predicted if coarse.predicted else 1.0
        checked = Checked(
            coarse, fine, float(np.clip(_MARGIN * ratio, _LEAST_SHARE, _MOST_SHARE)), difference
        )
        if coarse.predicted > 1e-3 * tol:
            self.trust = float(np.clip(checked.error / coarse.predicted, 0.01, 1e4))
        logger.debug("difference %.1e, so error %.1e", fine.relative(difference), checked.error)
        return checked

    def _note(self, fit: Fit, kind: str) -> None:
        require_determined(fit)
        self.latest = fit
        if self.best is None or fit.predicted < self.best[1]:
            self.best = fit.step.expansion, fit.predicted
        cells = [element.cell.degrees for element in fit.system.elements]
        logger.debug(
            "%.3f s: %s in %d cells, up to degrees %s: predicted error %.1e",
            *(fit.system.setup.budget.seconds(), kind, len(cells), np.max(cells, 0), fit.predicted),
        )
