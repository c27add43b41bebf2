"""Finding where a spectrum starts, and cells on which its modes can show at all.

A mode that a mesh cannot resolve is simply absent from it, however well the others converge. But
the response to a source has the same scales as the modes near the shift, and can be refined.
"""

from __future__ import annotations

import numpy as np

from rfsolve.adaptive.adapt import Adapter
from rfsolve.adaptive.mesh import Mesh, cut
from rfsolve.adaptive.newton import Fit
from rfsolve.adaptive.setup import Setup
from rfsolve.adaptive.spectral import ModeFinder
from rfsolve.adaptive.system import System
from rfsolve.arrays import Host
from rfsolve.geometry.partition import leaves, map_leaves
from rfsolve.models.sampling import feature_count
from rfsolve.results.expansion import Functions

# A stray low mode is sought at depths that grow by this factor, down to so many spacings at least.
_DEEPER, _LEAST_DEPTH = 8.0, 100.0
_ACCURACY, _PROBES = 1e-3, 6
# No common fraction, so that the shift is not the very value asked for.
_ASIDE = 1 / 71
# The first mesh has at least so many features for each mode that it is to hold.
_FEATURES_PER_MODE = 4


class _Responder(Adapter):
    """Solves for a source in the wells that dip below a level, or else for a lopsided one."""

    def __init__(self, finder: ModeFinder, level: float, is_everywhere: bool) -> None:
        super().__init__()
        self._finder, self._level, self._is_everywhere = finder, level, is_everywhere
        self.trust = 1.0

    def converge(self, system: System, start: Functions, tol: float, final: bool = False) -> Fit:
        finder, window = self._finder, system.slab.window
        mass, deepest = finder.factorise(system), abs(self._level - finder.shift)
        wells = np.clip(self._level - _potential(finder, system), 0, deepest)
        places = (system.points[system.row_points] - window.lower) / (window.upper - window.lower)
        ramp = 1 + places.sum(axis=1)
        source = (wells / (wells.max() or 1.0)) ** 2 + self._is_everywhere * ramp
        step = system.step_to(system.weighted(mass.sum(axis=0) * source), {})
        fit = Fit(system, step, step.jets)
        fit.sizes = system.norms(step.jets) + 1e-300
        return fit

    def retune(self, fit: Fit, tol: float) -> bool:
        return False


def sound(finder: ModeFinder, mesh: Mesh, start: Functions) -> Mesh:
    """Place the shift beside the value asked for, or below the lowest; return a first mesh."""
    slab = finder.slab
    outline = finder.pencil.outline(slab.setup.relations, slab.window)
    bottom, spacing = outline.bottom, outline.spacing
    # By Weyl's law, about so many modes lie below a value.
    rise, order = max((finder.near or 0.0) - bottom, 0.0) / spacing, max(slab.setup.orders.values())
    below = 0.0 if finder.near is None else rise ** (len(slab.window.lower) / max(order, 1))
    modes = max(finder.block / len(finder.weighed), below)
    mesh = _roomy(slab.setup, mesh, _FEATURES_PER_MODE * modes)
    if finder.near is not None:
        finder.move(finder.near + _ASIDE * spacing)
        responder = _Responder(finder, finder.near, is_everywhere=True)
        return responder.sketch(System(slab, mesh), start, 10 * _ACCURACY).system.mesh
    finder.move(home := bottom - spacing / 3)
    floor, depth = float(_potential(finder, System(slab, mesh)).min()), spacing
    while home - depth > min(floor, home - _LEAST_DEPTH * spacing):
        depth *= _DEEPER
        finder.move(home - depth)
        if floor < home - spacing:
            responder = _Responder(finder, home, is_everywhere=False)
            mesh = responder.sketch(System(slab, mesh), start, _ACCURACY).system.mesh
        lowest = finder.nearest(System(slab, mesh), _PROBES)
        if abs(lowest - finder.shift) < depth:
            finder.descend(home := lowest.real - max(spacing, (home - lowest.real) / 10))
            depth = spacing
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
