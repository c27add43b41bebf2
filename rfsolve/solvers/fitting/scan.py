"""The misfit along each Parameter, on ever finer grids: valleys that no descent leads to."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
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
_INTERVALS = _FIRST_INTERVALS * 2 ** (_GRIDS - 1)
# A point's cost need only be ranked.
_TOLERANCE = 2e-2
# A scan may take so many times as long as the fit did.
_PATIENCE = 4.0
# And so many seconds more, since a quick fit says little of what other values cost.
_SPARE_SECONDS = 1.0
# Or so many, if the fit would else be refused.
_LAST_SECONDS = 10.0
# It leaves this share of the remaining time for the fit that follows.
_RESERVE = 0.4
# One point gets this share of its time, and some of the fit's: far out, solves are costly.
_POINT_SHARE = 0.05
# And so many bytes.
_POINT_BYTES = 1e9


class Point(NamedTuple):
    """A rough fit with the coefficients held, and guesses that start a whole fit from it."""

    verdict: Verdict
    guesses: Mapping[Symbol, Node]


class Scan:
    """Lines through a fit, or through the guesses. Loads are fitted anew at each point."""

    def __init__(self, fitter: Fitter, found: Verdict | None) -> None:
        self._fitter, problem = replace(fitter, activation=None).rough(_TOLERANCE), fitter.problem
        guessed = guessed_numbers(problem, fitter.guesses)
        fitted = _numbers(problem, found.answer) if found else guessed
        self._centre = {symbol: fitted[symbol] for symbol in coefficients_of(problem)}
        self._lines = [(s, own) for s in self._centre for own in _grids(guessed[s], fitted[s])]
        self._costs: list[dict[int, Cost]] = [{} for _ in self._lines]
        budget = fitter.context.budget
        spare = _SPARE_SECONDS if found and not found.complaint(False) else _LAST_SECONDS
        seconds = min(_PATIENCE * budget.seconds() + spare, (1 - _RESERVE) * budget.seconds_left())
        self._budget = budget.part(seconds, np.inf)
        self._point_seconds = _POINT_SHARE * seconds + budget.seconds() / _PATIENCE

    def lowest_points(self) -> Iterator[Point]:
        """Of those that each grid adds."""
        seen: set[int] = set()
        for grid in reversed(range(_GRIDS)):
            places = {*range(0, _INTERVALS + 1, 2**grid)} - seen
            seen |= places
            # From the middle outwards, in case time runs out.
            points = self._points(sorted(places, key=lambda place: abs(2 * place - _INTERVALS)))
            if lowest := min(points, key=lambda own: own.verdict.cost, default=None):
                yield lowest

    @property
    def is_rugged(self) -> bool:
        """Whether some line has crossed a ridge between two valleys."""
        for line in self._costs:
            costs = [line[place] for place in sorted(line)]
            before, after = ([*itertools.accumulate(own, min)] for own in (costs, costs[::-1]))
            if any(map(Cost.is_below, map(max, before, after[::-1]), costs)):
                return True
        return False

    @property
    def shows_one_valley(self) -> bool:
        """Whether it has looked closely enough to say so."""
        return not self.is_rugged and all(len(own) > 2 * _FIRST_INTERVALS for own in self._costs)

    def _points(self, places: Sequence[int]) -> Iterator[Point]:
        for place in places:
            for (symbol, values), costs in zip(self._lines, self._costs, strict=True):
                if self._budget.seconds_left() <= 0:
                    return
                if point := self._point({**self._centre, symbol: float(values[place])}):
                    costs[place] = point.verdict.cost
                    yield point

    def _point(self, values: Mapping[Symbol, float]) -> Point | None:
        fitter, budget = self._fitter, self._budget.part(self._point_seconds, _POINT_BYTES)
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
        graphs = {symbol: nodes.constant(number) for symbol, number in numbers.items()}
        return Point(verdict, {**held.guesses, **graphs})


def _numbers(problem: Problem, answer: Answer) -> dict[Symbol, float]:
    symbols, point = parameters_of(problem), problem.domain.extent.somewhere[None]
    values = answer.expansion.jets([Jet(s, ()) for s in symbols], point) if symbols else point[:0]
    return dict(zip(symbols, values[:, 0].tolist(), strict=True))


def _grids(guessed: float, fitted: float) -> Iterator[Host]:
    """The finest, for each sign that either has. Past zero may lie fits that mean nothing."""
    values = [value for value in (guessed, fitted) if value] or [1.0]
    ends = min(map(abs, values)) / _REACH, max(map(abs, values)) * _REACH
    for sign in dict.fromkeys(np.sign(values)):
        yield sign * np.geomspace(*ends, _INTERVALS + 1)
