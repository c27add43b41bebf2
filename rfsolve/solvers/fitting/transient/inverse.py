"""Parameters fitted to observations of an initial-value problem.

Rough marches find the valley. Each stricter march then starts where the last one put the minimum,
so that the step which it still asks for measures that one's error, and bounds its own.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rfsolve.arrays import EPSILON, Host
from rfsolve.budget import ROUND_OFF, Stuck
from rfsolve.context import Best, Context
from rfsolve.problem.controls import guessed_numbers
from rfsolve.problem.evolution import Evolution, evolution_of
from rfsolve.problem.noise import NoiseLevels
from rfsolve.problem.problem import Problem
from rfsolve.results.answer import WEAK_FORM, Answer
from rfsolve.solvers.fitting.marquardt import FIRST_RADIUS, Minimum, Quadratic
from rfsolve.solvers.fitting.readings import Readings
from rfsolve.solvers.fitting.transient.search import search, settled
from rfsolve.solvers.fitting.transient.shooting import Shooting
from rfsolve.solvers.fitting.transient.shot import Shot
from rfsolve.solvers.transient import first_lines
from rfsolve.symbolic.nodes import Node, Symbol

# The tolerance of the marches that seek the valley.
_ROUGH = 2e-3
# The share of the tolerance that the last march aims at, and that which it may turn out to have.
_SHARE, _ENOUGH = 0.6, 0.8
# Each tolerance is below the last by between these factors; the last, by at most the third.
_LEAST_FALL, _MOST_FALL, _MOST_LAST_FALL = 4.0, 1e3, 40.0
# Cells of this tolerance show whether the readings determine a number.
_DISCERNING = 1e-5
# Descents that may fail to settle.
_MOST_FAILURES = 2


def fit_in_time(
    problem: Problem, guesses: Mapping[Symbol, Node], context: Context
) -> Answer | None:
    """The solution that misses the observations least; None if marches cannot find it."""
    evolution = _evolution(problem, guesses)
    lines = evolution and first_lines(evolution, guesses, replace(context, tol=_ROUGH))
    if not evolution or not lines:
        return None
    readings, noise = Readings(problem), NoiseLevels(problem)
    shooting = Shooting(evolution, guesses, readings, noise, context, _ROUGH)
    found = search(shooting, lines.is_dissipative)
    return _polished(found, context) if found and found.is_settled else None


def _evolution(problem: Problem, guesses: Mapping[Symbol, Node]) -> Evolution | None:
    """That which holds the Parameters at their guesses, if only readings and priors bind those."""
    held = guessed_numbers(problem, guesses)
    is_free = all(any(j.payload.symbol not in held for j in r.jets) for r in problem.relations)
    if not is_free or any(not p.is_interior or p.residual.axes for p in problem.penalties):
        return None
    return evolution_of(problem, held)


def _polished(found: Minimum[Shot], context: Context) -> Answer:
    """Tighten the marches until the fit meets the tolerance."""
    aim, failures = _SHARE * context.tol, 0
    while True:
        last, second = _reweighed(found.point), found.second
        if (tol := _tightened(last.shooting.tol, aim)) < EPSILON:
            raise Stuck(ROUND_OFF)
        step = Quadratic(last, second).step(FIRST_RADIUS)[0]
        shooting = last.shooting.within(tol, _ENOUGH * context.tol if tol <= aim else None)
        shot = _reweighed(shooting.shot(last.after(step), last))
        fit = _Fit(shot, second)
        if context.is_best(fit.error):
            context.best = Best(fit.answer, fit.error)
        if fit.error <= context.tol and not shot.undetermined:
            return fit.answer()
        # If the steps go on shrinking as they did, the next march will have little left to ask for.
        is_quick = fit.change**2 < _tightened(tol, aim) * last.change(step)
        found = Minimum(shot, fit.change, True, second) if is_quick else settled(shot, second)
        failures += not found.is_settled
        is_discerning = tol <= _DISCERNING or not shot.problem.domain.extent.solid
        if failures > _MOST_FAILURES or (found.point.undetermined and is_discerning):
            raise found.point.failure()
        if found.point.undetermined:
            aim = min(aim, _DISCERNING)
        elif fit.is_near and found.point is shot:
            aim = min(aim, tol * _SHARE * context.tol / fit.own_error)


def _tightened(tol: float, aim: float) -> float:
    """The next tolerance. The last must follow one so near it that their difference is small."""
    if tol > _MOST_LAST_FALL * aim:
        return max(_LEAST_FALL * aim, tol / _MOST_FALL)
    return min(aim, tol / _LEAST_FALL)


def _reweighed(shot: Shot) -> Shot:
    """With the noise that its misfits show."""
    while shot.shooting.noise.reweigh(shot.scatter, shot.shooting.tol):
        shot = shot.reweighed()
    return shot


class _Fit:
    """A march with the step that it still asks for, and the errors of both."""

    def __init__(self, shot: Shot, second: Host | None) -> None:
        model = Quadratic(shot, second)
        self._shot, self._step = shot, model.full
        self._shift = -shot.errors @ model.left @ model.inverse
        """What the march's error does to the numbers, if its signs are right."""
        own = np.hypot(shot.norms(self._shift), shot.spread(model, shot.errors)) / shot.sizes
        own[np.delete(np.arange(len(own)), shot.owners)] += shot.answer.error
        self.own_error = float(own.max()) + EPSILON
        self.error = float(np.hypot(own, shot.norms(self._step) / shot.sizes).max())
        self.change = shot.change(self._step)
        self.is_near = model.length < FIRST_RADIUS
        """Whether the errors at the minimum will be like these."""

    def answer(self) -> Answer:
        shot = self._shot
        shift = self._shift + np.copysign(self._step, self._shift)
        errors = [*shot.answer.error_terms, shot.extrapolated(shift, 0.0)]
        functions = shot.extrapolated(self._step * self.is_near)
        deviations = shot.standard_errors(shot.shooting.noise)
        return Answer(functions, self.error, errors, deviations, WEAK_FORM)
