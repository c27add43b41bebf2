"""When a Fourier space gives way to cells: once the solution is local, or the rest is stiff."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from rfsolve.arrays import Host
from rfsolve.discrete.fourier.equations import Semilinear, require

MOST_ALONG = 1 << 16
"""Points along any axis of a grid."""
_MOST_POINTS = 1 << 20
# What diffuses and needs more points for each axis has a narrow front or spot. Up to here a grid
# measured up to 30 times as fast as cells that refine towards that, and from here on no faster.
_LOCAL = 256
# A step whose last mode is below this share of the tolerance could have been far longer.
_IDLE = 1e-3
# The rest is stiff once so many such steps have followed an iteration that failed,
_SETBACKS = 8
# with so many more to come: if there is a weak form to take over, and if there is not.
_STEPS_TO_COME = 300, 30_000


class Limits:
    """Those of one solve."""

    def __init__(self, equations: Semilinear, has_weak_form: Callable[[], bool]) -> None:
        self._equations, self._has_weak_form = equations, cache(has_weak_form)
        self._setbacks, self._has_failed = 0, False

    def require_global(self, counts: Host) -> None:
        """Free waves fill the box however short they are, and cells cannot follow them."""
        is_local = counts.prod() > _LOCAL ** len(counts) and self._equations.is_dissipative
        require(not (is_local and self._has_weak_form()), "the solution has a narrow feature")

    def require_grid(self, counts: Host) -> None:
        """Leave the problem to the cells, unless so many points along each axis pay."""
        self.require_global(counts)
        require(
            counts.max() <= MOST_ALONG and counts.prod() <= _MOST_POINTS, "the grid is too fine"
        )

    def note_failure(self) -> None:
        """An iteration has not settled."""
        self._has_failed = True

    def require_mild(self, tail: float, steps_to_come: float) -> None:
        """Given a step's last mode, in the unit of the tolerance. Cells have Newton's method."""
        is_setback = self._has_failed and tail < _IDLE and steps_to_come > min(_STEPS_TO_COME)
        self._setbacks, self._has_failed = self._setbacks + is_setback, False
        if is_setback and self._setbacks > _SETBACKS:
            most = _STEPS_TO_COME[not self._has_weak_form()]
            require(steps_to_come < most, "the rest of the equations is stiff")
