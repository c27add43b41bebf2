"""What the misfit of observations and its slopes say of some values of the held numbers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Self

import numpy as np

from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.budget import Stalled
from rfsolve.errors import ProblemError
from rfsolve.problem.controls import are_linear
from rfsolve.problem.noise import NoiseLevels, greatest_squares
from rfsolve.problem.norms import TINY, ZERO_FIELD
from rfsolve.problem.observations import Measurement
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.problem.unknowns import Parameter
from rfsolve.solvers.fitting.marquardt import Quadratic

SAME = 0.3
"""Fits that are this near, in the unit of the scales, are in one valley."""
BETTER = 0.99
"""Another start wins if it leaves less than this of the cost."""
UNEXPLAINED = 0.1
"""A fit explains the data if it leaves less than this share of their variance."""
# Where no noise is stated, a misfit is plausible if it is this small.
_EXACT = 1e-4
# A number that has no effect is tried at a value that should change the readings by this much.
_NOTICEABLE = 1e-3
# The data do not determine a change of the whole answer that moves them by less than this.
_UNSEEN = 1e-7
# A number has a part in such a change if its share is above this.
_INVOLVED = 1e-2


def weights_of(noise: NoiseLevels, rows: Mapping[Relation, Host]) -> Host:
    """Each row's precision."""
    precisions = noise.precisions()
    return np.concatenate([np.full(len(own), precisions[r]) for r, own in rows.items()])


class Misfit(ABC):
    """A row for each measured value and for each prior, whose squares add up to the cost."""

    weights: Host
    is_geometric = False

    @property
    @abstractmethod
    def problem(self) -> Problem:
        """That which is fitted."""

    @property
    @abstractmethod
    def rows(self) -> Mapping[Relation, Host]:
        """Those of each measurement and prior."""

    @property
    @abstractmethod
    def numbers(self) -> Host:
        """The held ones."""

    @property
    @abstractmethod
    def misfits(self) -> Host:
        """The weighted rows."""

    @property
    @abstractmethod
    def jacobian(self) -> Host:
        """Misfits by held numbers."""

    @property
    @abstractmethod
    def owners(self) -> Host:
        """Each held number's unknown."""

    @property
    @abstractmethod
    def plain_sizes(self) -> Host:
        """The unknowns' sizes. Held numbers take no part in judging which fields are zero."""

    @property
    @abstractmethod
    def magnitudes(self) -> Host:
        """About what each misfit would change by, if each unknown did by its size."""

    @abstractmethod
    def norms(self, step: Host) -> Host:
        """Those of the unknowns' changes with a step of the held numbers."""

    @abstractmethod
    def moved(self, step: Host) -> Self | None:
        """The same after such a step, if the equations have a solution there."""

    @cached_property
    def effects(self) -> Host:
        """The relative change of the readings, for a unit change of each held number."""
        signal, misfit = np.linalg.norm(self.magnitudes), np.linalg.norm(self.misfits)
        signal = signal if signal > np.sqrt(TINY) * misfit else misfit
        return np.asarray(np.linalg.norm(self.jacobian, axis=0) / (signal + UNDERFLOW))

    @cached_property
    def sizes(self) -> Host:
        """What each unknown's error is relative to. A number with no effect at all is zero."""
        sizes, effects = self.plain_sizes.copy(), self.effects + TINY
        own = sizes[self.owners]
        sizes[self.owners] = np.where(own * effects > ZERO_FIELD, own, 1 / effects)
        return sizes

    @cached_property
    def scales(self) -> Host:
        """A change is large if it doubles a number, or the readings and their misfit."""
        reach = np.linalg.norm(self.magnitudes) + np.linalg.norm(self.misfits) + UNDERFLOW
        slopes = np.linalg.norm(self.jacobian, axis=0)
        return np.asarray(np.maximum(1 / self._doublings, slopes / reach))

    @property
    def _doublings(self) -> Host:
        """The changes that would double each number, or give it some effect."""
        return np.maximum(self.plain_sizes[self.owners], ZERO_FIELD / (self.effects + TINY))

    def change(self, step: Host) -> float:
        """A step's size as ``tol`` measures it."""
        return float((self.norms(step) / self.sizes).max())

    def scatter(self, measurements: list[Measurement]) -> tuple[float, float]:
        """The sum of some squared misfits, and what unit noise in those would make it."""
        rows = np.concatenate([self.rows[measurement] for measurement in measurements])
        misfits, fitted = self.misfits[rows] / self.weights[rows], self.model.left[rows]
        overlaps = fitted.T @ fitted
        return float(misfits @ misfits), len(rows) - 2 * np.trace(overlaps) + (overlaps**2).sum()

    @cached_property
    def model(self) -> Quadratic:
        """Gauss and Newton's, of the cost."""
        return Quadratic(self)

    def spread(self, model: Quadratic, deviations: Host) -> Host:
        """Each unknown's deviation, if the misfits had independent errors of these."""
        # A triangular factor has the covariance of the many readings in a few rows.
        independent = np.linalg.qr(deviations[:, None] * model.left, mode="r")
        squares = np.zeros(len(self.sizes))
        for step in independent @ model.inverse:
            squares += self.norms(step) ** 2
        return np.sqrt(squares)

    def standard_errors(self, noise: NoiseLevels) -> dict[str, float]:
        """Each Parameter's, by name. A regulariser counts as a prior."""
        if (levels := noise.deviations(self.scatter)) is None:
            return {}
        deviations = self.weights.copy()
        for relation, rows in self.rows.items():
            deviations[rows] *= levels[relation]
        errors = self.spread(self.model, deviations).tolist()
        pairs = zip(self.problem.unknowns, errors, strict=True)
        return {unknown.name: error for unknown, error in pairs if isinstance(unknown, Parameter)}

    @property
    def is_plausible(self) -> bool:
        """Whether it determines the numbers, and misses the data by no more than their noise."""
        return self.are_noise(self.misfits) and not self.undetermined

    def are_noise(self, misfits: Host) -> bool:
        """Whether some misfits are no more than the stated noise, or next to nothing."""
        for measurement in self.problem.measurements:
            squares = misfits[rows := self.rows[measurement]] / self.weights[rows]
            count, squares, values = len(rows), squares @ squares, measurement.values
            if measurement.noise is None:
                allowed = count * (_EXACT * (values.std() or values[0])) ** 2
            else:
                allowed = greatest_squares(count)
            if squares > allowed:
                return False
        return True

    @property
    def explains_the_data(self) -> bool:
        """Whether it leaves little of their variance."""
        spreads = (
            (m.values - m.values.mean())
            * self.weights[self.rows[m]]
            / (1.0 if m.noise is None else m.noise)
            for m in self.problem.measurements
        )
        return bool(self.misfits @ self.misfits < UNEXPLAINED * sum(own @ own for own in spreads))

    @cached_property
    def undetermined(self) -> list[str]:
        """The names of the numbers that can change, alone or together, unseen by the readings."""
        sizes, owners = self.plain_sizes + TINY, self.owners
        if not len(owners):
            return []
        steps = sizes[owners]
        for j in np.flatnonzero(steps * self.effects <= ZERO_FIELD).tolist():
            steps[j] = self.sizes[owners[j]] if self._is_zero(j) else 0.0
        moves = np.array([*map(self.norms, np.eye(len(owners)))]) / sizes
        steps = np.minimum(steps, 1 / (np.delete(moves, owners, axis=1).max(axis=1) + TINY))
        relative = self.jacobian * steps / (self.magnitudes[:, None] + UNDERFLOW)
        # Rows of zeros give each number a singular value.
        _, values, changes = np.linalg.svd(
            np.vstack([relative, 0 * np.diag(steps)]), full_matrices=False
        )
        shares = np.linalg.norm(changes[values < _UNSEEN], axis=0)
        names = (self.problem.unknowns[i].name for i in owners[shares > _INVOLVED])
        return list(dict.fromkeys(names))

    def _is_zero(self, j: int) -> bool:
        """Whether a number with no effect is merely small, and not far out on a plateau."""
        column = self.jacobian[:, j]
        step = (np.arange(len(self.owners)) == j) * _NOTICEABLE / (self.effects[j] + TINY)
        near = self.moved(step) if column.any() else None
        return bool(
            near and np.linalg.norm(near.jacobian[:, j] - column) < np.linalg.norm(column) / 2
        )

    def failure(self) -> Exception:
        """Why a descent that ends here is no answer."""
        names = " and ".join(self.undetermined)
        # On a plateau far from the readings, nothing is known of the best fit.
        is_flat = (self.plain_sizes[self.owners] * self.effects < _NOTICEABLE).any()
        is_near = self.explains_the_data or self.are_noise(self.misfits)
        if names and (is_near or not is_flat or are_linear(self.problem)):
            return ProblemError(
                f"the solution is not unique, as the observations cannot determine {names} near "
                "the best fit that was found: give a value or a better guess, or observe more"
            )
        if names:
            return Stalled(
                f"the observations cannot determine {names} near the best fit that was found, "
                "which leaves much of them unexplained: check the model and the guesses"
            )
        return Stalled(
            "the fit to the observations did not settle: start the parameters nearer their "
            "values, or add data"
        )
