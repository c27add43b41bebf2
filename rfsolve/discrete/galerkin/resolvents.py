"""A step's Jacobians J + σ J₁ + σ² J₂ at its complex shifts σ, factorised.

Small systems have factors for each shift. Those take ten times the work of one real matrix, so a
large system has that alone, as a preconditioner for all shifts and for steps of other lengths.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from rfsolve.arrays import Host
from rfsolve.context import Context
from rfsolve.discrete.galerkin.factorization import Factorization
from rfsolve.discrete.galerkin.system import Linearisation, Pencil, System
from rfsolve.discrete.radau import Radau
from rfsolve.linalg.gmres import Goal, gmres
from rfsolve.linalg.pencils import arnoldi_growth

# A system is large if its cells' matrices have so many entries.
_LARGE = 3e5
# Factorising costs one more correction for so many rows of a cell's matrix.
_ROWS_PER_CORRECTION = 40.0


class Resolvents:
    """Those of a system at a linearisation, whose terms for the rates are given."""

    def __init__(
        self,
        system: System,
        at: Linearisation,
        terms: Sequence[Linearisation],
        shifts: Host,
        context: Context,
        will_last: bool,
    ) -> None:
        """Factors that ``will_last`` for many steps are worth making for each shift."""
        self.system, self.at, self._terms, space = system, at, terms, system.space
        entries = sum(
            len(b.cells) * (space.form.traced * (space.modes + b.modes.shape[1])) ** 2
            for b in space.batches
        )
        self.is_direct = entries < _LARGE or will_last or not shifts.imag.any()
        self.worth = float(np.sqrt(entries / len(space.cells))) / _ROWS_PER_CORRECTION
        """About as many corrections as cost what the factors did."""
        self._context = context
        self._shift = float(np.abs(shifts).mean())
        self._shifts = shifts if self.is_direct else np.array([self._shift])
        pencil = Pencil(terms, self._shifts)
        inertia, may_be_rough = (
            np.zeros(space.form.traced),
            not (self.is_direct or context.needs_double),
        )
        self.factors = Factorization(
            system, at, inertia, context.backend, context.budget, may_be_rough, pencil
        )
        context.needs_double |= self.factors.needs_double
        self._diagonals = [None if self.is_direct else _diagonal(system, term) for term in terms]

    def response(self, rows: Host, rule: Radau, length: float, goal: Goal) -> Host:
        """By stack and node, the increments that some rows at the nodes of a step cause."""
        if self.is_direct:
            return rule.decoupled(self.factors.solve, rows)
        return rule.decoupled(partial(self._iterated, rule.shifts / length, goal), rows)

    def _iterated(self, shifts: Host, goal: Goal, loads: Host) -> Host:
        gaps = [shifts[:, None, None] ** k - self._shift**k for k in range(1, len(self._terms) + 1)]

        def perturbation(states: Host) -> Host:
            return self._real(
                reduce(np.add, (g * self._masses(states, k) for k, g in enumerate(gaps)))
            )

        return gmres(perturbation, self._real(loads), goal)

    def growth(self, weights: Host) -> float:
        """The greatest rate among the modes nearest its first shift. A norm has the weights."""
        shifts = self._shifts

        def resolvent(rows: Host) -> Host:
            if not self.is_direct:
                return np.asarray(self._real(rows[None])[0])
            loads = np.tile(rows if shifts.imag.any() else rows.real, (len(shifts), 1, 1))
            return np.asarray(self.factors.solve(loads)[0, 0])

        first = resolvent(
            self.at.loads[0] + self._masses(np.ones((1, len(weights)), complex), 0)[0]
        )
        return arnoldi_growth(
            lambda state: resolvent(self._masses(state[None], 0)[0]), shifts[0], first, weights
        )

    def pushed(self, load: Host) -> tuple[Host, float]:
        """The size of a response at one shift with the constraints let go, and that shift's."""
        shifts = self._shifts
        state, start = np.zeros(len(load)), self.system.space.number_start
        loads = np.tile(load[:start], (len(shifts), 1, 1))
        state[:start] = np.abs(self.factors.solve_fields(loads, False)[0, 0])
        return state, float(abs(shifts[0]))

    def real_factors(self, shift: float | None = None) -> Factorization:
        """Those of one real shift, by default as large as the others, in float64."""
        if not (shift or self.is_direct) and self.system.form.traced < len(self.system.form.fields):
            return self.factors
        context, pencil = self._context, Pencil(self._terms, np.array([shift or self._shift]))
        inertia = np.zeros(self.system.form.traced)
        return Factorization(
            self.system, self.at, inertia, context.backend, context.budget, pencil=pencil
        )

    def _real(self, loads: Host) -> Host:
        parts = np.concatenate([loads.real, loads.imag]).reshape(1, -1, loads.shape[-1])
        real, imaginary = self.factors.solve(parts).reshape(2, *loads.shape)
        return np.asarray(real + 1j * imaginary)

    def _masses(self, states: Host, order: int) -> Host:
        if (diagonal := self._diagonals[order]) is not None:
            return np.asarray(diagonal * states)
        parts = np.concatenate([states.real, states.imag]).reshape(-1, states.shape[-1])
        real, imaginary = self.system.change(parts, self._terms[order]).reshape(2, *states.shape)
        return np.asarray(real + 1j * imaginary)


def _diagonal(system: System, term: Linearisation) -> Host | None:
    """A term's matrix, if it is no more than each field's own mass, uniform in each cell."""
    width = system.form.dimension + 1
    pairs = [(*pair, slope) for slopes in term.interior for pair, slope in slopes.items()]
    is_plain = all(
        row == k and not row % width and not np.ptp(np.atleast_3d(slope), axis=2).any()
        for row, k, slope in pairs
    )
    if not is_plain or any(own.slopes for own in term.boundary) or term.constraints.any():
        return None
    return np.asarray(system.change(np.ones((1, system.space.size)), term)[0])
