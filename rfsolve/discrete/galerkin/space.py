"""The hybrid space: polynomials in the cells, traces on the faces, and the lifted gradient.

A state is one vector: each cell's fields, then each face's traces, then some numbers. Several
states are the rows of an array.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rfsolve.arrays import Host
from rfsolve.discrete.galerkin.form import Form
from rfsolve.discrete.galerkin.kernel import Site
from rfsolve.discrete.galerkin.traces import Rim, Traces
from rfsolve.linalg.dissection import Front, dissect
from rfsolve.models.polynomials import mode_count
from rfsolve.ragged import batches, ranks


@dataclass(frozen=True, eq=False)
class Batch:
    """Cells with about as many trace modes: those on the boundary, then those that are shared.

    The lifted gradient G has ∫ G·τ = ∫ ∇u·τ + ∮ (û - u) τ·n, for all τ of the traces' degree.
    """

    cells: Host
    modes: Host
    """The traces' numbers, and -1 where there is none."""
    outer: int
    """How many places the boundary's have."""
    sides: Host
    """Their rows in ``Traces.sides``."""
    areas: Host
    values: Host
    """Each trace mode's part of each of the cell's modes."""
    slants: Host
    """For each axis and mode of a flat face, the normal times the area over the cell's volume."""
    bends: Host | None
    """What each mode of a curved face lifts to, by axes and the gradient's modes."""

    def lifted(self, jumps: Host, modes: int) -> Host:
        """From jumps ``(cells, k, traces)`` to their part of G, ``(cells, k, axes, modes)``."""
        slanted = (jumps[:, :, None] * self.slants[:, None]).reshape(len(jumps), -1, jumps.shape[2])
        found = (slanted @ self.values[..., :modes]).reshape(*jumps.shape[:2], -1)
        found = found if self.bends is None else found + jumps @ self.bends
        return np.asarray(found.reshape(*jumps.shape[:2], -1, modes))

    def normal_fluxes(self, moments: Host) -> Host:
        """The transpose of ``lifted``."""
        count, size, d, modes = moments.shape
        each = moments.reshape(count, -1, modes) @ self.values[..., :modes].mT
        found = (each.reshape(count, size, d, -1) * self.slants[:, None]).sum(axis=2)
        return np.asarray(
            found
            if self.bends is None
            else found + moments.reshape(count, size, -1) @ self.bends.mT
        )


class Space:
    """A form's fields on some cells, at the degree of their bases."""

    def __init__(self, form: Form, traces: Traces) -> None:
        self.form, self.traces, self.basis = form, traces, traces.basis
        self.cells, d = self.basis.cells, form.dimension
        self.degree = self.basis.degree
        self.modes, self.lower_modes = mode_count(d, self.degree), mode_count(d, self.degree - 1)
        """Those of a field with a trace, and of one without, such as a pressure."""
        self.gradient_modes = mode_count(d, self.degree - traces.lag)
        is_used = traces.is_kept
        counts = form.traced * np.bincount(traces.faces, is_used).astype(int)
        shared = np.flatnonzero(traces.pairs[:, 1] >= 0)
        self.fronts: list[Front] = dissect(traces.pairs[shared], counts[shared], len(self.cells))
        turns = np.full(len(counts), len(counts))
        turns[shared[[face for front in self.fronts for face in front.faces]]] = np.arange(
            len(shared)
        )
        self.origins = np.flatnonzero(is_used)[
            np.argsort(turns[traces.faces[is_used]], kind="stable")
        ]
        """Each trace mode's number in ``traces``, in order of elimination, the boundary last."""
        self.numbering = np.full(len(is_used), -1)
        self.numbering[self.origins] = np.arange(len(self.origins))
        self.shared_modes = int(counts[shared].sum()) // form.traced
        self.trace_start = len(self.cells) * len(form.fields) * self.modes
        self.boundary_start = self.trace_start + self.shared_modes * form.traced
        self.number_start = self.trace_start + len(self.origins) * form.traced
        self.size = self.number_start + len(form.sums)
        self.batches = self._batches()
        ends = self.trace_start + np.cumsum(
            [0, *(counts[shared[f.faces]].sum() for f in self.fronts)]
        )
        means = self.parts(np.arange(self.size))[0][:, form.traced :, 0]
        self.pivots = [
            np.append(np.arange(start, stop), means[front.closed])
            for front, start, stop in zip(self.fronts, ends, ends[1:], strict=False)
        ]
        """The places in a state of each front's unknowns."""

    def _batches(self) -> list[Batch]:
        sides, count = self.traces.sides, len(self.cells)
        modes = self.numbering[sides.modes]
        rows = np.flatnonzero(modes >= 0)
        groups = 2 * sides.cells[rows] + (modes[rows] < self.shared_modes)
        rows = rows[np.lexsort((sides.places[rows], groups))]
        counts = np.bincount(groups, minlength=2 * count)
        starts, counts = (np.cumsum(counts) - counts).reshape(-1, 2), counts.reshape(-1, 2)
        # Cells of one size follow each other by their share of boundary, so that none is padded.
        found, order = [], np.argsort(counts[:, 0], kind="stable")
        for batch in batches(
            counts[order], lambda c: (self.form.traced * (self.modes + c.sum(axis=1))) ** 2
        ):
            cells = np.sort(order[batch])
            widths = counts[cells].max(axis=0)
            kind, rank = ranks(widths)
            is_real = rank < counts[cells][:, kind]
            own = rows[np.where(is_real, starts[cells][:, kind] + rank, 0)]
            found.append(self._batch(cells, own, np.where(is_real, modes[own], -1), int(widths[0])))
        return found

    def _batch(self, cells: Host, sides: Host, modes: Host, outer: int) -> Batch:
        traces, rows = self.traces, self.traces.sides.rows[sides]
        areas = traces.sides.areas[sides] * (modes >= 0)
        values, shares = traces.values[rows], areas / self.cells.volumes[cells, None]
        values[modes < 0] = 0.0
        curved, bends = rows - (len(traces.values) - len(traces.lifts)), None
        slants = (traces.sides.normals[sides] * (shares * (curved < 0))[..., None]).mT
        if (is_curved := (curved >= 0) & (modes >= 0)).any():
            bends = np.zeros((*rows.shape, self.form.dimension * self.gradient_modes))
            lifts = traces.lifts[curved[is_curved], :, : self.gradient_modes]
            bends[is_curved] = lifts.reshape(len(lifts), -1) * shares[is_curved, None]
        return Batch(cells, modes, outer, sides, areas, values, slants, bends)

    @property
    def is_curved(self) -> bool:
        """Whether any face is."""
        return any(faces.is_curved for faces in self.cells.faces)

    def parts(self, states: Host) -> tuple[Host, Host, Host]:
        """Views of the cells' coefficients, the traces and the numbers, each with states first."""
        lead, form = states.shape[:-1], self.form
        cells = states[..., : self.trace_start].reshape(*lead, -1, len(form.fields), self.modes)
        traces = states[..., self.trace_start : self.number_start].reshape(*lead, -1, form.traced)
        return cells, traces, states[..., self.number_start :]

    def by_cell(self, values: Host) -> Host:
        """The sums of a state's entries over each cell and its part of the boundary."""
        cells, traces, _ = self.parts(values)
        sums = cells.sum(axis=(1, 2))
        for site, _, modes, _ in self.rims:
            np.add.at(sums, site.cells, (traces[modes].sum(axis=2) * (modes >= 0)).sum(axis=1))
        return np.asarray(sums)

    def jumps(self, states: Host) -> list[Host]:
        """Each batch's û - u, as cells by fields by states by trace modes."""
        (cells, traces, _), traced, found = self.parts(states), self.form.traced, []
        for batch in self.batches:
            own = traces[:, batch.modes].transpose(1, 3, 0, 2) * (batch.modes >= 0)[:, None, None]
            inner = (
                cells[:, batch.cells, :traced]
                .transpose(1, 2, 0, 3)
                .reshape(len(own), -1, self.modes)
            )
            found.append(own - (inner @ batch.values.mT).reshape(own.shape))
        return found

    def lifted(self, states: Host) -> tuple[Host, list[Host]]:
        """The channels' coefficients ``(cells, channels, states, modes)``, and the jumps."""
        cells, jumps = self.parts(states)[0].transpose(1, 2, 0, 3), self.jumps(states)
        (count, fields, size, n), traced, d = cells.shape, self.form.traced, self.form.dimension
        gradients = np.zeros((count, traced * size, d, n))
        gradients[..., : self.lower_modes] = self.traces.gradients(
            cells[:, :traced].reshape(count, -1, n)
        )
        for batch, own in zip(self.batches, jumps, strict=True):
            lifts = batch.lifted(own.reshape(len(own), traced * size, -1), self.gradient_modes)
            gradients[batch.cells, ..., : self.gradient_modes] += lifts
        channels = np.zeros((count, fields, 1 + d, size, n))
        channels[:, :, 0] = cells
        channels[:, :traced, 1:] = gradients.reshape(count, traced, size, d, n).swapaxes(2, 3)
        return channels.reshape(count, -1, size, n), jumps

    def plain(self, states: Host) -> Host:
        """The channels of the values alone, with zeros for the gradients."""
        cells = self.parts(states)[0].transpose(1, 2, 0, 3)
        channels = np.zeros((*cells.shape[:2], 1 + self.form.dimension, *cells.shape[2:]))
        channels[:, :, 0] = cells
        return channels.reshape(len(cells), -1, *cells.shape[2:])

    def tested(self, moments: Host, penalties: Sequence[Host] = ()) -> Host:
        """The transpose of ``lifted``: rows from what multiplies the channels and the jumps."""
        (count, _, size, n), traced, d = moments.shape, self.form.traced, self.form.dimension
        moments = moments.reshape(count, len(self.form.fields), 1 + d, size, n)
        fluxes = moments[:, :traced, 1:].swapaxes(2, 3).reshape(count, -1, d, n)
        inner, outer = self.traces.divergences(fluxes[..., : self.lower_modes]), []
        for number, batch in enumerate(self.batches):
            own = batch.normal_fluxes(fluxes[batch.cells, ..., : self.gradient_modes])
            if penalties:
                own += penalties[number].reshape(own.shape)
            inner[batch.cells] -= own @ batch.values
            outer.append(
                own.reshape(len(own), traced, size, -1)
                .transpose(2, 0, 3, 1)
                .reshape(size, -1, traced)
            )
        rows = np.zeros((size, self.size))
        cells, traces, _ = self.parts(rows)
        cells[...] = moments[:, :, 0].transpose(2, 0, 1, 3)
        cells[:, :, :traced] += inner.reshape(count, traced, size, n).transpose(2, 0, 1, 3)
        cells[:, :, traced:, self.lower_modes :] = 0.0
        traces[...] = np.concatenate([*outer, traces[:, :1]], axis=1)[:, self._twins].sum(axis=1)
        return rows

    @cached_property
    def _twins(self) -> Host:
        return twins(np.concatenate([batch.modes.ravel() for batch in self.batches]))

    @cached_property
    def sites(self) -> list[Site]:
        """The cells' rules, with weights that add up to one."""
        return [
            Site(rules.members, rules.points, rules.weights, table)
            for rules, table in self.basis.batches()
        ]

    @cached_property
    def rims(self) -> list[Rim]:
        """The boundary's faces, with this space's numbers of their modes."""
        found = []
        for site, traces, modes, areas in self.traces.rims:
            modes = self.numbering[modes]
            used = (modes >= 0).any(axis=0)
            traces = traces[:, used] * (modes[:, used, None] >= 0)
            found.append(Rim(site, traces, modes[:, used], areas))
        return found

    @cached_property
    def addresses(self) -> Host:
        """For each trace mode, and then for none: a batch that has it, its row and its place."""
        found = np.full((3, len(self.origins) + 1), -1)
        for number, batch in enumerate(self.batches):
            rows, places = np.nonzero(batch.modes >= 0)
            found[:, batch.modes[rows, places]] = np.full(len(rows), number), rows, places
        return found

    def with_traces(self, coefficients: Host, numbers: Host) -> Host:
        """The states with some cells' coefficients, and their means across faces as traces."""
        states, traced = np.zeros((len(numbers), self.size)), self.form.traced
        cells, traces, rest = self.parts(states)
        cells[...], rest[:, : numbers.shape[1]] = coefficients, numbers
        cells[:, :, traced:, self.lower_modes :] = 0.0
        jumps = (own.transpose(2, 0, 3, 1) for own in self.jumps(states))
        sides = [*(own.reshape(len(states), -1, traced) for own in jumps), traces[:, :1]]
        sums = np.concatenate(sides, axis=1)[:, self._twins].sum(axis=1)
        traces[...] = -sums / (self._twins >= 0).sum(axis=0)[:, None]
        return states


def twins(numbers: Host) -> Host:
    """The first and the second place of each number in a list; -1 if it has only one."""
    places = np.flatnonzero(numbers >= 0)
    found = np.full((2, numbers.max(initial=-1) + 1), -1)
    found[1, numbers[places]] = places
    found[0, numbers[places[::-1]]] = places[::-1]
    found[1, found[0] == found[1]] = -1
    return found
