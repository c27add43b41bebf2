"""Gauss rules in the pieces of many cut boxes at once, and on the surfaces that cut them.

The axes are swept in turn, each in panels between the critical points of the slice that remains.
The last is the one nearest a surface's normal, over which that surface is a graph.

That graph has a square root's branch point wherever the surface turns back, be it on a panel's end
or just beyond. So between the nearest two, a and b, Gauss's rule is applied to the angle θ in
x = a + (b - a) sin²θ. On a circle that is the polar angle, halved.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import EPSILON, Host
from rfsolve.geometry.arrangement import Arrangement
from rfsolve.geometry.critical import critical_points, openings
from rfsolve.geometry.placement import gauss
from rfsolve.ragged import padded, ranks

# A branch point this many panels' lengths away does not slow Gauss's rule.
_HARMLESS = 2.0
# One further off than this is as good as none, and would only cost the angles their digits.
_FARTHEST = 100.0
PROBE = 0.4472
"""Where a segment's sides are tested. A surface may well touch its middle."""


class Nodes(NamedTuple):
    """Weighted points, each with the row of the box that it is in."""

    rows: Host
    points: Host
    weights: Host

    def take(self, index: Host) -> Nodes:
        """Some of the nodes."""
        return Nodes(self.rows[index], self.points[index], self.weights[index])


class Segments(NamedTuple):
    """Parts of lines that no surface crosses: a point of each, and the measure it stands for."""

    rows: Host
    points: Host
    weights: Host
    axes: Host
    starts: Host
    stops: Host

    def take(self, index: Host) -> Segments:
        """Some of the segments."""
        return Segments(*(part[index] for part in self))

    def nodes(self, count: int) -> Nodes:
        """So many on each."""
        positions, weights = gauss(count)
        points = self.points[:, None].repeat(count, axis=1)
        along = self.starts[:, None] + (self.stops - self.starts)[:, None] * positions
        points[np.arange(len(points)), :, self.axes] = along
        points = points.reshape(-1, points.shape[2])
        return Nodes(self.rows.repeat(count), points, np.outer(self.weights, weights).ravel())


class _Spans(NamedTuple):
    """On some lines, the ranges from one branch point to the next."""

    lines: Host
    starts: Host
    stops: Host


@cache
def tensor_rule(dimension: int, count: int) -> tuple[Host, Host]:
    """The points ``(n, d)`` and weights of a product of Gauss rules on the unit cube."""
    index = np.array(list(itertools.product(range(count), repeat=dimension)), int)
    positions, weights = gauss(count)
    return positions[index], weights[index].prod(axis=1)


def box_rules(lower: Host, upper: Host, count: int) -> Nodes:
    """The tensor rule in each box. All or none are flat along one axis."""
    d, is_flat = lower.shape[1], upper == lower
    unit, weights = tensor_rule(d - int(is_flat.any()), count)
    if is_flat.any():
        unit = np.array([np.insert(unit, axis, 0.0, axis=1) for axis in range(d)])
        unit = unit[is_flat.argmax(axis=1)]
    points = (lower[:, None] + (upper - lower)[:, None] * unit).reshape(-1, d)
    measures = np.outer((upper - lower + is_flat).prod(axis=1), weights).ravel()
    return Nodes(np.arange(len(lower)).repeat(len(weights)), points, measures)


@cache
def _gauss_rules(most: int) -> Host:
    """The positions and the weights of the rules of each count, end to end."""
    return np.hstack([gauss(count) for count in range(1, most + 1)])


@dataclass(frozen=True)
class Sweep:
    """Boxes, which may all be flat along one axis, and a table of the surfaces in each."""

    arrangement: Arrangement
    lower: Host
    upper: Host
    cutters: Host
    order: Host
    """Each box's axes, in the order in which they are swept."""

    @classmethod
    def of(
        cls, arrangement: Arrangement, lower: Host, upper: Host, cutters: Host, own: Host
    ) -> Sweep:
        """The sweep that suits one surface of each box."""
        slopes = np.abs(arrangement.jets(own, (lower + upper) / 2)[1])
        slopes = np.where(arrangement.varies[own], np.nan_to_num(slopes), -1.0)
        order = np.argsort(np.where(upper > lower, slopes, -2.0), axis=1)
        flat = int((upper == lower)[:1].sum())
        return cls(arrangement, lower, upper, cutters, order[:, flat:])

    def ending(self, rows: Host, axes: Host) -> Sweep:
        """Some of the boxes, each with another of its axes last."""
        order = self.order[rows]
        order = np.take_along_axis(order, np.argsort(order == axes[:, None], kind="stable"), axis=1)
        return Sweep(
            self.arrangement, self.lower[rows], self.upper[rows], self.cutters[rows], order
        )

    def lines(self, count: int, curved_counts: Host) -> Nodes:
        """The lines along the last axis, as exact as so many Gauss nodes an axis are in a box.

        Where a surface curves no rule is exact, and each box has a count of its own.
        """
        nodes = Nodes(np.arange(len(self.lower)), self.lower, np.ones(len(self.lower)))
        is_bent = self.arrangement.varies & self.arrangement.is_curved[:, None]
        is_bent = np.asarray((is_bent[self.cutters] & (self.cutters >= 0)[..., None]).any(axis=1))
        for level in range(self.order.shape[1] - 1):
            lines, starts, stops, spans = self._panels(nodes, level)
            rows = nodes.rows[lines]
            axes = self.order[rows, level]
            branches = _branch_points(spans, lines, starts, stops, self.arrangement.gap)
            wanted = np.where(is_bent[rows, axes], curved_counts[rows], count)
            panels, positions, weights = _panel_rules(starts, stops, *branches, wanted)
            rows, points, shares = nodes.take(lines[panels])
            points[np.arange(len(panels)), axes[panels]] = positions
            nodes = Nodes(rows, points, shares * weights)
        return nodes

    def segments(self, lines: Nodes) -> Segments:
        """The parts of some of those lines."""
        index, starts, stops, _ = self._panels(lines, self.order.shape[1] - 1)
        rows, points, weights = lines.take(index)
        axes, lengths = self.order[rows, -1], stops - starts
        points[np.arange(len(axes)), axes] = starts + PROBE * lengths
        return Segments(rows, points, weights * lengths, axes, starts, stops)

    def surface(self, lines: Nodes, own: Host) -> tuple[Nodes, Host]:
        """The nodes where the lines pierce one surface of each box, and its normals there."""
        rows, axes = lines.rows, self.order[lines.rows, -1]
        starts, stops = self.lower[rows, axes], self.upper[rows, axes]
        # A node where the surface touches a wall may be rounded to either side.
        noise = 4 * EPSILON * np.maximum(np.abs(starts), np.abs(stops))
        ends = starts - noise, stops + noise
        index, roots = self.arrangement.crossings(own[rows], lines.points, axes, *ends)
        (rows, points, weights), along = lines.take(index), (np.arange(len(index)), axes[index])
        points[along] = roots
        gradients = self.arrangement.jets(own[rows], points)[1]
        kept = np.flatnonzero(np.abs(gradients[along]) > 0)
        lengths = np.linalg.norm(gradients[kept], axis=1)
        weights = weights[kept] * lengths / np.abs(gradients[along][kept])
        return Nodes(rows[kept], points[kept], weights), gradients[kept] / lengths[:, None]

    def _panels(self, nodes: Nodes, level: int) -> tuple[Host, Host, Host, list[_Spans]]:
        """Each panel's line, start and stop, and the spans of the slices' curves."""
        axes = self.order[nodes.rows, level]
        starts, stops = self.lower[nodes.rows, axes], self.upper[nodes.rows, axes]
        lines, positions, spans = self._breaks(nodes, level)
        index = padded(lines, np.arange(len(lines)), len(axes))
        ends = np.column_stack([starts, stops, np.append(positions, np.inf)[index]])
        ends = np.sort(np.clip(ends, starts[:, None], stops[:, None]), axis=1)
        lines, column = np.nonzero(np.diff(ends, axis=1) > self.arrangement.gap)
        return lines, ends[lines, column], ends[lines, column + 1], spans

    def _breaks(self, nodes: Nodes, level: int) -> tuple[Host, Host, list[_Spans]]:
        """The critical points in the slice through each node, and on its walls and edges."""
        arrangement, spans = self.arrangement, []
        found = [(nodes.rows[:0], nodes.weights[:0])]
        for lines, subsets, lower, upper, free in self._subproblems(nodes, level):
            if free.shape[1] == 1:
                axes = free[:, 0]
                ends = (end[np.arange(len(axes)), axes] for end in (lower, upper))
                # Lines in a wall can touch a surface. Those through the inside keep off its poles.
                is_in_wall = level < lower.shape[1] - 1
                find = arrangement.contacts if is_in_wall else arrangement.crossings
                hits, roots = find(subsets[:, 0], lower, axes, *ends)
                found.append((lines[hits], roots))
                continue
            hits, points, is_within = critical_points(arrangement, subsets, lower, upper, free)
            positions = points[np.arange(len(hits)), free[hits, 0]]
            found.append((lines[hits[is_within]], positions[is_within]))
            if subsets.shape[1] < free.shape[1] and len(hits):
                ways = openings(arrangement, subsets[hits], points, free[hits])
                own = _spans(hits, positions, ways)
                spans.append(own._replace(lines=lines[own.lines]))
        lines, positions = map(np.concatenate, zip(*found, strict=True))
        return lines, positions, spans

    def _subproblems(
        self, nodes: Nodes, level: int
    ) -> Iterator[tuple[Host, Host, Host, Host, Host]]:
        """Nodes, some surfaces of each, and a part of its slice: two corners, and the free axes."""
        order = self.order[nodes.rows, level:]
        for size in range(1, order.shape[1] + 1):
            lines, lower, free = self._slices(nodes, order, size)
            rows = nodes.rows[lines]
            table = self.cutters[rows]
            for count in range(1, min(size, table.shape[1]) + 1):
                subsets = table[:, list(itertools.combinations(range(table.shape[1]), count))]
                own, column = np.nonzero((subsets >= 0).all(axis=2))
                if len(own):
                    box = lower[own], self.upper[rows[own]]
                    yield lines[own], subsets[own, column], *box, free[own]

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


def _spans(curves: Host, positions: Host, ways: Host) -> _Spans:
    """From each turning point to its curve's next, the way that it opens."""
    order = np.lexsort((positions, curves))
    curves, positions, ways = curves[order], positions[order], ways[order]
    is_same = curves[1:] == curves[:-1]
    after = np.append(np.where(is_same, positions[1:], np.inf), np.inf)
    before = np.append(-np.inf, np.where(is_same, positions[:-1], -np.inf))
    up, down = ways >= 0, ways <= 0
    return _Spans(
        np.append(curves[up], curves[down]),
        np.append(positions[up], before[down]),
        np.append(after[up], positions[down]),
    )


def _branch_points(
    spans: list[_Spans], lines: Host, starts: Host, stops: Host, gap: float
) -> tuple[Host, Host]:
    """The nearest ends of the spans that hold each panel. It takes those within a gap as its own.

    Round-off in such an end would cost the surface a length of √ε.
    """
    if not spans:
        return starts - np.inf, stops + np.inf
    owners, lows, highs = map(np.concatenate, zip(*spans, strict=True))
    index = padded(owners, np.arange(len(owners)), max(lines.max(initial=0), owners.max()) + 1)[
        lines
    ]
    lows, highs = lows[index], highs[index]
    holds = (index >= 0) & (lows <= starts[:, None] + gap) & (highs >= stops[:, None] - gap)
    below = lows.max(axis=1, where=holds, initial=-np.inf)
    above = highs.min(axis=1, where=holds, initial=np.inf)
    for end, branch in (starts, below), (stops, above):
        np.copyto(end, branch, where=np.abs(end - branch) <= 2 * gap)
    return below, above


def _panel_rules(
    starts: Host, stops: Host, below: Host, above: Host, counts: Host
) -> tuple[Host, Host, Host]:
    """Each node's panel, position and weight, given the branch points on either side."""
    lengths = stops - starts
    before, after = np.clip(np.array([starts - below, above - stops]) / lengths, 0, _FARTHEST)
    is_mapped, whole = np.minimum(before, after) < _HARMLESS, before + 1 + after
    first = np.arctan2(np.sqrt(before), np.sqrt(1 + after))
    sweeps = np.arctan2(np.sqrt(before + 1), np.sqrt(after)) - first
    # The map shortens a polynomial's waves by its slope, or near the ends by the root of that.
    slopes = whole * sweeps * np.sin(2 * first + np.outer([0, 1, 2], sweeps))
    stretches = np.maximum(slopes[1], np.sqrt(np.maximum(slopes[0], slopes[2]).clip(0)))
    counts = np.round(np.where(is_mapped, counts * stretches, counts)).astype(int)
    panels, rank = ranks(counts)
    rules = _gauss_rules(counts.max(initial=1))
    positions, weights = rules[:, (counts * (counts - 1) // 2)[panels] + rank]
    if len(own := np.flatnonzero(is_mapped[panels])):
        whole, first, sweeps = (a[panels[own]] for a in (whole, first, sweeps))
        angles = sweeps * positions[own]
        positions[own] = whole * np.sin(angles) * np.sin(angles + 2 * first)
        weights[own] *= whole * sweeps * np.sin(2 * (angles + first))
    return panels, starts[panels] + lengths[panels] * positions, lengths[panels] * weights
