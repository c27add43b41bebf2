"""Keeping time while a field passes something that is narrow in its own values.

It may nearly stall there. An error that is slight beside its size is then a long delay, which no
linearisation shows if the stall begins or ends within a step.
"""

from __future__ import annotations

import numpy as np

from rfsolve.adapt.stepping.lines import Lines
from rfsolve.adapt.stepping.step import Step
from rfsolve.arrays import EPSILON, UNDERFLOW, Host
from rfsolve.problem.narrow.narrows import Narrows

# A feature's tails reach so many of its widths.
_TAILS = 2.0
# Errors are relative to a feature's extent, times its share of the field's size or at least this,
# since the stall is far narrower than the tails. They need not be below so many roundings.
_CORE, _ROUNDINGS = 0.003, 100 * EPSILON


class Passage:
    """How far each unknown must still move, to be past the last feature that was found."""

    def __init__(self, tol: float) -> None:
        self._tol = tol
        self._speeds = self._extents = self._ahead = np.zeros(1)
        """With its speed before that, and the distance that it then had to go."""

    def begin(self, lines: Lines, step: Step, missed: Narrows, stop: float) -> None:
        """If a step that overlooked some features is cut to a stop that is close to one."""
        tails = _TAILS * np.minimum(missed.widths[:, 0], step.length)
        # Steps close in on the switches of numbers alone.
        if lines.symbols[0] and (is_near := missed.lower[:, 0] < stop + tails).any():
            self._speeds = _changes(lines, step) / step.length
            self._extents = self._speeds * (
                (missed.upper[:, 0] + tails)[is_near].max() - step.start
            )
            self._ahead = np.maximum(self._ahead, self._extents)

    def excess(self, lines: Lines, step: Step, sizes: Host, usual: float) -> float:
        """How many times too great a step's error in time is, given the usual measure of that."""
        if not (is_passing := self._ahead > 0).any():
            return usual
        errors, levels = (_norms(lines, own).max(axis=0) for own in (step.made[0], step.states))
        scales = self._extents * np.clip(self._extents / sizes, _CORE, 1.0)
        allowed = np.maximum(self._tol * scales, _ROUNDINGS * levels) + UNDERFLOW
        # What is made at a low speed grows with it.
        slowest = _norms(lines, step.stencils[0].derivatives[1] @ step.stack).min(axis=0)
        gains = self._speeds / (slowest + _CORE * self._speeds + UNDERFLOW)
        return float(np.maximum(errors / allowed, usual * gains)[is_passing].max(initial=usual))

    def advance(self, lines: Lines, step: Step) -> None:
        """By a step that was accepted."""
        if (self._ahead > 0).any():
            self._ahead = self._ahead - _changes(lines, step)


def _changes(lines: Lines, step: Step) -> Host:
    return np.asarray(_norms(lines, step.stack[step.rule.order :]).max(axis=0))


def _norms(lines: Lines, states: Host) -> Host:
    return np.asarray(np.sqrt(lines.norm.squares(states * (lines.indices == 0))))
