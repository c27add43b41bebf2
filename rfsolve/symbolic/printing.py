"""Graphs as text that reads like the code that built them."""

from collections.abc import Callable, Mapping
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from rfsolve.symbolic import nodes
from rfsolve.symbolic.idioms import Idiom, recognise
from rfsolve.symbolic.nodes import Node

# Shared subexpressions can make the full text exponentially long.
_LONGEST = 240


class Rank(IntEnum):
    """How tightly an operation binds."""

    COMPARE, SUM, PRODUCT, SIGN, POWER, ATOM = range(6)


class Text(NamedTuple):
    """A printed node, and the rank of its outermost operation."""

    text: str
    rank: Rank


INFIX: dict[Any, tuple[str, Rank]] = {
    np.logical_or: (" | ", Rank.SUM),
    np.logical_and: (" & ", Rank.PRODUCT),
    np.less: (" < ", Rank.COMPARE),
    np.less_equal: (" <= ", Rank.COMPARE),
    np.greater: (" > ", Rank.COMPARE),
    np.greater_equal: (" >= ", Rank.COMPARE),
    np.add: (" + ", Rank.SUM),
    np.subtract: (" - ", Rank.SUM),
    np.multiply: ("*", Rank.PRODUCT),
    nodes.damped_product: ("*", Rank.PRODUCT),
    np.divide: ("/", Rank.PRODUCT),
    np.power: ("**", Rank.POWER),
}
_PREFIX: dict[Any, str] = {np.negative: "-", np.logical_not: "~"}


def fold(
    root: Node,
    labels: Mapping[int, str],
    leaf: Callable[[Node | Idiom, Mapping[int, str]], Text],
    operation: Callable[[Node, list[Text]], Text],
) -> str:
    """Print a graph from its leaves up. ``labels`` name time and each axis of space."""
    texts: dict[Node, Text] = {}
    for node in nodes.walk([root]):
        if (idiom := recognise(node, len(labels) - 1)) or not node.args:
            texts[node] = leaf(idiom or node, labels)
        else:
            texts[node] = operation(node, [texts[arg] for arg in node.args])
    return texts[root].text


def parenthesised(part: Text, least: int, parentheses: str = "(%s)") -> str:
    """An operand, in parentheses if it binds less tightly than it must."""
    return part.text if part.rank >= least else parentheses % part.text


def render(root: Node, labels: Mapping[int, str]) -> str:
    """A node as text, given the names of the axes."""
    return fold(root, labels, _leaf, lambda *step: _cut(_operation(*step)))


def _cut(whole: Text) -> Text:
    text, rank = whole
    shorter = f"{text[: _LONGEST // 2]} ... {text[-_LONGEST // 3 :]}"
    return Text(shorter, rank) if len(text) > _LONGEST else whole


def _leaf(node: Node | Idiom, labels: Mapping[int, str]) -> Text:
    if isinstance(node, Idiom):
        along = [labels.get(axis, f"x{axis}") for axis in node.axes]
        suffix = "".join(along) if all(len(n) == 1 for n in along) else "_".join(along)
        text = node.name + (f"_{suffix}" if along else "")
        return Text(f"{node.operator}({text})" if node.operator else text, Rank.ATOM)
    if node.op == "constant":
        text = "pi" if node.payload == np.pi else f"{node.payload:.6g}".removeprefix("0+")
        rank = Rank.SIGN if text.startswith("-") else Rank.ATOM
        return Text(text, Rank.SUM if "j" in text and node.payload.real else rank)
    if node.op == "coordinate":
        return Text(labels.get(node.payload, f"x{node.payload}"), Rank.ATOM)
    if node.op == "normal":
        return Text(f"normal[{node.payload[0]}]", Rank.ATOM)
    return Text(str(node.op), Rank.ATOM)


def _operation(node: Node, args: list[Text]) -> Text:
    if node.op in nodes.MARKS:
        return args[0]
    if node.op in _PREFIX:
        return Text(_PREFIX[node.op] + parenthesised(args[0], Rank.SIGN), Rank.SIGN)
    if node.op in INFIX:
        sign, rank = INFIX[node.op]
        left = parenthesised(args[0], rank + (node.op is np.power))
        right = parenthesised(args[1], rank + (node.op in (np.subtract, np.divide)))
        return Text(left + sign + right, rank)
    name = "abs" if node.op is np.absolute else node.op.__name__
    return Text(f"{name}({', '.join(text for text, _ in args)})", Rank.ATOM)
