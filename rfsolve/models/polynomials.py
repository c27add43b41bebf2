"""The flat limit of random features: polynomials by total degree, as products of Legendre's.

As the slopes of tanh ridges go to zero, their span tends to this one.
"""

from __future__ import annotations

import itertools
import math
from functools import cache
from typing import Any

import numpy as np

from rfsolve.arrays import Array, Host
from rfsolve.backend import NUMPY
from rfsolve.models.features import Derivatives, Features, Table

MOST_DEGREES = 0, 26, 24, 12
"""By the dimension. Past these, more cells measured cheaper."""


def mode_count(dimension: int, degree: int) -> int:
    """The dimension of the polynomials up to a degree."""
    return math.comb(degree + dimension, dimension) if degree >= 0 else 0


@cache
def exponents(dimension: int, degree: int) -> Host:
    """Each mode's degree along each axis. Modes ascend by total degree, so that spaces nest."""
    every = itertools.product(range(degree + 1), repeat=dimension)
    return np.array(sorted((e for e in every if sum(e) <= degree), key=sum), int)


def legendre(points: Host, degree: int) -> Host:
    """The modes ``(n, ...)`` at points ``(d, ...)`` of [-1, 1]^d, where their mean square is 1."""
    if not len(points):
        return np.ones((1, *points.shape[1:]))
    lines = np.empty((degree + 1, *points.shape))
    lines[0], lines[1:2] = 1.0, 3**0.5 * points
    for j in range(1, degree):
        below, above = (k / math.sqrt(4 * k * k - 1) for k in (j, j + 1))
        lines[j + 1] = (points * lines[j] - below * lines[j - 1]) / above
    first, *others = exponents(len(points), degree).T
    table = lines[first, 0]
    for axis, degrees in enumerate(others, 1):
        table *= lines[degrees, axis]
    return np.asarray(table)


@cache
def derivative_matrices(dimension: int, degree: int) -> Host:
    """For each axis, the matrix that takes coefficients to those of the derivative."""
    powers = exponents(dimension, degree)
    low, high = powers[:, None], powers[None]
    along = np.sqrt((2 * low + 1) * (2 * high + 1)) * ((high > low) & ((high - low) % 2 == 1))
    return np.array(
        np.moveaxis(along * ((low != high).sum(axis=2, keepdims=True) == 1), 2, 0), order="C"
    )


class PolynomialFeatures(Features):
    """The modes up to a degree, of ``weights @ z + biases``. They are evaluated on the host."""

    def __init__(self, degree: int, weights: Host, biases: Host) -> None:
        super().__init__("tanh", weights, biases, NUMPY)
        self.degree, self.size = degree, mode_count(len(biases), degree)

    def __reduce__(self) -> tuple[Any, ...]:
        return PolynomialFeatures, (self.degree, self.weights, self.biases)

    def at(self, points: Host) -> Table:
        return _PolynomialTable(self, points)

    def modes(self, points: Host) -> Host:
        """Their values, as modes by points."""
        return legendre(self.weights @ points.T + self.biases[:, None], self.degree)

    def differentiated(self, coefficients: Host, along: tuple[int, ...]) -> Host:
        """The coefficients of a derivative."""
        for axis in along:
            slopes = derivative_matrices(len(self.biases), self.degree) @ coefficients
            coefficients = np.tensordot(self.weights[:, axis], slopes, 1)
        return coefficients


class _PolynomialTable:
    def __init__(self, features: PolynomialFeatures, points: Host) -> None:
        self._features, self._modes = features, features.modes(points)

    def matrix(self, derivatives: Derivatives, factors: Host) -> Array:
        each = np.eye(self._features.size)
        terms = (self._features.differentiated(each, along).T for along in derivatives)
        return sum(t @ self._modes * f for t, f in zip(terms, factors, strict=True))

    def values(self, derivatives: Derivatives, coefficients: Array) -> Array:
        terms = [self._features.differentiated(coefficients, along) for along in derivatives]
        return np.array(terms) @ self._modes
