"""Refusing materials that touch only at a point, as the squares of a checkerboard do.

Heat crosses such a point as r to a power near zero. No cell is small enough for that, and least
squares drops it at so little cost that neither the residual nor a second solve shows the loss.
"""

import itertools

import numpy as np

from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.errors import ProblemError
from rfsolve.geometry.landmarks import landmarks
from rfsolve.geometry.solids import Solid
from rfsolve.geometry.surfaces import Plane, Surface, Surfaces
from rfsolve.geometry.sweep import MOST_SWEPT_DIMENSIONS
from rfsolve.geometry.switches import switch_surfaces
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation, describe_point
from rfsolve.symbolic import nodes
from rfsolve.symbolic.program import by_axis, stack

# The power is about (4 / pi) arctan(contrast^-1/2), and the error estimate holds down to 0.4.
_MOST_CONTRAST = 9.0
# The circle around a corner on which the coefficients are read, as a fraction of the domain.
_RADIUS, _ANGLES = 1e-7, 2 * np.pi * (np.arange(72) + 0.37) / 72
# In three dimensions, the slices of each axis in which such edges are sought.
_SLICES = (np.arange(12) + 0.43) / 12


def require_no_checkerboard(problem: Problem) -> None:
    """Raise if two good conductors meet at a point, with poor ones on both sides."""
    extent, equations = problem.domain.extent, [r for r in problem.relations if r.is_interior]
    graphs = nodes.walk(equation.residual for equation in equations)
    fluxes = [n.args[1] for n in graphs if n.op is nodes.across and n.traits & nodes.UNKNOWN]
    if not fluxes or (solid := extent.solid) is None or solid.dimension > MOST_SWEPT_DIMENSIONS:
        return
    surfaces = list(Surfaces(switch_surfaces(fluxes, solid.lower, solid.upper), solid.gap))
    if len(surfaces) < 2:
        return
    size = solid.upper - solid.lower
    for plane in itertools.combinations(range(solid.dimension), 2):
        through = solid.lower + size * _SLICES[: 1 if solid.dimension == 2 else None, None]
        corners = _corners(surfaces, through, plane, solid)
        rings = corners[:, None].repeat(len(_ANGLES), axis=1)
        rings[..., plane] += _RADIUS * size[list(plane)] * np.c_[np.cos(_ANGLES), np.sin(_ANGLES)]
        points = np.tile(extent.somewhere, (len(corners) * len(_ANGLES), 1))
        points[:, extent.has_time :] = rings.reshape(-1, solid.dimension)
        inside = extent.contains(points).reshape(rings.shape[:2])
        for equation in equations:
            strengths = _conductivity(equation, points).reshape(inside.shape)
            for number in np.flatnonzero(inside.any(axis=1)).tolist():
                if _contrast(np.where(inside[number], strengths[number], 0.0)) > _MOST_CONTRAST:
                    place = points[number * len(_ANGLES) :][: len(_ANGLES)].mean(axis=0)
                    raise ProblemError(
                        f"two good conductors touch only at {describe_point(extent, place)}, "
                        "where the solution is too singular for float64: join them by a small "
                        "piece, or part them"
                    )


def _corners(surfaces: list[Surface], through: Host, plane: tuple[int, ...], solid: Solid) -> Host:
    """Where surfaces cross in some slices; landmarks leave out those of two walls."""
    marks = landmarks(surfaces, None, through, plane, (solid.lower, solid.upper), 16 * solid.gap)
    walls = [[s.point[a] for s in surfaces if isinstance(s, Plane) and s.axis == a] for a in plane]
    crossings = np.reshape(list(itertools.product(*walls)), (-1, 2))
    grid = through[:, None].repeat(len(crossings), axis=1)
    grid[..., plane] = crossings
    return np.vstack([marks[~np.isnan(marks[..., 0])], *grid])


def _conductivity(equation: Relation, points: Host) -> Host:
    """The size of the highest spatial derivatives' factors."""
    data = equation.program.data(by_axis(points, equation.region.extent.has_time))
    factors = stack(equation.program(data, np.ones((len(equation.jets), 1)))[1:], len(points))
    orders = np.array([sum(axis >= 0 for axis in jet.payload.axes) for jet in equation.jets])
    return np.asarray(np.nan_to_num(np.abs(factors[orders == orders.max()])).sum(axis=0))


def _contrast(ring: Host) -> float:
    """The most that a value on a ring stands above both ways from it to the greatest."""
    ring = np.roll(ring, -ring.argmax())
    ways = np.minimum.accumulate(ring), np.minimum.accumulate(ring[::-1])[::-1]
    return float((ring / np.maximum(np.maximum(*ways), UNDERFLOW)).max())
