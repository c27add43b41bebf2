"""The modes of a linear problem on one mesh, by subspace iteration.

The map from a source to the damped least-squares solution has the eigenvalues 1 / (λ - shift). It
is bounded, so unlike the matrices themselves it has no spurious modes among its greatest.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from rfsolve.adaptive.system import System
from rfsolve.arrays import Array, Host
from rfsolve.backend import NUMPY
from rfsolve.results.expansion import Expansion

_MOST_ITERATIONS = 150
# The iteration has stalled if so many steps do not leave this much of its residual.
_PATIENCE, _GAIN = 6, 0.8
# A source that adds less than this to the span of the others is dropped.
_DEPENDENT = 1e-11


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
    """A factorised system, and the ``mass`` factors of the term that the eigenvalue multiplies."""

    def __init__(self, system: System, mass: Host, shift: float, weighed: Sequence[int]) -> None:
        """Norms are those of the ``weighed`` symbols."""
        self.system, self.shift, self.mass = system, shift, mass
        self._backend = system.setup.backend
        pairs = zip(system.elements, system.row_spans, strict=True)
        self._sources = [element.rows_like(mass[:, span]) for element, span in pairs]
        self._samplers = [element.sampler(weighed) for element in system.elements]
        self._ends = np.cumsum([element.size for element in system.elements])[:-1]
        self._tied = len(system.weights) - len(system.row_cells)
        system.setup.budget.hold(self, 2 * sum(element.entries for element in system.elements))

    def _apply(self, matrices: Sequence[Array], coefficients: Host) -> Array:
        parts = map(self._backend.asarray, np.split(coefficients, self._ends))
        products = (self._backend.matmul(m.T, c) for m, c in zip(matrices, parts, strict=True))
        return self._backend.xp.concat(list(products), axis=0)

    def targets(self, coefficients: Host) -> Array:
        """The weighted rows of the sources that some real functions make."""
        rows, untied = self._apply(self._sources, coefficients), (self._tied, coefficients.shape[1])
        return self._backend.xp.concat([rows, self._backend.zeros(*untied)], axis=0)

    def solve(self, targets: Array) -> Host:
        """The coefficients of the responses."""
        return self._backend.to_host(self._backend.xp.concat(self.system.solve(targets)[0], axis=0))

    def sample(self, coefficients: Host) -> Host:
        """Weighted values, whose squares add up to the mean square of each function."""
        return self._backend.to_host(self._apply(self._samplers, coefficients))

    def expansion(self, column: Host) -> Expansion:
        """The functions with some real coefficients."""
        parts = np.split(column[:, None], self._ends)
        return self.system.expansion([self._backend.asarray(part.copy()) for part in parts], {})

    def modes(
        self, targets: Array, select: Callable[[Host], tuple[Host, int]], accuracy: float
    ) -> Modes:
        """Iterate from some sources. ``select`` orders the values, and says how many are wanted."""
        images = self.solve(targets)
        sampled, record, waited = self.sample(images), np.inf, 0
        for _ in range(_MOST_ITERATIONS):
            self.system.setup.budget.require()
            basis, frame = orthonormal(sampled)
            images = self.solve(self.targets(NUMPY.matmul(images, frame)))
            sampled = self.sample(images)
            small = NUMPY.matmul(basis.T, sampled)
            inverses, vectors = scipy.linalg.eig(small)
            order, wanted = select(self.shift + 1 / inverses)
            inverses, vectors = inverses[order], vectors[:, order]
            leak = sampled - NUMPY.matmul(basis, small)
            gram, own = NUMPY.matmul(leak.T, leak), vectors[:, :wanted] / inverses[:wanted]
            residual = float(np.sqrt(np.abs(np.einsum("ij,ik,kj->j", own.conj(), gram, own))).max())
            record, waited = (residual, 0) if residual < _GAIN * record else (record, waited + 1)
            if residual <= accuracy or waited > _PATIENCE:
                break
        vectors = vectors / inverses
        coefficients, samples = (NUMPY.matmul(part + 0j, vectors) for part in (images, sampled))
        return Modes(self.shift + 1 / inverses, coefficients, samples, wanted, residual)


def orthonormal(columns: Host) -> tuple[Host, Host]:
    """An orthonormal basis of some columns, and the combinations of them that make it."""
    sizes = np.maximum(np.sqrt((columns**2).sum(axis=0)), 1e-300)
    basis, triangle, order = scipy.linalg.qr(columns / sizes, mode="economic", pivoting=True)
    rank = int((np.abs(np.diag(triangle)) > _DEPENDENT).sum())
    frame = np.zeros((len(sizes), rank))
    frame[order[:rank]] = scipy.linalg.solve_triangular(triangle[:rank, :rank], np.eye(rank))
    return basis[:, :rank], frame / sizes[:, None]
