"""The equations that hold where an energy is stationary, with its natural boundary conditions.

They are derived symbolically, so an interface in the density becomes one in the equations.
"""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rfsolve.errors import ProblemError
from rfsolve.geometry.regions import Region
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.problem.switching import require_no_moving_jump
from rfsolve.problem.ties import Tie, held_by, ties
from rfsolve.problem.unknowns import Auxiliary
from rfsolve.symbolic import nodes
from rfsolve.symbolic.derivatives import differentiate, partial
from rfsolve.symbolic.nodes import ZERO, Axes, Node, Symbol

UNBOUNDED = "the energy has no minimum: it falls without bound"


class Lagrangian:
    """A problem's energy plus a multiplier times each constraint, as two densities."""

    def __init__(self, problem: Problem) -> None:
        if problem.domain.extent.has_time:
            raise ProblemError(
                "solve minimises an energy over space alone: in a time domain, state the equation"
            )
        self.stated = problem
        self.problem = problem = copy.copy(problem)
        self._extent, self._varied = problem.domain.extent, problem.symbols
        problem.unknowns, problem.totals = list(problem.unknowns), list(problem.totals)
        dimension = len(self._extent.axes)
        self._normal = [nodes.normal(axis, dimension) for axis in range(dimension)]
        self.inside = self.on_boundary = ZERO
        conditions: dict[Node, Relation] = {}
        terms = list(problem.energies)
        for density, region in terms:
            require_no_moving_jump(density, region, "the energy")
        terms += ((self._multiplied(total, ()), total.region) for total in problem.totals)
        for relation in problem.relations:
            if relation.is_interior:
                axes = self._extent.axes if relation.residual.axes else ()
                terms.append((self._multiplied(relation, axes), relation.region))
                if axes and relation.region is not problem.domain.interior:
                    raise ProblemError(
                        f"beside an energy, {relation} must hold in the whole domain"
                    )
            else:
                region = relation.region.with_ends_as_faces()
                if dimension == 1:
                    terms += ((self._multiplied(relation, ()), pin) for pin in _pins(region))
                if twin := conditions.get(relation.residual):
                    region = twin.region | region
                conditions[relation.residual] = Relation(region, relation.residual, relation.label)
        self._conditions = list(conditions.values())
        self._ties = ties(self._conditions)
        for density, region in terms:
            self._add(density, region.with_ends_as_faces())

    def _multiplied(self, constraint: Relation, axes: Axes) -> Node:
        multiplier = Auxiliary(f"the multiplier of {constraint}", axes)
        self.problem.unknowns.append(multiplier)
        return multiplier.nodes[0] * constraint.residual

    def _add(self, density: Node, region: Region) -> None:
        if self.problem.names_a_seam(region):
            raise ProblemError("an energy cannot act on a periodic face: spread it out")
        for patch in region.patches:
            part = nodes.call(np.where, patch.mask, density, 0)
            if patch.kind == "interior":
                self.inside += part
            elif patch.kind == "boundary":
                self.on_boundary += part
            elif len(self._normal) == 1 and part.traits & nodes.GRADIENT:
                raise ProblemError(
                    f"beside an energy, no slope can be held or loaded {region}, between the ends: "
                    "solve each span by itself"
                )
            elif len(self._normal) == 1:
                assert patch.points is not None
                self.inside += sum((self._at(part, x) for x in patch.points[:, 0].tolist()), ZERO)
            else:
                raise ProblemError(f"an energy {region} makes a singular solution: spread it out")

    def _at(self, quantity: Node, point: float) -> Node:
        """On a line, a density whose integral is a quantity at a point.

        It is the slope of the quantity times a ramp, which rises to one there from the last end.
        """
        x, box = nodes.coordinate(0), self._extent.box
        starts = self.problem.domain.interior.patches[0].section(box).stretches(0)[:, 0]
        start = float(starts[starts < point].max())
        (local,) = nodes.substitute([quantity], {x: nodes.constant(point)})
        (slope,) = differentiate([local * (x - start) / (point - start)], 0)
        is_before = nodes.call(np.greater, x, start) & nodes.call(np.less, x, point)
        return nodes.call(np.where, is_before, nodes.expanded(slope), 0)

    def stationary(self) -> Problem:
        """The problem of making it stationary, which has no energy."""
        problem, relations = self.problem, list(self.problem.relations)
        for symbol in self._varied:
            relations += self._for_field(symbol) if symbol.axes else [self._for_number(symbol)]
        if any(not relation.jets for relation in relations):
            # Nothing can balance a force that is the same for all fields.
            raise ProblemError(UNBOUNDED)
        problem.relations, problem.energies = relations, []
        return problem

    def _for_number(self, symbol: Symbol) -> Relation:
        """The integral of the derivative by a number is zero, with the work of the reactions."""
        domain, name = self.problem.domain, f"the energy's slope in {symbol.name}"
        slopes = partial([self.inside, self.on_boundary], nodes.jet(symbol))
        terms = list(zip(slopes, (domain.interior, domain.boundary), strict=True))
        for condition in self._conditions:
            if nodes.jet(symbol) in condition.jets and not self._has_plain_reaction(condition):
                raise ProblemError(
                    f"beside an energy, {symbol.name} may stand only in a condition on values "
                    f"along the boundary, unlike {condition}: state the equation"
                )
        for tie in self._ties:
            if any(nodes.jet(symbol) in condition.jets for condition in tie.conditions):
                terms.append((tie.work(symbol, self._forces(tie)), tie.region))
        if (total := sum((self.problem.integrated(*t, name) for t in terms), ZERO)) is ZERO:
            raise _no_part(symbol)
        return Relation(domain.interior, total, variation_label(symbol))

    def _for_field(self, symbol: Symbol) -> Iterator[Relation]:
        name, order, is_line = symbol.name, self._order(symbol), len(self._normal) == 1
        if (equation := self._variation(symbol, ())) is ZERO:
            raise _no_part(symbol)
        yield Relation(self.problem.domain.interior, equation, variation_label(symbol))
        if _highest(self.on_boundary, symbol) >= (max(order, 1) if is_line else 1):
            raise ProblemError(f"an energy on the boundary may have {name}, but no derivative")
        for level in range(order):
            for region, force in self._natural(symbol, level):
                if not is_line and level < order - 1:
                    raise ProblemError(
                        "solve cannot derive the conditions of a free edge from an energy of "
                        f"second derivatives: give {name} on all the boundary, or state the "
                        "equation and the edge's conditions"
                    )
                if force is not ZERO:
                    yield Relation(region, force, f"the natural boundary condition on {name}")

    def _order(self, symbol: Symbol) -> int:
        return _highest(self.inside, symbol)

    def _variation(self, symbol: Symbol, below: Axes) -> Node:
        """The Euler operator of the interior density, by a symbol's derivative along ``below``.

        A mixed derivative is shared equally among the orders in which it can be taken.
        """
        total = ZERO
        for jet in _jets_of(self.inside, symbol):
            rest = list(jet.payload.axes)
            if all(below.count(axis) <= rest.count(axis) for axis in below):
                share = 1.0
                for axis in below:
                    share *= rest.count(axis) / len(rest)
                    rest.remove(axis)
                term = partial([self.inside], jet)
                for axis in rest:
                    term = [-slope for slope in differentiate(term, axis)]
                total += share * term[0]
        return total

    def _force(self, symbol: Symbol, level: int) -> Node:
        """What multiplies the variation of a symbol's normal derivative of some order."""
        total, normal = ZERO, self._normal
        for axes in itertools.product(range(len(normal)), repeat=level + 1):
            total += math.prod((normal[axis] for axis in axes), start=self._variation(symbol, axes))
        (own,) = partial([self.on_boundary], nodes.jet(symbol, (0,) * level))
        return total + own * normal[0] ** level

    def _natural(self, symbol: Symbol, level: int) -> Iterator[tuple[Region, Node]]:
        """The parts of the boundary where a variation is free, and the force that is nil there."""
        free = Region(self._extent, self.problem.open_boundary(), "the free boundary")
        held = [c for c in self._conditions if self._level(c, symbol) == level]
        for condition in held:
            free = Region(self._extent, free.less(condition.region), str(free))
        if patches := [patch for patch in free.patches if not patch.is_empty()]:
            yield Region(self._extent, patches, str(free)), self._force(symbol, level)
        for tie in self._ties:
            first = next((field for field in tie.fields if self._order(field)), None)
            if not level and symbol == first and len(tie.fields) > len(tie.conditions):
                yield from ((tie.region, force) for force in tie.free_forces(self._forces(tie)))

    def _forces(self, tie: Tie) -> dict[Symbol, Node]:
        return {field: self._force(field, 0) for field in tie.fields}

    def _has_plain_reaction(self, condition: Relation) -> bool:
        """A plate's reaction has terms along its edge that no force here includes."""
        orders = [self._order(field) for field in held_by(condition)]
        return bool(orders) and (max(orders) <= 1 or len(self._normal) == 1)

    def _level(self, condition: Relation, symbol: Symbol) -> int | None:
        """Which normal derivative a condition holds; a stated flux replaces the natural one."""
        if not _jets_of(condition.residual, symbol):
            return None
        stated, order = _highest(condition.residual, symbol), self._order(symbol)
        if 0 < stated < order and nodes.jet(symbol) in condition.jets:
            raise ProblemError(
                f"solve cannot derive the natural condition beside {condition}, which ties a value "
                "to a slope: state the equation and its conditions"
            )
        return stated if stated < order else max(2 * order - 1 - stated, 0)


def variation_label(symbol: Symbol) -> str:
    """That of the equation which makes an energy stationary in a symbol."""
    return f"the least energy in {symbol.name}"


def _pins(region: Region) -> Iterator[Region]:
    """Each of its points."""
    for patch in region.patches:
        for point in () if patch.points is None else patch.points:
            yield Region(region.extent, [replace(patch, points=point[None])], str(region))


def _no_part(symbol: Symbol) -> ProblemError:
    return ProblemError(f"the energy leaves {symbol.name} undetermined: it has no part in it")


def _highest(graph: Node, symbol: Symbol) -> int:
    return max((len(jet.payload.axes) for jet in _jets_of(graph, symbol)), default=0)


def _jets_of(graph: Node, symbol: Symbol) -> list[Node]:
    return [jet for jet in nodes.unknown_jets([graph]) if jet.payload.symbol == symbol]
