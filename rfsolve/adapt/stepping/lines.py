"""What the stepper needs of a discretisation in space: the method of lines."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from rfsolve.arrays import Host
from rfsolve.discrete.radau import Stencil
from rfsolve.results.trajectory import Stretch
from rfsolve.symbolic.nodes import Symbol


@dataclass(frozen=True, eq=False)
class Norm:
    """The mean squares in space of states, by unknown."""

    weights: Host
    """Entries of a state by unknowns."""
    levels: Host
    """For each symbol, the state in which it alone is 1."""

    def squares(self, states: Host) -> Host:
        """Along the last axis."""
        return np.asarray(states**2 @ self.weights)

    def moments(self, states: Host) -> tuple[Host, Host]:
        """Each symbol's mean, and each unknown's variance about those."""
        means = states @ (self.levels * self.weights.sum(axis=1)).T
        return means, self.squares(states - means @ self.levels)


class Resolvents(Protocol):
    """The Jacobians at some shifts, factorised."""

    @property
    def growth(self) -> float:
        """The greatest rate at which a disturbance may grow."""

    @property
    def units(self) -> Host:
        """For each unknown, a size at which it weighs as much as the others."""

    def solve(self, loads: Host) -> Host:
        """By shift, the states that its Jacobian takes to some rows."""


class Review(NamedTuple):
    """A step's error in space."""

    squares: Host
    """For each unknown, the relative mean square of what stays where it is made."""
    roughness: Host
    """States that stand for that, at the nodes."""
    details: Any = None
    """What refinement goes by."""


class Remeshed(NamedTuple):
    """Another discretisation, and what takes states to it."""

    lines: Lines
    transfer: Callable[[Host], Host]


class Lines(Protocol):
    """An evolution on one mesh."""

    @property
    def symbols(self) -> tuple[Sequence[Symbol], Sequence[Symbol]]:
        """Its fields and its numbers."""

    @property
    def norm(self) -> Norm:
        """That of its states."""

    @property
    def indices(self) -> Host:
        """For each entry of a state: 0 if it has a rate, 2 if it is a multiplier, and else 1."""

    @property
    def is_linear(self) -> bool:
        """Whether the rows are affine."""

    @property
    def is_constant(self) -> bool:
        """Whether the Jacobians never change."""

    @property
    def is_dissipative(self) -> bool:
        """Whether what a step cannot resolve would have died away within it."""

    def start(self) -> Host:
        """The state and its lower derivatives at the first instant."""

    def rows(self, stencil: Stencil) -> Callable[[Host, Any], Host]:
        """What takes stacks, and the resolvents in use, to their rows by stack and time."""

    def factorised(self, stack: Host, stencil: Stencil, shifts: Host) -> Resolvents:
        """At a stencil of one time. It may raise ``LinAlgError``."""

    def loads(self, stack: Host, stencil: Stencil, resolvents: Any) -> Host | None:
        """Rows at each time, whose response stands for the error in space that spreads."""

    def review(self, step: Any, sizes: Host, is_first: bool) -> Review:
        """That of a step, relative to some sizes."""

    def remeshed(self, step: Any, review: Review, aim: float, allowed: float) -> Remeshed | None:
        """Refined until the error is below an aim, and coarsened where it is far below ``allowed``."""

    def after(self, start: float, stop: float) -> Lines:
        """The same for the time between two breaks."""

    def stretch(self, times: Host, coefficients: Host) -> Stretch:
        """From states by step and degree."""
