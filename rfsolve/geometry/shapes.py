"""The shapes that users build domains from."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rfsolve import limits
from rfsolve.arrays import Host, finite_array, finite_number
from rfsolve.errors import ProblemError
from rfsolve.geometry.domains import Domain
from rfsolve.geometry.extents import Extent
from rfsolve.geometry.solids import (
    THINNEST,
    BallSolid,
    BoxSolid,
    ImplicitSolid,
    PolygonSolid,
    Solid,
)
from rfsolve.symbolic import nodes
from rfsolve.symbolic.expression import Condition, Expr, as_expr
from rfsolve.symbolic.frame import Frame

Names = str | Sequence[str] | None


class Time(Domain):
    """The span from ``t0`` to ``t1``: an ODE's domain, or a factor of ``Time(t0, t1) * shape``."""

    def __init__(self, t0: float, t1: float, *, names: Names = None) -> None:
        span = finite_number(t0, "t0"), finite_number(t1, "t1")
        if span[1] <= span[0]:
            raise ProblemError(f"Time({span[0]:g}, {span[1]:g}) is empty: t1 must be after t0")
        frame = Frame(clock=nodes.new_token(), time_name=_names(names or "t", 1)[0])
        super().__init__(Extent(None, span, frame), f"Time({span[0]:g}, {span[1]:g})")


class _Primitive(Domain):
    def __init__(self, solid: Solid, frame: Frame, arguments: str) -> None:
        super().__init__(Extent(solid, None, frame), f"{type(self).__name__}({arguments})")
        if (solid.upper - solid.lower).min() < THINNEST * solid.gap:
            raise ProblemError(
                f"{self} is too thin for its length or its distance from the origin in float64: "
                "shift or rescale the coordinates"
            )


class Box(_Primitive):
    """The box between two corners, in any dimension."""

    def __init__(self, lower: Any, upper: Any, *, names: Names = None) -> None:
        low, high = _corners(lower, upper)
        super().__init__(BoxSolid(low, high), _frame(names, len(low)), _show(low, high))


class Interval(Box):
    """The interval from ``a`` to ``b``."""

    def __init__(self, a: float, b: float, *, names: Names = None) -> None:
        super().__init__(finite_number(a, "a"), finite_number(b, "b"), names=names)


class Ball(_Primitive):
    """The ball around a centre, in any dimension: a disk in two."""

    def __init__(self, center: Any, radius: float, *, names: Names = None) -> None:
        middle, size = _point(center, "center"), finite_number(radius, "radius")
        if size <= 0:
            raise ProblemError(f"a ball of radius {size:g} is empty")
        solid = (
            BallSolid(middle, size) if len(middle) > 1 else BoxSolid(middle - size, middle + size)
        )
        super().__init__(solid, _frame(names, len(middle)), f"{_show(middle)}, {size:g}")


class Polygon(_Primitive):
    """A simple polygon, with its vertices in either order; the last may repeat the first."""

    def __init__(self, vertices: Any, *, names: Names = None) -> None:
        given = finite_array(vertices, "vertices")
        if given.ndim != 2 or given.shape[1] != 2 or len(given) < 3:
            raise ProblemError(
                f"a polygon needs three or more (x, y) rows, not shape {given.shape}"
            )
        limits.VERTICES.require(len(given))
        edges = np.linalg.norm(np.roll(given, -1, axis=0) - given, axis=1)
        kept = np.flatnonzero(edges > PolygonSolid(given).gap)
        if len(kept) < 3:
            raise ProblemError("a polygon with fewer than three distinct vertices is empty")
        solid = PolygonSolid(given[kept])
        if crossing := solid.crossing_edges():
            first, second = kept[list(crossing)]
            raise ProblemError(
                f"the polygon is self-crossing: its edges from vertices {first} and {second} "
                "cross or touch; list the vertices in order around a simple outline"
            )
        super().__init__(solid, _frame(names, 2), f"{len(kept)} vertices")


class Implicit(_Primitive):
    """The part of a box where ``f(*coords) < 0``; ``f`` returns an expression."""

    def __init__(
        self, f: Callable[..., Any], lower: Any, upper: Any, *, names: Names = None
    ) -> None:
        low, high = _corners(lower, upper)
        frame = _frame(names, len(low))
        if not callable(f):
            raise ProblemError("Implicit takes a function, such as lambda x, y: x**2 + y**2 - 1")
        result = f(*(Expr(nodes.coordinate(axis), frame) for axis in range(len(low))))
        level = as_expr(result)
        frame.join(level.frame)
        if isinstance(result, Condition) or level.shape or level.has(nodes.UNKNOWN | nodes.COMPLEX):
            raise ProblemError(f"f must return a real scalar, negative inside, not {result}")
        solid = ImplicitSolid(level.nodes[0], low, high)
        super().__init__(solid, frame, f"{level} < 0, {_show(low, high)}")
        self.require_volume()


def _point(value: Any, what: str) -> Host:
    point = finite_array(value, what)
    if point.size == 0 or point.size != max(point.shape, default=1):
        raise ProblemError(f"{what} must be one point, not an array of shape {point.shape}")
    limits.DIMENSIONS.require(point.size)
    return point.ravel()


def _corners(lower: Any, upper: Any) -> tuple[Host, Host]:
    low, high = _point(lower, "lower"), _point(upper, "upper")
    if len(low) != len(high):
        raise ProblemError(f"mismatched shapes: corners of {len(low)} and {len(high)} coordinates")
    if (high <= low).any():
        raise ProblemError(
            f"the box {_show(low, high)} is empty: give the lower corner, then the upper one"
        )
    return low, high


def _names(names: Names, count: int) -> tuple[str, ...]:
    if names is None:
        return tuple("xyz"[:count]) if count <= 3 else tuple(f"x{i}" for i in range(count))
    given = (names,) if isinstance(names, str) else tuple(names)
    if not len(given) == len(set(given)) == count or not all(isinstance(n, str) for n in given):
        raise ProblemError(f"names must be {count} different strings, not {names!r}")
    return given


def _frame(names: Names, count: int) -> Frame:
    return Frame(_names(names, count), frozenset({nodes.new_token()}))


def _show(*points: Host) -> str:
    def text(point: Host) -> str:
        shown = ", ".join(f"{value:g}" for value in point[:4]) + ", ..." * (len(point) > 4)
        return shown if len(point) == 1 else f"({shown})"

    return ", ".join(map(text, points))
