"""Nodes in a solid or on its boundary, found by sweeping the axes one after another.

Each axis is cut into panels at the landmarks of the cross-section that remains, and the last at
the surfaces themselves. No piece is missed however thin it is, and Gauss rules on the panels
converge as on a box. Past three dimensions, points are scattered instead.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, TypeVar, cast

import numpy as np

from rfsolve.arrays import Host
from rfsolve.geometry.cubature import PROBE
from rfsolve.geometry.landmarks import landmarks
from rfsolve.geometry.partition import Window
from rfsolve.geometry.placement import MIDPOINTS, Collocation, Placement, Sample, concatenate
from rfsolve.geometry.solids import Solid, sphere_directions
from rfsolve.geometry.surfaces import LevelSet, Plane, Sphere, Surface, Surfaces, coincide

MOST_SWEPT_DIMENSIONS = 3
# A line meets a surface steeply if it is at least this well aligned as the best axis.
_STEEP = 0.85

Found = TypeVar("Found")
Mask = Callable[[Host, Host | None], Host]
"""Which points, given their normals on a boundary, belong to a region."""


@dataclass(frozen=True)
class Section:
    """The part of a solid that lies in a window and passes a mask.

    ``surfaces`` are the solid's and the mask's. A window may be flat along some axes: it is then a
    face between cells, and has only the points with the solid on both sides.
    """

    solid: Solid
    surfaces: Surfaces
    window: Window
    mask: Mask | None = None
    known: dict[object, Any] = field(default_factory=dict, compare=False)
    """What has been found already; its arrays must not be changed."""

    @property
    def lower(self) -> Host:
        """The lower corner of the window."""
        return self.window.lower

    @property
    def upper(self) -> Host:
        """The upper corner of the window."""
        return self.window.upper

    def remembered(self, key: object, find: Callable[[], Found]) -> Found:
        """What a function finds, which is called once for each key."""
        if key not in self.known:
            self.known[key] = find()
        return cast(Found, self.known[key])

    def _placed(self, kind: str, placement: Placement, place: Callable[[], Sample]) -> Sample:
        """Only collocation nodes are few, and the same each time."""
        is_kept = (
            isinstance(placement, Collocation) and self.solid.dimension < MOST_SWEPT_DIMENSIONS
        )
        return self.remembered((kind, placement), place) if is_kept else place()

    def volume(self, placement: Placement) -> Sample:
        """Nodes inside."""
        return self._placed("volume", placement, lambda: self._volume(placement))

    def _volume(self, placement: Placement) -> Sample:
        if self.solid.dimension > MOST_SWEPT_DIMENSIONS:
            sample = Sample(*self.solid.scatter(placement.cloud))
            return sample.take(self._holds(sample.points) & self.window.holds(sample.points))
        sweep = self._sweep(self._free_axes())
        if sweep.surfaces or self.mask or not placement.exact:
            return sweep.nodes(placement)
        sample = placement.grid(self.lower, self.upper)
        return sample if self._holds(sample.points[:1])[0] else sample.take(slice(0))

    def stretches(self, axis: int) -> Host:
        """The separate ranges along an axis that the section occupies, as rows (start, stop)."""
        order = sorted(self._free_axes(), key=lambda other: other != axis)
        _, starts, stops = self._sweep(order).panels(self.lower[None], 0, MIDPOINTS, prune=True)
        apart = starts[1:] - stops[:-1] > self.solid.slack
        return np.column_stack(
            [np.append(starts[:1], starts[1:][apart]), np.append(stops[:-1][apart], stops[-1:])]
        )

    def corners(self, axis: int) -> Host:
        """The positions along an axis, between the walls, of corners and faces in or on it."""
        order = sorted(self._free_axes(), key=lambda other: other != axis)
        planes = [s for s in self._touching if isinstance(s, Plane)]
        sweep = _Sweep(self, planes, order, lambda points: np.ones(len(points), bool))
        return sweep.panels(self.lower[None], 0, MIDPOINTS, prune=False)[1][1:]

    def chords(self, points: Host, axis: int) -> tuple[Host, Host, Host]:
        """The inside parts of the lines along an axis through the points: line, start and stop."""
        return self._sweep([axis]).panels(points, 0, MIDPOINTS, prune=False)

    def cutters(self) -> list[Surface]:
        """The surfaces that may pass through the window."""
        return self._cutters

    @cached_property
    def _cutters(self) -> list[Surface]:
        inset = np.where(self.upper > self.lower, 1.0, -1.0) * self.solid.gap
        return self._meeting(self.lower + inset, self.upper - inset)

    @cached_property
    def _touching(self) -> list[Surface]:
        return self._meeting(self.lower - self.solid.gap, self.upper + self.solid.gap)

    def _meeting(self, lower: Host, upper: Host) -> list[Surface]:
        """A plane that bounds the window does so beyond the face that it came from."""
        found = self.surfaces.meeting(lower, upper)
        planes = [s for s, _ in self.window.sides if isinstance(s, Plane) and s.meets(lower, upper)]
        whole = [Plane(s.point, s.normal, self.solid.lower, self.solid.upper) for s in planes]
        return [s for s in found if s not in planes] + whole if whole else found

    def boundary(self, placement: Placement, only: Callable[[Surface], bool]) -> Sample:
        """Nodes on the boundary, with outward normals, on the faces that ``only`` accepts."""
        return self._placed("boundary", placement, lambda: self._boundary(placement, only))

    def _boundary(self, placement: Placement, only: Callable[[Surface], bool]) -> Sample:
        if not self._touching:
            return concatenate([], self.solid.dimension)
        gap, d = self.solid.gap, self.solid.dimension
        faces = [
            s for s in self.solid.surfaces.meeting(self.lower - gap, self.upper + gap) if only(s)
        ]
        pieces = []
        if faces and placement.exact and d <= MOST_SWEPT_DIMENSIONS and self._is_plain_box():
            return self._walls(faces, placement)
        for face in faces:
            flat, axes = isinstance(face, Plane), _sweep_axes(face)
            if d > MOST_SWEPT_DIMENSIONS and isinstance(face, Sphere):
                directions, area = sphere_directions(placement.cloud(d, len(faces)))
                weights = np.full(len(directions), area * face.radius ** (d - 1) / len(directions))
                points = face.center + face.radius * directions
                pieces.append(self._oriented(face, points, weights))
                continue
            for axis in axes:
                points, weights, _ = self._pierce(face, axis, placement, len(faces) * len(axes))
                slant = np.abs(face.normals(points)[:, axis])
                pieces.append(self._oriented(face, points, weights * slant ** (-1 if flat else 1)))
        return concatenate(pieces, d)

    def _is_plain_box(self) -> bool:
        """Whether no surface comes near the window but along its walls."""
        gap = self.solid.gap
        return bool((self.upper > self.lower).all()) and all(
            isinstance(s, Plane)
            and s.axis is not None
            and min(abs(s.point[s.axis] - end[s.axis]) for end in (self.lower, self.upper)) <= gap
            for s in self._touching
        )

    def _walls(self, faces: Sequence[Surface], placement: Placement) -> Sample:
        grids = []
        for face in faces:
            assert isinstance(face, Plane) and face.axis is not None
            wall = self.window.between(face.axis, *face.point[[face.axis] * 2])
            grid = placement.grid(wall.lower, wall.upper)
            grids.append(grid._replace(normals=face.normal[None].repeat(len(grid.weights), axis=0)))
        points, weights, normals = concatenate(grids, self.solid.dimension)
        assert normals is not None
        normals, bounding = self._outward(points, normals)
        return Sample(points, weights, normals).take(bounding)

    def interface(self, surface: Surface, placement: Placement) -> Sample:
        """Nodes where a surface has the solid on both sides, with normals to its upper side."""
        d = self.solid.dimension

        def within(points: Host) -> Host:
            step = 2 * self.solid.gap * surface.normals(points)
            both = self.solid.inside(points - step) & self.solid.inside(points + step)
            return np.asarray(both & self.window.holds(points))

        near = [s for s in self.cutters() if not coincide(s, surface, self.solid.gap)]
        pieces = []
        for axis in _sweep_axes(surface):
            order = [*(other for other in range(d) if other != axis), axis]
            piece = _Sweep(self, near, order, within, surface).nodes(placement)
            # Lines that graze a curved surface only repeat what the other axes' lines find.
            slants = np.abs(surface.normals(piece.points))
            pieces.append(piece.take(slants[:, axis] >= _STEEP * slants.max(axis=1, initial=0.0)))
        sample = concatenate(pieces, d)
        return sample._replace(normals=np.array(surface.normals(sample.points)))

    def _pierce(self, face: Surface, axis: int, placement: Placement, share: int) -> Sample:
        """Where lines along an axis meet a face, weighted by the area of its shadow."""
        d, gap = self.solid.dimension, self.solid.gap
        lower, upper = np.maximum(self.lower, face.lower), np.minimum(self.upper, face.upper)
        order = [*(other for other in range(d) if other != axis), axis]
        near = [s for s in self._meeting(lower - gap, upper + gap) if not coincide(s, face, gap)]
        sweep = _Sweep(self, near, order, lambda p: self._outward(p, face.normals(p))[1], face)
        if d <= MOST_SWEPT_DIMENSIONS:
            return sweep.nodes(placement)
        unit = placement.cloud(d, share)
        shadow = np.delete(upper - lower, axis).prod() / len(unit)
        lines, points = sweep.pierce(lower + (upper - lower) * unit)
        return Sample(points, np.full(len(lines), shadow))

    def _oriented(self, face: Surface, points: Host, weights: Host) -> Sample:
        normals, bounding = self._outward(points, face.normals(points))
        return Sample(points, weights, normals).take(bounding)

    def _outward(self, points: Host, normals: Host) -> tuple[Host, Host]:
        """A face's normals turned outward, and which of its points bound this section."""
        step = 2 * self.solid.gap * normals
        behind, ahead = self.solid.inside(np.vstack([points - step, points + step])).reshape(2, -1)
        sign = np.where(behind, 1.0, -1.0)[:, None]
        bounding = (behind != ahead) & self.window.holds(points - sign * step)
        normals = sign * normals + 0.0
        return normals, bounding & self.mask(points, normals) if self.mask else bounding

    def _holds(self, points: Host) -> Host:
        step = 2 * self.solid.gap * (self.lower == self.upper)
        found = self.solid.inside(points + step)
        if step.any():
            found &= self.solid.inside(points - step)
        if self.window.sides:
            found &= self.window.on_sides(points)
        return found & self.mask(points, None) if self.mask else found

    def _free_axes(self) -> list[int]:
        return [int(axis) for axis in np.flatnonzero(self.upper > self.lower)]

    def _sweep(self, order: list[int]) -> "_Sweep":
        return _Sweep(self, self.cutters(), order, self._holds)


def _sweep_axes(surface: Surface) -> list[int]:
    """One axis for a plane; else all, with the normal's squares sharing the area among them."""
    if isinstance(surface, Plane):
        return [int(np.abs(surface.normal).argmax())]
    return list(range(len(surface.lower)))


@dataclass(frozen=True)
class _Sweep:
    """One pass over the axes in ``order``, through the volume or onto the surface ``on``."""

    section: Section
    surfaces: Sequence[Surface]
    order: Sequence[int]
    keep: Callable[[Host], Host]
    on: Surface | None = None

    def nodes(self, placement: Placement) -> Sample:
        start = self.section.lower[None]
        if not self.order:
            return Sample(start, np.ones(1)).take(self.keep(start))
        return Sample(*self._descend(start, 0, placement)[1:])

    def _descend(self, points: Host, depth: int, placement: Placement) -> tuple[Host, Host, Host]:
        """Nodes in the slices through the points: each one's slice, position and weight."""
        origins, weights = np.arange(len(points)), np.ones(len(points))
        curved = not all(isinstance(s, Plane) for s in [*self.surfaces, self.on] if s)
        for level in range(depth, len(self.order)):
            axis, last = self.order[level], level == len(self.order) - 1
            if last and self.on:
                lines, points = self.pierce(points)
                return origins[lines], points, weights[lines]
            prune = isinstance(placement, Collocation)
            find = partial(self.panels, points, level, placement, prune)
            if level or placement is MIDPOINTS:
                lines, starts, stops = find()
            else:
                key = self.keep.__name__, self.on, tuple(self.order), prune, placement.exact
                lines, starts, stops = self.section.remembered(key, find)
            lengths = stops - starts
            rounded = curved and not last and placement is not MIDPOINTS
            panel, position, weight = placement.fractions(axis, lines, lengths, rounded)
            lines, lengths = lines[panel], lengths[panel]
            origins, points, weights = (
                origins[lines],
                points[lines],
                weights[lines] * weight * lengths,
            )
            points[:, axis] = starts[panel] + position * lengths
        return origins, points, weights

    def pierce(self, points: Host) -> tuple[Host, Host]:
        """The kept points where the last axis's lines meet ``on``, and each one's line."""
        assert self.on is not None
        axis = self.order[-1]
        roots = self.on.crossings(points, axis, self.section.lower[axis], self.section.upper[axis])
        lines, column = np.nonzero(~np.isnan(roots))
        points = points[lines]
        points[:, axis] = roots[lines, column]
        kept = self.keep(points)
        return lines[kept], points[kept]

    def panels(
        self, points: Host, level: int, placement: Placement, prune: bool
    ) -> tuple[Host, Host, Host]:
        """The panels on the lines through the points: each one's line, start and stop.

        Empty panels of the last axis are left out, and with ``prune`` those of any axis.
        """
        axis, last = self.order[level], level == len(self.order) - 1
        start, stop = self.section.lower[axis], self.section.upper[axis]
        cuts = [np.tile([start, stop], (len(points), 1))]
        if last:
            cuts += [self._crossings(s, points, axis) for s in self.surfaces]
        elif len(points):
            cuts += self._landmarks(points, level, placement.exact or level == 0)
        ends = np.sort(np.fmax(np.minimum(np.hstack(cuts), stop), start), axis=1)
        lines, column = np.nonzero(np.diff(ends, axis=1) > 4 * self.section.solid.gap)
        starts, stops = ends[lines, column], ends[lines, column + 1]
        if not last and not (prune and (len(lines) > len(points) or placement is MIDPOINTS)):
            return lines, starts, stops
        middles = points[lines]
        middles[:, axis] = starts + PROBE * (stops - starts)
        kept = (
            self.keep(middles)
            if last
            else np.unique(self._descend(middles, level + 1, MIDPOINTS)[0])
        )
        return lines[kept], starts[kept], stops[kept]

    def _crossings(self, surface: Surface, points: Host, axis: int) -> Host:
        roots = surface.crossings(points, axis, self.section.lower[axis], self.section.upper[axis])
        gap = 4 * self.section.solid.gap
        within = (points >= surface.lower - gap) & (points <= surface.upper + gap)
        within[:, axis] = True
        return np.where(within.all(axis=1, keepdims=True), roots, np.nan)

    def _landmarks(self, points: Host, level: int, exact: bool) -> list[Host]:
        free, solid = self.order[level:], self.section.solid
        cuts, others = [], []
        for surface in self.surfaces:
            if isinstance(surface, Plane) and surface.axis == free[0]:
                cuts.append(
                    self._crossings(surface, surface.point[None], free[0]).repeat(len(points), 0)
                )
            elif exact or not isinstance(surface, LevelSet):
                others.append(surface)
        involved = [*others, self.on] if self.on else others
        aligned = all(isinstance(s, Plane) and s.axis is not None for s in involved)
        if aligned or (isinstance(self.on, LevelSet) and not exact):
            return cuts
        box = self.section.lower, self.section.upper
        marks = landmarks(others, self.on, points, free, box, 16 * solid.gap)
        real = ~np.isnan(marks[..., 0])
        real[real] = solid.distance(marks[real]) <= solid.slack
        found = np.sort(np.where(real, marks[..., free[0]], np.nan), axis=1)
        if any(isinstance(s, LevelSet) for s in involved):
            # Where level sets touch, Newton's method leaves a cluster in place of one landmark.
            cluster = np.diff(found, axis=1) < 1e-6 * (box[1] - box[0])[free[0]]
            found[:, 1:][cluster] = np.nan
        return [*cuts, found]
