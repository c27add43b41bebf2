"""The theory's tools against closed forms, and the report against the paper's own examples."""

from types import SimpleNamespace

import numpy as np
import pytest
import sympy
from network_oracle import assert_close, complex_step, derivatives, random_layers, unpack

import rfsolve as rf

SLAB = rf.Time(0, 0.5) * rf.Interval(-0.5, 0.5)
T, X = SLAB.coords
U = rf.Field("u", SLAB)
CONDITIONS = rf.on(SLAB.initial, np.cos(np.pi * X) == U), rf.on(SLAB.boundary, U == 0)
HEAT = rf.Problem(U.diff(T) == U.diff(X, 2), CONDITIONS)
BURGERS = rf.Problem(U.diff(T) + U * U.diff(X) == 0.1 * U.diff(X, 2), CONDITIONS)
DISK = rf.Ball((0, 0), 0.8)
W = rf.Field("w", DISK)
THEOREM_1 = {"ntk_scaling": True, "outer_init": "sign"}


def test_kernels_are_inner_products_of_gradients(backend):
    layers = random_layers(2, (4,))
    loss = rf.Loss(BURGERS, rf.Network(4, init=layers), 5, 3, penalty=2, backend=backend)
    theta = backend.to_host(loss.theta0) + 0.1

    def residuals(theta):
        d, e = (derivatives(*unpack(theta, layers), points, 2) for points in loss.points)
        return np.concatenate([d[1, 0] + d[0, 0] * d[0, 1] - 0.1 * d[0, 2], e[0, 0]], axis=-1)

    rows, kernels = complex_step(residuals, theta), rf.theory.ntk(loss, theta)
    weighted = rows * np.sqrt([1 / 5] * 5 + [2 / 3] * 3)[:, None]
    assert_close(kernels.interior, rows[:5] @ rows[:5].T)
    assert_close(kernels.boundary, rows[5:] @ rows[5:].T)
    assert_close(kernels.gram_inner, weighted[:, :-4] @ weighted[:, :-4].T)
    assert_close(kernels.gram_outer, weighted[:, -4:] @ weighted[:, -4:].T)


@pytest.mark.parametrize("width", [3, 20])
def test_only_a_nonlinear_operators_kernel_drifts(width):
    linear, nonlinear = (rf.Loss(p, rf.RandomFeatures(width), 8, 4) for p in (HEAT, BURGERS))
    theta = -linear.theta0
    drift = rf.theory.ntk_drift(linear, theta)
    assert (drift.interior, drift.boundary) == (0, 0)
    before, after = (
        nonlinear.jacobian(t)[:8] @ nonlinear.jacobian(t)[:8].T for t in (-theta, theta)
    )
    drift = rf.theory.ntk_drift(nonlinear, theta)
    assert drift.interior == pytest.approx(np.linalg.norm(after - before) / np.linalg.norm(before))
    assert drift.boundary == 0


@pytest.mark.parametrize(("dimension", "tol"), [(1, 1e-10), (2, 1e-10), (4, 3e-3)])
def test_limit_of_sine_features_in_closed_form(dimension, tol):
    box = rf.Box([0] * dimension, [1] * dimension)
    model = rf.Network(3, "sin", ntk_scaling=True, weight_scale=0.8)
    loss = rf.Loss(rf.Problem(rf.Field("u", box) == 0), model, 4)
    x = loss.points.interior
    minus, plus = (0.8**2 * ((x[:, None] + sign * x) ** 2).sum(axis=2) for sign in (-1, 1))
    near, far = np.exp(-minus / 2) / 2, np.exp(-(plus + 4) / 2) / 2
    inner, outer = (near + far) * (x @ x.T + 1) / 3 / 4, (near - far) / 4
    limit = rf.theory.limit_ntk(loss)
    assert_close(limit.gram_inner, inner, tol)
    assert_close(limit.gram_outer, outer, tol)
    rate = np.linalg.eigvalsh(inner)[0] + np.linalg.eigvalsh(outer)[0]
    assert limit.rate == pytest.approx(rate, rel=max(30 * tol, 1e-6))
    assert limit.resolved
    assert limit.error < 10 * tol


def test_wide_networks_approach_the_limit_and_decay_at_its_rate():
    narrow, wide = (rf.Loss(HEAT, rf.Network(m, **THEOREM_1), 3, 3) for m in (2000, 50_000))
    limit, kernels = rf.theory.limit_ntk(narrow), rf.theory.ntk(wide)
    for name in ("interior", "boundary", "gram_inner", "gram_outer"):
        assert_close(getattr(kernels, name), getattr(limit, name), 0.05)
    run = rf.train(narrow, rf.GradientFlow(1 / limit.rate, tol=1e-3), 3)
    assert (run.loss <= run.loss[0] * np.exp(-np.arange(4))).all()


def test_a_rate_below_round_off_is_not_resolved():
    loss = rf.Loss(HEAT, rf.Network(5, **THEOREM_1), [[0.1, 0.2], [0.1, 0.2]], 3)
    assert not rf.theory.limit_ntk(loss, nodes=2000).resolved


@pytest.mark.parametrize(
    ("problem", "model", "message"),
    [
        (BURGERS, rf.Network(5, ntk_scaling=True), "not linear"),
        (HEAT, rf.Network(5), "ntk_scaling"),
        (HEAT, rf.Network((5, 5), ntk_scaling=True), "one hidden layer"),
        (HEAT, rf.Network(5, ntk_scaling=True, init="xavier"), "init='normal'"),
        (rf.Problem(rf.minimize(W**2)), rf.Network(5), "Deep Ritz"),
    ],
)
def test_limits_that_do_not_exist(problem, model, message):
    with pytest.raises(rf.ProblemError, match=message):
        rf.theory.limit_ntk(rf.Loss(problem, model, 5))


def test_coercivity_below_the_round_off_of_the_gram_matrix(backend):
    mpmath = sympy.external.import_module("mpmath")
    ((weights, biases),) = layers = random_layers(2, (19,))
    loss = rf.Loss(BURGERS, rf.RandomFeatures(19, init=layers), 5, 40, 7, backend=backend)
    with mpmath.workdps(60):
        features = mpmath.matrix(loss.points.boundary @ weights.T + biases).apply(mpmath.tanh)
        expected = float(min(mpmath.eigsy(features.T * features / 40, eigvals_only=True)))
    found = rf.theory.coercivity(loss)
    assert expected < 1e-16
    assert found.constant == pytest.approx(expected, rel=1e-3, abs=0)
    assert (found.resolved, found.source) == (True, "boundary")


@pytest.mark.parametrize(("width", "count"), [(100, 300), (5, 4)])
def test_coercivity_says_when_it_is_noise(width, count):
    assert not rf.theory.coercivity(rf.Loss(HEAT, rf.RandomFeatures(width), 5, count)).resolved


def test_coercivity_over_a_flat_part_is_the_integral_of_proposition_2():
    ((weights, biases),) = layers = random_layers(2, (3,))
    problem = rf.Problem(U.diff(T) == 0, rf.on(SLAB.boundary, 2 * U + 3 * rf.dn(U) == 1))
    loss = rf.Loss(problem, rf.RandomFeatures(3, init=layers), 5)
    nodes, sizes = np.polynomial.legendre.leggauss(20)
    s = np.tanh(np.outer((nodes + 1) / 4, weights[:, 0]) + weights[:, 1] / 2 + biases)
    rows = 2 * s + 3 * weights[:, 1] * (1 - s**2)
    assert_close(rf.theory.coercivity(loss, SLAB.face(x=0.5)).gram, rows.T * sizes / 4 @ rows)


def test_coercivity_under_a_cutoff_comes_from_the_interior():
    ((weights, biases),) = layers = random_layers(2, (4,))
    problem = rf.Problem(rf.laplacian(rf.cutoff(DISK) * W) == 1)
    loss = rf.Loss(problem, rf.RandomFeatures(4, init=layers), 30)
    x = loss.points.interior
    rows = (1 - (x**2).sum(axis=1, keepdims=True) / 0.64) * np.tanh(x @ weights.T + biases)
    found = rf.theory.coercivity(loss)
    assert found.source == "interior"
    assert found.constant == pytest.approx(np.linalg.eigvalsh(rows.T @ rows / 30)[0])


@pytest.mark.parametrize(("power", "rate"), [(1, np.inf), (2, 1 / 2), (3, 1 / 4)])
def test_lojasiewicz_exponent_of_an_even_power(power, rate):
    k = rf.Parameter("k")
    problem = rf.Problem(W == 0, k**power == 0)
    loss = rf.Loss(problem, rf.RandomFeatures(1, outer_init="zeros"), 1)
    fit = rf.theory.lojasiewicz(rf.train(loss, rf.ImplicitGD(0.5), 60))
    assert fit.exponent == pytest.approx(1 / (2 * power), abs=1e-6)
    assert fit.rate == pytest.approx(rate, abs=1e-5)
    assert fit.quality > 0.9999


def test_lojasiewicz_needs_no_zero_minimum_and_ignores_the_round_off_tail():
    run = rf.train(rf.Loss(BURGERS, rf.RandomFeatures(3), 30, 10), rf.ImplicitGD(100), 80)
    fit = rf.theory.lojasiewicz(run)
    assert run.loss[-1] > 1e-3
    assert fit.steps.stop < 80
    assert fit.exponent == pytest.approx(0.5, abs=0.01)
    assert fit.resolved


def test_lojasiewicz_distrusts_what_is_no_power_law():
    rng = np.random.default_rng(0)
    falling = [np.cumsum(rng.random(40) ** 4)[::-1] for _ in range(2)]
    assert not rf.theory.lojasiewicz(
        SimpleNamespace(loss=falling[0], gradient_norm=falling[1])
    ).resolved
    with pytest.raises(rf.ProblemError, match="steps in a row"):
        rf.theory.lojasiewicz(SimpleNamespace(loss=np.ones(9), gradient_norm=np.ones(9)))


def report(problem, model, boundary=None, **options):
    return rf.theory.guarantees(rf.Loss(problem, model, 50, boundary, **options))


def failures(theorem):
    return " ".join(str(h) for h in theorem.hypotheses if h.status == "fails")


def test_theorem_1_covers_the_heat_equation_in_one_dimension_only():
    theorem = report(HEAT, rf.Network(9, **THEOREM_1))["Theorem 1"]
    assert [h.statement for h in theorem.hypotheses if h.status != "holds"] == [
        "the network is wide enough"
    ]
    assert (theorem.applies, theorem.status) == (True, "not checkable")
    poisson = rf.Problem(rf.laplacian(W) == 1, rf.on(DISK.boundary, W + 2 * rf.dn(W) == 0))
    found = report(poisson, rf.Network(9, **THEOREM_1))
    assert failures(found["Theorem 1"]) == (
        "[fails] the operator is admissible (Definition 1): "
        "no single maximal multi-index, as w_xx and w_yy have order 2"
    )
    assert "Theorem 1 does not apply" in str(found)
    assert "not linear" in failures(report(BURGERS, rf.Network(9, **THEOREM_1))["Theorem 1"])
    assert report(HEAT, rf.Network((9, 9), ntk_scaling=True))["Theorem 6"].applies


def test_boundary_induced_coercivity():
    found = report(BURGERS, rf.RandomFeatures(10), 30)
    assert [name for name in found if found[name].applies] == ["Theorem 3", "Theorem 5"]
    assert found["Theorem 3"].status == "holds"
    assert "15 for 16" in failures(report(BURGERS, rf.RandomFeatures(16), 30)["Theorem 5"])
    assert report(BURGERS, rf.RandomFeatures((4, 5)))["Theorem 7"].status == "holds"
    assert "sin" in failures(report(BURGERS, rf.RandomFeatures(5, "sin"))["Theorem 3"])
    assert "Assumption 1" in failures(report(BURGERS, rf.RandomFeatures(5), penalty=0)["Theorem 3"])
    round_ = rf.Problem(rf.laplacian(W) == 1, rf.on(DISK.boundary, W == 0))
    assert "Assumption 1" in failures(report(round_, rf.RandomFeatures(5))["Theorem 3"])
    variable = rf.Problem(U.diff(T) == 0, rf.on(SLAB.boundary, (1 + T) * U == 0))
    assert not report(variable, rf.RandomFeatures(5))["Theorem 3"].applies


@pytest.mark.parametrize(
    ("weights", "failure"),
    [
        ([[1, 2], [3, -2]], "units 0 and 1 agree"),
        ([[1, 2], [0, 3]], "unit 1 has no normal"),
        ([[1, 2], [1, 3]], None),
    ],
)
def test_definition_3_is_judged_along_the_flat_part(weights, failure):
    problem = rf.Problem(U.diff(T) == U**2, CONDITIONS[0])
    theorem = report(problem, rf.RandomFeatures(2, init=[(weights, [0, 1])]))["Theorem 3"]
    assert failure in failures(theorem) if failure else theorem.status == "holds"


def p_laplacian(u, p):
    return -rf.div(rf.dot(rf.grad(u), rf.grad(u)) ** (p / 2 - 1) * rf.grad(u))


@pytest.mark.parametrize(
    ("operator", "status"),
    [
        (lambda u, x: -rf.div((1 + u**2) * rf.grad(u)) + u + u**3, "holds"),
        (lambda u, x: 3 * rf.laplacian(u) - x**2 * u, "holds"),
        (lambda u, x: p_laplacian(u, 4) + np.arctan(u), "holds"),
        (lambda u, x: p_laplacian(u, 3), "not checkable"),
        (lambda u, x: p_laplacian(u, 1.5), "fails"),
        (lambda u, x: -rf.laplacian(u) + u**3 - u, "fails"),
        (lambda u, x: -rf.laplacian(u) + x * u, "fails"),
        (lambda u, x: -rf.laplacian(u) + u.diff(x), "fails"),
        (lambda u, x: u**3, "fails"),
        (lambda u, x: rf.laplacian(u) + np.exp(u), "fails"),
    ],
)
def test_the_operators_of_eq_11(operator, status):
    x, _ = DISK.coords
    problem = rf.Problem(operator(rf.cutoff(DISK, plateau=0.5) * W, x) == 1 + x)
    assert report(problem, rf.RandomFeatures(5))["Theorem 4"].status == status


def test_theorem_4_needs_a_plateau():
    problem = rf.Problem(rf.laplacian(rf.cutoff(DISK) * W) == 1)
    assert failures(report(problem, rf.RandomFeatures(5))["Theorem 4"]).endswith("plateau=0.5)")


@pytest.mark.parametrize(
    ("density", "status"),
    [
        (lambda u, square: square**2 / 4 - u, "holds"),
        (lambda u, square: square / 200 + (u**2 - 1) ** 2 / 4, "holds"),
        (lambda u, square: square - u**4, "fails"),
        (lambda u, square: u**2 - square, "fails"),
    ],
)
def test_the_energies_of_appendix_e(density, status):
    u = rf.cutoff(DISK, plateau=0.5) * W
    problem = rf.Problem(rf.minimize(density(u, rf.dot(rf.grad(u), rf.grad(u)))))
    assert report(problem, rf.RandomFeatures(5))["Appendix E"].status == status


def test_systems_are_outside_every_theorem():
    v = rf.Field("v", SLAB, shape=2)
    problem = rf.Problem(v.diff(T) == v.diff(X), rf.on(SLAB.initial, v == 0))
    assert not any(theorem.applies for theorem in report(problem, rf.RandomFeatures(5)).values())
