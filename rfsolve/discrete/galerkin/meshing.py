"""Meshes that follow a form's geometry: its planes, its curved surfaces and its small features."""

from __future__ import annotations

import itertools
from dataclasses import replace

import numpy as np

from rfsolve.arrays import EPSILON, Host
from rfsolve.budget import Stuck
from rfsolve.discrete.galerkin.cells import Cells
from rfsolve.discrete.galerkin.form import Form
from rfsolve.discrete.galerkin.mesh import SHARP, Features, Mesh
from rfsolve.discrete.galerkin.singularities import are_singular
from rfsolve.geometry.arrangement import CROWDED, MOST_CUTTERS, SIDE_BITS, Arrangement, parts_of
from rfsolve.geometry.branches import is_quadric
from rfsolve.geometry.corners import Places, corners, poles_and_necks
from rfsolve.geometry.covering import Covering
from rfsolve.geometry.solids import Solid
from rfsolve.geometry.surfaces import LevelSet, Plane, Surface, Surfaces, coincide
from rfsolve.geometry.switches import switch_surfaces
from rfsolve.problem.narrow.search import narrow_data
from rfsolve.problem.narrow.terms import conserved
from rfsolve.problem.rows import describe_point
from rfsolve.ragged import heaviest
from rfsolve.symbolic.nodes import TIME

GRADING = 0.25
"""The ratio of geometric grading."""
# A cell at a corner is at most so many times as wide as the corner is far from all else. A
# larger one, and its estimate, would miss a neck, a small hole or a small electrode.
_CORNER_REACH = 16.0
# A curved face whose normal has a greater variance than this may have the two sides of a slot.
_FOLDED = 0.48
# Past this degree, Arnoldi's recurrence breaks down in a cell bent by so many times its thickness.
_STABLE_DEGREE, _MOST_SAG = 8, 300.0
# The share of the tolerance for the defect of a box's quadrature, times its relative size.
_QUADRATURE_SHARE = 0.03
# A poor rule gets between so many times the nodes, which costs less than more cells do.
_OVERSAMPLING, _MOST_OVERSAMPLING = 1.45, 2.2
# Mending the rules may take so many passes, and multiply the boxes by so much.
_MOST_PASSES, _MOST_GROWTH = 30, 8
# Parting the surfaces may take so many boxes for each, as the apex of an octagonal pyramid does.
_MOST_BOXES = 300
# Gauss nodes a panel beyond the degree, by the dimension: one makes a linear form exact, and the
# rest are for its data.
_SPARE_NODES = 0, 8, 2, 2


def first_mesh(form: Form) -> Mesh | None:
    """The coarsest mesh that overlooks nothing in the statement; None if too many faces meet."""
    solid, periods = form.problem.domain.extent.solid, form.problem.periods
    assert solid is not None
    every = [*_faces(form, solid), *_switches(form, solid)]
    surfaces = Surfaces((part for surface in every for part in parts_of(surface)), solid.gap)
    arrangement = Arrangement(surfaces, solid.dimension, solid.gap, periods)
    sharp, smooth = corners(arrangement, solid), poles_and_necks(arrangement, solid)
    features = Features(*_widths(sharp), SHARP + are_singular(form, *sharp))
    features = features.joined(Features.smooth(*_widths(smooth))).joined(_narrow(form, every))
    box = np.array([solid.lower, solid.upper])
    for axis, ends in periods.items():
        box[:, axis] = ends
    mesh = Mesh.around(solid, arrangement, features, *box)
    for axis in periods:
        # No cell may be its own neighbour.
        mesh = mesh.split_near(mesh.leaves, np.full(len(mesh.leaves), axis), 0.5)
    return (parted := _uncrowded(_along_walls(mesh))) and graded(parted)


def _faces(form: Form, solid: Solid) -> list[Surface]:
    """The solid's, less walls that would only cut a sliver off a level set, as under a bump."""
    domain, faces = form.problem.domain, list(solid.surfaces)
    if not any(isinstance(s, LevelSet) and not is_quadric(s.level) for s in faces):
        return faces
    idle = Covering(solid, domain.boundary.patches, [domain.extent.box]).idle_walls()
    return [s for s in faces if not any(coincide(s, wall, solid.gap) for wall in idle)]


def _switches(form: Form, solid: Solid) -> list[Surface]:
    """The surfaces on which data jump or kink, less curved ones that only select whole faces.

    A condition on ``r < R + ε`` would else give a hole a skin of cells as thin as ε.
    """
    every, domain = switch_surfaces(form.graphs, solid.lower, solid.upper), form.problem.domain
    if not (curved := [s for s in every if not isinstance(s, Plane) and s not in solid.surfaces]):
        return every
    inner = Surfaces(switch_surfaces(form.inner_graphs, solid.lower, solid.upper), solid.gap)
    if not (outer := [s for s in curved if s not in inner]):
        return every
    covering = Covering(solid, domain.boundary.cut_at(form.graphs).patches, [domain.extent.box])
    parting = covering.parting(outer)
    return [s for s in every if s not in outer or s in parting]


def _widths(places: Places) -> tuple[Host, Host, Host]:
    lower, upper, sizes = places
    return lower, upper, np.where(lower == upper, _CORNER_REACH * sizes[:, None], np.inf)


def _narrow(form: Form, surfaces: list[Surface]) -> Features:
    """Those of the data, of level sets, and of resistances, which peak where diffusion fails."""
    problem, axes = form.problem, range(TIME, form.dimension)
    graphs = conserved([*problem.relations, *problem.totals], axes)
    inner = [*form.initial, *(1 / own for own in form.diffusivities if own.axes - {TIME})]
    inner += (surface.level for surface in surfaces if isinstance(surface, LevelSet))
    graphs += ((problem.domain.interior, graph) for graph in inner)
    return Features.smooth(*narrow_data(graphs, problem.domain.extent.box))


def _along_walls(mesh: Mesh) -> Mesh:
    """Make a wall of each plane across an axis, the most central first."""
    arrangement = mesh.arrangement
    while len(pairs := mesh.cuts[arrangement.is_wall[mesh.cuts[:, 1]]]):
        boxes, numbers = pairs.T
        axes = arrangement.varies[numbers].argmax(axis=1)
        positions = (arrangement.lower + arrangement.upper)[numbers, axes] / 2
        room = np.minimum(positions - mesh.lower[boxes, axes], mesh.upper[boxes, axes] - positions)
        best = heaviest(np.unique(boxes, return_inverse=True)[1], room)
        mesh = mesh.split(boxes[best], axes[best], positions[best])
    return mesh


def _uncrowded(mesh: Mesh) -> Mesh | None:
    most = len(mesh.leaves) + _MOST_BOXES * mesh.arrangement.count
    while len(mesh.leaves) <= most:
        counts = (mesh.cutters[:-1] >= 0).sum(axis=1)
        boxes = np.flatnonzero((counts > MOST_CUTTERS) & (_relative_sizes(mesh) > CROWDED))
        if not len(boxes):
            return mesh if counts.max() <= SIDE_BITS else None
        mesh = _bisected(mesh, boxes)
    return None


def _relative_sizes(mesh: Mesh) -> Host:
    """Those of each box along the axes in which its surfaces vary."""
    return np.asarray((_varying_widths(mesh) / mesh.widths[0].max()).max(axis=1))


def _varying_widths(mesh: Mesh) -> Host:
    cutters = mesh.cutters[:-1]
    varies = (mesh.arrangement.varies[cutters] & (cutters >= 0)[..., None]).any(axis=1)
    return np.asarray(varies * mesh.widths)


def _bisected(mesh: Mesh, boxes: Host) -> Mesh:
    return mesh.split_near(boxes, _varying_widths(mesh)[boxes].argmax(axis=1), 0.5)


def graded(mesh: Mesh) -> Mesh:
    """Cut geometrically towards each feature, until the boxes at and near it are narrow enough."""
    while True:
        boxes, features = mesh.nearby.T
        limits = np.maximum(mesh.features.widths[features], mesh.allowances(mesh.nearby)[:, None])
        excess = mesh.widths[boxes] / limits
        excess *= mesh.can_split(boxes[:, None], np.arange(excess.shape[1]))
        worst = np.zeros_like(mesh.widths)
        np.maximum.at(worst, boxes, excess)
        wide = np.flatnonzero(worst.max(axis=1) > 1 + 1e-6)
        if not len(wide):
            return mesh
        axes = worst.argmax(axis=1)
        along = np.arange(len(boxes)), axes[boxes]
        middles = (mesh.features.lower + mesh.features.upper)[features] / 2
        places = ((middles - mesh.lower[boxes]) / mesh.widths[boxes])[along]
        is_wanted = excess[along] > 1 + 1e-6
        is_low, is_high = (
            np.bincount(boxes, is_wanted & is_far, len(worst)) == 0
            for is_far in (places > GRADING / 2, places < 1 - GRADING / 2)
        )
        # Half is enough for a box that is at most twice too wide.
        steps = (0.5 - GRADING) * (worst.max(axis=1) > 2 + 1e-6)
        mesh = mesh.split_near(wide, axes[wide], (0.5 + steps * (1.0 * is_high - is_low))[wide])


def integrable(mesh: Mesh, form: Form, degree: int, tol: float) -> Cells:
    """The cells of a mesh, with more nodes or halved boxes until their rules can be trusted."""
    count = degree + _SPARE_NODES[form.dimension]
    most = _MOST_GROWTH * len(mesh.leaves) + _MOST_BOXES * mesh.arrangement.count
    for passes in itertools.count(1):
        cells = Cells(mesh, count, form.problem.periods)
        if not mesh.arrangement.is_curved[mesh.cuts[:, 1]].any():
            break
        defects = np.nan_to_num(cells.defects(), nan=1.0)
        if (better := _better(cells, defects, degree, _QUADRATURE_SHARE * tol)) is None:
            break
        if passes == _MOST_PASSES or len(better.leaves) > most:
            _require_closed(cells, defects, form, tol)
            break
        mesh = better
    return cells


def _require_closed(cells: Cells, defects: Host, form: Form, tol: float) -> None:
    """Raise if the cells' faces do not enclose their volumes, since no estimate would show it."""
    mesh = cells.mesh
    errors = defects * _relative_sizes(mesh)
    if errors.max() > tol:
        middle = (mesh.lower + mesh.upper)[errors.argmax()] / 2
        extent = replace(form.problem.domain.extent, span=None)
        raise Stuck(
            f"the boundary or an interface cannot be traced near {describe_point(extent, middle)}: "
            "a surface there is singular, or nearly coincides with another. Round off a cusp, "
            "state a shared surface once, or loosen tol"
        )


def _better(cells: Cells, defects: Host, degree: int, allowed: float) -> Mesh | None:
    """The mesh to try next, if a face is folded, a cell is too bent or a rule is poor."""
    mesh, (spreads, apexes, sags) = cells.mesh, cells.bends()
    sizes, widths = _relative_sizes(mesh), _varying_widths(mesh)
    is_divisible, is_folded = sizes > CROWDED / 100, spreads.sum(axis=1) > _FOLDED
    is_folded |= (sags > _MOST_SAG) & (degree > _STABLE_DEGREE)
    folded = np.flatnonzero(is_divisible & is_folded)
    poor = np.flatnonzero(is_divisible & ~is_folded & (defects * sizes > allowed))
    if not len(folded) + len(poor):
        return None
    # A rule's digits grow in proportion to its nodes.
    wanted, reached = np.log(np.clip([allowed / sizes[poor], defects[poor]], EPSILON, 0.5))
    counts, nodes = cells.curved_counts, mesh.least_nodes.copy()
    nodes[poor] = np.maximum(wanted / reached, _OVERSAMPLING) * counts[poor]
    poor = poor[nodes[poor] > _MOST_OVERSAMPLING * counts.min()]
    # A cut where the normal is its mean parts the places where the surface is no graph.
    axes, nodes[poor] = widths[poor].argmax(axis=1), 0
    fractions = ((apexes - mesh.lower) / mesh.widths)[poor, axes].clip(GRADING, 1 - GRADING)
    mesh = replace(mesh, least_nodes=nodes).split_near(poor, axes, fractions, SHARP)
    widest = widths[folded].max(axis=1, keepdims=True)
    is_cut = (spreads[folded] > _FOLDED / 2) & (widths[folded] > widest / 2)
    is_cut[np.arange(len(folded)), widths[folded].argmax(axis=1)] |= ~is_cut.any(axis=1)
    return mesh.halved(folded, is_cut)


def like(mesh: Mesh, earlier: Mesh) -> Mesh:
    """A mesh with the walls of an earlier one too, which may be of another shape."""
    boxes, others = mesh.leaves, np.zeros(len(mesh.leaves), int)
    while (is_split := earlier.children[others] >= 0).any():
        boxes, others = boxes[is_split], others[is_split]
        below, axes = earlier.children[others], earlier.axes[others]
        positions = earlier.upper[below, axes]
        places = (positions - mesh.lower[boxes, axes]) / mesh.widths[boxes, axes]
        cuts = (np.abs(places - 0.5) < 0.499) & mesh.can_split(boxes, axes)
        halves = len(mesh.lower) + np.arange(2 * cuts.sum())
        mesh = mesh.split(boxes[cuts], axes[cuts], positions[cuts])
        boxes = np.append(boxes[~cuts], halves)
        others = np.append((below + (places < 0.5))[~cuts], below[cuts, None] + np.arange(2))
    return mesh
