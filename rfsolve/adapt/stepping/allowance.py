"""What one step may err by: its part of the tolerance, as earlier passes have tightened that."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import EPSILON, Host

# Each step may have this share of the tolerance in time, and again in space. Most use half of it.
_SHARE = 0.7
# Errors that nothing dissipates have this much of that.
_LASTING = 0.6
# The share for what Newton's method leaves in all steps together; and if errors may grow.
_NEWTON_SHARES = 0.1, 0.03
# Where remainders dissipate and no store is to be conserved, a step has at least this part of that.
_LEAST_PORTION = 0.1

AMPLIFYING = 8.0
"""While a disturbance may yet grow by so many e-foldings, errors are expected to be amplified."""


class Strictness(NamedTuple):
    """Factors on the tolerance: for what stays in a step, and by time for what it passes on."""

    local: float = 1.0
    times: Host = np.zeros(1)
    passed: Host = np.ones(1)
    ceilings: Host | None = None
    """By time, the relative carried error past which the pass will miss, as the last one shows."""

    def at(self, start: float, stop: float) -> float:
        """The least of the latter within a step."""
        within = self.passed[slice(*np.searchsorted(self.times, [start, stop]))]
        return float(within.min(initial=np.interp([start, stop], self.times, self.passed).min()))

    def opening(self, until: float, factor: float) -> Strictness:
        """The same, but tighter by a factor until some time."""
        times = np.union1d(self.times, [until, np.nextafter(until, np.inf)])
        passed = np.interp(times, self.times, self.passed) / np.where(times <= until, factor, 1.0)
        return Strictness(self.local, times, passed)


class Allowance(NamedTuple):
    """That of one step."""

    tol: float
    local: float
    passed: float
    """The factors of its pass's strictness."""
    share: float
    """Its share of the span."""
    portion: float
    """Its share of the squared error, which is more in the first steps after a break."""
    progress: float
    """The share of the span that is done at its end."""
    onset: float
    """The weight of its multipliers, which may be unbounded just after a break."""
    foldings: float
    """Those by which a disturbance may grow over the whole span, at its rate."""

    def error(self, is_dissipative: bool) -> float:
        """An error that dies with its step counts only for as long, unless it feeds growth."""
        if not is_dissipative:
            return _SHARE * self.tol * _LASTING
        factor = math.sqrt(self.portion / self.share)
        if self.foldings > AMPLIFYING:
            factor = min(factor, max(1 / (self.foldings * self.share), 1.0))
        return _SHARE * self.tol * factor

    def accuracy(self, is_summed: bool) -> float:
        """That of its iteration, whose remainder is smooth, and so is amplified the most."""
        share = _NEWTON_SHARES[self.passed < 1 or self.foldings > AMPLIFYING]
        portion = self.portion if is_summed else max(self.portion, _LEAST_PORTION)
        return max(share * self.tol * portion * self.passed, 10 * EPSILON)

    @property
    def lasting(self) -> float:
        """The error in space that any later step may have."""
        return _SHARE * self.tol * min(self.local, self.passed)
