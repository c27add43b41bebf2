"""The noise of the observations, and the standard errors that it causes."""

from __future__ import annotations

from functools import partial

import numpy as np

from rfsolve.adaptive.newton import Fit
from rfsolve.adaptive.setup import Setup
from rfsolve.adaptive.system import System
from rfsolve.arrays import Host
from rfsolve.problem.noise import NoiseLevels
from rfsolve.problem.observations import Measurement
from rfsolve.problem.rows import Relation
from rfsolve.problem.unknowns import Parameter

# Random vectors that count the degrees of freedom left in more observations than this.
_PROBES = 48


class Noise:
    """The noise of the observations, as least squares weighs and estimates it."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._measurements = setup, setup.problem.measurements
        self._levels = NoiseLevels(setup.problem)

    def precisions(self) -> dict[Relation, float]:
        """The factors that make the rows' squares add up to chi-squared and twice the energy."""
        return self._levels.precisions()

    def size(self, system: System, factors: Host) -> float:
        """The norm of all the measurements' rows, at those precisions."""
        squares, magnitudes = 0.0, system.elements[0].magnitudes()
        for measurement, precision in self.precisions().items():
            if isinstance(measurement, Measurement):
                norms = magnitudes @ np.abs(factors[:, _rows(system, measurement)])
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
        variances = np.zeros(len(self._setup.fields))
        for relation, weight in system.slab.objective.items():
            influence = system.influence[_rows(system, relation)].sum(axis=0)
            variances += (weight * levels[relation]) ** 2 * influence
        pairs = zip(self._setup.problem.unknowns, np.sqrt(variances).tolist(), strict=True)
        return {unknown.name: error for unknown, error in pairs if isinstance(unknown, Parameter)}


def _rows(system: System, relation: Relation) -> Host:
    return np.flatnonzero(system.row_relations == system.relations.index(relation))


def _scatter(fit: Fit, measurements: list[Measurement]) -> tuple[float, float]:
    system = fit.system
    rows = np.concatenate([_rows(system, measurement) for measurement in measurements])
    misfits = fit.step.residuals[rows] / system.weights[rows]
    return float(misfits @ misfits), _freedom(system, rows)


def _freedom(system: System, rows: Host) -> float:
    """The expected sum of squared misfits in some rows, were there unit noise in them."""
    count, backend = len(rows), system.setup.backend
    probes = np.eye(count)
    if count > _PROBES:
        probes = system.setup.rng.choice([-1.0, 1.0], (count, _PROBES)) / np.sqrt(_PROBES)
    targets = np.zeros((len(system.weights), probes.shape[1]))
    targets[rows] = probes
    coefficients, _ = system.solve(backend.asarray(targets))
    pairs = zip(system.elements, coefficients, strict=True)
    fitted = np.vstack([backend.to_host(element.fitted(own)) for element, own in pairs])
    return float(((probes - fitted[rows]) ** 2).sum())
