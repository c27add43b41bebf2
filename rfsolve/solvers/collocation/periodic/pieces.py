"""A step as a piece of an expansion, without the coefficients that do not matter."""

import numpy as np

from rfsolve.arrays import Host
from rfsolve.geometry.partition import Window
from rfsolve.models.waves import WaveFeatures
from rfsolve.results.expansion import Basis, Piece
from rfsolve.solvers.collocation.periodic.equations import Semilinear
from rfsolve.solvers.collocation.periodic.grid import Grid
from rfsolve.solvers.collocation.periodic.step import Step


def as_piece(
    system: Semilinear, grid: Grid, window: Window, step: Step, allowances: Host
) -> tuple[Piece, Host]:
    """The piece, and the mean square of what it drops of each symbol.

    That is within the modes' ``allowances``.
    """
    polynomials = step.polynomials()
    degrees = np.arange(len(polynomials))[:, None, None]
    energies = grid.energies(polynomials) / (2 * degrees + 1)
    tails = energies[::-1].cumsum(axis=0)[::-1]
    is_kept = tails > allowances[:, None] ** 2 / len(grid.copies)
    is_kept[0, :, 0] = True
    lengths = is_kept.sum(axis=0)
    # The features' time starts from the middle of the slab.
    amplitudes = np.moveaxis(polynomials * (grid.copies * np.exp(0.5j * step.turns)), 0, -1)
    shared: dict[bytes, tuple[WaveFeatures, Basis]] = {}
    bases, coefficients = {}, {}
    for symbol, shares in zip(system.symbols, system.mixing, strict=True):
        modes, waves = kept = np.nonzero(lengths * (shares != 0)[:, None])
        if (key := (shares != 0).tobytes()) not in shared:
            features = WaveFeatures(grid.harmonics.T[waves], step.turns[kept] / 2, lengths[kept])
            shared[key] = features, Basis(features, window, symbol.axes, symbol.axes)
        features, bases[symbol] = shared[key]
        coefficients[symbol] = features.coefficients(shares[modes, None] * amplitudes[kept])
    offsets = dict(zip(system.symbols, system.offsets.tolist(), strict=True))
    dropped = np.abs(system.mixing) ** 2 @ (energies * ~is_kept).sum(axis=(0, 2))
    return Piece(window, bases, coefficients, offsets), dropped
