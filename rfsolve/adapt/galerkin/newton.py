"""Newton's method on a weak form; where damping fails, pseudo-time and then continuation."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from rfsolve.adapt.galerkin.norms import natural_sizes, norms, sizes_of
from rfsolve.adapt.newton import Effort, Iterate, iterate
from rfsolve.arrays import Host
from rfsolve.context import Context
from rfsolve.discrete.galerkin.factorization import Factorization
from rfsolve.discrete.galerkin.system import System
from rfsolve.discrete.galerkin.units import typical_rate

# A step with old factors is far cheaper than new ones are.
_NEWTON = Effort(factorisations=30, least_damping=1e-12, contraction=0.3)
_PSEUDO_TIME = _NEWTON._replace(factorisations=60)
# The first rate of pseudo-time, in units of the slowest diffusion.
_FIRST_RATE = 10.0
# A stride of continuation must converge at once: one that needs damping may have left the branch.
_CORRECTOR = Effort(factorisations=4, least_damping=1.0, contraction=0.3)
# Its accuracy, as a share of its length.
_STRIDE_ACCURACY = 1e-3
_FIRST_STRIDE, _SHORTEST_STRIDE = 1 / 4, 1 / 100


def factorise(
    system: System, state: Host, rate: float, context: Context, may_be_rough: bool = False
) -> Factorization | None:
    """The factors at a state, unless the Jacobian is singular or not finite there."""
    context.steps += 1
    try:
        at = system.linearise(state)
        inertia = rate * typical_rate(system.form) ** 2 * at.stabilisation.typical
        may_be_rough = may_be_rough and system.form.is_linear and not context.needs_double
        factors = Factorization(system, at, inertia, context.backend, context.budget, may_be_rough)
    except np.linalg.LinAlgError:
        return None
    context.needs_double |= factors.needs_double
    return factors


def correction(
    factors: Factorization, state: Host, origin: Host | None = None, loads: Host | float = 0.0
) -> Host:
    """The step from a state with some factors, within a step of pseudo-time from an origin."""
    rows = factors.system.residual(state[None], factors.at) - loads
    if origin is not None:
        rows += factors.inertial(state[None] - origin)
    return np.asarray(-factors.solve(rows)[0])


@dataclass(frozen=True)
class _Linearised:
    factors: Factorization
    accuracy: float
    loads: Host | float = 0.0
    """What the rows are to equal."""

    @property
    def is_linear(self) -> bool:
        return self.factors.system.form.is_linear

    def correction(self, state: Host, origin: Host | None) -> Host:
        return correction(self.factors, state, origin, self.loads)

    def norms(self, state: Host) -> Host:
        return norms(self.factors.system.space, state)

    def sizes(self, state: Host) -> Host:
        return sizes_of(self.factors.system.space, state, self.factors.at.units)

    def natural_sizes(self, sizes: Host) -> Host:
        return natural_sizes(self.factors.system.space, sizes, self.factors.at.units)

    def is_negligible(self, change: float) -> bool:
        return change <= self.accuracy


def converge(
    system: System,
    start: Host,
    accuracy: float,
    context: Context,
    rate: float = 0.0,
    may_be_rough: bool = False,
) -> Iterate[Factorization] | None:
    """Iterate until corrections are below an accuracy. None if no step can be taken at all.

    If that fails, steps in pseudo-time start again, at a rate if one is given. Factors that
    ``may_be_rough`` will do for an estimate, but for nothing that needs more than two digits.
    """
    linearise = partial(_linearised, system, context, accuracy, 0.0, may_be_rough=may_be_rough)
    found = iterate(linearise, start, _NEWTON)
    if system.form.is_linear or (found and found.is_settled):
        return found
    found = iterate(linearise, start, _PSEUDO_TIME, rate or _FIRST_RATE) or found
    if found and not found.is_settled and (near := _continued(system, start, context)) is not None:
        last = iterate(linearise, near, _NEWTON)
        return last if last and last.is_settled else found
    return found


def _linearised(
    system: System,
    context: Context,
    accuracy: float,
    loads: Host | float,
    state: Host,
    rate: float,
    may_be_rough: bool = False,
) -> _Linearised | None:
    factors = factorise(system, state, rate, context, may_be_rough)
    return _Linearised(factors, accuracy, loads) if factors else None


def _continued(system: System, state: Host, context: Context) -> Host | None:
    """The end of the path R(u) = (1 - s) R(start), unless it folds. From rest, s is the load."""
    excess = system.residual(state[None], system.linearise(state))
    reached, stride = 0.0, _FIRST_STRIDE
    while reached < 1 and stride >= _SHORTEST_STRIDE:
        share = min(reached + stride, 1.0)
        linearise = partial(
            _linearised, system, context, _STRIDE_ACCURACY * stride, (1 - share) * excess
        )
        if (step := iterate(linearise, state, _CORRECTOR)) and step.is_settled:
            state, reached, stride = step.state, share, 1.5 * stride
        else:
            stride = (share - reached) / 3
    return state if reached == 1 else None
