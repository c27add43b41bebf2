"""Ordinary differential equations, as lines with no mesh."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rfsolve.adapt.stepping.lines import Gain, Linearised, Norm, Review
from rfsolve.arrays import Host
from rfsolve.budget import Budget
from rfsolve.discrete.ordinary import Jacobians, Ordinary
from rfsolve.discrete.radau import Radau, Stencil, radau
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

    def response(self, rows: Host, rule: Radau, *_: Any) -> Host:
        return rule.decoupled(lambda loads: loads @ self.matrices.mT, rows)


class OrdinaryLines:
    """A state is the symbols' values."""

    is_dissipative, plan = False, None

    def __init__(
        self, evolution: Evolution, guesses: Mapping[Symbol, Node], budget: Budget
    ) -> None:
        self._guesses = guesses
        self._evolution, self._equations = evolution, Ordinary(evolution, budget)
        problem = evolution.spatial
        self.symbols = (), problem.symbols
        counts = [len(unknown.symbols) for unknown in problem.unknowns]
        self._members = np.eye(len(counts)).repeat(counts, axis=0)
        is_free = np.array([[symbol not in evolution.held_twins] for symbol in problem.symbols])
        self.norm = Norm.of(self._members * is_free, np.eye(sum(counts)))
        self.indices = evolution.indices(problem.symbols)
        self.is_linear, self.is_constant = self._equations.is_linear, self._equations.is_constant
        self._units = np.ones(len(counts))
        self._gain: Gain | None = None

    def start(self, varied: Evolution | None = None) -> tuple[Host, Host]:
        evolution, symbols = varied or self._evolution, self.symbols[1]
        graphs = [
            evolution.first_value(s, k, self._guesses)
            for k in range(evolution.order)
            for s in symbols
        ]
        values = stack(Program(graphs)({TIME: np.array(evolution.span[:1])}), 1)
        return values.reshape(evolution.order, -1), np.zeros((evolution.order, len(symbols)))

    def units(self, state: Host, rate: float) -> Host:
        rule = radau(1, self._evolution.order)
        stack = np.zeros((rule.order + 1, len(state)))
        stack[0] = state
        terms = self._equations.jacobians(stack, rule.stencils(*self._evolution.span)[2]).terms
        weights = Jacobians(np.abs(np.nan_to_num(terms, posinf=0.0, neginf=0.0))).at(
            np.array([rate])
        )[0]
        self._units = balanced_units(weights @ self.norm.weights)
        return self._units

    def admissible(self, state: Host, time: float) -> tuple[Host, Host]:
        return state, 0 * state

    def rows(self, stencil: Stencil) -> Callable[[Host, Any], Host]:
        rows = self._equations.rows(stencil)
        return lambda stacks, _: rows(stacks)

    def linearised(self, stack: Host, stencil: Stencil, shifts: Host) -> Linearised:
        matrices = (jacobians := self._jacobians(stack, stencil)).at(shifts)
        scales = 1 / (np.abs(matrices) @ (self._members @ self._units))[..., None]
        inverses = np.linalg.inv(scales * matrices) * scales.mT
        if self._gain is None or not self.is_constant:
            self._gain = self._gain_of(jacobians, abs(shifts[0]))
        return Linearised(_Inverses(inverses), self._gain)

    def gain(self, stack: Host, stencil: Stencil, shift: float) -> Gain:
        return self._gain_of(self._jacobians(stack, stencil), shift)

    def _jacobians(self, stack: Host, stencil: Stencil) -> Jacobians:
        # A root has no slope at zero, and a correction without it moves away from there.
        terms = self._equations.jacobians(stack, stencil).terms
        return Jacobians(np.where(np.isinf(terms), 0.0, terms))

    def _gain_of(self, jacobians: Jacobians, shift: float) -> Gain:
        return Gain(float(growth_rates(jacobians.terms[:, None], shift, 2 in self.indices)[0]))

    def loads(self, *_: Any) -> list[Host]:
        return []

    def review(self, step: Any, sizes: Host) -> Review:
        return Review(0 * sizes)

    def require_sound(self, *_: Any) -> None:
        """Singular equations have already failed."""

    def remeshed(self, *_: Any) -> None:
        return None

    seeing = around = remeshed

    def between(self, start: float, stop: float) -> OrdinaryLines:
        return self

    def place(self, review: Review) -> str:
        return ""

    def stretch(self, times: Host, coefficients: Host) -> Stretch:
        return Stretch(times, NO_CELLS, np.empty((0, 0, 0, 0, 0)), coefficients.transpose(2, 0, 1))
