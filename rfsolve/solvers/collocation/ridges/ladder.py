"""Near-orthonormal functions of one variable that are exactly sums of a few sines.

Rung p is a Gegenbauer polynomial of sin(θz) / sin θ, the map of Kosloff and Tal-Ezer. For small θ
it is close to the polynomial in z, so its coefficient says how much degree p matters. It is also a
combination of the waves cos(kθz) for even k up to p, or sin(kθz) for odd k.
"""

from __future__ import annotations

import numpy as np

from rfsolve.arrays import Array, Host
from rfsolve.backend import Backend

# The waves of a product of total degree p cancel by cot(θ/2)^p, which may cost this many digits.
_LOST_DIGITS = 12
# The least tan(θ/2). Low degrees carry the largest coefficients, so they must cancel less.
_FLATTEST = 0.05


class Ladder:
    """Rungs 0 to ``top`` over the range of some ``positions``, fitted to their spread.

    ``total`` is the highest total degree of a product that has one of them as a factor.
    """

    def __init__(self, positions: Host, top: int, total: int) -> None:
        lowest, highest = float(positions.min()), float(positions.max())
        # Data that are even about the centre need half the degrees, so keep the centre if it fits.
        self.center = 0.0 if abs(lowest + highest) < (highest - lowest) / 3 else positions.mean()
        reach = max(highest - self.center, self.center - lowest)
        self.deviation = float(positions.std())
        angle = 2 * np.arctan(max(_FLATTEST, 10 ** (-_LOST_DIGITS / total)))
        self.frequencies = np.arange(top + 1) * angle / reach
        self.phases = -np.pi / 2 * (np.arange(top + 1) % 2) - self.frequencies * self.center
        """Wave k is ``cos(frequencies[k] * z + phases[k])``."""
        mapped = np.sin((positions - self.center) * angle / reach) / np.sin(angle)
        self.mixing = _gegenbauer(top, angle, float(np.mean(mapped**2)))
        """Rungs by waves."""

    def derivatives(self, positions: Array, order: int, backend: Backend) -> Array:
        """Rungs 1 to ``top`` and their derivatives, for each order up to one, by positions."""
        xp, frequencies = backend.xp, self.frequencies
        arguments = backend.asarray(frequencies[:, None]) * positions
        arguments += backend.asarray(self.phases[:, None])
        waves = [xp.cos(arguments), *([xp.sin(arguments)] if order else [])]
        mixings = (
            self.mixing[1:] * frequencies**k * (-1) ** ((k + 1) // 2) for k in range(order + 1)
        )
        return xp.concat(
            [backend.matmul(backend.asarray(m), waves[k % 2]) for k, m in enumerate(mixings)]
        )


def _gegenbauer(top: int, angle: float, variance: float) -> Host:
    """The recurrence on waves, orthonormal for the weight (1 - s²)^a that has this variance."""
    exponent = max((1 / variance - 3) / 2, -0.4)
    k = np.arange(top + 1.0)
    betas = np.sqrt(k * (k + 2 * exponent) / ((2 * k + 2 * exponent) ** 2 - 1 + (k == 0) * 2))
    # Multiplying a wave by sin(θz) gives half of each of its neighbours.
    halves = 0.5 * (-1) ** k / np.sin(angle)
    times_sine = np.diag(halves[:-1], 1) - np.diag(halves[1:], -1)
    times_sine[0] *= 2
    mixing = np.eye(top + 1)
    for p in range(top):
        mixing[p + 1] = (mixing[p] @ times_sine - betas[p] * mixing[p - 1]) / betas[p + 1]
    return mixing
