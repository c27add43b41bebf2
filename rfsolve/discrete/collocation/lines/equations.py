"""A relation with rates, at several times within a step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rfsolve.arrays import Host
from rfsolve.discrete.collocation.form import rate_in
from rfsolve.discrete.radau import Stencil
from rfsolve.geometry.placement import Sample
from rfsolve.problem.evolution import Timing
from rfsolve.problem.rows import Relation
from rfsolve.symbolic import nodes
from rfsolve.symbolic.derivatives import partial
from rfsolve.symbolic.nodes import TIME, UNKNOWN, ZERO, Node
from rfsolve.symbolic.program import Program, StagedProgram, by_axis, stack


class Equation:
    """A relation as a function of some ``jets`` in space, and of their history."""

    def __init__(self, relation: Relation, timing: Timing) -> None:
        self.rates = [rate_in(jet, timing) for jet in relation.jets]
        """What each of the relation's own jets is."""
        self.jets = nodes.unknown_jets(rate.stored for rate in self.rates)
        self.slopes: dict[tuple[int, Node], Node] = {}
        """The Jacobian coefficients, by order in time and jet."""
        for (stored, order), outer in zip(self.rates, relation.factors, strict=True):
            for jet in nodes.unknown_jets([stored]):
                slope = outer * partial([stored], jet)[0]
                self.slopes[order, jet] = self.slopes.get((order, jet), ZERO) + slope
        slopes = [*self.slopes.values()]
        self.stored_only = [jet for jet in self.jets if jet not in relation.jets]
        self.residual = StagedProgram([relation.residual], relation.jets)
        self.jacobian = StagedProgram(slopes, [*relation.jets, *self.stored_only])
        self.stores = Program([r.stored for r in self.rates if r.is_store], self.jets)
        self.is_linear = relation.is_linear and not any(s.traits & UNKNOWN for s in slopes)
        self.is_constant = self.is_linear and not any(TIME in slope.axes for slope in slopes)
        self.order = max(rate.order for rate in self.rates)


Histories = Callable[[Node], Host]
"""Takes a jet to its values by stack, row of the stack, and point."""


class Sampled:
    """An equation at fixed points."""

    def __init__(self, equation: Equation, sample: Sample) -> None:
        self.equation, self._sample = equation, sample
        self._steady: dict[tuple[StagedProgram, int], list[Any]] = {}

    def residuals(self, stencil: Stencil) -> Callable[[Histories], Host]:
        """What gives the rows by stack, time and point."""
        program, shape = self.equation.residual, (-1, len(stencil.times), len(self._sample.points))
        data = self._data(program, stencil.times)
        return lambda found: np.reshape(program(data, self._inputs(found, stencil))[0], shape)

    def slopes(self, found: Histories, stencil: Stencil) -> Host:
        """By slope and point, for one stack at a stencil of one time."""
        equation, inputs = self.equation, self._inputs(found, stencil)
        inputs += (stencil.derivatives[0] @ found(jet)[0] for jet in equation.stored_only)
        values = equation.jacobian(self._data(equation.jacobian, stencil.times), inputs)
        return stack(values, len(self._sample.points))

    def _places(self, times: Host) -> tuple[dict[int, Host], Host]:
        points, _, normals = self._sample
        assert normals is not None
        coordinates = by_axis(np.tile(points, (len(times), 1)), False)
        return coordinates | {TIME: times.repeat(len(points))}, np.tile(normals, (len(times), 1))

    def _data(self, program: StagedProgram, times: Host) -> list[Any]:
        if program.has_time or (program, len(times)) not in self._steady:
            self._steady[program, len(times)] = program.data(*self._places(times))
        return self._steady[program, len(times)]

    def _inputs(self, found: Histories, stencil: Stencil) -> list[Host]:
        """The relation's own jets, by stack and then by time and point together."""
        equation, stores = self.equation, list[Host]()
        if equation.stores.outputs:
            values = [_flat(stencil.nodes @ found(jet)) for jet in equation.jets]
            for stored in equation.stores(*self._places(stencil.node_times), values):
                by_node = stored.reshape(len(stored), len(stencil.nodes), -1)
                stores.append(stencil.differences @ (by_node - by_node[:, :1]))
        return [
            _flat(
                stores.pop(0)
                if rate.is_store
                else stencil.derivatives[rate.order] @ found(rate.stored)
            )
            for rate in equation.rates
        ]


def _flat(values: Host) -> Host:
    return values.reshape(len(values), -1)
