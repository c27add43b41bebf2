"""Where an arrangement's surfaces meet, turn or nearly touch, and the size of each such place.

In two dimensions those are points. In three they are edges along an axis, and points of bodies.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import Host
from rfsolve.geometry.arrangement import Arrangement
from rfsolve.geometry.critical import critical_points
from rfsolve.geometry.necks import Search, necks
from rfsolve.geometry.poles import points_near, poles
from rfsolve.geometry.solids import Solid

# Pairs of things that are compared at once.
_BLOCK = 1 << 20
# Points of a level set that Newton's method finds this close, as a fraction of the domain, are one.
_SAME = 1e-7
# A neck counts as this fraction of its length, so that no cell at it is longer than it is.
_NECK_SHARE = 1 / 16


class Places(NamedTuple):
    """Points, or lines along an axis, as boxes; and the local feature size at each."""

    lower: Host
    upper: Host
    sizes: Host


def corners(arrangement: Arrangement, solid: Solid) -> Places:
    """Where two surfaces meet and touch a solid."""
    found = []
    for axes, numbers in _planes(arrangement, solid, 2):
        lower, upper = _crossings(arrangement, numbers, axes, solid)
        lower, upper, _ = _real(Places(lower, upper, np.zeros(len(lower))), axes, solid)
        # Where several surfaces meet, each pair of them finds the same corner.
        keys = np.round(np.hstack([lower, upper]) / solid.slack) + 0.0
        first = np.sort(np.unique(keys, axis=0, return_index=True)[1])
        lower, upper = lower[first], upper[first]
        found.append(Places(lower, upper, _clearances(arrangement, numbers, lower, upper, solid)))
    return _joined(found, solid)


def poles_and_necks(arrangement: Arrangement, solid: Solid) -> Places:
    """Those of the curved surfaces that touch a solid."""
    found = []
    for axes, numbers in (pair for count in (2, 3) for pair in _planes(arrangement, solid, count)):
        is_own = arrangement.is_curved[numbers] & arrangement.varies[numbers][:, axes].all(axis=1)
        searches = []
        for number in numbers[is_own].tolist():
            points = poles(arrangement, number, axes)
            size = (arrangement.upper - arrangement.lower)[number, axes].max()
            apart = np.abs(points[:, None] - points)[..., axes].max(axis=2, initial=0.0)
            radii = apart.min(axis=1, where=apart > _SAME * size, initial=size)
            own = np.full((len(points), 1), number)
            found.append(_drawn_out(arrangement, own, Places(points, points, radii), axes, solid))
            if not arrangement.is_quadric[number] or len(points) < 2 * len(axes):
                points = np.vstack([points, points_near(arrangement, number, axes)])
            searches.append(Search.around(arrangement, number, numbers, points, size))
        if searches and len((search := Search.joined(searches)).pairs):
            pairs, points, gaps, lengths = necks(arrangement, solid, search)
            places = Places(points, points, np.maximum(gaps, _NECK_SHARE * lengths))
            found.append(_drawn_out(arrangement, pairs, places, axes, solid))
    return _joined(found, solid)


def _planes(arrangement: Arrangement, solid: Solid, count: int) -> Iterator[tuple[list[int], Host]]:
    """Each choice of so many axes, and the surfaces that vary along no other."""
    varies = arrangement.varies[: arrangement.count]
    for axes in map(list, itertools.combinations(range(solid.dimension), count)):
        yield axes, np.flatnonzero(varies.sum(axis=1) == varies[:, axes].sum(axis=1))


def _drawn_out(
    arrangement: Arrangement, subsets: Host, points: Places, axes: list[int], solid: Solid
) -> Places:
    """Points of some surfaces, extended along the other axes as far as those all go."""
    lower, upper = arrangement.lower[subsets].max(axis=1), arrangement.upper[subsets].min(axis=1)
    lower[:, axes] = upper[:, axes] = points.lower[:, axes]
    return _real(Places(lower, upper, points.sizes), axes, solid)


def _real(places: Places, axes: list[int], solid: Solid) -> Places:
    """Their parts in the solid's box, if they touch the solid."""
    lower, upper = np.maximum(places.lower, solid.lower), np.minimum(places.upper, solid.upper)
    along = np.linspace(lower, upper, 7)[1:-1].reshape(-1, solid.dimension)
    is_real = (solid.distance(along) <= solid.slack).reshape(5, -1).any(axis=0)
    is_real &= (lower <= upper + solid.gap).all(axis=1)
    upper[:, axes] = lower[:, axes]
    return Places(lower[is_real], upper[is_real], places.sizes[is_real])


def _joined(found: list[Places], solid: Solid) -> Places:
    none = Places(np.empty((0, solid.dimension)), np.empty((0, solid.dimension)), np.empty(0))
    return Places(*map(np.concatenate, zip(none, *found, strict=True)))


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
    arrangement: Arrangement, numbers: Host, lower: Host, upper: Host, solid: Solid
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
