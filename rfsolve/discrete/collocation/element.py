"""One cell's features, and the matrices that they make with its rows."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property

import numpy as np

from rfsolve.arrays import Array, Host
from rfsolve.discrete.collocation.partition import Cell
from rfsolve.discrete.collocation.rows import CellRows
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.models.features import Table
from rfsolve.results.expansion import Basis, JetPlan, Piece
from rfsolve.symbolic.nodes import Symbol

# Entries in one block of rows, which bounds the memory of assembly and the wait for Ctrl-C.
BLOCK_ENTRIES = 1 << 22
# Cells are equal if their widths, and their points within those, agree to so many bits.
_EQUAL_BITS = 44


class Element(CellRows):
    """A cell's rows with their features."""

    def __init__(self, space: FeatureSpace, cell: Cell, plan: JetPlan) -> None:
        super().__init__(space, cell)
        self._plan, self._backend, symbols = plan, space.family.backend, space.form.symbols
        shared = {
            s.axes: Basis(
                space.family.features(s, cell.degrees), cell.window, s.axes, space.family.axes
            )
            for s in symbols
        }
        self.bases = {symbol: shared[symbol.axes] for symbol in symbols}
        self.scales: dict[Symbol, float] = dict(zip(symbols, space.scales.tolist(), strict=True))
        self.size = sum(basis.features.size for basis in self.bases.values())

    @property
    def entries(self) -> int:
        """How many numbers the factorisation and the tables hold; a lattice's tables are small."""
        copies = 1 if self.space.family.activation == "sin" else 5
        return self.size * (copies * len(self.row_points) + self.size)

    @cached_property
    def shape(self) -> Hashable:
        """All that its matrix depends on, but for the Jacobian coefficients."""
        window = self.cell.window
        widths = window.upper - window.lower
        fractions, exponents = np.frexp(np.concatenate([widths, self.row_sizes()[0]]))
        fractions = np.append(fractions, (self.points - window.lower) / widths)
        parts = np.rint(np.ldexp(fractions, _EQUAL_BITS)).astype(int), exponents, self.row_points
        return self.cell.degrees, *(part.tobytes() for part in parts)

    @cached_property
    def tables(self) -> dict[Basis, Table]:
        """Each distinct basis at the points."""
        return self.tables_at(self.points)

    def forget_tables(self) -> None:
        """Free them until they are asked for again."""
        vars(self).pop("tables", None)

    def tables_at(self, points: Host) -> dict[Basis, Table]:
        """Each distinct basis at any points."""
        return {basis: basis.at(points) for basis in set(self.bases.values())}

    def piece(self, column: Array, offsets: Mapping[Symbol, float]) -> Piece:
        """The functions that a column of the features' coefficients stands for."""
        parts, start = {}, 0
        for symbol, basis in self.bases.items():
            parts[symbol] = self.scales[symbol] * column[start : start + basis.features.size, 0]
            start += basis.features.size
        return Piece(self.cell.window, self.bases, parts, offsets)

    @cached_property
    def magnitudes(self) -> Host:
        """The typical norm of each planned jet's row."""
        norms = np.empty(len(self._plan.jets))
        for symbol, rows, derivatives in self._plan.groups:
            norms[rows] = self.scales[symbol] * self.bases[symbol].magnitudes(derivatives)
        return norms

    def squared_norms(self, coefficients: Host) -> Host | None:
        """Those of the rows, if the features tell them without the matrix."""
        total = np.zeros(coefficients.shape[1])
        for symbol, rows, derivatives in self._plan.groups:
            squares = self.bases[symbol].squared_norms(derivatives, coefficients[rows])
            if squares is None:
                return None
            total += self.scales[symbol] ** 2 * squares
        return total

    def rows(self, coefficients: Host, rows: slice) -> Array:
        """Some of the cell's rows, as unknowns by rows."""
        matrix = self._backend.empty(self.size, rows.stop - rows.start)
        breaks = np.flatnonzero(np.diff(self.row_points[rows]) != 1) + 1
        # Each run of rows is at consecutive points.
        for start, stop in itertools.pairwise([0, *breaks.tolist(), rows.stop - rows.start]):
            first, own = self.row_points[rows.start + start], coefficients[:, rows][:, start:stop]
            points = slice(first, first + stop - start)
            self._fill(matrix[:, start:stop], self._plan, own, self.tables, points)
        return matrix

    def sampler(self, symbols: Sequence[int]) -> Array:
        """Some symbols' values in turn, times the root of the shares, as unknowns by rows."""
        picks = np.eye(len(self._plan.jets))[list(symbols), :, None] * np.sqrt(self.shares)
        matrices = [self.matrix(self._plan, pick, self.tables) for pick in picks]
        return self._backend.xp.concat(matrices, axis=1)

    def summed_rows(self, coefficients: Host, tables: Mapping[Basis, Table], count: int) -> Array:
        """So many rows, each the sum over every ``count``-th point, as unknowns by rows."""
        xp, total = self._backend.xp, 0.0
        step = count * max(1, BLOCK_ENTRIES // (self.size * count))
        for start in range(0, coefficients.shape[1], step):
            points = slice(start, min(start + step, coefficients.shape[1]))
            matrix = self.matrix(self._plan, coefficients[:, points], tables, points)
            total += xp.sum(xp.reshape(matrix, (self.size, -1, count)), axis=1)
        return total

    def matrix(
        self,
        plan: JetPlan,
        coefficients: Host,
        tables: Mapping[Basis, Table],
        points: slice = slice(None),
    ) -> Array:
        """Rows with these coefficients for some planned jets, as unknowns by rows."""
        matrix = self._backend.empty(self.size, coefficients.shape[1])
        self._fill(matrix, plan, coefficients, tables, points)
        return matrix

    def _fill(
        self,
        out: Array,
        plan: JetPlan,
        coefficients: Host,
        tables: Mapping[Basis, Table],
        points: slice,
    ) -> None:
        used, start = np.asarray(coefficients.any(axis=1)).tolist(), 0
        own = {symbol: [row for row in rows if used[row]] for symbol, rows, _ in plan.groups}
        for symbol, basis in self.bases.items():
            part = out[start : (start := start + basis.features.size), :]
            if rows := own.get(symbol):
                derivatives = tuple(plan.jets[row].axes for row in rows)
                scaled = self.scales[symbol] * coefficients[rows]
                basis.fill(part, tables[basis], derivatives, scaled, points)
            else:
                part[...] = 0.0
