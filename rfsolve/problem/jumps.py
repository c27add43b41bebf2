"""What must be continuous across an interface, derived from the equations.

The derivative of a jump is a delta function. So a quantity that is differentiated twice cannot
jump, and the jumps of those that are differentiated once must cancel: that is the flux balance.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import UNDERFLOW
from rfsolve.errors import ProblemError
from rfsolve.problem.rows import Relation
from rfsolve.symbolic import nodes
from rfsolve.symbolic.derivatives import partial
from rfsolve.symbolic.nodes import COMPLEX, ONE, PIECEWISE, TIME, UNKNOWN, ZERO, Node, Symbol

_PARTS = np.real, np.imag


class Balance(NamedTuple):
    """A quantity's value on one side, plus ``parity`` times its value on the other, is zero.

    Each side has its own outward normal, so a flux has parity 1 and a plain value -1.
    """

    quantity: Node
    parity: float
    label: str


class _Derivative(NamedTuple):
    node: Node
    operand: Node
    axis: int


Agree = Callable[[Sequence[Node], set[Node]], bool]
"""Whether some graphs are the same on both sides, if only the given jets are."""


def balances(
    equations: Sequence[Relation], strict: Sequence[Relation], dimension: int, agree: Agree
) -> list[Balance]:
    """The interface conditions of some equations, and of those that allow no jump at all."""
    normal = [nodes.normal(axis, dimension) for axis in range(dimension)]
    outer = {equation: _derivatives(equation.residual) for equation in equations}
    smooth = [d for relation in strict for d in _derivatives(relation.residual)]
    smooth += _beneath([*smooth, *(d for own in outer.values() for d in own)])
    continuous = {d.operand for d in smooth}

    found = []
    for equation, derivatives in outer.items():
        members = [d for d in derivatives if d.operand not in continuous]
        flux = _flux(equation.residual, members, normal, lambda graphs: agree(graphs, continuous))
        smooth += (d for d in derivatives if flux is None or d.operand in continuous)
        if flux is None and any(d.node.op is nodes.across for d in members):
            raise ProblemError(
                f"{equation} multiplies derivatives of jumps by different jumping coefficients, "
                "which has no meaning at the interface: write its flux under one rf.div"
            )
        if flux not in (None, ZERO):
            found.append(Balance(flux, 1.0, f"the flux of {equation} across an interface"))

    # Nothing is differentiated across an interface that runs along the derivative.
    across: dict[Node, dict[int, None]] = {}
    for derivative in smooth:
        across.setdefault(derivative.operand, {})[derivative.axis] = None
    for operand, axes in across.items():
        weight = ONE if len(axes) == dimension else sum((normal[a] ** 2 for a in axes), ZERO)
        for part in _PARTS:
            if (quantity := nodes.call(part, weight * operand)) is not ZERO:
                found.append(Balance(quantity, -1.0, "continuity across an interface"))
    return found


def _derivatives(graph: Node) -> list[_Derivative]:
    """The outermost derivatives along space of what may jump."""
    marks = {n for n in nodes.walk([graph]) if n.op is nodes.across and n.args[2].payload != TIME}
    visible = nodes.walk([graph], marks)
    found = []
    for node in dict.fromkeys([graph, *(arg for n in visible for arg in n.args)]):
        if node in marks:
            found.append(_Derivative(node, node.args[1], int(node.args[2].payload)))
        elif node.op == "jet" and node.traits & UNKNOWN and set(node.payload.axes) - {TIME}:
            symbol, (*rest, axis) = node.payload
            found.append(_Derivative(node, nodes.jet(symbol, tuple(rest)), axis))
    return found


def _beneath(derivatives: Iterable[_Derivative]) -> list[_Derivative]:
    found: dict[_Derivative, None] = {}
    pending = list(derivatives)
    while pending:
        inner = [d for d in _derivatives(pending.pop().operand) if d not in found]
        found |= dict.fromkeys(inner)
        pending += inner
    return list(found)


def _flux(
    residual: Node,
    members: Sequence[_Derivative],
    normal: Sequence[Node],
    agree: Callable[[Sequence[Node]], bool],
) -> Node | None:
    """The strength of the delta function on one side; None if the two sides have no common form."""
    # Each derivative's real and imaginary parts become unknowns, to differentiate by.
    slots = {d.node: [nodes.jet(Symbol("", ())) for _ in _PARTS] for d in _derivatives(residual)}
    hidden = {n: a + 1j * b if n.traits & COMPLEX else a for n, (a, b) in slots.items()}
    (bare,) = nodes.substitute([residual], hidden)
    operands = [nodes.call(part, member.operand) for member in members for part in _PARTS]
    weights = [partial([bare], s)[0] * normal[m.axis] for m in members for s in slots[m.node]]
    shown = {
        slot: nodes.call(part, node)
        for node, own in slots.items()
        for slot, part in zip(own, _PARTS, strict=True)
    }
    weights = nodes.substitute(weights, shown)
    if any(weight.traits & (PIECEWISE | UNKNOWN) for weight in weights):
        # A factor of the whole equation may jump, as a heat capacity does.
        size = nodes.call(np.sqrt, sum((weight**2 for weight in weights), ZERO)) + UNDERFLOW
        weights = [weight / size for weight in weights]
        if not agree(weights):
            return None
    return sum((w * operand for w, operand in zip(weights, operands, strict=True)), ZERO)


def from_inside(graph: Node, tests: Iterable[Node], dimension: int, distance: float) -> Node:
    """A graph on a surface, with some of its conditions decided just behind the normal."""
    behind = {
        nodes.coordinate(a): nodes.coordinate(a) - distance * nodes.normal(a, dimension)
        for a in range(dimension)
    }
    tests = list(tests)
    moved = dict(zip(tests, nodes.substitute(tests, behind), strict=True))
    return nodes.substitute([graph], moved)[0] if moved else graph
