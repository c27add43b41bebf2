"""Graphs as text that reads like the code that built them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import TIME, Node

# Shared subexpressions can make the full text exponentially long.
_LONGEST = 240

_COMPARE, _SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(6)
_INFIX: dict[Any, tuple[str, int]] = {
    np.logical_or: (" | ", _SUM),
    np.logical_and: (" & ", _PRODUCT),
    np.less: (" < ", _COMPARE),
    np.less_equal: (" <= ", _COMPARE),
    np.greater: (" > ", _COMPARE),
    np.greater_equal: (" >= ", _COMPARE),
    np.add: (" + ", _SUM),
    np.subtract: (" - ", _SUM),
    np.multiply: ("*", _PRODUCT),
    nodes.damped_product: ("*", _PRODUCT),
    np.divide: ("/", _PRODUCT),
    np.power: ("**", _POWER),
}
_PREFIX: dict[Any, str] = {np.negative: "-", np.logical_not: "~"}


def render(root: Node, names: Sequence[str], time_name: str = "t") -> str:
    """A node as text, given the names of the axes."""
    labels = {**dict(enumerate(names)), TIME: time_name}
    texts: dict[Node, tuple[str, int]] = {}
    for node in nodes.walk([root]):
        args = [texts[arg] for arg in node.args]
        text, rank = _operation(node, args) if args else _leaf(node, labels)
        if len(text) > _LONGEST:
            text = f"{text[: _LONGEST // 2]} ... {text[-_LONGEST // 3 :]}"
        texts[node] = text, rank
    return texts[root][0]


def _leaf(node: Node, labels: dict[int, str]) -> tuple[str, int]:
    if node.op == "constant":
        text = f"{node.payload:.6g}".removeprefix("0+")
        return text, _SUM if "j" in text and node.payload.real else _SIGN if "-" in text else _ATOM
    if node.op == "coordinate":
        return labels.get(node.payload, f"x{node.payload}"), _ATOM
    if node.op == "normal":
        return f"normal[{node.payload[0]}]", _ATOM
    if node.op == "jet":
        along = [labels.get(axis, f"x{axis}") for axis in node.payload.axes]
        suffix = "".join(along) if all(len(n) == 1 for n in along) else "_".join(along)
        return node.payload.symbol.name + (f"_{suffix}" if along else ""), _ATOM
    return str(node.op), _ATOM


def _operation(node: Node, args: list[tuple[str, int]]) -> tuple[str, int]:
    def wrapped(index: int, least: int) -> str:
        text, rank = args[index]
        return text if rank >= least else f"({text})"

    if node.op is nodes.across:
        return args[0]
    if node.op in _PREFIX:
        return _PREFIX[node.op] + wrapped(0, _SIGN), _SIGN
    if node.op in _INFIX:
        sign, rank = _INFIX[node.op]
        left = wrapped(0, rank + (node.op is np.power))
        return left + sign + wrapped(1, rank + (node.op in (np.subtract, np.divide))), rank
    name = "abs" if node.op is np.absolute else node.op.__name__
    return f"{name}({', '.join(text for text, _ in args)})", _ATOM
