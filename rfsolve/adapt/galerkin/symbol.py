"""The symbol of a weak form, with each coefficient frozen at its mean over each cell."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rfsolve.arrays import Host
from rfsolve.discrete.galerkin.space import Space
from rfsolve.discrete.galerkin.system import Linearisation
from rfsolve.problem.symbol import FrozenSymbol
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
