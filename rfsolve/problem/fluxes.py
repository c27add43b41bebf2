"""An equation as a balance law, ``-div(flux) + source == 0``, from how it was written."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

import numpy as np

from rfsolve.problem.rows import Relation
from rfsolve.symbolic import nodes
from rfsolve.symbolic.calculus import HostFunction
from rfsolve.symbolic.derivatives import differentiate, partial
from rfsolve.symbolic.nodes import COMPLEX, GRADIENT, ONE, PIECEWISE, UNKNOWN, ZERO, Node, Symbol


class Law(NamedTuple):
    """Both parts have only the fields' values and gradients."""

    source: Node
    flux: list[Node]


class _Term(NamedTuple):
    """A real unknown that stands for a derivative, and the axes and quantities that it sums."""

    slot: Node
    parts: list[tuple[int, Node]]


def balance_law(
    written: Node, traced: Container[Symbol], dimension: int, held: Container[Symbol] = ()
) -> Law | None:
    """The law of a real residual, if it has one. Only ``traced`` symbols may keep a gradient.

    The flux is what stands under a derivative. A factor in front is divided out if all such terms
    share it, and else moved inside, as in ``a u_xx = (a u_x)_x - a_x u_x``. One made of
    ``held`` numbers always moves inside, so that the law stays linear in them.
    """
    bare, terms = _without_divergences(written, traced)
    slots = [term.slot for term in terms]
    weights = [partial([bare], slot)[0] for slot in slots]
    if not set(slots).isdisjoint(nodes.unknown_jets([*weights, *_tests([bare])])):
        return None
    (source,) = nodes.substitute([bare], dict.fromkeys(slots, ZERO))
    used = [
        (term, weight) for term, weight in zip(terms, weights, strict=True) if weight is not ZERO
    ]
    factors = [_factored(weight) for _, weight in used]
    if len(shared := {tuple(sorted(rest, key=lambda f: id(f[0]))) for _, rest in factors}) == 1:
        kept = ONE
        for factor, power in shared.pop():
            symbols = [jet.payload.symbol for jet in nodes.unknown_jets([factor])]
            if symbols and not factor.axes and all(symbol in held for symbol in symbols):
                kept = kept * factor if power > 0 else kept / factor
            else:
                source = source / factor if power > 0 else source * factor
        used = [(term, c * kept) for (term, _), (c, _) in zip(used, factors, strict=True)]
    flux = [ZERO] * dimension
    for term, weight in used:
        is_opaque = any(isinstance(node.op, HostFunction) for node in nodes.walk([weight]))
        if is_opaque or weight.traits & (GRADIENT | PIECEWISE):
            return None
        for axis, quantity in term.parts:
            flux[axis] -= weight * quantity
            source -= differentiate([weight], axis)[0] * quantity
    law = Law(nodes.expanded(source), [nodes.expanded(part) for part in flux])
    return law if is_first_order([law.source, *law.flux], traced) else None


def eliminated(relations: list[Relation]) -> list[Relation]:
    """The relations, with each field that first-order equations give replaced in the others.

    That makes Darcy's pair, ``q == -k grad(p)`` and ``div(q) == 0``, one law of second order.
    """
    equations = [r for r in relations if r.is_interior and r.residual.traits & GRADIENT]
    orders = {r: [len(jet.payload.axes) for jet in r.jets] for r in equations}
    # A field stays if it has a second derivative, or if its gradient gives another field.
    stay = {jet.payload.symbol for r in equations for jet in r.jets if len(jet.payload.axes) > 1}
    given: dict[Symbol, Node] = {}
    kept = []
    for stated in sorted(equations, key=lambda r: sum(orders[r])):
        moved = {jet.payload.symbol for jet in stated.jets if jet.payload.axes}
        if max(orders[stated]) > 1 or not moved.isdisjoint(given):
            continue
        relation = _replaced(stated, given)
        tested = nodes.unknown_jets(_tests([relation.residual]))
        for jet, factor in zip(relation.jets, relation.factors, strict=True):
            symbol = jet.payload.symbol
            is_plain = symbol.axes and symbol not in stay | moved and jet not in tested
            if is_plain and factor is not ZERO and not factor.traits & UNKNOWN:
                value = -nodes.substitute([relation.written], {jet: ZERO})[0] / factor
                given = dict(
                    zip(given, nodes.substitute([*given.values()], {jet: value}), strict=True)
                )
                given[symbol] = value
                stay |= moved
                kept.append(stated)
                break
    return [r if r in kept else _replaced(r, given) for r in relations] if given else relations


def _replaced(relation: Relation, given: dict[Symbol, Node]) -> Relation:
    graphs = {}
    for jet in (j for j in nodes.unknown_jets([relation.written]) if j.payload.symbol in given):
        graphs[jet] = given[jet.payload.symbol]
        for axis in jet.payload.axes:
            (graphs[jet],) = differentiate([graphs[jet]], axis)
    written = nodes.substitute([relation.written], graphs)[0]
    return Relation(relation.region, written, relation.label) if graphs else relation


def is_first_order(graphs: list[Node], traced: Container[Symbol]) -> bool:
    """Whether graphs have no derivative but traced symbols' gradients, and none of a jump."""
    jets = (jet.payload for jet in nodes.unknown_jets(graphs))
    return all(len(axes) <= (symbol in traced) for symbol, axes in jets) and not any(
        node.op is nodes.across and nodes.fixed_tests([node.args[1]]) for node in nodes.walk(graphs)
    )


def _tests(graphs: list[Node]) -> list[Node]:
    return [node for node in nodes.walk(graphs) if node.op in nodes.COMPARISONS]


def _without_divergences(written: Node, traced: Container[Symbol]) -> tuple[Node, list[_Term]]:
    """A residual with slots for its outermost derivatives of fluxes."""
    marks = {node for node in nodes.walk([written]) if node.op in nodes.MARKS}
    visible = [written, *(arg for node in nodes.walk([written], marks) for arg in node.args)]
    terms, slots = [], {}
    for node in dict.fromkeys(visible):
        if node in marks:
            parts = [(int(node.args[2].payload), node.args[1])]
        elif node.traits & GRADIENT and node.op == "jet":
            symbol, axes = node.payload
            if len(axes) <= (symbol in traced):
                continue
            # A mixed derivative is shared between the two orders in which it can be taken.
            lower = [nodes.jet(symbol, axes[:i] + axes[i + 1 :]) for i in range(len(axes))]
            shares = dict(zip(axes, lower, strict=True))
            parts = [(axis, jet / len(shares)) for axis, jet in shares.items()]
        else:
            continue
        slots[node] = ZERO
        for part, unit in [(np.real, ONE), (np.imag, 1j * ONE)][: 1 + bool(node.traits & COMPLEX)]:
            slot = nodes.jet(Symbol("", ()))
            terms.append(_Term(slot, [(axis, nodes.call(part, q)) for axis, q in parts]))
            slots[node] += unit * slot
    return nodes.substitute([written], slots)[0], terms


def _factored(node: Node) -> tuple[float, list[tuple[Node, int]]]:
    """A real product as a constant and its other factors, each with the power 1 or -1."""
    if node.op == "constant":
        return node.payload, []
    if node.op is np.negative:
        constant, factors = _factored(node.args[0])
        return -constant, factors
    if node.op is np.multiply or node.op is np.divide:
        (a, first), (b, second) = map(_factored, node.args)
        power = 1 if node.op is np.multiply else -1
        return a * b**power, first + [(factor, power * own) for factor, own in second]
    return 1.0, [(node, 1)]
