"""Dividing the fields of a linear problem by the growth exp(φ) that advection gives all its modes.

That keeps the eigenvalues, whose sensitivity to round-off would otherwise grow as exp(φ) does.
"""

from __future__ import annotations

import copy
import itertools
import math

import numpy as np

from rfsolve.arrays import EPSILON, Host
from rfsolve.problem.binding import Terms
from rfsolve.problem.pencil import Pencil, coefficients, pilot
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.symbolic import nodes
from rfsolve.symbolic.derivatives import differentiate
from rfsolve.symbolic.nodes import ONE, UNKNOWN, ZERO, Node
from rfsolve.symbolic.program import Program, by_axis, stack

# φ has the first of these degrees that follows the drift to a factor e over the domain.
_DEGREES = 1, 2, 6
# Growth is divided out if it costs this share of the digits between round-off and the tolerance.
_HARMFUL = 0.5
# A drift has a pole if its peak is so many times what only one in so many points exceeds.
_POLE = 10.0


def shared_growth(pencil: Pencil, tol: float) -> Node | None:
    """A polynomial φ that is at most about zero; None if the modes grow too little to matter."""
    return _growth(pencil, _HARMFUL * np.log(tol / EPSILON))


def imaginary_reach(pencil: Pencil, count: int, highest: float, has_poles: bool) -> float:
    """How far from the real line a value may lie that is lower than the last of so many.

    Only the drift that is no gradient can take it there.
    """
    problem = pencil.stated
    is_lone = len(pencil.problem.symbols) == 1 and pencil.order == 2
    # Krein and Rutman's lowest value is real, and so are all of Sturm and Liouville's.
    if is_lone and (count == 1 or (len(problem.domain.extent.axes) == 1 and not problem.periods)):
        return 0.0
    if (growth := _growth(pencil, 0.0)) is not None:
        pencil = Pencil(divided(problem, growth), pencil.eigenvalue)
    return pencil.bands.height(highest, 1 - has_poles / _POLE) if pencil.bands else 0.0


def _growth(pencil: Pencil, limit: float) -> Node | None:
    """None unless it varies by more than a limit."""
    problem, window = pencil.problem, pencil.problem.domain.extent.box
    equations = [r for r in pencil.equations if {1, 2} <= set(_orders(r)) <= {0, 1, 2}]
    if not equations or any(not symbol.axes for symbol in problem.symbols):
        return None
    sample, sides = pilot(problem.domain.interior), window.upper - window.lower
    drifts = [_drift(coefficients(pencil.stiffness(r), sample), len(sides)) for r in equations]
    drift = np.mean(drifts, axis=0)
    # That of an axis, as 2 / r, has a pole, and no mode grows by it.
    drift *= np.abs(drift).max(axis=0) <= _POLE * np.quantile(np.abs(drift), 1 - 1 / _POLE, axis=0)
    axes = [axis for axis in range(len(sides)) if axis not in problem.periods]
    if (np.abs(drift) @ sides).max() < limit or not axes:
        return None
    middle, places = (window.lower + window.upper) / 2, by_axis(sample.points, False)
    units = [(nodes.coordinate(axis) - middle[axis]) / sides[axis] for axis in axes]
    weights = np.sqrt(sample.weights / sample.weights.sum()) * sides[axes, None]
    for degree in _DEGREES:
        factors = (itertools.combinations_with_replacement(units, n + 1) for n in range(degree))
        powers = [math.prod(own, start=ONE) for own in itertools.chain(*factors)]
        slopes = [stack(Program(differentiate(powers, a))(places), len(drift)) for a in axes]
        matrix, target = np.hstack(slopes).T * weights.reshape(-1, 1), drift.T[axes] * weights
        amounts = np.linalg.lstsq(matrix, target.ravel())[0]
        if np.linalg.norm(matrix @ amounts - target.ravel()) < 1:
            break
    growth = sum((a * power for a, power in zip(amounts.tolist(), powers, strict=True)), ZERO)
    (values,) = stack(Program([growth])(places), len(drift))
    return growth - float(values.max()) if np.ptp(values) > limit else None


def _orders(relation: Relation) -> list[int]:
    return [len(jet.payload.axes) for jet in relation.jets]


def _drift(terms: Terms, dimension: int) -> Host:
    """The ∇φ that takes the first derivatives out of an equation, for the field it diffuses."""
    second = [jet for jet in terms if len(jet.axes) == 2]
    symbol = max(second, key=lambda jet: np.abs(terms[jet]).sum()).symbol
    count = len(terms[second[0]])
    tensor, vector = np.zeros((count, dimension, dimension)), np.zeros((count, dimension, 1))
    for (own, axes), values in terms.items():
        if own == symbol and len(axes) == 2:
            tensor[:, axes[0], axes[1]] += values
        elif own == symbol and axes:
            vector[:, axes[0], 0] = values
    inverse = np.linalg.pinv(np.nan_to_num(tensor + tensor.mT), hermitian=True)
    return np.asarray(np.nan_to_num(-inverse @ vector)[..., 0])


def divided(problem: Problem, growth: Node) -> Problem:
    """The linear, homogeneous problem that the same fields meet once they are divided by exp(φ)."""
    slopes = [differentiate([growth], axis)[0] for axis in problem.domain.extent.axes]

    def derivative(graph: Node, axis: int) -> Node:
        return differentiate([graph], axis)[0] + slopes[axis] * graph

    def transformed(relation: Relation) -> Relation:
        graph = relation.written if relation.is_interior else relation.residual
        new: dict[Node, Node] = {}
        for node in nodes.walk([graph], nodes.Lacking(UNKNOWN)):
            args = [new.get(arg, arg) for arg in node.args]
            if node.op == "jet":
                new[node] = nodes.jet(node.payload.symbol)
                for axis in node.payload.axes:
                    new[node] = derivative(new[node], axis)
            elif node.op in nodes.MARKS and relation.is_interior:
                new[node] = derivative(args[1], int(args[2].payload))
            else:
                new[node] = nodes.call(node.op, *args)
        return Relation(relation.region, new[graph], relation.label)

    twin = copy.copy(problem)
    twin.relations = [*map(transformed, problem.relations)]
    return twin
