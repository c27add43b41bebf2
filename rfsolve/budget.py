"""The limits on a solve's time and memory."""

import time
import weakref
from typing import TypeVar

Holder = TypeVar("Holder")

ROUND_OFF = "round-off in float64 allows no more on this problem: loosen tol"
NO_STEP = (
    "Newton's method has no step from a state that solves nothing, as the Jacobian there is not "
    "finite or has no inverse: give the field a guess"
)
TOO_FINE = "the solution needs cells too small for float64: loosen tol, or smooth what is sharp"


class Stuck(Exception):
    """The solve cannot go on. The message says why, and what to change."""


class Stalled(Stuck):
    """Refinement does not lower the error, though another start might."""


class Compromise(Stalled):
    """The solution is smooth, or has settled, while its residual stays."""


class Budget:
    """A clock, and a count of the bytes in matrices that are alive."""

    def __init__(self, max_time: float, max_memory: float) -> None:
        self._started, self._max_time, self._max_memory = time.perf_counter(), max_time, max_memory
        self._held = 0.0

    def seconds(self) -> float:
        """The time since the solve began."""
        return time.perf_counter() - self._started

    def seconds_left(self) -> float:
        """Until the limit."""
        return self._max_time - self.seconds()

    def part(self, seconds: float, size: float) -> "Budget":
        """That of a side task, which may take at most so many seconds and bytes of what is left."""
        left = self.seconds_left(), self._max_memory - self._held
        return Budget(min(seconds, left[0]), min(size, left[1]))

    def affords(self, entries: float) -> bool:
        """Whether there is room for so many more float64 numbers."""
        return self._held + 8 * entries <= self._max_memory

    def require(self, entries: float = 0.0) -> None:
        """Stop if time has run out, or if there is no room for so many more numbers."""
        if self.seconds() > self._max_time:
            raise Stuck(f"max_time = {self._max_time:g} s ran out: raise it, or loosen tol")
        if not self.affords(entries):
            raise Stuck(
                f"the next step needs {self._held + 8 * entries:.3g} bytes, which is over "
                f"max_memory = {self._max_memory:.3g}: raise it, or loosen tol"
            )

    def hold(self, holder: Holder, entries: float) -> Holder:
        """Count so many numbers for as long as an object lives."""
        self._add(8 * entries)
        weakref.finalize(holder, self._add, -8 * entries).atexit = False
        return holder

    def _add(self, size: float) -> None:
        self._held += size
