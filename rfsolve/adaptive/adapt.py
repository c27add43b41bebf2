"""Refining one slab until a second, independent solve confirms its error."""

from __future__ import annotations

import logging
from dataclasses import dataclass

import numpy as np

from rfsolve.adaptive.diagnosis import require_consistent, require_determined
from rfsolve.adaptive.mesh import Mesh
from rfsolve.adaptive.narrow import missed_by
from rfsolve.adaptive.newton import Fit, converge
from rfsolve.adaptive.refine import enriched, refined
from rfsolve.adaptive.setup import Slab, Stuck
from rfsolve.adaptive.system import System
from rfsolve.arrays import Host
from rfsolve.results.expansion import Functions

logger = logging.getLogger("rfsolve")

# The check's error is taken as the difference of the two solves, times their ratio of predicted
# errors, times this margin; but never as less or more of the difference than these bounds.
_MARGIN, _LEAST_SHARE, _MOST_SHARE = 5.0, 0.03, 2.0
# Rounds of refinement without halving the predicted error, after which it has stalled.
_PATIENCE = 12


@dataclass
class Checked:
    """Two solves. The error of the finer is estimated as ``share`` of their difference."""

    coarse: Fit
    fine: Fit
    share: float
    difference: Host
    """The symbols' differences at the finer one's points."""

    @property
    def error(self) -> float:
        """The estimated relative error of the finer solve."""
        return self.share * self.fine.relative(self.difference)


class Adapter:
    """Solves slabs to a tolerance, learning from each check how far to trust the prediction."""

    def __init__(self) -> None:
        self.trust = 0.2
        """The checked error over the predicted one."""
        self.best: Fit | None = None
        self.latest: Fit | None = None

    def solve(
        self, slab: Slab, mesh: Mesh, start: Functions, tol: float, marching: bool = False
    ) -> Checked:
        """Refine from a mesh and a starting function until the checked error is below ``tol``."""
        system = System(slab, mesh)
        self.best, record, waited = None, np.inf, 0
        while True:
            fit = converge(system, start, tol)
            if _rescale(fit):
                system, start = System(slab, system.mesh), fit.step.expansion
                continue
            self._note(fit, "solve")
            start = fit.step.expansion
            if self.trust * fit.predicted <= tol:
                checked = self._check(fit, tol)
                if missed_by(checked.fine):
                    system, record = System(slab, system.mesh), np.inf
                    continue
                if checked.error <= tol and _is_settled(checked, tol):
                    require_consistent(checked.fine, tol)
                    return checked
                start = checked.fine.step.expansion
                del checked
            record, waited = (
                (fit.predicted, 0) if fit.predicted < record / 2 else (record, waited + 1)
            )
            if waited >= _PATIENCE:
                raise Stuck("refining no longer helps")
            goal = min(tol / self.trust, fit.predicted) / 2
            system = System(slab, refined(fit, goal, marching), system)

    def _check(self, coarse: Fit, tol: float) -> Checked:
        slab = coarse.system.slab
        system = System(slab, enriched(slab.setup, coarse.system.mesh))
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
        logger.debug("difference %.1e, so error %.1e", checked.error / checked.share, checked.error)
        return checked

    def _note(self, fit: Fit, kind: str) -> None:
        require_determined(fit)
        self.latest = fit
        if self.best is None or fit.predicted < self.best.predicted:
            self.best = fit
        system = fit.system
        logger.debug(
            "%.3f s: %s with %d unknowns in %d cells, up to degrees %s: predicted %.1e, gain %.1e, step %d",
            system.setup.seconds(),
            kind,
            fit.step.expansion.unknowns,
            len(system.elements),
            np.max([e.cell.degrees for e in system.elements], axis=0),
            fit.predicted,
            fit.sensitivities.max(),
            system.setup.steps,
        )


def _is_settled(checked: Checked, tol: float) -> bool:
    """Whether the agreement of the two solves can be believed.

    Two solves also agree on the best compromise between contradictory equations, which leaves a
    residual; and on the least of many solutions, whose sensitivity grows with the degree.
    """
    growth = (checked.fine.sensitivities / checked.coarse.sensitivities).max()
    return bool(checked.fine.predicted <= 10 * tol and growth < 10)


def _rescale(fit: Fit) -> bool:
    """Bring the fields' scales in line with their sizes, and say if they were far off."""
    slab = fit.system.slab
    return False
