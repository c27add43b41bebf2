"""Finding where a spectrum starts, and cells on which its modes can show at all.

A mode that a mesh cannot resolve is simply absent from it, however well the others converge. But
the response to a source has the same scales as the modes near the shift, and can be refined.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from rfsolve.adapt.collocation.estimate import Fit
from rfsolve.adapt.collocation.rounds import Collocator, Method
from rfsolve.adapt.collocation.scaling import balanced
from rfsolve.adapt.collocation.start import zero_on
from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.budget import Budget
from rfsolve.discrete.collocation.partition import cut
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.discrete.collocation.system import CollocationSystem
from rfsolve.geometry.partition import leaves, map_leaves
from rfsolve.models.sampling import feature_count
from rfsolve.problem.pencil import FAR, Outline
from rfsolve.results.expansion import Functions
from rfsolve.solvers.collocation.spectra.finder import ModalFit, ModeFinder, factorised
from rfsolve.solvers.collocation.wavelengths import showing_waves

# A stray low mode is sought at depths that grow by this factor, down to so many spacings at least.
_DEEPER, _LEAST_DEPTH = 8.0, 100.0
# A corner of a box binds modes up to three times as deep as its faces do.
_CORNERED = 3.3
_ACCURACY, _PROBES = 1e-3, 6
# No common fraction, so that the shift is not the very value asked for.
_ASIDE = 1 / 71
# The first mesh has at least so many features for each mode that it is to hold.
_FEATURES_PER_MODE = 4


Source = Callable[[CollocationSystem, Host], Host]
"""A system's raw rows, given the mass in each."""


def _resolving(
    finder: ModeFinder, space: FeatureSpace, source: Source, accuracy: float = _ACCURACY
) -> FeatureSpace:
    """A space with cells that suit the response to a source."""

    def respond(
        system: CollocationSystem, start: Functions, tol: float, final: bool, earlier: Fit | None
    ) -> Fit:
        factors, mass = (
            factorised(system, earlier),
            system.coefficients_of(finder.masses).sum(axis=0),
        )
        step = factors.step_to(factors.weighted(source(system, mass)), {})
        sizes = system.norms(step.jets) + UNDERFLOW
        return replace(Fit.of(factors, step, step.jets), sizes=sizes, is_forced=True)

    method = Method(respond, most_retunings=0)
    return (
        Collocator(zero_on(space.form), accuracy, finder.context, method, 1.0).sketch(space).space
    )


def _lopsided(system: CollocationSystem, mass: Host) -> Host:
    """A source with no symmetry, so that modes of every parity respond."""
    window = system.form.window
    places = (system.points[system.row_points] - window.lower) / (window.upper - window.lower)
    return np.asarray(mass * (1 + places.sum(axis=1)))


def _in_wells(finder: ModeFinder, level: float, system: CollocationSystem, mass: Host) -> Host:
    """A smooth source that is about one in each well that dips from a level to the shift."""
    cubes = np.maximum((level - _potential(finder, system)) / (level - finder.shift), 0) ** 3
    wells = np.nan_to_num(cubes / (1 + cubes), nan=1.0)
    return np.asarray(mass * wells / (wells.max() or 1.0))


def _in_relations(numbers: list[int], system: CollocationSystem, mass: Host) -> Host:
    """A source in some relations, and in no two the same."""
    return np.asarray(
        np.isin(system.row_relations, numbers) * np.sqrt(np.pi + system.row_relations)
    )


def for_waves(finder: ModeFinder, space: FeatureSpace, center: float, reach: float) -> FeatureSpace:
    """A space that shows any wave with a value so near a number; the same one if it does."""
    if not (bands := finder.pencil.dispersion):
        return space
    return showing_waves(space, partial(bands.wavenumbers, center, reach), finder.context.budget)


def shift_search(finder: ModeFinder, space: FeatureSpace, start: Functions) -> FeatureSpace:
    """A first space, with its shift beside the value asked for, or below the lowest."""
    form, near = space.form, finder.near
    outline = finder.pencil.outline(form.stated, form.window)
    if len(form.fields) > 1:
        # The fields' units depend on the size of the values, which the equations now have.
        space = finder.moved(space, abs(outline.bottom if near is None else near) + outline.slowest)
        space = balanced(CollocationSystem(space, finder.context), start)
    # By Weyl's law, about so many modes lie below a value.
    rise = 0.0 if near is None else max(near - outline.bottom, 0.0) / outline.spacing
    below = rise ** (len(form.window.lower) / max(1, *form.orders.values()))
    modes = max(finder.block / len(finder.weighed), below)
    space = _roomy(space, _FEATURES_PER_MODE * modes, finder.context.budget)
    layers = finder.pencil.thin_layers(form.stated, form.window)
    bulk = outline
    for bottom in dict.fromkeys(layers.values()):
        numbers = [number for number, own in layers.items() if own == bottom]
        space = finder.moved(space, bottom - (bulk.bottom - bottom) / 3)
        space = _resolving(finder, space, partial(_in_relations, numbers))
        if near is None:
            # The coefficients tell only that modes may be bound.
            space = finder.moved(space, bulk.bottom - _CORNERED * (bulk.bottom - bottom))
            if (lowest := finder.nearest(space, _PROBES).real) < outline.bottom:
                outline = outline._replace(bottom=lowest - _ASIDE * (bulk.bottom - lowest))
    if near is None:
        space = for_waves(finder, space, bulk.bottom, bulk.spacing)
        space = _below_the_lowest(finder, space, outline)
    else:
        space = finder.moved(space, near + _ASIDE * outline.slowest)
        space = _resolving(finder, space, _lopsided, 10 * _ACCURACY)
    return _in_every_well(finder, space, start, outline.slowest)


def _below_the_lowest(finder: ModeFinder, space: FeatureSpace, outline: Outline) -> FeatureSpace:
    depth = spacing = outline.spacing
    space = finder.moved(space, home := outline.bottom - spacing / 3)
    floor = float(_potential(finder, CollocationSystem(space, finder.context)).min())
    form = space.form
    # What numbers such as integrals add to the values, no coefficient shows.
    numbers = [i for i, r in enumerate(form.relations) if r.is_interior and not r.residual.axes]
    numbers += range(len(form.relations), len(form.relations) + len(form.totals))
    if numbers:
        space = _resolving(finder, space, partial(_in_relations, numbers))
    while home - depth > min(floor, home - (FAR if numbers else _LEAST_DEPTH) * spacing):
        depth *= _DEEPER
        space = finder.moved(space, home - depth)
        if floor < home - spacing:
            space = _resolving(finder, space, partial(_in_wells, finder, home))
        lowest = finder.nearest(space, _PROBES)
        if abs(lowest - finder.shift) < depth:
            depth = max(spacing, (home - lowest.real) / 10)
            home = lowest.real - depth
            space = finder.descended(space, home)
    return finder.moved(space, home)


def _in_every_well(
    finder: ModeFinder, space: FeatureSpace, start: Functions, slowest: float
) -> FeatureSpace:
    """Cells for each well that dips below the wanted values, though no known mode enters it."""
    potential = _potential(finder, CollocationSystem(space, finder.context))
    potential = potential[np.isfinite(potential)]
    if not len(potential) or np.ptp(potential) < _LEAST_DEPTH * slowest:
        return space
    fit = Collocator(start, 10 * _ACCURACY, finder.context, finder.method).sketch(space)
    assert isinstance(fit, ModalFit) and fit.modes is not None
    values, home, space = fit.modes.values[: fit.modes.wanted].real, finder.shift, fit.space
    level = (
        values.max() if finder.near is None else finder.near + np.abs(values - finder.near).max()
    )
    depth = level - _potential(finder, fit.system).min()
    # A shallower well is too wide to hide.
    while depth > _LEAST_DEPTH * slowest:
        space = finder.moved(space, level - (1 + _ASIDE) * depth)
        space, depth = _resolving(finder, space, partial(_in_wells, finder, level)), depth / _DEEPER
    return finder.moved(space, home)


def _roomy(space: FeatureSpace, features: float, budget: Budget) -> FeatureSpace:
    mesh, halves = space.mesh, dict.fromkeys(range(len(space.form.extent.axes)), 0.5)
    while sum(feature_count(cell.degrees) for cell in leaves(mesh)) < features:
        budget.require(100 * features)
        mesh = map_leaves(mesh, lambda cell: cut(space.form, cell, halves))
    return space.on(mesh)


def _potential(finder: ModeFinder, system: CollocationSystem) -> Host:
    """The least ratio of a value's two coefficients in each row, where it has both."""
    values = slice(len(system.form.symbols))
    stiffness, mass = (
        system.coefficients_of(r)[values] for r in (system.form.relations, finder.masses)
    )
    return np.asarray(finder.shift + np.where(mass > 0, stiffness / mass, np.inf).min(axis=0))
