"""Fits whose first descent ends in the wrong valley, or whose readings no value can meet."""

import numpy as np
import pytest
from numpy import cos, cosh, exp, pi, sin
from numpy.polynomial.legendre import leggauss
from scipy.linalg import eigh
from scipy.optimize import curve_fit, least_squares

import rfsolve as rf

SPAN, TIMES = rf.Time(0, 10), np.sort(np.random.default_rng(0).uniform(0, 10, 200))
RECORD = cos(8 * TIMES) + np.random.default_rng(1).normal(0, 0.01, 200)


def oscillator(readings, noise):
    (t,), u, w = SPAN.coords, rf.Field("u", SPAN), rf.Parameter("w")
    start = rf.on(SPAN.initial, u == 1, u.diff(t) == 0)
    return rf.Problem(u.diff(t, 2) == -w * w * u, start, rf.observe(u, TIMES, readings, noise))


def best_frequency(readings):
    return curve_fit(lambda t, w: cos(w * t), TIMES, readings, [8.0], xtol=1e-14)[0].item()


@pytest.mark.parametrize("noise", [0.01, None])
def test_a_frequency_that_is_many_valleys_away(noise):
    found = rf.solve(oscillator(RECORD, noise))["w"]
    assert abs(found) == pytest.approx(best_frequency(RECORD), rel=1e-6)


def test_a_misfit_far_above_the_noise_is_refused_with_the_best_fit():
    readings = RECORD + 0.1 * sin(TIMES)
    with pytest.raises(rf.ConvergenceError, match="chi-squared") as failure:
        rf.solve(oscillator(readings, 0.01), tol=1e-4, max_time=10)
    assert abs(failure.value.solution["w"]) == pytest.approx(best_frequency(readings), rel=1e-4)


@pytest.mark.parametrize("start", [1.0, 0.1])
def test_brinkmans_flow_from_decades_away(start):
    gap, z = rf.Interval(0, 1), np.arange(1, 6) / 6
    (x,), u = gap.coords, rf.Field("u", gap)
    nu, K = rf.Parameter("nu", start), rf.Parameter("K", start)
    fit = rf.solve(
        rf.Problem(
            -nu / 0.4 * u.diff(x, 2) + 1e-3 * u / K == 1,
            rf.on(gap.boundary, u == 0),
            rf.observe(u, z, 1 - cosh(20 * (z - 0.5)) / cosh(10)),
        )
    )
    assert [fit[nu], fit[K]] == pytest.approx([1e-3, 1e-3], rel=1e-5)


def test_a_branch_is_followed_from_a_far_guess():
    line, solution = rf.Interval(0, 10), None
    (x,), u = line.coords, rf.Field("u", line)
    for eps in 2, 1, 0.2:
        equation = eps * u.diff(x, 2) + u - u**3 == sin(x)
        solution = rf.solve(
            rf.Problem(equation, rf.on(line.boundary, u == 1 - x / 5)), guess=solution
        )
    # As solve_bvp finds from the same guess.
    assert solution(x=5) == pytest.approx(1.29435, abs=1e-5)


def classical_diffusivity(points, readings, count=12):
    """a - 2 at some points: sines in space, exact in time, with a - 2 in the lowest sines too."""
    nodes, weights = leggauss(36)
    x, y = (own.ravel() for own in np.meshgrid(nodes, nodes))
    weights, waves = np.outer(weights, weights).ravel(), np.indices((count,) * 2).reshape(2, -1) + 1
    (k, n), is_low = pi / 2 * waves, waves.max(axis=0) <= 5

    def modes(x, y, first=sin, second=sin):
        return first(np.outer(x + 1, k)) * second(np.outer(y + 1, n))

    table, slopes = modes(x, y), (k * modes(x, y, first=cos), n * modes(x, y, second=cos))
    first, at_readings = weights * sin(pi * x) * sin(pi * y) @ table, modes(*points.T[1:])

    def stiffness(a):
        return sum(own.T * (weights * a) @ own for own in slopes)

    source, t = stiffness(2 + table @ first) @ first - first, points[:, :1]

    def misfits(amounts):
        rates, shapes = eigh(stiffness(2 + table[:, is_low] @ amounts))
        forced = source @ shapes / (rates - 1)
        history = forced * exp(-t) + (first @ shapes - forced) * exp(-t * rates)
        misses = ((at_readings @ shapes * history).sum(axis=1) - readings) / 0.1
        return np.append(misses, 0.02**0.5 * (k**2 + n**2)[is_low] * amounts)

    return at_readings[:, is_low] @ least_squares(misfits, first[is_low], ftol=1e-5).x


def test_a_field_follows_the_readings_and_not_what_made_the_source():
    plate = rf.Box((-1, -1), (1, 1))
    domain = rf.Time(0, 1) * plate
    (t, x, y), u, a = domain.coords, rf.Field("u", domain), rf.Field("a", plate, guess=2)
    made, points = exp(-t) * (m := sin(pi * x) * sin(pi * y)), domain.sample(2500)
    readings = 0.7 * exp(-points[:, 0]) * sin(pi * points[:, 1:]).prod(axis=1)
    readings += np.random.default_rng(0).normal(0, 0.1, len(points))
    problem = rf.Problem(
        u.diff(t) == rf.div(a * rf.grad(u)) + made.diff(t) - rf.div((2 + m) * rf.grad(made)),
        rf.on(domain.boundary, u == 0, a == 2),
        rf.on(domain.initial, u == m),
        rf.observe(u, points, readings, noise=0.1),
        rf.minimize(0.01 * rf.laplacian(a) ** 2),
    )
    found = rf.solve(problem, tol=1e-2)[a - 2 + 0 * t](points)
    exact = classical_diffusivity(points, readings)
    # The classical field has few modes. What made the source is 100% off.
    assert np.sqrt(np.mean((found - exact) ** 2)) < 0.15 * exact.std()
