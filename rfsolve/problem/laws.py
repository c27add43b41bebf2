"""A problem's differential equations, and their symbol before anything is solved."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rfsolve.arrays import Host
from rfsolve.errors import ProblemError
from rfsolve.geometry.extents import Extent
from rfsolve.geometry.placement import Sample
from rfsolve.problem.evolution import Evolution
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.problem.symbol import FrozenSymbol
from rfsolve.symbolic.derivatives import differentiate
from rfsolve.symbolic.nodes import ONE, TIME, UNKNOWN, ZERO, Axes, Node, Symbol, expanded
from rfsolve.symbolic.program import Program, by_axis

# Random points of the domain's box, and the most that are kept of those inside.
_DRAWN, _KEPT = 400, 100
# An entry of a random matrix's inverse that is below this is zero by its pattern.
_STRUCTURAL = 1e-11


@dataclass(frozen=True, eq=False)
class Laws:
    """As many relations as fields, which are all that hold those fields in the interior."""

    extent: Extent
    relations: Sequence[Relation]
    fields: Sequence[Symbol]

    @classmethod
    def of(cls, problem: Problem) -> Laws | None:
        """None unless the same laws hold everywhere, one for each field that has all axes."""
        extent = problem.domain.extent
        fields = [symbol for symbol in problem.symbols if symbol.axes == extent.axes]
        relations = [r for r in problem.relations if r.is_interior and holds(r, {*fields})]
        is_whole = all(any(p.mask is ONE for p in r.region.patches) for r in relations)
        return (
            cls(extent, relations, fields) if is_whole and len(relations) == len(fields) else None
        )

    @cached_property
    def terms(self) -> dict[tuple[int, int, Axes], Node]:
        """The coefficients, by law, field and derivative."""
        numbers = {symbol: j for j, symbol in enumerate(self.fields)}
        return {
            (i, numbers[jet.payload.symbol], jet.payload.axes): factor
            for i, relation in enumerate(self.relations)
            for jet, factor in zip(relation.jets, relation.factors, strict=True)
            if jet.payload.symbol in numbers and factor is not ZERO
        }

    @property
    def is_semilinear(self) -> bool:
        """Whether no derivative's coefficient depends on an unknown."""
        return not any(axes and own.traits & UNKNOWN for (*_, axes), own in self.terms.items())

    def order(self, axis: int) -> int:
        """The sum of the fields' orders along an axis, which bounds the system's."""
        return sum(dict(sorted((j, axes.count(axis)) for _, j, axes in self.terms)).values())

    def closed_parts(self) -> Iterator[Laws]:
        """Subsystems on which no other law depends: what is free in one is free in the whole."""
        size, rng = len(self.fields), np.random.default_rng(0)
        pattern = np.zeros((size, size))
        for i, j, _ in self.terms:
            pattern[i, j] = rng.uniform(1, 2)
        if size > 1 and np.linalg.matrix_rank(pattern) == size:
            responses = np.abs(np.linalg.inv(pattern)).T > _STRUCTURAL
            for is_moved in sorted(np.unique(responses, axis=0), key=np.count_nonzero):
                laws = np.flatnonzero(pattern @ is_moved).tolist()
                if len(laws) == is_moved.sum() < size:
                    fields = [self.fields[j] for j in np.flatnonzero(is_moved).tolist()]
                    yield Laws(self.extent, [self.relations[i] for i in laws], fields)
        yield self

    def scattered(self, rng: np.random.Generator) -> Host:
        """Some points inside, which cost no sweep."""
        box = self.extent.box
        points = rng.uniform(box.lower, box.upper, (_DRAWN, len(box.lower)))
        if self.extent.solid:
            points = points[self.extent.solid.inside(points[:, self.extent.has_time :])]
        return points[:_KEPT] if len(points) else self.extent.somewhere[None]

    def frozen(self, points: Host, state: Mapping[Node, Any]) -> FrozenSymbol:
        """At some points. A coefficient is NaN if it needs a jet that the state lacks."""
        entries, sample = {}, Sample(points, np.empty(0))
        numbers = {symbol: j for j, symbol in enumerate(self.fields)}
        for i, relation in enumerate(self.relations):
            for jet, values in factors_at(relation, sample, state).items():
                key = i, numbers.get(jet.payload.symbol, -1), jet.payload.axes
                if key in self.terms:
                    entries[key] = np.atleast_1d(values)
        return FrozenSymbol(entries, len(self.fields), len(points))


def first_state(evolution: Evolution, jets: Iterable[Node], points: Host) -> dict[Node, Any]:
    """Those of some jets that the initial values give."""
    twins, state = dict(zip(evolution.stated.symbols, evolution.spatial.symbols, strict=True)), {}
    for jet in jets:
        twin, axes = twins[jet.payload.symbol], jet.payload.axes
        if (order := axes.count(TIME)) < evolution.orders[twin] and (
            twin,
            order,
        ) in evolution.initial:
            graph = evolution.valued(evolution.initial[twin, order])
            # Opaque data have no derivatives.
            with suppress(ProblemError):
                for axis in axes[order:]:
                    (graph,) = differentiate([graph], axis)
                if not graph.traits & UNKNOWN:
                    (state[jet],) = Program([expanded(graph)])(by_axis(points, True))
    return state


def factors_at(relation: Relation, sample: Sample, state: Mapping[Node, Any]) -> dict[Node, Any]:
    """A relation's coefficient for each jet, whether or not its data are finite."""
    coordinates = by_axis(sample.points, relation.region.extent.has_time)
    data = relation.program.data(coordinates, sample.normals)
    _, *factors = relation.program(data, [state.get(jet, np.nan) for jet in relation.jets])
    return dict(zip(relation.jets, factors, strict=True))


def holds(relation: Relation, fields: Container[Symbol]) -> bool:
    """Whether any of some fields is in a relation."""
    return any(jet.payload.symbol in fields for jet in relation.jets)
