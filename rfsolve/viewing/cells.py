"""The outlines of a solution's cells, over a picture of it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rfsolve.arrays import Host
from rfsolve.geometry.domains import Domain
from rfsolve.geometry.partition import Window
from rfsolve.viewing.simplices import Simplices, free_columns, interfaces, meeting, on_surface

_LOOK = {"color": "0.75", "linewidth": 0.6}
# Points on each side of a cell, of which those outside the domain are left out.
_SIDE_POINTS = 100


def outline_cells(
    axes: Any, domain: Domain, windows: Sequence[Window], view: Window, mesh: Simplices
) -> None:
    """Draw the walls and the surfaces that part the cells in a slice."""
    free, windows = free_columns(view), meeting(windows, view)
    if not windows:
        return
    seams = _seams(domain, windows, mesh)
    if len(free) == 1:
        ends = [np.clip([w.lower, w.upper], view.lower, view.upper) for w in windows]
        ends = [both[window.on_sides(both)] for both, window in zip(ends, windows, strict=True)]
        positions = np.unique(np.vstack([*ends, *seams])[:, free[0]])
        axes.vlines(positions, 0, 1, transform=axes.get_xaxis_transform(), zorder=1, **_LOOK)
        return
    walls = np.concatenate([_walls(window, view) for window in windows])
    walls[~domain.extent.contains(walls)] = np.nan
    lifted = np.pad(seams, [(0, 0), (0, 1), (0, 0)], constant_values=np.nan)
    axes.plot(*np.vstack([walls, *lifted])[:, free].T, **_LOOK)


def _walls(window: Window, view: Window) -> Host:
    """Points around a cell's rectangle, NaN beyond its surfaces and where the pen lifts."""
    free = free_columns(view)
    (left, bottom), (right, top) = window.lower[free], window.upper[free]
    corners = np.array([(left, bottom), (right, bottom), (right, top), (left, top), (left, bottom)])
    points = np.tile(view.lower, (4 * _SIDE_POINTS + 1, 1))
    points[:-1, free] = np.linspace(corners[:-1], corners[1:], _SIDE_POINTS, axis=1).reshape(-1, 2)
    points[~window.on_sides(points)] = points[-1] = np.nan
    return points


def _seams(domain: Domain, windows: Sequence[Window], mesh: Simplices) -> Host:
    """The faces of simplices that lie on a cell's surface, as faces by corners by columns."""
    found = [mesh.corners[:0, 1:]]
    for surface in interfaces(windows):
        on_it = np.flatnonzero(on_surface(domain.extent, surface, mesh.points))
        boxes = [Window(w.lower, w.upper) for w in windows if surface in dict(w.sides)]
        on_it = on_it[np.any([box.holds(mesh.points[on_it]) for box in boxes], axis=0)]
        for omitted in range(mesh.corners.shape[1]):
            faces = np.delete(mesh.corners, omitted, axis=1)
            found.append(faces[np.isin(faces, on_it).all(axis=1)])
    return np.asarray(mesh.points[np.concatenate(found)])
