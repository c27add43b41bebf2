"""Initial-value problems by least squares: those with no weak form, and named activations."""

import contextlib
import pickle

import numpy as np
import pytest
from benchmarks.problems import ROWS, relative_error
from numpy import cos, cosh, exp, pi, sin
from scipy.integrate import solve_ivp
from scipy.optimize import brentq
from scipy.special import erf, j0, jn_zeros

import rfsolve as rf


def rod(duration, start=0, stop=1, **options):
    domain = rf.Time(0, duration) * rf.Interval(start, stop)
    return domain, *domain.coords, rf.Field("u", domain, **options)


def check(problem, exact, tol, **options):
    """Solve, and compare each named field, or else the only one, with its formula."""
    solution = rf.solve(problem, tol=tol, max_time=60, **options)
    assert solution.stats.formulation == "least squares"
    assert solution.functions.stretches
    points = problem.domain.sample(4000, seed=1)
    for name, formula in (exact if isinstance(exact, dict) else {"u": exact}).items():
        assert relative_error(solution[name](points), formula(*points.T)) <= tol
    return solution


def beam(duration, load, deflection=lambda x: 0):
    """Simply supported."""
    domain, t, x, u = rod(duration)
    return rf.Problem(
        u.diff(t, 2) + u.diff(x, 4) == load(t),
        rf.on(domain.boundary, u == 0, u.diff(x, 2) == 0),
        rf.on(domain.initial, u == deflection(x), u.diff(t) == 0),
    )


def pulse():
    def exact(t, x):
        return exp(-100 * (x - t - 0.4) ** 2)

    domain, t, x, u = rod(1, 0, 2)
    inflow = rf.on(domain.face(x=0) | domain.initial, u == exact(t, x))
    return rf.Problem(u.diff(t) + u.diff(x) == 0, inflow), exact


@pytest.mark.parametrize("name", ["A3", "A4", "A5", "A10", "B1"])
def test_standard_problems_with_tanh(name):
    case, tol = ROWS[name].build(), ROWS[name].tol
    assert case.error(case.solve(tol=tol, activation="tanh")) <= tol


def test_a_cantilever_released_from_a_static_deflection():
    def exact(t, x):
        total = 0
        for n in np.arange(40) + 0.5:
            k = brentq(lambda k: cos(k) + 1 / cosh(k), n * pi - 0.6, n * pi + 0.6)
            small = exp(-k)
            ratio, rising = np.array(
                [1 + small**2 + 2 * small * cos(k), sin(k) - cos(k) - small]
            ) / (1 - small**2 + 2 * small * sin(k))
            at = k * np.append(x, 1.0)
            mode = rising * exp(at - k) + (1 + ratio) / 2 * exp(-at) - cos(at) + ratio * sin(at)
            total += mode[-1] * mode[:-1] * cos(k**2 * t) / k**4
        return total

    domain, t, x, u = rod(2)
    problem = rf.Problem(
        u.diff(t, 2) + u.diff(x, 4) == 0,
        rf.on(domain.face(x=0), u == 0, u.diff(x) == 0),
        rf.on(domain.face(x=1), u.diff(x, 2) == 0, u.diff(x, 3) == 0),
        rf.on(domain.initial, u == x**2 * (3 - x) / 6, u.diff(t) == 0),
    )
    check(problem, exact, 1e-4)


def test_a_beam_under_a_switched_load():
    def exact(t, x):
        k = pi * np.arange(1, 80, 2)[:, None]
        on, off = ((t > at) * (1 - cos(k**2 * (t - at))) for at in (0.2, 0.9))
        return (4 / k**5 * sin(k * x) * (on - off)).sum(axis=0)

    check(beam(1.5, lambda t: rf.where((t > 0.2) & (t < 0.9), 1, 0)), exact, 1e-4)


def test_a_beam_keeps_its_phase_and_its_factors():
    problem = beam(20, lambda t: 0, lambda x: sin(pi * x))
    solution = check(problem, lambda t, x: sin(pi * x) * cos(pi**2 * t), 1e-8)
    assert solution.stats.steps < solution.stats.cells / 5


def test_a_vibrating_plate():
    def exact(t, x, y):
        modes = sin(pi * x) * cos(2 * pi**2 * t) + 0.3 * sin(2 * pi * x) * cos(5 * pi**2 * t)
        return modes * sin(pi * y)

    domain = rf.Time(0, 0.5) * rf.Box((0, 0), (1, 1))
    (t, x, y), u = domain.coords, rf.Field("u", domain)
    problem = rf.Problem(
        u.diff(t, 2) + rf.laplacian(rf.laplacian(u)) == 0,
        rf.on(domain.boundary, u == 0, rf.laplacian(u) == 0),
        rf.on(domain.initial, u == exact(0, x, y), u.diff(t) == 0),
    )
    check(problem, exact, 1e-5)


def test_a_drum():
    def profile(squared_radius):
        term = total = 1.0
        for m in range(1, 20):
            total = total + (term := -term * k**2 * squared_radius / (2 * m) ** 2)
        return total

    domain, k = rf.Time(0, 2) * rf.Ball((0, 0), 1), jn_zeros(0, 2)[1]
    (t, x, y), u = domain.coords, rf.Field("u", domain)
    problem = rf.Problem(
        u.diff(t, 2) == rf.laplacian(u),
        rf.on(domain.boundary, u == 0),
        rf.on(domain.initial, u == profile(x**2 + y**2), u.diff(t) == 0),
    )
    check(problem, lambda t, x, y: j0(k * np.hypot(x, y)) * cos(k * t), 1e-5, activation="tanh")


def test_the_kinks_of_a_plucked_string_meet_no_wide_cell():
    def shape(x):
        return np.minimum(x / 0.3, (1 - x) / 0.7)

    def odd(z):
        return np.where(z % 2 < 1, shape(z % 2), -shape(2 - z % 2))

    domain, t, x, u = rod(0.3)
    problem = rf.Problem(
        u.diff(t, 2) == u.diff(x, 2),
        rf.on(domain.boundary, u == 0),
        rf.on(domain.initial, u == shape(x), u.diff(t) == 0),
    )
    solution = check(problem, lambda t, x: (odd(x - t) + odd(x + t)) / 2, 1e-3, activation="tanh")
    for stretch in solution.functions.stretches:
        widths = [(b.window.upper - b.window.lower)[0] for b in stretch.layout.bases]
        assert np.abs(np.diff(np.log(widths))).max(initial=0) < np.log(3)


def test_a_soliton_between_walls():
    def exact(t, x):
        return 2 / cosh(x - 4 * t + 2) ** 2

    domain, t, x, u = rod(2, -10, 15)
    problem = rf.Problem(
        u.diff(t) + 6 * u * u.diff(x) + u.diff(x, 3) == 0,
        rf.on(domain.boundary | domain.initial, u == exact(t, x)),
        rf.on(domain.face(x=15), u.diff(x) == exact(t, x).diff(x)),
    )
    check(problem, exact, 1e-6)


def test_kuramoto_sivashinsky_between_walls():
    def initial(x):
        return sin(pi * x / 15) + 0.5 * sin(pi * x / 10)

    domain, t, x, u = rod(15, 0, 30)
    problem = rf.Problem(
        u.diff(t) + u * u.diff(x) + u.diff(x, 2) + u.diff(x, 4) == 0,
        rf.on(domain.boundary, u == 0, u.diff(x, 2) == 0),
        rf.on(domain.initial, u == initial(x)),
    )
    k, nodes = pi / 30 * np.arange(1, 49), 30 * (np.arange(96) + 0.5) / 96
    sines, slopes = sin(np.outer(nodes, k)), k * cos(np.outer(nodes, k))

    def rates(_, a):
        return (k**2 - k**4) * a - (sines @ a * (slopes @ a)) @ sines / 48

    first = initial(nodes) @ sines / 48
    series = solve_ivp(rates, (0, 15), first, "LSODA", dense_output=True, rtol=1e-10, atol=1e-11)
    check(problem, lambda t, x: (series.sol(t) * sin(np.outer(k, x))).sum(axis=0), 1e-5)


def test_advection_on_every_backend(backend):
    check(*pulse(), 1e-4, backend=backend)


def test_cells_follow_a_pulse():
    def exact(t, x):
        return t * exp(-(((x - 0.2 - 0.6 * t) / 0.02) ** 2))

    domain, t, x, u = rod(1)
    error = u - exact(t, x)
    problem = rf.Problem(
        error.diff(t) == 0.01 * error.diff(x, 2), rf.on(domain.boundary | domain.initial, u == 0)
    )
    last = check(problem, exact, 1e-5, activation="tanh").functions.stretches[-1]
    behind = [basis for basis in last.layout.bases if basis.window.upper[0] <= 0.6]
    assert len(behind) <= 5


@pytest.mark.parametrize("is_region", [False, True])
def test_a_boundary_value_that_is_switched_on(is_region):
    def exact(t, x):
        k = pi * np.arange(1, 600)[:, None]
        decayed = 2 / k * sin(k * x) * exp(-(k**2) * np.maximum(t - 0.2, 0))
        return (t > 0.2) * (1 - x - decayed.sum(axis=0))

    domain, t, x, u = rod(0.5)
    left = domain.face(x=0)
    switch = [rf.on(left, u == rf.where(t > 0.2, 1, 0))]
    if is_region:
        switch = [rf.on(left.where(t > 0.2), u == 1), rf.on(left.where(t <= 0.2), rf.dn(u) == 0)]
    rest = rf.on(domain.face(x=1) | domain.initial, u == 0)
    check(rf.Problem(u.diff(t) == u.diff(x, 2), switch, rest), exact, 1e-4, activation="tanh")


def test_two_materials_in_contact():
    def exact(t, x):
        return np.where(x > 0, 6 + erf(0.75 * x / t**0.5), 6 + 6 * erf(0.5 * x / t**0.5)) / 7

    domain, t, x, u = rod(0.002, -1, 1)
    problem = rf.Problem(
        rf.where(x > 0, 9, 1) * u.diff(t) == (rf.where(x > 0, 4, 1) * u.diff(x)).diff(x),
        rf.on(domain.boundary, rf.dn(u) == 0),
        rf.on(domain.initial, u == rf.where(x > 0, 1, 0)),
    )
    check(problem, exact, 1e-4, activation="tanh")


def test_a_beam_of_two_materials():
    def shape(x, where):
        return where(x > 0.5, (x - 0.5) ** 2 / 100 + x - 0.25, x**2)

    domain, t, x, u = rod(1)
    moment, first = rf.where(x > 0.5, 100, 1) * u.diff(x, 2), shape(x, rf.where)
    problem = rf.Problem(
        u.diff(t, 2) + moment.diff(x, 2) == -16 * cos(4 * t) * first,
        rf.on(domain.face(x=0), u == 0, u.diff(x) == 0),
        rf.on(domain.face(x=1), moment == 2 * cos(4 * t), u.diff(x, 3) == 0),
        rf.on(domain.initial, u == first, u.diff(t) == 0),
    )
    check(problem, lambda t, x: cos(4 * t) * shape(x, np.where), 1e-5)


def test_an_equation_that_holds_in_part_of_space_for_part_of_the_time():
    def exact(t, x):
        k = pi * np.arange(1, 300)[:, None]
        heated = 10 * (1 - cos(0.3 * k)) / k**3 * (1 - exp(-(k**2) * np.maximum(t - 0.1, 0)))
        return exp(-(pi**2) * t) * sin(pi * x) + (heated * sin(k * x)).sum(axis=0)

    domain, t, x, u = rod(0.4)
    is_on, heating = (t > 0.1) & (x < 0.3), u.diff(t) - u.diff(x, 2)
    problem = rf.Problem(
        rf.on(domain.interior.where(is_on), heating == 5),
        rf.on(domain.interior.where(~is_on), heating == 0),
        rf.on(domain.boundary, u == 0),
        rf.on(domain.initial, u == sin(pi * x)),
    )
    check(problem, exact, 1e-5, activation="tanh")


@pytest.mark.parametrize("is_source", [False, True])
def test_a_needle_in_opaque_data_is_found(is_source):
    def exact(t, x):
        k = pi * np.arange(1, 1500)[:, None]
        amplitudes = 2e-3 * pi**0.5 * exp(-((1e-3 * k) ** 2) / 4) * sin(0.37 * k)
        histories = (1 - exp(-(k**2) * t)) / k**2 if is_source else exp(-(k**2) * t)
        return (amplitudes * histories * sin(k * x)).sum(axis=0)

    domain, t, x, u = rod(0.1)
    needle = rf.function(lambda x: exp(-(((x - 0.37) / 1e-3) ** 2)), x)
    problem = rf.Problem(
        u.diff(t) == u.diff(x, 2) + needle * int(is_source),
        rf.on(domain.boundary, u == 0),
        rf.on(domain.initial, u == needle * int(not is_source)),
    )
    check(problem, exact, 1e-4, activation="tanh")


@pytest.mark.parametrize(
    "operator",
    [
        lambda u, domain, t, x: (u**3 + t * u).diff(t) - ((1 + u**2) * u.diff(x)).diff(x),
        lambda u, domain, t, x: u.diff(t) + u * u.diff(x) - u.diff(x, 2).diff(t),
        lambda u, domain, t, x: u.diff(t) - u.diff(x, 2) + u * rf.integral(u**2, domain),
    ],
    ids=["a nonlinear store", "a rate of a curvature", "an integral"],
)
def test_kinds_of_term(operator):
    def exact(t, x):
        return 1 + 0.5 * sin(3 * x + 2 * t)

    domain, t, x, u = rod(1)
    given = rf.on(domain.boundary | domain.initial, u == exact(t, x))
    problem = rf.Problem(operator(u, domain, t, x) == operator(exact(t, x), domain, t, x), given)
    check(problem, exact, 1e-7, activation="tanh")


def test_a_third_derivative_in_time_on_a_ring():
    def exact(t, x):
        return cos(2 * pi * x - 3 * t)

    domain, t, x, u = rod(2)
    error = u - exact(t, x)
    problem = rf.Problem(
        0.1 * error.diff(t, 3) + error.diff(t, 2) == (error + 0.2 * error.diff(t)).diff(x, 2),
        rf.periodic(x),
        rf.on(domain.initial, error == 0, error.diff(t) == 0, error.diff(t, 2) == 0),
    )
    check(problem, exact, 1e-7, activation="tanh")


def test_a_field_coupled_to_an_ordinary_equation():
    domain = (span := rf.Time(0, 2)) * rf.Interval(0, 1)
    (t, x), u, bath = domain.coords, rf.Field("u", domain), rf.Field("bath", span)
    problem = rf.Problem(
        u.diff(t) == u.diff(x, 2),
        bath.diff(t) == -rf.integral(u) / np.tan(1),
        rf.on(domain.face(x=0), u.diff(x) == 0),
        rf.on(domain.face(x=1), u == bath),
        rf.on(domain.initial, u == cos(x), bath == cos(1)),
    )
    solution = check(problem, lambda t, x: exp(-t) * cos(x), 1e-8, activation="tanh")
    np.testing.assert_allclose(
        solution[bath]([[0.5, 0.0], [2.0, 0.0]]), cos(1) * exp([-0.5, -2.0]), rtol=1e-7
    )


def test_a_system_of_first_order_in_any_units():
    domain, t, x, u = rod(2)
    v = rf.Field("v", domain)
    problem = rf.Problem(
        u.diff(t) + 1e4 * v.diff(x) == 0,
        v.diff(t) + 4e-4 * u.diff(x) == 0,
        rf.on(domain.boundary, u == 0),
        rf.on(domain.initial, u == 1e4 * sin(2 * pi * x), v == 0),
    )
    exact = {
        "u": lambda t, x: 1e4 * sin(2 * pi * x) * cos(4 * pi * t),
        "v": lambda t, x: -2 * cos(2 * pi * x) * sin(4 * pi * t),
    }
    check(problem, exact, 1e-7)


def vortex(is_pinned):
    def velocity(t, x, y):
        return [sin(x) * cos(y) * exp(-0.2 * t), -cos(x) * sin(y) * exp(-0.2 * t)]

    def pressure(t, x, y):
        return (cos(2 * x) + cos(2 * y)) / 4 * exp(-0.4 * t)

    domain = rf.Time(0, 1) * rf.Box((0, 0), (2, 2))
    t, u, p = domain.coords[0], rf.Field("u", domain, shape=2), rf.Field("p", domain)
    problem = rf.Problem(
        u.diff(t) + rf.grad(u) @ u + rf.grad(p) == 0.1 * rf.laplacian(u),
        rf.div(u) == 0,
        rf.on(domain.boundary | domain.initial, u == velocity(*domain.coords)),
        [rf.on(domain.at((1, 1)), p == pressure(*domain.coords))] * is_pinned,
    )
    return problem, {"u": lambda *at: np.column_stack(velocity(*at)), "p": pressure}


def test_an_incompressible_flow():
    check(*vortex(True), 1e-5, activation="tanh")


def test_a_pressure_that_is_not_pinned_is_named():
    with pytest.raises(rf.ProblemError, match="any constant can be added to p"):
        rf.solve(vortex(False)[0], activation="tanh")


def test_a_missing_condition_is_named():
    domain, t, x, u = rod(1)
    problem = rf.Problem(
        u.diff(t, 2) + u.diff(x, 4) == 0,
        rf.on(domain.boundary, u == 0),
        rf.on(domain.face(x=0), u.diff(x) == 0),
        rf.on(domain.initial, u == x**2 * (1 - x), u.diff(t) == 0),
    )
    with pytest.raises(rf.ProblemError, match=r"not unique.* near x = 1,"):
        rf.solve(problem, max_time=5)


def test_a_condition_at_an_outflow_is_no_answer():
    domain, t, x, u = rod(1)
    conditions = rf.on(domain.boundary, u == 0), rf.on(domain.initial, u == sin(pi * x) ** 4)
    with pytest.raises(rf.ConvergenceError, match=r"near x = 1 .* the equations take 0"):
        rf.solve(rf.Problem(u.diff(t) + u.diff(x) == 0, *conditions), max_time=30)


def test_a_wrong_sign_is_named():
    domain, t, x, u = rod(1)
    conditions = rf.on(domain.boundary, u == 0, u.diff(x) == 0), rf.on(domain.initial, u == 0 * x)
    with pytest.raises(rf.ProblemError, match="ill-posed"):
        rf.solve(rf.Problem(u.diff(t) == u.diff(x, 4) + 1, *conditions))


def test_growth_from_a_tiny_value_is_followed():
    def exact(t, x):
        return 1e-12 * exp((130 - pi**4) * t) * sin(pi * x)

    domain, t, x, u = rod(1)
    problem = rf.Problem(
        u.diff(t) + u.diff(x, 4) == 130 * u,
        rf.on(domain.boundary, u == 0, u.diff(x, 2) == 0),
        rf.on(domain.initial, u == exact(0, x)),
    )
    check(problem, exact, 1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_round_off_that_growth_amplifies_is_counted(seed):
    def exact(t, x):
        return exp(-0.2 * t) * sin(2 * x) + exp(t - 16) * sin(x) / 2

    domain, t, x, u = rod(16, 0, pi)
    given = rf.on(domain.boundary, u == 0), rf.on(domain.initial, u == exact(0, x))
    problem = rf.Problem(u.diff(t) == 0.4 * u.diff(x, 2) + 1.4 * u, *given)
    with contextlib.suppress(rf.ConvergenceError):
        check(problem, exact, 1e-6, activation="tanh", seed=seed)


def test_the_same_seed_gives_the_same_answer():
    problem, _ = pulse()
    points = problem.domain.sample(50)
    first, second = (rf.solve(problem, activation="tanh")(points) for _ in range(2))
    np.testing.assert_array_equal(first, second)


def test_an_initial_rate_that_depends_on_the_initial_value():
    domain, t, x, u = rod(1, -1, 2)
    problem = rf.Problem(
        u.diff(t, 2) == u.diff(x, 2),
        rf.on(domain.boundary, u == 0),
        rf.on(domain.initial, u.diff(t) == -u.diff(x), u == exp(-30 * x**2)),
    )
    check(problem, lambda t, x: exp(-30 * (x - t) ** 2), 1e-6, activation="tanh")


@pytest.mark.parametrize("activation", ["sin", "tanh"])
def test_a_solution_is_saved_differentiated_and_lent(activation, tmp_path):
    problem, exact = pulse()
    solution = check(problem, exact, 1e-7, activation=activation)
    solution.save(tmp_path / "pulse")
    (t, x), points = problem.domain.coords, problem.domain.sample(200, seed=2)
    for copy in rf.load(tmp_path / "pulse"), pickle.loads(pickle.dumps(solution)):
        np.testing.assert_allclose(copy(points), solution(points), atol=1e-11)
    slope = -200 * (points[:, 1] - points[:, 0] - 0.4) * exact(*points.T)
    np.testing.assert_allclose(solution["u"].diff(x)(points), slope, atol=1e-4)
    np.testing.assert_allclose(solution["u"].diff(t)(points), -slope, atol=1e-4)
    alone, lent = (
        check(problem, exact, 1e-3, activation=activation, guess=own) for own in (None, solution)
    )
    assert lent.stats.steps < alone.stats.steps
