"""What a reduced fit needs of a formulation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from scipy.sparse import csr_array

from rfsolve.arrays import Host
from rfsolve.context import Context
from rfsolve.results.answer import Answer
from rfsolve.results.expansion import Expansion, Functions
from rfsolve.results.trajectory import Trajectory
from rfsolve.solvers.fitting.readings import Readings
from rfsolve.solvers.fitting.reduced.controls import Controls


class Forward(Protocol):
    """The solution for some coefficients, on cells that stay, so that it is smooth in them."""

    @property
    def functions(self) -> Expansion | Trajectory:
        """The fields and the controls."""

    @property
    def sizes(self) -> Host:
        """What the unknowns' errors are relative to."""

    @property
    def has_tangents(self) -> bool:
        """Whether the slopes of all the readings cost no more than those of a few."""

    def at(self, coefficients: Host) -> Forward | None:
        """That for other ones; None if there is none."""

    def enriched(self) -> Forward | None:
        """The same with more degrees, or shorter steps."""

    def slopes(self, readings: Readings, factors: Sequence[Host], mixtures: csr_array) -> Host:
        """Those of some combinations of the readings' rows, by the coefficients."""


class Discretised(NamedTuple):
    """A solve that has met its tolerance, and the same on cells that also resolve the splines."""

    answer: Answer
    forward: Forward


Discretise = Callable[[Controls, Host, Functions | None, Context], Discretised | None]
"""Takes coefficients, and maybe functions to start from."""
