"""Symbolic differentiation: along an axis, and by an unknown's jets (linearisation)."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence

import numpy as np

from rfsolve import limits
from rfsolve.errors import ProblemError
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import COMPLEX, GROWTH, ONE, PIECEWISE, TIME, UNKNOWN, ZERO, Node, call
from rfsolve.symbolic.rules import PARTIALS

_LINEAR = frozenset({np.add, np.subtract, np.negative, np.real, np.imag, np.conjugate})
_KINKS = frozenset({np.absolute, np.maximum, np.minimum})
_LOGICAL = frozenset({*nodes.COMPARISONS, np.logical_and, np.logical_or, np.logical_not})


@nodes.in_bulk()
def differentiate(roots: Sequence[Node], axis: int, rigid_normal: bool = False) -> list[Node]:
    """The total derivatives of the roots along an axis.

    ``rigid_normal`` holds the normal constant, as it is along its own direction.
    """

    def of_leaf(leaf: Node) -> Node:
        if leaf.op == "jet":
            return nodes.jet(leaf.payload.symbol, (*leaf.payload.axes, axis))
        if leaf.op == "normal" and not rigid_normal:
            raise ProblemError("the normal exists only on the boundary: differentiate first")
        return ONE if leaf.op == "coordinate" else ZERO

    order = nodes.walk(roots, _Constants(lambda node: axis in node.axes))
    limits.OPERATIONS.require(len(order))
    found: dict[Node, Node] = {}
    for node in order:
        inner = [found.get(arg, ZERO) for arg in node.args]
        found[node] = _chain(node, inner) if inner else of_leaf(node)
    return [_marked(found.get(root, ZERO), root, axis) for root in roots]


def _marked(derivative: Node, root: Node, axis: int) -> Node:
    """A derivative that remembers what it is of, where expanding it would lose that."""
    if _may_jump(root, axis):
        return call(nodes.across, derivative, root, axis)
    # A flux in space, or what is stored in time.
    is_conserved = root.traits & (UNKNOWN if axis == TIME else nodes.GRADIENT) and root.args
    is_marked = is_conserved and derivative is not ZERO
    return call(nodes.of_flux, derivative, root, axis) if is_marked else derivative


def _may_jump(node: Node, axis: int) -> bool:
    if not node.traits & PIECEWISE:
        return False
    tests = (n.args[0] for n in nodes.walk([node]) if n.op is np.where)
    # In space, even along the interface: a coefficient must not escape from under its derivative.
    return any(axis in test.axes or (axis != TIME and test.axes - {TIME}) for test in tests)


def partial(roots: Sequence[Node], leaf: Node) -> list[Node]:
    """The derivatives of the roots by one unknown jet, with all others held fixed."""
    return [own.get(leaf, ZERO) for own in partials(roots, {leaf})]


def partials(roots: Sequence[Node], leaves: Container[Node]) -> list[Mapping[Node, Node]]:
    """For each root, its derivatives by some unknown jets; any that vanish may be missing.

    One pass finds all, at a cost in proportion to the derivatives that it makes.
    """
    order = nodes.walk(roots, _NO_SLOPE)
    limits.OPERATIONS.require(len(order))
    uses = Counter([*roots, *[arg for node in order for arg in node.args]])
    found = {node: {node: ONE} for node in order if node in leaves}
    for node in order:
        if found.keys().isdisjoint(args := node.args):
            continue
        inner = [found.get(arg, {}) for arg in args]
        # A sum changes only by its last term's jets. Copying the rest would be quadratic.
        extends = (node.op is np.add or node.op is np.subtract) and uses[args[0]] == 1
        own = found[node] = inner[0] if extends else {}
        for leaf in inner[1] if extends else {leaf: 0 for slopes in inner for leaf in slopes}:
            own[leaf] = _chain(node, [slopes.get(leaf, ZERO) for slopes in inner])
    return [found.get(root, {}) for root in roots]


def is_linear(residual: Node, coefficients: Iterable[Node]) -> bool:
    """Whether a residual with these partial derivatives is affine in the unknowns."""
    switches = (n for n in nodes.walk([residual]) if n.op in nodes.COMPARISONS)
    return not any(node.traits & UNKNOWN for node in (*coefficients, *switches))


def spelt_out(root: Node) -> Node:
    """A graph whose real kinks are each a ``where``, as they are in its derivatives."""
    new: dict[Node, Node] = {}
    for node in nodes.walk([root], _NO_SLOPE):
        if args := [new.get(arg, arg) for arg in node.args]:
            is_kink = node.op in _KINKS and not args[0].traits & COMPLEX
            new[node] = _branches(node.op, args, args) if is_kink else call(node.op, *args)
    return new.get(root, root)


def _branches(op: object, args: Sequence[Node], values: Sequence[Node]) -> Node:
    """What a kink makes of some values, by the side of it that its arguments are on."""
    if op is np.absolute:
        return call(np.where, call(np.less, args[0], 0), -values[0], values[0])
    return call(np.where, call(np.greater if op is np.maximum else np.less, *args), *values)


class _Constants:
    """The nodes that a derivative need not enter."""

    def __init__(self, varies: Callable[[Node], bool]) -> None:
        self._varies = varies

    def __contains__(self, node: object) -> bool:
        assert isinstance(node, Node)
        # An operation with surfaces tests for being in a shape.
        return node.op in _LOGICAL or not self._varies(node) or hasattr(node.op, "surfaces")


_NO_SLOPE = _Constants(lambda node: bool(node.traits & UNKNOWN))


def _chain(node: Node, inner: list[Node]) -> Node:
    """The derivative of one operation from those of its arguments."""
    op, args = node.op, node.args
    if inner.count(ZERO) == len(inner):
        return ZERO
    if op is np.where:
        return call(op, args[0], *inner[1:])
    if op in _LINEAR:
        return call(op, *inner)
    if op in nodes.MARKS:
        return inner[0]
    if op is np.multiply or op is nodes.damped_product:
        # A root's infinite slope counts for nothing where the other factor vanishes.
        left, right = (nodes.damped_product if arg.traits & nodes.ROOT else op for arg in args)
        return call(left, inner[0], args[1]) + call(right, args[0], inner[1])
    if op is np.divide:
        product = nodes.damped_product if args[1].traits & GROWTH else np.multiply
        return (inner[0] - call(product, node, inner[1])) / args[1]
    if op is np.absolute and args[0].traits & COMPLEX:
        radial = call(np.real, call(np.conjugate, args[0]) * inner[0])
        return call(nodes.damped_product, 1 / node, radial)
    if op in _KINKS:
        return _branches(op, args, inner)

    is_damped = nodes.is_root(op, args) or (op is np.power and args[0].traits & GROWTH)
    product = nodes.damped_product if is_damped else np.multiply
    total = ZERO
    rules = PARTIALS.get(op.__name__) or [None] * len(args)
    for rule, derivative in zip(rules, inner, strict=True):
        if derivative is ZERO:
            continue
        if rule is None:
            raise ProblemError(
                f"{op.__name__} cannot be differentiated: pass its derivative as an rf.function "
                "of its own, or write it with NumPy's smooth functions and rf.where"
            )
        total += call(product, rule(node, *args), derivative)
    return total
