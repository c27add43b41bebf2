"""The answer to a problem."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from rfsolve.arrays import EPSILON, Host, finite_number, measured_against
from rfsolve.errors import ProblemError
from rfsolve.geometry.domains import Domain
from rfsolve.geometry.integration import gauss_nodes
from rfsolve.geometry.placement import Sample
from rfsolve.geometry.regions import Region
from rfsolve.problem.integrals import at_instant
from rfsolve.problem.items import require_no_normal
from rfsolve.problem.quadrature import integral_of
from rfsolve.problem.unknowns import Parameter, Unknown
from rfsolve.results.expansion import Functions, Sum
from rfsolve.results.solved import Binding, Solved
from rfsolve.symbolic import nodes
from rfsolve.symbolic.expression import Expr, as_expr

if TYPE_CHECKING:
    from pathlib import Path

    from rfsolve.files import PathLike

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
    formulation: str = "least squares"
    """Or "weak form", or "Fourier"."""


class Solution:
    """The fields that solve a problem.

    Call it for the only field's values, or index it with any expression or a field's name.
    ``error_estimate`` is the estimated error of the worst field, as ``tol`` defines it.
    """

    _binder = Binding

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
        self.error_estimate, self.has_cutoff = error_estimate, has_cutoff
        self.unknowns = {unknown.name: unknown for unknown in unknowns}
        self._binding = self._binder(
            domain, unknowns, functions, np.inf if error_estimate is None else error_estimate
        )

    def __repr__(self) -> str:
        error = "" if self.error_estimate is None else f", error {self.error_estimate:.1e}"
        error = ", unchecked" if self.error_estimate == np.inf else error
        stats, unknowns = self.stats, ", ".join(map(self._summary, self.unknowns.values()))
        cells = f"{stats.cells} cell{'s' * (stats.cells != 1)}"
        cost = f"{stats.unknowns} unknowns in {cells}, {stats.seconds:.3g} s"
        return f"<Solution for {unknowns} on {self.domain}{error}; {cost}>"

    def _summary(self, unknown: Unknown) -> str:
        if not isinstance(unknown, Parameter):
            return unknown.name
        spread = self.standard_errors.get(unknown.name)
        return f"{unknown} = {self[unknown]:.8g}" + ("" if spread is None else f" ± {spread:.2g}")

    @property
    def fields(self) -> list[Unknown]:
        """The unknown functions. Under a cutoff they are only factors of the answer: it raises."""
        fields = [u for u in self.unknowns.values() if not isinstance(u, Parameter)]
        if self.has_cutoff:
            name = fields[0].name
            raise ProblemError(
                f"the problem has a cutoff: name the product, as in solution[cutoff * {name}](...)"
            )
        return fields

    def __call__(self, points: Any = None, /, **coordinates: Any) -> Any:
        """The only field at an ``(n, d)`` array, a mapping or keywords; NaN outside the domain."""
        field, *others = fields = self.fields
        if others:
            names = ", ".join(field.name for field in fields)
            raise ProblemError(f"say which of {names} is meant: solution[{field.name!r}](...)")
        return self.solved(field)(points, **coordinates)

    def solved(self, expression: Any) -> Solved:
        """An expression, or the unknown of a name, with the solution put in."""
        return Solved(self._binding, self._expression(expression))

    def perturbed(self, expression: Any) -> Solved:
        """An expression of the solution plus its estimated error."""
        if not self.errors:
            raise ProblemError(
                "this solution has no error estimate for expressions: only those that rf.solve "
                "returns do, not trained ones or the best one of a failure"
            )
        binding = replace(self._binding, functions=Sum([self.functions, *self.errors]))
        return Solved(binding, self._expression(expression))

    def __getitem__(self, key: Any) -> Any:
        """An expression with the solution put in, which is callable and is data elsewhere."""
        expression = self._expression(key)
        solved = self.solved(expression)
        if isinstance(expression, Parameter):
            return solved.evaluate(self.domain.extent.box.lower[None]).item()
        return solved

    def integrate(
        self, expression: Any, region: Region | Domain | None = None, t: Any = None
    ) -> Any:
        """The integral of an expression over space, or a region of it, at the time ``t``."""
        solved = self.solved(expression)
        part = self._binding.region(region).cut_at(solved.nodes)
        if any(patch.kind != "boundary" for patch in part.patches):
            require_no_normal(solved, part)
        if np.ndim(t):
            return np.array([self.integrate(expression, region, instant) for instant in t])
        pieces = self._binding.pieces
        if self.domain.extent.has_time or t is not None:
            part, t = self._at_time(part, t)
            part, windows = at_instant(part, pieces.windows, t)
            pieces = pieces._replace(windows=windows)

        def integrand(sample: Sample) -> Host:
            inner = sample.points if is_inside else None
            return solved.evaluate(sample.points, sample.normals, inner)

        is_inside = all(patch.kind == "interior" for patch in part.patches)
        total = integral_of(integrand, solved.nodes, part, pieces, self._binding.accuracy)
        return total.reshape(solved.shape) if solved.shape else total.item()

    def error_of(self, expression: Any, region: Region | Domain | None = None) -> float:
        """The estimated error of any expression, as ``tol`` defines it.

        It is taken over a region: by default the interior, or for an expression with a normal the
        boundary. For a number, such as ``rf.integral(flux, face)``, it is the relative error.
        """
        other, extent = self.perturbed(expression), self.domain.extent
        by_default = self.domain.boundary if other.has(nodes.NORMAL) else self.domain.interior
        part = self._binding.region(by_default if region is None else region)
        sample = gauss_nodes(part, self.functions.windows(), _NORM_NODES.get(len(extent.axes), 6))
        values, others = (
            e.evaluate(sample.points, sample.normals) for e in (self.solved(expression), other)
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
        self._binding.own(unknown.symbols[0])
        if unknown.name not in self.standard_errors:
            raise ProblemError(
                f"{unknown} has no standard error: that needs rf.observe, with its noise given or "
                "with more observations than unknowns; error_of gives the solver's own error"
            )
        return self.standard_errors[unknown.name]

    # Pictures and files sit above solutions, and load on first use.

    def plot(
        self, e: Any = None, *, ax: Any = None, style: Mapping[str, Any] | None = None, **at: Any
    ) -> Any:
        """Draw the fields, or an expression, with Matplotlib, and return the figure.

        Keywords fix coordinates, as in ``t=[0, 0.5, 1], z=0``. One free coordinate gives curves,
        and two a map. With more, time gives four snapshots and space is sliced in the middle.
        ``ax`` is the Axes, or one for each panel; ``style`` goes to ``plot`` or ``tripcolor``.
        """
        from rfsolve.viewing import fields, quantities

        return fields.Picture(self, quantities.values_of(self, e), at, ax, style).draw()

    def plot_cells(self, e: Any = None, *, ax: Any = None, **at: Any) -> Any:
        """As ``plot``, with the outlines of the cells that the solver chose."""
        from rfsolve.viewing import fields, quantities

        return fields.Picture(self, quantities.values_of(self, e), at, ax, cells=True).draw()

    def plot_error(self, e: Any = None, *, ax: Any = None, **at: Any) -> Any:
        """As ``plot_cells``, for the size of the estimated error, in the quantity's own units."""
        from rfsolve.viewing import fields, quantities

        return fields.Picture(self, quantities.errors_of(self, e), at, ax, cells=True).draw()

    def export(
        self, path: PathLike, e: Any = None, *, resolution: int | None = None, **at: Any
    ) -> Path:
        """Write the fields, or ``{name: expression}``, for ParaView; return the file to open.

        ``u.vtu`` gets cells that fit the boundary, ``resolution`` or more along each axis. In a
        time domain it holds the last of the instants ``t`` (21 by default), and ``u.pvd`` lists
        the series. Other keywords fix coordinates, as in ``plot``.
        """
        from rfsolve.viewing.export import export

        return export(self, path, e, resolution, at)

    def save(self, path: PathLike) -> None:
        """Write one file of plain arrays and JSON for ``rf.load``, whole or not at all."""
        from rfsolve.storage.solutions import save

        save(self, path)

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
        self._binding.frame.join(expression.frame)
        if any(not node.axes <= set(self.domain.extent.axes) for node in expression.nodes):
            raise ProblemError(f"mixed domains: {key} uses a coordinate that {self.domain} lacks")
        return self._binding.as_stated(expression)
