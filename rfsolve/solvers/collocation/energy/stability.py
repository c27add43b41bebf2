"""The lowest mode of an energy's second variation, where one cell of features cannot follow it."""

from __future__ import annotations

import copy
from dataclasses import replace

import numpy as np

from rfsolve.adapt.collocation.start import as_data
from rfsolve.budget import Stuck
from rfsolve.context import Context
from rfsolve.discrete.collocation.form import StrongForm
from rfsolve.errors import ConvergenceError
from rfsolve.geometry.placement import Quadrature
from rfsolve.problem.pencil import Pencil
from rfsolve.problem.rows import Relation
from rfsolve.problem.unknowns import Parameter
from rfsolve.problem.variation import variation_label
from rfsolve.results.expansion import Expansion, Functions
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import ZERO, Node

# Only the value's sign matters.
_TOL = 0.1


def is_intricate(form: StrongForm) -> bool:
    """Whether modes may be singular: unless the domain is a box with one condition to a face."""
    solid, sides = form.extent.solid, form.window.upper - form.window.lower
    assert solid is not None
    masks = [p for relation in form.stated for p in relation.region.patches if p.kind == "boundary"]
    fills = np.isclose(form.interior.nodes(Quadrature(4)).weights.sum() / sides.prod(), 1, 1e-12, 0)
    return len(sides) > 1 and not (fills and all(p.surfaces is solid.surfaces for p in masks))


def softest_mode(
    form: StrongForm, base: Functions, context: Context
) -> tuple[float, Expansion] | None:
    """With its curvature at unit norm; None if there are multipliers or Parameters."""
    from rfsolve.solvers.collocation.spectra.eigs import by_least_squares

    problem, value = copy.copy(form.problem), Parameter("the least curvature")
    if any(symbol.owner.is_auxiliary or not symbol.axes for symbol in problem.symbols):
        return None
    data = {symbol: as_data(base, symbol, form.extent.axes) for symbol in problem.symbols}
    masses = {variation_label(symbol): value.nodes[0] * nodes.jet(symbol) for symbol in data}

    def linearised(relation: Relation) -> Node:
        if relation.is_linear:
            at_rest = dict.fromkeys(relation.jets, ZERO)
            return relation.residual - nodes.substitute([relation.residual], at_rest)[0]
        known = {j: nodes.jet(data[j.payload.symbol], j.payload.axes) for j in relation.jets}
        terms = zip(nodes.substitute(relation.factors, known), relation.jets, strict=True)
        return sum((factor * jet for factor, jet in terms), ZERO)

    problem.unknowns = [*problem.unknowns, value]
    problem.relations = [
        Relation(r.region, linearised(r) - masses.get(r.label, ZERO), r.label)
        for r in problem.relations
    ]
    rough = replace(context, tol=_TOL, best=None)
    try:
        values, modes = by_least_squares(Pencil(problem, value), value, 1, None, rough, None, None)
    except ConvergenceError:
        context.budget.require()
        raise Stuck("a stationary state was found, but not whether it is a minimum") from None
    mode = modes[0].functions
    assert isinstance(mode, Expansion)
    return float(values[0].real), mode
