"""The poles of a curved surface, where it is perpendicular to an axis.

A mesh that resolves them overlooks no body, however small.
"""

from collections.abc import Callable
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.geometry.arrangement import Arrangement
from rfsolve.geometry.critical import critical_points, critical_system
from rfsolve.geometry.surfaces import Surface, grid

# Starts of Newton's method along each axis, by the number of axes.
_STARTS = {2: 32, 3: 12}
# A step is at most this fraction of the box, and a pole as flat as x⁴ gains only a third with each.
_LONGEST_STEP, _MOST_STEPS = 0.25, 60
# The square of the least singular value, of a Jacobian with unit rows, that a step heeds.
_DAMPING = 1e-14
# A normal that strays less than this from an axis is along it.
_TILT = 1e-9
# Poles this close, as a fraction of the box, are one.
_SAME = 1e-7
# A pole is flat if its least curvature is below this, in the unit of the box.
_FLAT = 1e-3
# A point taken at random is on a ledge if its normal strays less than this from an axis.
_LEDGE_TILT = 1e-6


class Ledges(NamedTuple):
    """Planes across an axis that a level set runs along: at a flat pole, or as its asymptote.

    A wall there would leave a long sliver, too thin for float64 to tell which side it is on.
    """

    numbers: Host
    axes: Host
    positions: Host

    def are_at(self, numbers: Host, axes: Host, positions: Host, within: Host | float) -> Host:
        """Whether each plane is so near a ledge of any surface in its row of a table."""
        is_near = np.abs(positions - self.positions[:, None]) < within
        is_near &= axes == self.axes[:, None]
        return np.asarray(
            (is_near & (numbers == self.numbers[:, None, None]).any(axis=2)).any(axis=0)
        )


class Poles(NamedTuple):
    """Maybe repeated, each with its axis."""

    points: Host
    axes: Host
    is_flat: Host


# Every mesh and every integral asks for a level set's, which go with it.
_KNOWN: WeakKeyDictionary[Surface, dict[float, Poles]] = WeakKeyDictionary()


def poles(arrangement: Arrangement, number: int, axes: list[int]) -> Host:
    """Those of a surface that varies along these axes only."""
    lower, upper = arrangement.lower[number], arrangement.upper[number]
    if arrangement.is_quadric[number]:
        free = _turns(axes)
        lows, highs = np.tile(lower, (len(free), 1)), np.tile(upper, (len(free), 1))
        subsets = np.full((len(free), 1), number)
        _, points, is_within = critical_points(arrangement, subsets, lows, highs, free)
        return np.asarray(points[is_within])
    points, along, is_flat = all_poles(arrangement, number)
    if not is_flat.all():
        points, along = points[~is_flat], along[~is_flat]
    # A flat top, or a ridge such as a torus has, is no point. One stands for it if need be.
    is_told = ~is_flat.all() | (np.arange(len(lower)) == along[:, None])
    places = np.round((points - lower) * is_told / (_SAME * (upper - lower)[axes].max()))
    return np.asarray(points[np.unique(np.c_[along, places], axis=0, return_index=True)[1]])


def ledges(arrangement: Arrangement, size: float) -> Ledges:
    """Those of all its curved surfaces, in a domain of some size."""
    found = [(np.empty(0, int), np.empty(0, int), np.empty(0))]
    may_be_flat = ~arrangement.is_quadric | (arrangement.radii() * _FLAT > size)
    for number in np.flatnonzero(may_be_flat[: arrangement.count]).tolist():
        points, axes = _flat_points(arrangement, number)
        positions = points[np.arange(len(axes)), axes]
        places = np.c_[axes, np.round(positions / (_SAME * size))]
        first = np.unique(places, axis=0, return_index=True)[1]
        found.append((np.full(len(first), number), axes[first], positions[first]))
    return Ledges(*map(np.concatenate, zip(*found, strict=True)))


def _flat_points(arrangement: Arrangement, number: int) -> tuple[Host, Host]:
    """Points where a general level set, or a huge quadric, is flat across an axis; and the axes."""
    if arrangement.is_quadric[number]:
        points = poles(arrangement, number, np.flatnonzero(arrangement.varies[number]).tolist())
        slopes = arrangement.jets(np.full(len(points), number), points)[1]
        return points, np.abs(slopes).argmax(axis=1)
    points, axes, is_flat = all_poles(arrangement, number)
    surface = arrangement.level_set(number)
    rows, along = np.nonzero(np.abs(surface.normals(surface.samples)) > np.cos(_LEDGE_TILT))
    return np.vstack([points[is_flat], surface.samples[rows]]), np.append(axes[is_flat], along)


def _turns(axes: list[int]) -> Host:
    """Some axes with each first in turn."""
    return np.array([np.roll(axes, -turn) for turn in range(len(axes))])


def all_poles(arrangement: Arrangement, number: int) -> Poles:
    """Those of a surface that is no quadric."""
    known = _KNOWN.setdefault(arrangement.surfaces[number], {})
    if arrangement.gap not in known:
        known[arrangement.gap] = _by_newton(arrangement, number)
    return known[arrangement.gap]


@np.errstate(all="ignore")
def _by_newton(arrangement: Arrangement, number: int) -> Poles:
    lower, upper = arrangement.lower[number], arrangement.upper[number]
    free = _turns(axes := np.flatnonzero(arrangement.varies[number]).tolist())
    starts, size = points_near(arrangement, number, axes), (upper - lower)[axes].max()
    points, free = np.tile(starts, (len(free), 1)), free.repeat(len(starts), axis=0)
    subsets = np.full((len(points), 1), number)

    def system(rows: Host) -> tuple[Host, Host]:
        values, jacobian = critical_system(arrangement, subsets[rows], points[rows], free[rows])
        norms = np.linalg.norm(jacobian, axis=2) + UNDERFLOW
        return values / norms, jacobian / norms[..., None]

    converge(system, points, free, np.full(len(points), size), arrangement.gap)
    values, jacobian = critical_system(arrangement, subsets, points, free)
    slopes = np.abs(jacobian[:, 0, 0])
    is_pole = np.abs(values[:, 0]) < arrangement.gap * slopes
    is_pole &= np.abs(values[:, 1:]).max(axis=1) < _TILT * slopes
    is_pole &= ((points >= lower - arrangement.gap) & (points <= upper + arrangement.gap)).all(
        axis=1
    )
    points, free, bends = points[is_pole], free[is_pole], jacobian[is_pole, 1:, 1:]
    is_flat = np.abs(np.linalg.eigvalsh(bends)).min(axis=1) * size < _FLAT * slopes[is_pole]
    return Poles(points, free[:, 0], is_flat)


@np.errstate(all="ignore")
def points_near(arrangement: Arrangement, number: int, axes: list[int]) -> Host:
    """Those of a grid along some axes that are next to a surface, and its details."""
    lower, upper = arrangement.lower[number], arrangement.upper[number]
    counts = np.where(np.isin(range(len(lower)), axes), _STARTS[len(axes)], 1)
    starts = grid(lower, upper, counts)
    values, gradients, _ = arrangement.jets(np.full(len(starts), number), starts)
    distances = np.abs(values) / np.linalg.norm(gradients, axis=1)
    reach = np.fmax(np.linalg.norm(((upper - lower) / counts)[axes]), 2 * np.fmin.reduce(distances))
    if arrangement.is_quadric[number]:
        return np.asarray(starts[distances <= reach])
    return np.vstack([starts[distances <= reach], arrangement.level_set(number).bounds.details])


def converge(
    system: Callable[[Host], tuple[Host, Host]], points: Host, free: Host, sizes: Host, gap: float
) -> None:
    """Move points by damped Gauss-Newton steps, since a ridge makes the Jacobian singular.

    ``system`` gives the values and the Jacobian by the free axes at some rows of the points.
    """
    rows, damping = np.arange(len(points)), _DAMPING * np.eye(free.shape[1])
    for _ in range(_MOST_STEPS):
        values, jacobian = system(rows)
        jacobian = np.nan_to_num(jacobian)
        normal = jacobian.mT @ jacobian
        normal += damping * (1 + np.trace(normal, axis1=1, axis2=2))[:, None, None]
        steps = np.linalg.solve(normal, jacobian.mT @ values[..., None])[..., 0]
        lengths = np.abs(steps).max(axis=1)
        excess = np.maximum(1, lengths / (_LONGEST_STEP * sizes[rows]))
        points[rows[:, None], free[rows]] -= steps / excess[:, None]
        if not len(rows := rows[lengths > gap]):
            break
