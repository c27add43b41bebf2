"""What changes during one call of ``solve`` or ``eigs``. All else is immutable."""

from __future__ import annotations

import traceback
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
    """The answer with the least estimated error so far."""

    answer: Callable[[], Answer]
    error: float


@dataclass
class Context:
    """The options, the clock and memory, the random stream, and the best answer."""

    tol: float
    backend: Backend
    budget: Budget
    rng: np.random.Generator
    steps: int = 0
    """Linearised problems solved."""
    needs_double: bool = False
    """Whether factors in float32 have proved too rough."""
    best: Best | None = None
    place: str = ""
    """Where the error was last found to be greatest."""

    def is_best(self, error: float) -> bool:
        """Whether no answer so far has had so small an error."""
        return self.best is None or error < self.best.error

    @contextmanager
    def reporting(self, problem: Problem) -> Iterator[None]:
        """If the work within gets stuck, say why, and where."""
        try:
            yield
        except (Stuck, MemoryError) as stuck:
            cause = str(stuck) if isinstance(stuck, Stuck) else "memory ran out: loosen tol"
            # The error that the user gets would keep every matrix in them alive.
            traceback.clear_frames(stuck.__traceback__)
        else:
            return
        raise self._failure(problem, cause) from None

    def _failure(self, problem: Problem, stuck: str) -> ConvergenceError:
        """It quotes no error, since no check has confirmed that of the best answer."""
        place = f" The trouble is greatest in {self.place}." if self.place else ""
        missed, solution = f"tol = {self.tol:g} was not met", None
        if self.best:
            answer = self.best.answer()._replace(error=np.inf)
            solution = answer.solution(problem, self.steps, self.budget.seconds())
            if (until := answer.expansion.until) is not None:
                missed += f", and the solution goes only up to t = {until:.6g}"
        return ConvergenceError(f"{stuck}.{place} So {missed}.", solution)
