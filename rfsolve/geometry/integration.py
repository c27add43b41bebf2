"""Integrals over regions, refined until two Gauss rules agree."""

from collections.abc import Callable, Sequence

import numpy as np

from rfsolve.arrays import Host
from rfsolve.errors import ConvergenceError
from rfsolve.geometry.partition import Wall, Window
from rfsolve.geometry.placement import Quadrature, Sample
from rfsolve.geometry.regions import Region
from rfsolve.geometry.sweep import MOST_SWEPT_DIMENSIONS

# Nodes a panel in the two rules that are compared, by the dimension of space.
_COUNTS = {0: (1, 1), 1: (30, 44), 2: (28, 40), 3: (14, 20)}
# Enough for several point singularities, which take a few windows for each of 40 halvings.
_MOST_WINDOWS = 2000


def integrate(
    integrand: Callable[[Sample], Host], region: Region, windows: Sequence[Window], tol: float
) -> Host:
    """The integrals of ``(k, n)`` values, to ``tol`` times the integral of their modulus."""
    solid = region.extent.solid
    dimension = solid.dimension if solid else 0

    def apply(count: int, window: Window) -> tuple[Host, float]:
        sample = region.nodes(Quadrature(count), window)
        if not len(sample.weights):
            # Most cells miss a face, and the integrand may still ask for their normals.
            sample = sample._replace(normals=np.empty((0, dimension)))
        terms = integrand(sample) * sample.weights
        return terms.sum(axis=1), float(np.abs(terms).sum())

    def estimate(window: Window) -> tuple[Window, Host, float, float]:
        (rough, _), (value, size) = (apply(count, window) for count in _COUNTS[dimension])
        return window, value, float(np.abs(value - rough).max()), size

    if dimension > MOST_SWEPT_DIMENSIONS:
        return np.asarray(sum(apply(24, window)[0] for window in windows))
    parts = [estimate(window) for window in windows]
    for _ in range(_MOST_WINDOWS):
        error, size = sum(part[2] for part in parts), sum(part[3] for part in parts)
        if not error > tol * size:
            return np.asarray(sum(part[1] for part in parts))
        worst = parts.pop(max(range(len(parts)), key=lambda i: parts[i][2]))[0]
        box = region.extent.box
        column = int(np.argmax((worst.upper - worst.lower) / (box.upper - box.lower)))
        middle = (worst.lower[column] + worst.upper[column]) / 2
        parts += map(estimate, worst.halves(Wall(column, middle)))
    raise ConvergenceError(
        f"the integral over {region} settled only to {error / size:.1e}: "
        "the integrand is singular or very rough"
    )
