"""Reaching a nonlinear problem from its tangent at the start, along a path of problems between."""

from __future__ import annotations

from collections.abc import Mapping

from rfsolve.adapt.collocation.gauss_newton import Diverged
from rfsolve.adapt.collocation.rounds import Attempt, Collocator
from rfsolve.adapt.collocation.start import as_data
from rfsolve.adapt.context import Context
from rfsolve.budget import Stalled
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.problem.rows import Relation
from rfsolve.results.expansion import Functions
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import Symbol

# The path needs only to keep Newton's method on its branch, and the cells on the layers.
_PATH_TOLERANCE = 1e-3
_LONGEST_STRIDE = 1 / 4
_SHORTEST_STRIDE = 1 / 200


def solve_or_continue(space: FeatureSpace, start: Functions, context: Context) -> Attempt:
    """Solve directly if that works, and else by raising the nonlinearity."""
    try:
        return Collocator(start, context.tol, context).solve(space)
    except Diverged:
        best = context.best
    try:
        space, start = _follow(space, start, context)
    finally:
        # Answers along the path are those of other problems.
        context.best = best
    return Collocator(start, context.tol, context).solve(space)


def _follow(
    space: FeatureSpace, start: Functions, context: Context
) -> tuple[FeatureSpace, Functions]:
    form, tol = space.form, max(context.tol, _PATH_TOLERANCE)
    known = {symbol: as_data(start, symbol, form.extent.axes) for symbol in form.symbols}
    reached, stride = -_LONGEST_STRIDE, _LONGEST_STRIDE
    while reached < 1:
        position = min(1.0, max(0.0, reached + stride))
        relations = [_blended(relation, known, position) for relation in form.relations]
        try:
            fit = Collocator(start, tol, context).sketch(space.posing(relations=relations))
        except (Diverged, Stalled) as failure:
            if not position or (stride := (position - reached) / 3) < _SHORTEST_STRIDE:
                raise Diverged(
                    f"{failure}, and continuation from an easier problem got only "
                    f"{max(reached, 0):.0%} of the way, so there may be no solution; "
                    "if there is one, give the field a guess near it"
                ) from None
            continue
        reached, stride = position, min(_LONGEST_STRIDE, 1.5 * stride)
        space, start = fit.space.posing(relations=form.relations), fit.step.expansion
    return space, start


def _blended(relation: Relation, known: Mapping[Symbol, Symbol], position: float) -> Relation:
    """From a relation's tangent at some known functions, at 0, to itself, at 1."""
    if relation.is_linear:
        return relation
    anchors = {j: nodes.jet(known[j.payload.symbol], j.payload.axes) for j in relation.jets}
    tangent, *factors = nodes.substitute([relation.residual, *relation.factors], anchors)
    for factor, jet in zip(factors, relation.jets, strict=True):
        tangent += factor * (jet - anchors[jet])
    residual = position * relation.residual + (1 - position) * tangent
    return Relation(relation.region, residual, relation.label, relation.weight)
