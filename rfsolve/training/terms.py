"""A problem as the terms of a loss: equations to be squared, and energy densities."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from rfsolve.arrays import Host
from rfsolve.errors import ProblemError
from rfsolve.geometry.placement import Sample
from rfsolve.geometry.regions import Region
from rfsolve.models.jets import Operator, plain
from rfsolve.problem.items import Energy, On, Periodic
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.symbolic import nodes
from rfsolve.symbolic.derivatives import partial
from rfsolve.symbolic.expression import Equation
from rfsolve.symbolic.nodes import NONLOCAL, ZERO, Jet, Node, Symbol
from rfsolve.symbolic.program import StagedProgram, by_axis, stack


class Seam(NamedTuple):
    """A periodic column of the points, and the position of its far face."""

    column: int
    stop: float


class Reading(NamedTuple):
    """An operator applied to a symbol; across a seam, less the same on the far face."""

    symbol: Symbol
    operator: Operator
    seam: Seam | None


class Term:
    """A function of some ``readings`` of the model, on a region.

    Derivatives that enter the ``stated`` relation only through a sum with constant coefficients
    are one reading, so that u_t - Δu costs a single channel. In ``relation`` the first of them
    stands for the sum.
    """

    def __init__(self, stated: Relation, is_energy: bool = False, seam: Seam | None = None) -> None:
        self.stated, self.is_energy, self.seam = stated, is_energy, seam
        operators = {jet: plain(derivative_of(jet.payload)) for jet in stated.jets}
        absorbed = {}
        for (first, unit), *others in _constant_sums(stated):
            operators[first] += tuple((derivative_of(j.payload), c / unit) for j, c in others)
            absorbed.update({jet: ZERO for jet, _ in others})
        (residual,) = nodes.substitute([stated.residual], absorbed)
        self.relation = Relation(stated.region, residual, stated.label)
        self.readings = [Reading(j.payload.symbol, operators[j], seam) for j in self.relation.jets]

    def __repr__(self) -> str:
        return self.stated.label

    @property
    def region(self) -> Region:
        """Where the term counts."""
        return self.stated.region

    def second_derivatives(self, sample: Sample, readings: Host) -> Host:
        """The Hessian in the readings, row by row, at each point."""
        data = self._hessian.data(
            by_axis(sample.points, self.region.extent.has_time), sample.normals
        )
        return stack(self._hessian(data, readings), len(sample.points))

    @cached_property
    def _hessian(self) -> StagedProgram:
        jets, factors = self.relation.jets, self.relation.factors
        return StagedProgram([entry for jet in jets for entry in partial(factors, jet)], jets)


def derivative_of(jet: Jet) -> tuple[int, ...]:
    """A jet's derivative in the columns of its symbol's own model."""
    return tuple(map(jet.symbol.axes.index, jet.axes))


def terms_of(problem: Problem) -> list[Term]:
    """The equations, the energies and the periodicity; whatever else is stated raises."""
    for item in problem.items:
        if not isinstance(item, Equation | On | Periodic | Energy):
            raise ProblemError(f"a Loss has no term for {item}: use rf.solve")
    stated = [Relation(region, density, "an energy") for density, region in problem.energies]
    for relation in (*problem.relations, *stated):
        if relation.residual.traits & NONLOCAL:
            raise ProblemError(f"a Loss is pointwise, so it cannot hold the integral in {relation}")
        if any(node.op is nodes.across for node in nodes.walk([relation.residual])):
            raise ProblemError(
                f"{relation} has a material interface, where one smooth model cannot keep the "
                "flux continuous: use rf.solve, or state the energy with rf.minimize"
            )
    terms = [Term(r) for r in problem.relations] + [Term(r, is_energy=True) for r in stated]
    return terms + list(_periodic_terms(problem, stated))


def _periodic_terms(problem: Problem, energies: list[Relation]) -> Iterator[Term]:
    """Across each seam: the value, and each normal derivative below the order of the problem."""
    domain, used = problem.domain, [jet.payload for energy in energies for jet in energy.jets]
    for axis, (start, stop) in problem.periods.items():
        column = domain.extent.axes.index(axis)
        name = str(domain.coords[column])
        face = domain.face(**{name: start})
        for symbol in problem.symbols:
            orders = [jet.axes.count(axis) for jet in used if jet.symbol == symbol]
            needed = max(1, problem.order(symbol, axis), *orders) if axis in symbol.axes else 0
            for order in range(needed):
                jump = nodes.jet(symbol, (axis,) * order)
                label = f"periodicity in {name}, on {face}"
                yield Term(Relation(face, jump, label), seam=Seam(column, stop))


def _constant_sums(relation: Relation) -> list[list[tuple[Node, float]]]:
    """For each symbol, the derivatives whose coefficient is a number, with that number."""
    tests = (node for node in nodes.walk([relation.residual]) if node.op in nodes.COMPARISONS)
    compared = set(nodes.unknown_jets(tests))
    sums: dict[Symbol, list[tuple[Node, float]]] = {}
    # The highest order comes first: its coefficient becomes 1, which spares the most products.
    pairs = zip(relation.jets, relation.factors, strict=True)
    for jet, factor in sorted(pairs, key=lambda pair: -len(pair[0].payload.axes)):
        if jet.payload.axes and factor.op == "constant" and factor.payload and jet not in compared:
            sums.setdefault(jet.payload.symbol, []).append((jet, factor.payload))
    return list(sums.values())
