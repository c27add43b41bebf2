"""The symbol of a weak form, with each coefficient frozen at its mean over each cell."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.discrete.galerkin.mesh import Features
from rfsolve.discrete.galerkin.space import Space
from rfsolve.discrete.galerkin.system import Linearisation
from rfsolve.problem.symbol import RADIANS, FrozenSymbol, Growth
from rfsolve.symbolic.nodes import TIME, Axes


def frozen_symbol(space: Space, terms: Sequence[Linearisation]) -> FrozenSymbol:
    """From the Jacobians by order in time. It lacks the mixed derivatives."""
    count, width = len(space.form.fields), space.form.dimension + 1
    entries: dict[tuple[int, int, Axes], Host] = {}
    for order, term in enumerate(terms):
        for site, slopes in zip(space.sites, term.interior, strict=True):
            for (row, k), slope in slopes.items():
                (i, a), (j, b) = divmod(row, width), divmod(k, width)
                if j < count and (a == b or not a * b):
                    axes = (TIME,) * order + tuple(own - 1 for own in (a, b) if own)
                    means = (np.atleast_3d(slope)[:, 0] * site.weights).sum(axis=1)
                    own = entries.setdefault((i, j, axes), np.zeros(len(space.cells)))
                    own[site.cells] += -means if a else means
    return FrozenSymbol(entries, count, len(space.cells))


def hidden_bands(space: Space, growth: Growth, degree: int) -> Features | None:
    """The cells too wide for waves that grow in them, and widths that would do at a degree."""
    mesh, boxes = space.cells.mesh, space.cells.boxes
    is_wide = growth.peaks * mesh.widths[boxes].max(axis=1) > RADIANS * space.degree
    if not is_wide.any():
        return None
    lower, upper = mesh.lower[boxes[is_wide]], mesh.upper[boxes[is_wide]]
    widths = RADIANS * degree / (growth.edges[is_wide, None] + UNDERFLOW)
    return Features.smooth(lower, upper, widths + 0 * lower)
