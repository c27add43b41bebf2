"""Where in some cells the error gathers, and the grading that this asks of the mesh."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.discrete.mesh import SHARP, SINGULAR, Features, Mesh
from rfsolve.discrete.space import Space
from rfsolve.ragged import ranks

# The centre of a cell's roughness, in its half widths, that shows a corner there, and a layer.
_TOWARDS_CORNER, _TOWARDS_WALL = 0.35, 0.7


def shape_of(space: Space, roughness: Host, marked: Host) -> tuple[Host, Host]:
    """For some cells, each axis's share of the gradient of their roughness, and its centre."""
    gradients = space.traces.gradients(roughness, space.degree)
    shares, centers = np.empty((2, len(marked), space.form.dimension))
    row_of = np.full(len(space.cells), -1)
    row_of[marked] = np.arange(len(marked))
    for every in space.sites:
        if (own := np.flatnonzero(row_of[every.cells] >= 0)).size:
            site = every.take(own)
            squares = (site.values(gradients[site.cells]) ** 2).sum(axis=1)
            squares *= np.ptp(site.points, axis=2, keepdims=True) ** 2 * site.weights[:, None]
            density = squares.sum(axis=1, keepdims=True) + UNDERFLOW
            centers[row_of[site.cells]] = (site.points * density).sum(axis=2) / density.sum(axis=2)
            shares[row_of[site.cells]] = squares.sum(axis=2)
    return shares, centers


def towards_corners(space: Space, marked: Host, centers: Host, reach: Host) -> tuple[Mesh, Host]:
    """Ask that cells at a corner shrink by a ``reach`` below 1; and say which cells have one."""
    mesh, boxes, features = space.cells.mesh, space.cells.boxes[marked], space.cells.mesh.features
    contacts = mesh.contacts[np.argsort(mesh.contacts[:, 0])]
    first, last = (np.searchsorted(contacts[:, 0], boxes, side) for side in ("left", "right"))
    rows, rank = ranks((last - first) * (reach < 1))
    own, boxes, cells = contacts[first[rows] + rank, 1], boxes[rows], marked[rows]
    lower, upper, strengths = features.lower[own], features.upper[own], features.strengths[own]
    pinned = lower == upper
    offsets = pinned * (np.array([lower, centers[rows]]) - space.basis.centers[cells])
    way, center = (space.basis.frames[cells] @ offsets[..., None])[..., 0]
    is_near = (way * center).sum(axis=1) > _TOWARDS_CORNER * (way**2).sum(axis=1)
    # An edge that only ends at a cell's wall is not the cell's.
    spans = np.minimum(upper, mesh.upper[boxes]) - np.maximum(lower, mesh.lower[boxes])
    chosen = (strengths == SINGULAR) | (strengths == SHARP) & is_near
    chosen &= (pinned | (spans > mesh.solid.slack)).all(axis=1)
    wanted = (pinned * mesh.widths[boxes]).max(axis=1) * reach[rows]
    narrower = features.widths.copy()
    np.minimum.at(narrower, own[chosen], np.where(pinned, wanted[:, None], np.inf)[chosen])
    is_cornered = np.bincount(rows[chosen], minlength=len(marked)) > 0
    return replace(mesh, features=features._replace(widths=narrower)), is_cornered


def towards_walls(
    space: Space, mesh: Mesh, marked: Host, centers: Host, is_rough: Host, reach: Host
) -> tuple[Mesh, Host]:
    """Ask for thinner cells at walls where roughness gathers; and say along which axes it does."""
    boxes, stretches = space.cells.boxes[marked], np.einsum("cii->ci", space.basis.frames[marked])
    offsets = stretches * (centers - space.basis.centers[marked])
    is_layer = (
        is_rough & (np.abs(offsets) > _TOWARDS_WALL) & (marked < space.cells.whole_count)[:, None]
    )
    if not (rows := np.flatnonzero(is_layer.any(axis=1))).size:
        return mesh, is_layer
    # The inset keeps the cells beside this one from touching it.
    lower, upper, inset = mesh.lower[boxes], mesh.upper[boxes], mesh.widths[boxes] / 1000
    walls = np.where(offsets < 0, lower, upper)
    starts, stops = (np.where(is_layer, walls, end)[rows] for end in (lower + inset, upper - inset))
    widths = np.where(is_layer, mesh.widths[boxes] * reach[:, None], np.inf)[rows]
    return mesh.with_features(Features.smooth(starts, stops, widths)), is_layer
