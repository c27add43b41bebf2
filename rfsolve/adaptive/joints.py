"""The rows that join neighbouring cells: each symbol's value and lower normal derivatives."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rfsolve.adaptive.mesh import Cell
from rfsolve.adaptive.setup import Setup
from rfsolve.arrays import Host
from rfsolve.geometry.partition import Window
from rfsolve.linalg.tree import Link
from rfsolve.results.expansion import Basis
from rfsolve.symbolic.nodes import TIME, Jet, Symbol


class Contact(NamedTuple):
    """Two cells whose walls across a column touch, or are the two ends of a period."""

    below: Cell
    above: Cell
    column: int


def contacts(setup: Setup, cells: Sequence[Cell]) -> Iterator[Contact]:
    """The pairs of cells whose boxes share part of a wall."""
    lower, upper = (np.array([getattr(c.window, end) for c in cells]) for end in ("lower", "upper"))
    for column, axis in enumerate(setup.extent.axes):
        starts = lower[:, column]
        touching = upper[:, column, None] == starts
        if axis in setup.problem.periods:
            touching |= (upper[:, column, None] == upper[:, column].max()) & (
                starts == starts.min()
            )
        below, above = np.nonzero(touching)
        shared = np.minimum(upper[below], upper[above]) > np.maximum(lower[below], lower[above])
        shared[:, column] = True
        for i, j in np.c_[below, above][shared.all(axis=1)].tolist():
            yield Contact(cells[i], cells[j], column)


class Joint(Link):
    """The jumps of some ``jets`` across a contact, each at all of the points of the face."""

    def __init__(
        self, setup: Setup, contact: Contact, bases: tuple[Mapping[Symbol, Basis], ...]
    ) -> None:
        below, above, column = contact
        axis = setup.extent.axes[column]
        self.cells = below, above
        points = _face_points(setup, contact)
        self.points = points, points.copy()
        """The points as each of the two cells sees them."""
        self.points[0][:, column] = below.window.upper[column]
        self.points[1][:, column] = above.window.lower[column]
        # A symbol that does not vary along the axis must simply agree.
        self.jets = [
            Jet(symbol, (axis,) * order)
            for symbol in setup.symbols
            for order in range(setup.orders.get((symbol, axis), 1))
        ]
        norms = [[side[j.symbol].magnitudes((j.axes,))[0] for side in bases] for j in self.jets]
        self.weights = 1 / np.linalg.norm(np.reshape(norms, (-1, 2)), axis=1)
        super().__init__(len(self.jets) * len(points), 1 if below is above else 2)


def _face_points(setup: Setup, contact: Contact) -> Host:
    (below, above, column), solid = contact, setup.extent.solid
    a, b = below.window, above.window
    position = a.upper[column]
    if solid and position != b.lower[column] and setup.extent.axes[column] != TIME:
        # A periodic face is on the boundary: take the domain's section just inside it.
        position -= 16 * solid.gap
    overlap = Window(np.maximum(a.lower, b.lower), np.minimum(a.upper, b.upper), a.sides + b.sides)
    # A part of a wall needs nodes in proportion to the root of its share.
    widths = np.maximum(overlap.upper - overlap.lower, 0)
    degrees = np.maximum(
        *(c.degrees * np.sqrt(widths / (c.window.upper - c.window.lower)) for c in (below, above))
    )
    placement = setup.collocation(np.ceil(degrees).astype(int).tolist(), spare=False)
    return setup.interior.nodes(placement, overlap.between(column, position, position)).points
