"""Pointwise functions of the fields' channels, and the sites at which they are evaluated."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rfsolve.arrays import Host
from rfsolve.symbolic import nodes
from rfsolve.symbolic.derivatives import is_linear, partial
from rfsolve.symbolic.nodes import COMPLEX, ZERO, Node
from rfsolve.symbolic.program import StagedProgram

Slopes: TypeAlias = dict[tuple[int, int], Any]
"""The Jacobian coefficients that are not zero, by output and input."""


class Kernel:
    """Some outputs, as functions of the position and of a form's inputs."""

    def __init__(self, outputs: Sequence[Node], inputs: Sequence[Node]) -> None:
        present = set(nodes.unknown_jets(outputs))
        self.outputs, self.used = (
            list(outputs),
            [k for k, jet in enumerate(inputs) if jet in present],
        )
        self._inputs, jets = inputs, [inputs[k] for k in self.used]
        self.slopes = {
            (row, k): slope
            for k in self.used
            for row, slope in enumerate(partial(outputs, inputs[k]))
            if slope is not ZERO
        }
        self.is_linear = all(is_linear(output, ()) for output in outputs) and is_linear(
            ZERO, self.slopes.values()
        )
        self.programs = StagedProgram(outputs, jets), StagedProgram([*self.slopes.values()], jets)

    @cached_property
    def radicands(self) -> Kernel:
        """What has singular zeros and no field: under a root, a logarithm or a division."""
        found: list[Node] = []
        for node in nodes.walk(self.outputs):
            if node.op is np.power:
                exponent = node.args[1].payload if node.args[1].op == "constant" else 0.5
                found += node.args[:1] * bool(exponent.real < 0 or exponent.real % 1)
            elif node.op in (np.sqrt, np.cbrt, np.log, np.log2, np.log10, np.divide):
                found.append(node.args[-1])
            elif node.op in (np.arcsin, np.arccos, np.arccosh, np.arctanh):
                found.append(1 - node.args[0] ** 2)
        data = (
            node
            for node in dict.fromkeys(found)
            if node.axes and not any(jet.axes for jet in nodes.unknown_jets([node]))
        )
        return Kernel(
            [nodes.call(np.absolute, n) ** 2 if n.traits & COMPLEX else n for n in data],
            self._inputs,
        )


class Site(NamedTuple):
    """Points in some cells, the cells' modes there, and weights that add up to each one's share."""

    cells: Host
    points: Host
    """Cells by axes by points."""
    weights: Host
    table: Host
    """Cells, or one row for all, by modes by points."""
    normals: Host | None = None

    @property
    def middles(self) -> tuple[Host, Host]:
        """A point well inside each cell or face, and the normal there if it is a face."""
        middle = np.arange(len(self.cells)), slice(None), self.weights.argmax(axis=1)
        return self.points[middle], (
            self.points * np.nan if self.normals is None else self.normals
        )[middle]

    def values(self, coefficients: Host) -> Host:
        """From ``(cells, ..., modes)`` to ``(cells, ..., points)``."""
        return _times(coefficients, self.table[:, : coefficients.shape[-1]])

    def moments(self, values: Host, modes: int) -> Host:
        """From ``(cells, ..., points)`` to the weighted sums against so many modes."""
        weights = self.weights.reshape(-1, *[1] * (values.ndim - 2), values.shape[-1])
        return _times(values * weights, self.table[:, :modes].mT)

    def take(self, rows: Host | slice) -> Site:
        """Some of the cells."""
        cells, points, weights, table = (
            a[rows] if len(a) == len(self.cells) else a for a in self[:4]
        )
        return Site(
            cells, points, weights, table, None if self.normals is None else self.normals[rows]
        )


def _times(rows: Host, matrices: Host) -> Host:
    product = rows.reshape(len(matrices), -1, rows.shape[-1]) @ matrices
    return np.asarray(product.reshape(*rows.shape[:-1], matrices.shape[-1]))


class Sampled:
    """A kernel at a site, with its data evaluated once. Arrays are cells by states by points."""

    def __init__(self, kernel: Kernel, site: Site) -> None:
        self.kernel, self.site = kernel, site
        count, d, _ = site.points.shape
        coordinates = {axis: site.points[:, axis].ravel() for axis in range(d)}
        normals = None if site.normals is None else site.normals.swapaxes(1, 2).reshape(-1, d)
        self._data = [
            [np.reshape(v, (count, 1, -1)) if np.ndim(v) else v for v in data]
            for data in (program.data(coordinates, normals) for program in kernel.programs)
        ]

    @property
    def has_finite_data(self) -> bool:
        """Whether all that does not depend on the inputs is finite."""
        return all(np.isfinite(values).all() for values in self._data[0])

    def values(self, inputs: Sequence[Any], slopes: Slopes | None = None) -> list[Any]:
        """The outputs; or, given their slopes somewhere, their change for a change of inputs."""
        if slopes is None:
            return self.kernel.programs[0](self._data[0], [inputs[k] for k in self.kernel.used])
        changes: list[Any] = [0.0] * len(self.kernel.outputs)
        for (row, k), slope in slopes.items():
            changes[row] = changes[row] + slope * inputs[k]
        return changes

    def slopes(self, inputs: Sequence[Any]) -> Slopes:
        """The outputs' derivatives."""
        found = self.kernel.programs[1](self._data[1], [inputs[k] for k in self.kernel.used])
        return dict(zip(self.kernel.slopes, found, strict=True))

    def stacked(self, values: Sequence[Any], states: int) -> Host:
        """Some outputs as one array: cells by outputs by states by points."""
        count, _, points = self.site.points.shape
        stack = np.empty((count, len(values), states, points))
        for row, value in enumerate(values):
            stack[:, row] = value
        return stack
