"""The models that users train, and how their parameters are first drawn."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection
from typing import Any, ClassVar

import numpy as np

from rfsolve import limits
from rfsolve.arrays import Host, finite_number, real_array, whole_number
from rfsolve.backend import Backend, to_host
from rfsolve.errors import ProblemError
from rfsolve.models.activations import get_activation
from rfsolve.models.ansatz import Ansatz, FixedLayers, Layer, TrainedLayers
from rfsolve.models.sampling import spread

# The variance of a layer's weights, from its numbers of inputs and of units.
_VARIANCES: dict[str, Callable[[int, int], float]] = {
    "normal": lambda inputs, units: 1.0,
    "xavier": lambda inputs, units: 2 / (inputs + units),
    "lecun": lambda inputs, units: 1 / inputs,
}
_OUTER: dict[str, Callable[[np.random.Generator, int], Host]] = {
    "uniform": lambda rng, m: rng.uniform(-1, 1, m),
    "sign": lambda rng, m: rng.choice([-1.0, 1.0], m),
    "xavier": lambda rng, m: rng.normal(0, _VARIANCES["xavier"](m, 1) ** 0.5, m),
    "xavier-uniform": lambda rng, m: (
        rng.uniform(-1, 1, m) * (3 * _VARIANCES["xavier"](m, 1)) ** 0.5
    ),
    "lecun": lambda rng, m: rng.normal(0, _VARIANCES["lecun"](m, 1) ** 0.5, m),
    "zeros": lambda rng, m: np.zeros(m),
}


class Model:
    """``a · σ(W_L ... σ(W_1 x + b_1) ... + b_L)``, with one width for each hidden layer.

    ``ntk_scaling`` divides each hidden layer by the root of its width. ``init`` is "normal",
    "xavier" or "lecun" (both with zero biases), "spread" (the sampling of ``rf.solve``) or a list
    of ``(W, b)`` with a row of ``W`` for each unit; ``weight_scale`` multiplies every ``W``.
    ``outer_init`` is "uniform", "sign", "xavier", "xavier-uniform", "lecun", "zeros" or an array.
    """

    _ansatz: ClassVar[type[FixedLayers | TrainedLayers]]

    def __init__(
        self,
        widths: Any,
        activation: str = "tanh",
        *,
        bias: bool = True,
        weight_scale: float = 1.0,
        ntk_scaling: bool = False,
        init: Any = "normal",
        outer_init: Any = "uniform",
    ) -> None:
        sizes = widths if np.ndim(widths) else [widths]
        self.widths = tuple(whole_number(size, "a layer's width", 1) for size in sizes)
        if not self.widths:
            raise ProblemError("a model needs the width of at least one hidden layer")
        get_activation(activation)
        self.activation, self.bias, self.ntk_scaling = activation, bool(bias), bool(ntk_scaling)
        self.weight_scale = finite_number(weight_scale, "weight_scale")
        self.init: str | list[tuple[Host, Host]] = (
            _one_of(init, [*_VARIANCES, "spread"], "init", "a list of (W, b)")
            if isinstance(init, str)
            else self._read_layers(init)
        )
        self.outer_init: str | Host = (
            _one_of(outer_init, _OUTER, "outer_init", "an array")
            if isinstance(outer_init, str)
            else _vector(outer_init, self.widths[-1], "outer_init")
        )

    def __repr__(self) -> str:
        widths = self.widths if len(self.widths) > 1 else self.widths[0]
        scaling = ", ntk_scaling=True" * self.ntk_scaling + ", bias=False" * (not self.bias)
        return f"{type(self).__name__}({widths}, {self.activation!r}{scaling})"

    def draw(self, lower: Host, upper: Host, rng: np.random.Generator, backend: Backend) -> Ansatz:
        """One scalar function on a box, with its parameters at their first values."""
        sizes = itertools.pairwise((len(lower), *self.widths))
        limits.PARAMETERS.require(sum((inputs + 1) * units for inputs, units in sizes))
        layers = []
        for depth, units in enumerate(self.widths):
            weights, biases = self._draw_layer(depth, lower, upper, rng)
            gain = units**-0.5 if self.ntk_scaling else 1.0
            layers.append(Layer(weights, biases if self.bias else None, gain))
        outer = self.outer_init
        if isinstance(outer, str):
            outer = _OUTER[outer](rng, self.widths[-1])
        return self._ansatz(self.activation, layers, outer, backend)

    def _draw_layer(
        self, depth: int, lower: Host, upper: Host, rng: np.random.Generator
    ) -> tuple[Host, Host]:
        units, inputs = self.widths[depth], (len(lower), *self.widths)[depth]
        if not isinstance(self.init, str):
            weights, biases = self.init[depth]
            if weights.shape != (units, inputs):
                raise ProblemError(
                    f"W of layer {depth + 1} needs a row for each unit and a column for each "
                    f"input, shape {(units, inputs)}, not {weights.shape}"
                )
            return self.weight_scale * weights, biases
        if self.init == "spread" and depth == 0:
            weights, biases = spread(self.activation, units, inputs, rng)
            weights *= self.weight_scale * 2 / (upper - lower)
            return weights, self.weight_scale * biases - weights @ (lower + upper) / 2
        # Only the first layer sees the domain; LeCun's rule keeps the later ones from saturating.
        variance = _VARIANCES["lecun" if self.init == "spread" else self.init](inputs, units)
        weights = self.weight_scale * rng.normal(0, variance**0.5, (units, inputs))
        return weights, rng.normal(size=units) if self.init == "normal" else np.zeros(units)

    def _read_layers(self, given: Any) -> list[tuple[Host, Host]]:
        pairs = given if isinstance(given, list | tuple) else ()
        paired = all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs)
        if len(pairs) != len(self.widths) or not paired:
            raise ProblemError(f"init needs a (W, b) for each of {len(self.widths)} hidden layers")
        layers = [
            (_finite(w, "W"), np.zeros(units) if b is None else _vector(b, units, "b"))
            for (w, b), units in zip(pairs, self.widths, strict=True)
        ]
        if not self.bias and any(biases.any() for _, biases in layers):
            raise ProblemError("with bias=False, each b in init must be None or zero")
        return layers


class RandomFeatures(Model):
    """A network of which only the outer weights train (the paper's Sections 4.1 and G.2).

    ``RandomFeatures(100)`` is the two-layer model and ``RandomFeatures((50, 100))`` the
    three-layer one. The parameters are the outer weights ``a``. See ``Model`` for the options.
    """

    _ansatz = FixedLayers


class Network(Model):
    """A network of which every layer trains; with ``ntk_scaling``, the paper's Eq. 5.

    The parameters are ``W_1`` row by row, ``b_1``, ``W_2``, ``b_2``, ..., and last the outer
    weights ``a``. See ``Model`` for the options.
    """

    _ansatz = TrainedLayers


def constant(value: float, backend: Backend) -> Ansatz:
    """An unknown number, as the weight of one feature that is 1 everywhere."""
    one = Layer(np.zeros((1, 0)), np.array([np.pi / 2]), 1.0)
    return FixedLayers("sin", [one], np.array([value]), backend)


def _one_of(name: str, known: Collection[str], what: str, otherwise: str) -> str:
    if name not in known:
        raise ProblemError(f"{what} must be one of {', '.join(known)} or {otherwise}, not {name!r}")
    return name


def _finite(given: Any, what: str) -> Host:
    array = real_array(to_host(given), what).copy()
    if not np.isfinite(array).all():
        raise ProblemError(f"{what} has NaN or infinite entries")
    return array


def _vector(given: Any, size: int, what: str) -> Host:
    array = _finite(given, what)
    if array.size != size or size not in (*array.shape, 1):
        raise ProblemError(f"{what} needs one number for each of {size} units, not {array.shape}")
    return array.ravel()
