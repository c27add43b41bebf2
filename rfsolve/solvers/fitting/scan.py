"""The misfit along each coefficient, ever more closely: valleys that no descent leads to."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from rfsolve.problem.controls import coefficients_of, guessed_numbers, parameters_of, with_values
from rfsolve.problem.problem import Problem
from rfsolve.results.answer import Answer
from rfsolve.solvers.fitting.methods import Fitter, tried
from rfsolve.solvers.fitting.verdict import Cost, Verdict
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import Jet, Node, Symbol

# A line reaches this factor beyond the guess and the fit.
_REACH = 100.0
# Points are taken so many to a line at a time, which at first is about three to a decade.
_BATCH = 13
# So many batches resolve the valleys of a record of about forty periods.
_MOST_BATCHES = 40
# A point's cost need only be ranked.
_TOLERANCE = 2e-2
# A scan may take so many times as long as the fit did.
_PATIENCE = 4.0
# And so many seconds more, since a quick fit says little of what other values cost.
_SPARE_SECONDS = 1.0
# Or so many, if the fit would else be refused.
_LAST_SECONDS = 15.0
# It leaves this share of the remaining time for the fit that follows.
_RESERVE = 0.3
# One point gets this share of its time, and some of the fit's: far out, solves are costly.
_POINT_SHARE = 0.05
# And so many bytes.
_POINT_BYTES = 1e9
# A point with no solution counts as so many times the work of the costliest that has one.
_FAILURE = 4.0


class Point(NamedTuple):
    """A rough fit with the coefficients held, and guesses that start a whole fit from it."""

    verdict: Verdict
    guesses: Mapping[Symbol, Node]


@dataclass
class _Line:
    """Values of one sign, by a place from 0 to 1 that is linear in their logarithm."""

    symbol: Symbol
    ends: tuple[float, float]
    costs: dict[float, Cost] = field(default_factory=dict)
    works: dict[float, float] = field(default_factory=dict)
    """The unknowns of each solve; NaN if it failed."""

    def value(self, place: float) -> float:
        return float(self.ends[0] * (self.ends[1] / self.ends[0]) ** place)

    def next_place(self) -> float:
        """From the middle outwards at first. Then in the gap that is widest for its work."""
        if (count := len(self.works)) < _BATCH:
            return 0.5 + (-1 if count % 2 else 1) * ((count + 1) // 2) / (_BATCH - 1)
        places, works = np.array(sorted(self.works.items())).T
        works = np.nan_to_num(works, nan=_FAILURE * np.nanmax([1.0, *works]))
        gap = (np.diff(places) / np.sqrt(works[1:] + works[:-1])).argmax()
        return float(places[gap : gap + 2].mean())

    @property
    def is_rugged(self) -> bool:
        costs = [self.costs[place] for place in sorted(self.costs)]
        before, after = ([*itertools.accumulate(own, min)] for own in (costs, costs[::-1]))
        return any(map(Cost.is_below, map(max, before, after[::-1]), costs))


class Scan:
    """Lines through a fit that took some seconds, or through the guesses.

    Loads are fitted anew at each point.
    """

    def __init__(self, fitter: Fitter, found: Verdict | None, seconds: float) -> None:
        self._fitter, problem = replace(fitter, activation=None).rough(_TOLERANCE), fitter.problem
        guessed = guessed_numbers(problem, fitter.guesses)
        fitted = _numbers(problem, found.answer) if found else guessed
        self._centre = {symbol: fitted[symbol] for symbol in coefficients_of(problem)}
        self._lines = [_Line(s, own) for s in self._centre for own in _ends(guessed[s], fitted[s])]
        spare = _SPARE_SECONDS if found and not found.complaint(False) else _LAST_SECONDS
        budget = fitter.context.budget
        allowed = min(_PATIENCE * seconds + spare, (1 - _RESERVE) * budget.seconds_left())
        self._budget = budget.part(allowed, np.inf)
        self._point_seconds = _POINT_SHARE * allowed + seconds / _PATIENCE

    def lowest_points(self) -> Iterator[Point]:
        """That of each batch."""
        for _ in range(_MOST_BATCHES):
            if lowest := min(self._batch(), key=lambda own: own.verdict.cost, default=None):
                yield lowest

    @property
    def is_rugged(self) -> bool:
        """Whether some line has crossed a ridge between two valleys."""
        return any(line.is_rugged for line in self._lines)

    @property
    def shows_one_valley(self) -> bool:
        """Whether it has not, though it has looked closely enough."""
        return not self.is_rugged and all(len(line.costs) >= 2 * _BATCH for line in self._lines)

    def _batch(self) -> Iterator[Point]:
        for line in self._lines * _BATCH:
            if self._budget.seconds_left() <= 0:
                return
            line.works[place := line.next_place()] = np.nan
            if point := self._point({**self._centre, line.symbol: line.value(place)}):
                line.costs[place] = point.verdict.cost
                line.works[place] = point.verdict.answer.expansion.unknowns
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


def _ends(guessed: float, fitted: float) -> list[tuple[float, float]]:
    """A line's, for each sign that either has. Past zero may lie fits that mean nothing."""
    values = [value for value in (guessed, fitted) if value] or [1.0]
    least, most = min(map(abs, values)) / _REACH, max(map(abs, values)) * _REACH
    return [(sign * least, sign * most) for sign in dict.fromkeys(np.sign(values).tolist())]
