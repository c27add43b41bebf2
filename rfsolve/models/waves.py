"""The waves of a periodic box, with amplitudes that are polynomials in time."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from numpy.polynomial import legendre

from rfsolve.arrays import Array, Host
from rfsolve.backend import NUMPY
from rfsolve.models.features import Derivatives, Features, Table

# Up to so many distinct times among some points, it is quicker to find the spectrum at each.
_FEW_TIMES = 8


class WaveFeatures(Features):
    """``P_n(t) cos θ`` and ``P_n(t) sin θ``, where ``θ = frequency * t + π harmonic·x``.

    Each wave has a row of ``harmonics``, a frequency, and the Legendre polynomials of the degrees
    below its length. The first column of a point is time. They are evaluated on the host.
    """

    def __init__(self, harmonics: Host, frequencies: Host, lengths: Host) -> None:
        self.harmonics, self.frequencies, self.lengths = harmonics, frequencies, lengths
        weights = np.column_stack([frequencies, np.pi * harmonics])
        super().__init__("sin", weights, np.broadcast_to(0.0, len(weights)), NUMPY)
        self.size = 2 * int(lengths.sum())

    def __reduce__(self) -> tuple[Any, ...]:
        return WaveFeatures, (self.harmonics, self.frequencies, self.lengths)

    @cached_property
    def distinct(self) -> tuple[Host, Host]:
        """The distinct harmonics, and which of them each wave has."""
        harmonics, index = np.unique(self.harmonics, axis=0, return_inverse=True)
        return harmonics, index.ravel()

    def at(self, points: Host) -> Table:
        return _WaveTable(self, points)

    def coefficients(self, amplitudes: Host) -> Host:
        """Those of the real part of ``sum amplitudes[wave, n] P_n(t) exp(iθ)``."""
        return amplitudes[self._slots(amplitudes.shape[1])].conj().view(float)

    def amplitudes(self, coefficients: Host) -> Host:
        """The inverse of ``coefficients``."""
        slots = self._slots(self.lengths.max())
        amplitudes = np.zeros(slots.shape, complex)
        amplitudes[slots] = coefficients[0::2] - 1j * coefficients[1::2]
        return amplitudes

    def _slots(self, count: int) -> Host:
        return np.arange(count) < self.lengths[:, None]


class _WaveTable:
    def __init__(self, features: WaveFeatures, points: Host) -> None:
        self._features, (times, index) = features, np.unique(points[:, 0], return_inverse=True)
        moving = np.flatnonzero(features.frequencies)
        carriers = np.exp(1j * np.outer(features.frequencies[moving], times))
        polynomials = legendre.legvander(times, features.lengths.max() - 1).T
        self._snapshots = None
        if len(times) <= _FEW_TIMES:
            # The rows of a sum are then the times, not the degrees, and need no carriers.
            self._snapshots = polynomials, moving, carriers
            self._rows = np.arange(len(times))[:, None] == index
            self._waves = _waves(features.distinct[0], points)
        else:
            self._rows, self._waves = polynomials[:, index], _waves(features.harmonics, points)
            self._waves[moving] *= carriers.take(index, axis=1)

    def matrix(self, derivatives: Derivatives, factors: Host) -> Array:
        columns = (self.values(derivatives, unit) for unit in np.eye(self._features.size))
        return np.array([(factors * column).sum(axis=0) for column in columns])

    def values(self, derivatives: Derivatives, coefficients: Array) -> Array:
        weights, rows = self._features.weights, []
        undifferentiated = self._features.amplitudes(coefficients).T
        for along in derivatives:
            amplitudes = undifferentiated
            for column in along:
                slopes = legendre.legder(amplitudes) if column == 0 else amplitudes[:0]
                amplitudes = 1j * weights[:, column] * amplitudes
                amplitudes[: len(slopes)] += slopes
            rows.append(((self._by_row(amplitudes) @ self._waves).real * self._rows).sum(axis=0))
        return np.array(rows)

    def _by_row(self, amplitudes: Host) -> Host:
        if self._snapshots is None:
            return amplitudes
        polynomials, moving, carriers = self._snapshots
        each = amplitudes.T @ polynomials
        each[moving] *= carriers
        spectra = np.zeros((len(self._waves), each.shape[1]), complex)
        np.add.at(spectra, self._features.distinct[1], each)
        return spectra.T


def _waves(harmonics: Host, points: Host) -> Host:
    """``exp(iπ harmonic·x)``, as harmonics by points."""
    waves, *others = map(_along_axis, harmonics.T, points.T[1:])
    for factor in others:
        waves *= factor
    return waves


def _along_axis(numbers: Host, positions: Host) -> Host:
    """``exp(iπ number position)``, from a table that doubles with each exponential taken."""
    lowest, filled = numbers.min(), 1
    table = np.empty((numbers.max() - lowest + 1, len(positions)), complex)
    table[0] = np.exp(1j * np.pi * lowest * positions)
    while len(new := table[filled : 2 * filled]):
        np.multiply(table[: len(new)], np.exp(1j * np.pi * filled * positions), out=new)
        filled *= 2
    return (
        table
        if np.array_equal(numbers, lowest + np.arange(len(table)))
        else table[numbers - lowest]
    )
