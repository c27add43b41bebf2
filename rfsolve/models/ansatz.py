"""A scalar function with parameters: its derivatives in the inputs, and theirs in the parameters.

Arrays are units by points, as the tables of ``features`` are.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from rfsolve.arrays import Array, Host
from rfsolve.backend import Backend
from rfsolve.models.activations import get_activation
from rfsolve.models.features import Features
from rfsolve.models.jets import VALUE, Activated, Channels, Operator, channels_for

# Entries in one channel of a block of points. A network's many temporaries should stay in the
# cache, while fixed features are only multiplied, and larger blocks hide more Python.
_NETWORK_BLOCK, _FEATURE_BLOCK = 1 << 15, 1 << 21
_FEWEST_POINTS = 256
# The largest freed array that glibc takes as a sign of the memory that a program keeps reusing.
_HEAP_HINT = 30 << 20


class Layer(NamedTuple):
    """``gain * σ(weights @ x + biases)``."""

    weights: Array
    biases: Array | None
    gain: float


class Pass(Protocol):
    """Some operators applied to the function at some points, for one set of parameters."""

    values: Array
    """Operators by points."""

    def gradient(self, seeds: Array) -> Array:
        """The gradient of ``sum(seeds * values)`` in the parameters."""

    def jacobian(self, seeds: Array) -> Array:
        """The same for each point apart, as parameters by points."""


class Ansatz(Protocol):
    """A function whose parameters end with its ``layers[-1]`` units' outer weights."""

    activation: str
    layers: Sequence[Layer]
    """The hidden layers at the start, on the host."""
    initial: Host
    block_points: int
    """How many points are best handled at once."""

    def bind(self, points: Host, operators: Sequence[Operator]) -> Callable[[Array], Pass]:
        """Do the work that depends only on the points; the result takes the parameters."""

    def fixed_at(self, theta: Host) -> FixedLayers:
        """The function at these parameters, with ``initial`` as its outer weights."""


class FixedLayers:
    """Random features: only the outer weights are parameters, so the function is linear in them."""

    def __init__(
        self, activation: str, layers: Sequence[Layer], outer: Host, backend: Backend
    ) -> None:
        self.activation, self.layers, self.initial = activation, layers, outer
        self.block_points = _block_points(layers, _FEATURE_BLOCK)
        self._backend = backend

    def bind(self, points: Host, operators: Sequence[Operator]) -> Callable[[Array], Pass]:
        """Tabulate the features."""
        return partial(_LinearPass, self._tabulate(points, operators), self._backend)

    def fixed_at(self, theta: Host) -> FixedLayers:
        """The same layers under other outer weights."""
        return FixedLayers(self.activation, self.layers, theta, self._backend)

    def _tabulate(self, points: Host, operators: Sequence[Operator]) -> list[Array]:
        backend, (weights, biases, gain) = self._backend, self.layers[0]
        if len(self.layers) == 1:
            shifts = np.zeros(len(weights)) if biases is None else biases
            table = Features(self.activation, weights, shifts, backend, gain).at(points)
            terms = (zip(*operator, strict=True) for operator in operators)
            return [table.matrix(along, np.outer(c, np.ones(len(points)))) for along, c in terms]
        layers = [
            Layer(backend.asarray(w), b if b is None else backend.asarray(b), g)
            for w, b, g in self.layers
        ]
        inputs = _inputs(points, operators, backend)
        *_, last = _forward(self.activation, layers, inputs, backend)
        return [layers[-1].gain * last.channel(operator) for operator in operators]


class _LinearPass:
    def __init__(self, tables: Sequence[Array], backend: Backend, outer: Array) -> None:
        self._tables, self._backend = tables, backend
        self.values = backend.xp.concat([backend.matmul(outer[None, :], t) for t in tables], axis=0)

    def gradient(self, seeds: Array) -> Array:
        parts = (self._backend.matmul(t, seeds[i, :, None]) for i, t in enumerate(self._tables))
        return _total(parts)[:, 0]

    def jacobian(self, seeds: Array) -> Array:
        return _total(table * seeds[i, :] for i, table in enumerate(self._tables))


class TrainedLayers:
    """A network. Its parameters are each layer's weights, row by row, and biases; then ``a``."""

    def __init__(
        self, activation: str, layers: Sequence[Layer], outer: Host, backend: Backend
    ) -> None:
        self.activation, self.layers, self._backend = activation, layers, backend
        inner = [part.ravel() for w, b, _ in layers for part in (w, b) if part is not None]
        self.initial = np.concatenate([*inner, outer])
        self.block_points = _block_points(layers, _NETWORK_BLOCK)
        # Until it has freed one large array, glibc hands the temporaries of every pass back to
        # the system, and faulting them in again doubles the time. This one is never touched.
        np.empty(_HEAP_HINT, np.uint8)

    def bind(self, points: Host, operators: Sequence[Operator]) -> Callable[[Array], Pass]:
        """Put the points on the device."""
        return partial(self._run, _inputs(points, operators, self._backend), operators)

    def fixed_at(self, theta: Host) -> FixedLayers:
        """The layers and outer weights that these parameters hold."""
        return FixedLayers(self.activation, *self._unflatten(theta, np), self._backend)

    def _unflatten(self, theta: Array, xp: Any) -> tuple[list[Layer], Array]:
        layers, start = [], 0
        for shaped, biases, gain in self.layers:
            middle = start + shaped.size
            stop = middle + (0 if biases is None else len(biases))
            weights = xp.reshape(theta[start:middle], shaped.shape)
            layers.append(Layer(weights, None if biases is None else theta[middle:stop], gain))
            start = stop
        return layers, theta[start:]

    def _run(self, inputs: Channels, operators: Sequence[Operator], theta: Array) -> Pass:
        layers, outer = self._unflatten(theta, self._backend.xp)
        hidden = list(_forward(self.activation, layers, inputs, self._backend))
        readout = Layer(outer[None, :], None, 1.0)
        return _NetworkPass([*layers, readout], inputs, hidden, operators, self._backend)


class _NetworkPass:
    """Backpropagation through the channels."""

    def __init__(
        self,
        layers: Sequence[Layer],
        inputs: Channels,
        hidden: Sequence[Activated],
        operators: Sequence[Operator],
        backend: Backend,
    ) -> None:
        self._layers, self._inputs, self._hidden = layers, inputs, hidden
        self._operators, self._backend = operators, backend
        outer = layers[-1].weights * layers[-2].gain
        values = [backend.matmul(outer, hidden[-1].channel(operator)) for operator in operators]
        self.values = backend.xp.concat(values, axis=0)

    def gradient(self, seeds: Array) -> Array:
        backend, xp = self._backend, self._backend.xp

        def summed(above: Array) -> Array:
            return backend.matmul(above, ones)[:, 0]

        def by_weights(above: Array, below: Array) -> Array:
            above = above if above.shape[1] == below.shape[1] else summed(above)[:, None]
            return xp.reshape(backend.matmul(above, below.T), (-1,))

        ones = xp.ones_like(seeds[0, :, None])
        return self._backward(seeds, by_weights, summed)

    def jacobian(self, seeds: Array) -> Array:
        xp, count = self._backend.xp, seeds.shape[1]
        return self._backward(
            seeds,
            lambda above, below: xp.reshape(above[:, None, :] * below, (-1, count)),
            lambda above: above,
        )

    def _backward(
        self,
        seeds: Array,
        by_weights: Callable[[Array, Array], Array],
        by_biases: Callable[[Array], Array],
    ) -> Array:
        """From the output down, contract each layer's sensitivities with what it was fed."""
        backend, parts = self._backend, []
        above = {operator: seeds[i, None, :] for i, operator in enumerate(self._operators)}
        for depth, (weights, biases, _) in reversed(list(enumerate(self._layers))):
            fed = self._hidden[depth - 1].channel if depth else self._inputs.__getitem__
            gain = self._layers[depth - 1].gain if depth else 1.0
            if biases is not None:
                parts.append(by_biases(above[VALUE]))
            parts.append(_scaled(_total(by_weights(s, fed(c)) for c, s in above.items()), gain))
            if depth:
                transposed = _scaled(weights, gain).T
                below = {c: backend.matmul(transposed, s) for c, s in above.items()}
                above = self._hidden[depth - 1].pull_back(below)
        return backend.xp.concat(parts[::-1], axis=0)


def _forward(
    activation: str, layers: Sequence[Layer], inputs: Channels, backend: Backend
) -> Iterator[Activated]:
    """Each hidden layer in turn, without its gain, which is folded into the next weights."""
    fed: Callable[[Operator], Array] = inputs.__getitem__
    fed_gain = 1.0
    for weights, biases, gain in layers:
        scaled = _scaled(weights, fed_gain)
        arguments = {channel: backend.matmul(scaled, fed(channel)) for channel in inputs}
        if biases is not None:
            arguments[VALUE] += biases[:, None]
        units = Activated(get_activation(activation)(arguments[VALUE], backend.xp), arguments)
        yield units
        fed, fed_gain = units.channel, gain


def _inputs(points: Host, operators: Sequence[Operator], backend: Backend) -> Channels:
    """The channels of the coordinates. Their derivatives are constant, so take one column."""
    channels = {VALUE: np.ascontiguousarray(points.T)}
    for channel in channels_for(operators)[1:]:
        slopes = dict(channel)
        channels[channel] = np.array([[slopes.get((i,), 0.0)] for i in range(points.shape[1])])
    return {channel: backend.asarray(values) for channel, values in channels.items()}


def _scaled(array: Array, gain: float) -> Array:
    return array if gain == 1 else gain * array


def _total(fresh: Iterator[Array]) -> Array:
    """The sum of arrays that nothing else refers to, formed in the first."""
    total = next(fresh)
    for part in fresh:
        total += part
    return total


def _block_points(layers: Sequence[Layer], entries: int) -> int:
    return max(_FEWEST_POINTS, entries // max(len(layer.weights) for layer in layers))
