"""Refusing evolutions in which ever shorter waves grow ever faster, as in backward diffusion.

Features that lack those waves would give a smooth answer, which the least change in the data
would overthrow. Only growth at a branch's own order counts: a lower term may be an artefact of
freezing the coefficients.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from rfsolve.arrays import Host
from rfsolve.errors import ProblemError
from rfsolve.linalg.determinants import Roots, count_roots
from rfsolve.problem.evolution import Evolution
from rfsolve.problem.laws import Laws, first_state
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import describe_point
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import TIME, Node


def require_bounded_growth(evolution: Evolution) -> None:
    """For an initial-value problem. Coefficients that hold an unknown are judged at the start."""
    stated = evolution.as_data(evolution.stated)
    if not stated.domain.extent.solid or not (laws := Laws.of(stated)):
        return
    points, state = laws.scattered(np.random.default_rng(0)), {}
    points[:, 0] = points[:, 0].clip(*evolution.span)
    if not laws.is_semilinear:
        points[:, 0] = evolution.span[0]
        leading = (own for (*_, axes), own in laws.terms.items() if axes)
        state = first_state(evolution, nodes.unknown_jets(leading), points)
    _refuse(laws, points, _branches(laws, points, state).right > 0)


def require_rightly_placed(problem: Problem) -> None:
    """For conditions at any instants: each branch must be given at the end that it decays from."""
    extent = problem.domain.extent
    if problem.measurements or TIME in problem.periods or not (extent.solid and extent.span):
        return
    if not (laws := Laws.of(problem)):
        return
    places = [[patch.instant for patch in r.region.patches] for r in problem.relations]
    first, last = (sum(end in own for own in places) for end in extent.span)
    if first + last:
        points = laws.scattered(np.random.default_rng(0))
        roots = _branches(laws, points, {})
        _refuse(laws, points, (roots.right > last) | (roots.left > first))


def _branches(laws: Laws, points: Host, state: dict[Node, Any]) -> Roots:
    """The rates of short waves, each point in a direction of its own; the first along the axes."""
    d = len(laws.extent.axes) - 1
    directions = np.random.default_rng(0).normal(size=(len(points), d))
    directions[: 4 * d] = np.tile(np.eye(d), (4, 1))[: len(points)]
    waves = dict(enumerate(1j * directions.T))
    return count_roots(laws.frozen(points, state).determinant({TIME: 1}, waves), len(points), 1)


def _refuse(laws: Laws, points: Host, is_unbounded: Host) -> None:
    if is_unbounded.any():
        place = describe_point(laws.extent, points[is_unbounded.argmax()])
        raise ProblemError(
            "the problem is ill-posed, as the shortest waves grow fastest"
            + f" near {place}" * (not is_unbounded.all())
            + ": check the signs of the diffusion and of the derivative in time"
        )
