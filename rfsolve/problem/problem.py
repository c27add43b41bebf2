"""A problem: its items, checked and reduced to real scalar relations on one domain."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from rfsolve.errors import ProblemError
from rfsolve.geometry.domains import Domain
from rfsolve.geometry.placement import Quadrature
from rfsolve.geometry.regions import Patch, Region, face_mask
from rfsolve.problem.items import Energy, On, Periodic, require_equation, require_no_normal
from rfsolve.problem.rows import Relation
from rfsolve.problem.unknowns import Field, Unknown
from rfsolve.symbolic import nodes
from rfsolve.symbolic.expression import Equation, Expr, axis_of
from rfsolve.symbolic.nodes import TIME, ZERO, Symbol


class Problem:
    """Equations and conditions, in any order.

    A bare ``lhs == rhs`` holds in the interior. The other items come from ``rf.on``,
    ``rf.periodic`` and ``rf.minimize``; lists of items are unpacked.
    """

    def __init__(self, *items: Any) -> None:
        self.items = list(_flatten(items))
        expressions = [e for item in self.items for e in _expressions(item)]
        jets = nodes.unknown_jets(node for e in expressions for node in e.nodes)
        self.unknowns: list[Unknown] = list(dict.fromkeys(j.payload.symbol.owner for j in jets))
        self.symbols: list[Symbol] = [s for unknown in self.unknowns for s in unknown.symbols]
        self.domain = self._find_domain()
        for expression in expressions:
            _require_within(expression, self.domain)

        graphs = nodes.walk(node for expression in expressions for node in expression.nodes)
        self.has_cutoff = any(getattr(node.op, "__name__", "") == "cutoff" for node in graphs)
        """Whether a field may be only a factor of the function that the user wants."""

        declared = (c for i in self.items if isinstance(i, Periodic) for c in i.coordinates)
        self.periods = {axis_of(c): self._period(c) for c in declared}
        """The two ends of each periodic axis."""
        self.relations = [relation for item in self.items for relation in self._relations(item)]
        self.energies = [
            (item.density.nodes[0], self._region(item.region))
            for item in self.items
            if isinstance(item, Energy)
        ]

    def __repr__(self) -> str:
        unknowns = ", ".join(unknown.name for unknown in self.unknowns)
        return "\n  ".join([f"Problem for {unknowns} on {self.domain}", *map(repr, self.items)])

    def order(self, symbol: Symbol, axis: int) -> int:
        """The highest derivative of a symbol along an axis in the interior equations."""
        jets = (j.payload for r in self.relations if r.is_interior for j in r.jets)
        return max((j.axes.count(axis) for j in jets if j.symbol == symbol), default=0)

    def _find_domain(self) -> Domain:
        names = [unknown.name for unknown in self.unknowns]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ProblemError(f"two different unknowns are named {repeated[0]!r}")
        fields = [unknown for unknown in self.unknowns if isinstance(unknown, Field)]
        if not fields:
            raise ProblemError("a Problem needs an equation for an rf.Field")
        domain = max((field.domain for field in fields), key=lambda d: len(d.extent.axes))
        for field in fields:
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
            yield from _split(item, self.domain.interior, str(item))
        elif isinstance(item, On):
            region = self._region(item.region)
            for equation in item.equations:
                yield from _split(equation, region, f"{equation} on {item.region}")


def _flatten(items: Any) -> Iterator[Any]:
    for item in items:
        if isinstance(item, list | tuple):
            yield from _flatten(item)
        else:
            if not isinstance(item, On | Periodic | Energy):
                require_equation(item)
            yield item


def _expressions(item: Equation | On | Periodic | Energy) -> list[Expr]:
    if isinstance(item, On):
        return [equation.residual for equation in item.equations]
    if isinstance(item, Periodic):
        return list(item.coordinates)
    return [item.density if isinstance(item, Energy) else item.residual]


def _require_within(expression: Expr, domain: Domain) -> None:
    domain.extent.frame.join(expression.frame)
    if any(not node.axes <= set(domain.extent.axes) for node in expression.nodes):
        raise ProblemError(f"mixed domains: {expression} uses a coordinate that {domain} lacks")


def _split(equation: Equation, region: Region, label: str) -> Iterator[Relation]:
    """The real and imaginary part of each component, but for those that say 0 == 0."""
    entries = equation.residual.nodes
    for residual in dict.fromkeys(nodes.call(p, e) for e in entries for p in (np.real, np.imag)):
        if residual is ZERO:
            continue
        relation = Relation(region, residual, label)
        if all(factor is ZERO for factor in relation.factors):
            advice = ": use dtype=complex" if equation.residual.has(nodes.COMPLEX) else ""
            raise ProblemError(f"a part of {label} has no unknown that could satisfy it{advice}")
        yield relation
