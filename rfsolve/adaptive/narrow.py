"""Finding features of the data that are too narrow for a cell's own points to see."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rfsolve.adaptive.newton import Fit
from rfsolve.adaptive.setup import Slab
from rfsolve.arrays import Host
from rfsolve.geometry.partition import Window
from rfsolve.geometry.placement import Collocation, Random, Sample, concatenate
from rfsolve.geometry.regions import Region
from rfsolve.problem.rows import Relation
from rfsolve.symbolic import nodes
from rfsolve.symbolic.calculus import HostFunction
from rfsolve.symbolic.nodes import NORMAL, UNKNOWN, Node
from rfsolve.symbolic.program import Program, by_axis, stack

# Points in a scan of formulas, and in an audit of the residual where the data are opaque.
_SCAN_POINTS, _AUDIT_POINTS = 1500, 40_000
_ZOOM_POINTS, _MOST_ZOOMS = 600, 14
# A bump's argument changes by about this much over its width.
_BUMP_RANGE = 3.0
# A lower power makes no bump that the first cell misses.
_HIGH_POWER = 20
# Distances, as fractions of the domain, at which a bump's edge is sought.
_REACHES = 1.2 ** np.arange(-110, 1)
# An audited residual so many times the greatest collocated one marks something missed.
_SURPRISE = 30.0
_SATURATING = frozenset({"cosh", "tanh", "erf", "erfc", "expit", "arctan"})


def post_sentinels(slab: Slab) -> None:
    """Scan the data for NaN, and put a point on the peak of each narrow bump in their formulas.

    A bump is narrow, but its argument is smooth, so zooming in on the argument finds any width.
    """
    stated = [*(r for r in slab.relations if r in slab.setup.relations), *slab.totals]
    for region in dict.fromkeys(relation.region for relation in stated):
        relations = [relation for relation in stated if relation.region is region]
        scan = _scan(region, slab.window, _SCAN_POINTS)
        if not len(scan.weights):
            continue
        for relation in relations:
            relation.at(scan)
        for depth in bump_depths(relations):
            if peak := _zoom(region, slab.window, scan, depth):
                _post(slab, region, [peak])
                if not depth.traits & NORMAL and (region is slab.setup.interior or slab.totals):
                    slab.bumps.append(_extent(slab, peak.points[0], depth))


def _post(slab: Slab, region: Region, samples: list[Sample]) -> None:
    posted = [s._replace(weights=0 * s.weights) for s in samples if len(s.weights)]
    if posted:
        posted += [slab.sentinels[region]] if region in slab.sentinels else []
        slab.sentinels[region] = concatenate(posted, len(slab.window.lower))


def _scan(region: Region, window: Window, count: int) -> Sample:
    axes = region.extent.axes
    return region.nodes(
        Collocation(dict.fromkeys(axes, round(count ** (1 / len(axes)))), 0.07), window
    )


def bump_depths(relations: Sequence[Relation]) -> list[Node]:
    """Functions that are least at the data's bumps, and rise by about 1 over their width."""
    depths = []
    for node in nodes.walk(relation.residual for relation in relations):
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


def _zoom(region: Region, whole: Window, scan: Sample, depth: Node) -> Sample | None:
    """The point where a depth is least; none if the bump is wide, or is a singularity."""
    program, window, sample, count = Program([depth]), whole, scan, _SCAN_POINTS
    for zoom in range(_MOST_ZOOMS):
        values = stack(
            program(by_axis(sample.points, region.extent.has_time), sample.normals),
            len(sample.weights),
        )[0]
        if not np.isfinite(values).any():
            break
        best = int(np.nanargmin(values))
        if np.mean(values <= values[best] + _BUMP_RANGE) > 0.1:
            return sample.take(slice(best, best + 1)) if zoom else None
        center = sample.points[best]
        reach = (window.upper - window.lower) * min(2.5 / count ** (1 / len(center)), 0.3)
        window = Window(
            np.maximum(center - reach, whole.lower), np.minimum(center + reach, whole.upper)
        )
        sample, count = _scan(region, window, _ZOOM_POINTS), _ZOOM_POINTS
    return None


def _extent(slab: Slab, peak: Host, depth: Node) -> Window:
    """The box that a bump fills along the axes through its peak."""
    sizes, program = slab.window.upper - slab.window.lower, Program([depth])
    steps = np.diag(sizes)[:, None] * np.append(0.0, _REACHES)[:, None]
    points = (peak + np.array([-steps, steps])).reshape(-1, len(peak))
    values = stack(program(by_axis(points, slab.setup.extent.has_time)), len(points))
    rises = values.reshape(2, len(peak), -1) - values[0, 0]
    has_ended = rises[..., 1:] > _BUMP_RANGE
    has_ended[..., -1] = True
    below, above = sizes * _REACHES[has_ended.argmax(axis=2)]
    return Window(peak - below, peak + above)


def missed_by(fit: Fit) -> bool:
    """Audit a fit's residual at many points where the data are opaque, and post the surprises."""
    system, slab, found = fit.system, fit.system.slab, False
    for number, relation in enumerate(slab.relations):
        rows = np.flatnonzero(system.row_relations == number)
        if not len(rows) or not any(
            isinstance(n.op, HostFunction) for n in nodes.walk([relation.residual])
        ):
            continue
        sample = relation.region.nodes(Random(_AUDIT_POINTS, slab.setup.rng), slab.window)
        jets = fit.step.expansion.jets([jet.payload for jet in relation.jets], sample.points)
        residuals = np.abs(relation.at(sample).linearise(jets)[0])
        usual = np.abs(fit.step.residuals[rows] / system.weights[rows]).max()
        noise = 1e-13 * fit.sizes.max() / system.weights[rows].min() / slab.scales.max()
        worst = np.argsort(residuals)[-8:]
        worst = worst[residuals[worst] > _SURPRISE * usual + noise]
        _post(slab, relation.region, [sample.take(worst)])
        found |= bool(len(worst))
    return found
