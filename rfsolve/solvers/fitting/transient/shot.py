"""One march for some values of the held numbers, and how it misses the readings."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, final

import numpy as np

from rfsolve.adapt.stepping.tangents import Tangents
from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.results.answer import Answer
from rfsolve.results.trajectory import Trajectory
from rfsolve.solvers.fitting.misfit import Misfit, weights_of

if TYPE_CHECKING:
    from rfsolve.solvers.fitting.transient.shooting import Shooting

# A step scales a coefficient by at most this.
_MOST_RATIO = 100.0
# Its sign may change once it has fallen by the first factor, with its effect within the second.
_FALLEN, _STRAIGHT = 3.0, 1.5
# Cells give a common factor of a law and its loads an effect of up to so many tolerances.
_SPURIOUS = 3.0


class Marched:
    """A march, and its readings before they are weighed."""

    def __init__(
        self, shooting: Shooting, numbers: Host, answer: Answer, tangents: Tangents
    ) -> None:
        self.shooting, self.numbers, self.answer, self.tangents = (
            shooting,
            numbers,
            answer,
            tangents,
        )
        self.rows, self.factors = shooting.readings.linearised(answer.expansion)

    def trajectory(self, amounts: Host) -> Trajectory:
        own = self.answer.expansion
        assert isinstance(own, Trajectory)
        return Trajectory(own.fields, own.numbers, self.tangents.stretches(amounts))

    @cached_property
    def slopes(self) -> Host:
        moves = map(self.trajectory, np.eye(len(self.numbers) + 1)[1:])
        columns = [self.shooting.readings.change(move, self.factors) for move in moves]
        return np.reshape(columns, (len(self.numbers), len(self.rows))).T


@final
@dataclass(frozen=True, eq=False)
class Shot(Misfit):
    """A march with weights for its readings."""

    _marched: Marched
    weights: Host
    _before: tuple[Host, Host] | None
    """The numbers and their effects at the trial that it came from."""
    is_geometric = True

    @property
    def shooting(self) -> Shooting:
        """What made it."""
        return self._marched.shooting

    @property
    def tangents(self) -> Tangents:
        """What followed it."""
        return self._marched.tangents

    @property
    def answer(self) -> Answer:
        """The solution for its numbers."""
        return self._marched.answer

    @property
    def problem(self) -> Problem:
        return self.shooting.evolution.stated

    @property
    def rows(self) -> dict[Relation, Host]:
        return self.shooting.readings.rows

    @property
    def numbers(self) -> Host:
        return self._marched.numbers

    @cached_property
    def misfits(self) -> Host:
        return np.asarray(self.weights * self._marched.rows)

    @cached_property
    def jacobian(self) -> Host:
        """Less the combinations of its columns that are no greater than the cells' error."""
        jacobian = self.weights[:, None] * self._marched.slopes
        if not self.problem.domain.extent.solid or not np.isfinite(jacobian).all():
            return np.asarray(jacobian)
        norms = np.linalg.norm(jacobian, axis=0) + UNDERFLOW
        left, values, right = np.linalg.svd(jacobian / norms, full_matrices=False)
        is_seen = values > _SPURIOUS * self.shooting.tol
        return np.asarray(jacobian if is_seen.all() else (left * values * is_seen) @ right * norms)

    @cached_property
    def errors(self) -> Host:
        """The misfits' own, by the march's estimate."""
        change, factors = self.shooting.readings.change, self._marched.factors
        return np.asarray(self.weights * sum(change(e, factors) for e in self.answer.error_terms))

    @cached_property
    def owners(self) -> Host:
        places = {s: i for i, unknown in enumerate(self.problem.unknowns) for s in unknown.symbols}
        return np.array([places[symbol] for symbol in self.shooting.evolution.held], int)

    def _by_owner(self, numbers: Host) -> Host:
        return np.bincount(self.owners, numbers**2, len(self.problem.unknowns))

    @cached_property
    def plain_sizes(self) -> Host:
        sizes = self.tangents.sizes.copy()
        sizes[self.owners] = np.sqrt(self._by_owner(self.numbers))[self.owners]
        return sizes

    @property
    def _doublings(self) -> Host:
        is_free = (self.shooting.are_loads | (self.numbers == 0)) & (self.effects > 0)
        reaches = np.where(is_free, np.inf, self.shooting.reaches(self.numbers, self))
        return np.where(self._are_scaled, np.abs(self.numbers), reaches)

    @cached_property
    def magnitudes(self) -> Host:
        own = self.shooting.readings.magnitudes(self.plain_sizes, self._marched.factors)
        return np.asarray(self.weights * own)

    @property
    def blur(self) -> float:
        """The norm of the change of the misfits that the tolerance of its march allows."""
        return float(max(self.shooting.tol, self.answer.error) * np.linalg.norm(self.magnitudes))

    def norms(self, step: Host) -> Host:
        return np.asarray(
            np.sqrt(np.abs(self.tangents.products @ step @ step) + self._by_owner(step))
        )

    def moved(self, step: Host) -> Shot | None:
        return self.shooting.attempt(self.after(step), self)

    def after(self, step: Host) -> Host:
        """The numbers at the end of a step, which is straight in the logarithms of coefficients.

        Those may start decades off, and a valley in which their product is fixed is then straight.
        """
        ratios = np.exp(step / self.numbers).clip(1 / _MOST_RATIO, _MOST_RATIO)
        return np.where(self._are_scaled, self.numbers * ratios, self.numbers + step)

    @cached_property
    def _are_scaled(self) -> Host:
        """Which numbers are coefficients that are not on their way through zero."""
        are_scaled = ~self.shooting.are_loads & (self.numbers != 0)
        if self._before:
            numbers, effects = self._before
            is_straight = np.abs(np.log(self.effects / effects)) < np.log(_STRAIGHT)
            are_scaled &= ~(is_straight & (_FALLEN * np.abs(self.numbers) < np.abs(numbers)))
        return np.asarray(are_scaled)

    def extrapolated(self, step: Host, own_share: float = 1.0) -> Trajectory:
        """The change with a step of the numbers, to first order, and so much of the solution."""
        return self._marched.trajectory(np.append(own_share, step))

    def reweighed(self) -> Shot:
        """With the present levels of noise."""
        return replace(self, weights=weights_of(self.shooting.noise, self.rows))
