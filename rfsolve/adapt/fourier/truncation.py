"""What a grid lacks, by the energies of its shortest waves, and the grid that should follow."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from rfsolve.adapt.stepping.lines import Review
from rfsolve.adapt.stepping.step import Step
from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.discrete.fourier.grid import TOP
from rfsolve.discrete.fourier.space import Space, flattened

# In cycles a point, the ends of three bands of waves.
_BANDS = np.array([0.2, 0.3, TOP, 0.5])
# What a grid lacks is this times the rest of the geometric series of its last two bands' energies,
# whose ratio is taken to be within some bounds.
_MARGIN, _RATIOS = 2.0, (0.1, 0.8)
# An axis is refined past this share of the allowance, if it has the next share of the worst error.
_EARLY, _ROUGH = 0.6, 0.3
# Its points are multiplied by this power of the excess, within some bounds.
_RESPONSE, _GAINS = 0.1, (1.25, 2.0)
# It keeps this share of its points if the bands have less than the next of the allowance.
_KEPT, _SPARE = 0.6, 0.05


class Details(NamedTuple):
    """A step's relative mean squares, of the worst unknown."""

    lacking: Host
    """By axis, that of the waves beyond the grid."""
    short: Host
    """By axis, that of the bands."""
    aliased: float
    sizes: Host
    """What they are relative to."""


class Truncation:
    """That of one space."""

    def __init__(self, space: Space) -> None:
        self._space = space

    @cached_property
    def _bands(self) -> Host:
        """By axis, band and wave, whether that is in it."""
        fineness = self._space.grid.fineness[:, None]
        return np.asarray(1.0 * (fineness > _BANDS[:-1, None]) * (fineness <= _BANDS[1:, None]))

    def _energies(self, states: Host, sizes: Host) -> Host:
        """By wave and unknown, in the sum over some states."""
        amplitudes = self._space.amplitudes(states)
        squares = (amplitudes.real**2 + amplitudes.imag**2).sum(axis=0)
        return np.asarray((squares[..., None] * self._space.weights).sum(axis=0) / sizes**2)

    def review(self, step: Step, sizes: Host) -> Review:
        """That of a step. Its last band stands for what is lacking."""
        bands = self._bands @ self._energies(step.modes, sizes)
        ratios = (bands[:, -1] / (bands[:, -2] + UNDERFLOW)).clip(*_RATIOS)
        lacking = _MARGIN * ratios / (1 - ratios) * bands[:, -1]
        factor = np.sqrt(lacking.sum() / (bands[:, -1].sum() + UNDERFLOW))
        roughness = self._space.amplitudes(step.states) * (factor * self._bands[:, -1].max(axis=0))
        aliased = self._energies(step.made[1, -1:], sizes).sum(axis=0).max()
        details = Details(lacking.max(axis=1), bands.sum(axis=1).max(axis=1), aliased, sizes)
        return Review(lacking.sum(axis=0), flattened(roughness), details)


def next_counts(counts: Host, details: Details, excess: float, allowed: float | None) -> Host:
    """The points along each axis, if the error is so many times too great or is far below."""
    if excess > _EARLY:
        # Aliasing does not show which axis it comes from.
        errors = details.lacking + details.aliased * (details.aliased > details.lacking.sum())
        gain = np.clip(excess**_RESPONSE, *_GAINS)
        return np.where(errors < _ROUGH**2 * errors.max(), counts, gain * counts)
    return np.where(details.short < (_SPARE * (allowed or 0.0)) ** 2, _KEPT * counts, counts)
