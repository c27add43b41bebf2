"""What changes during one call of ``solve`` or ``eigs``. All else is immutable."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from rfsolve.backend import Backend
from rfsolve.budget import Budget, Stuck
from rfsolve.errors import ConvergenceError
from rfsolve.problem.problem import Problem
from rfsolve.results.answer import Answer


@dataclass
class Best:
    """The answer with the least estimated error so far, and where that is greatest."""

    answer: Callable[[], Answer]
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

    def is_best(self, error: float) -> bool:
        """Whether no answer so far has had so small an error."""
        return self.best is None or error < self.best.error

    @contextmanager
    def reporting(self, problem: Problem) -> Iterator[None]:
        """If the work within gets stuck, say what was reached, why no more, and where."""
        try:
            yield
        except (Stuck, MemoryError) as stuck:
            cause = str(stuck) if isinstance(stuck, Stuck) else "memory ran out: loosen tol"
        else:
            return
        raise self._failure(problem, cause) from None

    def _failure(self, problem: Problem, stuck: str) -> ConvergenceError:
        if (best := self.best) is None:
            return ConvergenceError(
                f"tol = {self.tol:g} was not met (no solution was reached): {stuck}."
            )
        answer, reached = best.answer(), f"the error is about {best.error:.1e}"
        if (until := answer.expansion.until) is not None:
            reached += f" up to t = {until:.6g}"
        elif best.error <= self.tol:
            reached += ", but no check has confirmed it"
        return ConvergenceError(
            f"tol = {self.tol:g} was not met ({reached}): {stuck}. "
            f"The trouble is greatest in {best.place}.",
            answer.solution(problem, self.steps, self.budget.seconds()),
        )
