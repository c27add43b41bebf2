"""Scanning the data's formulas for what a uniform grid would miss: poles and narrow bumps."""

from __future__ import annotations

import numpy as np

from rfsolve.adapt.collocation.audit import peaks
from rfsolve.arrays import Host
from rfsolve.discrete.fourier.equations import require
from rfsolve.geometry.partition import Window
from rfsolve.problem.bumps import bump_depths
from rfsolve.problem.rows import Relation
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import UNKNOWN, Node
from rfsolve.symbolic.program import Program, by_axis, stack

# A bump is resolved by steps over which its depth rises by less than this.
_RISE = 2.0
# A search for a pole takes about so many points at each of so many zooms.
_POLE_POINTS, _ZOOMS = 2000, 12


def narrowest(window: Window, relations: list[Relation]) -> Host:
    """Along each axis, the share of the domain that the data's narrowest bump takes."""
    shares, steps = np.ones(len(window.lower)), 0.5 ** np.arange(1, 50)
    found = [peak.points for _, peak, _ in peaks(relations, window)]
    _require_bounded(relations, window)
    if not found:
        return shares
    tops = np.concatenate(found)
    for depth in bump_depths(relation.residual for relation in relations):
        at_peaks = _values(depth, tops)
        for column, side in enumerate(np.diag(window.upper - window.lower)):
            around = tops[at_peaks.argmin()] + np.outer([steps, -steps], side)
            rises = _values(depth, around.clip(window.lower, window.upper)) - at_peaks.min()
            shares[column] = np.tile(steps / 2, 2)[rises > _RISE].min(initial=shares[column])
    return shares


def _values(graph: Node, points: Host) -> Host:
    values = stack(Program([graph])(by_axis(points, True)), len(points))[0]
    return np.asarray(np.nan_to_num(values, nan=np.inf))


def _require_bounded(relations: list[Relation], whole: Window) -> None:
    """At a pole, errors fall too slowly for the difference of two marches to show them."""
    for relation in relations:
        window = whole if relation.is_interior else whole.between(0, *whole.lower[[0, 0]])
        for node in nodes.walk([relation.residual]):
            is_inverse = node.op is np.power and not (
                node.args[1].op == "constant" and node.args[1].payload.real >= 0
            )
            if is_inverse or node.op in (np.divide, np.log):
                base = node.args[1 if node.op is np.divide else 0]
                is_data = base.axes and not base.traits & UNKNOWN
                require(not (is_data and _vanishes(base, window)), "the data may have a pole")


def _vanishes(graph: Node, window: Window) -> bool:
    """Whether a function's least modulus is still falling after a long zoom."""
    size, lower, upper, least = nodes.call(np.absolute, graph), window.lower, window.upper, []
    count = max(9, round(_POLE_POINTS ** (1 / len(lower))))
    for _ in range(_ZOOMS):
        lines = np.meshgrid(*np.linspace(lower, upper, count).T)
        points = np.reshape(lines, (len(lower), -1)).T
        values = _values(size, points)
        least.append(values.min())
        best, reach = points[values.argmin()], (upper - lower) / (count - 1)
        lower, upper = np.clip([best - reach, best + reach], window.lower, window.upper)
    return bool(least[-1] <= least[_ZOOMS // 3] / 2)
