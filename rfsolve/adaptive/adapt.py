"""Refining one slab until a second, independent solve confirms its error."""

from __future__ import annotations

import logging

import numpy as np

from rfsolve.adaptive.check import Checked, check, check_from_below
from rfsolve.adaptive.diagnosis import require_consistent, require_determined
from rfsolve.adaptive.narrow import is_underintegrated, missed_by
from rfsolve.adaptive.newton import Fit, converge, norm
from rfsolve.adaptive.refine import can_climb, is_richer, refined
from rfsolve.adaptive.scaling import rescale
from rfsolve.adaptive.stalling import PATIENCE, Progress
from rfsolve.adaptive.system import System
from rfsolve.budget import ROUND_OFF, Stuck
from rfsolve.geometry.partition import leaves
from rfsolve.progress import report
from rfsolve.results.expansion import Expansion, Functions

logger = logging.getLogger("rfsolve")

# The checked error over the predicted one: as first assumed, and the bounds on what is learned.
_FIRST_TRUST, _TRUST_BOUNDS = 0.1, (0.01, 1e4)
# A fit whose predicted error is so many times below the tolerance can be the finer of the two.
_WELL_PAST = 6.0
# A function that the equations leave free shows a sensitivity of only about one over the floor. So
# where the two multiply to this much, the floor drops to the second figure.
_HIDING, _EXACT_FLOOR = 1e-3, 1e-12
# Where the floor is what stops refinement, it drops by this factor.
_FLOOR_STEP = 1e-3


class Adapter:
    """Solves slabs to a tolerance, learning from each check how far to trust the prediction."""

    # Each brings the scales closer by as much as one solve can tell.
    most_retunings = 4
    is_plain = True
    """Whether any fit has converged well enough to be the answer."""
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
        self.best, progress = None, Progress(patience)
        fit = self._fit(system, start, tol)
        is_suspect = False
        del system
        while True:
            fit, checked = self._approach(fit, tol, progress, may_finish=not is_suspect)
            if not (checked and checked.confirms(tol)):
                checked = self._check(fit, tol)
            start, setup = checked.fine.step.expansion, fit.system.setup
            is_suspect |= checked.is_softening
            require_determined(checked.fine, is_suspect=is_suspect)
            if (is_suspect and setup.lower_floor(_EXACT_FLOOR)) or self._audit_fails(
                checked.fine, tol
            ):
                progress = Progress(patience)
                fit = self._fit(System(fit.system.slab, fit.system.mesh), start, tol)
            elif checked.confirms(tol):
                if checked.fine.rounding > tol:
                    raise Stuck(ROUND_OFF)
                if self.is_source_free:
                    require_consistent(checked.fine, tol)
                return checked
            elif can_climb(checked.fine):
                progress = Progress(patience) if checked.is_softening else progress
                fit = checked.fine
            else:
                del checked
                fit = self._refine(fit, start, tol)

    def _audit_fails(self, fit: Fit, tol: float) -> bool:
        """Look between a fit's points, and give the slab whatever more that shows it to need."""
        return (self.is_source_free and missed_by(fit)) or is_underintegrated(fit, tol)

    def sketch(self, system: System, start: Functions, tol: float) -> Fit:
        """Refine until the predicted error is below ``tol``, with no check."""
        return self._approach(self._fit(system, start, tol), tol, Progress(PATIENCE))[0]

    def _approach(
        self, fit: Fit, tol: float, progress: Progress, may_finish: bool = False
    ) -> tuple[Fit, Checked | None]:
        """Refine until a check should pass. A fit that is well past that needs only a cheap one."""
        may_finish &= self.is_plain
        earlier, setup = None, fit.system.setup
        while True:
            if progress.is_at_floor(fit) and setup.lower_floor(_FLOOR_STEP * setup.floor):
                earlier, mesh = None, progress.restart()
                fit = self._fit(System(fit.system.slab, mesh), fit.step.expansion, tol)
            progress.note(fit)
            if norm(fit.urgencies) <= self._aim(fit, tol):
                break
            # Where the solve is most of a round's work, aim to make the next one the last.
            is_dear = len(fit.system.elements) == 1 or fit.system.setup.limits.is_costly
            earlier = fit if may_finish and is_dear else None
            fit = self._refine(fit, fit.step.expansion, tol, earlier is not None)
        if earlier and is_richer(fit, earlier):
            checked = Checked.between(earlier, fit)
            if checked.confirms(tol):
                return fit, checked
        if not may_finish or _WELL_PAST * fit.predicted > tol:
            return fit, None
        # A doubt about the prediction that was learned elsewhere should not last for ever.
        self.trust = min(self.trust, float(np.sqrt(self.trust * _FIRST_TRUST)))
        return fit, check_from_below(fit, tol, self.converge)

    def _aim(self, fit: Fit, tol: float) -> float:
        """The predicted error at which a check should pass."""
        return tol / (max(self.trust, _WELL_PAST) if fit.is_cornered else self.trust)

    def _refine(self, fit: Fit, start: Functions, tol: float, at_once: bool = False) -> Fit:
        mesh = refined(fit, tol / _WELL_PAST) if at_once else None
        if mesh is None or sum(1 for _ in leaves(mesh)) > len(fit.system.elements):
            mesh = refined(fit, min(self._aim(fit, tol), norm(fit.urgencies)) / 2)
        return self._fit(System(fit.system.slab, mesh, fit.system), start, tol)

    def converge(self, system: System, start: Functions, tol: float, final: bool = False) -> Fit:
        """The solution on one mesh."""
        return converge(system, start, tol, final)

    def verify(self, coarse: Fit, tol: float) -> Checked:
        """A second solve, to compare with."""
        return check(coarse, tol, self.converge)

    def retune(self, fit: Fit, tol: float) -> bool:
        """Correct the slab's weights if a fit shows them to be far out, and say whether it did."""
        system = fit.system
        is_soft = (
            system.sensitivities.max() / system.slab.scales.max() * system.setup.floor > _HIDING
        )
        return (is_soft and system.setup.lower_floor(_EXACT_FLOOR)) | rescale(system, fit.step.jets)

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
        error = norm(fit.urgencies) + self.unseen
        if self.best is None or error < self.best[1]:
            self.best = fit.step.expansion, error
        cells = [element.cell.degrees for element in fit.system.elements]
        report(f"{len(cells)} cells, error about {self.trust * fit.predicted:.0e}")
        logger.debug(
            "%.3f s: %s in %d cells, up to degrees %s: predicted error %.1e",
            *(fit.system.setup.budget.seconds(), kind, len(cells), np.max(cells, 0), fit.predicted),
        )
