"""`solve` meets its tolerance, measured against independent references."""

import numpy as np
import pytest
from benchmarks.problems import ROWS, Case, dirichlet, manufactured, oscillator, square, value
from benchmarks.random_problems import attempt
from numpy import cos, exp, pi, sin
from scipy.integrate import solve_bvp, solve_ivp

import rfsolve as rf
from rfsolve.backend import NUMPY

SMOOTH = [name for name in ROWS if name.startswith("A")]


def check(case, tol, **options):
    solution = rf.solve(case.problem, tol=tol, max_time=60, **options)
    assert solution.error_estimate <= tol
    assert case.error(solution) <= tol
    return solution


@pytest.mark.parametrize("name", [*SMOOTH, "B1", "B8", "B9", "B13"])
def test_standard_problems(name):
    check(ROWS[name].build(), ROWS[name].tol)


@pytest.mark.parametrize("name", ["B4", "B5", "B6", "B7", "B11"])
def test_hard_problems_at_a_loose_tolerance(name):
    check(ROWS[name].build(), 1e-4)


@pytest.mark.parametrize(("name", "tol"), [("B2", 1e-4), ("B3", 1e-7)])
def test_a_named_activation_marches_periodic_problems_on_cells(name, tol):
    check(ROWS[name].build(), tol, activation="sin")


@pytest.mark.parametrize("name", ["A1", "A2", "A4", "A6", "A11u"])
@pytest.mark.parametrize("activation", ["tanh", "sigmoid", "arctan"])
def test_activations(name, activation):
    check(ROWS[name].build(), 1e-8, activation=activation)


@pytest.mark.parametrize("name", ["A11", "A11u"])
@pytest.mark.parametrize("seed", range(5))
def test_few_tanh_features_suffice_for_any_seed(name, seed):
    check(ROWS[name].build(), 1e-8, activation="tanh", seed=seed)


@pytest.mark.parametrize("seed", [1, 2, 3, 4, 8, 9, 11, 12, 15, 17, 20, 22])
def test_random_problems(seed):
    assert attempt(seed).error <= 1


@pytest.mark.parametrize(("name", "activation"), [("A2", "tanh"), ("A5", None), ("B13", None)])
def test_backends(name, activation, backend):
    check(ROWS[name].build(), 1e-7, backend=backend, activation=activation)


def test_marching_on_backends(backend):
    assert check(oscillator(60), 1e-8, backend=backend).stats.cells > 1


def test_the_seed_alone_decides_the_answer():
    case, state = ROWS["A2"].build(), np.random.get_state()  # noqa: NPY002
    points = case.problem.domain.sample(10)
    first, again, other = (
        rf.solve(case.problem, activation="sin", seed=seed)(points) for seed in (3, 3, 4)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert np.array_equal(state[1], np.random.get_state()[1])  # noqa: NPY002


def test_a_guess_selects_the_branch():
    upper = rf.solve(ROWS["A11u"].build().problem, tol=1e-3)
    solution = rf.solve(ROWS["A11"].build().problem, tol=1e-9, guess=upper)
    assert ROWS["A11u"].build().error(solution) <= 1e-9


def test_a_pinned_point_fixes_the_constant():
    domain = square()
    conditions = (domain.boundary, rf.dn), (domain.at((0.3, -1)), value)
    check(manufactured(domain, rf.laplacian, lambda x, y: cos(x + 2 * y), *conditions), 1e-9)


def test_near_a_resonance():
    shift = pi**2 / 2 * (1 + 1e-5)
    case = manufactured(
        square(), lambda u: rf.laplacian(u) + shift * u, lambda x, y: 1 / (3 + x + y)
    )
    check(case, 1e-6)


def test_a_crack():
    domain = rf.Box((-1, 0), (1, 1))
    (x, y), u = domain.coords, rf.Field("u", domain)

    def exact(x, y):
        return (x**2 + y**2) ** 0.25 * sin(np.arctan2(y, x) / 2)

    free = domain.face(y=0).where(x < 0)
    conditions = rf.on(free, rf.dn(u) == 0), rf.on(domain.boundary - free, u == exact(x, y))
    check(Case(rf.Problem(rf.laplacian(u) == 0, conditions), exact), 1e-4)


def test_a_slanted_slot():
    def exact(x, y):
        return np.arctan2(0.6 * x - 0.8 * y, -0.8 * x - 0.6 * y)

    slot = rf.Polygon([(0.0006, -0.0008), (1.6006, 1.1992), (1.5994, 1.2008), (-0.0006, 0.0008)])
    check(manufactured(rf.Ball((0, 0), 1) - rf.Ball((0, 0), 0.5) - slot, rf.laplacian, exact), 1e-6)


@pytest.mark.parametrize("opaque", [False, True])
def test_a_narrow_source_is_found(opaque):
    from scipy.special import erf

    width = 3e-4 if opaque else 1e-6
    domain = rf.Interval(0, 1)
    (x,), u = domain.coords, rf.Field("u", domain)

    def bump(x):
        return exp(-(((x - 0.3141) / width) ** 2)) / (width * pi**0.5)

    def exact(x):
        return sin(x) + ((x - 0.3141) * erf((x - 0.3141) / width) + width**2 * bump(x)) / 2

    source = (rf.function(bump, x) if opaque else bump(x)) - sin(x)
    check(
        Case(rf.Problem(u.diff(x, 2) == source, rf.on(domain.boundary, u == exact(x))), exact), 1e-6
    )


def test_a_short_pulse_and_measured_data():
    domain = rf.Time(0, 10)
    (t,), y = domain.coords, rf.Field("y", domain)
    times, rates = [0, 1.3, 4.1, 10], [0, 2, -1, 0]
    table = rf.function(lambda t: np.interp(t, times, rates), t, breaks=times)
    pulse = rf.where((t > 7) & (t < 7.00001), 1e5, 0)
    solution = rf.solve(
        rf.Problem(y.diff(t) == table + pulse, rf.on(domain.initial, y == 0)), tol=1e-9
    )
    assert solution(t=10) == pytest.approx(np.trapezoid(rates, times) + 1, abs=1e-8)


def test_a_stiff_system():
    domain = rf.Time(0, 2)
    (t,), y = domain.coords, rf.Field("y", domain)
    equation = 1e-3 * y.diff(t, 2) == (1 - y**2) * y.diff(t) - y
    problem = rf.Problem(equation, rf.on(domain.initial, y == 2, y.diff(t) == 0))
    reference = solve_ivp(
        lambda t, z: [z[1], 1e3 * ((1 - z[0] ** 2) * z[1] - z[0])],
        (0, 2), [2, 0], "DOP853", rtol=1e-12, atol=1e-12, dense_output=True,
    )  # fmt: skip
    check(Case(problem, lambda t: reference.sol(t)[0]), 1e-6)


def test_chaos_amplifies_the_error_estimate():
    domain = rf.Time(0, 14)
    (t,), v = domain.coords, rf.Field("v", domain, shape=3)

    def lorenz(t, v):
        return 10 * (v[1] - v[0]), v[0] * (28 - v[2]) - v[1], v[0] * v[1] - 8 / 3 * v[2]

    problem = rf.Problem(v.diff(t) == lorenz(t, v), rf.on(domain.initial, v == (-8, 7, 27)))
    times = np.linspace(0, 14, 2000)
    expected = solve_ivp(lorenz, (0, 14), [-8, 7, 27], "DOP853", times, rtol=3e-14, atol=1e-14).y.T
    error = rf.solve(problem, tol=1e-4)(times) - expected
    assert np.linalg.norm(error) <= 1e-4 * np.linalg.norm(expected - expected.mean(axis=0))


def test_fields_in_different_units():
    domain = square(0, 1e-3)
    (x, y), v, p = domain.coords, rf.Field("v", domain, shape=2), rf.Field("p", domain)
    stream = 1e-9 * sin(2e3 * x) * exp(1e3 * y)
    velocity, pressure = rf.vector(stream.diff(y), -stream.diff(x)), 1e5 + 1e7 * cos(1e3 * (x - y))
    problem = rf.Problem(
        1e10 * rf.laplacian(v - velocity) == rf.grad(p - pressure),
        rf.div(v) == 0,
        rf.on(domain.boundary, v == velocity),
        rf.on(domain.at((0, 0)), p == pressure),
    )
    solution, points = rf.solve(problem, tol=1e-8), domain.sample(1000)
    for field, exact in ((v, velocity), (p, pressure)):
        assert (
            solution[field - exact](points).std()
            <= 1e-8 * solution[exact](points).std(axis=0).max()
        )


def test_a_complex_field():
    domain = rf.Time(0, 1) * rf.Interval(0, 2 * pi)
    (t, x), h = domain.coords, rf.Field("h", domain, dtype=complex)
    equation = 1j * h.diff(t) + h.diff(x, 2) / 2 + abs(h) ** 2 * h == 0
    problem = rf.Problem(equation, rf.periodic(x), rf.on(domain.initial, h == exp(2j * x) / 2))
    check(Case(problem, lambda t, x: exp(2j * x - 1.75j * t) / 2), 1e-7, activation="sin")


def test_radiation_in_kelvin_needs_no_guess():
    domain = rf.Interval(0, 0.1)
    (x,), u = domain.coords, rf.Field("T", domain)
    problem = rf.Problem(
        -20 * u.diff(x, 2) == 1e5,
        rf.on(domain.boundary, -20 * rf.dn(u) == 5.67e-8 * (u**4 - 300.0**4)),
    )
    surface = (5e3 / 5.67e-8 + 300.0**4) ** 0.25
    check(Case(problem, lambda x: surface + 2500 * x * (0.1 - x)), 1e-9)


def test_continuation_rescues_a_cold_start():
    domain = rf.Interval(0, 1)
    (x,), u = domain.coords, rf.Field("u", domain)
    problem = rf.Problem(u.diff(x, 2) == 8 * np.sinh(8 * u), rf.on(domain.boundary, u == x))
    grid = 1 - np.linspace(1, 0, 400) ** 3
    reference = solve_bvp(
        lambda x, z: [z[1], 8 * np.sinh(8 * z[0])], lambda a, b: [a[0], b[0] - 1],
        grid, [grid**8, 8 * grid**7], tol=1e-8, max_nodes=10**5,
    )  # fmt: skip
    check(Case(problem, lambda x: reference.sol(x)[0]), 1e-7)


@pytest.mark.parametrize("level", [0, 293.15])
def test_a_constant_solution(level):
    u = rf.Field("u", domain := rf.Ball((0, 0), 1))
    solution = rf.solve(rf.Problem(rf.laplacian(u) == 0, rf.on(domain.boundary, u == level)))
    np.testing.assert_allclose(solution(domain.sample(50)), level, rtol=1e-10)


def test_a_high_power_is_a_narrow_bump():
    domain = rf.Interval(0, 1)
    (x,), u = domain.coords, rf.Field("u", domain)
    problem = rf.Problem(u.diff(x) == cos(x - 0.3141) ** 1e7, rf.on(domain.face(x=0), u == 0))
    assert rf.solve(problem)(x=1) == pytest.approx((2 * pi / 1e7) ** 0.5, rel=1e-5)


def test_a_thin_outflow_layer():
    domain = square(0, 1)
    case = manufactured(
        domain,
        lambda u: u.diff(domain.coords[0]) - 1e-4 * rf.laplacian(u),
        lambda x, y: (x - exp((x - 1) / 1e-4)) * cos(2 * y),
    )
    check(case, 1e-6)


def test_a_layer_at_a_turning_point():
    from scipy.special import erf

    domain = rf.Interval(-1, 1)
    (x,) = domain.coords
    operator = lambda u: 1e-7 * u.diff(x, 2) + (x - 0.2) * u.diff(x)  # noqa: E731
    check(dirichlet(domain, operator, lambda x: erf((x - 0.2) / 2e-7**0.5)), 1e-7)


def test_a_small_hole():
    domain = square() - rf.Ball((0.31, 0.17), 0.01)
    check(
        dirichlet(domain, rf.laplacian, lambda x, y: np.log((x - 0.31) ** 2 + (y - 0.17) ** 2)),
        1e-4,
    )


def test_a_field_that_is_zero():
    domain = square(0, 1)
    v, p = rf.Field("v", domain, shape=2), rf.Field("p", domain)
    problem = rf.Problem(
        rf.grad(p) == rf.laplacian(v),
        rf.div(v) == 0,
        rf.on(domain.boundary, v == (domain.coords[1], 0)),
        rf.on(domain.at((0, 0)), p == 0),
    )
    np.testing.assert_allclose(rf.solve(problem)[p](domain.sample(50)), 0, atol=1e-6)


def test_a_parameter_fixed_by_a_spare_condition():
    domain = rf.Interval(0, 1)
    (x,), u, k = domain.coords, rf.Field("u", domain), rf.Parameter("k")
    problem = rf.Problem(
        u.diff(x, 2) == k * sin(60 * x),
        rf.on(domain.boundary, u == 0),
        rf.on(domain.at(0.5), u == 1),
    )
    assert rf.solve(problem, tol=1e-9)[k] == pytest.approx(3600 / (sin(60) / 2 - sin(30)), rel=1e-8)


def test_a_field_on_one_factor():
    domain = rf.Time(0, 1) * (rod := rf.Interval(0, 1))
    (t, x), u, f = domain.coords, rf.Field("u", domain), rf.Field("f", rod)
    known = t * sin(2 * x)
    problem = rf.Problem(u.diff(t) == f, rf.on(domain.initial | domain.face(t=1), u == known))
    assert rf.solve(problem, tol=1e-8)[f](t=0.3, x=0.4) == pytest.approx(sin(0.8), abs=1e-7)


def test_five_dimensions():
    check(manufactured(rf.Box([-1] * 5, [1] * 5), rf.laplacian, lambda *x: sum(x) ** 2 / 25), 1e-3)


def test_a_cantilever_to_ten_digits():
    domain = rf.Interval(0, 1)
    (x,) = domain.coords
    clamped, free = domain.face(x=0), domain.face(x=1)
    ends = [(clamped if n < 2 else free, lambda u, n=n: u.diff(x, n)) for n in range(4)]
    check(
        manufactured(domain, lambda u: u.diff(x, 4), lambda x: x**2 * (6 - 4 * x + x**2), *ends),
        1e-10,
    )


def test_a_corner_between_flux_conditions():
    def exact(x, y):
        angle, squared = np.arctan2(-x - y, y - x) + 3 * pi / 4, x**2 + y**2
        return squared ** (1 / 3) * cos(2 * angle / 3) + squared ** (2 / 3) * cos(4 * angle / 3)

    domain = square() - rf.Box((0, -1), (1, 0))
    u, notch = rf.Field("u", domain), domain.face(x=0) | domain.face(y=0)
    given = rf.on(domain.boundary - notch, u == exact(*domain.coords))
    check(Case(rf.Problem(rf.laplacian(u) == 0, given, rf.on(notch, rf.dn(u) == 0)), exact), 1e-3)


@pytest.mark.parametrize("is_pressure_first", [True, False])
def test_the_order_of_the_fields_does_not_matter(is_pressure_first):
    domain = rf.Box((0, 0), (2, 1))
    y, v, p = domain.coords[1], rf.Field("v", domain, shape=2), rf.Field("p", domain)
    a, b = (rf.grad(p), rf.laplacian(v))[:: 1 if is_pressure_first else -1]
    walls = rf.on(domain.boundary, v == (y * (1 - y), 0))
    solution = rf.solve(rf.Problem(a == b, rf.div(v) == 0, walls, rf.integral(p) == 0), tol=1e-10)
    assert solution.stats.cells == 1
    np.testing.assert_allclose(solution[p](x=[0.1, 1.7], y=0.3), [1.8, -1.4], atol=1e-9)


def test_a_constraint_with_a_wavy_weight_is_integrated_well():
    domain = rf.Interval(0, 1)
    (x,), u, load = domain.coords, rf.Field("u", domain), rf.Parameter("load")
    # The integral of x (1 - x) (1 + cos kx) for whole periods.
    k = 80 * pi
    weighted = rf.integral(u * (1 + cos(k * x))) == 1 / 6 - 2 / k**2
    problem = rf.Problem(-u.diff(x, 2) == load, rf.on(domain.boundary, u == 0), weighted)
    assert rf.solve(problem, tol=1e-8)[load] == pytest.approx(2, rel=1e-8)


@pytest.mark.parametrize(("name", "tol", "share"), [("B4", 1e-3, 0.6), ("B12", 1e-2, 0.9)])
def test_a_guess_lends_its_cells(name, tol, share):
    cold = check(ROWS[name].build(), tol)
    warm = check(ROWS[name].build(), tol, guess=cold, seed=1)
    assert warm.stats.steps < share * cold.stats.steps


def test_a_gpu_gets_fewer_and_larger_cells():
    larger = type("Accelerated", (type(NUMPY),), {"is_accelerator": True})()
    case = manufactured(square(), rf.laplacian, lambda x, y: sin(16 * x + 1) * cos(16 * y))
    on_gpu, on_cpu = (check(case, 1e-7, activation="sin", backend=b) for b in (larger, NUMPY))
    assert on_gpu.stats.cells < on_cpu.stats.cells


@pytest.mark.parametrize("thickness", [1e-4, 1e-6])
def test_least_squares_finds_a_layer_that_no_node_lands_on(thickness):
    line = rf.Interval(0, 1)
    (x,), u = line.coords, rf.Field("u", line)
    problem = rf.Problem(
        u.diff(x, 2) - thickness * u.diff(x, 3) == 1,
        rf.on(line.boundary, u.diff(x) == 0),
        rf.on(line.face(x=0), u == 0),
    )
    places = np.append(np.linspace(0, 1, 50), 1 - thickness * np.arange(5))
    exact = places**2 / 2 - thickness * np.exp((places - 1) / thickness)
    np.testing.assert_allclose(rf.solve(problem)(x=places), exact, atol=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_a_stiffening_beam_is_not_answered_by_a_spike_in_its_curvature(seed):
    line = rf.Interval(0, 1)
    (x,), u = line.coords, rf.Field("u", line)
    bent = np.exp(x) + x**3

    def load(w):
        return (w.diff(x, 2) ** 3 + 0.01 * w.diff(x, 2)).diff(x, 2)

    beam = rf.Problem(load(u) == load(bent), rf.on(line.boundary, u == bent, rf.dn(u - bent) == 0))
    places = np.linspace(0, 1, 200)
    exact = np.exp(places) + places**3
    assert np.std(rf.solve(beam, tol=1e-2, seed=seed)(x=places) - exact) < 1e-2 * np.std(exact)
