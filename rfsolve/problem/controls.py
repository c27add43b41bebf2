"""Controls: the unknowns that observations are to determine, as the equations do the others."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence

import numpy as np

from rfsolve.geometry.placement import MIDPOINTS
from rfsolve.geometry.solids import BoxSolid
from rfsolve.geometry.sweep import MOST_SWEPT_DIMENSIONS
from rfsolve.problem.observations import Measurement
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.problem.unknowns import Parameter
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import Node, Symbol
from rfsolve.symbolic.program import Program, by_axis


def parameters_of(problem: Problem) -> list[Symbol]:
    """The symbols of its Parameters."""
    return [symbol for symbol in problem.symbols if isinstance(symbol.owner, Parameter)]


def guessed_numbers(problem: Problem, guesses: Mapping[Symbol, Node]) -> dict[Symbol, float]:
    """The values of their guesses."""
    symbols, extent = parameters_of(problem), problem.domain.extent
    point = by_axis(extent.somewhere[None], extent.has_time)
    values = Program([guesses.get(symbol, nodes.ZERO) for symbol in symbols])(point)
    return {s: float(np.ravel(value)[0]) for s, value in zip(symbols, values, strict=True)}


def coefficients_of(problem: Problem) -> list[Symbol]:
    """Those that multiply a field or themselves. The others are loads, as an amplitude is."""
    found = {
        jet.payload.symbol
        for relation in [*problem.relations, *problem.totals, *problem.measurements]
        for jet, factor in zip(relation.jets, relation.factors, strict=True)
        if any(own is jet or own.axes for own in nodes.unknown_jets([factor]))
    }
    owners = {symbol.owner.name for symbol in found}
    return [symbol for symbol in parameters_of(problem) if symbol.owner.name in owners]


def with_values(problem: Problem, values: Mapping[Symbol, float]) -> Problem:
    """With numbers for some Parameters, and without what then has no unknown."""
    held, graphs = copy.copy(problem), {nodes.jet(s): nodes.constant(v) for s, v in values.items()}

    def kept(relations: Sequence[Relation]) -> list[Relation]:
        pairs = zip(
            relations, nodes.substitute([r.written for r in relations], graphs), strict=True
        )
        return [r.moved(r.region, own) for r, own in pairs if own.traits & nodes.UNKNOWN]

    held.unknowns = [unknown for unknown in problem.unknowns if unknown.symbols[0] not in values]
    held.relations, held.totals = kept(problem.relations), kept(problem.totals)
    held.penalties = kept(problem.penalties)
    held.measurements = [
        Measurement(problem.domain.extent, m.source, quantity, m.values, m.noise)
        for m in problem.measurements
        for quantity in nodes.substitute([m.written], graphs)
    ]
    vars(held).pop("dependences", None)
    return held


def controls_of(problem: Problem) -> list[Symbol]:
    """Those of the Parameters, and of the regularised Fields unless the equations fix them."""
    regularised = {jet.payload.symbol for penalty in problem.penalties for jet in penalty.jets}
    fields = {s for s in problem.symbols if s.axes and not s.owner.is_auxiliary}
    laws = sum(r.is_interior and bool(r.residual.axes) for r in problem.relations)
    free = fields & regularised if laws <= len(fields - regularised) else set()
    return [s for s in problem.symbols if s in free or isinstance(s.owner, Parameter)]


def forward_problem(problem: Problem) -> Problem:
    """Without the objective, and without the conditions on controls alone."""
    forward, controls = copy.copy(problem), {*controls_of(problem)}
    forward.relations = [
        r for r in problem.relations if not controls.issuperset(j.payload.symbol for j in r.jets)
    ]
    forward.measurements, forward.penalties, forward.energies = [], [], []
    vars(forward).pop("dependences", None)
    return forward


def are_linear(problem: Problem) -> bool:
    """Whether the misfits are affine in all the unknowns, so that the cost has one minimum."""
    relations = [*problem.relations, *problem.totals, *problem.measurements, *problem.penalties]
    return all(relation.is_linear for relation in relations)


def constraints_of(problem: Problem) -> list[Relation]:
    """Relations that are single numbers and may bind a control."""
    return _counted(problem)[0]


def can_reduce(problem: Problem) -> bool:
    """Whether the equations may have a solution for any controls that meet their own conditions.

    Splines can meet those only on a box, and are not periodic.
    """
    controls, forward, extent = (
        controls_of(problem),
        forward_problem(problem),
        problem.domain.extent,
    )
    dimension = len(extent.axes) - extent.has_time
    is_box = dimension < 2 or isinstance(extent.solid, BoxSolid)
    own = [relation for relation in problem.relations if relation not in forward.relations]
    laws = sum(relation.is_interior for relation in forward.relations)
    return (
        bool(controls)
        and dimension <= MOST_SWEPT_DIMENSIONS
        and laws == sum(not s.owner.is_auxiliary for s in problem.symbols) - len(controls)
        and (laws < len(forward.relations) or bool(problem.periods))
        and all(jet.payload.symbol in controls for p in problem.penalties for jet in p.jets)
        and all(is_box and r.residual.axes and not r.is_interior for r in own)
        and not any(axis in problem.periods for symbol in controls for axis in symbol.axes)
        and not any(_counted(problem))
    )


def _counted(problem: Problem) -> tuple[list[Relation], int]:
    """The constraints; and on a line, where the first few are conditions, how many it lacks."""
    forward, controls, extent = (
        forward_problem(problem),
        controls_of(problem),
        problem.domain.extent,
    )
    is_line, found = len(extent.axes) == 1, list[Relation]()
    fields = [s for s in problem.symbols if s not in controls and is_line and not problem.periods]
    needed = sum(forward.order(symbol, extent.axes[0]) for symbol in fields)
    for relation in forward.relations:
        points = (patch.points for patch in relation.region.patches)
        if relation.is_interior:
            found += [relation] * (not relation.residual.axes)
        elif is_line or all(p is not None and p.shape[1] == len(extent.axes) for p in points):
            count = len(relation.region.nodes(MIDPOINTS, extent.box).points)
            found += [relation] * (count > needed)
            needed -= count * (count <= needed)
    return found, needed
