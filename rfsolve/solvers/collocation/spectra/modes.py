"""The modes of a linear problem on one mesh, by subspace iteration.

The map from a source to the damped least-squares solution has the eigenvalues 1 / (λ - shift). It
is bounded, so unlike the matrices themselves it has no spurious modes among its greatest.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg

from rfsolve.arrays import UNDERFLOW, Array, Host
from rfsolve.backend import NUMPY
from rfsolve.discrete.collocation.assembly import assembled, sampling
from rfsolve.discrete.collocation.factorization import QRFactorization
from rfsolve.results.expansion import Expansion

_MOST_ITERATIONS = 150
# The iteration has stalled if so many rounds do not leave this much of its residual.
_PATIENCE, _GAIN = 6, 0.8
# A round that leaves more than this of the residual, as when the wanted values are far from the
# shift, doubles the Krylov steps before the next one, up to so many vectors in all.
_SLOW, _MOST_VECTORS = 0.5, 300
# A residual turns a mode towards the unwanted ones by itself over their relative gap, which counts
# between these bounds.
_LEAST_GAP, _WIDE_GAP = 1e-3, 0.1
# A source that adds less than this to the span of the others is dropped.
_DEPENDENT = 1e-11

Select = Callable[[Host], tuple[Host, int]]
"""Orders some values, and says how many of them are wanted."""


@dataclass
class Modes:
    """Approximate eigenpairs, the wanted ones first."""

    values: Host
    coefficients: Host
    """Those of all cells, with a complex column for each value."""
    samples: Host
    """The weighted values that norms are taken of, by the same columns."""
    wanted: int
    residual: float
    """How far the wanted ones are from having converged."""


class Resolvent:
    """A factorised system, and the ``mass``: the coefficients that the eigenvalue multiplies."""

    def __init__(
        self, factors: QRFactorization, mass: Host, shift: float, weighed: Sequence[int]
    ) -> None:
        """Norms are those of the ``weighed`` symbols."""
        self.factors, self.shift, self.mass = factors, shift, mass
        self.system = system = factors.system
        self._backend = system.context.backend
        pairs = zip(factors.cells, system.row_spans, strict=True)
        self._sources = list(assembled(cell.rows_like(mass[:, span]) for cell, span in pairs))
        self._samplers = list(assembled(sampling(element, weighed) for element in system.elements))
        self._ends = np.cumsum([element.size for element in system.elements])[:-1]
        self._constraints = len(factors.weights) - len(system.row_cells)
        system.context.budget.hold(self, 2 * sum(element.entries for element in system.elements))

    def _apply(self, matrices: Sequence[Array], coefficients: Host) -> Array:
        parts = map(self._backend.asarray, np.split(coefficients, self._ends))
        products = (self._backend.matmul(m.T, c) for m, c in zip(matrices, parts, strict=True))
        return self._backend.xp.concat(list(products), axis=0)

    def targets(self, coefficients: Host) -> Array:
        """The weighted rows of the sources that some real functions make."""
        rows, rest = (
            self._apply(self._sources, coefficients),
            (self._constraints, coefficients.shape[1]),
        )
        return self._backend.xp.concat([rows, self._backend.zeros(*rest)], axis=0)

    def solve(self, targets: Array) -> Host:
        """The coefficients of the responses."""
        return self._backend.to_host(
            self._backend.xp.concat(self.factors.solve(targets)[0], axis=0)
        )

    def sample(self, coefficients: Host) -> Host:
        """Weighted values, whose squares add up to the mean square of each function."""
        return self._backend.to_host(self._apply(self._samplers, coefficients))

    def expansion(self, column: Host) -> Expansion:
        """The functions with some real coefficients."""
        parts = np.split(column[:, None], self._ends)
        return self.system.expansion([self._backend.asarray(part.copy()) for part in parts], {})

    def modes(self, targets: Array, select: Select, accuracy: float) -> Modes:
        """Iterate from some sources."""
        images, steps = self.solve(targets), 1
        record, last, waited = np.inf, np.inf, 0
        sampled = self.sample(images)
        for _ in range(_MOST_ITERATIONS):
            self.system.context.budget.require()
            if steps > 1:
                sampled = self.sample(images := self._accelerated(images, steps, select))
            basis, frame = orthonormal(sampled)
            images = self.solve(self.targets(NUMPY.matmul(images, frame)))
            sampled = self.sample(images)
            small = NUMPY.matmul(basis.T, sampled)
            inverses, vectors, wanted = self._ritz(small, select)
            residual = _residual(sampled - NUMPY.matmul(basis, small), inverses, vectors, wanted)
            record, waited = (residual, 0) if residual < _GAIN * record else (record, waited + 1)
            if residual <= accuracy or waited > _PATIENCE:
                break
            if residual > _SLOW * last and 2 * steps * len(inverses) <= _MOST_VECTORS:
                steps *= 2
            last = residual
        vectors = vectors / inverses
        coefficients, samples = (NUMPY.matmul(part + 0j, vectors) for part in (images, sampled))
        return Modes(self.shift + 1 / inverses, coefficients, samples, wanted, residual)

    def _ritz(self, small: Host, select: Select) -> tuple[Host, Host, int]:
        inverses, vectors = scipy.linalg.eig(small)
        order, wanted = select(self.shift + 1 / inverses)
        return inverses[order], vectors[:, order], wanted

    def _accelerated(self, block: Host, steps: int, select: Select) -> Host:
        """The responses to the best sources that some steps of Arnoldi's method find.

        It works on sources, since whatever part of the coefficients no value shows would blow up.
        """
        backend, scales = self._backend, self._source_scales[:, None]

        def source_of(coefficients: Host) -> Host:
            return np.asarray(backend.to_host(self.targets(coefficients)) * scales)

        def respond(sources: Host) -> Host:
            return self.solve(backend.asarray(sources / scales))

        newest = basis = orthonormal(source_of(block))[0]
        images = [source_of(respond(newest))]
        while len(images) < steps and (newest := _beyond(basis, images[-1])).size:
            basis = np.hstack([basis, newest])
            images.append(source_of(respond(newest)))
        inverses, vectors, _ = self._ritz(NUMPY.matmul(basis.T, np.hstack(images)), select)
        real = np.where(inverses.imag >= 0, vectors.real, vectors.imag)
        return respond(NUMPY.matmul(basis, real[:, : block.shape[1]]))

    @cached_property
    def _source_scales(self) -> Host:
        """What makes the norm of a source's rows about that of its function."""
        system = self.system
        masses = self.factors.weighted(np.abs(self.mass).sum(axis=0))
        shares = system.shares[system.row_points[: len(system.row_cells)]]
        shares = np.append(shares, np.zeros(self._constraints))
        shares = np.maximum(shares, shares[shares > 0].min())
        return np.asarray(np.sqrt(shares) / np.where(masses > 0, masses, 1.0))


def _beyond(basis: Host, block: Host) -> Host:
    """An orthonormal basis of what some columns add to an orthonormal one."""
    block = block / np.linalg.norm(block, axis=0)
    # What one projection leaves is too inexact once it is magnified.
    for least in _DEPENDENT, 0.5:
        rest = block - NUMPY.matmul(basis, NUMPY.matmul(basis.T, block))
        block, sizes, _ = scipy.linalg.svd(rest, full_matrices=False)
        if not (block := block[:, sizes > least]).size:
            break
    return block


def _residual(leak: Host, inverses: Host, vectors: Host, wanted: int) -> float:
    """About the relative error of the worst wanted mode, from what the images leave of the span."""
    own = vectors[:, :wanted] / inverses[:wanted]
    squares = np.einsum("ij,ij->j", own.conj(), NUMPY.matmul(leak.T, leak) @ own)
    gaps = np.abs(1 - inverses[wanted:, None] / inverses[:wanted]).min(axis=0, initial=_WIDE_GAP)
    return float((np.sqrt(np.abs(squares)) * _WIDE_GAP / np.maximum(gaps, _LEAST_GAP)).max())


def orthonormal(columns: Host) -> tuple[Host, Host]:
    """An orthonormal basis of some columns, and the combinations of them that make it."""
    sizes = np.maximum(np.sqrt((columns**2).sum(axis=0)), UNDERFLOW)
    basis, triangle, order = scipy.linalg.qr(columns / sizes, mode="economic", pivoting=True)
    rank = int((np.abs(np.diag(triangle)) > _DEPENDENT).sum())
    frame = np.zeros((len(sizes), rank))
    frame[order[:rank]] = scipy.linalg.solve_triangular(triangle[:rank, :rank], np.eye(rank))
    return basis[:, :rank], frame / sizes[:, None]
