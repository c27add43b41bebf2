"""Finding where a spectrum starts, and cells on which its modes can show at all.

A mode that a mesh cannot resolve is simply absent from it, however well the others converge. But
the response to a source has the same scales as the modes near the shift, and can be refined.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from rfsolve.adaptive.adapt import Adapter
from rfsolve.adaptive.mesh import Mesh, cut
from rfsolve.adaptive.newton import Fit
from rfsolve.adaptive.setup import Setup
from rfsolve.adaptive.spectra.finder import ModalFit, ModeFinder
from rfsolve.adaptive.system import System
from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.geometry.partition import leaves, map_leaves
from rfsolve.models.sampling import feature_count
from rfsolve.problem.pencil import Outline
from rfsolve.results.expansion import Functions

# A stray low mode is sought at depths that grow by this factor, down to so many spacings at least.
_DEEPER, _LEAST_DEPTH = 8.0, 100.0
_ACCURACY, _PROBES = 1e-3, 6
# No common fraction, so that the shift is not the very value asked for.
_ASIDE = 1 / 71
# The first mesh has at least so many features for each mode that it is to hold.
_FEATURES_PER_MODE = 4


class _Responder(Adapter):
    """Solves at the finder's shift for a source, which is given by the raw rows of a system."""

    def __init__(self, finder: ModeFinder, source: Callable[[System, Host], Host]) -> None:
        """The source is a function of a system and of its mass in each row."""
        super().__init__()
        self._finder, self._source, self.trust = finder, source, 1.0

    def converge(self, system: System, start: Functions, tol: float, final: bool = False) -> Fit:
        mass = self._finder.factorise(system).sum(axis=0)
        step = system.step_to(system.weighted(self._source(system, mass)), {})
        fit = Fit(system, step, step.jets)
        fit.sizes = system.norms(step.jets) + UNDERFLOW
        return fit

    def retune(self, fit: Fit, tol: float) -> bool:
        return False

    def resolved(self, mesh: Mesh, start: Functions, accuracy: float = _ACCURACY) -> Mesh:
        """A mesh that suits the response."""
        return self.sketch(System(self._finder.slab, mesh), start, accuracy).system.mesh


def _lopsided(system: System, mass: Host) -> Host:
    """A source with no symmetry, so that modes of every parity respond."""
    window = system.slab.window
    places = (system.points[system.row_points] - window.lower) / (window.upper - window.lower)
    return np.asarray(mass * (1 + places.sum(axis=1)))


def _in_wells(finder: ModeFinder, level: float) -> _Responder:
    """Its source is smooth, and about one in each well that dips from a level to the shift."""

    def source(system: System, mass: Host) -> Host:
        cubes = np.maximum((level - _potential(finder, system)) / (level - finder.shift), 0) ** 3
        wells = np.nan_to_num(cubes / (1 + cubes), nan=1.0)
        return np.asarray(mass * wells / (wells.max() or 1.0))

    return _Responder(finder, source)


def _in_condition(finder: ModeFinder, number: int) -> _Responder:
    return _Responder(finder, lambda system, _: 1.0 * (system.row_relations == number))


def sound(finder: ModeFinder, mesh: Mesh, start: Functions) -> Mesh:
    """Place the shift beside the value asked for, or below the lowest; return a first mesh."""
    slab, near = finder.slab, finder.near
    outline = finder.pencil.outline(slab.setup.relations, slab.window)
    # By Weyl's law, about so many modes lie below a value.
    rise = 0.0 if near is None else max(near - outline.bottom, 0.0) / outline.spacing
    below = rise ** (len(slab.window.lower) / max(1, *slab.setup.orders.values()))
    modes = max(finder.block / len(finder.weighed), below)
    mesh = _roomy(slab.setup, mesh, _FEATURES_PER_MODE * modes)
    for number, layer in finder.pencil.thin_layers(slab.setup.relations, slab.window).items():
        finder.move(layer.bottom - layer.spacing / 3)
        mesh = _in_condition(finder, number).resolved(mesh, start)
        outline = min(outline, layer)
    if near is None:
        mesh = _below_the_lowest(finder, mesh, start, outline)
    else:
        finder.move(near + _ASIDE * outline.slowest)
        mesh = _Responder(finder, _lopsided).resolved(mesh, start, 10 * _ACCURACY)
    return _in_every_well(finder, mesh, start, outline.slowest)


def _below_the_lowest(finder: ModeFinder, mesh: Mesh, start: Functions, outline: Outline) -> Mesh:
    slab, depth, spacing = finder.slab, outline.spacing, outline.spacing
    finder.move(home := outline.bottom - spacing / 3)
    floor = float(_potential(finder, System(slab, mesh)).min())
    while home - depth > min(floor, home - _LEAST_DEPTH * spacing):
        depth *= _DEEPER
        finder.move(home - depth)
        if floor < home - spacing:
            mesh = _in_wells(finder, home).resolved(mesh, start)
        lowest = finder.nearest(System(slab, mesh), _PROBES)
        if abs(lowest - finder.shift) < depth:
            finder.descend(home := lowest.real - max(spacing, (home - lowest.real) / 10))
            depth = spacing
    finder.move(home)
    return mesh


def _in_every_well(finder: ModeFinder, mesh: Mesh, start: Functions, slowest: float) -> Mesh:
    """Cells for each well that dips below the wanted values, though no known mode enters it."""
    potential = _potential(finder, system := System(finder.slab, mesh))
    potential = potential[np.isfinite(potential)]
    if not len(potential) or np.ptp(potential) < _LEAST_DEPTH * slowest:
        return mesh
    fit = finder.sketch(system, start, 10 * _ACCURACY)
    assert isinstance(fit, ModalFit) and fit.modes is not None
    values, home, mesh = fit.modes.values[: fit.modes.wanted].real, finder.shift, fit.system.mesh
    level = (
        values.max() if finder.near is None else finder.near + np.abs(values - finder.near).max()
    )
    depth = level - _potential(finder, fit.system).min()
    # A shallower well is too wide to hide.
    while depth > _LEAST_DEPTH * slowest:
        finder.move(level - (1 + _ASIDE) * depth)
        mesh, depth = _in_wells(finder, level).resolved(mesh, start), depth / _DEEPER
    finder.move(home)
    return mesh


def _roomy(setup: Setup, mesh: Mesh, features: float) -> Mesh:
    halves = dict.fromkeys(range(len(setup.extent.axes)), 0.5)
    while sum(feature_count(cell.degrees) for cell in leaves(mesh)) < features:
        setup.budget.require(100 * features)
        mesh = map_leaves(mesh, lambda cell: cut(setup, cell, halves))
    return mesh


def _potential(finder: ModeFinder, system: System) -> Host:
    """The least ratio of a value's two factors in each row, where it has both."""
    values = slice(len(system.setup.symbols))
    stiffness, mass = (system.factors_of(r)[values] for r in (system.slab.relations, finder.masses))
    return np.asarray(finder.shift + np.where(mass > 0, stiffness / mass, np.inf).min(axis=0))
