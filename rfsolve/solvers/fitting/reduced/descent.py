"""Lowering the cost of many coefficients, by L-BFGS on top of Gauss and Newton's Hessian."""

from __future__ import annotations

import logging
from typing import NamedTuple

from rfsolve.arrays import Host
from rfsolve.problem.norms import ZERO_FIELD
from rfsolve.solvers.fitting.marquardt import FIRST_RADIUS, Quadratic, descend
from rfsolve.solvers.fitting.reduced.trial import Model, Trial

logger = logging.getLogger("rfsolve")

_MOST_STEPS = 60
# Within this reach the cost is nearly quadratic, so a sketch lasts and secants are of use.
_LOCAL = 0.1
# A step this short is also taken if the next is shorter and the cost rises by less than the second
# share: the cells' error may hide its fall.
_SHORT, _RISE = 1e-2, 1e-2
# A step that fails is cut to this share, so many times at most.
_BACKTRACKING, _MOST_CUTS = 0.3, 8
# And to this reach.
_DOWNSCALE = 0.8


class Bottom(NamedTuple):
    """Where a descent ended, and the step that would come next."""

    trial: Trial
    model: Model
    step: Host
    is_settled: bool


def lowered(trial: Trial, accuracy: float, earlier: Model | None) -> Bottom:
    """Step downhill until the next step is below an accuracy, or until none can be taken."""
    if not trial.controls.splines.breaks:
        found = descend(trial, accuracy, FIRST_RADIUS)
        step = Quadratic(found.point, found.second).full
        return Bottom(found.point, Model(found.point), step, found.is_settled)
    model, secants = Model(trial, earlier), list[tuple[Host, Host]]()
    for _ in range(_MOST_STEPS):
        step = _step(model, secants, gradient := model.gradient(trial))
        logger.debug("fit: cost %.6e, step %.1e", model.cost(trial), trial.change(step))
        if trial.change(step) <= accuracy:
            break
        if not (following := _searched(trial, model, step)):
            if not secants and model.trial is trial:
                break
            model, secants = Model(trial, model), []
            continue
        move, rise = following.numbers - trial.numbers, model.gradient(following) - gradient
        is_local = trial.reach(move) < _LOCAL and float(move @ rise) > 0
        trial, secants = following, [*secants, (move, rise)] * is_local
        if model.is_exact or trial.reach(trial.numbers - model.trial.numbers) > _LOCAL:
            model = Model(trial, model)
    return Bottom(trial, model, step, trial.change(step) <= accuracy or trial.reach(step) < _SHORT)


def _step(model: Model, secants: list[tuple[Host, Host]], gradient: Host) -> Host:
    """By the two loops of L-BFGS."""
    amounts = []
    for move, rise in reversed(secants):
        amounts.append(move @ gradient / (move @ rise))
        gradient = gradient - amounts[-1] * rise
    step = model.solve(gradient)
    for (move, rise), amount in zip(secants, reversed(amounts), strict=True):
        step += (amount - rise @ step / (move @ rise)) * move
    return -step


def _searched(trial: Trial, model: Model, step: Host) -> Trial | None:
    """The first along a step that is lower."""

    def decrement(own: Trial) -> float:
        return float(model.gradient(own) @ model.solve(model.gradient(own)))

    for _ in range(_MOST_CUTS):
        following, reach, cost = trial.moved(step), trial.reach(step), model.cost(trial)
        if following and model.cost(following) < cost:
            return following
        is_level = following and reach < _SHORT and model.cost(following) < (1 + _RISE) * cost
        if following and is_level and decrement(following) < decrement(trial):
            return following
        # A coefficient may start decades too great, and must come down without passing zero.
        is_far = 1 < reach < 1 / ZERO_FIELD**2
        step = step * (min(_BACKTRACKING, _DOWNSCALE / reach) if is_far else _BACKTRACKING)
    return None
