"""The matrices of many cells, a batch at a time. Cells of equal degrees have the same features."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import Array, Host
from rfsolve.discrete.collocation.element import Element
from rfsolve.results.expansion import JetPlan

# Entries in one block of rows, which bounds the memory of assembly and the wait for Ctrl-C.
BLOCK_ENTRIES = 1 << 22
# A batch is about so many times what a backend's cache holds.
_CACHES = 8


class Request(NamedTuple):
    """Rows in a cell. Each sums the planned jets at one point, times a column of coefficients."""

    element: Element
    plan: JetPlan
    points: Host
    coefficients: Host

    def blocks(self, multiple: int = 1) -> list[Request]:
        """The same rows in parts of a bounded size, each with a multiple of so many."""
        count = len(self.points) // multiple
        parts = -(-len(self.points) // max(256, BLOCK_ENTRIES // self.element.size)) or 1
        ends = dict.fromkeys(multiple * (part * count // parts) for part in range(parts + 1))
        return [
            self._replace(
                points=self.points[start:stop], coefficients=self.coefficients[:, start:stop]
            )
            for start, stop in itertools.pairwise(ends)
        ]


def assembled(requests: Iterable[Request]) -> Iterator[Array]:
    """Each one's matrix, as unknowns by rows.

    They have one plan, and those of equal degrees should follow each other.
    """
    for _, alike in itertools.groupby(requests, lambda request: request.element.cell.degrees):
        batch, entries = list[Request](), 0
        for request in alike:
            backend = request.element.space.family.backend
            entries += (own := request.element.size * len(request.points))
            if batch and entries > min(BLOCK_ENTRIES, _CACHES * backend.cache_entries):
                yield from _matrices(batch)
                batch, entries = [], own
            batch.append(request)
        yield from _matrices(batch)


def _matrices(batch: Sequence[Request]) -> Iterator[Array]:
    (first, plan, *_), ends = batch[0], np.cumsum([0, *(len(own.points) for own in batch)]).tolist()
    matrix, start = first.space.family.backend.empty(first.size, ends[-1]), 0
    coefficients = np.hstack([own.coefficients for own in batch])
    used, tables = np.asarray(coefficients.any(axis=1)).tolist(), {}
    groups = {symbol: [row for row in rows if used[row]] for symbol, rows, _ in plan.groups}
    for symbol, basis in first.bases.items():
        part = matrix[start : (start := start + basis.features.size), :]
        if not (rows := groups.get(symbol)):
            part[...] = 0.0
            continue
        bases = [own.element.bases[symbol] for own in batch]
        if basis not in tables:
            mapped = [b.mapped(own.points) for b, own in zip(bases, batch, strict=True)]
            tables[basis] = basis.features.at(np.concatenate(mapped))
        derivatives = tuple(plan.jets[row].axes for row in rows)
        stretches = np.hstack([b.terms(derivatives)[1] for b in bases]).repeat(
            np.diff(ends), axis=1
        )
        factors = first.scales[symbol] * coefficients[rows] * stretches
        basis.features.fill(part, tables[basis], basis.terms(derivatives)[0], factors)
    return (matrix[:, start:stop] for start, stop in itertools.pairwise(ends))


def sampling(element: Element, symbols: Sequence[int]) -> Request:
    """Some symbols' values in turn, times the root of the shares."""
    picks = np.eye(len(element.plan.jets))[:, list(symbols)]
    points = np.tile(element.points, (len(symbols), 1))
    return Request(element, element.plan, points, np.kron(picks, np.sqrt(element.shares)))
