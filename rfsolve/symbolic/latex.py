"""Graphs as LaTeX, for notebooks."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from rfsolve.symbolic import nodes
from rfsolve.symbolic.idioms import Idiom, recognise
from rfsolve.symbolic.nodes import Node
from rfsolve.symbolic.printing import INFIX, Rank, Text

# Text cannot be cut inside its braces, so past this length an operand becomes dots.
_LONGEST = 1000

_GREEK = re.compile(
    "alpha|beta|gamma|delta|epsilon|zeta|eta|theta|kappa|lambda|mu|nu|xi|pi|rho|sigma|tau|phi|chi"
    "|psi|omega|Gamma|Delta|Theta|Lambda|Xi|Pi|Sigma|Phi|Psi|Omega"
)
_ESCAPES = str.maketrans(
    {character: "\\" + character for character in " #$%&_{}"}
    | {"\\": r"\backslash{}", "^": r"\wedge{}", "~": r"\sim{}", "<": r"\lt{}", ">": r"\gt{}"}
    | {"\n": r"\ ", "*": r"\ast{}", "`": "'"}
)
_SIGNS: dict[Any, str] = {
    np.logical_or: r" \lor ",
    np.logical_and: r" \land ",
    np.less: r" \lt ",
    np.less_equal: r" \le ",
    np.greater: r" \gt ",
    np.greater_equal: r" \ge ",
    np.add: " + ",
    np.subtract: " - ",
}
# Operations whose own layout groups their arguments.
_LAYOUTS: dict[Any, tuple[str, Rank]] = {
    np.divide: (r"\frac{%s}{%s}", Rank.POWER),
    np.sqrt: (r"\sqrt{%s}", Rank.POWER),
    np.absolute: (r"\left|%s\right|", Rank.ATOM),
    np.conjugate: (r"\overline{%s}", Rank.ATOM),
}
_OPERATORS = {"laplacian": r"\Delta ", "dn": r"\partial_n "}
_PARENTHESES = r"\left(%s\right)"


class Typeset:
    """What a notebook shows as mathematics."""

    def latex(self) -> str:
        """LaTeX, without delimiters."""
        raise NotImplementedError

    def _repr_latex_(self) -> str:
        return rf"$\displaystyle {self.latex()}$"


def text(words: object) -> str:
    """Anything as upright text, with no character of it read as markup."""
    return rf"\mathrm{{{str(words).translate(_ESCAPES)}}}"


def render(root: Node, labels: Mapping[int, str]) -> str:
    """A node as LaTeX, given the names of the axes."""
    texts: dict[Node, Text] = {}
    for node in nodes.walk([root]):
        if (idiom := recognise(node, len(labels) - 1)) or not node.args:
            texts[node] = _leaf(idiom or node, labels)
        else:
            texts[node] = _operation(node, [texts[arg] for arg in node.args])
    return texts[root].text


def matrix(rows: list[list[str]]) -> str:
    """Entries in brackets."""
    return r"\begin{bmatrix}" + _table(rows) + r"\end{bmatrix}"


def lines(rows: list[list[str]]) -> str:
    """Rows of a formula and a remark, each aligned on the left."""
    return r"\begin{array}{ll}" + _table(rows) + r"\end{array}"


def _table(rows: list[list[str]]) -> str:
    return r" \\ ".join(" & ".join(row) for row in rows)


def _name(name: str) -> str:
    if _GREEK.fullmatch(name):
        return rf"{{\{name}}}"
    return name if len(name) == 1 and name.isalpha() else text(name)


def _leaf(node: Node | Idiom, labels: Mapping[int, str]) -> Text:
    if isinstance(node, Idiom):
        along = "".join(_name(labels.get(axis, f"x{axis}")) for axis in node.axes)
        component = re.fullmatch(r"(.+)\[(\d+)\]", node.name)
        name, index = component.groups() if component else (node.name, "")
        below = ",".join(filter(None, [index, along]))
        shown = _name(name) + (f"_{{{below}}}" if below else "")
        if node.operator:
            return Text(_OPERATORS[node.operator] + shown, Rank.POWER)
        return Text(shown, Rank.ATOM)
    if node.op == "constant":
        return _number(node.payload)
    if node.op == "coordinate":
        return Text(_name(labels.get(node.payload, f"x{node.payload}")), Rank.ATOM)
    if node.op == "normal":
        return Text(f"n_{{{_name(labels.get(node.payload[0], str(node.payload[0])))}}}", Rank.ATOM)
    return Text(text(node.op), Rank.ATOM)


def _number(value: complex) -> Text:
    if value in (np.pi, 1j):
        return Text(r"\mathrm{i}" if value.imag else r"{\pi}", Rank.ATOM)
    shown = f"{value:.6g}".removeprefix("0+").replace("j", r"\mathrm{i}")
    shown, powers = re.subn(r"e\+?(-?)0*(\d+)", r" \\cdot 10^{\1\2}", shown)
    if value.real and value.imag:
        return Text(shown, Rank.SUM)
    rank = Rank.SIGN if shown.startswith("-") else Rank.ATOM
    return Text(shown, Rank.PRODUCT if powers or value.imag else rank)


def _operation(node: Node, args: list[Text]) -> Text:
    args = list(args)
    while sum(len(arg.text) for arg in args) > _LONGEST:
        args[max(range(len(args)), key=lambda i: len(args[i].text))] = Text(r"\cdots", Rank.ATOM)
    plain = tuple(arg.text for arg in args)
    if node.op in nodes.MARKS:
        return args[0]
    if node.op in _LAYOUTS:
        layout, rank = _LAYOUTS[node.op]
        return Text(layout % plain, rank)
    if node.op is np.where:
        cases = rf"{plain[1]} & \text{{if }} {plain[0]} \\ {plain[2]} & \text{{otherwise}}"
        return Text(rf"\begin{{cases}}{cases}\end{{cases}}", Rank.COMPARE)
    if node.op is np.power:
        base = _parenthesised(args[0], Rank.ATOM)
        return Text(f"{{{base}}}^{{{plain[1]}}}", Rank.POWER)
    if node.op in (np.negative, np.logical_not):
        sign = "-" if node.op is np.negative else r"\lnot "
        return Text(sign + _parenthesised(args[0], Rank.POWER), Rank.SIGN)
    if node.op in INFIX:
        return _infix(node.op, *args)
    name = node.op.__name__.translate(_ESCAPES)
    return Text(rf"\operatorname{{{name}}}" + _PARENTHESES % ", ".join(plain), Rank.ATOM)


def _infix(op: Any, left: Text, right: Text) -> Text:
    rank = INFIX[op][1]
    # Side by side, a sign would read as a subtraction and two numbers as one.
    signed = right.text.startswith("-") and rank > Rank.COMPARE
    least = Rank.ATOM if signed else rank + (op is np.subtract)
    second = _parenthesised(right, least)
    sign = _SIGNS.get(op, r" \cdot " if re.match(r"\{*\d", second) else r" \, ")
    return Text(_parenthesised(left, rank) + sign + second, rank)


def _parenthesised(part: Text, least: int) -> str:
    """An operand, in parentheses if it binds less tightly than it must."""
    return part.text if part.rank >= least else _PARENTHESES % part.text
