"""The Hessian of a loss in factored form, for the linear solves of implicit steps."""

import itertools
from collections.abc import Callable, Iterable

from rfsolve.arrays import Array
from rfsolve.backend import Rotation
from rfsolve.errors import ProblemError
from rfsolve.linalg.dense import DampedQR
from rfsolve.training.loss import Evaluation

# Parameters times the lesser of rows and parameters: 2 GB, of which a solve holds a few copies.
_MOST_ENTRIES = 1 << 28
# Along a direction in which the Hessian is singular, step as if it kept this much of its
# positive part.
_FLATTEST = 1e-12


class Curvature:
    """``H = AᵀA - BᵀB``, held as the triangles of A and B, so that no digits are squared away.

    For a PINN, A is the Jacobian (Gauss-Newton). An energy adds the roots of its density's
    Hessian. With ``newton``, so do the residuals, and B holds what is concave.

    When parameters outnumber rows this takes the dual form: H is zero off the span of the rows,
    so the triangles are formed in a basis of that span, and cost as many rows as there are.
    """

    def __init__(self, evaluation: Evaluation, newton: bool = False) -> None:
        self._backend = backend = evaluation.backend
        xp, size = backend.xp, evaluation.theta.shape[0]
        signed = (pair for part in evaluation.parts() for pair in part.curvature(newton))
        first, count = [], 0
        for sign, rows in signed:
            first.append((sign, rows))
            count += rows.shape[0]
            if size * min(count, size) > _MOST_ENTRIES:
                raise ProblemError(
                    f"{size} parameters at this many points are too many for a dense solve: "
                    "use batch=, a smaller model, or ImplicitGD(inner='lbfgs')"
                )
            if count >= size:
                break
        self._basis: Rotation | None = None
        if 0 < count < size:
            self._basis, reduced = backend.qr(xp.concat([rows for _, rows in first], axis=0).T)
            reduced = xp.triu(reduced)
            ends = itertools.accumulate(rows.shape[0] for _, rows in first)
            first = [
                (sign, reduced[:, end - rows.shape[0] : end].T)
                for (sign, rows), end in zip(first, ends, strict=True)
            ]
            size = count
        self._triangles = self._reduce(itertools.chain(first, signed), size)
        self.trace = float(xp.sum(self._triangles[1.0] ** 2))
        """The trace of AᵀA, which bounds the stiffest rate of the gradient flow."""

    def _reduce(self, signed: Iterable[tuple[float, Array]], size: int) -> dict[float, Array]:
        triangles = {1.0: self._backend.zeros(size, size).T}
        for sign, rows in signed:
            so_far = triangles[sign] if sign in triangles else self._backend.zeros(size, size).T
            triangles[sign] = self._backend.qr_below(so_far, rows)[1]
        return triangles

    def inverse(self, shift: float) -> Callable[[Array], Array]:
        """Multiplication by ``(H + shift)⁻¹``, made positive where it is not."""
        backend, xp, basis = self._backend, self._backend.xp, self._basis
        convex = xp.asarray(self._triangles[1.0], copy=True)
        triangle = DampedQR([convex], convex.shape[0], shift**0.5, backend).triangle
        middle = self._concave_correction(triangle)

        def within(column: Array) -> Array:
            half = backend.solve_upper(triangle, column, transpose=True)
            half = half if middle is None else backend.matmul(middle, half)
            return backend.solve_upper(triangle, half)

        def apply(vector: Array) -> Array:
            if basis is None:
                return within(vector[:, None])[:, 0]
            spanned = basis.project(vector[:, None])
            return basis.expand(within(spanned) - spanned / shift)[:, 0] + vector / shift

        return apply

    def _concave_correction(self, triangle: Array) -> Array | None:
        """``|I - KᵀK|⁻¹`` for K = B R⁻¹, since ``H + shift = Rᵀ (I - KᵀK) R``."""
        if -1.0 not in self._triangles:
            return None
        backend, xp = self._backend, self._backend.xp
        relative = backend.solve_upper(triangle, self._triangles[-1.0].T, transpose=True)
        values, vectors = xp.linalg.eigh(backend.matmul(relative, relative.T))
        return backend.matmul(vectors / (xp.abs(1 - values) + _FLATTEST), vectors.T)
