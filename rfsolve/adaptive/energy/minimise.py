"""The least energy: its equations are solved from the bottom of a valley, which is then checked."""

from rfsolve.adaptive.continuation import solve_or_continue
from rfsolve.adaptive.energy.dips import Dips
from rfsolve.adaptive.energy.ritz import Landscape
from rfsolve.adaptive.run import Run, answer_of
from rfsolve.adaptive.start import completed
from rfsolve.budget import Stuck
from rfsolve.errors import FreeMultiplier, ProblemError
from rfsolve.problem.curvature import curvatures, is_convex
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.problem.variation import UNBOUNDED
from rfsolve.results.answer import Answer
from rfsolve.results.expansion import jets_at
from rfsolve.symbolic import nodes

# Descents from a stationary point that turns out to be a saddle.
_MOST_DESCENTS = 4
_CONVEXITY_POINTS = 500


def minimise(run: Run, energy: Problem) -> Answer:
    """A local minimum of an energy, given the run of the equations that make it stationary."""
    slab, setup = run.slab, run.setup
    start, mesh, bump = run.start(), run.mesh(), None
    is_quadratic = all(relation.is_linear for relation in [*slab.relations, *slab.totals])
    for _ in range(_MOST_DESCENTS):
        if not is_quadratic:
            lowest = start if bump else Landscape(setup, energy, slab.window, start).lowest()
            start = completed(slab, mesh if bump else run.cell, lowest, energy.symbols)
        try:
            checked = solve_or_continue(run.adapter, slab, mesh, start, setup.tol)
        except FreeMultiplier as free:
            if not free.symbol.axes:
                raise
            place = energy.domain.at(setup.extent.somewhere[None])
            slab.relations = [*slab.relations, Relation(place, nodes.jet(free.symbol), "a gauge")]
            continue
        start = checked.fine.step.expansion
        if (dips := Dips(slab, energy, start)).is_convex:
            return answer_of(checked)
        if Landscape(setup, energy, slab.window, start).is_saddle():
            bump = None
        elif way := dips.way_down():
            bump, start = way
            mesh = bump.resolved_by(setup, checked.coarse.system.mesh)
        else:
            return answer_of(checked)
        if is_quadratic:
            raise ProblemError(UNBOUNDED)
    raise Stuck("only saddles of the energy were found: give the field a guess near a minimum")


def require_convex(run: Run, energy: Problem, answer: Answer) -> None:
    """Raise unless each density is convex at an answer, which makes that a minimum anywhere."""
    for density, region in energy.energies:
        term = Relation(region, density, "the energy")
        sample = region.draw(_CONVEXITY_POINTS, run.setup.rng)
        if not is_convex(curvatures(term, sample, jets_at(term, sample, answer.expansion))):
            raise ProblemError(
                "past three dimensions, solve minimises only a convex density: state the equation"
            )
