"""Newton's method, for either formulation. For a linear problem it is iterative refinement.

A step is judged by the correction that would follow it with the same factors, which is Deuflhard's
natural monotonicity test, and depends on no scaling of the equations.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from rfsolve.arrays import Host

logger = logging.getLogger("rfsolve")

Factors = TypeVar("Factors", covariant=True)

_MOST_CORRECTIONS = 30
# The least damping of a later step, beside that of the first.
_STALLED = 1e-3
# A step this short that fresh factors cannot improve on is noise.
_ROUND_OFF = 1e-8
# Refinement that shrinks the correction by less than this has reached round-off.
_STAGNATION = 0.8
# Pseudo-time steps grow or shrink towards this contraction.
_AIM = 0.5
# A rate of pseudo-time that counts as none.
_LEAST_RATE = 0.03
# For damping, a field counts as no smaller than this much of its natural size.
_LEAST_WEIGHT = 1e-3


class Linearised(Protocol[Factors]):
    """Some equations with their Jacobian factorised at a state."""

    @property
    def factors(self) -> Factors:
        """What the caller keeps of the last one."""

    @property
    def is_linear(self) -> bool:
        """Whether the Jacobian is the same at every state."""

    def correction(self, state: Host, origin: Host | None) -> Host:
        """The step from any state, within a step of pseudo-time from an origin if there is one."""

    def norms(self, state: Host) -> Host:
        """Each unknown's."""

    def sizes(self, state: Host) -> Host:
        """What each unknown's error is relative to."""

    def natural_sizes(self, sizes: Host) -> Host:
        """The size at which each unknown would weigh as much as the greatest does."""

    def is_negligible(self, change: float) -> bool:
        """Whether a relative change that is left is small enough."""


class Effort(NamedTuple):
    """How long to try, and when to factorise again."""

    factorisations: int
    least_damping: float
    """That of a first step, which may be far out of scale."""
    contraction: float
    """Factors are kept while they shrink the correction by this much; at zero, for one step."""


@dataclass(frozen=True)
class Iterate(Generic[Factors]):
    """Where the iteration ended, and the last factors."""

    state: Host
    factors: Factors
    change: float
    """The relative size of the last correction, which bounds what is left."""
    is_settled: bool = True
    rate: float = 0.0
    """One over the step in pseudo-time."""


class _Path(Generic[Factors]):
    """The step from a state with fresh factors, and the norm in which steps are compared."""

    def __init__(self, at: Linearised[Factors], state: Host, is_implicit: bool) -> None:
        self.at, self._state, self._origin = at, state, state if is_implicit else None
        self.step = at.correction(state, None)
        sizes = np.maximum(at.sizes(state), at.sizes(state + self.step))
        self._scales = np.maximum(sizes, _LEAST_WEIGHT * at.natural_sizes(sizes))

    def length(self, step: Host) -> float:
        """Infinite if the step is not finite."""
        length = np.linalg.norm(self.at.norms(step) / self._scales)
        return float(length) if np.isfinite(length) else np.inf

    def change(self, state: Host, step: Host) -> float:
        """A step's size as ``tol`` measures it."""
        return float((self.at.norms(step) / self.at.sizes(state + step)).max())

    def search(self, damping: float, least: float) -> tuple[float, Host] | None:
        """The part of the step after which the correction is shorter, and that correction."""
        length = self.length(self.step)
        while damping >= least:
            following = self.at.correction(self._state + damping * self.step, self._origin)
            if self.at.is_linear or self.length(following) <= (1 - damping / 4) * length:
                return damping, following
            # How far the residual strays from its tangent says how long a step may be.
            strain = 2 * self.length(following - (1 - damping) * self.step) / (damping**2 * length)
            damping *= float(np.clip(1 / strain / damping, 0.1, 0.5)) if strain < np.inf else 0.3
            if length < _ROUND_OFF:
                break
        return None

    def finished(self, following: Host, contraction: float) -> Iterate[Factors]:
        """Where corrections with these factors lead after the whole step, while they are quick."""
        at, state, length = self.at, self._state + self.step, self.length(self.step)
        for _ in range(_MOST_CORRECTIONS):
            ratio, change = self.length(following) / length, self.change(state, following)
            is_stagnant = at.is_linear and not ratio < _STAGNATION
            if is_stagnant or at.is_negligible(change / max(1 - ratio, 0.1)):
                return Iterate(state + following, at.factors, change)
            if not at.is_linear and ratio > contraction:
                break
            after = at.correction(state + following, None)
            if not np.isfinite(after).all():
                break
            state, length, following = state + following, ratio * length, after
        return Iterate(state, at.factors, change / (1 - _STAGNATION), is_settled=at.is_linear)


def iterate(
    linearise: Callable[[Host, float], Linearised[Factors] | None],
    state: Host,
    effort: Effort,
    rate: float = 0.0,
) -> Iterate[Factors] | None:
    """Iterate until corrections are negligible. None if no step can be taken at all.

    ``linearise`` takes a state and a rate. Given a first ``rate``, steps are implicit ones in
    pseudo-time, which lengthen until they are Newton's.
    """
    reached, damping, least = None, 1.0, effort.least_damping
    for number in range(effort.factorisations):
        if not (path := _path(linearise(state, rate), state, rate)):
            break
        factors = path.at.factors
        length, change = path.length(path.step), path.change(state, path.step)
        if not rate and path.at.is_negligible(change):
            return Iterate(state + path.step, factors, change)
        if not (found := path.search(damping, least)):
            return Iterate(state, factors, change) if length < _ROUND_OFF and not rate else reached
        damping, ratio = found[0], path.length(found[1]) / (length or 1.0)
        logger.debug(
            "Newton: rate %.0e, step %.1e, damping %.2g, ratio %.2g", rate, length, damping, ratio
        )
        reached = Iterate(state + damping * path.step, factors, change, False, rate)
        if damping == 1 and not rate and effort.contraction:
            reached = path.finished(found[1], effort.contraction)
            if reached.is_settled:
                break
        rate *= float(np.clip(ratio / _AIM, 0.1, 2.0)) if damping == 1 else min(1 / damping, 4.0)
        rate *= rate > _LEAST_RATE
        least = least if number else max(least, _STALLED * damping)
        state, damping = reached.state, min(1.0, 4 * damping)
    return reached


def _path(at: Linearised[Factors] | None, state: Host, rate: float) -> _Path[Factors] | None:
    """None if there is no finite step."""
    try:
        path = _Path(at, state, bool(rate)) if at else None
    except np.linalg.LinAlgError:
        return None
    return path if path and np.isfinite(path.step).all() else None
