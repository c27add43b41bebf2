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
from rfsolve.geometry.partition import Window
from rfsolve.geometry.regions import Extent
from rfsolve.geometry.surfaces import Sphere, Surface, _roots

# By the dimension of the slice: intervals along an axis, and more across each cell or ball.
_RESOLUTION = {1: 1000, 2: 140, 3: 24}
_PER_CELL = {1: 256, 2: 24, 3: 8}
# Grading adds at most this multiple of the resolution; along a line, points are cheap.
_MOST_GRADING = {1: 200.0, 2: 1.5, 3: 1.0}
# Cells narrower than this fraction of the domain would only add slivers.
_NARROWEST = 1e-7


class Simplices(NamedTuple):
    """Points of the domain, and rows of indices into them, each positively oriented."""

    points: Host
    corners: Host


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
    surfaces += dict.fromkeys(surface for window in windows for surface, _ in window.sides)
    balls = [_box_of(s, view) for s in surfaces if isinstance(s, Sphere)]
    lines = [_graded(view, column, [*windows, *balls], count) for column in free]

    mesh, spacing = _grid(view, lines), np.zeros(len(view.lower))
    spacing[free] = [np.diff(line).max() for line in lines]
    for surface in surfaces:
        assert extent.solid is not None
        mesh = _cut(mesh, surface, spacing, 16 * extent.solid.gap)
    return _oriented(_within(mesh, extent), free)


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


def _grid(view: Window, lines: Sequence[Host]) -> Simplices:
    """Kuhn's division of each box: one simplex for each order of stepping along the axes."""
    shape = [len(line) for line in lines]
    points = np.tile(view.lower, (math.prod(shape), 1))
    points[:, free_columns(view)] = np.stack(np.meshgrid(*lines, indexing="ij"), -1).reshape(
        len(points), -1
    )
    origins = np.arange(len(points)).reshape(shape)[(slice(-1),) * len(shape)].reshape(-1, 1)
    strides = np.cumprod([1, *shape[:0:-1]])
    paths = [np.cumsum([0, *order]) for order in itertools.permutations(strides)]
    return Simplices(points, np.concatenate([origins + path for path in paths]))


def _cut(mesh: Simplices, surface: Surface, spacing: Host, snap: float) -> Simplices:
    """Split each edge that crosses a surface, in one order for all, so that faces still match."""
    signs = _sides(mesh.points, surface, spacing, snap)
    around = signs[mesh.corners]
    crossed = (around.min(axis=1) < 0) & (around.max(axis=1) > 0)
    if not crossed.any():
        return mesh
    pairs = np.array(list(itertools.combinations(range(mesh.corners.shape[1]), 2)))
    count, none = len(signs), len(signs) ** 2

    def crossing_edges(corners: Host) -> Host:
        ends = np.sort(corners[:, pairs], axis=2)
        return np.where(signs[ends].prod(axis=2) < 0, ends[..., 0] * count + ends[..., 1], none)

    finished, pending = [mesh.corners[~crossed]], mesh.corners[crossed]
    edges = np.setdiff1d(crossing_edges(pending), none)
    added = _crossings(mesh.points[edges // count], mesh.points[edges % count], surface)
    signs = np.append(signs, np.zeros(len(edges), signs.dtype))
    while len(pending):
        candidates = crossing_edges(pending)
        first, which = candidates.min(axis=1), candidates.argmin(axis=1)
        whole = first == none
        finished.append(pending[whole])
        middles = count + np.searchsorted(edges, first[~whole])
        pending = np.tile(pending[~whole], (2, 1))
        pending[np.arange(len(pending)), pairs[which[~whole]].T.ravel()] = np.tile(middles, 2)
    return Simplices(np.vstack([mesh.points, added]), np.concatenate(finished))


def _sides(points: Host, surface: Surface, spacing: Host, snap: float) -> Host:
    """-1 or 1 for each point; 0 for those on the surface, or too far from its box to matter."""
    columns = slice(-len(surface.lower), None)
    space, margin = points[:, columns], spacing[columns] + snap
    near = ((space >= surface.lower - margin) & (space <= surface.upper + margin)).all(axis=1)
    step = snap * np.nan_to_num(surface.normals(space[near]))
    values = np.array([surface.values(space[near] + way * step) for way in (-1, 1)])
    signs = np.zeros(len(points), np.int8)
    signs[near] = np.isfinite(values).all(axis=0) * (
        1 * (values > 0).all(axis=0) - (values < 0).all(axis=0)
    )
    return signs


def _crossings(starts: Host, stops: Host, surface: Surface) -> Host:
    def level(edges: Host, fractions: Host) -> Host:
        points = starts[edges] + fractions[:, None] * (stops - starts)[edges]
        return surface.values(points[:, -len(surface.lower) :])

    fractions = _roots(level, np.tile([0.0, 1.0], (len(starts), 1)))
    return np.asarray(starts + fractions * (stops - starts))


def _within(mesh: Simplices, extent: Extent) -> Simplices:
    corners = mesh.corners[extent.contains(mesh.points)[mesh.corners].all(axis=1)]
    centres = sum(mesh.points[corner] for corner in corners.T) / corners.shape[1]
    corners = corners[extent.contains(np.asarray(centres))]
    used, renumbered = np.unique(corners, return_inverse=True)
    return Simplices(mesh.points[used], renumbered.reshape(corners.shape))


def _oriented(mesh: Simplices, free: list[int]) -> Simplices:
    vertices = mesh.points[:, free][mesh.corners]
    flipped = np.linalg.det(vertices[:, 1:] - vertices[:, :1]) < 0
    mesh.corners[flipped, :2] = mesh.corners[flipped, 1::-1]
    return mesh
