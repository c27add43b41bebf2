"""Features that are products of ladders' rungs, along the axes and along learned directions.

A derivative touches only the products that have a factor along each of its directions, so a
Laplacian costs as much for a feature in 100 dimensions as in four.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import Array, Host
from rfsolve.backend import Backend
from rfsolve.models.features import Derivatives, Features, Table
from rfsolve.solvers.collocation.ridges.ladder import Ladder
from rfsolve.solvers.collocation.ridges.terms import Term, degree

# Features that are multiplied out at once, few enough to stay in the cache.
_BATCH = 48
# Points of the domain at which the typical norm of a row is measured.
_TYPICAL_POINTS = 16


class Products(Features):
    """One feature for each term, a product of the rungs that it names.

    The directions are the axes and then the rows of ``frame``. ``points`` are spread over the
    domain, and set the ladders' ranges. ``weights`` holds the directions, not one row a feature.
    """

    def __init__(self, terms: Sequence[Term], frame: Host, points: Host, backend: Backend) -> None:
        directions = np.vstack([np.eye(points.shape[1]), frame])
        super().__init__("sin", directions, np.zeros(len(terms)), backend)
        self.terms, self.frame, self._typical = terms, frame, points[:_TYPICAL_POINTS]
        self.gains = np.array([1 / (1 + degree(term)) for term in terms])
        """Without them the highest degrees would set the rows' norms."""
        tops: dict[int, int] = defaultdict(int)
        totals: dict[int, int] = defaultdict(int)
        for term in terms:
            for i, own in term:
                tops[i], totals[i] = max(tops[i], own), max(totals[i], degree(term))
        self.ladders = {i: Ladder(self.along(i, points), tops[i], totals[i]) for i in sorted(tops)}
        self._plans: dict[Derivatives, _Plan] = {}

    def along(self, direction: int, points: Host) -> Host:
        """The positions of points along a direction."""
        is_axis = direction < points.shape[1]
        return (
            points[:, direction] if is_axis else np.einsum("ij,j", points, self.weights[direction])
        )

    def at(self, points: Host) -> Table:
        return _ProductTable(self, points)

    def magnitudes(self, derivatives: Derivatives) -> Host:
        if derivatives not in self._magnitudes:
            self._magnitudes[derivatives] = typical_norms(self, derivatives, self._typical)
        return self._magnitudes[derivatives]

    def plan(self, derivatives: Derivatives) -> _Plan:
        """How some derivatives act on the terms. Column ``d + a`` is along the frame's row a."""
        if derivatives not in self._plans:
            self._plans[derivatives] = _plan(self, derivatives)
        return self._plans[derivatives]


def typical_norms(features: Features, derivatives: Derivatives, points: Host) -> Host:
    """The root mean square, over some points, of the norm of each derivative's row."""
    factors = np.repeat(np.eye(len(derivatives)), len(points), axis=1)
    rows = features.at(np.tile(points, (len(derivatives), 1))).matrix(derivatives, factors)
    squares = features.backend.to_host(features.backend.xp.sum(rows * rows, axis=0))
    return np.asarray(np.sqrt(squares.reshape(len(derivatives), -1).mean(axis=1)))


class _Layer(NamedTuple):
    """One derivative for each feature of a batch, and the table's row for each of its factors."""

    derivatives: Array
    rows: list[Array]


class _Plan(NamedTuple):
    order: int
    chain: Host
    """The chain rule: derivatives along directions, by those asked for. The first row is zero."""
    batches: list[tuple[slice, list[_Layer]]]


def _plan(features: Products, derivatives: Derivatives) -> _Plan:
    order, backend = max(map(len, derivatives)), features.backend
    weights = _chain_rule(features.frame, derivatives)
    counts = [(order + 1) * (len(ladder.mixing) - 1) for ladder in features.ladders.values()]
    starts = dict(zip(features.ladders, itertools.accumulate([1, *counts]), strict=False))
    tops = {i: len(ladder.mixing) - 1 for i, ladder in features.ladders.items()}
    by_support: dict[tuple[int, ...], list[tuple[int, ...]]] = defaultdict(list)
    for along in weights:
        by_support[tuple(sorted(set(along)))].append(along)
    widest, numbers = max(map(len, by_support)), dict[tuple[int, ...], int]()

    def acting(term: Term) -> Iterator[list[int]]:
        for size in range(widest + 1):
            for support in itertools.combinations([i for i, _ in term], size):
                for along in by_support.get(support, ()):
                    rows = [starts[i] + along.count(i) * tops[i] + own - 1 for i, own in term]
                    yield [numbers.setdefault(along, len(numbers) + 1), *rows]

    batches = []
    for start in range(0, features.size, _BATCH):
        terms = features.terms[start : start + _BATCH]
        entries = [list(acting(term)) for term in terms]
        # Zeros pad with no derivative, and with the table's row of ones.
        shape = max(1, *map(len, entries)), 1 + max(1, *map(len, terms)), len(terms)
        padded = np.zeros(shape, int)
        for column, own in enumerate(entries):
            if own:
                padded[: len(own), : len(own[0]), column] = own
        layers = [_Layer(backend.asarray(p[0]), [*map(backend.asarray, p[1:])]) for p in padded]
        batches.append((slice(start, start + len(terms)), layers))
    chain = np.zeros((len(numbers) + 1, len(derivatives)))
    for along, number in numbers.items():
        chain[number, list(weights[along])] = list(weights[along].values())
    return _Plan(order, chain, batches)


def _chain_rule(
    frame: Host, derivatives: Derivatives
) -> Mapping[tuple[int, ...], dict[int, float]]:
    """For each derivative along directions, its share in each of those along columns."""
    count, dimension = frame.shape
    options = [
        [(column, 1.0), *((dimension + a, w) for a, w in enumerate(frame[:, column].tolist()) if w)]
        for column in range(dimension)
    ] + [[(dimension + a, 1.0)] for a in range(count)]
    weights: dict[tuple[int, ...], dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for number, columns in enumerate(derivatives):
        for choice in itertools.product(*(options[column] for column in columns)):
            along = tuple(sorted(direction for direction, _ in choice))
            weights[along][number] += math.prod(weight for _, weight in choice)
    return weights


class _ProductTable:
    def __init__(self, features: Products, points: Host) -> None:
        self._features, self._points, self._order = features, points, -1
        self._rungs: Array = None

    def _table(self, order: int) -> Array:
        """A row of ones, then each ladder's rungs and their derivatives up to an order."""
        if order != self._order:
            features, backend = self._features, self._features.backend
            count = (order + 1) * sum(len(own.mixing) - 1 for own in features.ladders.values())
            self._order, self._rungs, end = order, backend.empty(1 + count, len(self._points)), 1
            self._rungs[0, :] = 1.0
            for i, ladder in features.ladders.items():
                positions = backend.asarray(features.along(i, self._points))
                part = ladder.derivatives(positions, order, backend)
                self._rungs[end : (end := end + part.shape[0]), :] = part
        return self._rungs

    def _product(self, table: Array, layer: _Layer) -> Array:
        xp = self._features.backend.xp
        product = xp.take(table, layer.rows[0], axis=0)
        for rows in layer.rows[1:]:
            product *= xp.take(table, rows, axis=0)
        return product

    def matrix(self, derivatives: Derivatives, factors: Host) -> Array:
        features, backend = self._features, self._features.backend
        plan, xp = features.plan(derivatives), backend.xp
        table = self._table(plan.order)
        chained = backend.matmul(backend.asarray(plan.chain), backend.asarray(factors))
        matrix = backend.zeros(features.size, factors.shape[1])
        for batch, layers in plan.batches:
            for layer in layers:
                part = self._product(table, layer)
                part *= xp.take(chained, layer.derivatives, axis=0)
                matrix[batch, :] += part
        matrix *= backend.asarray(features.gains[:, None])
        return matrix

    def values(self, derivatives: Derivatives, coefficients: Array) -> Array:
        features, backend = self._features, self._features.backend
        plan, xp = features.plan(derivatives), backend.xp
        table, chain = self._table(plan.order), backend.asarray(plan.chain)
        scaled = coefficients * backend.asarray(features.gains)
        total = backend.zeros(len(derivatives), len(self._points))
        for batch, layers in plan.batches:
            for layer in layers:
                shares = xp.take(chain, layer.derivatives, axis=0) * scaled[batch, None]
                total += backend.matmul(shares.T, self._product(table, layer))
        return total
