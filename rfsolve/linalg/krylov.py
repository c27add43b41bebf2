"""The leading eigenpairs of a bounded operator, by block Arnoldi with restarts."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import UNDERFLOW, Host

_MOST_RESTARTS, _BLOCKS = 12, 6
# The iteration ends if a restart gains less than this.
_GAIN = 30.0
# A vector that adds less than this to the span of the others is dropped.
_DEPENDENT = 1e-13
# Values this close, for their size, are found together: a few of them, past those asked for.
CLUSTER, _MOST_PARTNERS = 2e-3, 3
# A residual turns a vector towards the unwanted ones by itself over their relative gap, up to this.
_WIDE_GAP = 0.1


class Ritz(NamedTuple):
    """Values by falling modulus, and for each a vector of unit norm in its invariant space.

    Those are real unless the start was complex.
    """

    values: Host
    vectors: Host
    errors: Host
    """Those of the first few, which are the ones asked for and their clusters."""


def leading(
    apply: Callable[[Host], Host], start: Host, weights: Host, count: int, accuracy: float
) -> Ritz:
    """At least ``count`` pairs, from a block of rows. ``weights`` define the inner product."""
    index, size, record = slice(np.flatnonzero(weights)[-1] + 1), len(start), np.inf
    weights = weights[index]

    def inner(left: Host, right: Host) -> Host:
        return np.asarray((left[:, index] * weights) @ right[:, index].T.conj())

    def lengths(rows: Host) -> Host:
        return np.asarray(np.sqrt(np.abs(rows[:, index]) ** 2 @ weights + UNDERFLOW))

    def beyond(basis: Host, block: Host) -> Host:
        block = block / lengths(block)[:, None]
        # What one projection leaves is too inexact once it is magnified.
        for least in _DEPENDENT**2, 0.25:
            block = block - inner(block, basis) @ basis
            sizes, vectors = np.linalg.eigh(inner(block, block))
            kept = sizes > max(least, 1e-14 * sizes.max(initial=0.0))
            block = (vectors[:, kept] / np.sqrt(sizes[kept])).T.conj() @ block
        return np.asarray(block)

    found = Ritz(np.empty(0), apply(start), np.empty(0))
    for _ in range(_MOST_RESTARTS):
        basis = images = start[:0]
        block = found.vectors
        while len(basis) < _BLOCKS * size and len(block := beyond(basis, block)):
            basis, images = np.vstack([basis, block]), np.vstack([images, block := apply(block)])
            values, mixing = np.linalg.eig(inner(images, basis).T)
            order = np.argsort(-np.abs(values), kind="stable")[:size]
            values, mixing = values[order], mixing[:, order].T
            wanted = _closed(values, count)
            leaks = mixing[:wanted] @ images - (values[:, None] * mixing)[:wanted] @ basis
            gaps = np.minimum(np.abs(1 - values[-1] / values[:wanted]), _WIDE_GAP)
            errors = lengths(leaks) / np.abs(values[:wanted])
            errors *= _WIDE_GAP / np.maximum(gaps, CLUSTER)
            if np.isrealobj(images):
                mixing = np.where(values.imag[:, None] >= 0, mixing.real, mixing.imag)
            # One more application purifies whatever part the inner product does not see.
            vectors = mixing @ images
            vectors /= lengths(vectors)[:, None]
            found = Ritz(values, vectors, errors)
            if errors.max() <= accuracy:
                return found
        if not found.errors.max(initial=0.0) < record / _GAIN:
            break
        record = found.errors.max(initial=0.0)
    return found


def _closed(values: Host, count: int) -> int:
    wanted = min(count, len(values))
    while wanted < min(len(values) - 2, count + _MOST_PARTNERS) and abs(values[wanted]) > (
        1 - CLUSTER
    ) * abs(values[wanted - 1]):
        wanted += 1
    return wanted
