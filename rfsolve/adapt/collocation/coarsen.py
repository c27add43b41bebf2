"""From one slab to the next: lower the spare degrees, merge cells, and set the length."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rfsolve.adapt.collocation.decay import measure_decay
from rfsolve.adapt.collocation.estimate import Fit
from rfsolve.arrays import Host
from rfsolve.discrete.collocation.degrees import HALF_DEGREE, Limits
from rfsolve.discrete.collocation.partition import Cell, Corner, Partition
from rfsolve.geometry.partition import Split, Tree, Wall, Window, chain, map_leaves

# Shares of the highest degree that a slab aims at in time, and that a merged cell may need. What
# is left lets the next slab be a little harder without being cut.
_TIME_AIM, _MERGE_AIM = 0.72, 0.8
# A slab is at most so many times longer than the last, and at least this fraction of it.
_MOST_STRETCH, _LEAST_STRETCH = 3.0, 0.7
# The most that noise counts for in the degree of time.
_NOISY_DEGREE = 7


class _Need(NamedTuple):
    """A window and the degrees, not yet rounded, that it needed."""

    window: Window
    degrees: Host
    corner: Corner | None = None


def for_next_slab(fit: Fit, goal: float) -> tuple[Partition, float]:
    """The mesh that this slab really needed, and by what factor the next may be longer."""
    limits, errors = fit.space.family.limits, fit.predictions
    gains = np.maximum(errors * 4 * np.sqrt(len(errors)) / goal, 1e-8)
    needs = {}
    for number, (element, gain) in enumerate(zip(fit.system.elements, gains, strict=True)):
        decay, cell = measure_decay(fit, number), element.cell
        needs[cell] = _Need(cell.window, decay.degrees_for(gain) + 1, cell.corner)
        if gain < 1 and decay.is_slow[0]:
            # A level spectrum in an accurate cell is the last slab's error dying away.
            needs[cell].degrees[0] = min(needs[cell].degrees[0], _NOISY_DEGREE)
    in_time = max(need.degrees[0] for need in needs.values())
    stretch = float(
        np.clip((_TIME_AIM * limits.most / in_time) ** 1.5, _LEAST_STRETCH, _MOST_STRETCH)
    )
    for need in needs.values():
        need.degrees[0] *= _degree_factor(stretch)

    def as_cell(need: _Need) -> Cell:
        return Cell(need.window, limits.even(np.minimum(need.degrees, limits.most)), need.corner)

    return map_leaves(
        _merged(map_leaves(fit.space.mesh, needs.__getitem__), limits), as_cell
    ), stretch


def _degree_factor(widening: float) -> float:
    return float(widening ** -np.log2(HALF_DEGREE))


def _merged(tree: Tree[_Need], limits: Limits) -> Tree[_Need]:
    """Merge neighbours in each row of subtrees across one column, and balance the row."""
    if not isinstance(tree, Split):
        return tree
    if not isinstance(tree.divider, Wall):
        return Split(tree.divider, _merged(tree.below, limits), _merged(tree.above, limits))
    column = tree.divider.column
    starts: list[float] = []
    row: list[Tree[_Need]] = []
    for start, subtree in _row(tree, column, -np.inf):
        part = _merged(subtree, limits)
        if row and (joined := _joined(row[-1], part, column, limits)):
            row[-1] = joined
        else:
            starts.append(start)
            row.append(part)
    return chain(row, starts, column)


def _row(tree: Tree[_Need], column: int, start: float) -> Iterator[tuple[float, Tree[_Need]]]:
    if isinstance(tree, Split) and isinstance(tree.divider, Wall) and tree.divider.column == column:
        yield from _row(tree.below, column, start)
        yield from _row(tree.above, column, tree.divider.position)
    else:
        yield start, tree


def _joined(a: Tree[_Need], b: Tree[_Need], column: int, limits: Limits) -> _Need | None:
    if isinstance(a, Split) or isinstance(b, Split) or a.corner or b.corner:
        return None
    start, wall, stop = a.window.lower[column], a.window.upper[column], b.window.upper[column]
    expected = a.window.between(column, wall, stop)
    aligned = np.array_equal([expected.lower, expected.upper], [b.window.lower, b.window.upper])
    if not aligned or (a.window.sides, a.window.zone) != (b.window.sides, b.window.zone):
        return None
    degrees = np.maximum(a.degrees, b.degrees)
    degrees[column] = max(
        2 + (part.degrees[column] - 2) * _degree_factor((stop - start) / width)
        for part, width in ((a, wall - start), (b, stop - wall))
    )
    return (
        _Need(a.window.between(column, start, stop), degrees)
        if degrees[column] <= _MERGE_AIM * limits.most
        else None
    )
