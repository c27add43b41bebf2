"""The Gauss-Newton iteration on one mesh, with a line search and reuse of the Jacobian."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rfsolve.adaptive.budget import Stuck
from rfsolve.adaptive.system import Linearisation, Step, System
from rfsolve.arrays import EPSILON, Host
from rfsolve.geometry.partition import leaves
from rfsolve.problem.rows import describe_point
from rfsolve.results.expansion import Functions, Piece

_MOST_STEPS, _MOST_SLAB_STEPS = 40, 12
_SHORTEST_STEP = 1 / 256
# A cell keeps its factorisation until its unit rows have changed by this much, as long as each
# step cuts the nonlinear defect by the second factor. A step with an old Jacobian costs a fifth.
_STALENESS, _CONTRACTION = 0.02, 0.1
# The defect, as a fraction of the mesh's own residual, that is enough: by whether the fit is final.
_ENOUGH = {False: 0.3, True: 0.003}
# The greatest residual of unit rows that is only noise, relative to the greatest value.
_ROUND_OFF = 1e-12


class Diverged(Stuck):
    """Newton's method found no solution from where it started."""


@dataclass
class Fit:
    """A system's solution, and what its residuals say about its error."""

    system: System
    step: Step
    start: Host
    """The jets that the iteration began from."""

    @cached_property
    def pieces(self) -> list[Piece]:
        """The solution on each cell."""
        return list(leaves(self.step.expansion.tree))

    @cached_property
    def sizes(self) -> Host:
        """What each field's error is relative to."""
        return self.system.sizes(self.step.jets)

    @cached_property
    def _rows(self) -> tuple[Host, Host]:
        """The squared residual and influence of each row of the cells, then of the joints."""
        residuals = np.concatenate([self.step.residuals, self.step.jumps])
        return residuals**2, (self.system.influence / self.sizes**2).max(axis=1)

    def _by_cell(self, values: Host) -> Host:
        """Sum over each cell's rows; a joint's count half for each side."""
        system, count = self.system, len(self.system.elements)
        own, shared = np.split(values, [len(system.row_cells)])
        sides = np.repeat(system.joint_cells, [joint.size for joint in system.joints], axis=0)
        halves = np.bincount(sides.ravel(), np.repeat(shared / 2, 2), count)
        return np.asarray(halves + np.bincount(system.row_cells, own, count))

    @cached_property
    def indicators(self) -> Host:
        """The relative error that each cell causes, were its residuals independent noise."""
        residuals, influence = self._rows
        return np.asarray(np.sqrt(self._by_cell(residuals * influence)))

    @cached_property
    def bounds(self) -> Host:
        """The same, were they to conspire."""
        residuals, influence = self._rows
        return np.asarray(np.sqrt(self._by_cell(residuals) * self._by_cell(influence)))

    def residuals_in(self, number: int) -> tuple[Host, Host]:
        """The points and squared residuals of a cell's rows and of its joints'."""
        system, element = self.system, self.system.elements[number]
        points, squares = (
            [element.points[element.row_points]],
            [self._rows[0][system.row_spans[number]]],
        )
        starts = np.cumsum([len(system.row_cells)] + [joint.size for joint in system.joints])
        for index, side in np.argwhere(system.joint_cells == number).tolist():
            joint = system.joints[index]
            points.append(joint.points[side])
            rows = self._rows[0][starts[index] : starts[index + 1]]
            squares.append(rows.reshape(len(joint.jets), -1).sum(axis=0))
        return np.concatenate(points), np.concatenate(squares)

    @property
    def predicted(self) -> float:
        """The relative error, were the residuals independent noise."""
        return float(np.linalg.norm(self.indicators))

    @property
    def is_round_off(self) -> bool:
        """Whether the residual is as small as float64 can make it."""
        values = self.step.jets[: len(self.system.slab.scales)]
        noise = _ROUND_OFF * (np.abs(values).max(axis=1) / self.system.slab.scales).max()
        return bool(np.abs(self.step.residuals).max() <= noise)

    @property
    def rounding(self) -> float:
        """The relative error of merely writing the values in float64."""
        return EPSILON * self.relative(self.step.jets)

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
    state = system.linearise(initial := system.sample(start))
    if not _is_finite(state):
        raise Diverged("the equations are NaN or infinite at the start: give the field a guess")
    # A slab that takes many steps is better shortened.
    steps = _MOST_SLAB_STEPS if system.slab.is_marching else _MOST_STEPS
    staleness, last_defect, jumps = _STALENESS, np.inf, np.zeros(1)
    for _ in range(steps):
        system.factorise(state.factors, staleness)
        fit = Fit(system, system.step(state), initial)
        if system.is_linear:
            return fit
        reached = system.linearise(fit.step.jets)
        defect = _norm(system.weights * reached.residuals - fit.step.residuals)
        floor = _norm(fit.step.residuals, fit.step.jumps)
        next_step = defect * (system.sensitivities / fit.sizes).max()
        left = min(next_step, fit.relative(reached.jets - state.jets))
        if _is_finite(reached) and (left <= accuracy / 10 or defect <= _ENOUGH[final] * floor):
            return fit
        if found := _search(fit, state, jumps, reached):
            length, state, jumps = found
        elif not staleness:
            break
        contracting = found and length == 1 and defect < _CONTRACTION * last_defect
        staleness, last_defect = _STALENESS if contracting else 0.0, defect
    if not final and _norm(system.weights * state.residuals, jumps) <= 3 * floor:
        # The mesh is too coarse to tell whether there is a solution; refining it will.
        return fit
    raise Diverged(f"Newton's method did not converge in {fit.worst_place()}")


def _search(
    fit: Fit, state: Linearisation, jumps: Host, trial: Linearisation
) -> tuple[float, Linearisation, Host] | None:
    """Halve a step until it lowers the residual: its length, and the state and jumps there."""
    system, step, length = fit.system, fit.step, 1.0
    before = _norm(system.weights * state.residuals, jumps)
    floor = _norm(step.residuals, step.jumps)
    while length >= _SHORTEST_STEP:
        trial_jumps = jumps + length * (step.jumps - jumps)
        after = _norm(system.weights * trial.residuals, trial_jumps)
        # A start from a finer mesh may be better than this one can do.
        if _is_finite(trial) and after <= max((1 - length / 10) * before, 1.5 * floor):
            return length, trial, trial_jumps
        length /= 2
        trial = system.linearise(state.jets + length * (step.jets - state.jets))
    return None


def _norm(*parts: Host) -> float:
    return float(np.sqrt(sum((part**2).sum() for part in parts)))


def _is_finite(state: Linearisation) -> bool:
    return bool(np.isfinite(state.residuals).all() and np.isfinite(state.factors).all())
