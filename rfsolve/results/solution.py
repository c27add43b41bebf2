"""The answer to a problem."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rfsolve.arrays import Host, finite_number
from rfsolve.errors import ProblemError
from rfsolve.geometry.domains import Domain
from rfsolve.geometry.placement import Sample
from rfsolve.geometry.points import read_points
from rfsolve.geometry.regions import Extent, Region
from rfsolve.problem.items import require_no_normal
from rfsolve.problem.unknowns import Parameter, Unknown
from rfsolve.results.expansion import Functions
from rfsolve.results.integration import integrate
from rfsolve.symbolic import nodes
from rfsolve.symbolic.expression import Expr, as_expr
from rfsolve.symbolic.frame import Frame
from rfsolve.symbolic.nodes import Axes, Jet, Symbol
from rfsolve.symbolic.program import Program, by_axis, stack

# Points evaluated at once, which bounds the memory of an expression's intermediate values.
_BLOCK_POINTS = 1 << 17
# Integrals are taken to a tenth of the solution's error, within these bounds.
_INTEGRAL_TOLERANCES = 1e-12, 1e-8


@dataclass(frozen=True)
class Stats:
    """What a solution took."""

    cells: int
    unknowns: int
    steps: int
    seconds: float


class Solution:
    """The fields that solve a problem.

    Call it for the only field's values, or index it with any expression or a field's name.
    ``error_estimate`` is the estimated error of the worst field, as ``tol`` defines it.
    """

    def __init__(
        self,
        domain: Domain,
        unknowns: list[Unknown],
        functions: Functions,
        stats: Stats,
        error_estimate: float | None = None,
        has_cutoff: bool = False,
    ) -> None:
        self.domain, self.functions, self.stats = domain, functions, stats
        self.error_estimate, self._has_cutoff = error_estimate, has_cutoff
        self.unknowns = {unknown.name: unknown for unknown in unknowns}
        self._known = {
            symbol: Symbol(
                symbol.name, symbol.axes, values=_Known(functions, domain.extent, symbol)
            )
            for unknown in unknowns
            for symbol in unknown.symbols
        }

    def __repr__(self) -> str:
        error = "" if self.error_estimate is None else f", error {self.error_estimate:.1e}"
        stats = self.stats
        cost = f"{stats.unknowns} unknowns in {stats.cells} cells, {stats.seconds:.2g} s"
        return f"<Solution for {', '.join(self.unknowns)} on {self.domain}{error}; {cost}>"

    def __call__(self, points: Any = None, /, **coordinates: Any) -> Any:
        """The only field at an ``(n, d)`` array, a mapping or keywords; NaN outside the domain."""
        fields = [u for u in self.unknowns.values() if not isinstance(u, Parameter)]
        if len(fields) > 1:
            names = ", ".join(field.name for field in fields)
            raise ProblemError(f"say which of {names} is meant: solution[{fields[0].name!r}](...)")
        if self._has_cutoff:
            name = fields[0].name
            raise ProblemError(f"the problem has a cutoff: say solution[cutoff * {name}](...)")
        return self[fields[0]](points, **coordinates)

    def __getitem__(self, key: Any) -> Any:
        """An expression with the solution put in, which is callable and is data elsewhere."""
        expression = self._expression(key)
        solved = Solved(self, expression)
        if isinstance(expression, Parameter):
            return solved.evaluate(self.domain.extent.box.lower[None]).item()
        return solved

    def integrate(
        self, expression: Any, region: Region | Domain | None = None, t: Any = None
    ) -> Any:
        """The integral of an expression over space, or a region of it, at the time ``t``."""
        solved = Solved(self, self._expression(expression))
        part = self.domain.region(region).cut_at(solved.nodes)
        if any(patch.kind != "boundary" for patch in part.patches):
            require_no_normal(solved, part)
        if np.ndim(t):
            return np.array([self.integrate(expression, region, instant) for instant in t])
        windows = self.functions.windows()
        if self.domain.extent.has_time or t is not None:
            part, t = self._at_time(part, t)
            last = t >= self.domain.extent.box.upper[0]
            windows = [
                w
                for w in windows
                if w.lower[0] <= t and (t < w.upper[0] or (last and t == w.upper[0]))
            ]
            windows = [window.between(0, t, t) for window in windows]

        def integrand(sample: Sample) -> Host:
            return solved.evaluate(sample.points, sample.normals)

        tol = float(np.clip((self.error_estimate or 1.0) / 10, *_INTEGRAL_TOLERANCES))
        total = integrate(integrand, part, windows, tol).reshape(solved.shape)
        return total if solved.shape else total.item()

    def _at_time(self, region: Region, t: Any) -> tuple[Region, float]:
        extent, instants = self.domain.extent, {patch.instant for patch in region.patches}
        if extent.span is None:
            raise ProblemError(f"{self.domain} has no time, so integrate takes no t")
        if t is None and (len(instants) > 1 or (t := instants.pop()) is None):
            raise ProblemError("integrate is over space: say at which time, as in t=0.5")
        time, slack = finite_number(t, "t"), extent.time_slack
        present = [p for p in region.patches if p.instant is None or abs(p.instant - time) <= slack]
        if not present or not extent.span[0] - slack <= time <= extent.span[1] + slack:
            raise ProblemError(f"t = {time:g} is outside {region} of {self.domain}")
        lasting = Region(extent, (replace(p, instant=None) for p in present), str(region))
        return lasting, float(np.clip(time, *extent.span))

    def _expression(self, key: Any) -> Expr:
        if isinstance(key, str):
            if key not in self.unknowns:
                raise ProblemError(f"no unknown is named {key!r}, only {', '.join(self.unknowns)}")
            return self.unknowns[key]
        expression = as_expr(key)
        self.domain.extent.frame.join(expression.frame)
        if any(not node.axes <= set(self.domain.extent.axes) for node in expression.nodes):
            raise ProblemError(f"mixed domains: {key} uses a coordinate that {self.domain} lacks")
        return expression

    def as_data(self, expression: Expr) -> list[nodes.Node]:
        """An expression's graphs, with each unknown replaced by its solved function."""
        jets = nodes.unknown_jets(expression.nodes)
        if strangers := [j.payload.symbol for j in jets if j.payload.symbol not in self._known]:
            raise ProblemError(f"{strangers[0].name} is not an unknown of the problem solved")
        known = {j: nodes.jet(self._known[j.payload.symbol], j.payload.axes) for j in jets}
        return nodes.substitute(expression.nodes, known)


class Solved(Expr):
    """An expression of a solution: call it at points, or use it as data on any domain within."""

    def __init__(self, solution: Solution, expression: Expr) -> None:
        self._functions, self._extent = solution.functions, solution.domain.extent
        entries = np.array(solution.as_data(expression), dtype=object).reshape(expression.shape)
        frame = self._extent.frame
        super().__init__(entries, Frame(frame.names, time_name=frame.time_name))
        jets = nodes.unknown_jets(expression.nodes)
        self._jets, self._program = [j.payload for j in jets], Program(expression.nodes, jets)

    def __call__(self, points: Any = None, /, **coordinates: Any) -> Any:
        """Values at the points, with components on the last axes; NaN outside the domain."""
        if (points is None) == (not coordinates):
            raise ProblemError("give points either as one array or mapping, or as keywords")
        extent = self._extent
        given = read_points(coordinates or points, extent.frame, extent.axes)
        dtype = complex if self.has(nodes.COMPLEX) else float
        values = np.full((len(given.array), self.entries.size), np.nan, dtype)
        for start in range(0, len(values), _BLOCK_POINTS):
            block = given.array[start : start + _BLOCK_POINTS]
            inside = np.flatnonzero(extent.contains(block, given.precision))
            normals = extent.normals(block[inside]) if self.has(nodes.NORMAL) else None
            values[start + inside] = self.evaluate(block[inside], normals, given.precision).T
        return given.answer(values, self.shape)

    def evaluate(self, points: Host, normals: Host | None = None, precision: float = 0.0) -> Host:
        """The entries at points of the domain, as ``(entries, n)``."""
        jets: Any = ()
        if self._jets:
            jets = self._functions.jets(self._jets, points, self._extent.inward(points, precision))
        values = self._program(by_axis(points, self._extent.has_time), normals, jets)
        return stack(values, len(points))


@dataclass(frozen=True, eq=False)
class _Known:
    """A solved symbol as data."""

    functions: Functions
    extent: Extent
    symbol: Symbol

    def __call__(self, coordinates: Mapping[int, Host], axes: Axes) -> Host:
        extent = self.extent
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
        points = np.column_stack(np.broadcast_arrays(*columns))
        values, inside = np.full(len(points), np.nan), extent.contains(points)
        wanted = [Jet(self.symbol, axes)]
        values[inside] = self.functions.jets(wanted, points[inside], extent.inward(points[inside]))[
            0
        ]
        return values
