"""Controls: the unknowns that observations are to determine, as the equations do the others."""

from __future__ import annotations

import copy

from rfsolve.geometry.placement import MIDPOINTS
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.problem.unknowns import Parameter
from rfsolve.symbolic.nodes import Symbol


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
    return forward


def constraints_of(problem: Problem) -> list[Relation]:
    """Relations that are single numbers and may bind a control.

    On a line, the first few are the conditions that its equations need.
    """
    forward, controls, extent = (
        forward_problem(problem),
        controls_of(problem),
        problem.domain.extent,
    )
    is_line, found = len(extent.axes) == 1, []
    fields = [s for s in problem.symbols if s not in controls]
    is_open = is_line and not problem.periods
    needed = sum(forward.order(s, extent.axes[0]) for s in fields) if is_open else 0
    for relation in forward.relations:
        points = (patch.points for patch in relation.region.patches)
        if relation.is_interior:
            found += [relation] * (not relation.residual.axes)
        elif is_line or all(p is not None and p.shape[1] == len(extent.axes) for p in points):
            count = len(relation.region.nodes(MIDPOINTS, extent.box).points)
            found += [relation] * (count > needed)
            needed -= count * (count <= needed)
    return found
