"""Past three dimensions, where boxes are too many: one descent by bounds to each term's extreme."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.geometry.placement import Sample
from rfsolve.geometry.regions import Region
from rfsolve.geometry.solids import Membership
from rfsolve.geometry.surfaces import Sphere
from rfsolve.problem.narrow.bisection import EXCESS
from rfsolve.problem.narrow.terms import terms_of
from rfsolve.problem.narrow.views import Boxes, View, is_searchable
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import Node

# Each level halves every axis. Where the halves tie, so many ways to choose are tried.
_LEVELS, _TRIALS = 45, 32
# A descent ends on a point that has all but this share of the height that the bounds allow.
_REACHED = 0.1
# A sample is shrunk towards a summit by these factors, with so many points at each.
_SCALES, _POINTS = 2.0 ** -np.arange(1, 40, 0.5), 24
# A feature that is thinner than this share of the domain may be a whole sheet.
_THIN = 0.05


def near_summits(
    graphs: Sequence[Node], region: Region, sample: Sample, rng: np.random.Generator
) -> Iterator[Sample]:
    """Copies of a uniform sample that close in on each, weighted by what they may stand for."""
    for term in terms_of(graphs, region.extent, of_unknowns=False):
        if term.node.op is np.where:
            continue
        view, some = (
            View([term.node], region),
            sample.take(rng.integers(len(sample.weights), size=_POINTS)),
        )
        some = some._replace(weights=np.full(_POINTS, sample.weights.sum() / _POINTS))
        for summit in _summits(term.node, region, some.points, rng):
            yield from _closing_in(view, region, some, summit)


def _summits(graph: Node, region: Region, points: Host, rng: np.random.Generator) -> Iterator[Host]:
    if isinstance(graph.op, Membership):
        for part in graph.op.solid.primitives():
            yield np.append(points[0, : region.extent.has_time], (part.lower + part.upper) / 2)
    elif is_searchable(margin := _margin(graph), region):
        # A sample may be at one instant, or on one face.
        box, is_flat = region.extent.box, np.ptp(points, axis=0) == 0
        whole = Boxes(*(np.where(is_flat, points[:1], end) for end in (box.lower, box.upper)))
        for sign in 1, -1:
            view = View([sign * margin], region)
            (values,), highest = view.at(points), view.bounds(whole)[1].item()
            low, middle, high = np.quantile(values, [1 / 8, 1 / 2, 7 / 8])
            is_unseen = (
                middle < 0 < highest
                if margin is not graph
                else highest - middle > EXCESS * (high - low)
            )
            if is_unseen:
                yield _descent(view, whole, middle, rng)


def _margin(test: Node) -> Node:
    """For a test, a function that is positive where it holds; and any other graph as it is."""
    if test.op in nodes.COMPARISONS:
        a, b = test.args
        return b - a if test.op in (np.less, np.less_equal) else a - b
    if test.op is np.logical_not:
        return -_margin(test.args[0])
    if test.op is np.logical_and or test.op is np.logical_or:
        return nodes.call(
            np.minimum if test.op is np.logical_and else np.maximum, *map(_margin, test.args)
        )
    return test - 0.5 if isinstance(test.op, Membership) else test


def _descent(view: View, box: Boxes, usual: float, rng: np.random.Generator) -> Host:
    axes = np.eye(len(view.varies))[view.varies]
    for _ in range(_LEVELS):
        halves = box.parts(np.vstack([0 * axes, axes / 2]), np.vstack([1 - axes / 2, 1 + 0 * axes]))
        below, above = np.nan_to_num(view.bounds(halves)[1], nan=-np.inf).reshape(2, -1)
        is_above = np.where(below == above, rng.random((_TRIALS, len(axes))) < 0.5, above > below)
        trials = box.parts(is_above @ axes / 2, 1 - ~is_above @ axes / 2)
        (highest,), (values,) = view.bounds(trials)[1], view.at((trials.lower + trials.upper) / 2)
        box = trials.take(best := np.lexsort(np.nan_to_num([values, highest], nan=-np.inf))[-1:])
        if (values - usual >= (1 - _REACHED) * (highest - usual))[best]:
            break
    return np.asarray((box.lower + box.upper)[0] / 2)


def _closing_in(view: View, region: Region, sample: Sample, summit: Host) -> Iterator[Sample]:
    (points, weights, normals), first = sample, region.extent.has_time
    is_free = np.tile(view.varies & (np.ptp(points, axis=0) > 0), (len(points), 1))
    if normals is not None:
        is_free[:, first:] &= np.abs(normals) < 1
    moved = np.where(is_free, summit + _SCALES[:, None, None] * (points - summit), points)
    values = view.at(np.vstack([summit, points, *moved]))[0]
    gaps = np.median(np.abs(values[1:] - values[0]).reshape(-1, len(points)), axis=1)
    # From here on, most of the points are on the feature.
    last, count = int((gaps[1:] < gaps[0] / 2 + UNDERFLOW).argmax()), is_free.sum(axis=1)
    for rank, (scale, own) in enumerate(zip(_SCALES[: last + 3], moved, strict=False)):
        is_sheet = (rank == last) & (scale * count < _THIN)
        yield _held(
            region, Sample(own, weights * np.where(is_sheet, scale * count, scale**count), normals)
        )


def _held(region: Region, sample: Sample) -> Sample:
    """The points that are in a region, once those from a sphere are back on it."""
    (points, weights, normals), extent = sample, region.extent
    assert extent.solid is not None
    if normals is not None:
        space, is_curved = points[:, extent.has_time :], np.abs(normals).max(axis=1) < 1
        for face in (face for face in extent.solid.surfaces if isinstance(face, Sphere)):
            space[is_curved] = face.center + face.radius * face.normals(space[is_curved])
        normals = extent.normals(points) if is_curved.any() else normals
    is_held = extent.contains(points) & (normals is None or np.isfinite(normals).all(axis=1))
    is_held &= np.any(
        [patch.passes(points, normals, extent.has_time) for patch in region.patches], axis=0
    )
    return Sample(points, weights, normals).take(is_held)
