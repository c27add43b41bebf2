"""The degree, and levels of refinement for each cell, that should meet a tolerance at least cost.

For each degree this is a knapsack, filled greedily: levels are taken in order of the error that
they remove for each cell that they add.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rfsolve.adapt.galerkin.estimate import DEGREE_STEP, Estimate
from rfsolve.arrays import EPSILON, UNDERFLOW, Host
from rfsolve.discrete.galerkin.space import Space
from rfsolve.models.polynomials import MOST_DEGREES, mode_count

UNRESOLVED = 0.45
"""A cell whose ρ is above this shows no rate of convergence to go by. It may hold a layer."""

# Below this ratio, a higher degree gains more for its cost than halving does.
_SMOOTH = 0.2
# Below this degree a cell has too few modes to show how they decay.
_LEAST_DEGREE = 4
# By the dimension, the first degree less the digits of the tolerance, and the most that it may be.
_FIRST_DEGREES = (0, 0), (6, 16), (2, 12), (0.5, 8)
# By the dimension, how far a plan may raise the degree.
_MOST_RISES = 0, 12, 10, 4
# By the dimension, the degree past which cut cells are cheaper halved.
_MOST_CUT_DEGREES = 0, 0, 14, 8
# The levels that a plan looks ahead.
_HORIZON = 10
# By the dimension, the most levels of grading in one round.
_MOST_LEVELS = 0, 4, 4, 3
# The same for halving.
_MOST_HALVINGS = 0, 4, 2, 1
# Two more degrees multiply a smooth cell's error by this times its ratio ρ.
_FALL = 0.8
# Only one of a halved cell's parts keeps most of its error, which divides that by this.
_SHARED = 1.5
# A level of grading divides the error at a corner or a layer by at least this.
_LEAST_GAIN = 3.5
# By the dimension, a solve costs this power of its cells.
_CELL_POWERS = 0, 1.0, 1.1, 1.4
# It costs this power of each one's unknowns.
_SIZE_POWER = 2.5
# The work on a cell that is not algebra counts as so many more of those.
_SIZE_OVERHEAD = 60.0
# A cost that takes as long as the Python of a round.
_ROUND_COST = 1e7
# Errors exceed their forecasts by about this factor, as refining shows what was hidden.
_OPTIMISM = 1.6
# The odds of a further factor fall as this power of it.
_SHARPNESS = 3.0
# A round costs at most so many times the one before, since forecasts from afar waste cells.
_GROWTH = 10.0
# It costs at least so many times that, since a few cells more may be the wrong ones.
_LEAST_GROWTH = 1.1
# Steps whose priorities differ by less than this share are tied.
_TIED = 0.02
# A round on the way divides the error by at most this: small errors are great ones' pollution.
_TRUSTED = 40.0


class Sources(NamedTuple):
    """What can be refined on its own, such as a cell or a corner, and its parts of an estimate."""

    pollution: Host
    squares: Host
    ratios: Host
    strips: Host
    """The cells that each level adds to one that is graded; zero for one that is halved."""
    axes: Host
    """Along how many axes it would be halved."""
    is_on_edge: Host
    """Whether it lies along an edge, where errors fall only as powers."""

    @classmethod
    def of(
        cls,
        found: Estimate,
        cells: Host,
        numbers: Host,
        shares: Host,
        strips: Host,
        axes: Host,
        is_on_edge: Host,
    ) -> Sources:
        """From the share of some cells' errors that is due to the sources of some numbers."""

        def gathered(values: Host) -> Host:
            sums = np.zeros((len(strips), values.shape[1]))
            np.add.at(sums, numbers, shares[:, None] * values[cells])
            return sums

        weights = found.indicators[:, None] + UNDERFLOW
        ratios = gathered(weights * found.ratios[:, None]) / (gathered(weights) + UNDERFLOW)
        return cls(
            gathered(found.pollution),
            gathered(found.squares),
            ratios[:, 0],
            strips,
            axes,
            is_on_edge,
        )


class _Forecast(NamedTuple):
    """At one degree, steps that each take a source a level on; and the errors and costs to expect.

    Those are before the first step and after each.
    """

    sources: Host
    levels: Host
    errors: Host
    costs: Host
    priorities: Host


def first_degree(dimension: int, tol: float) -> int:
    """About the cheapest for a part with corners."""
    spare, most = _FIRST_DEGREES[dimension]
    return int(np.clip(round(spare - math.log10(tol)), _LEAST_DEGREE, most))


def algebraic_ratio(degree: int) -> float:
    """The ratio ρ of errors that fall as one over the degree."""
    return (degree + 1 - DEGREE_STEP) / (degree + 1)


class Planner:
    """Plans for the sources of an error on a space."""

    def __init__(
        self, space: Space, sources: Sources, error: float, tol: float, most: int | None
    ) -> None:
        """A mesh for steps in time has a ``most`` degree, and is planned with nothing to spare."""
        self._most = most
        self._space, self._sources, self._error, self._tol = space, sources, error, tol
        self._is_graded = sources.strips > 0
        halved = np.diff(2.0 ** np.outer(np.maximum(sources.axes, 1), np.arange(_HORIZON + 1)))
        self._added = np.where(self._is_graded[:, None], sources.strips[:, None], halved)
        """The cells that each source adds with each level."""

    def next_round(self) -> tuple[int, Host]:
        """A degree and each source's levels: the best plan's, or a stage on the way to that."""
        space, d = self._space, self._space.form.dimension
        degree, plan, count = self._best()
        if self._most and degree > space.degree and self._is_smooth:
            rises = np.arange(degree, min(space.degree + _MOST_RISES[d], self._most) + 1)
            lacking = sum(self._forecast(own).errors[0] > self._tol for own in rises[:-1].tolist())
            return degree + int(lacking), np.zeros(len(self._added), int)
        now = self._cost(space.degree, np.zeros(0))[0]
        rounds = math.ceil(math.log(plan.costs[count] / now, _GROWTH))
        allowed = np.inf
        if rounds > 1:
            if self._most or not self._is_unresolved:
                allowed = now * (plan.costs[count] / now) ** (1 / rounds)
            count = min(count, int(np.sum(plan.errors > plan.errors[0] / _TRUSTED)))
            degree = space.degree + math.ceil((degree - space.degree) / rounds)
        halvings = 1 if self._is_unresolved else _MOST_HALVINGS[d]
        is_open = plan.levels < np.where(self._is_graded[plan.sources], _MOST_LEVELS[d], halvings)
        sources, priorities = plan.sources[is_open], plan.priorities[is_open]
        added = self._added[plan.sources, plan.levels][is_open][: is_open[:count].sum()]
        count = int(np.sum(self._cost(space.degree, added)[:-1] <= allowed))
        while degree > space.degree + (not count) and self._cost(degree, added)[count] > allowed:
            degree -= 1
        if self._most and count:
            # Like cells stay alike: a lost symmetry would seed modes that are then amplified.
            count = int(np.sum(priorities >= (1 - _TIED) * priorities[count - 1]))
        return degree, np.bincount(sources[:count], minlength=len(self._added))

    def _best(self) -> tuple[int, _Forecast, int]:
        """The degree and the count of steps that cost least, with another round if they miss."""
        space, d = self._space, self._space.form.dimension
        is_cut = space.cells.whole_count < len(space.cells)
        most = max(_MOST_CUT_DEGREES[d] if is_cut else MOST_DEGREES[d], space.degree)
        most = max(min(most, self._most or most), space.degree)
        rise = 0 if self._is_unresolved else min(_MOST_RISES[d], most - space.degree)
        plans = [self._forecast(space.degree + more) for more in range(rise + 1)]
        errors = np.array([plan.errors for plan in plans]) / self._tol
        costs = np.array([plan.costs for plan in plans])
        is_enough = errors <= max(1.0, errors.min())
        is_enough &= costs >= min(_LEAST_GROWTH * costs[0, 0], costs.max())
        chances = 1 - 1 / (1 + (_OPTIMISM * np.minimum(errors, 1.0)) ** _SHARPNESS)
        chances *= self._most is None
        retry = (costs * (1 + chances))[is_enough].min(initial=np.inf)
        expected = np.where(is_enough, costs + chances * np.maximum(costs, retry), np.inf)
        more, count = divmod(int(expected.argmin()), costs.shape[1])
        return space.degree + more, plans[more], count

    @cached_property
    def _is_unresolved(self) -> bool:
        """Whether the error is mostly in cells that are too wide to show what a degree gains."""
        found = self._sources
        shares = found.pollution.max(axis=1) + found.squares.max(axis=1) / self._error
        is_wide = (found.ratios > UNRESOLVED) & ~self._is_graded
        return bool(shares[is_wide].sum() > shares.sum() / 2)

    @property
    def _is_smooth(self) -> bool:
        """Whether a few cells hold it all, and their ratios should fall further with the degree."""
        is_few = len(self._space.cells) <= 2**self._space.form.dimension
        return is_few and bool(self._sources.ratios.mean() < _SMOOTH)

    def _forecast(self, degree: int) -> _Forecast:
        left, found = self._left(degree), self._sources
        falls, square_falls = np.diff(left), np.diff(left**2)
        # In squares a cell's share depends on the total, which will be about half the tolerance.
        gains = found.pollution.max(axis=1)[:, None] * falls
        gains += found.squares.max(axis=1)[:, None] * square_falls * (2 / self._tol)
        steps = np.divmod(np.argsort((gains / self._added).ravel(), kind="stable"), _HORIZON)

        def remaining(parts: Host, falls: Host, last: Host) -> Host:
            # Summed from the end, since what is left may be below the round-off of the whole.
            terms = np.vstack([-falls[steps][:, None] * parts[steps[0]], last @ parts])
            return np.asarray(np.cumsum(terms[::-1], axis=0)[::-1])

        squares = remaining(found.pollution, falls, left[:, -1]) ** 2
        squares += remaining(found.squares, square_falls, left[:, -1] ** 2)
        errors = np.sqrt(squares.max(axis=1))
        return _Forecast(
            *steps, errors, self._cost(degree, self._added[steps]), -(gains / self._added)[steps]
        )

    def _left(self, degree: int) -> Host:
        """The share of each source's error that a degree should leave, at each level."""
        now, ratios = self._space.degree, self._sources.ratios.clip(EPSILON, 1.0)[:, None]
        levels = np.arange(_HORIZON + 1)
        # At a singularity, errors fall as a power of the degree and half that power of the width.
        powers = np.log(ratios) / math.log(algebraic_ratio(now))
        gradings = np.where(self._is_graded[:, None], levels, levels / 2)
        singular = (now / degree) ** powers * np.minimum(2**-powers, 1 / _LEAST_GAIN) ** gradings
        # Elsewhere they fall as by Bernstein's ellipse, whose reach past a cell halving doubles.
        rates = -np.log(_FALL * np.minimum(ratios, UNRESOLVED)) / DEGREE_STEP
        smooth = np.exp(rates * now - degree * np.arccosh(1 + (np.cosh(rates) - 1) * 2.0**levels))
        smooth *= _SHARED**-levels
        smooth[:, 0] = np.where(ratios > UNRESOLVED, singular, smooth)[:, 0]
        return np.asarray(
            np.where((self._is_graded | self._sources.is_on_edge)[:, None], singular, smooth)
        )

    def _cost(self, degree: int, added: Host) -> Host:
        """That of a round at a degree, before some cells are added and after each lot."""
        form, d = self._space.form, self._space.form.dimension
        cells = np.cumsum(np.append(len(self._space.cells), added))
        size = form.traced * (mode_count(d, degree) + 2 * d * mode_count(d - 1, degree - 1))
        cost = cells ** _CELL_POWERS[d] * (size + _SIZE_OVERHEAD) ** _SIZE_POWER
        return np.asarray(_ROUND_COST + cost)
