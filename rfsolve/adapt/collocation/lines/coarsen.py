"""Behind a front: lower the spare degrees, and merge cells."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from rfsolve.adapt.collocation.decay import measure_decay
from rfsolve.adapt.collocation.estimate import Judged
from rfsolve.arrays import Host
from rfsolve.discrete.collocation.degrees import HALF_DEGREE, Limits
from rfsolve.discrete.collocation.partition import Cell, Partition
from rfsolve.geometry.partition import Split, Tree, Wall, chain, map_leaves

# The share of the highest degree that a merged cell may need. The rest is for what is to come.
_MERGE_AIM = 0.8
# A cell is taken to need at least this share of the error that it may have.
_LEAST_GAIN = 1e-8


class _Need(NamedTuple):
    """A cell and the degrees, not yet rounded, that it needs. One that is held stays as it is."""

    cell: Cell
    degrees: Host
    is_held: bool


def coarsened(fit: Judged, goal: float, is_free: Host, walls: Collection[Wall]) -> Partition:
    """Cells that would do for an error of ``goal``. Only free ones change, and some walls stay."""
    limits, errors, needs = fit.space.family.limits, fit.predictions, {}
    gains = np.maximum(errors * np.sqrt(len(errors)) / goal, _LEAST_GAIN)
    for number, (element, gain) in enumerate(zip(fit.system.elements, gains, strict=True)):
        degrees, is_held = np.array(element.cell.degrees), gain > 1 or not is_free[number]
        if not is_held:
            spare = limits.check_step(degrees)
            degrees = np.minimum(degrees, measure_decay(fit, number).degrees_for(gain) + spare)
        needs[element.cell] = _Need(element.cell, degrees, is_held)

    def as_cell(need: _Need) -> Cell:
        degrees = limits.even(need.degrees)
        return need.cell if degrees == need.cell.degrees else Cell(need.cell.window, degrees)

    return map_leaves(
        _merged(map_leaves(fit.space.mesh, needs.__getitem__), limits, walls), as_cell
    )


def _merged(tree: Tree[_Need], limits: Limits, walls: Collection[Wall]) -> Tree[_Need]:
    """Merge neighbours in each row of subtrees across one column, and balance the row."""
    if not isinstance(tree, Split):
        return tree
    if not isinstance(tree.divider, Wall):
        return Split(
            tree.divider, *(_merged(own, limits, walls) for own in (tree.below, tree.above))
        )
    column = tree.divider.column
    starts: list[float] = []
    row: list[Tree[_Need]] = []
    for start, subtree in _row(tree, column, -np.inf):
        part = _merged(subtree, limits, walls)
        if (
            row
            and Wall(column, start) not in walls
            and (joined := _joined(row[-1], part, column, limits))
        ):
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
    if isinstance(a, Split) or isinstance(b, Split) or a.is_held or b.is_held:
        return None
    below, above = a.cell.window, b.cell.window
    start, wall, stop = below.lower[column], below.upper[column], above.upper[column]
    expected = below.between(column, wall, stop)
    aligned = np.array_equal([expected.lower, expected.upper], [above.lower, above.upper])
    if not aligned or (below.sides, below.zone) != (above.sides, above.zone):
        return None
    degrees = np.maximum(a.degrees, b.degrees)
    degrees[column] = max(
        2 + (part.degrees[column] - 2) * ((stop - start) / width) ** -np.log2(HALF_DEGREE)
        for part, width in ((a, wall - start), (b, stop - wall))
    )
    joined = Cell(below.between(column, start, stop), limits.even(degrees))
    return _Need(joined, degrees, False) if degrees[column] <= _MERGE_AIM * limits.most else None
