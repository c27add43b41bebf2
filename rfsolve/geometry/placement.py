"""Ways to place nodes on panels of a line: for collocation, for quadrature, or at random."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import Host


class Sample(NamedTuple):
    """Points of a region, the measure that each stands for, and on a boundary the normals."""

    points: Host
    weights: Host
    normals: Host | None = None

    def take(self, index: Host | slice) -> Sample:
        """Some of the points."""
        normals = None if self.normals is None else self.normals[index]
        return Sample(self.points[index], self.weights[index], normals)


def concatenate(samples: list[Sample], dimension: int) -> Sample:
    """Join samples; the result has normals if all of them do."""
    samples = [sample for sample in samples if len(sample.weights)]
    if len(samples) <= 1:
        return samples[0] if samples else Sample(np.empty((0, dimension)), np.empty(0))
    points, weights, normals = zip(*samples, strict=True)
    joined = None if any(n is None for n in normals) else np.concatenate(normals)
    return Sample(np.concatenate(points), np.concatenate(weights), joined)


class Placement(ABC):
    """Places nodes on the panels into which surfaces cut some parallel lines."""

    exact = True
    """Whether every panel must be smooth, however much finding its ends costs."""

    @abstractmethod
    def fractions(
        self, axis: int, lines: Host, lengths: Host, rounded: bool
    ) -> tuple[Host, Host, Host]:
        """Each node's panel, and its position and weight as fractions of that panel.

        ``lines`` says which line each panel is on. A ``rounded`` panel may end where a curved
        surface turns back, so that the cross-section shrinks like a square root.
        """

    def line(self, axis: int) -> tuple[Host, Host]:
        """The positions and weights on a line that is one panel of length 1."""
        return self.fractions(axis, np.zeros(1, int), np.ones(1), False)[1:]

    def grid(self, lower: Host, upper: Host) -> Sample:
        """The nodes of a box that no surface cuts, which may be flat."""
        lengths = (upper - lower).tolist()
        lines = {axis: self.line(axis) for axis, length in enumerate(lengths) if length > 0}
        points, weights = np.empty((*(len(w) for _, w in lines.values()), len(lower))), np.ones(1)
        points[...] = lower
        for rank, (axis, (positions, parts)) in enumerate(lines.items()):
            points[..., axis] += (lengths[axis] * positions).reshape(
                (-1,) + (1,) * (len(lines) - rank - 1)
            )
            weights = (weights[:, None] * (lengths[axis] * parts)).ravel()
        return Sample(points.reshape(-1, len(lower)), weights)

    @abstractmethod
    def cloud(self, dimension: int, share: int = 1) -> Host:
        """Points of the unit cube, past three dimensions; ``share`` such batches will be taken."""


def _each(panels: int, positions: Host, weights: Host) -> tuple[Host, Host, Host]:
    index = np.repeat(np.arange(panels), len(positions))
    return index, np.tile(positions, panels), np.tile(weights, panels)


@lru_cache(maxsize=64)
def gauss(count: int) -> tuple[Host, Host]:
    """The Gauss-Legendre rule on [0, 1]."""
    positions, weights = np.polynomial.legendre.leggauss(count)
    return (positions + 1) / 2, weights / 2


class Quadrature(Placement):
    """A Gauss rule on every panel, and Sobol' points past three dimensions."""

    def __init__(self, count: int) -> None:
        self.count = count

    def fractions(
        self, axis: int, lines: Host, lengths: Host, rounded: bool
    ) -> tuple[Host, Host, Host]:
        if not rounded:
            return _each(len(lengths), *gauss(self.count))
        # Substituting a cosine makes square roots at the ends smooth, and stretches the middle.
        angles, weights = gauss(self.count * 3 // 2)
        angles = np.pi * angles
        return _each(len(lengths), (1 - np.cos(angles)) / 2, weights * np.pi / 2 * np.sin(angles))

    def cloud(self, dimension: int, share: int = 1) -> Host:
        power = int(np.log2(self.count**3 * 16))
        return Scrambled(power, np.random.default_rng(0)).cloud(dimension, share)


class Scrambled(Quadrature):
    """A random one of Sobol's samples of about ``2**power`` points, past three dimensions."""

    def __init__(self, power: int, rng: np.random.Generator) -> None:
        super().__init__(1)
        self._power, self._rng = power, rng

    def cloud(self, dimension: int, share: int = 1) -> Host:
        from scipy.stats import qmc

        power = max(6, int(self._power - np.log2(share)))
        return np.asarray(qmc.Sobol(dimension, seed=self._rng).random_base2(power))


MIDPOINTS = Quadrature(1)


@lru_cache(maxsize=256)
def _chebyshev(count: int, skew: float) -> tuple[Host, Host]:
    angles = np.pi * (np.arange(count) + 0.5 + skew) / count
    return (1 - np.cos(angles)) / 2, np.sin(angles) / np.sin(angles).sum()


class Collocation(Placement):
    """Chebyshev nodes, ``counts[axis]`` to a line however short it is, and some on every panel.

    The ``skew``, a fraction of their spacing, keeps them off centres and lines of symmetry.
    """

    def __init__(self, counts: Mapping[int, int], skew: float) -> None:
        self._counts, self._skew = counts, skew

    def line(self, axis: int) -> tuple[Host, Host]:
        return _chebyshev(self._counts[axis], self._skew)

    def fractions(
        self, axis: int, lines: Host, lengths: Host, rounded: bool
    ) -> tuple[Host, Host, Host]:
        # A polynomial needs nodes on a short panel in proportion to the root of its length.
        roots = np.sqrt(lengths)
        shares = roots / np.bincount(lines, roots)[lines]
        counts = np.ceil(self._counts[axis] * np.minimum(1, 1.25 * shares)).astype(int)
        counts += shares < 1
        index = np.repeat(np.arange(len(lengths)), counts)
        rank = np.arange(len(index)) - (np.cumsum(counts) - counts)[index]
        angles = np.pi * (rank + 0.5 + self._skew) / counts[index]
        sines = np.sin(angles)
        return index, (1 - np.cos(angles)) / 2, sines / np.bincount(index, sines)[index]

    def cloud(self, dimension: int, share: int = 1) -> Host:
        return Random(1 << 14, np.random.default_rng(0)).cloud(dimension, share)


class Random(Placement):
    """At least ``count`` uniform points, shared equally among the panels."""

    exact = False

    def __init__(self, count: int, rng: np.random.Generator) -> None:
        self._count, self._rng = count, rng

    def fractions(
        self, axis: int, lines: Host, lengths: Host, rounded: bool
    ) -> tuple[Host, Host, Host]:
        each = max(1, self._count // max(1, len(lengths)))
        index = np.repeat(np.arange(len(lengths)), each)
        return index, self._rng.random(len(index)), np.full(len(index), 1 / each)

    def cloud(self, dimension: int, share: int = 1) -> Host:
        return self._rng.random((-(-self._count // share), dimension))


class Stratified(Random):
    """The same, but evenly spaced on a lone line, where random points would leave wide gaps."""

    def fractions(
        self, axis: int, lines: Host, lengths: Host, rounded: bool
    ) -> tuple[Host, Host, Host]:
        index, positions, weights = super().fractions(axis, lines, lengths, rounded)
        each = len(index) // max(1, len(lengths))
        ranks = np.arange(len(index)) % max(each, 1)
        return index, (ranks + positions[index * each]) * weights, weights
