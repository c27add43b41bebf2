"""A march's derivatives by the numbers that it holds, from the factors of each accepted step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rfsolve.adapt.stepping.iteration import REMAINDER
from rfsolve.adapt.stepping.lines import Lines, Remeshed
from rfsolve.adapt.stepping.step import Step, release
from rfsolve.arrays import EPSILON, UNDERFLOW, Host
from rfsolve.budget import Stuck
from rfsolve.context import Context
from rfsolve.linalg.anderson import Anderson
from rfsolve.problem.evolution import Evolution
from rfsolve.results.trajectory import Stretch

# The relative step of a central difference is this times the root of the tolerance, so that its
# truncation falls with that; and at least the second number, for its round-off.
_INCREMENT, _LEAST_INCREMENT = 1e-2, 1e-6
# It shrinks so many times where the differences do not settle.
_SHRINKING = 30.0
# Tangents move a fit only through its misfit, so they may be so many times less accurate.
_LOOSER = 30.0
# The rows of a difference are good to so many roundings of the state.
_ROUNDINGS = 100.0
# Corrections that no longer shrink are round-off, if they are below this share of the tangents.
_STALLED = 1e-4
# The share of a correction that an inner iteration may leave.
_INNER_SHARE = 3e-3
_MOST_CORRECTIONS = 60
# The work of a step or of a new mesh is counted in a state's entries, and so many more.
_OVERHEAD = 100


class Tangents:
    """Follows a march, and keeps its states and their derivatives as polynomials."""

    sizes: Host
    """What the unknowns' errors are relative to."""

    def __init__(
        self,
        evolution: Evolution,
        reaches: Host,
        context: Context,
        enough: float,
        most_work: float,
    ) -> None:
        """The rows change smoothly with each held number over its reach."""
        self._evolution, self._reaches, self._context = evolution, reaches, context
        self._increment = max(_INCREMENT * np.sqrt(context.tol), _LEAST_INCREMENT)
        self.enough, self.work, self._most_work = enough, 0, most_work

    def begin(self) -> None:
        self._values: Host | None = None
        """By number, the tangent and its lower derivatives in time at the end of the last step."""
        self._lines: Lines | None = None
        self._times, self._open = [self._evolution.span[0]], list[Host]()
        self._stretches: list[list[Stretch]] = []
        self.products: Host = np.zeros(())
        """By unknown and two numbers, the mean of the product of their tangents."""

    def move(self, new: Remeshed) -> None:
        self._charge(new.lines)
        if (values := self._values) is not None and len(values):
            moved = new.transfer(values.reshape(-1, values.shape[2]))
            self._values = moved.reshape(*values.shape[:2], -1)
        else:
            self._values = None

    def advance(self, lines: Lines, step: Step, is_fresh: bool) -> None:
        self._charge(lines)
        rule, (first, last) = step.rule, self._evolution.span
        stacks = np.zeros((len(self._reaches), *step.stack.shape))
        if len(stacks):
            stacks[:, : rule.order] = self._first(lines) if self._values is None else self._values
            while not self._correct(lines, step, stacks):
                # A number may be far greater than the range over which the rows are smooth in it.
                if self._increment <= _LEAST_INCREMENT:
                    raise Stuck(
                        f"the solution has no derivative by the parameters at t = {step.start:.6g}"
                    )
                self._increment = max(self._increment / _SHRINKING, _LEAST_INCREMENT)
                stacks[:, rule.order :] = 0.0
        for stack in stacks:
            release(stack, rule, lines.indices, is_fresh)
        self._values, modes = rule.ends(stacks, step.length), rule.modes @ stacks
        weighted = lines.norm.weights.T[:, None, None] * modes * (step.length / (last - first))
        self.products = self.products + np.tensordot(weighted, modes, ([2, 3], [1, 2]))
        if lines is not self._lines:
            self._close()
        self._lines = lines
        self._times.append(step.stop)
        self._open.append(np.concatenate([step.modes[None], modes]))
        self._context.budget.hold(self, self._open[-1].size)

    def end(self, sizes: Host) -> None:
        self._close()
        self.sizes, self._lines = sizes, None

    def stretches(self, amounts: Sequence[float] | Host) -> list[Stretch]:
        """Those of a combination of the states and of each tangent."""
        used = [(k, amount) for k, amount in enumerate(amounts) if amount] or [(0, 0.0)]
        return [
            replace(
                own[0],
                fields=np.asarray(sum(amount * own[k].fields for k, amount in used)),
                numbers=np.asarray(sum(amount * own[k].numbers for k, amount in used)),
            )
            for own in self._stretches
        ]

    def _charge(self, lines: Lines) -> None:
        self.work += _OVERHEAD + len(lines.indices)
        if self.work > self._most_work:
            raise Stuck("these values of the parameters take far more work than others did")

    def _first(self, lines: Lines) -> Host:
        """Those of the initial values."""
        evolution, found = self._evolution, []
        shifts = (self._increment * self._reaches).tolist()
        for (symbol, value), shift in zip(evolution.held.items(), shifts, strict=True):
            above, below = (
                lines.start(replace(evolution, held={**evolution.held, symbol: own}))[0]
                for own in (value + shift, value - shift)
            )
            found.append((above - below) / (2 * shift))
        return np.array(found)

    def _correct(self, lines: Lines, step: Step, stacks: Host) -> bool:
        """Solve for the increments in place, if that settles. Products are central differences."""
        iteration, rule, order = step.iteration, step.rule, step.rule.order
        rows, factors = lines.rows(step.stencils[0]), iteration.factors
        roots = np.sqrt(rule.weights[:, None] * iteration.weights)

        def norms(states: Host) -> Host:
            return np.asarray(np.sqrt(((states * roots) ** 2).sum(axis=(-2, -1))))

        is_exact = lines.is_constant and factors.mismatch(rule, step.length) < np.sqrt(EPSILON)
        accuracy, mixer, changes = _LOOSER * iteration.accuracy, Anderson(), list[float]()
        noise = _ROUNDINGS * EPSILON * norms(step.states) / self._increment
        sizes = norms(stacks[:, :1])
        for _ in range(_MOST_CORRECTIONS):
            self._context.budget.require()
            # Neither the number nor the fields may move by more than the increment.
            units = np.minimum(self._reaches, 1 / (sizes + UNDERFLOW))
            shifts = self._increment * units[:, None, None]
            both = np.concatenate([step.stack + shifts * stacks, step.stack - shifts * stacks])
            above, below = np.split(rows(both, step.linearised.resolvents), 2)
            moves = iteration.response((below - above) / (2 * self._increment), _INNER_SHARE)
            moves /= units[:, None, None]
            sizes = norms(stacks[:, :1] + stacks[:, order:] + moves)
            scales = sizes + noise / (units * accuracy) + UNDERFLOW
            if not changes:
                weights = roots / scales[:, None, None]
            stacks[:, order:] += mixer.mixed(moves, weights)
            changes.append(change := float((norms(moves) / scales).max()))
            recent = changes[-3:]
            rate = (change / (recent[0] + UNDERFLOW)) ** (1 / max(len(recent) - 1, 1))
            rate = factors.leak if is_exact and len(changes) == 1 else rate
            is_stalled = len(changes) > 2 and rate > 0.9 and change < _STALLED
            if change * min(1.0, REMAINDER * rate) <= accuracy or is_stalled:
                return True
            if not np.isfinite(change):
                break
        return False

    def _close(self) -> None:
        if self._lines and self._open:
            count, _, size = self._open[0].shape
            modes = np.zeros((count, len(self._open), max(a.shape[1] for a in self._open), size))
            for k, own in enumerate(self._open):
                modes[:, k, : own.shape[1]] = own
            self._stretches.append([self._lines.stretch(np.array(self._times), a) for a in modes])
            self._times, self._open = self._times[-1:], []
