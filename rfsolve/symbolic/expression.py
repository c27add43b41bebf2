"""What users write: scalar, vector and matrix expressions, comparisons and equations."""

from __future__ import annotations

import cmath
import functools
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from rfsolve import limits
from rfsolve.arrays import Host, unmasked, whole_number
from rfsolve.errors import ProblemError, UsageError, named
from rfsolve.symbolic import latex, nodes
from rfsolve.symbolic.derivatives import differentiate
from rfsolve.symbolic.frame import NOWHERE, Frame
from rfsolve.symbolic.nodes import UNKNOWN, ZERO, Node, call
from rfsolve.symbolic.printing import briefly, render, words
from rfsolve.symbolic.rules import REWRITES

_USE_FUNCTION = "wrap a function of the coordinates as rf.function(f, x, y)"


def _operators(op: np.ufunc) -> tuple[Callable[[Expr, Any], Expr], Callable[[Expr, Any], Expr]]:
    """The methods for ``a op b`` and its reflection."""
    return (lambda a, b: apply(op, a, b)), (lambda a, b: apply(op, b, a))


class Expr(latex.Typeset):
    """A function of coordinates and unknowns. NumPy's operators and ufuncs build new ones.

    Its ``str``, which messages use, stops after the first few terms; its ``repr`` says more.
    """

    def __init__(self, entries: Any, frame: Frame = NOWHERE) -> None:
        self.frame = frame
        self.shape: tuple[int, ...] = ()
        """``()`` for a scalar, ``(n,)`` for a vector and ``(n, m)`` for a matrix."""
        # No array is kept. The collector cannot see into one, and a field's nodes lead back to it.
        self._nodes: tuple[Node, ...] = (entries,)
        if not isinstance(entries, Node):
            array = np.asarray(entries, dtype=object)
            self.shape, self._nodes = array.shape, tuple(array.flat)

    @property
    def entries(self) -> Host:
        """The scalar graphs, in a new array."""
        return np.fromiter(self._nodes, object, len(self._nodes)).reshape(self.shape)

    @functools.cached_property
    def _numbers(self) -> Host:
        return np.arange(len(self._nodes)).reshape(self.shape)

    @property
    def nodes(self) -> list[Node]:
        """The scalar graphs of the entries, row by row."""
        return list(self._nodes)

    @property
    def T(self) -> Expr:
        """The transpose."""
        return Expr(self.entries.T, self.frame)

    @property
    def real(self) -> Expr:
        """The real part."""
        return apply(np.real, self)

    @property
    def imag(self) -> Expr:
        """The imaginary part."""
        return apply(np.imag, self)

    def conj(self) -> Expr:
        """The complex conjugate."""
        return apply(np.conjugate, self)

    def has(self, trait: int) -> bool:
        """Whether any entry has one of the traits of ``nodes``."""
        return any(node.traits & trait for node in self._nodes)

    def diff(self, *along: Any) -> Expr:
        """Differentiate: ``e.diff(x)``, ``e.diff(x, 2)``, ``e.diff(x, y)``."""
        if not along or not isinstance(along[0], Expr):
            raise ProblemError("diff takes a coordinate first, as in u.diff(x) or u.diff(x, 2)")
        entries, frame = self.nodes, self.frame
        for item, following in zip(along, [*along[1:], along[0]], strict=True):
            if isinstance(item, Expr):
                axis, frame = axis_of(item), frame.join(item.frame)
                order = 1 if isinstance(following, Expr) else whole_number(following, "an order")
                for _ in range(limits.ORDER.require(order)):
                    entries = differentiate(entries, axis)
            elif not isinstance(following, Expr):
                raise ProblemError("in diff, each order follows its coordinate: u.diff(x, 2, y, 1)")
        return Expr(np.reshape(np.array(entries, dtype=object), self.shape), frame)

    __add__, __radd__ = _operators(np.add)
    __sub__, __rsub__ = _operators(np.subtract)
    __mul__, __rmul__ = _operators(np.multiply)
    __truediv__, __rtruediv__ = _operators(np.divide)
    __pow__, __rpow__ = _operators(np.power)
    __mod__, __rmod__ = _operators(np.remainder)

    def __neg__(self) -> Expr:
        return apply(np.negative, self)

    def __pos__(self) -> Expr:
        return self

    def __abs__(self) -> Expr:
        return apply(np.absolute, self)

    def __matmul__(self, other: Any) -> Expr:
        return _matmul(self, other)

    def __rmatmul__(self, other: Any) -> Expr:
        return _matmul(other, self)

    def __getitem__(self, index: Any) -> Expr:
        try:
            numbers = self._numbers[index]
        except IndexError:
            raise ProblemError(f"{self} has shape {self.shape}: no entry {index!r}") from None
        if not numbers.ndim:
            return Expr(self._nodes[numbers], self.frame)
        chosen = np.fromiter((self._nodes[i] for i in numbers.flat), object, numbers.size)
        return Expr(chosen.reshape(numbers.shape), self.frame)

    def __iter__(self) -> Iterator[Expr]:
        if not self.shape:
            raise UsageError(f"{self} is a scalar, and has no components")
        return (self[i] for i in range(self.shape[0]))

    def __eq__(self, other: object) -> Equation:  # type: ignore[override]
        return Equation(self, other)

    def __ne__(self, other: object) -> NoReturn:
        raise UsageError("!= has no meaning for expressions: use ==, <, <=, > or >=")

    def __lt__(self, other: Any) -> Condition:
        return _compare(np.less, self, other)

    def __le__(self, other: Any) -> Condition:
        return _compare(np.less_equal, self, other)

    def __gt__(self, other: Any) -> Condition:
        return _compare(np.greater, self, other)

    def __ge__(self, other: Any) -> Condition:
        return _compare(np.greater_equal, self, other)

    __hash__ = object.__hash__

    def __bool__(self) -> NoReturn:
        raise UsageError("an expression is neither true nor false: use rf.where(condition, a, b)")

    def __float__(self) -> NoReturn:
        raise UsageError(f"{self} is not a number: use np.sin for math.sin, or {_USE_FUNCTION}")

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UsageError(f"{self} is not an array: use rf.vector for vectors, or {_USE_FUNCTION}")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if ufunc is np.matmul:
            return _matmul(*args)
        if method != "__call__" or kwargs or ufunc.nout != 1 or ufunc.signature:
            raise UsageError(f"this use of {ufunc.__name__} takes no expression: {_USE_FUNCTION}")
        if ufunc is np.equal:
            return Equation(*args)
        return _compare(ufunc, *args) if ufunc in nodes.COMPARISONS else apply(ufunc, *args)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Expr:
        if function not in _ARRAY_FUNCTIONS:
            raise UsageError(f"np.{function.__name__} takes no expression: {_USE_FUNCTION}")
        return _ARRAY_FUNCTIONS[function](*args, **kwargs)

    def __repr__(self) -> str:
        if self.shape:
            return f"[{', '.join(map(repr, self))}]"
        return render(self._nodes[0], self.frame.labels)

    def __str__(self) -> str:
        return briefly(self._words())

    def _words(self) -> Iterator[str]:
        if not self.shape:
            yield from words(self._nodes[0], self.frame.labels)
            return
        for number, part in enumerate(self):
            yield ", " if number else "["
            yield from part._words()
        yield "]"

    def latex(self) -> str:
        """The expression as LaTeX, without delimiters."""
        if not self.shape:
            return latex.render(self._nodes[0], self.frame.labels)
        return latex.matrix([[e.latex() for e in (row if row.shape else [row])] for row in self])


class Condition(latex.Typeset):
    """A comparison of scalar expressions. Combine conditions with ``&``, ``|`` and ``~``."""

    def __init__(self, node: Node, frame: Frame = NOWHERE) -> None:
        self.node, self.frame = node, frame

    def __and__(self, other: Any) -> Condition:
        other = as_condition(other)
        return Condition(self.node & other.node, self.frame.join(other.frame))

    def __or__(self, other: Any) -> Condition:
        other = as_condition(other)
        return Condition(self.node | other.node, self.frame.join(other.frame))

    def __invert__(self) -> Condition:
        return Condition(~self.node, self.frame)

    def __bool__(self) -> NoReturn:
        raise UsageError(
            "a comparison of expressions is not a bool: combine with &, | and ~, as in "
            "(0 < x) & (x < 1), and choose with rf.where"
        )

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Expr:
        return Expr(self.node).__array_function__(function, types, args, kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any) -> Any:
        if ufunc in (np.logical_and, np.logical_or, np.logical_not):
            parts = [as_condition(arg) for arg in args]
            return Condition(call(ufunc, *(part.node for part in parts)), join_frames(*parts))
        return apply(ufunc, *args)

    def __mul__(self, other: Any) -> Expr:
        return where(self, other, 0)

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return render(self.node, self.frame.labels)

    def __str__(self) -> str:
        return briefly(words(self.node, self.frame.labels))

    def latex(self) -> str:
        """The comparison as LaTeX, without delimiters."""
        return latex.render(self.node, self.frame.labels)


class Equation(latex.Typeset):
    """``lhs == rhs``. A scalar on one side stands for each component of the other."""

    def __init__(self, lhs: Any, rhs: Any) -> None:
        self.lhs, self.rhs = as_expr(lhs), as_expr(rhs)
        scalar, other = sorted([self.lhs, self.rhs], key=lambda side: len(side.shape))
        # `u == (1, 2)` is a slip, not two equations for u.
        overloaded = scalar.has(UNKNOWN) and not other.has(UNKNOWN)
        if scalar.shape != other.shape and (scalar.shape or overloaded):
            raise _mismatch("an equation", self.lhs, self.rhs)
        self.residual = Expr(self.lhs.entries - self.rhs.entries, join_frames(self.lhs, self.rhs))

    def __bool__(self) -> NoReturn:
        raise UsageError("a == b builds an equation, which is not a bool: pass it to rf.Problem")

    def __repr__(self) -> str:
        return f"{self.lhs!r} == {self.rhs!r}"

    def __str__(self) -> str:
        return f"{self.lhs} == {self.rhs}"

    def latex(self) -> str:
        """The equation as LaTeX, without delimiters."""
        return f"{self.lhs.latex()} = {self.rhs.latex()}"


def as_expr(value: Any) -> Expr:
    """Convert a number, a nested sequence or a comparison (as 0 or 1) to an expression."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, float | int):
        return Expr(_constant(value))
    if isinstance(value, Condition):
        return where(value, 1, 0)
    if isinstance(value, np.ndarray | np.generic):
        limits.ENTRIES.require(value.size)
        value = unmasked(value, "the numbers in an expression").tolist()
    if isinstance(value, list | tuple) and value:
        if all(type(part) in (int, float, complex) for part in value):
            limits.ENTRIES.require(len(value))
            return Expr([*map(_constant, value)])
        limits.ENTRIES.require(len(value) * (first := as_expr(value[0])).entries.size)
        parts = [first, *map(as_expr, value[1:])]
        if len({part.shape for part in parts}) > 1:
            raise _mismatch("a vector's components", *parts)
        return Expr(np.stack([part.entries for part in parts]), join_frames(*parts))
    if not hasattr(value, "__complex__") and not hasattr(value, "__float__"):
        advice = f": {_USE_FUNCTION}" if callable(value) else ""
        raise UsageError(f"expected a number or an expression, not {named(value)}{advice}")
    return Expr(_constant(value))


def _constant(value: Any) -> Node:
    if not cmath.isfinite(value):
        raise ProblemError(
            f"an expression cannot contain {value}: data must not be NaN or infinite"
        )
    return nodes.constant(value)


def as_condition(value: Any) -> Condition:
    """Convert a comparison, a shape or a bool to a condition."""
    value = getattr(value, "indicator", value)
    if isinstance(value, bool | np.bool_):
        return Condition(nodes.constant(float(value)))
    if isinstance(value, Equation):
        raise ProblemError(f"{value} is an equation, not a comparison: see domain.face(x=0)")
    if not isinstance(value, Condition):
        raise ProblemError(f"expected a comparison such as x > 0, or a shape, not {named(value)}")
    return value


def axis_of(coordinate: Any) -> int:
    """The axis of one of a domain's ``coords``."""
    if not isinstance(coordinate, Expr) or [n.op for n in coordinate.nodes] != ["coordinate"]:
        hint = "; unpack the tuple: (x,) = domain.coords" if isinstance(coordinate, tuple) else ""
        raise ProblemError(f"expected one of domain.coords, not {named(coordinate)}{hint}")
    return int(coordinate.nodes[0].payload)


def join_frames(*items: Expr | Condition) -> Frame:
    """The frame that all the items share."""
    return functools.reduce(Frame.join, [item.frame for item in items])


def apply(op: Callable[..., Any], *operands: Any) -> Expr:
    """Apply an elementwise function, checking shapes."""
    args = [as_expr(operand) for operand in operands]
    build = REWRITES.get(op.__name__) or functools.partial(call, op)
    shapes = [arg.shape for arg in args if arg.shape]
    if not shapes:
        return Expr(build(*[arg._nodes[0] for arg in args]), join_frames(*args))
    if op in (np.multiply, np.divide) and len(shapes) > 1:
        raise _mismatch("a product (use rf.dot or @)", *args)
    # A scalar zero may join a sum, so that Python's sum() works.
    stray = op in (np.add, np.subtract) and any(not a.shape and a.nodes != [ZERO] for a in args)
    if stray or len(set(shapes)) > 1:
        raise _mismatch(op.__name__, *args)
    entries = np.frompyfunc(build, len(args), 1)(*(arg.entries for arg in args))
    return Expr(entries, join_frames(*args))


def where(condition: Any, a: Any, b: Any) -> Expr:
    """``a`` where the condition holds and ``b`` elsewhere. It is a comparison or a shape."""
    test = as_condition(condition)
    return apply(np.where, Expr(test.node, test.frame), a, b)


def _compare(op: np.ufunc, left: Any, right: Any) -> Condition:
    result = apply(op, left, right)
    if result.shape:
        raise ProblemError(f"only scalars can be compared, not expressions of shape {result.shape}")
    return Condition(result.nodes[0], result.frame)


@nodes.in_bulk()
def _matmul(left: Any, right: Any) -> Expr:
    a, b = as_expr(left), as_expr(right)
    if not a.shape or not b.shape or a.shape[-1] != b.shape[0]:
        raise _mismatch("@", a, b)
    return Expr(np.tensordot(a.entries, b.entries, 1), join_frames(a, b))


def _clip(a: Any, a_min: Any = None, a_max: Any = None, **bounds: Any) -> Expr:
    low, high = bounds.get("min", a_min), bounds.get("max", a_max)
    raised = as_expr(a) if low in _NO_BOUND else apply(np.maximum, a, low)
    return raised if high in _NO_BOUND else apply(np.minimum, raised, high)


def _mismatch(where: str, *items: Expr) -> ProblemError:
    shapes = " and ".join(str(item.shape) for item in items)
    return ProblemError(f"mismatched shapes in {where}: {shapes}")


_NO_BOUND = frozenset({None, np.inf, -np.inf})
_ARRAY_FUNCTIONS: dict[Any, Callable[..., Expr]] = {
    np.real: lambda e: apply(np.real, e),
    np.imag: lambda e: apply(np.imag, e),
    np.where: where,
    np.clip: _clip,
}
