"""The least energy: its equations are solved from the bottom of a valley, which is then checked."""

from functools import partial

import numpy as np

from rfsolve.adapt.collocation.continuation import solve_or_continue
from rfsolve.adapt.collocation.start import completed, zero_on
from rfsolve.adapt.collocation.survey import like_earlier
from rfsolve.arrays import Host
from rfsolve.budget import Stuck
from rfsolve.context import Context
from rfsolve.discrete.collocation.partition import Partition
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.errors import FreeMultiplier, ProblemError
from rfsolve.geometry.placement import Quadrature
from rfsolve.problem.curvature import curvatures, is_convex
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.problem.variation import UNBOUNDED
from rfsolve.results.answer import Answer
from rfsolve.results.expansion import Functions, jets_at
from rfsolve.solvers.collocation.energy.correction import degrees_for
from rfsolve.solvers.collocation.energy.dips import Dips
from rfsolve.solvers.collocation.energy.ritz import Landscape
from rfsolve.solvers.collocation.energy.stability import SecondVariation
from rfsolve.solvers.collocation.wavelengths import showing_waves
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import Jet

# Descents from a stationary point that turns out to be a saddle.
_MOST_DESCENTS = 4
_CONVEXITY_POINTS = 500
# Fields that end so much smaller than they started are zero.
_NOISE = 1e-12
# On cells that lack a pattern's harmonics, Newton's method leaves its valley.
_HARMONICS = 3
_ROUGH = (
    "all short enough waves lower the energy from the stationary state that was found: add a term "
    "in higher derivatives, or give the field a guess near a minimum"
)


def minimise(
    energy: Problem, space: FeatureSpace, mesh: Partition, start: Functions, context: Context
) -> Answer:
    """A local minimum of an energy, given one cell for its equations, and cells to start from."""
    form, budget, is_on_cells = space.form, context.budget, False
    equations, waves = form.problem, np.zeros(len(form.window.lower))
    is_quadratic = all(relation.is_linear for relation in [*form.relations, *form.totals])

    def landscape() -> Landscape:
        degrees = degrees_for(form.window, waves, len(energy.symbols))
        return Landscape(energy, space, start, degrees, budget)

    for _ in range(_MOST_DESCENTS):
        if not is_quadratic:
            lowest = start if is_on_cells else landscape().lowest()
            fitting = space.on(mesh) if is_on_cells or waves.any() else space
            start = completed(fitting, lowest, energy.symbols, context)
        try:
            found = solve_or_continue(space.on(mesh), start, context)
        except FreeMultiplier as free:
            if not free.symbol.axes:
                raise
            place = energy.domain.at(form.extent.somewhere[None])
            gauge = Relation(place, nodes.jet(free.symbol), "a gauge")
            space = space.posing(relations=[*space.form.relations, gauge])
            equations = equations.with_relations([gauge])
            continue
        space = found.fit.space.on(space.mesh)
        start = _unless_noise(energy, space, found.latest.step.expansion, start)
        if (dips := Dips(energy, space, start)).is_convex:
            return found.answer()
        # The best so far may be a saddle.
        context.best, variation = None, SecondVariation(equations, start)
        if variation.is_rough:
            raise ProblemError(UNBOUNDED) if is_quadratic else Stuck(_ROUGH)
        waves = np.maximum(waves, variation.wavenumbers)
        is_saddle = landscape().is_saddle()
        if variation.is_firm and not is_saddle:
            return found.answer()
        if is_quadratic and is_saddle and _is_uniform(equations):
            raise ProblemError(UNBOUNDED)
        if is_on_cells := is_quadratic or not is_saddle:
            curvature, mode = variation.softest(found.answer().solution(equations, 0, 0.0), context)
            if not dips.falls(curvature, mode):
                return found.answer()
            if is_quadratic:
                raise ProblemError(UNBOUNDED)
            start = dips.lowest_along(mode)
            mesh = like_earlier(form, found.fit.space.mesh, mode.plan)
        mesh = showing_waves(space.on(mesh), partial(_everywhere, _HARMONICS * waves), budget).mesh
    raise Stuck("only saddles of the energy were found: give the field a guess near a minimum")


def _is_uniform(equations: Problem) -> bool:
    """Whether no coefficient varies, so that one cell's rule cannot miss what holds a state."""
    relations = [*equations.relations, *equations.totals]
    return not any(factor.axes for relation in relations for factor in relation.factors)


def _unless_noise(
    energy: Problem, space: FeatureSpace, found: Functions, start: Functions
) -> Functions:
    """Zero in place of what Newton's method has left of a start, which would set no scale."""
    points = space.form.interior.nodes(Quadrature(12)).points
    values = [Jet(symbol, ()) for symbol in energy.symbols]
    after, before = (np.abs(own.jets(values, points)).max(axis=1) for own in (found, start))
    return zero_on(space.form) if (after <= _NOISE * before).all() else found


def _everywhere(wavenumbers: Host, lower: Host, upper: Host) -> Host:
    return np.broadcast_to(wavenumbers, lower.shape)


def require_convex(energy: Problem, answer: Answer, rng: np.random.Generator) -> None:
    """Raise unless each density is convex at an answer, which makes that a minimum anywhere."""
    for density, region in energy.energies:
        term = Relation(region, density, "the energy")
        sample = region.draw(_CONVEXITY_POINTS, rng)
        if not is_convex(curvatures(term, sample, jets_at(term, sample, answer.expansion))):
            raise ProblemError(
                "past three dimensions, solve minimises only a convex density: state the equation"
            )
