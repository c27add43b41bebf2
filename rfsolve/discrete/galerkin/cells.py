"""The cells of a mesh and the faces between them, with their quadrature.

A cell is a piece of a leaf inside the domain: all of it, or its part on given sides of the surfaces
that cut it. So no cell spans a slot or an interface, and no face spans two conditions.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import EPSILON, Host
from rfsolve.discrete.galerkin.mesh import Mesh
from rfsolve.geometry.arrangement import SIDE_BITS
from rfsolve.geometry.cubature import Nodes, Segments, Sweep, box_rules
from rfsolve.geometry.poles import all_poles
from rfsolve.ragged import heaviest, ranks

# What stands in place of a cell: a piece outside the domain, and one too small to have nodes.
OUTSIDE, _LOST = -1, -2
# By the dimension, the nodes that a curved panel has beyond a straight one's.
_CURVED_NODES = 0, 0, 3, 0


@dataclass(frozen=True)
class Faces:
    """Faces of one kind, with their nodes in order of face."""

    cells: Host
    """The cell behind each face, and the one ahead of it, which may be ``OUTSIDE``."""
    nodes: Nodes
    normals: Host
    shifts: Host
    """What takes each face's points to the cell ahead, across a period."""
    is_curved: bool = False
    is_whole: bool = False
    """Whether each is a box with the tensor rule."""


class Bends(NamedTuple):
    """For each box, the variances of the normal on its most curved face, and more."""

    spreads: Host
    apexes: Host
    """Where that normal is nearest its mean."""
    sags: Host
    """How far a curved face strays from a plane, at most, over the thickness of its cell."""


class _Overlaps(NamedTuple):
    """Where the walls of two leaves, or of one and of nothing, lie on each other."""

    boxes: Host
    axes: Host
    lower: Host
    upper: Host
    shifts: Host


class Cells:
    """The pieces of a mesh's leaves, whole ones first, with so many Gauss nodes a panel."""

    def __init__(self, mesh: Mesh, count: int, periods: Mapping[int, tuple[float, float]]) -> None:
        self.mesh, self.count, self._periods = mesh, count, periods
        self.dimension = mesh.lower.shape[1]
        self.curved_counts = np.maximum(count + _CURVED_NODES[self.dimension], mesh.least_nodes)
        """Each box's nodes a panel where a surface curves."""
        segments, sides, self._on_surfaces = self._sweep_cuts()
        keys, pieces = np.unique(segments.rows << SIDE_BITS | sides, return_inverse=True)
        volumes, cut = np.bincount(pieces, segments.weights), keys >> SIDE_BITS
        # A surface that only came near has left its leaf in one piece.
        is_cut = np.bincount(cut, minlength=len(mesh.lower)) > 1
        self.cutters = np.where(np.append(is_cut, False)[:, None], mesh.cutters, -1)
        whole = mesh.leaves[~is_cut[mesh.leaves]]
        # Dropping a sliver cuts the flux across it, so only what rounding would spoil is dropped.
        least = mesh.solid.gap * mesh.solid.slack ** (self.dimension - 1)
        is_kept = is_cut[cut] & (volumes > least)
        inner = segments.points[heaviest(pieces, segments.weights)][is_kept]
        inner = np.vstack([(mesh.lower + mesh.upper)[whole] / 2, inner])
        every = np.concatenate([whole << SIDE_BITS, keys[is_kept]])
        is_inside = mesh.solid.inside(inner)
        order = np.argsort(every)
        self._keys = every[order]
        self._numbers = np.where(is_inside, np.cumsum(is_inside) - 1, OUTSIDE)[order]

        self.boxes, self.sides = np.divmod(every[is_inside], 1 << SIDE_BITS)
        self.inner = inner[is_inside]
        """A point inside each cell."""
        self.volumes = np.append(mesh.widths[whole].prod(axis=1), volumes[is_kept])[is_inside]
        self.whole_count = int(is_inside[: len(whole)].sum())
        owners = np.where(is_kept, self._cell_of(cut, keys % (1 << SIDE_BITS)), OUTSIDE)[pieces]
        self._misjudged = np.zeros(len(mesh.lower))
        if not mesh.arrangement.is_quadric.all():
            cells = np.where(is_cut[segments.rows], owners, self._cell_of(segments.rows, 0 * sides))
            self._misjudged = _spanned(mesh, segments, cells) + _overlooked(mesh, ~is_cut)
        self._segments = segments._replace(rows=owners).take(_in_order(owners))

    @cached_property
    def nodes(self) -> Nodes:
        """Those of the cut cells."""
        return self._segments.nodes(self.count)

    def __len__(self) -> int:
        return len(self.boxes)

    def locate(self, points: Host) -> Host:
        """The cell that holds each point; a negative number if none does."""
        return self._cell_at(self.mesh.locate(points), points)

    def _cell_of(self, boxes: Host, sides: Host) -> Host:
        keys = boxes << SIDE_BITS | sides
        index = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
        found = np.where(self._keys[index] == keys, self._numbers[index], _LOST)
        return np.where(boxes < 0, OUTSIDE, found)

    def _cell_at(self, boxes: Host, points: Host) -> Host:
        return self._cell_of(boxes, self.mesh.arrangement.sides(self.cutters[boxes], points))

    def _sweep_cuts(self) -> tuple[Segments, Host, tuple[Nodes, Host, Host]]:
        """The cut leaves' segments and their sides; nodes on the cuts, their normals and slots."""
        mesh, none = self.mesh, np.empty(0, int)
        boxes, slots = np.nonzero(mesh.cutters >= 0)
        if not len(boxes):
            empty = Nodes(none, mesh.lower[:0], np.empty(0))
            return Segments(*empty, none, none, none), none, (empty, mesh.lower[:0], none)
        own, box = mesh.cutters[boxes, slots], (mesh.lower[boxes], mesh.upper[boxes])
        sweep = Sweep.of(mesh.arrangement, *box, mesh.cutters[boxes], own)
        lines = sweep.lines(self.count, self.curved_counts[boxes])
        inside = sweep.segments(lines.take(np.flatnonzero(slots[lines.rows] == 0)))
        sides = mesh.arrangement.sides(sweep.cutters[inside.rows], inside.points)
        on, normals = sweep.surface(lines, own)
        on_surfaces = on._replace(rows=boxes[on.rows]), normals, slots[on.rows]
        return inside._replace(rows=boxes[inside.rows]), sides, on_surfaces

    @cached_property
    def faces(self) -> list[Faces]:
        """All that have a cell on either side."""
        overlaps = _Overlaps(*map(np.concatenate, zip(*self._overlaps(), strict=True)))
        is_cut = (self.cutters[overlaps.boxes] >= 0).any(axis=(1, 2))
        found = [self._whole_walls(_Overlaps(*(part[~is_cut] for part in overlaps)))]
        if is_cut.any():
            found.append(self._cut_walls(_Overlaps(*(part[is_cut] for part in overlaps))))
            found += self._surfaces()
        return [faces for faces in found if len(faces.cells)]

    def _overlaps(self) -> Iterator[_Overlaps]:
        mesh, leaves = self.mesh, self.mesh.leaves
        lower, upper = mesh.lower[leaves], mesh.upper[leaves]
        for axis in range(self.dimension):
            start, stop = mesh.lower[0, axis], mesh.upper[0, axis]
            is_first, is_last = lower[:, axis] == start, upper[:, axis] == stop
            ends = np.where(is_last & (axis in self._periods), start, upper[:, axis])
            order = np.argsort(lower[:, axis])
            first, last = (np.searchsorted(lower[order, axis], ends, s) for s in ("left", "right"))
            behind, rank = ranks(last - first)
            ahead = order[first[behind] + rank]
            pairs = np.column_stack([leaves[behind], leaves[ahead]])
            low = np.maximum(lower[behind], lower[ahead])
            high = np.minimum(upper[behind], upper[ahead])
            walls = upper[behind, axis]
            if axis not in self._periods:
                outer = np.concatenate([leaves[is_first], leaves[is_last]])
                is_start = np.arange(len(outer)) < is_first.sum()
                sides = np.where(np.column_stack([is_start, ~is_start]), -1, outer[:, None])
                pairs, walls = (
                    np.vstack([pairs, sides]),
                    np.append(walls, np.where(is_start, start, stop)),
                )
                low, high = (
                    np.vstack([low, mesh.lower[outer]]),
                    np.vstack([high, mesh.upper[outer]]),
                )
            low[:, axis] = high[:, axis] = walls
            kept = np.count_nonzero(high - low > mesh.solid.gap, axis=1) == self.dimension - 1
            shifts = np.zeros_like(low)
            shifts[(walls == stop) & (axis in self._periods), axis] = start - stop
            yield _Overlaps(
                pairs[kept], np.full(kept.sum(), axis), low[kept], high[kept], shifts[kept]
            )

    def _whole_walls(self, overlaps: _Overlaps) -> Faces:
        cells, d = self._cell_of(overlaps.boxes, np.zeros_like(overlaps.boxes)), self.dimension
        kept = cells.max(axis=1) >= 0
        _, axes, lower, upper, shifts = (part[kept] for part in overlaps)
        nodes = box_rules(lower, upper, self.count)
        return _facing(
            Faces(cells[kept], nodes, np.eye(d)[axes[nodes.rows]], shifts, is_whole=True)
        )

    def _cut_walls(self, overlaps: _Overlaps) -> Faces:
        arrangement, (boxes, axes, lower, upper, shifts) = self.mesh.arrangement, overlaps
        behind, ahead = self.cutters[boxes[:, 0]], self.cutters[boxes[:, 1]]
        copies = np.searchsorted(sorted(self._periods), axes, "right") * shifts.any(axis=1)
        ahead = np.where(ahead >= 0, ahead + arrangement.count * copies[:, None], -1)
        ahead[(ahead[:, :, None] == behind[:, None]).any(axis=2)] = -1
        table = -np.sort(-np.hstack([behind, ahead]), axis=1)
        table = table[:, (table >= 0).any(axis=0)]
        sweep = Sweep.of(arrangement, lower, upper, table, table[:, 0])
        counts = np.append(self.curved_counts, 0)[boxes].max(axis=1)
        segments = sweep.segments(sweep.lines(self.count, counts))
        sides = arrangement.sides(table[segments.rows], segments.points)
        keys, faces = np.unique(segments.rows << SIDE_BITS | sides, return_inverse=True)
        rows, inner = keys >> SIDE_BITS, segments.points[heaviest(faces, segments.weights)]
        cells = [self._cell_at(boxes[rows, i], inner + i * shifts[rows]) for i in range(2)]
        nodes = segments._replace(rows=faces).nodes(self.count)
        normals = np.eye(self.dimension)[axes[rows]][nodes.rows]
        found = Faces(np.column_stack(cells), nodes, normals, shifts[rows])
        return _facing(_real(found))

    def _surfaces(self) -> Iterator[Faces]:
        every, normals, slots = self._on_surfaces
        numbers = self.cutters[every.rows, slots]
        for is_curved in False, True:
            own = np.flatnonzero(
                (self.mesh.arrangement.is_curved[numbers] == is_curved) & (numbers >= 0)
            )
            nodes, bits = every.take(own), 1 << slots[own]
            below = self.mesh.arrangement.sides(self.cutters[nodes.rows], nodes.points) & ~bits
            pieces = np.unique(nodes.rows << SIDE_BITS | below, return_inverse=True)[1]
            keys = pieces * SIDE_BITS + slots[own]
            _, first, faces = np.unique(keys, return_index=True, return_inverse=True)
            cells = [self._cell_of(nodes.rows[first], (below | i * bits)[first]) for i in range(2)]
            shifts = np.zeros((len(first), self.dimension))
            nodes = nodes._replace(rows=faces)
            yield _facing(
                _real(Faces(np.column_stack(cells), nodes, normals[own], shifts, is_curved))
            )

    def bends(self) -> Bends:
        """How the curved faces in each box bend."""
        mesh = self.mesh
        found = Bends(0 * mesh.lower, (mesh.lower + mesh.upper) / 2, np.zeros(len(mesh.lower)))
        for faces in (faces for faces in self.faces if faces.is_curved):
            (rows, points, weights), normals = faces.nodes, faces.normals
            starts = np.flatnonzero(np.diff(rows, prepend=-1))
            shares = (weights / (areas := np.add.reduceat(weights, starts))[rows])[:, None]
            means, centers = (np.add.reduceat(shares * a, starts) for a in (normals, points))
            strays = normals - means[rows]
            spreads = np.add.reduceat(shares * strays**2, starts)
            nearest = heaviest(rows, 1 + (normals * means[rows]).sum(axis=1))
            order, boxes = np.argsort(spreads.sum(axis=1)), self.boxes[faces.cells[:, 0]]
            found.spreads[boxes[order]] = spreads[order]
            found.apexes[boxes[order]] = points[nearest[order]]
            heights = np.abs((strays * (points - centers[rows])).sum(axis=1))
            volumes = np.append(self.volumes, np.inf)[faces.cells].min(axis=1)
            sags = np.add.reduceat(shares[:, 0] * heights, starts) * areas / volumes
            np.maximum.at(found.sags, boxes, sags)
        return found

    def defects(self) -> Host:
        """For each box, how far its cells' rules are from the divergence theorem, beyond rounding.

        It is tried on 1 and on each coordinate in the unit of the box, against the cell's own
        volume: a thin shell may be all of the domain, or carry all of its flux. A cell that
        spans a piece of a surface would pass that, so what it has beyond counts too.
        """
        mesh, d, count = self.mesh, self.dimension, len(self)
        lower, widths = mesh.lower[self.boxes], mesh.widths[self.boxes]
        totals = -np.eye(d + 1, d, -1)[..., None] * (self.volumes / widths.T)
        for faces in self.faces:
            rows, points, weights = faces.nodes
            for side, sign in enumerate((1, -1)):
                own = np.flatnonzero(faces.cells[rows, side] >= self.whole_count)
                cells = faces.cells[rows[own], side]
                places = (points[own] + side * faces.shifts[rows[own]] - lower[cells]) / widths[
                    cells
                ]
                for axis, flux in enumerate(sign * weights[own] * faces.normals[own].T):
                    for row, factor in enumerate([1.0, *places.T]):
                        totals[row, axis] += np.bincount(cells, flux * factor, count)
        errors = (np.abs(totals) * widths.T).max(axis=(0, 1)) / widths.prod(axis=1)
        errors -= 1e-11 + 1e3 * EPSILON * (np.abs(lower) / widths).max(axis=1)
        errors *= widths.prod(axis=1) / self.volumes
        worst, cut = self._misjudged.copy(), slice(self.whole_count, None)
        np.maximum.at(worst, self.boxes[cut], errors[cut])
        return worst


def _spanned(mesh: Mesh, segments: Segments, cells: Host) -> Host:
    """The share of each box that its cells put on the wrong side of the boundary."""
    wrong = segments.weights * (mesh.solid.inside(segments.points) != (cells >= 0))
    return np.asarray(np.bincount(segments.rows, wrong, len(mesh.lower)) / mesh.widths.prod(axis=1))


def _overlooked(mesh: Mesh, is_whole: Host) -> Host:
    """How deep a level set reaches into each box that was found whole, in the unit of the box.

    A cap that comes through a wall may fall between all lines of a sweep, but it has a pole.
    """
    arrangement, found = mesh.arrangement, np.zeros(len(mesh.lower))
    pairs = mesh.cuts[is_whole[mesh.cuts[:, 0]] & ~arrangement.is_quadric[mesh.cuts[:, 1]]]
    for number in np.unique(pairs[:, 1]).tolist():
        boxes, varies = pairs[pairs[:, 1] == number, 0], arrangement.varies[number]
        points = all_poles(arrangement, number).points[:, None]
        depths = np.minimum(points - mesh.lower[boxes], mesh.upper[boxes] - points)
        shares = ((depths - mesh.solid.slack) / mesh.widths[boxes])[..., varies].min(axis=2)
        found[boxes] = np.maximum(found[boxes], shares.max(axis=0, initial=0.0))
    return found


def _in_order(rows: Host) -> Host:
    """The entries with a row, sorted by it."""
    index = np.flatnonzero(rows >= 0)
    return np.asarray(index[np.argsort(rows[index], kind="stable")])


def _real(faces: Faces) -> Faces:
    """Those that bound a cell, with their nodes in order."""
    kept = (faces.cells.max(axis=1) >= 0) & (faces.cells.min(axis=1) > _LOST)
    rows = np.where(kept, np.cumsum(kept) - 1, -1)[faces.nodes.rows]
    index = _in_order(rows)
    nodes = faces.nodes._replace(rows=rows).take(index)
    return Faces(
        faces.cells[kept], nodes, faces.normals[index], faces.shifts[kept], faces.is_curved
    )


def _facing(faces: Faces) -> Faces:
    """The faces, turned in place so that each has a cell behind it."""
    is_turned = faces.cells[:, 0] < 0
    faces.cells[is_turned] = faces.cells[is_turned, ::-1]
    faces.normals[is_turned[faces.nodes.rows]] *= -1
    return faces
