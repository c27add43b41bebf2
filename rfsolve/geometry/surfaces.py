"""The smooth surfaces that boundaries are made of: planes, spheres and level sets."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from rfsolve.arrays import EPSILON, Host
from rfsolve.geometry.bounds import LevelBounds, bounds_in
from rfsolve.geometry.roots import all_roots, by_line
from rfsolve.symbolic import nodes
from rfsolve.symbolic.derivatives import differentiate
from rfsolve.symbolic.nodes import ZERO, Node
from rfsolve.symbolic.program import Program, by_axis, stack

# Samples along a line in the search for a level set's crossings, and more where it has details.
_SCAN = 96
# A line that spans only a part of the level set's box takes its share, but at least this.
_LEAST_SCAN = 6
# A level set is known by its crossings with so many lines along each axis, and more at details.
_SAMPLED_LINES = 36
# Its round-off is measured over steps of about this fraction of its box.
_NOISE_STEP = 1e-8
# Planes are compared only if their normals differ by less than about this. Round-off tilts a face
# further only if it is shorter than the slack of a boundary.
_TILT = 1e-4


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
    def distance(self, points: Host) -> Host:
        """The distance, with the sign of the level. It may hold only near the surface."""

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

    @property
    def reach(self) -> float:
        """The size of a number whose round-off is as large as that of the surface's place."""
        return 0.0

    def holds(self, other: Surface, gap: float) -> bool:
        """Whether another, in its own box, is nowhere further than a gap from this one."""
        if not isinstance(other, LevelSet):
            return False
        # The walls of their boxes keep those that are apart out of each other's cells.
        if np.maximum(self.lower - other.upper, other.lower - self.upper).max() > gap:
            return False
        return len(other.samples) > 0 and bool((np.abs(self.distance(other.samples)) <= gap).all())

    def over(self, lower: Host, upper: Host) -> Surface:
        """The same surface in a larger box."""
        return self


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

    def distance(self, points: Host) -> Host:
        return self.values(points)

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

    @property
    def reach(self) -> float:
        return float(np.abs(self.point).max()) if self.axis is None else 0.0

    def holds(self, other: Surface, gap: float) -> bool:
        if not isinstance(other, Plane):
            return super().holds(other, gap) and not self._may_miss(other, gap)
        # A short face's normal has much round-off, which counts only as far as the face goes.
        tilt = self.normal - (self.normal @ other.normal) * other.normal
        reach = np.maximum(other.upper - other.point, other.point - other.lower)
        return bool(max(abs((other.point - self.point) @ self.normal), np.abs(tilt) @ reach) <= gap)

    def _may_miss(self, other: Surface, gap: float) -> bool:
        """Whether a level set that its samples put on a wall may have a bump between them."""
        if self.axis is None or not isinstance(other, LevelSet):
            return False
        lower, upper = other.lower.copy(), other.upper.copy()
        lower[self.axis] = upper[self.axis] = self.point[self.axis]
        on_wall = np.abs(bounds_in(other.level, lower, upper)).max()
        lower[self.axis], upper[self.axis] = lower[self.axis] - gap, upper[self.axis] + gap
        # Beside what a gap adds, the level on the wall itself should be nothing.
        return bool(on_wall > np.abs(bounds_in(other.level, lower, upper)).max() * 0.9)

    def over(self, lower: Host, upper: Host) -> Surface:
        return Plane(self.point, self.normal, lower, upper)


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

    def distance(self, points: Host) -> Host:
        return np.asarray(_length(points - self.center) - self.radius)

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

    @property
    def reach(self) -> float:
        return float(np.abs(self.center).max()) + self.radius

    def holds(self, other: Surface, gap: float) -> bool:
        if not isinstance(other, Sphere):
            return super().holds(other, gap)
        return bool(
            np.abs(self.center - other.center).max() + abs(self.radius - other.radius) <= gap
        )


class LevelSet(Surface):
    """The zero set of any differentiable expression of the space coordinates."""

    def __init__(self, level: Node, lower: Host, upper: Host) -> None:
        super().__init__(lower, upper)
        self._level = level
        gradient = [differentiate([level], axis)[0] for axis in range(len(lower))]
        self._value, self._gradient = Program([level]), Program(gradient)

    @property
    def level(self) -> Node:
        return self._level

    @cached_property
    def bounds(self) -> LevelBounds:
        """What is certain of the level in any box."""
        return LevelBounds(self._level, self._gradient.outputs, self.lower, self.upper)

    @cached_property
    def samples(self) -> Host:
        """Points all over it, in up to three dimensions."""
        d, axes = len(self.lower), sorted(self._level.axes)
        if d > 3:
            return np.empty((0, d))
        # Multiples of irrational numbers spread evenly, and share no symmetry with a shape.
        unit = np.outer(1 + np.arange(_SAMPLED_LINES), np.sqrt([2, 3, 5][:d])) % 1
        through = np.vstack([self.lower + (self.upper - self.lower) * unit, self.bounds.details])
        points, along = np.tile(through, (len(axes), 1)), np.repeat(axes, len(through))
        lines, roots = self.roots(points, along, self.lower[along], self.upper[along])
        points = points[lines]
        points[np.arange(len(lines)), along[lines]] = roots
        return np.asarray(points[((points >= self.lower) & (points <= self.upper)).all(axis=1)])

    def values(self, points: Host) -> Host:
        return np.asarray(_evaluate(self._value, points)[:, 0])

    def distance(self, points: Host) -> Host:
        """To first order; infinite where the level is flat or undefined."""
        values, slopes = self.values(points), _length(_evaluate(self._gradient, points))
        with np.errstate(all="ignore"):
            distance = np.where(values == 0, 0.0, values / slopes)
        return np.where(np.isnan(distance), np.where(values < 0, -np.inf, np.inf), distance)

    def normals(self, points: Host) -> Host:
        return _unit(_evaluate(self._gradient, points))

    def crossings(self, points: Host, axis: int, start: float, stop: float) -> Host:
        each = (np.full(len(points), value) for value in (axis, start, stop))
        return by_line(*self.roots(points, *each), len(points))

    def roots(self, points: Host, axes: Host, starts: Host, stops: Host) -> tuple[Host, Host]:
        """Which lines cross and where, in order, if each has its own axis and ends."""
        is_along = axes == np.arange(points.shape[1])[:, None]
        fixed = np.where(is_along, 0.0, points.T)

        def placed(lines: Host, positions: Host) -> dict[int, Host]:
            pairs = enumerate(zip(fixed, is_along, strict=True))
            return {axis: own[lines] + moves[lines] * positions for axis, (own, moves) in pairs}

        def values(lines: Host, positions: Host) -> Host:
            return np.broadcast_to(self._value(placed(lines, positions))[0], positions.shape)

        def slopes(lines: Host, positions: Host) -> Host:
            found = np.choose(axes[lines], self._gradient(placed(lines, positions)))
            return np.broadcast_to(found, positions.shape)

        scan = self._scan(axes, starts, stops)
        count = scan.shape[1]
        grids = (own.repeat(count) for own in fixed)
        places = {
            axis: np.where(moves.repeat(count), scan.ravel(), own) if moves.any() else own
            for axis, (own, moves) in enumerate(zip(grids, is_along, strict=True))
        }
        levels = np.broadcast_to(self._value(places)[0], scan.size).reshape(scan.shape)
        return all_roots(values, slopes, scan, levels)

    def _scan(self, axes: Host, starts: Host, stops: Host) -> Host:
        """A row of positions for each line, a little past its ends, where a box may touch."""
        margins = 1e-3 * (stops - starts)
        ends = np.array([starts - margins, stops + margins])
        share = ((stops - starts) / (self.upper - self.lower)[axes]).max(initial=0.0)
        count = int(np.clip(_SCAN * share, _LEAST_SCAN, _SCAN))
        scan = ends[0, :, None] + (ends[1] - ends[0])[:, None] * np.linspace(0, 1, count)
        return self.bounds.with_details(scan, axes)

    def meets(self, lower: Host, upper: Host) -> bool:
        return len(lower) > 3 or bool(self.bounds.may_vanish(lower[None], upper[None])[0])

    @cached_property
    def reach(self) -> float:
        """Measured, since terms may cancel: over short steps, third differences are all noise."""
        points, size = self.samples[:_SAMPLED_LINES], self.upper - self.lower
        # Steps of one length could keep in phase with the rounding.
        lengths = _NOISE_STEP * size.max() * np.sqrt(2 + np.arange(len(points)))
        steps = np.outer(np.arange(4), lengths)[..., None] * self.normals(points)
        distances = self.distance((points + steps).reshape(-1, len(size))).reshape(4, -1)
        with np.errstate(all="ignore"):
            noise = np.abs(np.diff(distances, 3, axis=0))
        noise = noise[np.isfinite(noise)]
        return float(np.quantile(noise, 0.75) / (4 * EPSILON)) if len(noise) else 0.0

    def holds(self, other: Surface, gap: float) -> bool:
        is_equal = isinstance(other, LevelSet) and other.level is self._level
        return is_equal or super().holds(other, gap)

    def over(self, lower: Host, upper: Host) -> Surface:
        is_same = (lower == self.lower).all() and (upper == self.upper).all()
        return self if is_same else LevelSet(self._level, lower, upper)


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


class Surfaces:
    """Distinct surfaces, searchable by box. Those that coincide become one."""

    def __init__(self, surfaces: Iterable[Surface], gap: float) -> None:
        self._gap, kept = gap, dict[int, Surface]()
        self._kept, self._by_shape = kept, dict[object, list[int]]()
        for number, surface in enumerate(surfaces):
            # A long face may join several short ones, which are too far apart to tell alike.
            twins = self._twins(surface)
            for old in (kept[twin] for twin in twins):
                box = np.minimum(old.lower, surface.lower), np.maximum(old.upper, surface.upper)
                surface = (old if old.holds(surface, gap) else surface).over(*box)
            for twin in twins[1:]:
                del kept[twin]
            kept[place := twins[0] if twins else number] = surface
            self._by_shape.setdefault(_shape_key(surface), []).append(place)
        self._all = list(kept.values())

    def _twins(self, surface: Surface) -> list[int]:
        key, gap = _shape_key(surface), self._gap
        if isinstance(key, int):
            keys: list[object] = [key - 1, key, key + 1, LevelSet]
        else:
            keys = [Sphere, LevelSet] if key is Sphere else [*self._by_shape]
        similar = {i for own in keys for i in self._by_shape.get(own, ()) if i in self._kept}
        return [i for i in sorted(similar) if coincide(self._kept[i], surface, gap)]

    def __iter__(self) -> Iterator[Surface]:
        return iter(self._all)

    def __contains__(self, surface: Surface) -> bool:
        return bool(self._twins(surface))

    @cached_property
    def _bounds(self) -> tuple[Host, Host]:
        return np.array([s.lower for s in self]), np.array([s.upper for s in self])

    def meeting(self, lower: Host, upper: Host) -> list[Surface]:
        """Those that may pass through a box."""
        low, high = self._bounds
        near = np.flatnonzero(((low <= upper) & (high >= lower)).all(axis=1))
        return [self._all[i] for i in near if self._all[i].meets(lower, upper)]


def coincide(a: Surface, b: Surface, gap: float) -> bool:
    """Whether one is a part of the other."""
    return a is b or a.holds(b, gap) or b.holds(a, gap)


def _shape_key(surface: Surface) -> object:
    """The kind of a curved surface, or a number that differs by at most 1 for parallel planes."""
    if not isinstance(surface, Plane):
        return type(surface)
    direction = 1 / np.sqrt(np.pi + np.arange(len(surface.normal)))
    return int(abs(surface.normal @ direction) / _TILT)
