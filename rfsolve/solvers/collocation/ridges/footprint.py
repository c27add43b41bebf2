"""The memory that a search takes beside its matrices: in many dimensions, most of it."""

from __future__ import annotations

from rfsolve.budget import Budget
from rfsolve.discrete.collocation import assembly
from rfsolve.geometry.placement import Sample
from rfsolve.problem.problem import Problem
from rfsolve.results import expansion
from rfsolve.solvers.collocation.ridges.pools import POOL_POINTS
from rfsolve.solvers.collocation.ridges.products import Products

# Copies of a point's coordinates and jets: while it is drawn or evaluated, and in a round's rows.
_PASSING_COPIES, _ROUND_COPIES = 4, 6
# Copies of a block of features by points, while it is assembled, and while it is evaluated.
_BLOCK_COPIES, _EVALUATED_COPIES = 3, 9
# Copies of an answer's sines, and the points at which they are evaluated at once.
_SINE_COPIES, _SINE_POINTS = 4, 256


def to_sample(problem: Problem) -> int:
    """The numbers that it takes to evaluate a problem at a pool of points."""
    return _to_evaluate(POOL_POINTS, _width(problem))


def _to_evaluate(points: int, width: int) -> int:
    return _PASSING_COPIES * points * width + _EVALUATED_COPIES * expansion.BLOCK_ENTRIES


def _width(problem: Problem) -> int:
    """The coordinates and the jets at one point."""
    jets = {jet for relation in problem.relations for jet in relation.jets}
    return len(problem.domain.extent.axes) + len(jets)


class Footprint:
    """Counts what is kept, and the most that any one passing task needs. It stops at the limit."""

    def __init__(self, problem: Problem, budget: Budget) -> None:
        self._budget, self._width, self._passing, self._tables = budget, _width(problem), 0, 0
        self._order = max(len(j.payload.axes) for r in problem.relations for j in r.jets)
        self._symbols = len(problem.symbols)
        self._reserve(to_sample(problem))

    def pool(self, sample: Sample) -> None:
        """Count some points that stay, with their normals and one copy."""
        self._keep(self, 2 * sample.points.size * (1 + (sample.normals is not None)))

    def round(self, features: Products, holder: object, points: int, rows: int) -> None:
        """Count a round for as long as its holder lives, and make room to assemble its rows."""
        size, rungs = self._symbols * features.size, self._rungs(features)
        self._keep(holder, _ROUND_COPIES * rows * self._width)
        self._tables, block = rungs * points, min(rows, assembly.BLOCK_ENTRIES // size)
        sines = self._symbols * sum(2 ** max(len(term) - 1, 0) for term in features.terms)
        to_answer = _SINE_COPIES * sines * (self._width + _SINE_POINTS)
        self._reserve(self._tables + max(block * (rungs + _BLOCK_COPIES * size), to_answer))

    def evaluate(self, points: int) -> None:
        """Make room for the residuals at some points, beside the last round's tables."""
        self._reserve(self._tables + _to_evaluate(points, self._width))

    def screen(self, features: Products, points: int) -> None:
        """Make room for some features at some points."""
        self._reserve(points * (self._rungs(features) + _BLOCK_COPIES * features.size))

    def _rungs(self, features: Products) -> int:
        return (self._order + 1) * sum(len(ladder.mixing) for ladder in features.ladders.values())

    def _keep(self, holder: object, entries: int) -> None:
        self._budget.require(entries)
        self._budget.hold(holder, entries)

    def _reserve(self, entries: int) -> None:
        self._keep(self, max(entries - self._passing, 0))
        self._passing = max(self._passing, entries)
