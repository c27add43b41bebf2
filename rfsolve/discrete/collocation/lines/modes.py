"""Orthonormal combinations of a cell's features, in order of roughness.

A state in time is added to and subtracted from thousands of times, and features are too nearly
dependent for that. Their combinations have a diagonal norm, and the first few are a
coarser space.
"""

from __future__ import annotations

import numpy as np
from numpy.polynomial.legendre import legvander

from rfsolve.arrays import Host
from rfsolve.models.features import Derivatives, Features
from rfsolve.models.sampling import feature_count

# Combinations with a smaller singular value than this are round-off. Where a boundary cuts a cell,
# the last of them also measured too noisy to meet its conditions.
_RANK, _RANK_IF_CUT = 3e-14, 1e-11
# Points of two cells are the same if they agree to so many bits.
_EQUAL_BITS = 44


class Modes:
    """The first is 1, and each has a mean square of 1 by some weights at points of [-1, 1]^d."""

    def __init__(
        self,
        features: Features,
        degrees: tuple[int, ...],
        points: Host,
        weights: Host,
        is_cut: bool,
    ) -> None:
        self.features, roots = features, np.sqrt(weights)
        values = self._plain(points, ())
        means, constant = values @ weights, np.zeros(features.size)
        level = np.abs(means * ~features.weights.any(axis=1)).argmax()
        constant[level] = 1 / means[level]
        left, sizes, right = np.linalg.svd((values - means[:, None]) * roots, full_matrices=False)
        rank = int((sizes > (_RANK_IF_CUT if is_cut else _RANK)).sum())
        self.size = min(rank + 1, feature_count(degrees) - 1)
        polynomials = _graded_polynomials(points, degrees, self.size - 1) * roots[:, None]
        varying = left[:, :rank] / sizes[:rank] @ np.linalg.qr(right[:rank] @ polynomials)[0]
        varying -= np.outer(constant, means @ varying)
        self.combinations = np.column_stack([constant, varying])
        """Features by modes."""
        self.values = values.T @ self.combinations
        """By point and mode."""
        left, triangle = np.linalg.qr(self.values * roots[:, None])
        self.projector = np.linalg.solve(triangle, left.T).T * roots[:, None]
        """From values at the points to coefficients. The last modes are orthogonal only roughly."""

    def _plain(self, points: Host, along: tuple[int, ...]) -> Host:
        matrix = self.features.at(points).matrix((along,), np.ones((1, len(points))))
        return self.features.backend.to_host(matrix)

    def at(self, points: Host, derivatives: Derivatives) -> Host:
        """By point, derivative and mode."""
        parts = [self._plain(points, along).T @ self.combinations for along in derivatives]
        return np.stack(parts, axis=1)


def key_of(values: Host) -> bytes:
    """The same for numbers of about unit size that differ only by round-off, as a rule."""
    return np.rint(np.ldexp(values, _EQUAL_BITS)).astype(int).tobytes()


def _graded_polynomials(points: Host, degrees: tuple[int, ...], count: int) -> Host:
    """So many of Legendre's after the constant, by growing ellipsoids of the degrees' shape."""
    powers = np.indices([2 * p for p in degrees]).reshape(len(degrees), -1).T
    radii = ((powers / (np.array(degrees) + 0.5)) ** 2).sum(axis=1)
    chosen = powers[np.argsort(radii, kind="stable")[1 : count + 1]]
    lines = (
        legvander(x, 2 * p)[:, own] for x, p, own in zip(points.T, degrees, chosen.T, strict=True)
    )
    return np.asarray(np.prod([*lines], axis=0))
