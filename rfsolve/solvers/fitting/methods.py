"""Which method takes a fit, and from which starts."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from rfsolve.budget import Stalled, Stuck
from rfsolve.context import Context
from rfsolve.errors import ProblemError
from rfsolve.problem.controls import are_linear, can_reduce, controls_of, forward_problem
from rfsolve.problem.problem import Problem
from rfsolve.results.answer import Answer
from rfsolve.results.expansion import Functions
from rfsolve.results.solution import Solution
from rfsolve.solvers.fitting.verdict import Verdict
from rfsolve.symbolic.nodes import Node, Symbol

if TYPE_CHECKING:
    from rfsolve.solvers.fitting.reduced.forward import Discretise

logger = logging.getLogger("rfsolve")

Found = TypeVar("Found")

# The tolerance of a fit that only gives a start.
_ROUGH = 3e-3
# That of one which only shows whether a valley is lower.
_GLANCE = 0.1


def tried(method: Callable[[], Found]) -> Found | None:
    """None if it fails."""
    try:
        return method()
    except (Stuck, ProblemError) as failure:
        logger.debug("no fit: %s", failure)
        return None


@dataclass(frozen=True)
class Fitter:
    """The methods load when they are needed, since most fits take only one."""

    problem: Problem
    guesses: Mapping[Symbol, Node]
    guess: Solution | None
    activation: str | None
    context: Context

    def answer(self) -> Answer:
        """A minimum, with its error checked."""
        # With no space, no features are needed.
        needs_features = self.activation and self.problem.domain.extent.solid
        return (None if needs_features else self._by_weak_form()) or self._by_least_squares()

    def verdict(self) -> Verdict:
        """That on the answer."""
        return Verdict(self.problem, self.answer())

    def rough(self, tol: float = _ROUGH) -> Fitter:
        """For a side task, whose answers are not the solve's."""
        context = replace(self.context, tol=max(self.context.tol, tol), best=None)
        return replace(self, context=context)

    @property
    def _has_fields(self) -> bool:
        return any(symbol.axes for symbol in controls_of(self.problem))

    def _by_weak_form(self) -> Answer | None:
        problem, guesses, context = self.problem, self.guesses, self.context
        if not problem.domain.extent.has_time:
            from rfsolve.solvers.galerkin.fitting.inverse import fit

            return fit(problem, guesses, self.guess, context)
        if not controls_of(problem):
            from rfsolve.solvers.transient import by_steps

            return by_steps(forward_problem(problem), guesses, self.guess, context)
        if not self._has_fields:
            from rfsolve.solvers.fitting.transient.inverse import fit_in_time

            return fit_in_time(problem, guesses, context)
        from rfsolve.solvers.galerkin.fitting.history import can_step, discretised

        has_form = can_reduce(problem) and can_step(problem)
        return self._reduced(partial(discretised, guesses)) if has_form else None

    def _by_least_squares(self) -> Answer:
        from rfsolve.adapt.collocation.gauss_newton import Diverged
        from rfsolve.solvers.collocation.solve import by_least_squares

        if can_reduce(self.problem):
            from rfsolve.solvers.collocation.fitting.forward import discretised

            if answer := self._reduced(partial(discretised, self.guesses, self.activation)):
                return answer
        options = self.guesses, self.guess, self.activation, self.context
        try:
            return by_least_squares(self.problem, None, *options)
        except Diverged as failure:
            # Another start may do better.
            raise Stalled(*failure.args) from None

    def _reduced(self, discretise: Discretise) -> Answer | None:
        """The best from starts that are tried until one leaves only noise."""
        from rfsolve.solvers.fitting.reduced.rounds import fit_reduced

        def descent(start: Functions | None, context: Context) -> Verdict | None:
            answer = fit_reduced(self.problem, self.guesses, start, discretise, context)
            return Verdict(self.problem, answer) if answer else None

        best: Verdict | None = None
        for start, is_searched in self._starts():
            if not best:
                best = descent(start, self.context)
            else:
                rough = tried(partial(descent, start, self.rough(_GLANCE).context))
                if rough and rough.beats(best):
                    best = descent(rough.answer.expansion, self.context) or best
            if best and (is_searched or not best.is_doubtful or are_linear(self.problem)):
                break
        return best.answer if best else None

    def _starts(self) -> Iterator[tuple[Functions | None, bool]]:
        """Functions, or None for the guesses; and whether they come of a search of their own."""
        from rfsolve.solvers.collocation.fitting.inverse import drawn_start

        rough = self.rough()
        if self._has_fields:
            yield None, False
        elif self.activation and (searched := tried(rough._by_weak_form)):
            yield searched.expansion, True
        arguments = self.problem, self.guesses, self.activation, rough.context
        if drawn := tried(partial(drawn_start, *arguments)):
            yield drawn, False
        if not self._has_fields:
            yield None, False
