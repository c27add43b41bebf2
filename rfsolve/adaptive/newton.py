"""The Gauss-Newton iteration on one mesh, with a line search and reuse of the Jacobian."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rfsolve.adaptive.setup import Stuck
from rfsolve.adaptive.system import Linearisation, Step, System
from rfsolve.arrays import Host
from rfsolve.problem.rows import describe_point
from rfsolve.results.expansion import Functions

_MOST_STEPS = 40
_SHORTEST_STEP = 1 / 256
# A cell keeps its factorisation until its unit rows have changed by this much, as long as each
# step cuts the nonlinear defect by the second factor. A step with an old Jacobian costs a fifth.
_STALENESS, _CONTRACTION = 0.02, 0.1


class Diverged(Stuck):
    """Newton's method found no solution from where it started."""


@dataclass
class Fit:
    """A system's solution, and what its residuals say about its error."""

    system: System
    step: Step

    @cached_property
    def sizes(self) -> Host:
        """What each field's error is relative to."""
        return self.system.sizes(self.step.jets)

    @cached_property
    def indicators(self) -> Host:
        """The relative error that each cell causes: its residual times its influence."""
        system, count = self.system, len(self.system.elements)
        rows = np.maximum(np.bincount(system.row_cells, minlength=count), 1)
        residuals = np.bincount(system.row_cells, self.step.residuals**2, count) / rows
        squares = residuals * (system.cell_influence / self.sizes**2).max(axis=1)
        jumps = self.step.jumps / [joint.size for joint in system.joints]
        jumps = jumps * (system.joint_influence / self.sizes**2).max(axis=1)
        squares += np.bincount(system.joint_cells.ravel(), np.repeat(jumps / 2, 2), count)
        return np.asarray(np.sqrt(squares))

    @property
    def predicted(self) -> float:
        """The relative error, were the residuals independent noise."""
        return float(np.linalg.norm(self.indicators))

    @property
    def sensitivities(self) -> Host:
        """Each field's error for unit noise in every row."""
        influence = self.system.cell_influence.sum(axis=0) + self.system.joint_influence.sum(axis=0)
        return np.asarray(np.sqrt(influence))

    def relative(self, jets: Host) -> float:
        """The relative size of a change, in the worst field."""
        return float((self.system.norms(jets) / self.sizes).max())

    def worst_place(self) -> str:
        """The equation and point with the greatest residual in the cell that matters most."""
        system = self.system
        span = system.row_spans[int(self.indicators.argmax())]
        row = span.start + int(np.abs(self.step.residuals[span]).argmax())
        point = describe_point(system.setup.extent, system.points[system.row_points[row]])
        return f"{system.slab.relations[system.row_relations[row]]}, near {point}"


def converge(system: System, start: Functions, accuracy: float, final: bool = False) -> Fit:
    """Iterate until what is left to gain is below the accuracy, relative to the fields' sizes.

    Unless the fit is ``final``, it is enough to get below the mesh's own error.
    """
    state = system.linearise(system.sample(start))
    if not _is_finite(state):
        raise Diverged("the equations are NaN or infinite at the start: give the field a guess")
    staleness, last_defect, jumps = _STALENESS, np.inf, 0.0
    for _ in range(_MOST_STEPS):
        system.factorise(state.factors, staleness)
        fit = Fit(system, system.step(state))
        if system.is_linear:
            return fit
        reached = system.linearise(fit.step.jets)
        defect = _norm(system.weights * reached.residuals - fit.step.residuals)
        floor = _norm(fit.step.residuals, fit.step.jumps.sum())
        left = min(
            defect * (fit.sensitivities / fit.sizes).max(), fit.relative(reached.jets - state.jets)
        )
        if _is_finite(reached) and (
            left <= accuracy / 10 or defect <= (0.003 if final else 0.2) * floor
        ):
            return fit

        before, length = _norm(system.weights * state.residuals, jumps), 1.0
        while True:
            trial_jumps = ((1 - length) * jumps**0.5 + length * fit.step.jumps.sum() ** 0.5) ** 2
            after = _norm(system.weights * reached.residuals, trial_jumps)
            if _is_finite(reached) and after <= max((1 - length / 10) * before, 1.5 * floor):
                break
            if (length := length / 2) < _SHORTEST_STEP:
                break
            reached = system.linearise(state.jets + length * (fit.step.jets - state.jets))
        if length >= _SHORTEST_STEP:
            state, jumps = reached, trial_jumps
        elif not staleness:
            break
        staleness = _STALENESS if length == 1 and defect < _CONTRACTION * last_defect else 0.0
        last_defect = defect
    if before <= 10 * floor and not final:
        # The mesh is too coarse to tell whether there is a solution; refining it will.
        return fit
    raise Diverged(
        f"Newton's method did not converge; the residual is largest in {fit.worst_place()}"
    )


def _norm(residuals: Host, more_squares: float = 0.0) -> float:
    with np.errstate(all="ignore"):
        return float(np.sqrt((residuals**2).sum() + more_squares))


def _is_finite(state: Linearisation) -> bool:
    return bool(np.isfinite(state.residuals).all() and np.isfinite(state.factors).all())
