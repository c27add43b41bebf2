"""Complex graphs as pairs of real ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import COMPLEX, ZERO, Node, call

Pair: TypeAlias = tuple[Node, Node]


def _product(a: Pair, b: Pair) -> Pair:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _quotient(a: Pair, b: Pair) -> Pair:
    (real, imag), square = _product(a, (b[0], -b[1])), b[0] ** 2 + b[1] ** 2
    return real / square, imag / square


def _exp(a: Pair) -> Pair:
    return call(np.exp, a[0]) * call(np.cos, a[1]), call(np.exp, a[0]) * call(np.sin, a[1])


def _log(a: Pair) -> Pair:
    return call(np.log, call(np.hypot, *a)), call(np.arctan2, a[1], a[0])


def _cosh(a: Pair) -> Pair:
    return call(np.cosh, a[0]) * call(np.cos, a[1]), call(np.sinh, a[0]) * call(np.sin, a[1])


def _sinh(a: Pair) -> Pair:
    return call(np.sinh, a[0]) * call(np.cos, a[1]), call(np.cosh, a[0]) * call(np.sin, a[1])


def _power(a: Pair, b: Pair) -> Pair:
    return _product(a, a) if b == (nodes.TWO, ZERO) else _exp(_product(_log(a), b))


_RULES: dict[Any, Callable[..., Pair]] = {
    np.add: lambda a, b: (a[0] + b[0], a[1] + b[1]),
    np.subtract: lambda a, b: (a[0] - b[0], a[1] - b[1]),
    np.negative: lambda a: (-a[0], -a[1]),
    np.conjugate: lambda a: (a[0], -a[1]),
    np.real: lambda a: (a[0], ZERO),
    np.imag: lambda a: (a[1], ZERO),
    np.absolute: lambda a: (call(np.hypot, *a), ZERO),
    np.where: lambda test, a, b: (
        call(np.where, test[0], a[0], b[0]),
        call(np.where, test[0], a[1], b[1]),
    ),
    np.multiply: _product,
    nodes.damped_product: _product,
    np.divide: _quotient,
    np.power: _power,
    np.sqrt: lambda a: _power(a, (nodes.constant(0.5), ZERO)),
    np.exp: _exp,
    np.log: _log,
    np.cosh: _cosh,
    np.sinh: _sinh,
    np.tanh: lambda a: _quotient(_sinh(a), _cosh(a)),
    **dict.fromkeys(nodes.MARKS, lambda a, *_: a),
}


def real_parts(roots: Sequence[Node]) -> list[Node]:
    """The real and imaginary parts of some graphs. Rarer functions keep complex arguments."""
    order = nodes.walk(roots)
    if not any(node.traits & COMPLEX for node in order):
        return list(roots)
    pairs: dict[Node, Pair] = {}
    for node in order:
        args = [pairs[arg] for arg in node.args]
        if not any(own.traits & COMPLEX for own in (node, *node.args)):
            pairs[node] = call(node.op, *(real for real, _ in args)) if args else node, ZERO
        elif node.op in _RULES:
            pairs[node] = _RULES[node.op](*args)
        else:
            pairs[node] = call(np.real, node), call(np.imag, node)
    return [part for root in roots for part in pairs[root] if part is not ZERO]
