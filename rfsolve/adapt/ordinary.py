"""Ordinary differential equations, as lines with no mesh."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import eigvals

from rfsolve.adapt.stepping.lines import Linearised, Norm, Review
from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.discrete.ordinary import Ordinary
from rfsolve.discrete.radau import Stencil
from rfsolve.linalg.pencils import growth_rates
from rfsolve.problem.evolution import Evolution
from rfsolve.problem.norms import balanced_units
from rfsolve.results.trajectory import NO_CELLS, Stretch
from rfsolve.symbolic.nodes import TIME, Node, Symbol
from rfsolve.symbolic.program import Program, stack


@dataclass(frozen=True)
class _Inverses:
    matrices: Host
    is_direct = True

    def solve(self, loads: Host, *_: Any) -> Host:
        return np.asarray(loads @ self.matrices.mT)


class OrdinaryLines:
    """A state is the symbols' values."""

    is_dissipative = False

    def __init__(self, evolution: Evolution, guesses: Mapping[Symbol, Node]) -> None:
        self._guesses = guesses
        self._evolution, self._equations = evolution, Ordinary(evolution)
        problem = evolution.spatial
        self.symbols = (), problem.symbols
        counts = [len(unknown.symbols) for unknown in problem.unknowns]
        self.norm = Norm.of(np.eye(len(counts)).repeat(counts, axis=0), np.eye(sum(counts)))
        self.indices = evolution.indices(problem.symbols)
        self.is_linear, self.is_constant = self._equations.is_linear, self._equations.is_constant
        self._units: Host | None = None
        self._growth: float | None = None

    def start(self) -> tuple[Host, Host]:
        evolution, symbols = self._evolution, self.symbols[1]
        graphs = [evolution.first_value(s, k, self._guesses) for k in range(evolution.order) for s in symbols]
        values = stack(Program(graphs)({TIME: np.array(evolution.span[:1])}), 1)
        return values.reshape(evolution.order, -1), np.zeros((evolution.order, len(symbols)))

    def admissible(self, state: Host, time: float) -> Host:
        return state

    def rows(self, stencil: Stencil) -> Callable[[Host, Any], Host]:
        rows = self._equations.rows(stencil)
        return lambda stacks, _: rows(stacks)

    def linearised(self, stack: Host, stencil: Stencil, shifts: Host) -> Linearised:
        jacobians, (first, last) = self._equations.jacobians(stack, stencil), self._evolution.span
        if self._units is None:
            sizes = np.tensordot((3 / (last - first)) ** np.arange(len(jacobians.terms)), np.abs(jacobians.terms), 1)
            self._units = balanced_units(np.nan_to_num(sizes) @ self.norm.weights)
        matrices = jacobians.at(shifts)
        scales = 1 / (np.abs(matrices) @ (self.norm.weights @ self._units))[..., None]
        inverses = np.linalg.inv(scales * matrices) * scales.mT
        if self._growth is None or not self.is_constant:
            self._growth = float(growth_rates(jacobians.terms[:, None], abs(shifts[0]))[0])
        return Linearised(_Inverses(inverses), self._growth, self._units)

    def loads(self, *_: Any) -> float:
        return 0.0

    def review(self, step: Any, sizes: Host) -> Review:
        return Review(0 * sizes)

    def require_sound(self, *_: Any) -> None:
        """Singular equations have already failed."""

    def remeshed(self, *_: Any) -> None:
        return None

    seeing = remeshed

    def between(self, start: float, stop: float) -> OrdinaryLines:
        return self

    def place(self, review: Review) -> str:
        return ""

    def stretch(self, times: Host, coefficients: Host) -> Stretch:
        return Stretch(times, NO_CELLS, np.empty((0, 0, 0, 0, 0)), coefficients.transpose(2, 0, 1))
