"""Curved meshes of described bodies, refined geometrically towards singular corners and edges."""

import operator
from collections import defaultdict
from functools import reduce

import ngsolve as ng
import numpy as np
from benchmarks.descriptions import Ball, Body, Box, Fixed, Half, Plane, Polygon
from netgen import occ

FAR, RATIO = 500, 0.25
FINENESS = {2: {"grading": 0.3, "curvaturesafety": 5}, 3: {"grading": 0.5, "curvaturesafety": 1.5}}


def mesh(body, size, conditions, regions, order, layers):
    """The boundary of condition k is named ``side{k}``, and region k ``region{k}``."""
    d = body.dimension
    shape = _divided(body, regions)
    for condition in conditions:
        shape = _imprinted(shape, condition.side, body)
    sides = [(facet, _side_of(facet, conditions, body)) for facet in _facets(shape, d)]
    for facet, k in sides:
        facet.name = "interface" if k is None else f"side{k}"
    if d == 2:
        for edge, _ in sides:
            if len(set(edge.vertices)) > 1:  # A circle has no corner.
                edge.vertices.hpref = 1
    else:
        _mark_singular_edges(sides, conditions, body, size)
    result = ng.Mesh(occ.OCCGeometry(shape, dim=d).GenerateMesh(maxh=size, **FINENESS[d]))
    result.RefineHP(layers, RATIO)
    result = _without_points(result)
    result.Curve(order)
    return result


def _without_points(refined):
    """Refinement leaves some tetrahedra that are a single point; they join no region."""
    if refined.dim == 2:
        return refined
    void = refined.ngmesh.AddRegion("void", dim=3)
    volumes = ng.Integrate(1, refined, order=1, element_wise=True)
    for element, volume in zip(refined.ngmesh.Elements3D(), volumes, strict=True):
        if volume == 0:
            element.index = void
    return ng.Mesh(refined.ngmesh)


def fixed(conditions):
    """The pattern that names the sides with given values."""
    return "|".join(f"side{k}" for k, c in enumerate(conditions) if isinstance(c, Fixed))


def _solid(shape, d):
    match shape:
        case Body(solids, holes):
            union = reduce(operator.add, (_named(solid, shape, d) for solid in solids))
            return reduce(operator.sub, (_named(hole, shape, d) for hole in holes), union)
        case Half(axis, level, sign):
            corners = np.array([[-FAR] * d, [FAR] * d], float)
            corners[int(sign < 0), axis] = level
            return _solid(Box(*map(tuple, corners)), d)
        case Box((left, bottom), (right, top)):
            return _solid(Polygon(((left, bottom), (right, bottom), (right, top), (left, top))), d)
        case Box(lower, upper):
            return occ.Box(lower, upper)
        case Polygon((first, *others)):
            outline = occ.MoveTo(*first)
            for vertex in others:
                outline.LineTo(*vertex)
            return outline.Close().Face()
        case Ball(center, radius) if d == 2:
            return occ.Circle(center, radius).Face()
        case Ball((x, y), radius):
            return occ.Cylinder((x, y, -FAR), occ.Z, radius, 2 * FAR)
        case Ball(center, radius):
            return occ.Sphere(center, radius)


def _facets(shape, d):
    return list(dict.fromkeys(shape.edges if d == 2 else shape.faces))


def _label(shape, body):
    return f"shape{(body.solids + body.holes).index(shape)}"


def _named(shape, body, d):
    solid = _solid(shape, d)
    for facet in _facets(solid, d):
        facet.name = _label(shape, body)
    return solid


def _divided(body, regions):
    """The body, glued from its regions. The last is what the others leave."""
    d, pieces = body.dimension, []
    rest = _solid(body, d)
    for region in regions[:-1]:
        cutter = _solid(region, d)
        for facet in _facets(cutter, d):
            facet.name = None
        pieces.append(rest * cutter)
        rest = rest - cutter
    pieces.append(rest)
    for k, piece in enumerate(pieces):
        for cell in piece.faces if d == 2 else piece.solids:
            cell.name = f"region{k}"
    return occ.Glue(pieces) if len(pieces) > 1 else rest


def _center(shape):
    return np.array([list(shape.center)])


def _hull(facet):
    """Its centre, and its vertices drawn towards that. The centre of a frame is in its hole."""
    center = _center(facet)
    places = np.vstack([center, *([list(vertex.p)] for vertex in facet.vertices)])
    return places + 1e-6 * (center - places)


def _lies_on(facet, carrier, body):
    if isinstance(carrier, Plane):
        places = [facet.center, *(vertex.p for vertex in facet.vertices)]
        is_flat = all(abs(place[carrier.axis] - carrier.level) < 1e-9 for place in places)
        return bool(facet.name) and is_flat
    return facet.name == _label(carrier, body)


def _imprinted(shape, side, body):
    """The shape, with its boundary split where the side ends."""
    if not side.within:
        return shape
    d = body.dimension
    window = reduce(operator.mul, (_solid(half, d) for half in side.within))
    patches = [facet * window for facet in _facets(shape, d) if _lies_on(facet, side.on, body)]
    return occ.Glue([shape, *(part for patch in patches for part in _facets(patch, d))])


def _side_of(facet, conditions, body):
    """The number of the condition that holds on a facet, or None for an interface."""
    if not facet.name:
        return None
    return next(
        k
        for k, side in enumerate(condition.side for condition in conditions)
        if side.on is None or _lies_on(facet, side.on, body)
        if all(half.contains(_hull(facet)).all() for half in side.within)
    )


def _mark_singular_edges(sides, conditions, body, size):
    """All are singular but seams, and convex edges between two flux conditions."""
    meeting = defaultdict(list)
    for face, k in sides:
        for edge in set(face.edges):
            meeting[edge].append(k)
    cloud = np.random.default_rng(0).normal(0, 1e-4 * size, (1000, 3))
    for edge, numbers in meeting.items():
        if len(numbers) < 2:
            continue
        middle = np.array(list(edge.Value(np.mean(edge.parameter_interval))))
        is_convex = body.contains(middle + cloud).mean() < 0.4
        if not is_convex or any(k is None or isinstance(conditions[k], Fixed) for k in numbers):
            edge.hpref = 1
            edge.vertices.hpref = 1
