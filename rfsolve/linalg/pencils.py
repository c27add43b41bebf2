"""The roots of small matrix polynomials."""

import numpy as np

from rfsolve.arrays import Host

# A root so many times farther than the shift is infinite, as an algebraic equation's is.
_INFINITE = 1e7


def growth_rates(terms: Host, shift: float) -> Host:
    """The greatest real part of a finite λ with ``Σ λ^k terms[k]`` singular, or else zero.

    ``terms`` is by order, batch, rows and columns, and ``shift`` as large as the roots that matter.
    """
    order, count, size = len(terms) - 1, *terms.shape[1:3]
    # The companion pencil, in units of the shift.
    scaled = terms * shift ** np.arange(order + 1.0)[:, None, None, None]
    scaled /= np.abs(scaled).max(axis=(0, 3), keepdims=True) + 1e-300
    masses = np.zeros((count, order * size, order * size)) + np.eye(order * size)
    forces = np.zeros_like(masses) + np.eye(order * size, k=size)
    masses[:, -size:, -size:], forces[:, -size:] = scaled[-1], -np.concatenate(scaled[:-1], axis=2)
    # An irrational point, and a faint mass for what has no terms at all, keep it regular.
    point = np.pi / 3
    inverted = np.linalg.eigvals(
        np.linalg.solve(point * masses - forces + 1e-14 * np.eye(order * size), masses)
    )
    roots = point - 1 / np.where(np.abs(inverted) * _INFINITE > 1, inverted, 1 / point)
    return np.asarray(shift * roots.real.max(axis=1).clip(0))
