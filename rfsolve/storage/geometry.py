"""How shapes, surfaces, cells and domains are stored."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from rfsolve import limits
from rfsolve.arrays import Host
from rfsolve.geometry import shapes, solids
from rfsolve.geometry.domains import Domain
from rfsolve.geometry.extents import Extent
from rfsolve.geometry.partition import Wall, Window
from rfsolve.geometry.surfaces import LevelSet, Plane, Sphere
from rfsolve.storage.records import Kind, attributes, require
from rfsolve.symbolic.frame import Frame
from rfsolve.symbolic.nodes import COMPLEX, new_token


def _combining(operation: Any) -> Callable[..., solids.Solid]:
    def build(parts: list[solids.Solid]) -> solids.Solid:
        require(parts[1:] and len({part.dimension for part in parts}) == 1, "the parts differ")
        return functools.reduce(operation, parts)

    return build


def _kind(name: str, cls: type, *names: str, build: Callable[..., Any] | None = None) -> Kind:
    """One whose fields are its attributes, which must be those of a figure in one space."""

    def checked(**fields: Any) -> Any:
        sizes = {own.shape[-1] for own in fields.values() if isinstance(own, np.ndarray)}
        require(len(sizes) == 1, f"a {name} has points of different sizes")
        figure, is_solid = (build or cls)(**fields), issubclass(cls, solids.Solid | Window)
        widths = figure.upper - figure.lower
        is_open = np.isfinite(widths @ widths) and (widths > 0 if is_solid else widths >= 0).all()
        require(is_open, f"a {name} is empty or has no bounds")
        require(np.any(fields.get("normal", 1)), "a plane has no normal")
        if level := fields.get("level"):
            is_real = not level.traits & COMPLEX
            require(is_real and level.axes <= {*range(len(widths))}, "a level has other axes")
        return figure

    return Kind(name, cls, attributes(*names), checked)


def _polygon(vertices: Host) -> solids.Solid:
    require(len(vertices) >= 3 and vertices.shape[1] == 2, "a polygon is not one")
    return solids.PolygonSolid(vertices)


def _window(lower: Host, upper: Host, sides: list[Any]) -> Window:
    return Window(lower, upper, tuple(map(tuple, sides)))


SOLIDS = [
    _kind("box", solids.BoxSolid, "lower", "upper"),
    _kind("ball", solids.BallSolid, "center", "radius"),
    _kind("polygon", solids.PolygonSolid, "vertices", build=_polygon),
    _kind("implicit", solids.ImplicitSolid, "level", "lower", "upper"),
    Kind("union", solids.Union, attributes("parts"), _combining(solids.Union)),
    Kind("intersection", solids.Intersection, attributes("parts"), _combining(solids.Intersection)),
    Kind("difference", solids.Difference, attributes("parts"), _combining(solids.Difference)),
]
CELLS = [
    _kind("plane", Plane, "point", "normal", "lower", "upper"),
    _kind("sphere", Sphere, "center", "radius"),
    _kind("level set", LevelSet, "level", "lower", "upper"),
    Kind("wall", Wall, attributes("column", "position"), Wall),
    _kind("window", Window, "lower", "upper", "sides", build=_window),
]


def domain_kind() -> Kind:
    """The kind of domains, for one file: those built from it share their coordinates."""
    named = shapes.Time, shapes.Box, shapes.Interval, shapes.Ball, shapes.Polygon, shapes.Implicit
    return Kind("domain", Domain, _describe_domain, functools.partial(_domain, new_token()), named)


def _describe_domain(domain: Domain) -> dict[str, Any]:
    extent = domain.extent
    return {
        "solid": extent.solid,
        "span": extent.span,
        "names": [str(coordinate) for coordinate in domain.coords],
        "label": str(domain),
    }


def _domain(
    token: int, solid: solids.Solid | None, span: Any, names: list[str], label: str
) -> Domain:
    space = tuple(names[span is not None :])
    is_named = limits.DIMENSIONS.require(len(space)) == (solid.dimension if solid else 0)
    require(is_named and len({*names} - {""}) == len(names) > 0, "each axis needs its own name")
    require(span is None or span[0] < span[1], "time runs backwards")
    frame = Frame(space, frozenset([token] if solid else []))
    if span is not None:
        span, frame = (span[0], span[1]), Frame(frame.names, frame.shapes, token, names[0])
    return Domain(Extent(solid, span, frame), label)
