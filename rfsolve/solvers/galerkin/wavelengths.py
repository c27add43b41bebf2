"""Cells that are too wide for a mode that may lie in them, which would then be missed."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.discrete.galerkin.kernel import Site
from rfsolve.discrete.galerkin.mesh import Features
from rfsolve.discrete.galerkin.meshing import graded
from rfsolve.discrete.galerkin.space import Space
from rfsolve.problem.symbol import RADIANS


def hiding_places(
    space: Space, wavenumbers: Host, layers: Iterable[tuple[Site, Host]] = ()
) -> Features | None:
    """Given a mode's wavenumbers by cell and axis, or zero, and its decay from some faces.

    Where a mode oscillates in only some cells, their neighbours must not be suddenly larger.
    """
    mesh, is_open, reach = space.cells.mesh, wavenumbers.any(axis=1), RADIANS * space.degree
    boxes = space.cells.boxes[is_open]
    widths = np.minimum(
        reach / (wavenumbers[is_open] + UNDERFLOW),
        mesh.widths[boxes] * (np.inf if is_open.all() else space.degree),
    )
    features = Features.smooth(mesh.lower[boxes], mesh.upper[boxes], widths)
    for site, rates in layers:
        assert site.normals is not None
        widths = reach / (rates[:, None] * np.abs(site.normals).max(axis=2) + UNDERFLOW)
        is_wide = (mesh.widths[space.cells.boxes[site.cells]] > widths).any(axis=1)
        # A slanted face crosses its box, and only the boxes along it are to be cut.
        is_wall = (np.ptp(site.points, axis=2) == 0).any(axis=1)
        walls, others = site.points[is_wide & is_wall], site.points[is_wide & ~is_wall]
        points = others.mT.reshape(-1, others.shape[1])
        features = features.joined(
            Features.smooth(walls.min(axis=2), walls.max(axis=2), widths[is_wide & is_wall])
        ).joined(
            Features.smooth(points, points, widths[is_wide & ~is_wall].repeat(others.shape[2], 0))
        )
    is_enough = not len(features.lower) or len(graded(mesh.with_features(features)).lower) == len(
        mesh.lower
    )
    return None if is_enough else features
