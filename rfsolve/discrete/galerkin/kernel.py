"""Pointwise functions of the fields' channels, and the sites at which they are evaluated."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rfsolve.arrays import Host
from rfsolve.problem.evolution import STEADY, Timing
from rfsolve.symbolic import nodes
from rfsolve.symbolic.derivatives import is_linear, partial
from rfsolve.symbolic.nodes import COMPLEX, TIME, ZERO, Node
from rfsolve.symbolic.program import StagedProgram

Slopes: TypeAlias = dict[tuple[int, int], Any]
"""The Jacobian coefficients that are not zero, by output and input."""


class Kernel:
    """Some outputs, as functions of the position and of a form's inputs."""

    def __init__(
        self, outputs: Sequence[Node], inputs: Sequence[Node], timing: Timing = STEADY
    ) -> None:
        present, self.timing = nodes.unknown_jets(outputs), timing
        self.rates = {j: timing.rate_of(j) for j in present if j.payload.symbol in timing.rates}
        """The stand-ins that it has besides. They are zero unless they are given."""
        wanted = {*present, *nodes.unknown_jets(rate.stored for rate in self.rates.values())}
        self.outputs, self.inputs = list(outputs), inputs
        self.used = [k for k, jet in enumerate(inputs) if jet in wanted]
        self.slopes = self._slopes_of(outputs)
        self.is_linear = all(is_linear(output, ()) for output in outputs) and is_linear(
            ZERO, self.slopes.values()
        )
        self.programs = self._program(outputs), self._program([*self.slopes.values()])

    def _slopes_of(self, graphs: Sequence[Node]) -> dict[tuple[int, int], Node]:
        return {
            (row, k): slope
            for k in self.used
            for row, slope in enumerate(partial(graphs, self.inputs[k]))
            if slope is not ZERO
        }

    def _program(self, graphs: Sequence[Node]) -> StagedProgram:
        return StagedProgram(graphs, [*(self.inputs[k] for k in self.used), *self.rates])

    @cached_property
    def by_rates(self) -> list[Kernel]:
        """For each order in time, the same with its slopes by the inputs' rates of that order."""
        found = [copy.copy(self) for _ in range(max(r.order for r in self.timing.rates.values()))]
        for order, kernel in enumerate(found, 1):
            kernel.slopes = {}
            for jet, rate in (item for item in self.rates.items() if item[1].order == order):
                inner = self._slopes_of([rate.stored])
                for row, outer in enumerate(partial(self.outputs, jet)):
                    for (_, k), slope in inner.items() if outer is not ZERO else ():
                        kernel.slopes[row, k] = kernel.slopes.get((row, k), ZERO) + outer * slope
            kernel.programs = self.programs[0], self._program([*kernel.slopes.values()])
        return found

    @cached_property
    def rate_inputs(self) -> dict[int, dict[Node, int]]:
        """By order, the stand-ins for the rates of inputs, and those inputs' numbers."""
        found: dict[int, dict[Node, int]] = {}
        for jet, rate in self.rates.items():
            if not rate.is_store:
                found.setdefault(rate.order, {})[jet] = self.inputs.index(rate.stored)
        return found

    @cached_property
    def stores(self) -> Kernel:
        """Those whose rates it has."""
        stored = [rate.stored for rate in self.rates.values() if rate.is_store]
        return Kernel(stored, self.inputs, self.timing)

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
            if node.axes - {TIME} and not any(jet.axes for jet in nodes.unknown_jets([node]))
        )
        return Kernel(
            [nodes.call(np.absolute, n) ** 2 if n.traits & COMPLEX else n for n in data],
            self.inputs,
            self.timing,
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


def _by_cell(values: Any, cells: int, points: int) -> Any:
    """Data by times and by all points, or by either, as cells by times by points."""
    if not np.ndim(values):
        return values
    if values.shape[-1] < cells * points:
        return values.reshape(1, -1, 1)
    return values.reshape(-1, cells, points).swapaxes(0, 1)


class Sampled:
    """A kernel at a site, with its data evaluated once. Arrays are cells by states by points."""

    def __init__(self, kernel: Kernel, site: Site, times: Host | None = None) -> None:
        """``times`` are those of the states."""
        self.kernel, self.site, self.times = kernel, site, times
        self._rates: Sequence[Any] = [0.0] * len(kernel.rates)
        self._known: dict[StagedProgram, list[Any]] = {}
        self._lasting: dict[StagedProgram, list[Any]] = {}
        """The data that do not change in time, which its copies share."""

    def at(self, times: Host) -> Sampled:
        """The same at other times."""
        return self._with(times=times, _known={})

    def with_rates(self, rates: Sequence[Any]) -> Sampled:
        """The same with values for the kernel's rates."""
        return self._with(_rates=rates)

    def with_kernel(self, kernel: Kernel) -> Sampled:
        """The same for another kernel, which has the same rates or none."""
        return self._with(kernel=kernel, _rates=self._rates[: len(kernel.rates)])

    def _with(self, **changes: Any) -> Sampled:
        twin = object.__new__(Sampled)
        vars(twin).update(vars(self), **changes)
        return twin

    def _data(self, program: StagedProgram) -> list[Any]:
        known = self._known if program.has_time else self._lasting
        if program not in known:
            site, (count, d, size) = self.site, self.site.points.shape
            coordinates: dict[int, Any] = {a: site.points[:, a].ravel() for a in range(d)}
            instant = np.array([self.kernel.timing.instant])
            coordinates[TIME] = (instant if self.times is None else self.times)[:, None]
            normals = None if site.normals is None else site.normals.swapaxes(1, 2).reshape(-1, d)
            known[program] = [
                _by_cell(values, count, size) for values in program.data(coordinates, normals)
            ]
        return known[program]

    def _run(self, program: StagedProgram, inputs: Sequence[Any]) -> list[Any]:
        jets = [*(inputs[k] for k in self.kernel.used), *self._rates]
        data = self._data(program)
        # Several sets of states may share the times.
        copies = jets[0].shape[-2] // len(self.times) if jets and self.times is not None else 1
        if program.has_time and copies > 1:
            data = [np.tile(v, (copies, 1)) if np.shape(v)[1:2] > (1,) else v for v in data]
        return program(data, jets)

    @property
    def has_finite_data(self) -> bool:
        """Whether all that does not depend on the inputs is finite."""
        return all(np.isfinite(values).all() for values in self._data(self.kernel.programs[0]))

    def values(self, inputs: Sequence[Any], slopes: Slopes | None = None) -> list[Any]:
        """The outputs; or, given their slopes somewhere, their change for a change of inputs."""
        if slopes is None:
            return self._run(self.kernel.programs[0], inputs)
        changes: list[Any] = [0.0] * len(self.kernel.outputs)
        for (row, k), slope in slopes.items():
            changes[row] = changes[row] + slope * inputs[k]
        return changes

    def slopes(self, inputs: Sequence[Any]) -> Slopes:
        """The outputs' derivatives."""
        found = self._run(self.kernel.programs[1], inputs)
        return dict(zip(self.kernel.slopes, found, strict=True))

    def stacked(self, values: Sequence[Any], states: int) -> Host:
        """Some outputs as one array: cells by outputs by states by points."""
        count, _, points = self.site.points.shape
        stack = np.empty((count, len(values), states, points))
        for row, value in enumerate(values):
            stack[:, row] = value
        return stack
