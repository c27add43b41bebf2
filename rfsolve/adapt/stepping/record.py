"""The steps of a pass, kept as polynomials, and guesses at the next one."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rfsolve.adapt.stepping.lines import Lines, Norm, Review
from rfsolve.adapt.stepping.step import Start, Step
from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.budget import Budget
from rfsolve.discrete.radau import Radau, modes_at
from rfsolve.problem.evolution import Evolution
from rfsolve.results.trajectory import Stretch, Trajectory
from rfsolve.symbolic.nodes import Symbol

# In the function that stands for the error, this much of a step's last mode stands for its tail.
_TAIL = 0.5


class Guide(NamedTuple):
    """The polynomial of the last step that was tried."""

    start: float
    length: float
    modes: Host

    def increments(self, rule: Radau, start: Start, stop: float, norm: Norm) -> Host:
        """At the nodes of another step. Past its end, the series stops at its least term."""
        times = start.time + (stop - start.time) * np.append(0.0, rule.nodes)
        table = modes_at((times - self.start) / self.length, len(self.modes) - 1)
        if start.time == self.start:
            is_within = stop <= self.start + 1.01 * self.length
            return np.asarray((table[1:] @ self.modes - start.values[0]) * is_within)
        if len(self.modes) < 3:
            return np.asarray(0 * table[1:] @ self.modes)
        terms = np.sqrt(norm.squares(self.modes[1:]))
        terms = (terms / (terms.max(axis=0) + UNDERFLOW)).max(axis=1) * np.abs(table[-1, 1:])
        # One term may vanish by chance.
        table[:, 2 + np.maximum(terms[:-1], terms[1:]).argmin() :] = 0.0
        return np.asarray((table[1:] - table[0]) @ self.modes)


class Record:
    """The solution and its error, stretch by stretch."""

    def __init__(self, evolution: Evolution, degree: int, budget: Budget) -> None:
        self._evolution, self._degree, self._budget = evolution, degree, budget
        self._stretches: list[list[Stretch]] = []
        self._times, self._open = [evolution.span[0]], list[Host]()
        self._lines: Lines | None = None

    def add(self, lines: Lines, step: Step, review: Review) -> None:
        """One more step."""
        if lines is not self._lines:
            self._close()
        rule, both = step.rule, np.zeros((2, self._degree + 1, step.stack.shape[1]))
        own = both[:, : rule.stages + 1]
        own[...] = step.modes, rule.modes @ step.carried
        own[1, -1] += _TAIL * own[0, -1]
        own[1, :-1] += rule.to_lower @ np.broadcast_to(review.roughness, step.states.shape)
        self._lines = lines
        self._times.append(step.stop)
        self._open.append(both)
        self._budget.hold(self, both.size)

    def _close(self) -> None:
        if self._lines and self._open:
            times, both = np.array(self._times), np.stack(self._open, axis=1)
            self._stretches.append([self._lines.stretch(times, own) for own in both])
            self._times, self._open = self._times[-1:], []

    def trial(self, lines: Lines, step: Step) -> Trajectory:
        """That of one step, which is not kept."""
        stretch = lines.stretch(np.array([step.start, step.stop]), step.modes[None])
        return Trajectory(*self._stated(lines), [stretch])

    def trajectories(self) -> list[Trajectory]:
        """Those of the solution and of its error, so far."""
        self._close()
        assert self._lines is not None
        (reached,), (fields, numbers) = self._times, self._stated(self._lines)
        until = reached if reached < self._evolution.span[1] else None
        return [
            Trajectory(fields, numbers, own, until) for own in zip(*self._stretches, strict=True)
        ]

    def _stated(self, lines: Lines) -> tuple[list[Symbol], list[Symbol]]:
        evolution = self._evolution
        stated = dict(zip(evolution.spatial.symbols, evolution.stated.symbols, strict=True))
        return [stated[s] for s in lines.symbols[0]], [stated[s] for s in lines.symbols[1]]
