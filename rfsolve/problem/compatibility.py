"""Refusing, before any solve, what the statement alone shows to be wrong."""

import itertools
from functools import cache

import numpy as np

from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.errors import ProblemError
from rfsolve.geometry.placement import Collocation, Sample
from rfsolve.problem.corners import require_regular_corners
from rfsolve.problem.interfaces import require_known_jumps
from rfsolve.problem.junctions import require_no_checkerboard
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation, describe_point
from rfsolve.problem.switching import require_no_moving_jump
from rfsolve.symbolic.nodes import Node


def require_well_stated(problem: Problem) -> None:
    """Raise if conditions contradict each other, or materials meet as no cells can follow."""
    if solid := problem.domain.extent.solid:
        solid.require_traced()
    require_known_jumps(problem)
    require_no_checkerboard(problem)
    require_regular_corners(problem)
    _require_compatible(problem)
    if problem.measurements:
        _require_fittable(problem)


def _require_fittable(problem: Problem) -> None:
    if not any(relation.is_interior for relation in problem.relations):
        raise ProblemError("rf.observe fits the solution of an equation, and there is none")
    for relation in [*problem.relations, *problem.totals, *problem.measurements]:
        require_no_moving_jump(relation.residual, relation.region, str(relation))


def _require_compatible(problem: Problem) -> None:
    """Raise if two linear conditions prescribe different values for one quantity at one place."""
    alike: dict[frozenset[Node], list[Relation]] = {}
    for relation in problem.relations:
        if not relation.is_interior and relation.is_linear:
            alike.setdefault(frozenset(relation.jets), []).append(relation)
    pilot = Collocation(dict.fromkeys(problem.domain.extent.axes, 5), 0.1)
    # A dense system has as many pairs as entries, so each condition is evaluated once a place.
    shared = cache(lambda first, second: first.overlap(second).nodes(pilot))
    rows = cache(lambda own, like, *regions: _unit_rows(own, like, shared(*regions)))
    pairs = ((own[0], *pair) for own in alike.values() for pair in itertools.combinations(own, 2))
    for like, a, b in pairs:
        if not len((sample := shared(a.region, b.region)).weights):
            continue
        (ra, fa), (rb, fb) = (rows(r, like, a.region, b.region) for r in (a, b))
        cosines = (fa * fb).sum(axis=0)
        gaps = np.where(np.abs(cosines) > 1 - 1e-14, np.abs(ra - cosines * rb), 0.0)
        if gaps.max() > 1e-6 * np.abs([ra, rb]).max() + 1e-14:
            place = describe_point(problem.domain.extent, sample.points[gaps.argmax()])
            raise ProblemError(f"the conditions {a} and {b} contradict each other at {place}")


def _unit_rows(relation: Relation, like: Relation, sample: Sample) -> tuple[Host, Host]:
    residuals, factors = relation.at(sample).linearise(np.zeros((len(relation.jets), 1)))
    norms = np.maximum(np.linalg.norm(factors, axis=0), UNDERFLOW)
    return residuals / norms, factors[[relation.jets.index(jet) for jet in like.jets]] / norms
