"""The cheapest degree, and levels of refinement for each cell, that should meet a tolerance.

For each degree this is a knapsack, filled greedily: levels are taken in order of the error that
they remove for each cell that they add.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from rfsolve.adapt.estimate import DEGREE_STEP, Estimate
from rfsolve.arrays import EPSILON, UNDERFLOW, Host
from rfsolve.discrete.space import Space
from rfsolve.models.polynomials import MOST_DEGREES, mode_count

# By the dimension, the share of the tolerance to aim at. It is least where a miss costs most.
_AIMS = 0, 0.6, 0.6, 0.5
# Two more degrees multiply a smooth cell's error by this times its ratio ρ.
_FALL = 0.8
# Only one of a halved cell's parts keeps most of its error, which divides that by this.
_SHARED = 1.5
# A level of grading divides the error at a corner or a layer by at least this.
_LEAST_GAIN = 3.5
# A cell whose ρ is above this shows no rate of convergence to go by.
_UNRESOLVED = 0.45
# The levels that a plan looks ahead.
_HORIZON = 10
# By the dimension, the most levels of grading in one round.
_MOST_LEVELS = 0, 4, 4, 3
# By the dimension, how far a plan may raise the degree.
_MOST_RISES = 0, 12, 10, 4
# By the dimension, the degree past which cut cells are cheaper halved.
_MOST_CUT_DEGREES = 0, 0, 14, 8
# By the dimension, a solve costs this power of its cells.
_CELL_POWERS = 0, 1.0, 1.1, 1.4
# It costs this power of each one's unknowns, with some added for the work that is not algebra.
_SIZE_POWER, _SIZE_OVERHEAD = 2.5, 30.0
# A cost that takes as long as the Python of a round.
_ROUND_COST = 3e6
# Rates are trusted to predict a fall of the error by this factor.
_TRUSTED = 40.0
# A round that cannot be the last may cost this share of the one that should be.
_PRELIMINARY = 0.2
# It is worth making only if it can cost so many times the round before.
_LEAST_GROWTH = 1.5
# Below this degree a cell has too few modes to show how they decay.
_LEAST_DEGREE = 4


class Plan(NamedTuple):
    """A degree, each cell's levels of grading or halving, and the cost of a solve after those."""

    degree: int
    levels: Host
    cost: float


class Sources(NamedTuple):
    """What can be refined on its own, such as a cell or a corner, and its parts of an estimate."""

    pollution: Host
    squares: Host
    ratios: Host
    strips: Host
    """The cells that each level adds to one that is graded; zero for one that is halved."""
    axes: Host
    """Along how many axes it would be halved."""

    @classmethod
    def of(
        cls, found: Estimate, cells: Host, numbers: Host, shares: Host, strips: Host, axes: Host
    ) -> Sources:
        """From the share of some cells' errors that is due to the sources of some numbers."""

        def gathered(values: Host) -> Host:
            sums = np.zeros((len(strips), values.shape[1]))
            np.add.at(sums, numbers, shares[:, None] * values[cells])
            return sums

        weights = found.indicators[:, None] + UNDERFLOW
        ratios = gathered(weights * found.ratios[:, None]) / (gathered(weights) + UNDERFLOW)
        return cls(gathered(found.pollution), gathered(found.squares), ratios[:, 0], strips, axes)


def first_degree(dimension: int, tol: float) -> int:
    """About the cheapest for a part with corners."""
    digits = -math.log10(tol) + (0, 6, 2, 0.5)[dimension]
    return int(np.clip(round(digits), _LEAST_DEGREE, (0, 16, 12, 8)[dimension]))


class Planner:
    """Plans for the sources of an error on a space."""

    def __init__(self, space: Space, sources: Sources, error: float) -> None:
        self._space, self._sources, self._error = space, sources, error
        self._is_graded, levels = sources.strips > 0, np.arange(_HORIZON + 1)
        self._added = np.where(
            self._is_graded[:, None],
            np.outer(sources.strips, levels),
            2.0 ** np.outer(np.maximum(sources.axes, 1), levels) - 1,
        )
        """The cells that each source adds at each level."""

    def next_round(self, tol: float) -> Plan:
        """The cheapest plan, or a step towards it if it is too far to trust."""
        space, d, error = self._space, self._space.form.dimension, self._error
        is_cut = space.cells.whole_count < len(space.cells)
        most = _MOST_CUT_DEGREES[d] if is_cut else MOST_DEGREES[d]
        rise = 0 if self._is_unresolved() else _MOST_RISES[d]
        degrees = range(space.degree, max(min(most, space.degree + rise), space.degree) + 1)
        best = min((self._plan(degree, _AIMS[d] * tol) for degree in degrees), key=lambda p: p.cost)
        limits = np.where(self._is_graded, _MOST_LEVELS[d], 1)
        levels, allowed = np.minimum(best.levels, limits), _PRELIMINARY * best.cost
        is_near = self._cost(space.degree, 0 * levels) > allowed / _LEAST_GROWTH
        if is_near or (error <= _TRUSTED * tol and (levels == best.levels).all()):
            return Plan(best.degree, levels, self._cost(best.degree, levels))
        allowed += _ROUND_COST
        # Small errors are mostly the pollution of great ones.
        levels = np.minimum(levels, self._plan(space.degree, error / _TRUSTED).levels)
        degree = best.degree
        while degree > space.degree + (not levels.any()) and self._cost(degree, levels) > allowed:
            degree -= 1
        return Plan(degree, levels, self._cost(degree, levels))

    def _is_unresolved(self) -> bool:
        """Whether the error is mostly in cells that are too wide to show what a degree gains."""
        found = self._sources
        shares = found.pollution.max(axis=1) + found.squares.max(axis=1) / self._error
        is_wide = (found.ratios > _UNRESOLVED) & ~self._is_graded
        return bool(shares[is_wide].sum() > shares.sum() / 2)

    def _plan(self, degree: int, aim: float) -> Plan:
        left, found = self._left(degree), self._sources
        pollution, squares = found.pollution * left[:, :1], found.squares * left[:, :1] ** 2
        # In squares a cell's share depends on the total, which will be the aim.
        steps = left / (left[:, :1] + UNDERFLOW)
        shares = (
            pollution.max(axis=1)[:, None] * steps + squares.max(axis=1)[:, None] * steps**2 / aim
        )
        order = np.argsort((np.diff(shares) / np.diff(self._added)).ravel(), kind="stable")
        cells, levels = np.divmod(order, _HORIZON)

        def remaining(parts: Host, power: int) -> Host:
            falls = np.diff(steps**power)[cells, levels, None] * parts[cells]
            return np.asarray(
                parts.sum(axis=0) + np.cumsum(np.vstack([0 * parts[0], falls]), axis=0)
            )

        errors = (remaining(pollution, 1) ** 2 + remaining(squares, 2)).max(axis=1)
        taken = np.bincount(cells[: np.count_nonzero(errors > aim**2)], minlength=len(left))
        return Plan(degree, taken, self._cost(degree, taken))

    def _left(self, degree: int) -> Host:
        """The share of each cell's error that a degree should leave, at each level."""
        now, ratios = self._space.degree, self._sources.ratios.clip(EPSILON, 1.0)[:, None]
        levels = np.arange(_HORIZON + 1)
        # At a singularity, errors fall as a power of the degree and half that power of the width.
        powers = np.log(ratios) / math.log((now + 1 - DEGREE_STEP) / (now + 1))
        singular = (now / degree) ** powers * np.minimum(2**-powers, 1 / _LEAST_GAIN) ** levels
        # Elsewhere they fall as by Bernstein's ellipse, whose reach past a cell halving doubles.
        rates = -np.log(_FALL * np.minimum(ratios, _UNRESOLVED)) / DEGREE_STEP
        smooth = np.exp(rates * now - degree * np.arccosh(1 + (np.cosh(rates) - 1) * 2.0**levels))
        smooth *= _SHARED**-levels
        smooth[:, 0] = np.where(ratios > _UNRESOLVED, singular, smooth)[:, 0]
        return np.asarray(np.where(self._is_graded[:, None], singular, smooth))

    def _cost(self, degree: int, levels: Host) -> float:
        form, d = self._space.form, self._space.form.dimension
        cells = len(self._space.cells) + self._added[np.arange(len(levels)), levels].sum()
        size = form.traced * (mode_count(d, degree) + 2 * d * mode_count(d - 1, degree - 1))
        return float(cells ** _CELL_POWERS[d] * (size + _SIZE_OVERHEAD) ** _SIZE_POWER)
