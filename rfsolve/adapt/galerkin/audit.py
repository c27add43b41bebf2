"""Looking between the nodes for what the first mesh could not know to be narrow."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.discrete.galerkin.bases import padded_rules
from rfsolve.discrete.galerkin.functions import Stored
from rfsolve.discrete.galerkin.kernel import Site
from rfsolve.discrete.galerkin.mesh import Features
from rfsolve.discrete.galerkin.meshing import graded
from rfsolve.discrete.galerkin.space import Space
from rfsolve.discrete.galerkin.system import System
from rfsolve.errors import ProblemError
from rfsolve.geometry.cubature import Nodes
from rfsolve.geometry.regions import Region
from rfsolve.problem.narrow.narrows import Narrows
from rfsolve.problem.narrow.opaque import NOISE, SURPRISE, dense_sample, functions_in
from rfsolve.problem.narrow.search import Lookout
from rfsolve.problem.narrow.terms import conserved
from rfsolve.problem.rows import describe_point
from rfsolve.ragged import chunks, heaviest
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import Node
from rfsolve.symbolic.program import Program, stack

# A sample is missed if it is outside the range at the nodes by so many times that range.
_BEYOND = 2.0


def missed_by(system: System, rng: np.random.Generator) -> Features | None:
    """Where an ``rf.function`` at many random points is far from its fit to a cell's nodes."""
    mesh, found = system.space.cells.mesh, []
    for graph, region, sites in _opaque(system):
        points, owners = _scattered(system.space, region, rng)
        surprises = _surprises(
            system, Program([graph]), Nodes(owners, points, np.ones(len(owners))), sites
        )
        worst = heaviest(np.unique(owners, return_inverse=True)[1], surprises)
        for point, cell in zip(
            *(a[worst[surprises[worst] > SURPRISE]] for a in (points, owners)), strict=True
        ):
            found.append((point, mesh.widths[system.space.cells.boxes[cell]] / 8))
    if not found:
        return None
    points, widths = map(np.array, zip(*found, strict=True))
    return Features.smooth(points - widths / 100, points + widths / 100, widths)


def missed_of_state(space: Space, state: Host, tol: float) -> Features | None:
    """What is narrow in the unknowns, where a state passes through it within a cell."""
    problem, mesh = space.form.problem, space.cells.mesh
    relations = [*problem.relations, *problem.totals] * (not space.form.is_linear)
    axes = problem.domain.extent.axes
    if not (lookout := Lookout(conserved(relations, axes))):
        return None
    functions = Stored(space).expansion(state)
    if not (found := lookout.missed(functions.windows(), functions.jets, tol)):
        return None
    features = Features.smooth(*found)
    return features if len(graded(mesh.with_features(features)).lower) > len(mesh.lower) else None


def missed_in_time(
    system: System, program: Program, points: Host, values: Host, noise: float, is_interior: bool
) -> Narrows | None:
    """Where samples of data at many times are far from what their cells' nodes see then."""
    space, mesh = system.space, system.space.cells.mesh
    owners = space.cells.locate(system.form.problem.domain.extent.inward(points[:, 1:]))
    gaps = np.full(len(points), np.inf)
    for site in space.sites if is_interior else [rim.site for rim in space.rims]:
        rows, samples = np.nonzero(site.cells[:, None] == owners)
        for part in chunks(len(rows), site.points.shape[2]):
            own, places = samples[part], dict(enumerate(site.points[rows[part]].swapaxes(0, 1)))
            (seen,) = program({**places, nodes.TIME: points[own, :1]})
            low, high = seen.min(axis=1), seen.max(axis=1)
            outside = np.maximum(low - values[own], values[own] - high)
            np.minimum.at(gaps, own, outside - _BEYOND * (high - low) - SURPRISE * noise)
    if not (missed := np.flatnonzero(np.isfinite(gaps) & (gaps > 0))).size:
        return None
    worst = missed[heaviest(np.unique(owners[missed], return_inverse=True)[1], gaps[missed])]
    widths = mesh.widths[space.cells.boxes[owners[worst]]] / 4
    return Narrows(points[worst, 1:] - widths / 100, points[worst, 1:] + widths / 100, widths)


def _scattered(space: Space, region: Region, rng: np.random.Generator) -> tuple[Host, Host]:
    """Many random points and their cells, in the order of those."""
    points = dense_sample(region, rng).points
    owners = space.cells.locate(region.extent.inward(points))
    index = np.flatnonzero(owners >= 0)[np.argsort(owners[owners >= 0])]
    return points[index], owners[index]


def between_nodes(system: System, rng: np.random.Generator) -> Site | None:
    """Many random points inside, one to a row, if the laws have an ``rf.function``."""
    if not functions_in(system.form.interior.outputs):
        return None
    points, owners = _scattered(system.space, system.form.problem.domain.interior, rng)
    return Site(owners, points[..., None], np.ones((1, 1)), np.empty(0))


def _opaque(system: System) -> Iterator[tuple[Node, Region, list[Site]]]:
    form, space = system.form, system.space
    places = [([*form.interior.outputs, *form.initial], form.problem.domain.interior, space.sites)]
    for number, condition in enumerate(form.conditions):
        sites = [part.rim.site for part in system.boundaries if number in part.active]
        places.append(([condition.residual], condition.region, sites))
    places += (
        (k.outputs, r, [part.site for part in own])
        for (k, r), own in zip(form.sums, system.sums, strict=True)
    )
    for graphs, region, sites in places:
        for node in functions_in(graphs):
            if not node.traits & nodes.NORMAL and nodes.TIME not in node.axes:
                yield node, region, sites


def _surprises(system: System, program: Program, audit: Nodes, sites: list[Site]) -> Host:
    """Each point's least distance from a fit in its cell, over that fit's greatest at its nodes."""

    def values_at(points: Host) -> Host:
        flat = points.swapaxes(1, 2).reshape(-1, points.shape[1])
        return np.asarray(
            stack(program(system.form.coordinates(flat)), len(flat)).reshape(len(points), 1, -1)
        )

    if not np.isfinite(given := values_at(audit.points[..., None])[:, 0, 0]).all():
        place = describe_point(
            system.form.problem.domain.extent, audit.points[np.isfinite(given).argmin()]
        )
        raise ProblemError(
            f"the data of {program.outputs[0].op.__name__} are NaN or infinite at {place}"
        )
    least, noise = np.full(len(given), np.inf), NOISE * np.abs(given).max(initial=0.0) + UNDERFLOW
    for site in sites:
        values = values_at(site.points)
        fits = values @ np.linalg.pinv(site.table, rcond=1e-10)
        usual = np.abs(values - fits @ site.table).max(axis=(1, 2)) + noise
        rows = np.flatnonzero(np.isin(site.cells, audit.rows))
        for rules in padded_rules(audit, np.unique(site.cells[rows]), system.space.modes):
            own = rows[np.isin(site.cells[rows], rules.members)]
            places = np.searchsorted(rules.members, site.cells[own])
            table = system.space.basis.at(site.cells[own], rules.points[places])
            gaps = (
                np.abs(given[rules.places[places]] - (fits[own] @ table)[:, 0]) / usual[own, None]
            )
            np.minimum.at(least, rules.places[places], gaps)
    return np.where(np.isfinite(least), least, 0.0)
