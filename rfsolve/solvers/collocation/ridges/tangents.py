"""Gauss-Newton on the learned directions, as extra columns of the linear system.

Turning a direction towards v adds (v·x) ∂u/∂z to a function u of the position z along it. With
those functions among the features, one solve gives the coefficients and the turn together.
"""

from __future__ import annotations

import numpy as np

from rfsolve.arrays import Array, Host
from rfsolve.models.features import Derivatives, Features, Table
from rfsolve.solvers.collocation.ridges.products import Products


class WithTangents(Features):
    """Some products, then for each learned direction a turn towards each row of ``across``.

    What turns is an earlier function: the ``profile``'s features times ``coefficients``.
    """

    def __init__(
        self, products: Products, profile: Products, coefficients: Array, across: Host
    ) -> None:
        count = products.size + len(profile.frame) * len(across)
        super().__init__("sin", across, np.zeros(count), products.backend)
        self.products, self.profile, self.coefficients = products, profile, coefficients

    def at(self, points: Host) -> Table:
        return _TangentTable(self, points)

    def magnitudes(self, derivatives: Derivatives) -> Host:
        return self.products.magnitudes(derivatives)


class _TangentTable:
    def __init__(self, features: WithTangents, points: Host) -> None:
        self._features, self._backend, self._points = features, features.backend, points
        self._products = features.products.at(points)
        self._slopes: dict[tuple[int, ...], Host] = {}

    def _leibniz(self, derivatives: Derivatives) -> tuple[Host, Host, Host, Host]:
        """The slope's derivatives, and those that a factor x[column] leaves of number ``term``.

        Both are learned directions by derivatives by points; then the terms and the columns.
        """
        features, dimension = self._features, self._points.shape[1]
        pairs = [(t, k) for t, along in enumerate(derivatives) for k in range(len(along))]
        lowered = [derivatives[t][:k] + derivatives[t][k + 1 :] for t, k in pairs]
        turning = range(dimension, dimension + len(features.profile.frame))
        wanted = [[(*along, a) for along in (*derivatives, *lowered)] for a in turning]
        if new := tuple(dict.fromkeys(w for own in wanted for w in own if w not in self._slopes)):
            values = features.profile.at(self._points).values(new, features.coefficients)
            self._slopes.update(zip(new, self._backend.to_host(values), strict=True))
        slopes = np.array([[self._slopes[along] for along in own] for own in wanted])
        terms, columns = [t for t, _ in pairs], [derivatives[t][k] for t, k in pairs]
        whole, rest = np.split(slopes, [len(derivatives)], axis=1)
        return whole, rest, np.array(terms, int), np.array(columns, int)

    def matrix(self, derivatives: Derivatives, factors: Host) -> Array:
        backend, across = self._backend, self._features.weights
        whole, rest, terms, columns = self._leibniz(derivatives)
        turns = backend.asarray(np.hstack([across, across[:, columns]]))
        blocks = [self._products.matrix(derivatives, factors)]
        for own, lowered in zip(whole, rest, strict=True):
            parts = self._points.T * (factors * own).sum(axis=0), factors[terms] * lowered
            blocks.append(backend.matmul(turns, backend.asarray(np.vstack(parts))))
        return backend.xp.concat(blocks)

    def values(self, derivatives: Derivatives, coefficients: Array) -> Array:
        backend, across, size = self._backend, self._features.weights, self._features.products.size
        whole, rest, terms, columns = self._leibniz(derivatives)
        turns = backend.to_host(coefficients[size:]).reshape(-1, len(across)) @ across
        total = np.einsum("an,atn->tn", np.einsum("aj,nj->an", turns, self._points), whole)
        np.add.at(total, terms, np.einsum("ak,akn->kn", turns[:, columns], rest))
        return self._products.values(derivatives, coefficients[:size]) + backend.asarray(total)
