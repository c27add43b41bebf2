"""Finding features of the data that are too narrow for a cell's own points to see."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rfsolve.adaptive.layout import Layout
from rfsolve.adaptive.newton import Fit
from rfsolve.adaptive.setup import Slab
from rfsolve.budget import Stuck
from rfsolve.geometry.placement import Random, Sample, concatenate
from rfsolve.geometry.regions import Region
from rfsolve.problem.bumps import box_of, bump_depths, peak_of, scan
from rfsolve.symbolic import nodes
from rfsolve.symbolic.calculus import HostFunction
from rfsolve.symbolic.nodes import NORMAL

# Points in an audit of the residual where the data are opaque.
_AUDIT_POINTS = 40_000
# An audited residual so many times the greatest collocated one marks something missed.
_SURPRISE = 30.0
# The share of the tolerance for the rules of integrals, and how many times finer they may get.
_QUADRATURE_SHARE, _MOST_THOROUGH = 0.1, 16


def post_sentinels(slab: Slab) -> None:
    """Scan the data for NaN, and put a point on the peak of each narrow bump in their formulas."""
    stated = [*(r for r in slab.relations if r in slab.setup.relations), *slab.totals]
    for region in dict.fromkeys(relation.region for relation in stated):
        relations = [relation for relation in stated if relation.region is region]
        first = scan(region, slab.window)
        if not len(first.weights):
            continue
        for relation in relations:
            relation.at(first)
        for depth in bump_depths(relation.residual for relation in relations):
            if peak := peak_of(region, slab.window, first, depth):
                _post(slab, region, [peak])
                if not depth.traits & NORMAL and (region is slab.setup.interior or slab.totals):
                    slab.bumps.append(box_of(region, slab.window, peak.points[0], depth))


def _post(slab: Slab, region: Region, samples: list[Sample]) -> None:
    posted = [s._replace(weights=0 * s.weights) for s in samples if len(s.weights)]
    if posted:
        posted += [slab.sentinels[region]] if region in slab.sentinels else []
        slab.sentinels[region] = concatenate(posted, len(slab.window.lower))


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


def is_underintegrated(fit: Fit, tol: float) -> bool:
    """Take a fit's integrals with more nodes; if that would move it, use those from now on."""
    system, slab = fit.system, fit.system.slab
    if not slab.totals:
        return False
    finer = Layout(replace(slab, thoroughness=2 * slab.thoroughness), system.mesh)
    usual, better = (
        layout.totals(layout.linearise(jets).residuals)
        for layout, jets in ((system, fit.step.jets), (finer, finer.sample(fit.step.expansion)))
    )
    rows = slice(len(system.weights) - len(usual), len(system.weights))
    changes = np.abs(better - usual) * system.weights[rows]
    if (changes @ np.sqrt(system.influence[rows]) / fit.sizes).max() <= _QUADRATURE_SHARE * tol:
        return False
    if slab.thoroughness >= _MOST_THOROUGH:
        raise Stuck("an integral does not settle: its integrand is singular or very rough")
    slab.thoroughness *= 2
    return True
