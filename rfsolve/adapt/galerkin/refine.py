"""From an estimate to the next mesh and degree.

A rough cell at a corner has the mesh graded towards that corner, and one with a layer towards its
wall. Others are halved along the axes in which they are rough.
"""

from __future__ import annotations

import numpy as np

from rfsolve.adapt.galerkin.estimate import Estimate
from rfsolve.adapt.galerkin.grading import Corners, Layers, shape_of
from rfsolve.adapt.galerkin.planning import UNRESOLVED, Planner, Sources
from rfsolve.discrete.galerkin.mesh import Mesh
from rfsolve.discrete.galerkin.meshing import GRADING, graded
from rfsolve.discrete.galerkin.space import Space

# An axis is cut if it has this much of the roughest one's share.
_ANISOTROPY = 0.2
# All cells of an even mesh are halved if this share are to be, so that they still share their work.
_NEARLY_ALL = 0.7
# Around a wave, boxes within so many of its own are cut if they are so many times as wide.
_AHEAD, _WIDER = 1.5, 1.7
# By the dimension, about the cells that a level of grading adds for each one at the corner.
_STRIPS = 0, 1, 2, 4


def refined(space: Space, found: Estimate, tol: float, most: int | None = None) -> tuple[Mesh, int]:
    """A mesh and a degree that should come nearer a tolerance; the same ones if there are none."""
    shares, centers = shape_of(space, found.roughness)
    # A lone cell's roughness always leans to some corner, and every step would pay for a false one.
    is_shapeless = most is not None and len(space.cells) == 1
    corners = Corners(space, centers, found.ratios, np.inf if is_shapeless else found.error)
    is_cut = ~(shares < _ANISOTROPY * shares.max(axis=1, keepdims=True)) & ~corners.held[:, None]
    layers = Layers(space, centers, is_cut & (found.ratios > UNRESOLVED)[:, None])
    is_layered, is_cut, count = layers.held.any(axis=1), is_cut & ~layers.held, len(space.cells)
    own = np.flatnonzero(~corners.held)
    sources = Sources.of(
        found,
        cells=np.append(own, corners.cells),
        numbers=np.append(own, count + corners.numbers),
        shares=np.append(np.ones(len(own)), corners.shares),
        strips=np.append(
            4 ** layers.held.sum(axis=1) // 2, _STRIPS[space.form.dimension] * corners.contacts
        ),
        axes=np.append(is_cut.sum(axis=1), 0 * corners.features),
        is_on_edge=np.append(corners.is_on_edge, np.zeros(len(corners.features), bool)),
    )
    degree, every = Planner(space, sources, found.error, tol, most).next_round()
    levels, reach = every[:count], GRADING**every
    mesh = corners.marked(space.cells.mesh, found.indicators, reach[count:])
    halvings = is_cut * np.where(is_layered, levels.clip(max=1), levels)[:, None]
    widths = mesh.widths[space.cells.boxes]
    is_even = np.allclose(widths, widths[0], atol=0)
    if (
        is_even
        and most is None
        and np.mean((levels > 0) & ~is_layered & ~corners.held) >= _NEARLY_ALL
    ):
        # What looks like a layer among so many rough cells is chance.
        halvings[...] = halvings.any(axis=0) * int(np.median(levels))
    else:
        mesh = layers.marked(mesh, reach[:count])
    return graded(mesh.halved(space.cells.boxes, halvings)), degree


def spread_out(old: Mesh, mesh: Mesh) -> Mesh:
    """A mesh that is as fine around its new boxes as within them, since a wave will go on."""
    boxes = mesh.leaves[mesh.leaves >= len(old.lower)]
    widths, reach = mesh.widths[boxes], _AHEAD * mesh.widths[boxes].min(axis=1, keepdims=True)
    lower, upper = mesh.lower[boxes] - reach, mesh.upper[boxes] + reach
    while True:
        leaves, count = mesh.leaves, len(mesh.lower)
        is_near = ((mesh.lower[leaves, None] < upper) & (lower < mesh.upper[leaves, None])).all(
            axis=2
        )
        near, own = np.nonzero(is_near)
        is_wide = mesh.widths[leaves[near]] > _WIDER * widths[own].max(axis=1, keepdims=True)
        if len((mesh := mesh.halved(leaves[near], is_wide.astype(int))).lower) == count:
            return mesh
