"""How shapes, surfaces, cells and domains are stored."""

import functools
from collections.abc import Callable
from typing import Any

from rfsolve import limits
from rfsolve.arrays import Host
from rfsolve.geometry import shapes, solids
from rfsolve.geometry.domains import Domain
from rfsolve.geometry.extents import Extent
from rfsolve.geometry.partition import Wall, Window
from rfsolve.geometry.surfaces import LevelSet, Plane, Sphere
from rfsolve.storage.records import Kind, attributes
from rfsolve.symbolic.frame import Frame
from rfsolve.symbolic.nodes import new_token


def _combining(operation: Any) -> Callable[..., solids.Solid]:
    return lambda parts: functools.reduce(operation, parts)


def _window(lower: Host, upper: Host, sides: list[Any]) -> Window:
    return Window(lower, upper, tuple(map(tuple, sides)))


SOLIDS = [
    Kind("box", solids.BoxSolid, attributes("lower", "upper"), solids.BoxSolid),
    Kind("ball", solids.BallSolid, attributes("center", "radius"), solids.BallSolid),
    Kind("polygon", solids.PolygonSolid, attributes("vertices"), solids.PolygonSolid),
    Kind(
        "implicit",
        solids.ImplicitSolid,
        attributes("level", "lower", "upper"),
        solids.ImplicitSolid,
    ),
    Kind("union", solids.Union, attributes("parts"), _combining(solids.Union)),
    Kind("intersection", solids.Intersection, attributes("parts"), _combining(solids.Intersection)),
    Kind("difference", solids.Difference, attributes("parts"), _combining(solids.Difference)),
]
CELLS = [
    Kind("plane", Plane, attributes("point", "normal", "lower", "upper"), Plane),
    Kind("sphere", Sphere, attributes("center", "radius"), Sphere),
    Kind("level set", LevelSet, attributes("level", "lower", "upper"), LevelSet),
    Kind("wall", Wall, attributes("column", "position"), Wall),
    Kind("window", Window, attributes("lower", "upper", "sides"), _window),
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
    if limits.DIMENSIONS.require(len(space)) != (solid.dimension if solid else 0):
        raise ValueError("a domain needs a name for each axis")
    frame = Frame(space, frozenset([token] if solid else []))
    if span is not None:
        span, frame = (span[0], span[1]), Frame(frame.names, frame.shapes, token, names[0])
    return Domain(Extent(solid, span, frame), label)
