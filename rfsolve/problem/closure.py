"""Counting conditions against the roots of the symbol.

A function that too few conditions leave free may be too rough or too steep for any features, and
then every solve agrees on one of many solutions. Only what the count establishes is refused:
nothing is said of singular points, of steady characteristics, or where observations are fitted.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.errors import ProblemError, not_unique
from rfsolve.geometry.placement import Collocation, Sample
from rfsolve.geometry.regions import Patch, Region
from rfsolve.linalg.determinants import count_roots
from rfsolve.problem.laws import Laws, factors_at, holds
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation, describe_point
from rfsolve.problem.symbol import FrozenSymbol
from rfsolve.symbolic.nodes import ONE, TIME, Node

# The sizes of the states at which nonlinear equations are tried, each with both signs.
_TRIALS = 0.03, 1.0, 500.0
# Nodes along each axis of a region, and the most that are kept.
_NODES, _MOST_NODES = 3, 2000
# Points on a line, and the lines that are tried.
_ALONG, _MOST_LINES = 257, 4
# Beside a pole, a coefficient is at least twice what it is two points further off.
_POLE = 1.9
# On the boundary, a coefficient so far below its usual size vanishes; so far above, it is infinite.
_DEGENERATE = 1e-9
# Conditions are independent if their balanced rows have no singular value below this.
_INDEPENDENT = 1e-10


def require_enough_conditions(problem: Problem) -> None:
    """Raise if some fields have fewer conditions than their equations need."""
    for count in _counts(problem):
        count.require_enough()


def surplus_of(problem: Problem) -> str:
    """Where the boundary has more conditions than the equations can take, if anywhere."""
    return next(filter(None, (count.surplus() for count in _counts(problem))), "")


def _counts(problem: Problem) -> Iterator[_Count]:
    if not problem.measurements and (laws := Laws.of(problem)):
        nodes = _Nodes(problem)
        yield from (_Count(problem, part, nodes) for part in laws.closed_parts())


class _Nodes:
    """Points between all the edges of the conditions' regions, so that no gap is missed."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._extent = problem, problem.domain.extent
        self.patches = {
            relation: relation.region.with_ends_as_faces().patches
            for relation in problem.relations
            if not relation.is_interior
        }

    @cached_property
    def boundary(self) -> Sample:
        """Those of the boundary, but for periodic faces."""
        return self._on(self._problem.open_boundary())

    @cached_property
    def initial(self) -> Sample:
        """Those of the first instant."""
        return self._on(self._problem.domain.initial.patches)

    def _on(self, patches: Sequence[Patch]) -> Sample:
        masks = dict.fromkeys(patch.mask for own in self.patches.values() for patch in own)
        placement = Collocation(dict.fromkeys(self._extent.axes, _NODES), 0.1)
        region = Region(self._extent, patches, "")
        sample = (region if {*masks} <= {ONE} else region.cut_at(masks)).nodes(placement)
        return sample.take(slice(None, None, 1 + len(sample.weights) // _MOST_NODES))


class _Needs(NamedTuple):
    """At each node of the boundary, the least and the most conditions that the equations take."""

    least: Host
    most: Host


@dataclass(frozen=True, eq=False)
class _Count:
    """That of a closed subsystem."""

    problem: Problem
    laws: Laws
    nodes: _Nodes

    def require_enough(self) -> None:
        extent, periods = self.laws.extent, self.problem.periods
        if extent.has_time and TIME not in periods:
            self._require_in_time()
        if extent.solid and len(extent.axes) > 1 and len(self.nodes.boundary.weights):
            self._require_on_boundary()
        if extent.solid and extent.solid.dimension == 1 and 0 not in periods:
            self._require_at_ends()

    def surplus(self) -> str:
        extent = self.laws.extent
        if not extent.solid or not len(self.nodes.boundary.weights):
            return ""
        if len(extent.axes) == 1:
            taken = self._degree(0, self.nodes.boundary.points[0])
            taken += bool(taken) * sum(not s.axes for s in self.problem.symbols)
            count = f"there are {self._on_line} conditions on {self._names}"
            return f"{count}, where the equations take {taken}" if self._on_line > taken > 0 else ""
        if not (excess := self._given - self._needs.most).max() > 0:
            return ""
        return (
            f"near {self._place(worst := int(excess.argmax()))} the boundary has "
            f"{_several(self._given[worst], 'condition')} on {self._names}, "
            f"where the equations take {self._needs.most[worst]}"
        )

    def _place(self, node: int) -> str:
        """That of a node of the boundary, with its time only if the conditions' regions move."""
        extent, point = self.laws.extent, self.nodes.boundary.points[node]
        if any(TIME in p.mask.axes for own in self._conditions.values() for p in own):
            return describe_point(extent, point)
        return describe_point(replace(extent, span=None), point[extent.has_time :])

    def _require_in_time(self) -> None:
        extent, sample = self.laws.extent, self.nodes.initial
        given = np.zeros(len(sample.weights), int) + self._spare * (not extent.solid)
        for instant in self._instants:
            points = np.column_stack([np.full(len(given), instant), sample.points[:, 1:]])
            given += self._rank(sample._replace(points=points), "interior", instant)
        short = np.flatnonzero(given < self.laws.order(TIME))
        for i in short[:: 1 + len(short) // _MOST_LINES].tolist():
            # Waves may be determined from the side, by conditions to spare there.
            if given[i] < (needed := self._degree(TIME, sample.points[i])) and not self.surplus():
                is_second = given[i] and any(axes.count(TIME) > 1 for *_, axes in self.laws.terms)
                near = f" near {describe_point(extent, sample.points[i])}" * bool(np.ptp(given))
                raise not_unique(
                    f"the equations for {self._names} need {_several(needed, 'initial condition')} "
                    f"and have {given[i]}{near}; give "
                    + ("the initial velocity too" if is_second else "each field's initial value")
                )

    def _require_on_boundary(self) -> None:
        extent, given, needed = self.laws.extent, self._given, self._needs.least
        assert extent.solid is not None
        # In one dimension a pin or an integral can stand for the condition at an end.
        if not (lacking := needed - given).max() > self._spare * (extent.solid.dimension == 1):
            return
        point = self._place(worst := int(lacking.argmax()))
        cause = (
            f"the boundary has {_several(given[worst], 'condition')} on {self._names} near "
            f"{point}, where the equations need {needed[worst]}"
        )
        if surplus := self.surplus():
            raise ProblemError(f"the problem is ill-posed: {cause}; and {surplus}")
        is_plain = max(len(axes) for *_, axes in self.laws.terms) == 2 and not given[worst]
        advice = "; there is no default, so state rf.dn(u) == 0 for an insulated side"
        raise not_unique(cause + advice * is_plain)

    def _require_at_ends(self) -> None:
        """On a line, any places will do if there are enough conditions in all."""
        points, given = self.nodes.boundary.points, self._on_line
        if given < self.laws.order(0) and given < (needed := self._degree(0, points[0])):
            raise not_unique(
                f"the equations for {self._names} need {_several(needed, 'boundary condition')} "
                f"and have {given}; there is no default"
            )

    @cached_property
    def _on_line(self) -> int:
        """All the conditions of a domain with one axis of space."""
        places = self.nodes.boundary.points[:, -1]
        return int(self._spare + sum(self._given[places == x].max() for x in np.unique(places)))

    @cached_property
    def _conditions(self) -> dict[Relation, Sequence[Patch]]:
        fields = {*self.laws.fields}
        return {r: own for r, own in self.nodes.patches.items() if holds(r, fields)}

    @cached_property
    def _instants(self) -> set[float]:
        patches = (patch for own in self._conditions.values() for patch in own)
        return {p.instant for p in patches if p.kind == "interior" and p.instant is not None}

    @property
    def _names(self) -> str:
        names = [*dict.fromkeys(symbol.owner.name for symbol in self.laws.fields)]
        return " and ".join(names) if len(names) < 4 else f"{names[0]} and {len(names) - 1} others"

    @cached_property
    def _spare(self) -> int:
        """The conditions that belong to no boundary: pins, and those on integrals."""
        problem, axes = self.problem, self.laws.extent.axes
        fields = {symbol for symbol in problem.symbols if symbol.axes == axes}
        pins = [p.points for own in self._conditions.values() for p in own if p.points is not None]
        count = sum(len(own) for own in pins if own.shape[1] == 1)
        count += sum(
            not holds(r, fields) and any(jet.payload.symbol.owner.is_auxiliary for jet in r.jets)
            for r in problem.relations
        )
        multipliers = sum(s.owner.is_auxiliary and s not in fields for s in problem.symbols)
        return count + max(len(problem.totals) - multipliers, -count)

    @cached_property
    def _states(self) -> list[dict[Node, float]]:
        """Trials for the unknowns. The first is positive and of moderate size."""
        relations, rng = [*self.laws.relations, *self._conditions], np.random.default_rng(0)
        jets = [*dict.fromkeys(jet for relation in relations for jet in relation.jets)]
        sizes = [] if self.laws.is_semilinear else [*_TRIALS, *(-size for size in _TRIALS)]
        return [
            dict(zip(jets, size * rng.uniform(0.3, 0.9, len(jets)), strict=True))
            for size in [1.0, *sizes]
        ]

    @cached_property
    def _given(self) -> Host:
        """At each node of the boundary."""
        return self._rank(self.nodes.boundary, "boundary", None)

    def _rank(self, sample: Sample, kind: str, instant: float | None) -> Host:
        """How many independent conditions hold at each of some points."""
        count, timed, fields = len(sample.weights), self.laws.extent.has_time, {*self.laws.fields}
        rows = []
        for relation, patches in self._conditions.items():
            own = [patch for patch in patches if (patch.kind, patch.instant) == (kind, instant)]
            is_held = np.any([p.passes(sample.points, sample.normals, timed) for p in own], axis=0)
            if is_held.any():
                factors = factors_at(relation, sample, self._states[0]).items()
                rows.append({j: is_held * f for j, f in factors if j.payload.symbol in fields})
        columns = {jet: k for k, jet in enumerate(dict.fromkeys(j for row in rows for j in row))}
        if not columns:
            return np.zeros(count, int)
        matrices = np.zeros((count, len(rows), len(columns)))
        for i, row in enumerate(rows):
            for jet, values in row.items():
                matrices[:, i, columns[jet]] = values
        # A condition whose slope is not known at the trial state still counts.
        is_unknown = ~np.isfinite(matrices)
        matrices[is_unknown] = np.random.default_rng(0).uniform(1, 2, is_unknown.sum())
        for axis in 2, 1:
            matrices /= np.abs(matrices).max(axis=axis, keepdims=True) + UNDERFLOW
        return np.asarray(np.linalg.matrix_rank(matrices, _INDEPENDENT))

    def _degree(self, axis: int, through: Host) -> int:
        """The system's order along a line; zero if it has a singular point, which may hold it."""
        extent, column = self.laws.extent, self.laws.extent.axes.index(axis)
        points = np.tile(through, (_ALONG, 1))
        points[:, column] = np.linspace(extent.box.lower, extent.box.upper, _ALONG)[:, column]
        waves = 1j * np.random.default_rng(0).uniform(1, 2, len(extent.axes))
        across = {own: wave for own, wave in zip(extent.axes, waves, strict=True) if own != axis}
        degrees = list[int]()
        for state in self._states:
            symbol = self.laws.frozen(points, state)
            if degrees and not all(np.isfinite(own).all() for own in symbol.entries.values()):
                continue
            terms = {
                p: own for p, own in symbol.determinant({axis: 1}, across).items() if own.any()
            }
            if not terms or any(map(_has_pole, [1 / terms[max(terms)], *symbol.entries.values()])):
                return 0
            degrees.append(max(terms)[0])
        return min(degrees)

    @cached_property
    def _needs(self) -> _Needs:
        """Lopatinskii's count: the modes that vary fast along the boundary, and decay inwards.

        In an evolution they also grow fast, away from the instant at which it is given.
        """
        points, _, normals = self.nodes.boundary
        assert normals is not None
        rng = np.random.default_rng(0)
        tangents = np.zeros_like(normals)
        if normals.shape[1] > 1:
            tangents += rng.normal(size=normals.shape[1])
            tangents -= normals * (tangents * normals).sum(axis=1, keepdims=True)
        across = {**dict(enumerate(1j * tangents.T)), TIME: self._arrow}
        inner, least, most = self.laws.scattered(rng), list[Host](), list[Host]()
        for state in self._states:
            symbol, is_regular = _cleaned(*(self.laws.frozen(at, state) for at in (points, inner)))
            if is_regular.any() or not least:
                polynomial = symbol.determinant(dict(enumerate(normals.T)), across)
                right, left, total = count_roots(polynomial, len(points))
                # Where characteristics depend on the state, no trial says which way they run.
                is_sure = is_regular & (total >= 0) & ((right == left) | self.laws.is_semilinear)
                least.append(right * is_sure)
                most.append(np.where(is_sure, total - left, np.iinfo(int).max))
        return _Needs(np.min(least, axis=0), np.max(most, axis=0))

    @property
    def _arrow(self) -> complex:
        """The way that time runs from the conditions; it has none if they are at both ends."""
        span = self.laws.extent.span
        if span is None or TIME in self.problem.periods:
            return 1j
        return 1 if self._instants <= {span[0]} else -1 if self._instants == {span[1]} else 1j


def _cleaned(symbol: FrozenSymbol, inner: FrozenSymbol) -> tuple[FrozenSymbol, Host]:
    """With zero for what vanishes but for round-off; and the places where all is finite."""
    entries, is_regular = {}, np.ones(symbol.count, bool)
    for key, values in symbol.entries.items():
        sizes = np.abs(inner.entries[key])
        usual = np.median(sizes) if len(sizes) > 1 else sizes[0]
        is_regular &= _DEGENERATE * np.abs(values) <= (usual or np.finfo(float).max * _DEGENERATE)
        entries[key] = np.where(np.abs(values) > _DEGENERATE * usual, values, 0.0)
    return FrozenSymbol(entries, symbol.size, symbol.count), is_regular


def _has_pole(values: Host) -> bool:
    """Whether evenly spaced values may be unbounded at one of their points, or between two."""
    if not np.isfinite(sizes := np.abs(values)).all():
        return True
    if len(sizes) == 1:
        return False
    around = np.pad(sizes, 2)
    return bool((sizes > _POLE * np.maximum(around[:-4], around[4:])).any())


def _several(count: int, noun: str) -> str:
    return f"{count or 'no'} {noun}{'s' * int(count > 1)}"
