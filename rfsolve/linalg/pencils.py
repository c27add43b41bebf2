"""The roots of small matrix polynomials."""

from collections.abc import Callable

import numpy as np

from rfsolve.arrays import Host

# A root so many times farther than the shift is infinite, as an algebraic equation's is. A
# multiplier's is a multiple one, which round-off brings far nearer.
_INFINITE = 1e7, 30.0
# Arnoldi's steps, and the relative residual of a value that has settled.
_STEPS, _SETTLED = 10, 3e-3


def growth_rates(terms: Host, shift: float, has_multipliers: bool = False) -> Host:
    """The greatest real part of the ``finite_roots``, or else zero."""
    return np.asarray(finite_roots(terms, shift, has_multipliers).real.max(axis=1).clip(0))


def finite_roots(terms: Host, shift: float, has_multipliers: bool = False) -> Host:
    """The λ with ``Σ λ^k terms[k]`` singular, with zero in place of the infinite ones.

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
    roots = point - 1 / np.where(
        np.abs(inverted) * _INFINITE[has_multipliers] > 1, inverted, 1 / point
    )
    return np.asarray(shift * roots)


def arnoldi_growth(
    resolvent: Callable[[Host], Host], shift: complex, first: Host, weights: Host
) -> float:
    """The greatest rate among the modes nearest a shift. A norm has the weights."""
    values = _ritz_values(resolvent, first, weights)
    values = values[np.abs(values * shift) * _INFINITE[True] > 1]
    return float((shift - 1 / values).real.max(initial=0.0))


def _ritz_values(apply: Callable[[Host], Host], first: Host, weights: Host) -> Host:
    """Those of an operator's greatest eigenvalues that a few of Arnoldi's steps settle."""
    basis, hessenberg = list[Host](), np.zeros((_STEPS + 1, _STEPS), complex)
    image, size = first + 0j, np.sqrt(np.abs(first) ** 2 @ weights)
    while len(basis) < _STEPS and size > _SETTLED**3 * np.abs(hessenberg).max():
        basis.append(image / size)
        image, count = apply(basis[-1]) + 0j, len(basis)
        for _ in range(2):
            overlaps = np.conj(basis) @ (weights * image)
            hessenberg[:count, count - 1] += overlaps
            image -= overlaps @ np.array(basis)
        size = hessenberg[count, count - 1] = np.sqrt(np.abs(image) ** 2 @ weights)
    if not (basis and np.isfinite(hessenberg).all()):
        return np.empty(0)
    values, vectors = np.linalg.eig(hessenberg[: len(basis), : len(basis)])
    return np.asarray(values[size * np.abs(vectors[-1]) < _SETTLED * np.abs(values)])
