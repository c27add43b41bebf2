"""One cell's features, and its block of the least-squares system."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from rfsolve.adaptive.collocation import CellRows
from rfsolve.adaptive.joints import Joint
from rfsolve.adaptive.mesh import Cell
from rfsolve.adaptive.setup import Slab
from rfsolve.arrays import Array, Host
from rfsolve.linalg.dense import DampedQR
from rfsolve.linalg.tree import Block, Link
from rfsolve.models.features import Table
from rfsolve.results.expansion import Basis, JetPlan, Piece
from rfsolve.symbolic.nodes import Jet, Symbol

# On rows of unit norm. Ten times round-off: less lets noise in, and more costs the last digits.
DAMPING = 3e-14
# Entries in one block of rows, which bounds the memory of assembly and the wait for Ctrl-C.
_BLOCK_ENTRIES = 1 << 22
# The error's norm is probed by so many random functionals a field, at so many points a cell.
PROBES, _PROBE_POINTS = 4, 32


class Element(CellRows):
    """A cell's rows with their features, and the matrices that those make."""

    def __init__(self, slab: Slab, cell: Cell, plan: JetPlan) -> None:
        super().__init__(slab, cell)
        self._plan, setup = plan, slab.setup
        shared = {
            s.axes: Basis(setup.features(s, cell.degrees), cell.window, s.axes, setup.extent.axes)
            for s in setup.symbols
        }
        self.bases = {symbol: shared[symbol.axes] for symbol in setup.symbols}
        self.size = sum(basis.features.size for basis in self.bases.values())
        self.weights = np.ones(len(self.row_points))
        self.latest: tuple[Piece, Host] | None = None
        """The last piece that was evaluated here, and its jets."""
        self.release()

    def release(self) -> None:
        """Forget the matrices."""
        self._tables: dict[Basis, Table] = {}
        self.factors: Host | None = None
        """The Jacobian's factors as they were factorised, jets by rows."""
        self._qr: DampedQR | None = None
        self._block: Block | None = None
        self._coupled: tuple[list[Link], Array] = [], None
        self._tied: list[Array] = []

    @property
    def entries(self) -> int:
        """How many numbers the factorisation and the tables hold; a lattice's tables are small."""
        copies = 1 if self.slab.setup.activation == "sin" else 5
        return self.size * (copies * len(self.row_points) + self.size)

    @property
    def tables(self) -> dict[Basis, Table]:
        """Each distinct basis at the points."""
        if not self._tables:
            self._tables = self.tables_at(self.points)
        return self._tables

    def tables_at(self, points: Host) -> dict[Basis, Table]:
        """Each distinct basis at any points."""
        return {basis: basis.at(points) for basis in set(self.bases.values())}

    def piece(self, coefficients: Array, offsets: Mapping[Symbol, float]) -> Piece:
        """The functions that a column of coefficients stands for."""
        parts, start = {}, 0
        for (symbol, basis), scale in zip(
            self.bases.items(), self.slab.scales.tolist(), strict=True
        ):
            parts[symbol] = scale * coefficients[start : start + basis.features.size, 0]
            start += basis.features.size
        return Piece(self.cell.window, self.bases, parts, offsets)

    def magnitudes(self) -> Host:
        """The typical norm of each planned jet's row."""
        norms = np.empty(len(self._plan.jets))
        for symbol, rows, derivatives in self._plan.groups:
            norms[rows] = self._scale(symbol) * self.bases[symbol].magnitudes(derivatives)
        return norms

    def factorise(self, factors: Host) -> None:
        """Assemble the Jacobian with rows of unit norm, and factorise it."""
        self.factors, self._qr, self._block = factors.copy(), None, None
        self.weights, is_unit = self.row_sizes()
        backend, squares = self.slab.setup.backend, self._squared_norms(factors)
        if squares is not None:
            self.weights /= np.sqrt(np.where(is_unit & (squares > 0), squares, 1.0))
        blocks = self._row_blocks(factors * self.weights, is_unit if squares is None else None)
        order = self.slab.setup.rng.permutation(self.size) if len(self.bases) > 1 else None
        self._qr = DampedQR(blocks, self.size, DAMPING, backend, order)
        self.slab.setup.budget.hold(self._qr, self.entries)

    def _squared_norms(self, factors: Host) -> Host | None:
        total = np.zeros(factors.shape[1])
        for symbol, rows, derivatives in self._plan.groups:
            squares = self.bases[symbol].squared_norms(derivatives, factors[rows])
            if squares is None:
                return None
            total += self._scale(symbol) ** 2 * squares
        return total

    def _row_blocks(self, factors: Host, unscaled: Host | None) -> Iterator[Array]:
        """The matrix in blocks of rows. The ``unscaled`` ones still have their natural norms."""
        backend, count = self.slab.setup.backend, len(self.row_points)
        blocks = -(-count // max(256, _BLOCK_ENTRIES // self.size))
        for block in range(blocks):
            self.slab.setup.budget.require()
            rows = slice(block * count // blocks, (block + 1) * count // blocks)
            matrix = self._rows(factors, rows)
            if unscaled is not None:
                norms = np.sqrt(backend.to_host(backend.xp.vecdot(matrix, matrix, axis=-2)))
                ratios = np.where(unscaled[rows] & (norms > 0), self.weights[rows] / norms, 1.0)
                matrix *= backend.asarray(ratios)
                self.weights[rows] *= ratios
            yield matrix.T

    def _rows(self, factors: Host, rows: slice) -> Array:
        """Some of the cell's rows, with any factors, as unknowns by rows."""
        matrix = self.slab.setup.backend.empty(self.size, rows.stop - rows.start)
        breaks = np.flatnonzero(np.diff(self.row_points[rows]) != 1) + 1
        # Each run of rows is at consecutive points.
        for start, stop in itertools.pairwise([0, *breaks.tolist(), rows.stop - rows.start]):
            first, own = self.row_points[rows.start + start], factors[:, rows][:, start:stop]
            points = slice(first, first + stop - start)
            self._fill(matrix[:, start:stop], self._plan, own, self.tables, points)
        return matrix

    def fitted(self, coefficients: Array) -> Array:
        """The weighted rows, as factorised, times columns of coefficients."""
        assert self._qr is not None
        return self._qr.times(coefficients)

    def rows_like(self, factors: Host) -> Array:
        """Rows with other factors but the same weights, as unknowns by rows."""
        return self._rows(factors * self.weights, slice(0, len(self.row_points)))

    def sampler(self, symbols: Sequence[int]) -> Array:
        """Some symbols' values in turn, times the root of the shares, as unknowns by rows."""
        picks = np.eye(len(self._plan.jets))[list(symbols), :, None] * np.sqrt(self.shares)
        matrices = [self._matrix(self._plan, pick, self.tables, slice(None)) for pick in picks]
        return self.slab.setup.backend.xp.concat(matrices, axis=1)

    def summed_rows(self, factors: Host, tables: Mapping[Basis, Table], count: int) -> Array:
        """So many rows, each the sum over every ``count``-th point, as unknowns by rows."""
        xp, total = self.slab.setup.backend.xp, 0.0
        step = count * max(1, _BLOCK_ENTRIES // (self.size * count))
        for start in range(0, factors.shape[1], step):
            points = slice(start, min(start + step, factors.shape[1]))
            matrix = self._matrix(self._plan, factors[:, points], tables, points)
            total += xp.sum(xp.reshape(matrix, (self.size, -1, count)), axis=1)
        return total

    def _matrix(
        self, plan: JetPlan, factors: Host, tables: Mapping[Basis, Table], points: slice
    ) -> Array:
        """Rows with these factors for the planned jets, as unknowns by rows."""
        matrix = self.slab.setup.backend.empty(self.size, factors.shape[1])
        self._fill(matrix, plan, factors, tables, points)
        return matrix

    def _fill(
        self, out: Array, plan: JetPlan, factors: Host, tables: Mapping[Basis, Table], points: slice
    ) -> None:
        used, start = np.asarray(factors.any(axis=1)).tolist(), 0
        own = {symbol: [row for row in rows if used[row]] for symbol, rows, _ in plan.groups}
        for (symbol, basis), scale in zip(
            self.bases.items(), self.slab.scales.tolist(), strict=True
        ):
            part = out[start : (start := start + basis.features.size), :]
            if rows := own.get(symbol):
                derivatives = tuple(plan.jets[row].axes for row in rows)
                basis.fill(part, tables[basis], derivatives, scale * factors[rows], points)
            else:
                part[...] = 0.0

    def _scale(self, symbol: Symbol) -> float:
        return float(self.slab.scales[self.slab.setup.symbols.index(symbol)])

    def block(self, joints: Sequence[Joint], ties: Mapping[Link, Array], probe: Link) -> Block:
        """The factorised rows with their coupling to the joints, the probe and some ties."""
        assert self._qr is not None
        links: list[Link] = [*joints, probe]
        if links != self._coupled[0]:
            self._coupled, self._block = (links, self._coupling(joints)), None
        if list(map(id, ties.values())) != list(map(id, self._tied)):
            self._tied, self._block = list(ties.values()), None
        if self._block is None:
            parts, xp = [self._coupled[1], *self._tied], self.slab.setup.backend.xp
            coupling = xp.concat(parts, axis=1) if ties else parts[0]
            self._block = Block(self._qr, [*links, *ties], coupling)
            self.slab.setup.budget.hold(self._block, 2 * self.size * self._block.reach.shape[0])
        return self._block

    def _coupling(self, joints: Sequence[Joint]) -> Array:
        setup, backend = self.slab.setup, self.slab.setup.backend
        # Each run is one jet at some points, in the order of the links' rows; then the probed ones.
        sides = [(j, side) for j in joints for side in (0, 1) if j.cells[side] is self.cell]
        runs = [
            (jet, joint.points[side], (1 - 2 * side) * weight / self._scale(jet.symbol))
            for joint, side in sides
            for jet, weight in zip(joint.jets, joint.weights, strict=True)
        ]
        total = self.gauge.sum()
        probed = self.points[
            setup.rng.choice(len(self.points), _PROBE_POINTS, p=self.gauge / total)
        ]
        runs += [(Jet(s, ()), probed, np.sqrt(total / _PROBE_POINTS)) for s in setup.symbols]

        plan = JetPlan(list(dict.fromkeys(jet for jet, _, _ in runs)))
        points = np.concatenate([points for _, points, _ in runs])
        counts = [len(points) for _, points, _ in runs]
        factors = np.zeros((len(plan.jets), len(points)))
        terms = np.repeat([plan.jets.index(jet) for jet, _, _ in runs], counts)
        factors[terms, np.arange(len(points))] = np.repeat([w for _, _, w in runs], counts)
        matrix = self._matrix(plan, factors, self.tables_at(points), slice(None))

        columns: dict[Link, Array] = {}
        start = 0
        for joint, _ in sides:
            columns[joint] = columns.get(joint, 0.0) + matrix[:, start : start + joint.size]
            start += joint.size
        signs = np.zeros((len(setup.symbols), _PROBE_POINTS, len(setup.fields), PROBES))
        for field, members in enumerate(setup.fields):
            if setup.varies[field]:
                shape = len(members), _PROBE_POINTS, PROBES
                signs[members, :, field] = setup.rng.choice([-1.0, 1.0], shape)
                continue
            # A number is probed exactly, since its standard error comes from this.
            for part, member in enumerate(members):
                share = np.sqrt(len(members) * total / _PROBE_POINTS)
                signs[member, :, field, part :: len(members)] = share
        mixing = backend.asarray(signs.reshape(len(points) - start, -1) / np.sqrt(PROBES))
        return backend.xp.concat(
            [*columns.values(), backend.matmul(matrix[:, start:], mixing)], axis=1
        )
