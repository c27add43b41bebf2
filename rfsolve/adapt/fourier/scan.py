"""Scanning the data's formulas for what a uniform grid would miss: poles and narrow bumps."""

from __future__ import annotations

import numpy as np

from rfsolve.arrays import Host
from rfsolve.discrete.fourier.equations import require
from rfsolve.geometry.partition import Window
from rfsolve.problem.narrow.search import narrow_data
from rfsolve.problem.narrow.views import Boxes, View, grid
from rfsolve.problem.rows import Relation, require_finite
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import COMPLEX, UNKNOWN
from rfsolve.symbolic.rectangular import real_parts

# The grid has so many points in the widest cell that a bump would allow.
_POINTS = 10


def narrowest(window: Window, relations: list[Relation]) -> Host:
    """Along each axis, the share of the domain that the grid's spacing may be."""
    require_finite(relations, window)
    for relation in relations:
        _require_bounded(relation, window)
    widths = narrow_data(((r.region, r.residual) for r in relations), window).widths / _POINTS
    return np.asarray((widths / (window.upper - window.lower)).min(axis=0, initial=1.0))


def _require_bounded(relation: Relation, whole: Window) -> None:
    """At a pole, errors fall too slowly for the difference of two marches to show them."""
    window = whole if relation.is_interior else whole.between(0, *whole.lower[[0, 0]])
    for node in nodes.walk(real_parts([relation.residual])):
        if (
            node.op in (np.power, np.divide, np.log)
            and node.axes
            and not node.traits & (UNKNOWN | COMPLEX)
        ):
            view = View([node], relation.region, is_tight=True)
            bounds = view.bounds(grid(Boxes.of([window]), view.varies))
            require(np.isfinite(bounds).all(), "the data may have a pole")
