"""Points around narrow peaks of the data, which random points in many dimensions never meet."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from rfsolve.arrays import Host
from rfsolve.geometry.extents import Extent
from rfsolve.geometry.placement import Sample
from rfsolve.problem.bumps import bump_depths
from rfsolve.problem.rows import Relation
from rfsolve.symbolic.nodes import Node
from rfsolve.symbolic.program import Program, by_axis, stack

# A bump whose depth varies by more than this over a region falls to nothing in most of it.
_NARROW = 15.0
# The cubes around a peak, as fractions of the domain's box along each axis, and their points.
_WIDTHS, _CUBE_POINTS = 2.0 ** -np.arange(2, 14), 100


def around_peaks(
    relations: Sequence[Relation], sample: Sample, rng: np.random.Generator
) -> Iterator[Sample]:
    """Cubes of points that close in on each peak, weighted by their share of a uniform sample."""
    extent = relations[0].region.extent
    for depth in bump_depths(relation.residual for relation in relations):
        columns = [extent.axes.index(axis) for axis in depth.axes]
        if len(columns) < 2 or (peak := _lowest(depth, extent, sample)) is None:
            continue
        for width in _WIDTHS:
            points, _, normals = sample.take(rng.integers(len(sample.weights), size=_CUBE_POINTS))
            # A point stays on its face, and at its instant.
            free = np.zeros(points.shape, bool)
            free[:, columns] = np.ptp(sample.points[:, columns], axis=0) > 0
            if normals is not None:
                free[:, extent.has_time :] &= normals == 0
            offsets = (
                width * (extent.box.upper - extent.box.lower) * (rng.random(points.shape) - 0.5)
            )
            points = np.where(free, peak + offsets, points)
            weights = sample.weights.sum() / _CUBE_POINTS * width ** free.sum(axis=1)
            yield Sample(points, weights, normals).take(extent.contains(points) & free.any(axis=1))


def _lowest(depth: Node, extent: Extent, sample: Sample) -> Host | None:
    """Where in the domain's box a depth is least, if its bump is narrow."""
    program, lower, sizes = Program([depth]), extent.box.lower, extent.box.upper - extent.box.lower

    def at(points: Host, normals: Host | None) -> Host:
        return np.asarray(stack(program(by_axis(points, extent.has_time), normals), len(points))[0])

    values = at(sample.points, sample.normals)
    if not np.nanmedian(values) - np.nanmin(values) > _NARROW:
        return None
    from scipy.optimize import minimize

    best = sample.take(np.nanargmin(values, keepdims=True))
    found = minimize(
        lambda unit: at(lower + sizes * unit[None], best.normals)[0],
        (best.points[0] - lower) / sizes,
        bounds=[(0, 1)] * len(lower),
    )
    return np.asarray(lower + sizes * found.x)
