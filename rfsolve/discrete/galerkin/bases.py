"""Polynomials that are orthonormal in the mean on each cell, and on each face.

Tables are batches of modes by points. Modes ascend by degree, so a lower degree's lead.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.discrete.galerkin.cells import Cells
from rfsolve.geometry.cubature import Nodes, tensor_rule
from rfsolve.models.polynomials import exponents, legendre, mode_count
from rfsolve.ragged import batches, chunks

# A face's modes are made orthonormal so many degrees at a time: more would lose digits.
_DEGREES_AT_ONCE = 2
# A face's mode with a smaller mean square is dropped. Jumps are projected, so the error that this
# makes is of second order.
_DEPENDENT = 1e-11
# A variance this far below the greatest is round-off.
_DEGENERATE = 1e-15


class Rules(NamedTuple):
    """Padded quadrature on some cells or faces, with weights that add up to one."""

    members: Host
    places: Host
    """Each point's place among the nodes that it came from."""
    points: Host
    weights: Host


def padded_rules(nodes: Nodes, members: Host, modes: int) -> Iterator[Rules]:
    """Batches of the rules of some rows, for tables of so many modes."""
    counts = np.bincount(nodes.rows)
    starts = np.cumsum(counts) - counts
    for batch in batches(counts[members], lambda sizes: sizes * modes):
        own = members[batch]
        steps = np.arange(counts[own].max())
        is_real = steps < counts[own, None]
        index = starts[own, None] + steps * is_real
        weights = nodes.weights[index] * is_real
        points = nodes.points[index].swapaxes(1, 2)
        yield Rules(own, index, points, weights / weights.sum(axis=1, keepdims=True))


@cache
def reference_table(dimension: int, degree: int, count: int) -> Host:
    """Legendre's modes at the tensor rule."""
    return legendre(2 * tensor_rule(dimension, count)[0].T - 1, degree)


class CellBasis:
    """Legendre products on whole cells, and what block Arnoldi makes of each cut cell's rule."""

    def __init__(self, cells: Cells, degree: int) -> None:
        self.cells, self.degree, d = cells, degree, cells.dimension
        self.size = mode_count(d, degree)
        widths = cells.mesh.widths[cells.boxes]
        self.centers = cells.mesh.lower[cells.boxes] + widths / 2
        self.frames = np.eye(d) * (2 / widths)[:, None]
        """What takes offsets from the centres to coordinates with the covariance of [-1, 1]^d."""
        cut = np.arange(cells.whole_count, len(cells))
        ends = [mode_count(d, j) for j in range(-1, degree + 1)]
        self._blocks = [slice(a, b) for a, b in pairwise(ends)]
        self._steps = [
            np.zeros((len(cut), new.stop - new.start, new.start + d * (old.stop - old.start)))
            for old, new in pairwise(self._blocks)
        ]
        """For each degree, its modes from all before, and the last ones times each coordinate."""
        self._height = max([self.size, *(step.shape[2] for step in self._steps)])
        self.rules = list(padded_rules(cells.nodes, cut, self.size))
        self.tables = [self._orthonormalise(rules) for rules in self.rules]

    def _orthonormalise(self, rules: Rules) -> Host:
        members, _, points, weights = rules
        self.centers[members] = np.einsum("cdq,cq->cd", points, weights)
        offsets, w = points - self.centers[members, :, None], weights[:, None]
        scales = 1 / np.sqrt((offsets**2 * w).sum(axis=2) + UNDERFLOW)
        variances, axes = np.linalg.eigh(_gram(offsets * scales[..., None], w))
        variances = np.maximum(variances, _DEGENERATE)
        self.frames[members] = axes.mT * scales[:, None] / np.sqrt(3 * variances)[..., None]
        mapped = self.frames[members] @ offsets
        table, roots = np.empty((len(members), self.size, points.shape[2])), np.sqrt(weights)
        for part in chunks(len(members), self._height * points.shape[2]):
            table[part] = self._arnoldi(members[part], mapped[part], roots[part])
        return _unweighted(table, weights)

    def _arnoldi(self, cells: Host, mapped: Host, roots: Host) -> Host:
        """Find some cells' steps, and return their tables times the weights' roots."""
        table = np.empty((len(cells), self._height, roots.shape[1]))
        table[:, 0], recent = roots, 0
        for (old, new), step in zip(pairwise(self._blocks), self._steps, strict=True):
            products = _append_products(table, old, mapped)
            # In exact arithmetic they are orthogonal to all but the last two degrees.
            near = products @ table[:, recent : new.start].mT
            sizes, vectors = np.linalg.eigh(products @ products.mT - near @ near.mT)
            leading = slice(new.start - new.stop, None)
            mixing = vectors.mT[:, leading] / np.sqrt(
                np.maximum(sizes[:, leading, None], _DEGENERATE)
            )
            first = np.concatenate([-mixing @ near, mixing], axis=2)
            table[:, new] = first @ table[:, recent : step.shape[2]]
            # A second pass and a Newton-Schulz step restore the digits that the Gram matrix lost.
            overlap, gram = np.split(table[:, new] @ table[:, : new.stop].mT, [new.start], axis=2)
            polish = 1.5 * np.eye(gram.shape[1]) - 0.5 * (gram - overlap @ overlap.mT)
            second = np.concatenate([-polish @ overlap, polish], axis=2)
            table[:, new] = second @ table[:, : new.stop]
            step[cells - self.cells.whole_count, :, recent:] = polish @ first
            step[cells - self.cells.whole_count, :, : new.start] += second[..., : new.start]
            recent = old.start
        return table[:, : self.size]

    def at(self, cells: Host, points: Host) -> Host:
        """The modes of some cells, each at its own points ``(cells, d, n)``."""
        mapped = self.frames[cells] @ (points - self.centers[cells, :, None])
        is_whole = cells < self.cells.whole_count
        if is_whole.all():
            return legendre(mapped.swapaxes(0, 1), self.degree).swapaxes(0, 1)
        table, cut = np.empty((len(cells), self.size, points.shape[2])), np.flatnonzero(~is_whole)
        if is_whole.any():
            table[is_whole] = legendre(mapped[is_whole].swapaxes(0, 1), self.degree).swapaxes(0, 1)
        for part in chunks(len(cut), self._height * points.shape[2]):
            table[cut[part]] = self._recur(cells[cut[part]], mapped[cut[part]])
        return table

    def _recur(self, cells: Host, mapped: Host) -> Host:
        table = np.empty((len(cells), self._height, mapped.shape[2]))
        table[:, 0] = 1.0
        for (old, new), step in zip(pairwise(self._blocks), self._steps, strict=True):
            _append_products(table, old, mapped)
            table[:, new] = step[cells - self.cells.whole_count] @ table[:, : step.shape[2]]
        return table[:, : self.size]

    def batches(self) -> Iterator[tuple[Rules, Host]]:
        """The rules of all cells, and their tables. Whole cells share one row of each."""
        cells, d = self.cells, self.cells.dimension
        if cells.whole_count:
            whole, (unit, weights) = np.arange(cells.whole_count), tensor_rule(d, cells.count)
            boxes = cells.boxes[whole]
            points = cells.mesh.lower[boxes, :, None] + cells.mesh.widths[boxes, :, None] * unit.T
            table = reference_table(d, self.degree, cells.count)[None]
            yield Rules(whole, whole[:0], points, weights[None]), table
        yield from zip(self.rules, self.tables, strict=True)


def _append_products(table: Host, block: slice, coordinates: Host) -> Host:
    """Write a block of a table times each coordinate into the rows after it, and return those."""
    count, d, points = coordinates.shape
    products = table[:, block.stop : block.stop + d * (block.stop - block.start)]
    np.multiply(
        coordinates[:, :, None], table[:, None, block], out=products.reshape(count, d, -1, points)
    )
    return products


def _gram(table: Host, weights: Host) -> Host:
    return np.asarray((table * weights) @ table.mT)


def face_modes(rules: Rules, normals: Host, degree: int, is_curved: bool) -> tuple[Host, Host]:
    """Modes on faces of any shape, and which are kept. A dropped mode is zero.

    On a curved face they span the cells' polynomials: those of the tangent plane, and those times
    the height above it.
    """
    w, d = rules.weights[:, None], normals.shape[1]
    offsets = rules.points - (rules.points * w).sum(axis=2, keepdims=True)
    mean = (normals * w).sum(axis=2, keepdims=True)
    heights = mean.mT @ offsets / np.maximum((mean**2).sum(axis=1, keepdims=True), UNDERFLOW)
    offsets = offsets - mean * heights
    axes = np.linalg.eigh(_gram(offsets, w))[1][:, :, 1:]
    table = legendre(_spanning(axes.mT @ offsets).swapaxes(0, 1), degree).swapaxes(0, 1)
    orders = exponents(d - 1, degree).sum(axis=1)
    if is_curved:
        lower = orders < degree
        table = np.concatenate([table, table[:, lower] * _spanning(heights)], axis=1)
        orders = np.append(orders, orders[lower] + 1)
    order = np.argsort(orders, kind="stable")
    orders, modes = orders[order], table[:, order] * np.sqrt(w)
    is_kept = np.empty(modes.shape[:2], bool)
    # Low degrees go first, so that what is dropped takes nothing from them.
    ends = np.searchsorted(orders, range(degree, -1, -_DEGREES_AT_ONCE), "right")
    for start, stop in pairwise([0, *ends[::-1]]):
        known, block = modes[:, :start], modes[:, start:stop]
        block -= block @ known.mT @ known
        sizes, vectors = np.linalg.eigh(block @ block.mT)
        is_kept[:, start:stop] = kept = sizes > _DEPENDENT
        block = (vectors * (kept / np.sqrt(np.maximum(sizes, _DEPENDENT)))[:, None]).mT @ block
        block -= block @ known.mT @ known
        for _ in range(2):
            # Newton-Schulz steps restore the digits that the Gram matrix lost.
            block = 1.5 * block - 0.5 * block @ block.mT @ block
        modes[:, start:stop] = block
    return _unweighted(modes, rules.weights), is_kept


def _unweighted(table: Host, weights: Host) -> Host:
    """A table less its factor of the weights' roots. Padding repeats the first point."""
    rows, padding = np.nonzero(weights == 0)
    table /= np.sqrt(np.where(weights > 0, weights, 1.0))[:, None]
    table[rows, :, padding] = table[rows, :, 0]
    return table


def _spanning(coordinates: Host) -> Host:
    """Coordinates mapped onto [-1, 1]."""
    low, high = coordinates.min(axis=2, keepdims=True), coordinates.max(axis=2, keepdims=True)
    return np.asarray((2 * coordinates - low - high) / (high - low + UNDERFLOW))
