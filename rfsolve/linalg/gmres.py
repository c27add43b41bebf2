"""GMRES for many small perturbations of the identity at once."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import UNDERFLOW, Host

_MOST_VECTORS = 24


class Goal(NamedTuple):
    """The accuracy that a solve needs."""

    weights: Host
    """Those of a vector's entries in its squared norm."""
    share: float
    """Of the greatest of the solutions that are found together."""
    least: float


def gmres(apply: Callable[[Host], Host], targets: Host, goal: Goal) -> Host:
    """Solve ``x + apply(x) = targets`` along the last axis, each in its own Krylov space."""
    weights = goal.weights
    shape = targets.shape[:-1]
    basis = np.empty((*shape, _MOST_VECTORS + 1, targets.shape[-1]), targets.dtype)
    hessenberg = np.zeros((*shape, _MOST_VECTORS + 1, _MOST_VECTORS), targets.dtype)
    sizes = _normalised(targets, weights, basis[..., 0, :])
    goals = np.maximum(goal.share * sizes.max(axis=0), goal.least)
    for count in range(1, _MOST_VECTORS + 1):
        known, image = basis[..., :count, :], apply(basis[..., count - 1, :])
        overlaps = (known @ (weights * image.conj())[..., None]).conj()
        image -= (overlaps.mT @ known)[..., 0, :]
        hessenberg[..., :count, count - 1] = overlaps[..., 0]
        hessenberg[..., count, count - 1] = _normalised(image, weights, basis[..., count, :])
        q, r = np.linalg.qr(
            hessenberg[..., : count + 1, :count] + np.eye(count + 1, count), "complete"
        )
        if not (sizes * np.abs(q[..., 0, count]) > goals).any():
            break
    amounts = np.linalg.solve(
        r[..., :count, :], (sizes[..., None] * q[..., 0, :count].conj())[..., None]
    )
    # A last step of the plain iteration is free, and settles what has no weight in the norm.
    images = hessenberg[..., : count + 1, :count] @ amounts
    return np.asarray(targets - (images.mT @ basis[..., : count + 1, :])[..., 0, :])


def _normalised(vectors: Host, weights: Host, out: Host) -> Host:
    norms = np.sqrt((vectors.real**2 + vectors.imag**2) @ weights)
    np.multiply(vectors, 1 / (norms[..., None] + UNDERFLOW), out=out)
    return np.asarray(norms)
