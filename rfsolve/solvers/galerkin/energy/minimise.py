"""An energy, whose weak form is the Ritz method.

A convex one is least wherever it is stationary. Any other is lowered first, and tested afterwards.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rfsolve.adapt.galerkin.rounds import Round, space_on
from rfsolve.adapt.loop import adapt
from rfsolve.adapt.newton import Iterate
from rfsolve.arrays import Host
from rfsolve.budget import Stuck
from rfsolve.context import Context
from rfsolve.discrete.galerkin.axes import with_axes
from rfsolve.discrete.galerkin.derivation import weak_form
from rfsolve.discrete.galerkin.factorization import Factorization
from rfsolve.discrete.galerkin.form import Form
from rfsolve.discrete.galerkin.functions import transferred
from rfsolve.discrete.galerkin.space import Space
from rfsolve.discrete.galerkin.system import System
from rfsolve.errors import FreeMultiplier, ProblemError
from rfsolve.geometry.placement import Sample
from rfsolve.problem.creases import creases
from rfsolve.problem.curvature import curvatures, is_convex
from rfsolve.problem.fluxes import eliminated
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.problem.unknowns import Parameter
from rfsolve.problem.variation import UNBOUNDED, Lagrangian, variation_label
from rfsolve.results.answer import Answer
from rfsolve.results.expansion import Functions, jets_at
from rfsolve.solvers.galerkin.energy.descent import descend
from rfsolve.solvers.galerkin.energy.landscape import Densities, Landscape
from rfsolve.solvers.galerkin.energy.stability import LEVEL, Softest, softest
from rfsolve.solvers.galerkin.steady import SteadySolver, solve_weakly
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import Node, Symbol

# The unknowns' units are arbitrary, so their trial values span so many decades each side of one.
_DECADES = 6
_TRIALS = 2000
# Descents on one space from a stationary point that turns out to be a saddle.
_MOST_DESCENTS = 8
# From a state with an error below this, Newton's method stays in its valley.
_NEAR = 1e-2


def is_convex_near(energy: Problem, space: Space, functions: Functions | None = None) -> bool:
    """Whether the constraints are flat, and each density curves up at a space's nodes.

    That is at random distances of every size from some functions, or from zero.
    """
    if not all(constraint.is_linear for constraint in [*energy.relations, *energy.totals]):
        return False
    rng = np.random.default_rng(0)
    for density, region in energy.energies:
        term = Relation(region, density, "the energy")
        sample = _nodes(space, "boundary" if region.patches[0].kind == "boundary" else "interior")
        count = len(sample.points)
        sample = sample.take(np.arange(max(count, _TRIALS)) % count)
        shape = len(term.jets), len(sample.points)
        moves = rng.normal(size=shape) * 10 ** rng.uniform(-_DECADES, _DECADES, shape[1])
        jets = moves + jets_at(term, sample, functions) if functions else moves
        if creases(density, region) or not is_convex(curvatures(term, sample, jets)):
            return False
    return True


def _nodes(space: Space, kind: str) -> Sample:
    def flat(arrays: list[Host]) -> Host:
        return np.vstack([own.swapaxes(1, 2).reshape(-1, own.shape[1]) for own in arrays])

    sites = space.sites if kind == "interior" else [rim.site for rim in space.rims]
    normals = [site.normals for site in sites if site.normals is not None]
    points = flat([site.points for site in sites])
    return Sample(points, np.ones(len(points)), flat(normals) if normals else None)


class _Minimiser(SteadySolver):
    """Finds a local minimum on one space after another."""

    _landscape: Landscape
    _escaped: Host | None

    def __init__(
        self, lagrangian: Lagrangian, space: Space, guesses: Mapping[Symbol, Node], context: Context
    ) -> None:
        super().__init__(space, guesses, context)
        self._densities, self._is_near = Densities(lagrangian, space.form), False

    def __call__(self, space: Space, last: Round | None) -> Round:
        context, self._escaped = self._context, None
        self._is_near = bool(last and last.aim is None and last.estimate.error < _NEAR)
        for _ in range(_MOST_DESCENTS):
            try:
                found = super().__call__(space, last)
            except ProblemError:
                # A saddle may have a free mode as well as a way down.
                least = (
                    None if space.form.is_linear else softest(self._landscape, self._start, context)
                )
                if not least or least.value > -LEVEL:
                    raise
                self._escaped, self._is_near = least.slope.escape(least.mode), False
                continue
            is_last = not found.missed and found.estimate.error <= context.tol
            if found.aim is not None or (self._is_near and not is_last):
                return found
            if not (least := softest(self._landscape, found.state, context)):
                return found
            # Coarse cells may call a way down what is none, which for a linear form would be final.
            if least.value > -LEVEL or (space.form.is_linear and (least.missed or least.doubt())):
                if not is_last:
                    return found
                checked = _unless_in_doubt(found, least)
                if checked is not found or least.value > -least.level:
                    return checked
            if space.form.is_linear:
                raise ProblemError(UNBOUNDED)
            self._escaped, self._is_near = least.slope.escape(least.mode), False
            if self._escaped is None:
                break
        # The best so far would be a saddle.
        context.best = None
        raise Stuck("only saddles of the energy were found: give the field a guess near a minimum")

    def _converge(self, system: System, last: Round | None) -> Iterate[Factorization]:
        self._landscape = Landscape(self._densities, system)
        if system.form.is_linear:
            return super()._converge(system, last)
        if self._is_near and (found := super()._converge(system, last)).is_settled:
            return found
        if self._escaped is not None:
            self._start = self._escaped
        elif last:
            start = transferred(system.space, last.space, last.state[None])[0]
            self._start = self._admissible(system, start)
        self._start = descend(self._landscape, self._start, self._context)
        return super()._converge(system, None)


def _unless_in_doubt(found: Round, least: Softest) -> Round:
    """A round that asks for more if its space could hide a way down."""
    if least.missed:
        return replace(found, missed=least.missed)
    return Round(found.space, found.state, *doubt) if (doubt := least.doubt()) else found


def _has_landscape(lagrangian: Lagrangian, form: Form) -> bool:
    """Whether all that may curve down is in the fields, and each has a law that is its slope."""
    energy, traced = lagrangian.stated, form.fields[: form.traced]
    terms = [Relation(region, density, "") for density, region in energy.energies]
    by_numbers = (
        factor
        for term in [*terms, *energy.relations, *energy.totals]
        for jet, factor in zip(term.jets, term.factors, strict=True)
        if not jet.payload.symbol.axes
    )
    return (
        not any(isinstance(unknown, Parameter) for unknown in energy.unknowns)
        and not nodes.unknown_jets(by_numbers)
        and all(relation.is_linear for relation in energy.relations if not relation.is_interior)
        and form.labels[: form.traced] == [*map(variation_label, traced)]
        and eliminated(form.problem.relations) == form.problem.relations
    )


def minimise(
    lagrangian: Lagrangian, space: Space, guesses: Mapping[Symbol, Node], context: Context
) -> Answer | None:
    """A local minimum, from a first space of its equations; None if it could be a saddle."""
    energy = lagrangian.stated
    try:
        if is_convex_near(energy, space):
            answer = solve_weakly(space, guesses, context)
            if space.form.is_linear or is_convex_near(energy, space, answer.expansion):
                return answer
        if not _has_landscape(lagrangian, space.form):
            return None
        context.best, minimiser = None, _Minimiser(lagrangian, space, guesses, context)
        found = adapt(minimiser.space, minimiser, context)
    except FreeMultiplier as free:
        problem, mesh = space.form.problem, space.cells.mesh
        gauge = Relation(
            problem.domain.at(space.cells.inner[:1]), nodes.jet(free.symbol), "a gauge"
        )
        if not free.symbol.axes or not (form := weak_form(problem.with_relations([gauge]))):
            raise
        space = space_on(with_axes(form), mesh, space.degree, context.tol)
        return minimise(lagrangian, space, guesses, context)
    return found.answer(found.state, found.estimate)
