"""A convex energy, whose weak form is the Ritz method: wherever it is stationary it is least."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from rfsolve.adapt.context import Context
from rfsolve.adapt.loop import space_on
from rfsolve.arrays import Host
from rfsolve.discrete.form import weak_form
from rfsolve.discrete.space import Space
from rfsolve.errors import FreeMultiplier
from rfsolve.geometry.placement import Sample
from rfsolve.problem.curvature import curvatures, is_convex
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.results.answer import Answer
from rfsolve.results.expansion import Functions, jets_at
from rfsolve.solvers.steady import solve_weakly
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import Node, Symbol

# The unknowns' units are arbitrary, so their trial values span so many decades each side of one.
_DECADES = 6
_TRIALS = 2000


def is_convex_on(energy: Problem, space: Space, functions: Functions | None = None) -> bool:
    """Whether the constraints are flat and each density curves up at a space's nodes.

    That is at some functions, or else at random values of every size.
    """
    if not all(constraint.is_linear for constraint in [*energy.relations, *energy.totals]):
        return False
    rng = np.random.default_rng(0)
    for density, region in energy.energies:
        term, sample = (
            Relation(region, density, "the energy"),
            _nodes(space, region.patches[0].kind),
        )
        if functions:
            jets = jets_at(term, sample, functions)
        else:
            count = len(sample.points)
            sample = sample.take(np.arange(max(count, _TRIALS)) % count)
            shape = len(term.jets), len(sample.points)
            jets = rng.normal(size=shape) * 10 ** rng.uniform(-_DECADES, _DECADES, shape[1])
        if not is_convex(curvatures(term, sample, jets)):
            return False
    return True


def _nodes(space: Space, kind: str) -> Sample:
    def flat(arrays: list[Host]) -> Host:
        return np.vstack([own.swapaxes(1, 2).reshape(-1, own.shape[1]) for own in arrays])

    sites = space.sites if kind == "interior" else [rim.site for rim in space.rims]
    normals = [site.normals for site in sites if site.normals is not None]
    points = flat([site.points for site in sites])
    return Sample(points, np.ones(len(points)), flat(normals) if normals else None)


def minimise(
    energy: Problem, space: Space, guesses: Mapping[Symbol, Node], context: Context
) -> Answer | None:
    """The minimum, from a first space of its equations; None unless the energy is convex."""
    if not is_convex_on(energy, space):
        return None
    try:
        answer = solve_weakly(space, guesses, context)
    except FreeMultiplier as free:
        problem, mesh = space.form.problem, space.cells.mesh
        gauge = Relation(
            problem.domain.at(space.cells.inner[:1]), nodes.jet(free.symbol), "a gauge"
        )
        if not free.symbol.axes or not (form := weak_form(problem.with_relations([gauge]))):
            raise
        return minimise(energy, space_on(form, mesh, space.degree, context.tol), guesses, context)
    return answer if space.form.is_linear or is_convex_on(energy, space, answer.expansion) else None
