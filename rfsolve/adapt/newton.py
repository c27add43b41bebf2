"""Newton's method on one space. For a linear problem it is iterative refinement.

A step is judged by the correction that would follow it with the same factors, which is Deuflhard's
natural monotonicity test, and depends on no scaling of the equations. Where damping fails, steps
are implicit ones in pseudo-time.
"""

from __future__ import annotations

import logging
from dataclasses import dataclass

import numpy as np

from rfsolve.adapt.context import Context
from rfsolve.adapt.norms import natural_sizes, norms, sizes_of
from rfsolve.arrays import Host
from rfsolve.discrete.factorization import Factorization
from rfsolve.discrete.galerkin import System
from rfsolve.discrete.units import typical_rate

logger = logging.getLogger("rfsolve")

_MOST_FACTORISATIONS, _MOST_CORRECTIONS = 30, 30
# The least damping of a first step, which may be far out of scale, and of a later one beside that.
_LEAST_DAMPING, _STALLED = 1e-12, 1e-3
# A step this short that fresh factors cannot improve on is noise.
_ROUND_OFF = 1e-8
# Old factors are kept while they shrink the correction by this much. A step with them is far
# cheaper.
_CONTRACTION = 0.3
# Refinement that shrinks it by less than this has reached round-off.
_STAGNATION = 0.8
# Pseudo-time steps grow or shrink towards this contraction.
_AIM = 0.5
# Rates of pseudo-time, in units of the slowest diffusion: the first, and one that counts as none.
_FIRST_RATE, _LEAST_RATE = 10.0, 0.03
# For damping, a field counts as no smaller than this much of its natural size.
_LEAST_WEIGHT = 1e-3


@dataclass(frozen=True)
class Iterate:
    """Where the iteration ended, and the last factors."""

    state: Host
    factors: Factorization
    change: float
    """The relative size of the last correction, which bounds what is left."""
    is_settled: bool = True
    rate: float = 0.0
    """One over the step in pseudo-time."""


def factorise(system: System, state: Host, rate: float, context: Context) -> Factorization | None:
    """The factors at a state, unless the Jacobian is singular or not finite there."""
    context.steps += 1
    try:
        at = system.linearise(state)
        inertia = rate * typical_rate(system.form) ** 2 * at.stabilisation.typical
        return Factorization(system, at, inertia, context.backend, context.budget)
    except np.linalg.LinAlgError:
        return None


def correction(factors: Factorization, state: Host, origin: Host | None = None) -> Host:
    """The step from a state with some factors, within a step of pseudo-time from an origin."""
    rows = factors.system.residual(state[None], factors.at)
    if origin is not None:
        rows += factors.inertial(state[None] - origin)
    return np.asarray(-factors.solve(rows)[0])


class _Path:
    """The step from a state with fresh factors, and the norm in which steps are compared."""

    def __init__(self, factors: Factorization, state: Host, is_implicit: bool) -> None:
        self.factors, self._state, self._space = factors, state, factors.system.space
        self._origin = state if is_implicit else None
        self.step = correction(factors, state)
        ends = (sizes_of(self._space, end, factors.at.units) for end in (state, state + self.step))
        sizes = np.maximum(*ends)
        natural = natural_sizes(self._space, sizes, factors.at.units)
        self._scales = np.maximum(sizes, _LEAST_WEIGHT * natural)

    @classmethod
    def at(cls, system: System, state: Host, rate: float, context: Context) -> _Path | None:
        """None if there is no finite step."""
        factors = factorise(system, state, rate, context)
        try:
            path = factors and cls(factors, state, bool(rate))
        except np.linalg.LinAlgError:
            return None
        return path if path and np.isfinite(path.step).all() else None

    def length(self, step: Host) -> float:
        """Infinite if the step is not finite."""
        length = np.linalg.norm(norms(self._space, step) / self._scales)
        return float(length) if np.isfinite(length) else np.inf

    def change(self, state: Host, step: Host) -> float:
        """A step's size as ``tol`` measures it."""
        sizes = sizes_of(self._space, state + step, self.factors.at.units)
        return float((norms(self._space, step) / sizes).max())

    def search(self, damping: float, least: float) -> tuple[float, Host] | None:
        """The part of the step after which the correction is shorter, and that correction."""
        length = self.length(self.step)
        while damping >= least:
            following = correction(self.factors, self._state + damping * self.step, self._origin)
            if self._space.form.is_linear or self.length(following) <= (1 - damping / 4) * length:
                return damping, following
            # How far the residual strays from its tangent says how long a step may be.
            strain = 2 * self.length(following - (1 - damping) * self.step) / (damping**2 * length)
            damping *= float(np.clip(1 / strain / damping, 0.1, 0.5)) if strain < np.inf else 0.3
            if length < _ROUND_OFF:
                break
        return None

    def finished(self, following: Host, accuracy: float) -> Iterate:
        """Where corrections with these factors lead after the whole step, while they are quick."""
        state, length, is_linear = (
            self._state + self.step,
            self.length(self.step),
            self._space.form.is_linear,
        )
        for _ in range(_MOST_CORRECTIONS):
            ratio, change = self.length(following) / length, self.change(state, following)
            if change <= accuracy * max(1 - ratio, 0.1) or (is_linear and not ratio < _STAGNATION):
                return Iterate(state + following, self.factors, change)
            if not is_linear and ratio > _CONTRACTION:
                break
            after = correction(self.factors, state + following)
            if not np.isfinite(after).all():
                break
            state, length, following = state + following, ratio * length, after
        return Iterate(state, self.factors, change / (1 - _STAGNATION), is_settled=is_linear)


def converge(
    system: System, start: Host, accuracy: float, context: Context, rate: float = 0.0
) -> Iterate | None:
    """Iterate until corrections are below an accuracy. None if no step can be taken at all.

    If that fails, steps in pseudo-time start again, at a rate if one is given.
    """
    found = _iterate(system, start, accuracy, context, 0.0)
    if system.form.is_linear or (found and found.is_settled):
        return found
    return _iterate(system, start, accuracy, context, rate or _FIRST_RATE) or found


def _iterate(
    system: System, state: Host, accuracy: float, context: Context, rate: float
) -> Iterate | None:
    reached, damping, least = None, 1.0, _LEAST_DAMPING
    for _ in range(_MOST_FACTORISATIONS * (2 if rate else 1)):
        if not (path := _Path.at(system, state, rate, context)):
            break
        length, change = path.length(path.step), path.change(state, path.step)
        if not rate and change <= accuracy:
            return Iterate(state + path.step, path.factors, change)
        if not (found := path.search(damping, least)):
            return (
                Iterate(state, path.factors, change)
                if length < _ROUND_OFF and not rate
                else reached
            )
        damping, ratio = found[0], path.length(found[1]) / (length or 1.0)
        logger.debug(
            "Newton: rate %.0e, step %.1e, damping %.2g, ratio %.2g", rate, length, damping, ratio
        )
        reached = Iterate(state + damping * path.step, path.factors, change, False, rate)
        if damping == 1 and not rate and (reached := path.finished(found[1], accuracy)).is_settled:
            break
        rate *= float(np.clip(ratio / _AIM, 0.1, 2.0)) if damping == 1 else min(1 / damping, 4.0)
        rate *= rate > _LEAST_RATE
        least = _STALLED * damping if least == _LEAST_DAMPING else least
        state, damping = reached.state, min(1.0, 4 * damping)
    return reached
