"""The functions that one cell of features can add to given ones, in coordinates of order one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy.linalg

from rfsolve.arrays import Host
from rfsolve.backend import NUMPY
from rfsolve.discrete.collocation.family import FeatureFamily
from rfsolve.geometry.partition import Window
from rfsolve.geometry.placement import Quadrature, Sample
from rfsolve.problem.symbol import RADIANS
from rfsolve.results.expansion import Basis, Expansion, Functions, Piece, Sum
from rfsolve.symbolic.nodes import Jet, Symbol

# The degree of a correction by the number of axes, unless it is to hold short waves.
_DEGREES = {1: 32, 2: 14, 3: 6}
# Those take so many degrees more than their radians ask for.
_SPARE = 10
# Past so many features in all, or this degree, one cell's dense matrices and rule take minutes.
_MOST_FEATURES, _MOST_DEGREE = 1500, 600
# Combinations of features smaller than this are round-off.
_RANK = 1e-7


def degrees_for(window: Window, wavenumbers: Host, symbols: int) -> tuple[int, ...]:
    """Those of a correction that holds some waves along each axis, unless they are too many."""
    radians, usual = wavenumbers * (window.upper - window.lower), _DEGREES[len(wavenumbers)]
    needs = np.maximum(2 * np.ceil((radians / RADIANS + _SPARE) / 2) * (radians > usual), usual)
    is_costly = symbols * np.pi / 4 * needs.prod() > _MOST_FEATURES or needs.max() > _MOST_DEGREE
    return (usual,) * len(needs) if is_costly else tuple(needs.astype(int).tolist())


def rule_for(degrees: tuple[int, ...]) -> Quadrature:
    """Short waves make harmonics in a density, and on a line more nodes cost nothing."""
    most, usual = max(degrees), _DEGREES[len(degrees)]
    return Quadrature(most + 4 + (most if len(degrees) == 1 else (most - usual) // 2))


class Correction:
    """A vector of ``size`` numbers, a move, stands for a change of each symbol of a ``base``."""

    def __init__(
        self,
        family: FeatureFamily,
        symbols: Sequence[Symbol],
        window: Window,
        base: Functions,
        inside: Sample,
        degrees: tuple[int, ...],
    ) -> None:
        self.base, self._backend, self._window = base, family.backend, window
        axes = family.axes
        if max(degrees) > _DEGREES[len(axes)]:
            # Only sines stay independent at such degrees.
            family = replace(family, activation="sin")
        self._bases = {s: Basis(family.features(s, degrees), window, s.axes, axes) for s in symbols}
        self._frames = {symbol: self._frame(symbol, inside) for symbol in symbols}
        ends = np.cumsum([frame.shape[1] for frame in self._frames.values()]).tolist()
        self._spans = dict(zip(symbols, map(slice, [0, *ends], ends), strict=False))
        self.size: int = ends[-1]

    def _features(self, jet: Jet, points: Host) -> Host:
        basis = self._bases[jet.symbol]
        matrix = basis.matrix(basis.at(points), (jet.axes,), np.ones((1, len(points))))
        return self._backend.to_host(matrix).T

    def _frame(self, symbol: Symbol, inside: Sample) -> Host:
        """Combinations of a symbol's features that are orthogonal, and about as large as it is."""
        shares = inside.weights / inside.weights.sum()
        weighted = np.sqrt(shares)[:, None] * self._features(Jet(symbol, ()), inside.points)
        _, sizes, vectors = scipy.linalg.svd(weighted, full_matrices=False)
        kept = sizes > _RANK * sizes[0]
        values = self.base.jets([Jet(symbol, ())], inside.points)[0]
        return np.asarray(vectors[kept].T / sizes[kept] * (np.sqrt(shares @ values**2) or 1.0))

    def matrix(self, jet: Jet, points: Host) -> Host:
        """What maps a move to the change of a jet at some points."""
        matrix, frame = np.zeros((len(points), self.size)), self._frames[jet.symbol]
        matrix[:, self._spans[jet.symbol]] = NUMPY.matmul(self._features(jet, points), frame)
        return matrix

    def applied(self, move: Host) -> Functions:
        """The base after a move."""
        coefficients = {
            symbol: self._backend.asarray(frame @ move[self._spans[symbol]])
            for symbol, frame in self._frames.items()
        }
        return Sum([self.base, Expansion(Piece(self._window, self._bases, coefficients, {}))])
