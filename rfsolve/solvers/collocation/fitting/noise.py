"""The noise of the observations, and the standard errors that it causes."""

from __future__ import annotations

from functools import partial

import numpy as np

from rfsolve.adapt.collocation.estimate import Fit
from rfsolve.arrays import Host
from rfsolve.discrete.collocation.factorization import QRFactorization
from rfsolve.discrete.collocation.system import CollocationSystem
from rfsolve.problem.noise import NoiseLevels
from rfsolve.problem.observations import Measurement
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.problem.unknowns import Parameter

# Random vectors that count the degrees of freedom left in more observations than this.
_PROBES = 48


class Noise:
    """The noise of the observations, as least squares weighs and estimates it."""

    def __init__(self, problem: Problem) -> None:
        self._levels = NoiseLevels(problem)

    def precisions(self) -> dict[Relation, float]:
        """The factors that make the rows' squares add up to chi-squared and twice the energy."""
        return self._levels.precisions()

    def size(self, system: CollocationSystem, coefficients: Host) -> float:
        """The norm of all the measurements' rows, at those precisions."""
        squares, magnitudes = 0.0, system.elements[0].magnitudes
        for measurement, precision in self.precisions().items():
            if isinstance(measurement, Measurement):
                norms = magnitudes @ np.abs(coefficients[:, _rows(system, measurement)])
                weights = 1.0 if measurement.noise is None else np.mean(measurement.noise**-2.0)
                squares += precision**2 * weights * (norms**2).sum()
        return float(np.sqrt(squares)) or 1.0

    def reweigh(self, fit: Fit, tol: float) -> bool:
        """Take the levels from a fit, if they weigh against anything, and say if they changed."""
        return self._levels.reweigh(partial(_scatter, fit), max(tol, fit.predicted / 10))

    def standard_errors(self, fit: Fit) -> dict[str, float]:
        """Each Parameter's, by name. A regulariser counts as a prior."""
        system, levels = fit.system, self._levels.deviations(partial(_scatter, fit))
        if levels is None:
            return {}
        variances = np.zeros(len(fit.form.fields))
        for relation, weight in system.form.objective.items():
            squares = fit.factors.adjoint_weights[_rows(system, relation)].sum(axis=0)
            variances += (weight * levels[relation]) ** 2 * squares
        pairs = zip(fit.form.problem.unknowns, np.sqrt(variances).tolist(), strict=True)
        return {unknown.name: error for unknown, error in pairs if isinstance(unknown, Parameter)}


def _rows(system: CollocationSystem, relation: Relation) -> Host:
    return np.flatnonzero(system.row_relations == system.relations.index(relation))


def _scatter(fit: Fit, measurements: list[Measurement]) -> tuple[float, float]:
    system = fit.system
    rows = np.concatenate([_rows(system, measurement) for measurement in measurements])
    misfits = fit.step.residuals[rows] / fit.factors.weights[rows]
    return float(misfits @ misfits), _freedom(fit.factors, rows)


def _freedom(factors: QRFactorization, rows: Host) -> float:
    """The expected sum of squared misfits in some rows, were there unit noise in them."""
    count, backend = len(rows), factors.system.context.backend
    probes = np.eye(count)
    if count > _PROBES:
        probes = factors.system.context.rng.choice([-1.0, 1.0], (count, _PROBES)) / np.sqrt(_PROBES)
    targets = np.zeros((len(factors.weights), probes.shape[1]))
    targets[rows] = probes
    coefficients, _ = factors.solve(backend.asarray(targets))
    pairs = zip(factors.cells, coefficients, strict=True)
    fitted = np.vstack([backend.to_host(cell.qr.times(own)) for cell, own in pairs])
    return float(((probes - fitted[rows]) ** 2).sum())
