"""Integrals over space as terms of an expression."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rfsolve.arrays import Host
from rfsolve.errors import ProblemError, named
from rfsolve.geometry.domains import Domain
from rfsolve.geometry.integration import Accuracy
from rfsolve.geometry.partition import Window
from rfsolve.geometry.placement import Sample
from rfsolve.geometry.regions import Region
from rfsolve.problem.quadrature import Pieces, integral_of
from rfsolve.problem.unknowns import Field
from rfsolve.symbolic import nodes
from rfsolve.symbolic.derivatives import differentiate
from rfsolve.symbolic.expression import Expr, as_expr
from rfsolve.symbolic.nodes import NONLOCAL, NORMAL, TIME, ZERO, Axes, Node, Symbol
from rfsolve.symbolic.program import Program, by_axis, stack

EXACTLY = Accuracy(1e-13, 1e-9, 1e-7)
"""For integrals of data."""


@dataclass(frozen=True)
class Integral:
    """The owner of a symbol that stands for the integral of a real density."""

    density: Node
    region: Region | Domain | None
    is_nonlocal = True

    def region_in(self, domain: Domain) -> Region:
        """Where it runs, once the domain is known."""
        region = domain.region(self.region)
        if self.density.traits & NORMAL and any(p.kind != "boundary" for p in region.patches):
            raise ProblemError(
                f"the normal, and so rf.dn, exists only on the boundary, not on {region}"
            )
        return region


def integral(expression: Any, region: Region | Domain | None = None) -> Expr:
    """The integral over space, or over a region of it: in a time domain, a function of time."""
    e = as_expr(expression)
    if not isinstance(region, Region | Domain | None):
        raise ProblemError(f"rf.integral takes a region or a shape second, not {named(region)}")
    frame = e.frame if region is None else e.frame.join(region.extent.frame)
    if not frame.names:
        raise ProblemError(f"rf.integral is over space, and {e} has none: give it a region")
    patches = region.patches if isinstance(region, Region) else ()
    instants = {patch.instant for patch in patches}
    if len(instants) > 1 or any(TIME in p.mask.axes or p.points is not None for p in patches):
        raise ProblemError(f"rf.integral takes a fixed part of space, which {region} is not")

    def of_part(density: Node) -> Node:
        if density is ZERO:
            return ZERO
        name = f"integral({Expr(density, frame)}{'' if region is None else f', {region}'})"
        axes = (TIME,) if TIME in density.axes and instants <= {None} else ()
        return nodes.jet(Symbol(name, axes, Integral(density, region)))

    entries = [
        of_part(nodes.call(np.real, entry)) + 1j * of_part(nodes.call(np.imag, entry))
        for entry in e.nodes
    ]
    return Expr(np.array(entries, dtype=object).reshape(e.shape), frame)


def integral_jets(roots: Iterable[Node]) -> list[Node]:
    """The integrals, and their rates of change, that stand directly in some graphs."""
    jets = nodes.unknown_jets(root for root in roots if root.traits & NONLOCAL)
    return [jet for jet in jets if isinstance(jet.payload.symbol.owner, Integral)]


def unknowns_in(roots: Iterable[Node]) -> list[Any]:
    """The Fields and Parameters in some graphs, those under integrals included."""
    found: list[Any] = []
    for jet in nodes.unknown_jets(roots):
        owner = jet.payload.symbol.owner
        found += unknowns_in([owner.density]) if isinstance(owner, Integral) else [owner]
    return list(dict.fromkeys(found))


def widest_domain(unknowns: Iterable[Any]) -> Domain | None:
    """The domain with the most axes among those of some unknowns."""
    domains = (unknown.domain for unknown in unknowns if isinstance(unknown, Field))
    return max(domains, key=lambda domain: len(domain.extent.axes), default=None)


def known_integral(
    symbol: Symbol, density: Node, region: Region, pieces: Pieces, accuracy: Accuracy = EXACTLY
) -> Symbol:
    """An integral's symbol as data, given a density with no unknown and where that is smooth."""
    values = IntegralValues(density, region.cut_at([density]), pieces, accuracy)
    return Symbol(symbol.name, symbol.axes, values=values)


@dataclass(frozen=True, eq=False)
class IntegralValues:
    """Integrates data at each time that is asked for."""

    density: Node
    region: Region
    pieces: Pieces
    accuracy: Accuracy = EXACTLY

    def __call__(self, coordinates: Mapping[int, Host], axes: Axes) -> Any:
        density, span = self.density, self.region.extent.span
        for axis in axes:
            (density,) = differentiate([density], axis)
        program, instant = Program([density]), self.region.patches[0].instant
        if span is None or instant is not None or TIME not in self.density.axes:
            return self._at(program, span and (span[0] if instant is None else instant))
        times, where = np.unique(coordinates[TIME], return_inverse=True)
        return np.array([self._at(program, time) for time in times.tolist()])[where]

    def _at(self, program: Program, time: Any) -> float:
        def integrand(sample: Sample) -> Host:
            values = program(by_axis(sample.points, time is not None), sample.normals)
            return stack(values, len(sample.points))

        region, windows = self.region, list(self.pieces.windows)
        if time is not None:
            region, windows = at_instant(region, windows, time)
        pieces = self.pieces._replace(windows=windows)
        return float(integral_of(integrand, program.outputs, region, pieces, self.accuracy)[0])


def at_instant(
    region: Region, windows: Iterable[Window], time: float
) -> tuple[Region, list[Window]]:
    """A region and the windows that cover it, as slices at one time."""
    last = time >= region.extent.box.upper[0]
    present = (
        w for w in windows if w.lower[0] <= time < w.upper[0] or (last and time == w.upper[0])
    )
    lasting = Region(region.extent, (replace(p, instant=None) for p in region.patches), str(region))
    return lasting, [window.between(0, time, time) for window in present]
