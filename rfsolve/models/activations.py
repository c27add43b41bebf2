"""Activations with closed-form derivatives of every order."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial

from rfsolve.arrays import Array
from rfsolve.errors import ProblemError

Profile = Callable[[int], Array]
"""Maps an order to that derivative of an activation, at fixed arguments."""

Activation = Callable[[Array, Any], Profile]
"""Maps arguments and their array namespace to a profile. One transcendental serves all orders."""


@cache
def tanh_polynomial(order: int) -> Polynomial:
    """P with tanh^(order) = P(tanh): P_0 = s and P_(k+1) = (1 - s²) P_k'."""
    if order == 0:
        return Polynomial([0, 1])
    return Polynomial([1, 0, -1]) * tanh_polynomial(order - 1).deriv()


@cache
def arctan_polynomial(order: int) -> Polynomial:
    """Q with arctan^(k) = Q / (1 + z²)^k: Q_1 = 1 and Q_(k+1) = (1 + z²) Q_k' - 2kz Q_k."""
    if order == 1:
        return Polynomial([1])
    previous = arctan_polynomial(order - 1)
    raised = Polynomial([1, 0, 1]) * previous.deriv() - Polynomial([0, 2 * (order - 1)]) * previous
    return raised.trim()


def _even_or_odd(polynomial: Polynomial, z: Array, square: Callable[[], Array]) -> Array:
    """Horner's rule in z², for a polynomial that has only even or only odd terms."""
    leading, *rest = (float(c) for c in polynomial.coef[::-2])
    result: Array = leading
    for coefficient in rest:
        result *= square()
        result += coefficient
    if polynomial.degree() % 2:
        result *= z
    return result


def tanh(z: Array, xp: Any) -> Profile:
    """The hyperbolic tangent."""
    # Through exp, which NumPy vectorises on every processor. The absolute error is 2e-16, and
    # an overflow gives exactly 1.
    with np.errstate(over="ignore"):
        s = xp.exp(2 * z)
    s += 1
    s **= -1
    s *= -2
    s += 1
    square = cache(lambda: s * s)
    return lambda order: _even_or_odd(tanh_polynomial(order), s, square) if order else s


def sigmoid(z: Array, xp: Any) -> Profile:
    """The logistic function, (1 + tanh(z/2)) / 2."""
    halved = tanh(z / 2, xp)
    return lambda order: halved(order) / 2.0 ** (order + 1) if order else (1 + halved(0)) / 2


def arctan(z: Array, xp: Any) -> Profile:
    """The inverse tangent."""
    square = cache(lambda: z * z)

    def profile(order: int) -> Array:
        if order == 0:
            return xp.atan(z)
        return _even_or_odd(arctan_polynomial(order), z, square) / (1 + square()) ** order

    return profile


def sin(z: Array, xp: Any) -> Profile:
    """The sine."""
    wave = cache(lambda odd: xp.cos(z) if odd else xp.sin(z))
    return lambda order: -wave(order % 2) if order % 4 > 1 else wave(order % 2)


ACTIVATIONS: dict[str, Activation] = {f.__name__: f for f in (tanh, sigmoid, arctan, sin)}


def get_activation(name: str) -> Activation:
    """The activation that an ``activation=`` argument names."""
    if not isinstance(name, str) or name not in ACTIVATIONS:
        raise ProblemError(f"activation must be one of {', '.join(ACTIVATIONS)}, not {name!r}")
    return ACTIVATIONS[name]
