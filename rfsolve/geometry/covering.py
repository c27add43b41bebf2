"""Boxes that cover a region within some windows, and its Gauss nodes in many of them at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import Host
from rfsolve.geometry.arrangement import CROWDED, MOST_CUTTERS, SIDE_BITS, Arrangement, parts_of
from rfsolve.geometry.cubature import Nodes, Sweep, box_rules
from rfsolve.geometry.partition import Window, is_above
from rfsolve.geometry.placement import Sample
from rfsolve.geometry.poles import ledges, poles
from rfsolve.geometry.regions import Patch
from rfsolve.geometry.solids import Solid
from rfsolve.geometry.surfaces import Plane, Surface, Surfaces
from rfsolve.ragged import heaviest, padded

# A line grazes a surface if the cosine of its angle with the normal is below this.
_GRAZING = 0.2
# Nodes a panel that show every piece of a face.
_FEW = 3


class Boxes(NamedTuple):
    """Parts of windows, in space, with a table of the surfaces that may touch each."""

    lower: Host
    upper: Host
    windows: Host
    near: Host

    def take(self, index: Host | slice) -> Boxes:
        """Some of the boxes."""
        return Boxes(*(part[index] for part in self))

    def joined(self, other: Boxes) -> Boxes:
        """These and some more."""
        near = np.full(
            (len(self.near) + len(other.near), max(self.near.shape[1], other.near.shape[1])), -1
        )
        near[: len(self.near), : self.near.shape[1]] = self.near
        near[len(self.near) :, : other.near.shape[1]] = other.near
        lower, upper, windows = map(np.concatenate, zip(self[:3], other[:3], strict=True))
        return Boxes(lower, upper, windows, near)


class Covering:
    """Patches of a solid's interior or boundary, in windows that are flat in time if it has any."""

    def __init__(self, solid: Solid, patches: Sequence[Patch], windows: Sequence[Window]) -> None:
        self.solid, self._patches, d = solid, patches, solid.dimension
        self._lower, self._upper = (
            np.array([getattr(window, end) for window in windows]) for end in ("lower", "upper")
        )
        self._sides: dict[Surface, Host] = {}
        """For each window, 1 if it is above a surface, -1 if below, and else 0."""
        for number, window in enumerate(windows):
            for surface, above in window.sides:
                self._sides.setdefault(surface, np.zeros(len(windows)))[number] = 2 * above - 1
        # A plane that bounds a window does so beyond the face that it came from.
        dividers = (
            Plane(s.point, s.normal, solid.lower, solid.upper) if isinstance(s, Plane) else s
            for s in self._sides
        )
        faces = solid.surfaces
        others = (part for patch in patches for s in patch.surfaces for part in parts_of(s))
        surfaces = list(Surfaces([*faces, *others, *dividers], solid.gap))
        self._arrangement = Arrangement(surfaces, d, solid.gap, {})
        self._ledges = ledges(self._arrangement, (solid.upper - solid.lower).max())
        if walls := list(self._through_poles()):
            self._arrangement = Arrangement([*surfaces, *walls], d, solid.gap, {})
        self._may_hug = np.append(~self._arrangement.is_quadric, False)
        """Which surfaces may stay nearer than the gap to another, or to a wall, for any length."""
        self._may_hug[self._ledges.numbers] = True
        self._is_face = np.zeros(self._arrangement.count + 1, bool)
        if bounding := [patch for patch in patches if patch.kind == "boundary"]:
            self._is_face[: len(surfaces)] = [
                any(patch.may_hold(s) for patch in bounding) and s in faces for s in surfaces
            ]

    def _through_poles(self) -> Iterator[Plane]:
        """Walls that keep a small body from falling between the lines of a sweep."""
        arrangement, slack = self._arrangement, self.solid.slack
        for number in np.flatnonzero(~arrangement.is_quadric).tolist():
            varies = arrangement.varies[number]
            for pole in poles(arrangement, number, axes := np.flatnonzero(varies).tolist()):
                lower = np.where(varies, pole - slack, arrangement.lower[number])
                upper = np.where(varies, pole + slack, arrangement.upper[number])
                is_ledge = self._on_ledges(
                    np.full((len(axes), 1), number), np.array(axes), pole[axes]
                )
                yield from (
                    Plane.across(a, pole[a], lower, upper)
                    for a in np.compress(~is_ledge, axes).tolist()
                )

    def _on_ledges(self, numbers: Host, axes: Host, positions: Host) -> Host:
        within = CROWDED * (self.solid.upper - self.solid.lower).max()
        return self._ledges.are_at(numbers, axes, positions, within)

    def boxes(self) -> Boxes:
        """The windows, cut along the planes across an axis, and until each has few surfaces."""
        arrangement, d = self._arrangement, self.solid.dimension
        every = np.tile(np.arange(arrangement.count), (len(self._lower), 1))
        waiting = self._boxes(
            self._lower[:, -d:], self._upper[:, -d:], np.arange(len(every)), every
        )
        found, least = (
            waiting.take(slice(0)),
            CROWDED * (self.solid.upper - self.solid.lower).max(),
        )
        while True:
            cutters = self._cutters(waiting)
            is_cut, middles = cutters >= 0, (waiting.lower + waiting.upper) / 2
            widths = (arrangement.varies[cutters] & is_cut[..., None]).any(axis=1) * (
                waiting.upper - waiting.lower
            )
            axes, is_split = widths.argmax(axis=1), is_cut.sum(axis=1) > MOST_CUTTERS
            is_split &= widths.max(axis=1) > least
            positions = middles[np.arange(len(axes)), axes]
            rows, walls = self._walls_across(waiting, cutters)
            # The middle one of a box's walls, so that a comb of them is halved.
            first, counts = np.unique(rows, return_index=True, return_counts=True)[1:]
            rows, walls = rows[first], walls[first + counts // 2]
            is_split[rows], axes[rows] = True, arrangement.varies[walls].argmax(axis=1)
            positions[rows] = arrangement.origins[walls, axes[rows]]
            found = found.joined(waiting.take(~is_split))
            if not is_split.any():
                return found
            waiting = self.split(waiting.take(is_split), axes[is_split], positions[is_split])

    def _walls_across(self, boxes: Boxes, cutters: Host) -> tuple[Host, Host]:
        """Pairs of a box and a wall that cuts it, or that ends on a face in its side."""
        arrangement, gap = self._arrangement, self.solid.gap
        has_face = (self._is_face[boxes.near] & arrangement.is_wall[boxes.near]).any(axis=1)
        table = np.hstack([cutters, np.where(has_face[:, None], boxes.near, -1)])
        rows, slots = np.nonzero((table >= 0) & arrangement.is_wall[table])
        walls = table[rows, slots]
        places = arrangement.origins[walls]
        is_inner = (places > boxes.lower[rows] + gap) & (places < boxes.upper[rows] - gap)
        is_across = (is_inner & arrangement.varies[walls]).any(axis=1)
        return rows[is_across], walls[is_across]

    def split(self, boxes: Boxes, axes: Host, positions: Host) -> Boxes:
        """The two parts of each box, less those that a boundary alone does not reach."""
        lower, upper, windows, near = (part.repeat(2, axis=0) for part in boxes)
        rows = 2 * np.arange(len(axes))
        upper[rows, axes] = lower[rows + 1, axes] = positions
        return self._boxes(lower, upper, windows, near)

    def _boxes(self, lower: Host, upper: Host, windows: Host, candidates: Host) -> Boxes:
        step = 2 * self.solid.gap
        boxes = Boxes(lower, upper, windows, self._meeting(candidates, lower - step, upper + step))
        if any(patch.kind == "interior" for patch in self._patches):
            return boxes
        return boxes.take(np.asarray(self._is_face[boxes.near].any(axis=1)))

    def _meeting(self, table: Host, lower: Host, upper: Host) -> Host:
        arrangement = self._arrangement
        overlaps = (arrangement.lower[table] <= upper[:, None]) & (
            arrangement.upper[table] >= lower[:, None]
        )
        rows, slots = np.nonzero((table >= 0) & overlaps.all(axis=2))
        meets = arrangement.meets(table[rows, slots], lower[rows], upper[rows])
        return padded(rows[meets], table[rows, slots][meets], len(table))

    def _cutters(self, boxes: Boxes) -> Host:
        inset = np.where(boxes.upper > boxes.lower, 1, -1) * self.solid.gap
        may_hug = self._may_hug[boxes.near]
        others = np.where(may_hug, -1, boxes.near)
        table = self._meeting(others, boxes.lower + inset, boxes.upper - inset)
        if may_hug.any():
            table = np.hstack([table, np.where(may_hug, boxes.near, -1)])
            table = padded(np.nonzero(table >= 0)[0], table[table >= 0], len(table))
        if (boxes.upper > boxes.lower).all():
            return table
        rows, slots = np.nonzero((table >= 0) & ~self._arrangement.is_wall[table])
        return padded(rows, table[rows, slots], len(table))

    def nodes(self, boxes: Boxes, count: int) -> Iterator[tuple[Host, Sample]]:
        """Batches of nodes, so many a panel, with each one's box."""
        kinds, has_time = {patch.kind for patch in self._patches}, self._patches[0].extent.has_time
        batches: list[tuple[Nodes, Host | None]] = []
        if "interior" in kinds:
            batches += ((nodes, None) for nodes in self._volume(boxes, count, is_inside=True))
        if "boundary" in kinds:
            batches += (self._outward(boxes, *found)[:2] for found in self._faces(boxes, count))
        for (rows, points, weights), normals in batches:
            if has_time:
                points = np.column_stack([self._lower[boxes.windows[rows], 0], points])
            kind = "interior" if normals is None else "boundary"
            passed = [p.passes(points, normals, has_time) for p in self._patches if p.kind == kind]
            if (is_kept := np.any(passed, axis=0)).any():
                index = slice(None) if is_kept.all() else is_kept
                yield rows[index], Sample(points, weights, normals).take(index)

    def parting(self, surfaces: Sequence[Surface]) -> list[Surface]:
        """Those of the patches' surfaces that have some face of the boundary on both sides."""
        points, faces = self._boundary()
        sides = (is_above(surface, points) for surface in surfaces)
        pairs = zip(surfaces, sides, strict=True)
        return [s for s, above in pairs if len(np.intersect1d(faces[above], faces[~above]))]

    def idle_walls(self) -> list[Surface]:
        """The walls along ledges that bound nothing, or nothing but what the level set does."""
        arrangement = self._arrangement
        walls = np.flatnonzero(self._is_face[:-1] & arrangement.is_wall)
        axes = arrangement.varies[walls].argmax(axis=1)
        every = np.broadcast_to(self._ledges.numbers, (len(walls), len(self._ledges.numbers)))
        walls = walls[self._on_ledges(every, axes, arrangement.origins[walls, axes])]
        idle = np.setdiff1d(walls, self._boundary()[1]) if len(walls) else walls
        return [arrangement.surfaces[number] for number in idle.tolist()]

    def _boundary(self) -> tuple[Host, Host]:
        """Points on every piece of it, and the number of each one's surface."""
        boxes = self.boxes()
        found = [self._outward(boxes, *faces) for faces in self._faces(boxes, _FEW)]
        points = np.concatenate([nodes.points for nodes, _, _ in found])
        return points, np.concatenate([own for _, _, own in found])

    def _volume(self, boxes: Boxes, count: int, is_inside: bool) -> Iterator[Nodes]:
        """Nodes in boxes that may be flat; only those in the solid and the window, if asked."""
        cutters = self._cutters(boxes)
        is_cut = (cutters >= 0).any(axis=1)
        whole, cut = np.flatnonzero(~is_cut), np.flatnonzero(is_cut)
        if is_inside:
            whole = whole[self._holds(boxes, whole, (boxes.lower + boxes.upper)[whole] / 2)]
        if len(whole):
            nodes = box_rules(boxes.lower[whole], boxes.upper[whole], count)
            yield nodes._replace(rows=whole[nodes.rows])
        if len(cut):
            box, table = (boxes.lower[cut], boxes.upper[cut]), cutters[cut]
            sweep = Sweep.of(self._arrangement, *box, table, table[:, 0])
            segments = sweep.segments(sweep.lines(count, np.full(len(cut), count)))
            segments = segments._replace(rows=cut[segments.rows])
            if is_inside:
                segments = segments.take(self._holds(boxes, segments.rows, segments.points))
            yield segments.nodes(count)

    def _faces(self, boxes: Boxes, count: int) -> Iterator[tuple[Nodes, Host, Host]]:
        """Nodes on the solid's surfaces, normals of either sign, and the surfaces' numbers."""
        arrangement = self._arrangement
        rows, slots = np.nonzero(self._is_face[boxes.near] & arrangement.is_wall[boxes.near])
        if len(rows):
            numbers, walls = boxes.near[rows, slots], boxes.take(rows)
            normals = arrangement.varies[numbers]
            walls.lower[normals] = walls.upper[normals] = arrangement.origins[numbers][normals]
            for nodes in self._volume(walls, count, is_inside=False):
                index = nodes.rows
                yield nodes._replace(rows=rows[index]), normals[index] * 1.0, numbers[index]
        cutters = self._cutters(boxes)
        rows, slots = np.nonzero(self._is_face[cutters])
        if len(rows):
            own = cutters[rows, slots]
            index, lower, upper = self._with_skins(boxes.lower[rows], boxes.upper[rows], own)
            rows, own = rows[index], own[index]
            sweep = Sweep.of(arrangement, lower, upper, cutters[rows], own)
            for nodes, normals in _on_surfaces(sweep, own, count):
                yield nodes._replace(rows=rows[nodes.rows]), normals, own[nodes.rows]

    def _with_skins(self, lower: Host, upper: Host, own: Host) -> tuple[Host, Host, Host]:
        """Boxes in which to sweep some surfaces, and the given one that each is for.

        A node belongs to the box that holds the point two gaps inside it. Where a surface runs
        along a wall, the wall gets a skin that thick, so that no panel is shared.
        """
        index, step = np.arange(len(own)), 2 * self.solid.gap
        for axis, end in np.ndindex(self.solid.dimension * bool(len(self._ledges.axes)), 2):
            walls = (lower, upper)[end][:, axis]
            is_along = self._on_ledges(own[index, None], np.full(len(index), axis), walls)
            rows = np.flatnonzero(is_along & (upper[:, axis] - lower[:, axis] > 3 * step))
            low, high = lower[rows], upper[rows]
            low[:, axis], high[:, axis] = walls[rows] - step, walls[rows] + step
            walls[rows] = (high, low)[end][:, axis]
            index = np.append(index, index[rows])
            lower, upper = np.vstack([lower, low]), np.vstack([upper, high])
        return index, lower, upper

    def _outward(
        self, boxes: Boxes, nodes: Nodes, normals: Host, own: Host
    ) -> tuple[Nodes, Host, Host]:
        """Those that have the solid on one side only, and there their box."""
        # One node speaks for each face, since a step would cross the cusp where two surfaces touch.
        faces = self._pieces(boxes, nodes, own)
        clearances, is_covered = self._clearances(boxes, nodes, own)
        best = heaviest(faces, nodes.weights * clearances)
        points, step = nodes.points[best], 2 * self.solid.gap * normals[best]
        behind, ahead = (self.solid.inside(points + way * step)[faces] for way in (-1, 1))
        normals = np.where(behind, 1.0, -1.0)[:, None] * normals + 0.0
        inner = nodes.points - 2 * self.solid.gap * normals
        is_within = (inner >= boxes.lower[nodes.rows]) & (inner <= boxes.upper[nodes.rows])
        is_held = self._on_sides(boxes, nodes.rows[best], inner[best]) & ~is_covered[best]
        kept = (behind != ahead) & is_within.all(axis=1) & is_held[faces]
        return nodes.take(kept), normals[kept], own[kept]

    def _pieces(self, boxes: Boxes, nodes: Nodes, own: Host) -> Host:
        """Numbers that nodes share if they are on one surface, and on the same side of all others.

        A wall is parted also by surfaces that end on it from beyond its box.
        """
        arrangement, found = self._arrangement, own * len(boxes.near) + nodes.rows
        near = np.where(arrangement.is_wall[boxes.near], -1, boxes.near)
        near = padded(np.nonzero(near >= 0)[0], near[near >= 0], len(near))[nodes.rows]
        for first in range(0, near.shape[1], SIDE_BITS):
            table = near[:, first : first + SIDE_BITS]
            sides = arrangement.sides(np.where(table == own[:, None], -1, table), nodes.points)
            found = np.unique(found, return_inverse=True)[1] << SIDE_BITS | sides
        return np.unique(found, return_inverse=True)[1]

    def _clearances(self, boxes: Boxes, nodes: Nodes, own: Host) -> tuple[Host, Host]:
        """How far nodes are from other surfaces, if less than a slack, and which count as theirs.

        A surface that hugs a wall, or a later surface, stands for both.
        """
        arrangement, near = self._arrangement, boxes.near[nodes.rows]
        found, is_covered = np.full(len(own), self.solid.slack), np.zeros(len(own), bool)
        is_pair = self._may_hug[near] | self._may_hug[own, None]
        rows, slots = np.nonzero(is_pair & (near >= 0) & (near != own[:, None]))
        others = near[rows, slots]
        values, gradients, _ = arrangement.jets(others, nodes.points[rows])
        with np.errstate(all="ignore"):
            distances = np.where(
                values == 0, 0.0, np.abs(values) / np.linalg.norm(gradients, axis=1)
            )
            distances[~np.isfinite(gradients).all(axis=1)] = np.inf
        np.fmin.at(found, rows, distances)
        is_under = (distances <= 2 * self.solid.gap) & self._is_face[others]
        is_under &= arrangement.is_wall[own[rows]] | (self._may_hug[others] & (others < own[rows]))
        is_covered[rows[is_under]] = True
        return found, is_covered

    def _holds(self, boxes: Boxes, rows: Host, points: Host) -> Host:
        return np.asarray(self.solid.inside(points) & self._on_sides(boxes, rows, points))

    def _on_sides(self, boxes: Boxes, rows: Host, points: Host) -> Host:
        found, windows = np.ones(len(rows), bool), boxes.windows[rows]
        for surface, sides in self._sides.items():
            own = np.flatnonzero(sides[windows])
            found[own] &= is_above(surface, points[own]) == (sides[windows[own]] > 0)
        return found


def _on_surfaces(sweep: Sweep, own: Host, count: int) -> Iterator[tuple[Nodes, Host]]:
    """Nodes on one surface of each box, and its normals.

    Lines that graze a surface lose half the digits of its area, and alike in every rule. There
    each axis's lines take the share of it that is the square of their slant.
    """

    def pierced(sweep: Sweep, own: Host) -> tuple[Nodes, Host, Host]:
        nodes, normals = sweep.surface(sweep.lines(count, np.full(len(own), count)), own)
        return nodes, normals, normals[np.arange(len(normals)), sweep.order[nodes.rows, -1]] ** 2

    (rows, points, weights), normals, shares = pierced(sweep, own)
    is_grazed = np.bincount(rows, shares < _GRAZING**2, len(own)) > 0
    yield Nodes(rows, points, np.where(is_grazed[rows], shares, 1.0) * weights), normals
    is_other = sweep.arrangement.varies[own] & is_grazed[:, None]
    is_other[np.arange(len(own)), sweep.order[:, -1]] = False
    if is_other.any():
        index, axes = np.nonzero(is_other)
        (rows, points, weights), normals, shares = pierced(sweep.ending(index, axes), own[index])
        yield Nodes(index[rows], points, shares * weights), normals
