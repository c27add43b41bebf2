"""The Jacobian of each cell, a batch at a time.

A cell's unknowns are the modes of its fields without traces, field by field; then the others' local
coefficients, mode by mode. Those that it shares with its neighbours thus come last.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import Array, Host
from rfsolve.backend import Backend
from rfsolve.discrete.galerkin.space import Batch
from rfsolve.discrete.galerkin.system import Linearisation, Pencil, System
from rfsolve.ragged import distinct

# Coefficients, and cells, that agree to about this many bits are the same.
_BITS = 38
# The diagonal's relative shift. Refinement removes its effect on any mode that is far stiffer.
_SHIFT = 1e-14
# That of a pressure, whose free constant would otherwise drown the constraint that fixes it.
_PRESSURE_SHIFT = 1e-10
# The gain of a given value, relative to one that would matter.
_SLIGHT = 1e-30
# Gains that stray from a diagonal by less than this do so by round-off.
_DIAGONAL = 1e-11


class Jacobians(NamedTuple):
    """A batch's distinct matrices, which of them each cell has, and its diagonal's shifts."""

    matrices: Array
    kinds: Host
    shifts: Host
    sources: Host
    """For each cell, which of its conditions' rows went to each of the boundary's places."""
    gains: Host
    """What those were divided by."""


class Assembler:
    """Builds a system's matrices at a linearisation, plus an inertia times each field's mass.

    All rows are multiplied by a ``scale``, with which diffusion is positive and has no units.
    """

    def __init__(
        self,
        system: System,
        at: Linearisation,
        inertia: Host,
        backend: Backend,
        pencil: Pencil | None = None,
    ) -> None:
        self._space, self._form, self._at, self._backend = system.space, system.form, at, backend
        self._width = system.form.dimension + 1
        length = system.space.cells.mesh.widths[0].max()
        size = at.stabilisation.typical[0] * length ** (system.form.dimension - 2)
        # A power of two adds no round-off.
        self.scale = float(np.ldexp(at.stabilisation.signs[0], -np.frexp(size)[1]))
        channels = len(self._form.fields) * self._width
        pairs = [pair for pair in at.interior[0] if pair[1] < channels]
        self._uniform: dict[tuple[int, int], Host] = {}
        """The coefficients that are constant in each cell."""
        self._varying: dict[tuple[int, int], Array] = {}
        """The others, as matrices between each cell's modes."""
        for pair in pairs:
            self._add_coefficient(pair, [self.scale * np.asarray(own[pair]) for own in at.interior])
        for field in np.flatnonzero(inertia).tolist():
            pair = (field * self._width,) * 2
            self._uniform[pair] = (
                self._uniform.get(pair, 0.0)
                + self.scale * inertia[field] * self._space.cells.volumes
            )
        self._blocks = [
            (part.rim, list(part.blocks(tangent)))
            for part, tangent in zip(system.boundaries, at.boundary, strict=True)
        ]
        self._pencil, terms = pencil, pencil.terms if pencil else ()
        self._terms = [Assembler(system, term, 0 * inertia, backend) for term in terms]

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
        terms = [self, *self._terms]
        blocks = [term._conditions(number, batch) for term in terms]
        first = kinds = np.arange(len(batch.cells))
        if not any(term._varying for term in terms) and len(first) > 1:
            uniform = (values[batch.cells] for term in terms for values in term._uniform.values())
            shapes = np.where(batch.modes < 0, -1, space.traces.sides.rows[batch.sides])
            prints = _fingerprints(
                [batch.slants, penalty, *uniform, *(b for own in blocks for b in own.values())]
            )
            first, kinds = distinct(np.hstack([shapes, prints]))
        values, gradient = self._tables(batch, first)
        n, local = space.modes, space.modes + batch.modes.shape[1]
        matrices = self._interior(batch.cells[first], gradient)
        for pair in np.argwhere(penalty.any(axis=(0, 3))).tolist():
            (inner, outer), (own, traces) = (
                (self.places(f, 0, n), self.places(f, n, local)) for f in pair
            )
            weights = backend.asarray(self.scale * penalty[first, *pair, :, None])
            weighted = weights * values
            matrices[:, inner, own] += values.mT @ weighted
            matrices[:, inner, traces] -= weighted.mT
            matrices[:, outer, own] -= weighted
            matrices[:, outer, traces] += weights * backend.eye(local - n)
        conditions = {key: own[first, :-1] for key, own in blocks[0].items()}
        is_unused = batch.modes[first, : batch.outer] < 0
        if pencil := self._pencil:
            # The cells follow each other once for each shift.
            copies, xp = len(pencil.shifts), backend.xp
            conditions = {key: np.tile(own, (copies, 1, 1)) for key, own in conditions.items()}
            for order, (term, its) in enumerate(zip(self._terms, blocks[1:], strict=True), 1):
                powers = pencil.shifts[:, None, None, None] ** order
                masses = term._interior(batch.cells[first], gradient)
                matrices = matrices + backend.asarray(powers) * masses
                for key in (key for key in its if key[1] >= 0):
                    more = np.concatenate(powers * its[key][first, :-1])
                    conditions[key] = conditions.get(key, 0.0) + more
            matrices = xp.reshape(matrices, (-1, *matrices.shape[2:]))
            gradient, is_unused = (
                xp.tile(gradient, (copies, 1, 1, 1)),
                np.tile(is_unused, (copies, 1)),
            )
            kinds = (kinds + len(first) * np.arange(copies)[:, None]).ravel()
        shifts = self._regularise(matrices)
        sources, gains = self._impose(matrices, is_unused, conditions, gradient)
        return Jacobians(matrices, kinds, shifts[kinds] / self.scale, sources[kinds], gains[kinds])

    def _tables(self, batch: Batch, rows: Host) -> tuple[Array, Array]:
        """The cells' modes on their faces, and what takes local coefficients to the gradient's."""
        space, backend, xp = self._space, self._backend, self._backend.xp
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
        return values, gradient

    def _times(self, block: Array, channel: int, gradient: Array) -> tuple[slice, Array]:
        """A block whose columns are a channel's modes, by the local coefficients that give them."""
        field, order = divmod(channel, self._width)
        product = block @ gradient[:, order - 1, ...] if order else block
        return self.places(field, 0, product.shape[2]), product

    def _moments(self, cells: Host, gradient: Array) -> Iterator[tuple[int, slice, Array]]:
        """Terms of the outputs' moments: an output, some local coefficients, and their block."""
        backend = self._backend
        for (row, k), values in self._uniform.items():
            (field, order), common = divmod(k, self._width), min(map(self._modes, (row, k)))
            table = gradient[:, order - 1, :common, :] if order else backend.eye(common)
            block = backend.asarray(values[cells, None, None]) * table
            yield row, self.places(field, 0, block.shape[2]), block
        for (row, k), blocks in self._varying.items():
            yield row, *self._times(backend.rows(blocks, backend.asarray(cells)), k, gradient)

    def _interior(self, cells: Host, gradient: Array) -> Array:
        """The integrals over some cells. The fluxes of all laws are tested in one product."""
        backend, xp, traced = self._backend, self._backend.xp, self._form.traced
        count, d, modes, local = gradient.shape
        span = self.places(0, 0, local)
        fluxes, sources = backend.zeros(count, d, modes, traced, span.stop), []
        for row, columns, block in self._moments(cells, gradient):
            law, order = divmod(row, self._width)
            if order:
                fluxes[:, order - 1, : block.shape[1], law, columns] += block
            else:
                sources.append((self.places(law, 0, block.shape[1]), columns, block))
        if any(row % self._width for row, _ in [*self._uniform, *self._varying]):
            tests, trials = (xp.reshape(a, (count, d * modes, -1)) for a in (gradient, fluxes))
            matrices = xp.reshape(tests.mT @ trials, (count, -1, span.stop))
            if span.start:
                matrices = xp.concat(
                    [backend.zeros(count, span.start, span.stop), matrices], axis=1
                )
        else:
            matrices = backend.zeros(count, span.stop, span.stop)
        for rows, columns, block in sources:
            matrices[:, rows, columns] += block
        return matrices

    def _regularise(self, matrices: Array) -> Host:
        """Shift the diagonal at each field's lowest modes, and return the shifts.

        No pivot is then zero, though a closed flow leaves its pressure free, or a loose body its
        place.
        """
        backend, xp, traced = self._backend, self._backend.xp, self._form.traced
        first, size = self.places(0, 0, 1).start, matrices.shape[1]
        diagonal = backend.to_host(xp.linalg.diagonal(matrices))
        shifts = np.zeros((len(diagonal), len(self._form.fields), self._width), diagonal.dtype)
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
            shifts[:, field, 0] = -_PRESSURE_SHIFT * ratios.sum(axis=1)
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
                scale = 1.0 if k < 0 else self.scale
                found[condition, k][rows, places[..., None], columns] = scale * block[own]
        return found

    def _impose(
        self,
        matrices: Array,
        is_unused: Host,
        conditions: dict[tuple[int, int], Host],
        gradient: Array,
    ) -> tuple[Host, Host]:
        """Replace the rows of the boundary's traces, which give the flux, by the conditions'.

        Each goes to the row of the flux that it holds, divided by its gain on that, which keeps a
        symmetric matrix so. A given value has no gain, and takes one that is below round-off.
        """
        backend, traced, n = self._backend, self._form.traced, self._space.modes
        count, size = len(is_unused), is_unused.shape[1] * traced
        if not size:
            return np.empty((count, 0), int), np.empty((count, 0))
        start = self.places(0, n, n).start
        rows, others = slice(start, start + size), dict[int, Host]()
        dtype = self._pencil.shifts.dtype if self._pencil else float
        on_fluxes = np.zeros((count, size, size), dtype)
        on_traces = is_unused.repeat(traced, axis=1)[..., None] * np.eye(size, dtype=dtype)
        for (condition, k), blocks in conditions.items():
            field, order = divmod(k, self._width)
            if k < 0:
                on_fluxes[:, condition::traced, -1 - k :: traced] = blocks[..., :-1]
            elif field < traced and not order:
                on_traces[:, condition::traced, field::traced] += blocks[..., :-1]
            else:
                own = others.setdefault(k, np.zeros((count, size, self._modes(k)), dtype))
                own[:, condition::traced] = blocks[..., : own.shape[2]]
        stiffness = np.abs(backend.to_host(backend.xp.linalg.diagonal(matrices))).max(axis=1)
        on_fluxes += on_traces * (_SLIGHT / stiffness[:, None] * ~on_fluxes.any(axis=2))[..., None]
        sources = np.abs(on_fluxes).argmax(axis=2).argsort(axis=1)
        moved = np.arange(count)[:, None], sources
        on_fluxes = on_fluxes[moved]
        gains = np.einsum("cii->ci", on_fluxes)
        if (np.abs(on_fluxes).sum(axis=2) >= (1 + _DIAGONAL) * np.abs(gains)).any():
            gains = np.ones_like(gains)
            matrices[:, rows, :] = backend.asarray(on_fluxes) @ matrices[:, rows, :]
        matrices[:, rows, rows] += backend.asarray(on_traces[moved] / gains[..., None])
        for k, own in others.items():
            columns, block = self._times(
                backend.asarray(own[moved] / gains[..., None]), k, gradient
            )
            matrices[:, rows, columns] += block
        return sources, gains


def _fingerprints(arrays: list[Host]) -> Host:
    """A rounded number for each row of each array."""
    flat = (array.reshape(len(array), -1) for array in arrays)
    sums = np.column_stack([rows @ np.sqrt(np.arange(2.0, 2 + rows.shape[1])) for rows in flat])
    fractions, powers = np.frexp(sums)
    return np.asarray(np.ldexp(np.round(fractions * 2.0**_BITS), powers))
