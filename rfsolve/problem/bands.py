"""The values λ(k) that plane waves would have in A u = λ B u, if its coefficients were frozen.

Short waves may have the lowest, and cells that are too wide for them show no trace of those.
"""

from __future__ import annotations

import itertools
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.geometry.partition import Window
from rfsolve.geometry.placement import Sample
from rfsolve.linalg.pencils import graded_eigenvalues
from rfsolve.problem.symbol import FrozenSymbol

# Wavenumbers are scanned in this ratio, from half the domain's slowest up to so many times that.
_RATIO, _SHORTEST = 1.25, 1e6
# A least value is closed in on so many times, by so many trials.
_ZOOMS, _TRIALS = 7, 9
# Matrices in a scan, which bounds the distinct sets of coefficients that it takes.
_MOST_MATRICES = 12_000
# A part of a number that is less than this may be round-off.
_NOISE = 1e-7


class Dip(NamedTuple):
    """The least value of some waves, and how far above it those next in length lie."""

    bottom: float
    spacing: float
    wave: Host
    kind: int
    """Which set of coefficients has it."""


class Bands:
    """Those at each of some points. Points with nearly equal coefficients share the work."""

    def __init__(self, symbol: FrozenSymbol, sample: Sample, window: Window) -> None:
        """The symbol is that of ``B u_t + A u``, whose rates are the values negated."""
        self._sample, self._rates = sample, np.pi / (window.upper - window.lower)
        self._directions = _directions(len(self._rates))
        steps = np.arange(np.log(_SHORTEST) / np.log(_RATIO))
        self._lengths = self._rates.min() / 2 * _RATIO**steps
        varied = [np.zeros(symbol.count), *(c for c in symbol.entries.values() if len(c) > 1)]
        most = _MOST_MATRICES // (len(self._directions) * len(self._lengths))
        chosen, self._owners = _representatives(np.nan_to_num(varied, posinf=0, neginf=0).T, most)
        self._symbol = symbol.take(np.array(chosen))

    def _values(self, kinds: Host, waves: Host) -> Host:
        """By kind, anything and band, ascending by real part. One that is missing is inf."""
        stiffness, mass = self._symbol.take(kinds).matrices(1j * np.moveaxis(waves, 0, -2))
        values = np.moveaxis(graded_eigenvalues(stiffness, mass), -2, 0)
        return np.asarray(np.sort(np.where(np.isfinite(values), values, np.inf), axis=-1))

    @property
    def is_unbounded(self) -> bool:
        """Whether ever shorter waves have ever lower values."""
        kinds, ways = np.indices((self._symbol.count, len(self._directions))).reshape(2, -1)
        return bool(self._symbol.take(kinds).branches(self._directions[ways]).right.any())

    @cached_property
    def _scan(self) -> Host:
        """By kind, direction, wavenumber and band."""
        kinds = np.arange(self._symbol.count)
        waves = self._lengths[:, None] * self._directions[:, None]
        return self._values(kinds, np.broadcast_to(waves, (len(kinds), *waves.shape)))

    @cached_property
    def _minima(self) -> tuple[Host, Host, Host, Host]:
        """Each local minimum of a band: its set of coefficients, wave vector, value and spacing."""
        scan = self._scan.real
        rise = np.minimum(scan[:, :, :-2], scan[:, :, 2:]) - scan[:, :, 1:-1]
        sets, ways, steps, bands = np.nonzero(rise > _NOISE * np.abs(self._scan[:, :, 1:-1]))
        rows, directions = np.arange(len(sets)), self._directions[ways]

        def values_at(lengths: Host) -> Host:
            waves = lengths[..., None] * directions[:, None]
            return np.asarray(self._values(sets, waves).real[rows, :, bands])

        lengths, ratio = self._lengths[steps + 1], _RATIO
        for _ in range(_ZOOMS * bool(len(sets))):
            trials = lengths[:, None] * ratio ** np.linspace(-1, 1, _TRIALS)
            lengths = trials[rows, values_at(trials).argmin(axis=1)]
            ratio **= 2 / (_TRIALS - 1)
        least, beside = values_at(lengths[:, None] + [0.0, self._rates.min()]).T
        return sets, lengths[:, None] * directions, least, beside - least

    @property
    def least(self) -> float:
        """The least value of all waves."""
        return float(self._minima[2].min(initial=self._scan.real.min()))

    @property
    def longest(self) -> float:
        """The least value of the longest waves."""
        return float(self._scan[:, :, 0].real.min())

    def height(self, highest: float, share: float) -> float:
        """How far from real a wave's value may be if it is below a number, in a share of space."""
        is_low = self._scan.real < highest
        # The next shorter wave bounds those between.
        is_low[:, :, 1:] |= is_low[:, :, :-1].copy()
        is_low &= np.abs(self._scan.imag) > _NOISE * np.abs(self._scan)
        heights = np.where(is_low, np.abs(self._scan.imag), 0.0).max(axis=(1, 2, 3))[self._owners]
        return float(
            np.quantile(heights, share, weights=self._sample.weights, method="inverted_cdf")
        )

    @cached_property
    def dips(self) -> list[Dip]:
        """The minima at finite wavelengths that have room for such a wave, the lowest first."""
        (sets, waves, values, spacings), weights = self._minima, self._sample.weights
        bottoms = np.full(self._symbol.count, np.inf)
        np.minimum.at(bottoms, sets, values)
        volumes = np.bincount(self._owners, weights, len(bottoms))
        halves = np.maximum(np.linalg.norm(waves, axis=1)[:, None], self._rates).prod(axis=1)
        # Each point with a lower minimum has room for this value too.
        levels = values + np.maximum(spacings, 0.0)
        room = (bottoms <= levels[:, None]) @ volumes * halves / np.pi ** waves.shape[1]
        held = np.flatnonzero((room >= 1) & (spacings > 0) & np.isfinite(spacings))
        return [
            Dip(float(values[i]), float(spacings[i]), waves[i], int(sets[i]))
            for i in held[values[held].argsort(kind="stable")]
        ]

    def wavenumbers(self, center: float, reach: float, lower: Host, upper: Host) -> Host:
        """By box and axis, the greatest of any wave in that box with a value so near a number."""
        offsets = self._scan.real - center + 1j * np.abs(self._scan.imag)
        starts, steps = offsets[:, :, :-1], np.diff(offsets, axis=2)
        meets = np.abs(starts + steps * np.clip((-starts / steps).real, 0, 1)) <= reach
        # A band that ends so near has no shortest wave, and no cells could show them all.
        meets &= ~(np.abs(offsets[:, :, -1:]) <= reach)
        lengths = (meets.any(axis=3) * self._lengths[1:]).max(axis=2)
        found = (lengths[..., None] * np.abs(self._directions)).max(axis=1)
        for dip in (own for own in self.dips if own.bottom <= center + reach):
            found[dip.kind] = np.maximum(found[dip.kind], np.abs(dip.wave))
        if len(found) == 1:
            return np.asarray(found.repeat(len(lower), axis=0))
        points, found = self._sample.points, found[self._owners]
        gaps = (
            np.maximum(a - points, points - b).clip(0) @ self._rates
            for a, b in zip(lower, upper, strict=True)
        )
        return np.array([found[gap == gap.min()].max(axis=0) for gap in gaps])


def _directions(dimension: int) -> Host:
    """Unit vectors along a lattice, one of each opposite pair, as real equations need no more."""
    steps = range(-2, 3) if dimension == 2 else range(-1, 2)
    lattice = np.array([*itertools.product(steps, repeat=dimension)])
    lattice = lattice[len(lattice) // 2 + 1 :]
    lattice = lattice[np.gcd.reduce(np.abs(lattice), axis=1) == 1]
    return np.asarray(lattice / np.linalg.norm(lattice, axis=1, keepdims=True))


def _representatives(rows: Host, most: int) -> tuple[list[int], Host]:
    """Some rows, each the furthest from those before it, and for every row the nearest of them."""
    # A sign or a decade matters as much among small coefficients as among great ones.
    rows = np.arcsinh(rows / (np.abs(rows).max(axis=0) * _NOISE**0.5 + UNDERFLOW))
    rows = rows[:, np.ptp(rows, axis=0) > _NOISE]
    chosen, owners, gaps = list[int](), np.zeros(len(rows), int), np.full(len(rows), np.inf)
    while len(chosen) < most and gaps.max() > _NOISE:
        own = np.abs(rows - rows[gaps.argmax()]).max(axis=1, initial=0.0)
        owners[own < gaps] = len(chosen)
        chosen.append(int(gaps.argmax()))
        gaps = np.minimum(gaps, own)
    return chosen, owners
