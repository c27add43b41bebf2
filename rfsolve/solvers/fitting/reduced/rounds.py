"""A fit on finer and finer splines, and with stricter and stricter solves."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from rfsolve.arrays import EPSILON, Host
from rfsolve.budget import ROUND_OFF, Stuck
from rfsolve.context import Best, Context
from rfsolve.errors import ProblemError
from rfsolve.problem.controls import controls_of
from rfsolve.problem.noise import NoiseLevels, greatest_squares
from rfsolve.problem.problem import Problem
from rfsolve.progress import report
from rfsolve.results.answer import Answer
from rfsolve.results.expansion import Functions
from rfsolve.solvers.fitting.readings import Readings
from rfsolve.solvers.fitting.reduced.controls import Controls
from rfsolve.solvers.fitting.reduced.descent import Bottom, lowered
from rfsolve.solvers.fitting.reduced.errors import Round, estimated
from rfsolve.solvers.fitting.reduced.forward import Discretise
from rfsolve.solvers.fitting.reduced.splines import Splines
from rfsolve.solvers.fitting.reduced.trial import Model, Trial
from rfsolve.symbolic.nodes import ZERO, Jet, Node, Symbol
from rfsolve.symbolic.program import Program, by_axis, stack

logger = logging.getLogger("rfsolve")

_FIRST_SPANS, _MOST_ROUNDS = 4, 16
# Dense readings are searched for detail with up to so many spans.
_MOST_SEARCHED_SPANS = 128
# The Hessian is dense, and takes some seconds at this size.
_MOST_COEFFICIENTS = 5000
# A round aims at no more error than this, and a solve at no more than the second.
_LOOSEST_AIM, _LOOSEST_SOLVE = 3e-2, 3e-3
# The solve gets this share of a round's aim, and the descent the second.
_SOLVE_SHARE, _DESCENT_SHARE = 0.4, 0.1
# The most by which one round can show the fit to magnify a solve's error.
_MOST_GAIN = 1e3
# Splines are halved while they leave this share of the tolerance.
_SPLINES_SHARE = 0.6
# Descents that may fail to settle.
_MOST_FAILURES = 2


def fit_reduced(
    problem: Problem,
    guesses: Mapping[Symbol, Node],
    start: Functions | None,
    discretise: Discretise,
    context: Context,
) -> Answer | None:
    """The least cost downhill from some functions, or from the guesses.

    None if the controls do not determine the fields there, or if the descent leads nowhere.
    """
    tol, readings = context.tol, Readings(problem, has_priors=False)
    noise, model, is_near, gain, failures = NoiseLevels(problem), None, False, 1.0, 0
    controls = Controls(problem, Splines(problem.domain.extent, controls_of(problem), _FIRST_SPANS))
    numbers = controls.projected(partial(_first_values, problem, guesses, start))
    aim = max(_LOOSEST_AIM, tol)
    for _ in range(_MOST_ROUNDS):
        own = replace(
            context, tol=min(_SOLVE_SHARE * aim / gain, _LOOSEST_SOLVE), best=None, steps=0
        )
        if own.tol < EPSILON:
            raise Stuck(ROUND_OFF)
        try:
            if not (found := discretise(controls, numbers, start, own)):
                return None
            first = Trial(controls, readings, noise, context, numbers, found.forward)
            bottom = _settled(first, _DESCENT_SHARE * aim, model)
        except (Stuck, ProblemError, np.linalg.LinAlgError) as failure:
            logger.debug("no reduced fit: %s", failure)
            context.budget.require()
            if is_near and isinstance(failure, Stuck):
                raise
            return None
        finally:
            context.steps += own.steps
        trial, model, failures = bottom.trial, bottom.model, failures + (not bottom.is_settled)
        if failures > _MOST_FAILURES or not model.is_determined:
            return None
        last = estimated(first, bottom, found.answer, may_end := not _may_hide_detail(trial))
        _note(last, controls, context)
        if last.answer.error <= tol:
            return last.answer._replace(standard_errors=model.standard_errors())
        is_coarse = last.truncation > _SPLINES_SHARE * tol or not may_end
        if (is_near := last.is_near) and (last.lasting > aim / 2 or not is_coarse):
            gain = float(np.clip(last.lasting / own.tol, gain, _MOST_GAIN * gain))
        start, numbers, aim = last.answer.expansion, trial.numbers, tol
        if is_coarse:
            controls, numbers = _halved(controls, numbers)
            aim = max(tol, min(last.hoped, _LOOSEST_AIM))
    return None


def _first_values(
    problem: Problem,
    guesses: Mapping[Symbol, Node],
    start: Functions | None,
    symbol: Symbol,
    points: Host,
) -> Host:
    if start:
        return np.asarray(start.jets([Jet(symbol, ())], points)[0])
    coordinates = by_axis(points, problem.domain.extent.has_time)
    return np.asarray(stack(Program([guesses.get(symbol, ZERO)])(coordinates), len(points))[0])


def _settled(trial: Trial, accuracy: float, earlier: Model | None) -> Bottom:
    """The minimum, with the noise that its misfits show."""
    bottom = lowered(trial, accuracy, earlier)
    while bottom.is_settled and trial.noise.reweigh(bottom.model.scatter, trial.context.tol):
        bottom = lowered(replace(bottom.trial), accuracy, bottom.model)
    return bottom


def _halved(controls: Controls, numbers: Host) -> tuple[Controls, Host]:
    """The same functions on finer splines."""
    if (
        splines := controls.splines.with_spans(2 * controls.splines.most_spans)
    ).size > _MOST_COEFFICIENTS:
        names = " and ".join(dict.fromkeys(s.owner.name for s in splines.symbols if s.axes))
        raise Stuck(
            f"{names} would need more than {_MOST_COEFFICIENTS} coefficients: loosen tol, or "
            "regularise it more strongly or by a higher derivative"
        )
    finer = Controls(controls.problem, splines)
    return finer, finer.taken_from(controls.splines, numbers)


def _may_hide_detail(trial: Trial) -> bool:
    """Whether a misfit that is not known to be noise could be of waves too short for the spans."""
    splines = trial.controls.splines
    # The first ones are too few to show how fast their error falls.
    needed = 2.0 * _FIRST_SPANS * bool(splines.breaks)
    for measurement in trial.controls.problem.measurements if splines.breaks else ():
        misses, points = trial.misses[trial.readings.rows[measurement]], measurement.points
        if measurement.noise is None or misses @ misses > greatest_squares(len(misses)):
            axes = max(int(np.count_nonzero(np.ptp(points, axis=0))), len(splines.breaks))
            needed = max(needed, len(points) ** (1 / axes) / 2)
    can_halve = splines.with_spans(2 * splines.most_spans).size <= _MOST_COEFFICIENTS
    return can_halve and splines.most_spans < min(needed, _MOST_SEARCHED_SPANS)


def _note(found: Round, controls: Controls, context: Context) -> None:
    size, error = controls.splines.size, found.answer.error
    report(f"{size} coefficients, error about {error:.0e}")
    logger.debug(
        "%.3f s: %d coefficients, whose splines leave %.1e and whose solves %.1e",
        *(context.budget.seconds(), size, found.truncation, found.lasting),
    )
    if context.is_best(error):
        context.best = Best(partial(Answer._make, found.answer), error)
