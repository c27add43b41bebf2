"""What a problem is solved for."""

import math
from typing import Any

import numpy as np

from rfsolve import limits
from rfsolve.arrays import whole_number
from rfsolve.errors import ProblemError, named
from rfsolve.geometry.domains import Domain
from rfsolve.symbolic import nodes
from rfsolve.symbolic.expression import Expr, as_expr
from rfsolve.symbolic.frame import NOWHERE
from rfsolve.symbolic.nodes import Axes, Node, Symbol


class Unknown(Expr):
    """A named expression made of real scalar symbols: one an entry, or two if it is complex."""

    is_auxiliary = False

    def __init__(
        self, name: str, domain: Domain | None, shape: tuple[int, ...], dtype: Any, guess: Any
    ) -> None:
        if not isinstance(name, str) or not name:
            raise ProblemError('an unknown takes its name first, as in rf.Field("u", domain)')
        self.name, self.domain, self.is_complex = name, domain, np.dtype(dtype).kind == "c"
        limits.COMPONENTS.require(math.prod(shape) * (1 + self.is_complex))
        axes = self._axes()
        labels = [name + "".join(f"[{i}]" for i in index) for index in np.ndindex(shape)]
        forms = ("real({})", "imag({})") if self.is_complex else ("{}",)
        self.symbols = [Symbol(form.format(n), axes, self) for n in labels for form in forms]
        entries = [nodes.jet(symbol) for symbol in self.symbols]
        if self.is_complex:
            entries = [a + 1j * b for a, b in zip(entries[::2], entries[1::2], strict=True)]
        frame = domain.extent.frame if domain else NOWHERE
        super().__init__(np.array(entries, dtype=object).reshape(shape), frame)
        self.guess = None if guess is None else as_expr(guess)
        if self.guess is not None:
            frame.join(self.guess.frame)
            self.by_symbol(self.guess)

    def _axes(self) -> Axes:
        return self.domain.extent.axes if self.domain else ()

    def by_symbol(self, data: Expr) -> dict[Symbol, Node]:
        """Data that stand in for this unknown, as a real graph for each of its symbols."""
        if data.has(nodes.UNKNOWN | nodes.NORMAL) or data.shape not in ((), self.shape):
            raise ProblemError(f"the guess for {self.name} must be data of shape {self.shape}")
        parts = (np.real, np.imag) if self.is_complex else (np.real,)
        entries = np.broadcast_to(data.entries, self.shape).flat
        graphs = (nodes.call(part, entry) for entry in entries for part in parts)
        return dict(zip(self.symbols, graphs, strict=True))

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__


class Field(Unknown):
    """An unknown function on a domain, or on one factor of ``Time * shape``.

    ``shape=2`` makes it a vector and ``dtype=complex`` complex. ``guess``, a number or data,
    is where a nonlinear solve starts.
    """

    domain: Domain

    def __init__(
        self, name: str, domain: Domain, shape: Any = (), dtype: Any = float, guess: Any = None
    ) -> None:
        if not isinstance(domain, Domain):
            raise ProblemError(f"a Field lives on a domain, not on {named(domain)}")
        sizes = shape if isinstance(shape, tuple | list) else (shape,)
        sizes = tuple(whole_number(size, "a field's shape", 1) for size in sizes)
        super().__init__(name, domain, sizes, dtype, guess)


class Parameter(Unknown):
    """An unknown number."""

    def __init__(self, name: str, guess: Any = 1.0) -> None:
        super().__init__(name, None, (), complex if np.iscomplexobj(guess) else float, guess)


class Auxiliary(Unknown):
    """A real scalar that the solver adds: the mean behind an integral, or a multiplier."""

    is_auxiliary = True

    def __init__(self, name: str, axes: Axes) -> None:
        self._own_axes = axes
        super().__init__(name, None, (), float, None)

    def _axes(self) -> Axes:
        return self._own_axes


class Mean(Auxiliary):
    """The mean of a density over a region."""

    is_nonlocal = True
