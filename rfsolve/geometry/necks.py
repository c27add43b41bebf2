"""Necks, where two surfaces nearly touch or barely cross.

If they are parallel at a distance g, and their curvatures differ by κ, the gap doubles within
√(2g/κ). The polynomials of a much longer cell conduct as if the gap were wider.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.geometry.arrangement import Arrangement
from rfsolve.geometry.poles import converge
from rfsolve.geometry.solids import Solid

# A gap is no neck if it is wider than this fraction of the curved body.
_WIDEST = 0.1
# Unit normals that differ by less than this are parallel.
_PARALLEL = 1e-6


class Search(NamedTuple):
    """Pairs of a curved surface and another, with a start on the first and the size of that."""

    pairs: Host
    starts: Host
    sizes: Host

    @classmethod
    def around(
        cls, arrangement: Arrangement, number: int, others: Host, starts: Host, size: float
    ) -> Search:
        """From each start on one surface, towards those others that may come near enough."""
        others, reach = others[others != number], _WIDEST * size
        box = arrangement.lower[number] - reach, arrangement.upper[number] + reach
        others = others[arrangement.meets(others, *(np.tile(e, (len(others), 1)) for e in box))]
        pairs = np.column_stack([np.full(len(others), number), others]).repeat(len(starts), axis=0)
        return cls(pairs, np.tile(starts, (len(others), 1)), np.full(len(pairs), size))

    @classmethod
    def joined(cls, searches: list[Search]) -> Search:
        """Several as one."""
        return cls(*map(np.concatenate, zip(*searches, strict=True)))


def necks(arrangement: Arrangement, solid: Solid, search: Search) -> tuple[Host, Host, Host, Host]:
    """Each one's pair of surfaces, its point on the first, its gap and its length."""
    pairs, starts, sizes = search
    points, scales = starts.copy(), np.column_stack([sizes**0, *[sizes] * solid.dimension])

    def system(rows: Host) -> tuple[Host, Host]:
        values, jacobian, _ = _parallel(arrangement, pairs[rows], points[rows])
        return values * scales[rows], jacobian * scales[rows, :, None]

    free = np.broadcast_to(np.arange(solid.dimension), points.shape)
    converge(system, points, free, sizes, solid.slack)
    values, jacobian, offsets = _parallel(arrangement, pairs, points)
    normals, gaps = jacobian[:, :1], np.linalg.norm(offsets, axis=1)
    bends = np.nan_to_num(jacobian[:, 1:] - jacobian[:, 1:] @ normals.mT * normals)
    lengths = np.sqrt(2 * gaps / (np.linalg.norm(bends, 2, axis=(1, 2)) + UNDERFLOW))
    is_neck = (np.abs(values[:, 0]) < solid.slack) & (np.abs(values[:, 1:]) < _PARALLEL).all(axis=1)
    is_neck &= (gaps > solid.slack) & (gaps < _WIDEST * sizes) & (lengths < sizes)
    is_fixed = arrangement.varies[pairs[:, 0]]
    for numbers, feet in zip(pairs.T, (points, points + offsets), strict=True):
        beyond = np.maximum(arrangement.lower[numbers] - feet, feet - arrangement.upper[numbers])
        is_neck &= (beyond * is_fixed < gaps[:, None]).all(axis=1)
    rows = np.flatnonzero(is_neck)
    # Several starts, on either surface, find each.
    places = np.round((points + offsets / 2 - solid.lower)[rows] / lengths[rows, None])
    keys = np.hstack([np.sort(pairs[rows], axis=1), places * is_fixed[rows]])
    rows = rows[np.unique(keys, axis=0, return_index=True)[1]]
    return pairs[rows], points[rows], gaps[rows], lengths[rows]


def _parallel(arrangement: Arrangement, pairs: Host, points: Host) -> tuple[Host, Host, Host]:
    """What vanishes on the first surface where it is parallel to the second, and its Jacobian.

    Also the way from each point to the second.
    """
    found = []
    for numbers in pairs.T:
        values, gradients, hessians = arrangement.jets(numbers, points)
        slopes = np.linalg.norm(gradients, axis=1, keepdims=True)
        normals, bends = gradients / slopes, hessians / slopes[..., None]
        bends -= normals[..., None] * (normals[:, None] @ bends)
        found.append((values[:, None] / slopes, normals, bends))
    (distances, normals, bends), (apart, others, turns) = found
    signs = np.copysign(1.0, (normals * others).sum(axis=1, keepdims=True))
    jacobian = np.concatenate([normals[:, None], bends - signs[..., None] * turns], axis=1)
    return np.hstack([distances, normals - signs * others]), jacobian, -apart * others
