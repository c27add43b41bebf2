"""Rows of unequal length, as flat arrays and as a few padded batches."""

from collections.abc import Callable, Iterator

import numpy as np

from rfsolve.arrays import Host

# One more batch costs as much Python as so many padded entries cost arithmetic.
_OVERHEAD = 1e5
# The entries of a batch's largest array. Larger ones are mapped afresh each time, page by page.
_MOST_ENTRIES = 1 << 21
# The entries of an array that many passes go over, which should stay in the cache.
_CACHED_ENTRIES = 1 << 18


def ranks(counts: Host) -> tuple[Host, Host]:
    """For rows of these lengths laid end to end, each entry's row and its place in that."""
    rows = np.repeat(np.arange(len(counts)), counts)
    return rows, np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]


def padded(rows: Host, values: Host, count: int) -> Host:
    """Integers as a table of so many rows, given each one's row, filled up with -1."""
    counts = np.bincount(rows, minlength=count)
    table = np.full((count, counts.max(initial=0)), -1)
    table[ranks(counts)] = values[np.argsort(rows, kind="stable")]
    return table


def batches(sizes: Host, entries: Callable[[Host], Host]) -> Iterator[Host]:
    """Groups of rows that are worth padding to their greatest ``sizes``, of shape (rows, ...)."""
    order = np.argsort(-entries(sizes), kind="stable")
    while len(order):
        totals = entries(np.maximum.accumulate(sizes[order])) * np.arange(1, len(order) + 1)
        waste = totals - np.cumsum(entries(sizes[order]))
        count = max(1, int(np.count_nonzero((waste <= _OVERHEAD) & (totals <= _MOST_ENTRIES))))
        yield np.sort(order[:count])
        order = order[count:]


def chunks(count: int, entries: int) -> Iterator[slice]:
    """Ranges of so many rows, of so many entries each, that fit the cache."""
    step = max(1, _CACHED_ENTRIES // max(entries, 1))
    return (slice(start, start + step) for start in range(0, count, step))


def heaviest(rows: Host, weights: Host) -> Host:
    """The index of the greatest weight in each row, of which none is empty."""
    most = np.zeros(rows.max(initial=-1) + 1)
    np.maximum.at(most, rows, weights)
    found, index = np.zeros(len(most), int), np.flatnonzero(weights == most[rows])
    found[rows[index]] = index
    return found


def distinct(rows: Host) -> tuple[Host, Host]:
    """The first row of each kind, and each row's kind."""
    kinds: dict[bytes, int] = {}
    found = np.array([kinds.setdefault(row.tobytes(), len(kinds)) for row in rows])
    return np.unique(found, return_index=True)[1], found
