"""One cell's features, and the sizes of the rows that they make."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import cached_property

import numpy as np

from rfsolve.arrays import Array, Host
from rfsolve.discrete.collocation.partition import Cell
from rfsolve.discrete.collocation.rows import CellRows
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.models.features import Table
from rfsolve.results.expansion import Basis, JetPlan, Piece
from rfsolve.symbolic.nodes import Symbol

# Cells are equal if their widths, and their points within those, agree to so many bits.
_EQUAL_BITS = 44


class Element(CellRows):
    """A cell's rows with their features."""

    def __init__(self, space: FeatureSpace, cell: Cell, plan: JetPlan) -> None:
        super().__init__(space, cell)
        self.plan, symbols = plan, space.form.symbols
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
        norms = np.empty(len(self.plan.jets))
        for symbol, rows, derivatives in self.plan.groups:
            norms[rows] = self.scales[symbol] * self.bases[symbol].magnitudes(derivatives)
        return norms

    def squared_norms(self, coefficients: Host) -> Host | None:
        """Those of the rows, if the features tell them without the matrix."""
        total = np.zeros(coefficients.shape[1])
        for symbol, rows, derivatives in self.plan.groups:
            squares = self.bases[symbol].squared_norms(derivatives, coefficients[rows])
            if squares is None:
                return None
            total += self.scales[symbol] ** 2 * squares
        return total
