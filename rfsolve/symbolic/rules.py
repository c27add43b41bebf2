"""The partial derivatives of elementwise functions, by the names of NumPy's and SciPy's ufuncs."""

import math
from collections.abc import Callable

import numpy as np

from rfsolve.symbolic.nodes import Node, Operand, call

Rule = Callable[..., Operand]
"""Maps a function's result and its arguments to one partial derivative."""


def _special(name: str, *args: Operand) -> Node:
    import scipy.special

    return call(getattr(scipy.special, name), *args)


def _bessel(name: str, below: float, above: float) -> tuple[None, Rule]:
    return None, lambda f, n, x: below * _special(name, n - 1, x) + above * _special(name, n + 1, x)


def _gaussian(x: Node) -> Node:
    return 2 / math.sqrt(math.pi) * call(np.exp, -(x**2))


_UNARY: dict[str, Rule] = {
    "sqrt": lambda f, x: 0.5 / f,
    "cbrt": lambda f, x: 1 / (3 * f**2),
    "exp": lambda f, x: f,
    "exp2": lambda f, x: math.log(2) * f,
    "expm1": lambda f, x: call(np.exp, x),
    "log": lambda f, x: 1 / x,
    "log2": lambda f, x: 1 / (math.log(2) * x),
    "log10": lambda f, x: 1 / (math.log(10) * x),
    "log1p": lambda f, x: 1 / (1 + x),
    "sin": lambda f, x: call(np.cos, x),
    "cos": lambda f, x: -call(np.sin, x),
    "tan": lambda f, x: 1 + f**2,
    "arcsin": lambda f, x: (1 - x**2) ** -0.5,
    "arccos": lambda f, x: -((1 - x**2) ** -0.5),
    "arctan": lambda f, x: 1 / (1 + x**2),
    "sinh": lambda f, x: call(np.cosh, x),
    "cosh": lambda f, x: call(np.sinh, x),
    "tanh": lambda f, x: 1 - f**2,
    "arcsinh": lambda f, x: (x**2 + 1) ** -0.5,
    "arccosh": lambda f, x: (x**2 - 1) ** -0.5,
    "arctanh": lambda f, x: 1 / (1 - x**2),
    "erf": lambda f, x: _gaussian(x),
    "erfc": lambda f, x: -_gaussian(x),
    "erfcx": lambda f, x: 2 * x * f - 2 / math.sqrt(math.pi),
    "erfi": lambda f, x: 2 / math.sqrt(math.pi) * call(np.exp, x**2),
    "dawsn": lambda f, x: 1 - 2 * x * f,
    "ndtr": lambda f, x: _gaussian(x / math.sqrt(2)) / math.sqrt(8),
    "expit": lambda f, x: f * (1 - f),
    "logit": lambda f, x: 1 / (x * (1 - x)),
    "exp1": lambda f, x: -call(np.exp, -x) / x,
    "expi": lambda f, x: call(np.exp, x) / x,
    "gamma": lambda f, x: f * _special("psi", x),
    "gammaln": lambda f, x: _special("psi", x),
    "psi": lambda f, x: _special("zeta", 2, x),
    "j0": lambda f, x: -_special("j1", x),
    "y0": lambda f, x: -_special("y1", x),
    "i0": lambda f, x: _special("i1", x),
    "k0": lambda f, x: -_special("k1", x),
    "j1": lambda f, x: (_special("j0", x) - _special("jv", 2, x)) / 2,
    "y1": lambda f, x: (_special("y0", x) - _special("yv", 2, x)) / 2,
    "i1": lambda f, x: (_special("i0", x) + _special("iv", 2, x)) / 2,
    "k1": lambda f, x: -(_special("k0", x) + _special("kv", 2, x)) / 2,
}

PARTIALS: dict[str, tuple[Rule | None, ...]] = {
    **{name: (rule,) for name, rule in _UNARY.items()},
    "power": (lambda f, x, p: p * x ** (p - 1), lambda f, x, p: f * call(np.log, x)),
    "arctan2": (lambda f, y, x: x / (x**2 + y**2), lambda f, y, x: -y / (x**2 + y**2)),
    "hypot": (lambda f, x, y: x / f, lambda f, x, y: y / f),
    "logaddexp": (lambda f, x, y: call(np.exp, x - f), lambda f, x, y: call(np.exp, y - f)),
    "logaddexp2": (lambda f, x, y: call(np.exp2, x - f), lambda f, x, y: call(np.exp2, y - f)),
    "zeta": (None, lambda f, s, q: -s * _special("zeta", s + 1, q)),
    **{name: _bessel(name, 0.5, -0.5) for name in ("jv", "yv", "yn", "hankel1", "hankel2")},
    "iv": _bessel("iv", 0.5, 0.5),
    "kv": _bessel("kv", -0.5, -0.5),
}
"""One rule for each argument; None where there is no closed form."""


def _choose(test: np.ufunc, a: Operand, b: Operand, yes: Operand, no: Operand) -> Node:
    return call(np.where, call(test, a, b), yes, no)


REWRITES: dict[str, Callable[..., Node]] = {
    "positive": lambda x: x,
    "square": lambda x: x**2,
    "reciprocal": lambda x: 1 / x,
    "float_power": lambda x, p: x**p,
    "fabs": lambda x: call(np.absolute, x),
    "fmax": lambda a, b: call(np.maximum, a, b),
    "fmin": lambda a, b: call(np.minimum, a, b),
    "deg2rad": lambda x: math.pi / 180 * x,
    "radians": lambda x: math.pi / 180 * x,
    "rad2deg": lambda x: 180 / math.pi * x,
    "degrees": lambda x: 180 / math.pi * x,
    "sign": lambda x: _choose(np.greater, x, 0, 1, _choose(np.less, x, 0, -1, 0)),
    "heaviside": lambda x, at: _choose(np.greater, x, 0, 1, _choose(np.less, x, 0, 0, at)),
    "copysign": lambda x, s: call(np.absolute, x) * _choose(np.less, s, 0, -1, 1),
}
"""Ufuncs said with others. Every jump becomes a ``where``, which is how the solver finds it."""
