"""What is shown of a solution: named functions of the points."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from rfsolve.arrays import Host
from rfsolve.errors import ProblemError
from rfsolve.problem.items import require_no_normal
from rfsolve.results.solution import Solution

Quantities: TypeAlias = Mapping[str, Callable[[Host], Host]]


def values_of(solution: Solution, wanted: Any) -> Quantities:
    """Expressions with the solution put in: one, several by name, or by default the fields."""
    return {name: solution.solved(e) for name, e in _named(solution, wanted).items()}


def errors_of(solution: Solution, wanted: Any) -> Quantities:
    """The size of the estimated error of the same."""

    def error(expression: Any) -> Callable[[Host], Host]:
        found, perturbed = solution.solved(expression), solution.perturbed(expression)
        return lambda points: magnitude(perturbed(points) - found(points))

    return {f"estimated error of {n}": error(e) for n, e in _named(solution, wanted).items()}


def magnitude(values: Host) -> Host:
    """The Euclidean norm of each point's components."""
    return np.asarray(np.linalg.norm(values.reshape(len(values), -1), axis=1))


def _named(solution: Solution, wanted: Any) -> dict[str, Any]:
    wanted = solution.fields if wanted is None else wanted
    if not isinstance(wanted, Mapping):
        wanted = {str(e): e for e in (wanted if isinstance(wanted, list) else [wanted])}
    if not wanted:
        raise ProblemError("there is nothing to show: give an expression, or none for the fields")
    for expression in wanted.values():
        require_no_normal(solution.solved(expression), "the interior")
    return {str(name): expression for name, expression in wanted.items()}
