"""From an estimate to the next mesh and degree.

A rough cell at a corner has the mesh graded towards that corner, and one with a layer towards its
wall. Smooth cells are halved, or if they are most of the mesh, all get a higher degree.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from scipy.special import comb

from rfsolve.adapt.estimate import Estimate
from rfsolve.arrays import Host
from rfsolve.discrete.kernel import Site
from rfsolve.discrete.mesh import SHARP, SINGULAR, Features, Mesh
from rfsolve.discrete.meshing import GRADING, graded
from rfsolve.discrete.space import Space
from rfsolve.discrete.traces import DEGREE_STEP
from rfsolve.models.polynomials import MOST_DEGREES
from rfsolve.ragged import ranks

# The next round aims at this fraction of the tolerance.
_AIM = 0.8
# The least share of the squared error that a round leaves alone, and the most.
_LEFT = 0.02, 0.5
# A cell whose error falls by less than this in two degrees is rough.
_ROUGH = 0.25
# One whose error falls below this is smooth, even at a corner.
_SMOOTH = 0.12
# The centre of a cell's roughness, in its half widths, that shows a corner there, and a layer.
_TOWARDS_CORNER, _TOWARDS_WALL = 0.35, 0.7
# A level of grading is taken to divide a cell's indicator by this, and a round adds so many at most.
_GAIN, _MOST_LEVELS = 5.0, (0, 4, 4, 2)
# An axis is cut if it has this much of the roughest one's share.
_ANISOTROPY = 0.2
# Degrees rise if this share of all cells are marked and smooth.
_WIDESPREAD = 0.3
# All cells are halved if this share are to be.
_NEARLY_ALL = 0.7
# With a ratio above this, cells show no rate of convergence to go by.
_UNRESOLVED = 0.45
# The most that the degree rises in a round, by the dimension, unless cells are smooth.
_CAUTIOUS_STEPS = 0, 8, 4, 3
# Two more degrees multiply the error by this times the ratio; halving divides it by this a degree.
_FALL, _HALVING = 0.8, 1.8
# A cell costs this power of its unknowns, plus some that stand for the work that is not algebra.
_COST, _OVERHEAD = 2.5, 30.0
# Past this degree, by the dimension, bases on cut cells cost more than halving those does.
_MOST_CUT_DEGREES = 0, 0, 14, 8


def first_degree(dimension: int, tol: float) -> int:
    """About the cheapest for a part with corners."""
    digits = -math.log10(tol)
    return int(np.clip(round(digits + (0, 6, 2, 0.5)[dimension]), 4, (0, 16, 12, 8)[dimension]))


def refined(space: Space, found: Estimate, tol: float) -> tuple[Mesh, int]:
    """A mesh and a degree that should come nearer a tolerance; the same ones if there are none."""
    cells, d, aim = space.cells, space.form.dimension, _AIM * tol
    order = np.argsort(found.indicators)
    left = float(np.clip(aim / 2 / found.error, *_LEFT)) * found.error
    marked = order[min(np.searchsorted(found.accumulated(order), left), len(order) - 1) :]
    allowed = max(left, aim / 2) / len(marked)
    levels = np.round(np.log(found.indicators[marked] / allowed) / np.log(_GAIN))
    reach = GRADING ** np.clip(levels, 1, _MOST_LEVELS[d])
    shares, centers = _shape_of(space, found.roughness, marked)
    is_cut = shares >= _ANISOTROPY * shares.max(axis=1, keepdims=True)
    is_rough = found.ratios[marked] >= _ROUGH
    mesh, is_cornered = _towards_corners(
        space, marked, centers, np.where(found.ratios[marked] >= _SMOOTH, reach, np.nan)
    )
    is_cut &= ~is_cornered[:, None]
    mesh, is_layer = _towards_walls(space, mesh, marked, centers, is_cut & is_rough[:, None], reach)
    is_plain = ~is_cornered & ~is_layer.any(axis=1)
    is_cut &= ~is_layer
    plain, degree, boxes = marked[is_plain], space.degree, cells.boxes[marked]
    if len(plain) >= _WIDESPREAD * len(cells):
        # No further than where the singular cells' error will be left.
        goal = max(aim, found.indicators[marked[~is_plain]].sum() / _GAIN ** _MOST_LEVELS[d])
        degree, is_halved = _cheapest(space, found, plain, goal)
        is_cut &= is_halved | ~is_plain[:, None]
        if is_halved and len(plain) >= _NEARLY_ALL * len(cells):
            # The cells of an even mesh share their work.
            boxes, is_cut = cells.boxes, is_cut.any(axis=0)
    return graded(_halved(mesh, boxes, is_cut)), degree


def _cheapest(space: Space, found: Estimate, plain: Host, goal: float) -> tuple[int, bool]:
    """The degree, and whether to halve some cells, that brings their error down at least cost."""
    cells, d, degree = space.cells, space.form.dimension, space.degree
    ratio = np.average(found.ratios[plain], weights=found.indicators[plain] + 1e-300)
    if not ratio < _UNRESOLVED:
        return degree, True
    most = (MOST_DEGREES if cells.whole_count == len(cells) else _MOST_CUT_DEGREES)[d]
    if ratio >= _SMOOTH:
        most = min(most, degree + _CAUTIOUS_STEPS[d])
    # Cells that are left alone need the degree that they have.
    least = min(degree, first_degree(d, goal)) if len(plain) >= _NEARLY_ALL * len(cells) else degree
    degrees, halvings = np.meshgrid(np.arange(least, max(most, degree) + 1), np.arange(4))
    falls = (_FALL * ratio + 1e-300) ** ((degrees - degree) / DEGREE_STEP) / _HALVING ** (
        halvings * degrees
    )
    sizes = comb(degrees + d, d) + 2 * d * comb(degrees + d - 2, d - 1)
    costs = (len(cells) + len(plain) * (2.0 ** (d * halvings) - 1)) * (
        sizes * space.form.traced + _OVERHEAD
    ) ** _COST
    misses = np.maximum(found.accumulated(plain)[-1] * falls / goal, 1.0)
    best = np.argmin(costs * misses**d + np.where((halvings == 0) & (degrees <= degree), np.inf, 0))
    return int(
        degrees.flat[best] if halvings.flat[best] < 2 else max(degrees.flat[best], degree)
    ), bool(halvings.flat[best])


def _halved(mesh: Mesh, boxes: Host, is_cut: Host) -> Mesh:
    wanted = np.zeros(mesh.widths.shape, bool)
    np.logical_or.at(wanted, boxes, is_cut)
    for axis in range(wanted.shape[1]):
        own = mesh.leaves[wanted[mesh.leaves, axis] & mesh.can_split(mesh.leaves, np.array(axis))]
        if len(own):
            mesh = mesh.split_near(own, np.full(len(own), axis), 0.5)
            wanted = np.vstack([wanted, wanted[own].repeat(2, axis=0)])
    return mesh


def _towards_walls(
    space: Space, mesh: Mesh, marked: Host, centers: Host, is_rough: Host, reach: Host
) -> tuple[Mesh, Host]:
    """Ask for thinner cells at the walls where roughness gathers; and say along which axes it does."""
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


def _shape_of(space: Space, roughness: Host, marked: Host) -> tuple[Host, Host]:
    """For some cells, each axis's share of the gradient of their roughness, and its centre."""
    gradients = space.traces.gradients(roughness, space.degree)
    shares, centers = np.empty((2, len(marked), space.form.dimension))
    row_of = np.full(len(space.cells), -1)
    row_of[marked] = np.arange(len(marked))
    for site in space.sites:
        if not (own := np.flatnonzero(row_of[site.cells] >= 0)).size:
            continue
        cells, points, weights, table = (
            a[own] if len(a) == len(site.cells) else a for a in site[:4]
        )
        squares = (Site(cells, points, weights, table).values(gradients[cells]) ** 2).sum(axis=1)
        squares *= np.ptp(points, axis=2, keepdims=True) ** 2 * weights[:, None]
        density = squares.sum(axis=1, keepdims=True) + 1e-300
        centers[row_of[cells]] = (points * density).sum(axis=2) / density.sum(axis=2)
        shares[row_of[cells]] = squares.sum(axis=2)
    return shares, centers


def _towards_corners(space: Space, marked: Host, centers: Host, reach: Host) -> tuple[Mesh, Host]:
    """Ask for narrower cells at the corners where roughness gathers; and say which cells have one."""
    mesh = space.cells.mesh
    features, boxes = mesh.features, space.cells.boxes[marked]
    contacts = mesh.contacts[np.argsort(mesh.contacts[:, 0])]
    first, last = (np.searchsorted(contacts[:, 0], boxes, side) for side in ("left", "right"))
    rows, rank = ranks((last - first) * ~np.isnan(reach))
    own = contacts[first[rows] + rank, 1]
    pinned, middles = features.lower[own] == features.upper[own], space.basis.centers[marked[rows]]
    frames, widths = space.basis.frames[marked[rows]], mesh.widths[boxes[rows]]
    way, center = (
        (frames @ (pinned * (p - middles))[..., None])[..., 0]
        for p in (features.lower[own], centers[rows])
    )
    scores = (way * center).sum(axis=1) / (way**2).sum(axis=1)
    # An edge that only ends at a cell's wall is not the cell's.
    spans = np.minimum(features.upper[own], mesh.upper[boxes[rows]]) - np.maximum(
        features.lower[own], mesh.lower[boxes[rows]]
    )
    strengths = features.strengths[own]
    chosen = (strengths == SINGULAR) | (strengths == SHARP) & (scores > _TOWARDS_CORNER)
    chosen &= (pinned | (spans > mesh.solid.slack)).all(axis=1)
    narrower = features.widths.copy()
    wanted = np.where(pinned, ((pinned * widths).max(axis=1) * reach[rows])[:, None], np.inf)
    np.minimum.at(narrower, own[chosen], wanted[chosen])
    is_done = np.bincount(rows[chosen], minlength=len(marked)) > 0
    return replace(mesh, features=features._replace(widths=narrower)), is_done
