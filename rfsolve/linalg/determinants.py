"""Determinants of polynomials in z and k, and how their roots z go as k grows without bound.

Nothing here depends on units or on how large k must be, as any root at a finite k would.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from rfsolve.arrays import Host

# A sum below this share of its terms has cancelled.
_CANCELLED = 1e-10
# A dense matrix of nine rows has so many minors at once. More would take longer than a solve.
_MOST_MINORS = 126
# Round-off moves a fourfold root by a tenth of this share of itself.
_NEUTRAL = 1e-3
_NEGATED = np.array([[-1.0], [1.0]])

Polynomial: TypeAlias = dict[tuple[int, int], Host]
"""By the powers of z and k: a batch of coefficients, over the sums of their terms' moduli."""


def monomial(powers: tuple[int, int], coefficients: Host | complex) -> Polynomial:
    """With no term if the coefficients vanish."""
    values = np.atleast_1d(coefficients)
    return {powers: np.array([values, np.abs(values)])} if values.any() else {}


def add_product(total: Polynomial, a: Polynomial, b: Polynomial) -> Polynomial:
    """Add to a polynomial, and return it."""
    for (i, j), first in a.items():
        for (m, n), second in b.items():
            total[i + m, j + n] = total.get((i + m, j + n), 0.0) + first * second
    return total


def determinant(rows: Sequence[Mapping[int, Polynomial]]) -> dict[tuple[int, int], Host] | None:
    """Its coefficients, by Laplace's expansion of sparse rows; None if those are too dense."""
    minors = {0: monomial((0, 0), 1.0)}
    for row in rows:
        lower, minors = minors, {}
        for column, entry in row.items():
            signed = entry, {powers: _NEGATED * own for powers, own in entry.items()}
            for used, minor in lower.items():
                if not used >> column & 1:
                    total = minors.setdefault(used | 1 << column, {})
                    add_product(total, minor, signed[(used >> column).bit_count() % 2])
        if len(minors) > _MOST_MINORS:
            return None
    terms = (term for minor in minors.values() for term in minor.items())
    return {p: np.where(np.abs(own) < _CANCELLED * size.real, 0, own) for p, (own, size) in terms}


class Roots(NamedTuple):
    """For each of a batch, how many roots z there are as k grows."""

    right: Host
    left: Host
    """Those that run off into each half plane, at an angle to the imaginary axis."""
    total: Host
    """All, or -1 if the polynomial vanishes."""


def count_roots(polynomial: Mapping[tuple[int, int], Host], count: int, least: float = 0) -> Roots:
    """By Newton's polygon. A root runs off only if it goes as at least some power of k.

    A coefficient that is NaN is unknown, and so are the roots that it governs.
    """
    right, left, total = np.zeros(count, int), np.zeros(count, int), np.full(count, -1)
    powers = sorted(polynomial)
    values = np.array([polynomial[own] + np.zeros(count) for own in powers]).reshape(-1, count).T
    for members in _alike(values != 0):
        columns = {powers[i]: i for i in np.flatnonzero(values[members[0]]).tolist()}
        total[members] = max(columns, default=(-1,))[0]
        for edge in _upper_edges([*dict([*columns]).items()]):
            (first, high), (last, low) = edge[0], edge[-1]
            if high <= low or high - low < least * (last - first):
                continue
            own = values[members][:, [columns[point] for point in edge]]
            # Only the roots' directions count, so they are scaled to a product of modulus 1.
            steps = np.array([i - last for i, _ in edge])
            own = own / own[:, -1:] * np.abs(own[:, :1] / own[:, -1:]) ** (steps / (last - first))
            companions = np.zeros((len(members), 1, 1), complex) + np.eye(last - first, k=1)
            companions[:, -1, steps[:-1]] = -own[:, :-1]
            is_known = np.isfinite(own).all(axis=1)
            roots = np.linalg.eigvals(np.where(is_known[:, None, None], companions, 0.0))
            right[members] += (roots.real > _NEUTRAL * np.abs(roots)).sum(axis=1)
            left[members] += (roots.real < -_NEUTRAL * np.abs(roots)).sum(axis=1)
    return Roots(right, left, total)


def _alike(patterns: Host) -> Iterator[Host]:
    """The numbers of equal rows."""
    left = np.arange(len(patterns))
    while len(left):
        is_same = (patterns[left] == patterns[left[0]]).all(axis=1)
        yield left[is_same]
        left = left[~is_same]


def _upper_edges(points: list[tuple[int, int]]) -> Iterator[list[tuple[int, int]]]:
    """The points on each edge of the upper hull of some, which are sorted from left to right."""
    while len(points) > 1:
        slopes = [(j - points[0][1]) / (i - points[0][0]) for i, j in points[1:]]
        edge = [p for p, slope in zip(points[1:], slopes, strict=True) if slope == max(slopes)]
        yield [points[0], *edge]
        points = points[points.index(edge[-1]) :]
