"""What changes during one call of ``solve`` or ``eigs``. All else is immutable."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rfsolve.backend import Backend
from rfsolve.budget import Budget, Stuck
from rfsolve.errors import ConvergenceError
from rfsolve.problem.problem import Problem
from rfsolve.results.answer import Answer
from rfsolve.results.expansion import Expansion


@dataclass
class Best:
    """The answer with the least estimated error so far, and where that is greatest."""

    functions: Callable[[], Expansion]
    error: float
    place: str


@dataclass
class Context:
    """The options, the clock and memory, the random stream, and the best answer."""

    tol: float
    backend: Backend
    budget: Budget
    rng: np.random.Generator
    steps: int = 0
    """Factorisations of a Jacobian."""
    best: Best | None = None

    def failure(self, problem: Problem, stuck: Stuck) -> ConvergenceError:
        """The error to raise: what was reached, why no more, and where the trouble is."""
        if (best := self.best) is None:
            return ConvergenceError(
                f"tol = {self.tol:g} was not met (no solution was reached): {stuck}."
            )
        answer = Answer(best.functions(), best.error, formulation="weak form")
        return ConvergenceError(
            f"tol = {self.tol:g} was not met (the error is about {best.error:.1e}): {stuck}. "
            f"The trouble is greatest in {best.place}.",
            answer.solution(problem, self.steps, self.budget.seconds()),
        )
