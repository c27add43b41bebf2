"""The rows that join neighbouring cells: each symbol's value and lower normal derivatives."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rfsolve.discrete.collocation.form import StrongForm
from rfsolve.discrete.collocation.partition import Cell
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.geometry.partition import Window
from rfsolve.geometry.placement import Sample
from rfsolve.geometry.surfaces import Surface
from rfsolve.linalg.tree import Link
from rfsolve.results.expansion import Basis
from rfsolve.symbolic.nodes import TIME, Jet, Symbol


class Contact(NamedTuple):
    """Two cells that meet at a surface, or at walls across a column: maybe a period's two ends."""

    below: Cell
    above: Cell
    divider: int | Surface

    @property
    def is_interface(self) -> bool:
        """Whether the equations may jump here."""
        return self.below.window.zone != self.above.window.zone


def contacts(form: StrongForm, cells: Sequence[Cell]) -> Iterator[Contact]:
    """The pairs of cells whose boxes share part of a wall, or overlap across an interface."""
    if len(cells) == 1 and not form.problem.periods:
        return
    lower, upper = (np.array([getattr(c.window, end) for c in cells]) for end in ("lower", "upper"))
    for column, axis in enumerate(form.extent.axes):
        starts = lower[:, column]
        touching = upper[:, column, None] == starts
        if axis in form.problem.periods:
            touching |= (upper[:, column, None] == upper[:, column].max()) & (
                starts == starts.min()
            )
        below, above = np.nonzero(touching)
        shared = np.minimum(upper[below], upper[above]) > np.maximum(lower[below], lower[above])
        shared[:, column] = True
        for i, j in np.c_[below, above][shared.all(axis=1)].tolist():
            contact = Contact(cells[i], cells[j], column)
            if axis != TIME or not contact.is_interface:
                yield contact
    for i, cell in enumerate(cells):
        if cell.window.sides:
            overlapping = (np.minimum(upper[i], upper) > np.maximum(lower[i], lower)).all(axis=1)
            for other in (cells[j] for j in np.flatnonzero(overlapping).tolist()):
                pairs = zip(cell.window.sides, other.window.sides, strict=False)
                surface, is_above = next((own for own, its in pairs if own != its), (0, True))
                if not is_above and cell.window.zone != other.window.zone:
                    yield Contact(cell, other, surface)


class Continuity(Link):
    """The jumps of some ``jets`` across a contact, each at all of the points of the face."""

    def __init__(
        self,
        space: FeatureSpace,
        contact: Contact,
        bases: tuple[Mapping[Symbol, Basis], ...],
        norm: float,
    ) -> None:
        (below, above, column), form = contact, space.form
        assert isinstance(column, int)
        axis = form.extent.axes[column]
        self.cells = below, above
        self.points = tuple(sample.points for sample in face_sample(space, contact))
        """The points as each of the two cells sees them."""
        # A symbol that does not vary along the axis must simply agree.
        self.jets = [
            Jet(symbol, (axis,) * order)
            for symbol in form.symbols
            for order in range(form.orders.get((symbol, axis), 1))
        ]
        norms = [[side[j.symbol].magnitudes((j.axes,))[0] for side in bases] for j in self.jets]
        self.weights = norm / np.linalg.norm(np.reshape(norms, (-1, 2)), axis=1)
        super().__init__(len(self.jets) * len(self.points[0]), 1 if below is above else 2)


def face_sample(space: FeatureSpace, contact: Contact) -> tuple[Sample, Sample]:
    """The points of a contact as the cells below and above see them, with outward normals."""
    (below, above, divider), form, extent = contact, space.form, space.form.extent
    a, b = below.window, above.window
    sides = tuple(side for side in a.sides + b.sides if side[0] is not divider)
    overlap = Window(np.maximum(a.lower, b.lower), np.minimum(a.upper, b.upper), sides)
    # A part of a wall needs nodes in proportion to the root of its share.
    widths = np.maximum(overlap.upper - overlap.lower, 0)
    degrees = np.maximum(
        *(c.degrees * np.sqrt(widths / (c.window.upper - c.window.lower)) for c in (below, above))
    )
    placement = space.family.nodes(np.ceil(degrees).astype(int).tolist(), spare=False)
    if isinstance(divider, Surface):
        points, weights, normals = form.interior.patches[0].interface(divider, placement, overlap)
        assert normals is not None
        return Sample(points, weights, normals), Sample(points, weights, -normals)
    position = a.upper[divider]
    if extent.solid and position != b.lower[divider] and extent.axes[divider] != TIME:
        # A periodic face is on the boundary: take the domain's section just inside it.
        position -= 16 * extent.solid.gap
    points, weights, _ = form.interior.nodes(
        placement, overlap.between(divider, position, position)
    )
    normals, points, opposite = np.zeros_like(points), points.copy(), points.copy()
    points[:, divider], opposite[:, divider], normals[:, divider] = (
        a.upper[divider],
        b.lower[divider],
        1,
    )
    normals = normals[:, extent.has_time :]
    return Sample(points, weights, normals), Sample(opposite, weights, -normals)
