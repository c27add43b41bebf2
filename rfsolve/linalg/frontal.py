"""Block Gaussian elimination: of one batch of matrices, and in dense fronts.

It uses only products and dense solves, which every backend has.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import numpy as np

from rfsolve.arrays import UNDERFLOW, Array, Host
from rfsolve.backend import Backend
from rfsolve.linalg.dissection import Front

# More pivots than this are eliminated in steps, which leaves nearly all the work to products.
_PANEL = 256
# A Schur complement is updated so many rows at a time, to leave out most of its upper triangle.
_STRIP = 128
# LAPACK is faster than products of halves up to this size.
_SMALL = 32


class Pivoted(NamedTuple):
    """What solves with [[A, B], [C, D]], given a solver for its Schur complement."""

    inverse: Array
    """A⁻¹."""
    coupling: Array
    """A⁻¹ B."""
    reaction: Array | None
    """C, unless the matrix is symmetric."""

    def forward(self, loads: Array, transposed: bool) -> tuple[Array, Array]:
        """From the pivots' loads: what to keep, and what to take from the others' loads."""
        if self.reaction is None:
            return self.inverse @ loads, self.coupling.mT @ loads
        if transposed:
            return loads, self.coupling.mT @ loads
        return (kept := self.inverse @ loads), self.reaction @ kept

    def backward(self, kept: Array, others: Array, transposed: bool) -> Array:
        """The pivots' values, from the others'."""
        if transposed and self.reaction is not None:
            return self.inverse.mT @ (kept - self.reaction.mT @ others)
        return kept - self.coupling @ others


class Cholesky(NamedTuple):
    """The same for a symmetric matrix with A = L Lᵀ."""

    inverse: Array
    """L⁻¹."""
    reaction: Array
    """C L⁻ᵀ."""

    def forward(self, loads: Array, transposed: bool) -> tuple[Array, Array]:
        """From the pivots' loads: what to keep, and what to take from the others' loads."""
        return (kept := self.inverse @ loads), self.reaction @ kept

    def backward(self, kept: Array, others: Array, transposed: bool) -> Array:
        """The pivots' values, from the others'."""
        return self.inverse.mT @ (kept - self.reaction.mT @ others)


Elimination: TypeAlias = Pivoted | Cholesky


def eliminate(
    matrix: Array, count: int, units: Array, backend: Backend, is_symmetric: bool
) -> tuple[Elimination, Array, Array]:
    """Eliminate some leading unknowns, of these units; and two factors of C A⁻¹ B.

    Of a symmetric matrix only the lower triangle is read.
    """
    # A GPU waits on calls more than on arithmetic, and pivoting takes fewer.
    if is_symmetric and not backend.is_accelerator and matrix.dtype != backend.xp.complex128:
        with suppress(np.linalg.LinAlgError):
            inverse = _inverse_root(matrix[..., :count, :count], backend)
            reaction = matrix[..., count:, :count] @ inverse.mT
            return Cholesky(inverse, reaction), reaction, reaction.mT
    found = _pivoted(matrix, count, units, backend, is_symmetric)
    return found, matrix[..., count:, :count], found.coupling


def _pivoted(
    matrix: Array, count: int, units: Array, backend: Backend, is_symmetric: bool
) -> Pivoted:
    xp, block, reaction = backend.xp, matrix[..., :count, :count], matrix[..., count:, :count]
    if is_symmetric:
        block = xp.tril(block) + xp.tril(block, k=-1).mT
    # Partial pivoting is sound only among rows of like size.
    scales = 1 / xp.max(xp.abs(block) * units, axis=-1, keepdims=True)
    if matrix.dtype == xp.complex128:
        # It only preconditions, and products are several times as fast as LAPACK's complex solves.
        inverse = xp.linalg.inv(scales * block) * scales.mT
        coupling = inverse @ (reaction.mT if is_symmetric else matrix[..., :count, count:])
        return Pivoted(inverse, coupling, None if is_symmetric else xp.asarray(reaction, copy=True))
    columns = backend.empty(*block.shape[:-1], matrix.shape[-1])
    columns[..., :count] = backend.eye(count)
    columns[..., count:] = reaction.mT if is_symmetric else matrix[..., :count, count:]
    columns *= scales
    solved = xp.linalg.solve(scales * block, columns)
    kept = None if is_symmetric else xp.asarray(reaction, copy=True)
    return Pivoted(solved[..., :count], solved[..., count:], kept)


def _inverse_root(matrix: Array, backend: Backend) -> Array:
    """The inverse of the Cholesky factor, by halves. It raises unless the matrix is definite."""
    if (half := matrix.shape[-1] // 2) <= _SMALL // 2:
        # An upper triangle is inverted without pivoting, whatever its scaling.
        return backend.xp.linalg.inv(backend.xp.linalg.cholesky(matrix).mT).mT
    first = _inverse_root(matrix[..., :half, :half], backend)
    below = matrix[..., half:, :half] @ first.mT
    second = _inverse_root(matrix[..., half:, half:] - below @ below.mT, backend)
    inverse = backend.zeros(*matrix.shape)
    inverse[..., :half, :half], inverse[..., half:, half:] = first, second
    inverse[..., half:, :half] = second @ (-below @ first)
    return inverse


class Elements(NamedTuple):
    """A sum of cells' matrices, with unknowns numbered in order of fronts."""

    fronts: Sequence[Front]
    counts: Sequence[int]
    """Each front's pivots."""
    blocks: Mapping[int, tuple[Host, Array]]
    """Each cell's unknowns and its matrix."""
    units: Host
    is_symmetric: bool


class Multifrontal:
    """The factors of such a sum, in a backend's precision."""

    def __init__(
        self, elements: Elements, backend: Backend, reserve: Callable[[float], None]
    ) -> None:
        """``reserve`` is told how many numbers will be held, before each front is made."""
        fronts, counts, blocks, _, is_symmetric = elements
        units = backend.asarray(elements.units)
        self._backend, self.entries, start = backend, 0, 0
        self._steps: list[tuple[slice, Array, Elimination]] = []
        updates: dict[Front, tuple[Host, Array]] = {}
        for front, count in zip(fronts, counts, strict=True):
            if not count:
                continue
            parts = [blocks[cell] for cell in front.cells] + [*map(updates.pop, front.children)]
            index = np.sort(np.concatenate([own for own, _ in parts]))
            index = index[np.append(True, index[1:] > index[:-1])]
            reserve(self.entries + 3 * len(index) ** 2)
            matrix = backend.zeros(len(index), len(index))
            while parts:
                own, block = parts.pop()
                backend.add_block(
                    matrix, index.searchsorted(own), backend.asarray(block), is_symmetric
                )
            panels = -(-count // _PANEL)
            for size in ((count + i) // panels for i in range(panels)):
                pivots, index = slice(start, start + size), index[size:]
                elimination, left, right = eliminate(
                    matrix, size, units[pivots], backend, is_symmetric
                )
                matrix = matrix[size:, size:]
                for first in range(0, len(index), _STRIP):
                    rows = slice(first, min(first + _STRIP, len(index)))
                    reached = slice(rows.stop if is_symmetric else len(index))
                    matrix[rows, reached] -= left[rows, :] @ right[:, reached]
                self._steps.append((pivots, backend.asarray(index), elimination))
                self.entries, start = (
                    self.entries + size * (size + (2 - is_symmetric) * len(index)),
                    start + size,
                )
            updates[front] = index, matrix

    def solve(self, loads: Array, transposed: bool = False) -> Array:
        """The solutions for columns of loads."""
        backend, xp = self._backend, self._backend.xp
        if not self._steps:
            return loads
        # The range of float32 is narrow.
        sizes = xp.max(xp.abs(loads), axis=0) + UNDERFLOW
        values = backend.asarray(loads / sizes)
        for pivots, others, elimination in self._steps:
            values[pivots, :], taken = elimination.forward(values[pivots, :], transposed)
            backend.add_rows(values, others, -taken)
        for pivots, others, elimination in reversed(self._steps):
            known = backend.rows(values, others)
            values[pivots, :] = elimination.backward(values[pivots, :], known, transposed)
        return values * sizes
