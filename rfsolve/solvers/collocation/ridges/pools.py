"""Collocation points chosen from a large random pool, with more where the features are largest.

Along an oblique direction, uniform points crowd around the centre. A fit to those alone goes wild
in the tails, which then hold most of its error.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from rfsolve.arrays import Host
from rfsolve.geometry.partition import Window
from rfsolve.geometry.placement import Placement, Random, Sample, concatenate
from rfsolve.geometry.regions import Patch, Region

# Points in a pool at first: they reach four standard deviations along any direction.
POOL_POINTS = 16_000
# Batches of random points after which a thin region makes do with those that hit it.
_MOST_BATCHES = 40


class Pooled(Region):
    """A region whose nodes are those last chosen from its pools, one pool for each patch.

    ``counted`` is told of each pool as it is drawn.
    """

    def __init__(
        self, region: Region, rng: np.random.Generator, counted: Callable[[Sample], None]
    ) -> None:
        super().__init__(region.extent, region.patches, str(region))
        self._rng, self._counted = rng, counted
        self.pools = [self._drawn(patch) for patch in self.patches]
        self._chosen = self._join(self.pools)

    def nodes(self, placement: Placement, window: Window | None = None) -> Sample:
        # Only a periodic face is flat. There may be one for each axis, so they share the points.
        is_flat = window is not None and (window.lower == window.upper).any()
        step = 2 * len(self.extent.axes) if is_flat else 1
        return self._chosen.take(np.arange(0, len(self._chosen.weights), step))

    def choose(self, count: int, leverage: Callable[[Host], Host], pushes: Host) -> None:
        """Choose the nodes: half uniformly, and half in proportion to a function of the points.

        Each of the ``pushes`` moves one more, of no weight, into tails that the pools miss.
        """
        parts = [self._some(pool, count, leverage(pool.points)) for pool in self.pools]
        for patch, pool in zip(self.patches, self.pools, strict=True):
            if patch.points is None and len(pool.weights):
                origins = pool.take(self._rng.integers(len(pool.weights), size=len(pushes)))
                parts.append(_pushed(patch, origins, pushes))
        self._chosen = self._join(parts)

    def some(self, count: int) -> Sample:
        """About so many uniform points of each pool."""
        return self._join([self._some(p, count, np.ones(len(p.weights))) for p in self.pools])

    def fresh(self) -> Sample:
        """Points that no solve has seen. They join the pools, in case they reach further."""
        drawn = [self._drawn(patch) for patch in self.patches]
        for number, (patch, old, new) in enumerate(
            zip(self.patches, self.pools, drawn, strict=True)
        ):
            if patch.points is None and (total := len(old.weights) + len(new.weights)):
                parts = [s._replace(weights=s.weights * len(s.weights) / total) for s in (old, new)]
                self.pools[number] = self._join(parts)
        return self._join(drawn)

    def _drawn(self, patch: Patch) -> Sample:
        self._counted(pool := _scatter(patch, self._rng))
        return pool

    def _some(self, pool: Sample, count: int, leverage: Host) -> Sample:
        if len(pool.weights) <= count:
            return pool
        chances = np.minimum(1, count * (leverage / leverage.sum() + 1 / len(leverage)) / 2)
        # Even steps through the pool give every face of a box its share.
        steps = np.floor(np.cumsum(chances) + self._rng.random())
        taken = np.flatnonzero(np.diff(steps, prepend=0))
        return pool.take(taken)._replace(weights=pool.weights[taken] / chances[taken])

    def _join(self, samples: list[Sample]) -> Sample:
        return concatenate(samples, len(self.extent.axes))


def _scatter(patch: Patch, rng: np.random.Generator) -> Sample:
    """A pool of random points of a patch, or all of them if it is a few points."""
    box, count = patch.extent.box, POOL_POINTS
    batches = [patch.nodes(Random(count, rng), box)]
    while patch.points is None and len(batches) < _MOST_BATCHES:
        if 2 * sum(len(batch.weights) for batch in batches) >= count:
            break
        batches.append(patch.nodes(Random(count, rng), box))
    sample = concatenate(batches, len(box.lower))
    weights = sample.weights / len(batches)
    # The measure of a box in 100 dimensions need not fit in float64.
    is_sound = 1e-250 < weights.sum() < 1e250
    return sample._replace(weights=weights if is_sound else np.ones(len(weights)) / count)


def _pushed(patch: Patch, origins: Sample, pushes: Host) -> Sample:
    """Points moved in space, and brought back as into a box or a ball; those that then fit."""
    extent, first = patch.extent, int(patch.extent.has_time)
    lower, upper = extent.box.lower[first:], extent.box.upper[first:]
    center, half = (lower + upper) / 2, (upper - lower) / 2
    start = (origins.points[:, first:] - center) / half
    moved = start + pushes[:, first:]
    # What would pass a wall stops short of it, so that no point lands on an edge.
    boxed = np.where(np.abs(moved) < 1, moved, np.sign(moved) * (1 - 0.1 * np.abs(start)))
    if origins.normals is not None:
        boxed = np.where(origins.normals == 0, boxed, start)
    radii = [np.linalg.norm(positions, axis=1, keepdims=True) for positions in (start, moved)]
    is_boxed = extent.contains(np.hstack([origins.points[:, :first], center + half * boxed]))
    is_boxed &= (boxed != start).any(axis=1)
    space = center + half * np.where(is_boxed[:, None], boxed, moved * radii[0] / radii[1])
    points, normals = np.hstack([origins.points[:, :first], space]), origins.normals
    fits = extent.contains(points)
    if normals is not None and not is_boxed.all():
        normals = np.where(is_boxed[:, None], normals, extent.normals(points))
        fits &= np.isfinite(normals).all(axis=1)
    fits &= patch.passes(points, normals, extent.has_time)
    return Sample(points, np.zeros(len(points)), normals).take(fits)
