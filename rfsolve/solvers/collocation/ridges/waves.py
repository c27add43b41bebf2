"""Multiplying products out into plain sine features, which is what a solution holds."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from rfsolve.arrays import Host
from rfsolve.geometry.partition import leaves
from rfsolve.models.features import Features
from rfsolve.results.expansion import Basis, Expansion, Piece
from rfsolve.solvers.collocation.ridges.products import Products
from rfsolve.solvers.collocation.ridges.tangents import WithTangents
from rfsolve.solvers.collocation.ridges.terms import Term, beneath
from rfsolve.symbolic.nodes import Axes

_Sines = tuple[Host, Host, Host]
"""Weights, biases and amplitudes."""

# The angle of a central difference, which then has about five digits however the sines cancel.
_SMALL_TURN = 1e-3


def plain(expansion: Expansion, all_axes: Axes) -> Expansion:
    """The same functions, on features sin(w·x + b)."""
    (piece,) = leaves(expansion.tree)
    bases, coefficients = {}, {}
    for symbol, basis in piece.bases.items():
        backend = basis.features.backend
        parts = _parts(basis.features, backend.to_host(piece.coefficients[symbol]))
        weights, biases, amplitudes = map(np.concatenate, zip(*parts, strict=True))
        features = Features("sin", weights, biases, backend)
        bases[symbol] = Basis(features, piece.window, symbol.axes, all_axes)
        coefficients[symbol] = backend.asarray(amplitudes)
    return Expansion(Piece(piece.window, bases, coefficients, piece.offsets))


def _parts(features: Features, coefficients: Host) -> Iterator[_Sines]:
    if isinstance(features, Products):
        yield from _multiplied_out(features, coefficients, features.weights)
        return
    assert isinstance(features, WithTangents)
    own, turns = np.split(coefficients, [features.products.size])
    yield from _parts(features.products, own)
    # The tangent is a central difference of the profile, turned a little each way.
    profile, turns = features.profile, turns.reshape(-1, len(features.weights)) @ features.weights
    step = _SMALL_TURN / (np.linalg.norm(turns) or 1.0)
    for sign in (1, -1):
        directions = profile.weights.copy()
        directions[-len(turns) :] += sign * step * turns
        shares = features.backend.to_host(features.coefficients) * sign / (2 * step)
        yield from _multiplied_out(profile, shares, directions)


def _multiplied_out(products: Products, coefficients: Host, directions: Host) -> Iterator[_Sines]:
    amplitudes: dict[Term, float] = defaultdict(float)
    scaled, ladders = coefficients * products.gains, products.ladders
    for term, coefficient in zip(products.terms, scaled.tolist(), strict=True):
        for waves in beneath(term):
            lower = dict(waves)
            shares = (ladders[i].mixing[own, lower.get(i, 0)] for i, own in term)
            amplitudes[waves] += coefficient * math.prod(shares)
    for waves, amplitude in amplitudes.items():
        # 2 cos a cos b = cos(a + b) + cos(a - b), and so on for each further factor.
        signs = np.array([*itertools.product(*[(1, -1) if k else (1,) for k in range(len(waves))])])
        frequencies = np.array([ladders[i].frequencies[k] for i, k in waves])
        phases = np.array([ladders[i].phases[k] for i, k in waves])
        weights = (signs * frequencies) @ directions[[i for i, _ in waves]]
        yield weights, signs @ phases + np.pi / 2, np.full(len(signs), amplitude / len(signs))
