"""What interval arithmetic proves of a level function: where it has no zero, and where details.

A detail is a part of the zero set that bends too sharply for a grid over the level's box to see.
"""

import itertools
from collections.abc import Sequence
from functools import cache, cached_property

import numpy as np

from rfsolve.arrays import Host
from rfsolve.ragged import padded, ranks
from rfsolve.symbolic import nodes
from rfsolve.symbolic.intervals import Enclosure, has_rule
from rfsolve.symbolic.nodes import Node
from rfsolve.symbolic.program import Program, by_axis, stack

# Bounds tighten with the box, so each is divided into so many parts an axis.
_PARTS = 4
# Those overlap by this share, or round-off could hide a zero on the wall between two.
_OVERLAP = 0.01
# Tiles along each axis at first, by the number of axes, and how often they may be halved. The
# first are about as wide as the grids that seek poles and crossings, the last a millionth of all.
_FIRST_TILES, _MOST_HALVINGS = {1: 48, 2: 16, 3: 6}, 16
# Tiles that had to be halved so many times are details.
_FINE = 3
# The level is nearly linear in a tile if its gradient strays by less than this share of its length.
_STRAY = 0.5
# One over half of which it strays by less than this was halved only for its loose bounds.
_LEAST_STRAY = 0.01
# A tile is halved along the axes in which the level bends at least this share of the most.
_LEAST_BEND = 0.25
# Halving stops at so many tiles, which a whole curve or sheet of singular points would take.
_MOST_TILES = 1 << 14


def bounds_in(graph: Node, lower: Host, upper: Host) -> tuple[float, float]:
    """The least and the greatest that a graph may be in a box."""
    low, high = _Ranges([graph])(lower[None], upper[None])
    return float(low[0, 0]), float(high[0, 0])


class _Ranges:
    """Bounds on some graphs by graph and box. What has no rule, such as a solution, is sampled."""

    def __init__(self, graphs: Sequence[Node]) -> None:
        order = nodes.walk(graphs)
        self._axes = [node for node in order if node.op == "coordinate"]
        is_ruled = all(has_rule(n) or n.op in ("constant", "coordinate") for n in order)
        self._rule = Enclosure(graphs, self._axes) if is_ruled else Program(graphs)

    def __call__(self, lower: Host, upper: Host) -> tuple[Host, Host]:
        if isinstance(self._rule, Enclosure):
            pairs = self._rule({x: (lower[:, x.payload], upper[:, x.payload]) for x in self._axes})
            low, high = (stack(ends, len(lower)) for ends in zip(*pairs, strict=True))
            return low, high
        d = lower.shape[1]
        unit = _lattice((3 if d <= 3 else 1,) * d) / 2
        points = (lower[:, None] + (upper - lower)[:, None] * unit).reshape(-1, d)
        values = stack(self._rule(by_axis(points, False)), len(points))
        values = values.reshape(len(values), len(lower), len(unit))
        low, high = np.fmin.reduce(values, axis=2), np.fmax.reduce(values, axis=2)
        return low - (high - low) / 2, high + (high - low) / 2


class LevelBounds:
    """Those of a level with its gradient, of which only the part in a box matters."""

    def __init__(self, level: Node, gradient: Sequence[Node], lower: Host, upper: Host) -> None:
        self._lower, self._upper = lower, upper
        self._ranges, self._value = _Ranges([level, *gradient]), Program([level])
        self._gradient = Program(gradient)
        self._varies = np.isin(range(len(lower)), list(level.axes))
        self._bends = np.isin(range(len(lower)), [a for slope in gradient for a in slope.axes])
        # An angle's slope does not show its jump.
        self._is_continuous = all(node.op is not np.arctan2 for node in nodes.walk([level]))

    def may_vanish(self, lower: Host, upper: Host) -> Host:
        """For each box, whether the level is not proved to keep one sign."""
        counts = np.where(self._varies, _PARTS, 1)
        low, high = _divided(lower, upper, counts)
        margins, whole = _OVERLAP * (high - low), np.repeat([lower, upper], counts.prod(), axis=1)
        found = self._judged(*np.clip([low - margins, high + margins], *whole))[0]
        return np.asarray(found.reshape(len(lower), counts.prod()).any(axis=1))

    @np.errstate(all="ignore")
    def _judged(self, lower: Host, upper: Host) -> tuple[Host, Host]:
        """In which boxes the level may vanish, and along which axes it is too far from linear."""
        lows, highs = self._ranges(lower, upper)
        is_free = (lows[0] > 0) | (highs[0] < 0) | (np.isnan(lows[0]) & np.isnan(highs[0]))
        if self._is_continuous:
            # The mean-value form, which is the tighter where terms cancel.
            (values,) = self._value(by_axis((lower + upper) / 2, False))
            rises = (np.maximum(-lows[1:], highs[1:]) * (upper - lower).T / 2).sum(axis=0)
            is_free |= np.abs(values) > rises
        strays, slopes = ((highs[1:] + way * lows[1:]).T for way in (-1, 1))
        is_linear = (strays**2).sum(axis=1) < _STRAY**2 * (slopes**2).sum(axis=1)
        bends = np.nan_to_num(strays * (upper - lower), nan=np.inf) * self._bends
        is_bent = self._bends & (bends >= _LEAST_BEND * bends.max(axis=1, keepdims=True))
        return ~is_free, is_bent & ~is_linear[:, None]

    @cached_property
    def _tiles(self) -> tuple[Host, Host]:
        """The small boxes that hold the details, in each of which the level is nearly linear."""
        lower, upper = self._lower[None], self._upper[None]
        found, count = [(lower[:0], upper[:0])], int(self._bends.sum())
        if count in _FIRST_TILES:
            lower, upper = _divided(lower, upper, np.where(self._bends, _FIRST_TILES[count], 1))
            for halvings in range(_MOST_HALVINGS + 1):
                may_vanish, is_bent = self._judged(lower, upper)
                is_going = may_vanish & is_bent.any(axis=1) & (halvings < _MOST_HALVINGS)
                if halvings >= _FINE or (halvings and count == 1):
                    found.append((lower[may_vanish & ~is_going], upper[may_vanish & ~is_going]))
                if not 0 < is_going.sum() << count <= _MOST_TILES:
                    break
                lower, upper = _halved(lower[is_going], upper[is_going], is_bent[is_going])
        lower, upper = (np.vstack(ends) for ends in zip(*found, strict=True))
        is_real = self._turns(lower, upper)
        return lower[is_real], upper[is_real]

    @np.errstate(all="ignore")
    def _turns(self, lower: Host, upper: Host) -> Host:
        """Whether the gradient does change in each tile. Loose bounds make small ones too."""
        corners = _divided(lower, upper, 1 + self._bends)[0]
        slopes = stack(self._gradient(by_axis(corners, False)), len(corners))
        slopes = slopes.reshape(len(slopes), len(lower), 1 << int(self._bends.sum()))
        lengths = np.linalg.norm(slopes, axis=0).max(axis=1)
        return np.asarray(~(np.ptp(slopes, axis=2).max(axis=0) < _LEAST_STRAY * lengths))

    @cached_property
    def details(self) -> Host:
        """A point in each of their tiles."""
        return np.asarray(np.add(*self._tiles) / 2)

    @cached_property
    def _walls(self) -> list[Host]:
        return [np.unique(own) for own in np.vstack([*self._tiles, self.details]).T]

    def with_details(self, scan: Host, axes: Host) -> Host:
        """Rows of positions along some axes, with those added that part the details on the way."""
        if not len(self.details):
            return scan
        rows, places = [np.empty(0, int)], [np.empty(0)]
        for axis in np.flatnonzero(self._bends).tolist():
            own, walls = np.flatnonzero(axes == axis), self._walls[axis]
            first, last = (np.searchsorted(walls, scan[own, end]) for end in (0, -1))
            index, rank = ranks(last - first)
            rows.append(own[index])
            places.append(walls[first[index] + rank])
        more = np.concatenate(places)
        table = padded(np.concatenate(rows), np.arange(len(more)), len(scan))
        # Rows with fewer are filled evenly, since a repeated position would hide a turning point.
        shares = (np.arange(table.shape[1]) + np.sqrt(0.5)) / table.shape[1]
        even = scan[:, :1] + (scan[:, -1:] - scan[:, :1]) * shares
        return np.sort(np.hstack([scan, np.where(table >= 0, more[table], even)]), axis=1)


@cache
def _lattice(counts: tuple[int, ...]) -> Host:
    return np.array(list(itertools.product(*map(range, counts))), float)


def _divided(lower: Host, upper: Host, counts: Host) -> tuple[Host, Host]:
    """Each box's equal parts, so many along each axis, one box after another."""
    index, steps = _lattice(tuple(counts.tolist())), ((upper - lower) / counts)[:, None]
    low, high = (lower[:, None] + steps * (index + end) for end in (0, 1))
    return low.reshape(-1, lower.shape[1]), high.reshape(-1, lower.shape[1])


def _halved(lower: Host, upper: Host, is_cut: Host) -> tuple[Host, Host]:
    """The parts of boxes that are each halved along its own axes."""
    for axis in range(lower.shape[1]):
        rows = np.flatnonzero(is_cut[:, axis])
        low, high, upper = lower[rows], upper[rows], upper.copy()
        low[:, axis] = upper[rows, axis] = (low + high)[:, axis] / 2
        lower, upper, is_cut = map(np.vstack, ((lower, low), (upper, high), (is_cut, is_cut[rows])))
    return lower, upper
