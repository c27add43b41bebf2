"""Finding the narrow bumps of a formula.

A bump is narrow, but its argument is smooth, so zooming in on the argument finds any width.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from rfsolve.arrays import Host
from rfsolve.geometry.partition import Wall, Window
from rfsolve.geometry.placement import Collocation, Sample
from rfsolve.geometry.regions import Region
from rfsolve.geometry.sweep import MOST_SWEPT_DIMENSIONS
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import NORMAL, UNKNOWN, Node
from rfsolve.symbolic.program import Program, by_axis, stack

AUDIT_POINTS = 40_000
"""Those at which data with no formula are sampled."""
SURPRISE = 30.0
"""A sample so many times further from a fit than any of its nodes are marks something missed."""
NOISE = 1e-7
"""Below this fraction of the data's size, that is only the fit's own noise."""

_SCAN_POINTS, _ZOOM_POINTS, _MOST_ZOOMS = 1500, 600, 14
# A bump's argument changes by about this much over its width.
_BUMP_RANGE = 3.0
# A lower power makes no bump that the first cell misses.
_HIGH_POWER = 20
# Distances, as fractions of the domain, at which a bump's edge is sought.
_REACHES = 1.2 ** np.arange(-110, 1)
# A bump that falls like a Gaussian, or like an exponential, is nil beyond so many times its box.
_SKIRT = 12.0
# So many bumps of one formula are sought, down to this much below the depth of the highest.
_MOST_PEAKS, _NEGLIGIBLE = 64, 35.0
_SATURATING = frozenset({"cosh", "tanh", "erf", "erfc", "expit", "arctan"})


def scan(region: Region, window: Window, count: int = _SCAN_POINTS) -> Sample:
    """About so many points, spread over a window of a region."""
    axes = region.extent.axes
    return region.nodes(
        Collocation(dict.fromkeys(axes, round(count ** (1 / len(axes)))), 0.07), window
    )


def bump_depths(graphs: Iterable[Node]) -> list[Node]:
    """Functions that are least at the data's bumps, and rise by about 1 over their width."""
    depths = []
    for node in nodes.walk(graphs):
        argument = node.args[-1 if node.op is np.divide else 0] if node.args else node
        if not node.args or not argument.axes or argument.traits & UNKNOWN:
            continue
        constant = node.op is np.power and node.args[1].op == "constant"
        exponent = node.args[1].payload.real if constant else -1 if node.op is np.divide else 0
        if node.op is np.exp:
            depths.append(-nodes.call(np.real, argument))
        elif node.op.__name__ in _SATURATING:
            depths.append(nodes.call(np.absolute, argument))
        elif not 0 <= exponent < _HIGH_POWER:
            depths.append(-exponent * nodes.call(np.log, nodes.call(np.absolute, argument)))
    return list(dict.fromkeys(depths))


def may_be_narrow(depth: Node, window: Window, has_time: bool = False) -> bool:
    """Whether a depth varies enough in a box for a scan, which is slow on level sets."""
    shape = _SCAN_POINTS, len(window.lower)
    points = np.random.default_rng(0).uniform(window.lower, window.upper, shape)
    return not np.ptp(Program([depth])(by_axis(points, has_time))[0]) < _BUMP_RANGE


def peaks_of(region: Region, whole: Window, first: Sample, depth: Node) -> Iterator[Sample]:
    """The points where a depth is least, but not those of wide bumps or of singularities.

    A ridge is given one point, from which refinement follows it.
    """
    program, timed = Program([depth]), region.extent.has_time

    def depths(sample: Sample) -> Host:
        values = stack(program(by_axis(sample.points, timed), sample.normals), len(sample.weights))
        return np.where(np.isnan(values[0]), np.inf, values[0])

    def zoomed(center: Host) -> Sample | None:
        window, count = whole, _SCAN_POINTS
        for _ in range(_MOST_ZOOMS):
            reach = (window.upper - window.lower) * _reach(count, len(center))
            window = Window(
                np.maximum(center - reach, whole.lower), np.minimum(center + reach, whole.upper)
            )
            sample, count = scan(region, window, _ZOOM_POINTS), _ZOOM_POINTS
            if not np.isfinite(values := depths(sample)).any():
                break
            best = int(values.argmin())
            if _is_wide(values):
                return sample.take(slice(best, best + 1))
            center = sample.points[best]
        return None

    values = depths(first)
    if not np.isfinite(values).any() or _is_wide(values):
        return
    if not (peak := zoomed(first.points[values.argmin()])):
        return
    yield peak
    if depth.traits & NORMAL or not _is_isolated(region, whole, peak.points[0], depth):
        return
    boxes, limit = [box_of(region, whole, peak.points[0], depth)], depths(peak)[0] + _NEGLIGIBLE
    for start in _valleys(first.points / (whole.upper - whole.lower), values, region, depth)[1:]:
        if (peak := zoomed(first.points[start])) and depths(peak)[0] < limit:
            point = peak.points[0]
            is_known = any(((box.lower <= point) & (point <= box.upper)).all() for box in boxes)
            if not is_known and _is_isolated(region, whole, point, depth):
                boxes.append(box_of(region, whole, point, depth))
                yield peak


def _reach(count: int, dimension: int) -> float:
    """A few spacings of so many points, as a fraction of their window."""
    return float(min(2.5 / count ** (1 / dimension), 0.3))


def _is_wide(depths: Host) -> bool:
    return bool(np.mean(depths <= depths.min() + _BUMP_RANGE) > 0.1)


def _valleys(points: Host, depths: Host, region: Region, depth: Node) -> Host:
    """The points of a scan, in units of its window, with no lower one nearby; lowest first."""
    order, reach = np.argsort(depths), _reach(_SCAN_POINTS, points.shape[1])
    is_near = np.tri(len(order), k=-1, dtype=bool)
    for column, axis in enumerate(region.extent.axes):
        if axis in depth.axes:
            along = points[order, column].astype(np.float32)
            is_near &= np.abs(along[:, None] - along) < reach
    return order[~is_near.any(axis=1)][:_MOST_PEAKS]


def _is_isolated(region: Region, whole: Window, peak: Host, depth: Node) -> bool:
    """Whether a bump ends in every direction in which its depth varies."""
    box, axes = box_of(region, whole, peak, depth), region.extent.axes
    steps = np.random.default_rng(0).normal(size=(_ZOOM_POINTS, len(peak)))
    steps *= [axis in depth.axes for axis in axes]
    steps *= (box.upper - box.lower) / np.linalg.norm(steps, axis=1, keepdims=True)
    points = np.vstack([peak, peak + steps])
    values = stack(Program([depth])(by_axis(points, region.extent.has_time)), len(points))[0]
    return not (values[1:] < values[0] + _BUMP_RANGE / 2).any()


def box_of(region: Region, whole: Window, peak: Host, depth: Node) -> Window:
    """The box that a bump fills along the axes through its peak."""
    sizes, program = whole.upper - whole.lower, Program([depth])
    steps = np.diag(sizes)[:, None] * np.append(0.0, _REACHES)[:, None]
    points = (peak + np.array([-steps, steps])).reshape(-1, len(peak))
    values = stack(program(by_axis(points, region.extent.has_time)), len(points))
    rises = values.reshape(2, len(peak), -1) - values[0, 0]
    has_ended = rises[..., 1:] > _BUMP_RANGE
    has_ended[..., -1] = True
    below, above = sizes * _REACHES[has_ended.argmax(axis=2)]
    return Window(peak - below, peak + above)


def around_bumps(graphs: Iterable[Node], region: Region, windows: Sequence[Window]) -> list[Window]:
    """Windows for an integral, cut so that each narrow bump fills one and cannot be overlooked."""
    solid, found = region.extent.solid, list(windows)
    depths = [depth for depth in bump_depths(graphs) if not depth.traits & NORMAL]
    if not depths or not found or not solid or solid.dimension > MOST_SWEPT_DIMENSIONS:
        return found
    whole = Window(np.min([w.lower for w in found], 0), np.max([w.upper for w in found], 0))
    first = scan(region, whole)
    for depth in depths:
        for peak in peaks_of(region, whole, first, depth):
            center, box = peak.points[0], box_of(region, whole, peak.points[0], depth)
            skirt = Window(*(center + _SKIRT * (end - center) for end in (box.lower, box.upper)))
            found = [part for window in found for part in _parts(window, skirt)]
    return found


def _parts(window: Window, box: Window) -> Iterator[Window]:
    """A window in parts, of which one is all that it has in a box."""
    if (window.lower <= box.upper).all() and (box.lower <= window.upper).all():
        for column in range(len(box.lower)):
            if window.lower[column] < box.lower[column] < window.upper[column]:
                outside, window = window.halves(Wall(column, float(box.lower[column])))
                yield outside
            if window.lower[column] < box.upper[column] < window.upper[column]:
                window, outside = window.halves(Wall(column, float(box.upper[column])))
                yield outside
    yield window
