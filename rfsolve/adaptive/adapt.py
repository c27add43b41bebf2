"""Refining one slab until a second, independent solve confirms its error."""

from __future__ import annotations

import logging

import numpy as np

from rfsolve.adaptive.budget import Stuck
from rfsolve.adaptive.check import Checked, check
from rfsolve.adaptive.diagnosis import require_consistent, require_determined
from rfsolve.adaptive.narrow import missed_by
from rfsolve.adaptive.newton import Fit, converge
from rfsolve.adaptive.refine import can_climb, refined
from rfsolve.adaptive.scaling import rescale
from rfsolve.adaptive.spectrum import measure_decay
from rfsolve.adaptive.system import System
from rfsolve.progress import report
from rfsolve.results.expansion import Expansion, Functions

logger = logging.getLogger("rfsolve")

# Rounds of refinement without halving the error, after which it has stalled. A round that closes
# in on one place counts for less, and one that looks like a contradiction for more.
PATIENCE, _LOCAL_ROUND, _SUSPECT_ROUND = 14, 0.3, 3
# The checked error over the predicted one: as first assumed, and the bounds on what is learned.
_FIRST_TRUST, _TRUST_BOUNDS = 0.1, (0.01, 1e4)
_ROUND_OFF = "round-off in float64 allows no more on this problem: loosen tol"


class Stalled(Stuck):
    """Rounds of refinement have not lowered the error."""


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
            self._waited += _LOCAL_ROUND
        else:
            # A solution that has settled, or is smooth, while its residual stays is a compromise.
            settled = fit.relative(fit.step.jets - fit.start) < 0.02 * min(bound, 1)
            smooth = measure_decay(fit, int(fit.indicators.argmax())).is_resolved
            self._waited += _SUSPECT_ROUND if settled or smooth else 1
        if self._waited >= self._patience:
            raise Stalled(
                "refining no longer helps, so the solution is singular there, or the equations "
                "and conditions contradict each other"
            )


class Adapter:
    """Solves slabs to a tolerance, learning from each check how far to trust the prediction."""

    # Each brings the scales closer by as much as one solve can tell.
    most_retunings = 4
    is_source_free = True
    """Whether a fit meets the slab's relations as they stand, so that they can audit it."""

    def __init__(self) -> None:
        self.trust = _FIRST_TRUST
        self.best: tuple[Expansion, float] | None = None
        """The answer with the least predicted error for the present slab, and that error."""
        self.latest: Fit | None = None
        self.unseen = 0.0
        """An error that the last check found, and that no prediction shows."""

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
            if self.is_source_free and missed_by(checked.fine):
                progress = _Progress(patience)
                fit = self._fit(System(fit.system.slab, fit.system.mesh), start, tol)
            elif checked.confirms(tol):
                if checked.fine.rounding > tol:
                    raise Stuck(_ROUND_OFF)
                if self.is_source_free:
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

    def converge(self, system: System, start: Functions, tol: float, final: bool = False) -> Fit:
        """The solution on one mesh."""
        return converge(system, start, tol, final)

    def verify(self, coarse: Fit, tol: float) -> Checked:
        """A second solve, to compare with."""
        return check(coarse, tol, self.converge)

    def retune(self, fit: Fit, tol: float) -> bool:
        """Correct the slab's weights if a fit shows them to be far out, and say whether it did."""
        return rescale(fit.system, fit.step.jets)

    def _fit(self, system: System, start: Functions, tol: float) -> Fit:
        fit = self.converge(system, start, tol)
        for _ in range(self.most_retunings):
            if not self.retune(fit, tol):
                break
            fit = self.converge(System(system.slab, system.mesh), fit.step.expansion, tol)
        self._note(fit, "solve")
        return fit

    def _check(self, coarse: Fit, tol: float) -> Checked:
        checked = self.verify(coarse, tol)
        self._note(checked.fine, "check")
        # Far below the tolerance, both errors are only round-off.
        if coarse.predicted > 1e-3 * tol:
            self.trust = float(np.clip(checked.error / coarse.predicted, *_TRUST_BOUNDS))
        logger.debug("the checked error is %.1e", checked.error)
        return checked

    def _note(self, fit: Fit, kind: str) -> None:
        require_determined(fit)
        self.latest = fit
        if self.best is None or fit.predicted + self.unseen < self.best[1]:
            self.best = fit.step.expansion, fit.predicted + self.unseen
        cells = [element.cell.degrees for element in fit.system.elements]
        report(f"{len(cells)} cells, error about {self.trust * fit.predicted:.0e}")
        logger.debug(
            "%.3f s: %s in %d cells, up to degrees %s: predicted error %.1e",
            *(fit.system.setup.budget.seconds(), kind, len(cells), np.max(cells, 0), fit.predicted),
        )
