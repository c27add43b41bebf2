"""What some graphs do in boxes: their bounds, and their values at a few points."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rfsolve.arrays import Host
from rfsolve.geometry.partition import Window
from rfsolve.geometry.regions import Region
from rfsolve.ragged import chunks
from rfsolve.symbolic import nodes
from rfsolve.symbolic.intervals import Bounds, Enclosure, centre, centred, has_rule
from rfsolve.symbolic.nodes import TIME, Jet, Node
from rfsolve.symbolic.program import Program, by_axis, stack

Fields: TypeAlias = Callable[[Sequence[Jet], Host], Host]
"""Gives the unknowns' jets at points."""
Mask: TypeAlias = Callable[[Host, Fields | None], Host]
"""Tells at which points a term counts."""

_SAMPLES, _GRID = 32, 64
# A feature is in sight if more than so many of those land on it.
_FEW = 4
# They also reach so many sides beyond a box, to see both sides of a front that only clips it.
_AFAR = 2.0
# A field is smooth in a box, so it passes the range of a few samples by only this share.
_BULGE = 0.1


class Boxes(NamedTuple):
    """With a column for each axis of a domain."""

    lower: Host
    upper: Host

    @classmethod
    def of(cls, windows: Sequence[Window]) -> Boxes:
        """Those of some windows."""
        return cls(np.array([w.lower for w in windows]), np.array([w.upper for w in windows]))

    def take(self, index: Host | slice) -> Boxes:
        """Some of them."""
        return Boxes(self.lower[index], self.upper[index])

    def joined(self, other: Boxes) -> Boxes:
        """These and some more."""
        return Boxes(*map(np.vstack, zip(self, other, strict=True)))

    def hull(self) -> Boxes:
        """One around them all."""
        return Boxes(self.lower.min(axis=0, keepdims=True), self.upper.max(axis=0, keepdims=True))

    def around(self, whole: Boxes, margin: float = 0.5) -> Boxes:
        """Wider by so many sides at each end, as far as a whole goes."""
        lower, upper = self.lower - margin * self.sides, self.upper + margin * self.sides
        return Boxes(np.maximum(lower, whole.lower), np.minimum(upper, whole.upper))

    def afar(self, whole: Boxes) -> Boxes:
        """Much wider."""
        return self.around(whole, _AFAR)

    @property
    def sides(self) -> Host:
        """Their lengths along each axis."""
        return np.asarray(self.upper - self.lower)

    def parts(self, starts: Host, stops: Host) -> Boxes:
        """Of each in turn, the parts between some fractions of its sides."""
        ends = (self.lower[:, None] + self.sides[:, None] * own for own in (starts, stops))
        return Boxes(*(own.reshape(-1, self.lower.shape[1]) for own in ends))


class Spread(NamedTuple):
    """Of values at a box's points, by graph and box."""

    whole: Host
    usual: Host
    """The range of all, and of all but a few."""
    mean: Host
    peak: Host
    """Those of the moduli of the values that count."""


@cache
def lattice(count: int, dimension: int) -> Host:
    """Evenly spread points of the unit cube, by Kronecker's sequence, which no period repeats."""
    ratio = 2.0
    for _ in range(40):
        ratio = (1 + ratio) ** (1 / (dimension + 1))
    return np.asarray(
        (0.5 + np.outer(np.arange(1, count + 1), ratio ** -np.arange(1, dimension + 1))) % 1
    )


def grid(box: Boxes, varies: Host) -> Boxes:
    """A few dozen equal parts of one box, which is cut along some axes."""
    is_cut = varies & (box.sides[0] > 0)
    counts = np.where(is_cut, round(_GRID ** (1 / max(is_cut.sum(), 1))), 1)
    corners = np.indices(counts.tolist()).reshape(len(counts), -1).T
    return box.parts(corners / counts, (corners + 1) / counts)


class _Unruled:
    def __contains__(self, node: Any) -> bool:
        return not has_rule(node)


def sampled_leaves(graphs: Sequence[Node]) -> list[Node]:
    """The fields and opaque functions in some graphs, which only their values can bound."""
    args = (arg for node in nodes.walk(graphs, _Unruled()) for arg in node.args)
    leaves = (own for own in itertools.chain(graphs, args) if not has_rule(own))
    return [own for own in dict.fromkeys(leaves) if own.op not in ("constant", "coordinate")]


class View:
    """Some graphs on a region. Those with sampled leaves are NaN outside it."""

    def __init__(self, graphs: Sequence[Node], region: Region, is_tight: bool = False) -> None:
        self._region, self._axes, self._leaves = region, region.extent.axes, sampled_leaves(graphs)
        self._jets = nodes.unknown_jets(graphs)
        self._graphs, self._is_tight = graphs, is_tight and not self._leaves
        self._program, self._inner = (Program(own, self._jets) for own in (graphs, self._leaves))
        self._coordinates = [(nodes.coordinate(axis), centre(axis)) for axis in self._axes]
        self.varies = np.array([any(axis in own.axes for own in graphs) for axis in self._axes])
        """Whether any of them does along each axis."""

    @cached_property
    def _enclosure(self) -> Enclosure:
        graphs = [*map(centred, self._graphs)] if self._is_tight else self._graphs
        return Enclosure(graphs, [*self._leaves, *itertools.chain(*self._coordinates)])

    def at(self, points: Host, fields: Fields | None = None) -> Host:
        """By graph and point."""
        return self._values(self._program, points, fields)

    def _values(self, program: Program, points: Host, fields: Fields | None) -> Host:
        extent = self._region.extent
        if not self._leaves:
            return stack(program(by_axis(points, extent.has_time)), len(points))
        found, inside = (
            np.full((len(program.outputs), len(points)), np.nan),
            extent.contains(points),
        )
        if patches := [patch for patch in self._region.patches if patch.kind == "interior"]:
            inside &= np.any([patch.passes(points, None, extent.has_time) for patch in patches], 0)
        if len(held := points[inside]):
            jets = fields([jet.payload for jet in self._jets], held) if fields else ()
            found[:, inside] = stack(
                program(by_axis(held, extent.has_time), None, list(jets)), len(held)
            )
        return found

    def bounds(
        self, boxes: Boxes, fields: Fields | None = None, counts: Mask | None = None
    ) -> Host:
        """By end, graph and box."""
        leaves: dict[Node, Bounds] = {}
        for (along, middle), low, high in zip(
            self._coordinates, *(own.T for own in boxes), strict=True
        ):
            leaves[along], leaves[middle] = (low, high), ((low + high) / 2,) * 2
        if self._leaves:
            leaves.update(zip(self._leaves, self._hulls(boxes, fields, counts), strict=True))
        pairs = self._enclosure(leaves)
        return np.array([stack(ends, len(boxes.lower)) for ends in zip(*pairs, strict=True)])

    def widths(
        self, boxes: Boxes, fields: Fields | None = None, counts: Mask | None = None
    ) -> Host:
        """Those of the bounds, by graph and box."""
        low, high = self.bounds(boxes, fields, counts)
        return np.asarray(high - low)

    def at_end(self, boxes: Boxes, fields: Fields | None) -> Host:
        """By box, the range of the first graph at its middle and its last corners in time."""
        unit = np.vstack([self._corners, np.full(len(self._axes), 0.5)])
        unit[:-1, 0] = 1.0
        lows, highs = self._extremes(self._program, boxes, unit, fields, None)
        return np.asarray(np.nan_to_num(highs - lows)[0])

    @cached_property
    def _corners(self) -> Host:
        corners = itertools.product(*([0.0, 1.0] if own else [0.5] for own in self.varies))
        return np.array([*itertools.islice(corners, _SAMPLES)])

    def _extremes(
        self, program: Program, boxes: Boxes, unit: Host, fields: Fields | None, counts: Mask | None
    ) -> Bounds:
        values = self._values(program, points := boxes.parts(unit, unit).lower, fields)
        values = values.reshape(len(values), -1, len(unit))
        if fields and counts:
            # A field's slopes jump at an interface, and a material sees only those on its side.
            values = np.where(counts(points, fields).reshape(-1, len(unit)), values, np.nan)
        return np.fmin.reduce(values, axis=2), np.fmax.reduce(values, axis=2)

    def _hulls(self, boxes: Boxes, fields: Fields | None, counts: Mask | None) -> list[Bounds]:
        unit = np.vstack([self._corners, lattice(_FEW, len(self._axes))])
        lows, highs = self._extremes(self._inner, boxes, unit, fields, counts)
        for row, (points, own) in self._landmarks.items():
            for part in chunks(len(boxes.lower), len(points)):
                lower, upper = (end[part, None] for end in boxes)
                held = (~(points < lower) & ~(points > upper)).all(axis=2)
                lows[row, part] = np.fmin(lows[row, part], np.where(held, own, np.inf).min(axis=1))
                highs[row, part] = np.fmax(
                    highs[row, part], np.where(held, own, -np.inf).max(axis=1)
                )
        # Most functions that are singular are so at zero, which a field may well approach.
        bulges = _BULGE * (highs - lows)
        lows = np.where(lows >= 0, np.maximum(lows - bulges, lows / 2), lows - bulges)
        highs = np.where(highs <= 0, np.minimum(highs + bulges, highs / 2), highs + bulges)
        return list(zip(lows, highs, strict=True))

    @cached_property
    def _landmarks(self) -> dict[int, tuple[Host, Host]]:
        """For each leaf that is an earlier solution, points that show it all, and its values."""
        found = {}
        for row, leaf in enumerate(self._leaves):
            if leaf.op == "jet" and (
                places := getattr(leaf.payload.symbol.values, "landmarks", None)
            ):
                values = leaf.payload.symbol.values(places, leaf.payload.axes)
                columns = [places[a] if a in leaf.axes else values * np.nan for a in self._axes]
                is_known = np.isfinite(values)
                found[row] = np.column_stack(columns)[is_known], values[is_known]
        return found

    def spread(
        self, boxes: Boxes, fields: Fields | None = None, counts: Mask | None = None
    ) -> Spread:
        """That of the values that count, at some points of each box."""
        return _spread(*self._samples(boxes, fields, counts))

    def spreads(
        self, boxes: Boxes, whole: Boxes, fields: Fields | None, counts: Mask
    ) -> tuple[Spread, Spread, Host]:
        """Those of the first graph just around each box, and from afar.

        Where few values count even from afar, as around a thin part, all are taken: it says where.
        """
        both = boxes.around(whole).joined(boxes.afar(whole))
        values, is_counted = (
            own[0].reshape(2, -1, _SAMPLES) for own in self._samples(both, fields, counts)
        )
        is_sparse = is_counted[1].sum(axis=1, keepdims=True) <= _FEW
        near, afar = zip(*_spread(values, is_counted, is_sparse), strict=True)
        return Spread(*near), Spread(*afar), is_sparse[:, 0]

    def _samples(
        self, boxes: Boxes, fields: Fields | None, counts: Mask | None
    ) -> tuple[Host, Host]:
        """By graph, box and point, the values and whether they count."""
        unit = np.full((_SAMPLES, len(self._axes)), 0.5)
        spanned = self.varies | bool(self._leaves or counts)
        order = np.argsort(~self.varies, kind="stable")[: spanned.sum()]
        unit[:, order] = lattice(_SAMPLES, len(order))
        points, shape = boxes.parts(unit, unit).lower, (-1, len(boxes.lower), _SAMPLES)
        values = self.at(points, fields)
        is_counted = np.isfinite(values) & (counts(points, fields) if counts else True)
        return values.reshape(shape), is_counted.reshape(shape)


def _spread(values: Host, is_counted: Host, takes_all: Host | bool = False) -> Spread:
    moduli = np.where(is_counted, np.abs(values), 0.0)
    is_kept = is_counted | (takes_all & np.isfinite(values))
    values = np.sort(np.where(is_kept, values, np.nan), axis=2)
    last = is_kept.sum(axis=2, keepdims=True) - 1
    few = last * _FEW // (_SAMPLES - 1)
    ranks = np.concatenate([0 * last, last, few, last - few], axis=2).clip(0)
    low, high, first, final = np.moveaxis(np.take_along_axis(values, ranks, axis=2), 2, 0)
    mean = moduli.sum(axis=2) / is_counted.sum(axis=2)
    return Spread(*map(np.nan_to_num, (high - low, final - first, mean, moduli.max(axis=2))))


def mask_of(branch: Node, switched: Node, region: Region) -> Mask:
    """Where a graph takes one of its branches, within the domain.

    Elsewhere that may be huge, as the formula of a skin is, and would dwarf what counts.
    """
    is_chosen = branch is not switched and is_searchable(switched, region)
    both = View([branch, switched], region) if is_chosen else None

    def counts(points: Host, fields: Fields | None) -> Host:
        is_inside = region.extent.contains(points)
        return np.asarray(is_inside & np.equal(*both.at(points, fields)) if both else is_inside)

    return counts


def is_searchable(graph: Node, region: Region) -> bool:
    """Whether its sampled leaves can be asked for values all around a region, and cheaply."""
    is_solid = all(patch.kind == "interior" for patch in region.patches)
    for leaf in sampled_leaves([graph]):
        values = leaf.payload.symbol.values if leaf.op == "jet" else None
        is_integral = values and TIME in leaf.axes and not hasattr(type(values), "landmarks")
        if is_integral or (leaf.args and (leaf is graph or not is_solid)):
            return False
    return True
