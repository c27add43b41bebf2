"""Reaching a hard problem along a path of easier ones, each solved from the one before."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from rfsolve.adapt.collocation.gauss_newton import Diverged
from rfsolve.adapt.collocation.layers import graded_to_layers, layer_rates, viscous_jets, yielding
from rfsolve.adapt.collocation.rounds import Attempt, Collocator
from rfsolve.adapt.collocation.start import as_data
from rfsolve.adapt.loop import PATIENCE
from rfsolve.budget import Stalled
from rfsolve.context import Context
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.discrete.collocation.system import CollocationSystem
from rfsolve.problem.rows import Relation
from rfsolve.results.expansion import Functions
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import Node, Symbol

Path = Callable[[Relation, float], Node]
"""A relation's residual at a position from 0, the easy problem, to 1, the real one."""

# The path needs only to keep Newton's method on its branch, and the cells on the layers.
_PATH_TOLERANCE = 1e-3
_LONGEST_STRIDE = 1 / 4
_SHORTEST_STRIDE = 1 / 200
# A layer this many times thinner than the domain is resolved by a few cells.
_EASY_PECLET = 100.0
# How much thinner each stage's layer is.
_THINNING = 4.0
# Rounds without progress before a thin layer is suspected.
_LAYER_PATIENCE = 2


def solve_or_continue(space: FeatureSpace, start: Functions, context: Context) -> Attempt:
    """Solve directly if that works; else by lowering a viscosity, or raising the nonlinearity."""
    form, solver = space.form, Collocator(start, context.tol, context)
    rates = layer_rates(CollocationSystem(space, context), start)
    excess = float((np.abs(rates) * (form.window.upper - form.window.lower)).max()) / _EASY_PECLET
    patience = _LAYER_PATIENCE if excess > _THINNING else PATIENCE
    try:
        return solver.solve(space, patience)
    except (Diverged, Stalled) as failure:
        if excess <= 1 and isinstance(failure, Stalled):
            raise
    path: Path
    if excess > 1:
        space = yielding(space)
        with contextlib.suppress(Diverged, Stalled):
            return solver.solve(graded_to_layers(space, rates), patience)
        path = partial(_more_viscous, excess)
        stride = np.log(_THINNING) / np.log(_THINNING * excess)
    else:
        known = {symbol: as_data(start, symbol, form.extent.axes) for symbol in form.symbols}
        path, stride = partial(_more_linear, known), _LONGEST_STRIDE
    space, start = _follow(path, stride, space, start, context)
    return Collocator(start, context.tol, context).solve(space)


def _follow(
    path: Path, longest: float, space: FeatureSpace, start: Functions, context: Context
) -> tuple[FeatureSpace, Functions]:
    real, tol = space.form.relations, max(context.tol, _PATH_TOLERANCE)
    reached, stride = -longest, longest
    while reached < 1:
        position = min(1.0, max(0.0, reached + stride))
        relations = [Relation(r.region, path(r, position), r.label, r.weight) for r in real]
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
        reached, stride = position, min(longest, 1.5 * stride)
        space, start = fit.space.posing(relations=real), fit.step.expansion
    return space, start


def _more_linear(known: Mapping[Symbol, Symbol], relation: Relation, position: float) -> Node:
    """From a relation's tangent at some known functions."""
    if relation.is_linear:
        return relation.residual
    anchors = {j: nodes.jet(known[j.payload.symbol], j.payload.axes) for j in relation.jets}
    tangent, *factors = nodes.substitute([relation.residual, *relation.factors], anchors)
    for factor, jet in zip(factors, relation.jets, strict=True):
        tangent += factor * (jet - anchors[jet])
    return position * relation.residual + (1 - position) * tangent


def _more_viscous(excess: float, relation: Relation, position: float) -> Node:
    """From an equation with its highest derivatives ``excess`` times as strong."""
    stronger = {jet: excess ** (1 - position) * jet for jet in viscous_jets(relation)}
    return nodes.substitute([relation.residual], stronger)[0]
