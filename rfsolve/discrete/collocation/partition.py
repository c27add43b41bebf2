"""Cells, and how one is cut in two."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from rfsolve.budget import TOO_FINE, Budget, Stalled
from rfsolve.discrete.collocation.form import StrongForm
from rfsolve.geometry.partition import Divider, Split, Tree, Wall, Window, map_leaves
from rfsolve.geometry.placement import MIDPOINTS
from rfsolve.geometry.surfaces import Plane
from rfsolve.symbolic.nodes import TIME

# A wall moves to a corner of the domain, or a jump in the data, if that leaves both sides at
# least this fraction of the cell: singularities then sit at vertices, where they cost least.
_SNAP_MARGIN = 0.12
# Cells narrower than this many slacks of the boundary cannot be told from it.
_NARROWEST = 4
# The box of an inclusion is wider by this fraction, so that its walls do not touch the interface.
_PADDING = 0.02


Corner: TypeAlias = dict[int, float]
"""A corner or an edge of a cell, as its position along two or more columns."""


@dataclass(frozen=True, eq=False)
class Cell:
    """A window, and the polynomial degree that its features resolve along each column."""

    window: Window
    degrees: tuple[int, ...]
    corner: Corner | None = None
    """The corner or edge at which the solution is singular."""
    promised: float = np.inf
    """If its degrees were just raised, the indicator that shows them to have helped."""

    @property
    def is_singular(self) -> bool:
        """Whether it has such a corner."""
        return self.corner is not None


Partition: TypeAlias = Tree[Cell]


def cut(form: StrongForm, cell: Cell, fractions: Mapping[int, float]) -> Partition:
    """Cut a cell across some columns. A part with none of the domain is dropped."""
    mesh: Partition = cell
    for column, fraction in fractions.items():
        mesh = map_leaves(mesh, partial(_bisect, form, column, fraction))
    return mesh


def narrowest(form: StrongForm, column: int) -> float:
    """The width below which a cell cannot be cut."""
    extent = form.extent
    is_space = extent.solid and extent.axes[column] != TIME
    return _NARROWEST * (extent.solid.slack if extent.solid and is_space else extent.time_slack)


def _bisect(form: StrongForm, column: int, fraction: float, cell: Cell) -> Partition:
    start, stop = cell.window.lower[column], cell.window.upper[column]
    axis = form.extent.axes[column]
    if stop - start < narrowest(form, column):
        raise Stalled(TOO_FINE)
    position = start + fraction * (stop - start)
    corners = form.breaks if axis == TIME else form.section(cell.window).corners(axis)
    corners = corners[np.abs(corners - (start + stop) / 2) < (0.5 - _SNAP_MARGIN) * (stop - start)]
    if len(corners):
        position = corners[np.abs(corners - position).argmin()]
    return divide(form, cell, Wall(column, float(position)))


def zoned(form: StrongForm, cell: Cell, budget: Budget) -> Partition:
    """Divide a cell along the interfaces, so that the equations are smooth in each part."""
    if not form.materials.surfaces:
        return cell
    numbers = itertools.count()
    return map_leaves(
        _along_interfaces(form, budget, cell),
        lambda part: replace(part, window=replace(part.window, zone=next(numbers))),
    )


def _along_interfaces(form: StrongForm, budget: Budget, cell: Cell) -> Partition:
    window, timed = cell.window, form.extent.has_time
    space, used = window.space(timed), dict(window.sides)
    inset = 4 * form.extent.solid.gap if form.extent.solid else 0.0
    surfaces = [
        s
        for s in form.materials.surfaces
        if s not in used
        and (s.lower < space.upper - inset).all()
        and (s.upper > space.lower + inset).all()
    ]
    walls = sorted(
        Wall(s.axis + timed, float(s.point[s.axis]))
        for s in surfaces
        if isinstance(s, Plane) and s.axis is not None
    )
    # Walls first, since they leave whole boxes; from the middle, which keeps the tree shallow.
    dividers: list[Divider] = [*walls[len(walls) // 2 :], *walls[: len(walls) // 2]]
    dividers += (s for s in surfaces if not isinstance(s, Plane) or s.axis is None)
    for divider in dividers:
        budget.require()
        if isinstance(parts := divide(form, cell, divider), Split):
            if not isinstance(divider, Wall):
                parts = map_leaves(parts, partial(_fitted, form))
            return map_leaves(parts, partial(_along_interfaces, form, budget))
    return cell


def _fitted(form: StrongForm, cell: Cell) -> Partition:
    """Boxes close around the parts of a cell, which an inclusion may fill only a little of."""
    window, timed = cell.window, form.extent.has_time
    for column in range(timed, len(window.lower)):
        stretches = form.section(window).stretches(column - timed)
        if len(stretches) > 1:
            wall = Wall(column, float(stretches[0, 1] + stretches[1, 0]) / 2)
            return map_leaves(divide(form, cell, wall), partial(_fitted, form))
        start, stop = stretches[0] + _PADDING * np.ptp(stretches) * np.array([-1, 1])
        window = window.between(
            column, max(start, window.lower[column]), min(stop, window.upper[column])
        )
    return replace(cell, window=window)


def separate(form: StrongForm, cell: Cell) -> Partition:
    """Give each part of a cell its own features, if a wall or a slot keeps parts wholly apart.

    One smooth function cannot follow a solution that jumps across a slot.
    """
    for divider in _free_dividers(form, cell.window):
        if isinstance(parts := divide(form, cell, divider), Split):
            return map_leaves(parts, partial(separate, form))
    return cell


def _free_dividers(form: StrongForm, window: Window) -> Iterator[Divider]:
    """Dividers that pass through no part of the domain in a window."""
    solid = form.extent.solid
    if solid is None or not (cutters := (part := form.section(window)).cutters()):
        return
    for axis in range(solid.dimension):
        if len(stretches := part.stretches(axis)) > 1:
            yield Wall(axis + form.extent.has_time, float(stretches[0, 1] + stretches[1, 0]) / 2)
    for surface in cutters:
        if surface in dict(window.sides):
            continue
        whole = surface
        if isinstance(surface, Plane):
            whole = Plane(surface.point, surface.normal, solid.lower, solid.upper)
        if not len(part.interface(whole, MIDPOINTS).weights):
            yield surface


def divide(form: StrongForm, cell: Cell, divider: Divider) -> Partition:
    """The parts of a cell on the two sides of a divider, less one that holds none of the domain."""
    below, above = (replace(cell, window=half) for half in cell.window.halves(divider))
    if not _is_occupied(form, below.window):
        return above
    return Split(divider, below, above) if _is_occupied(form, above.window) else below


def _is_occupied(form: StrongForm, window: Window) -> bool:
    return form.extent.solid is None or bool(len(form.section(window).volume(MIDPOINTS).weights))
