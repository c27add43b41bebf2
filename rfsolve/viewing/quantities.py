"""What is shown of a solution: named functions on a mesh."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from rfsolve.arrays import Host
from rfsolve.errors import ProblemError
from rfsolve.problem.items import require_no_normal
from rfsolve.results.solution import Solution
from rfsolve.results.solved import Solved
from rfsolve.viewing.simplices import Simplices


@dataclass(frozen=True, eq=False)
class Quantity:
    """An expression of a solution or, given that of the perturbed one, the size of its error."""

    found: Solved
    perturbed: Solved | None = None

    def __call__(self, mesh: Simplices) -> Host:
        """The values at the vertices, with components on the last axes."""

        def values(solved: Solved) -> Host:
            return solved.evaluate(mesh.points, None, mesh.inner).T.reshape(-1, *solved.shape)

        found = values(self.found)
        return found if self.perturbed is None else magnitude(values(self.perturbed) - found)


Quantities: TypeAlias = Mapping[str, Quantity]


def values_of(solution: Solution, wanted: Any) -> Quantities:
    """Expressions with the solution put in: one, several by name, or by default the fields."""
    wanted = solution.fields if wanted is None else wanted
    if not isinstance(wanted, Mapping):
        listed = wanted if isinstance(wanted, list) else [wanted]
        wanted = {e if isinstance(e, str) else repr(e): e for e in listed}
    if not wanted:
        raise ProblemError("there is nothing to show: give an expression, or none for the fields")
    quantities = {str(name): Quantity(solution.solved(e)) for name, e in wanted.items()}
    for quantity in quantities.values():
        require_no_normal(quantity.found, "the interior")
    return quantities


def errors_of(solution: Solution, wanted: Any) -> Quantities:
    """The size of the estimated error of the same."""
    return {
        f"estimated error of {name}": Quantity(q.found, solution.perturbed(q.found.stated))
        for name, q in values_of(solution, wanted).items()
    }


def magnitude(values: Host) -> Host:
    """The Euclidean norm of each point's components."""
    return np.asarray(np.linalg.norm(values.reshape(len(values), -1), axis=1))
