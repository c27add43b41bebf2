"""Evaluating graphs on arrays of points."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rfsolve.arrays import Host
from rfsolve.errors import ProblemError
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import TIME, UNKNOWN, Node

# Each product rounds, so higher powers are left to NumPy.
_PRODUCT_POWERS = range(2, 17)


def by_axis(points: Host, has_time: bool) -> dict[int, Host]:
    """The columns of an ``(n, d)`` array of points, by axis."""
    return dict(enumerate(points.T, start=TIME if has_time else 0))


class Program:
    """The steps that compute some outputs, each shared node once.

    The values of ``inputs`` are given at each run; other leaves come from the points.
    """

    def __init__(self, outputs: Sequence[Node], inputs: Sequence[Node] = ()) -> None:
        order = nodes.walk(outputs, set(inputs))
        slot = {node: i for i, node in enumerate([*inputs, *order])}
        last_use = {arg: node for node in order for arg in node.args}
        kept = set(outputs)
        self.outputs, self._inputs = list(outputs), list(inputs)
        self._results = [slot[node] for node in outputs]
        self._steps = [
            (
                node,
                _operation(node),
                [slot[arg] for arg in node.args],
                [slot[arg] for arg in node.args if last_use[arg] is node and arg not in kept],
            )
            for node in order
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        # Each step's node would be pickled with its whole graph, which is quadratic.
        return Program, (self.outputs, self._inputs)

    def __call__(
        self,
        coordinates: Mapping[int, Host],
        normals: Host | None = None,
        inputs: Sequence[Any] = (),
    ) -> list[Any]:
        """Evaluate the outputs; constant ones stay scalars."""
        values = list(inputs)
        # Callers look for NaN in the results; the unused branch of a `where` may overflow freely.
        with np.errstate(all="ignore"):
            for node, operation, args, finished in self._steps:
                if args:
                    values.append(operation(*[values[i] for i in args]))
                    for i in finished:
                        values[i] = None
                else:
                    values.append(_leaf(node, coordinates, normals))
        return [values[i] for i in self._results]


def _operation(node: Node) -> Any:
    """A node's own, but products for a small whole power, which NumPy is very slow at."""
    is_power = node.op is np.power and node.args[1].op == "constant"
    return _product if is_power and node.args[1].payload in _PRODUCT_POWERS else node.op


def _product(base: Any, exponent: complex) -> Any:
    half, is_odd = divmod(int(exponent.real), 2)
    square = np.square(_product(base, half) if half > 1 else base)
    return square * base if is_odd else square


def _leaf(node: Node, coordinates: Mapping[int, Host], normals: Host | None) -> Any:
    if node.op == "constant":
        return node.payload
    if node.op == "coordinate":
        return coordinates[node.payload]
    if node.op == "normal":
        if normals is None:
            raise ProblemError("the normal, and so rf.dn, exists only on the boundary")
        return normals[:, node.payload[0]]
    if node.op == "jet" and not node.traits & UNKNOWN:
        return node.payload.symbol.values(coordinates, node.payload.axes)
    name = node.payload.symbol.name if node.op == "jet" else node.op
    raise ProblemError(f"{name} has no value here: only data can be evaluated without solving")


class StagedProgram:
    """A program whose data are evaluated once, for many values of the unknowns' ``jets``."""

    def __init__(self, outputs: Sequence[Node], jets: Sequence[Node]) -> None:
        consumed = [a for n in nodes.walk(outputs) if n.traits & UNKNOWN for a in n.args]
        data = [n for n in dict.fromkeys([*consumed, *outputs]) if not n.traits & UNKNOWN]
        self.data, self.has_time = Program(data), any(TIME in node.axes for node in data)
        self._rest = Program(outputs, [*data, *jets])

    def __call__(self, data: Sequence[Any], jets: Sequence[Any] | Host) -> list[Any]:
        """Evaluate the outputs from what ``self.data`` returned and the values of the jets."""
        return self._rest({}, None, [*data, *jets])


def stack(values: Sequence[Any] | Host, count: int) -> Host:
    """A program's results as one ``(outputs, count)`` array."""
    if isinstance(values, np.ndarray) and values.shape[1:] == (count,) and values.dtype == float:
        return values.copy()
    dtype = complex if any(map(np.iscomplexobj, values)) else float
    stacked = np.empty((len(values), count), dtype)
    for row, value in zip(stacked, values, strict=True):
        row[:] = value
    return stacked
