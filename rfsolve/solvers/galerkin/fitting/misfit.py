"""The misfit of observations on one space, as a function of the held numbers alone."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from rfsolve.adapt.galerkin.newton import converge
from rfsolve.adapt.galerkin.norms import norms, sizes_of
from rfsolve.arrays import Host
from rfsolve.context import Context
from rfsolve.discrete.galerkin.factorization import Factorization
from rfsolve.discrete.galerkin.kernel import Slopes
from rfsolve.discrete.galerkin.space import Space
from rfsolve.discrete.galerkin.system import Linearisation
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.solvers.fitting.misfit import Misfit
from rfsolve.solvers.galerkin.fitting.readings import StateReadings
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


def accuracy_for(tol: float) -> float:
    """That of each solve within a fit."""
    return max(_SOLVE_SHARE * tol, _FINEST)


def diagonal_signs(at: Linearisation) -> set[tuple[int, bool]]:
    """Each channel, with each sign that the slope of its own output by it has somewhere."""
    return {
        (row, is_positive)
        for slopes in at.interior
        for (row, k), slope in slopes.items()
        if row == k
        for is_positive in (False, True)
        if np.any(slope > 0 if is_positive else slope < 0)
    }


@dataclass(frozen=True, eq=False)
class Trial(Misfit):
    """The solution for some values of the held numbers, and how it misses the readings."""

    readings: StateReadings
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
    def problem(self) -> Problem:
        return self.space.form.problem

    @property
    def rows(self) -> dict[Relation, Host]:
        return self.readings.rows

    @property
    def numbers(self) -> Host:
        return np.asarray(self.state[held_places(self.space)])

    @cached_property
    def misfits(self) -> Host:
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
        return self.seen(self.tangents).T

    @cached_property
    def owners(self) -> Host:
        return held_owners(self.space)

    @cached_property
    def plain_sizes(self) -> Host:
        sizes = sizes_of(self.space, without_held(self.space, self.state), self.factors.at.units)
        sizes[self.owners] = norms(self.space, self.state)[self.owners]
        return sizes

    @cached_property
    def magnitudes(self) -> Host:
        return np.asarray(self.weights * self.readings.magnitudes(self.plain_sizes, self.slopes))

    def norms(self, step: Host) -> Host:
        return norms(self.space, step @ self.tangents)

    def moved(self, step: Host) -> Self | None:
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
            (row // width, sign) for row, sign in diagonal_signs(self.factors.at) if row % width
        }

    def _at(self, state: Host, factors: Factorization, drift: float = 0.0) -> Self | None:
        trial = replace(self, state=state, factors=factors, drift=drift)
        return trial if np.isfinite(trial.misfits).all() else None
