"""The error of a round of a reduced fit: that of its splines, and what its solves do to it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rfsolve.arrays import EPSILON, UNDERFLOW, Host
from rfsolve.geometry.placement import Collocation
from rfsolve.problem.problem import Problem
from rfsolve.results.answer import Answer
from rfsolve.results.expansion import Sum
from rfsolve.solvers.fitting.reduced.descent import Bottom
from rfsolve.solvers.fitting.reduced.trial import Model, Trial
from rfsolve.symbolic.nodes import Jet

# An error is so many times what the rate of convergence would leave.
_MARGIN = 2.0
# Halving the spans leaves this share of the error until that is measured, and at most the second.
_FIRST_RATE, _SLOWEST = 0.4, 0.8
# A solve's estimate holds for controls within this reach of its own.
_NEAR = 0.05
# About so many points measure the distance between two solutions.
_POINTS = 8000


class Round(NamedTuple):
    """A minimum, and its answer."""

    trial: Trial
    model: Model
    answer: Answer
    truncation: float
    """The error that the splines leave."""
    lasting: float
    """That which finer splines would not remove."""
    gap: float
    """How far the last halving of the spans moved it."""
    solve_error: float
    is_near: bool
    """Whether its solve was checked near the minimum."""

    @property
    def fastest(self) -> float:
        """The least share of the error that halving can leave."""
        return _fastest(self.trial.controls.problem)


def estimated(first: Trial, bottom: Bottom, solved: Answer, last: Round | None) -> Round:
    """That of a descent from a first trial, whose equations were ``solved`` with a check."""
    trial, problem = bottom.trial, bottom.trial.controls.problem
    truncation, gap, drift = float(bool(trial.controls.splines.breaks)), np.inf, 0.0
    compared = []
    if last and (distance := _distance(trial, last.trial)):
        truncation, gap = last.truncation, last.gap
        if last.trial.controls is trial.controls:
            # It shows what the last cells did to the slopes, which a large misfit magnifies.
            drift = distance * min(1.0, _MARGIN * solved.error / (last.solve_error + UNDERFLOW))
        else:
            rate = distance / gap if gap < np.inf else _FIRST_RATE
            rate = float(np.clip(rate, _fastest(problem), _SLOWEST))
            truncation, gap = _MARGIN * distance * rate / (1 - rate), distance
        compared.append((float(np.hypot(truncation, drift)) / distance, last.trial))
    elif last:
        truncation = 0.0
    is_near = bool(last and trial.reach(trial.numbers - first.numbers) < _NEAR)
    shift = _shift(bottom, solved)
    effect, reach = trial.change(shift), trial.reach(shift)
    if is_near and reach and truncation <= trial.context.tol:
        # Far enough to stand clear of round-off, and near enough to be linear.
        share = reach / float(np.clip(reach, np.sqrt(EPSILON), _NEAR))
        other = trial.moved(shift / share)
        effect = share * _distance(trial, other) if other else 1.0
        compared += [(share, other)] if other else []
    functions, terms = trial.forward.functions, [*solved.error_terms]
    terms += (own.forward.functions.scaled(share) for share, own in compared)
    terms.append(functions.scaled(-sum(share for share, _ in compared)))
    lasting = float(np.hypot(solved.error + effect, drift))
    error = max(float(np.hypot(truncation, lasting)), 0.0 if is_near else 1.0)
    answer = solved._replace(expansion=functions, error=error, error_terms=terms)
    return Round(trial, bottom.model, answer, truncation, lasting, gap, solved.error, is_near)


def _fastest(problem: Problem) -> float:
    """Sensors leave a field only so smooth, by the order of its regulariser up to two."""
    orders = [len(jet.payload.axes) for p in problem.penalties for jet in p.jets if jet.axes]
    return float(min(2 ** (0.5 - 2 * min(max(orders, default=0), 2)), _SLOWEST))


def _shift(bottom: Bottom, solved: Answer) -> Host:
    """The step that is left, and those that a solve's errors cause, with their signs or any."""
    trial, model, total, _ = bottom
    errors = trial.weights * trial.readings.change(Sum(solved.error_terms), trial.factors)
    signs = trial.context.rng.choice([-1.0, 1.0], len(errors))
    sizes = trial.forward.sizes[trial.controls.owners]
    for shift in model.solve(trial.slopes(np.array([errors, signs * errors])).T).T:
        total = total + np.copysign(1.0, total / sizes**2 @ trial.controls.mass @ shift) * shift
    return total


def _distance(trial: Trial, other: Trial) -> float:
    """That of the unknown which is farthest, as ``tol`` measures it."""
    problem = trial.controls.problem
    axes, wanted = problem.domain.extent.axes, [Jet(symbol, ()) for symbol in problem.symbols]
    counts = dict.fromkeys(axes, round(_POINTS ** (1 / max(len(axes), 1.5))))
    points, weights, _ = problem.domain.interior.nodes(Collocation(counts, 0.1))
    first, second = (own.forward.functions.jets(wanted, points) for own in (trial, other))
    owners = [i for i, unknown in enumerate(problem.unknowns) for _ in unknown.symbols]
    norms = np.sqrt(np.bincount(owners, (first - second) ** 2 @ weights / weights.sum()))
    return float((norms / trial.forward.sizes).max())
