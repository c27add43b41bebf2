"""Ordinary differential equations, as lines with no mesh."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import eigvals

from rfsolve.adapt.stepping.lines import Norm, Review
from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.discrete.ordinary import Ordinary
from rfsolve.discrete.radau import Stencil
from rfsolve.linalg.pencils import growth_rates
from rfsolve.problem.evolution import Evolution
from rfsolve.problem.norms import balanced_units
from rfsolve.results.trajectory import NO_CELLS, Stretch
from rfsolve.symbolic.nodes import TIME, ZERO
from rfsolve.symbolic.program import Program, stack


@dataclass(frozen=True)
class _Inverses:
    matrices: Host
    growth: float
    units: Host

    def solve(self, loads: Host) -> Host:
        return np.asarray(loads @ self.matrices.mT)


class OrdinaryLines:
    """A state is the symbols' values."""

    is_dissipative = False

    def __init__(self, evolution: Evolution) -> None:
        self._evolution, self._equations = evolution, Ordinary(evolution)
        problem = evolution.spatial
        self.symbols = (), problem.symbols
        counts = [len(unknown.symbols) for unknown in problem.unknowns]
        self.norm = Norm(np.eye(len(counts)).repeat(counts, axis=0), np.eye(sum(counts)))
        self.indices = evolution.indices(problem.symbols)
        self.is_linear, self.is_constant = self._equations.is_linear, self._equations.is_constant
        self._units: Host | None = None

    def start(self) -> Host:
        evolution, symbols = self._evolution, self.symbols[1]
        graphs = [evolution.initial.get((s, k), ZERO) for k in range(evolution.order) for s in symbols]
        values = Program(graphs)({TIME: np.array(evolution.span[:1])})
        return stack(values, 1).reshape(evolution.order, -1)

    def rows(self, stencil: Stencil) -> Callable[[Host, Any], Host]:
        rows = self._equations.rows(stencil)
        return lambda stacks, _: rows(stacks)

    def factorised(self, stack: Host, stencil: Stencil, shifts: Host) -> _Inverses:
        jacobians, (first, last) = self._equations.jacobians(stack, stencil), self._evolution.span
        if self._units is None:
            sizes = np.tensordot((3 / (last - first)) ** np.arange(len(jacobians.terms)), np.abs(jacobians.terms), 1)
            self._units = balanced_units(np.nan_to_num(sizes) @ self.norm.weights)
        matrices = jacobians.at(shifts)
        scales = 1 / (np.abs(matrices) @ (self.norm.weights @ self._units))[..., None]
        inverses = np.linalg.inv(scales * matrices) * scales.mT
        growth = growth_rates(jacobians.terms[:, None], abs(shifts[0]))[0]
        return _Inverses(inverses, float(growth), self._units)

    def loads(self, stack: Host, stencil: Stencil, resolvents: Any) -> None:
        return None

    def review(self, step: Any, sizes: Host, is_first: bool) -> Review:
        return Review(0 * sizes, 0 * step.states)

    def remeshed(self, step: Any, review: Review, aim: float, allowed: float) -> None:
        return None

    def after(self, start: float, stop: float) -> OrdinaryLines:
        return self

    def stretch(self, times: Host, coefficients: Host) -> Stretch:
        return Stretch(times, NO_CELLS, np.empty((0, 0, 0, 0, 0)), coefficients.transpose(2, 0, 1))
