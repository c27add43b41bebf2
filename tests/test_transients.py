"""The time stepper, on weak forms and ordinary equations."""

import numpy as np
import pytest
from benchmarks import random_transients
from benchmarks.problems import ROWS
from numpy import cos, exp, pi, sin
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.linalg import eigh_tridiagonal
from scipy.optimize import brentq
from scipy.special import erfc, erfcx
from truth import assert_row_is_met, assert_survives, error, solved

import rfsolve as rf
from rfsolve.problem.breaks import breaks_of


def rod(span=1.0, length=1.0):
    domain = rf.Time(0, span) * rf.Interval(0, length)
    return domain, *domain.coords, rf.Field("u", domain)


def lumped(span):
    domain = rf.Time(0, span)
    return domain, *domain.coords, rf.Field("u", domain)


def steps(solution):
    return sum(len(stretch.times) - 1 for stretch in solution.functions.stretches)


@pytest.mark.parametrize("name", ["E1", "E1d", "E6", "E7", "E13", "E17"])
def test_real_transients(name):
    assert_row_is_met(name)


@pytest.mark.parametrize(("name", "tol"), [("E2", 1e-2), ("E3", 1e-3), ("E12", 1e-2)])
def test_larger_ones_loosely(name, tol):
    assert_row_is_met(name, tol)


@pytest.mark.parametrize("seed", [0, 2, 3, 5, 7, 1110])
def test_random_transients(seed):
    _, problem, tol, truth = random_transients.draw(seed)
    assert random_transients.true_error(rf.solve(problem, tol=tol), *truth()) <= tol


@pytest.mark.parametrize(("name", "tol"), [("E1", 1e-2), ("A4", 1e-6), ("A5", 1e-5)])
def test_on_every_backend(name, tol, backend):
    assert_row_is_met(name, tol, backend=backend)


@pytest.mark.parametrize("name", ["E1d", "E17"])
def test_steps_are_saved(name, tmp_path):
    assert_survives(ROWS[name].build().solve(tol=1e-2), tmp_path)


@pytest.mark.parametrize("start", [0.0, 0.3])
def test_a_switched_value_costs_a_few_steps(start):
    domain, t, _, u = rod(length=12)
    solution = solved(
        u.diff(t) == rf.laplacian(u),
        rf.on(domain.initial | domain.face(x=12), u == 0),
        rf.on(domain.face(x=0), u == rf.where(t > start, 1, 0)),
        formulas={"u": lambda t, x: erfc(x / np.sqrt(4 * np.maximum(t - start, 1e-300)))},
        tol=1e-4,
    )
    assert steps(solution) < 30


def test_an_enthalpy_is_conserved():
    domain, t, x, u = rod()
    enthalpy = u + 2 * np.tanh(u / 0.05)
    solution = rf.solve(
        rf.Problem(
            enthalpy.diff(t) == u.diff(x, 2),
            rf.on(domain.initial, u == -0.5),
            rf.on(domain.face(x=0), rf.dn(u) == rf.where(t < 0.5, 4, 0)),
            rf.on(domain.face(x=1), rf.dn(u) == 0),
        ),
        tol=1e-4,
    )
    first, last = solution.integrate(enthalpy, t=[0, 1])
    assert last - first == pytest.approx(2, abs=1e-4)


def test_a_condition_may_hold_for_only_part_of_the_time():
    domain, t, x, u = rod(span=2)
    end = domain.face(x=0)
    solution = rf.solve(
        rf.Problem(
            u.diff(t) == u.diff(x, 2),
            rf.on(domain.initial, u == 0),
            rf.on(end.where(t < 1), rf.dn(u) == 1),
            rf.on(end.where(t >= 1) | domain.face(x=1), rf.dn(u) == 0),
        ),
        tol=1e-5,
    )
    assert_allclose(solution.integrate(u, t=[0.5, 1, 2]), [0.5, 1, 1], atol=1e-5)


def test_a_bath_that_a_rod_warms():
    """u = exp(-k² t) cos kx, if the bath's capacity is -tan(k) / k."""
    domain = (span := rf.Time(0, 1)) * rf.Interval(0, 1)
    (t, x), u = domain.coords, rf.Field("u", domain)
    bath, k, end = rf.Field("bath", span), 2.0, domain.face(x=1)
    solution = solved(
        u.diff(t) == u.diff(x, 2),
        -np.tan(k) / k * bath.diff(t) == -rf.integral(rf.dn(u), end),
        rf.on(domain.face(x=0), rf.dn(u) == 0),
        rf.on(end, u == bath),
        rf.on(domain.initial, u == cos(k * x), bath == cos(k)),
        formulas={"u": lambda t, x: exp(-k * k * t) * cos(k * x)},
        tol=1e-7,
    )
    assert error(solution, bath, lambda t, x: exp(-k * k * t) * cos(k)) < 1e-7


def test_a_third_order_in_time():
    domain, t, u = lumped(10)
    first = rf.on(domain.initial, u == 2, u.diff(t) == -1, u.diff(t, 2) == 0)
    equation = u.diff(t, 3) + u.diff(t, 2) + u.diff(t) + u == 0
    solved(equation, first, formulas={"u": lambda t: exp(-t) + cos(t)}, tol=1e-9)


def taylor_green(pinned):
    domain = rf.Time(0, 1) * rf.Box((0, 0), (2, 2))
    t, v, p = domain.coords[0], rf.Field("v", domain, shape=2), rf.Field("p", domain)

    def velocity(t, x, y):
        return sin(x) * cos(y) * exp(-t), -cos(x) * sin(y) * exp(-t)

    def pressure(t, x, y):
        return (cos(2 * x) + cos(2 * y)) / 4 * exp(-2 * t)

    items = (
        v.diff(t) + rf.grad(v) @ v + rf.grad(p) == rf.laplacian(v) / 2,
        rf.div(v) == 0,
        rf.on(domain.initial | domain.boundary, v == rf.vector(velocity(*domain.coords))),
        rf.on(domain.at(pinned), p == pressure(t, *pinned)),
    )
    return items, {"v": velocity, "p": pressure}


@pytest.mark.parametrize("tol", [1e-3, 1e-4, 1e-5])
@pytest.mark.parametrize("pinned", [(0, 0), (1, 1)])
def test_a_pressure_has_the_error_of_the_point_that_pins_it(pinned, tol):
    items, formulas = taylor_green(pinned)
    solved(*items, formulas=formulas, tol=tol)


def test_a_flow_that_starts_with_an_impulse():
    """Its pressure has no norm at the start. It ends as Poiseuille's flow."""
    domain = rf.Time(0, 2) * rf.Box((0, 0), (1, 1))
    (t, _, y), v, p = domain.coords, rf.Field("v", domain, shape=2), rf.Field("p", domain)
    outlet = domain.face(x=1)
    problem = rf.Problem(
        v.diff(t) + rf.grad(p) == rf.laplacian(v),
        rf.div(v) == 0,
        rf.on(domain.initial, v == 0),
        rf.on(domain.boundary - outlet, v == (y * (1 - y), 0)),
        rf.on(outlet, rf.dn(v) == p * domain.normal),
    )
    solution = rf.solve(problem, tol=1e-2)
    assert solution[p](t=2, x=0.25, y=0.3) == pytest.approx(1.5, rel=1e-3)
    assert_allclose(solution[v](t=2, x=0.7, y=0.5), [0.25, 0], atol=1e-3)


def test_a_mode_that_grows_from_next_to_nothing():
    domain, t, x, u = rod(20, pi)

    def exact(t, x):
        return exp(-0.2 * t) * sin(2 * x) + 1e-9 * exp(t) * sin(x)

    given = rf.on(domain.boundary, u == 0), rf.on(domain.initial, u == exact(0, x))
    solved(u.diff(t) == 0.4 * u.diff(x, 2) + 1.4 * u, *given, formulas={"u": exact}, tol=1e-6)


@pytest.mark.parametrize("tol", [1e-3, 1e-6, 1e-8])
@pytest.mark.parametrize("middle", [4, 6])
def test_a_value_that_dips_and_grows_back(middle, tol):
    domain, t, u = lumped(2 * middle)
    items = u.diff(t) == (t - middle) * u, rf.on(domain.initial, u == 1)
    solved(*items, formulas={"u": lambda t: exp(t * t / 2 - middle * t)}, tol=tol)


@pytest.mark.parametrize(
    ("activation", "seed", "tol"), [(None, 1e-7, 1e-3), (None, 1e-11, 1e-6), ("sin", 1e-7, 1e-3)]
)
@pytest.mark.parametrize("case", [lumped, rod])
def test_a_drift_from_a_stable_state_into_an_unstable_one(case, activation, seed, tol):
    domain, t, *x, u = case(1)
    w, k = rf.Field("w", domain), -2 * np.log(seed)
    solved(
        w.diff(t) == 1 + sum(w.diff(own, 2) for own in x),
        u.diff(t) == 1 + k * w * (u - w) + sum(u.diff(own, 2) for own in x),
        rf.on(domain.initial, w == 0, u == seed),
        *(rf.on(domain.boundary, rf.dn(u) == 0, rf.dn(w) == 0) for _ in x),
        formulas={"u": lambda t, *_: t + seed * exp(k * t * t / 2)},
        tol=tol,
        activation=activation,
    )


@pytest.mark.parametrize("brevity", [3, 10, 20])
def test_a_brief_instability_that_another_unknown_opens(brevity):
    domain, t, u = lumped(10)
    w = rf.Field("w", domain)

    def exact(t):
        return t + 1e-7 * exp(5 * (np.arctan(brevity * (t - 5)) + np.arctan(5 * brevity)))

    rate = 5 * brevity / (1 + (brevity * (w - 5)) ** 2)
    equations = w.diff(t) == 1, u.diff(t) == 1 + rate * (u - w)
    solved(*equations, rf.on(domain.initial, w == 0, u == 1e-7), formulas={"u": exact}, tol=1e-3)


def test_a_brief_load_on_a_rod_at_zero():
    domain, t, x, u = rod()
    rates = pi * np.arange(1, 400)[:, None]

    def response(t, x):
        decays = exp(-(rates**2) * t.clip(0))
        return (t > 0) * (1 - x - (2 / rates * sin(rates * x) * decays).sum(axis=0))

    solved(
        u.diff(t) == u.diff(x, 2),
        rf.on(domain.initial, u == 0),
        rf.on(domain.boundary, u == (1 - x) * rf.where(t < 0.01, 1, 0)),
        formulas={"u": lambda t, x: response(t, x) - response(t - 0.01, x)},
        tol=1e-3,
    )


def test_a_ball_that_bounces_on_a_stiff_floor():
    domain, t, u = lumped(5)
    equation = u.diff(t, 2) == -10 + 1e5 * np.maximum(-u, 0)
    solution = rf.solve(rf.Problem(equation, rf.on(domain.initial, u == 1, u.diff(t) == 0)))
    speed, rate = np.sqrt(20), np.sqrt(1e5)
    period = 2 * speed / 10 + (pi + 2 * np.arctan(10 / (rate * speed))) / rate
    assert solution(t=5 * period + 0.3) == pytest.approx(1 - 5 * 0.3**2, abs=1e-6)


def test_errors_that_chaos_amplifies():
    def rates(_, state):
        a, b, c = state
        return 10 * (b - a), a * (28 - c) - b, a * b - 8 / 3 * c

    span = rf.Time(0, 12)
    (t,), fields = span.coords, [rf.Field(name, span) for name in "abc"]
    truth = solve_ivp(rates, (0, 12), [-8, 7, 27], "DOP853", None, True, rtol=1e-13, atol=1e-13)
    solved(
        *(own.diff(t) == rate for own, rate in zip(fields, rates(t, fields), strict=True)),
        rf.on(span.initial, *(own == v for own, v in zip(fields, truth.y[:, 0], strict=True))),
        formulas={name: lambda t, k=k: truth.sol(t)[k] for k, name in enumerate("abc")},
        tol=1e-3,
    )


def test_doses_on_a_schedule():
    domain, t, u = lumped(240)
    dosing = u.diff(t) == -u + rf.where(t % 24 < 0.25, 1, 0)
    solution = rf.solve(rf.Problem(dosing, rf.on(domain.initial, u == 0)))
    assert_allclose(solution(t=24 * np.arange(10) + 0.25), 1 - exp(-0.25), atol=1e-6)


KNOTS = np.sort(np.random.default_rng(0).uniform(0, 10, 40))


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (lambda t: rf.function(lambda t: np.interp(t, KNOTS, sin(7 * KNOTS)), t), KNOTS),
        (lambda t: rf.function(lambda t: KNOTS.searchsorted(t) + sin(t), t), KNOTS),
        (lambda t: rf.function(np.sin, t), []),
        (lambda t: rf.function(lambda t: np.float32(sin(t)), t), []),
        (lambda t: rf.function(lambda t: sin(t).round(3), t), []),
        (lambda t: abs(sin(3 * t)), np.arange(1, 10) * pi / 3),
        (lambda t: rf.where(t % 4 < 1e-6, 1, 0), [1e-6, 4, 4 + 1e-6, 8, 8 + 1e-6]),
        (lambda t: t % 3, [3, 6, 9]),
        (lambda t: rf.where(2 * t > 1, 1, 0), [0.5]),
    ],
)
def test_breaks_are_found(data, expected):
    found = breaks_of(list(data(*rf.Time(0, 10).coords).nodes), 0, 10)
    assert_allclose(found, np.array(expected, float), atol=1e-9, strict=True)


def test_a_longer_span_of_diffusion_costs_few_more_steps():
    counts = []
    for span in 1, 1000:
        domain, t, x, u = rod(span)
        given = rf.on(domain.initial, u == 0), rf.on(domain.boundary, u == 1 + x)
        counts.append(steps(rf.solve(rf.Problem(u.diff(t) == u.diff(x, 2), *given), tol=1e-4)))
    assert counts[1] <= 2 * counts[0]


def test_backward_diffusion_is_refused():
    domain, t, x, u = rod()
    given = rf.on(domain.initial, u == sin(pi * x)), rf.on(domain.boundary, u == 0)
    with pytest.raises(rf.ProblemError, match="ill-posed"):
        rf.solve(rf.Problem(u.diff(t) == -0.01 * u.diff(x, 2), *given))


def test_a_travelling_discontinuity_is_named():
    domain, t, x, u = rod()
    struck = rf.Problem(
        u.diff(t, 2) == u.diff(x, 2),
        rf.on(domain.initial, u == 0, u.diff(t) == 0),
        rf.on(domain.boundary, u == 1 - x),
    )
    with pytest.raises(rf.ConvergenceError, match="a discontinuity travels"):
        rf.solve(struck, tol=1e-4)


def test_ordinary_equations_that_hold_in_turn_from_coupled_values():
    span = rf.Time(0, 100)
    (t,), u, v = span.coords, rf.Field("u", span), rf.Field("v", span)

    def turning(rate):
        return u.diff(t) == rate * v * (u**2 + v**2), v.diff(t) == -rate * u * (u**2 + v**2)

    solved(
        rf.on(span.interior.where(t < 30), *turning(1)),
        rf.on(span.interior.where(t >= 30), *turning(2)),
        rf.on(span.initial, u + v == 1, u - v == 1),
        formulas={"u": lambda t: np.cos(np.maximum(t, 2 * t - 30))},
        tol=1e-6,
    )


def by_scipy(rates, span, first, **options):
    found = solve_ivp(rates, span, first, "LSODA", None, True, rtol=1e-11, atol=1e-13, **options)
    return found.sol


@pytest.mark.parametrize("tol", [1e-2, 1e-5])
def test_a_rectifier_conducts_between_the_nodes(tol):
    def rate(t, u):
        return 1e3 * np.maximum(10 * sin(100 * pi * t) - u, 0) - u

    domain, t, u = lumped(0.1)
    truth = by_scipy(rate, (0, 0.1), [0], max_step=5e-5)
    items = u.diff(t) == rate(t, u), rf.on(domain.initial, u == 0)
    solved(*items, formulas={"u": lambda t: truth(t)[0]}, tol=tol)


def test_dry_friction_takes_the_same_from_each_swing():
    def exact(t):
        swings = np.floor(t / pi)
        return (-1) ** swings * 0.02 + (0.98 - 0.04 * swings) * cos(t)

    domain, t, u = lumped(20)
    equation = u.diff(t, 2) == -u - 0.02 * np.sign(u.diff(t))
    solved(equation, rf.on(domain.initial, u == 1, u.diff(t) == 0), formulas={"u": exact}, tol=1e-5)


def test_a_switch_that_chatters_is_named():
    domain, t, u = lumped(3)
    thermostat = u.diff(t) == rf.where(u < 0.5, 1, 0) - u
    with pytest.raises(rf.ConvergenceError, match=r"back and forth without end at t = 0\.693"):
        rf.solve(rf.Problem(thermostat, rf.on(domain.initial, u == 0)), tol=1e-3)


def test_a_pendulum_in_cartesian_coordinates():
    span = rf.Time(0, 5)
    (t,), (x, y, pull) = span.coords, (rf.Field(name, span) for name in ("x", "y", "pull"))
    angle = by_scipy(lambda t, a: [a[1], -sin(a[0])], (0, 5), [pi / 2, 0])
    solved(
        x.diff(t, 2) == -pull * x,
        y.diff(t, 2) == -pull * y - 1,
        x**2 + y**2 == 1,
        rf.on(span.initial, x == 1, y == 0, x.diff(t) == 0, y.diff(t) == 0),
        formulas={"x": lambda t: sin(angle(t)[0]), "pull": lambda t: 3 * cos(angle(t)[0])},
        tol=1e-6,
    )


def test_an_eccentric_orbit():
    def exact(t):
        anomaly = t
        for _ in range(400):
            anomaly = t + 0.9 * sin(anomaly)
        return cos(anomaly) - 0.9

    span = rf.Time(0, 40)
    (t,), x, y = span.coords, rf.Field("x", span), rf.Field("y", span)
    solved(
        *(own.diff(t, 2) == -own / (x**2 + y**2) ** 1.5 for own in (x, y)),
        rf.on(span.initial, x == 0.1, y == 0, x.diff(t) == 0, y.diff(t) == 19**0.5),
        formulas={"x": exact},
        tol=1e-5,
    )


def test_a_swing_that_is_pumped_from_next_to_nothing():
    def force(t, u):
        return -(1 + 0.4 * cos(2 * t)) * (u - t / 150)

    domain, t, u = lumped(150)
    truth = by_scipy(lambda t, y: [y[1], force(t, y[0])], (0, 150), [1e-5, 1 / 150], max_step=0.2)
    first = rf.on(domain.initial, u == 1e-5, u.diff(t) == 1 / 150)
    solved(u.diff(t, 2) == force(t, u), first, formulas={"u": lambda t: truth(t)[0]}, tol=1e-2)


def test_growth_that_an_integral_feeds():
    def exact(t, x):
        return 1e-9 * exp(25 * t) + cos(pi * x) * exp(-0.1 * pi**2 * t)

    domain, t, x, u = rod()
    given = rf.on(domain.initial, u == exact(0, x)), rf.on(domain.boundary, rf.dn(u) == 0)
    equation = u.diff(t) == 0.1 * u.diff(x, 2) + 25 * rf.integral(u)
    solved(equation, *given, formulas={"u": exact}, tol=1e-4)


@pytest.mark.parametrize("tol", [1e-2, 1e-6])
def test_a_condition_too_many(tol):
    domain, t, x, u = rod(0.1)
    problem = rf.Problem(
        u.diff(t) == u.diff(x, 2),
        rf.on(domain.initial, u == 0),
        rf.on(domain.boundary, rf.dn(u) == 0),
        rf.on(domain.face(x=0), u == 1),
    )
    with pytest.raises(rf.ProblemError, match="contradict"):
        rf.solve(problem, tol=tol)


@pytest.mark.parametrize("tol", [5e-2, 2e-2])
@pytest.mark.parametrize("diffusivity", [1e-5, 1e-6])
def test_a_front_that_upwinding_smears(diffusivity, tol):
    def exact(t, x):
        ahead, behind = ((x + own) / np.sqrt(4 * diffusivity * t) for own in (-t, t))
        return (erfc(ahead) + exp(-(ahead**2)) * erfcx(behind)) / 2

    domain, t, x, u = rod(0.7)
    solved(
        u.diff(t) + u.diff(x) == diffusivity * u.diff(x, 2),
        rf.on(domain.initial, u == 0),
        rf.on(domain.face(x=0), u == 1),
        rf.on(domain.face(x=1), u.diff(x) == 0),
        formulas={"u": exact},
        tol=tol,
    )


def test_a_flux_that_is_infinite_at_first():
    domain, t, x, u = rod(0.01)
    solved(
        u.diff(t) == u.diff(x, 2),
        rf.on(domain.initial | domain.face(x=1), u == 0),
        rf.on(domain.face(x=0), rf.dn(u) == 1 / np.sqrt(pi * t)),
        formulas={"u": lambda t, x: erfc(x / np.sqrt(4 * t))},
        tol=1e-3,
    )


def test_a_value_that_is_switched_late_in_a_long_span():
    domain, t, x, u = rod(100)
    problem = rf.Problem(
        u.diff(t) == u.diff(x, 2),
        rf.on(domain.initial, u == 0),
        rf.on(domain.boundary, u == rf.where(t > 50, 1, 0)),
    )
    middle = rf.solve(problem)(t=50.2, x=0.5)
    assert middle == pytest.approx(1 - 4 / pi * exp(-0.2 * pi**2), abs=1e-5)


def test_a_soil_consolidates():
    def pressure(t, x):
        k = pi * (np.arange(2000)[:, None] + 0.5)
        return (2 / k * exp(-k * k * t) * sin(k * x)).sum(axis=0)

    domain, t, x, u = rod(0.5)
    p = rf.Field("p", domain)
    solved(
        (u.diff(x) - p).diff(x) == 0,
        u.diff(x, t) == p.diff(x, 2),
        rf.on(domain.face(x=0), u.diff(x) - p == -1, p == 0),
        rf.on(domain.face(x=1), u == 0, p.diff(x) == 0),
        rf.on(domain.initial, u == 0),
        formulas={"p": pressure},
        tol=1e-4,
    )


@pytest.mark.parametrize("activation", [None, "sin"])
def test_a_mass_at_the_end_of_a_quenched_rod(activation):
    k = np.array(
        [[brentq(lambda k: k * sin(k) - cos(k), j * pi, (j + 0.5) * pi)] for j in range(300)]
    )
    amplitudes = ((1 - cos(k)) / k + sin(k)) / (0.5 - sin(2 * k) / 4 / k + sin(k) ** 2)
    domain, t, x, u = rod()
    solved(
        u.diff(t) == u.diff(x, 2),
        rf.on(domain.initial, u == 1),
        rf.on(domain.face(x=0), u == 0),
        rf.on(domain.face(x=1), u.diff(t) + u.diff(x) == 0),
        formulas={"u": lambda t, x: (amplitudes * exp(-k * k * t) * sin(k * x)).sum(axis=0)},
        tol=1e-3,
        activation=activation,
    )


@pytest.mark.parametrize(("middle", "sharpness"), [(5.537, 36), (7.92, 129), (5.5, np.inf)])
def test_a_brief_window_of_growth_that_another_field_opens(middle, sharpness):
    domain = rf.Time(0, 10) * rf.Interval(0, 1)
    (t, x), seed, clock = domain.coords, rf.Field("seed", domain), rf.Field("clock", domain)
    if sharpness < np.inf:
        window = 14 * sharpness / np.sqrt(np.pi) * np.exp(-(((clock - middle) * sharpness) ** 2))
    else:
        window = rf.where(abs(clock - middle) < 0.3, 14 / 0.6, 0)
    problem = rf.Problem(
        clock.diff(t) == 0.01 * clock.diff(x, 2) + 1,
        seed.diff(t) == 0.001 * seed.diff(x, 2) + window * (seed - rf.integral(seed)) + np.cos(t),
        rf.on(domain.boundary, rf.dn(seed) == 0, rf.dn(clock) == 0),
        rf.on(domain.initial, clock == 0, seed == 1e-7 * np.cos(np.pi * x)),
    )
    grown = np.sin(10) + 1e-7 * np.exp(14 - 0.01 * np.pi**2)
    assert rf.solve(problem, tol=3e-3)[seed](t=10, x=0) == pytest.approx(grown, abs=2e-3)


@pytest.mark.parametrize(("width", "seed"), [(0.2, 1e-11), (0.06, 1e-10)])
def test_a_seed_that_grows_only_in_a_hot_spot(width, seed):
    domain, t, x, u = rod(10)

    def rate(x):
        return 4 * exp(-(((x - 0.5) / width) ** 2)) - 2

    problem = rf.Problem(
        u.diff(t) == 1e-4 * u.diff(x, 2) + rate(x) * (u - t) + 1,
        rf.on(domain.boundary, rf.dn(u) == 0),
        rf.on(domain.initial, u == seed),
    )
    count = 2001
    coupling, places = 1e-4 * count**2, (np.arange(count) + 0.5) / count
    diagonal = rate(places) - coupling * np.r_[1, np.full(count - 2, 2), 1]
    values, modes = eigh_tridiagonal(diagonal, np.full(count - 1, coupling))
    grown = seed * modes[count // 2] @ (exp(10 * values) * modes.sum(axis=0))
    assert rf.solve(problem)(t=10, x=0.5) - 10 == pytest.approx(grown, rel=1e-2)


@pytest.mark.parametrize("is_strict", [True, False])
def test_the_instant_of_a_switch_has_the_side_that_was_written(is_strict):
    span, t, charge = lumped(2)
    current, supply = rf.Field("current", span), rf.where(t > 1 if is_strict else t >= 1, 5, 0)
    circuit = charge.diff(t) == current, current == supply - charge
    solution = rf.solve(rf.Problem(circuit, rf.on(span.initial, charge == 0)))
    assert solution[current](t=1) == pytest.approx(0 if is_strict else 5, abs=1e-5)


def test_a_periodic_source_that_is_no_polynomial():
    domain, t, x, u = rod(1, 2 * pi)
    equation = u.diff(t) == 0.1 * u.diff(x, 2) - exp(u)
    solution = rf.solve(rf.Problem(equation, rf.periodic(x), rf.on(domain.initial, u == 0)))
    assert solution(t=1, x=1) == pytest.approx(-np.log(2), rel=1e-6)
