"""Solving for a step's stages, by Newton's method with one Jacobian for them all."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rfsolve.adapt.newton import Effort, iterate
from rfsolve.adapt.stepping.lines import Linearised, Lines
from rfsolve.arrays import EPSILON, UNDERFLOW, Host
from rfsolve.context import Context
from rfsolve.discrete.radau import Radau, Stencil
from rfsolve.linalg.anderson import Anderson
from rfsolve.linalg.gmres import Goal

# Direct factors serve a step whose length is within the first factor of theirs; others the second.
_NARROW, _WIDE = 1.25, 3.0
# Below this mismatch two lengths are the same.
_SAME = 1e-8
# Direct factors of so many lengths are kept, if the Jacobians never change.
_KEPT = 4
# Cheap factors are dropped once they have cost so many more corrections than they did when fresh.
_WORTH = 8
# An iteration gives up after so many corrections, or so many factorisations.
_MOST_CORRECTIONS, _MOST_FACTORISATIONS = 40, 3
# It factorises again if its last corrections shrank by less than this each, or one is so many times
# the least.
_SLOW, _DIVERGENT = 0.6, 10.0
# With factors that are already its own, it bears with up to this.
_SLOWEST = 0.85
# What is left after a correction is at most this times the next.
REMAINDER = 3.0
# The inherited error is iterated until it changes by this much of itself.
# With no space and no multiplier, it is cheap to keep an orbit's error in phase from its energy.
_ERROR_ACCURACIES = 0.03, 1e-4
# It joins the iteration within so many times the state's accuracy.
_NEARLY = 300.0
# The relative size of a difference quotient's step in a nonlinear problem.
_INCREMENT = 1e-6
# For numbers near narrow features it is that of the error, but at least this share of the state.
_LEAST_INCREMENT = 1e6 * EPSILON
# Corrections below so many roundings of the state are noise, once they no longer shrink.
_NOISE = 1e4 * EPSILON
# A number's remainder is within so many tolerances of its change, or within its rounding.
_DELAY, _ROUNDING = 0.1, 4 * EPSILON
# The share of a correction that an inner iteration may leave, in a nonlinear and a linear problem.
_INNER_SHARES = 0.05, 3e-3
# Where corrections shrink slowly, it may leave this much of their ratio (Eisenstat and Walker).
_FORCING = 0.5
# For a step of one stage, whose Jacobian is exact.
_DAMPED = Effort(factorisations=25, least_damping=1e-4, contraction=0.3)


@dataclass(eq=False)
class Factors:
    """A linearisation for steps of one rule and length, and how well it has served."""

    linearised: Linearised
    rule: Radau
    length: float
    time: float
    looked: float
    """When they were made, and when their gain was found."""
    fresh: int = 0
    """The corrections that its first step took."""
    waste: int = 0
    leak: float = 1.0
    """In a linear problem, the share of a correction that the next is."""

    def mismatch(self, rule: Radau, length: float) -> float:
        """How far another step is from its own; past 1, too far."""
        dearness = max(self.linearised.worth / _WORTH, 1.0)
        reach = _NARROW if self.linearised.resolvents.is_direct else _WIDE * dearness
        is_spent = rule is not self.rule or self.waste >= _WORTH * dearness
        return np.inf if is_spent else abs(float(np.log(length / self.length) / np.log(reach)))


class Store:
    """The factors of one mesh that may serve again."""

    def __init__(self, lines: Lines, context: Context) -> None:
        self.lines, self.context, self._kept = lines, context, list[Factors]()

    def old(self, rule: Radau, length: float) -> Factors | None:
        """The nearest, if they will do."""
        mismatches = [own.mismatch(rule, length) for own in self._kept]
        # With no space, exact factors cost less than the corrections that they save.
        is_cheap = self.lines.is_constant and not self.lines.symbols[0]
        if min(mismatches, default=np.inf) > (_SAME if is_cheap else 1):
            return None
        self._kept.append(found := self._kept.pop(int(np.argmin(mismatches))))
        return found

    def new(self, rule: Radau, length: float, stack: Host, mean: Stencil) -> Factors:
        """At a stack's mean."""
        self.forget()
        self.context.steps += 1
        linearised, (time,) = self.lines.linearised(stack, mean, rule.shifts / length), mean.times
        self._kept.append(Factors(linearised, rule, length, time, time))
        return self._kept[-1]

    def expire(self, time: float) -> None:
        """Drop what perishes and was made before some time, unless the Jacobians never change."""
        if not self.lines.is_constant:
            self._kept = [f for f in self._kept if f.time >= time or not f.linearised.is_perishable]

    def forget(self) -> None:
        """Keep only what no state can have spoilt."""
        kept = self._kept[1 - _KEPT :] * self.lines.is_constant
        self._kept = [own for own in kept if own.linearised.resolvents.is_direct]


class Iteration:
    """That of one step, on its stack and on the stack of its inherited error."""

    factors: Factors
    weights: Host
    """Those of a state's entries in its squared relative norm."""

    def __init__(
        self,
        store: Store,
        rule: Radau,
        stencils: list[Stencil],
        length: float,
        sizes: Callable[[Host], Host],
        accuracy: float,
        is_wary: bool,
    ) -> None:
        """``sizes`` takes the states at the nodes to what errors are relative to.

        It ``is_wary`` if some term may be narrow in the unknowns.
        """
        self._is_wary = is_wary
        self._store, self._lines, self.rule, self.length = store, store.lines, rule, length
        (self._nodes, _, self._mean), self._sizes, self.accuracy = stencils, sizes, accuracy
        self._rows, self.corrections = store.lines.rows(self._nodes), 0

    def response(self, rows: Host, share: float, accuracy: float = np.inf) -> Host:
        """The increments that some rows at each node cause, to a share of themselves."""
        goal = Goal(self.weights, share, min(accuracy, self.accuracy) / 10)
        return self.factors.linearised.resolvents.response(rows, self.rule, self.length, goal)

    def converge(self, stacks: Host) -> bool:
        """Correct both stacks in place, and say whether that settled."""
        rule, store, safe = self.rule, self._store, np.zeros_like(stacks[0, self.rule.order :])
        try:
            if rule.stages == 1 and not self._damped(stacks[0]):
                return False
            for attempt in range(_MOST_FACTORISATIONS):
                old = None if attempt else store.old(rule, self.length)
                self.factors = old or store.new(rule, self.length, stacks[0], self._mean)
                if self._correct(stacks, safe, _SLOWEST if attempt else _SLOW):
                    return True
        except np.linalg.LinAlgError:
            pass
        store.forget()
        return False

    def _weigh(self, stack: Host, moves: Host | float = 0.0) -> None:
        sizes = self._sizes(self._nodes.derivatives[0] @ stack + moves)
        self.weights = self._lines.norm.weights @ sizes**-2
        self._roots = np.sqrt(self.rule.weights[:, None] * self.weights)

    def _norm(self, states: Host) -> float:
        weighted = states * self._roots
        return float(np.sqrt(np.vdot(weighted, weighted)))

    def _correct(self, stacks: Host, safe: Host, slow: float) -> bool:
        """With the present factors. If it diverges, it goes back towards ``safe`` increments."""
        lines, factors, order = self._lines, self.factors, self.rule.order
        is_direct = factors.linearised.resolvents.is_direct
        is_exact = (
            lines.is_constant and is_direct and factors.mismatch(self.rule, self.length) < _SAME
        )
        mixers, changes, left = (Anderson(), Anderson()), list[float](), np.inf
        share = _INNER_SHARES[lines.is_linear]
        has_error = bool(stacks[1, :order].any())
        self._weigh(stacks[0])
        while self.corrections < _MOST_CORRECTIONS:
            self._store.context.budget.require()
            self.corrections += 1
            is_joined = has_error and (lines.is_linear or left < _NEARLY * self.accuracy)
            moves = self._moves(stacks[: 1 + is_joined], share)
            if not changes:
                self._weigh(stacks[0], moves[0])
            changes.append(change := self._norm(moves[0]))
            if not change <= _DIVERGENT * min(changes):
                stacks[0, order:], stacks[1, order:] = (stacks[0, order:] + 3 * safe) / 4, 0.0
                return False
            if change == min(changes):
                safe[...] = stacks[0, order:]
            mixed = [own.mixed(move, self._roots) for own, move in zip(mixers, moves, strict=False)]
            stacks[: len(mixed), order:] += mixed
            recent = changes[-3:]
            rate = (change / (recent[0] + UNDERFLOW)) ** (1 / max(len(recent) - 1, 1))
            if len(changes) > 1 and not lines.is_linear:
                share = max(_INNER_SHARES[0], _FORCING * min(rate, _SLOW))
            if is_exact and changes[0] > self.accuracy:
                factors.leak = rate = rate if len(changes) == 2 else factors.leak
            # Where corrections stagnate, mixing leaps far beyond them, to where nothing is known.
            leap = self._norm(mixed[0]) / (change + UNDERFLOW)
            remainder = leap if leap > REMAINDER else min(1.0, REMAINDER * rate)
            left = change * remainder
            is_noise = rate > _SLOW and left < _NOISE * self._norm(stacks[0, 0])
            # A Jacobian from within a narrow feature makes corrections small that do not shrink.
            is_timely = self._keeps_time(stacks[0], moves[0] * max(remainder, self._is_wary))
            left = 0.0 if is_noise else left if is_timely else max(left, 2 * self.accuracy)
            if left <= self.accuracy and (
                not has_error or (is_joined and self._is_known(stacks[1], moves[1], is_exact))
            ):
                factors.fresh = factors.fresh or len(changes)
                factors.waste += (len(changes) - factors.fresh) * (
                    is_direct or not lines.is_constant
                )
                return True
            if len(changes) > 3 and rate > slow and left > self.accuracy:
                break
        return False

    def _keeps_time(self, stack: Host, remainder: Host) -> bool:
        """Whether each remainder is slight beside its unknown's own change, and so is no delay.

        One that lingers, as in melting, changes by less than the tolerance for a long time.
        """
        lines, increments = self._lines, stack[self.rule.order :]
        if lines.is_linear or (lines.symbols[0] and not self._is_wary):
            return True
        states = np.array([remainder, increments, 0 * increments + stack[0]]) * (lines.indices == 0)
        squares = lines.norm.squares(states) if lines.symbols[0] else states**2
        left, changes, sizes = np.sqrt(squares.max(axis=1))
        return bool((left <= _DELAY * self._store.context.tol * changes + _ROUNDING * sizes).all())

    def _is_known(self, error: Host, move: Host, is_exact: bool) -> bool:
        left = self._norm(move) * (min(1.0, REMAINDER * self.factors.leak) if is_exact else 1.0)
        size = self._norm(error[0] + error[self.rule.order :])
        return left <= max(self._error_accuracy * size, self._negligible(size))

    @property
    def _error_accuracy(self) -> float:
        lines = self._lines
        return _ERROR_ACCURACIES[not (lines.symbols[0] or lines.is_constant or 2 in lines.indices)]

    def _negligible(self, error: float) -> float:
        """What may be left of an inherited error of some size. One that may grow always counts."""
        may_grow = self.factors.linearised.gain.rate > 0 or not self._lines.symbols[0]
        return min(
            self.accuracy, max(self._error_accuracy * error, UNDERFLOW) if may_grow else np.inf
        )

    def _moves(self, stacks: Host, share: float = _INNER_SHARES[0]) -> Host:
        """The corrections of a stack, and maybe of its error, whose rows are a difference."""
        resolvents = self.factors.linearised.resolvents
        if len(stacks) == 1:
            return -self.response(self._rows(stacks, resolvents), share)
        error, order = stacks[1], self.rule.order
        size = self._norm(error[0] + error[order:]) + sum(
            self._norm(error[k]) * self.length**k for k in range(1, order)
        )
        step = self._increment(stacks[0], size) / size if size > UNDERFLOW else 1.0
        rows = self._rows(np.array([stacks[0], stacks[0] + step * error]), resolvents)
        rows[1] = (rows[1] - rows[0]) / step
        return -self.response(rows, share, self._negligible(size))

    def _increment(self, stack: Host, error: float) -> float:
        """The size of a difference quotient's step, which must not reach over a narrow feature."""
        if self._lines.is_linear or self._lines.symbols[0] or not self._is_wary:
            return 1.0 if self._lines.is_linear else _INCREMENT
        return min(max(error, _LEAST_INCREMENT * self._norm(stack[0] + stack[-1])), _INCREMENT)

    def _damped(self, stack: Host) -> bool:
        """Newton's own method, with a new Jacobian for each damped step."""
        order = self.rule.order

        def linearise(increments: Host, _: float) -> _Exact:
            stack[order:] = increments
            self.factors = self._store.new(self.rule, self.length, stack, self._mean)
            self._weigh(stack)
            return _Exact(self, correction, norms, sizes)

        def correction(increments: Host) -> Host:
            self._store.context.budget.require()
            return np.asarray(self._moves(np.vstack([stack[:order], increments])[None])[0])

        def norms(increments: Host) -> Host:
            return np.asarray(np.sqrt(self._lines.norm.squares(increments[0])))

        def sizes(increments: Host) -> Host:
            return self._sizes(stack[0] + increments)

        found = iterate(linearise, stack[order:].copy(), _DAMPED)
        stack[order:] = found.state if found else 0.0
        return bool(found and found.is_settled)


@dataclass(frozen=True)
class _Exact:
    factors: Iteration
    _correction: Callable[[Host], Host]
    norms: Callable[[Host], Host]
    sizes: Callable[[Host], Host]
    is_linear = False

    def correction(self, state: Host, origin: Host | None) -> Host:
        return self._correction(state)

    def natural_sizes(self, sizes: Host) -> Host:
        return sizes

    def is_negligible(self, change: float) -> bool:
        return change <= self.factors.accuracy
