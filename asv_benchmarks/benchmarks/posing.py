"""A description, stated to rfsolve in any units and at any place."""

import operator
from dataclasses import dataclass
from functools import reduce

import numpy as np

import rfsolve as rf

from .descriptions import Ball, Body, Box, Fixed, Half, Plane, Polygon


@dataclass
class Units:
    """Coordinates are origin + length · x, the field is offset + amplitude · u, and every
    stiffness is multiplied by ``strength``."""

    origin: np.ndarray
    length: float
    offset: float
    amplitude: float
    strength: float

    def place(self, points):
        return self.origin + self.length * np.asarray(points, float)

    def level(self, axis, level):
        return self.origin[axis] + self.length * level

    def strip(self, coords):
        """The coordinates without their units."""
        return [(x - origin) / self.length for x, origin in zip(coords, self.origin, strict=True)]

    def value(self, u):
        return self.offset + self.amplitude * u


def pose(description, units):
    """The rf.Problem of a ``Linear`` description."""
    shapes = {
        shape: _shape(shape, description.body, units)
        for shape in description.body.solids + description.body.holes
    }
    domain = reduce(operator.or_, (shapes[solid] for solid in description.body.solids))
    domain = reduce(operator.sub, (shapes[hole] for hole in description.body.holes), domain)
    d, is_solid = description.body.dimension, description.lame is not None
    u = rf.Field(description.name, domain, shape=d if is_solid else ())
    rise = u - units.offset if units.offset else u
    per_length = units.strength / units.length

    def data(value, unit):
        scaled = unit * np.broadcast_to(value, u.shape)
        return rf.vector(*scaled) if is_solid else float(scaled)

    def inside(shape):
        if isinstance(shape, Half):
            x, level = domain.coords[shape.axis], units.level(shape.axis, shape.level)
            return x > level if shape.sign > 0 else x < level
        return _shape(shape, description.body, units)

    def piecewise(of):
        *others, last = description.materials
        result = of(last)
        for material in reversed(others):
            result = rf.where(inside(material.shape), of(material), result)
        return result

    def region(side):
        if isinstance(side.on, Plane):
            whole = domain.face(**{"xyz"[side.on.axis]: units.level(side.on.axis, side.on.level)})
        else:
            whole = domain.boundary_of(shapes[side.on])
        return reduce(lambda part, half: part.where(inside(half)), side.within, whole)

    k = piecewise(lambda material: units.strength * material.stiffness)
    if is_solid:
        flux = k * (rf.grad(u) + rf.grad(u).T + description.lame * rf.div(u) * rf.identity(d))
        inflow = flux @ domain.normal
    else:
        flux, inflow = k * rf.grad(u), k * rf.dn(u)

    def equation(condition):
        if not isinstance(condition, Fixed):
            load = data(condition.load, per_length * units.amplitude)
            loss = per_length * condition.transfer * rise
            return inflow == (load - loss if condition.transfer else load)
        value = data(units.value(np.asarray(condition.value)), 1)
        if condition.slope:
            slope = units.amplitude * np.array(condition.slope)
            value += sum(
                data(a, 1) * x for a, x in zip(slope.T, units.strip(domain.coords), strict=True)
            )
        return u == value

    balance, unit = -rf.div(flux), per_length * units.amplitude / units.length
    if description.velocity:
        balance += rf.dot(per_length * np.array(description.velocity), rf.grad(u))
    if description.reaction:
        balance += per_length / units.length * description.reaction * rise
    if len({material.source for material in description.materials}) > 1:
        source = piecewise(lambda material: data(material.source, unit))
    else:
        source = data(description.materials[0].source, unit)
    regions = [region(condition.side) for condition in description.conditions[:-1]]
    regions.append(reduce(operator.sub, regions, domain.boundary))
    return rf.Problem(
        balance == source, list(map(rf.on, regions, map(equation, description.conditions)))
    )


def _shape(shape, body: Body, units):
    match shape:
        case Box(lower, upper):
            return rf.Box(units.place(lower), units.place(upper))
        case Polygon(vertices):
            return rf.Polygon(units.place(vertices))
        case Ball(center, radius) if len(center) == body.dimension:
            return rf.Ball(units.place(center), units.length * radius)
        case Ball((a, b), radius):
            a, b, radius = units.level(0, a), units.level(1, b), units.length * radius
            lower, upper = body.bounds
            return rf.Implicit(
                lambda x, y, z: (x - a) ** 2 + (y - b) ** 2 - radius**2,
                (a - 2 * radius, b - 2 * radius, units.level(2, lower[2] - 1)),
                (a + 2 * radius, b + 2 * radius, units.level(2, upper[2] + 1)),
            )
