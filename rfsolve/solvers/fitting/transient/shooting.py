"""Marches for trial values of the held numbers."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rfsolve.adapt.stepping.march import march
from rfsolve.adapt.stepping.tangents import Tangents
from rfsolve.arrays import Host
from rfsolve.budget import Stuck
from rfsolve.context import Context
from rfsolve.errors import ProblemError
from rfsolve.problem.evolution import Evolution
from rfsolve.problem.noise import NoiseLevels
from rfsolve.problem.norms import TINY
from rfsolve.results.answer import WEAK_FORM
from rfsolve.solvers.fitting.marquardt import is_finite
from rfsolve.solvers.fitting.misfit import weights_of
from rfsolve.solvers.fitting.readings import Readings
from rfsolve.solvers.fitting.transient.shot import Marched, Shot
from rfsolve.solvers.transient import first_lines
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import UNKNOWN, Node, Symbol

logger = logging.getLogger("rfsolve")

# A march may err by so many times its tolerance, since a stricter one is to follow.
_SLACK = 10.0
# A trial is given up after so many times the work of the one that it came from, and so much more.
_PATIENCE, _SPARE_WORK = 4, 6000
# A number that passes near zero is varied as if it were large enough to have this effect.
_LEAST_EFFECT = 1e-2


@dataclass(frozen=True, eq=False)
class Shooting:
    """Marches of an evolution, whose held numbers are their guesses, to some tolerance."""

    evolution: Evolution
    guesses: Mapping[Symbol, Node]
    readings: Readings
    noise: NoiseLevels
    context: Context
    tol: float
    enough: float | None = None
    """If none is to follow, the error that a march may turn out to have without a second pass."""

    @property
    def first_numbers(self) -> Host:
        """The guesses."""
        return np.array([*self.evolution.held.values()])

    def within(self, tol: float, enough: float | None) -> Shooting:
        """The same for another tolerance."""
        return replace(self, tol=tol, enough=enough)

    def until(self, time: float) -> Shooting:
        """The same for the first part of the record."""
        readings = Readings(self.evolution.stated, time)
        return replace(self, evolution=replace(self.evolution, until=time), readings=readings)

    def shot(self, numbers: Host, near: Shot | None = None) -> Shot:
        """That for some numbers, which may be ``near`` those of another."""
        evolution, context = self._holding(numbers), replace(self.context, tol=self.tol, best=None)
        enough = max(self.enough or _SLACK * self.tol, self.tol)
        is_rival = near and near.shooting is self
        most_work = _PATIENCE * near.tangents.work + _SPARE_WORK if near and is_rival else np.inf
        tangents = Tangents(evolution, self.reaches(numbers, near), context, enough, most_work)
        try:
            if not (lines := first_lines(evolution, self.guesses, context)):
                raise Stuck("the equations have no weak form for these parameters")
            answer = march(evolution, lines, WEAK_FORM, context, tangents)
        finally:
            self.context.steps, self.context.needs_double = context.steps, context.needs_double
        found = Marched(self, numbers, answer, tangents)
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
