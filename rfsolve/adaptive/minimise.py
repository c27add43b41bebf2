"""The least energy: its equations are solved from the bottom of a valley, until that is a minimum."""

import numpy as np

from rfsolve.adaptive.budget import Stuck
from rfsolve.adaptive.continuation import solve_or_continue
from rfsolve.adaptive.diagnosis import FreeMultiplier
from rfsolve.adaptive.ritz import Landscape, curvatures
from rfsolve.adaptive.run import Answer, Run
from rfsolve.adaptive.start import completed
from rfsolve.errors import ProblemError
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.symbolic import nodes

# Descents from a stationary point that turns out to be a saddle.
_MOST_DESCENTS = 4
_CONVEXITY_POINTS = 500


def minimise(run: Run, energy: Problem) -> Answer:
    """A local minimum of an energy, given the run of the equations that make it stationary."""
    slab, setup = run.slab, run.setup
    start, mesh = run.start(), run.mesh()
    is_quadratic = all(relation.is_linear for relation in [*slab.relations, *slab.totals])
    for _ in range(_MOST_DESCENTS):
        if not is_quadratic:
            lowest = Landscape(setup, energy, slab.window, start).lowest()
            start = completed(slab, run.cell, lowest, energy.symbols)
        try:
            checked = solve_or_continue(run.adapter, slab, mesh, start, setup.tol)
        except FreeMultiplier as free:
            if not free.symbol.axes:
                raise
            place = energy.domain.at(setup.extent.somewhere[None])
            slab.relations = [*slab.relations, Relation(place, nodes.jet(free.symbol), "a gauge")]
            continue
        start = checked.fine.step.expansion
        if not Landscape(setup, energy, slab.window, start).is_saddle():
            return Answer.of(checked)
        if is_quadratic:
            raise ProblemError("the energy has no minimum: it falls without bound")
    raise Stuck("only saddles of the energy were found: give the field a guess near a minimum")


def require_convex(run: Run, energy: Problem, answer: Answer) -> None:
    """Raise unless each density is convex at an answer, which makes that a minimum anywhere."""
    for density, region in energy.energies:
        relation = Relation(region, density, "the energy")
        sample = region.draw(_CONVEXITY_POINTS, run.setup.rng)
        jets = answer.expansion.jets([jet.payload for jet in relation.jets], sample.points)
        values = np.linalg.eigvalsh(curvatures(relation, sample, jets))
        if values.min() < -1e-12 * np.abs(values).max():
            raise ProblemError(
                "past three dimensions, solve minimises only a convex density: state the equation"
            )
