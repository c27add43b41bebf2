"""The smooth surfaces that boundaries are made of: planes, spheres and level sets."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import EPSILON, Host
from rfsolve.ragged import padded
from rfsolve.symbolic import nodes
from rfsolve.symbolic.derivatives import differentiate
from rfsolve.symbolic.nodes import ZERO, Node
from rfsolve.symbolic.program import Program, by_axis, stack

# Samples along a line in the search for a level set's crossings. Turning points are found too,
# so only wiggles shorter than two samples can hide.
_SCAN = 96
# A line that spans only a part of the level set's box takes its share, but at least this.
_LEAST_SCAN = 6
# Regula falsi gains a factor 1.7 in digits per step; steep levels need the rest.
_ROOT_STEPS = 60
# A step that gains less than this tells nothing of the curvature, and the far end is halved.
_LEAST_DAMPING = 0.1
# A level dips between two samples by at most so many times its change around them. A parabola's
# figure is 1/4; the rest is for a narrow Gaussian, of which the samples see only the skirt.
_DEEPEST_DIP = 100.0

OnLines = Callable[[Host, Host], Host]
"""A function of lines' numbers, and of a position on each."""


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

    def crossings(self, points: Host, axis: int, start: float, stop: float) -> Host:
        each = (np.full(len(points), value) for value in (axis, start, stop))
        return _by_line(*self.roots(points, *each), len(points))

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

        # A little past each end, where a shape may touch its box.
        lengths = stops - starts
        share = (lengths / (self.upper - self.lower)[axes]).max(initial=0.0)
        count = int(np.clip(_SCAN * share, _LEAST_SCAN, _SCAN))
        scan = starts[:, None] + lengths[:, None] * np.linspace(-1e-3, 1 + 1e-3, count)
        grids = (own.repeat(count) for own in fixed)
        places = {
            axis: np.where(moves.repeat(count), scan.ravel(), own) if moves.any() else own
            for axis, (own, moves) in enumerate(zip(grids, is_along, strict=True))
        }
        levels = np.broadcast_to(self._value(places)[0], scan.size).reshape(scan.shape)
        found = _sign_changes(scan, levels), *_dips(values, slopes, scan, levels)
        brackets = _Brackets(*map(np.concatenate, zip(*found, strict=True)))
        roots = _roots(values, brackets)
        order = np.lexsort((roots, brackets.lines))
        return brackets.lines[order], roots[order]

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


class _Brackets(NamedTuple):
    """Intervals of some lines, and a function's values at their ends."""

    lines: Host
    starts: Host
    stops: Host
    first: Host
    last: Host

    def take(self, index: Host) -> _Brackets:
        return _Brackets(*(part[index] for part in self))


def roots_between(function: OnLines, scan: Host) -> Host:
    """The sign changes of a function between the columns of ``scan``."""
    values = function(np.arange(len(scan)).repeat(scan.shape[1]), scan.ravel())
    brackets = _sign_changes(scan, values.reshape(scan.shape))
    return _by_line(brackets.lines, _roots(function, brackets), len(scan))


def _intervals(scan: Host, values: Host, is_chosen: Host) -> _Brackets:
    lines, column = np.nonzero(is_chosen)
    found = _Brackets(lines, *(a[lines, column + end] for a in (scan, values) for end in (0, 1)))
    return found.take(np.isfinite(found.last - found.first))


def _sign_changes(scan: Host, values: Host) -> _Brackets:
    is_below = values < 0
    return _intervals(scan, values, is_below[:, :-1] != is_below[:, 1:])


def _dips(values: OnLines, slopes: OnLines, scan: Host, levels: Host) -> list[_Brackets]:
    """Pairs of roots between two samples, which hide only at a turning point or next to an end."""
    rises = np.diff(levels, axis=1)
    may_turn, is_rising = np.ones(levels.shape, bool), rises > 0
    may_turn[:, 1:-1] = is_rising[:, 1:] != is_rising[:, :-1]
    lines, column = np.nonzero(may_turn)
    around = np.abs(rises[lines, np.clip(column + np.array([[-1], [0]]), 0, rises.shape[1] - 1)])
    is_near = np.abs(levels[lines, column]) <= _DEEPEST_DIP * np.fmax(*around)
    may_turn[lines, column] = is_near | (column % rises.shape[1] == 0)
    near = _intervals(scan, levels, may_turn[:, :-1] | may_turn[:, 1:])
    near = near.take((near.first < 0) == (near.last < 0))
    first, last = slopes(np.tile(near.lines, 2), np.append(near.starts, near.stops)).reshape(2, -1)
    falls = np.where(near.first < 0, -1.0, 1.0) * (near.starts - near.stops)
    is_dip = (first * falls >= 0) & (last * falls <= 0)
    is_dip &= np.abs(near.first) <= _DEEPEST_DIP * (first - last) * falls
    if not len((near := near.take(is_dip)).lines):
        return []
    # An extremum's value has twice the digits of its place.
    slack = np.sqrt(EPSILON) * (near.stops - near.starts).min()
    turns = _roots(slopes, near._replace(first=first[is_dip], last=last[is_dip]), slack)
    depths = values(near.lines, turns)
    halves = near._replace(stops=turns, last=depths), near._replace(starts=turns, first=depths)
    return [half.take((depths < 0) != (near.first < 0)) for half in halves]


def _roots(function: OnLines, brackets: _Brackets, slack: float = 0.0) -> Host:
    """One in each bracket, by regula falsi as Anderson and Björck damp it."""
    lines, a, b, fa, fb = brackets
    precision = slack + 2 * EPSILON * np.abs([a, b]).max(initial=0.0)
    roots, waiting = b.copy(), np.arange(len(lines))
    for _ in range(_ROOT_STEPS):
        roots[waiting] = c = b - fb * (b - a) / np.where(fb == fa, 1.0, fb - fa)
        if not (going := np.flatnonzero(np.abs(c - b) > precision)).size:
            break
        waiting, a, fa, b, fb, c = (own[going] for own in (waiting, a, fa, b, fb, c))
        fc = function(lines[waiting], c)
        crossed, damping = (fc < 0) != (fb < 0), 1 - fc / fb
        damped = fa * np.where(damping > _LEAST_DAMPING, damping, 0.5)
        a, fa, b, fb = np.where(crossed, b, a), np.where(crossed, fb, damped), c, fc
    return roots


def _by_line(lines: Host, roots: Host, count: int) -> Host:
    return np.asarray(np.append(roots, np.nan)[padded(lines, np.arange(len(lines)), count)])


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
