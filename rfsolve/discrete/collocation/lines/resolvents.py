"""A step's Jacobians J(σ) at its complex shifts, by least squares at one real shift γ.

The residual of every stage is made orthogonal to the range of J(γ). That is a Petrov-Galerkin
method in space, with one test space for all stages, so they may be diagonalised. Each shift then
asks for the inverse of ``1 + J(γ)⁺ (J(σ) - J(γ))``.
"""

from __future__ import annotations

from functools import partial, reduce

import numpy as np
from scipy.linalg import lapack

from rfsolve.arrays import Host
from rfsolve.discrete.collocation.lines.system import Jacobians, SemiDiscrete
from rfsolve.discrete.collocation.lines.weighted import Weighted
from rfsolve.discrete.radau import Radau
from rfsolve.linalg.gmres import Goal, gmres
from rfsolve.linalg.pencils import arnoldi_growth

# With up to so many unknowns those are factorised, not iterated: for a few steps, and for many.
_MOST_DIRECT = 350, 900


class Resolvents(Weighted):
    """Those of some Jacobians."""

    def __init__(
        self,
        lines: SemiDiscrete,
        at: Jacobians,
        shifts: Host,
        is_constant: bool,
        is_dissipative: bool,
    ) -> None:
        super().__init__(lines, at, float(np.abs(shifts).mean()), is_dissipative)
        self._orders = [k for k in range(1, lines.order + 1) if at.coefficients[:, k].any()]
        self.is_direct = lines.states.size <= _MOST_DIRECT[is_constant and not is_dissipative]
        self._inverses = self._factorised(shifts) if self.is_direct else []

    def _factorised(self, shifts: Host) -> list[tuple[Host, Host]]:
        lines, size, budget = self.lines, self.lines.states.size, self.lines.system.context.budget
        budget.require(2 * len(shifts) * size**2)
        budget.hold(self, 2 * len(shifts) * size**2)
        transposes = np.zeros((len(shifts), size, size), complex) + np.eye(size)
        for order in self._orders:
            columns = np.zeros((size, lines.height))
            for own, rows, span in zip(
                self.at.matrices, lines.rows_of, lines.states.spans, strict=True
            ):
                columns[span, rows] = own[order].T
            response = self.factors.solve(columns * self.scales[:, None] * self.weights)
            transposes += (shifts**order - self.shift**order)[:, None, None] * response
        return [lapack.zgetrf(own.T, overwrite_a=True)[:2] for own in transposes]

    def response(self, rows: Host, rule: Radau, length: float, goal: Goal) -> Host:
        """By stack and node, the increments that some rows at the nodes of a step cause."""
        goal = goal._replace(weights=goal.weights * self.scales**2)
        solve = (
            self._direct if self.is_direct else partial(self._iterated, rule.shifts / length, goal)
        )
        return np.asarray(
            self.scales * rule.decoupled(solve, self.factors.solve(self.weights * rows))
        )

    def growth(self, weights: Host) -> float:
        """The greatest rate among the modes nearest its real shift. A norm has the weights."""

        def resolvent(state: Host) -> Host:
            real, imaginary = self.factors.solve(self.term(1, np.array([state.real, state.imag])))
            return np.asarray(self.scales * (real + 1j * imaginary))

        first = resolvent(self.scales * np.random.default_rng(0).normal(size=len(weights)))
        return arnoldi_growth(resolvent, self.shift, first, weights)

    def _direct(self, loads: Host) -> Host:
        pairs = zip(self._inverses, loads, strict=True)
        return np.array([lapack.zgetrs(*factors, own.T)[0].T for factors, own in pairs])

    def _iterated(self, shifts: Host, goal: Goal, loads: Host) -> Host:
        gaps = {k: (shifts[:, None, None] ** k - self.shift**k) * self.scales for k in self._orders}

        def perturbation(states: Host) -> Host:
            self.lines.system.context.budget.require()
            moved = ((k, gap * states) for k, gap in gaps.items())
            rows = (self.term(k, np.array([own.real, own.imag])) for k, own in moved)
            real, imaginary = self.factors.solve(reduce(np.add, rows))
            return np.asarray(real + 1j * imaginary)

        return gmres(perturbation, loads + 0j, goal) if gaps else loads
