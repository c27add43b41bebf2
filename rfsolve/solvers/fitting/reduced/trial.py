"""The cost of some controls, and Gauss and Newton's model of it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse import csr_array, diags_array

from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.context import Context
from rfsolve.problem.noise import NoiseLevels
from rfsolve.problem.observations import Measurement
from rfsolve.problem.unknowns import Parameter
from rfsolve.solvers.fitting.readings import Readings
from rfsolve.solvers.fitting.reduced.controls import Controls
from rfsolve.solvers.fitting.reduced.forward import Forward

# A condition's rows weigh so many times the greatest column, and so are missed by its square.
_CONDITIONS = 1e4
# This share of the diagonal keeps the Hessian definite through round-off.
_RIDGE = 1e-14
# A sketch has at least so many rows, and so many for each direction that the readings determine.
_LEAST_ROWS, _OVERSAMPLING = 48, 8.0
# It serves finer splines too, if those directions are less than this share of all.
_HELD = 0.25
# The data do not determine a change of a whole control that moves them by less than this.
_UNSEEN = 1e-7


@dataclass(frozen=True, eq=False)
class Trial:
    """Some coefficients and their solution. For a few numbers it is a point of Marquardt's."""

    controls: Controls
    readings: Readings
    noise: NoiseLevels
    context: Context
    numbers: Host
    forward: Forward
    is_geometric = False

    @cached_property
    def weights(self) -> Host:
        """The readings' precisions."""
        precisions = self.noise.precisions()
        pairs = self.readings.rows.items()
        return np.concatenate([np.full(len(rows), precisions[r]) for r, rows in pairs])

    @cached_property
    def _linearised(self) -> tuple[Host, list[Host]]:
        return self.readings.linearised(self.forward.functions)

    @property
    def factors(self) -> list[Host]:
        """The readings' Jacobian coefficients."""
        return self._linearised[1]

    @property
    def misses(self) -> Host:
        """The readings' weighted rows."""
        return np.asarray(self.weights * self._linearised[0])

    @cached_property
    def penalties(self) -> tuple[Host, csr_array]:
        """The regularisers' rows, and their Jacobian."""
        return self.controls.penalties(self.numbers)

    @cached_property
    def conditions(self) -> tuple[Host, csr_array]:
        """The same for the conditions on the controls."""
        return self.controls.conditions(self.numbers)

    @cached_property
    def misfits(self) -> Host:
        return np.append(self.misses, self.penalties[0])

    @cached_property
    def jacobian(self) -> Host:
        return np.vstack(
            [self.slopes(diags_array(1 + 0 * self.misses)), self.penalties[1].toarray()]
        )

    def slopes(self, mixtures: Host | csr_array) -> Host:
        """Those of some combinations of the misses."""
        weighted = csr_array(mixtures) @ diags_array(self.weights)
        return self.forward.slopes(self.readings, self.factors, weighted)

    @cached_property
    def pull(self) -> Host:
        """The gradient of half of chi-squared and of the energy."""
        values, slopes = self.penalties
        return np.asarray(self.slopes(self.misses[None])[0] + values @ slopes)

    @cached_property
    def signal(self) -> float:
        """About what the misses would change by, if each unknown did by its size."""
        magnitudes = self.readings.magnitudes(self.forward.sizes, self.factors)
        return float(np.linalg.norm(self.weights * magnitudes))

    @cached_property
    def scales(self) -> Host:
        slopes = np.linalg.norm(self.jacobian, axis=0)
        reach = self.signal + np.linalg.norm(self.misfits) + UNDERFLOW
        return np.asarray(np.maximum(1 / self.forward.sizes[self.controls.owners], slopes / reach))

    def change(self, step: Host) -> float:
        """A step's size, as ``tol`` measures the controls."""
        return float((self.controls.norms(step) / self.forward.sizes).max())

    def reach(self, step: Host) -> float:
        """The same beside their whole values, which says how far from linear it may be."""
        sizes = np.maximum(self.controls.norms(self.numbers), self.forward.sizes)
        return float((self.controls.norms(step) / sizes).max())

    def moved(self, step: Host) -> Self | None:
        self.context.budget.require()
        if not np.isfinite(step).all() or not (forward := self.forward.at(self.numbers + step)):
            return None
        trial = replace(self, numbers=self.numbers + step, forward=forward)
        return trial if np.isfinite(trial.misfits).all() else None


class Model:
    """The Hessian at a trial. With many readings and no tangents, that of a random sketch."""

    def __init__(self, trial: Trial, earlier: Model | None = None) -> None:
        self.trial = trial
        if earlier and earlier._suits(trial):
            self.is_exact = False
            self._slopes: Host = trial.controls.functionals(earlier.trial.controls, earlier._slopes)
        else:
            mixtures = _sketch(trial, earlier.directions if earlier else 0.0)
            self.is_exact, self._slopes = (
                mixtures.shape[0] == len(trial.misses),
                trial.slopes(mixtures),
            )
        trial.context.budget.require(2 * len(trial.numbers) ** 2)
        hessian, penalties = self._slopes.T @ self._slopes, trial.penalties[1]
        hessian += (penalties.T @ penalties).toarray()
        diagonal, conditions = np.einsum("ii->i", hessian), trial.conditions[1]
        self.stiffness = _CONDITIONS**2 * diagonal[conditions.indices].max(initial=0.0)
        """The conditions' weight in the cost."""
        hessian += self.stiffness * (conditions.T @ conditions).toarray()
        diagonal[:] = np.where(diagonal > 0, (1 + _RIDGE) * diagonal, 1.0)
        self._factors = cho_factor(hessian, overwrite_a=True, check_finite=False)

    def _suits(self, trial: Trial) -> bool:
        """Whether a sketch on coarser splines has all that the readings determine."""
        is_finer = trial.controls is not self.trial.controls
        return is_finer and not self.is_exact and self.directions < _HELD * len(self.trial.numbers)

    def solve(self, pulls: Host) -> Host:
        """The Hessian's inverse times some columns."""
        return np.asarray(cho_solve(self._factors, pulls, check_finite=False))

    def cost(self, trial: Trial) -> float:
        """Chi-squared and twice the energy, with the conditions."""
        return float(
            trial.misfits @ trial.misfits + self.stiffness * (trial.conditions[0] ** 2).sum()
        )

    def gradient(self, trial: Trial) -> Host:
        """That of half of it."""
        values, slopes = trial.conditions
        return np.asarray(trial.pull + self.stiffness * values @ slopes)

    @cached_property
    def _responses(self) -> Host:
        return self.solve(self._slopes.T)

    @cached_property
    def directions(self) -> float:
        """How many the readings determine, and not the regularisers."""
        return float((self._slopes.T * self._responses).sum())

    def scatter(self, measurements: list[Measurement]) -> tuple[float, float]:
        """The sum of some squared misfits, and what unit noise in those would make it."""
        trial = self.trial
        rows = np.concatenate([trial.readings.rows[measurement] for measurement in measurements])
        own = rows if self.is_exact else slice(None)
        misfits, hat = (
            (trial.misses / trial.weights)[rows],
            self._responses[:, own] @ self._slopes[own],
        )
        return float(misfits @ misfits), len(rows) - 2 * np.trace(hat) + (hat * hat.T).sum()

    def standard_errors(self) -> dict[str, float]:
        """Each Parameter's, by name. A regulariser counts as a prior."""
        trial, unknowns = self.trial, self.trial.controls.problem.unknowns
        numbers = [i for i, unknown in enumerate(unknowns) if isinstance(unknown, Parameter)]
        if not numbers or (levels := trial.noise.deviations(self.scatter)) is None:
            return {}
        deviations = trial.weights.copy()
        for relation, rows in trial.readings.rows.items():
            deviations[rows] *= levels[relation]
        found = {}
        for i in numbers:
            columns = self.solve(np.eye(len(trial.numbers))[:, trial.controls.owners == i])
            parts = deviations[:, None] * (self._slopes @ columns), trial.penalties[1] @ columns
            found[unknowns[i].name] = float(np.linalg.norm(np.vstack(parts)))
        return found

    @property
    def is_determined(self) -> bool:
        """Whether even the softest change of the controls moves a reading or a regulariser."""
        trial, change = self.trial, self.trial.context.rng.normal(size=len(self.trial.numbers))
        sizes = trial.forward.sizes[trial.controls.owners]
        for _ in range(3):
            change = self.solve(trial.controls.mass @ change / sizes**2)
            change /= trial.reach(change)
        rows = self._slopes @ change, trial.penalties[1] @ change
        return bool(np.linalg.norm(np.concatenate(rows)) > _UNSEEN * trial.signal)


def _sketch(trial: Trial, directions: float) -> csr_array:
    """Adds the readings with random signs into a few rows; or keeps each, if all are needed."""
    count, problem = len(trial.misses), trial.controls.problem
    sources = {measurement.source for measurement in problem.measurements}
    # Standard errors need every reading's slopes, and so does telling several noises apart.
    is_whole = (
        trial.forward.has_tangents
        or any(isinstance(unknown, Parameter) for unknown in problem.unknowns)
        or (len(sources) > 1 and any(source.noise is None for source in sources))
    )
    rows = count if is_whole else min(count, max(_LEAST_ROWS, int(_OVERSAMPLING * directions)))
    signs = np.ones(count) if rows == count else trial.context.rng.choice([-1.0, 1.0], count)
    return csr_array((signs, (np.arange(count) % rows, np.arange(count))))
