"""Graphs as text that reads like the code that built them."""

from collections.abc import Iterable, Iterator, Mapping
from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rfsolve.symbolic import nodes
from rfsolve.symbolic.idioms import Idiom, recognise
from rfsolve.symbolic.nodes import Node

# Shared subexpressions can make the full text exponentially long.
_LONGEST = 240
# The characters of an expression in a message, so that its cause and its place stay in view.
_BRIEF = 56
_BRACKETS = {"(": ")", "[": "]"}

_Part: TypeAlias = str | tuple[Node, int]
"""Text, or an operand and the least rank that it needs to do without parentheses."""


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


def render(root: Node, labels: Mapping[int, str]) -> str:
    """A node as text, given the names of the axes. A long one keeps its beginning and its end."""
    if len(whole := "".join(_first(words(root, labels), _LONGEST))) <= _LONGEST:
        return whole
    ending = "".join(_first(words(root, labels, backwards=True), _LONGEST // 3)[::-1])
    return f"{whole[: _LONGEST // 2]} ... {ending[-_LONGEST // 3 :]}"


def briefly(pieces: Iterable[str]) -> str:
    """Some words as a message names them: all if they are few, or else their first terms."""
    taken = _first(pieces, _BRIEF)
    if len(whole := "".join(taken)) <= _BRIEF:
        return whole
    ends = (i + 1 for i, word in enumerate(taken) if word in (" + ", " - ", ", "))
    unclosed: list[str] = []
    for character in (text := "".join(taken[: max(ends, default=len(taken))])):
        if character in _BRACKETS:
            unclosed.append(_BRACKETS[character])
        elif unclosed and character == unclosed[-1]:
            unclosed.pop()
    return f"{text}...{''.join(reversed(unclosed))}"


def words(root: Node, labels: Mapping[int, str], backwards: bool = False) -> Iterator[str]:
    """A node's text, piece by piece. Only the part of the graph that is asked for is visited."""
    pending: list[_Part] = [(root, 0)]
    while pending:
        if isinstance(part := pending.pop(), str):
            yield part
            continue
        node, least = part
        parts, rank = _parts(node, labels)
        parts = parts if rank >= least else ["(", *parts, ")"]
        pending += parts if backwards else reversed(parts)


def _first(pieces: Iterable[str], most: int) -> list[str]:
    """Those up to the one that passes a length."""
    taken = []
    for piece in pieces:
        taken.append(piece)
        if (most := most - len(piece)) < 0:
            break
    return taken


def _parts(node: Node, labels: Mapping[int, str]) -> tuple[list[_Part], Rank]:
    while not (idiom := recognise(node, len(labels) - 1)) and node.op in nodes.MARKS:
        node = node.args[0]
    if idiom or not node.args:
        text, rank = _leaf(idiom or node, labels)
        return [text], rank
    if node.op in _PREFIX:
        return [_PREFIX[node.op], (node.args[0], Rank.SIGN)], Rank.SIGN
    if node.op in INFIX:
        sign, rank = INFIX[node.op]
        left, right = rank + (node.op is np.power), rank + (node.op in (np.subtract, np.divide))
        return [(node.args[0], left), sign, (node.args[1], right)], rank
    name = "abs" if node.op is np.absolute else node.op.__name__
    listed: list[_Part] = [part for arg in node.args for part in (", ", (arg, 0))]
    return [f"{name}(", *listed[1:], ")"], Rank.ATOM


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
