"""A fit by whichever method suits it, and its refusal if it is far from its readings."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from rfsolve.budget import Stuck
from rfsolve.context import Context
from rfsolve.errors import ConvergenceError, ProblemError
from rfsolve.problem.controls import are_linear, can_reduce, controls_of
from rfsolve.problem.problem import Problem
from rfsolve.problem.unknowns import Parameter
from rfsolve.results.answer import Answer
from rfsolve.results.expansion import Functions
from rfsolve.results.solution import Solution
from rfsolve.solvers.fitting.misfit import BETTER
from rfsolve.solvers.fitting.verdict import Verdict
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import Jet, Node, Symbol

if TYPE_CHECKING:
    from rfsolve.solvers.fitting.reduced.forward import Discretise

logger = logging.getLogger("rfsolve")

Found = TypeVar("Found")

# The tolerance of a fit that only gives a start, and of one that only shows which valley is lower.
_ROUGH, _GLANCE = 3e-3, 0.1
# Before a refusal, the Parameters also start from so many guesses, off by about this factor.
_OTHER_GUESSES, _SCATTER = 6, 5.0
# Those get so many times as long as the fit took, and so many more seconds.
_PATIENCE, _SPARE_SECONDS = 3.0, 1.0


def fit(
    problem: Problem,
    guesses: Mapping[Symbol, Node],
    guess: Solution | None,
    activation: str | None,
    context: Context,
) -> Answer:
    """The answer with the least misfit, unless that is far more than the stated noise."""
    fitter = _Fitter(problem, guesses, guess, activation, context)
    best = Verdict(problem, fitter.answer())
    for other in fitter.others() if best.is_refused else ():
        if (rough := _tried(other.answer)) and Verdict(problem, rough).cost < BETTER * best.cost:
            lent = _at(problem, rough.expansion)
            if found := _tried(replace(fitter, guesses={**guesses, **lent}).answer):
                best = min(best, Verdict(problem, found), key=lambda own: own.cost)
        if not best.is_refused:
            break
    if not best.is_refused:
        return best.answer
    causes = "the model, the stated noise" + (", the regulariser" if problem.penalties else "")
    raise ConvergenceError(
        f"{best.complaint}: check {causes} and the guesses. The error's solution is that fit, "
        "and with no stated noise it is returned",
        best.answer.solution(problem, context.steps, context.budget.seconds()),
    )


def _tried(method: Callable[[], Found]) -> Found | None:
    try:
        return method()
    except (Stuck, ProblemError) as failure:
        logger.debug("no fit: %s", failure)
        return None


def _at(problem: Problem, functions: Functions) -> dict[Symbol, Node]:
    """The Parameters of some functions, as guesses."""
    symbols = [s for s in problem.symbols if isinstance(s.owner, Parameter)]
    values = functions.jets([Jet(s, ()) for s in symbols], problem.domain.extent.somewhere[None])
    return dict(zip(symbols, map(nodes.constant, values[:, 0].tolist()), strict=True))


@dataclass(frozen=True)
class _Fitter:
    """The methods load when they are needed, since most fits take only one."""

    problem: Problem
    guesses: Mapping[Symbol, Node]
    guess: Solution | None
    activation: str | None
    context: Context

    def answer(self) -> Answer:
        return (None if self.activation else self._by_weak_form()) or self._by_least_squares()

    def others(self) -> Iterator[_Fitter]:
        """Rough ones from other guesses, if the misfit may have other minima."""
        symbols = [s for s in self.problem.symbols if isinstance(s.owner, Parameter)]
        count = _OTHER_GUESSES * bool(symbols) * (not are_linear(self.problem))
        budget, rough = self.context.budget, self._rough().context
        rough.budget = budget.part(_PATIENCE * budget.seconds() + _SPARE_SECONDS, np.inf)
        # Each Parameter's factors are spread evenly, in an order of its own.
        powers = np.tile(np.linspace(-2, 2, count), (len(symbols), 1))
        for factors in (_SCATTER ** rough.rng.permuted(powers, axis=1)).T.tolist():
            scaled = {s: f * self.guesses[s] for s, f in zip(symbols, factors, strict=True)}
            if rough.budget.seconds_left() > 0:
                yield _Fitter(self.problem, {**self.guesses, **scaled}, None, None, rough)

    def _rough(self, tol: float = _ROUGH) -> _Fitter:
        return replace(
            self, context=replace(self.context, tol=max(self.context.tol, tol), best=None)
        )

    @property
    def _has_fields(self) -> bool:
        return any(symbol.axes for symbol in controls_of(self.problem))

    def _by_weak_form(self) -> Answer | None:
        problem, guesses, context = self.problem, self.guesses, self.context
        if not problem.domain.extent.has_time:
            from rfsolve.solvers.galerkin.fitting.inverse import fit

            return fit(problem, guesses, self.guess, context)
        if not self._has_fields:
            from rfsolve.solvers.fitting.transient.inverse import fit_in_time

            return fit_in_time(problem, guesses, context)
        from rfsolve.solvers.galerkin.fitting.history import can_step, discretised

        has_form = can_reduce(problem) and can_step(problem)
        return self._reduced(partial(discretised, guesses)) if has_form else None

    def _by_least_squares(self) -> Answer:
        from rfsolve.solvers.collocation.solve import by_least_squares

        if can_reduce(self.problem):
            from rfsolve.solvers.collocation.fitting.forward import discretised

            if answer := self._reduced(partial(discretised, self.guesses, self.activation)):
                return answer
        options = self.guesses, self.guess, self.activation, self.context
        return by_least_squares(self.problem, None, *options)

    def _reduced(self, discretise: Discretise) -> Answer | None:
        """The best from starts that are tried until one is believable."""
        from rfsolve.solvers.fitting.reduced.rounds import fit_reduced

        def descent(start: Functions | None, context: Context) -> Verdict | None:
            answer = fit_reduced(self.problem, self.guesses, start, discretise, context)
            return Verdict(self.problem, answer) if answer else None

        best: Verdict | None = None
        for start, is_searched in self._starts():
            if not best:
                best = descent(start, self.context)
            elif (
                rough := _tried(partial(descent, start, self._rough(_GLANCE).context))
            ) and rough.cost < BETTER * best.cost:
                best = descent(rough.answer.expansion, self.context) or best
            if best and (is_searched or best.is_believable or are_linear(self.problem)):
                break
        return best.answer if best else None

    def _starts(self) -> Iterator[tuple[Functions | None, bool]]:
        """Functions, or None for the guesses; and whether they come of a search of their own."""
        from rfsolve.solvers.collocation.fitting.inverse import drawn_start

        rough = self._rough()
        if self._has_fields:
            yield None, False
        elif self.activation and (searched := _tried(rough._by_weak_form)):
            yield searched.expansion, True
        arguments = self.problem, self.guesses, self.activation, rough.context
        if drawn := _tried(partial(drawn_start, *arguments)):
            yield drawn, False
        if not self._has_fields:
            yield None, False
