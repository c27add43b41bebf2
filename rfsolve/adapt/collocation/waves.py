"""Modes that the symbol allows, and that the features may lack."""

from __future__ import annotations

from functools import partial

import numpy as np

from rfsolve.adapt.collocation.estimate import Fit
from rfsolve.adapt.collocation.grading import graded_to
from rfsolve.adapt.collocation.layers import towards_wall
from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.discrete.collocation.form import StrongForm
from rfsolve.discrete.collocation.partition import Cell, Partition
from rfsolve.geometry.partition import map_leaves
from rfsolve.problem.laws import Laws
from rfsolve.problem.narrow.narrows import Narrows
from rfsolve.problem.symbol import FrozenSymbol

# The symbol is taken at about so many points of each cell.
_POINTS = 24
# A wave must be held this well before its sensitivity leaps with the degree, if it resonates.
_RESIDUAL = 1e-4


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


def resolving_modes(fit: Fit) -> Partition | None:
    """Finer cells, if some are too wide for a wave that may resonate, or for a layer at a wall."""
    form, cells = fit.form, [element.cell for element in fit.system.elements]
    if not (symbol := _symbol(fit)):
        return None
    lengths, shape = _lengths(fit), (len(fit.form.extent.axes), len(cells), _POINTS)
    numbers = np.reshape([symbol.wavenumbers(*own) for own in lengths], shape)
    layers = [np.reshape([symbol.drifts(*own) for own in lengths], shape)]
    if len(lengths) == 1:
        # On a line, no count shows that each end's layer has a condition that holds it.
        rates = symbol.exponents(*lengths[0]).real
        layers = [rates.min(axis=1).reshape(shape), rates.max(axis=1).reshape(shape)]
    # The median, since 1/r on an axis is no layer.
    wanted = zip(numbers.max(axis=2).T, np.median(layers, axis=3).T, strict=True)
    parts = {cell: _finer(form, cell, *own) for cell, own in zip(cells, wanted, strict=True)}
    is_same = all(part is cell for cell, part in parts.items())
    return None if is_same else map_leaves(fit.space.mesh, parts.__getitem__)


def _finer(form: StrongForm, cell: Cell, wavenumbers: Host, layers: Host) -> Partition:
    degrees = np.array(cell.degrees)
    # What degree p leaves out of a wave of θ radians is about (eθ / 4p)^p.
    radians = 4 * degrees / np.e * _RESIDUAL ** (1 / degrees)
    box = cell.window.lower, cell.window.upper, radians / (wavenumbers + UNDERFLOW)
    mesh = graded_to(form, cell, Narrows(*np.array(box)[:, None]))
    for (column, _), rate in np.ndenumerate(layers):
        wall = (form.window.upper if rate > 0 else form.window.lower)[column]
        if rate and form.extent.axes[column] not in form.problem.periods:
            mesh = map_leaves(mesh, partial(_at_wall, form, column, float(rate), float(wall)))
    return mesh


def _at_wall(form: StrongForm, column: int, rate: float, wall: float, cell: Cell) -> Partition:
    is_there = wall in (cell.window.lower[column], cell.window.upper[column])
    return towards_wall(form, column, rate, cell) if is_there else cell


def may_resonate(fit: Fit) -> bool:
    """Whether the equations have a steady wave, of which a quarter fits in the domain."""
    if not (symbol := _symbol(fit)):
        return False
    return any(symbol.wavenumbers(axis, own).max() * own > np.pi / 2 for axis, own in _lengths(fit))


def _lengths(fit: Fit) -> list[tuple[int, float]]:
    window = fit.form.window
    return [*zip(fit.form.extent.axes, (window.upper - window.lower).tolist(), strict=True)]


def foldings(fit: Fit) -> float:
    """The most by which a steady mode may grow across the domain."""
    if not (symbol := _symbol(fit)):
        return 0.0
    # The median, since 1/r on an axis is no drift.
    rates = (np.abs(symbol.exponents(a, own).real).max(axis=1) * own for a, own in _lengths(fit))
    return float(max(map(np.median, rates)))
