"""Segments, triangles or tetrahedra that fill a slice of a domain. The solver never uses them.

A grid, graded like the solution's cells, is cut along each surface. So corners are sharp, the
boundary's vertices lie on it, and neighbouring simplices share whole faces.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rfsolve import limits
from rfsolve.arrays import Host, whole_number
from rfsolve.geometry.extents import Extent
from rfsolve.geometry.partition import Window
from rfsolve.geometry.surfaces import Sphere, Surface
from rfsolve.viewing.cutting import Mesh, cut

# By the dimension of the slice: intervals along an axis, and more across each cell or ball.
_RESOLUTION = {1: 1000, 2: 140, 3: 24}
_PER_CELL = {1: 256, 2: 24, 3: 8}
# Grading adds at most this multiple of the resolution; along a line, points are cheap.
_MOST_GRADING = {1: 200.0, 2: 1.5, 3: 1.0}
# Cells narrower than this fraction of the domain would only add slivers.
_NARROWEST = 1e-7
# Slacks by which a vertex on an interface takes its side: more than `Extent.inward` moves it.
_ASIDE = 8


class Simplices(NamedTuple):
    """Points of the domain, and rows of indices into them, each positively oriented."""

    points: Host
    corners: Host
    inner: Host
    """The points moved just inside. One on an interface comes twice, moved to either side."""


def free_columns(view: Window) -> list[int]:
    """The columns along which a slice extends."""
    return [int(column) for column in np.flatnonzero(view.upper > view.lower)]


def meeting(windows: Sequence[Window], view: Window) -> list[Window]:
    """The windows whose boxes touch a slice."""
    return [w for w in windows if (w.lower <= view.upper).all() and (w.upper >= view.lower).all()]


def tessellate(
    extent: Extent, view: Window, windows: Sequence[Window] = (), resolution: int | None = None
) -> Simplices:
    """Fill the part of an extent in a box that is flat along all but one to three columns."""
    free, windows = free_columns(view), meeting(windows, view)
    count = whole_number(
        _RESOLUTION[len(free)] if resolution is None else resolution, "resolution", 1
    )
    limits.MESH.require(count ** len(free))
    space = view.space(extent.has_time)
    surfaces = extent.solid.surfaces.meeting(space.lower, space.upper) if extent.solid else []
    surfaces += interfaces(windows)
    balls = [_box_of(s, view) for s in surfaces if isinstance(s, Sphere)]
    lines = [_graded(view, column, [*windows, *balls], count) for column in free]

    mesh, spacing = _grid(view, lines), np.zeros(len(view.lower))
    spacing[free] = [np.diff(line).max() for line in lines]
    for surface in surfaces:
        assert extent.solid is not None
        mesh = cut(mesh, surface, spacing, 16 * extent.solid.gap)
    mesh = _oriented(_within(mesh, extent), free)
    whole = Simplices(*mesh, extent.inward(mesh.points))
    for surface in interfaces(windows):
        whole = _parted(whole, extent, surface)
    return whole


def interfaces(windows: Sequence[Window]) -> list[Surface]:
    """The surfaces that part some cells."""
    return list(dict.fromkeys(surface for window in windows for surface, _ in window.sides))


def on_surface(extent: Extent, surface: Surface, points: Host) -> Host:
    """Which points of an extent lie on a surface."""
    space, step = points[:, extent.has_time :], _uphill(extent, surface, points)
    return np.asarray((surface.values(space - step) <= 0) & (surface.values(space + step) >= 0))


def _uphill(extent: Extent, surface: Surface, points: Host) -> Host:
    """Steps of one slack along the normals, towards the surface's upper side."""
    assert extent.solid is not None
    space = points[:, extent.has_time :]
    step = extent.solid.slack * surface.normals(space)
    rising = surface.values(space + step) >= surface.values(space - step)
    return np.where(rising[:, None], step, -step)


def _parted(mesh: Simplices, extent: Extent, surface: Surface) -> Simplices:
    """Give the simplices on each side their own vertices on a surface, so that values may jump."""
    on_it, space = on_surface(extent, surface, mesh.points), slice(extent.has_time, None)
    # The centre of a sliver may lie between a chord and its arc, so its other vertices decide.
    levels = np.where(on_it, 0.0, surface.values(mesh.points[:, space]))[mesh.corners].sum(axis=1)
    centres = mesh.points[mesh.corners[levels == 0]].mean(axis=1)
    levels[levels == 0] = surface.values(centres[:, space])
    corners = mesh.corners + len(on_it) * (on_it[mesh.corners] & (levels > 0)[:, None])

    step = np.zeros_like(mesh.inner)
    step[on_it, space] = _ASIDE * _uphill(extent, surface, mesh.points[on_it])
    inner = np.vstack([mesh.inner - step, mesh.inner + step])
    used, renumbered = np.unique(corners, return_inverse=True)
    return Simplices(mesh.points[used % len(on_it)], renumbered.reshape(corners.shape), inner[used])


def _box_of(surface: Surface, view: Window) -> Window:
    timed = len(view.lower) - len(surface.lower)
    return Window(
        np.r_[view.lower[:timed], surface.lower], np.r_[view.upper[:timed], surface.upper]
    )


def _graded(view: Window, column: int, boxes: Sequence[Window], count: int) -> Host:
    """Positions along a column: ``count`` even intervals, and more where the boxes are narrow."""
    start, stop, dimension = view.lower[column], view.upper[column], len(free_columns(view))
    spans = np.array([[start, stop], *([box.lower[column], box.upper[column]] for box in boxes)])
    ends = np.unique(spans.clip(start, stop))
    density = np.zeros(len(ends) - 1)
    for (first, last), width in zip(
        np.searchsorted(ends, spans), np.diff(spans)[:, 0], strict=True
    ):
        needed = _PER_CELL[dimension] / max(width, _NARROWEST * (stop - start))
        density[first:last] = np.maximum(density[first:last], needed)
    even = count * np.diff(ends) / (stop - start)
    extra = np.maximum(density * np.diff(ends) - even, 0)
    allowed = _MOST_GRADING[dimension] * count
    totals = np.cumsum(np.r_[0, even + extra * allowed / max(extra.sum(), allowed)])
    return np.asarray(np.interp(np.linspace(0, totals[-1], round(totals[-1]) + 1), totals, ends))


def _grid(view: Window, lines: Sequence[Host]) -> Mesh:
    """Kuhn's division of each box: one simplex for each order of stepping along the axes."""
    shape = [len(line) for line in lines]
    points = np.tile(view.lower, (math.prod(shape), 1))
    points[:, free_columns(view)] = np.stack(np.meshgrid(*lines, indexing="ij"), -1).reshape(
        len(points), -1
    )
    origins = np.arange(len(points)).reshape(shape)[(slice(-1),) * len(shape)].reshape(-1, 1)
    strides = np.cumprod([1, *shape[:0:-1]])
    paths = [np.cumsum([0, *order]) for order in itertools.permutations(strides)]
    return Mesh(points, np.concatenate([origins + path for path in paths]))


def _within(mesh: Mesh, extent: Extent) -> Mesh:
    corners = mesh.corners[extent.contains(mesh.points)[mesh.corners].all(axis=1)]
    centres = sum(mesh.points[corner] for corner in corners.T) / corners.shape[1]
    kept = extent.contains(np.asarray(centres))
    if solid := extent.solid:
        # The centre of a sliver beside a hole may lie between a chord and its arc.
        kept |= (solid.distance(mesh.points[:, extent.has_time :]) < -solid.slack)[corners].any(1)
    corners = corners[kept]
    used, renumbered = np.unique(corners, return_inverse=True)
    return Mesh(mesh.points[used], renumbered.reshape(corners.shape))


def _oriented(mesh: Mesh, free: list[int]) -> Mesh:
    vertices = mesh.points[:, free][mesh.corners]
    flipped = np.linalg.det(vertices[:, 1:] - vertices[:, :1]) < 0
    mesh.corners[flipped, :2] = mesh.corners[flipped, 1::-1]
    return mesh
