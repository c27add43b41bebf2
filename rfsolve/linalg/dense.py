"""The implicit step as a damped least-squares problem, solved by QR.

With ``damping = η^(-1/2)``, minimising ``|A x - b|² + damping² |x - anchor|²`` is one implicit
gradient step of size η on ``|A x - b|² / 2``. The damping makes pivoting and the SVD unnecessary.
"""

from collections.abc import Iterable

from rfsolve.arrays import Array, Host
from rfsolve.backend import Backend, Rotation


class DampedQR:
    """The factors of row blocks, kept for many right-hand sides. It may overwrite the blocks.

    The unknowns are eliminated in some ``order``. Without pivoting, R⁻¹ is accurate only if that
    is generic: all of one field's before another's measured six digits worse.
    """

    def __init__(
        self,
        blocks: Iterable[Array],
        size: int,
        damping: float,
        backend: Backend,
        order: Host | None = None,
    ) -> None:
        self.backend, self.size = backend, size
        self._order = None if order is None else backend.asarray(order)
        self._places = None if order is None else backend.asarray(order.argsort())
        self.triangle = _damping(backend, size, damping)
        self._rotations: list[tuple[Rotation, int]] = []
        for block in blocks:
            ordered = self._take(block.T, self._order).T
            rotation, self.triangle = backend.qr_below(self.triangle, ordered)
            self._rotations.append((rotation, block.shape[0]))

    def _take(self, rows: Array, index: Array) -> Array:
        return rows if index is None else self.backend.rows(rows, index)

    def solve(self, targets: Array) -> Array:
        """The minimisers anchored at zero, one for each column of ``targets``."""
        projected, start = self.backend.zeros(self.size, targets.shape[1]), 0
        for rotation, count in self._rotations:
            stacked = self.backend.xp.concat([projected, targets[start : start + count, :]], axis=0)
            projected, start = rotation.project(stacked), start + count
        return self.displacement(projected)

    def displacement(self, moves: Array) -> Array:
        """The coefficients ``R⁻¹ moves``."""
        return self._take(self.backend.solve_upper(self.triangle, moves), self._places)

    def reach(self, coupling: Array) -> Array:
        """What moves do to some other rows, which are given as unknowns by rows."""
        ordered = self._take(coupling, self._order)
        return self.backend.solve_upper(self.triangle, ordered, transpose=True).T

    def times(self, coefficients: Array) -> Array:
        """The matrix's product with some columns."""
        ordered = self._take(coefficients, self._order)
        return self.rows_of(self.backend.matmul(self.triangle, ordered))[1]

    def rows_of(self, moves: Array) -> tuple[Array, Array]:
        """What the damping's rows and the matrix's rows make of ``R⁻¹ moves``."""
        parts = [self.backend.zeros(0, moves.shape[1])]
        for rotation, _ in reversed(self._rotations):
            expanded = rotation.expand(moves)
            moves = expanded[: self.size, :]
            parts.append(expanded[self.size :, :])
        return moves, self.backend.xp.concat(parts[::-1], axis=0)


def _damping(backend: Backend, size: int, damping: float) -> Array:
    # Transposed, to be in the column-major order that LAPACK works on in place.
    return backend.eye(size, damping).T
