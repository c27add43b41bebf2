"""The least energy: its equations are solved from the bottom of a valley, which is then checked."""

import numpy as np

from rfsolve.adapt.collocation.continuation import solve_or_continue
from rfsolve.adapt.collocation.start import completed
from rfsolve.budget import Stuck
from rfsolve.context import Context
from rfsolve.discrete.collocation.partition import Partition
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.errors import FreeMultiplier, ProblemError
from rfsolve.problem.curvature import curvatures, is_convex
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.problem.variation import UNBOUNDED
from rfsolve.results.answer import Answer
from rfsolve.results.expansion import Functions, jets_at
from rfsolve.solvers.collocation.energy.dips import Dips
from rfsolve.solvers.collocation.energy.ritz import Landscape
from rfsolve.symbolic import nodes

# Descents from a stationary point that turns out to be a saddle.
_MOST_DESCENTS = 4
_CONVEXITY_POINTS = 500


def minimise(
    energy: Problem, space: FeatureSpace, mesh: Partition, start: Functions, context: Context
) -> Answer:
    """A local minimum of an energy, given one cell for its equations, and cells to start from."""
    form, bump = space.form, None
    is_quadratic = all(relation.is_linear for relation in [*form.relations, *form.totals])
    for _ in range(_MOST_DESCENTS):
        if not is_quadratic:
            lowest = start if bump else Landscape(energy, space, start, context.budget).lowest()
            start = completed(space.on(mesh) if bump else space, lowest, energy.symbols, context)
        try:
            found = solve_or_continue(space.on(mesh), start, context)
        except FreeMultiplier as free:
            if not free.symbol.axes:
                raise
            place = energy.domain.at(form.extent.somewhere[None])
            gauge = Relation(place, nodes.jet(free.symbol), "a gauge")
            space = space.posing(relations=[*space.form.relations, gauge])
            continue
        space, start = found.fit.space.on(space.mesh), found.latest.step.expansion
        if (dips := Dips(energy, space, start)).is_convex:
            return found.answer()
        if Landscape(energy, space, start, context.budget).is_saddle():
            bump = None
        elif way := dips.way_down():
            bump, start = way
            mesh = bump.resolved_by(form, found.fit.space.mesh)
        else:
            return found.answer()
        if is_quadratic:
            raise ProblemError(UNBOUNDED)
    raise Stuck("only saddles of the energy were found: give the field a guess near a minimum")


def require_convex(energy: Problem, answer: Answer, rng: np.random.Generator) -> None:
    """Raise unless each density is convex at an answer, which makes that a minimum anywhere."""
    for density, region in energy.energies:
        term = Relation(region, density, "the energy")
        sample = region.draw(_CONVEXITY_POINTS, rng)
        if not is_convex(curvatures(term, sample, jets_at(term, sample, answer.expansion))):
            raise ProblemError(
                "past three dimensions, solve minimises only a convex density: state the equation"
            )
