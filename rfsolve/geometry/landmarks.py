"""The places along an axis where the cross-section of an arrangement of surfaces changes.

They are the corners where surfaces meet, and the points where a surface, or the curve in which
two meet, is perpendicular to the axis. Between them, every cross-section varies smoothly.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from weakref import WeakKeyDictionary

import numpy as np

from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.geometry.surfaces import LevelSet, Plane, Sphere, Surface, grid
from rfsolve.symbolic.derivatives import differentiate
from rfsolve.symbolic.nodes import Node
from rfsolve.symbolic.program import Program, by_axis, stack

# Newton starts along each free axis, for one cross-section in 2D or 3D and for a batch of them.
_STARTS, _BATCH_STARTS = {2: 32, 3: 12}, 6
# At a flat pole, the tilt falls only by a factor e with each.
_NEWTON_STEPS = 40
# A start is given up if so many steps do not halve its residual. Most have no root to go to.
_PATIENCE = 4
# Directions closer than this are parallel.
_PARALLEL = 1e-10


def landmarks(
    surfaces: Sequence[Surface],
    on: Surface | None,
    points: Host,
    free: Sequence[int],
    box: tuple[Host, Host],
    gap: float,
) -> Host:
    """Landmarks along ``free[0]`` in the slices through the points: ``(n, k, d)``, NaN-padded.

    The slices span the ``free`` axes of the box. With ``on``, only that surface's landmarks count.
    """
    walls = [Plane.across(axis, end[axis], *box) for axis in free[1:] for end in box]
    found = [np.empty((len(points), 0, points.shape[1]))]
    first = () if on is None else (on,)
    for subset, lower, upper in _subsets(first, [*surfaces, *walls], len(free), box, gap):
        marks: Host | None
        flat = {s.axis for s in subset if isinstance(s, Plane)} & set(free)
        if not any(isinstance(surface, LevelSet) for surface in subset):
            marks = _in_closed_form(subset, points, free)
        elif len(flat) + 1 == len(subset) == len(free):
            (axis,) = set(free) - flat
            marks = _along_line(subset, points, axis, box[0][axis], box[1][axis])
        elif len(free) == points.shape[1] and not set(subset) & set(walls):
            marks = _everywhere(subset, tuple(free))
        else:
            marks = _by_newton(subset, points, free, lower, upper)
        if marks is not None:
            within = np.asarray(((marks >= lower) & (marks <= upper)).all(axis=2, keepdims=True))
            found.append(np.where(within, marks, np.nan)[:, within.any(axis=(0, 2))])
    return np.concatenate(found, axis=1)


def _subsets(
    first: tuple[Surface, ...], pool: list[Surface], most: int, box: tuple[Host, Host], gap: float
) -> Iterator[tuple[tuple[Surface, ...], Host, Host]]:
    """Sets of up to ``most`` surfaces whose boxes overlap, each with that overlap."""
    lows, highs = np.array([s.lower for s in pool]) - gap, np.array([s.upper for s in pool]) + gap
    lower = np.max([box[0], *(s.lower for s in first)], axis=0) - gap
    upper = np.min([box[1], *(s.upper for s in first)], axis=0) + gap
    pending = [(first, 0, lower, upper)]
    while pending:
        subset, start, lower, upper = pending.pop()
        if subset:
            yield subset, lower, upper
        if len(subset) < most:
            low, high = np.maximum(lows[start:], lower), np.minimum(highs[start:], upper)
            for i in np.flatnonzero((low <= high).all(axis=1)).tolist():
                pending.append(((*subset, pool[start + i]), start + i + 1, low[i], high[i]))


def _in_closed_form(subset: Sequence[Surface], points: Host, free: Sequence[int]) -> Host | None:
    """Planes and spheres meet in a flat, or in a sphere within a flat."""
    planes = [s for s in subset if isinstance(s, Plane)]
    spheres = [s for s in subset if isinstance(s, Sphere)]
    if not spheres and (len(planes) < len(free) or all(p.axis is not None for p in planes)):
        return None
    origin, d = spheres[0].center if spheres else planes[0].point, points.shape[1]
    flats = [(p.normal, p.normal @ (p.point - origin)) for p in planes]
    for other in spheres[1:]:
        if not (apart := float(np.linalg.norm(other.center - origin))):
            return None
        offset = (spheres[0].radius ** 2 - other.radius**2 + apart**2) / (2 * apart)
        flats.append(((other.center - origin) / apart, offset))
    flats += [(np.eye(d)[i], points[:, i] - origin[i]) for i in range(d) if i not in free]

    foot, rest = np.zeros_like(points), np.eye(d)
    if flats:
        left, singular, right = np.linalg.svd([normal for normal, _ in flats])
        if singular[-1] < _PARALLEL:
            return None
        offsets = stack([offset for _, offset in flats], len(points)).T
        foot, rest = (offsets @ left / singular) @ right[: len(flats)], right[len(flats) :]
    if not spheres:
        return np.asarray((origin + foot)[:, None])
    direction = rest.T @ rest[:, free[0]]
    length = np.linalg.norm(direction)
    direction = direction / length if length > _PARALLEL else rest[0]
    square = 1 - (foot**2).sum(axis=1) / spheres[0].radius ** 2
    # Tangent surfaces touch in one point, which round-off must neither double nor lose.
    square = np.where(np.abs(square) < 1e-14, 0.0, np.where(square < 0, np.nan, square))
    reach = spheres[0].radius * np.sqrt(square)[:, None] * [-1, 1]
    return np.asarray((origin + foot)[:, None] + reach[..., None] * direction)


def _along_line(
    subset: Sequence[Surface], points: Host, axis: int, start: float, stop: float
) -> Host:
    """Where a level set crosses the line that planes across all the other axes share."""
    points = points.copy()
    for plane in subset:
        if isinstance(plane, Plane):
            points[:, plane.axis] = plane.point[plane.axis]
    (level,) = (s for s in subset if isinstance(s, LevelSet))
    roots = level.crossings(points, axis, start, stop)
    marks = np.repeat(points[:, None], roots.shape[1], axis=1)
    marks[..., axis] = roots
    return marks


class _Memo:
    """What has been found for some surfaces. It goes with the first of them to go."""

    def __init__(self) -> None:
        self.landmarks: dict[tuple[int, ...], Host] = {}
        self.critical_system = lru_cache(maxsize=256)(_critical_system)
        self._further: WeakKeyDictionary[Surface, _Memo] = WeakKeyDictionary()

    def of(self, surfaces: Iterable[Surface]) -> "_Memo":
        memo = self
        for surface in surfaces:
            memo = memo._further.get(surface) or memo._further.setdefault(surface, _Memo())
        return memo


def _everywhere(subset: tuple[Surface, ...], free: tuple[int, ...]) -> Host:
    """The landmarks that depend on no cell, found once for all of them."""
    if free not in (known := _MEMO.of(subset).landmarks):
        lower = np.max([s.lower for s in subset], axis=0)
        upper = np.min([s.upper for s in subset], axis=0)
        known[free] = _by_newton(subset, lower[None], free, lower, np.maximum(lower, upper))
    return known[free]


def _critical_system(levels: tuple[Node, ...], free: tuple[int, ...]) -> Program:
    """The equations of a landmark, then their Jacobian column by column."""
    equations = list(levels)
    if len(levels) < len(free):
        slopes = [differentiate(levels, axis) for axis in free[1:]]
        if len(levels) == 1:
            equations += [slope for (slope,) in slopes]
        else:
            equations.append(slopes[0][0] * slopes[1][1] - slopes[0][1] * slopes[1][0])
    return Program([*equations, *(n for axis in free for n in differentiate(equations, axis))])


_MEMO = _Memo()


def _by_newton(
    subset: Sequence[Surface], points: Host, free: Sequence[int], lower: Host, upper: Host
) -> Host:
    """Solve for landmarks from a grid of starts."""
    axes, q = list(free), len(free)
    memo = _MEMO.of(s for s in subset if isinstance(s, LevelSet))
    program = memo.critical_system(tuple(s.level for s in subset), tuple(free))
    size = (upper - lower)[axes]
    count = _STARTS[q] if len(points) == 1 else _BATCH_STARTS
    flat = {s.axis for s in subset if isinstance(s, Plane)}
    starts = grid(lower[axes], upper[axes], [1 if axis in flat else count for axis in axes])
    if len(points) == 1:
        details = np.vstack([s.bounds.details for s in subset if isinstance(s, LevelSet)])[:, axes]
        is_within = ((details >= lower[axes]) & (details <= upper[axes])).all(axis=1)
        starts = np.vstack([starts, details[is_within]])
    marks = np.repeat(points, len(starts), axis=0)
    marks[:, axes] = np.tile(starts, (len(points), 1))
    found, active = np.zeros(len(marks), bool), np.arange(len(marks))
    scale = size.max() or 1.0
    settled = 1e-13 + 1e-15 * np.abs([lower, upper]).max() / scale
    limits = np.full(len(marks), np.inf)
    with np.errstate(all="ignore"):
        for number in range(_NEWTON_STEPS):
            values = stack(program(by_axis(marks[active], False)), len(active)).T
            jacobian = values[:, q:].reshape(-1, q, q).transpose(0, 2, 1) * scale
            norms = np.linalg.norm(jacobian, axis=2, keepdims=True) + UNDERFLOW
            jacobian, residual = jacobian / norms, values[:, :q, None] / norms
            errors = np.abs(residual[..., 0])
            if len(subset) == 1:
                # A flat pole is reached when the normal is along the axis, wherever on it that is.
                errors[:, 1:] = np.fmin(errors[:, 1:], scale * np.abs(values[:, 1:q]) / norms[:, 0])
            error = errors.max(axis=1)
            usable = error < 1e3
            if not number % _PATIENCE:
                usable &= (error < limits[active]) | (error <= settled)
                limits[active] = error / 2
            if not number:
                # Only the starts that are next to all the surfaces, or else nearest, are needed.
                distances = (
                    np.abs(residual[:, : len(subset), 0]).max(axis=1).reshape(len(points), -1)
                )
                least = np.fmin.reduce(distances, axis=1, keepdims=True)
                usable &= (distances <= np.fmax(2 * least, np.sqrt(q) / count)).ravel()
            active, error = active[usable], error[usable]
            transposed = jacobian[usable].transpose(0, 2, 1)
            inverse = np.linalg.inv(transposed @ jacobian[usable] + 1e-14 * np.eye(q))
            step = (inverse @ transposed @ residual[usable])[..., 0]
            # A continuum of solutions that runs along the axis marks no place on it.
            found[active[(error <= settled) & (inverse[:, 0, 0] < 1e13)]] = True
            active, step = active[error > settled], step[error > settled]
            if not active.size:
                break
            step /= np.maximum(1, 4 * np.abs(step).max(axis=1, keepdims=True))
            marks[active[:, None], axes] -= scale * step
    marks[~found] = np.nan
    return _distinct(marks.reshape(len(points), len(starts), -1), 1e3 * settled * scale)


def _distinct(marks: Host, apart: float) -> Host:
    """Drop the repeats of each slice's landmarks."""
    order = np.argsort(marks @ np.sqrt(np.arange(2, 2 + marks.shape[2])), axis=1)
    marks = np.take_along_axis(marks, order[..., None], axis=1)
    marks[:, 1:][np.abs(np.diff(marks, axis=1)).max(axis=2) <= apart] = np.nan
    missing = np.isnan(marks[..., 0])
    order = np.argsort(missing, axis=1, kind="stable")[:, : (~missing).sum(axis=1).max()]
    return np.take_along_axis(marks, order[..., None], axis=1)
