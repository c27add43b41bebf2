"""The smooth surfaces that boundaries are made of: planes, spheres and level sets."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

import numpy as np

from rfsolve.arrays import EPSILON, Host
from rfsolve.symbolic import nodes
from rfsolve.symbolic.derivatives import differentiate
from rfsolve.symbolic.nodes import ZERO, Node
from rfsolve.symbolic.program import Program, by_axis, stack

# Samples along a line in the search for a level set's crossings. Turning points are found too,
# so only wiggles shorter than two samples can hide.
_SCAN = 96
# A line that spans only a part of the level set's box takes its share, but at least this.
_LEAST_SCAN = 6
# The Illinois method gains a factor 1.44 in digits per step; steep levels need the rest.
_ROOT_STEPS = 60


class Surface(ABC):
    """The zero set of a smooth function, of which only the part in a box matters."""

    def __init__(self, lower: Host, upper: Host) -> None:
        self.lower, self.upper = lower, upper

    @property
    @abstractmethod
    def level(self) -> Node:
        """The function that is zero on the surface."""

    @abstractmethod
    def values(self, points: Host) -> Host:
        """The level at the points."""

    @abstractmethod
    def normals(self, points: Host) -> Host:
        """Unit normals, of either orientation, at points on the surface."""

    @abstractmethod
    def crossings(self, points: Host, axis: int, start: float, stop: float) -> Host:
        """Where the lines along an axis through the points cross: ``(n, k)``, padded with NaN.

        All crossings between ``start`` and ``stop`` are included.
        """

    @abstractmethod
    def meets(self, lower: Host, upper: Host) -> bool:
        """Whether the surface may pass through a box."""


class Plane(Surface):
    """The plane through a point. ``axis`` is the one that it is perpendicular to, if any."""

    def __init__(self, point: Host, normal: Host, lower: Host, upper: Host) -> None:
        super().__init__(lower, upper)
        self.point, self.normal = point, normal / np.sqrt(normal @ normal)
        along = np.flatnonzero(normal)
        self.axis = int(along[0]) if len(along) == 1 else None

    @classmethod
    def across(cls, axis: int, position: float, lower: Host, upper: Host) -> Plane:
        """The slice of a box at a position along an axis."""
        lower, upper, normal = lower.copy(), upper.copy(), np.zeros(len(lower))
        lower[axis] = upper[axis] = position
        normal[axis] = 1.0
        return cls(lower, normal, lower, upper)

    @property
    def level(self) -> Node:
        pairs = enumerate(zip(self.point, self.normal, strict=True))
        return sum(((nodes.coordinate(i) - p) * n for i, (p, n) in pairs), ZERO)

    def values(self, points: Host) -> Host:
        return np.asarray(((points - self.point) * self.normal).sum(axis=1))

    def normals(self, points: Host) -> Host:
        return np.broadcast_to(self.normal, points.shape)

    def crossings(self, points: Host, axis: int, start: float, stop: float) -> Host:
        if abs(self.normal[axis]) < EPSILON:
            return np.empty((len(points), 0))
        offsets = points - self.point
        offsets[:, axis] = 0.0
        rise: Host = (offsets * self.normal).sum(axis=1, keepdims=True) / self.normal[axis]
        return np.asarray(self.point[axis] - rise)

    def meets(self, lower: Host, upper: Host) -> bool:
        if self.axis is not None:
            return bool(lower[self.axis] <= self.point[self.axis] <= upper[self.axis])
        low, high = (lower - self.point) * self.normal, (upper - self.point) * self.normal
        return bool(np.minimum(low, high).sum() <= 0 <= np.maximum(low, high).sum())


class Sphere(Surface):
    """A sphere in two or more dimensions."""

    def __init__(self, center: Host, radius: float) -> None:
        super().__init__(center - radius, center + radius)
        self.center, self.radius = center, radius

    @property
    def level(self) -> Node:
        squares = ((nodes.coordinate(i) - c) ** 2 for i, c in enumerate(self.center))
        return sum(squares, ZERO) - self.radius**2

    def values(self, points: Host) -> Host:
        return np.asarray(((points - self.center) ** 2).sum(axis=1) - self.radius**2)

    def normals(self, points: Host) -> Host:
        return _unit(points - self.center)

    def crossings(self, points: Host, axis: int, start: float, stop: float) -> Host:
        offsets = points - self.center
        offsets[:, axis] = 0.0
        left = self.radius**2 - (offsets**2).sum(axis=1, keepdims=True)
        return np.asarray(self.center[axis] + np.sqrt(np.where(left > 0, left, np.nan)) * [-1, 1])

    def meets(self, lower: Host, upper: Host) -> bool:
        nearest = np.clip(self.center, lower, upper) - self.center
        farthest = np.maximum(self.center - lower, upper - self.center)
        return bool(nearest @ nearest <= self.radius**2 <= farthest @ farthest)


class LevelSet(Surface):
    """The zero set of any differentiable expression of the space coordinates."""

    def __init__(self, level: Node, lower: Host, upper: Host) -> None:
        super().__init__(lower, upper)
        self._level = level
        gradient = [differentiate([level], axis)[0] for axis in range(len(lower))]
        self._value, self._gradient = Program([level]), Program(gradient)
        self._slopes = [Program([slope]) for slope in gradient]

    @property
    def level(self) -> Node:
        return self._level

    def values(self, points: Host) -> Host:
        return np.asarray(_evaluate(self._value, points)[:, 0])

    def distance(self, points: Host) -> Host:
        """The signed distance to first order; infinite where the level is flat or undefined."""
        values, slopes = self.values(points), _length(_evaluate(self._gradient, points))
        with np.errstate(all="ignore"):
            distance = np.where(values == 0, 0.0, values / slopes)
        return np.where(np.isnan(distance), np.where(values < 0, -np.inf, np.inf), distance)

    def normals(self, points: Host) -> Host:
        return _unit(_evaluate(self._gradient, points))

    def crossings(self, points: Host, axis: int, start: float | Host, stop: float | Host) -> Host:
        def along(program: Program) -> Callable[[Host, Host], Host]:
            def values(lines: Host, positions: Host) -> Host:
                columns = {**by_axis(points[lines], False), axis: positions}
                return np.asarray(stack(program(columns), len(lines))[0])

            return values

        # A little past each end, where a shape may touch its box.
        lengths = np.broadcast_to(stop - start, len(points))
        share = lengths.max(initial=0.0) / (self.upper - self.lower)[axis]
        count = int(np.clip(_SCAN * share, _LEAST_SCAN, _SCAN))
        scan = np.linspace(start - 1e-3 * lengths, stop + 1e-3 * lengths, count, axis=1)
        turns = roots_between(along(self._slopes[axis]), scan)
        scan = np.sort(np.hstack([scan, np.where(np.isnan(turns), scan[:, -1:], turns)]), axis=1)
        return roots_between(along(self._value), scan)

    def meets(self, lower: Host, upper: Host) -> bool:
        count = 9
        if len(lower) > 3:
            return True
        distance = self.distance(grid(lower, upper, count))
        far = np.linalg.norm(upper - lower) * 2 / count
        return not (np.all(distance > far) or np.all(distance < -far))


def grid(lower: Host, upper: Host, count: int | Iterable[int]) -> Host:
    """The centres of a box's equal cells, ``count`` along each axis."""
    counts = [count] * len(lower) if isinstance(count, int) else count
    units = np.meshgrid(*((np.arange(n) + 0.5) / n for n in counts), indexing="ij")
    return np.asarray(lower + (upper - lower) * np.stack(units, axis=-1).reshape(-1, len(lower)))


def _evaluate(program: Program, points: Host) -> Host:
    return stack(program(by_axis(points, False)), len(points)).T


def _length(vectors: Host) -> Host:
    return np.asarray(np.sqrt((vectors**2).sum(axis=1)))


def _unit(vectors: Host) -> Host:
    with np.errstate(all="ignore"):
        return np.asarray(vectors / _length(vectors)[:, None])


def roots_between(function: Callable[[Host, Host], Host], scan: Host) -> Host:
    """The sign changes of ``function(line, position)`` between the columns of ``scan``."""
    lines = np.repeat(np.arange(len(scan)), scan.shape[1])
    values = function(lines, scan.ravel()).reshape(scan.shape)
    changes = ((values[:, :-1] < 0) != (values[:, 1:] < 0)) & np.isfinite(np.diff(values, axis=1))
    line, column = np.nonzero(changes)
    a, b = scan[line, column], scan[line, column + 1]
    fa, fb = values[line, column], values[line, column + 1]
    precision = 2 * EPSILON * np.abs(scan).max(initial=0.0)
    for _ in range(_ROOT_STEPS):
        c = b - fb * (b - a) / np.where(fb == fa, 1.0, fb - fa)
        if np.all(np.abs(c - b) <= precision):
            break
        fc = function(line, c)
        crossed = (fc < 0) != (fb < 0)
        a, fa, b, fb = np.where(crossed, b, a), np.where(crossed, fb, fa / 2), c, fc
    roots = np.full((len(scan), changes.sum(axis=1).max(initial=0)), np.nan)
    roots[line, np.cumsum(changes, axis=1)[line, column] - 1] = b
    return roots


class Surfaces:
    """Distinct surfaces, searchable by box. Coincident planes or spheres become one."""

    def __init__(self, surfaces: Iterable[Surface], gap: float) -> None:
        self._all: list[Surface] = []
        self._by_shape: dict[object, list[int]] = {}
        self._gap = gap
        for surface in surfaces:
            similar = self._by_shape.setdefault(_shape_key(surface), [])
            twin = next((i for i in similar if _coincide(self._all[i], surface, gap)), None)
            if twin is None:
                similar.append(len(self._all))
                self._all.append(surface)
            elif isinstance(old := self._all[twin], Plane):
                box = np.minimum(old.lower, surface.lower), np.maximum(old.upper, surface.upper)
                self._all[twin] = Plane(old.point, old.normal, *box)

    def __iter__(self) -> Iterator[Surface]:
        return iter(self._all)

    def __contains__(self, surface: Surface) -> bool:
        similar = self._by_shape.get(_shape_key(surface), [])
        return any(_coincide(self._all[i], surface, self._gap) for i in similar)

    @cached_property
    def _bounds(self) -> tuple[Host, Host]:
        return np.array([s.lower for s in self]), np.array([s.upper for s in self])

    def meeting(self, lower: Host, upper: Host) -> list[Surface]:
        """Those that may pass through a box."""
        low, high = self._bounds
        near = np.flatnonzero(((low <= upper) & (high >= lower)).all(axis=1))
        return [self._all[i] for i in near if self._all[i].meets(lower, upper)]


def _shape_key(surface: Surface) -> object:
    if isinstance(surface, Plane):
        return np.abs(surface.normal).round(6).tobytes()
    return Sphere if isinstance(surface, Sphere) else surface.level


def _coincide(a: Surface, b: Surface, gap: float) -> bool:
    if isinstance(a, Plane) and isinstance(b, Plane):
        tilt = min(np.abs(a.normal - b.normal).max(), np.abs(a.normal + b.normal).max())
        return bool(abs((b.point - a.point) @ a.normal) <= gap and tilt < 1e-12)
    return bool(max(np.abs(a.lower - b.lower).max(), np.abs(a.upper - b.upper).max()) <= gap)
