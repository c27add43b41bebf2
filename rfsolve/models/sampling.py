"""Drawing features for the cube [-1, 1]^d, to resolve a given polynomial degree along each axis.

The slopes decide the accuracy: too shallow and the features are dependent in float64, too steep
and smooth functions need many of them.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from rfsolve.arrays import Host
from rfsolve.backend import Backend
from rfsolve.models.features import Features, LatticeFeatures

# Slopes relative to tanh's that put each activation's poles as far from the real axis.
_STEEPNESS = {"tanh": 1.0, "sigmoid": 2.0, "arctan": 0.55, "sin": 6.0}
# Hyperplanes fall up to this many times as far out as the cube reaches: digits better than inside.
_REACH, _REACH_IN_2D = 2.0, 1.5
# An axis's slope goes as this power of its degree.
_ANISOTROPY = 1.5
# Below the second, the top degree needs coefficients so large that the damping removes it.
USUAL_FLOOR, LOWEST_FLOOR = 1e-11, 1e-16
# A cell of low degree holds a plain function, which suits a floor lower by this factor.
_NARROWING, _LOW_DEGREE, _HIGH_DEGREE = 1e-3, 12, 20


def draw_features(
    activation: str,
    degrees: Sequence[int],
    rng: np.random.Generator,
    backend: Backend,
    floor: float = USUAL_FLOOR,
) -> Features:
    """Features for even ``degrees``, scaled so that their values at a point have norm near 1.

    Sines reproduce low polynomials only to about a ``floor``; a higher one buys resolution.
    """
    if not len(degrees):
        return Features("sin", np.zeros((1, 0)), np.array([np.pi / 2]), backend)
    if activation == "sin":
        # A generic order keeps the rows of an unpivoted QR graded, which the tree solver needs.
        indices = rng.permutation(_lattice(tuple(degrees)))
        frequencies = [_frequencies(p, floor) * rng.uniform(0.97, 1.03) for p in degrees]
        return LatticeFeatures(frequencies, indices, backend)
    count = feature_count(degrees)
    weights, biases = spread(activation, count, len(degrees), rng, degrees)
    weights[0], biases[0] = 0.0, np.pi / 2
    return Features(activation, weights, biases, backend, (2 / count) ** 0.5)


def feature_count(degrees: Sequence[int]) -> int:
    """How many features ``draw_features`` gives."""
    return 2 * len(_lattice(tuple(degrees))) if len(degrees) else 1


def node_counts(activation: str, degrees: Sequence[int], spare: bool) -> list[int]:
    """Collocation nodes along each axis that leave no combination of the features unseen."""
    extra = 1 + spare * max(3 - len(degrees), 0)
    # Random directions span total degrees, which reach further along an axis than a lattice does.
    return [p + extra + (p // 4 if activation != "sin" else 0) for p in degrees]


def spread(
    activation: str,
    count: int,
    dimension: int,
    rng: np.random.Generator,
    degrees: Sequence[int] | None = None,
) -> tuple[Host, Host]:
    """Weights and biases with random directions and hyperplanes in and around the cube."""
    directions, ranks = rng.normal(size=(count, dimension)), rng.permutation(count)
    if dimension == 1:
        directions = np.where(ranks[:, None] % 2, -1.0, 1.0)
    if dimension == 2:
        # Golden angles spread the hyperplanes evenly, which measured half a digit better.
        angles = np.pi * (3 - 5**0.5) * ranks + rng.uniform(0, 2 * np.pi)
        directions = np.column_stack([np.cos(angles), np.sin(angles)])
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    weights = _STEEPNESS[activation] * _slope(count, dimension) * directions
    if degrees is not None:
        weights *= (np.array(degrees) / np.exp(np.log(degrees).mean())) ** _ANISOTROPY
    if activation == "sin":
        weights *= rng.random((count, 1)) ** (1 / dimension)
        return weights, rng.uniform(0, 2 * np.pi, count)
    reach = np.abs(weights).sum(axis=1) if dimension <= 3 else np.linalg.norm(weights, axis=1)
    reach *= _REACH_IN_2D if dimension == 2 else _REACH
    return weights, reach * (ranks + 0.5) / count


def _slope(count: int, dimension: int) -> float:
    """The best tanh slopes measured, which grow with the features per axis."""
    return float({1: 0.027, 2: 0.04, 3: 0.037}.get(dimension, 0.03) * count ** (1 / dimension))


@lru_cache(maxsize=1024)
def _lattice(degrees: tuple[int, ...]) -> Host:
    """The integer points of an ellipsoid, one of each pair ±j."""
    ranks = np.array(degrees) // 2
    points = np.indices(tuple(2 * ranks + 1)).reshape(len(ranks), -1).T - ranks
    points = points[len(points) // 2 :]
    return np.asarray(points[((points / (ranks + 0.5)) ** 2).sum(axis=1) <= 1])


def _frequencies(degree: int, floor: float) -> Host:
    """Chebyshev-spaced, which measured a digit better than even or random spacing."""
    floor = max(
        floor
        * _NARROWING
        ** float(np.clip((_HIGH_DEGREE - degree) / (_HIGH_DEGREE - _LOW_DEGREE), 0, 1)),
        LOWEST_FLOOR,
    )
    bandwidth = (degree - 1.5) ** 2 / (30 + degree) * (floor / USUAL_FLOOR) ** (1 / (degree + 1))
    return np.asarray(bandwidth * np.sin(np.pi * np.arange(degree // 2 + 1) / (degree + 1)))
