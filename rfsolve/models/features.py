"""Features σ(w·x + b), and linear differential operators applied to them.

Since ∂^ξ σ(w·x + b) = w^ξ σ^(|ξ|)(w·x + b), an operator's terms of equal order collapse before
they meet a features-by-points array. A derivative is written as the columns that it is along.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Protocol, TypeAlias

import numpy as np

from rfsolve.arrays import Array, Host
from rfsolve.backend import Backend
from rfsolve.models.activations import get_activation

Derivatives: TypeAlias = tuple[tuple[int, ...], ...]


class Table(Protocol):
    """Features evaluated at some points."""

    def matrix(self, derivatives: Derivatives, factors: Host) -> Array:
        """``sum_t factors[t] * ∂^t φ`` as features by points; ``factors`` is terms by points."""

    def values(self, derivatives: Derivatives, coefficients: Array) -> Array:
        """The derivatives of ``coefficients · φ``, as terms by points."""


class Features:
    """``gain * σ(weights @ x + biases)``, with one row of ``weights`` for each feature."""

    def __init__(
        self, activation: str, weights: Host, biases: Host, backend: Backend, gain: float = 1.0
    ) -> None:
        self.activation, self.weights, self.biases = activation, weights, biases
        self.backend, self.gain, self.size = backend, gain, len(biases)
        self._monomials: dict[Derivatives, Array] = {}
        self._magnitudes: dict[Derivatives, Host] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Features, (self.activation, self.weights, self.biases, self.backend, self.gain)

    def at(self, points: Host) -> Table:
        """Evaluate at an ``(n, d)`` array of points."""
        return _RidgeTable(self, points)

    def monomials(self, derivatives: Derivatives) -> Array:
        """``gain * w^ξ`` on the device, as features by terms."""
        if derivatives not in self._monomials:
            self._monomials[derivatives] = self.backend.asarray(self._powers(derivatives))
        return self._monomials[derivatives]

    def magnitudes(self, derivatives: Derivatives) -> Host:
        """The typical norm, over the features, of each derivative at a point of [-1, 1]^d."""
        if derivatives not in self._magnitudes:
            profile = get_activation(self.activation)(self.biases, np)
            pairs = zip(derivatives, _powers(self.weights, derivatives).T, strict=True)
            norms = [np.linalg.norm(power * profile(len(along))) for along, power in pairs]
            self._magnitudes[derivatives] = self.gain * np.array(norms)
        return self._magnitudes[derivatives]

    def gram(self, derivatives: Derivatives) -> Host | None:
        """The derivatives' inner products over the features, if the same at all points."""
        return None

    def fill(self, out: Array, table: Table, derivatives: Derivatives, factors: Host) -> None:
        """Write a table's ``matrix`` into a part of a larger one."""
        out[...] = table.matrix(derivatives, factors)

    def _powers(self, derivatives: Derivatives) -> Host:
        return self.gain * _powers(self.weights, derivatives)

    @cached_property
    def affine(self) -> Array:
        """The weights, with the biases as a last column, on the device."""
        return self.backend.asarray(np.column_stack([self.weights, self.biases]))


def _powers(weights: Host, derivatives: Derivatives) -> Host:
    return np.column_stack([weights[:, list(along)].prod(axis=1) for along in derivatives])


def _by_order(derivatives: Derivatives) -> dict[int, list[int]]:
    groups: dict[int, list[int]] = {}
    for term, along in enumerate(derivatives):
        groups.setdefault(len(along), []).append(term)
    return groups


class _RidgeTable:
    def __init__(self, features: Features, points: Host) -> None:
        self._features, backend = features, features.backend
        extended = backend.asarray(np.vstack([points.T, np.ones(len(points))]))
        arguments = backend.matmul(features.affine, extended)
        self._profile = get_activation(features.activation)(arguments, backend.xp)
        self._profiles: dict[int, Array] = {}

    def _derivative(self, order: int) -> Array:
        if order not in self._profiles:
            self._profiles[order] = self._profile(order)
        return self._profiles[order]

    def matrix(self, derivatives: Derivatives, factors: Host) -> Array:
        backend, total = self._features.backend, None
        for order, terms in _by_order(derivatives).items():
            monomials = self._features.monomials(tuple(derivatives[t] for t in terms))
            part = backend.matmul(monomials, backend.asarray(factors[terms]))
            part *= self._derivative(order)
            if total is not None:
                part += total
            total = part
        return total

    def values(self, derivatives: Derivatives, coefficients: Array) -> Array:
        backend, rows = self._features.backend, {}
        for order, terms in _by_order(derivatives).items():
            monomials = self._features.monomials(tuple(derivatives[t] for t in terms))
            part = backend.matmul((monomials * coefficients[:, None]).T, self._derivative(order))
            rows.update({term: part[i, :] for i, term in enumerate(terms)})
        return backend.xp.stack([rows[term] for term in range(len(derivatives))])


class LatticeFeatures(Features):
    """Sine features whose weights lie on a grid, a cosine and a sine for each grid point.

    ``frequencies[axis]`` ascend from zero, and ``indices`` pick among them, with a sign on every
    axis but the first. Then exp(i w·x) is a product of one factor an axis, so a table costs no
    transcendental for each feature and evaluating a sum is a matrix product.
    """

    def __init__(self, frequencies: Sequence[Host], indices: Host, backend: Backend) -> None:
        self.frequencies, self.indices = frequencies, indices
        signed = [np.sign(j) * w[np.abs(j)] for w, j in zip(frequencies, indices.T, strict=True)]
        self._waves, self._grams = np.column_stack(signed), dict[Derivatives, Host]()
        phases = np.tile([np.pi / 2, 0.0], len(indices))
        super().__init__(
            "sin", self._waves.repeat(2, axis=0), phases, backend, len(indices) ** -0.5
        )

        self.spectra = [backend.asarray(1j * own[:, None]) for own in frequencies]
        lowest = np.array([0, *(1 - len(w) for w in frequencies[1:])])
        self.shape = tuple(
            len(w) - low for w, low in zip(frequencies, lowest.tolist(), strict=True)
        )
        self.rows = [backend.asarray(column.copy()) for column in (indices - lowest).T]
        slots = np.full(self.shape, len(indices))
        slots[tuple((indices - lowest).T)] = np.arange(len(indices))
        self.slots = backend.asarray(slots.ravel())
        """For each point of the full grid, its wave, or one past the last."""

    def __reduce__(self) -> tuple[Any, ...]:
        return LatticeFeatures, (self.frequencies, self.indices, self.backend)

    def at(self, points: Host) -> Table:
        return _LatticeTable(self, points)

    def _powers(self, derivatives: Derivatives) -> Host:
        return self.gain * _powers(1j * self._waves, derivatives)

    def gram(self, derivatives: Derivatives) -> Host:
        # A cosine and its sine have squares that add up to one.
        if derivatives not in self._grams:
            powers = self._powers(derivatives)
            self._grams[derivatives] = np.einsum("wi,wj->ij", powers.conj(), powers).real
        return self._grams[derivatives]

    def fill(self, out: Array, table: Table, derivatives: Derivatives, factors: Host) -> None:
        assert isinstance(table, _LatticeTable)
        table.fill(out, derivatives, factors)


class _LatticeTable:
    def __init__(self, features: LatticeFeatures, points: Host) -> None:
        self._features = features
        self._factors: list[Array] = []
        backend, xp = features.backend, features.backend.xp
        for spectrum, column in zip(features.spectra, points.T, strict=True):
            # Collocation points share few positions along each axis.
            ordered = column.copy()
            ordered.sort()
            is_new = np.empty(len(column), bool)
            is_new[:1], is_new[1:] = True, ordered[1:] != ordered[:-1]
            positions = ordered[is_new]
            waves = xp.exp(spectrum * backend.asarray(positions))
            if self._factors:
                waves = xp.concat([xp.conj(waves[:0:-1, :]), waves], axis=0)
            self._factors.append(
                xp.take(waves, backend.asarray(positions.searchsorted(column)), axis=1)
            )

    def matrix(self, derivatives: Derivatives, factors: Host) -> Array:
        matrix = self._features.backend.empty(self._features.size, factors.shape[1])
        self.fill(matrix, derivatives, factors)
        return matrix

    def fill(self, out: Array, derivatives: Derivatives, factors: Host) -> None:
        """Write the matrix a few features at a time, so that all else stays in the cache."""
        features, backend, xp = self._features, self._features.backend, self._features.backend.xp
        monomials, weights = features.monomials(derivatives), backend.asarray(factors + 0j)
        axes, count = self._factors, features.size // 2
        step = max(4, backend.cache_entries // max(2 * factors.shape[1], 1))
        for start in range(0, count, step):
            stop = min(start + step, count)
            waves = backend.matmul(monomials[start:stop, :], weights)
            for factor, rows in zip(axes, features.rows, strict=True):
                waves *= backend.rows(factor, rows[start:stop])
            out[2 * start : 2 * stop : 2, :] = xp.real(waves)
            out[2 * start + 1 : 2 * stop : 2, :] = xp.imag(waves)

    def values(self, derivatives: Derivatives, coefficients: Array) -> Array:
        features, backend, xp = self._features, self._features.backend, self._features.backend.xp
        amplitudes = coefficients[0::2] - 1j * coefficients[1::2]
        terms = features.monomials(derivatives).T * amplitudes
        grid = xp.take(xp.concat([terms, 0 * terms[:, :1]], axis=1), features.slots, axis=1)
        sums = backend.matmul(xp.reshape(grid, (-1, features.shape[-1])), self._factors[-1])
        for factor in self._factors[-2::-1]:
            sums = xp.reshape(sums, (-1, *factor.shape))
            sums *= factor
            sums = xp.sum(sums, axis=1)
        return xp.real(sums)
