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
_GUARD_ACCURACY = CLUSTER / 20
# The share of the accuracy for a skew part that is ignored.
_HERMITIAN = 1e-2


class Ritz(NamedTuple):
    """Values by falling modulus, and for each a vector of unit norm in its invariant space.

    Those are real unless the start was complex.
    """

    values: Host
    vectors: Host
    errors: Host
    """Those of the first few, which are the ones asked for and their clusters."""


def leading(
    apply: Callable[[Host], Host],
    start: Host,
    weights: Host,
    count: int,
    accuracy: float,
    guards: int = 0,
) -> Ritz:
    """At least ``count`` pairs, from a block of rows. ``weights`` define the inner product.

    So many ``guards`` follow, which need only be exact enough to tell them from a cluster.
    """
    seen, size, record = slice(np.flatnonzero(weights)[-1] + 1), len(start), np.inf
    weights = weights[seen]

    def dual(rows: Host) -> Host:
        return np.asarray((rows[:, seen] * weights).T.conj())

    def lengths(rows: Host) -> Host:
        return np.asarray(np.sqrt(np.abs(rows[:, seen]) ** 2 @ weights + UNDERFLOW))

    def less(basis: Host, block: Host) -> Host:
        return np.asarray(block - (basis[:, seen] @ dual(block)).T.conj() @ basis)

    def beyond(basis: Host, block: Host) -> Host:
        block = less(basis, block / lengths(block)[:, None])
        # A Gram matrix would lose the residuals of good vectors beside those of poor ones.
        triangle = np.asarray(np.linalg.qr((block[:, seen] * np.sqrt(weights)).T, mode="r"))
        vectors, sizes, _ = np.linalg.svd(triangle.T, full_matrices=False)
        kept = sizes > _DEPENDENT
        # What one projection leaves is too inexact once it is magnified.
        block = less(basis, (vectors[:, kept] / sizes[kept]).T.conj() @ block)
        squares, vectors = np.linalg.eigh(block[:, seen] @ dual(block))
        kept = squares > 0.25
        return np.asarray((vectors[:, kept] / np.sqrt(squares[kept])).T.conj() @ block)

    def ritz(basis: Host, images: Host, projected: Host) -> Ritz:
        values, mixing = _eigenpairs(projected, accuracy)
        order = np.argsort(-np.abs(values), kind="stable")[:size]
        values, mixing = values[order], mixing[:, order].T
        wanted, vectors = _closed(values, count + guards), mixing @ images
        leaks = vectors[:wanted, seen] - (values[:, None] * mixing)[:wanted] @ basis[:, seen]
        gaps = np.minimum(np.abs(1 - values[-1] / values[:wanted]), _WIDE_GAP)
        errors = lengths(leaks) / np.abs(values[:wanted]) * _WIDE_GAP / np.maximum(gaps, CLUSTER)
        errors[_closed(values, count) :] *= min(accuracy / _GUARD_ACCURACY, 1.0)
        # One more application purifies whatever part the inner product does not see.
        if np.isrealobj(images):
            vectors = np.where(values.imag[:, None] >= 0, vectors.real, vectors.imag)
        return Ritz(values, vectors / lengths(vectors)[:, None], errors)

    found = Ritz(np.empty(0), apply(start), np.empty(0))
    basis, images = np.empty((2, (_BLOCKS + 1) * size, start.shape[1]), found.vectors.dtype)
    projected = np.empty((len(basis),) * 2, basis.dtype)
    for _ in range(_MOST_RESTARTS):
        block, stop = found.vectors, 0
        while stop < _BLOCKS * size and len(block := beyond(basis[:stop], block)):
            new = slice(stop, stop := stop + len(block))
            basis[new], images[new] = block, apply(block)
            projected[new, :stop] = (images[:stop, seen] @ dual(block)).T
            block = images[new]
            projected[:stop, new] = (basis[:stop, seen] @ dual(block)).conj()
            found = ritz(basis[:stop], images[:stop], projected[:stop, :stop])
            if found.errors.max() <= accuracy:
                return found
        if not found.errors.max(initial=0.0) < record / _GAIN:
            break
        record = found.errors.max(initial=0.0)
    return found


def _eigenpairs(matrix: Host, accuracy: float) -> tuple[Host, Host]:
    """Those of a matrix that is Hermitian far beyond an accuracy are several times quicker."""
    least = np.abs(np.diag(matrix)[: len(matrix) // _BLOCKS + 1]).min()
    if np.abs(matrix - matrix.T.conj()).max() < _HERMITIAN * accuracy * least:
        return np.linalg.eigh(matrix)
    return np.linalg.eig(matrix)


def _closed(values: Host, count: int) -> int:
    wanted = min(count, len(values))
    while wanted < min(len(values) - 2, count + _MOST_PARTNERS) and abs(values[wanted]) > (
        1 - CLUSTER
    ) * abs(values[wanted - 1]):
        wanted += 1
    return wanted
