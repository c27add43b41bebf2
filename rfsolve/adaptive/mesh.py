"""Cells, and how one is cut in two."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from rfsolve.adaptive.setup import Setup
from rfsolve.geometry.partition import Divider, Split, Tree, Wall, Window, map_leaves
from rfsolve.geometry.placement import MIDPOINTS
from rfsolve.geometry.surfaces import Plane
from rfsolve.geometry.sweep import Section

# A wall moves to a corner of the domain, or a jump in the data, if that leaves both sides at
# least this fraction of the cell: singularities then sit at vertices, where they cost least.
_SNAP_MARGIN = 0.12


@dataclass(frozen=True, eq=False)
class Cell:
    """A window, and the polynomial degree that its features resolve along each column."""

    window: Window
    degrees: tuple[int, ...]


Mesh: TypeAlias = Tree[Cell]


def section(setup: Setup, window: Window) -> Section:
    """The domain's space within a window."""
    return setup.interior.patches[0].section(window)


def tight_window(setup: Setup) -> Window:
    """The least box around the domain."""
    window = setup.extent.box
    if setup.extent.solid and setup.is_swept:
        for axis in range(setup.extent.solid.dimension):
            ends = section(setup, setup.extent.box).extent(axis)
            assert ends is not None
            window = window.between(axis + setup.extent.has_time, *ends)
    return window


def bisect(setup: Setup, cell: Cell, column: int) -> Mesh:
    """Cut a cell across a column. A half with none of the domain is dropped."""
    start, stop = cell.window.lower[column], cell.window.upper[column]
    axis, middle = setup.extent.axes[column], (start + stop) / 2
    corners = (
        setup.interior.patches[0].breaks if axis < 0 else section(setup, cell.window).corners(axis)
    )
    corners = corners[np.abs(corners - middle) < (0.5 - _SNAP_MARGIN) * (stop - start)]
    position = corners[np.abs(corners - middle).argmin()] if len(corners) else middle
    return _divide(setup, cell, Wall(column, float(position)))


def separate(setup: Setup, cell: Cell) -> Mesh:
    """Give the parts of a cell on the two sides of a slot their own features, if it has one.

    One smooth function cannot follow a solution that jumps across the slot.
    """
    if setup.extent.solid is None:
        return cell
    for surface in section(setup, cell.window).cutters():
        if surface in dict(cell.window.sides) or not isinstance(surface, Plane):
            continue
        whole = Plane(
            surface.point, surface.normal, setup.extent.solid.lower, setup.extent.solid.upper
        )
        if not len(section(setup, cell.window).interface(whole, MIDPOINTS).weights):
            parts = _divide(setup, cell, surface)
            if isinstance(parts, Split):
                return map_leaves(parts, lambda part: separate(setup, part))
    return cell


def _divide(setup: Setup, cell: Cell, divider: Divider) -> Mesh:
    halves = [replace(cell, window=half) for half in cell.window.halves(divider)]
    kept = [half for half in halves if _is_occupied(setup, half.window)]
    return Split(divider, *kept) if len(kept) == 2 else kept[0] if kept else cell


def _is_occupied(setup: Setup, window: Window) -> bool:
    return setup.extent.solid is None or bool(len(section(setup, window).volume(MIDPOINTS).weights))


def retimed(mesh: Mesh, start: float, stop: float) -> Mesh:
    """The same cells of space over another stretch of time."""
    return map_leaves(mesh, lambda cell: replace(cell, window=cell.window.between(0, start, stop)))
