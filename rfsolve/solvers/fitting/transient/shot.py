"""One march for some values of the held numbers, and how it misses the readings."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import final

import numpy as np

from rfsolve.adapt.stepping.march import march
from rfsolve.adapt.stepping.tangents import Tangents
from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.budget import Stuck
from rfsolve.context import Context
from rfsolve.errors import ProblemError
from rfsolve.problem.evolution import Evolution
from rfsolve.problem.noise import NoiseLevels
from rfsolve.problem.norms import TINY
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.results.answer import WEAK_FORM, Answer
from rfsolve.results.trajectory import Trajectory
from rfsolve.solvers.fitting.marquardt import is_finite
from rfsolve.solvers.fitting.misfit import Misfit, weights_of
from rfsolve.solvers.fitting.transient.readings import Readings
from rfsolve.solvers.transient import first_lines
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import UNKNOWN, Node, Symbol

logger = logging.getLogger("rfsolve")

# A trial is given up after so many times the work of the one that it came from, and so much more.
_PATIENCE, _SPARE_WORK = 4, 6000
# A step scales a coefficient by at most this.
_MOST_RATIO = 100.0
# Its sign may change once it has fallen by the first factor, and its effect by less than the second.
_FALLEN, _STRAIGHT = 3.0, 1.5
# A number that passes near zero is varied as if it were large enough to have this effect.
_LEAST_EFFECT = 1e-2
# Cells give a common factor of a law and its loads an effect of up to so many tolerances.
_SPURIOUS = 3.0


@dataclass(frozen=True, eq=False)
class Shooting:
    """Marches of an evolution, whose held numbers are their guesses, to some tolerance."""

    evolution: Evolution
    guesses: Mapping[Symbol, Node]
    readings: Readings
    noise: NoiseLevels
    context: Context
    tol: float
    enough: float
    """The error that a march may turn out to have, without a second pass."""

    @property
    def first_numbers(self) -> Host:
        """The guesses."""
        return np.array([*self.evolution.held.values()])

    def until(self, time: float) -> Shooting:
        """The same for the first part of the record."""
        readings = Readings(self.evolution.stated, time)
        return replace(self, evolution=replace(self.evolution, until=time), readings=readings)

    def shot(self, numbers: Host, near: Shot | None = None) -> Shot:
        """That for some numbers, which may be ``near`` those of another."""
        evolution, context = self._holding(numbers), replace(self.context, tol=self.tol, best=None)
        is_rival = near and near.shooting is self
        most_work = _PATIENCE * near.tangents.work + _SPARE_WORK if near and is_rival else np.inf
        tangents = Tangents(
            evolution, self.reaches(numbers, near), context, self.enough, most_work
        )
        try:
            if not (lines := first_lines(evolution, self.guesses, context)):
                raise Stuck("the equations have no weak form for these parameters")
            answer = march(evolution, lines, WEAK_FORM, context, tangents)
        finally:
            self.context.steps, self.context.needs_double = context.steps, context.needs_double
        found = _Marched(self, numbers, answer, tangents)
        before = (near.numbers, near.effects) if near and is_rival else None
        shot = Shot(found, weights_of(self.noise, self.readings.rows), before)
        logger.debug(
            "%.3f s: a march to t = %g within %.0e: cost %.8g at %s",
            *(context.budget.seconds(), evolution.span[1], self.tol),
            *(shot.misfits @ shot.misfits, numbers),
        )
        return shot

    def attempt(self, numbers: Host, near: Shot | None = None) -> Shot | None:
        """The same; None if the equations or the readings have no values there."""
        # Past a pole lie fits that mean nothing.
        if not np.isfinite(numbers).all() or self._signs(numbers) != self._first_signs:
            return None
        try:
            shot = self.shot(numbers, near)
            return shot if is_finite(shot) else None
        except (Stuck, ProblemError, np.linalg.LinAlgError) as failure:
            logger.debug("no march at %s: %s", numbers, failure)
        self.context.budget.require()
        return None

    def _holding(self, numbers: Host) -> Evolution:
        held = dict(zip(self.evolution.held, numbers.tolist(), strict=True))
        return replace(self.evolution, held=held)

    def reaches(self, numbers: Host, near: Shot | None) -> Host:
        """The changes of some numbers over which the equations should be smooth in them."""
        guessed = np.where(self.first_numbers, np.abs(self.first_numbers), 1.0)
        least = np.minimum(guessed, _LEAST_EFFECT / (near.effects + TINY)) if near else 0.0
        return np.maximum(np.abs(numbers), np.where(numbers, least, guessed))

    @cached_property
    def are_loads(self) -> Host:
        """Which numbers multiply no unknown, as a source or an initial value does."""
        problem = self.evolution.stated
        coefficients = {
            jet.payload.symbol
            for relation in [*problem.relations, *problem.totals, *problem.measurements]
            for jet, factor in zip(relation.jets, relation.factors, strict=True)
            if factor.traits & UNKNOWN
        }
        return np.array([symbol not in coefficients for symbol in self.evolution.held], bool)

    @cached_property
    def _denominators(self) -> list[Node]:
        """Those that are made of held numbers alone."""
        found, problem = [], self.evolution.stated
        for node in nodes.walk(r.residual for r in [*problem.relations, *problem.measurements]):
            is_pole = node.op is np.power and node.args[1].op == "constant"
            if node.op is np.divide or (is_pole and node.args[1].payload.real < 0):
                found.append(node.args[node.op is np.divide])
        return [
            n for n in found if n.traits & UNKNOWN and self.evolution.valued(n).op == "constant"
        ]

    def _signs(self, numbers: Host) -> list[bool]:
        values = (self._holding(numbers).valued(node).payload for node in self._denominators)
        return [bool(value.imag or value.real > 0) for value in values]

    @cached_property
    def _first_signs(self) -> list[bool]:
        return self._signs(self.first_numbers)


class _Marched:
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

    _marched: _Marched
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
        return np.sqrt(np.abs(self.tangents.products @ step @ step) + self._by_owner(step))

    def moved(self, step: Host) -> Shot | None:
        return self.shooting.attempt(self.after(step), self)

    def after(self, step: Host) -> Host:
        """The numbers at the end of a step, which is straight in the logarithms of coefficients.

        Those may start decades off, and the valleys in which their products are fixed are then straight.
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
