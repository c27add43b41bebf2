"""The next mesh: finer ahead of a front, and coarser behind it."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from rfsolve.adapt.collocation.lines.check import Snapshot
from rfsolve.adapt.collocation.lines.coarsen import coarsened
from rfsolve.adapt.collocation.refine import refined
from rfsolve.adapt.stepping.allowance import AMPLIFYING
from rfsolve.adapt.stepping.step import Step
from rfsolve.discrete.collocation.continuity import contacts
from rfsolve.discrete.collocation.form import StrongForm
from rfsolve.discrete.collocation.partition import Cell, Partition, cut
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.geometry.partition import Wall, leaves, locate, map_leaves
from rfsolve.geometry.placement import MIDPOINTS
from rfsolve.models.sampling import feature_count

# The mesh is refined ahead of need past this share of the allowance, without dissipation and with
# it; and to the next share of that.
_EARLY, _AIM = (0.35, 0.7), 0.15
# A part of a cell holds all that the whole does, with its degree times this power of its share.
_HOLDING = 0.45
# Without dissipation, a cell is at most so many times as wide as its neighbour.
_MOST_RATIO = 2.5
# Coarsening aims at this share of the allowance.
_COARSE_SHARE = 0.02
# It pays if it saves this share of the features, and so many.
_SAVED_SHARE, _LEAST_SAVED = 0.2, 40


def balanced(form: StrongForm, mesh: Partition) -> Partition:
    """With no cell far wider than its neighbour, as waves need.

    Such a cell reflects the waves that it cannot hold, and so do its fewer modes, unnoticed.
    """
    wide: dict[Cell, dict[int, float]] = {}
    for below, above, column in contacts(form, [*leaves(mesh)]):
        if isinstance(column, int):
            pair = below, above
            widths = [cell.window.upper[column] - cell.window.lower[column] for cell in pair]
            if max(widths) > _MOST_RATIO * min(widths):
                wide.setdefault(pair[np.argmax(widths)], {})[column] = 0.5
    if not wide:
        return mesh
    return balanced(form, map_leaves(mesh, lambda cell: cut(form, cell, wide.get(cell, {}))))


def narrowed(snapshot: Snapshot, foldings: float) -> Snapshot:
    """With no room for higher degrees, if a disturbance may yet grow by many e-foldings.

    A wide cell spreads its error to where that is amplified. On a line, accuracy is cheap anyway.
    """
    space, limits = snapshot.space, snapshot.space.family.limits
    if foldings < AMPLIFYING or len(space.form.extent.axes) == 1:
        return snapshot
    limits = limits._replace(most=limits.first, most_alone=limits.first)
    return replace(snapshot, space=replace(space, family=replace(space.family, limits=limits)))


def finer(snapshot: Snapshot, excess: float, is_dissipative: bool) -> Partition | None:
    """For an error that is so many times too great; None if that is far from being so."""
    if excess <= (early := _EARLY[is_dissipative]):
        return None
    mesh = refined(snapshot, _AIM * early * snapshot.predicted / excess)
    # What a cell has promised is for the same solution, and the next one is later.
    mesh = map_leaves(mesh, lambda c: c if c.promised == np.inf else replace(c, promised=np.inf))
    mesh = mesh if is_dissipative else balanced(snapshot.form, mesh)
    return _holding(mesh, snapshot.space)


def _holding(mesh: Partition, old: FeatureSpace) -> Partition:
    """A finer mesh with degrees enough for all that the old one holds, at any node of a step."""

    def raised(cell: Cell) -> Cell:
        window = cell.window
        ((parent, _),) = locate(old.mesh, old.form.interior.nodes(MIDPOINTS, window).points[:1])
        shares = (window.upper - window.lower) / (parent.window.upper - parent.window.lower)
        degrees = old.family.limits.even(
            np.maximum(cell.degrees, parent.degrees * shares**_HOLDING)
        )
        return cell if degrees == cell.degrees else replace(cell, degrees=degrees)

    cells = set(leaves(old.mesh))
    return map_leaves(mesh, lambda cell: cell if cell in cells else raised(cell))


def coarser(
    snapshot: Snapshot, step: Step, allowed: float, walls: Collection[Wall], is_dissipative: bool
) -> Partition | None:
    """With some walls kept; None unless it saves enough."""
    states, count = snapshot.states, _features(snapshot.space.mesh)
    if count < 2 * _LEAST_SAVED:
        return None
    before, after = (
        (states.by_cell((own * ~states.is_lower) ** 2) / snapshot.sizes**2).max(axis=1)
        for own in (step.stack[0], step.states[-1])
    )
    # A front is coming where the last modes grow.
    is_free = after < 2 * before + (_COARSE_SHARE**2 * allowed) ** 2 * states.shares
    mesh = coarsened(snapshot, _COARSE_SHARE * allowed, is_free, walls)
    mesh = mesh if is_dissipative else balanced(snapshot.form, mesh)
    return mesh if count - _features(mesh) >= max(_SAVED_SHARE * count, _LEAST_SAVED) else None


def _features(mesh: Partition) -> int:
    return sum(feature_count(cell.degrees) for cell in leaves(mesh))
