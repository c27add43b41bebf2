"""The arguments that `solve` and `eigs` share, checked."""

from typing import Any

import numpy as np

from rfsolve.arrays import finite_number, whole_number
from rfsolve.backend import Backend, get_backend
from rfsolve.budget import Budget
from rfsolve.context import Context
from rfsolve.errors import ProblemError
from rfsolve.models.activations import get_activation
from rfsolve.problem.problem import Problem
from rfsolve.results.solution import Solution
from rfsolve.symbolic.expression import as_expr
from rfsolve.symbolic.nodes import Node, Symbol

TIGHTEST_TOLERANCE = 1e-14
DEFAULT_MAX_TIME = 300.0
DEFAULT_MAX_MEMORY = 12e9


def context_for(
    tol: Any,
    backend: str | Backend,
    activation: str | None,
    seed: Any,
    max_time: Any,
    max_memory: Any,
) -> Context:
    """The context of a new call."""
    tol = finite_number(tol, "tol")
    if not TIGHTEST_TOLERANCE <= tol < 1:
        raise ProblemError(
            f"tol must be below 1 and, in float64, at least {TIGHTEST_TOLERANCE:g}, not {tol:g}"
        )
    if activation is not None:
        get_activation(activation)
    budget = Budget(
        _limit(max_time, "max_time", DEFAULT_MAX_TIME),
        _limit(max_memory, "max_memory", DEFAULT_MAX_MEMORY),
    )
    rng = np.random.default_rng(whole_number(seed, "seed"))
    return Context(tol, get_backend(backend), budget, rng)


def guesses_for(problem: Problem, earlier: Solution | None) -> dict[Symbol, Node]:
    """A graph for each symbol that has a guess."""
    if earlier is not None and not isinstance(earlier, Solution):
        raise ProblemError("guess takes an earlier Solution; for data, use rf.Field(..., guess=)")
    if earlier is not None and not any(u.name in earlier.unknowns for u in problem.unknowns):
        raise ProblemError(
            f"the guess has no field of this problem, only {', '.join(earlier.unknowns)}"
        )
    guesses: dict[Symbol, Node] = {}
    for unknown in problem.stated_unknowns:
        if earlier is not None and unknown.name in earlier.unknowns:
            guesses |= unknown.by_symbol(as_expr(earlier[unknown.name]))
        elif unknown.guess is not None:
            guesses |= unknown.by_symbol(unknown.guess)
    return guesses


def _limit(value: Any, name: str, default: float) -> float:
    limit = default if value is None else np.inf if value == np.inf else finite_number(value, name)
    if limit <= 0:
        raise ProblemError(f"{name} must be positive, not {limit:g}")
    return limit
