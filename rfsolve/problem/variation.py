"""The equations that hold where an energy is stationary, with its natural boundary conditions.

They are derived symbolically, so an interface in the density becomes one in the equations.
"""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from rfsolve.errors import ProblemError
from rfsolve.geometry.regions import Patch, Region, face_mask
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.problem.unknowns import Auxiliary
from rfsolve.symbolic import nodes
from rfsolve.symbolic.derivatives import differentiate, partial
from rfsolve.symbolic.nodes import ZERO, Axes, Node, Symbol


class Lagrangian:
    """A problem's energy plus a multiplier times each constraint, as two densities."""

    def __init__(self, problem: Problem) -> None:
        if problem.domain.extent.has_time:
            raise ProblemError(
                "solve minimises an energy over space alone: in a time domain, state the equation"
            )
        self.problem = problem = copy.copy(problem)
        self._extent, self._varied = problem.domain.extent, problem.symbols
        problem.unknowns, problem.totals = list(problem.unknowns), list(problem.totals)
        self.inside = self.on_boundary = ZERO
        self._conditions: list[Relation] = []
        terms = list(problem.energies)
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
                region = self._as_surface(relation.region)
                self._conditions.append(Relation(region, relation.residual, relation.label))
        for density, region in terms:
            self._add(density, self._as_surface(region))

    def _multiplied(self, constraint: Relation, axes: Axes) -> Node:
        multiplier = Auxiliary(f"the multiplier of {constraint}", axes)
        self.problem.unknowns.append(multiplier)
        return multiplier.nodes[0] * constraint.residual

    def _as_surface(self, region: Region) -> Region:
        """In one dimension, a point at an end is a face."""
        solid, patches = self._extent.solid, []
        for patch in region.patches:
            if solid is None or solid.dimension > 1 or patch.points is None:
                patches.append(patch)
                continue
            at_end = np.abs(solid.distance(patch.points)) <= solid.slack
            masks = (face_mask(solid, 0, x) for x in patch.points[at_end, 0].tolist())
            patches += (Patch(self._extent, "boundary", mask) for mask in masks)
            patches += [replace(patch, points=patch.points[~at_end])] * (not at_end.all())
        return (
            region
            if patches == list(region.patches)
            else Region(self._extent, patches, str(region))
        )

    def _add(self, density: Node, region: Region) -> None:
        for patch in region.patches:
            part = nodes.call(np.where, patch.mask, density, 0)
            if patch.kind == "interior":
                self.inside += part
            elif patch.kind == "boundary":
                self.on_boundary += part
            else:
                raise ProblemError(f"an energy {region} makes a singular solution: spread it out")

    def stationary(self) -> Problem:
        """The problem of making it stationary, which has no energy."""
        problem, relations = self.problem, list(self.problem.relations)
        for symbol in self._varied:
            relations += self._for_field(symbol) if symbol.axes else [self._for_number(symbol)]
        problem.relations, problem.energies = relations, []
        return problem

    def _for_number(self, symbol: Symbol) -> Relation:
        """The integral of the derivative by a number is zero."""
        problem, domain, total = self.problem, self.problem.domain, ZERO
        slopes = partial([self.inside, self.on_boundary], nodes.jet(symbol))
        for slope, region in zip(slopes, (domain.interior, domain.boundary), strict=True):
            total += problem.integrated(slope, region, f"the energy's slope in {symbol.name}")
        return Relation(domain.interior, total, f"the least energy in {symbol.name}")

    def _for_field(self, symbol: Symbol) -> Iterator[Relation]:
        if (equation := self._variation(symbol, ())) is ZERO:
            raise ProblemError(
                f"the energy leaves {symbol.name} undetermined: it has no part in it"
            )
        label = f"the least energy in {symbol.name}"
        yield Relation(self.problem.domain.interior, equation, label)
        dimension = len(self._extent.axes)
        normal = [nodes.normal(axis, dimension) for axis in range(dimension)]
        order = max(len(jet.payload.axes) for jet in _jets_of(self.inside, symbol))
        if any(
            len(j.payload.axes) >= (max(order, 1) if dimension == 1 else 1)
            for j in _jets_of(self.on_boundary, symbol)
        ):
            raise ProblemError(
                f"an energy on the boundary may have {symbol.name}, but no derivative"
            )
        for level in range(order):
            for region, force in self._natural(symbol, level, normal):
                if dimension > 1 and level < order - 1:
                    raise ProblemError(
                        f"solve cannot derive the conditions of a free edge from an energy of "
                        f"second derivatives: give {symbol.name} on all the boundary, or state the "
                        "equation and the edge's conditions"
                    )
                yield Relation(region, force, f"the natural boundary condition on {symbol.name}")

    def _variation(self, symbol: Symbol, below: Axes) -> Node:
        """The Euler operator of the interior density, by the derivative of a symbol along ``below``.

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

    def _force(self, symbol: Symbol, level: int, normal: Sequence[Node]) -> Node:
        """What multiplies the variation of a symbol's normal derivative of some order."""
        total = ZERO
        for axes in itertools.product(range(len(normal)), repeat=level + 1):
            total += math.prod((normal[axis] for axis in axes), start=self._variation(symbol, axes))
        (own,) = partial([self.on_boundary], nodes.jet(symbol, (0,) * level))
        return total + own * normal[0] ** level

    def _natural(
        self, symbol: Symbol, level: int, normal: Sequence[Node]
    ) -> Iterator[tuple[Region, Node]]:
        """The parts of the boundary where a variation is free, and the force that vanishes there."""
        free = Region(self._extent, self.problem.open_boundary(), "the free boundary")
        held = [c for c in self._conditions if self._level(c, symbol) == level]
        for condition in held:
            free = Region(self._extent, free.less(condition.region), str(free))
        if patches := [patch for patch in free.patches if not patch.is_empty()]:
            yield Region(self._extent, patches, str(free)), self._force(symbol, level, normal)
        for condition in held:
            # Such as a slip wall: the force along the combinations that it allows must vanish.
            symbols = [jet.payload.symbol for jet in condition.jets if jet.payload.symbol.axes]
            is_alone = sum(c.region is condition.region for c in held) == 1
            if len(set(symbols)) > 1 and not level and is_alone and symbol in symbols:
                yield from self._allowed(condition, symbol, normal)

    def _allowed(
        self, condition: Relation, symbol: Symbol, normal: Sequence[Node]
    ) -> Iterator[tuple[Region, Node]]:
        pairs = [(j.payload, f) for j, f in zip(condition.jets, condition.factors, strict=True)]
        surface = [patch for patch in condition.region.patches if patch.kind == "boundary"]
        if surface and not any(jet.axes for jet, _ in pairs):
            slopes = {jet.symbol: factor for jet, factor in pairs if jet.symbol.axes}
            forces = {other: self._force(other, 0, normal) for other in slopes}
            along = sum((slopes[other] * forces[other] for other in slopes), ZERO)
            length = sum((slope**2 for slope in slopes.values()), ZERO)
            region = Region(self._extent, surface, str(condition.region))
            yield region, forces[symbol] - slopes[symbol] * along / length

    def _level(self, condition: Relation, symbol: Symbol) -> int | None:
        """Which normal derivative a condition holds; a stated flux replaces its natural condition."""
        if not (own := _jets_of(condition.residual, symbol)):
            return None
        order = max((len(jet.payload.axes) for jet in _jets_of(self.inside, symbol)), default=0)
        stated = max(len(jet.payload.axes) for jet in own)
        return stated if stated < order else max(2 * order - 1 - stated, 0)


def _jets_of(graph: Node, symbol: Symbol) -> list[Node]:
    return [jet for jet in nodes.unknown_jets([graph]) if jet.payload.symbol == symbol]
