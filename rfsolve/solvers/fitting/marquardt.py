"""Nonlinear least squares in a few numbers, by Levenberg and Marquardt's steps in a trust region.

Where a large misfit makes Gauss-Newton steps converge slowly, the second derivatives are added.
"""

from __future__ import annotations

import logging
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from rfsolve.arrays import EPSILON, Host

logger = logging.getLogger("rfsolve")

FIRST_RADIUS = 0.5
"""A cautious one, in the unit of the scales."""
_MOST_STEPS, _MOST_ROUGH_STEPS = 100, 15
# Shares of the predicted fall: the least that a step must gain, and those that resize the region.
_ACCEPTED, _POOR, _GOOD = 1e-4, 0.25, 0.75
_SHRINKAGE, _GROWTH = 0.4, 3.0
# A step this short is also taken if the next is shorter: its fall may be lost in rounding.
_LOCAL = 1e-2
# Steps shorter than this that no longer shrink are round-off.
_ROUND_OFF = 1e-7
# A step that scales a number by this ratio is repeated while it leaves this much of the cost.
_GREAT_RATIO, _STEEP = 1.4, 0.5
# A long step that leaves this much of the cost is on a plateau.
_LEVEL = 0.999
# A region this small has collapsed.
_LEAST_RADIUS = 1e-9
# Convergence is slow if a step leaves this much of the next one.
_SLOW = 0.3
# The misfit is large if a step promises less than this share of the cost.
_LARGE_MISFIT = 0.2
# Second derivatives hold for steps up to this length.
_HESSIAN_REACH = 0.3
# The length of a difference quotient's step, and the least share of JᵀJ that a Hessian keeps.
_INCREMENT, _LEAST_CURVATURE = 1e-4, 0.02
# Singular values this far below the greatest are round-off.
_RANK = 1e-12
# Marquardt's parameters that are tried, in the unit of the greatest squared singular value.
_DAMPINGS = 1.25 ** np.arange(-250.0, 500.0)


class Point(Protocol):
    """Some values of the numbers."""

    @property
    def numbers(self) -> Host:
        """Those values."""

    @property
    def misfits(self) -> Host:
        """Those whose squares add up to the cost."""

    @property
    def jacobian(self) -> Host:
        """Misfits by numbers."""

    @property
    def scales(self) -> Host:
        """For each number, one over a change that counts as large."""

    @property
    def is_geometric(self) -> bool:
        """Whether its own steps scale the numbers, so that decades take few."""

    def change(self, step: Host) -> float:
        """A step's size, as the accuracy measures it."""

    def moved(self, step: Host) -> Self | None:
        """The point after a step; None if it has no misfits."""


P = TypeVar("P", bound=Point)


class Minimum(NamedTuple, Generic[P]):
    """Where a descent ended."""

    point: P
    change: float
    """That of the step which would come next."""
    is_settled: bool
    second: Host | None
    """The Hessian less JᵀJ, if that mattered."""

    @property
    def cost(self) -> float:
        """The sum of the squared misfits."""
        return _cost(self.point)


class Quadratic:
    """A model of the cost near a point: |pulls + values · (axes @ step)|², and a constant."""

    def __init__(self, point: Point, second: Host | None = None) -> None:
        self._scales = point.scales
        left, values, right = np.linalg.svd(point.jacobian / self._scales, full_matrices=False)
        kept = values > _RANK * values.max(initial=0.0)
        left, values, right = left[:, kept], values[kept], right[kept]
        if second is not None:
            inverse = right / self._scales / values[:, None]
            bends, turn = np.linalg.eigh(np.eye(len(values)) + inverse @ second @ inverse.T)
            roots = np.sqrt(np.maximum(np.abs(bends), _LEAST_CURVATURE))
            inner, values, right = np.linalg.svd(
                (turn * roots).T @ (values[:, None] * right), full_matrices=False
            )
            left = left @ (turn / roots) @ inner
        self.left, self._values = left, values
        """With ``inverse``: the step for some misfits is ``-misfits @ left @ inverse``."""
        self.inverse = right / values[:, None] / self._scales
        self._pulls = point.misfits @ left
        self.full = -self._pulls @ self.inverse
        self.length = float(np.linalg.norm(self._pulls / values))
        self.pull = float(np.linalg.norm(self._pulls))
        """The norm of the part of the misfits that the full step removes."""
        self.slope = float(values.max(initial=0.0))

    def step(self, radius: float) -> tuple[Host, float]:
        """The best step within a radius, and the fall of the cost that it promises."""
        shares = np.ones(len(self._values))
        if self.length > radius:
            squares = (self._values / self._values[0]) ** 2
            options = squares / (squares + _DAMPINGS[:, None])
            lengths = np.linalg.norm(options * self._pulls / self._values, axis=1)
            shares = options[np.argmax(lengths <= radius)]
        fall = float(self._pulls**2 @ (shares * (2 - shares)))
        return -(shares * self._pulls) @ self.inverse, fall


def is_finite(point: Point) -> bool:
    """Whether a point's misfits and their slopes can be squared."""
    return bool(np.isfinite(np.linalg.norm(point.misfits) + np.linalg.norm(point.jacobian)))


def descend(
    point: P,
    accuracy: float,
    radius: float,
    second: Host | None = None,
    is_rough: bool = False,
    blur: float = 0.0,
) -> Minimum[P]:
    """Step downhill, first within a radius, until the next step is below an accuracy.

    A rough descent, which only seeks a start, gives up early. Misfits that are known only to
    within some ``blur`` are not changed by less.
    """
    model, is_current = Quadratic(point, second), False
    for _ in range(_MOST_ROUGH_STEPS if is_rough else _MOST_STEPS):
        if point.change(model.full) <= accuracy or model.pull <= blur or radius < _LEAST_RADIUS:
            break
        (step, promise), cost = model.step(radius), _cost(point)
        length, trial, gain = min(radius, model.length), point.moved(step), -np.inf
        if trial:
            gain = (cost - _cost(trial)) / (promise + EPSILON * cost)
        logger.debug(
            "fit: cost %.6e, step %.1e of %.1e, gain %.2g", cost, length, model.length, gain
        )
        if trial and gain > _POOR and not point.is_geometric:
            trial = _stretched(point, trial)
        is_local, is_slow = model.length <= min(_LOCAL, radius), gain < _POOR
        if trial and (gain > _ACCEPTED or is_local) and is_finite(trial):
            second = second if length < _HESSIAN_REACH else None
            following = Quadratic(trial, second)
            if model.length <= radius:
                is_slow = following.length > _SLOW * model.length
            if is_slow and model.length < _ROUND_OFF:
                break
            if is_local and following.length < model.length:
                gain = max(gain, _POOR)
            if is_rough and length >= FIRST_RADIUS and cost >= _cost(trial) > _LEVEL * cost:
                break
            if gain > _ACCEPTED:
                point, model, is_current = trial, following, False
        else:
            gain = -np.inf
        if (
            is_slow
            and trial
            and not is_current
            and promise < _LARGE_MISFIT * cost
            and length < _HESSIAN_REACH
        ):
            increment = max(_INCREMENT, np.sqrt(blur / model.slope))
            second, is_current = _second_order(point, increment), True
            model = Quadratic(point, second)
        if gain < _POOR:
            radius = min(_SHRINKAGE * length, max(np.sqrt(length), 1.0))
        elif gain > _GOOD:
            radius = max(radius, _GROWTH * length)
    change = point.change(model.full)
    is_settled = change <= accuracy or model.pull <= blur or model.length < _ROUND_OFF
    return Minimum(point, change, is_settled, second)


def _stretched(point: P, trial: P) -> P:
    """A step's great ratios, applied again and squared for as long as the cost falls steeply.

    A Gauss-Newton step at most doubles a modulus, which may start many decades off.
    """
    ratios = np.nan_to_num(trial.numbers / point.numbers, posinf=1.0)
    ratios[~(np.abs(np.log(ratios)) > np.log(_GREAT_RATIO))] = 1.0
    power, growth = 1.0, 2.0

    def falls_beyond(own: P) -> bool:
        return bool(own.misfits @ own.jacobian @ (own.numbers * np.log(ratios)) < 0)

    while falls_beyond(trial) and power >= 1 and _cost(trial) < _STEEP * _cost(point):
        step = trial.numbers * (ratios**power - 1)
        further = trial.moved(step)
        is_lower = further and _cost(further) < _STEEP * _cost(trial) and is_finite(further)
        # Past the minimum along this line lies a plateau, where the cost may be lower too.
        if further and is_lower and falls_beyond(further):
            point, trial, power = trial, further, growth * power
        else:
            power, growth = power / 2, 0.5
    return trial


def _cost(point: Point) -> float:
    return float(point.misfits @ point.misfits)


def _second_order(point: Point, increment: float) -> Host | None:
    """The misfits times their second derivatives, by differences."""
    rows = []
    for step in np.diag(increment / point.scales):
        if not (near := point.moved(step)):
            return None
        rows.append(point.misfits @ (near.jacobian - point.jacobian) / step.sum())
    second = np.array(rows)
    return (second + second.T) / 2 if np.isfinite(second).all() else None
