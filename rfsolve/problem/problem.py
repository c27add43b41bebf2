"""A problem: its items, checked and reduced to real scalar relations on one domain."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from rfsolve import limits
from rfsolve.arrays import Host
from rfsolve.errors import ProblemError
from rfsolve.geometry.domains import Domain
from rfsolve.geometry.placement import Quadrature
from rfsolve.geometry.regions import Patch, Region, face_mask
from rfsolve.problem.integrals import (
    Integral,
    IntegralValues,
    integral_jets,
    known_integral,
    unknowns_in,
    widest_domain,
)
from rfsolve.problem.items import Energy, On, Periodic, require_equation, require_no_normal
from rfsolve.problem.observations import Measurement, Observation, square_roots
from rfsolve.problem.quadrature import Pieces
from rfsolve.problem.rows import Relation
from rfsolve.problem.typesetting import typeset
from rfsolve.problem.unknowns import Field, Mean, Unknown
from rfsolve.symbolic import nodes
from rfsolve.symbolic.derivatives import differentiate
from rfsolve.symbolic.expression import Equation, Expr, axis_of
from rfsolve.symbolic.latex import Typeset
from rfsolve.symbolic.nodes import ONE, TIME, ZERO, Node, Symbol

_NOT_PLAIN = nodes.GRADIENT | nodes.PIECEWISE | nodes.NONLOCAL


class Problem(Typeset):
    """Equations and conditions, in any order.

    A bare ``lhs == rhs`` holds in the interior. The other items come from ``rf.on``,
    ``rf.periodic``, ``rf.minimize`` and ``rf.observe``; lists of items are unpacked.
    """

    def __init__(self, *items: Any) -> None:
        self.items = list(_flatten(items))
        expressions = [e for item in self.items for e in _expressions(item)]
        graphs = nodes.walk(node for expression in expressions for node in expression.nodes)
        self.unknowns: list[Unknown] = unknowns_in(node for node in graphs if not node.args)
        """Those stated, then the auxiliary ones."""
        limits.COMPONENTS.require(len(self.symbols))
        self.domain = self._find_domain()
        for expression in expressions:
            _require_within(expression, self.domain)

        operations = {node.op for node in graphs}
        self.has_cutoff = any(getattr(op, "__name__", "") == "cutoff" for op in operations)
        """Whether a field may be only a factor of the function that the user wants."""

        declared = (c for i in self.items if isinstance(i, Periodic) for c in i.coordinates)
        self.periods = {axis_of(c): self._period(c) for c in declared}
        """The two ends of each periodic axis."""
        self.totals: list[Relation] = []
        """Relations that hold only when integrated over space; each defines a Mean."""
        self._integrals: dict[Integral, tuple[float, Symbol]] = {}
        self.relations = [relation for item in self.items for relation in self._relations(item)]
        self.energies = [
            (self._localised(item.density.nodes[0]), self._region(item.region))
            for item in self.items
            if isinstance(item, Energy)
        ]
        self.measurements = [
            Measurement(self.domain.extent, item, self._localised(quantity), values, noise)
            for item in self.items
            if isinstance(item, Observation)
            for quantity, values, noise in item.parts()
        ]
        self.penalties = [
            Relation(region, root, "a regulariser")
            for density, region in self.energies * bool(self.measurements)
            for root in square_roots(2 * density)
        ]
        """Beside measurements, the energy as half the integral of a sum of squares."""

    @property
    def symbols(self) -> list[Symbol]:
        """The real scalar functions that are solved for."""
        return [symbol for unknown in self.unknowns for symbol in unknown.symbols]

    @property
    def stated_unknowns(self) -> list[Unknown]:
        """The Fields and Parameters."""
        return [unknown for unknown in self.unknowns if not unknown.is_auxiliary]

    def __repr__(self) -> str:
        unknowns = ", ".join(unknown.name for unknown in self.stated_unknowns)
        return "\n  ".join([f"Problem for {unknowns} on {self.domain}", *map(repr, self.items)])

    def latex(self) -> str:
        """The statements as LaTeX, without delimiters."""
        return typeset(self.items, self.domain)

    def plot(self, ax: Any = None) -> Any:
        """Draw the domain and where each condition holds with Matplotlib; return the figure."""
        from rfsolve.viewing.conditions import plot_problem

        return plot_problem(self, ax)

    def with_relations(self, more: Iterable[Relation]) -> Problem:
        """The same problem, with some more relations."""
        extended = copy.copy(self)
        extended.relations = [*self.relations, *more]
        return extended

    @cached_property
    def dependences(self) -> Host:
        """Whether the unknown of each row may depend on that of each column."""
        # It needs scipy.sparse, which is slow to import.
        from rfsolve.problem.dependence import dependences

        relations = [*self.relations, *self.totals, *self.measurements, *self.penalties]
        return dependences(self.unknowns, relations)

    def order(self, symbol: Symbol, axis: int) -> int:
        """The highest derivative of a symbol along an axis in the interior equations."""
        equations = (r for r in [*self.relations, *self.penalties] if r.is_interior)
        jets = (j.payload for r in equations for j in r.jets)
        return max((j.axes.count(axis) for j in jets if j.symbol == symbol), default=0)

    def _find_domain(self) -> Domain:
        names = [unknown.name for unknown in self.unknowns]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ProblemError(f"two different unknowns are named {repeated[0]!r}")
        if (domain := widest_domain(self.unknowns)) is None:
            raise ProblemError("a Problem needs an equation for an rf.Field")
        for field in (unknown for unknown in self.unknowns if isinstance(unknown, Field)):
            own, whole = field.domain.extent, domain.extent
            if own.solid not in (None, whole.solid) or own.frame.clock not in (
                None,
                whole.frame.clock,
            ):
                raise ProblemError(f"mixed domains: {field} is on {field.domain}, not on {domain}")
        return domain

    def _period(self, coordinate: Expr) -> tuple[float, float]:
        axis, extent = axis_of(coordinate), self.domain.extent
        column = extent.axes.index(axis)
        if axis == TIME:
            return float(extent.box.lower[0]), float(extent.box.upper[0])
        section = self.domain.interior.patches[0].section(extent.box)
        start, stop = section.stretches(axis).ravel()[[0, -1]].tolist()
        for here, there in ((start, stop), (stop, start)):
            try:
                points = (
                    self.domain.face(**{str(self.domain.coords[column]): here})
                    .nodes(Quadrature(8))
                    .points
                )
                points[:, column] = there
            except ProblemError:
                points = np.full((1, len(extent.axes)), np.nan)
            if not extent.contains(points).all():
                raise ProblemError(
                    f"{self.domain} cannot be periodic in {coordinate}: it needs matching flat "
                    f"faces at {coordinate} = {start:g} and {stop:g}"
                )
        return start, stop

    def open_boundary(self) -> list[Patch]:
        """The boundary less the periodic faces."""
        return self._without_seams(self.domain.boundary)

    def names_a_seam(self, region: Region) -> bool:
        """Whether it has a periodic face."""
        solid, planes = self.domain.extent.solid, (p.plane for p in region.patches if p.plane)
        gaps = (
            abs(position - end) for axis, position in planes for end in self.periods.get(axis, ())
        )
        return solid is not None and any(gap <= solid.slack for gap in gaps)

    def _without_seams(self, region: Region) -> list[Patch]:
        seam, solid = ZERO, self.domain.extent.solid
        for axis, ends in self.periods.items():
            if solid and axis != TIME:
                seam |= face_mask(solid, axis, ends[0]) | face_mask(solid, axis, ends[1])
        return [
            replace(p, mask=p.mask & ~seam) if p.kind == "boundary" and not p.plane else p
            for p in region.patches
        ]

    def _region(self, part: Region | Domain | None) -> Region:
        """A region of the domain, less the periodic faces unless it names them."""
        region = self.domain.region(part)
        if not self.periods or all(patch.kind != "boundary" for patch in region.patches):
            return region
        label = f"{region} less the periodic faces"
        return Region.nonempty(region.extent, self._without_seams(region), label)

    def _relations(self, item: Any) -> Iterator[Relation]:
        if isinstance(item, Equation):
            require_no_normal(item.residual, "the interior")
            yield from self._split(item, self.domain.interior, str(item))
        elif isinstance(item, On):
            region = self._region(item.region)
            for equation in item.equations:
                yield from self._split(equation, region, f"{equation} on {item.region}")

    def _split(self, equation: Equation, region: Region, label: str) -> Iterator[Relation]:
        """The real and imaginary part of each component, but for those that say 0 == 0."""
        entries = map(self._localised, equation.residual.nodes)
        parts = (nodes.call(part, entry) for entry in entries for part in (np.real, np.imag))
        for residual in dict.fromkeys(parts):
            if residual is ZERO:
                continue
            relation = Relation(region, residual, label)
            if not relation.has_slope:
                advice = ": use dtype=complex" if equation.residual.has(nodes.COMPLEX) else ""
                raise ProblemError(
                    f"a part of {label} has no unknown that could satisfy it{advice}"
                )
            yield relation

    def _localised(self, graph: Node) -> Node:
        """A graph with each integral as data, or as a multiple of an unknown mean."""
        local = {}
        for jet in integral_jets([graph]):
            symbol, axes = jet.payload
            if self.periods and not axes and (spread := self._off_the_seam(symbol)):
                local[jet] = spread
                continue
            if symbol.owner not in self._integrals:
                self._integrals[symbol.owner] = self._stand_in(symbol)
            factor, stand_in = self._integrals[symbol.owner]
            local[jet] = factor * nodes.jet(stand_in, axes)
        return nodes.substitute([graph], local)[0] if local else graph

    def _off_the_seam(self, symbol: Symbol) -> Node | None:
        """An integral of values over a periodic face, as those over the domain and its walls.

        Cells have no boundary there. Gauss's theorem moves it, with a ramp across the period.
        """
        region, density = symbol.owner.region_in(self.domain), symbol.owner.density
        solid, (patch, *others) = self.domain.extent.solid, region.patches
        is_plain = density.traits & nodes.UNKNOWN and not density.traits & _NOT_PLAIN
        # Beside an energy it would be a load, whose jump in the flux least squares cannot make.
        has_energy = any(isinstance(item, Energy) for item in self.items)
        if others or not is_plain or has_energy or not self.names_a_seam(region):
            return None
        assert solid is not None and patch.plane is not None
        (axis, position), d = patch.plane, solid.dimension
        if patch.mask is not face_mask(solid, axis, position):
            return None
        x, (start, stop) = nodes.coordinate(axis), self.periods[axis]
        side = 1.0 if stop - position < position - start else -1.0
        fixed = {nodes.normal(k, d): nodes.constant(side * (k == axis)) for k in range(d)}
        (local,) = nodes.substitute([density], fixed | {x: nodes.constant(position)})
        ramped = local * (x - start) / (stop - start)
        parts = [(nodes.expanded(differentiate([ramped], axis)[0]), self.domain.interior)]
        if not all(wall.is_empty() for wall in self.open_boundary()):
            parts.append((-ramped * nodes.normal(axis, d), self.domain.boundary))
        integrals = (Symbol(symbol.name, symbol.axes, Integral(*part)) for part in parts)
        return self._localised(sum(map(nodes.jet, integrals), ZERO))

    def integrated(self, density: Node, region: Region, name: str) -> Node:
        """The integral of a density over a fixed region, with whatever unknown that takes."""
        if density is ZERO:
            return ZERO
        factor, stand_in = self._stand_in(Symbol(name, (), Integral(density, region)))
        return factor * nodes.jet(stand_in)

    def _stand_in(self, symbol: Symbol) -> tuple[float, Symbol]:
        density, extent = self._localised(symbol.owner.density), self.domain.extent
        region = self._region(symbol.owner.region_in(self.domain))
        if not density.traits & nodes.UNKNOWN:
            return 1.0, known_integral(symbol, density, region, Pieces([extent.box]))
        mean = Mean(symbol.name, symbol.axes)
        self.unknowns.append(mean)
        self.totals.append(Relation(region, density - mean.nodes[0], symbol.name))
        return IntegralValues(ONE, region, Pieces([extent.box]))({}, ()), mean.symbols[0]


def _flatten(items: Any) -> Iterator[Any]:
    for item in items:
        if isinstance(item, list | tuple):
            yield from _flatten(item)
        else:
            if not isinstance(item, On | Periodic | Energy | Observation):
                require_equation(item)
            yield item


def _expressions(item: Equation | On | Periodic | Energy | Observation) -> list[Expr]:
    if isinstance(item, On):
        return [equation.residual for equation in item.equations]
    if isinstance(item, Periodic):
        return list(item.coordinates)
    if isinstance(item, Observation):
        return [item.expression]
    return [item.density if isinstance(item, Energy) else item.residual]


def _require_within(expression: Expr, domain: Domain) -> None:
    domain.extent.frame.join(expression.frame)
    if any(not node.axes <= set(domain.extent.axes) for node in expression.nodes):
        raise ProblemError(f"mixed domains: {expression} uses a coordinate that {domain} lacks")
