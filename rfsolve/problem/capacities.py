"""An apparent capacity times a rate, ``c(T) T_t``, as the rate of the store ``∫ c dT``.

Where c is great, an error in T that is far below any tolerance is a great one in heat. Differences
of the store conserve that exactly, whatever the nodes see of c.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.polynomial.legendre import leggauss, legint, legval, legvander

from rfsolve.arrays import EPSILON, Host
from rfsolve.geometry.shapes import Time
from rfsolve.problem.breaks import breaks_of
from rfsolve.problem.narrow.search import narrow_data
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import ONE, TIME, ZERO, Node
from rfsolve.symbolic.program import Program, stack

_NODES, _WEIGHTS = leggauss(12)
_TO_MODES = (
    legvander(_NODES, len(_NODES) - 1).T * _WEIGHTS * (np.arange(len(_NODES))[:, None] + 0.5)
)
# A panel may miss what so many roundings of its place would move.
_ROUNDINGS = 100 * EPSILON
# A table grows by this factor at a time, and so many times at most.
_GROWTH, _MOST_BLOCKS = 16.0, 32
# Past so many panels at a time, as for an endless wave, the rest of a block has no values.
_MOST_PANELS = 1 << 14


def separated(graph: Node, value: Node) -> dict[Node, Node] | None:
    """A graph as a sum of functions of one value alone, each with a factor that lacks it."""
    found: dict[Node, dict[Node, Node] | None] = {}
    leaves: dict[Node, set[bool]] = {}
    for node in nodes.walk([graph]):
        own = {node is value} if not node.args and node.op != "constant" else set()
        leaves[node] = own.union(*(leaves[arg] for arg in node.args))
        if len(leaves[node]) < 2:
            found[node] = {node: ONE} if True in leaves[node] else {ONE: node}
        else:
            parts = [part for arg in node.args if (part := found[arg]) is not None]
            found[node] = _combined(node.op, parts) if len(parts) == len(node.args) else None
    return found[graph]


def _combined(op: Any, parts: list[dict[Node, Node]]) -> dict[Node, Node] | None:
    first, last = parts[0], parts[-1]
    fixed = [first[ONE]] if op is np.where and first.keys() == {ONE} else []
    if fixed or op in (np.add, np.subtract, np.negative):
        terms = parts[len(fixed) :]
        functions = dict.fromkeys(function for own in terms for function in own)
        return {g: nodes.call(op, *fixed, *(own.get(g, ZERO) for own in terms)) for g in functions}
    if op is np.multiply or (op is np.divide and len(last) == 1):
        found: dict[Node, Node] = {}
        for g, f in first.items():
            for h, k in last.items():
                function = nodes.call(op, g, h)
                found[function] = found.get(function, ZERO) + nodes.call(op, f, k)
        return found
    return None


def store_of(capacity: Node, value: Node) -> Node:
    """Its integral by the one value that it depends on."""
    (in_time,) = nodes.substitute([capacity], {value: nodes.coordinate(TIME)})
    return nodes.call(_Antiderivative(in_time), value, capacity)


class _Antiderivative:
    """A table of Legendre's series, which grows to hold the values that are asked for.

    The integrand is written as a function of time, so that it is searched as a load would be.
    """

    __name__ = "antiderivative"

    def __init__(self, integrand: Node) -> None:
        self._integrand, self._program = integrand, Program([integrand])
        self._ends, self._series, self._totals = np.empty(0), np.empty((len(_NODES) + 1, 0)), [0.0]
        self._origin, self._reach, self._blocks = 0.0, 0.0, [0, 0]

    def __call__(self, values: Host, integrands: Host) -> Host:
        if not len(known := np.asarray(values)[np.isfinite(values + integrands)]):
            return np.asarray(values * np.nan)
        if not self._reach:
            self._origin, self._reach = float(known[0]), float(np.abs(known).max()) or 1.0
            self._ends = known[:1].astype(float)
        while known.min() <= self._ends[0] and self._blocks[0] < _MOST_BLOCKS:
            self._extend(0)
        while known.max() >= self._ends[-1] and self._blocks[1] < _MOST_BLOCKS:
            self._extend(1)
        panels = np.searchsorted(self._ends[1:-1], values)
        lower, upper = self._ends[panels], self._ends[panels + 1]
        places = (2 * values - lower - upper) / (upper - lower)
        found = legval(places, self._series[:, panels], tensor=False) + 0 * integrands
        return np.asarray(np.where(np.abs(places) < 2, found, np.nan))

    def _extend(self, side: int) -> None:
        """By a block below or above. Sums go outwards, so that far blocks cost no digits."""
        sign = 2 * side - 1
        far = self._origin + sign * self._reach * _GROWTH ** self._blocks[side]
        ends, series = self._panels(*sorted([self._ends[-side], far]))
        amounts = series.sum(axis=0)[::sign]
        totals = self._totals[-side] + sign * np.append(0.0, np.cumsum(amounts))
        self._totals = [self._totals[0], totals[-1]] if side else [totals[-1], self._totals[-1]]
        series[0] += totals[::sign][:-1]
        self._ends = np.union1d(self._ends, ends)
        self._series = np.hstack([self._series, series][::sign])
        self._blocks[side] += 1

    def _panels(self, first: float, last: float) -> tuple[Host, Host]:
        """Their ends, and the series of each one's integral from its lower end."""
        span = Time(first, last)
        narrows = narrow_data([(span.interior, self._integrand)], span.extent.box)
        marks = breaks_of([self._integrand], first, last), narrows.lower, narrows.upper
        ends = np.unique(np.concatenate([[first, last], *marks], axis=None).clip(first, last))
        while True:
            halves, middles = np.diff(ends) / 2, (ends[1:] + ends[:-1]) / 2
            points = middles + halves * _NODES[:, None]
            values = stack(self._program({TIME: points.ravel()}), points.size).reshape(points.shape)
            modes, is_finite = _TO_MODES @ values, np.isfinite(values)
            slack = _ROUNDINGS * (np.abs(middles) + halves + _ROUNDINGS * (last - first))
            is_coarse = np.abs(modes[-2:]).sum(axis=0) * halves > slack * np.abs(values).max(axis=0)
            # The integrand may have no values past some limit, which is closed in on.
            is_coarse |= is_finite.any(axis=0) != is_finite.all(axis=0)
            is_coarse &= halves > slack
            if not is_coarse.any() or len(ends) > _MOST_PANELS:
                return ends, legint(np.where(is_coarse, np.nan, modes), lbnd=-1) * halves
            ends = np.union1d(ends, middles[is_coarse])
