"""The Gauss-Newton iteration on one mesh, with a line search and reuse of the Jacobian."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rfsolve.adaptive.layout import Linearisation
from rfsolve.adaptive.system import Step, System
from rfsolve.arrays import EPSILON, Host
from rfsolve.budget import Stuck
from rfsolve.geometry.partition import leaves
from rfsolve.problem.rows import describe_point
from rfsolve.results.expansion import Functions, Piece

_MOST_STEPS, _MOST_SLAB_STEPS = 40, 12
_SHORTEST_STEP = 1 / 256
# A cell keeps its factorisation until its unit rows have changed by this much, as long as each
# step cuts the nonlinear defect by the second factor. A step with an old Jacobian costs a fifth.
_STALENESS, _CONTRACTION = 0.02, 0.1
# The defect that is enough, as a share of the mesh's own residual: by whether the fit may be final.
_ENOUGH = {False: 0.3, True: 0.003}
# The greatest residual of unit rows that is only noise, relative to the greatest value.
_ROUND_OFF = 1e-12
# Until it is measured, a unit residual is taken to move a field by this much of its scale.
_LEAST_REACH = 0.1
# The true error at a re-entrant corner measured up to this many times its bound, and below this
# many times its indicator. The check counts other indicators so many times.
_CORNER_MARGIN, _CORNER_MOST, _CORNER_SHARE = 3.0, 30.0, 5.0


class Diverged(Stuck):
    """Newton's method found no solution from where it started."""


@dataclass
class Fit:
    """A system's solution, and what its residuals say about its error."""

    system: System
    step: Step
    start: Host
    """The jets that the iteration began from."""
    bias: float = 0.0
    """The relative error that observations cause by bending the equations."""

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
        """The squared residual and influence of each row of the cells, then of the links."""
        squares = np.concatenate([self.step.residuals, self.step.jumps]) ** 2
        influence = (self.system.influence / self.sizes**2).max(axis=1)
        if self.system.slab.objective:
            # A misfit to measurements is no error of the solver's.
            fitted = np.flatnonzero(self.system.is_objective)
            squares[fitted] = influence[fitted] = 0.0
        return squares, influence

    def _by_cell(self, values: Host) -> Host:
        """Sum over each cell's rows, and its equal share of its links'."""
        system, count = self.system, len(self.system.elements)
        sums = np.bincount(system.row_cells, values[: len(system.row_cells)], count)
        if links := system.links:
            sides = [len(link.cells) for link in links]
            shares = np.add.reduceat(values, [link.rows.start for link in links]) / sides
            cells = [cell for link in links for cell in link.cells]
            sums += np.bincount(cells, shares.repeat(sides), count)
        return sums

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

    @cached_property
    def corner_errors(self) -> Host:
        """The error that each cell would spread over the domain, were it at a re-entrant corner."""
        solid = self.system.setup.extent.solid
        if solid is None or solid.dimension < 2:
            return np.zeros(len(self.indicators))
        return np.asarray(np.minimum(_CORNER_MARGIN * self.bounds, _CORNER_MOST * self.indicators))

    @cached_property
    def is_cornered(self) -> bool:
        """Whether cells close in on such a corner, where higher degrees do not help."""
        return any(e.cell.is_singular for e in self.system.elements) and bool(
            self.corner_errors.any()
        )

    @cached_property
    def urgencies(self) -> Host:
        """The indicators, with those at such corners raised as the check will raise them."""
        if not self.is_cornered:
            return self.indicators
        singular = np.array([element.cell.is_singular for element in self.system.elements])
        return np.asarray(
            np.maximum(self.indicators, singular * self.corner_errors / _CORNER_SHARE)
        )

    def residuals_in(self, number: int) -> tuple[Host, Host]:
        """The points and squared residuals of a cell's rows and of its faces'."""
        system, element = self.system, self.system.elements[number]
        points, squares = (
            [element.points[element.row_points]],
            [self._rows[0][system.row_spans[number]]],
        )
        for link in (link for link in system.links if number in link.cells):
            rows = self._rows[0][link.rows]
            for cell, seen in zip(link.cells, link.points, strict=True):
                # An integral's residual has no place.
                if cell == number and len(seen) <= len(rows):
                    points.append(seen)
                    squares.append(rows.reshape(-1, len(seen)).sum(axis=0))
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
        row = span.start + int(self._rows[0][span].argmax())
        point = describe_point(system.setup.extent, system.points[system.row_points[row]])
        return f"{system.relations[system.row_relations[row]]}, near {point}"


def converge(system: System, start: Functions, accuracy: float, final: bool = False) -> Fit:
    """Iterate until what is left to gain is below the accuracy, relative to the fields' sizes.

    Unless the fit is ``final``, or may become so, it is enough to get below the mesh's own error.
    """
    state = system.linearise(initial := system.sample(start))
    if not is_finite(state):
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
        defect = norm(system.weighted(reached.residuals) - fit.step.residuals)
        floor = norm(fit.step.residuals, fit.step.jumps)
        # The influences take a solve of their own, so they are asked for only when the end is near.
        change = fit.relative(reached.jets - state.jets)
        is_near = (
            defect <= floor * _ENOUGH[False]
            or min(change, _LEAST_REACH * defect * (system.slab.scales.min() / fit.sizes.max()))
            <= accuracy
        )
        if is_finite(reached) and is_near:
            reach = float((system.sensitivities / fit.sizes).max())
            enough = _ENOUGH[final or fit.predicted < accuracy]
            if min(defect * reach, change) <= accuracy / 10 or defect <= enough * floor:
                return fit
        if found := _search(fit, state, jumps, reached):
            length, state, jumps = found
        elif not staleness:
            break
        contracting = found and length == 1 and defect < _CONTRACTION * last_defect
        staleness, last_defect = _STALENESS if contracting else 0.0, defect
    if not final and norm(system.weighted(state.residuals), jumps) <= 3 * floor:
        # The mesh is too coarse to tell whether there is a solution; refining it will.
        return fit
    raise Diverged(f"Newton's method did not converge in {fit.worst_place()}")


def _search(
    fit: Fit, state: Linearisation, jumps: Host, trial: Linearisation
) -> tuple[float, Linearisation, Host] | None:
    """Halve a step until it lowers the residual: its length, and the state and jumps there."""
    system, step, length = fit.system, fit.step, 1.0
    before = norm(system.weighted(state.residuals), jumps)
    floor = norm(step.residuals, step.jumps)
    while length >= _SHORTEST_STEP:
        trial_jumps = jumps + length * (step.jumps - jumps)
        after = norm(system.weighted(trial.residuals), trial_jumps)
        # A start from a finer mesh may be better than this one can do.
        if is_finite(trial) and after <= max((1 - length / 10) * before, 1.5 * floor):
            return length, trial, trial_jumps
        length /= 2
        trial = system.linearise(state.jets + length * (step.jets - state.jets))
    return None


def norm(*parts: Host) -> float:
    """The norm of some vectors taken as one."""
    return float(np.sqrt(sum((part**2).sum() for part in parts)))


def is_finite(state: Linearisation) -> bool:
    """Whether no row is NaN or infinite."""
    return bool(np.isfinite(state.residuals).all() and np.isfinite(state.factors).all())
