"""The scalar graph under every expression.

Nodes are immutable and interned: equal subexpressions are one object, so whatever walks a graph
handles them once. Axes are positions, not names: ``TIME``, then 0, 1, ... for space.
"""

from __future__ import annotations

import gc
import os
import threading
import weakref
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rfsolve import limits
from rfsolve.arrays import Host
from rfsolve.errors import ProblemError

TIME = -1

Axes: TypeAlias = tuple[int, ...]
"""A partial derivative as its sorted axes: ``(0, 0, 1)`` is d³/dx²dy."""

# Traits: what a node has somewhere beneath it.
UNKNOWN, COMPLEX, NORMAL, PIECEWISE, NONLOCAL, GRADIENT, FLUX, ROOT = 1, 2, 4, 8, 16, 32, 64, 128
# An exponential, which may overflow where its reciprocal is merely zero.
GROWTH = 256


def new_token() -> int:
    """An identity that survives pickling."""
    return int.from_bytes(os.urandom(16))


@dataclass(frozen=True)
class Symbol:
    """One real scalar function of some axes: unknown, or known through ``values``."""

    name: str = field(compare=False)
    axes: Axes = field(compare=False)
    owner: Any = field(compare=False, repr=False, default=None)
    """The Field or Parameter that this is a component of."""
    values: Callable[[Mapping[int, Host], Axes], Host] | None = field(compare=False, default=None)
    """Maps coordinates by axis, and a derivative, to values."""
    token: int = field(default_factory=new_token, repr=False)

    def __hash__(self) -> int:
        return hash(self.token)

    def __reduce__(self) -> tuple[Any, ...]:
        # The owner holds nodes that are looked up by this token, so it must come second.
        return Symbol, (self.name, self.axes, None, None, self.token), vars(self)


class Jet(NamedTuple):
    """A symbol's value or one of its partial derivatives."""

    symbol: Symbol
    axes: Axes


class Node:
    """An operation on other nodes, or a leaf. Build one with the functions of this module.

    ``op`` is a callable on arrays, or for a leaf its kind, with the details in ``payload``.
    """

    __slots__ = ("__weakref__", "args", "axes", "depth", "op", "payload", "traits")

    op: Any
    args: tuple[Node, ...]
    payload: Any
    traits: int
    axes: frozenset[int]
    depth: int

    def __reduce__(self) -> tuple[Any, ...]:
        # A flat list, because pickle would recurse once for each term of a long sum.
        index = {node: i for i, node in enumerate(walk([self]))}
        steps = [(n.op, [index[a] for a in n.args], n.payload, n.traits, n.axes) for n in index]
        return _unpickle, (steps,)

    def __add__(self, other: Operand) -> Node:
        return call(np.add, self, other)

    def __radd__(self, other: Operand) -> Node:
        return call(np.add, other, self)

    def __sub__(self, other: Operand) -> Node:
        return call(np.subtract, self, other)

    def __rsub__(self, other: Operand) -> Node:
        return call(np.subtract, other, self)

    def __mul__(self, other: Operand) -> Node:
        return call(np.multiply, self, other)

    def __rmul__(self, other: Operand) -> Node:
        return call(np.multiply, other, self)

    def __truediv__(self, other: Operand) -> Node:
        return call(np.divide, self, other)

    def __rtruediv__(self, other: Operand) -> Node:
        return call(np.divide, other, self)

    def __pow__(self, other: Operand) -> Node:
        return call(np.power, self, other)

    def __neg__(self) -> Node:
        return call(np.negative, self)

    def __and__(self, other: Node) -> Node:
        return call(np.logical_and, self, other)

    def __or__(self, other: Node) -> Node:
        return call(np.logical_or, self, other)

    def __invert__(self) -> Node:
        return call(np.logical_not, self)


Operand: TypeAlias = Node | complex

COMPARISONS = frozenset({np.less, np.less_equal, np.greater, np.greater_equal})
_REAL_VALUED = frozenset({np.real, np.imag, np.absolute, *COMPARISONS})
_ALWAYS_COMPLEX = frozenset({"hankel1", "hankel2", "wofz"})


class _Entry(weakref.ref[Node]):
    """A node in the table. A ``WeakValueDictionary`` would double the cost of making one."""

    __slots__ = ("key",)
    key: tuple[Any, ...]


_NO_AXES = frozenset[int]()
_interned: dict[tuple[Any, ...], _Entry] = {}
# Two threads must never get twins. The collector may call ``_forget`` while this is held.
_interning = threading.RLock()


def _forget(entry: _Entry, table: Any = _interned, lock: Any = _interning) -> None:
    # The defaults outlive the module's names, at exit.
    with lock:
        if table.get(entry.key) is entry:
            del table[entry.key]


def make(
    op: Any, args: tuple[Node, ...] = (), payload: Any = None, traits: int = 0, axes: Any = ()
) -> Node:
    """The one node with this operation, arguments and payload, unsimplified."""
    label = (payload.symbol.token, payload.axes) if type(payload) is Jet else payload
    # A key keeps nothing alive: a shape or a user's function may well lead back to its node.
    key = (weakref.ref(op) if type(op).__weakrefoffset__ else op, label, *map(id, args))
    with _interning:
        if (entry := _interned.get(key)) is not None and (node := entry()) is not None:
            return node
        node, depth = Node(), 0
        for arg in args:
            depth = arg.depth + 1 if arg.depth >= depth else depth
        node.op, node.args, node.payload = op, args, payload
        node.traits, node.depth = traits, limits.DEPTH.require(depth)
        node.axes = frozenset(axes) if axes else _NO_AXES
        entry = _Entry(node, _forget)
        entry.key, _interned[key] = key, entry
        return node


@contextmanager
def in_bulk() -> Iterator[None]:
    """Pause the collector while many nodes are made: its passes would take most of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _unpickle(steps: list[tuple[Any, ...]]) -> Node:
    built: list[Node] = []
    for op, args, payload, traits, axes in steps:
        built.append(make(op, tuple(built[i] for i in args), payload, traits, axes))
    return built[-1]


def constant(value: Any) -> Node:
    """A number; truth values are 0 and 1."""
    number = complex(value)
    if number.imag:
        return make("constant", payload=number, traits=COMPLEX)
    return make("constant", payload=number.real + 0.0)


def coordinate(axis: int) -> Node:
    """The position along an axis."""
    return make("coordinate", payload=axis, axes=[axis])


def normal(axis: int, dimension: int) -> Node:
    """A component of the outward unit normal."""
    return make("normal", payload=(axis, dimension), traits=NORMAL, axes=range(dimension))


def jet(symbol: Symbol, axes: Axes = ()) -> Node:
    """A symbol's value or derivative."""
    if not set(axes) <= set(symbol.axes):
        return ZERO
    limits.ORDER.require(len(axes))
    traits = 0 if symbol.values else UNKNOWN | NONLOCAL * hasattr(symbol.owner, "is_nonlocal")
    traits |= GRADIENT if traits and set(axes) - {TIME} else 0
    return make("jet", (), Jet(symbol, tuple(sorted(axes))), traits, symbol.axes)


ZERO, ONE, TWO = constant(0), constant(1), constant(2)


def damped_product(left: Any, right: Any) -> Any:
    """A product in which zero beats infinity, as it does in the derivative of |g|**1.5 at 0."""
    return np.where((left == 0) | (right == 0), 0.0, left * right)


def across(derivative: Any, quantity: Any, axis: Any) -> Any:
    """Marks the derivative, along an axis, of a quantity that may jump across an interface."""
    return derivative


def of_flux(derivative: Any, quantity: Any, axis: Any) -> Any:
    """Marks the derivative of a smooth flux along an axis, or of a store along time."""
    return derivative


MARKS = across, of_flux


def call(op: Callable[..., Any], *operands: Operand, traits: int = 0) -> Node:
    """Apply an elementwise function, folding constants and identities."""
    args = tuple([a if type(a) is Node else constant(a) for a in operands])
    if (shortcut := _simplify(op, args)) is not None:
        return shortcut
    if not (args[0].depth or args[-1].axes) and all(a.op == "constant" for a in args):
        with np.errstate(all="ignore"):
            return constant(np.asarray(op(*(np.asarray(a.payload) for a in args))).item())
    axes = args[0].axes
    for arg in args:
        traits |= arg.traits
        axes = axes if arg.axes <= axes else axes | arg.axes
    if op is np.add or op is np.multiply:
        return make(op, args, None, traits, axes)
    if op in COMPARISONS and traits & COMPLEX:
        raise ProblemError("complex expressions have no order: compare np.real(e) or abs(e)")
    if op in _REAL_VALUED:
        traits &= ~COMPLEX
    elif op.__name__ in _ALWAYS_COMPLEX:
        traits |= COMPLEX
    if op is np.where:
        traits |= PIECEWISE
    elif op is of_flux:
        traits |= FLUX
    elif op in (np.exp, np.exp2, np.expm1, np.cosh, np.sinh):
        traits |= GROWTH
    elif is_root(op, args):
        traits |= ROOT
    return make(op, args, traits=traits, axes=axes)


def is_root(op: Any, args: tuple[Node, ...]) -> bool:
    """Whether this is a fractional power of unknowns, whose slope is infinite at zero."""
    fractional = op is np.power and args[1].op == "constant" and args[1].payload.real % 1 != 0
    return (fractional or op is np.sqrt or op is np.cbrt) and bool(args[0].traits & UNKNOWN)


def _simplify(op: Any, args: tuple[Node, ...]) -> Node | None:
    a, b = args[0], args[-1]
    if op is np.multiply or op is damped_product:
        return ZERO if a is ZERO or b is ZERO else b if a is ONE else a if b is ONE else None
    if op is np.add:
        return b if a is ZERO else a if b is ZERO else None
    if op is np.subtract:
        return a if b is ZERO else ZERO if a is b else -b if a is ZERO else None
    if op is np.divide:
        return a if b is ONE or (a is ZERO and b is not ZERO) else None
    if op is np.negative:
        if a.op == "constant":
            return constant(-a.payload)
        return a.args[0] if a.op is np.negative else None
    if op is np.power:
        if a.op is np.absolute and b.op == "constant" and b.payload in (2, 4, 6, 8):
            # Even powers of a modulus are smooth, so say them without it.
            squared = call(np.real, a.args[0] * call(np.conjugate, a.args[0]))
            return squared ** float(b.payload / 2)
        return ONE if b is ZERO else a if b is ONE else None
    if op is np.where:
        return b if a is ZERO or args[1] is b else args[1] if a is ONE else None
    if op is np.logical_and:
        return ZERO if a is ZERO or b is ZERO else b if a is ONE else a if b is ONE else None
    if op is np.logical_or:
        return ONE if a is ONE or b is ONE else b if a is ZERO else a if b is ZERO else None
    if (op is np.real or op is np.conjugate or op is np.imag) and not a.traits & COMPLEX:
        return ZERO if op is np.imag else a
    return None


@dataclass(frozen=True)
class Lacking:
    """The nodes with no trace of a trait, which a walk in search of it need not enter."""

    trait: int

    def __contains__(self, node: Any) -> bool:
        return not node.traits & self.trait


def walk(roots: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """Every node beneath the roots, arguments first, without entering ``known`` ones."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack: list[tuple[Any, Iterator[Node]]] = [(None, iter(roots))]
    while stack:
        for node in stack[-1][1]:
            if node not in seen and node not in known:
                seen.add(node)
                if node.args:
                    stack.append((node, iter(node.args)))
                    break
                order.append(node)
        else:
            order.append(stack.pop()[0])
    order.pop()
    return order


def substitute(roots: Iterable[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """Rebuild the roots with some of their nodes replaced."""
    roots, new = list(roots), dict(replacements)
    for node in walk(roots, replacements):
        args = tuple(new[arg] for arg in node.args)
        own = node.traits & COMPLEX * (not any(a.traits & COMPLEX for a in node.args))
        new[node] = node if args == node.args else call(node.op, *args, traits=own)
    return [new[root] for root in roots]


def expanded(root: Node) -> Node:
    """A graph that no longer remembers its fluxes."""
    new: dict[Node, Node] = {}
    for node in walk([root], Lacking(FLUX)):
        args = [new.get(arg, arg) for arg in node.args]
        new[node] = args[0] if node.op is of_flux else call(node.op, *args)
    return new.get(root, root)


def fixed_tests(roots: Iterable[Node]) -> list[Node]:
    """The conditions of ``where`` that depend on the position and on no unknown or normal."""
    tests = (node.args[0] for node in walk(roots, Lacking(PIECEWISE)) if node.op is np.where)
    return [
        t for t in dict.fromkeys(tests) if t.axes - {TIME} and not t.traits & (UNKNOWN | NORMAL)
    ]


def unknown_jets(roots: Iterable[Node]) -> list[Node]:
    """The values and derivatives of unknowns that the roots use, in order of appearance."""
    return [node for node in walk(roots, Lacking(UNKNOWN)) if node.op == "jet"]
