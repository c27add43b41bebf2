"""Conditions that hold the values of fields together on a boundary, such as a slip wall's.

The forces there are a combination of the conditions' slopes: nil along every move that they allow.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rfsolve.geometry.regions import Region
from rfsolve.problem.rows import Relation
from rfsolve.symbolic import nodes
from rfsolve.symbolic.derivatives import partial
from rfsolve.symbolic.nodes import ZERO, Node, Symbol
from rfsolve.symbolic.program import Program, by_axis, stack

# Random points at which a condition is tried for saying again what others do.
_TRIALS = 16
# Its slopes then keep less than this share of their length, once theirs are taken out.
_REPEATED = 1e-10


class Tie(NamedTuple):
    """A part of the boundary, and some independent conditions there that share their fields."""

    region: Region
    conditions: list[Relation]
    fields: list[Symbol]

    def free_forces(self, forces: Mapping[Symbol, Node]) -> list[Node]:
        """The parts of the forces along the moves that the conditions allow."""
        rows = [*self._slopes(self.fields), [forces[field] for field in self.fields]]
        while len(rows) > 1:
            tangents = list(_tangents(rows[0]))
            rows = [[_dot(tangent, row) for tangent in tangents] for row in rows[1:]]
        return rows[0]

    def work(self, number: Symbol, forces: Mapping[Symbol, Node]) -> Node:
        """That of the forces, as a number in the conditions grows by one."""
        total, force = ZERO, [forces[field] for field in self.fields]
        for *slopes, drift in _orthogonal(self._slopes([*self.fields, number]), len(force)):
            total -= drift * _dot(slopes, force) / _dot(slopes, slopes)
        return total

    def _slopes(self, symbols: list[Symbol]) -> list[list[Node]]:
        columns = (partial([c.residual for c in self.conditions], nodes.jet(s)) for s in symbols)
        return [*map(list, zip(*columns, strict=True))]


def held_by(condition: Relation) -> list[Symbol]:
    """The fields whose values a condition holds along a boundary; none if it has a derivative."""
    jets = [jet.payload for jet in condition.jets]
    if any(jet.axes for jet in jets) or any(p.kind != "boundary" for p in condition.region.patches):
        return []
    return [jet.symbol for jet in jets if jet.symbol.axes]


def ties(conditions: Iterable[Relation]) -> list[Tie]:
    """Those that the conditions on values make. No two hold the same field at the same place."""
    found: list[Tie] = []
    for condition in filter(held_by, conditions):
        apart, joined = [], [Tie(condition.region, [condition], held_by(condition))]
        for tie in found:
            if set(tie.fields).isdisjoint(held_by(condition)):
                apart.append(tie)
                continue
            apart += _less(tie, condition.region)
            joined = [part for own in joined for part in _meeting(own, tie)]
        found = apart + joined
    return [_without_repeats(tie) for tie in found]


def _on(tie: Tie, region: Region) -> list[Tie]:
    patches = [patch for patch in region.patches if not patch.is_empty()]
    return [tie._replace(region=Region(region.extent, patches, str(region)))] if patches else []


def _less(tie: Tie, region: Region) -> list[Tie]:
    return _on(tie, Region(region.extent, tie.region.less(region), str(tie.region)))


def _meeting(tie: Tie, other: Tie) -> list[Tie]:
    """The parts of a tie, which takes in another where they overlap."""
    fields = list(dict.fromkeys(other.fields + tie.fields))
    both = Tie(tie.region, other.conditions + tie.conditions, fields)
    shared = _on(both, tie.region.overlap(other.region))
    return shared + _less(tie, other.region) if shared else [tie]


def _without_repeats(tie: Tie) -> Tie:
    """Such as ``dot(u, normal) == 0`` and ``u[2] == 0`` on a floor."""
    if len(tie.conditions) == 1:
        return tie
    rng, flat = (
        np.random.default_rng(0),
        [slope for row in tie._slopes(tie.fields) for slope in row],
    )
    sample, jets = tie.region.draw(_TRIALS, rng), nodes.unknown_jets(flat)
    trials = list(rng.uniform(size=(len(jets), _TRIALS)))
    values = Program(flat, jets)(by_axis(sample.points, False), sample.normals, trials)
    rows = np.nan_to_num(stack(values, _TRIALS)).T.reshape(_TRIALS, len(tie.conditions), -1)
    rows /= np.maximum(np.linalg.norm(rows, axis=2, keepdims=True), np.finfo(float).tiny)
    kept: list[int] = []
    for k in range(len(tie.conditions)):
        if np.linalg.matrix_rank(rows[:, [*kept, k]], _REPEATED).max() > len(kept):
            kept.append(k)
    return tie._replace(conditions=[tie.conditions[k] for k in kept])


def _dot(left: Iterable[Any], right: Iterable[Node]) -> Node:
    return sum((a * b for a, b in zip(left, right, strict=True)), ZERO)


def _orthogonal(rows: Sequence[list[Node]], width: int) -> Iterator[list[Node]]:
    """Combinations of some rows whose first so many entries are orthogonal."""
    while rows:
        yield (first := rows[0])
        shares = [_dot(first[:width], row[:width]) / _dot(*[first[:width]] * 2) for row in rows[1:]]
        rows = [
            [entry - share * part for entry, part in zip(row, first, strict=True)]
            for row, share in zip(rows[1:], shares, strict=True)
        ]


def _tangents(vector: list[Node]) -> Iterator[list[Node]]:
    """A basis of what is orthogonal to a vector, by Householder's reflection onto an oblique pole.

    It is smooth but where the vector is opposite to that.
    """
    oblique = np.sqrt(np.pi + np.arange(len(vector)))[:, None]
    pole, *others = np.linalg.qr(oblique, "complete")[0].T.tolist()
    length = nodes.call(np.sqrt, _dot(vector, vector))
    mirror = [part / length + own for part, own in zip(vector, pole, strict=True)]
    for other in others:
        amount = 2 * _dot(other, mirror) / _dot(mirror, mirror)
        yield [own - amount * part for own, part in zip(other, mirror, strict=True)]
