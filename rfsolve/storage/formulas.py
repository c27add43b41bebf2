"""The level functions of implicit shapes and curved interfaces, as lists of named operations."""

from typing import Any

import numpy as np
import scipy.special

from rfsolve.errors import ProblemError
from rfsolve.geometry.cutoff import Marker, flat
from rfsolve.geometry.solids import Membership
from rfsolve.storage.records import Kind, require
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import Node
from rfsolve.symbolic.rules import PARTIALS

# The only operations that a file can name, and how many arguments each takes.
_ARITIES = {
    **{name: len(rules) for name, rules in PARTIALS.items()},
    **dict.fromkeys(["negative", "absolute", "real", "imag", "conjugate", "logical_not"], 1),
    **dict.fromkeys(["floor", "ceil", "rint", "trunc"], 1),
    **dict.fromkeys(["add", "subtract", "multiply", "divide", "remainder", "fmod"], 2),
    **dict.fromkeys(["less", "less_equal", "greater", "greater_equal"], 2),
    **dict.fromkeys(["logical_and", "logical_or", "maximum", "minimum", "damped_product"], 2),
    "where": 3,
}
_OURS = {"cutoff": Marker(has_plateau=False), "flat": flat, "damped_product": nodes.damped_product}


def _operation(name: str) -> Any:
    return _OURS.get(name) or getattr(np, name, None) or getattr(scipy.special, name)


def _describe(root: Node) -> dict[str, Any]:
    index = {node: i for i, node in enumerate(nodes.walk([root]))}
    return {"steps": [_step(node, [index[arg] for arg in node.args]) for node in index]}


def _step(node: Node, args: list[int]) -> list[Any]:
    if node.op == "constant":
        return ["constant", node.payload.real, node.payload.imag]
    if node.op == "coordinate":
        return ["coordinate", node.payload]
    if node.op == "jet":
        return ["data", node.payload.symbol.values, node.payload.axes]
    if node.op in nodes.MARKS:
        return ["identity", args[:1]]
    if isinstance(node.op, Membership):
        return ["inside", node.op.solid, args]
    name = getattr(node.op, "__name__", node.op)
    if name not in _ARITIES or not (
        isinstance(node.op, Marker)
        or node.op in (_operation(name), getattr(scipy.special, name, None))
    ):
        raise ProblemError(
            f"a shape or an interface uses {name}, which is code and cannot be saved: write it "
            "with NumPy's functions, or pickle the solution"
        )
    return [name, args]


def _build(steps: list[Any]) -> Node:
    built, used = list[Node](), set[int]()
    for step in steps:
        match step:
            case ["constant", real, imaginary]:
                node = nodes.constant(complex(real, imaginary))
            case ["coordinate", int(axis)]:
                node = nodes.coordinate(axis)
            case ["data", symbol, axes] if {*axes} <= {*symbol.axes}:
                node = nodes.jet(symbol, tuple(axes))
            case ["identity", [index]]:
                node = built[index]
            case ["inside", solid, args] if len(args) == solid.dimension:
                node = nodes.call(Membership(solid, "in a shape"), *(built[i] for i in args))
            case [name, args] if _ARITIES.get(name) == len(args):
                node = nodes.call(_operation(name), *(built[i] for i in args))
            case _:
                raise ValueError(f"no such operation: {step}")
        built.append(node)
        used.update(step[-1] if step[0] not in ("constant", "coordinate", "data") else ())
    require(len(used) == len(built) - 1, "a formula has steps that nothing uses")
    return built[-1]


FORMULA = Kind("formula", Node, _describe, _build)
