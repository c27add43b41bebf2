"""Vector calculus over the space axes, and data from outside the expression language."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rfsolve import limits
from rfsolve.arrays import Host, finite_array, whole_number
from rfsolve.errors import ProblemError
from rfsolve.symbolic import nodes
from rfsolve.symbolic.derivatives import differentiate
from rfsolve.symbolic.expression import Expr, as_expr, join_frames
from rfsolve.symbolic.nodes import ZERO


def vector(*components: Any) -> Expr:
    """A vector of scalars, or a matrix of rows."""
    if len(components) == 1 and isinstance(components[0], list | tuple | np.ndarray):
        return as_expr(components[0])
    return as_expr(components)


def identity(size: int) -> Expr:
    """The identity matrix."""
    rows = whole_number(size, "the size of an identity", 1)
    limits.ENTRIES.require(rows**2)
    return as_expr(np.eye(rows))


def trace(matrix: Any) -> Expr:
    """The sum of a square matrix's diagonal."""
    a = as_expr(matrix)
    if len(a.shape) != 2 or a.shape[0] != a.shape[1]:
        raise ProblemError(f"trace needs a square matrix, not shape {a.shape}")
    return Expr(np.trace(a.entries), a.frame)


def dot(left: Any, right: Any) -> Expr:
    """Contract every index of two expressions of one shape, with no conjugate."""
    a, b = as_expr(left), as_expr(right)
    if a.shape != b.shape:
        raise ProblemError(f"mismatched shapes in dot: {a.shape} and {b.shape}")
    terms = (p * q for p, q in zip(a.nodes, b.nodes, strict=True))
    return Expr(sum(terms, ZERO), join_frames(a, b))


def grad(expression: Any) -> Expr:
    """The spatial gradient: ``grad(v)[i, j]`` is dv_i/dx_j."""
    e = as_expr(expression)
    return Expr(_gradient(e), e.frame)


def div(expression: Any) -> Expr:
    """The spatial divergence: ``div(A)[i]`` sums dA_ij/dx_j."""
    e = as_expr(expression)
    if not e.shape or (e.frame.names and e.shape[-1] != len(e.frame.names)):
        raise ProblemError(
            f"div needs {len(e.frame.names)} components on its last axis, not shape {e.shape}"
        )
    terms = (_along(e.entries[..., axis], axis) for axis in range(e.shape[-1]))
    return Expr(np.stack(list(terms)).sum(axis=0), e.frame)


def laplacian(expression: Any) -> Expr:
    """The sum of the second spatial derivatives, of each component."""
    e = as_expr(expression)
    return div(grad(e)) if e.frame.names or e.has(nodes.UNKNOWN) else 0 * e


def dn(expression: Any) -> Expr:
    """The outward normal derivative, on a boundary."""
    e = as_expr(expression)
    gradient = _gradient(e, rigid_normal=True)
    size = gradient.shape[-1]
    return Expr(gradient, e.frame) @ Expr([nodes.normal(i, size) for i in range(size)])


def _gradient(e: Expr, rigid_normal: bool = False) -> Host:
    if not e.frame.names:
        raise ProblemError(f"{e} has no space coordinates to differentiate along")
    limits.ENTRIES.require(e.entries.size * len(e.frame.names))
    parts = [_along(e.entries, axis, rigid_normal) for axis in range(len(e.frame.names))]
    return np.stack(parts, axis=-1)


def _along(entries: Host, axis: int, rigid_normal: bool = False) -> Host:
    derivatives = differentiate(list(entries.flat), axis, rigid_normal)
    return np.array(derivatives, dtype=object).reshape(entries.shape)


class HostFunction:
    """A user's vectorised callable as an operation of the graph."""

    def __init__(self, f: Callable[..., Any], breaks: tuple[float, ...]) -> None:
        self._f, self.breaks = f, breaks
        self.__name__ = f"rf.function({getattr(f, '__name__', type(f).__name__)})"

    def __call__(self, *args: Any) -> Any:
        # Copies, because the callable may write to its arguments.
        spread = np.broadcast_arrays(*args)
        columns = [np.array(a, dtype=float).ravel() for a in spread]
        values = np.asanyarray(self._f(*columns))
        if values.dtype.kind == "c":
            raise ProblemError(
                f"{self.__name__} returned complex values: wrap its real and imaginary parts apart"
            )
        if values.dtype.kind not in "biuf" or values.size not in (1, columns[0].size):
            raise ProblemError(
                f"{self.__name__} must return one number for each point: for "
                f"{columns[0].size} points it gave {values.dtype} values of shape {values.shape}"
            )
        numbers = np.array(values, dtype=float)
        numbers[getattr(values, "mask", False)] = np.nan
        return numbers.reshape(spread[0].shape if values.size != 1 else ())


def function(f: Callable[..., Any], *coordinates: Any, breaks: Any = None) -> Expr:
    """Data from any vectorised NumPy callable of the coordinates, such as an interpolant.

    It is called on the host and cannot be differentiated. ``breaks`` lists the kinks and jumps
    of a function of one coordinate, so that cells and steps can end there.
    """
    args = [as_expr(coordinate) for coordinate in coordinates]
    if not callable(f) or not args:
        raise ProblemError("rf.function takes a callable and its coordinates: rf.function(f, x, y)")
    if any(arg.shape or arg.has(nodes.UNKNOWN | nodes.COMPLEX) for arg in args):
        raise ProblemError(
            "rf.function takes real scalar coordinates and no unknown, since it has no derivative"
        )
    if breaks is not None and [arg.nodes[0].op for arg in args] != ["coordinate"]:
        raise ProblemError("breaks are for a function of exactly one coordinate")
    kinks = () if breaks is None else tuple(np.unique(finite_array(breaks, "breaks")).tolist())
    operation = HostFunction(f, kinks)
    return Expr(nodes.call(operation, *(arg.nodes[0] for arg in args)), join_frames(*args))
