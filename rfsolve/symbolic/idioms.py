"""Recognising what users wrote as one symbol, in the sums that it became."""

from typing import NamedTuple

import numpy as np

from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import Axes, Node


class Idiom(NamedTuple):
    """A derivative of a real or complex field, and perhaps "laplacian" or "dn" of that."""

    name: str
    axes: Axes
    operator: str | None = None


def recognise(node: Node, dimension: int) -> Idiom | None:
    """What a node is in one word, given the dimension of space."""
    if found := _derivative(node):
        return found
    # Both operators are sums with a term for each axis, and the last axis outermost.
    idioms, rest = set(), node
    for axis in reversed(range(dimension)):
        if axis and rest.op is not np.add:
            return None
        rest, term = rest.args if axis else (rest, rest)
        idioms.add(_term(term, axis, dimension))
        if None in idioms or len(idioms) > 1:
            return None
    return idioms.pop() if idioms else None


def _term(node: Node, axis: int, dimension: int) -> Idiom | None:
    is_flux = node.op is np.multiply and node.args[1] is nodes.normal(axis, dimension)
    operator, along = ("dn", (axis,)) if is_flux else ("laplacian", (axis, axis))
    found = _derivative(node.args[0] if is_flux else node)
    return Idiom(found.name, (), operator) if found and found.axes == along else None


def _derivative(node: Node) -> Idiom | None:
    if node.op is nodes.of_flux:
        return _derivative(node.args[0])
    if node.op == "jet":
        return Idiom(node.payload.symbol.name, node.payload.axes)
    if node.op is np.add and node.args[0].op == "jet" and node.args[1].op is np.multiply:
        (symbol, axes), (unit, partner) = node.args[0].payload, node.args[1].args
        name = symbol.name.removeprefix("real(").removesuffix(")")
        if unit.payload == 1j and _derivative(partner) == Idiom(f"imag({name})", axes):
            return Idiom(name, axes)
    return None
