"""How the functions of a solution are stored: by their formulas' numbers, not as objects."""

import math
from functools import partial
from typing import Any

import numpy as np

from rfsolve import limits
from rfsolve.arrays import Host
from rfsolve.backend import Backend
from rfsolve.geometry.partition import Split, Tree, Window, in_prefix_order, leaves
from rfsolve.models.activations import get_activation
from rfsolve.models.ansatz import FixedLayers, Layer
from rfsolve.models.features import Features, LatticeFeatures
from rfsolve.models.polynomials import MOST_DEGREES, PolynomialFeatures
from rfsolve.models.waves import WaveFeatures
from rfsolve.results.expansion import Basis, Expansion, Piece
from rfsolve.results.trajectory import Layout, Stretch, Trajectory
from rfsolve.storage.records import Kind, attributes, require
from rfsolve.symbolic.nodes import TIME, Axes, Symbol
from rfsolve.training.parameters import Trained

_NO_LATTICE = "a lattice needs frequencies that ascend from zero, and distinct indices"


def function_kinds(backend: Backend) -> list[Kind]:
    """The kinds of functions, which are built on a backend."""
    ridges = attributes("activation", "weights", "biases", "gain")
    lattice = attributes("frequencies", "indices", "gain")
    return [
        Kind("ridges", Features, ridges, partial(_ridges, backend)),
        Kind("lattice", LatticeFeatures, lattice, partial(_lattice, backend)),
        Kind("waves", WaveFeatures, attributes("harmonics", "frequencies", "lengths"), _waves),
        Kind(
            "polynomials",
            PolynomialFeatures,
            attributes("degree", "weights", "biases"),
            _polynomials,
        ),
        Kind("cell", Piece, _describe_cell, _cell),
        Kind("cells", Expansion, _describe_cells, _cells),
        Kind("stretch", Stretch, _describe_stretch, _stretch),
        Kind("steps", Trajectory, _describe_steps, _steps),
        Kind("networks", Trained, _describe_networks, partial(_networks, backend)),
    ]


def _ridges(
    backend: Backend, activation: str, weights: Host, biases: Host, gain: float
) -> tuple[Features, float]:
    """The features, and the factor for their coefficients."""
    get_activation(activation)
    _require_shape(biases, len(weights))
    return Features(activation, weights, biases, backend, gain), 1.0


def _lattice(
    backend: Backend, frequencies: list[Host], indices: Host, gain: float
) -> tuple[Features, float]:
    """As for ridges. A lattice chooses its own gain, which a later release may change."""
    limits.PARAMETERS.require(math.prod(2 * len(along) - 1 for along in frequencies))
    require(all(own[0] == 0 and (np.diff(own) > 0).all() for own in frequencies), _NO_LATTICE)
    require(
        indices[:, 0].min() >= 0 and len(np.unique(indices, axis=0)) == len(indices), _NO_LATTICE
    )
    features = LatticeFeatures(frequencies, indices, backend)
    return features, gain / features.gain


def _waves(harmonics: Host, frequencies: Host, lengths: Host) -> tuple[Features, float]:
    """As for ridges, but always on the host."""
    _require_shape(frequencies, len(harmonics))
    _require_shape(lengths, len(harmonics))
    require(lengths.min() >= 1, "waves need positive lengths")
    limits.HARMONIC.require(max(int(harmonics.max()), -int(harmonics.min())))
    limits.PARAMETERS.require(len(lengths) * int(lengths.max()))
    return WaveFeatures(harmonics, frequencies, lengths), 1.0


def _polynomials(degree: int, weights: Host, biases: Host) -> tuple[Features, float]:
    """As for waves."""
    _require_shape(weights, len(biases), len(biases))
    require(degree <= MOST_DEGREES[len(biases)], f"polynomials cannot have the degree {degree}")
    return PolynomialFeatures(degree, weights, biases), 1.0


def _describe_cell(piece: Piece) -> dict[str, Any]:
    terms = [
        (
            symbol,
            basis.window,
            basis.features,
            basis.features.backend.to_host(piece.coefficients[symbol]),
            piece.offsets.get(symbol, 0.0),
        )
        for symbol, basis in piece.bases.items()
        if not symbol.owner.is_auxiliary
    ]
    return {"window": piece.window, "terms": terms}


def _cell(window: Window, terms: list[Any]) -> Piece:
    shared: dict[tuple[Any, ...], Basis] = {}
    bases, coefficients, offsets = {}, {}, {}
    axes = _axes(window, [symbol for symbol, *_ in terms])
    for symbol, box, (features, factor), values, offset in terms:
        _require_shape(values, features.size)
        _require_shape(features.weights, len(features.biases), len(symbol.axes))
        key = features, box, symbol.axes
        if key not in shared:
            shared[key] = Basis(features, box, symbol.axes, axes)
        bases[symbol], offsets[symbol] = shared[key], float(offset)
        coefficients[symbol] = features.backend.asarray(factor * values)
    return Piece(window, bases, coefficients, offsets)


def _describe_cells(expansion: Expansion) -> dict[str, Any]:
    return {"tree": _flattened(expansion.tree), "until": expansion.until}


def _flattened(tree: Tree[Any]) -> list[Any]:
    return [node.divider if isinstance(node, Split) else node for node in in_prefix_order(tree)]


def _grown(items: list[Any], leaf: type) -> Any:
    stack: list[Any] = []
    for item in reversed(items):
        stack.append(item if isinstance(item, leaf) else Split(item, stack.pop(), stack.pop()))
    (root,) = stack
    return root


def _cells(tree: list[Any], until: float | None) -> Expansion:
    return Expansion(_grown(tree, Piece), until)


def _describe_stretch(stretch: Stretch) -> dict[str, Any]:
    cells = [(basis.window, basis.features) for basis in stretch.layout.bases]
    return {
        **attributes("times", "fields", "numbers")(stretch),
        "tree": _flattened(stretch.layout.tree),
        "cells": cells,
    }


def _stretch(
    times: Host, fields: Host, numbers: Host, tree: list[Any], cells: list[Any]
) -> Stretch:
    bases, steps, terms = [], len(times) - 1, numbers.shape[2]
    _require_shape(numbers, len(numbers), steps, terms)
    limits.ORDER.require(terms)
    for window, (features, _) in cells:
        axes = tuple(range(len(window.lower)))
        _require_shape(features.weights, len(features.biases), len(axes))
        bases.append(Basis(features, window, axes, axes))
    if cells:
        most = max(basis.features.size for basis in bases)
        _require_shape(fields, len(fields), len(cells), steps, terms, most)
        unused = (fields[:, cell, ..., b.features.size :] for cell, b in enumerate(bases))
        require(not any(own.any() for own in unused), "a cell has coefficients for no feature")
        fields = fields * np.reshape([factor for _, (_, factor) in cells], (-1, 1, 1, 1))
    numbered = sorted(leaves(root := _grown(tree, int)))
    require(numbered == [*range(len(cells) or 1)], "a stretch needs each cell once in its tree")
    require(steps and terms and (np.diff(times) > 0).all(), "a stretch needs ascending times")
    return Stretch(times, Layout(root, bases), fields, numbers)


def _describe_steps(trajectory: Trajectory) -> dict[str, Any]:
    fields, numbers = (
        [None if symbol.owner.is_auxiliary else symbol for symbol in own]
        for own in (trajectory.fields, trajectory.numbers)
    )
    return {"fields": fields, "numbers": numbers, **attributes("stretches", "until")(trajectory)}


def _steps(
    fields: list[Any], numbers: list[Any], stretches: list[Stretch], until: float | None
) -> Trajectory:
    counts = {(len(own.fields), len(own.numbers)) for own in stretches}
    require(counts == {(len(fields), len(numbers))}, "each stretch needs all the components")
    return Trajectory(fields, numbers, stretches, until)


def _describe_networks(trained: Trained) -> dict[str, Any]:
    networks = []
    for symbol, (model, theta) in trained.models.items():
        fixed = model.fixed_at(trained.backend.to_host(theta))
        networks.append((symbol, fixed.activation, fixed.layers, fixed.initial))
    return {"window": trained.box, "networks": networks}


def _networks(backend: Backend, window: Window, networks: list[Any]) -> Trained:
    models = {}
    for symbol, activation, stored, outer in networks:
        get_activation(activation)
        layers, inputs = [Layer(*layer) for layer in stored], len(symbol.axes)
        require(layers, "a network needs a layer")
        for weights, biases, _ in layers:
            _require_shape(weights, len(weights), inputs)
            inputs = len(weights)
            require(biases is None or len(biases) == inputs, "each unit needs a bias")
        _require_shape(outer, inputs)
        models[symbol] = FixedLayers(activation, layers, outer, backend), backend.asarray(outer)
    return Trained(models, window, _axes(window, list(models)), backend)


def _axes(window: Window, symbols: list[Symbol]) -> Axes:
    """The axes of the columns. A domain has time only if one of its fields does."""
    first = TIME if any(TIME in symbol.axes for symbol in symbols) else 0
    return tuple(range(first, first + len(window.lower)))


def _require_shape(array: Host, *shape: int) -> None:
    require(array.shape == shape, f"an array has shape {array.shape}, not {shape}")
