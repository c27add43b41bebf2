"""The misfit of observations on one space, as a function of the held numbers alone."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from rfsolve.adapt.galerkin.newton import converge
from rfsolve.adapt.galerkin.norms import norms, sizes_of
from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.context import Context
from rfsolve.discrete.galerkin.factorization import Factorization
from rfsolve.discrete.galerkin.kernel import Slopes
from rfsolve.discrete.galerkin.space import Space
from rfsolve.problem.norms import TINY, ZERO_FIELD
from rfsolve.problem.observations import Measurement
from rfsolve.solvers.galerkin.fitting.marquardt import Quadratic
from rfsolve.solvers.galerkin.fitting.readings import Readings
from rfsolve.solvers.galerkin.sensitivity import (
    held_owners,
    held_places,
    refined,
    tangents,
    unit_moves,
    without_held,
)

# Solves are this far below the tolerance, since the fit magnifies their error; but above round-off.
_SOLVE_SHARE, _FINEST = 1e-4, 1e-13
# The factors are kept for a step shorter than this, if they reach that many times the accuracy.
_NEARBY, _ENOUGH = 0.02, 100.0
# A number that has no effect is tried at a value that should change the readings by this much.
_NOTICEABLE = 1e-3
# The data do not determine a change of the whole answer that moves them by less than this.
_UNSEEN = 1e-7
# A number has a part in such a change if its share is above this.
_INVOLVED = 1e-2


def accuracy_for(tol: float) -> float:
    """That of each solve within a fit."""
    return max(_SOLVE_SHARE * tol, _FINEST)


@dataclass(frozen=True, eq=False)
class Trial:
    """The solution for some values of the held numbers, and how it misses the readings."""

    readings: Readings
    weights: Host
    factors: Factorization
    state: Host
    context: Context
    drift: float = 0.0
    """How far the numbers are from those of the factors."""

    @property
    def space(self) -> Space:
        """That of the state."""
        return self.readings.space

    @property
    def numbers(self) -> Host:
        """The held ones."""
        return np.asarray(self.state[held_places(self.space)])

    @cached_property
    def misfits(self) -> Host:
        """The weighted rows."""
        return np.asarray(self.weights * self.readings.misfits(self.state))

    @cached_property
    def tangents(self) -> Host:
        """The state's derivative by each held number."""
        return tangents(self.factors, self.state, accuracy_for(self.context.tol))

    @cached_property
    def slopes(self) -> list[Slopes]:
        """The readings' Jacobian coefficients."""
        return self.readings.slopes(self.state)

    def seen(self, moves: Host) -> Host:
        """The misfits' change with each of some moves."""
        return np.asarray(self.weights * self.readings.change(moves, self.slopes))

    @cached_property
    def jacobian(self) -> Host:
        """Misfits by held numbers."""
        return self.seen(self.tangents).T

    @cached_property
    def _owners(self) -> Host:
        return held_owners(self.space)

    @cached_property
    def _plain_sizes(self) -> Host:
        """The unknowns' sizes. Held numbers take no part in judging which fields are zero."""
        sizes = sizes_of(self.space, without_held(self.space, self.state), self.factors.at.units)
        sizes[self._owners] = norms(self.space, self.state)[self._owners]
        return sizes

    @cached_property
    def _magnitudes(self) -> Host:
        return np.asarray(self.weights * self.readings.magnitudes(self._plain_sizes, self.slopes))

    @cached_property
    def _effects(self) -> Host:
        """The relative change of the readings, for a unit change of each held number."""
        signal, misfit = np.linalg.norm(self._magnitudes), np.linalg.norm(self.misfits)
        signal = signal if signal > np.sqrt(TINY) * misfit else misfit
        return np.asarray(np.linalg.norm(self.jacobian, axis=0) / (signal + UNDERFLOW))

    @cached_property
    def sizes(self) -> Host:
        """What each unknown's error is relative to. A number with no effect at all is zero."""
        sizes, effects = self._plain_sizes.copy(), self._effects + TINY
        own = sizes[self._owners]
        sizes[self._owners] = np.where(own * effects > ZERO_FIELD, own, 1 / effects)
        return sizes

    @cached_property
    def scales(self) -> Host:
        """A change is large if it doubles a number, or the readings and their misfit."""
        own = np.maximum(self._plain_sizes[self._owners], ZERO_FIELD / (self._effects + TINY))
        reach = np.linalg.norm(self._magnitudes) + np.linalg.norm(self.misfits) + UNDERFLOW
        return np.asarray(np.maximum(1 / own, np.linalg.norm(self.jacobian, axis=0) / reach))

    def change(self, step: Host) -> float:
        """A step's size as ``tol`` measures it."""
        return float((norms(self.space, step @ self.tangents) / self.sizes).max())

    def moved(self, step: Host) -> Self | None:
        """The solution after a step of the held numbers, if there is one."""
        system, length = self.factors.system, float(np.linalg.norm(step * self.scales))
        # The tangents predict nothing for a step that is more than large.
        start = self.state + step @ (self.tangents if length <= 1 else unit_moves(self.space))
        self.context.budget.require()
        accuracy = accuracy_for(self.context.tol)
        if (drift := self.drift + length) < _NEARBY:
            at = system.linearise(start)
            (state,), change = refined(
                self.factors, lambda own: system.residual(own, at), start[None], accuracy
            )
            if change <= _ENOUGH * accuracy:
                return self._at(state, self.factors, drift)
        found = converge(system, start, accuracy, self.context)
        if not found or not found.is_settled:
            return None
        # Past a diffusivity of zero lie fits that mean nothing.
        trial = self._at(found.state, found.factors)
        return trial if trial and trial.signs <= self.signs else None

    @cached_property
    def signs(self) -> set[tuple[int, bool]]:
        """Each field, with each sign that its diffusivity has somewhere."""
        width = self.space.form.dimension + 1
        return {
            (row // width, is_positive)
            for slopes in self.factors.at.interior
            for (row, k), slope in slopes.items()
            if row == k and row % width
            for is_positive in (False, True)
            if np.any(slope > 0 if is_positive else slope < 0)
        }

    def _at(self, state: Host, factors: Factorization, drift: float = 0.0) -> Self | None:
        trial = replace(self, state=state, factors=factors, drift=drift)
        return trial if np.isfinite(trial.misfits).all() else None

    def scatter(self, measurements: list[Measurement]) -> tuple[float, float]:
        """The sum of some squared misfits, and what unit noise in those would make it."""
        rows = np.concatenate([self.readings.rows[measurement] for measurement in measurements])
        misfits, fitted = self.misfits[rows] / self.weights[rows], Quadratic(self).left[rows]
        overlaps = fitted.T @ fitted
        return float(misfits @ misfits), len(rows) - 2 * np.trace(overlaps) + (overlaps**2).sum()

    @cached_property
    def undetermined(self) -> list[str]:
        """The names of the numbers that can change, alone or together, unseen by the readings."""
        space, sizes = self.space, self._plain_sizes + TINY
        if not space.form.held:
            return []
        steps = sizes[self._owners]
        for j in np.flatnonzero(steps * self._effects <= ZERO_FIELD).tolist():
            steps[j] = self.sizes[self._owners[j]] if self._is_zero(j) else 0.0
        moves = (norms(space, without_held(space, self.tangents)) / sizes).max(axis=1)
        steps = np.minimum(steps, 1 / (moves + TINY))
        relative = self.jacobian * steps / (self._magnitudes[:, None] + UNDERFLOW)
        # Rows of zeros give each number a singular value.
        _, values, changes = np.linalg.svd(
            np.vstack([relative, 0 * np.diag(steps)]), full_matrices=False
        )
        shares = np.linalg.norm(changes[values < _UNSEEN], axis=0)
        unknowns = space.form.problem.unknowns
        return list(dict.fromkeys(unknowns[i].name for i in self._owners[shares > _INVOLVED]))

    def _is_zero(self, j: int) -> bool:
        """Whether a number with no effect is merely small, and not far out on a plateau."""
        column = self.jacobian[:, j]
        step = (np.arange(len(self._owners)) == j) * _NOTICEABLE / (self._effects[j] + TINY)
        near = self.moved(step) if column.any() else None
        return bool(
            near and np.linalg.norm(near.jacobian[:, j] - column) < np.linalg.norm(column) / 2
        )
