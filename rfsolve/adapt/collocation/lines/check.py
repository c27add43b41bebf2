"""A step's error in space, from the Ritz projection of its states on fewer modes.

The projection's difference from the states is what those fewer modes would get wrong on the spot.
Its rows are what they would pass on. The states' own errors are a share of both.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rfsolve.adapt.collocation.check import finer_share
from rfsolve.adapt.collocation.estimate import Judged
from rfsolve.adapt.stepping.lines import Review
from rfsolve.adapt.stepping.step import Step
from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.discrete.collocation.lines.states import States
from rfsolve.discrete.collocation.lines.weighted import Weighted
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.discrete.collocation.system import CollocationSystem
from rfsolve.discrete.radau import Stencil
from rfsolve.results.expansion import Piece

# A source that no mode answers goes on acting, to about so many times what one stage makes of it.
_SOURCE_MARGIN = 5.0
# A jump that moves past the nodes errs each way in turn, and by this share of its residual in all.
_ALIASED = 0.1


class Check:
    """That of a stack at a step's nodes."""

    def __init__(self, weighted: Weighted, stack: Host, stencil: Stencil) -> None:
        self._weighted, self._lines = weighted, (lines := weighted.lines)
        self._states, upper = lines.states, stack * ~lines.states.is_lower
        self._rounding = weighted.term(0, lines.states.rounding(stack[0] + stack[-1]))
        self._upper = stencil.derivatives[0] @ upper
        gaps = stencil.derivatives @ (self._nearest(weighted.rows(upper)) - upper)
        self._residuals = weighted.weights * lines.rows(stencil)(stack[None])[0]
        self._changes = np.sum([weighted.term(k, own) for k, own in enumerate(gaps)], axis=0)
        finer, coarser = (
            self._by_cell((own**2).sum(axis=0)) for own in (self._residuals, self._changes)
        )
        self._shares = finer_share(np.sqrt(finer / (coarser + UNDERFLOW)), lines.system.form)
        """For each cell, the error of the states over that of their projection."""
        squares = self._states.by_cell(((gaps[0] / weighted.scales) ** 2).sum(axis=0)).sum(axis=1)
        self._share = np.sqrt(self._shares**2 @ squares / (squares.sum() + UNDERFLOW))
        self._roughness = self._shares[self._states.cell_of] * gaps[0]

    def _nearest(self, rows: Host) -> Host:
        """The states of fewer modes that best meet some weighted rows."""
        return np.asarray(self._weighted.scales * self._weighted.lower_factors.solve(rows))

    def _by_cell(self, squares: Host) -> Host:
        """Sum over the rows that each cell has a part in."""
        return np.array([squares[rows].sum() for rows in self._lines.rows_of])

    def loads(self) -> Host:
        """The rows of the error that spreads: what fewer modes can see, and round-off."""
        seen, weights = self._weighted.rows(self._nearest(self._changes)), self._weighted.weights
        return np.asarray(
            (self._share * seen + self._rounding) / np.where(weights, weights, np.inf)
        )

    def aliased(self) -> Host:
        """The rows of a source that the nodes may have missed, beside a jump that is in a cell."""
        weights, shares = self._weighted.weights, _ALIASED * self._lines.is_interior
        return np.asarray(shares * np.abs(self._residuals) / np.where(weights, weights, np.inf))

    def review(self, step: Step, sizes: Host, misfits: Host | float, spread: Host) -> Review:
        """Given mean squares: the start's error's by cell, and that of the loads' response."""
        states, weights, units = self._states, step.rule.weights, self._weighted.units
        more = np.zeros((len(states.cells), len(sizes))) + misfits / sizes**2
        # No row says whose error it shows, so it is taken for that of the greatest field.
        greatest = (sizes / units).argmax()
        more[:, greatest] += self._shared(weights) * (units / sizes)[greatest] ** 2
        rough = self._roughness**2 @ states.weights / sizes**2
        total = weights @ rough + more.sum(axis=0)
        # A cell's last modes place the error, since its neighbours have no part in them.
        own = (states.by_cell(weights @ self._upper**2) / sizes**2).max(axis=1)
        parts = self._shares**2 * own + more.max(axis=1)
        whole = max(total.max(), (spread / sizes**2).max())
        errors = np.sqrt(parts / (parts.sum() + UNDERFLOW) * whole)
        state, squares = step.states[rough.max(axis=1).argmax()], weights @ self._residuals**2
        return Review(
            total,
            self._roughness,
            Snapshot(states.system.space, sizes, states, state, squares, errors),
        )

    def _shared(self, weights: Host) -> Host:
        """For each cell, in balanced units, the squared error that the projection may have too.

        No residual is without an error, that of the roughest mode at least. And a residual with a
        mean is a source that no mode could answer, as at a re-entrant corner.
        """
        lines, weighted, shares = self._lines, self._weighted, self._states.shares
        squares = (
            weights @ self._residuals**2 / np.where(lines.is_interior, 1.0, weighted.firmness**2)
        )
        least = self._by_cell(squares) * shares / (weighted.levels**2 + UNDERFLOW)
        system, count = lines.system, len(lines.roots)
        groups = system.row_cells * len(system.relations) + system.row_relations[:count]
        starts = np.flatnonzero(np.diff(groups, prepend=-1))
        means = np.add.reduceat(self._residuals[:, :count] * lines.roots, starts, axis=1)
        sources = np.bincount(system.row_cells[starts], weights @ means**2, len(shares)) / shares
        return np.asarray(least + _SOURCE_MARGIN**2 * sources)


@dataclass(frozen=True, eq=False)
class Snapshot(Judged):
    """One state of a step, with the step's squared residuals by row and its errors by cell."""

    space: FeatureSpace
    sizes: Host
    states: States
    state: Host
    residuals: Host
    errors: Host

    @property
    def system(self) -> CollocationSystem:
        return self.states.system

    @cached_property
    def pieces(self) -> list[Piece]:
        return self.states.pieces(self.state)

    @property
    def row_squares(self) -> Host:
        return self.residuals

    @property
    def predictions(self) -> Host:
        return self.errors
