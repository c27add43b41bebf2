"""Fits to observations, beside classical fits of closed forms."""

import numpy as np
import pytest
from numpy import cos, exp, pi, sin
from scipy.optimize import curve_fit
from truth import assert_row_is_met, assert_survives, copied, error

import rfsolve as rf

LINE, PLACES = rf.Interval(0, 1), np.linspace(0.1, 0.9, 9)
(x,) = LINE.coords
u, a, b = rf.Field("u", LINE), rf.Parameter("a"), rf.Parameter("b", 2)
ENDS, SAG = rf.on(LINE.boundary, u == 0), PLACES * (1 - PLACES) / 2


def noisy(values, noise, seed=0):
    return values + np.random.default_rng(seed).normal(0, noise, np.shape(values))


def sagging(values, noise=None):
    return rf.Problem(-u.diff(x, 2) == a, ENDS, rf.observe(u, PLACES, values, noise))


@pytest.mark.parametrize("name", ["C7", "C8", "C9"])
def test_standard_problems(name):
    assert_row_is_met(name)


def test_a_linear_fit_with_unequal_noise(backend):
    noise = np.linspace(0.01, 0.2, 9)
    values = noisy(3 * SAG, noise)
    solution = rf.solve(sagging(values, noise), tol=1e-8, backend=backend)
    precision = np.sum((SAG / noise) ** 2)
    assert solution[a] == pytest.approx(np.sum(SAG * values / noise**2) / precision, rel=1e-8)
    assert solution.stderr(a) == pytest.approx(precision**-0.5, rel=1e-3)


@pytest.mark.parametrize(
    ("truth", "count", "noise"),
    [(1e-9, 30, 0.05), (1e8, 30, None), (1e-4, 3, None), (1, 500, None)],
)
def test_a_diffusivity_of_any_size_and_its_standard_error(truth, count, noise):
    def exact(points, ratio):
        t, x = points.T
        return 300 + 5 * sin(pi * x) * exp(-ratio * truth * pi**2 * t)

    domain = rf.Time(0, 0.1 / truth) * LINE
    (t, _), heat, points = domain.coords, rf.Field("T", domain), domain.sample(count, 3)
    values = noisy(exact(points, 1), 0.05)
    problem = rf.Problem(
        heat.diff(t) == a * heat.diff(x, 2),
        rf.on(domain.boundary | domain.initial, heat == 300 + 5 * sin(pi * x)),
        rf.observe(heat, points, values, noise),
    )
    solution, sigma = rf.solve(problem), np.full(count, noise or 1.0)
    best, variance = curve_fit(exact, points, values, 1, sigma, bool(noise), xtol=1e-12, ftol=1e-14)
    assert solution[a] / truth == pytest.approx(best.item(), rel=1e-6)
    assert solution.stderr(a) / truth == pytest.approx(variance.item() ** 0.5, rel=1e-2)


def test_standard_errors_are_calibrated():
    fits = [rf.solve(sagging(noisy(3 * SAG, 0.01, seed), 0.01), tol=1e-4) for seed in range(30)]
    scores = np.array([(fit[a] - 3) / fit.stderr(a) for fit in fits])
    assert 0.7 < np.sqrt(np.mean(scores**2)) < 1.3


def test_data_stand_in_for_initial_values():
    def exact(t, damping, stiffness, even, odd):
        rate = np.sqrt(stiffness - damping**2 / 4)
        return exp(-damping * t / 2) * (even * cos(rate * t) + odd * sin(rate * t))

    span, times = rf.Time(0, 20), np.linspace(0, 20, 200)
    (t,), y, values = span.coords, rf.Field("y", span), noisy(exact(times, 0.2, 9, 1, 0), 0.02)
    equation = y.diff(t, 2) + a * y.diff(t) + b * y == 0
    solution = rf.solve(rf.Problem(equation, rf.observe(y, times, values)))
    best, covariance = curve_fit(exact, times, values, (0.2, 9, 1, 0.1), xtol=1e-12, ftol=1e-14)
    assert [solution[a], solution[b]] == pytest.approx(best[:2], rel=1e-6)
    errors = np.sqrt(np.diag(covariance))[:2]
    assert [solution.stderr(a), solution.stderr(b)] == pytest.approx(errors, rel=2e-2)


def test_the_logarithm_of_a_decay():
    span, times = rf.Time(0, 10), np.linspace(0.5, 10, 20)
    (t,), y, values = span.coords, rf.Field("y", span, guess=1), noisy(3 - 0.7 * times, 0.1)
    solution = rf.solve(rf.Problem(y.diff(t) == -a * y, rf.observe(np.log(y), times, values)))
    assert solution[a] == pytest.approx(-np.polyfit(times, values, 1)[0], rel=1e-6)


def test_the_conductivity_of_a_layer():
    values = (np.minimum(PLACES, 0.4) / 3 + np.maximum(PLACES - 0.4, 0) / 70) / (0.4 / 3 + 0.6 / 70)
    equation = (rf.where(x < 0.4, 3, a) * u.diff(x)).diff(x) == 0
    problem = rf.Problem(equation, rf.on(LINE.boundary, u == x), rf.observe(u, PLACES, values))
    assert rf.solve(problem)[a] == pytest.approx(70, rel=1e-6)


def test_wild_data_do_not_bend_the_equations():
    problem = rf.Problem(-u.diff(x, 2) == 2, ENDS, rf.observe(u, [0.2, 0.5], [1, -1]))
    assert error(rf.solve(problem, tol=1e-9), u, lambda x: x * (1 - x)) <= 1e-9


def test_it_is_saved_and_pickled(tmp_path):
    solution = rf.solve(copied(sagging(3 * SAG, 0.01)))
    assert solution[a] == pytest.approx(3, rel=1e-6)
    assert_survives(solution, tmp_path)


def test_one_observation_of_unknown_noise_gives_no_standard_error():
    solution = rf.solve(rf.Problem(-u.diff(x, 2) == a, ENDS, rf.observe(u, [0.5], [1])))
    assert solution[a] == pytest.approx(8, rel=1e-6)
    with pytest.raises(rf.ProblemError, match="no standard error"):
        solution.stderr(a)


w = rf.Field("w", LINE)
UNDETERMINED = {
    "determine a and b": [-u.diff(x, 2) == a * b],
    "determine b": [-u.diff(x, 2) == a, -w.diff(x, 2) == b * u, rf.on(LINE.boundary, w == 0)],
    "regulariser": [-u.diff(x, 2) == w],
}


@pytest.mark.parametrize("message", UNDETERMINED)
@pytest.mark.parametrize("tol", [1e-3, 1e-6])
def test_what_the_data_cannot_determine_is_named(message, tol):
    observations = rf.observe(u, PLACES, noisy(6 * SAG, 1e-3))
    with pytest.raises(rf.ProblemError, match=message):
        rf.solve(rf.Problem(UNDETERMINED[message], ENDS, observations), tol=tol)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((a, [0.5], [1]), "an rf.Field"),
        ((u, [], []), "no observations"),
        ((u, [0.5, 1.5], [1, 1]), "x = 1.5 is outside"),
        ((rf.dn(u), [0.5], [1]), "only on the boundary"),
        ((u, [0.2, 0.5], [1, 2, 3]), "need shape"),
        ((u, [0.2, 0.5], [1, np.nan]), "NaN"),
        ((u, [0.2, 0.5], np.ma.array([1, 2], mask=[0, 1])), "masked"),
        ((u, [0.2, 0.5], [1, 2], 0), "positive"),
        ((u, [0.2, 0.5], [1, 2], [1, 2, 3]), "does not fit"),
    ],
)
def test_bad_observations_are_refused(arguments, message):
    with pytest.raises(rf.ProblemError, match=message):
        rf.observe(*arguments)


def test_observations_with_no_equation_are_refused():
    with pytest.raises(rf.ProblemError, match="an equation"):
        rf.solve(rf.Problem(rf.observe(u, PLACES, SAG), rf.minimize(u.diff(x, 2) ** 2)))


@pytest.mark.parametrize("source", [rf.where(x < a / 2, a, 0), a * np.sign(u - 300)], ids=str)
def test_a_jump_that_an_unknown_moves_is_refused(source):
    with pytest.raises(rf.ProblemError, match="smooth the jump"):
        rf.solve(rf.Problem(-u.diff(x, 2) == source, ENDS, rf.observe(u, PLACES, SAG)))


def test_a_negative_regulariser_is_refused():
    with pytest.raises(rf.ProblemError, match="cannot be negative"):
        rf.Problem(-u.diff(x, 2) == w, rf.observe(u, PLACES, SAG), rf.minimize(-2 * w**2))
