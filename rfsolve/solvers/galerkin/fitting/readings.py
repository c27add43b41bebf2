"""A problem's measurements and priors, as functions of a space's states."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from rfsolve.adapt.galerkin.estimate import last_modes
from rfsolve.arrays import Host
from rfsolve.discrete.galerkin.kernel import Kernel, Sampled, Site, Slopes
from rfsolve.discrete.galerkin.space import Space
from rfsolve.discrete.galerkin.units import typical_rate
from rfsolve.problem.observations import Measurement
from rfsolve.problem.rows import Relation

# The recurrence of a cut cell is copied for each point, so points are taken so many at a time.
_POINTS_AT_ONCE = 256


class _Part(NamedTuple):
    """One relation's rows: ``weights`` times what it gives at some points less ``values``."""

    sampled: Sampled
    table: csr_array
    """Takes all cells' coefficients to values at the points."""
    values: Host
    weights: Host
    rows: slice


class StateReadings:
    """A row for each measured value, in units of any stated noise, and one for each prior."""

    def __init__(self, space: Space, kernels: dict[Relation, Kernel]) -> None:
        self.space, self._parts, self.size = space, list[_Part](), 0
        self._channels = len(space.form.inputs) - len(space.form.numbers)
        self.cells = np.empty(0, int)
        """That of each row."""
        for relation, kernel in kernels.items():
            self._add(relation, kernel)
        places = (np.arange(self.size)[part.rows] for part in self._parts)
        self.rows = dict(zip(kernels, places, strict=True))

    def _add(self, relation: Relation, kernel: Kernel) -> None:
        space, extent, normals = self.space, relation.region.extent, None
        if isinstance(relation, Measurement):
            (points, weights, normals), values = relation.until(np.inf)
            normals = None if normals is None else normals.T[None]
        else:
            points, values = extent.somewhere[None], np.zeros(1)
            weights = np.sqrt(space.cells.volumes.sum(keepdims=True))
        (cells, table), count = modes_at(space, points, extent.inward(points)), len(points)
        site = Site(cells[:1], points.T[None], weights[None], np.empty(0), normals)
        rows = slice(self.size, self.size + count)
        self._parts.append(_Part(Sampled(kernel, site), table, values, weights, rows))
        self.size, self.cells = rows.stop, np.append(self.cells, cells)

    def _inputs(self, states: Host) -> list[list[Host]]:
        channels, numbers = self.space.lifted(states)[0], self.space.parts(states)[2]
        found = []
        for part in self._parts:
            inputs = [np.empty(0)] * self._channels + list(numbers.T[:, None, :, None])
            for k in (k for k in part.sampled.kernel.used if k < self._channels):
                inputs[k] = (part.table @ channels[:, k].mT.reshape(-1, len(states))).T[None]
            found.append(inputs)
        return found

    def misfits(self, state: Host) -> Host:
        """The rows at a state."""
        rows = np.empty(self.size)
        for part, inputs in zip(self._parts, self._inputs(state[None]), strict=True):
            rows[part.rows] = part.weights * (
                np.ravel(part.sampled.values(inputs)[0]) - part.values
            )
        return rows

    def slopes(self, state: Host) -> list[Slopes]:
        """The Jacobian coefficients at a state."""
        pairs = zip(self._parts, self._inputs(state[None]), strict=True)
        return [part.sampled.slopes(inputs) for part, inputs in pairs]

    def change(self, moves: Host, slopes: list[Slopes]) -> Host:
        """The rows' change with each of some moves."""
        rows = np.zeros((len(moves), self.size))
        if len(moves):
            for part, inputs, own in zip(self._parts, self._inputs(moves), slopes, strict=True):
                rows[None, :, part.rows] = part.weights * part.sampled.values(inputs, own)[0]
        return rows

    def transposed(self, amounts: Host, slopes: list[Slopes]) -> Host:
        """Some combinations of the rows' changes, as linear functions of a move."""
        space, count = self.space, len(amounts)
        moments = np.zeros((len(space.cells), self._channels, count, space.modes))
        numbers = np.zeros((count, len(space.form.sums)))
        for part, own in zip(self._parts, slopes, strict=True):
            for (_, k), slope in own.items():
                weighted = amounts[:, part.rows] * part.weights * np.ravel(slope)
                if k < self._channels:
                    moments[:, k] += (part.table.T @ weighted.T).reshape(-1, space.modes, count).mT
                else:
                    numbers[:, k - self._channels] += weighted.sum(axis=1)
        goals = space.tested(moments)
        space.parts(goals)[2][...] = numbers
        return goals

    def magnitudes(self, sizes: Host, slopes: list[Slopes]) -> Host:
        """About what each row would change by, if each unknown did by its size."""
        form, rows = self.space.form, np.zeros(self.size)
        sizes, fields = sizes[form.unknown_of], len(form.fields)
        rates = np.append(1.0, np.full(form.dimension, typical_rate(form)))
        inputs = np.append(np.outer(sizes[:fields], rates), sizes[fields:])
        for part, own in zip(self._parts, slopes, strict=True):
            for (_, k), slope in own.items():
                rows[part.rows] += part.weights * np.abs(np.ravel(slope)) * inputs[k]
        return rows

    def variances(self, state: Host, slopes: list[Slopes]) -> Host:
        """Those of the rows, if the last modes of a state had random signs."""
        channels = last_modes(self.space, self.space.lifted(state[None])[0])
        rows = np.zeros(self.size)
        for part, own in zip(self._parts, slopes, strict=True):
            for (_, k), slope in own.items():
                if k < self._channels:
                    squares = part.table.power(2) @ channels[:, k].ravel() ** 2
                    rows[part.rows] += (part.weights * np.ravel(slope)) ** 2 * squares
        return rows


def modes_at(space: Space, points: Host, inner: Host) -> tuple[Host, csr_array]:
    """The cells of some points, and what takes all cells' coefficients to values there."""
    cells, count = space.cells.locate(inner), len(points)
    # A point in a speck that no rule found is given the nearest cell.
    for row in np.flatnonzero(cells < 0).tolist():
        cells[row] = np.abs(space.cells.inner - inner[row]).sum(axis=1).argmin()
    blocks = np.array_split(np.arange(count), -(-count // _POINTS_AT_ONCE))
    modes = [space.basis.at(cells[i], points[i, :, None])[..., 0] for i in blocks]
    columns = space.modes * cells[:, None] + np.arange(space.modes)
    parts = np.vstack(modes).ravel(), columns.ravel(), space.modes * np.arange(count + 1)
    return cells, csr_array(parts, shape=(count, len(space.cells) * space.modes))
