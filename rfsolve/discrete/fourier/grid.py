"""A uniform grid on a periodic box, and the waves that it holds."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from rfsolve.arrays import Host
from rfsolve.backend import Backend
from rfsolve.geometry.partition import Window
from rfsolve.symbolic.nodes import Axes

TOP = 0.4
"""Waves of more cycles a point than this stand for those that a grid lacks."""
# The counts of points along an axis. Their transforms are fast, and as they are odd no wave is lost
# for having two points a cycle.
_COUNTS = np.unique(np.prod(np.array([3, 5, 7]) ** np.mgrid[:15, :10, :2].reshape(3, -1).T, axis=1))
# Points sit so far into their intervals: clear of the seam, and just off the middle so that a wave
# too short for two grids does not look the same on both.
_OFFSET = 0.4817
# By axis, the shift of a second grid. No small multiple or sum of them is near a whole number.
_SHIFTS = np.array([0.382, 0.439, 0.293])


class Grid:
    """Values have its points on their last axis, and spectra its waves.

    A spectrum holds the amplitudes of ``exp(iπ harmonic·z)``, with the box mapped to [-1, 1]^d.
    The functions are real, so of two opposite waves one is left to be inferred.
    """

    def __init__(self, box: Window, counts: Iterable[float], backend: Backend) -> None:
        """It has at least so many points along each axis."""
        self.box, self.backend = box, backend
        self.shape = _COUNTS[np.searchsorted(_COUNTS, [*counts])]
        self.size = int(self.shape.prod())
        self.units = 2 * np.pi / (box.upper - box.lower)[:, None]
        """The wavenumber of the first harmonic along each axis, as a column."""
        self._layout = (*self.shape[:-1].tolist(), int(self.shape[-1]) // 2 + 1)
        self._offsets = np.full(len(self.shape), _OFFSET)

    @cached_property
    def harmonics(self) -> Host:
        """By axis and wave."""
        index, counts = np.indices(self._layout).reshape(len(self.shape), -1), self.shape[:, None]
        return np.where(2 * index > counts, index - counts, index)

    @cached_property
    def wavevectors(self) -> Host:
        """By axis and wave."""
        return np.asarray(self.units * self.harmonics)

    @cached_property
    def fineness(self) -> Host:
        """Cycles a point, by axis and wave."""
        return np.asarray(np.abs(self.harmonics) / self.shape[:, None])

    @cached_property
    def copies(self) -> Host:
        """How many waves each stands for. One that is inferred stands for none, and stays zero."""
        leading = np.zeros(self.harmonics.shape[1], int)
        for along in self.harmonics:
            leading = np.where(along, along, leading)
        return np.asarray(1.0 + np.sign(leading))

    @cached_property
    def _mirror(self) -> tuple[Host, Host]:
        """The waves that are inferred, and their opposites."""
        inferred = np.flatnonzero(self.copies == 0)
        return inferred, self._places(-self.harmonics[:, inferred])

    def _places(self, harmonics: Host) -> Host:
        return np.asarray(np.ravel_multi_index(tuple(harmonics), self._layout, "wrap"))

    @cached_property
    def _phases(self) -> Host:
        signs = (1 - 2 * (self.harmonics.sum(axis=0) % 2)) * (self.copies > 0)
        return np.asarray(
            signs * np.exp(2j * np.pi * (self._offsets / self.shape) @ self.harmonics)
        )

    @cached_property
    def shifted(self) -> Grid:
        """The same waves at other points, which alias shorter waves with other phases."""
        twin = Grid(self.box, self.shape, self.backend)
        twin._offsets = self._offsets + _SHIFTS[: len(self.shape)]
        return twin

    def resized(self, counts: Iterable[float]) -> Grid:
        """That of the same box with at least so many points along each axis."""
        other = Grid(self.box, counts, self.backend)
        return self if (other.shape == self.shape).all() else other

    def coordinates(self) -> dict[int, Host]:
        """The points, by axis."""
        ends = zip(self.box.lower, self.box.upper, self.shape, self._offsets, strict=True)
        lines = (a + (b - a) * (np.arange(n) + offset) / n for a, b, n, offset in ends)
        return dict(enumerate(map(np.ravel, np.meshgrid(*lines, indexing="ij"))))

    def values(self, spectra: Host) -> Host:
        """The functions at the points."""
        waves, (inferred, opposite) = spectra * self._phases, self._mirror
        if len(inferred):
            waves[..., inferred] = waves[..., opposite].conj()
        values = self.backend.synthesised(waves.reshape(-1, *self._layout), self.shape.tolist())
        return values.reshape(*spectra.shape[:-1], self.size)

    def spectra(self, values: Host) -> Host:
        """The inverse of ``values``."""
        waves = self.backend.analysed(values.reshape(-1, *self.shape))
        return np.asarray(waves.reshape(*values.shape[:-1], -1) * self._phases.conj())

    def adopt(self, spectra: Host, source: Grid) -> Host:
        """Another grid's spectra, truncated or padded."""
        if source is self:
            return spectra
        return np.asarray(spectra.take(source._places(self.harmonics), -1) * self.held_by(source))

    def held_by(self, other: Grid) -> Host:
        """Which of the waves another grid holds too."""
        return np.asarray((2 * np.abs(self.harmonics) < other.shape[:, None]).all(axis=0))

    def energies(self, spectra: Host) -> Host:
        """Each wave's part of the mean square."""
        return np.asarray((spectra.real**2 + spectra.imag**2) * self.copies)


def derivative(wavevectors: Host, axes: Axes) -> Host:
    """What one in space multiplies some waves by."""
    return np.asarray((1j * wavevectors[[*axes]]).prod(axis=0))
