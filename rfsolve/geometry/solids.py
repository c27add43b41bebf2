"""Sets of points in space: primitives, and their unions, intersections and differences."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, cached_property

import numpy as np

from rfsolve import limits
from rfsolve.arrays import EPSILON, Host
from rfsolve.errors import ProblemError
from rfsolve.geometry.arrangement import parts_of
from rfsolve.geometry.branches import is_opaque, zeros_of
from rfsolve.geometry.surfaces import LevelSet, Plane, Sphere, Surface, Surfaces
from rfsolve.symbolic.nodes import Node

UnitPoints = Callable[[int], Host]
"""Gives a batch of points in the unit cube of the dimension asked for."""

# A point this many diameters outside a shape still counts as inside.
_SLACK = 1e-9
# Surfaces this many diameters apart touch: above round-off, far below any real gap.
_GAP = 1e-12
THINNEST = 100
"""A shape must be this many times wider than the distance at which surfaces count as touching."""
# Directions in which the inside is sought from a boundary point; they see wedges down to 3 degrees.
_PROBES = 256
# Points times edges that a polygon handles at once.
_POLYGON_BLOCK = 1 << 18


class Solid(ABC):
    """An open set within the box from ``lower`` to ``upper``."""

    count, nesting = 1, 0
    """How many primitives it is made of, and how deep its set operations go."""

    def __init__(self, lower: Host, upper: Host, reach: float = 0.0) -> None:
        self.lower, self.upper, self.dimension = lower, upper, len(lower)
        self.reach = max(float(np.abs([lower, upper]).max()), reach)
        """The largest number whose round-off may move its faces."""
        diameter = float(np.linalg.norm(upper - lower))
        rounding = 8 * EPSILON * self.reach
        self.gap = _GAP * diameter + rounding
        self.slack = _SLACK * diameter + rounding

    @abstractmethod
    def distance(self, points: Host) -> Host:
        """Negative inside and positive outside; near the boundary, the distance to it."""

    @abstractmethod
    def faces(self) -> list[Surface]:
        """Surfaces that together contain the boundary."""

    @cached_property
    def surfaces(self) -> Surfaces:
        """The distinct faces."""
        return Surfaces(self.faces(), self.gap)

    def require_traced(self) -> None:
        """Raise if the surfaces may lack a part of the boundary."""
        levels = (part.level for part in self.primitives() if isinstance(part, ImplicitSolid))
        if any(map(is_opaque, levels)):
            raise ProblemError(
                "an rf.Implicit shape switches on a condition that has no derivative, so the face "
                "there cannot be traced: write the condition with smooth functions, such as np.sin "
                "for a pattern, or build the shape with |, & and -"
            )

    def primitives(self) -> list[Solid]:
        """The solids that this one was combined from."""
        return [self]

    def inside(self, points: Host) -> Host:
        """Which points are inside; either answer on the boundary."""
        return self.distance(points) < 0

    def contains(self, points: Host, slack: float = 0.0) -> Host:
        """Which points are inside or within the slack of the boundary."""
        return self.distance(points) <= self.slack + slack

    def nudge(self, points: Host, slack: float = 0.0) -> tuple[Host, Host]:
        """Move points of the boundary a few slacks inside; also say for which that worked."""
        moved, waiting = points.copy(), np.arange(len(points))
        for step in 4 * (self.slack + slack) * _probes(self.dimension):
            if not len(waiting):
                break
            arrived = self.inside(points[waiting] + step)
            moved[waiting[arrived]] += step
            waiting = waiting[~arrived]
        return moved, np.isin(np.arange(len(points)), waiting, invert=True)

    def scatter(self, unit: UnitPoints) -> tuple[Host, Host]:
        """Points that cover the solid, and the volume that the batch has at each."""
        size = self.upper - self.lower
        points = self.lower + size * unit(self.dimension)
        return points, np.full(len(points), size.prod() / len(points))


@cache
def _probes(dimension: int) -> Host:
    steps = np.random.default_rng(0).normal(size=(_PROBES, dimension))
    return np.asarray(steps / np.linalg.norm(steps, axis=1, keepdims=True))


class BoxSolid(Solid):
    """An axis-aligned box."""

    def distance(self, points: Host) -> Host:
        return np.asarray(np.maximum(self.lower - points, points - self.upper).max(axis=1))

    def faces(self) -> list[Surface]:
        box = self.lower, self.upper
        return [Plane.across(i, end[i], *box) for i in range(self.dimension) for end in box]


class BallSolid(Solid):
    """A ball in two or more dimensions."""

    def __init__(self, center: Host, radius: float) -> None:
        super().__init__(center - radius, center + radius)
        self.center, self.radius = center, radius

    def distance(self, points: Host) -> Host:
        return np.asarray(np.sqrt(((points - self.center) ** 2).sum(axis=1)) - self.radius)

    def faces(self) -> list[Surface]:
        return [Sphere(self.center, self.radius)]

    def scatter(self, unit: UnitPoints) -> tuple[Host, Host]:
        draws, d = unit(self.dimension + 1), self.dimension
        directions, area = sphere_directions(draws[:, 1:])
        points = self.center + self.radius * draws[:, :1] ** (1 / d) * directions
        return points, np.full(len(points), area * self.radius**d / d / len(points))


def sphere_directions(unit: Host) -> tuple[Host, float]:
    """Map the unit cube evenly onto the unit sphere; also return the sphere's area."""
    from scipy.special import gamma, ndtri

    gaussian, d = ndtri(np.clip(unit, EPSILON, 1 - EPSILON)), unit.shape[1]
    directions = gaussian / np.linalg.norm(gaussian, axis=1, keepdims=True)
    return directions, float(2 * np.pi ** (d / 2) / gamma(d / 2))


class PolygonSolid(Solid):
    """A simple polygon."""

    def __init__(self, vertices: Host) -> None:
        super().__init__(vertices.min(axis=0), vertices.max(axis=0))
        self.vertices, self._ends = vertices, np.roll(vertices, -1, axis=0)

    def _blockwise(self, function: Callable[[Host, Host], Host], points: Host) -> Host:
        blocks = np.array_split(points, 1 + len(points) * len(self.vertices) // _POLYGON_BLOCK)
        return np.concatenate([function(block[:, :1], block[:, 1:]) for block in blocks])

    def inside(self, points: Host) -> Host:
        (x0, y0), (x1, y1) = self.vertices.T, self._ends.T

        def odd_crossings(x: Host, y: Host) -> Host:
            to_the_right = ((x1 - x0) * (y - y0) > (x - x0) * (y1 - y0)) == (y1 > y0)
            return np.asarray((((y0 > y) != (y1 > y)) & to_the_right).sum(axis=1) % 2 == 1)

        return self._blockwise(odd_crossings, points)

    def distance(self, points: Host) -> Host:
        (x0, y0), (dx, dy) = self.vertices.T, (self._ends - self.vertices).T

        def to_edges(x: Host, y: Host) -> Host:
            along = np.clip(((x - x0) * dx + (y - y0) * dy) / (dx**2 + dy**2), 0, 1)
            squares = (x - x0 - along * dx) ** 2 + (y - y0 - along * dy) ** 2
            return np.asarray(np.sqrt(squares.min(axis=1)))

        return np.asarray(self._blockwise(to_edges, points) * np.where(self.inside(points), -1, 1))

    def faces(self) -> list[Surface]:
        return [
            Plane(a, np.array([b[1] - a[1], a[0] - b[0]]), np.minimum(a, b), np.maximum(a, b))
            for a, b in zip(self.vertices, self._ends, strict=True)
        ]

    def crossing_edges(self) -> tuple[int, int] | None:
        """Two edges that cross, touch or fold back on each other, if there are any."""
        starts, ends = (z @ [1, 1j] for z in (self.vertices - self.lower, self._ends - self.lower))
        for i, (a, b) in enumerate(zip(starts, ends, strict=True)):
            # With this edge turned onto [0, length] of the real axis, the others from p to q.
            length = abs(b - a)
            p, q = (np.roll(z - a, -i)[1:] * (length / (b - a)) for z in (starts, ends))
            flat = (np.abs(p.imag) <= self.gap) & (np.abs(q.imag) <= self.gap)
            reaches = np.minimum(p.imag, q.imag) <= self.gap
            reaches &= np.maximum(p.imag, q.imag) >= -self.gap
            with np.errstate(all="ignore"):
                cut = p.real + (q.real - p.real) * np.clip(p.imag / (p.imag - q.imag), 0, 1)
            low = np.where(flat, np.minimum(p.real, q.real), cut)
            high = np.where(flat, np.maximum(p.real, q.real), cut)
            meets = reaches & (low <= length + self.gap) & (high >= -self.gap)
            meets[0], meets[-1] = flat[0] and q[0].real < length, False
            if meets.any():
                return i, (i + 1 + int(meets.argmax())) % len(starts)
        return None


class ImplicitSolid(BoxSolid):
    """The part of a box where a level function is negative."""

    def __init__(self, level: Node, lower: Host, upper: Host) -> None:
        self.level, self._zeros = level, LevelSet(level, lower, upper)
        self._branches, self._seams = zeros_of(level, lower, upper)
        reaches = (surface.reach for surface in self._branches + self._seams)
        super().__init__(lower, upper, max(reaches, default=0.0))

    def inside(self, points: Host) -> Host:
        return np.asarray((super().distance(points) < 0) & (self._zeros.values(points) < 0))

    def distance(self, points: Host) -> Host:
        found = self._zeros.distance(points)
        if self._seams:
            found = self._with_seams(points, found)
        return np.asarray(np.maximum(super().distance(points), found))

    def _with_seams(self, points: Host, distances: Host) -> Host:
        """A level tells nothing of how near its seams are, so it is read on both sides of each."""
        signs = np.where(self._zeros.values(points) < 0, -1.0, 1.0)
        own, others = np.abs(distances), np.full(len(points), np.inf)
        for seam in self._seams:
            apart, normals = seam.distance(points), seam.normals(points)
            # On a seam the level's slope may be infinite, which would pass for a zero.
            own[np.abs(apart) <= self.gap] = np.inf
            near = np.flatnonzero(np.abs(apart) < own)
            for step in -self.gap, self.gap:
                beyond = self._zeros.distance(
                    points[near] - (apart + step)[near, None] * normals[near]
                )
                through = np.maximum(np.abs(apart[near]), signs[near] * beyond)
                others[near] = np.minimum(others[near], through)
        return np.asarray(signs * np.minimum(own, others))

    def faces(self) -> list[Surface]:
        return super().faces() + [p for s in self._branches + self._seams for p in parts_of(s)]


class Combination(Solid):
    """A set operation on solids. Chains of one operation stay flat, however long."""

    def __init__(self, parts: list[Solid], lower: Host, upper: Host) -> None:
        # The faces of a far larger part bring their round-off with them.
        own = np.abs([lower, upper]).max()
        faces = (s for p in parts if p.reach > own for s in p.surfaces.meeting(lower, upper))
        super().__init__(lower, upper, max((face.reach for face in faces), default=0.0))
        self.parts = parts
        self.count = limits.PARTS.require(sum(part.count for part in parts))
        self.nesting = limits.NESTING.require(1 + max(part.nesting for part in parts))

    @classmethod
    def _chain(cls, first: Solid, second: Solid) -> list[Solid]:
        return [*first.parts, second] if isinstance(first, cls) else [first, second]

    def faces(self) -> list[Surface]:
        return [face for part in self.parts for face in part.surfaces]

    def primitives(self) -> list[Solid]:
        return [primitive for part in self.parts for primitive in part.primitives()]

    def contains(self, points: Host, slack: float = 0.0) -> Host:
        distance, reach = self.distance(points), self.slack + slack
        found = distance <= reach
        # Where parts share a face, as in an L cut from a square, the distance is zero on pieces
        # that bound nothing. A point there needs an inside point close by.
        edge = np.flatnonzero(np.abs(distance) <= reach)
        meeting = sum(np.abs(p.distance(points[edge])) <= reach for p in self.primitives())
        doubtful = edge[np.greater(meeting, 1)]
        found[doubtful] = self.nudge(points[doubtful], slack)[1]
        return found


class Union(Combination):
    """The points of any part."""

    def __init__(self, a: Solid, b: Solid) -> None:
        box = np.minimum(a.lower, b.lower), np.maximum(a.upper, b.upper)
        super().__init__(self._chain(a, b), *box)

    def inside(self, points: Host) -> Host:
        return np.asarray(np.any([part.inside(points) for part in self.parts], axis=0))

    def distance(self, points: Host) -> Host:
        return np.asarray(np.min([part.distance(points) for part in self.parts], axis=0))

    def scatter(self, unit: UnitPoints) -> tuple[Host, Host]:
        pieces = []
        for i, part in enumerate(self.parts):
            points, weights = part.scatter(unit)
            own = part.inside(points)
            for earlier in self.parts[:i]:
                own &= ~earlier.inside(points)
            pieces.append((points[own], weights[own]))
        return np.concatenate([p for p, _ in pieces]), np.concatenate([w for _, w in pieces])


class Intersection(Combination):
    """The points of every part."""

    def __init__(self, a: Solid, b: Solid) -> None:
        box = np.maximum(a.lower, b.lower), np.minimum(a.upper, b.upper)
        super().__init__(self._chain(a, b), *box)

    def inside(self, points: Host) -> Host:
        return np.asarray(np.all([part.inside(points) for part in self.parts], axis=0))

    def distance(self, points: Host) -> Host:
        return np.asarray(np.max([part.distance(points) for part in self.parts], axis=0))

    def scatter(self, unit: UnitPoints) -> tuple[Host, Host]:
        covers = [part.scatter(unit) for part in self.parts] + [super().scatter(unit)]
        return min(covers, key=lambda cover: cover[1].sum())


class Difference(Combination):
    """The points of the first part that are in no other."""

    def __init__(self, a: Solid, b: Solid) -> None:
        super().__init__(self._chain(a, b), a.lower, a.upper)

    def inside(self, points: Host) -> Host:
        first, *holes = (part.inside(points) for part in self.parts)
        return np.asarray(first & ~np.any(holes, axis=0))

    def distance(self, points: Host) -> Host:
        first, *holes = (part.distance(points) for part in self.parts)
        return np.asarray(np.maximum(first, -np.min(holes, axis=0)))

    def scatter(self, unit: UnitPoints) -> tuple[Host, Host]:
        return self.parts[0].scatter(unit)


class Membership:
    """A test on a solid as an operation of the graph: being in it, or on its boundary."""

    def __init__(self, solid: Solid, name: str, boundary_slack: float | None = None) -> None:
        self.solid, self._slack, self.__name__ = solid, boundary_slack, name

    @property
    def surfaces(self) -> Surfaces:
        """Where the answer changes."""
        return self.solid.surfaces

    def __call__(self, *coordinates: Host) -> Host:
        spread = np.broadcast_arrays(*map(np.atleast_1d, coordinates))
        points = np.column_stack([column.ravel() for column in spread])
        distances = self.solid.distance(points).reshape(spread[0].shape)
        if self._slack is None:
            return distances <= self.solid.gap
        return np.asarray(np.abs(distances) <= self._slack)
