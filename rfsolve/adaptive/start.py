"""Where Newton's method starts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from rfsolve.adaptive.mesh import Cell
from rfsolve.adaptive.newton import converge
from rfsolve.adaptive.setup import Slab
from rfsolve.adaptive.system import System
from rfsolve.arrays import Host
from rfsolve.geometry.partition import Window
from rfsolve.problem.rows import Relation
from rfsolve.results.expansion import Functions
from rfsolve.symbolic import nodes
from rfsolve.symbolic.derivatives import differentiate
from rfsolve.symbolic.nodes import ZERO, Axes, Jet, Node, Symbol
from rfsolve.symbolic.program import Program, by_axis, stack

# How much flatness counts against the conditions in the default start.
_FLATNESS = 1e-2


class Formulas:
    """Functions given by a graph for each symbol, and zero for the rest."""

    def __init__(self, graphs: Mapping[Symbol, Node], window: Window, has_time: bool) -> None:
        self._graphs, self._window, self._has_time = graphs, window, has_time

    def jets(self, wanted: Sequence[Jet], points: Host, inner: Host | None = None) -> Host:
        graphs = []
        for symbol, axes in wanted:
            graph = self._graphs.get(symbol, ZERO)
            for axis in axes:
                (graph,) = differentiate([graph], axis)
            graphs.append(graph)
        return stack(Program(graphs)(by_axis(points, self._has_time)), len(points))

    def windows(self) -> list[Window]:
        return [self._window]


def as_data(functions: Functions, symbol: Symbol, all_axes: Axes) -> Symbol:
    """A known symbol whose values are those that the functions give to an unknown one."""

    def values(coordinates: Mapping[int, Host], axes: Axes) -> Host:
        points = np.column_stack([coordinates[axis] for axis in all_axes])
        return np.asarray(functions.jets([Jet(symbol, axes)], points)[0])

    return Symbol(symbol.name, symbol.axes, values=values)


def starting_point(slab: Slab, cell: Cell, guesses: Mapping[Symbol, Node]) -> Functions:
    """The guesses, fitted by features; without one, the flattest function that meets the conditions."""
    setup = slab.setup
    zero = Formulas({}, slab.window, setup.extent.has_time)
    if all(relation.is_linear for relation in slab.relations):
        return zero
    relations = [
        r
        for r in slab.relations
        if r.is_linear
        and not r.is_interior
        and not any(j.payload.symbol in guesses for j in r.jets)
    ]
    for symbol in setup.symbols:
        if symbol in guesses:
            label = f"the guess for {symbol.name}"
            relations.append(Relation(setup.interior, nodes.jet(symbol) - guesses[symbol], label))
        else:
            slopes = (nodes.jet(symbol, (axis,)) for axis in symbol.axes)
            relations += (
                Relation(setup.interior, slope, "flatness", _FLATNESS) for slope in slopes
            )
    return converge(System(replace(slab, relations=relations), cell), zero, 1.0).step.expansion
