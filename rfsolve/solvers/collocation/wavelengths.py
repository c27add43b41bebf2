"""Cells that can show a short wave, which would otherwise be missed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rfsolve.arrays import Host
from rfsolve.budget import Budget
from rfsolve.discrete.collocation.partition import Cell, Partition, cut
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.geometry.partition import leaves, map_leaves
from rfsolve.models.sampling import feature_count

# Random features show a wave of so many radians for each degree, fewer than polynomials do.
_RADIANS = 1.2


def showing_waves(
    space: FeatureSpace, wavenumbers: Callable[[Host, Host], Host], budget: Budget
) -> FeatureSpace:
    """A space for the wavenumbers, by box and axis, of some boxes; the same one if that will do."""
    cells, limits = list(leaves(space.mesh)), space.family.limits
    lower, upper = np.swapaxes([(cell.window.lower, cell.window.upper) for cell in cells], 0, 1)
    needs = zip(cells, wavenumbers(lower, upper) * (upper - lower) / _RADIANS, strict=True)
    if not (short := {cell: need for cell, need in needs if (need > cell.degrees).any()}):
        return space

    def finer(cell: Cell) -> Partition:
        budget.require()
        if cell not in short:
            return cell
        degrees = limits.even(np.maximum(short[cell], cell.degrees))
        if max(degrees) <= limits.most and feature_count(degrees) <= limits.features:
            return replace(cell, degrees=degrees)
        return cut(space.form, cell, {int((short[cell] - cell.degrees).argmax()): 0.5})

    return showing_waves(space.on(map_leaves(space.mesh, finer)), wavenumbers, budget)
