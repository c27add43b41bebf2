"""Recognising a blow-up long before the steps have shrunk to round-off.

An ignition looks the same until something checks it. So a runaway is called a blow-up only in a
lone semilinear equation whose reaction is ever steeper, all the way to overflow.
"""

from __future__ import annotations

import numpy as np

from rfsolve.arrays import Host
from rfsolve.budget import Stuck
from rfsolve.problem.evolution import Evolution
from rfsolve.problem.laws import Laws
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import TIME

# The growth rate is marked each time that it has risen by this factor.
_RISE = 4.0
# It runs away if so many such rises in a row each take less than this share of the last one's time.
_RISES, _QUICKENING = 3, 0.6
# The multiples of the peak at which the reaction is tried.
_MULTIPLES = 2.0 ** np.arange(0, 200, 0.5)
# Its slope must gain this power of them, or the growth may be only doubly exponential.
_LEAST_POWER = 0.1


class BlowUp(Stuck):
    """The solution is unbounded at some instant."""


class Runaway:
    """Watches the rate at which disturbances grow."""

    def __init__(self, evolution: Evolution) -> None:
        self._evolution, self._marks = evolution, list[tuple[float, float]]()

    @property
    def limit(self) -> float | None:
        """The instant that the marks are closing in on, if they are."""
        waits = np.diff([time for time, _ in self._marks[-_RISES - 2 :]])
        if len(waits) <= _RISES or not (waits[1:] < _QUICKENING * waits[:-1]).all():
            return None
        return float(self._marks[-1][0] + waits[-1] / (waits[-2] / waits[-1] - 1))

    def note(self, time: float, rate: float, peak: float, barrier: float) -> None:
        """After a step. It raises if the solution blows up well before the next break."""
        if not rate > 0 or (self._marks and _RISE * rate < self._marks[-1][1]):
            self._marks.clear()
        elif not self._marks or rate > _RISE * self._marks[-1][1]:
            self._marks.append((time, rate))
            limit = self.limit
            if limit and limit < time + (barrier - time) / 10 and self._goes_on(time, limit, peak):
                raise BlowUp(f"the solution blows up at about t = {_rounded(limit, limit - time)}")

    def remark(self) -> str:
        """What is known of a runaway, to go before another cause."""
        if (limit := self.limit) is None:
            return ""
        return f"growth quickens towards t = {limit:.6g}, as in an ignition or a blow-up; "

    def _goes_on(self, time: float, limit: float, peak: float) -> bool:
        """Whether the reaction steepens with the peak, now and as long after the limit."""
        problem = self._evolution.as_data(self._evolution.stated)
        laws = Laws.of(problem)
        if len(problem.symbols) > 1 or not (laws and laws.is_semilinear):
            return False
        if {axes for *_, axes in laws.terms if not axes or TIME in axes} != {(), (TIME,)}:
            return False
        points = laws.scattered(np.random.default_rng(0)).repeat(len(_MULTIPLES), axis=0)
        jets = {nodes.jet(laws.fields[0]): np.resize(peak * _MULTIPLES, len(points))}

        def slopes_at(instant: float) -> Host:
            points[:, 0] = instant
            entries = laws.frozen(points, jets).entries
            slopes = -entries[0, 0, ()] / entries[0, 0, (TIME,)]
            return np.broadcast_to(slopes, len(points)).reshape(-1, len(_MULTIPLES))

        slopes, later = slopes_at(time), slopes_at(2 * limit - time)
        is_steeper = np.minimum(slopes, later) >= slopes[:, :1] * _MULTIPLES**_LEAST_POWER / 2
        return bool((is_active := slopes[:, 0] > 0).any() and is_steeper[is_active].all())


def _rounded(value: float, doubt: float) -> str:
    return f"{round(value, int(-np.floor(np.log10(doubt)))):.12g}"
