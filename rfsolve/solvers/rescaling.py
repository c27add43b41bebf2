"""The spectrum of a problem with strong advection, from that of its fields divided by a growth."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rfsolve.arrays import Host
from rfsolve.budget import ROUND_OFF, Stuck
from rfsolve.context import Context
from rfsolve.problem.pencil import Pencil
from rfsolve.problem.problem import Problem
from rfsolve.problem.similarity import divided
from rfsolve.problem.unknowns import Parameter
from rfsolve.results.solution import Solution
from rfsolve.solvers.collocation.solve import by_least_squares
from rfsolve.solvers.options import TIGHTEST_TOLERANCE
from rfsolve.symbolic import nodes
from rfsolve.symbolic.calculus import dot
from rfsolve.symbolic.expression import Expr
from rfsolve.symbolic.nodes import Node

Find = Callable[[Problem, Pencil, Context], tuple[Host, list[Solution]]]

# The share of the tolerance for the divided modes' errors. The rest is for fitting the products.
_SHARE = 0.3
# The growth gathers a mode where it is small, which magnifies its error about so many times.
_MAGNIFIED = 30.0


def by_rescaling(
    find: Find, problem: Problem, eigenvalue: Parameter, growth: Node, context: Context
) -> tuple[Host, list[Solution]]:
    """The values, and modes that are exp(growth) times those of the divided problem."""
    pencil = Pencil(scaled := divided(problem, growth), eigenvalue)
    factor = Expr(np.array(nodes.call(np.exp, growth)), problem.domain.extent.frame)
    fields, aim = pencil.problem.unknowns, _SHARE * context.tol
    tol, error = aim / _MAGNIFIED, np.inf
    while error > aim:
        with context.reporting(problem):
            if tol < TIGHTEST_TOLERANCE:
                raise Stuck(ROUND_OFF)
        values, modes = find(scaled, pencil, replace(context, tol=tol))
        error = max(mode.error_of(factor * field) for mode in modes for field in fields)
        tol = min(tol, max(mode.error_estimate or tol for mode in modes)) * aim / error / 2
    moved = {j.payload.symbol.owner.name for r in pencil.equations for j in pencil.mass(r).jets}
    weighed = [i for i, field in enumerate(fields) if field.name in moved] or range(len(fields))

    def product(first: list[Expr], second: list[Expr]) -> complex:
        density = sum(dot(np.conj(first[i]), second[i]) for i in weighed)
        return complex(modes[0].integrate(density))

    products, found = list[list[Expr]](), list[Solution]()
    for value, mode in zip(values.tolist(), modes, strict=True):
        own = [mode[factor * field] for field in fields]
        for earlier, other in zip(values, products, strict=False):
            if abs(earlier - value) <= tol * abs(value):
                part = np.real_if_close(product(other, own)).item()
                own = [a - part * b for a, b in zip(own, other, strict=True)]
        products.append([data / product(own, own).real ** 0.5 for data in own])
        items = [field == data for field, data in zip(fields, products[-1], strict=True)]
        items += [eigenvalue == value] * (eigenvalue.is_complex or not value.imag)
        fitted, fitting = Problem(items), replace(context, tol=context.tol - aim)
        with fitting.reporting(fitted):
            answer = by_least_squares(fitted, None, {}, None, None, fitting)
        answer = answer._replace(error=answer.error + error, formulation=mode.stats.formulation)
        found.append(answer.solution(fitted, mode.stats.steps, context.budget.seconds()))
    return values, found
