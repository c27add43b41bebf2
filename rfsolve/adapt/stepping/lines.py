"""What the stepper needs of a discretisation in space: the method of lines."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from rfsolve.arrays import Host
from rfsolve.discrete.radau import Radau, Stencil
from rfsolve.linalg.gmres import Goal
from rfsolve.problem.evolution import Evolution
from rfsolve.problem.narrow.narrows import Narrows
from rfsolve.results.trajectory import Stretch
from rfsolve.symbolic.nodes import Symbol

if TYPE_CHECKING:
    from rfsolve.adapt.stepping.audit import Watch
    from rfsolve.adapt.stepping.step import Step

# Where nodes do not resolve some data, their mean errs by up to this share of the misfit.
_ALIASED = 0.3


@dataclass(frozen=True, eq=False)
class Norm:
    """The mean squares in space of states, by unknown."""

    weights: Host
    """Entries of a state by unknowns."""
    levels: Host
    """For each symbol, the state in which it alone is 1."""
    averages: Host
    """Entries by symbols."""
    members: Host
    """Symbols by unknowns."""

    @classmethod
    def of(cls, weights: Host, levels: Host) -> Norm:
        """With what follows from those."""
        return cls(weights, levels, (levels * weights.sum(axis=1)).T, levels @ weights)

    def squares(self, states: Host) -> Host:
        """Along the last axis."""
        return np.asarray((states * states) @ self.weights)


def with_aliasing(squares: Host, volumes: Host, share: float) -> Host:
    """The first values' misfits, by cell and unknown, for a step that has a share of the span.

    Diffusion is soon rid of a misfit, but never of an error in its mean, which counts throughout.
    """
    means = _ALIASED * np.sqrt(squares * volumes[:, None])
    return np.asarray(squares + means * means.sum(axis=0) / share)


class Resolvents(Protocol):
    """A step's Jacobians, factorised."""

    @property
    def is_direct(self) -> bool:
        """Whether they are those of some shifts, and no preconditioner for any."""

    def response(self, rows: Host, rule: Radau, length: float, goal: Goal) -> Host:
        """By stack and node, the increments that some rows at the nodes of a step cause."""


class Gain(NamedTuple):
    """What the coefficients at some state show of its disturbances."""

    rate: float
    """The greatest at which one may grow."""
    holding: Callable[[Any, bool], Lines] | None = None
    """If waves too short for the cells may outgrow the rest: what refines a first mesh for them,
    in those cells or everywhere."""


@dataclass
class FedGrowth:
    """The rate that a wall or an integral feeds, which only resolvents show."""

    rate: float = 0.0
    _count: int = 0

    def renew(self, find: Callable[[], float], is_constant: bool) -> None:
        """With new resolvents: the first, and then at every power of two if they may change."""
        self._count += 1
        if self._count == 1 or (self._count.bit_count() == 1 and not is_constant):
            self.rate = find()


class Linearised(NamedTuple):
    """Those, and the gain where they were made or last looked at."""

    resolvents: Resolvents
    gain: Gain
    worth: float = 0.0
    """About as many corrections as cost what these did, if that is many."""
    is_perishable: bool = False
    """Whether some of the growth shows only in new resolvents."""


class Review(NamedTuple):
    """A step's error in space."""

    squares: Host
    """For each unknown, the relative mean square of what stays where it is made."""
    roughness: Host | float = 0.0
    """States that stand for that, at the nodes."""
    details: Any = None
    """What refinement goes by."""
    is_lasting: bool = False
    """Whether the cells damp what stands for the error, and the equations would not."""


class Remeshed(NamedTuple):
    """Another discretisation, what takes states to it, and a state for what that loses."""

    lines: Lines
    transfer: Callable[[Host], Host]
    loss: Host | float = 0.0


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

    @property
    def plan(self) -> Any:
        """What a later solve can borrow its first mesh from."""

    def start(self, varied: Evolution | None = None) -> tuple[Host, Host]:
        """The state and its lower derivatives at the first instant, and their errors.

        A ``varied`` evolution holds other numbers than its own.
        """

    def units(self, state: Host, rate: float) -> Host:
        """For each unknown, a size at which it weighs as much as the others, changing at a rate."""

    def admissible(self, state: Host, time: float) -> tuple[Host, Host]:
        """The nearest state to one from another mesh or before a break, and the error of that."""

    def rows(self, stencil: Stencil) -> Callable[[Host, Any], Host]:
        """What takes stacks, and the resolvents in use, to their rows by stack and time."""

    def linearised(self, stack: Host, stencil: Stencil, shifts: Host) -> Linearised:
        """At a stencil of one time. It may raise ``LinAlgError``."""

    def gain(self, stack: Host, stencil: Stencil, shift: float) -> Gain:
        """Likewise, with no factors. ``shift`` is as large as the rates that matter."""

    def loads(self, stack: Host, stencils: Sequence[Stencil], resolvents: Any) -> list[Host]:
        """Rows at each node, whose responses stand for the errors in space that spread."""

    def review(self, step: Step, sizes: Host) -> Review:
        """That of a step, relative to some sizes."""

    def require_sound(self, step: Step, sizes: Host) -> None:
        """Raise if a step that meets its tolerance shows the problem to be wrongly posed."""

    def remeshed(
        self, step: Step, review: Review, excess: float, allowed: float | None
    ) -> Remeshed | None:
        """Finer where the error is so many times too great, and coarser where it is far below."""

    def seeing(self, watch: Watch, samples: slice) -> Remeshed | None:
        """Finer where its nodes miss a feature that some samples of data show."""

    def around(self, narrows: Narrows) -> Remeshed | None:
        """Finer where its cells are too wide for some features."""

    def between(self, start: float, stop: float) -> Lines:
        """The same, with the conditions that hold between two breaks."""

    def stretch(self, times: Host, coefficients: Host) -> Stretch:
        """From states by step and degree."""

    def place(self, review: Review) -> str:
        """Where the error is greatest, for a message."""


class Follower(Protocol):
    """Something that is carried along with a march."""

    @property
    def enough(self) -> float:
        """The error of a pass that need not be repeated, in place of the tolerance."""

    def begin(self) -> None:
        """A pass starts."""

    def advance(self, lines: Lines, step: Step, is_fresh: bool) -> None:
        """A step is accepted, at whose start what has no rate may have jumped."""

    def move(self, new: Remeshed) -> None:
        """The mesh changes."""

    def end(self, sizes: Host) -> None:
        """The pass is the last, and its errors are relative to these."""
