"""An initial-value problem as a problem in space, with time as data and stand-ins for rates."""

from __future__ import annotations

import copy
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.budget import Budget
from rfsolve.geometry.domains import Domain
from rfsolve.geometry.regions import Region
from rfsolve.geometry.switches import moves, switch_levels
from rfsolve.problem.breaks import breaks_of
from rfsolve.problem.phases import joined
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.problem.unknowns import Unknown
from rfsolve.symbolic import nodes
from rfsolve.symbolic.derivatives import differentiate, partials
from rfsolve.symbolic.nodes import COMPLEX, ONE, TIME, UNKNOWN, ZERO, Node, Symbol


class Rate(NamedTuple):
    """A derivative in time of a symbol, or of a nonlinear store such as an enthalpy."""

    stored: Node
    order: int

    @property
    def is_store(self) -> bool:
        """Whether it is the latter. Differences of a store's values conserve it exactly."""
        return bool(self.stored.args)


class Timing(NamedTuple):
    """The rates that some symbols stand for, and the time at which a snapshot is taken."""

    rates: Mapping[Symbol, Rate]
    instant: float

    def rate_of(self, jet: Node) -> Rate:
        """That of a stand-in, or of its gradient."""
        rate, axes = self.rates[jet.payload.symbol], jet.payload.axes
        return Rate(nodes.jet(rate.stored.payload.symbol, axes), rate.order) if axes else rate


STEADY = Timing({}, 0.0)


@dataclass(frozen=True, eq=False)
class Evolution:
    """The ``spatial`` problem has a twin for each of the ``stated`` one's symbols, in order."""

    stated: Problem
    spatial: Problem
    rates: Mapping[Symbol, Rate]
    orders: Mapping[Symbol, int]
    """The highest derivative in time of each twin."""
    initial: Mapping[tuple[Symbol, int], Node]
    """The first values of twins, and of their derivatives by order."""
    held: Mapping[Symbol, float]
    """Stated numbers that keep these values. States carry them, so that they can vary."""
    until: float = np.inf
    """The last instant that is wanted."""

    @property
    def span(self) -> tuple[float, float]:
        """The first and the last instant."""
        assert self.stated.domain.extent.span is not None
        first, last = self.stated.domain.extent.span
        return first, min(last, self.until)

    @cached_property
    def held_twins(self) -> dict[Symbol, float]:
        """The same as ``held``, for the spatial problem."""
        twins = dict(zip(self.stated.symbols, self.spatial.symbols, strict=True))
        return {twins[symbol]: value for symbol, value in self.held.items()}

    def valued(self, graph: Node) -> Node:
        """A graph with values for the held numbers."""
        is_held = self.held and graph.traits & UNKNOWN
        return nodes.substitute([graph], self._values)[0] if is_held else graph

    @cached_property
    def _values(self) -> dict[Node, Node]:
        pairs = [*self.held.items(), *self.held_twins.items()]
        return {nodes.jet(symbol): nodes.constant(value) for symbol, value in pairs}

    def as_data(self, problem: Problem) -> Problem:
        """One of the two with those values, so that the bumps which they place can be seen."""
        if not self.held:
            return problem
        twin = copy.copy(problem)
        twin.relations = [r.moved(r.region, self.valued(r.residual)) for r in problem.relations]
        return twin

    @cached_property
    def order(self) -> int:
        """The highest derivative in time."""
        return max(self.orders.values())

    @cached_property
    def has_timed_data(self) -> bool:
        """Whether an equation or a lasting condition names the time."""
        return nodes.coordinate(TIME) in nodes.walk(r.residual for r in self.spatial.relations)

    @cached_property
    def has_moving_jumps(self) -> bool:
        """Whether the equations' data switch on a surface that moves."""
        return moves(r.residual for r in self.spatial.relations if r.is_interior)

    def first_value(self, twin: Symbol, order: int, guesses: Mapping[Symbol, Node]) -> Node:
        """That of a derivative; or for what has none, where Newton's method starts."""
        stated = self.stated.symbols[self.spatial.symbols.index(twin)]
        guess = nodes.jet(stated) if stated in self.held else guesses.get(stated, ZERO)
        return self.valued(self.initial.get((twin, order), ZERO if order else guess))

    def timing(self, start: float, stop: float) -> Timing:
        """With a snapshot between two breaks, at no instant that is likely to be special."""
        return Timing(self.rates, start + (stop - start) / math.e)

    def indices(self, symbols: Sequence[Symbol]) -> Host:
        """0 for one with a rate; 2 for a multiplier, only in equations with rates; else 1."""
        bare = {
            jet.payload.symbol
            for relation in self.spatial.relations
            if relation.is_interior
            and not any(own.payload.symbol in self.rates for own in relation.jets)
            for jet in relation.jets
        }
        plain = [s in bare or (s.owner.is_auxiliary and not s.axes) for s in symbols]
        is_continuous = [bool(self.orders[s]) or s in self.held_twins for s in symbols]
        return np.where(is_continuous, 0, np.where(plain, 1, 2))

    @cached_property
    def graphs(self) -> list[Node]:
        """All that may switch in time."""
        relations = [*self.spatial.relations, *self.spatial.totals]
        masks = (patch.mask for relation in relations for patch in relation.region.patches)
        stores = (rate.stored for rate in self.rates.values())
        return [*(relation.residual for relation in relations), *masks, *stores]

    @cached_property
    def breaks(self) -> Host:
        """The instants at which the data jump or kink."""
        return breaks_of(self.graphs, *self.span)


@nodes.in_bulk()
def evolution_of(
    problem: Problem, held: Mapping[Symbol, float] = {}, budget: Budget | None = None
) -> Evolution | None:
    """None unless each rate has its initial values, and nothing else is given at an instant.

    ``held`` numbers need none, since they do not change.
    """
    span = problem.domain.extent.span
    if span is None or TIME in problem.periods:
        return None
    if any(TIME not in symbol.axes and symbol not in held for symbol in problem.symbols):
        return None
    twins = _Twins(problem)
    lasting, first = list[Relation](), list[Relation]()
    for relation in problem.relations:
        instants = [set(patch.instants()) for patch in relation.region.patches]
        if any(own - {span[0]} for own in instants):
            return None
        for group, is_first in (lasting, False), (first, True):
            pairs = zip(relation.region.patches, instants, strict=True)
            if patches := [patch for patch, own in pairs if bool(own) == is_first]:
                region = Region(relation.region.extent, patches, str(relation.region))
                group.append(relation.on(region))
    if not problem.domain.extent.solid:
        lasting = joined(lasting, problem.domain.interior)
    masks = [patch.mask for relation in lasting for patch in relation.region.patches]
    if any(TIME in level.axes and len(level.axes) > 1 for level in switch_levels(masks)):
        return None
    spatial = copy.copy(problem)
    spatial.unknowns, spatial.domain = twins.unknowns, twins.domain
    spatial.relations = []
    for relation in lasting:
        if budget:
            budget.require()
        spatial.relations.append(twins.relation(relation))
    spatial.totals = [twins.relation(total) for total in problem.totals]
    orders = dict.fromkeys(spatial.symbols, 0)
    for rate in twins.rates.values():
        for symbol in (jet.payload.symbol for jet in nodes.unknown_jets([rate.stored])):
            orders[symbol] = max(orders[symbol], rate.order)
    orders |= {twins.symbols[symbol]: 0 for symbol in held}
    initial = _initial_values(first, twins, held) or _initial_values(
        _eliminated(first), twins, held
    )
    needed = {
        (s, k) for s, order in orders.items() for k in range(order) if not s.owner.is_auxiliary
    }
    if initial is None or not needed or needed != {(s, k) for s, k in initial if orders[s] or k}:
        return None
    at_first = {nodes.coordinate(TIME): nodes.constant(span[0])}
    initial = dict(zip(initial, nodes.substitute(initial.values(), at_first), strict=True))
    return Evolution(problem, spatial, twins.rates, orders, initial, held)


class _Twins:
    """Symbols and regions that lack time, and the stand-ins that have been made for rates."""

    def __init__(self, problem: Problem) -> None:
        self.symbols: dict[Symbol, Symbol] = {}
        self.unknowns = [self._unknown(unknown) for unknown in problem.unknowns]
        self.domain = Domain(replace(problem.domain.extent, span=None), str(problem.domain))
        self.rates: dict[Symbol, Rate] = {}
        self._stand_ins: dict[Rate, Symbol] = {}

    def _unknown(self, stated: Unknown) -> Unknown:
        twin = copy.copy(stated)
        twin.symbols = [Symbol(s.name, _in_space(s.axes), twin) for s in stated.symbols]
        self.symbols.update(zip(stated.symbols, twin.symbols, strict=True))
        return twin

    def relation(self, stated: Relation) -> Relation:
        extent = self.domain.extent
        patches = (replace(patch, extent=extent) for patch in stated.region.patches)
        region = Region(extent, patches, str(stated.region))
        return Relation(region, self._graph(stated.written), stated.label)

    def _graph(self, written: Node) -> Node:
        new: dict[Node, Node] = {}
        for node in nodes.walk([written], nodes.Lacking(UNKNOWN)):
            args = [new.get(arg, arg) for arg in node.args]
            if node.op == "jet":
                symbol, axes = node.payload
                twin = self.symbols[symbol]
                if order := axes.count(TIME):
                    twin = self._stand_in(Rate(nodes.jet(twin), order))
                new[node] = nodes.jet(twin, _in_space(axes))
            elif node.op not in nodes.MARKS or args[2].payload != TIME:
                new[node] = nodes.call(node.op, *args)
            elif self._is_store(stored := nodes.expanded(args[1])):
                new[node] = nodes.jet(self._stand_in(Rate(stored, 1)))
            else:
                new[node] = args[0]
        return new.get(written, written)

    def _stand_in(self, rate: Rate) -> Symbol:
        if rate not in self._stand_ins:
            symbol = self._stand_ins[rate] = Symbol("a rate", _in_space(sorted(rate.stored.axes)))
            self.rates[symbol] = rate
        return self._stand_ins[rate]

    def _is_store(self, stored: Node) -> bool:
        jets = nodes.unknown_jets([stored])
        slopes = partials([stored], set(jets))[0].values()
        return (
            not stored.traits & COMPLEX
            and not any(j.payload.symbol in self.rates or len(j.payload.axes) > 1 for j in jets)
            and (TIME in stored.axes or any(slope.traits & UNKNOWN for slope in slopes))
        )


def _in_space(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(axis for axis in axes if axis != TIME)


def _initial_values(
    relations: Sequence[Relation], twins: _Twins, held: Collection[Symbol]
) -> dict[tuple[Symbol, int], Node] | None:
    """None unless each relation gives one value or rate, and those cover the domain."""
    found: dict[tuple[Symbol, int], Node] = {}
    regions: dict[tuple[Symbol, int], list[Region]] = {}
    numbers = {nodes.jet(symbol): nodes.jet(twins.symbols[symbol]) for symbol in held}
    for stated in sorted(relations, key=lambda own: len(own.jets)):
        relation = _with_known(stated, found, twins) if len(stated.jets) > 1 else stated
        pairs, extent = zip(relation.jets, relation.factors, strict=True), relation.region.extent
        terms = [
            (jet, factor) for jet, factor in pairs if factor is not ZERO and jet not in numbers
        ]
        if len(terms) != 1 or _in_space(terms[0][0].payload.axes):
            return None
        (symbol, axes), factor = terms[0][0].payload, terms[0][1]
        switches = (n for n in nodes.walk([relation.residual]) if n.op in nodes.COMPARISONS)
        if not numbers.keys() >= set(nodes.unknown_jets([factor, *switches])):
            return None
        at_rest = dict.fromkeys(relation.jets, ZERO) | numbers
        rest, factor = nodes.substitute([relation.residual, factor], at_rest)
        key = twins.symbols[symbol], len(axes)
        for patch in relation.region.patches:
            if extent.solid and patch.kind != "interior":
                return None
            found[key] = nodes.call(np.where, patch.mask, -rest / factor, found.get(key, ZERO))
        regions.setdefault(key, []).append(relation.region)
    return found if all(map(_cover, regions.values())) else None


def _eliminated(relations: Sequence[Relation]) -> list[Relation]:
    """By Gauss and Jordan, for linear ones that couple the unknowns everywhere."""
    if (solved := _by_inverse(relations)) is not None:
        return solved
    found = list(relations)
    coupled = [
        i
        for i, own in enumerate(found)
        if own.is_linear and len(own.jets) > 1 and all(p.mask is ONE for p in own.region.patches)
    ]
    for i in coupled:
        terms = zip(found[i].jets, found[i].factors, strict=True)
        for jet, factor in [term for term in terms if term[1] is not ZERO][:1]:
            value = -nodes.substitute([found[i].residual], {jet: ZERO})[0] / factor
            for j in set(coupled) - {i}:
                (residual,) = nodes.substitute([found[j].residual], {jet: value})
                found[j] = found[j].moved(found[j].region, residual)
    return found


def _by_inverse(relations: Sequence[Relation]) -> list[Relation] | None:
    """The same, if their coefficients are a regular matrix of numbers, which may be large."""
    jets = list(dict.fromkeys(jet for own in relations for jet in own.jets))
    patches = (patch for own in relations for patch in own.region.patches)
    if (
        not 0 < len(jets) == len(relations)
        or any(patch.mask is not ONE or patch.kind != "interior" for patch in patches)
        or not all(r.is_linear and all(f.op == "constant" for f in r.factors) for r in relations)
    ):
        return None
    rows = (dict(zip(own.jets, own.factors, strict=True)) for own in relations)
    matrix = np.array([[row.get(jet, ZERO).payload for jet in jets] for row in rows])
    # Units must not pass for dependence.
    balanced = matrix / (np.abs(matrix).max(axis=1, keepdims=True) + UNDERFLOW)
    if np.linalg.matrix_rank(balanced / (np.abs(balanced).max(axis=0) + UNDERFLOW)) < len(jets):
        return None
    rests = nodes.substitute([own.residual for own in relations], dict.fromkeys(jets, ZERO))
    values = np.linalg.inv(matrix).astype(object) @ np.array(rests, dtype=object)
    return [r.moved(r.region, j + v) for r, j, v in zip(relations, jets, values, strict=True)]


def _with_known(
    relation: Relation, found: Mapping[tuple[Symbol, int], Node], twins: _Twins
) -> Relation:
    """With the values that simpler relations have given, as in ``u.diff(t) == -u.diff(x)``."""
    known = {}
    for jet in relation.jets:
        symbol, axes = jet.payload
        graph = found.get((twins.symbols[symbol], axes.count(TIME)))
        if graph is not None and not graph.traits & UNKNOWN:
            for axis in _in_space(axes):
                (graph,) = differentiate([graph], axis)
            known[jet] = graph
    return relation.moved(relation.region, nodes.substitute([relation.residual], known)[0])


def _cover(regions: Sequence[Region]) -> bool:
    """Whether some parts of an instant make up all of it."""
    patches = [patch for region in regions for patch in region.patches]
    if any(patch.mask is ONE for patch in patches):
        return True
    rest = replace(patches[0], mask=ONE)
    for patch in patches:
        rest = rest.without(patch)
    return rest.is_empty()
