"""The misfit along each Parameter, on ever finer grids: valleys that no descent leads to."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import Host
from rfsolve.problem.controls import coefficients_of, guessed_numbers, parameters_of, with_values
from rfsolve.problem.problem import Problem
from rfsolve.results.answer import Answer
from rfsolve.solvers.fitting.methods import Fitter, tried
from rfsolve.solvers.fitting.verdict import Cost, Verdict
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import Jet, Node, Symbol

# A line reaches this factor beyond the guess and the fit.
_REACH = 100.0
# Its first grid has so many intervals, about three to a decade.
_FIRST_INTERVALS = 12
# Each later one halves them. The last resolves the valleys of a record of about forty periods.
_GRIDS = 7
# A point's cost need only be ranked.
_TOLERANCE = 2e-2
# A scan may take so many times as long as the fit did.
_PATIENCE = 4.0
# And so many seconds more, since a quick fit says little of what other values cost.
_SPARE_SECONDS = 8.0
# It leaves this share of the remaining time for the fit that follows.
_RESERVE = 0.4
# One point may take this share of its time: far out, a solution may be too fine to resolve.
_POINT_SHARE = 0.05
# And so many bytes.
_POINT_BYTES = 1e9


class Point(NamedTuple):
    """A rough fit with the coefficients held, and guesses that start a whole fit from it."""

    verdict: Verdict
    guesses: Mapping[Symbol, Node]


class Scan:
    """Lines through a fit, or through the guesses. Loads are fitted anew at each point."""

    def __init__(self, fitter: Fitter, found: Answer | None) -> None:
        self._fitter, problem = replace(fitter, activation=None).rough(_TOLERANCE), fitter.problem
        guessed = guessed_numbers(problem, fitter.guesses)
        fitted = _numbers(problem, found) if found else guessed
        self._centre = {symbol: fitted[symbol] for symbol in coefficients_of(problem)}
        self._lines = [
            (symbol, values)
            for symbol in self._centre
            for values in _grids(guessed[symbol], fitted[symbol])
        ]
        self._costs: list[dict[int, Cost]] = [{} for _ in self._lines]
        budget = fitter.context.budget
        self._seconds = min(
            _PATIENCE * budget.seconds() + _SPARE_SECONDS, (1 - _RESERVE) * budget.seconds_left()
        )
        self._budget = budget.part(self._seconds, np.inf)

    def lowest_points(self) -> Iterator[Point]:
        """Of those that each grid adds."""
        for grid in reversed(range(_GRIDS)):
            points = self._added(2**grid, grid == _GRIDS - 1)
            if lowest := min(points, key=lambda own: own.verdict.cost, default=None):
                yield lowest

    @property
    def is_rugged(self) -> bool:
        """Whether some line has crossed a ridge between two valleys."""
        for line in self._costs:
            costs = [line[place] for place in sorted(line)]
            before, after = (itertools.accumulate(own, min) for own in (costs, costs[::-1]))
            sides = map(max, before, reversed([*after]))
            if any(map(Cost.is_below, sides, costs)):
                return True
        return False

    def _added(self, stride: int, is_first: bool) -> Iterator[Point]:
        for (symbol, values), costs in zip(self._lines, self._costs, strict=True):
            for place in range(0 if is_first else stride, len(values), stride * (2 - is_first)):
                if self._budget.seconds_left() <= 0:
                    return
                if point := self._point({**self._centre, symbol: float(values[place])}):
                    costs[place] = point.verdict.cost
                    yield point

    def _point(self, values: Mapping[Symbol, float]) -> Point | None:
        fitter, budget = self._fitter, self._budget.part(_POINT_SHARE * self._seconds, _POINT_BYTES)
        held = replace(
            fitter,
            problem=with_values(fitter.problem, values),
            guesses={s: guess for s, guess in fitter.guesses.items() if s not in values},
            guess=None,
            context=replace(fitter.context, budget=budget),
        )
        if not (verdict := tried(held.verdict)):
            return None
        numbers = {**values, **_numbers(held.problem, verdict.answer)}
        return Point(
            verdict, {**held.guesses, **{s: nodes.constant(v) for s, v in numbers.items()}}
        )


def _numbers(problem: Problem, answer: Answer) -> dict[Symbol, float]:
    symbols, point = parameters_of(problem), problem.domain.extent.somewhere[None]
    values = answer.expansion.jets([Jet(s, ()) for s in symbols], point) if symbols else point[:0]
    return dict(zip(symbols, values[:, 0].tolist(), strict=True))


def _grids(guessed: float, fitted: float) -> Iterator[Host]:
    """The finest, for each sign that either has. Past zero may lie fits that mean nothing."""
    values = [value for value in (guessed, fitted) if value] or [1.0]
    ends = min(map(abs, values)) / _REACH, max(map(abs, values)) * _REACH
    for sign in dict.fromkeys(np.sign(values)):
        yield sign * np.geomspace(*ends, _FIRST_INTERVALS * 2 ** (_GRIDS - 1) + 1)
