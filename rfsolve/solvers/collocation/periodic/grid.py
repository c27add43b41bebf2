"""A uniform grid on a periodic box, and the waves that it holds."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from scipy import fft

from rfsolve.arrays import Host
from rfsolve.geometry.partition import Window
from rfsolve.symbolic.nodes import TIME, Axes

MOST_POINTS = 1 << 16
"""In the coarser grid of a march. What needs more is local, and cells do it with less."""
FINER = 25 / 16
"""How many times the points along each axis a check has. The two grids alias few waves alike."""
TOP = 0.4
"""Waves of more cycles a point than this stand for those that the grid lacks."""
# Points sit so far into their intervals: clear of the seam, and just off the middle so that a wave
# too short for two grids does not look the same on both.
_OFFSET = 0.4817


class Grid:
    """Values have its points on their last axis, and spectra its waves.

    A spectrum holds the amplitudes of ``exp(iπ harmonic·z)``, with the box mapped to [-1, 1]^d.
    The functions are real, so waves whose last harmonic is negative are left to be inferred.
    """

    def __init__(self, window: Window, shape: Iterable[float]) -> None:
        self.window, self.shape = window, np.array([*shape], int)
        self.size = int(self.shape.prod())
        self.leap = 4 if len(self.shape) == 1 else 2
        """A factor for the axes that gives several times the points."""
        self._layout = (*self.shape[:-1], self.shape[-1] // 2 + 1)
        self._axes = tuple(range(-len(self.shape), 0))
        index, counts = np.indices(self._layout).reshape(len(self.shape), -1), self.shape[:, None]
        self.harmonics = np.where(2 * index > counts, index - counts, index)
        self.fineness = np.abs(self.harmonics) / counts
        """Cycles a point, by axes and waves."""
        self.copies = np.where(self.harmonics[-1] > 0, 2.0, 1.0)
        """How many waves each stands for."""

    @cached_property
    def _phases(self) -> Host:
        signs = (1 - 2 * (self.harmonics.sum(axis=0) % 2)) * self.shared_with(self)
        return np.asarray(signs * np.exp(2j * np.pi * ((_OFFSET / self.shape) @ self.harmonics)))

    def scaled(self, factors: Host | float) -> Grid:
        """The grid with so many times the points along each axis."""
        return self if np.all(factors == 1) else Grid(self.window, self.shape * factors)

    def coordinates(self, times: Host) -> dict[int, Host]:
        """The points at each of some times, by axis."""
        ends = zip(self.window.lower[1:], self.window.upper[1:], self.shape, strict=True)
        lines = (start + (stop - start) * (np.arange(n) + _OFFSET) / n for start, stop, n in ends)
        return dict(enumerate(map(np.ravel, np.meshgrid(times, *lines, indexing="ij")), TIME))

    def derivative(self, axes: Axes) -> Host:
        """What a derivative in space multiplies each wave by."""
        units = 2j * np.pi / (self.window.upper - self.window.lower)[1:, None]
        return np.asarray((units[[*axes]] * self.harmonics[[*axes]]).prod(axis=0))

    def values(self, spectra: Host) -> Host:
        """The functions at the points."""
        waves = (spectra * self._phases).reshape(*spectra.shape[:-1], *self._layout)
        values = fft.irfftn(waves, self.shape.tolist(), self._axes, "forward", overwrite_x=True)
        return np.asarray(values.reshape(*spectra.shape[:-1], self.size))

    def spectra(self, values: Host) -> Host:
        """The inverse of ``values``."""
        waves = fft.rfftn(
            values.reshape(*values.shape[:-1], *self.shape), None, self._axes, "forward"
        )
        return np.asarray(waves.reshape(*values.shape[:-1], -1) * self._phases.conj())

    def adopt(self, spectra: Host, source: Grid) -> Host:
        """Another grid's spectra, truncated or padded."""
        if source is self:
            return spectra
        index = np.ravel_multi_index(tuple(self.harmonics), source._layout, "wrap")
        return np.asarray(spectra[..., index] * self.shared_with(source))

    def shared_with(self, other: Grid) -> Host:
        """Which of the waves both grids hold. One of two points has no slope that they show."""
        fewest = np.minimum(self.shape, other.shape)[:, None]
        return np.asarray((2 * np.abs(self.harmonics) < fewest).all(axis=0))

    def energies(self, spectra: Host) -> Host:
        """Each wave's part of the mean square."""
        return np.asarray((spectra.real**2 + spectra.imag**2) * self.copies)

    def beyond(self, energies: Host, fineness: Host | float) -> Host:
        """Along each axis, the norm of the waves that are finer than so many cycles a point."""
        return np.asarray(np.sqrt((self.fineness > np.reshape(fineness, (-1, 1))) @ energies))
