"""Finding features of the data that are too narrow for a cell's own points to see."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from rfsolve.adapt.collocation.estimate import Fit
from rfsolve.adapt.collocation.grading import graded_to
from rfsolve.budget import Stuck
from rfsolve.discrete.collocation.form import StrongForm
from rfsolve.discrete.collocation.partition import Partition
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.discrete.collocation.system import CollocationSystem
from rfsolve.geometry.partition import leaves
from rfsolve.geometry.placement import Sample, concatenate
from rfsolve.geometry.regions import Region
from rfsolve.problem.narrow.opaque import SURPRISE, dense_sample, functions_in
from rfsolve.problem.narrow.search import Lookout, narrow_data
from rfsolve.problem.rows import require_finite

_MOST_SURPRISES = 8
# The residual of a unit row that is only noise, beside the fields' size.
_ROUND_OFF = 1e-13
# The share of the tolerance for the rules of integrals.
_QUADRATURE_SHARE = 0.1
_MOST_OVERSAMPLING = 16


def graded_to_data(form: StrongForm, mesh: Partition) -> Partition:
    """A mesh with no cell too wide for a narrow feature of the data, which must be finite."""
    require_finite(relations := [*form.stated, *form.totals], form.window)
    return graded_to(
        form, mesh, narrow_data(((r.region, r.residual) for r in relations), form.window)
    )


def graded_to_unknowns(fit: Fit, tol: float) -> Partition | None:
    """A finer mesh, if a fit passes within a cell through something narrow in the unknowns."""
    form, functions, mesh = fit.form, fit.step.expansion, fit.space.mesh
    lookout = Lookout(
        (r.region, r.residual) for r in [*form.stated, *form.totals] if not r.is_linear
    )
    if not (found := lookout and lookout.missed(functions.windows(), functions.jets, tol)):
        return None
    finer = graded_to(form, mesh, found)
    return finer if len([*leaves(finer)]) > len([*leaves(mesh)]) else None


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
        if not len(rows) or not functions_in([relation.residual]):
            continue
        sample = dense_sample(relation.region, system.context.rng)
        jets = fit.step.expansion.jets([jet.payload for jet in relation.jets], sample.points)
        residuals = np.abs(relation.at(sample).linearise(jets)[0])
        usual = np.abs(fit.step.residuals[rows] / weights[rows]).max()
        noise = _ROUND_OFF * fit.sizes.max() / weights[rows].min() / fit.space.scales.max()
        worst = np.argsort(residuals)[-_MOST_SURPRISES:]
        yield relation.region, sample.take(worst[residuals[worst] > SURPRISE * usual + noise])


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
