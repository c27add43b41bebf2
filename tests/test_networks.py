"""Every model, activation and loss against an independent oracle; and how models are drawn."""

import numpy as np
import pytest
from network_oracle import assert_close, complex_step, derivatives, random_layers, unpack

import rfsolve as rf

MODELS = {
    "two-layer features": (rf.RandomFeatures, (5,), {}),
    "three-layer features": (rf.RandomFeatures, (3, 4), {"ntk_scaling": True}),
    "NTK network": (rf.Network, (4,), {"ntk_scaling": True}),
    "unbiased network": (rf.Network, (3, 2), {"bias": False, "ntk_scaling": True}),
    "deep network": (rf.Network, (3, 2, 3), {}),
}
SQUARE = rf.Box((0, 0), (2, 1))
INSIDE = SQUARE.sample(6, seed=1)
EDGE = np.array([[0.3, 0.0], [2.0, 0.6], [1.1, 1.0], [0.0, 0.2]])
NORMALS = np.array([[0, -1], [1, 0], [0, 1], [-1, 0]])
PENALTY = 3.0


def build(kind, activation, problem, backend):
    """A loss, parameters away from its start, and the oracle's derivatives as a function."""
    cls, widths, options = MODELS[kind]
    bias = options.get("bias", True)
    layers = random_layers(2, widths, bias=bias)
    model = cls(widths, activation, init=layers, **options)
    loss = rf.Loss(problem, model, INSIDE, EDGE, PENALTY, backend=backend)
    start = backend.to_host(loss.theta0)

    def jets(theta, points, degree):
        own = unpack(theta, layers, bias) if cls is rf.Network else (layers, theta)
        return derivatives(*own, points, degree, activation, options.get("ntk_scaling", False))

    return loss, start + 0.1 * np.random.default_rng(1).normal(size=start.size), jets


def robin(u):
    x, _ = SQUARE.coords
    return rf.on(SQUARE.boundary, 2 * u + 0.5 * rf.dn(u) == x)


def robin_residuals(d):
    return 2 * d[0, 0] + 0.5 * (NORMALS[:, 0] * d[1, 0] + NORMALS[:, 1] * d[0, 1]) - EDGE[:, 0]


@pytest.mark.parametrize("activation", ["tanh", "sigmoid", "arctan", "sin"])
@pytest.mark.parametrize("kind", MODELS)
def test_pinn_of_fourth_order(kind, activation, backend):
    (x, y), u = SQUARE.coords, rf.Field("u", SQUARE)
    bending = 0.3 * rf.laplacian(rf.laplacian(u)) - u.diff(y)
    equation = bending + u * u.diff(x, 2, y) + np.sin(x) * u.diff(x, y, 3) + u.diff(x) ** 2 == y
    loss, theta, jets = build(kind, activation, rf.Problem(equation, robin(u)), backend)

    def residuals(theta):
        d, (x, y) = jets(theta, INSIDE, 4), INSIDE.T
        bending = 0.3 * (d[4, 0] + 2 * d[2, 2] + d[0, 4]) - d[0, 1]
        inside = bending + d[0, 0] * d[2, 1] + np.sin(x) * d[1, 3] + d[1, 0] ** 2 - y
        outside = robin_residuals(jets(theta, EDGE, 1))
        return np.concatenate([inside / np.sqrt(6), outside * np.sqrt(PENALTY / 4)], axis=-1)

    expected, jacobian = residuals(theta), complex_step(residuals, theta)
    assert_close(backend.to_host(loss.residuals(theta)), expected)
    assert_close(loss(theta), expected @ expected / 2)
    assert_close(backend.to_host(loss.jacobian(theta)), jacobian)
    assert_close(backend.to_host(loss.gradient(theta)), expected @ jacobian)
    assert_close(loss.solution(theta)[u.diff(x, 3, y)](INSIDE), jets(theta, INSIDE, 4)[3, 1])


@pytest.mark.parametrize("activation", ["tanh", "sigmoid", "arctan", "sin"])
@pytest.mark.parametrize("kind", MODELS)
def test_deep_ritz(kind, activation, backend):
    (x, _), u = SQUARE.coords, rf.Field("u", SQUARE)
    density = rf.dot(rf.grad(u), rf.grad(u)) ** 1.5 / 3 + rf.laplacian(u) ** 2 + u**4 - x * u
    problem = rf.Problem(rf.minimize(density), rf.minimize(u**2, SQUARE.boundary), robin(u))
    loss, theta, jets = build(kind, activation, problem, backend)

    def energy(theta):
        d, e = jets(theta, INSIDE, 2), jets(theta, EDGE, 1)
        inside = (d[1, 0] ** 2 + d[0, 1] ** 2) ** 1.5 / 3 + (d[2, 0] + d[0, 2]) ** 2
        inside += d[0, 0] ** 4 - INSIDE[:, 0] * d[0, 0]
        outside = e[0, 0] ** 2 + PENALTY * robin_residuals(e) ** 2
        return 2 * inside.mean(axis=-1) + 6 * outside.mean(axis=-1)

    assert_close(loss(theta), energy(theta))
    assert_close(backend.to_host(loss.gradient(theta)), complex_step(energy, theta))


def test_seventh_derivative():
    line = rf.Interval(0, 1)
    u, layers, points = rf.Field("u", line), random_layers(1, (3, 3)), line.sample(5)
    loss = rf.Loss(
        rf.Problem(u.diff(*line.coords, 7) == 0), rf.Network((3, 3), init=layers), points
    )
    expected = complex_step(lambda t: derivatives(*unpack(t, layers), points, 7)[7,], loss.theta0)
    assert_close(loss.jacobian(loss.theta0) * np.sqrt(5), expected)


def drawn(model, domain=SQUARE):
    theta = rf.Loss(rf.Problem(rf.Field("u", domain) == 0), model, 1).theta0
    return unpack(theta, random_layers(len(domain.coords), model.widths))


@pytest.mark.parametrize(
    ("init", "deviations"),
    [
        ("normal", (1, 1, 1)),
        ("xavier", ((2 / 1002) ** 0.5, (2 / 1200) ** 0.5, 0)),
        ("lecun", (0.5**0.5, 0.001**0.5, 0)),
    ],
)
def test_inner_initialisations(init, deviations):
    ((first, biases), (second, _)), _ = drawn(rf.Network((1000, 200), init=init, weight_scale=2))
    found = first.std() / 2, second.std() / 2, biases.std()
    assert found == pytest.approx(deviations, rel=0.07)


@pytest.mark.parametrize(
    ("outer_init", "deviation", "bound"),
    [
        ("uniform", 3**-0.5, 1),
        ("sign", 1, 1),
        ("xavier", (2 / 4001) ** 0.5, None),
        ("xavier-uniform", (2 / 4001) ** 0.5, (6 / 4001) ** 0.5),
        ("lecun", 4000**-0.5, None),
        ("zeros", 0, 0),
    ],
)
def test_outer_initialisations(outer_init, deviation, bound):
    _, outer = drawn(rf.Network(4000, outer_init=outer_init))
    assert outer.std() == pytest.approx(deviation, rel=0.04)
    largest = np.abs(outer).max()
    assert largest > 3 * deviation if bound is None else largest == pytest.approx(bound, rel=0.01)


def test_spread_follows_the_domain():
    model, far = rf.Network(30, init="spread"), rf.Box((100, -3), (120, -2.5))
    (((weights, biases),), _), (((moved, shifted),), _) = drawn(model), drawn(model, far)
    assert_close(moved @ [120, -3] + shifted, weights @ [2, 0] + biases)


def test_given_values_may_be_lists_or_single_precision():
    model = rf.Network(2, init=[([[1, 2], [3, 4]], np.float32([5, 6]))], outer_init=[7, 8])
    theta = rf.Loss(rf.Problem(rf.Field("u", SQUARE) == 0), model, 1).theta0
    assert theta.dtype == np.float64
    assert theta.tolist() == [1, 2, 3, 4, 5, 6, 7, 8]


@pytest.mark.parametrize(
    ("widths", "options", "message"),
    [
        (0, {}, "at least 1"),
        ((), {}, "at least one hidden layer"),
        (2.5, {}, "whole number"),
        (3, {"activation": "relu"}, "activation must be"),
        (3, {"init": "he"}, "init must be"),
        (3, {"outer_init": [1, 2]}, "each of 3 units"),
        (3, {"outer_init": [1, 2, np.nan]}, "NaN"),
        ((3, 3), {"init": random_layers(2, (3,))}, "each of 2 hidden layers"),
        (3, {"init": [(np.ones((2, 3)), None)]}, r"shape \(3, 2\)"),
        (3, {"init": random_layers(2, (3,)), "bias": False}, "None or zero"),
    ],
)
def test_bad_models(widths, options, message):
    with pytest.raises(rf.ProblemError, match=message):
        drawn(rf.Network(widths, **options))
