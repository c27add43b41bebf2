"""The lengths of steps: by their errors, and so that they stop at each break."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import UNDERFLOW, Host

# Each step aims at this share of its allowance.
_AIM = 0.6
# The bounds on a step's length over the last one's; the most after a miss; and after a failure.
_FACTORS, _MOST_AFTER_MISS, _AFTER_FAILURE = (1 / 32, 8.0), 0.8, 0.25
# Later steps stay below this much of one that failed, a bound that rises so much with each.
_BELOW_FAILURE, _RECOVERY = 0.5, 1.3
# The bounds on the trend of the errors, which is Gustafsson's predictive control.
_TRENDS = 0.7, 1.7
# The most order that is assumed at a break, and the least that is believed anywhere.
_ORDER_AT_BREAKS, _LEAST_ORDER = 2.5, 0.75
# A step is stretched by up to the first factor to reach a break; up to the second, two share it.
_STRETCH, _SHARED = 1.2, 1.6
# A step keeps its length, and so its factors, unless it would change by more than these.
_STEADY = 0.9, 1.4
# The ratio of lengths whose factors last. Waves settle on one, and diffusion climbs through all.
_RUNGS = 2**0.5, 2.0
# Beyond its share of the span, the first step after a break has this portion of the squared error,
# and the n-th 2 / (n + 3)(n + 4), which adds up to a half.
_FIRST_PORTION = 0.7
# After an impulse a pressure falls as 1/√t, which has no norm. So its weight rises from zero in
# this share of the time between two breaks.
_ONSET = 1e-2


class _Trial(NamedTuple):
    start: float
    length: float
    excess: float


class Pace:
    """Proposes where each step stops."""

    def __init__(self, span: tuple[float, float], breaks: Host) -> None:
        self._starts = np.append(span[0], breaks)
        self._span, self._ends = span[1] - span[0], np.append(breaks, span[1])
        self.length, self.since, self.failures = self._span, 0, 0
        """The length that is wanted; the steps since the last break; the failures since a step."""
        self._last: _Trial | None = None
        self._may_grow, self._ceiling, self._missed = True, np.inf, np.inf

    def barrier(self, time: float) -> float:
        """The next break."""
        return float(self._ends[np.searchsorted(self._ends, time, "right")])

    def onset(self, start: float, stop: float) -> float:
        """A weight that rises from 0 at the last break to 1, at the end of a step."""
        last = self._starts[np.searchsorted(self._ends, start, "right")]
        return float(min((stop - last) / (self.barrier(start) - last) / _ONSET, 1.0))

    def stop(self, time: float) -> float:
        """The end of the next step, which leaves no sliver."""
        left = (barrier := self.barrier(time)) - time
        if left < min(_STRETCH * self.length, _MOST_AFTER_MISS * self._missed):
            return barrier
        return time + (left / 2 if left < _SHARED * self.length else self.length)

    def portion(self, length: float) -> float:
        """The next step's share of the squared error."""
        extra = 2 / ((self.since + 3) * (self.since + 4)) if self.since else _FIRST_PORTION
        return length / self._span + extra / len(self._ends)

    def failed(self, length: float) -> None:
        """After an iteration that did not settle."""
        self.length, self._may_grow = _AFTER_FAILURE * length, False
        self.failures, self._ceiling = self.failures + 1, _BELOW_FAILURE * length

    def confirms(self, start: float, length: float, excess: float) -> bool:
        """Whether the same step missed by about as much on the last mesh, and so will on any."""
        last = self._last
        is_same = last is not None and last[:2] == (start, length)
        return bool(last and is_same and 1 < excess < _STRETCH * last.excess < _STRETCH**2 * excess)

    def factor(
        self, start: float, length: float, excess: float, order: float, is_dissipative: bool
    ) -> float:
        """By what to multiply the length of a step whose error is so many times too great."""
        last, trend, excess = self._last, 1.0, excess + UNDERFLOW
        if last and last.start == start and last.length > _STRETCH * length:
            measured = math.log(last.excess / excess) / math.log(last.length / length)
            order = min(order, max(measured, _LEAST_ORDER))
        elif last and last.start < start and self.since > 1:
            trend = float(
                np.clip(length / last.length * (last.excess / excess) ** (1 / order), *_TRENDS)
            )
        elif is_dissipative and not self.since and excess > 1:
            order = min(order, _ORDER_AT_BREAKS)
        self._last = _Trial(start, length, excess)
        return float(np.clip(trend * (_AIM / excess) ** (1 / order), *_FACTORS))

    def missed(self, length: float, factor: float) -> None:
        """After a step that was too long."""
        self._missed = length
        self.length, self._may_grow = length * min(factor, _MOST_AFTER_MISS), not self.since

    def passed(self, stop: float, length: float, factor: float) -> None:
        """After one that will do."""
        wanted = min(length * (factor if self._may_grow else min(factor, 1.0)), self._ceiling)
        self._ceiling *= _RECOVERY
        self.length = (
            max(wanted, self.length) if length < self.length / _SHARED and factor > 1 else wanted
        )
        self.since = 0 if stop in self._ends else self.since + 1
        self._may_grow, self.failures, self._missed = True, 0, np.inf

    def snap(self, length: float, is_constant: bool, is_dissipative: bool) -> None:
        """Take a length whose factors are kept: the last one, or a rung of a ladder."""
        if is_constant:
            rungs = math.log(_STEADY[0] * self._span / self.length, ratio := _RUNGS[is_dissipative])
            self.length = self._span / ratio ** math.ceil(rungs)
        elif (
            _STEADY[0] <= self.length / length < _STEADY[1]
            and self.length != length * _MOST_AFTER_MISS
        ):
            self.length = length
