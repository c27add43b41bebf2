"""A fit on finer and finer splines, and with stricter and stricter solves.

Each round starts where the last one ended, so the distance between them measures that one's error.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from rfsolve.arrays import EPSILON, UNDERFLOW, Host
from rfsolve.budget import Stuck
from rfsolve.context import Best, Context
from rfsolve.errors import ProblemError
from rfsolve.geometry.placement import Collocation
from rfsolve.problem.controls import controls_of
from rfsolve.problem.noise import NoiseLevels
from rfsolve.problem.problem import Problem
from rfsolve.progress import report
from rfsolve.results.answer import Answer
from rfsolve.results.expansion import Expansion, Functions, Sum
from rfsolve.results.trajectory import Trajectory
from rfsolve.solvers.fitting.readings import Readings
from rfsolve.solvers.fitting.reduced.controls import Controls
from rfsolve.solvers.fitting.reduced.descent import Bottom, lowered
from rfsolve.solvers.fitting.reduced.forward import Discretise
from rfsolve.solvers.fitting.reduced.splines import Splines
from rfsolve.solvers.fitting.reduced.trial import Model, Trial
from rfsolve.symbolic.nodes import ZERO, Jet, Node, Symbol
from rfsolve.symbolic.program import Program, by_axis, stack

logger = logging.getLogger("rfsolve")

_FIRST_SPANS, _MOST_COEFFICIENTS, _MOST_ROUNDS = 4, 5000, 14
# The tolerance of the first solve, and the most by which the next may be stricter.
_ROUGH, _MOST_FALL = 3e-3, 1e3
# The solves aim at this share of a round's error, and its descent at the second.
_SOLVE_SHARE, _DESCENT_SHARE = 0.4, 0.1
# An error is so many times what the rate of convergence would leave.
_MARGIN = 2.0
# A rate is taken to be no slower than this.
_SLOWEST = 0.8
# A solve's estimate holds for controls within this reach of its own.
_NEAR = 0.05
# About so many points measure the distances between functions.
_POINTS = 8000


def fit_reduced(
    problem: Problem,
    guesses: Mapping[Symbol, Node],
    start: Functions | None,
    discretise: Discretise,
    context: Context,
) -> Answer | None:
    """The least cost downhill from some functions, or from the guesses; None if none is found."""
    try:
        return _Rounds(problem, discretise, context).answer(guesses, start)
    except (Stuck, ProblemError, np.linalg.LinAlgError) as failure:
        logger.debug("no reduced fit: %s", failure)
    context.budget.require()
    return None


class _Rounds:
    def __init__(self, problem: Problem, discretise: Discretise, context: Context) -> None:
        self._problem, self._discretise, self._context = problem, discretise, context
        self._readings, self._noise = Readings(problem, has_priors=False), NoiseLevels(problem)
        extent = problem.domain.extent
        counts = dict.fromkeys(extent.axes, round(_POINTS ** (1 / max(len(extent.axes), 1.5))))
        self._sample = problem.domain.interior.nodes(Collocation(counts, 0.1))
        orders = [len(jet.payload.axes) for p in problem.penalties for jet in p.jets if jet.axes]
        self._fastest = min(2 ** (0.5 - 2 * min(max(orders, default=2), 2)), _SLOWEST)
        """Sensors leave a field of a regulariser's order so rough that halving gains no more."""

    def answer(self, guesses: Mapping[Symbol, Node], start: Functions | None) -> Answer | None:
        problem, context, tol = self._problem, self._context, self._context.tol
        splines = Splines(problem.domain.extent, controls_of(problem), _FIRST_SPANS)
        controls, last = Controls(problem, splines), None
        numbers = controls.projected(partial(self._first_values, guesses, start))
        aim = max(_ROUGH, tol) if splines.breaks or not start else tol
        gain, gap, last_error = 1.0, np.inf, np.inf
        truncation, rate = 1.0 if splines.breaks else 0.0, self._fastest
        for _ in range(_MOST_ROUNDS):
            own = replace(context, tol=min(_SOLVE_SHARE * aim / gain, _ROUGH), best=None)
            if own.tol < EPSILON or not (found := self._discretise(controls, numbers, start, own)):
                return None
            first = Trial(controls, self._readings, self._noise, context, numbers, found.forward)
            bottom = self._settled(first, _DESCENT_SHARE * aim, last and last.model)
            context.steps = own.steps
            if not bottom.model.is_determined:
                return None
            trial, solved = bottom.trial, found.answer
            effect, terms = self._effect(bottom, solved)
            distance = self._distance(trial, last.trial.forward.functions) if last else np.inf
            is_halved = bool(last and last.trial.controls is not controls)
            if is_halved:
                rate = float(
                    np.clip(
                        distance / gap if gap < np.inf else _SLOWEST / 2, self._fastest, _SLOWEST
                    )
                )
                truncation, gap = _MARGIN * distance * rate / (1 - rate), distance
            drift = (
                0.0
                if is_halved
                else distance * min(1.0, _MARGIN * solved.error / last_error)
                if last
                else 0.0
            )
            is_near = last is not None and trial.reach(trial.numbers - numbers) < _NEAR
            lasting = float(np.hypot(solved.error + effect, drift))
            error = float(np.hypot(truncation, lasting)) if is_near else 1.0
            report(f"{controls.splines.size} coefficients, error about {error:.0e}")
            logger.debug(
                "%.3f s: %d coefficients, %.1e from the last: errors %.1e of splines, %.1e of the "
                "solve, %.1e in effect",
                *(
                    context.budget.seconds(),
                    splines.size,
                    distance,
                    truncation,
                    solved.error,
                    effect,
                ),
            )
            functions = trial.forward.functions
            if last and distance:
                share = float(np.hypot(truncation, drift)) / distance
                terms += functions.scaled(share), last.trial.forward.functions.scaled(-share)
            answer = solved._replace(expansion=functions, error=error, error_terms=terms)
            if error <= tol:
                return answer._replace(standard_errors=bottom.model.standard_errors())
            if context.is_best(error):
                context.best = Best(partial(Answer._make, answer), error)
            last, last_error, start, numbers = (
                bottom,
                solved.error + UNDERFLOW,
                functions,
                trial.numbers,
            )
            gain = float(
                np.clip(
                    lasting / own.tol if lasting > _SOLVE_SHARE * aim else gain,
                    gain,
                    _MOST_FALL * gain,
                )
            )
            aim = max(tol, min(aim, _ROUGH) / _MOST_FALL)
            if truncation > tol / _MARGIN:
                if (splines := splines.halved()).size > _MOST_COEFFICIENTS:
                    return None
                controls, old = Controls(problem, splines), controls.splines
                numbers = controls.projected(lambda s, at: old.at(Jet(s, ()), at) @ trial.numbers)
                aim = max(tol, min(truncation * rate, _ROUGH))
        return None

    def _first_values(
        self, guesses: Mapping[Symbol, Node], start: Functions | None, symbol: Symbol, points: Host
    ) -> Host:
        if start:
            return np.asarray(start.jets([Jet(symbol, ())], points)[0])
        coordinates = by_axis(points, self._problem.domain.extent.has_time)
        return np.asarray(stack(Program([guesses.get(symbol, ZERO)])(coordinates), len(points))[0])

    def _settled(self, trial: Trial, accuracy: float, model: Model | None) -> Bottom:
        """The minimum, with the noise that its misfits show."""
        while True:
            trial, model, step = lowered(trial, accuracy, model)
            if not self._noise.reweigh(model.scatter, self._context.tol):
                return Bottom(trial, model, step)
            trial = replace(trial)

    def _effect(self, bottom: Bottom, solved: Answer) -> tuple[float, list[Expansion | Trajectory]]:
        """What a solve's error and the step that is left do to the fit, and functions for all that."""
        (trial, model, step), terms = bottom, [*solved.error_terms]
        errors = trial.weights * self._readings.change(Sum(terms), trial.factors)
        signs = self._context.rng.choice([-1.0, 1.0], len(errors))
        for shift in model.solve(trial.slopes(np.array([errors, signs * errors])).T).T:
            step = (
                step
                + np.copysign(
                    1.0,
                    step
                    @ (
                        trial.controls.mass
                        @ (shift / trial.forward.sizes[trial.controls.owners] ** 2)
                    ),
                )
                * shift
            )
        # Far enough to stand clear of round-off, and near enough to be linear.
        share = (reach := trial.reach(step)) / np.clip(reach, np.sqrt(EPSILON), _NEAR)
        if not share:
            return 0.0, terms
        if not (other := trial.moved(step / share)):
            return 1.0, terms
        terms += other.forward.functions.scaled(share), trial.forward.functions.scaled(-share)
        return share * self._distance(trial, other.forward.functions), terms

    def _distance(self, trial: Trial, other: Functions) -> float:
        """That of the unknown which is farthest, as ``tol`` measures it."""
        (points, weights, _), problem = self._sample, self._problem
        wanted = [Jet(symbol, ()) for symbol in problem.symbols]
        squares = (trial.forward.functions.jets(wanted, points) - other.jets(wanted, points)) ** 2
        owners = [i for i, unknown in enumerate(problem.unknowns) for _ in unknown.symbols]
        norms = np.sqrt(np.bincount(owners, squares @ weights / weights.sum()))
        return float((norms / trial.forward.sizes).max())
