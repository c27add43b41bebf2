"""The arguments that `solve` and `eigs` share, checked and gathered into a Setup."""

from typing import Any

import numpy as np

from rfsolve.adaptive.budget import Budget
from rfsolve.adaptive.junctions import require_no_checkerboard
from rfsolve.adaptive.setup import Setup
from rfsolve.arrays import finite_number, whole_number
from rfsolve.backend import Backend, get_backend
from rfsolve.errors import ProblemError
from rfsolve.geometry.sweep import MOST_SWEPT_DIMENSIONS
from rfsolve.models.activations import get_activation
from rfsolve.problem.problem import Problem

TIGHTEST_TOLERANCE = 1e-14
DEFAULT_MAX_TIME = 300.0
DEFAULT_MAX_MEMORY = 12e9


def configure(
    problem: Problem,
    tol: Any,
    backend: str | Backend,
    activation: str | None,
    seed: Any,
    max_time: Any,
    max_memory: Any,
) -> Setup:
    """The setup for a problem, of the kind that its dimension needs."""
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
    kind: type[Setup] = Setup
    solid = problem.domain.extent.solid
    if solid and solid.dimension > MOST_SWEPT_DIMENSIONS:
        from rfsolve.adaptive.ridges.setup import RidgeSetup

        kind = RidgeSetup
        if problem.totals or problem.measurements:
            raise ProblemError(
                "past three space dimensions, solve takes no rf.integral of an unknown and no "
                "rf.observe; a value at a point can be stated with rf.on(domain.at(point), ...)"
            )
    # Sines measured as fast as the others or faster, on smooth and on sharp problems.
    setup = kind(
        problem, get_backend(backend), activation or "sin", whole_number(seed, "seed"), budget, tol
    )
    require_no_checkerboard(setup)
    return setup


def _limit(value: Any, name: str, default: float) -> float:
    limit = default if value is None else np.inf if value == np.inf else finite_number(value, name)
    if limit <= 0:
        raise ProblemError(f"{name} must be positive, not {limit:g}")
    return limit
