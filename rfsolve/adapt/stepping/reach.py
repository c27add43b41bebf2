"""Giving up early on a discontinuity that travels.

Its error falls only as the root of the cells' width, and each step may cross only a few of those.
"""

from __future__ import annotations

import numpy as np

from rfsolve.adapt.stepping.errors import Verdict
from rfsolve.adapt.stepping.lines import Lines
from rfsolve.adapt.stepping.step import Step
from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.budget import TOO_FINE, Budget, Stuck

# A step moves a jump if it changes a field by the first share of its size, in the second of space.
_JUMP, _NARROW = 0.03, 0.02
# That must also be below this share of where the field is, unless it is very narrow.
_EDGE = 0.25
# The march ends once, for so many seconds, its pace would have needed so many times those left.
_PATIENCE, _OVERRUN = 2.0, 2.0
# A step that misses will cost at least this power of its excess more, even if the jump is a front.
_LEAST_POWER = 0.3
# The march goes on if its steps grow by this factor, as they do while a jump diffuses.
_RECOVERY = 4.0
# Diffusion may take so many steps to begin that.
_FIRST_STEPS = 10
# And so many to make them grow so, which a slow machine cannot take within its patience.
_RECOVERY_STEPS = 30


class Reach:
    """Watches whether the last instant can be reached in the time that is left."""

    def __init__(self, last: float, budget: Budget) -> None:
        self._last, self._budget, self._before = last, budget, budget.seconds()
        self._since: tuple[float, float] | None = None
        """When the doubt began, and the shortest step since."""
        self._taken = 0
        """The steps that had been taken then."""

    def require(self, lines: Lines, step: Step, verdict: Verdict, sizes: Host, taken: int) -> None:
        """Raise if a jump keeps the steps too short, with so many taken since the last break."""
        now, before = self._budget.seconds(), self._before
        self._before, steps = now, (self._last - step.start) / step.length
        is_diffusing = lines.is_dissipative and taken < _FIRST_STEPS
        seconds = (now - before) * max(verdict.in_time, verdict.in_space, 1.0) ** _LEAST_POWER
        is_affordable = steps * seconds < _OVERRUN * self._budget.seconds_left()
        if is_affordable or is_diffusing or not _moves_a_jump(lines, step, sizes):
            self._since = None
            return
        began, shortest = self._since or (before, step.length)
        is_recovering = step.length > _RECOVERY * shortest
        if is_recovering or not self._since:
            self._taken = taken
        self._since = (now, step.length) if is_recovering else (began, min(shortest, step.length))
        may_recover = lines.is_dissipative and taken - self._taken < _RECOVERY_STEPS
        if now - self._since[0] > _PATIENCE and not may_recover:
            raise _jump(lines, step, verdict, f"would take over {steps:.0e} steps")


def too_fine(lines: Lines, step: Step, verdict: Verdict, sizes: Host) -> Stuck:
    """Why a step needs a finer mesh than there is."""
    if not lines.is_dissipative and _moves_a_jump(lines, step, sizes):
        return _jump(lines, step, verdict, "needs cells too small for float64")
    if lines.is_dissipative or lines.is_linear:
        return Stuck(TOO_FINE)
    return Stuck(
        f"a shock seems to form at t = {step.start:.4g}, and a travelling discontinuity needs "
        "cells too small for float64: add some diffusion"
    )


def _jump(lines: Lines, step: Step, verdict: Verdict, cost: str) -> Stuck:
    return Stuck(
        f"a discontinuity travels at t = {step.start:.4g} ({lines.place(verdict.review)}), and "
        f"following it {cost}: loosen tol, smooth the data, or add some diffusion"
    )


def _moves_a_jump(lines: Lines, step: Step, sizes: Host) -> bool:
    if not lines.symbols[0]:
        return False
    weights, start, end = lines.norm.weights, step.stack[0], step.states[-1]

    def reach(state: Host) -> tuple[Host, Host]:
        """For each unknown, its relative peak, and the share of space that it fills."""
        peaks = (np.abs(state)[:, None] * (weights > 0)).max(axis=0)
        return peaks / sizes, lines.norm.squares(state) / (peaks**2 + UNDERFLOW)

    (change, changed), (before, _), (after, filled) = map(reach, (end - start, start, end))
    # A small smooth pulse changes as narrowly, but over all of itself.
    is_edge = changed < np.clip(_EDGE * filled, _NARROW**2, _NARROW)
    # So does a peak that blows up, but it only grows.
    may_blow_up = step.linearised.gain.rate > 0 and not lines.is_linear
    is_spike = (after - before > change / 2) & may_blow_up
    # A shock is born with no height.
    is_high = (change > _JUMP) | (not lines.is_linear and not lines.is_dissipative)
    return bool(np.any(is_high & is_edge & ~is_spike))
