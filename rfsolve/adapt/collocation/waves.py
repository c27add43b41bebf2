"""Modes that the symbol allows, and that the features may lack."""

from __future__ import annotations

from functools import partial

import numpy as np

from rfsolve.adapt.collocation.estimate import Fit
from rfsolve.arrays import Host
from rfsolve.discrete.collocation.partition import Cell, Partition, cut
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.geometry.partition import leaves, map_leaves
from rfsolve.problem.laws import Laws
from rfsolve.problem.symbol import RADIANS, FrozenSymbol

# The symbol is taken at about so many points of each cell.
_POINTS = 24


def _symbol(fit: Fit) -> FrozenSymbol | None:
    """That of a fit's linearisation at so many points of each cell."""
    form, system = fit.form, fit.system
    is_plain = form.is_swept and not (form.extent.has_time and form.extent.solid)
    if not is_plain or not (laws := Laws.of(form.problem)):
        return None
    counts = np.array([len(element.points) for element in system.elements])
    # An irrational stride does not stay on one line of a grid.
    shares = np.arange(1, _POINTS + 1) * (np.sqrt(5) - 1) / 2 % 1
    chosen = ((np.cumsum(counts) - counts)[:, None] + shares * counts[:, None]).astype(int).ravel()
    values = dict(zip(system.plan.jets, fit.step.jets[:, chosen], strict=True))
    jets = (jet for relation in laws.relations for jet in relation.jets)
    state = {jet: values[jet.payload] for jet in jets if jet.payload in values}
    return laws.frozen(system.points[chosen], state)


def resolving_waves(fit: Fit) -> Partition | None:
    """Finer cells, if some are too wide for a wave that may resonate in them."""
    form, cells = fit.form, [element.cell for element in fit.system.elements]
    if form.objective or not (symbol := _symbol(fit)):
        return None
    lengths = zip(form.extent.axes, form.window.upper - form.window.lower, strict=True)
    numbers = np.array([symbol.wavenumbers(*own) for own in lengths])
    wanted = dict(zip(cells, numbers.reshape(-1, len(cells), _POINTS).max(axis=2).T, strict=True))
    mesh = map_leaves(fit.space.mesh, lambda cell: holding(fit.space, wanted[cell], None, cell))
    return None if [*leaves(mesh)] == cells else mesh


def holding(space: FeatureSpace, wavenumbers: Host, degree: int | None, cell: Cell) -> Partition:
    """A cell in parts that hold some waves along each column, at a degree or else at their own."""
    radians = wavenumbers * (cell.window.upper - cell.window.lower)
    wide = np.flatnonzero(radians > RADIANS * np.array(degree or cell.degrees))
    if not len(wide):
        return cell
    parts = cut(space.form, cell, dict.fromkeys(wide.tolist(), 0.5))
    return map_leaves(parts, partial(holding, space, wavenumbers, degree))


def foldings(fit: Fit) -> float:
    """The most by which a steady mode may grow across the domain."""
    if not (symbol := _symbol(fit)):
        return 0.0
    lengths = zip(fit.form.extent.axes, fit.form.window.upper - fit.form.window.lower, strict=True)
    # The median, since 1/r on an axis is no drift.
    rates = (np.abs(symbol.exponents(a, own).real).max(axis=1) * own for a, own in lengths)
    return float(max(map(np.median, rates)))
