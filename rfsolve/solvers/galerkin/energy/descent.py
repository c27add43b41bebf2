"""Lowering an energy on one space, since its equations hold at saddles too.

Steps are those of H + cN. With c = 2 they go downhill, and c falls to zero, which is Newton's
method, as they succeed.
"""

from __future__ import annotations

import logging

import numpy as np

from rfsolve.adapt.galerkin.norms import by_unknown, norms
from rfsolve.arrays import Host
from rfsolve.context import Context
from rfsolve.discrete.galerkin.factorization import Factorization
from rfsolve.discrete.galerkin.functions import projected
from rfsolve.discrete.galerkin.kernel import Site
from rfsolve.discrete.galerkin.system import Linearisation
from rfsolve.discrete.galerkin.units import typical_rate
from rfsolve.errors import ProblemError
from rfsolve.problem.norms import TINY
from rfsolve.problem.variation import UNBOUNDED
from rfsolve.solvers.galerkin.energy.landscape import MODULUS, Landscape

logger = logging.getLogger("rfsolve")

_MOST_STEPS, _MOST_RESTORATIONS = 200, 12
# Relative steps that end the descent: one of Newton's method, which can finish, and any other.
_NEAR, _LEVEL = 1e-3, 1e-9
# A state meets the constraints if the step to them is this short.
_FEASIBLE = 1e-8
# The ratio by which c changes, and a value that counts as zero.
_EASING, _LEAST_MULTIPLE = 4.0, 1e-3
# Halvings of a step before c is raised instead; and those of a step with c = 2.
_FEW_HALVINGS, _MOST_HALVINGS = 4, 60
# The first move off a saddle, beside the state or, if that is zero, beside one.
_FIRST_MOVE, _FIRST_FROM_REST = 1e-4, 1e-30
# Fields that grow so far while the energy still falls would go on.
_RUNAWAY = 1e40


class Slope:
    """The energy around a state, with the factors of H + cN there."""

    def __init__(
        self, landscape: Landscape, at: Linearisation, state: Host, context: Context
    ) -> None:
        context.steps += 1
        self._landscape, self._system, self.state = landscape, landscape.system, state
        inertia = np.zeros(self._system.form.traced)
        self.factors = Factorization(self._system, at, inertia, context.backend, context.budget)
        self._is_constraint = landscape.constraint_rows(at)
        unknowns = self._system.form.problem.unknowns
        is_varied = np.array([not unknown.is_auxiliary for unknown in unknowns])
        self._weights = is_varied / by_unknown(landscape.space, at.units)
        self.energy, self._rounding = landscape.energy(state, at)

    def size(self, state: Host) -> float:
        """That of the varied fields, in their units."""
        return float((norms(self._landscape.space, state) * self._weights).max())

    def steps(self, state: Host) -> Host:
        """The step that meets the constraints, and the one within them."""
        rows = self._system.residual(state[None], self.factors.at)
        return -self.factors.solve(rows * [self._is_constraint, ~self._is_constraint])

    def _restored(self, state: Host) -> Host | None:
        form, last = self._system.form, np.inf
        if all(r.is_linear for r in form.constraints) and len(form.fields) == form.traced:
            return state
        for _ in range(_MOST_RESTORATIONS):
            rows = self._system.residual(state[None], self.factors.at) * self._is_constraint
            state = state - (step := self.factors.solve(rows)[0])
            if (size := self.size(step)) <= _FEASIBLE * self.size(state):
                return np.asarray(state)
            if not size < last:
                break
            last = size
        return None

    def tried(self, move: Host) -> tuple[float, Host]:
        """The energy after a move and the return to the constraints, and that state."""
        if (state := self._restored(self.state + move)) is None:
            return np.inf, self.state
        return self._landscape.energy(state, self.factors.at)[0], state

    def shortened(self, step: Host, halvings: int, is_convex: bool) -> tuple[Host, int] | None:
        """The state after the first halving of a step that lowers the energy, and their count."""
        for count in range(halvings + 1):
            energy, state = self.tried(step / 2**count)
            if not count and energy < self.energy:
                # Where the energy curves up, a stretched step might leap a low pass.
                is_free = is_convex or self.tried(2 * step)[0] <= 2 * energy - self.energy
                return (self._lowest(step, 2.0, (energy, state))[1] if is_free else state), count
            if not energy < self.energy + self._rounding and energy < np.inf:
                # A front moves along a curved valley, from which a straight step climbs out.
                energy, state = self.tried(state - self.state + self.steps(state)[1])
            if energy < self.energy + self._rounding:
                return state, count
        return None

    def _lowest(self, move: Host, ratio: float, best: tuple[float, Host]) -> tuple[float, Host]:
        """The best of a state and of ever greater moves, until the energy rises."""
        while (trial := self.tried(move := ratio * move))[0] <= best[0] + self._rounding:
            if self.size(move) > _RUNAWAY:
                if trial[0] < self.energy - self._rounding:
                    raise ProblemError(UNBOUNDED)
                break
            best = trial if trial[0] < best[0] else best
        return best

    def escape(self, mode: Host) -> Host | None:
        """The lowest state along a mode, either way; None if the energy does not fall."""
        move = mode / self.size(mode) * max(_FIRST_MOVE * self.size(self.state), _FIRST_FROM_REST)
        ends = (self._lowest(sign * move, 2.0, (self.energy, self.state)) for sign in (1, -1))
        energy, state = min(ends, key=lambda end: end[0])
        return state if energy < self.energy - self._rounding else None


def descend(landscape: Landscape, state: Host, context: Context) -> Host:
    """A state near the bottom of the valley that one lies in, or near a saddle."""
    system, multiple, is_stirred = landscape.system, MODULUS, False
    for _ in range(_MOST_STEPS):
        try:
            at, concavity = system.linearise(state), landscape.concavity(state)
            slope = Slope(landscape, landscape.stiffened(at, concavity, multiple), state, context)
            normal, step = slope.steps(state)
        except np.linalg.LinAlgError:
            normal = step = np.full_like(state, np.nan)
        if not np.isfinite(normal + step).all():
            if multiple == MODULUS and is_stirred:
                break
            if multiple == MODULUS:
                state, is_stirred = _stirred(landscape, state, context.rng), True
            multiple = MODULUS
            continue
        size = slope.size(state) + TINY
        if slope.size(normal) > _NEAR * _NEAR * size:
            state = _towards_constraints(landscape, slope, normal)
            continue
        is_newton, length = concavity.is_nil or not multiple, slope.size(step) / size
        logger.debug("descent: energy %.9g, c %.2g, step %.1e", slope.energy, multiple, length)
        if length <= (_NEAR if is_newton else _LEVEL):
            return np.asarray(state + normal + step)
        if size > _RUNAWAY:
            raise ProblemError(UNBOUNDED)
        is_safe = multiple == MODULUS or concavity.is_nil
        halvings = _MOST_HALVINGS if is_safe else _FEW_HALVINGS
        if found := slope.shortened(normal + step, halvings, concavity.is_nil):
            state = found[0]
        elif is_safe:
            break
        if found and not found[1]:
            multiple *= (multiple > _LEAST_MULTIPLE and length > _NEAR) / _EASING
        elif not found or found[1] > 1:
            multiple = min(max(_EASING * multiple, _LEAST_MULTIPLE), MODULUS)
    return state


def _towards_constraints(landscape: Landscape, slope: Slope, normal: Host) -> Host:
    """The state after as much of a step as leaves the energy finite."""
    for _ in range(_MOST_HALVINGS):
        if landscape.energy(slope.state + normal, slope.factors.at)[0] < np.inf:
            break
        normal = normal / 2
    return np.asarray(slope.state + normal)


def _stirred(landscape: Landscape, state: Host, rng: np.random.Generator) -> Host:
    """A state plus a level and a wave: at rest, a constraint such as ∫u² = 1 has no slope."""
    space, form = landscape.space, landscape.system.form
    is_varied = np.array([not symbol.owner.is_auxiliary for symbol in form.fields])[:, None]
    rates = typical_rate(form) * rng.normal(size=(len(form.fields), form.dimension))

    def values_at(site: Site) -> Host:
        return np.asarray(is_varied * (1 + np.sin(rates @ site.points) / 2))[:, None]

    return np.asarray(state + projected(space, values_at, np.empty((1, 0)))[0])
