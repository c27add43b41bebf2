"""Domains: what users state problems on, and the regions that each offers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from rfsolve.arrays import Host, finite_number
from rfsolve.backend import to_host
from rfsolve.errors import ProblemError, named
from rfsolve.geometry.extents import Extent
from rfsolve.geometry.points import read_points
from rfsolve.geometry.regions import Patch, Region, face_mask
from rfsolve.geometry.solids import THINNEST, Difference, Intersection, Membership, Solid, Union
from rfsolve.symbolic import nodes
from rfsolve.symbolic.expression import Condition, Expr
from rfsolve.symbolic.nodes import TIME


class Domain:
    """A shape, a span of time, or their product."""

    def __init__(self, extent: Extent, label: str, coords: tuple[Expr, ...] | None = None) -> None:
        self.extent, self._label = extent, label
        self.coords = coords or tuple(Expr(nodes.coordinate(a), extent.frame) for a in extent.axes)
        """The coordinates, time first."""

    def __repr__(self) -> str:
        return self._label

    @cached_property
    def interior(self) -> Region:
        """The inside, at all times."""
        return Region(self.extent, [Patch(self.extent, "interior")], "the interior")

    @cached_property
    def boundary(self) -> Region:
        """The spatial boundary, at all times. In a Problem it leaves out periodic faces."""
        self._solid("boundary")
        return Region(self.extent, [Patch(self.extent, "boundary")], "boundary")

    @cached_property
    def initial(self) -> Region:
        """The slice at the first instant."""
        if self.extent.span is None:
            raise ProblemError(f"{self} has no initial time: use rf.Time(t0, t1) * shape")
        patch = Patch(self.extent, "interior", instant=self.extent.span[0])
        return Region(self.extent, [patch], "initial")

    @cached_property
    def normal(self) -> Expr:
        """The outward unit normal, a vector expression on the boundary."""
        size = self._solid("normal").dimension
        return Expr([nodes.normal(axis, size) for axis in range(size)], self.extent.frame)

    @property
    def indicator(self) -> Condition:
        """The condition of being in this shape."""
        if self.extent.has_time:
            raise ProblemError("a condition is a shape or a comparison, not a domain with time")
        return Condition(self._test(Membership(self._solid("inside"), f"in {self}")))

    def face(self, **position: float) -> Region:
        """The flat part of the boundary where a coordinate has a value: ``face(x=0)``."""
        names = [str(coordinate) for coordinate in self.coords]
        if len(position) != 1 or not set(position) <= set(names):
            raise ProblemError(f"face takes one of {', '.join(names)}, as in face({names[-1]}=0)")
        ((name, given),) = position.items()
        axis, value = self.extent.axes[names.index(name)], finite_number(given, name)
        if axis == TIME:
            ends = [t for t in self.extent.span or () if abs(t - value) <= self.extent.time_slack]
            patches = [Patch(self.extent, "interior", instant=end) for end in ends]
        else:
            mask = face_mask(self._solid("face"), axis, value)
            patches = [Patch(self.extent, "boundary", mask, plane=(axis, value))]
        return Region.nonempty(self.extent, patches, f"face({name}={value:g})")

    def boundary_of(self, shape: Domain) -> Region:
        """The part of the boundary that one of the shapes of a set operation contributed."""
        solid = self._solid("boundary")
        other = _space_of(shape, solid)
        mask = self._test(Membership(other, f"on {shape}", solid.slack))
        patch = Patch(self.extent, "boundary", mask)
        return Region.nonempty(self.extent, [patch], f"boundary_of({shape})")

    def at(self, points: Any) -> Region:
        """One point or many. Spatial points of a time domain stand for all times."""
        extent = self.extent
        if extent.has_time and extent.solid and _are_spatial(points, len(extent.axes)):
            extent = replace(extent, span=None)
        given = read_points(points, extent.frame, extent.axes)
        if not len(given.array):
            raise ProblemError("the region at([]) is empty")
        outside = ~extent.contains(given.array, given.precision)
        if outside.any():
            raise ProblemError(f"the point {given.array[outside][0].tolist()} is outside {self}")
        patch = Patch(self.extent, "points", points=given.array.copy())
        label = given.array[0].tolist() if len(given.array) == 1 else f"{len(given.array)} points"
        return Region(self.extent, [patch], f"at({label})")

    def where(self, condition: Any) -> Region:
        """The part of the interior where a comparison holds, or that lies in a shape."""
        return self.interior.where(condition)

    def sample(self, n: int, seed: int = 0) -> Host:
        """An ``(n, d)`` array of uniform random points inside."""
        return self.interior.sample(n, seed)

    def contains(self, points: Any) -> Any:
        """Which points are inside, or within 1e-9 diameters of the boundary."""
        given = read_points(points, self.extent.frame, self.extent.axes)
        found = self.extent.contains(given.array, given.precision)
        return given.answer(found)

    def plot(self, ax: Any = None) -> Any:
        """Draw the domain with Matplotlib, and return the figure."""
        from rfsolve.viewing.conditions import plot_regions

        return plot_regions(self, [(str(self), self.boundary)] if self.extent.solid else [], ax)

    def region(self, part: Region | Domain | None) -> Region:
        """A ``region`` argument as a region of this domain; a shape means its part of it."""
        if isinstance(part, Region):
            return part.on(self.extent)
        if part is None or (isinstance(part, Domain) and part.extent == self.extent):
            return self.interior
        return self.where(part)

    def __or__(self, other: Domain) -> Domain:
        return self._combine(Union, "|", other)

    def __and__(self, other: Domain) -> Domain:
        return self._combine(Intersection, "&", other)

    def __sub__(self, other: Domain) -> Domain:
        return self._combine(Difference, "-", other)

    def __mul__(self, other: Domain) -> Domain:
        time, space = (self, other) if self.extent.solid is None else (other, self)
        if not isinstance(other, Domain) or time.extent.solid or space.extent.has_time:
            raise ProblemError("a product of domains is rf.Time(t0, t1) * shape; see also rf.Box")
        frame = time.extent.frame.join(space.extent.frame)
        if frame.time_name in frame.names:
            raise ProblemError(f"time and a space coordinate are both named {frame.time_name!r}")
        extent = Extent(space.extent.solid, time.extent.span, frame)
        return Domain(extent, f"{time} * {space}", time.coords + space.coords)

    def _combine(
        self, operation: type[Union | Intersection | Difference], sign: str, other: Domain
    ) -> Domain:
        if self.extent.has_time:
            raise ProblemError(f"combine shapes before time, as in rf.Time(t0, t1) * (a {sign} b)")
        solid = self._solid("shape")
        combined = operation(solid, _space_of(other, solid))
        frame = self.extent.frame
        frame = replace(
            frame, shapes=frame.shapes | other.extent.frame.shapes | {nodes.new_token()}
        )
        label = f"({self} {sign} {other})"
        label = label if len(label) < 200 else f"({label[:80]} ... {sign} {str(other)[:80]})"
        result = Domain(Extent(combined, None, frame), label)
        box = result.extent.box
        is_coarse = combined.reach > np.abs([box.lower, box.upper]).max()
        if is_coarse and 0 < (box.upper - box.lower).max() < THINNEST * combined.gap:
            raise ProblemError(
                f"in float64, a face of {result} is lost in the round-off of a far larger shape: "
                "cut with a smaller one"
            )
        if operation is not Union:
            result.require_volume()
        return result

    def require_volume(self) -> None:
        """Raise if the domain is empty."""
        box = self.extent.box
        if (box.upper <= box.lower).any() or self.interior.patches[0].is_empty():
            raise ProblemError(f"the domain {self} is empty")

    def _solid(self, wanted: str) -> Solid:
        if self.extent.solid is None:
            raise ProblemError(f"{self} has no space, so no {wanted}: use .initial or .at(t)")
        return self.extent.solid

    def _test(self, membership: Membership) -> nodes.Node:
        space = (nodes.coordinate(axis) for axis in self.extent.axes if axis != TIME)
        return nodes.call(membership, *space)


def _space_of(shape: Any, like: Solid) -> Solid:
    if not isinstance(shape, Domain) or shape.extent.solid is None or shape.extent.has_time:
        raise ProblemError(f"expected a shape, not {named(shape)}")
    if shape.extent.solid.dimension != like.dimension:
        raise ProblemError(
            f"mixed domains: {shape} has dimension {shape.extent.solid.dimension}, "
            f"not {like.dimension}"
        )
    return shape.extent.solid


def _are_spatial(points: Any, columns: int) -> bool:
    if isinstance(points, Mapping):
        return len(points) < columns
    return bool(np.shape(to_host(points))[-1:] != (columns,))
