"""The adaptive loop, for either formulation: solve, estimate and refine, until a round will do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import numpy as np

from rfsolve.budget import Stalled
from rfsolve.context import Context

# Refinement has stalled if so many rounds do not leave this much of the least bound so far.
PATIENCE, GAIN = 13, 0.5


class Outcome(Protocol):
    """What solving and estimating on one space have shown."""

    @property
    def bound(self) -> float:
        """What refinement must lower."""

    @property
    def is_restart(self) -> bool:
        """Whether the next space sees what this one did not, so that their bounds differ anyway."""

    def note(self, context: Context) -> None:
        """Report on it, and keep its answer if that is the best so far."""

    def delay(self, stalls: int) -> float:
        """The patience that it uses up, as the last of so many that have not lowered the bound."""

    def refined(self, context: Context, stalls: int) -> Any:
        """The next space, or None if this one will do."""


Discretised = TypeVar("Discretised")
Found = TypeVar("Found", bound=Outcome)


def adapt(
    space: Discretised,
    solver: Callable[[Discretised, Found | None], Found],
    context: Context,
    patience: float = PATIENCE,
) -> Found:
    """The last round of a solver, which takes a space and the round before."""
    last, record, stalls, waited = None, np.inf, 0, 0.0
    while waited <= patience:
        last = solver(space, last)
        last.note(context)
        if not np.isfinite(last.bound):
            break
        record, stalls = (last.bound, 0) if last.bound < GAIN * record else (record, stalls + 1)
        if (space := last.refined(context, stalls)) is None:
            return last
        if last.is_restart:
            record, stalls = np.inf, 0
        waited = waited + last.delay(stalls) if stalls else 0.0
    raise Stalled(
        "refining no longer helps: look for rough data, or conditions that cannot all be met"
    )
