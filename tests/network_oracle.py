"""An independent account of the models, for tests.

Derivatives in the inputs come from truncated Taylor polynomials, with each activation's series
from SymPy. Derivatives in the parameters come from complex steps. Nothing is shared with rfsolve.
"""

import functools
import itertools
import math

import numpy as np
import sympy

_Z = sympy.Symbol("z")
_FORMULAS = {
    "tanh": sympy.tanh(_Z),
    "sigmoid": 1 / (1 + sympy.exp(-_Z)),
    "arctan": sympy.atan(_Z),
    "sin": sympy.sin(_Z),
}


@functools.cache
def activation_derivative(activation, order):
    return sympy.lambdify(_Z, _FORMULAS[activation].diff(_Z, order))


@functools.cache
def _coefficient(activation, order):
    return lambda z: activation_derivative(activation, order)(z) / math.factorial(order)


def _multiply(left, right, degree):
    product = {}
    for (p, a), (q, b) in itertools.product(left.items(), right.items()):
        if sum(p) + sum(q) <= degree:
            power = tuple(np.add(p, q).tolist())
            product[power] = product.get(power, 0) + a * b
    return product


def derivatives(layers, outer, points, degree, activation="tanh", ntk_scaling=False):
    """Maps each multi-index up to a degree to that derivative of the network at the points.

    The parameters may have leading batch axes.
    """
    dimension = points.shape[1]
    zero, units = (0,) * dimension, np.eye(dimension, dtype=int)
    series = {zero: points.T, **{tuple(e.tolist()): e[:, None] + 0 * points.T for e in units}}
    for weights, biases in layers:
        rest = {power: weights @ value for power, value in series.items()}
        center = rest.pop(zero) + biases[..., None]
        series, raised = {}, {zero: 1.0}
        for order in range(degree + 1):
            for power, value in raised.items():
                series[power] = (
                    series.get(power, 0) + _coefficient(activation, order)(center) * value
                )
            raised = _multiply(raised, rest, degree)
        if ntk_scaling:
            series = {power: value / np.sqrt(weights.shape[-2]) for power, value in series.items()}
    return {
        power: math.prod(map(math.factorial, power)) * (outer[..., None] * value).sum(axis=-2)
        for power, value in series.items()
    }


def random_layers(dimension, widths, seed=0, bias=True):
    rng = np.random.default_rng(seed)
    shapes = zip(widths, (dimension, *widths), strict=False)
    return [(0.7 * rng.normal(size=shape), bias * rng.normal(size=shape[0])) for shape in shapes]


def unpack(theta, like, bias=True):
    """The layers and outer weights in a Network's documented layout."""
    layers, batch = [], theta.shape[:-1]
    for weights, _ in like:
        own, biases, theta = np.split(theta, [weights.size, weights.size + bias * len(weights)], -1)
        layers.append((own.reshape(batch + weights.shape), biases if bias else np.zeros(1)))
    return layers, theta


def complex_step(function, theta):
    """The derivatives of an analytic, batched function, with the parameters on the last axis."""
    return np.moveaxis(function(theta + 1e-30j * np.eye(len(theta))).imag / 1e-30, 0, -1)


def assert_close(found, expected, tol=1e-9):
    assert np.shape(found) == np.shape(expected)
    assert np.abs(found - expected).max() <= tol * np.abs(expected).max()
