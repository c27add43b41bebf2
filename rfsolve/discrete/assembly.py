"""The Jacobian of each cell, a batch at a time.

A cell's unknowns are the modes of its fields without traces, field by field; then the others' local
coefficients, mode by mode. Those that it shares with its neighbours thus come last.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rfsolve.arrays import Array, Host
from rfsolve.backend import Backend
from rfsolve.discrete.galerkin import Linearisation, System
from rfsolve.discrete.space import Batch
from rfsolve.ragged import distinct

# Coefficients, and cells, that agree to about this many bits are the same.
_BITS = 38
# The diagonal's relative shift. Refinement on true residuals removes its effect.
_SHIFT = 1e-14


class Jacobians(NamedTuple):
    """A batch's distinct matrices, which of them each cell has, and its diagonal's shifts."""

    matrices: Array
    kinds: Host
    shifts: Host


class Assembler:
    """Builds a system's matrices at a linearisation, plus an inertia times each field's mass."""

    def __init__(self, system: System, at: Linearisation, inertia: Host, backend: Backend) -> None:
        self._space, self._form, self._at, self._backend = system.space, system.form, at, backend
        self._width = system.form.dimension + 1
        channels = len(self._form.fields) * self._width
        pairs = [pair for pair in at.interior[0] if pair[1] < channels]
        self._uniform: dict[tuple[int, int], Host] = {}
        """The coefficients that are constant in each cell."""
        self._varying: dict[tuple[int, int], Array] = {}
        """The others, as matrices between each cell's modes."""
        for pair in pairs:
            self._add_coefficient(pair, [np.asarray(slopes[pair]) for slopes in at.interior])
        for field in np.flatnonzero(inertia).tolist():
            pair = (field * self._width,) * 2
            self._uniform[pair] = (
                self._uniform.get(pair, 0.0) + inertia[field] * self._space.cells.volumes
            )
        self._blocks = [
            (part.rim, list(part.blocks(tangent)))
            for part, tangent in zip(system.boundaries, at.boundary, strict=True)
        ]

    def _add_coefficient(self, pair: tuple[int, int], slopes: list[Host]) -> None:
        space, backend, xp = self._space, self._backend, self._backend.xp
        slopes = [s[:, 0] if s.ndim == 3 else s.reshape(1, 1) for s in slopes]
        if all((np.abs(s - s[:, :1]) <= 2.0**-_BITS * np.abs(s)).all() for s in slopes):
            values = space.cells.volumes.copy()
            for site, slope in zip(space.sites, slopes, strict=True):
                values[site.cells] *= slope[:, 0]
            if values.any():
                self._uniform[pair] = values
            return
        rows, columns = map(self._modes, pair)
        matrices = []
        for site, slope in zip(space.sites, slopes, strict=True):
            table = backend.asarray(site.table)
            weights = backend.asarray(slope * site.weights * space.cells.volumes[site.cells, None])
            weighted = table[:, :rows, :] * weights[:, None, :]
            product = (
                xp.reshape(weighted, (table.shape[0], -1, table.shape[2]))
                @ table[:, :columns, :].mT
            )
            matrices.append(xp.reshape(product, (-1, rows, columns)))
        order = np.argsort(np.concatenate([site.cells for site in space.sites]))
        self._varying[pair] = backend.rows(xp.concat(matrices, axis=0), backend.asarray(order))

    def _modes(self, channel: int) -> int:
        field, order = divmod(channel, self._width)
        if field >= self._form.traced:
            return self._space.lower_modes
        return self._space.gradient_modes if order else self._space.modes

    def places(self, field: int, start: int, stop: int) -> slice:
        """Where a range of a field's local coefficients is in the matrices."""
        traced, lower = self._form.traced, self._space.lower_modes
        if field >= traced:
            return slice((field - traced) * lower + start, (field - traced) * lower + stop)
        first = (len(self._form.fields) - traced) * lower
        return slice(first + start * traced + field, first + stop * traced, traced)

    def jacobians(self, number: int) -> Jacobians:
        """Those of one batch."""
        space, backend = self._space, self._backend
        batch, penalty = space.batches[number], self._at.stabilisation.penalties[number]
        conditions = self._conditions(number, batch)
        first = kinds = np.arange(len(batch.cells))
        if not self._varying and len(first) > 1:
            uniform = (values[batch.cells] for values in self._uniform.values())
            shapes = np.where(batch.modes < 0, -1, space.traces.sides.rows[batch.sides])
            prints = _fingerprints([batch.slants, penalty, *uniform, *conditions.values()])
            first, kinds = distinct(np.hstack([shapes, prints]))
        values, tables = self._tables(batch, first)
        n, local = space.modes, space.modes + batch.modes.shape[1]
        spans = [
            self.places(f, 0, tables[f * self._width].shape[2])
            for f in range(len(self._form.fields))
        ]
        size = self.places(0, 0, local).stop
        matrices = backend.zeros(len(first), size, size)
        for (row, field), trial in self._trials(batch.cells[first], tables).items():
            law, order = divmod(row, self._width)
            if order:
                matrices[:, spans[law], spans[field]] += tables[row].mT @ trial
            else:
                matrices[:, self.places(law, 0, trial.shape[1]), spans[field]] += trial
        for pair in np.argwhere(penalty.any(axis=(0, 3))).tolist():
            (inner, outer), (own, traces) = (
                (self.places(f, 0, n), self.places(f, n, local)) for f in pair
            )
            weights = backend.asarray(penalty[first, *pair, :, None])
            weighted = weights * values
            matrices[:, inner, own] += values.mT @ weighted
            matrices[:, inner, traces] -= weighted.mT
            matrices[:, outer, own] -= weighted
            matrices[:, outer, traces] += weights * backend.eye(local - n)
        shifts = self._regularise(matrices)
        self._impose(matrices, batch, first, conditions, tables, spans)
        return Jacobians(matrices, kinds, shifts[kinds])

    def _tables(self, batch: Batch, rows: Host) -> tuple[Array, dict[int, Array]]:
        """The cells' modes on their faces, and what takes local coefficients to each channel's."""
        space, backend, xp, traced = self._space, self._backend, self._backend.xp, self._form.traced
        count, width, d = len(rows), batch.modes.shape[1], self._width - 1
        values = backend.asarray(batch.values[rows])
        lifts = (
            backend.asarray(batch.slants[rows, :, None])
            * values.mT[:, None, : space.gradient_modes, :]
        )
        if batch.bends is not None:
            lifts += backend.asarray(batch.bends[rows].mT.reshape(count, d, -1, width))
        gradient = xp.concat([lifts @ -values[:, None, ...], lifts], axis=3)
        derivatives = space.traces.derivatives(batch.cells[rows])
        gradient[:, :, : space.lower_modes, : space.modes] += backend.asarray(derivatives)
        value, traceless = (
            xp.broadcast_to(backend.asarray(np.eye(*shape)), (count, *shape))
            for shape in ((space.modes, space.modes + width), (space.lower_modes,) * 2)
        )
        tables = dict(enumerate([value, *(gradient[:, axis, ...] for axis in range(d))] * traced))
        return values, tables | {
            f * self._width: traceless for f in range(traced, len(self._form.fields))
        }

    def _trials(self, cells: Host, tables: dict[int, Array]) -> dict[tuple[int, int], Array]:
        """For each output and field, the output's moments from the field's local coefficients."""
        backend, found = self._backend, dict[tuple[int, int], Array]()
        index = backend.asarray(cells)
        for row, k in dict.fromkeys([*self._uniform, *self._varying]):
            table, count = tables[k], self._modes(row)
            if (key := (row, k // self._width)) not in found:
                found[key] = backend.zeros(len(cells), count, table.shape[2])
            if (row, k) in self._uniform:
                common = min(count, table.shape[1])
                values = backend.asarray(self._uniform[row, k][cells, None, None])
                found[key][:, :common, :] += values * table[:, :common, :]
            if (row, k) in self._varying:
                found[key] += backend.rows(self._varying[row, k], index) @ table
        return found

    def _regularise(self, matrices: Array) -> Host:
        """Shift the diagonal at each field's mean, and return the shifts by cell and field.

        No pivot is then zero, though a closed flow leaves its pressure free, or a loose body its
        place.
        """
        backend, xp, traced = self._backend, self._backend.xp, self._form.traced
        first, size = self.places(0, 0, 1).start, matrices.shape[1]
        diagonal = backend.to_host(xp.linalg.diagonal(matrices))
        shifts = np.zeros((len(diagonal), len(self._form.fields), self._width))
        shifts[:, :traced] = (
            _SHIFT
            * diagonal[:, first : first + traced * self._width].reshape(-1, self._width, traced).mT
        )
        for field in range(traced, len(self._form.fields)):
            mean = self.places(field, 0, 1).start
            products = backend.to_host(
                matrices[:, mean, first:size] * matrices[:, first:size, mean]
            )
            ratios = np.divide(
                products, diagonal[:, first:], np.zeros_like(products), where=products != 0
            )
            shifts[:, field, 0] = -_SHIFT * ratios.sum(axis=1)
        for field in range(len(self._form.fields)):
            span = self.places(field, 0, self._width)
            matrices[:, span, span] += backend.asarray(shifts[:, field, None] * np.eye(self._width))
        return shifts

    def _conditions(self, number: int, batch: Batch) -> dict[tuple[int, int], Host]:
        """The boundary's blocks, by cell, padded with one more row and column."""
        found: dict[tuple[int, int], Host] = {}
        for rim, blocks in self._blocks:
            numbers, rows, places = self._space.addresses[:, rim.modes]
            if not (own := np.flatnonzero(numbers.max(axis=1) == number)).size:
                continue
            rows, places = rows[own].max(axis=1)[:, None, None], places[own]
            for condition, k, block in blocks:
                is_trace = k < 0 or (not k % self._width and k // self._width < self._form.traced)
                width = batch.outer + 1 if is_trace else self._space.modes
                if (condition, k) not in found:
                    found[condition, k] = np.zeros((len(batch.cells), batch.outer + 1, width))
                columns = places[:, None] if is_trace else np.arange(width)
                found[condition, k][rows, places[..., None], columns] = block[own]
        return found

    def _impose(
        self,
        matrices: Array,
        batch: Batch,
        cells: Host,
        conditions: dict[tuple[int, int], Host],
        tables: dict[int, Array],
        spans: list[slice],
    ) -> None:
        """Replace the rows of the boundary's traces, which give the flux, by the conditions'."""
        if not batch.outer:
            return
        backend, traced, n = self._backend, self._form.traced, self._space.modes
        outer = [self.places(field, n, n + batch.outer) for field in range(traced)]
        rows = [backend.zeros(len(cells), batch.outer, matrices.shape[2]) for _ in outer]
        unused = backend.asarray(
            (batch.modes[cells, : batch.outer, None] < 0) * np.eye(batch.outer)
        )
        for (condition, k), blocks in conditions.items():
            field, order = divmod(k, self._width)
            if k < 0:
                rows[condition] += (
                    backend.asarray(blocks[cells, :-1, :-1]) @ matrices[:, outer[-1 - k], :]
                )
            elif field < traced and not order:
                rows[condition][:, :, outer[field]] += backend.asarray(blocks[cells, :-1, :-1])
            else:
                block = backend.asarray(blocks[cells, :-1, : self._modes(k)])
                rows[condition][:, :, spans[field]] += block @ tables[k]
        for span, own in zip(outer, rows, strict=True):
            own[:, :, span] += unused
            matrices[:, span, :] = own


def _fingerprints(arrays: list[Host]) -> Host:
    """A rounded number for each row of each array."""
    flat = (array.reshape(len(array), -1) for array in arrays)
    sums = np.column_stack([rows @ np.sqrt(np.arange(2.0, 2 + rows.shape[1])) for rows in flat])
    fractions, powers = np.frexp(sums)
    return np.asarray(np.ldexp(np.round(fractions * 2.0**_BITS), powers))
