"""Interval arithmetic: bounds on real graphs over many boxes at once.

Bounds are NaN where a graph has no value. They are not rounded outwards, since they guide a search.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from rfsolve.errors import ProblemError
from rfsolve.symbolic import nodes
from rfsolve.symbolic.derivatives import differentiate
from rfsolve.symbolic.nodes import COMPLEX, PIECEWISE, ZERO, Node

Bounds: TypeAlias = tuple[Any, Any]

SUMS = frozenset({np.add, np.subtract, np.negative})
_POLYNOMIAL = frozenset({*SUMS, np.multiply})
# A function with no rule is sampled evenly over its argument, and where it has its first extrema.
_SHARES, _LANDMARKS = np.linspace(0, 1, 9), np.linspace(-4, 4, 17)


def _hull(*values: Any) -> Bounds:
    """NaN is ignored, as it comes from 0 times infinity."""
    low = high = values[0]
    for value in values[1:]:
        low, high = np.fmin(low, value), np.fmax(high, value)
    return low, high


def _product(a: Bounds, b: Bounds) -> Bounds:
    return _hull(*(x * y for x in _ends(a) for y in _ends(b)))


def _ends(a: Bounds) -> Sequence[Any]:
    return a[:1] if a[0] is a[1] else a


def _reciprocal(a: Bounds) -> Bounds:
    low, high = a
    return (
        np.where((low < 0) & (high >= 0), -np.inf, np.divide(1.0, high)),
        np.where((low <= 0) & (high > 0), np.inf, np.divide(1.0, low)),
    )


def _modulus(a: Bounds) -> Bounds:
    return np.maximum(np.maximum(a[0], -a[1]), 0.0), np.maximum(-a[0], a[1])


def _even(function: Callable[[Any], Any], a: Bounds) -> Bounds:
    low, high = _modulus(a)
    return function(low), function(high)


def _monotone(domain: tuple[float, float], function: Callable[[Any], Any], a: Bounds) -> Bounds:
    first, last = function(np.maximum(a[0], domain[0])), function(np.minimum(a[1], domain[1]))
    return np.minimum(first, last), np.maximum(first, last)


def _power(a: Bounds, b: Bounds) -> Bounds:
    if np.ndim(exponent := b[0]):
        low, high = _product(_monotone((0.0, np.inf), np.log, a), b)
        return np.exp(low), np.exp(high)
    if exponent < 0:
        return _reciprocal(_power(a, (-exponent, -exponent)))
    if exponent % 2 == 0:
        return _even(lambda x: x**exponent, a)
    return _monotone((0.0 if exponent % 1 else -np.inf, np.inf), lambda x: x**exponent, a)


def _passes(a: Bounds, phase: float, period: Any) -> Any:
    return (a[1] - phase) // period > (a[0] - phase) // period


def _wave(function: Callable[[Any], Any], crest: float, a: Bounds) -> Bounds:
    low, high = _hull(*map(function, a))
    has_trough, has_crest = (_passes(a, crest + k, 2 * np.pi) for k in (np.pi, 0.0))
    return np.where(has_trough, -1.0, low), np.where(has_crest, 1.0, high)


def _unless(is_broken: Any, whole: Bounds, smooth: Bounds) -> Bounds:
    return np.where(is_broken, whole[0], smooth[0]), np.where(is_broken, whole[1], smooth[1])


def _remainder(function: Callable[..., Any], a: Bounds, b: Bounds) -> Bounds:
    period = _modulus(b)[1]
    is_signed = a[0] < 0 if function is np.fmod else b[0] < 0
    smooth = _hull(*(function(x, y) for x in a for y in b))
    wraps = _passes(a, 0.0, period) | (b[0] < b[1])
    return _unless(wraps, (-period * is_signed, period), smooth)


def _angle(y: Bounds, x: Bounds) -> Bounds:
    is_cut = (x[0] <= 0) & (y[0] < 0) & (y[1] >= 0)
    return _unless(is_cut, (-np.pi, np.pi), _hull(*(np.arctan2(b, a) for b in y for a in x)))


def _chosen(test: Bounds, a: Bounds, b: Bounds) -> Bounds:
    return _unless(test[0] > 0, a, _unless(test[1] > 0, _hull(*a, *b), b))


def _increasing(function: Callable[..., Any], *args: Bounds) -> Bounds:
    return 1.0 * function(*(a[0] for a in args)), 1.0 * function(*(a[1] for a in args))


def _less(function: Callable[..., Any], a: Bounds, b: Bounds) -> Bounds:
    return 1.0 * function(a[1], b[0]), 1.0 * function(a[0], b[1])


def _sampled(function: Callable[..., Any], *args: Bounds) -> Bounds:
    """Only the last argument varies."""
    low, high = (np.asarray(end)[..., None] for end in np.broadcast_arrays(*args[-1]))
    trials = np.concatenate([low + (high - low) * _SHARES, _LANDMARKS.clip(low, high)], axis=-1)
    values = function(*(a[0] for a in args[:-1]), trials)
    return np.fmin.reduce(values, axis=-1), np.fmax.reduce(values, axis=-1)


def meet(natural: Any, centred: Any) -> Any:
    """Marks two formulas for one value, so that its bounds are the tighter of theirs."""
    return natural


_DOMAINS = {
    (-np.inf, np.inf): "cbrt exp exp2 expm1 arctan sinh tanh arcsinh erf erfc erfcx erfi ndtr "
    "expit floor ceil rint trunc",
    (0.0, np.inf): "sqrt log log2 log10 exp1 k0 k1",
    (-1.0, np.inf): "log1p",
    (1.0, np.inf): "arccosh",
    (-1.0, 1.0): "arcsin arccos arctanh",
    (0.0, 1.0): "logit",
}
DOMAINS = {name: domain for domain, own in _DOMAINS.items() for name in own.split()}
"""The arguments at which each monotone function has a value."""
# These take the function first, and then the bounds of its arguments.
_FAMILIES: dict[str, Callable[..., Bounds]] = {
    **{n: partial(_monotone, domain) for n, domain in DOMAINS.items()},
    **dict.fromkeys(["cosh", "i0", "absolute"], _even),
    **dict.fromkeys(["add", "maximum", "minimum", "logaddexp", "logaddexp2"], _increasing),
    **dict.fromkeys(["logical_and", "logical_or"], _increasing),
    **dict.fromkeys(["less", "less_equal"], _less),
    **dict.fromkeys(["greater", "greater_equal"], lambda f, a, b: _less(f, a[::-1], b[::-1])),
    **dict.fromkeys(["remainder", "fmod"], _remainder),
    **dict.fromkeys(["multiply", "damped_product"], lambda _, a, b: _product(a, b)),
    **dict.fromkeys(["across", "of_flux", "cutoff"], lambda _, a, *rest: a),
    "subtract": lambda _, a, b: (a[0] - b[1], a[1] - b[0]),
    "negative": lambda _, a: (-a[1], -a[0]),
    "logical_not": lambda _, a: (1 - a[1], 1 - a[0]),
    "divide": lambda _, a, b: _product(a, _reciprocal(b)),
    "floor_divide": lambda _, a, b: _increasing(np.floor, _product(a, _reciprocal(b))),
    "power": lambda _, a, b: _power(a, b),
    "sin": lambda f, a: _wave(f, np.pi / 2, a),
    "cos": lambda f, a: _wave(f, 0.0, a),
    "tan": lambda f, a: _unless(_passes(a, np.pi / 2, np.pi), (-np.inf, np.inf), _increasing(f, a)),
    "hypot": lambda f, a, b: _increasing(f, _modulus(a), _modulus(b)),
    "arctan2": lambda _, y, x: _angle(y, x),
    "where": lambda _, *args: _chosen(*args),
    "meet": lambda _, a, b: (np.fmax(a[0], b[0]), np.fmin(a[1], b[1])),
}


def has_rule(node: Node) -> bool:
    """Whether an operation's bounds follow from those of its arguments."""
    if not node.args or any(own.traits & COMPLEX for own in (node, *node.args)):
        return False
    is_special = isinstance(node.op, np.ufunc) and all(a.op == "constant" for a in node.args[:-1])
    return is_special or node.op.__name__ in _FAMILIES


class Enclosure:
    """Bounds on some outputs, given those of the ``leaves`` beneath which there is no rule."""

    def __init__(self, outputs: Sequence[Node], leaves: Collection[Node]) -> None:
        self._outputs, self._order = outputs, nodes.walk(outputs, set(leaves))
        self._squares: dict[Node, tuple[Node, float]] = {}
        """Products such as ``-z * z``, whose factors have the same sign."""
        for node in (node for node in self._order if node.op is np.multiply):
            (base, first), (other, last) = (_unscaled(arg, leaves) for arg in node.args)
            if base is other:
                self._squares[node] = base, first * last

    def __call__(self, leaves: Mapping[Node, Bounds]) -> list[Bounds]:
        found = dict(leaves)
        with np.errstate(all="ignore"):
            for node in self._order:
                if node in self._squares:
                    base, factor = self._squares[node]
                    found[node] = _product(_even(np.square, found[base]), (factor, factor))
                elif node.args:
                    rule: Callable[..., Bounds] = _FAMILIES.get(node.op.__name__, _sampled)
                    found[node] = rule(node.op, *[found[arg] for arg in node.args])
                else:
                    found[node] = node.payload, node.payload
        return [found[node] for node in self._outputs]


def _unscaled(node: Node, leaves: Collection[Node]) -> tuple[Node, float]:
    """What a node is a constant multiple of, and that multiple."""
    factor = 1.0
    while node not in leaves and node.op in (np.negative, np.multiply, np.divide):
        first, last = node.args[0], node.args[-1]
        if node.op is np.negative:
            node, factor = first, -factor
        elif last.op == "constant":
            node, factor = first, node.op(factor, last.payload)
        elif first.op == "constant" and node.op is np.multiply:
            node, factor = last, factor * first.payload
        else:
            break
    return node, factor


def centre(axis: int) -> Node:
    """A leaf for the middle of a box along an axis."""
    return nodes.make("centre", payload=axis, axes=[axis])


def centred(root: Node) -> Node:
    """A formula whose functions' arguments take the mean-value form if a coordinate repeats.

    Else the bounds on an expanded square would be as loose as its terms are large.
    """
    order, new, repeats = nodes.walk([root]), dict[Node, Node](), set[Node]()
    wholes = {arg for node in order if node.op not in _POLYNOMIAL for arg in node.args}
    for node in (node for node in order if node.args):
        first, last = node.args[0], node.args[-1]
        if repeats.intersection(node.args) or (first is not last and first.axes & last.axes):
            repeats.add(node)
        new[node] = nodes.call(node.op, *(new.get(arg, arg) for arg in node.args))
        if (
            node.op in _POLYNOMIAL
            and node in wholes
            and node in repeats
            and not node.traits & PIECEWISE
        ):
            new[node] = nodes.call(meet, new[node], _mean_value_form(node))
    return new.get(root, root)


def _mean_value_form(graph: Node) -> Node:
    middle = {nodes.coordinate(axis): centre(axis) for axis in graph.axes}
    try:
        slopes = {x: differentiate([graph], x.payload)[0] for x in middle}
    except ProblemError:
        return graph
    rises = (slope * (x - middle[x]) for x, slope in slopes.items())
    return nodes.substitute([graph], middle)[0] + sum(rises, ZERO)
