"""Reaching a hard problem along a path of easier ones, each solved from the one before."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from rfsolve.adaptive.adapt import Adapter
from rfsolve.adaptive.check import Checked
from rfsolve.adaptive.collocation import YIELDING
from rfsolve.adaptive.mesh import Mesh
from rfsolve.adaptive.newton import Diverged
from rfsolve.adaptive.setup import Slab
from rfsolve.adaptive.singular import graded_to_wall
from rfsolve.adaptive.stalling import PATIENCE
from rfsolve.adaptive.start import as_data
from rfsolve.adaptive.system import System
from rfsolve.arrays import Host
from rfsolve.budget import Stalled
from rfsolve.geometry.partition import map_leaves
from rfsolve.problem.rows import Relation
from rfsolve.results.expansion import Functions
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import Jet, Node

Path = Callable[[Relation, float], Node]
"""A relation's residual at a position from 0, the easy problem, to 1, the real one."""

# The path needs only to keep Newton's method on its branch and the cells on the layers.
_PATH_TOLERANCE = 1e-3
_SHORTEST_STRIDE = 1 / 200
# A layer this many times thinner than the domain is resolved by a few cells. One much thinner
# hides between a wall and its nearest node, and its residual spreads over every cell.
_EASY_PECLET = 100.0
# Rounds without progress before a thin layer is suspected, and how much thinner each stage's is.
_LAYER_PATIENCE, _THINNING = 3, 4.0


def solve_or_continue(
    adapter: Adapter, slab: Slab, mesh: Mesh, start: Functions, tol: float
) -> Checked:
    """Solve directly if that works, or on cells that expect a layer at the outflow; else by
    lowering the viscosity, or by raising the nonlinearity."""
    system = System(slab, mesh)
    rates = _layer_rates(system, start)
    excess = float((np.abs(rates) * (slab.window.upper - slab.window.lower)).max()) / _EASY_PECLET
    patience = _LAYER_PATIENCE if excess > 3 else PATIENCE
    try:
        return adapter.solve(system, start, tol, patience)
    except (Diverged, Stalled) as failure:
        if excess <= 1 and isinstance(failure, Stalled):
            raise
    path, stride = _more_linear(slab, start), 0.25
    if excess > 1:
        slab = replace(slab, relations=[_yielding(relation) for relation in slab.relations])
        graded = mesh
        for column, rate in enumerate(rates.tolist()):
            graded = map_leaves(
                graded, partial(graded_to_wall, slab.setup, column=column, rate=rate)
            )
        with contextlib.suppress(Diverged, Stalled):
            return adapter.solve(System(slab, graded), start, tol, patience)
        path, stride = _more_viscous(excess), np.log(_THINNING) / np.log(_THINNING * excess)
    mesh, start = _follow(path, stride, slab, mesh, start, max(tol, _PATH_TOLERANCE))
    return adapter.solve(System(slab, mesh), start, tol)


def _follow(
    path: Path, longest: float, slab: Slab, mesh: Mesh, start: Functions, tol: float
) -> tuple[Mesh, Functions]:
    reached, stride = -longest, longest
    while reached < 1:
        position = min(1.0, max(0.0, reached + stride))
        relations = [
            Relation(r.region, path(r, position), r.label, r.weight) for r in slab.relations
        ]
        try:
            fit = Adapter().sketch(System(replace(slab, relations=relations), mesh), start, tol)
        except (Diverged, Stalled) as failure:
            if not position or (stride := (position - reached) / 3) < _SHORTEST_STRIDE:
                raise Diverged(
                    f"{failure}, and continuation from an easier problem got only "
                    f"{max(reached, 0):.0%} of the way, so there may be no solution; "
                    "if there is one, give the field a guess near it"
                ) from None
            continue
        reached, stride = position, min(longest, 1.5 * stride)
        mesh, start = fit.system.mesh, fit.step.expansion
    return mesh, start


def _more_linear(slab: Slab, start: Functions) -> Path:
    """From the equations' tangent at the start."""
    known = {s: as_data(start, s, slab.setup.extent.axes) for s in slab.setup.symbols}

    def blended(relation: Relation, position: float) -> Node:
        if relation.is_linear:
            return relation.residual
        anchors = {j: nodes.jet(known[j.payload.symbol], j.payload.axes) for j in relation.jets}
        tangent, *factors = nodes.substitute([relation.residual, *relation.factors], anchors)
        for factor, jet in zip(factors, relation.jets, strict=True):
            tangent += factor * (jet - anchors[jet])
        return position * relation.residual + (1 - position) * tangent

    return blended


def _more_viscous(excess: float) -> Path:
    """From the equations with their highest derivatives ``excess`` times as strong."""

    def thickened(relation: Relation, position: float) -> Node:
        stronger = {jet: excess ** (1 - position) * jet for jet in _viscous_jets(relation)}
        return nodes.substitute([relation.residual], stronger)[0]

    return thickened


def _yielding(relation: Relation) -> Relation:
    """A condition with less weight, so that the residual of a layer gathers at its wall."""
    weight = 1.0 if relation.is_interior else YIELDING
    return Relation(relation.region, relation.residual, relation.label, weight)


def _viscous_jets(relation: Relation) -> list[Node]:
    order = max(len(jet.payload.axes) for jet in relation.jets)
    highest = [jet for jet in relation.jets if len(jet.payload.axes) == order]
    return highest if relation.is_interior and order > 1 else []


def _layer_rates(system: System, start: Functions) -> Host:
    """For each column, the exponent of the layers that its two highest derivatives make."""
    rates, axes = np.zeros(system.points.shape[1]), system.setup.extent.axes
    factors = cache(lambda: system.linearise(system.sample(start)).factors)
    for number, relation in enumerate(system.slab.relations):
        used, rows = [jet.payload for jet in relation.jets], system.row_relations == number
        for highest in (jet.payload for jet in _viscous_jets(relation)):
            lower = Jet(highest.symbol, highest.axes[1:])
            if len(set(highest.axes)) == 1 and lower in used and rows.any():
                diffusion, drift = (
                    factors()[system.plan.jets.index(j), rows] for j in (highest, lower)
                )
                found = np.nan_to_num(-drift / diffusion, posinf=0, neginf=0)
                # A quantile, because 1/r on an axis is no layer.
                rate = found[np.argsort(np.abs(found))[int(0.7 * len(found))]]
                column = axes.index(highest.axes[0])
                rates[column] = max(rates[column], rate, key=abs)
    return rates
