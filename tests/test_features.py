"""Activations and features, against SymPy and against their own definition."""

import numpy as np
import pytest
from network_oracle import activation_derivative

from rfsolve.models.activations import ACTIVATIONS
from rfsolve.models.sampling import draw_features, feature_count


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_derivatives_of_every_order(name, backend):
    z = np.linspace(-6, 6, 41)
    profile = ACTIVATIONS[name](backend.asarray(z), backend.xp)
    for order in range(9):
        expected = activation_derivative(name, order)(z)
        found = backend.to_host(profile(order))
        np.testing.assert_allclose(found, expected, atol=1e-11 * np.abs(expected).max())


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("degrees", [(8,), (6, 10), (4, 6, 4)])
def test_operators_on_features(name, degrees, backend):
    rng, last = np.random.default_rng(0), len(degrees) - 1
    features = draw_features(name, degrees, rng, backend)
    assert features.size == feature_count(degrees)
    points, terms = rng.uniform(-1, 1, (9, len(degrees))), ((), (0, last), (last, last), (0, 0, 0))
    z = points @ features.weights.T + features.biases
    each = features.gain * np.array(
        [
            activation_derivative(name, len(t))(z) * features.weights[:, list(t)].prod(axis=1)
            for t in terms
        ]
    )
    factors, coefficients = rng.normal(size=(len(terms), 9)), rng.normal(size=features.size)

    table = features.at(points)
    matrix = backend.to_host(table.matrix(terms, factors))
    np.testing.assert_allclose(matrix, np.einsum("tn,tnm->mn", factors, each), atol=1e-12)
    values = backend.to_host(table.values(terms, backend.asarray(coefficients)))
    np.testing.assert_allclose(values, each @ coefficients, atol=1e-12)
