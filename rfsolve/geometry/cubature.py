"""Gauss rules in the pieces of many cut boxes at once, and on the surfaces that cut them.

The axes are swept in turn, each in panels between the critical points of the slice that remains.
The last is the one nearest a surface's normal, over which that surface is a graph.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.geometry.arrangement import Arrangement
from rfsolve.geometry.critical import critical_points
from rfsolve.geometry.placement import gauss
from rfsolve.ragged import padded, ranks

# Panels shorter than this fraction of their box are round-off between two copies of one point.
_SHORTEST = 1e-12
# A rounded panel has so many times the usual nodes if it spans its box, and at least the second.
_ROUNDED, _LEAST_ROUNDED = 1.5, 1.0


class Nodes(NamedTuple):
    """Weighted points, each with the row of the box that it is in."""

    rows: Host
    points: Host
    weights: Host

    def take(self, index: Host) -> Nodes:
        """Some of the nodes."""
        return Nodes(self.rows[index], self.points[index], self.weights[index])


@cache
def tensor_rule(dimension: int, count: int) -> tuple[Host, Host]:
    """The points ``(n, d)`` and weights of a product of Gauss rules on the unit cube."""
    index = np.array(list(itertools.product(range(count), repeat=dimension)), int)
    positions, weights = gauss(count)
    return positions[index], weights[index].prod(axis=1)


@cache
def _rules(most: int) -> tuple[Host, Host]:
    """The positions and weights of rules of each count: plain ones, and rounded ones.

    Substituting a cosine makes smooth the square roots at the ends of a curved piece.
    """
    positions, weights = np.zeros((2, 2, most + 1, most))
    for count in range(1, most + 1):
        angles, spans = gauss(count)
        positions[:, count, :count] = angles, (1 - np.cos(np.pi * angles)) / 2
        weights[:, count, :count] = spans, spans * np.sin(np.pi * angles)
    return positions, weights / np.maximum(weights.sum(axis=2, keepdims=True), UNDERFLOW)


@dataclass(frozen=True)
class Sweep:
    """Boxes, which may all be flat along one axis, and a table of the surfaces in each."""

    arrangement: Arrangement
    lower: Host
    upper: Host
    cutters: Host
    order: Host
    """Each box's axes, in the order in which they are swept."""
    count: int
    """Nodes a panel."""

    @classmethod
    def of(
        cls,
        arrangement: Arrangement,
        lower: Host,
        upper: Host,
        cutters: Host,
        own: Host,
        count: int,
    ) -> Sweep:
        """The sweep that suits one surface of each box."""
        slopes = np.abs(arrangement.jets(own, (lower + upper) / 2)[1])
        slopes = np.where(arrangement.varies[own], np.nan_to_num(slopes), -1.0)
        order = np.argsort(np.where(upper > lower, slopes, -2.0), axis=1)
        flat = int((upper == lower)[:1].sum())
        return cls(arrangement, lower, upper, cutters, order[:, flat:], count)

    def lines(self) -> Nodes:
        """The lines along the last axis."""
        nodes = Nodes(np.arange(len(self.lower)), self.lower, np.ones(len(self.lower)))
        is_bent = self.arrangement.varies & self.arrangement.is_curved[:, None]
        is_bent = np.asarray((is_bent[self.cutters] & (self.cutters >= 0)[..., None]).any(axis=1))
        for level in range(self.order.shape[1] - 1):
            axes = self.order[nodes.rows, level]
            lines, starts, stops = self._panels(nodes, level)
            is_rounded = is_bent[nodes.rows, axes][lines]
            nodes = self._filled(nodes.take(lines), axes[lines], starts, stops, is_rounded)[0]
        return nodes

    def volume(self, lines: Nodes) -> tuple[Nodes, Host]:
        """The nodes on some of those lines, and the sides of its box's surfaces that each is on."""
        index, starts, stops = self._panels(lines, self.order.shape[1] - 1)
        middles = lines.take(index)
        axes = self.order[middles.rows, -1]
        middles.points[np.arange(len(axes)), axes] = (starts + stops) / 2
        sides = self.arrangement.sides(self.cutters[middles.rows], middles.points)
        nodes, panels = self._filled(middles, axes, starts, stops, np.zeros(len(axes), bool))
        return nodes, sides[panels]

    def surface(self, lines: Nodes, own: Host) -> tuple[Nodes, Host]:
        """The nodes where the lines pierce one surface of each box, and its normals there."""
        rows, axes = lines.rows, self.order[lines.rows, -1]
        ends = self.lower[rows, axes], self.upper[rows, axes]
        roots = self.arrangement.crossings(own[rows], lines.points, axes, *ends)
        index, column = np.nonzero(~np.isnan(roots))
        (rows, points, weights), along = lines.take(index), (np.arange(len(index)), axes[index])
        points[along] = roots[index, column]
        gradients = self.arrangement.jets(own[rows], points)[1]
        normals = gradients / np.linalg.norm(gradients, axis=1, keepdims=True)
        nodes = Nodes(rows, points, weights / np.abs(normals[along]))
        kept = np.flatnonzero(np.isfinite(nodes.weights))
        return nodes.take(kept), normals[kept]

    def _filled(
        self, panels: Nodes, axes: Host, starts: Host, stops: Host, is_rounded: Host
    ) -> tuple[Nodes, Host]:
        """Nodes on panels, and each one's panel."""
        # A polynomial needs nodes on a short panel in proportion to the root of its length.
        shares = np.sqrt((stops - starts) / (self.upper - self.lower)[panels.rows, axes])
        rounded = np.ceil(self.count * np.maximum(_ROUNDED * shares, _LEAST_ROUNDED)).astype(int)
        counts = np.where(is_rounded, rounded, self.count)
        index, rank = ranks(counts)
        rule = is_rounded.astype(int)[index], counts[index], rank
        positions, weights = (table[rule] for table in _rules(2 * self.count))
        nodes, lengths = panels.take(index), (stops - starts)[index]
        nodes.points[np.arange(len(index)), axes[index]] = starts[index] + lengths * positions
        return nodes._replace(weights=nodes.weights * lengths * weights), index

    def _panels(self, nodes: Nodes, level: int) -> tuple[Host, Host, Host]:
        """Each panel's line, start and stop."""
        axes = self.order[nodes.rows, level]
        starts, stops = self.lower[nodes.rows, axes], self.upper[nodes.rows, axes]
        lines, positions = self._breaks(nodes, level)
        index = padded(lines, np.arange(len(lines)), len(axes))
        ends = np.column_stack([starts, stops, np.append(positions, np.inf)[index]])
        ends = np.sort(np.clip(ends, starts[:, None], stops[:, None]), axis=1)
        lines, column = np.nonzero(np.diff(ends, axis=1) > _SHORTEST * (stops - starts)[:, None])
        return lines, ends[lines, column], ends[lines, column + 1]

    def _breaks(self, nodes: Nodes, level: int) -> tuple[Host, Host]:
        """The critical points in the slice through each node, and on its walls and edges."""
        order, found = self.order[nodes.rows, level:], []
        for size in range(1, order.shape[1] + 1):
            lines, lower, free = self._slices(nodes, order, size)
            rows = nodes.rows[lines]
            upper, table = self.upper[rows], self.cutters[rows]
            for count in range(1, min(size, table.shape[1]) + 1):
                subsets = table[:, list(itertools.combinations(range(table.shape[1]), count))]
                own, column = np.nonzero((subsets >= 0).all(axis=2))
                subsets, axes = subsets[own, column], free[own, 0]
                if size == 1:
                    ends = lower[own, axes], upper[own, axes]
                    roots = self.arrangement.crossings(subsets[:, 0], lower[own], axes, *ends)
                    hits, column = np.nonzero(~np.isnan(roots))
                    found.append((lines[own[hits]], roots[hits, column]))
                else:
                    box = lower[own], upper[own]
                    hits, points = critical_points(self.arrangement, subsets, *box, free[own])
                    found.append((lines[own[hits]], points[np.arange(len(hits)), axes[hits]]))
        return np.concatenate([a for a, _ in found]), np.concatenate([b for _, b in found])

    def _slices(self, nodes: Nodes, order: Host, size: int) -> tuple[Host, Host, Host]:
        """The parts of each node's slice that have so many free axes, the first among them."""
        lines, inner, corners, frees = np.arange(len(order)), range(1, order.shape[1]), [], []
        for kept in itertools.combinations(inner, size - 1):
            fixed = [column for column in inner if column not in kept]
            for ends in itertools.product((self.lower, self.upper), repeat=len(fixed)):
                corner = nodes.points.copy()
                for column, end in zip(fixed, ends, strict=True):
                    corner[lines, order[:, column]] = end[nodes.rows, order[:, column]]
                corners.append(corner)
                frees.append(order[:, [0, *kept]])
        return np.tile(lines, len(corners)), np.concatenate(corners), np.concatenate(frees)
