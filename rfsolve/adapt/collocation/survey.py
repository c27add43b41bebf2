"""A first mesh from what is known before solving: interfaces, sources and an earlier solution."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from rfsolve.adapt.collocation.audit import graded_to_data
from rfsolve.adapt.collocation.decay import chord_nodes, envelope
from rfsolve.arrays import Host
from rfsolve.context import Context
from rfsolve.discrete.collocation.family import family_for
from rfsolve.discrete.collocation.form import StrongForm, strong_form
from rfsolve.discrete.collocation.partition import Cell, Partition, cut, divide, narrowest, zoned
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.geometry.partition import Split, Wall, Window, is_above, map_leaves
from rfsolve.geometry.placement import MIDPOINTS, Sample
from rfsolve.problem.closure import require_enough_conditions
from rfsolve.problem.problem import Problem
from rfsolve.results.solution import Solution

# The sources are resolved only to two digits, since they may be rougher than the solution.
_ACCURACY = 1e-2
_NODES, _LINES = 72, 12
# The degree that two digits may take, as a share of the most, and what is added for a first solve.
_SHARE, _EXTRA = 0.55, 4


def first_space(problem: Problem, activation: str | None, context: Context) -> FeatureSpace:
    """The lone cell that a solve starts from."""
    require_enough_conditions(problem)
    form = strong_form(problem)
    # Sines measured as fast as the others or faster, on smooth and on sharp problems.
    family = family_for(form, activation or "sin", context.tol, context.backend, context.rng)
    degrees = [family.limits.first] * len(form.window.lower)
    if form.extent.has_time and family.limits.is_costly:
        degrees[0] -= 2
    return FeatureSpace(form, family, Cell(form.window, tuple(degrees)), np.ones(len(form.symbols)))


def surveyed(space: FeatureSpace, context: Context) -> Partition:
    """A space's cells, divided as far as the problem's statement shows to be needed."""
    zones = map_leaves(space.mesh, partial(zoned, space.form, budget=context.budget))
    return map_leaves(zones, partial(_for_sources, space, context.rng))


def first_mesh(space: FeatureSpace, guess: Solution | None, context: Context) -> Partition:
    """The same, and then as a guess's were, and towards the bumps in the data."""
    mesh = surveyed(space, context)
    if earlier := lent_mesh(space.form, guess):
        mesh = like_earlier(space.form, mesh, earlier)
    return graded_to_data(space.form, mesh)


def lent_mesh(form: StrongForm, guess: Solution | None) -> Partition | None:
    """The cells of an earlier solution by least squares, if it has the same axes."""
    is_alike = guess is not None and guess.domain.extent.axes == form.extent.axes
    plan = getattr(guess.functions, "plan", None) if guess and is_alike else None
    return plan if isinstance(plan, Cell | Split) else None


def like_earlier(form: StrongForm, mesh: Partition, earlier: Partition) -> Partition:
    """A mesh with the cuts and degrees of an earlier one, which may be of another shape."""
    return map_leaves(mesh, partial(_replayed, form, tree=earlier))


def _replayed(form: StrongForm, cell: Cell, tree: Partition) -> Partition:
    window = cell.window

    def cuts(column: int, position: float) -> bool:
        margin = narrowest(form, column) / 8
        return bool(window.lower[column] + margin < position < window.upper[column] - margin)

    while isinstance(tree, Split):
        if not isinstance(wall := tree.divider, Wall):
            inside = form.interior.nodes(MIDPOINTS, window).points[:1]
            tree = tree.above if is_above(wall, inside).all() else tree.below
        elif cuts(*wall):
            return like_earlier(form, divide(form, cell, wall), tree)
        else:
            middle = (window.lower + window.upper)[wall.column] / 2
            tree = tree.above if wall.position < middle else tree.below
    # The earlier cell's empty halves were dropped.
    for column, ends in enumerate(zip(tree.window.lower, tree.window.upper, strict=True)):
        for end in filter(partial(cuts, column), ends):
            return like_earlier(form, divide(form, cell, Wall(column, end)), tree)
    return replace(tree, window=window, promised=np.inf)


def _for_sources(
    space: FeatureSpace, rng: np.random.Generator, cell: Cell, scale: Host | None = None
) -> Partition:
    """Cut a cell in space until its sources are resolved roughly; leave singular ones alone."""
    form, limits = space.form, space.family.limits
    if not limits.is_costly:
        return cell
    spectra = np.array([_spectra(space, rng, cell.window, c) for c in range(len(cell.degrees))])
    scale = spectra.max(axis=(0, 2)) if scale is None else scale
    needed = (spectra > _ACCURACY * scale[:, None]).sum(axis=2).max(axis=1, initial=0) - 1
    needed[needed > _NODES - 10] = 0
    needed[: form.extent.has_time] = 0
    if (rough := np.flatnonzero(needed > _SHARE * limits.most)).size:
        parts = cut(form, cell, dict.fromkeys(rough.tolist(), 0.5))
        return map_leaves(parts, lambda part: _for_sources(space, rng, part, scale))
    wanted = np.where(needed > cell.degrees, needed + _EXTRA, cell.degrees)
    return Cell(cell.window, limits.even(wanted))


def _spectra(space: FeatureSpace, rng: np.random.Generator, window: Window, column: int) -> Host:
    """The envelope of each interior equation's source along a column."""
    form = space.form
    inside = form.interior.nodes(space.family.nodes([4] * len(window.lower)), window).points
    nodes = chord_nodes(form, window, rng.choice(inside, _LINES), column, _NODES)
    sample = Sample(nodes.reshape(-1, len(window.lower)), np.empty(0))
    sources = [
        relation.at(sample).linearise(np.zeros((len(relation.jets), 1)))[0]
        for relation in form.stated
        if relation.region is form.interior
    ]
    return np.reshape([envelope(np.nan_to_num(source), _NODES) for source in sources], (-1, _NODES))
