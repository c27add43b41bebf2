"""The answer to a problem."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rfsolve.arrays import EPSILON, Host, finite_number, measured_against
from rfsolve.errors import ProblemError
from rfsolve.geometry.domains import Domain
from rfsolve.geometry.integration import integrate
from rfsolve.geometry.placement import Quadrature, Sample, concatenate
from rfsolve.geometry.points import read_points
from rfsolve.geometry.regions import Extent, Region
from rfsolve.problem.integrals import at_instant, integral_jets, known_integral
from rfsolve.problem.items import require_no_normal
from rfsolve.problem.unknowns import Parameter, Unknown
from rfsolve.results.expansion import Functions, Sum
from rfsolve.symbolic import nodes
from rfsolve.symbolic.expression import Expr, as_expr
from rfsolve.symbolic.frame import Frame
from rfsolve.symbolic.nodes import Axes, Jet, Symbol
from rfsolve.symbolic.program import Program, by_axis, stack

# Points evaluated at once, which bounds the memory of an expression's intermediate values.
_BLOCK_POINTS = 1 << 17
# Integrals are taken to a tenth of the solution's error, within these bounds.
_INTEGRAL_TOLERANCES = 1e-12, 1e-8
# Gauss nodes along each axis of a cell for the norm of an error, by the number of axes.
_NORM_NODES = {1: 40, 2: 16, 3: 8}
# What varies by less than so many times its error is constant, like a flux through a wall.
_DISTINCT = 3.0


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
        errors: Sequence[Functions] = (),
        standard_errors: Mapping[str, float] | None = None,
    ) -> None:
        self.errors = tuple(errors)
        """Functions whose sum is the estimated error."""
        self.standard_errors = dict(standard_errors or {})
        """For each Parameter that observations were fitted with, by name."""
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
            part, windows = at_instant(part, windows, t)

        def integrand(sample: Sample) -> Host:
            return solved.evaluate(sample.points, sample.normals)

        total = integrate(integrand, part, windows, self._integral_tolerance).reshape(solved.shape)
        return total if solved.shape else total.item()

    @property
    def _integral_tolerance(self) -> float:
        return float(np.clip((self.error_estimate or 1.0) / 10, *_INTEGRAL_TOLERANCES))

    def error_of(self, expression: Any, region: Region | Domain | None = None) -> float:
        """The estimated error of any expression, as ``tol`` defines it.

        It is taken over a region: by default the interior, or for an expression with a normal the
        boundary. For a number, such as ``rf.integral(flux, face)``, it is the relative error.
        """
        if not self.errors:
            raise ProblemError("this solution has no error estimate: only rf.solve's answers do")
        e, extent = self._expression(expression), self.domain.extent
        by_default = self.domain.boundary if e.has(nodes.NORMAL) else self.domain.interior
        part = self.domain.region(by_default if region is None else region)
        rule = Quadrature(_NORM_NODES.get(len(extent.axes), 6))
        samples = [part.nodes(rule, window) for window in self.functions.windows()]
        sample = concatenate(samples, len(extent.axes))
        shifted = Sum([self.functions, *self.errors])
        other = Solution(self.domain, [*self.unknowns.values()], shifted, self.stats, EPSILON)
        values, others = (
            Solved(s, e).evaluate(sample.points, sample.normals) for s in (self, other)
        )
        shares = sample.weights / sample.weights.sum()

        def norm(entries: Host) -> Host:
            return np.asarray(np.sqrt((np.abs(entries) ** 2 * shares).sum()))

        mean = (values * shares).sum(axis=1, keepdims=True)
        error, deviation = norm(others - values) + EPSILON * norm(values), norm(values - mean)
        size = measured_against(deviation * (deviation > _DISTINCT * error), norm(values))
        return float(error / size) if size else 0.0

    def stderr(self, parameter: Any) -> float:
        """The standard error of a Parameter that was fitted to observations."""
        unknown = self._expression(parameter)
        if not isinstance(unknown, Parameter):
            raise ProblemError(f"stderr takes a Parameter or its name, not {unknown}")
        self.as_data(unknown)
        if unknown.name not in self.standard_errors:
            raise ProblemError(
                f"{unknown} has no standard error: that needs rf.observe, with its noise given or "
                "with more observations than unknowns; error_of gives the solver's own error"
            )
        return self.standard_errors[unknown.name]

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
        return Region(extent, present, str(region)), float(np.clip(time, *extent.span))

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
        expression = self.with_integrals(expression)
        jets = nodes.unknown_jets(expression.nodes)
        if strangers := [j.payload.symbol for j in jets if j.payload.symbol not in self._known]:
            raise ProblemError(f"{strangers[0].name} is not an unknown of the problem solved")
        known = {j: nodes.jet(self._known[j.payload.symbol], j.payload.axes) for j in jets}
        return nodes.substitute(expression.nodes, known)

    def with_integrals(self, expression: Expr) -> Expr:
        """An expression with each ``rf.integral`` in it as data."""
        known = {}
        for jet in integral_jets(expression.nodes):
            symbol, axes = jet.payload
            (density,) = self.as_data(Expr(symbol.owner.density))
            region, windows = symbol.owner.region_in(self.domain), self.functions.windows()
            data = known_integral(symbol, density, region, windows, self._integral_tolerance)
            known[jet] = nodes.jet(data, axes)
        if not known:
            return expression
        entries = np.array(nodes.substitute(expression.nodes, known), dtype=object)
        return Expr(entries.reshape(expression.shape), expression.frame)


class Solved(Expr):
    """An expression of a solution: call it at points, or use it as data on any domain within."""

    def __init__(self, solution: Solution, expression: Expr) -> None:
        self._functions, self._extent = solution.functions, solution.domain.extent
        expression = solution.with_integrals(expression)
        entries = np.array(solution.as_data(expression), dtype=object).reshape(expression.shape)
        frame = self._extent.frame
        super().__init__(entries, Frame(frame.names, time_name=frame.time_name))
        jets = nodes.unknown_jets(expression.nodes)
        tests = nodes.fixed_tests(expression.nodes) if jets else []
        self._jets, self._tests = [j.payload for j in jets], Program(tests)
        self._program = Program(expression.nodes, [*jets, *tests])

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
        inputs, extent = [], self._extent
        if self._jets:
            inner = extent.inward(points, precision)
            if self._tests.outputs:
                # On an interface, the material and the field must come from the same side.
                inner = extent.aside(inner)
            jets = self._functions.jets(self._jets, points, inner)
            inputs = [*jets, *self._tests(by_axis(inner, extent.has_time))]
        return stack(self._program(by_axis(points, extent.has_time), normals, inputs), len(points))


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
