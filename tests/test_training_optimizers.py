"""The optimisers against closed forms and their defining equations, and the training loop."""

import numpy as np
import pytest
from network_oracle import assert_close
from scipy.integrate import solve_ivp

import rfsolve as rf

SLAB = rf.Time(0, 1) * rf.Interval(-1, 1)
T, X = SLAB.coords
U = rf.Field("u", SLAB)
CONDITIONS = rf.on(SLAB.initial, -np.sin(np.pi * X) == U), rf.on(SLAB.boundary, U == 0)
HEAT = rf.Problem(U.diff(T) == U.diff(X, 2), CONDITIONS)
BURGERS = rf.Problem(U.diff(T) + U * U.diff(X) == 0.1 * U.diff(X, 2), CONDITIONS)
LINE = rf.Interval(-1, 1)
V = rf.Field("v", LINE)
FRONT = np.tanh(LINE.coords[0] / (0.5 * np.sqrt(2)))
DOUBLE_WELL = rf.Problem(
    rf.minimize(0.5**2 / 2 * V.diff(*LINE.coords) ** 2 + (V**2 - 1) ** 2 / 4),
    rf.on(LINE.boundary, V == FRONT),
)


def defect(loss, before, after, step_size):
    """How far a step is from Eq. 10, relative to its length."""
    before, after, gradient = map(loss.backend.to_host, (before, after, loss.gradient(after)))
    return np.linalg.norm(after - before + step_size * gradient) / np.linalg.norm(after - before)


@pytest.mark.parametrize("step_size", [1e-3, 1.0, 1e3, 1e6])
@pytest.mark.parametrize(
    ("problem", "model", "inner"),
    [
        (BURGERS, rf.RandomFeatures(15), "gauss-newton"),
        (BURGERS, rf.RandomFeatures(15), "newton"),
        (BURGERS, rf.RandomFeatures((10, 70)), "gauss-newton"),
        (BURGERS, rf.Network(3), "gauss-newton"),
        (DOUBLE_WELL, rf.RandomFeatures(15), "gauss-newton"),
        (DOUBLE_WELL, rf.RandomFeatures(150), "newton"),
        (DOUBLE_WELL, rf.Network(2), "newton"),
    ],
)
def test_exact_steps_satisfy_eq_10_and_lower_the_loss(problem, model, inner, step_size):
    loss, thetas = rf.Loss(problem, model, 40, 12), []
    optimizer = rf.ImplicitGD(step_size, inner)
    run = rf.train(loss, optimizer, 3, callback=lambda _, theta: thetas.append(theta))
    assert defect(loss, *thetas[:2], step_size) < 1e-7
    assert run.loss[1] < run.loss[0]
    assert (np.diff(run.loss) <= 0).all()


@pytest.mark.parametrize("width", [8, 60])
def test_a_linear_step_is_one_solve_in_either_form(width, backend):
    loss = rf.Loss(HEAT, rf.RandomFeatures(width), 20, 10, backend=backend)
    start, jacobian, gradient = map(
        backend.to_host, (loss.theta0, loss.jacobian(loss.theta0), loss.gradient(loss.theta0))
    )
    expected = start - np.linalg.solve(jacobian.T @ jacobian + np.eye(width) / 7, gradient)
    found = rf.ImplicitGD(7, inner_steps=1).update(loss, start)
    assert_close(backend.to_host(found), expected, 1e-11)


@pytest.mark.parametrize(
    "optimizer",
    [
        rf.ImplicitGD(0.5),
        rf.ImplicitGD(0.5, "newton"),
        rf.ImplicitGD(0.5, "lbfgs", 5),
        rf.ImplicitGD(0.5, "lbfgs", 5, 0.1),
        rf.GaussNewton(),
        rf.GradientFlow(0.02),
        rf.GradientDescent(0.01),
        rf.Adam(0.01),
    ],
    ids=repr,
)
@pytest.mark.parametrize("problem", [BURGERS, DOUBLE_WELL], ids=["PINN", "Deep Ritz"])
def test_backends_agree(problem, optimizer, backend):
    def run(where):
        loss = rf.Loss(problem, rf.Network(2), 12, 4, backend=where)
        return rf.train(loss, optimizer, 1, batch=(3, 2))

    here, there = run("numpy"), run(backend)
    assert not np.array_equal(here.parameter_norm[0], here.parameter_norm[1])
    assert_close(backend.to_host(there.theta), here.theta, 1e-6)
    assert_close(there.loss, here.loss, 1e-6)


def test_lbfgs_with_a_line_search_reaches_the_exact_step():
    loss = rf.Loss(BURGERS, rf.RandomFeatures(10), 40, 12)
    found = rf.ImplicitGD(2.0, "lbfgs", 200).update(loss, loss.theta0)
    assert defect(loss, loss.theta0, found, 2.0) < 1e-8


def test_lbfgs_with_a_fixed_step_follows_the_bfgs_formula():
    loss = rf.Loss(HEAT, rf.RandomFeatures(6), 20, 10)
    start, eye = loss.theta0, np.eye(6)

    def gradient(theta):
        return 0.5 * loss.gradient(theta) + theta - start

    first = start - 0.1 * min(1, 1 / np.abs(gradient(start)).sum()) * gradient(start)
    s, y = first - start, gradient(first) - gradient(start)
    shear = eye - np.outer(s, y) / (s @ y)
    inverse = (s @ y) / (y @ y) * shear @ shear.T + np.outer(s, s) / (s @ y)
    found = rf.ImplicitGD(0.5, "lbfgs", 2, 0.1).update(loss, start)
    assert_close(found, first - 0.1 * inverse @ gradient(first))


@pytest.mark.parametrize("inner_step_size", [None, 0.1, 50.0])
@pytest.mark.parametrize("step_size", [1e-3, 1.0, 1e6])
def test_inexact_steps_never_raise_the_loss(step_size, inner_step_size):
    optimizer = rf.ImplicitGD(step_size, "lbfgs", 4, inner_step_size)
    run = rf.train(rf.Loss(BURGERS, rf.Network((4, 4)), 30, 10), optimizer, 8)
    assert (np.diff(run.loss) <= 0).all()


def test_steps_at_a_minimum_stay_there_quietly():
    loss = rf.Loss(BURGERS, rf.RandomFeatures(5), 30, 10)
    run = rf.train(loss, rf.ImplicitGD(1e5), 25)
    assert (np.diff(run.loss) <= 0).all()
    assert run.gradient_norm[-1] < 1e-8


def test_self_sized_steps_find_the_least_squares_solution():
    loss = rf.Loss(HEAT, rf.RandomFeatures(15), 100, 30)
    expected = np.linalg.lstsq(loss.jacobian(loss.theta0), -loss.residuals(np.zeros(15)))[0]
    assert_close(rf.train(loss, rf.GaussNewton(), 15).theta, expected, 1e-7)


def test_self_sized_steps_minimise_a_nonconvex_energy():
    loss = rf.Loss(DOUBLE_WELL, rf.RandomFeatures(40, init="spread"), 100, penalty=1e6)
    solution, points = rf.train(loss, rf.GaussNewton(), 40).solution, LINE.sample(50)
    assert np.abs(solution[V - FRONT](points)).max() < 1e-6


@pytest.mark.parametrize("width", [8, 60])
@pytest.mark.parametrize("interval", [0.1, 1e4])
def test_flow_of_a_linear_problem_is_the_matrix_exponential(width, interval):
    loss = rf.Loss(HEAT, rf.RandomFeatures(width), 20, 10)
    left, values, right = np.linalg.svd(loss.jacobian(loss.theta0), full_matrices=False)
    moved = np.expm1(-2 * interval * values**2) / values * (loss.residuals(loss.theta0) @ left)
    run = rf.train(loss, rf.GradientFlow(interval), 2)
    assert_close(run.theta - loss.theta0, moved @ right, 1e-6)


@pytest.mark.parametrize("problem", [BURGERS, DOUBLE_WELL], ids=["PINN", "Deep Ritz"])
def test_flow_of_a_network_matches_an_explicit_integrator(problem):
    loss = rf.Loss(problem, rf.Network(3), 20, 10)
    path = solve_ivp(
        lambda _, y: -loss.gradient(y), (0, 1), loss.theta0, "DOP853", rtol=1e-10, atol=1e-12
    )
    assert_close(rf.train(loss, rf.GradientFlow(0.5), 2).theta, path.y[:, -1], 1e-6)


def test_gradient_descent_and_adam_follow_their_formulas():
    loss = rf.Loss(BURGERS, rf.Network(3), 20, 10)
    plain, adaptive, mean, square = loss.theta0, loss.theta0, 0, 0
    for k in (1, 2, 3):
        plain, gradient = plain - 0.01 * loss.gradient(plain), loss.gradient(adaptive)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        adaptive -= 0.01 * mean / (1 - 0.9**k) / (np.sqrt(square / (1 - 0.999**k)) + 1e-8)
    assert_close(rf.train(loss, rf.GradientDescent(0.01), 3).theta, plain)
    adam = rf.Adam(0.01)
    for _ in range(2):
        assert_close(rf.train(loss, adam, 3).theta, adaptive)


def test_histories_callback_and_a_users_optimiser():
    class Halve:
        def update(self, loss, theta):
            theta /= 2
            return theta

    loss, seen = rf.Loss(HEAT, rf.RandomFeatures(4), 20, 10), []
    run = rf.train(
        loss, Halve(), theta=[8, 0, 0, 0], callback=lambda k, theta: seen.append(theta) or k == 2
    )
    assert (run.status, run.solution.stats.steps) == ("callback", 2)
    assert run.parameter_norm.tolist() == [theta[0] for theta in seen] == [8, 4, 2]
    assert run.loss.tolist() == [loss(theta) for theta in seen]
    assert_close(run.gradient_norm, np.linalg.norm([loss.gradient(t) for t in seen], axis=1))


def test_gtol_stops_at_the_first_small_gradient():
    run = rf.train(rf.Loss(BURGERS, rf.RandomFeatures(10), 40, 12), rf.ImplicitGD(100), gtol=1e-3)
    assert run.status == "gtol"
    assert run.gradient_norm[-1] < 1e-3 <= run.gradient_norm[:-1].min()


def test_each_step_has_a_fresh_batch_and_runs_repeat():
    class Stay:
        def update(self, loss, theta):
            sizes.add(tuple(map(len, loss.points)))
            return theta

    loss, sizes = rf.Loss(HEAT, rf.Network(3), 50, 20), set()
    first, second = (rf.train(loss, Stay(), 4, batch=(8, 3)) for _ in range(2))
    assert sizes == {(8, 3)}
    assert len(set(first.loss)) == 5
    assert np.array_equal(first.loss, second.loss)


def test_divergence_is_recorded():
    run = rf.train(rf.Loss(BURGERS, rf.RandomFeatures(10), 40, 12), rf.GradientDescent(1e3))
    assert run.status == "diverged"
    assert not np.isfinite(run.loss[-1] + run.gradient_norm[-1])


def test_a_flow_that_blows_up_is_recorded():
    loss = rf.Loss(rf.Problem(rf.minimize(-(V**4))), rf.RandomFeatures(1), 3)
    assert rf.train(loss, rf.GradientFlow(1e3, tol=1e-3), 2, theta=[10]).status == "diverged"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda loss: rf.ImplicitGD(0), "positive"),
        (lambda loss: rf.ImplicitGD(1, "cg"), "inner must be"),
        (lambda loss: rf.ImplicitGD(1, inner_steps=0), "at least 1"),
        (lambda loss: rf.ImplicitGD(1, inner_step_size=0.1), "is for inner='lbfgs'"),
        (lambda loss: rf.GradientFlow(np.inf), "finite"),
        (lambda loss: rf.Adam(0.1, betas=(1, 1)), "betas"),
        (lambda loss: rf.train(HEAT, rf.Adam()), "expected an rf.Loss"),
        (lambda loss: rf.train(loss, rf.GaussNewton), "an optimiser is an object"),
        (lambda loss: rf.train(loss, rf.Adam(), batch=5), r"\(interior, boundary\)"),
        (lambda loss: rf.train(loss, rf.Adam(), batch=(5, 0)), "at least 1"),
        (lambda loss: rf.train(loss, rf.Adam(), theta=[np.nan, 0]), "NaN"),
        (lambda loss: rf.train(loss, rf.Adam(), steps=-1), "at least 0"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(rf.ProblemError, match=message):
        call(rf.Loss(HEAT, rf.RandomFeatures(2), 10, 4))
