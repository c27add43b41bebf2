"""A system's Jacobian, factorised once for any number of loads and adjoints.

Each cell is condensed onto the traces that it shares, those are eliminated in fronts, and the
numbers come last. It is a preconditioner: its solves are refined on true residuals.
"""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property

import numpy as np

from rfsolve.arrays import Array, Host
from rfsolve.backend import Backend
from rfsolve.budget import Budget
from rfsolve.discrete.galerkin.assembly import Assembler
from rfsolve.discrete.galerkin.space import twins
from rfsolve.discrete.galerkin.system import Linearisation, Pencil, System
from rfsolve.linalg.frontal import Elements, Elimination, Multifrontal, eliminate

# Less than this is round-off.
_ASYMMETRY = 1e-11
# A Schur complement that is singular to this has lost too many digits.
_SWAMPED = 1e-9
# With fewer pivots than this in every front, float32 saves less than its corrections cost.
_LEAST_SINGLE = 400
# Equal cells get a product of their own if that saves reading so many entries.
_LEAST_SAVED = 5e4
# The relative error of a solve that a rough factorisation may have.
_ROUGHNESS = 1e-2


class Factorization:
    """Of a system at a linearisation, with an inertia for each field if it steps in pseudo-time.

    One that ``may_be_rough`` has its fronts in float32, if a solve still has two digits then.
    """

    def __init__(
        self,
        system: System,
        at: Linearisation,
        inertia: Host,
        backend: Backend,
        budget: Budget,
        may_be_rough: bool = False,
        pencil: Pencil | None = None,
    ) -> None:
        self.system, self.at, self._inertia, self._pencil = system, at, inertia, pencil
        space, form = system.space, system.form
        assembler = Assembler(system, at, inertia, backend, pencil)
        self._dtype = pencil.shifts.dtype if pencil else np.dtype(float)
        self._backend = backend = backend.in_complex if self._dtype.kind == "c" else backend
        # Each shift has a copy of the unknowns, and the copies follow each other.
        self._starts = space.number_start * np.arange(len(pencil.shifts) if pencil else 1)[:, None]
        pivots = (self._starts + np.concatenate(space.pivots)).ravel()
        turns = np.full(self._starts.size * space.number_start + 1, -1)
        turns[pivots] = np.arange(len(pivots))
        entries, traces = self._condense(assembler, turns, budget)
        self.is_symmetric = traces[0].is_symmetric and len(pivots) > 1
        """Whether what the cells share shows it to be."""
        self._index(pivots)
        # Constraints and pressures may leave the fields' own matrix singular.
        is_regular = not form.sums and form.traced == len(form.fields)
        is_large = max(map(len, space.pivots)) >= _LEAST_SINGLE
        single = backend.single if may_be_rough and is_regular and is_large else None

        def fronts_on(backend: Backend) -> list[Multifrontal]:
            def reserve(more: float) -> None:
                budget.require(self._weight * (entries + len(traces) * more))

            return [Multifrontal(own, backend, reserve) for own in traces]

        self.needs_double = bool(single)
        """Whether float32 was tried in vain."""
        if single:
            with suppress(np.linalg.LinAlgError):
                self._fronts = fronts_on(single)
                self.needs_double = not self._is_accurate()
        if self.needs_double or not single:
            self._fronts = fronts_on(backend)
        budget.hold(self, self._weight * (entries + sum(own.entries for own in self._fronts)))

    @property
    def _weight(self) -> float:
        """How many float64 numbers an entry takes."""
        return self._dtype.itemsize / 8

    def _condense(
        self, assembler: Assembler, turns: Host, budget: Budget
    ) -> tuple[int, list[Elements]]:
        """Eliminate what cells do not share. ``turns`` number the rest, in the order of fronts."""
        space, form, backend = self.system.space, self.system.form, self._backend
        copies, counts = len(self._starts), [len(own) for own in space.pivots]
        self._shifts = np.zeros((len(space.cells), len(form.fields), form.dimension + 1))
        self._sources = np.arange(len(turns))
        """Which row of the system each of the matrices' is; the last is for padding."""
        self._scales = np.full(len(turns), assembler.scale, self._dtype)
        """What it was multiplied by."""
        self._condensed: list[Elimination] = []
        self._private: list[Array] = []
        self._shared: list[Array] = []
        blocks: list[dict[int, tuple[Host, Array]]] = [{} for _ in range(copies)]
        units, entries, is_symmetric = np.empty(sum(counts) + 1), 0, True
        for number, batch in enumerate(space.batches):
            (own, fields), cells = self._unknowns(number), batch.cells.tolist()
            own = np.concatenate(np.where(own < 0, -1, own + self._starts[..., None]))
            entries += len(own) * own.shape[1] ** 2
            budget.require(self._weight * (entries + 2 * len(own) * own.shape[1] ** 2))
            matrices, kinds, shifts, sources, gains = assembler.jacobians(number)
            self._shifts[cells] = shifts[: len(cells)].real
            outer = own[:, assembler.places(0, space.modes, 0).start :][:, : gains.shape[1]]
            self._sources[outer] = np.take_along_axis(outer, sources, axis=1)
            self._scales[outer] /= gains
            is_shared = turns[own].max(axis=0) >= 0
            condensed, complements, is_own_symmetric = _condensed(
                matrices, is_shared, self.at.units[fields], backend
            )
            is_symmetric = is_symmetric and (
                is_own_symmetric or _is_symmetric(complements, backend)
            )
            shared = turns[own[:, is_shared]]
            for members in _groups(kinds, own.shape[1] ** 2):
                self._condensed.append(_taken(condensed, kinds[members[:, 0]], backend))
                self._private.append(own[:, ~is_shared][members].mT)
                self._shared.append(shared[members].mT)
            units[first := shared[: len(cells)]] = self.at.units[fields[is_shared]]
            rows = [row[:size] for row, size in zip(first, (first >= 0).sum(axis=1), strict=True)]
            for found, its in zip(blocks, kinds.reshape(copies, -1).tolist(), strict=True):
                for cell, kind, row in zip(cells, its, rows, strict=True):
                    found[cell] = row, complements[kind, : len(row), : len(row)]
        return entries, [Elements(space.fronts, counts, own, units, is_symmetric) for own in blocks]

    def _is_accurate(self) -> bool:
        """Whether a random state is recovered from its rows, in even the least of the cells.

        A correction would not tell, since rounding can make a soft mode stiff.
        """
        space, units = self.system.space, self.at.units
        state = np.random.default_rng(0).uniform(-1, 1, (1, space.size))
        cells, traces, _ = space.parts(state)
        cells *= units[:, None]
        traces *= units
        errors = space.parts(self.solve(self._change(state)) - state)[0]
        return bool((np.abs(errors) < _ROUGHNESS * units[:, None]).all())

    def _change(self, moves: Host) -> Host:
        """The matrix times some moves."""
        rows = self.system.change(moves, self.at)
        return sum((power * self.system.change(moves, term) for power, term in self._terms), rows)

    @property
    def _terms(self) -> list[tuple[Host, Linearisation]]:
        """A pencil's, with the powers of its shifts. Several make a first axis."""
        terms, shifts = self._pencil or ((), np.ones(0))
        shifts = shifts[:, None, None] if len(shifts) > 1 else shifts
        return [(shifts**order, term) for order, term in enumerate(terms, 1)]

    def _unknowns(self, number: int) -> tuple[Host, Host]:
        """Each of a batch's local unknowns' place in a state, or -1; and its field."""
        space, batch = self.system.space, self.system.space.batches[number]
        traced, count = space.form.traced, len(batch.cells)
        cells, traces, _ = space.parts(np.arange(space.size))
        own, fields = cells[batch.cells], np.arange(cells.shape[1])
        outer = np.where(batch.modes[..., None] < 0, -1, traces[batch.modes])
        parts = own[:, traced:, : space.lower_modes], own[:, :traced].mT, outer
        repeats = space.modes + batch.modes.shape[1]
        fields = np.append(
            fields[traced:].repeat(space.lower_modes), np.tile(fields[:traced], repeats)
        )
        return np.hstack([part.reshape(count, -1) for part in parts]), fields

    def _index(self, pivots: Host) -> None:
        """Index arrays for the device, on which the last row of each source is zero."""
        backend, size = self._backend, len(self._sources) - 1
        private, shared, self._pivots = self._private, self._shared, backend.asarray(pivots)
        self._private = [backend.asarray(own % (size + 1)) for own in private]
        self._shared = [backend.asarray(own % (len(pivots) + 1)) for own in shared]
        every = np.concatenate([own.ravel() for own in shared])
        self._twins = [backend.asarray(own % (len(every) + 1)) for own in twins(every)]
        solved = np.concatenate([*(own.ravel() for own in private), pivots])
        order = np.full(size + 1, len(solved))
        order[solved] = np.arange(len(solved))
        self._order = backend.asarray(order[:-1])

    def solve_fields(self, loads: Host, transposed: bool) -> Host:
        """With the numbers held, and without the constraints."""
        backend, xp, shape = self._backend, self._backend.xp, loads.shape
        count = shape[-2]
        loads = loads.swapaxes(0, -2).reshape(count, -1).astype(self._dtype, copy=False)
        zero, sources, scales = backend.zeros(1, count), self._sources[:-1], self._scales[:-1]
        loads = loads if transposed else loads[:, sources] * scales
        columns = xp.concat([backend.asarray(np.ascontiguousarray(loads.T)), zero], axis=0)

        def gathered(values: Array, index: Array) -> Array:
            shape = *index.shape[:2], index.shape[2] * count
            return xp.reshape(backend.rows(values, xp.reshape(index, (-1,))), shape)

        def joined(parts: list[Array]) -> Array:
            return xp.concat([xp.reshape(part, (-1, count)) for part in parts], axis=0)

        passes = [
            e.forward(gathered(columns, i), transposed)
            for e, i in zip(self._condensed, self._private, strict=True)
        ]
        taken = joined([*(part for _, part in passes), zero])
        traces = backend.rows(columns, self._pivots) - sum(
            backend.rows(taken, own) for own in self._twins
        )
        size = traces.shape[0] // len(self._fronts)
        solved = (
            fronts.solve(traces[i * size : (i + 1) * size, :], transposed)
            for i, fronts in enumerate(self._fronts)
        )
        traces = xp.concat([*solved, zero], axis=0)
        cells = [
            elimination.backward(kept, gathered(traces, index), transposed)
            for elimination, index, (kept, _) in zip(
                self._condensed, self._shared, passes, strict=True
            )
        ]
        found = backend.to_host(backend.rows(joined([*cells, traces]), self._order)).T
        if transposed:
            found[:, sources] = found * scales
        return found.reshape(count, *shape[:-2], -1).swapaxes(0, -2)

    @cached_property
    def _border(self) -> tuple[Host, Host, Host, Host]:
        """Mixtures of the numbers, their responses, the inverse Schur complement, and its rows."""
        form, space = self.system.form, self.system.space
        start, size = space.number_start, space.size
        moves, rows = np.eye(size - start, size, start), self.at.constraints[:, :start]
        rows = sum((power * term.constraints[:, :start] for power, term in self._terms), rows)
        columns = self._change(moves)
        mixtures = np.diag(np.append(self.at.units[len(form.fields) :], np.ones(form.spare)))
        for _ in range(2):
            mixed = mixtures @ columns
            responses = self.solve_fields(mixed[..., :start], False)
            complement = mixed[..., start:].mT - rows @ responses.mT
            scales = 1 / np.abs(complement).max(axis=-1, keepdims=True)
            found = mixtures, responses, np.linalg.inv(scales * complement) * scales.mT, rows
            # A mode that only constraints fix swamps each response that excites it, so few may.
            _, values, turn = np.linalg.svd(scales * complement)
            if (values[..., -1] > _SWAMPED * values[..., 0]).all():
                break
            mixtures = turn.conj() @ mixtures
        return found

    def solve(self, loads: Host) -> Host:
        """The states that the Jacobian takes to some rows. A pencil's shifts are a first axis."""
        start = self.system.space.number_start
        fields = self.solve_fields(loads[..., :start], False)
        if start == loads.shape[-1]:
            return np.ascontiguousarray(fields)
        mixtures, responses, inverse, rows = self._border
        amounts = (loads[..., start:] - fields @ rows.mT) @ inverse.mT
        return np.concatenate([fields - amounts @ responses, amounts @ mixtures], axis=-1)

    def solve_adjoint(self, goals: Host) -> Host:
        """The weights of the rows that make up some linear functions of the state."""
        start = self.system.space.number_start
        if start == goals.shape[1]:
            return np.ascontiguousarray(self.solve_fields(goals, True))
        mixtures, responses, inverse, rows = self._border
        numbers = (goals[:, start:] @ mixtures.T - goals[:, :start] @ responses.T) @ inverse
        fields = self.solve_fields(goals[:, :start] - numbers @ rows, True)
        return np.hstack([fields, numbers])

    def shifted(self, states: Host) -> Host:
        """What the diagonal's shifts add to the rows of some states."""
        rows, parts, modes = np.zeros_like(states), self.system.space.parts, self._shifts.shape[2]
        parts(rows)[0][..., :modes] = self._shifts * parts(states)[0][..., :modes]
        return rows

    def inertial(self, states: Host) -> Host:
        """What the inertia adds to them."""
        rows, space = np.zeros_like(states), self.system.space
        traced, masses = space.form.traced, np.outer(space.cells.volumes, self._inertia)[..., None]
        space.parts(rows)[0][:, :, :traced] = masses * space.parts(states)[0][:, :, :traced]
        return rows


def _condensed(
    matrices: Array, is_shared: Host, units: Host, backend: Backend
) -> tuple[Elimination, Array, bool]:
    """The elimination of the other unknowns, what it leaves, and whether all were symmetric."""
    order, count = np.argsort(is_shared, kind="stable"), int(np.sum(~is_shared))
    if is_shared[:count].any():
        for axis in 1, 2:
            matrices = backend.xp.take(matrices, backend.asarray(order), axis=axis)
    is_symmetric = _is_symmetric(matrices, backend)
    found, left, right = eliminate(
        matrices, count, backend.asarray(units[~is_shared]), backend, is_symmetric
    )
    return found, matrices[:, count:, count:] - left @ right, is_symmetric


def _groups(kinds: Host, entries: int) -> list[Host]:
    """Tables of cells with a row for each matrix, of so many entries, that they are to keep.

    Many equal cells share one, which then takes all their loads in one product.
    """
    counts = np.bincount(kinds)
    is_common = (counts > 1) & ((counts - 1) * entries > _LEAST_SAVED) | (len(counts) == 1)
    groups = [np.flatnonzero(kinds == kind)[None] for kind in np.flatnonzero(is_common)]
    return [own for own in [*groups, np.flatnonzero(~is_common[kinds])[:, None]] if own.size]


def _taken(found: Elimination, kinds: Host, backend: Backend) -> Elimination:
    """Those of some kinds of cell."""
    if np.array_equal(kinds, np.arange(found.inverse.shape[0])):
        return found
    index = backend.asarray(kinds)
    return type(found)(*(a if a is None else backend.rows(a, index) for a in found))


def _is_symmetric(matrices: Array, backend: Backend) -> bool:
    """Whether they are, by their products with one vector, in the units of their diagonals."""
    xp, probe = (
        backend.xp,
        backend.asarray(np.sqrt(np.arange(2.0, 2 + matrices.shape[1]))[:, None] % 1 - 0.5),
    )
    roots = xp.sqrt(xp.abs(xp.linalg.diagonal(matrices)))[..., None]
    scales = 1 / xp.where(roots > 0, roots, xp.ones_like(roots))
    return bool(
        xp.all(
            scales * xp.abs(matrices @ (scales * probe) - matrices.mT @ (scales * probe))
            < _ASYMMETRY
        )
    )
