"""Boundary layers so thin that they hide between a wall and its nearest node.

Least squares spreads the residual of one over every cell, so it cannot lead the way there.
"""

from __future__ import annotations

from functools import cache, partial

import numpy as np

from rfsolve.adapt.collocation.grading import GRADING
from rfsolve.arrays import Host
from rfsolve.discrete.collocation.form import StrongForm
from rfsolve.discrete.collocation.partition import Cell, Partition, cut
from rfsolve.discrete.collocation.rows import YIELDING
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.discrete.collocation.system import CollocationSystem
from rfsolve.geometry.partition import map_leaves
from rfsolve.problem.rows import Relation
from rfsolve.results.expansion import Functions
from rfsolve.symbolic.nodes import Jet, Node

# A cell of the first degree resolves so many e-foldings of a layer.
_WIDE_LAYER = 20.0
# The rate is this quantile of those at the nodes, because 1/r on an axis is no layer.
_QUANTILE = 0.7


def viscous_jets(relation: Relation) -> list[Node]:
    """An equation's highest derivatives, if they are at least second ones."""
    order = max(len(jet.payload.axes) for jet in relation.jets)
    highest = [jet for jet in relation.jets if len(jet.payload.axes) == order]
    return highest if relation.is_interior and order > 1 else []


def layer_rates(system: CollocationSystem, start: Functions) -> Host:
    """For each column, the exponent of the layers that its two highest derivatives make."""
    rates, axes = np.zeros(system.points.shape[1]), system.form.extent.axes
    coefficients = cache(lambda: system.linearise(system.sample(start)).coefficients)
    for number, relation in enumerate(system.form.relations):
        used, rows = [jet.payload for jet in relation.jets], system.row_relations == number
        for highest in (jet.payload for jet in viscous_jets(relation)):
            lower = Jet(highest.symbol, highest.axes[1:])
            if len(set(highest.axes)) == 1 and lower in used and rows.any():
                diffusion, drift = (
                    coefficients()[system.plan.jets.index(j), rows] for j in (highest, lower)
                )
                found = np.nan_to_num(-drift / diffusion, posinf=0, neginf=0)
                rate = found[np.argsort(np.abs(found))[int(_QUANTILE * len(found))]]
                column = axes.index(highest.axes[0])
                rates[column] = max(rates[column], rate, key=abs)
    return rates


def yielding(space: FeatureSpace) -> FeatureSpace:
    """A space whose conditions weigh less, so that the residual of a layer gathers at its wall."""
    relations = [
        Relation(r.region, r.residual, r.label, 1.0 if r.is_interior else YIELDING)
        for r in space.form.relations
    ]
    return space.posing(relations=relations)


def graded_to_layers(space: FeatureSpace, rates: Host) -> FeatureSpace:
    """A space cut towards each wall at which ``exp(rate * x)`` is a layer, until that is wide."""
    mesh = space.mesh
    for column, rate in enumerate(rates.tolist()):
        mesh = map_leaves(mesh, partial(towards_wall, space.form, column, rate))
    return space.on(mesh)


def towards_wall(form: StrongForm, column: int, rate: float, cell: Cell) -> Partition:
    """The same for one cell, and one of its own walls."""
    if abs(rate) * (cell.window.upper - cell.window.lower)[column] < _WIDE_LAYER:
        return cell
    end = "upper" if rate > 0 else "lower"

    def closer(part: Cell) -> Partition:
        at_wall = getattr(part.window, end)[column] == getattr(cell.window, end)[column]
        return towards_wall(form, column, rate, part) if at_wall else part

    return map_leaves(cut(form, cell, {column: 1 - GRADING if rate > 0 else GRADING}), closer)
