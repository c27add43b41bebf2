"""A picture of a domain, and of where each of a problem's conditions holds."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rfsolve.errors import ProblemError
from rfsolve.geometry.domains import Domain
from rfsolve.geometry.placement import Collocation
from rfsolve.geometry.regions import Region
from rfsolve.problem.items import On
from rfsolve.problem.problem import Problem
from rfsolve.symbolic.nodes import TIME
from rfsolve.viewing import figures
from rfsolve.viewing.simplices import tessellate

# By the dimension of the picture: dots along an axis. In a plane they merge into lines.
_DOTS = {1: 1, 2: 400, 3: 18}
_FILL = "0.88"


def plot_problem(problem: Problem, ax: Any) -> Any:
    """The domain, with each condition, periodic pair of faces and set of observations on it."""
    domain = problem.domain
    regions = [
        (", ".join(map(str, item.equations)), domain.region(item.region))
        for item in problem.items
        if isinstance(item, On)
    ]
    # Drawn later, the periodic faces cover a condition on the boundary, which omits them.
    for axis, ends in problem.periods.items():
        name = domain.extent.frame.labels[axis]
        first, last = (domain.face(**{name: end}) for end in ends)
        regions.append((f"periodic in {name}", first | last))
    regions += {str(m.region): m.region for m in problem.measurements}.items()
    return plot_regions(domain, regions, ax)


def plot_regions(domain: Domain, regions: Sequence[tuple[str, Region]], ax: Any) -> Any:
    """The domain in grey, and each region in a colour. Time is an axis unless space has two."""
    extent = domain.extent
    hides_time = extent.has_time and len(extent.axes) > 2
    columns = list(range(hides_time, len(extent.axes)))
    if len(columns) > 3:
        raise ProblemError(f"{domain} has too many dimensions to draw; a solution plots slices")
    axes = _background(domain, columns, ax)
    counts = dict.fromkeys(extent.axes, _DOTS[len(columns)]) | ({TIME: 1} if hides_time else {})
    handles = []
    for _, region in regions:
        # What fills the picture, as an initial condition may, is only listed.
        filling = "interior" if hides_time else None
        patches = [patch for patch in region.patches if patch.kind != filling]
        points = Region(extent, patches, "").nodes(Collocation(counts, 0.0)).points[:, columns]
        positions = points.T if len(columns) > 1 else (points[:, 0], np.zeros(len(points)))
        size = 8 if len(points) < _DOTS[2] / 8 else 2.5
        color = {} if patches else {"color": _FILL}
        handles += axes.plot(*positions, "o", ms=size, mew=0, rasterized=True, **color)
    if handles:
        below = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": 4.0}
        figures.legend(axes, handles, [text for text, _ in regions], frameon=False, **below)
        for handle in axes.get_legend().legend_handles:
            handle.set_markersize(8)
    figures.name_axes(axes, domain, columns)
    return figures.figure_of(axes)


def _background(domain: Domain, columns: list[int], ax: Any) -> Any:
    extent, box = domain.extent, domain.extent.box
    if len(columns) == 3:
        (axes,) = figures.panels(ax, 1, 1, 0.9, projection="3d")
        if axes.name != "3d":
            raise ProblemError(f"{domain} needs an ax with projection='3d'")
        axes.set_box_aspect((box.upper - box.lower)[columns], zoom=0.85)
        return axes
    view = box.between(0, box.lower[0], box.lower[0]) if columns[0] else box
    points, corners, _ = tessellate(extent, view)
    if len(columns) == 1:
        (axes,) = figures.panels(ax, 1, 1, 0.25)
        axes.hlines(np.zeros(len(corners)), *points[corners, 0].T, color=_FILL, linewidth=8)
        axes.set_yticks([])
        return axes
    aspect = figures.true_aspect(domain, columns)
    (axes,) = figures.panels(ax, 1, 1, aspect or figures.PLAIN_ASPECT)
    filled = axes.tricontourf(
        *points[:, columns].T, corners, points[:, 0] * 0, [-1, 1], colors=_FILL
    )
    filled.sticky_edges.x.clear()
    filled.sticky_edges.y.clear()
    axes.set_aspect("equal" if aspect else "auto")
    return axes
