"""Finding what a mesh's points miss of data that change in time."""

from __future__ import annotations

import numpy as np

from rfsolve.adapt.stepping.audit import Watch
from rfsolve.discrete.collocation.lines.states import States
from rfsolve.discrete.collocation.partition import Cell, Partition, cut
from rfsolve.geometry.partition import locate, map_leaves
from rfsolve.symbolic.nodes import TIME
from rfsolve.symbolic.program import by_axis

# A cell misses a sample that lies so many times the range of its own values outside of that.
_OUTSIDE = 1.0


def seeing(states: States, watch: Watch, samples: slice) -> Partition | None:
    """A mesh that is cut where a cell's points miss its greatest or least sample, if any do."""
    system, points, values = states.system, watch.points[samples], watch.values[samples]
    changes: dict[Cell, Partition] = {}
    for number, index in locate(states.layout.tree, points[:, 1:]):
        element, ends = (
            system.elements[number],
            index[[values[index].argmin(), values[index].argmax()]],
        )
        nodes = element.points[(element.shares > 0) == watch.is_interior]
        if not len(nodes):
            continue
        places = by_axis(np.tile(nodes, (2, 1)), False) | {TIME: points[ends, 0].repeat(len(nodes))}
        seen = watch.program(places)[0].reshape(2, -1)
        gaps = np.maximum(values[ends] - seen.max(axis=1), seen.min(axis=1) - values[ends])
        if (gaps > _OUTSIDE * np.ptp(seen, axis=1) + watch.noise).any():
            halves = dict.fromkeys(range(nodes.shape[1]), 0.5)
            changes[element.cell] = cut(system.form, element.cell, halves)
    return map_leaves(system.space.mesh, lambda cell: changes.get(cell, cell)) if changes else None
