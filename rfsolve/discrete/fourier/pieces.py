"""Steps of a Fourier space as pieces of an expansion, less the coefficients that do not matter."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rfsolve.arrays import Host
from rfsolve.discrete.fourier.equations import Semilinear
from rfsolve.discrete.fourier.grid import Grid
from rfsolve.discrete.fourier.space import Space
from rfsolve.geometry.partition import chain
from rfsolve.models.waves import WaveFeatures
from rfsolve.results.answer import Answer
from rfsolve.results.expansion import Basis, Expansion, Piece
from rfsolve.results.trajectory import NO_CELLS, Stretch, Trajectory

# What is dropped has at most this share of the error's norm, and so adds next to nothing to that.
_DROPPED = 0.05


@dataclass(frozen=True, eq=False)
class WaveStretch(Stretch):
    """One whose ``fields`` are amplitudes by step, degree, component and wave."""

    equations: Semilinear
    grid: Grid
    frequencies: Host
    weights: Host

    @classmethod
    def of(cls, space: Space, times: Host, states: Host) -> WaveStretch:
        """From states by step and degree."""
        parts = space.equations, space.grid, space.frequencies, space.weights
        return cls(times, NO_CELLS, space.amplitudes(states), np.empty((0, 0, 0)), *parts)

    def energies(self) -> Host:
        """The amplitudes' squares, in the mean over its steps."""
        shares = np.diff(self.times) / np.ptp(self.times)
        return np.tensordot(shares, self.fields.real**2 + self.fields.imag**2, 1)

    def pieces(self, negligible: Host) -> Iterator[Piece]:
        """One for each step, less about so much of each unknown's mean square."""
        tails = self.energies()[::-1].cumsum(axis=0)[::-1]
        is_kept = (tails[..., None] * self.weights > negligible / tails[0].size).any(axis=3)
        is_kept[0, :, 0] = True
        lengths, is_carried = is_kept.sum(axis=0), self.frequencies.any(axis=0)
        scales = np.sqrt(2 * np.arange(len(tails)) + 1)[:, None, None] * self.grid.copies
        amplitudes = np.moveaxis(self.fields * scales, 1, -1)
        equations, whole = self.equations, self.equations.evolution.stated.domain.extent.box
        # By symbol, component and wave.
        shares = np.where(is_carried, equations.mixing[..., None], np.eye(len(lengths))[..., None])
        terms = [np.nonzero(lengths * (own != 0)) for own in shares]
        for (start, stop), own in zip(itertools.pairwise(self.times), amplitudes, strict=True):
            window, bases, coefficients = whole.between(0, start, stop), {}, {}
            for symbol, share, kept in zip(equations.symbols, shares, terms, strict=True):
                # The features' time starts from the middle of the step.
                rates, harmonics = self.frequencies[kept], self.grid.harmonics.T[kept[1]]
                features = WaveFeatures(harmonics, rates * (stop - start) / 2, lengths[kept])
                factors = share[kept] * np.exp(1j * rates * ((start + stop) / 2 - whole.lower[0]))
                bases[symbol] = Basis(features, window, symbol.axes, symbol.axes)
                coefficients[symbol] = features.coefficients(factors[:, None] * own[kept])
            yield Piece(window, bases, coefficients, dict.fromkeys(bases, 0.0))


def in_pieces(answer: Answer) -> Answer:
    """That of a march, with functions that stand alone."""
    (errors,) = map(_stretches, answer.error_terms)
    negligible = [
        _DROPPED**2 * np.tensordot(e.energies().sum(axis=0), e.weights, 2) for e in errors
    ]

    def expansion(stretches: list[WaveStretch]) -> Expansion:
        pairs = zip(stretches, negligible, strict=True)
        pieces = [piece for stretch, own in pairs for piece in stretch.pieces(own)]
        starts = [float(piece.window.lower[0]) for piece in pieces]
        return Expansion(chain(pieces, starts, 0), answer.expansion.until)

    functions = expansion(_stretches(answer.expansion))
    functions.plan = answer.expansion.plan
    return answer._replace(expansion=functions, error_terms=[expansion(errors)])


def _stretches(functions: Expansion | Trajectory) -> list[WaveStretch]:
    assert isinstance(functions, Trajectory)
    return [own for own in functions.stretches if isinstance(own, WaveStretch)]
