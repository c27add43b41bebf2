"""The error of a round of a reduced fit: that of its splines, and what its solves do to it."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import EPSILON, UNDERFLOW, Host
from rfsolve.geometry.placement import Collocation
from rfsolve.results.answer import Answer
from rfsolve.results.expansion import Sum
from rfsolve.solvers.fitting.reduced.controls import Controls
from rfsolve.solvers.fitting.reduced.descent import Bottom
from rfsolve.solvers.fitting.reduced.trial import Trial
from rfsolve.symbolic.nodes import Jet

# An error is so many times what the rate of convergence would leave.
_MARGIN = 2.0
# And so many times the step that richer cells ask for.
_CHECK_MARGIN = 1.5
# Halving the spans is taken to leave at most this share of the error.
_SLOWEST = 0.8
# A solve's estimate holds for controls within this reach of its own.
_NEAR = 0.05
# About so many points measure the distance between two solutions.
_POINTS = 8000


class Round(NamedTuple):
    """A minimum's answer, and the parts of its error."""

    answer: Answer
    truncation: float
    """That which the splines leave."""
    hoped: float
    """The least that halving the spans would leave of it."""
    lasting: float
    """That which finer splines would not remove."""
    is_near: bool
    """Whether its solve was checked near the minimum."""


def estimated(first: Trial, bottom: Bottom, solved: Answer, may_end: bool) -> Round:
    """That of a descent from a first trial, whose equations were ``solved`` with a check."""
    (trial, model, step, _), terms = bottom, [*solved.error_terms]
    tail, noise = _tail(trial), _scattered(bottom, solved)
    truncation, is_near = trial.change(tail), trial.reach(trial.numbers - first.numbers) < _NEAR
    lasting = solved.error + trial.change(_added(trial, step, noise))
    is_due = may_end and is_near and np.hypot(truncation, lasting) <= trial.context.tol
    error = 1.0
    if finer := is_due and trial.forward.enriched():
        # A solve's own check says nothing of the slopes, whose error a misfit magnifies.
        step = -_CHECK_MARGIN * model.solve(model.gradient(replace(trial, forward=finer)))
        shift = _added(trial, step, noise)
        whole = _added(trial, shift, tail)
        # Far enough to stand clear of round-off, and near enough to be linear.
        share = (reach := trial.reach(whole)) / float(np.clip(reach, np.sqrt(EPSILON), _NEAR))
        if other := trial.moved(whole / (share or 1.0)):
            terms += other.forward.functions.scaled(share), trial.forward.functions.scaled(-share)
            effect = share * _distance(trial, other)
            gain, error = effect / (trial.change(whole) + UNDERFLOW), solved.error + effect
            truncation, lasting = gain * truncation, solved.error + gain * trial.change(shift)
    elif is_near and not is_due:
        error = float(np.hypot(truncation, lasting)) if may_end else 1.0
    answer = solved._replace(expansion=trial.forward.functions, error=error, error_terms=terms)
    return Round(answer, truncation, truncation * _fastest(trial.controls), lasting, is_near)


def _tail(trial: Trial) -> Host:
    """A change as large as the splines' error, by what coarser ones lose."""
    controls, numbers = trial.controls, trial.numbers
    near, far = (numbers - controls.coarsened(numbers, factor) for factor in (2, 4))
    rate = trial.change(near) / (trial.change(far) + UNDERFLOW)
    rate = float(np.clip(rate, _fastest(controls), _SLOWEST))
    return np.asarray(_MARGIN * rate / (1 - rate) * near)


def _fastest(controls: Controls) -> float:
    """The least share of the last error that halving the spans can have left.

    Sensors leave a field only so smooth, by the order of its regulariser up to two.
    """
    jets = (jet for penalty in controls.problem.penalties for jet in penalty.jets if jet.axes)
    order = min(max((len(jet.payload.axes) for jet in jets), default=0), 2)
    return float(min(controls.splines.coarser_share ** (2 * order - 0.5), _SLOWEST))


def _scattered(bottom: Bottom, solved: Answer) -> Host:
    """The step that a solve's errors at the sensors cause, if their signs are random."""
    trial = bottom.trial
    errors = trial.weights * trial.readings.change(Sum(solved.error_terms), trial.factors)
    errors *= trial.context.rng.choice([-1.0, 1.0], len(errors))
    return bottom.model.solve(trial.slopes(errors[None])[0])


def _added(trial: Trial, step: Host, other: Host) -> Host:
    """With the sign for which they do not cancel."""
    sizes = trial.forward.sizes[trial.controls.owners]
    return np.asarray(
        step + np.copysign(1.0, step / sizes**2 @ trial.controls.mass @ other) * other
    )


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
