"""L-BFGS on the objective of an implicit step."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from rfsolve.arrays import EPSILON, Array
from rfsolve.training.loss import Loss

# Secant pairs kept: all of them in the paper's longest inner loop.
_MEMORY = 40
# Wolfe's constants, as is usual for quasi-Newton methods.
_DECREASE, _FLATTENING = 1e-4, 0.9
# The round-off in a loss, relative to it, from summing its terms alone.
_SUM_NOISE = 100 * EPSILON
_MOST_TRIALS = 12


class Iterate(NamedTuple):
    """Parameters, with the loss and its gradient there."""

    theta: Array
    loss: float
    gradient: Array


@dataclass(frozen=True, eq=False)
class Proximal:
    """``J(ξ) + stiffness |ξ - anchor|² / 2``: the paper's Eq. 46, divided by η = 1 / stiffness."""

    loss: Loss
    anchor: Array
    stiffness: float
    curvature: float = 0.0
    """The trace of the loss's Hessian, if it is known."""

    def at(self, theta: Array) -> Iterate:
        """Evaluate the loss."""
        evaluation = self.loss.at(theta)
        gradient = evaluation.gradient
        return Iterate(evaluation.theta, evaluation.value, gradient)

    def value(self, point: Iterate) -> float:
        """The objective."""
        offset = point.theta - self.anchor
        return point.loss + self.stiffness * self.dot(offset, offset) / 2

    def gradient(self, point: Iterate) -> Array:
        """The objective's gradient, which is zero where Eq. 10 holds."""
        return point.gradient + self.stiffness * (point.theta - self.anchor)

    def slope(self, point: Iterate) -> float:
        """The norm of that gradient."""
        return norm(self.gradient(point), self._xp)

    def noise(self, point: Iterate) -> float:
        """The round-off in the value. Large weights that nearly cancel make most of it."""
        size = abs(self.value(point))
        return _SUM_NOISE * size + math.sqrt(size * self.curvature) * self._grain(point)

    def is_flat(self, point: Iterate) -> bool:
        """Whether the gradient is no more than rounding the parameters and residuals makes it."""
        summed = EPSILON * math.sqrt(abs(point.loss) * self.curvature)
        return self.slope(point) <= summed + (self.stiffness + self.curvature) * self._grain(point)

    def _grain(self, point: Iterate) -> float:
        return EPSILON * norm(point.theta, self._xp) / math.sqrt(point.theta.shape[0])

    def is_solved(self, point: Iterate, tol: float) -> bool:
        """Whether Eq. 10 holds, relative to the length of the step or to round-off in theta."""
        moved, size = norm(point.theta - self.anchor, self._xp), norm(point.theta, self._xp)
        return self.slope(point) <= self.stiffness * (tol * moved + EPSILON * size)

    def stiffened(self, stiffness: float, toward: Array) -> Proximal:
        """This objective plus a pull toward a point, to that total stiffness, up to a constant."""
        anchor = toward + self.stiffness / stiffness * (self.anchor - toward)
        return replace(self, anchor=anchor, stiffness=stiffness)

    def dot(self, left: Array, right: Array) -> float:
        """An inner product, without the BLAS whose threads would contend with SciPy's."""
        return float(self._xp.sum(left * right))

    @property
    def _xp(self) -> Any:
        return self.loss.backend.xp


def norm(vector: Array, xp: Any) -> float:
    """The Euclidean norm."""
    return math.sqrt(float(xp.sum(vector * vector)))


def lbfgs(
    objective: Proximal,
    point: Iterate,
    inverse: Callable[[Array], Array] | None = None,
    step_size: float | None = None,
) -> Iterator[Iterate]:
    """The iterates from a point, until none is better.

    ``inverse`` stands for the inverse Hessian before the secant updates. Each direction is scaled
    by ``step_size``, or if that is None by a line search.
    """
    dot, xp = objective.dot, objective.loss.backend.xp
    pairs: deque[tuple[Array, Array, float]] = deque(maxlen=_MEMORY)
    gradient = objective.gradient(point)
    # With no curvature known yet, move by one at most, and no further than an explicit step.
    scale = 1.0 if inverse else 1 / max(objective.stiffness, float(xp.sum(xp.abs(gradient))))
    while True:
        direction, weights = -gradient, []
        for moved, changed, product in reversed(pairs):
            weights.append(dot(moved, direction) / product)
            direction -= weights[-1] * changed
        direction = scale * (direction if inverse is None else inverse(direction))
        for moved, changed, product in pairs:
            direction += (weights.pop() - dot(changed, direction) / product) * moved
        if not dot(gradient, direction) < 0:
            return
        if step_size is None:
            found = _line_search(objective, point, direction)
        else:
            found = objective.at(point.theta + step_size * direction)
        if found is None or not math.isfinite(found.loss):
            return
        yield found
        moved, changed = found.theta - point.theta, objective.gradient(found) - gradient
        point, gradient = found, objective.gradient(found)
        if (product := dot(moved, changed)) > 0 and (
            square := dot(changed, changed if inverse is None else inverse(changed))
        ) > 0:
            pairs.append((moved, changed, product))
            scale = product / square


def _line_search(objective: Proximal, start: Iterate, direction: Array) -> Iterate | None:
    """A point that meets the weak Wolfe conditions, or failing that any lower one."""
    value, slope = objective.value(start), objective.dot(objective.gradient(start), direction)
    noise, length, short, long, best = objective.noise(start), 1.0, 0.0, math.inf, None
    for _ in range(_MOST_TRIALS):
        trial = objective.at(start.theta + length * direction)
        rise = objective.value(trial) - value
        new_slope = objective.dot(objective.gradient(trial), direction)
        if abs(rise) <= noise:
            # On a parabola the slopes give the same rise, with none of the cancellation.
            rise = length * (slope + new_slope) / 2
        if not rise <= _DECREASE * length * slope:
            long = length
        elif new_slope < _FLATTENING * slope:
            short, best = length, trial
        else:
            return trial
        if short:
            length = min(4 * short, (short + long) / 2)
        else:
            vertex = length * slope / (2 * (length * slope - rise))
            length *= min(vertex, 0.5) if vertex > 0.1 else 0.1
    return best
