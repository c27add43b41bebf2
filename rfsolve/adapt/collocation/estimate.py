"""A least-squares solution, and what its residuals and their adjoint weights say of its error."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from rfsolve.arrays import EPSILON, Host
from rfsolve.discrete.collocation.factorization import QRFactorization, Step
from rfsolve.discrete.collocation.form import StrongForm
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.discrete.collocation.system import CollocationSystem
from rfsolve.geometry.partition import leaves
from rfsolve.problem.rows import describe_point
from rfsolve.results.expansion import Piece

# The greatest residual of unit rows that is only noise, relative to the greatest value.
_ROUND_OFF = 1e-12
# The true error at a re-entrant corner measured up to this many times its bound.
_CORNER_MARGIN = 3.0
# It measured below this many times its prediction.
_CORNER_MOST = 30.0
# The check counts other predictions so many times.
_CORNER_SHARE = 5.0


class Judged(ABC):
    """Functions on a system's cells, with what refinement needs to know of their errors."""

    space: FeatureSpace
    sizes: Host

    @property
    @abstractmethod
    def system(self) -> CollocationSystem:
        """Its points and rows."""

    @property
    @abstractmethod
    def pieces(self) -> list[Piece]:
        """The functions on each cell."""

    @property
    @abstractmethod
    def row_squares(self) -> Host:
        """Each row's squared residual: those of the cells, then the links'."""

    @property
    @abstractmethod
    def predictions(self) -> Host:
        """The relative error that each cell causes."""

    @property
    def indicators(self) -> Host:
        """The same, as refinement should count it."""
        return self.predictions

    @property
    def form(self) -> StrongForm:
        """What it solves."""
        return self.space.form

    @property
    def predicted(self) -> float:
        """The relative error, were the residuals independent noise."""
        return float(np.linalg.norm(self.predictions))

    def residuals_in(self, number: int) -> tuple[Host, Host]:
        """The points and squared residuals of a cell's rows and of its faces'."""
        system, element = self.system, self.system.elements[number]
        points, squares = (
            [element.points[element.row_points]],
            [self.row_squares[system.row_spans[number]]],
        )
        for link in (link for link in system.links if number in link.cells):
            rows = self.row_squares[link.rows]
            for cell, seen in zip(link.cells, link.points, strict=True):
                # An integral's residual has no place.
                if cell == number and len(seen) <= len(rows):
                    points.append(seen)
                    squares.append(rows.reshape(-1, len(seen)).sum(axis=0))
        return np.concatenate(points), np.concatenate(squares)

    def worst_place(self) -> str:
        """The equation and point with the greatest residual in the cell that matters most."""
        system = self.system
        span = system.row_spans[int(self.predictions.argmax())]
        row = span.start + int(self.row_squares[span].argmax())
        point = describe_point(system.form.extent, system.points[system.row_points[row]])
        return f"{system.relations[system.row_relations[row]]}, near {point}"


@dataclass(frozen=True, eq=False)
class Fit(Judged):
    """A step, with the factors that made it."""

    space: FeatureSpace
    factors: QRFactorization
    step: Step
    start: Host
    """The jets that the iteration began from."""
    sizes: Host
    """What each field's error is relative to."""
    bias: float = 0.0
    """A relative error that no residual shows, as when observations bend the equations."""
    unseen: Host | float = 0.0
    """The same for each cell."""
    is_forced: bool = False
    """Whether it responds to a source that the form's relations lack."""

    @classmethod
    def of(cls, factors: QRFactorization, step: Step, start: Host) -> Self:
        """With the sizes that the step's own functions have."""
        return cls(factors.system.space, factors, step, start, factors.system.sizes(step.jets))

    @property
    def system(self) -> CollocationSystem:
        """Its points and rows."""
        return self.factors.system

    @property
    def is_plain(self) -> bool:
        """Whether it has converged well enough to be an answer, though it was no final solve."""
        return not (self.is_forced or self.form.objective)

    def in_units(self, units: Host | float) -> Self:
        """The same, with other units for the spaces that follow."""
        is_same = units is self.space.units
        return self if is_same else replace(self, space=replace(self.space, units=units))

    def release(self) -> None:
        """Free the matrices, once all that needs them has been measured."""
        self.factors.release()
        for element in self.system.elements:
            element.forget_tables()

    @cached_property
    def pieces(self) -> list[Piece]:
        """The solution on each cell."""
        return list(leaves(self.step.expansion.tree))

    @cached_property
    def _rows(self) -> tuple[Host, Host]:
        """Each row's squared residual and adjoint weight: those of the cells, then the links'."""
        squares = np.concatenate([self.step.residuals, self.step.jumps]) ** 2
        weights = (self.factors.adjoint_weights / self.sizes**2).max(axis=1)
        if self.form.objective:
            # A misfit to measurements is no error of the solver's.
            fitted = np.flatnonzero(self.system.is_objective)
            squares[fitted] = weights[fitted] = 0.0
        return squares, weights

    @property
    def row_squares(self) -> Host:
        return self._rows[0]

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
    def predictions(self) -> Host:
        """The relative error that each cell causes, were its residuals independent noise."""
        residuals, weights = self._rows
        return np.asarray(np.maximum(np.sqrt(self._by_cell(residuals * weights)), self.unseen))

    @cached_property
    def bounds(self) -> Host:
        """The same, were they to conspire."""
        residuals, weights = self._rows
        return np.asarray(np.sqrt(self._by_cell(residuals) * self._by_cell(weights)))

    @cached_property
    def corner_errors(self) -> Host:
        """The error that each cell would spread over the domain, were it at a re-entrant corner."""
        solid = self.form.extent.solid
        if solid is None or solid.dimension < 2:
            return np.zeros(len(self.predictions))
        return np.asarray(np.minimum(_CORNER_MARGIN * self.bounds, _CORNER_MOST * self.predictions))

    @cached_property
    def is_cornered(self) -> bool:
        """Whether cells close in on such a corner, where higher degrees do not help."""
        return any(e.cell.is_singular for e in self.system.elements) and bool(
            self.corner_errors.any()
        )

    @cached_property
    def indicators(self) -> Host:
        """The predictions, with those at such corners raised as the check will raise them."""
        if not self.is_cornered:
            return self.predictions
        singular = np.array([element.cell.is_singular for element in self.system.elements])
        return np.asarray(
            np.maximum(self.predictions, singular * self.corner_errors / _CORNER_SHARE)
        )

    @property
    def indicated(self) -> float:
        """The same by the indicators."""
        return norm(self.indicators)

    @property
    def is_round_off(self) -> bool:
        """Whether the residual is as small as float64 can make it."""
        values = self.step.jets[: len(self.space.scales)]
        noise = _ROUND_OFF * (np.abs(values).max(axis=1) / self.space.scales).max()
        return bool(np.abs(self.step.residuals).max() <= noise)

    @property
    def rounding(self) -> float:
        """The relative error of merely writing the values in float64."""
        return EPSILON * self.relative(self.step.jets)

    def relative(self, jets: Host) -> float:
        """The relative size of a change, in the worst field."""
        return float((self.system.norms(jets) / self.sizes).max())


def norm(*parts: Host) -> float:
    """The norm of some vectors taken as one."""
    return float(np.sqrt(sum((part**2).sum() for part in parts)))
