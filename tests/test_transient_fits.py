"""Fits of initial-value problems, beside SciPy's fits of series and of its own integrators."""

import functools

import numpy as np
import pytest
from numpy import cos, exp, pi, sin
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares
from scipy.special import erf
from truth import assert_survives

import rfsolve as rf

ROD = rf.Time(0, 0.5) * rf.Interval(0, 1)
t, x = ROD.coords
T, TIMES, ODD = rf.Field("T", ROD), np.linspace(0.02, 0.5, 40), pi * np.arange(1, 400, 2)
AT_A_SENSOR = np.column_stack([TIMES, np.full(40, 0.3)])
a, b, c = map(rf.Parameter, "abc")


def noisy(values, noise, seed=0):
    return values + np.random.default_rng(seed).normal(0, noise, np.shape(values))


def classical(misfits, truth):
    """The least-squares numbers and their standard errors, for misfits in units of the noise."""

    def rows(ratios):
        return np.ravel(misfits(*ratios * truth))

    ratios = least_squares(rows, np.ones(len(truth)), "3-point", diff_step=1e-5).x
    # The cost is too flat to show the last digits, but its gradient is not.
    for _ in range(4):
        inverse = np.linalg.pinv(
            least_squares(rows, ratios, "3-point", diff_step=1e-5, max_nfev=1).jac
        )
        ratios = ratios - inverse @ rows(ratios)
    return ratios * truth, np.linalg.norm(inverse, axis=1) * np.abs(truth)


def checked(items, e, points, model, truth, noise, tol=1e-6, **options):
    """The fit to noisy values of a model, found to agree with the classical one."""
    values = noisy(model(*truth.values()), noise)
    problem = rf.Problem(items, rf.observe(e, points, values, noise))
    solution = rf.solve(problem, tol=tol, max_time=60, **options)
    best, errors = classical(lambda *own: (model(*own) - values) / noise, [*truth.values()])
    assert solution.stats.formulation == "weak form"
    assert solution.error_estimate <= tol
    assert [solution[name] for name in truth] == pytest.approx(best, rel=tol)
    assert [solution.stderr(name) for name in truth] == pytest.approx(errors, rel=1e-2)
    return solution


def quenched(diffusivity, times=TIMES, place=0.3):
    return exp(-diffusivity * np.outer(times, ODD**2)) @ (4 / ODD * sin(ODD * place))


def quench(first=1, outside=0):
    return [rf.on(ROD.initial, T == first), rf.on(ROD.boundary, T == outside)]


def cooled(times, places, diffusivity, biot, length):
    """A slab that loses heat through a film, by times and places."""
    roots = (whole := pi * np.arange(150)) + pi / 4
    for _ in range(30):
        roots = roots - (roots - whole - np.arctan(biot / roots)) / (
            1 + biot / (biot**2 + roots**2)
        )
    amplitudes = 4 * sin(roots) / (2 * roots + sin(2 * roots))
    decays = exp(-np.outer(times, roots**2) * diffusivity / length**2)
    return decays @ (amplitudes * cos(np.outer(places, roots) / length)).T


@pytest.mark.parametrize(
    ("count", "guesses"), [(10_000, (1e-5, 500)), (50, (1e-9, 1e6)), (50, (1, 1))]
)
def test_the_diffusivity_and_film_of_a_quenched_rod(count, guesses):
    rod, places = rf.Time(0, 300) * rf.Interval(0, 0.05), [0, 0.015, 0.03, 0.04, 0.048]
    (t, x), heat, times = rod.coords, rf.Field("T", rod), np.linspace(0, 300, count + 1)[1:]
    a, h = map(rf.Parameter, "ah", guesses)
    items = [
        heat.diff(t) == a * heat.diff(x, 2),
        rf.on(rod.initial, heat == 850),
        rf.on(rod.face(x=0), rf.dn(heat) == 0),
        rf.on(rod.face(x=0.05), -40 * rf.dn(heat) == h * (heat - 30)),
    ]

    def model(a, h):
        return 30 + 820 * cooled(times, places, a, h * 0.05 / 40, 0.05).ravel()

    points = np.column_stack([times.repeat(5), np.tile(places, count)])
    checked(items, heat, points, model, {"a": 1.2e-5, "h": 2500}, 0.5, 1e-5)


def test_a_quenched_plate():
    plate = rf.Time(0, 0.5) * rf.Box((0, 0), (1, 0.6))
    t, heat, xs, ys = plate.coords[0], rf.Field("T", plate), [0.1, 0.9], [0.2, 0.5]
    items = [
        heat.diff(t) == a * rf.laplacian(heat),
        rf.on(plate.initial, heat == 1),
        rf.on(plate.face(x=0) | plate.face(y=0), rf.dn(heat) == 0),
        rf.on(plate.face(x=1) | plate.face(y=0.6), -rf.dn(heat) == b * heat),
    ]

    def model(a, b):
        return (cooled(TIMES, xs, a, b, 1) * cooled(TIMES, ys, a, 0.6 * b, 0.6)).ravel()

    points = np.column_stack([TIMES.repeat(2), np.tile(xs, 40), np.tile(ys, 40)])
    checked(items, heat, points, model, {"a": 0.6, "b": 3}, 0.01, 1e-3)


def test_initial_and_boundary_values(backend):
    items = [T.diff(t) == a * T.diff(x, 2), quench(c, rf.Parameter("b", 0))]
    truth = {"a": 0.4, "b": 20, "c": 100}

    def model(a, b, c):
        return b + (c - b) * quenched(a)

    checked(items, T, AT_A_SENSOR, model, truth, 0.3, 1e-3, backend=backend)


def decays(a):
    return exp(-a * np.outer(TIMES, ODD**2))


READINGS = {
    "a flux": (a * rf.dn(T), AT_A_SENSOR * [1, 0], lambda a: -4 * a * decays(a).sum(axis=1)),
    "a total": (rf.integral(T), TIMES, lambda a: decays(a) @ (8 / ODD**2)),
    "a rate": (T.diff(t), AT_A_SENSOR, lambda a: -a * decays(a) @ (4 * ODD * sin(0.3 * ODD))),
    "radiation": ((1 + T) ** 4, AT_A_SENSOR, lambda a: (1 + quenched(a)) ** 4),
}


@pytest.mark.parametrize("name", READINGS)
def test_readings_of_any_expression(name):
    items = [T.diff(t) == a * T.diff(x, 2), quench()]
    checked(items, *READINGS[name], {"a": 0.4}, 0.02, 1e-4)


def test_a_nonlinear_store_and_a_gain_of_the_sensor():
    """The store is what obeys the heat equation."""
    store = T + T**2
    items = [store.diff(t) == a * store.diff(x, 2), quench()]

    def model(a, b):
        return b * (np.sqrt(0.25 + 2 * quenched(a)) - 0.5)

    checked(items, b * T, AT_A_SENSOR, model, {"a": 0.4, "b": 2}, 0.01, 1e-3)


def test_a_narrow_source_that_a_parameter_places():
    place, waves = rf.Parameter("place", 0.5), pi * np.arange(1, 600)
    source = 100 * exp(-(((x - place) / 0.004) ** 2))

    def model(place):
        loads = 0.8 * np.sqrt(pi) * exp(-((0.002 * waves) ** 2)) * sin(waves * place)
        return (1 - exp(-np.outer(TIMES, waves**2))) @ (loads * sin(0.3 * waves) / waves**2)

    items = [T.diff(t) == T.diff(x, 2) + source, quench(0)]
    checked(items, T, AT_A_SENSOR, model, {"place": 0.62}, 1e-3, 1e-3)


def test_the_speed_of_a_string_over_many_periods():
    string, times = rf.Time(0, 8) * rf.Interval(0, 1), np.linspace(0.02, 8, 400)
    (t, x), u = string.coords, rf.Field("u", string)
    items = [
        u.diff(t, 2) == u.diff(x, 2) / a,
        rf.on(string.initial, u == sin(pi * x), u.diff(t) == 0),
        rf.on(string.boundary, u == 0),
    ]
    points = np.column_stack([times, np.full(400, 0.5)])
    checked(items, u, points, lambda a: cos(pi * times / np.sqrt(a)), {"a": 0.19}, 0.05)


@pytest.mark.parametrize(("periods", "count", "frequency"), [(60, 1200, 6.0), (10, 200, 300.0)])
def test_an_oscillator_from_a_far_start(periods, count, frequency):
    span = rf.Time(0, end := 2 * pi * periods / frequency)
    (t,), u, times = (
        span.coords,
        rf.Field("u", span),
        np.random.default_rng(1).uniform(0, end, count),
    )
    items = [u.diff(t, 2) + b * u.diff(t) + a * u == 0, rf.on(span.initial, u == c, u.diff(t) == 0)]

    def model(a, b, c):
        rate = np.sqrt(a - b * b / 4)
        return c * exp(-b * times / 2) * (cos(rate * times) + b / 2 / rate * sin(rate * times))

    checked(items, u, times, model, {"a": frequency**2, "b": 2 / end, "c": 0.8}, 0.05, 1e-4)


def infection(u, a, b):
    return -a * u[0] * u[1], a * u[0] * u[1] - b * u[1]


def relaxation(u, a, b):
    return u[1], a * (1 - u[0] ** 2) * u[1] - b * u[0]


def chain(u, a, b):
    return -a * u[0], a * u[0] - b * u[1]


@pytest.mark.parametrize(
    ("rates", "first", "end", "truth", "noise"),
    [
        (infection, (762, 1), 14, (0.0022, 0.45), 10),
        (relaxation, (2, 0), 8, (2, 3), 0.1),
        (chain, (1, 0), 2e5, (-3e-6, 1e-5), 0.01),
    ],
)
def test_one_component_of_a_system(rates, first, end, truth, noise):
    span, times = rf.Time(0, end), np.linspace(0, end, 41)[1:]
    (t,), u = span.coords, rf.Field("u", span, shape=2)

    def model(*numbers):
        options = {"rtol": 1e-12, "atol": 1e-12}
        return solve_ivp(
            lambda _, u: rates(u, *numbers), (0, end), first, "DOP853", times, **options
        ).y[1]

    items = [u.diff(t) == rates(u, a, b), rf.on(span.initial, u == first)]
    checked(items, u[1], times, model, dict(zip("ab", truth, strict=True)), noise, 1e-5)


SPAN, INSTANTS = rf.Time(0, 10), np.linspace(0.25, 10, 40)
(s,), y, z = SPAN.coords, rf.Field("y", SPAN), rf.Field("z", SPAN)


def test_a_brief_pulse_and_a_switch():
    width = rf.Parameter("width", 0.01)
    rate = 100 * exp(-(((s - 3.1) / width) ** 2)) + rf.where(s > 6.1, b, 0)

    def model(width, b):
        dose = 50 * np.sqrt(pi) * width * (1 + erf((INSTANTS - 3.1) / width))
        return dose + b * np.maximum(INSTANTS - 6.1, 0)

    items = [y.diff(s) == rate, rf.on(SPAN.initial, y == 0)]
    checked(items, y, INSTANTS, model, {"width": 0.004, "b": -0.3}, 0.02)


def test_an_algebraic_equation_at_a_tight_tolerance():
    items = [y.diff(s) == -z, b * z == y, rf.on(SPAN.initial, y == a)]
    checked(
        items, z, INSTANTS, lambda a, b: a / b * exp(-INSTANTS / b), {"a": 5, "b": 3}, 1e-3, 1e-9
    )


@functools.cache
def decay_with_a_prior():
    values = noisy(exp(-0.3 * INSTANTS), 0.2)
    items = [y.diff(s) == -a * y, rf.on(SPAN.initial, y == 1), rf.minimize(20 * (a - 0.5) ** 2)]
    return values, rf.solve(rf.Problem(items, rf.observe(y, INSTANTS, values, 0.2)))


def test_a_prior_is_integrated_over_the_span():
    values, solution = decay_with_a_prior()
    (best,), (error,) = classical(
        lambda a: np.append((exp(-a * INSTANTS) - values) / 0.2, 20 * (a - 0.5)), [0.4]
    )
    assert solution[a] == pytest.approx(best, rel=1e-6)
    assert solution.stderr(a) == pytest.approx(error, rel=1e-3)
    np.testing.assert_allclose(solution(t=INSTANTS), exp(-best * INSTANTS), atol=1e-6)
    assert 0 < solution.error_of(a) < 1e-6


def test_it_is_saved_and_pickled(tmp_path):
    assert_survives(decay_with_a_prior()[1], tmp_path)


def test_each_set_of_readings_gets_its_own_noise():
    exact, noises = np.array([exp(-0.3 * INSTANTS), 1 - exp(-0.3 * INSTANTS)]), [[0.1], [0.002]]
    values = noisy(exact, noises)
    items = [y.diff(s) == -a * y, z.diff(s) == a * y, rf.on(SPAN.initial, y == 1, z == 0)]
    readings = [rf.observe(e, INSTANTS, own) for e, own in zip((y, z), values, strict=True)]
    solution = rf.solve(rf.Problem(items, readings))
    (best,), (error,) = classical(
        lambda a: ([exp(-a * INSTANTS), 1 - exp(-a * INSTANTS)] - values) / noises, [0.3]
    )
    assert solution[a] == pytest.approx(best, abs=error / 10)
    assert solution.stderr(a) == pytest.approx(error, rel=0.3)


def test_exact_data_and_a_term_that_is_absent():
    items = [y.diff(s) == -a * y + b * y**2 + c, rf.on(SPAN.initial, y == 1)]
    solution = rf.solve(rf.Problem(items, rf.observe(y, INSTANTS, exp(-0.3 * INSTANTS))))
    assert [solution[own] for own in (a, b, c)] == pytest.approx([0.3, 0, 0], abs=3e-7)


def test_a_model_that_misses_by_far_more_than_the_noise():
    values = 1 / (1 + INSTANTS) + 0.3 * sin(INSTANTS)
    items = [
        y.diff(s) == -a * y,
        rf.on(SPAN.initial, y == b),
        rf.observe(y, INSTANTS, values, 0.01),
    ]
    with pytest.raises(rf.ConvergenceError, match="chi-squared is") as refusal:
        rf.solve(rf.Problem(items))
    solution = refusal.value.solution
    gradient = exp(-solution[a] * INSTANTS) * [-solution[b] * INSTANTS, 0 * INSTANTS + 1]
    step = np.linalg.lstsq(gradient.T, solution[b] * exp(-solution[a] * INSTANTS) - values)[0]
    assert np.abs(step / [solution[a], solution[b]]).max() < 1e-6


def test_readings_with_nothing_to_fit_do_not_bend_the_equations():
    items = [y.diff(s) == -y, rf.on(SPAN.initial, y == 1), rf.observe(y, [1, 2], [5, -5])]
    np.testing.assert_allclose(rf.solve(rf.Problem(items))(t=INSTANTS), exp(-INSTANTS), atol=1e-6)


def test_a_parameter_that_a_condition_binds_is_fitted_whole():
    items = [y.diff(s) == -a * y, rf.on(SPAN.initial, y == b), a + b == 2.3]
    solution = rf.solve(rf.Problem(items, rf.observe(y, INSTANTS, 2 * exp(-0.3 * INSTANTS))))
    assert [solution[a], solution[b]] == pytest.approx([0.3, 2], rel=1e-6)


UNDETERMINED = {
    "a common factor": [b * T.diff(t) == (a * T.diff(x)).diff(x), quench()],
    "a product": [T.diff(t) == 0.4 * T.diff(x, 2), quench(a * b)],
}


@pytest.mark.parametrize("name", UNDETERMINED)
def test_what_the_readings_cannot_determine_is_named(name):
    readings = rf.observe(T, AT_A_SENSOR, noisy(quenched(0.4), 0.01), 0.01)
    with pytest.raises(rf.ProblemError, match=r"determine (a and b|b and a)"):
        rf.solve(rf.Problem(UNDETERMINED[name], readings), tol=1e-3)


def test_a_limit_on_time_is_reported():
    readings = rf.observe(T, AT_A_SENSOR, quenched(0.4))
    with pytest.raises(rf.ConvergenceError, match="max_time"):
        rf.solve(rf.Problem(T.diff(t) == a * T.diff(x, 2), quench(), readings), max_time=0.05)


@pytest.mark.parametrize("spelling", ["two comparisons", "a modulus"])
def test_a_switch_on_a_narrow_band_of_a_field_is_refused(spelling):
    span, cooling = rf.Time(0, 6), rf.Parameter("cooling", guess=0.4)
    (t,), heat = span.coords, rf.Field("heat", span)
    band = abs(heat - 273) < 1 if spelling == "a modulus" else (heat > 272) & (heat < 274)
    times = np.linspace(0.1, 6, 9)
    with pytest.raises(rf.ProblemError, match="jumps at a place that depends on an unknown"):
        rf.solve(
            rf.Problem(
                heat.diff(t) == cooling * (250 - heat) + rf.where(band, 5, 0),
                rf.on(span.initial, heat == 300),
                rf.observe(heat, times, 250 + 50 * np.exp(-times / 2)),
            )
        )


def test_the_time_of_a_pulse_on_a_late_clock():
    span, middle = rf.Time(500, 510), rf.Parameter("middle", guess=504.9)
    (t,), dose, times = span.coords, rf.Field("dose", span), np.linspace(500, 510, 30)
    problem = rf.Problem(
        dose.diff(t) == np.exp(-(((t - middle) / 0.3) ** 2)) * 2 / (0.3 * np.sqrt(np.pi)),
        rf.on(span.initial, dose == 0),
        rf.observe(dose, times, 1 + erf((times - 505) / 0.3), noise=0.05),
    )
    assert rf.solve(problem)[middle] == pytest.approx(505, abs=1e-4)
