"""Finding features of the data that are too narrow for a cell's own points to see."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from rfsolve.adapt.collocation.estimate import Fit
from rfsolve.budget import Stuck
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.discrete.collocation.system import CollocationSystem
from rfsolve.geometry.partition import Window
from rfsolve.geometry.placement import Random, Sample, concatenate
from rfsolve.geometry.regions import Region
from rfsolve.problem.bumps import box_of, bump_depths, peaks_of, scan
from rfsolve.problem.rows import Relation
from rfsolve.symbolic import nodes
from rfsolve.symbolic.calculus import HostFunction
from rfsolve.symbolic.nodes import NORMAL, Node

# Points in an audit of the residual where the data are opaque.
_AUDIT_POINTS = 40_000
# An audited residual so many times the greatest collocated one marks something missed.
_SURPRISE = 30.0
_MOST_SURPRISES = 8
# The residual of a unit row that is only noise, beside the fields' size.
_ROUND_OFF = 1e-13
# The share of the tolerance for the rules of integrals.
_QUADRATURE_SHARE = 0.1
_MOST_OVERSAMPLING = 16


def peaks(relations: list[Relation], window: Window) -> Iterator[tuple[Region, Sample, Node]]:
    """Scan the data for NaN, and find the peak of each narrow bump, with the graph of its depth."""
    for region in dict.fromkeys(relation.region for relation in relations):
        own = [relation for relation in relations if relation.region is region]
        first = scan(region, window)
        if not len(first.weights):
            continue
        for relation in own:
            relation.at(first)
        for depth in bump_depths(relation.residual for relation in own):
            for peak in peaks_of(region, window, first, depth):
                yield region, peak, depth


def with_peaks(space: FeatureSpace) -> FeatureSpace:
    """A space with a point on each narrow bump of the data."""
    form = space.form
    found = list(peaks([*form.stated, *form.totals], form.window))
    bumps = [
        box_of(region, form.window, peak.points[0], depth)
        for region, peak, depth in found
        if not depth.traits & NORMAL and (region is form.interior or form.totals)
    ]
    return _with_points(replace(space, bumps=bumps), ((region, peak) for region, peak, _ in found))


def _with_points(space: FeatureSpace, more: Iterable[tuple[Region, Sample]]) -> FeatureSpace:
    for region, sample in more:
        if len(sample.weights):
            every = [sample._replace(weights=0 * sample.weights), space.extra_points.get(region)]
            joined = concatenate([s for s in every if s], len(space.form.window.lower))
            space = replace(space, extra_points={**space.extra_points, region: joined})
    return space


def audited(fit: Fit, tol: float) -> FeatureSpace:
    """A fit's space, with whatever more a look between its points shows it to need."""
    space = fit.space if fit.is_forced else _with_points(fit.space, _surprises(fit))
    if space is not fit.space or not _is_underintegrated(fit, tol):
        return space
    if space.oversampling >= _MOST_OVERSAMPLING:
        raise Stuck("an integral does not settle: its integrand is singular or very rough")
    return replace(space, oversampling=2 * space.oversampling)


def _surprises(fit: Fit) -> Iterator[tuple[Region, Sample]]:
    """The points, of many where the data are opaque, at which the residual is far greater."""
    system, weights = fit.system, fit.factors.weights
    for number, relation in enumerate(fit.form.relations):
        rows = np.flatnonzero(system.row_relations == number)
        if not len(rows) or not any(
            isinstance(n.op, HostFunction) for n in nodes.walk([relation.residual])
        ):
            continue
        sample = relation.region.nodes(Random(_AUDIT_POINTS, system.context.rng), fit.form.window)
        jets = fit.step.expansion.jets([jet.payload for jet in relation.jets], sample.points)
        residuals = np.abs(relation.at(sample).linearise(jets)[0])
        usual = np.abs(fit.step.residuals[rows] / weights[rows]).max()
        noise = _ROUND_OFF * fit.sizes.max() / weights[rows].min() / fit.space.scales.max()
        worst = np.argsort(residuals)[-_MOST_SURPRISES:]
        yield relation.region, sample.take(worst[residuals[worst] > _SURPRISE * usual + noise])


def _is_underintegrated(fit: Fit, tol: float) -> bool:
    """Whether taking a fit's integrals with more nodes would move it."""
    if not fit.form.totals:
        return False
    space, weights = fit.space, fit.factors.weights
    finer = CollocationSystem(
        replace(space, oversampling=2 * space.oversampling), fit.system.context
    )
    usual, better = (
        system.totals(system.linearise(jets).residuals)
        for system, jets in ((fit.system, fit.step.jets), (finer, finer.sample(fit.step.expansion)))
    )
    rows = slice(len(weights) - len(usual), len(weights))
    changes = np.abs(better - usual) * weights[rows]
    moves = changes @ np.sqrt(fit.factors.adjoint_weights[rows]) / fit.sizes
    return bool(moves.max() > _QUADRATURE_SHARE * tol)
