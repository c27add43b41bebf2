"""A first mesh from what is known before solving: interfaces, sources and an earlier solution."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from rfsolve.adaptive.decay import chord_nodes, envelope
from rfsolve.adaptive.mesh import Cell, Mesh, cut, divide, narrowest, zoned
from rfsolve.adaptive.setup import Setup
from rfsolve.arrays import Host
from rfsolve.geometry.partition import Split, Wall, Window, is_above, map_leaves
from rfsolve.geometry.placement import MIDPOINTS, Sample

# The sources are resolved only to two digits, since they may be rougher than the solution.
_ACCURACY = 1e-2
_NODES, _LINES = 72, 12
# The degree that two digits may take, as a share of the most, and what is added for a first solve.
_SHARE, _EXTRA = 0.55, 4


def first_cell(setup: Setup, window: Window) -> Cell:
    """The lone cell that a solve starts from."""
    degrees = [setup.limits.first] * len(window.lower)
    if setup.extent.has_time and setup.limits.is_costly:
        degrees[0] -= 2
    return Cell(window, tuple(degrees))


def first_mesh(setup: Setup, cell: Cell) -> Mesh:
    """A cell, divided as far as the problem's statement shows to be needed."""
    return map_leaves(zoned(setup, cell), lambda part: _surveyed(setup, part))


def like_earlier(setup: Setup, mesh: Mesh, earlier: Mesh) -> Mesh:
    """A mesh with the cuts and degrees of an earlier one, which may be of another shape."""
    return map_leaves(mesh, partial(_replayed, setup, tree=earlier))


def _replayed(setup: Setup, cell: Cell, tree: Mesh) -> Mesh:
    window = cell.window

    def cuts(column: int, position: float) -> bool:
        margin = narrowest(setup, column) / 8
        return bool(window.lower[column] + margin < position < window.upper[column] - margin)

    while isinstance(tree, Split):
        if not isinstance(wall := tree.divider, Wall):
            inside = setup.interior.nodes(MIDPOINTS, window).points[:1]
            tree = tree.above if is_above(wall, inside).all() else tree.below
        elif cuts(*wall):
            return like_earlier(setup, divide(setup, cell, wall), tree)
        else:
            middle = (window.lower + window.upper)[wall.column] / 2
            tree = tree.above if wall.position < middle else tree.below
    # The earlier cell's empty halves were dropped.
    for column, ends in enumerate(zip(tree.window.lower, tree.window.upper, strict=True)):
        for end in filter(partial(cuts, column), ends):
            return like_earlier(setup, divide(setup, cell, Wall(column, end)), tree)
    return replace(tree, window=window, promised=np.inf)


def _surveyed(setup: Setup, cell: Cell, scale: Host | None = None) -> Mesh:
    """Cut a cell in space until its sources are resolved roughly; leave singular ones alone."""
    if not setup.limits.is_costly:
        return cell
    spectra = np.array([_spectra(setup, cell.window, c) for c in range(len(cell.degrees))])
    scale = spectra.max(axis=(0, 2)) if scale is None else scale
    needed = (spectra > _ACCURACY * scale[:, None]).sum(axis=2).max(axis=1, initial=0) - 1
    needed[needed > _NODES - 10] = 0
    needed[: setup.extent.has_time] = 0
    if (rough := np.flatnonzero(needed > _SHARE * setup.limits.most)).size:
        parts = cut(setup, cell, dict.fromkeys(rough.tolist(), 0.5))
        return map_leaves(parts, lambda part: _surveyed(setup, part, scale))
    wanted = np.where(needed > cell.degrees, needed + _EXTRA, cell.degrees)
    return Cell(cell.window, setup.limits.even(wanted))


def _spectra(setup: Setup, window: Window, column: int) -> Host:
    """The envelope of each interior equation's source along a column."""
    inside = setup.interior.nodes(setup.collocation([4] * len(window.lower)), window).points
    nodes = chord_nodes(setup, window, setup.rng.choice(inside, _LINES), column, _NODES)
    sample = Sample(nodes.reshape(-1, len(window.lower)), np.empty(0))
    sources = [
        relation.at(sample).linearise(np.zeros((len(relation.jets), 1)))[0]
        for relation in setup.relations
        if relation.region is setup.interior
    ]
    return np.reshape([envelope(np.nan_to_num(source), _NODES) for source in sources], (-1, _NODES))
