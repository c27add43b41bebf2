"""Thin modes that a wall feeds.

A condition ∂u/∂n = a u with a > 0 holds a mode that decays inwards at the rate a. If that grows,
cells that are too wide for it would damp it instead, unnoticed while it is slight. Hot spots
inside ask the same of the first cells, and are returned with them.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.geometry.placement import Collocation, Sample
from rfsolve.problem.evolution import Evolution
from rfsolve.problem.hot_spots import hot_spots
from rfsolve.problem.laws import Laws, factors_at, first_state
from rfsolve.problem.narrow.narrows import Narrows
from rfsolve.problem.rows import Relation
from rfsolve.problem.symbol import RADIANS
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import TIME

# Nodes along each axis: to look for a gain, and to follow one along a curved wall.
_NODES = 3, 24
# A mode that decays by so many e-foldings across the domain does not feel the far side.
_THIN = 10.0


class Layers(NamedTuple):
    """Those that grow."""

    narrows: Narrows
    rate: float


def growing_layers(evolution: Evolution, degree: int) -> Layers | None:
    """With widths for cells of a degree; and the hot spots, whose rate the cells then show."""
    stated = evolution.as_data(evolution.stated)
    walls = [
        relation
        for relation in stated.relations
        if all(patch.kind == "boundary" for patch in relation.region.patches)
        and {0, 1} <= {len(jet.payload.axes) for jet in relation.jets}
    ]
    laws, spots = Laws.of(stated) if walls else None, hot_spots(evolution)
    found = [
        own for wall in walls if laws for own in _layers(evolution, laws, wall, RADIANS * degree)
    ]
    found += [(np.hstack(spots), 0.0)] if spots else []
    if not found:
        return None
    rows, rates = zip(*found, strict=True)
    return Layers(Narrows(*np.split(np.unique(np.vstack(rows), axis=0), 3, axis=1)), max(rates))


def _layers(
    evolution: Evolution, laws: Laws, wall: Relation, reach: float
) -> Iterator[tuple[Host, float]]:
    space, span = laws.extent.box.space(True), float(np.ptp(evolution.span))
    for count in _NODES:
        counts = dict.fromkeys(laws.extent.axes, count) | {TIME: _NODES[0]}
        sample = wall.region.nodes(Collocation(counts, 0.1))
        gains = _gains(evolution, laws, wall, sample)
        if not (is_thin := gains * (space.upper - space.lower).max() > _THIN).any():
            return
    (points, _, normals), gains = sample.take(is_thin), gains[is_thin, None]
    assert normals is not None
    jets = nodes.unknown_jets(laws.terms.values())
    symbol = laws.frozen(points, first_state(evolution, jets, points))
    rates = symbol.rates(gains * normals, 1 / span)
    if (grows := rates * span > 1).any():
        # One box stands for all of a flat wall.
        is_along = (np.abs(normals).max(axis=1, keepdims=True) == 1) & (normals == 0)
        ends = (np.where(is_along, end, points[:, 1:]) for end in (space.lower, space.upper))
        widths = reach / (gains * np.abs(normals) + UNDERFLOW**0.5)
        yield np.hstack([*ends, widths])[grows], float(rates.max())


def _gains(evolution: Evolution, laws: Laws, wall: Relation, sample: Sample) -> Host:
    """The greatest a of any one field, as the initial values have it."""
    assert sample.normals is not None
    factors = factors_at(wall, sample, first_state(evolution, wall.jets, sample.points))
    found = np.zeros(len(sample.weights))
    for field in laws.fields:
        slopes = (factors.get(nodes.jet(field, (axis,)), 0.0) for axis in laws.extent.axes[1:])
        normal = sum(own * n for own, n in zip(slopes, sample.normals.T, strict=True))
        gains = -factors.get(nodes.jet(field), 0.0) / normal
        found = np.maximum(found, np.nan_to_num(gains, posinf=0.0))
    return found
