"""The errors of a fit: the solver's own, and those that the noise causes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rfsolve.adapt.galerkin.consistency import completed
from rfsolve.adapt.galerkin.estimate import Estimate, estimate, penalty_response
from rfsolve.adapt.galerkin.norms import norms
from rfsolve.arrays import Host
from rfsolve.discrete.galerkin.factorization import Factorization
from rfsolve.solvers.fitting.marquardt import Minimum, Quadratic
from rfsolve.solvers.galerkin.fitting.misfit import Trial


class _Refitted(Factorization):
    """Factors whose responses include the change of the numbers that keeps the fit the best."""

    def __init__(self, trial: Trial, model: Quadratic) -> None:
        self.system, self.at, self._trial = trial.factors.system, trial.factors.at, trial
        self.directions, self.moves = model.left, model.inverse @ trial.tangents
        """Combinations of the misfits, and the move that adds one to each."""

    def solve(self, loads: Host) -> Host:
        responses = self._trial.factors.solve(loads)
        return np.asarray(responses - self._trial.seen(responses) @ self.directions @ self.moves)

    def solve_adjoint(self, goals: Host) -> Host:
        trial = self._trial
        amounts = goals @ self.moves.T @ self.directions.T * trial.weights
        return trial.factors.solve_adjoint(goals - trial.readings.transposed(amounts, trial.slopes))


def fit_estimate(found: Minimum[Trial]) -> Estimate:
    """That of the fields and the numbers together.

    At the least misfit Jᵀr = 0, so the numbers move with the errors of both r and J.
    """
    trial = found.point
    refitted = _Refitted(trial, Quadratic(trial, found.second))
    response = penalty_response(refitted, trial.state)
    for move in refitted.moves:
        (change,) = trial.seen(penalty_response(trial.factors, move)[None])
        response -= (trial.misfits @ change) * move
    checked = estimate(refitted, trial.state, trial.sizes, response)
    checked = replace(checked, squares=checked.squares + _at_sensors(trial, refitted, checked))
    return completed(checked, refitted, trial.state, trial.sizes)


def _at_sensors(trial: Trial, refitted: _Refitted, found: Estimate) -> Host:
    """The squared errors that each cell causes by what its degree leaves out at its sensors."""
    readings, squares = trial.readings, np.zeros_like(found.squares)
    multiples = found.pointwise[readings.cells] * trial.weights
    own = readings.variances(trial.state, trial.slopes)
    for direction, move in zip(refitted.directions.T, refitted.moves, strict=True):
        variances = direction**2 * own + trial.misfits**2 * readings.variances(move, trial.slopes)
        by_cell = np.bincount(readings.cells, multiples**2 * variances, len(squares))
        squares += np.outer(by_cell, (norms(trial.space, move) / trial.sizes) ** 2)
    return squares
