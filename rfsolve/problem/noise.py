"""The noise of observations that state none, estimated from how far a fit misses them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from rfsolve.problem.observations import Measurement, Observation
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation

# Until there is a misfit to go by, the noise is this fraction of the spread of the values.
_FIRST_GUESS = 1e-2
# An estimate is kept unless a new one differs by this factor.
_SETTLED = 1.05
_MOST_UPDATES = 8
# With fewer degrees of freedom than this, a fit meets the data whatever their noise.
_LEAST_FREEDOM = 0.5
PLAUSIBLE = 4.0
"""A statistic of noise is plausible within so many of its deviations."""

Scatter = Callable[[list[Measurement]], tuple[float, float]]
"""The sum of some measurements' squared misfits, and what unit noise in them would make it."""


def greatest_squares(count: int) -> float:
    """The greatest chi-squared that noise plausibly gives to so many values."""
    return float(count + PLAUSIBLE * np.sqrt(2 * count))


class NoiseLevels:
    """The standard deviation of each set of observations that states none."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._updates = problem, 0
        sources = dict.fromkeys(m.source for m in problem.measurements if m.noise is None)
        self._spreads = {
            source: float(source.values.std() or np.abs(source.values).max() or 1.0)
            for source in sources
        }
        self._levels = {source: _FIRST_GUESS * spread for source, spread in self._spreads.items()}

    def precisions(self) -> dict[Relation, float]:
        """The factors that make the rows' squares add up to chi-squared and twice the energy.

        A noise that is stated is already in the rows.
        """
        return {relation: 1 / level for relation, level in self._by_relation(self._levels).items()}

    def deviations(self, scatter: Scatter) -> dict[Relation, float] | None:
        """That of each relation's rows, by the misfit; None if that leaves one unknown."""
        estimates = self._estimates(scatter)
        return self._by_relation(estimates) if len(estimates) == len(self._levels) else None

    def reweigh(self, scatter: Scatter, error: float) -> bool:
        """Take the levels from a fit, if they weigh against anything, and say if they changed.

        A misfit below the solver's relative ``error`` is not the noise.
        """
        problem = self._problem
        rivals = len({m.source for m in problem.measurements}) + len(problem.penalties)
        if rivals < 2 or not self._levels or self._updates >= _MOST_UPDATES:
            return False
        estimates = self._estimates(scatter).items()
        levels = self._levels | {s: max(level, error * self._spreads[s]) for s, level in estimates}
        ratios = np.log([levels[source] / self._levels[source] for source in levels])
        if np.abs(ratios).max() < np.log(_SETTLED):
            return False
        self._levels, self._updates = levels, self._updates + 1
        return True

    def _estimates(self, scatter: Scatter) -> dict[Observation, float]:
        found = {}
        for source in self._levels:
            squares, freedom = scatter(
                [m for m in self._problem.measurements if m.source is source]
            )
            if freedom > _LEAST_FREEDOM:
                found[source] = float(np.sqrt(squares / freedom))
        return found

    def _by_relation(self, levels: dict[Observation, float]) -> dict[Relation, float]:
        found = dict.fromkeys(self._problem.penalties, 1.0)
        found.update((m, levels.get(m.source, 1.0)) for m in self._problem.measurements)
        return found
