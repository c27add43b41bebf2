"""Where in each cell the error gathers, and the grading that this asks of the mesh."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rfsolve.adapt.galerkin.planning import algebraic_ratio
from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.discrete.galerkin.mesh import SHARP, SINGULAR, Features, Mesh
from rfsolve.discrete.galerkin.space import Space
from rfsolve.ragged import ranks

# The centre of a cell's roughness, in its half widths, that shows a corner there, and a layer.
_TOWARDS_CORNER, _TOWARDS_WALL = 0.35, 0.7
# In an answer with a greater error, that centre lies towards a corner only by chance.
_SHAPELESS = 0.3
# A corner that only its roughness shows makes errors fall no faster than this power of the degree.
_MILDEST = 9.0
# A cell with a ratio ρ below this is smooth, even at a singular corner.
_SMOOTH = 0.12
# A corner's share of a cell's error grows at this rate as that centre leans towards it.
_FOCUS = 3.0


def shape_of(space: Space, roughness: Host) -> tuple[Host, Host]:
    """For each cell, each axis's share of the gradient of its roughness, and the centre of that."""
    gradients = space.traces.gradients(roughness)
    shares, centers = np.empty((2, len(space.cells), space.form.dimension))
    for site in space.sites:
        squares = (site.values(gradients[site.cells]) ** 2).sum(axis=1)
        squares *= np.ptp(site.points, axis=2, keepdims=True) ** 2 * site.weights[:, None]
        density = squares.sum(axis=1, keepdims=True) + UNDERFLOW
        centers[site.cells] = (site.points * density).sum(axis=2) / density.sum(axis=2)
        shares[site.cells] = squares.sum(axis=2)
    return shares, centers


class Corners:
    """The corners and edges at which the roughness of some cells gathers."""

    def __init__(self, space: Space, centers: Host, ratios: Host, error: float) -> None:
        mesh, boxes, features = space.cells.mesh, space.cells.boxes, space.cells.mesh.features
        contacts = mesh.contacts[np.argsort(mesh.contacts[:, 0])]
        first, last = (np.searchsorted(contacts[:, 0], boxes, side) for side in ("left", "right"))
        cells, rank = ranks(last - first)
        own, boxes = contacts[first[cells] + rank, 1], boxes[cells]
        lower, upper, strengths = features.lower[own], features.upper[own], features.strengths[own]
        pinned = lower == upper
        offsets = pinned * (np.array([lower, centers[cells]]) - space.basis.centers[cells])
        way, center = (space.basis.frames[cells] @ offsets[..., None])[..., 0]
        leanings = (way * center).sum(axis=1) / ((way**2).sum(axis=1) + UNDERFLOW)
        # An edge that only ends at a cell's wall is not the cell's.
        spans = np.minimum(upper, mesh.upper[boxes]) - np.maximum(lower, mesh.lower[boxes])
        is_own = (pinned | (spans > mesh.solid.slack)).all(axis=1)
        is_shown = (strengths == SHARP) & (leanings > _TOWARDS_CORNER) & (error < _SHAPELESS)
        is_shown &= ratios[cells] >= algebraic_ratio(space.degree) ** _MILDEST
        chosen = (strengths == SINGULAR) | is_shown
        chosen &= is_own & (ratios[cells] >= _SMOOTH)
        is_edge = is_own & (strengths >= SHARP) & ~pinned.all(axis=1)
        self.is_on_edge = np.bincount(cells, is_edge, len(centers)) > 0
        """Which cells lie along an edge, whether or not their roughness gathers there."""
        self.features, self.numbers = np.unique(own[chosen], return_inverse=True)
        self.cells, weights = cells[chosen], np.exp(_FOCUS * leanings[chosen].clip(-1, 1))
        self.shares = weights / np.bincount(self.cells, weights)[self.cells]
        """For each pair of a cell and the number of a corner, the share of that cell's error."""
        self.contacts = np.bincount(own, is_own, len(features.lower))[self.features]
        """How many cells each corner has."""
        self.held = np.bincount(self.cells, minlength=len(centers)) > 0
        """Which cells have one."""
        self._widths = (pinned * mesh.widths[boxes]).max(axis=1)[chosen]

    def marked(self, mesh: Mesh, indicators: Host, reach: Host) -> Mesh:
        """Ask that the cells with most error at each corner shrink by its ``reach``, if below 1."""
        weights = indicators[self.cells] * self.shares + UNDERFLOW
        logs = np.bincount(self.numbers, weights * np.log(self._widths))
        wanted = np.where(
            reach < 1, reach * np.exp(logs / np.bincount(self.numbers, weights)), np.inf
        )
        own, narrower = self.features, mesh.features.widths.copy()
        pinned = mesh.features.lower[own] == mesh.features.upper[own]
        narrower[own] = np.minimum(narrower[own], np.where(pinned, wanted[:, None], np.inf))
        return replace(mesh, features=mesh.features._replace(widths=narrower))


class Layers:
    """The walls at which the roughness of whole cells gathers, across some of their axes."""

    def __init__(self, space: Space, centers: Host, is_rough: Host) -> None:
        offsets = np.einsum("cii->ci", space.basis.frames) * (centers - space.basis.centers)
        self.held = is_rough & (np.abs(offsets) > _TOWARDS_WALL)
        """For each cell and axis, whether it has one."""
        self.held[space.cells.whole_count :] = False
        self._boxes, self._is_low = space.cells.boxes, offsets < 0

    def marked(self, mesh: Mesh, reach: Host) -> Mesh:
        """Ask that each cell shrink towards its layers by a ``reach``, where that is below 1."""
        if not (rows := np.flatnonzero(self.held.any(axis=1) & (reach < 1))).size:
            return mesh
        boxes, held = self._boxes[rows], self.held[rows]
        # The inset keeps the cells beside this one from touching it.
        lower, upper, inset = mesh.lower[boxes], mesh.upper[boxes], mesh.widths[boxes] / 1000
        walls = np.where(self._is_low[rows], lower, upper)
        starts, stops = (np.where(held, walls, end) for end in (lower + inset, upper - inset))
        widths = np.where(held, mesh.widths[boxes] * reach[rows, None], np.inf)
        return mesh.with_features(Features.smooth(starts, stops, widths))
