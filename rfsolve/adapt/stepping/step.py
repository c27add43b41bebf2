"""One step: its stages, by a simplified Newton iteration, and its error, by defect correction."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rfsolve.adapt.stepping.lines import Lines, Resolvents
from rfsolve.arrays import EPSILON, UNDERFLOW, Host
from rfsolve.context import Context
from rfsolve.discrete.radau import Radau, Stencil
from rfsolve.linalg.anderson import Anderson

# Factors serve a step whose length is within this factor of their own.
_SIMILAR = 1.25
# An iteration gives up after so many corrections, or so many factorisations.
_MOST_CORRECTIONS, _MOST_FACTORISATIONS = 40, 4
# It factorises again if its last three corrections shrank by less than this each.
_SLOW = 0.6
# Factors are dropped once they have cost so many more corrections than they did when fresh.
_WORTH = 8
# The carried error is iterated until it changes by this much of itself.
_ERROR_ACCURACY = 0.03
# It joins the iteration within so many times the state's accuracy.
_NEARLY = 300.0
# The relative size of a difference quotient's step in a nonlinear problem.
_INCREMENT = 1e-6
# The error that a step commits is at most this times the response to its defect.
_DEFECT_MARGIN = 2.0
# Corrections below so many roundings of the state are noise, once they no longer shrink.
_NOISE = 1e4 * EPSILON
# Factors of so many lengths are kept, if the Jacobians never change.
_KEPT = 4


@dataclass(eq=False)
class Factors:
    """The resolvents for steps of one length, and how well they have served."""

    resolvents: Resolvents
    length: float
    fresh: int = 0
    """The corrections that their first step took."""
    waste: int = 0
    leak: float = 1.0
    """In a linear problem, the share of a correction that the next is."""


class Start(NamedTuple):
    """The state and its lower derivatives at some time, and their errors."""

    time: float
    values: Host
    errors: Host
    is_fresh: bool
    """Whether what has no rate may jump here: at first, at a break, and on a new mesh."""


@dataclass(frozen=True, eq=False)
class Step:
    """A stack that meets the equations, with stacks for its error."""

    rule: Radau
    start: float
    stop: float
    stencil: Stencil
    factors: Factors
    stack: Host
    carried: Host
    """All the error that spreads: inherited, and made in this step."""
    in_time: Host
    in_space: Host
    """The parts of that which this step makes."""
    corrections: int

    @property
    def length(self) -> float:
        """In time."""
        return self.stop - self.start

    @cached_property
    def states(self) -> Host:
        """At the nodes."""
        return np.asarray(self.stencil.derivatives[0] @ self.stack)

    @cached_property
    def modes(self) -> Host:
        """The coefficients of its polynomial."""
        return np.asarray(self.rule.modes @ self.stack)

    def response(self, loads: Host) -> Host:
        """The increments that some rows at each node would cause."""
        return _solved(self.rule, self.factors, loads)

    def end(self) -> Start:
        """What the next step starts from."""
        values, errors = self.rule.ends(np.array([self.stack, self.carried]), self.length)
        return Start(self.stop, values, errors, False)


def _solved(rule: Radau, factors: Factors, rows: Host) -> Host:
    """The stages decouple in the eigenvectors of differentiation."""
    responses = factors.resolvents.solve((rule.to_shifts @ rows).swapaxes(0, 1))
    return np.asarray((rule.from_shifts @ responses.swapaxes(0, 1)).real)


class Stepper:
    """Takes steps on one mesh, and keeps the factors that may serve again."""

    def __init__(self, lines: Lines, rule: Radau, context: Context) -> None:
        self.lines, self._rule, self._context = lines, rule, context
        self._kept: list[Factors] = []

    def has_factors(self, length: float) -> bool:
        """Whether a step of this length would need no new ones."""
        return any(np.isclose(own.length, length, atol=0) for own in self._kept)

    def step(
        self,
        start: Start,
        stop: float,
        guess: Host,
        sizes: Callable[[Host, Host], Host],
        accuracy: float,
    ) -> Step | None:
        """From a guess at the increments; None if the iteration fails.

        ``sizes`` takes the states at the nodes and the units to what errors are relative to.
        """
        rule, lines, length = self._rule, self.lines, stop - start.time
        stencil, checks, mean = rule.stencils(start.time, stop)
        stacks = np.zeros((2, rule.order + rule.stages, guess.shape[1]))
        stacks[:, : rule.order], stacks[0, rule.order :] = (start.values, start.errors), guess
        try:
            found = self._converge(stacks, stencil, mean, length, sizes, accuracy)
        except np.linalg.LinAlgError:
            found = None
        if not found:
            self._kept *= lines.is_constant
            return None
        (factors, corrections), (stack, carried) = found, stacks
        if start.is_fresh:
            self._reconcile(stack)
        loads = np.zeros((2, *guess.shape))
        defects = lines.rows(checks)(stack[None], factors.resolvents)[0]
        loads[0] = _DEFECT_MARGIN * rule.projection @ defects
        if (spatial := lines.loads(stack, stencil, factors.resolvents)) is not None:
            loads[1] = spatial
        local = np.zeros_like(stacks)
        local[:, rule.order :] = -_solved(rule, factors, loads)
        if not np.isfinite(local).all():
            return None
        carried = carried + local[0] + local[1]
        return Step(rule, start.time, stop, stencil, factors, stack, carried, *local, corrections)

    def _reconcile(self, stack: Host) -> None:
        """Start what may jump from its own stages, and take the impulse out of multipliers.

        With those, the first values of the rest may break their constraints too.
        """
        rule, indices = self._rule, self.lines.indices
        increments, is_multiplier = stack[rule.order :], indices == 2
        if is_multiplier.any():
            # An impulse is the polynomial that tests like a value at the start.
            impulse = rule.backwards / rule.weights
            top = np.linalg.inv(np.vander(rule.nodes))[0]
            increments -= np.outer(impulse / (top @ impulse), top @ increments * is_multiplier)
        jumps = (rule.backwards @ increments) * ((indices > 0) | is_multiplier.any())
        stack[0] += jumps
        increments -= jumps

    def _factors(self, stack: Host, mean: Stencil, length: float, is_stale: bool) -> Factors:
        is_constant = self.lines.is_constant
        ratios = [max(own.length / length, length / own.length) for own in self._kept]
        if ratios and not is_stale and min(ratios) < _SIMILAR:
            self._kept.append(self._kept.pop(int(np.argmin(ratios))))
            if self._kept[-1].waste < _WORTH:
                return self._kept[-1]
        self._kept = self._kept[1 - _KEPT :] * is_constant
        self._context.steps += 1
        resolvents = self.lines.factorised(stack, mean, self._rule.shifts / length)
        self._kept.append(Factors(resolvents, length))
        return self._kept[-1]

    def _converge(
        self,
        stacks: Host,
        stencil: Stencil,
        mean: Stencil,
        length: float,
        sizes: Callable[[Host, Host], Host],
        accuracy: float,
    ) -> tuple[Factors, int] | None:
        """Iterate in place on a stack and on its inherited error."""
        rule, lines, rows = self._rule, self.lines, self.lines.rows(stencil)
        order, count, left = rule.order, 0, np.inf
        safe = np.zeros_like(stacks[0, order:])
        for attempt in range(_MOST_FACTORISATIONS):
            factors = self._factors(stacks[0], mean, length, is_stale=attempt > 0)
            is_exact = lines.is_constant and np.isclose(factors.length, length, 1e-12, 0)
            mixers, changes, drift = [Anderson(), Anderson()], list[float](), np.inf
            while count < _MOST_CORRECTIONS:
                self._context.budget.require()
                count += 1
                if len(changes) < 2 and (count == 1 or not lines.is_linear):
                    scales = sizes(stencil.derivatives[0] @ stacks[0], factors.resolvents.units)
                    roots = np.sqrt(rule.weights[:, None] * (lines.norm.weights @ scales**-2))
                is_joined = lines.is_linear or left < _NEARLY * accuracy
                moves = self._moves(stacks[: 1 + is_joined], rows, factors, roots)
                if count == 1:
                    scales = sizes(
                        stencil.derivatives[0] @ stacks[0] + moves[0], factors.resolvents.units
                    )
                    roots = np.sqrt(rule.weights[:, None] * (lines.norm.weights @ scales**-2))
                changes.append(change := _norm(moves[0] * roots))
                if not change < 10 * min(changes):
                    stacks[0, order:] = (stacks[0, order:] + 3 * safe) / 4
                    stacks[1, order:], left = 0.0, np.inf
                    break
                if change == min(changes):
                    safe = stacks[0, order:].copy()
                for own, move, mixer in zip(stacks, moves, mixers, strict=False):
                    own[order:] += mixer.mixed(move, roots)
                rate = (change / changes[-3:][0]) ** (1 / max(min(len(changes), 3) - 1, 1)) if change else 0.0
                if is_exact:
                    factors.leak = rate if len(changes) == 2 else factors.leak
                    rate = factors.leak if len(changes) == 1 else rate
                left = change * min(1.0, 3 * rate)
                is_noise = rate > _SLOW and change < _NOISE * _norm(stacks[0, 0] * roots)
                if is_joined:
                    size = _norm((stacks[1, 0] + stacks[1, order:]) * roots)
                    drift = _norm(moves[1] * roots) * min(1.0, 3 * rate * is_exact or 1.0)
                    drift /= max(_ERROR_ACCURACY * size, accuracy)
                if is_noise:
                    left = 0.0
                if left <= accuracy and drift <= 1:
                    factors.fresh = factors.fresh or len(changes)
                    factors.waste += 0 if is_exact else len(changes) - factors.fresh
                    return factors, count
                if len(changes) > 3 and rate > _SLOW and left > accuracy:
                    break
        return None

    def _moves(
        self, stacks: Host, rows: Callable[[Host, Any], Host], factors: Factors, roots: Host
    ) -> Host:
        """The corrections of a stack and maybe of its error, whose rows are a difference."""
        if len(stacks) == 1:
            return -_solved(self._rule, factors, rows(stacks, factors.resolvents))
        size = _norm((stacks[1, 0] + stacks[1, self._rule.order :]) * roots)
        step = (1.0 if self.lines.is_linear else _INCREMENT) / size if size > UNDERFLOW else 1.0
        found = rows(np.array([stacks[0], stacks[0] + step * stacks[1]]), factors.resolvents)
        found[1] = (found[1] - found[0]) / step
        return -_solved(self._rule, factors, found)


def _norm(values: Host) -> float:
    return float(np.sqrt(np.vdot(values, values)))
