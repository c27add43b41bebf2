"""Where Newton's method starts, and continuation for when that is too far from the solution."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from rfsolve.adaptive.adapt import Adapter, Checked
from rfsolve.adaptive.mesh import Cell, Mesh
from rfsolve.adaptive.newton import Diverged, converge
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
# The path needs only to keep Newton's method on its branch.
_PATH_TOLERANCE = 1e-3
_SHORTEST_STRIDE = 1 / 200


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


def by_continuation(
    adapter: Adapter, slab: Slab, mesh: Mesh, start: Functions, tol: float
) -> Checked:
    """Solve by turning on the nonlinearity in steps, from the equations' tangent at the start."""
    setup = slab.setup
    known = {symbol: as_data(start, symbol, setup.extent.axes) for symbol in setup.symbols}

    def blended(relation: Relation, share: float) -> Relation:
        if relation.is_linear:
            return relation
        anchors = {j: nodes.jet(known[j.payload.symbol], j.payload.axes) for j in relation.jets}
        value, *factors = nodes.substitute([relation.residual, *relation.factors], anchors)
        tangent = sum(
            (f * (j - anchors[j]) for f, j in zip(factors, relation.jets, strict=True)), value
        )
        return Relation(
            relation.region, share * relation.residual + (1 - share) * tangent, relation.label
        )

    reached, stride = -0.25, 0.25
    while reached < 1:
        share = min(1.0, max(0.0, reached + stride))
        eased = replace(slab, relations=[blended(r, share) for r in slab.relations])
        try:
            checked = Adapter().solve(eased, mesh, start, max(tol, _PATH_TOLERANCE))
        except Diverged as failure:
            if (stride := (share - reached) / 3) < _SHORTEST_STRIDE:
                raise Diverged(
                    f"{failure}. Continuation found solutions only up to {reached:.0%} of the "
                    "nonlinear terms, so there may be no solution; if there is one, give a guess"
                ) from None
            continue
        reached, stride = share, 1.5 * stride
        mesh, start = checked.coarse.system.mesh, checked.fine.step.expansion
    return adapter.solve(slab, mesh, start, tol)
