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
    """The guesses, or where there are none, the flattest functions that meet the conditions."""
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
    anchored = {jet.payload.symbol for r in relations for jet in r.jets if not jet.payload.axes}
    level = 0.0 if anchored.union(guesses).issuperset(setup.symbols) else _best_constant(slab)
    for symbol in setup.symbols:
        value = nodes.jet(symbol)
        if symbol in guesses:
            label = f"the guess for {symbol.name}"
            relations.append(Relation(setup.interior, value - guesses[symbol], label))
            continue
        flat = [nodes.jet(symbol, (axis,)) for axis in symbol.axes]
        flat += [] if symbol in anchored else [value - level]
        relations += (Relation(setup.interior, term, "flatness", _FLATNESS) for term in flat)
    return converge(System(replace(slab, relations=relations), cell), zero, 1.0).step.expansion


def _best_constant(slab: Slab) -> float:
    """The power of two that best meets the nonlinear relations, such as T⁴ = 300⁴; else zero."""
    candidates = np.append(0.0, np.outer(2.0 ** np.arange(-40, 60), [1, -1]))
    misfits = np.zeros(len(candidates))
    pilot = slab.setup.collocation([1] * len(slab.window.lower))
    for relation in slab.relations:
        sample = relation.region.nodes(pilot, slab.window)
        if not relation.is_linear and (count := min(len(sample.weights), 20)):
            some = np.linspace(0, len(sample.weights) - 1, count).astype(int)
            rows = relation.at(sample.take(np.tile(some, len(candidates))))
            jets = [candidates.repeat(count) * (not jet.payload.axes) for jet in relation.jets]
            squares = rows.linearise(jets)[0].reshape(-1, count) ** 2
            misfits += np.log(np.nan_to_num(squares.mean(axis=1), nan=np.inf) + 1e-300)
    return float(candidates[np.argmax(misfits <= misfits.min() + 1e-3)])
