"""Coefficients that flare up within a step, as a source that is sharp in the unknowns makes them.

The defect shows that only if the fields feel it. A seed too small for that may grow all the same.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rfsolve.arrays import Host
from rfsolve.problem.narrow.search import Lookout
from rfsolve.problem.narrow.terms import conserved
from rfsolve.problem.problem import Problem
from rfsolve.results.trajectory import Trajectory
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import PIECEWISE, UNKNOWN
from rfsolve.symbolic.program import Program, by_axis, stack

# A coefficient flares if it rises by more than this multiple of its least in a step.
_RISE = 0.5
# Growth is looked at for no more than so many coefficients' peaks.
_MOST_PEAKS = 3
# It leaps if this share of its rise lies between two checks.
_LEAP = 0.9


class Flare(NamedTuple):
    """That of one step."""

    peaks: list[int]
    """The checks at which a coefficient that flares is greatest."""
    leap: float | None = None
    """If one leaps, an earlier stop for the step that closes in on that."""


class Flares:
    """Those of the equations that have such a source."""

    def __init__(self, problem: Problem) -> None:
        axes = problem.domain.extent.axes
        sharp = (
            r for r in problem.relations if r.is_interior and Lookout(conserved([r], axes)[-1:])
        )
        factors = [*dict.fromkeys(f for r in sharp for f in r.factors if f.traits & UNKNOWN)]
        self._may_leap = np.array([bool(f.traits & PIECEWISE) for f in factors] * 2)
        self._jets = nodes.unknown_jets(factors)
        self._program = Program(factors, self._jets)

    def __bool__(self) -> bool:
        return bool(self._jets)

    def within(self, functions: Trajectory, checks: Host) -> Flare:
        """Of one step's functions, in the middles of the cells."""
        times = np.insert(functions.stretches[0].times, 1, checks)
        middles = np.array([(window.lower + window.upper) / 2 for window in functions.windows()])
        points = middles.repeat(len(times), axis=0)
        points[:, 0] = np.tile(times, len(middles))
        jets = functions.jets([jet.payload for jet in self._jets], points)
        values = stack(self._program(by_axis(points, True), None, list(jets)), len(points))
        values = np.nan_to_num(values, posinf=0.0, neginf=0.0).reshape(len(values), -1, len(times))
        # Either sign may feed a mode.
        heights = np.vstack([values.max(axis=1), -values.min(axis=1)])
        usual = heights.min(axis=1)
        rises = heights.max(axis=1) - usual
        is_flaring, order = rises > _RISE * np.abs(usual), np.argsort(-rises)
        found = heights[:, 1:-1].argmax(axis=1)[order[is_flaring[order]]]
        is_leap = np.abs(np.diff(heights)) > _LEAP * rises[:, None]
        leaps = np.flatnonzero(is_leap[is_flaring & self._may_leap].any(axis=0))
        stop = float(times[max(leaps[0], 1)]) if len(leaps) else None
        return Flare([*dict.fromkeys(found.tolist())][:_MOST_PEAKS], stop)
