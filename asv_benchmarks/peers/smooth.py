"""Problems A1 to A3 as the peers need them, with the sources worked out by hand.

Each is ``rate u_t - div(conductivity(u) grad u) + reaction(u) = source``, with Dirichlet data.
Formulas take their array library first, so that NumPy and PyTorch share them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import pi

import numpy as np


@dataclass(frozen=True)
class Smooth:
    lower: tuple[float, ...]
    upper: tuple[float, ...]
    exact: Callable
    source: Callable
    reaction: tuple[float, float, float] = (0, 0, 0)
    """The coefficients of u, u² and u³."""
    stiffening: float = 0.0
    """The conductivity is ``1 + stiffening * u²``."""
    is_disk: bool = False

    @property
    def has_time(self):
        return len(self.lower) == 3

    @property
    def is_linear(self):
        return not any(self.reaction[1:]) and not self.stiffening

    def react(self, u):
        """The reaction and its derivative."""
        a, b, c = self.reaction
        return u * (a + u * (b + u * c)), a + u * (2 * b + 3 * c * u)

    def error(self, points, values, weights=None):
        """The error as rfsolve's ``tol`` defines it."""
        exact = self.exact(np, *points.T)
        deviation = exact - np.average(exact, weights=weights)
        squares = (np.average(v**2, weights=weights) for v in (values - exact, deviation))
        return float(np.sqrt(np.divide(*squares)))

    def fresh_points(self):
        points = np.random.default_rng(12345).uniform(
            self.lower, self.upper, (5000, len(self.lower))
        )
        return points[np.hypot(*points.T) < 1] if self.is_disk else points


def _poisson_source(xp, x, y):
    return 13 * pi**2 * xp.sin(2 * pi * x) * xp.sin(3 * pi * y) - (x**2 + y**2) * xp.exp(x * y)


def _quasilinear_source(xp, x, y):
    bubble, even, odd = 1 - x**2 - y**2, xp.exp(x) * xp.cos(2 * y), xp.exp(x) * xp.sin(2 * y)
    u, u_x, u_y = bubble * even, (bubble - 2 * x) * even, -2 * (y * even + bubble * odd)
    laplacian = 8 * y * odd - (4 + 4 * x + 3 * bubble) * even
    return u + u**3 - (1 + u**2) * laplacian - 2 * u * (u_x**2 + u_y**2)


def _gaussian(xp, t, x, y):
    return xp.exp(-(x**2 + y**2 + t))


def _fisher_source(xp, t, x, y):
    u = _gaussian(xp, t, x, y)
    return u * (2 - 4 * (x**2 + y**2) + u)


PROBLEMS = {
    "A1": Smooth(
        (0, 0),
        (1, 1),
        lambda xp, x, y: xp.sin(2 * pi * x) * xp.sin(3 * pi * y) + xp.exp(x * y),
        _poisson_source,
    ),
    "A2": Smooth(
        (-1, -1),
        (1, 1),
        lambda xp, x, y: (1 - x**2 - y**2) * xp.exp(x) * xp.cos(2 * y),
        _quasilinear_source,
        reaction=(1, 0, 1),
        stiffening=1.0,
        is_disk=True,
    ),
    "A3": Smooth((0, -1, -1), (1, 1, 1), _gaussian, _fisher_source, reaction=(-1, 1, 0)),
}


def is_last_step(change, size, tol):
    """Newton's method squares the error, so the step after one this small would gain nothing."""
    return change <= tol**0.5 * size
