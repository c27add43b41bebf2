"""Where an arrangement's surfaces meet or turn, and how far each such place is from all else.

In two dimensions those are points. In three they are edges along an axis, and the poles of bodies.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from rfsolve.arrays import Host
from rfsolve.geometry.arrangement import Arrangement
from rfsolve.geometry.critical import critical_points
from rfsolve.geometry.poles import poles
from rfsolve.geometry.solids import Solid

# Pairs of things that are compared at once.
_BLOCK = 1 << 20
# Points of a level set that Newton's method finds this close, as a fraction of the domain, are one.
_SAME = 1e-7


def corners(arrangement: Arrangement, solid: Solid) -> tuple[Host, Host, Host, Host]:
    """The boxes of those that touch a solid, their local feature sizes, and which are sharp."""
    d, varies = solid.dimension, arrangement.varies[: arrangement.count]
    found = [(np.empty((0, d)), np.empty((0, d)), np.empty(0), np.empty(0, bool))]
    for size in range(2, d + 1):
        for axes in map(list, itertools.combinations(range(d), size)):
            numbers = np.flatnonzero(varies.sum(axis=1) == varies[:, axes].sum(axis=1))
            places = [*_poles(arrangement, numbers, axes)]
            pole_count = sum(len(lower) for lower, _ in places)
            places += [_crossings(arrangement, numbers, axes, solid)] * (size == 2)
            if not places:
                continue
            lower, upper = map(np.vstack, zip(*places, strict=True))
            lower, upper = np.maximum(lower, solid.lower), np.minimum(upper, solid.upper)
            along = np.linspace(lower, upper, 7)[1:-1].reshape(-1, d)
            is_real = (solid.distance(along) <= solid.slack).reshape(5, -1).any(axis=0)
            is_real &= (lower <= upper + solid.gap).all(axis=1)
            lower, upper = lower[is_real], upper[is_real]
            upper[:, axes] = lower[:, axes]
            found.append(
                (
                    lower,
                    upper,
                    _clearances(arrangement, numbers, lower, upper, axes, solid),
                    np.flatnonzero(is_real) >= pole_count,
                )
            )
    lowers, uppers, sizes, is_sharp = map(np.concatenate, zip(*found, strict=True))
    return lowers, uppers, sizes, is_sharp


def _poles(arrangement: Arrangement, numbers: Host, axes: list[int]) -> Iterator[tuple[Host, Host]]:
    for number in numbers[arrangement.varies[numbers][:, axes].all(axis=1)].tolist():
        if arrangement.is_curved[number]:
            surface = arrangement.surfaces[number]
            points = poles(arrangement, number, axes)
            lower, upper = (
                np.tile(end, (len(points), 1)) for end in (surface.lower, surface.upper)
            )
            lower[:, axes] = upper[:, axes] = points[:, axes]
            yield lower, upper


def _crossings(
    arrangement: Arrangement, numbers: Host, axes: list[int], solid: Solid
) -> tuple[Host, Host]:
    lows, highs = arrangement.lower[numbers] - solid.slack, arrangement.upper[numbers] + solid.slack
    pairs = [np.empty((0, 2), int)]
    for block in _blocks(len(numbers), len(numbers)):
        meets = ((lows[block, None] <= highs) & (highs[block, None] >= lows)).all(axis=2)
        first, second = np.nonzero(meets & (block[:, None] < np.arange(len(numbers))))
        pairs.append(numbers[np.column_stack([block[first], second])])
    subsets = np.vstack(pairs)
    lower, upper = arrangement.lower[subsets].max(axis=1), arrangement.upper[subsets].min(axis=1)
    margin = 1e-4 * (solid.upper - solid.lower) * np.isin(range(solid.dimension), axes)
    free = np.tile(axes, (len(subsets), 1))
    rows, points, _ = critical_points(arrangement, subsets, lower - margin, upper + margin, free)
    is_met = ((points >= lower[rows] - solid.slack) & (points <= upper[rows] + solid.slack)).all(
        axis=1
    )
    lower, upper = lower[rows][is_met], upper[rows][is_met]
    lower[:, axes] = upper[:, axes] = np.clip(points[is_met], lower, upper)[:, axes]
    return lower, upper


def _clearances(
    arrangement: Arrangement, numbers: Host, lower: Host, upper: Host, axes: list[int], solid: Solid
) -> Host:
    """The distance from each place to the nearest other, or to a surface that it is not on."""
    sizes, diameter = np.empty(len(lower)), (solid.upper - solid.lower).max()
    lows, highs = (
        np.vstack([lower, arrangement.lower[numbers]]),
        np.vstack([upper, arrangement.upper[numbers]]),
    )
    for block in _blocks(len(lower), len(lows)):
        gaps = np.maximum(lows - upper[block, None], lower[block, None] - highs)
        distances = gaps.max(axis=2)
        points = ((lower + upper) / 2)[block].repeat(len(numbers), axis=0)
        values, gradients, _ = arrangement.jets(np.tile(numbers, len(block)), points)
        apart = (np.abs(values) / np.linalg.norm(gradients, axis=1)).reshape(len(block), -1)
        distances[:, len(lower) :] = np.fmax(distances[:, len(lower) :], apart)
        sizes[block] = np.where(distances > _SAME * diameter, distances, diameter).min(axis=1)
    return sizes


def _blocks(count: int, others: int) -> list[Host]:
    return np.array_split(np.arange(count), 1 + count * others // _BLOCK) if count else []
