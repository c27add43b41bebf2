"""What a solver hands back, before it becomes a Solution."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rfsolve.problem.problem import Problem
from rfsolve.problem.unknowns import Unknown
from rfsolve.results.expansion import Expansion
from rfsolve.results.solution import Solution, Stats
from rfsolve.results.trajectory import Trajectory

WEAK_FORM, FOURIER = "weak form", "Fourier"


class Answer(NamedTuple):
    """Functions, their relative error, and functions whose sum stands for that."""

    expansion: Expansion | Trajectory
    error: float
    error_terms: Sequence[Expansion | Trajectory] = ()
    standard_errors: Mapping[str, float] | None = None
    formulation: str = "least squares"

    def solution(
        self, problem: Problem, steps: int, seconds: float, unknowns: Sequence[Unknown] = ()
    ) -> Solution:
        """As the user gets it, for the problem's unknowns and maybe some more."""
        cells, count = self.expansion.cells, self.expansion.unknowns
        return Solution(
            problem.domain,
            [*problem.stated_unknowns, *unknowns],
            self.expansion,
            Stats(cells, count, steps, seconds, self.formulation),
            self.error,
            problem.has_cutoff,
            self.error_terms,
            self.standard_errors,
        )
