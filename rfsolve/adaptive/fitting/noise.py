"""The noise of the observations, and the standard errors that it causes."""

from __future__ import annotations

import numpy as np

from rfsolve.adaptive.newton import Fit
from rfsolve.adaptive.setup import Setup
from rfsolve.adaptive.system import System
from rfsolve.arrays import Host
from rfsolve.problem.observations import Measurement, Observation
from rfsolve.problem.rows import Relation
from rfsolve.problem.unknowns import Parameter

# Until there is a misfit to go by, the noise is this fraction of the spread of the values.
_FIRST_GUESS = 1e-2
# An estimate is kept unless a new one differs by this factor, and is renewed so many times at most.
_SETTLED, _MOST_UPDATES = 1.05, 8
# Random vectors that count the degrees of freedom left in more observations than this.
_PROBES = 48


class Noise:
    """The standard deviation of each set of observations that states none."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._updates = setup, 0
        self._measurements = setup.problem.measurements
        sources = dict.fromkeys(m.source for m in self._measurements if m.noise is None)
        self._spreads = {
            source: float(source.values.std() or np.abs(source.values).max() or 1.0)
            for source in sources
        }
        self._levels = {source: _FIRST_GUESS * spread for source, spread in self._spreads.items()}

    def precisions(self) -> dict[Relation, float]:
        """The factors that make the rows' squares add up to chi-squared and twice the energy."""
        precisions = dict.fromkeys(self._setup.penalties, 1.0)
        precisions.update((m, 1 / self._levels.get(m.source, 1.0)) for m in self._measurements)
        return precisions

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
        rivals = len({m.source for m in self._measurements}) + len(self._setup.penalties)
        if rivals < 2 or not self._levels or self._updates >= _MOST_UPDATES:
            return False
        # A misfit below the solver's own error is not the noise.
        least, estimates = max(tol, fit.predicted / 10), self._estimates(fit).items()
        levels = self._levels | {s: max(level, least * self._spreads[s]) for s, level in estimates}
        ratios = np.log([levels[source] / self._levels[source] for source in levels])
        if np.abs(ratios).max() < np.log(_SETTLED):
            return False
        self._levels, self._updates = levels, self._updates + 1
        return True

    def _estimates(self, fit: Fit) -> dict[Observation, float]:
        """Each level from the misfit, where the fit has left the data some freedom to miss."""
        system, found = fit.system, {}
        for source in self._levels:
            own = (m for m in self._measurements if m.source is source)
            rows = np.concatenate([_rows(system, measurement) for measurement in own])
            if (freedom := _freedom(system, rows)) > 0.5:
                misfits = fit.step.residuals[rows] / system.weights[rows]
                found[source] = float(np.sqrt((misfits**2).sum() / freedom))
        return found

    def standard_errors(self, fit: Fit) -> dict[str, float]:
        """Each Parameter's, by name. A regulariser counts as a prior."""
        system, levels = fit.system, self._estimates(fit)
        if len(levels) < len(self._levels):
            return {}
        variances = np.zeros(len(self._setup.fields))
        for relation, weight in system.slab.objective.items():
            level = levels.get(relation.source, 1.0) if isinstance(relation, Measurement) else 1.0
            influence = system.influence[_rows(system, relation)].sum(axis=0)
            variances += (weight * level) ** 2 * influence
        pairs = zip(self._setup.problem.unknowns, np.sqrt(variances).tolist(), strict=True)
        return {unknown.name: error for unknown, error in pairs if isinstance(unknown, Parameter)}


def _rows(system: System, relation: Relation) -> Host:
    return np.flatnonzero(system.row_relations == system.relations.index(relation))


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
