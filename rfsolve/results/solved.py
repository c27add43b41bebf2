"""Expressions with solved functions put in for their unknowns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rfsolve.arrays import Host
from rfsolve.errors import ProblemError
from rfsolve.geometry.domains import Domain
from rfsolve.geometry.integration import Accuracy
from rfsolve.geometry.points import read_points
from rfsolve.geometry.regions import Region
from rfsolve.problem.integrals import integral_jets, known_integral
from rfsolve.problem.narrow.views import Boxes, lattice
from rfsolve.problem.quadrature import Pieces
from rfsolve.problem.unknowns import Unknown
from rfsolve.ragged import chunks
from rfsolve.results.expansion import Functions
from rfsolve.results.limits import limits_at
from rfsolve.symbolic import nodes
from rfsolve.symbolic.expression import Expr
from rfsolve.symbolic.frame import Frame
from rfsolve.symbolic.nodes import Axes, Jet, Node, Symbol
from rfsolve.symbolic.program import Program, by_axis, stack

# Points evaluated at once, which bounds the memory of an expression's intermediate values.
_BLOCK_POINTS = 1 << 17
# Integrals are taken to a tenth of a solution's error, within these bounds; or to its root.
_SMOOTH, _ROUGH, _AT_POLES = (1e-12, 1e-8), (1e-6, 1e-3), (1e-5, 1e-2)
# The points that stand for a solution's features, and the least in a cell.
_LANDMARKS, _LEAST_LANDMARKS = 2000, 8


@dataclass(frozen=True, eq=False)
class Binding:
    """The functions that some unknowns stand for."""

    domain: Domain
    unknowns: Sequence[Unknown]
    functions: Functions
    error: float
    """Their estimated one."""

    @property
    def accuracy(self) -> Accuracy:
        """That of integrals, which ask for no more than the functions have."""
        aim, enough = (float(np.clip(self.error / 10, *own)) for own in (_SMOOTH, _ROUGH))
        return Accuracy(aim, enough, float(np.clip(np.sqrt(self.error), *_AT_POLES)))

    @property
    def pieces(self) -> Pieces:
        """Where the functions are smooth."""
        return Pieces(self.functions.windows(), [*self._known.values()])

    @property
    def frame(self) -> Frame:
        """The frame that expressions and points must share."""
        return self.domain.extent.frame

    def region(self, part: Region | Domain | None) -> Region:
        """A ``region`` argument as a region of the domain."""
        return self.domain.region(part)

    def own(self, symbol: Symbol) -> Symbol:
        """The symbol of the functions that a user's symbol means."""
        if symbol not in self._known:
            raise ProblemError(f"{symbol.name} is not an unknown of the problem solved")
        return symbol

    @cached_property
    def _known(self) -> dict[Symbol, Symbol]:
        symbols = (symbol for unknown in self.unknowns for symbol in unknown.symbols)
        return {symbol: known(self.functions, self.domain, symbol) for symbol in symbols}

    def as_data(self, graphs: Sequence[Node]) -> list[Node]:
        """The graphs, with each unknown replaced by its function."""
        graphs = self.with_integrals(graphs)
        data = {
            jet: nodes.jet(self._known[self.own(jet.payload.symbol)], jet.payload.axes)
            for jet in nodes.unknown_jets(graphs)
        }
        return nodes.substitute(graphs, data)

    def as_stated(self, expression: Expr) -> Expr:
        """An expression with unknowns again where it has these functions as data.

        Then ``solution["u"].diff(x)`` has an error, as ``u.diff(x)`` does.
        """
        if isinstance(expression, Solved) and expression._binding is self:
            return expression.stated
        origins = {data: symbol for symbol, data in self._known.items()}
        jets = (node for node in nodes.walk(expression.nodes) if node.op == "jet")
        unknown = {
            jet: nodes.jet(origins[jet.payload.symbol], jet.payload.axes)
            for jet in jets
            if jet.payload.symbol in origins
        }
        if not unknown:
            return expression
        entries = np.array(nodes.substitute(expression.nodes, unknown), dtype=object)
        return Expr(entries.reshape(expression.shape), expression.frame)

    def with_integrals(self, graphs: Sequence[Node]) -> list[Node]:
        """The graphs, with each ``rf.integral`` in them as data."""
        data = {}
        for jet in integral_jets(graphs):
            symbol, axes = jet.payload
            integral = replace(symbol.owner, region=self.region(symbol.owner.region))
            (density,) = self.as_data([integral.density])
            region = integral.region_in(self.domain)
            value = known_integral(symbol, density, region, self.pieces, self.accuracy)
            data[jet] = nodes.jet(value, axes)
        return nodes.substitute(graphs, data) if data else list(graphs)


class Solved(Expr):
    """An expression of a solution: call it at points, or use it as data on any domain within."""

    def __init__(self, binding: Binding, expression: Expr) -> None:
        self._binding, self._extent = binding, binding.domain.extent
        self.stated = Expr(expression.entries, self._extent.frame.unowned)
        """The expression with its unknowns still in it."""
        graphs = binding.with_integrals(expression.nodes)
        entries = np.array(binding.as_data(graphs), dtype=object).reshape(expression.shape)
        super().__init__(entries, self.stated.frame)
        jets = nodes.unknown_jets(graphs)
        tests = nodes.fixed_tests(graphs) if jets else []
        self._jets = [Jet(binding.own(jet.payload.symbol), jet.payload.axes) for jet in jets]
        self._tests, self._program = Program(tests), Program(graphs, [*jets, *tests])

    def diff(self, *along: Any) -> Solved:
        """A derivative, which is callable too."""
        return Solved(self._binding, self.stated.diff(*along))

    def __call__(self, points: Any = None, /, **coordinates: Any) -> Any:
        """Values at the points, with components on the last axes; NaN outside the domain."""
        if (points is None) == (not coordinates):
            raise ProblemError("give points either as one array or mapping, or as keywords")
        extent = self._extent
        given = read_points(coordinates or points, self._binding.frame, extent.axes)
        values = self._at(given.array, given.precision)
        if not self.has(nodes.NORMAL) and not np.isfinite(values).all():
            self._take_limits(values, given.array)
        return given.answer(values, self.shape)

    def _at(self, points: Host, precision: float = 0.0) -> Host:
        extent, dtype = self._extent, complex if self.has(nodes.COMPLEX) else float
        values = np.full((len(points), self.entries.size), np.nan, dtype)
        for start in range(0, len(values), _BLOCK_POINTS):
            block = points[start : start + _BLOCK_POINTS]
            inside = np.flatnonzero(extent.contains(block, precision))
            held = block[inside]
            normals = extent.normals(held) if self.has(nodes.NORMAL) else None
            inner = extent.inward(held, precision) if self._jets else None
            values[start + inside] = self.evaluate(held, normals, inner).T
        return values

    def _take_limits(self, values: Host, points: Host) -> None:
        """Where the expression's formula fails at a point, and not all around it."""
        if all(node.op == "jet" for node in self.nodes):
            return
        extent, index = self._extent, np.flatnonzero(~np.isfinite(values).all(axis=1))
        index = index[extent.contains(points[index])]
        with np.errstate(all="ignore"):
            for part in chunks(len(index), _BLOCK_POINTS // 1000):
                own = index[part]
                limits = limits_at(self._at, extent, points[own], self._binding.error)
                values[own] = np.where(
                    np.isfinite(values[own]) | np.isnan(limits), values[own], limits
                )

    def evaluate(
        self, points: Host, normals: Host | None = None, inner: Host | None = None
    ) -> Host:
        """The entries at points of the domain, as ``(entries, n)``.

        ``inner`` are the points moved just inside, and to the side of an interface that is meant.
        """
        inputs, extent = [], self._extent
        if self._jets:
            inner = extent.inward(points) if inner is None else inner
            if self._tests.outputs:
                # On an interface, the material and the field must come from the same side.
                inner = extent.aside(inner)
            jets = self._binding.functions.jets(self._jets, points, inner)
            inputs = [*jets, *self._tests(by_axis(inner, extent.has_time))]
        return stack(self._program(by_axis(points, extent.has_time), normals, inputs), len(points))


def known(functions: Functions, domain: Domain, symbol: Symbol) -> Symbol:
    """A solved symbol as data."""
    return Symbol(symbol.name, symbol.axes, values=Known(functions, domain, symbol))


@dataclass(frozen=True, eq=False)
class Known:
    """The values of a solved symbol, and NaN outside its domain."""

    functions: Functions
    domain: Domain
    symbol: Symbol

    @cached_property
    def landmarks(self) -> dict[int, Host]:
        """By axis, points that show all its features: a few in each cell."""
        extent, windows = self.domain.extent, self.functions.windows()
        cells = Boxes.of(windows)
        unit = lattice(max(_LEAST_LANDMARKS, _LANDMARKS // len(windows)), len(extent.axes))
        return by_axis(cells.parts(unit, unit).lower, extent.has_time)

    def __call__(self, coordinates: Mapping[int, Host], axes: Axes) -> Host:
        extent = self.domain.extent
        # A symbol on one factor of the domain is the same at any position along the other.
        anywhere = (
            extent.somewhere if len(self.symbol.axes) < len(extent.axes) else extent.box.lower
        )
        columns = [
            coordinates[axis]
            if axis in self.symbol.axes
            else np.broadcast_to(default, np.shape(next(iter(coordinates.values()))))
            for axis, default in zip(extent.axes, anywhere, strict=True)
        ]
        spread = np.broadcast_arrays(*columns)
        points = np.column_stack([np.ravel(column) for column in spread])
        values, inside = np.full(len(points), np.nan), extent.contains(points)
        held = points[inside]
        (values[inside],) = self.functions.jets([Jet(self.symbol, axes)], held, extent.inward(held))
        return values.reshape(spread[0].shape)
