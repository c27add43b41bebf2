"""The values λ(k) that plane waves would have in A u = λ B u, if its coefficients were frozen.

Short waves may have the lowest, and cells that are too wide for them show no trace of those.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.geometry.partition import Window
from rfsolve.geometry.placement import Sample
from rfsolve.symbolic.nodes import Jet, Symbol

Terms = Mapping[Jet, Host]
"""The coefficients of an equation's jets, at some points."""

# Wavenumbers are scanned in this ratio, from half the domain's slowest up to so many times that.
_RATIO, _SHORTEST = 1.25, 1e6
# A least value is closed in on so many times, by so many trials.
_ZOOMS, _TRIALS = 7, 9
# Matrices in a scan, which bounds the distinct sets of coefficients that it takes.
_MOST_MATRICES = 12_000
# At so many times the slowest wavenumber, only the highest derivatives count.
_ULTIMATE = 1e15
# A part of a number that is less than this may be round-off.
_NOISE = 1e-7


class Dip(NamedTuple):
    """The least value of some waves, and how far above it those next in length lie."""

    bottom: float
    spacing: float
    wave: Host
    kind: int
    """Which set of coefficients has it."""
    center: Host
    """That of the points with those."""


class Bands:
    """Those at each of some points. Points with nearly equal coefficients share the work."""

    def __init__(
        self,
        symbols: Sequence[Symbol],
        stiffness: Sequence[Terms],
        mass: Sequence[Terms],
        sample: Sample,
        window: Window,
    ) -> None:
        self._count, self._sample = len(symbols), sample
        self._rates = np.pi / (window.upper - window.lower)
        terms = [
            (part, row, symbols.index(jet.symbol), list(jet.axes), values)
            for part, equations in enumerate((stiffness, mass))
            for row, equation in enumerate(equations)
            for jet, values in equation.items()
            if jet.symbol in symbols
        ]
        self._places = [term[:4] for term in terms]
        self._directions = _directions(len(self._rates))
        self._lengths = (
            self._rates.min() / 2 * _RATIO ** np.arange(np.log(_SHORTEST) / np.log(_RATIO))
        )
        coefficients = np.nan_to_num([term[4] for term in terms], posinf=0.0, neginf=0.0).T
        most = _MOST_MATRICES // (len(self._directions) * len(self._lengths))
        chosen, self._owners = _representatives(coefficients, most)
        self._coefficients = coefficients[chosen]

    def _values(self, coefficients: Host, waves: Host) -> Host:
        """The values for some wave vectors, ascending by real part. One that is missing is inf."""
        shape = np.broadcast_shapes(coefficients.shape[:-1], waves.shape[:-1])
        pencil = np.zeros((2, *shape, self._count, self._count), complex)
        for k, (part, row, column, axes) in enumerate(self._places):
            pencil[part, ..., row, column] += coefficients[..., k] * (1j * waves[..., axes]).prod(
                -1
            )
        values = _eigenvalues(*pencil)
        return np.asarray(np.sort(np.where(np.isfinite(values), values, np.inf), axis=-1))

    def _along(self, lengths: Host) -> Host:
        """By set of coefficients, direction, wavenumber and band."""
        waves = lengths[..., None] * self._directions[:, None]
        return self._values(self._coefficients[:, None, None], waves)

    @cached_property
    def _ultimate(self) -> Host:
        """The lowest band for two lengths of waves that are shorter than any that matter."""
        return self._along(_ULTIMATE * self._rates.max() * np.array([1.0, 10.0]))[..., 0]

    @property
    def is_unbounded(self) -> bool:
        """Whether ever shorter waves have ever lower values."""
        short, shorter = np.moveaxis(self._ultimate, 2, 0)
        return bool(((shorter.real < 3 * short.real) & (short.real < -_NOISE * abs(short))).any())

    @property
    def shortest(self) -> float:
        """The least value of the shortest waves."""
        return float(self._ultimate.real.min())

    @cached_property
    def _scan(self) -> Host:
        return self._along(self._lengths)

    @cached_property
    def _minima(self) -> tuple[Host, Host, Host, Host]:
        """Each local minimum of a band: its set of coefficients, wave vector, value and spacing."""
        scan = self._scan.real
        rise = np.minimum(scan[:, :, :-2], scan[:, :, 2:]) - scan[:, :, 1:-1]
        sets, ways, steps, bands = np.nonzero(rise > _NOISE * np.abs(self._scan[:, :, 1:-1]))
        rows, directions = np.arange(len(sets)), self._directions[ways]

        def values_at(lengths: Host) -> Host:
            waves = lengths[..., None] * directions[:, None]
            return np.asarray(
                self._values(self._coefficients[sets, None], waves).real[rows, :, bands]
            )

        lengths, ratio = self._lengths[steps + 1], _RATIO
        for _ in range(_ZOOMS * bool(len(sets))):
            trials = lengths[:, None] * ratio ** np.linspace(-1, 1, _TRIALS)
            lengths, ratio = (
                trials[rows, values_at(trials).argmin(axis=1)],
                ratio ** (2 / (_TRIALS - 1)),
            )
        least, beside = values_at(lengths[:, None] + [0.0, self._rates.min()]).T
        return sets, lengths[:, None] * directions, least, beside - least

    @property
    def longest(self) -> float:
        """The least value of the longest waves."""
        return float(self._scan[:, :, 0].real.min())

    @cached_property
    def dips(self) -> list[Dip]:
        """The minima at finite wavelengths that have room for such a wave, the lowest first."""
        (sets, waves, values, spacings), (points, weights, _) = self._minima, self._sample
        bottoms = np.full(len(self._coefficients), np.inf)
        np.minimum.at(bottoms, sets, values)
        shares = (self._owners == np.arange(len(bottoms))[:, None]) * weights
        centers = shares @ points / shares.sum(axis=1, keepdims=True)
        halves = np.maximum(np.linalg.norm(waves, axis=1)[:, None], self._rates).prod(axis=1)
        # Each point with a lower minimum has room for this value too.
        levels = values + np.maximum(spacings, 0.0)
        room = (bottoms <= levels[:, None]) @ shares.sum(axis=1) * halves / np.pi ** waves.shape[1]
        held = np.flatnonzero((room >= 1) & (spacings > 0) & np.isfinite(spacings))
        return [
            Dip(float(values[i]), float(spacings[i]), waves[i], int(sets[i]), centers[sets[i]])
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


def _eigenvalues(stiffness: Host, mass: Host) -> Host:
    """Those of many small pencils, whose entries may differ by any power of the wavenumber."""
    if stiffness.shape[-1] == 1:
        return np.asarray(stiffness[..., 0] / mass[..., 0])
    for axis in -1, -2:
        sizes = np.abs(stiffness).max(axis=axis, keepdims=True)
        sizes[sizes == 0] = 1.0
        stiffness, mass = stiffness / sizes, mass / sizes
    is_regular = np.abs(np.linalg.det(stiffness)) > UNDERFLOW
    is_regular &= np.isfinite(mass).all(axis=(-1, -2))
    inverses = np.zeros(stiffness.shape[:-1], complex)
    ratios = np.linalg.solve(stiffness[is_regular], mass[is_regular])
    inverses[is_regular] = np.linalg.eigvals(np.nan_to_num(ratios))
    is_real = np.abs(inverses) > _NOISE * np.abs(inverses).max(axis=-1, keepdims=True)
    return np.asarray(np.where(is_real, 1 / inverses, np.inf))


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
