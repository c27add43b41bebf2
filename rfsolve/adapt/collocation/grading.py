"""Grading the mesh towards singular corners and edges, small holes and narrow bumps."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from rfsolve.adapt.collocation.estimate import Judged
from rfsolve.discrete.collocation.form import StrongForm
from rfsolve.discrete.collocation.partition import Cell, Corner, Partition, cut, divide, narrowest
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.discrete.collocation.system import CollocationSystem
from rfsolve.geometry.partition import Wall, Window, map_leaves
from rfsolve.geometry.surfaces import Plane, Surface
from rfsolve.problem.narrow.narrows import Narrows

# A corner is singular if this share of the squared residual lies within this fraction of the cell
# from it. An even residual has a sixteenth there.
_SHARE, _NEAR = 0.45, 0.15
# While the whole error is above this, a cell's residual is as much its neighbours' as its own.
_POLLUTING = 0.01
# Cutting this close to it takes half the rounds of bisection, and leaves neighbours easy.
GRADING = 0.25
# Each such cut gains about this much, and so many are made at once.
_LEVEL_GAIN, _MOST_LEVELS = 3.5, 3
# A cell at the corner is left alone unless it is so many times wider than wanted.
_WIDE_ENOUGH = 2.0
# A hole is small below this fraction of a cell. Cells near one are at most so many times wider than
# their distance from it.
_SMALL_HOLE, _WIDEST = 0.1, 3.0


def singular_corner(fit: Judged, number: int, is_resolved: bool) -> Corner:
    """The corner or edge of a cell where its residual gathers, if there is one."""
    window = fit.system.elements[number].cell.window
    points, squares = fit.residuals_in(number)
    fractions = (points - window.lower) / (window.upper - window.lower)
    corner: Corner = {}
    near = np.ones(len(points), bool)
    walls = np.stack([fractions < _NEAR, fractions > 1 - _NEAR])
    shares = (walls * squares[:, None]).sum(axis=1)
    for column in np.argsort(-shares.max(axis=0)).tolist():
        side = int(shares[:, column].argmax())
        if squares[near & walls[side, :, column]].sum() > _SHARE * squares.sum():
            near &= walls[side, :, column]
            corner[column] = float((window.lower, window.upper)[side][column])
    form, cell = fit.form, fit.system.elements[number].cell
    if not form.extent.has_time:
        if cell.corner and _is_vertex(form, cell.corner):
            # With no edge to resolve, nothing else can be wrong in the cell.
            return cell.corner
        is_point = len(corner) == len(window.lower)
        is_lost = not is_resolved or fit.predicted > _POLLUTING or form.section(window).cutters()
        if is_point and is_lost and not _is_vertex(form, corner):
            # The residual of a wave or a boundary that the cell cannot follow yet gathers anywhere.
            return {}
    return corner if len(corner) > 1 else {}


def _is_vertex(form: StrongForm, corner: Corner) -> bool:
    """Whether a corner is a point where faces, interfaces or the ends of conditions meet."""
    solid = form.extent.solid
    if solid is None or len(corner) < solid.dimension:
        return False
    point = np.array([corner[column] for column in sorted(corner)])
    patches = {patch for relation in form.stated for patch in relation.region.patches}
    around = Window(point - solid.slack, point + solid.slack)
    return any(len(patch.section(around).cutters()) >= len(point) for patch in patches)


def graded_towards(
    system: CollocationSystem, cell: Cell, corner: Corner, gain: float
) -> dict[Cell, Partition]:
    """Cut all cells at a cell's corner towards it, to divide its error by up to ``gain``."""
    columns, position = list(corner), np.array(list(corner.values()))
    others = [column for column in range(len(cell.degrees)) if column not in corner]

    def touches(other: Cell) -> bool:
        lower, upper = other.window.lower, other.window.upper
        beside = np.minimum(upper, cell.window.upper) > np.maximum(lower, cell.window.lower)
        at_corner = (lower[columns] <= position) & (position <= upper[columns])
        return bool(at_corner.all() and beside[others].all())

    # A first cut shows whether the corner is singular at all.
    levels = (
        int(np.clip(np.round(np.log(gain) / np.log(_LEVEL_GAIN)), 1, _MOST_LEVELS))
        if cell.is_singular
        else 1
    )
    whole = cell.window.upper - cell.window.lower
    finest = np.array([narrowest(system.form, column) for column in range(len(whole))])
    widths = np.maximum(whole * GRADING**levels, finest / 2)
    if (whole < _WIDE_ENOUGH * widths)[columns].all():
        return {}

    def closer(other: Cell) -> Partition:
        """Cut off the far part along one column; that part needs no further cut."""
        if not touches(other):
            return other
        for column, at in corner.items():
            if (
                other.window.lower[column] + finest[column]
                < at
                < other.window.upper[column] - finest[column]
            ):
                return map_leaves(divide(system.form, other, Wall(column, at)), closer)
        excess = (other.window.upper - other.window.lower) / widths
        if excess[column := max(corner, key=excess.__getitem__)] < _WIDE_ENOUGH:
            return replace(other, corner=corner)
        share = max(GRADING, 1 / excess[column])
        whole_width = other.window.upper[column] - other.window.lower[column]
        near = share if corner[column] - other.window.lower[column] < whole_width / 2 else 1 - share
        return map_leaves(cut(system.form, other, {column: near}), closer)

    first = system.space.family.limits.first
    return {
        other: closer(
            Cell(
                other.window,
                tuple(first if i in corner else p for i, p in enumerate(other.degrees)),
            )
        )
        for other in filter(touches, (element.cell for element in system.elements))
    }


def small_holes(form: StrongForm, cell: Cell) -> list[Surface]:
    """The faces in a cell that are far smaller than it, which its lines and points barely see."""
    if form.extent.solid is None:
        return []
    space = form.section(cell.window)
    small = _SMALL_HOLE * (space.upper - space.lower)
    return [
        s for s in space.cutters() if not isinstance(s, Plane) and (s.upper - s.lower < small).all()
    ]


def graded_around(space: FeatureSpace, cell: Cell, holes: list[Surface]) -> Partition:
    """Halve a cell until no part is much wider than its distance from the holes' far sides.

    Least squares spreads a small hole's residual over the domain, so it cannot lead the way.
    """
    form = space.form
    timed, box = form.extent.has_time, cell.window.space(form.extent.has_time)
    centers = np.array([(hole.lower + hole.upper) / 2 for hole in holes])
    distances = np.linalg.norm(np.clip(centers, box.lower, box.upper) - centers, axis=1)
    reach = np.maximum(distances, [(hole.upper - hole.lower).max() / 2 for hole in holes]).min()
    wide = np.flatnonzero(box.upper - box.lower > _WIDEST * reach) + timed
    if not len(wide):
        return cell
    degrees = cell.degrees[:timed] + (space.family.limits.first,) * len(box.lower)
    parts = cut(form, Cell(cell.window, degrees), dict.fromkeys(wide.tolist(), 0.5))
    return map_leaves(parts, lambda part: graded_around(space, part, holes))


def graded_to(form: StrongForm, mesh: Partition, narrows: Narrows) -> Partition:
    """Halve cells until none is too wide for some narrow features, as far as float64 allows.

    Least squares spreads the residual of an unresolved bump over the domain.
    """
    finest = np.array([narrowest(form, column) for column in range(len(form.window.lower))])

    def halved(own: Narrows, cell: Cell) -> Partition:
        if not len((own := own.within(cell.window)).lower):
            return cell
        return map_leaves(cut(form, cell, {own.column(cell.window): 0.5}), partial(halved, own))

    return map_leaves(mesh, partial(halved, narrows._replace(widths=narrows.widths.clip(finest))))
