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
from rfsolve.discrete.galerkin import WAVENUMBER, System

logger = logging.getLogger("rfsolve")

_MOST_FACTORISATIONS, _MOST_CORRECTIONS = 30, 30
_LEAST_DAMPING = 1e-3
# Old factors are kept while they shrink the correction by this much. A step with them is far cheaper.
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
    rate: float = 0.0
    """One over the step in pseudo-time; zero once the iteration has converged."""


def factorise(system: System, state: Host, rate: float, context: Context) -> Factorization | None:
    """The factors at a state, unless the Jacobian is singular or not finite there."""
    context.steps += 1
    try:
        at = system.linearise(state)
        inertia = (
            rate
            * (WAVENUMBER / system.space.cells.mesh.widths[0].max()) ** 2
            * at.stabilisation.typical
        )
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
    """A state with fresh factors, and the norm in which steps from it are compared."""

    def __init__(self, factors: Factorization, state: Host) -> None:
        self.factors, self.state, self._space = factors, state, factors.system.space
        self.step = correction(factors, state)
        ends = (sizes_of(self._space, end, factors.at.units) for end in (state, state + self.step))
        sizes = np.maximum(*ends)
        self._scales = np.maximum(
            sizes, _LEAST_WEIGHT * natural_sizes(self._space, sizes, factors.at.units)
        )

    def length(self, step: Host) -> float:
        """Infinite if the step is not finite."""
        length = np.linalg.norm(norms(self._space, step) / self._scales)
        return float(length) if np.isfinite(length) else np.inf

    def change(self, state: Host, step: Host) -> float:
        """A step's size as ``tol`` measures it."""
        sizes = sizes_of(self._space, state + step, self.factors.at.units)
        return float((norms(self._space, step) / sizes).max())


def _path(system: System, state: Host, rate: float, context: Context) -> _Path | None:
    factors = factorise(system, state, rate, context)
    try:
        path = factors and _Path(factors, state)
    except np.linalg.LinAlgError:
        return None
    return path if path and np.isfinite(path.step).all() else None


def converge(
    system: System, start: Host, accuracy: float, context: Context, rate: float = 0.0
) -> Iterate | None:
    """Iterate until corrections are below an accuracy. None if no step can be taken at all."""
    if not rate and ((found := _damped(system, start, accuracy, context)) or system.form.is_linear):
        return found
    return _in_pseudo_time(system, start, accuracy, context, rate or _FIRST_RATE)


def _damped(system: System, state: Host, accuracy: float, context: Context) -> Iterate | None:
    damping, is_linear = 1.0, system.form.is_linear
    for _ in range(_MOST_FACTORISATIONS):
        if not (path := _path(system, state, 0.0, context)):
            return None
        step, length = path.step, path.length(path.step)
        if (change := path.change(state, step)) <= accuracy:
            return Iterate(state + step, path.factors, change)
        while True:
            following = correction(path.factors, state + damping * step)
            # How far the residual strays from its tangent says how long a step may be.
            strain = 2 * path.length(following - (1 - damping) * step) / (damping**2 * length)
            if is_linear or path.length(following) <= (1 - damping / 4) * length:
                break
            if length < _ROUND_OFF:
                return Iterate(state, path.factors, change)
            if (damping := float(np.clip(1 / strain, damping / 10, damping / 2))) < _LEAST_DAMPING:
                return None
        logger.debug(
            "Newton: step %.1e, damping %.2g, then %.1e", length, damping, path.length(following)
        )
        state = state + damping * step
        for _ in range(_MOST_CORRECTIONS * (damping == 1)):
            ratio, change = path.length(following) / length, path.change(state, following)
            if change <= accuracy * max(1 - ratio, 0.1) or (is_linear and not ratio < _STAGNATION):
                return Iterate(state + following, path.factors, change)
            if not is_linear and ratio > _CONTRACTION:
                break
            state, length = state + following, ratio * length
            following = correction(path.factors, state)
        if is_linear:
            return Iterate(state, path.factors, change / (1 - _STAGNATION))
        damping = float(min(1.0, 4 * damping))
    return None


# A step this short that a fresh Jacobian cannot improve on is noise.
_ROUND_OFF = 1e-8


def _in_pseudo_time(
    system: System, state: Host, accuracy: float, context: Context, rate: float
) -> Iterate | None:
    reached = None
    for _ in range(_MOST_FACTORISATIONS):
        ratio = np.inf
        if path := _path(system, state, rate, context):
            following = correction(path.factors, state + path.step, state)
            ratio = path.length(following) / (path.length(path.step) or 1.0)
            logger.debug(
                "pseudo-time: rate %.1e, step %.1e, ratio %.2g", rate, path.length(path.step), ratio
            )
        if path and ratio < 1:
            state = state + path.step + following * (ratio < _AIM)
            reached = Iterate(state, path.factors, path.change(state, path.step), rate)
        rate *= float(np.clip(ratio / _AIM, 0.1, 10.0) ** 0.7)
        if rate < _LEAST_RATE:
            if found := _damped(system, state, accuracy, context):
                return found
            rate = _FIRST_RATE
    return reached
