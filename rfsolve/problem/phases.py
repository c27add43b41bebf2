"""Ordinary equations that hold in turn, as ones that switch."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rfsolve.geometry.regions import Region
from rfsolve.problem.rows import Relation
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import ZERO


def joined(relations: Sequence[Relation], whole: Region) -> list[Relation]:
    """Each with the first that it never overlaps; or as they are, if that leaves some time bare."""
    groups: list[tuple[Region, list[Relation]]] = []
    for relation in relations:
        if not relation.is_interior:
            return list(relations)
        bare = ((i, rest) for i, (rest, _) in enumerate(groups) if rest.patches)
        fits = (i for i, rest in bare if _is_within(relation.region, rest))
        if (number := next(fits, len(groups))) == len(groups):
            groups.append((whole, []))
        rest, members = groups[number]
        left = [patch for patch in rest.less(relation.region) if not patch.is_empty()]
        groups[number] = Region(whole.extent, left, ""), [*members, relation]
    if any(rest.patches for rest, _ in groups):
        return list(relations)
    return [_switching(members, whole) if members[1:] else members[0] for _, members in groups]


def _is_within(region: Region, other: Region) -> bool:
    return all(patch.is_empty() for patch in region.less(other))


def _switching(relations: Sequence[Relation], whole: Region) -> Relation:
    residual = ZERO
    for relation in relations:
        for patch in relation.region.patches:
            residual = nodes.call(np.where, patch.mask, relation.written, residual)
    return Relation(whole, residual, ", or ".join(relation.label for relation in relations))
