"""Evolution in a periodic box, marched in waves: against closed forms and classical methods."""

import functools
import pickle

import array_api_strict
import numpy as np
import pytest
from benchmarks.problems import ROWS, Case, relative_error
from numpy import cos, cosh, exp, pi, sin
from scipy.integrate import solve_ivp

import rfsolve as rf
from rfsolve.backend import Backend
from rfsolve.models.waves import WaveFeatures
from rfsolve.problem.evolution import evolution_of
from rfsolve.solvers.options import context_for
from rfsolve.solvers.periodic import in_waves


def ring(duration, start, stop, dtype=float):
    domain = rf.Time(0, duration) * rf.Interval(start, stop)
    return *domain.coords, rf.Field("u", domain, dtype=dtype)


def starting(u, equations, *conditions):
    domain = u.domain
    return rf.Problem(
        equations, rf.periodic(*domain.coords[1:]), rf.on(domain.initial, *conditions)
    )


def closed_form(u, equation, exact):
    return Case(starting(u, equation, u == exact(0, *u.domain.coords[1:])), exact)


def driven(u, operator, exact):
    return closed_form(u, operator(u) == operator(exact(*u.domain.coords)), exact)


def is_in_waves(solution):
    return solution.stats.formulation == "Fourier"


def series(problem, amplitudes, rates, count):
    """A case on (0, 1) whose solution is a Fourier series with no mean."""

    def table():
        points, k = problem.domain.sample(300), 2 * pi * np.arange(1, count)
        t, x = points.T
        return points, 2 * (exp(np.outer(t, rates(k)) + 1j * np.outer(x, k)) @ amplitudes(k)).real

    return Case(problem, table=table)


def soliton():
    t, x, u = ring(3, -40, 40, complex)
    equation = 1j * u.diff(t) + u.diff(x, 2) / 2 + abs(u) ** 2 * u == 0
    return closed_form(u, equation, lambda t, x: exp(0.6j * x + 0.32j * t) / cosh(x - 0.6 * t))


def shallow_water():
    t, x, u = ring(0.5, -20, 30)
    equation = u.diff(t) + 6 * u * u.diff(x) + u.diff(x, 3) == 0
    return closed_form(u, equation, lambda t, x: 2 / cosh(x - 4 * t) ** 2)


def copper():
    (t, x, u), q = ring(0.005, 0, 0.004), pi / 0.002
    equation = 3.45e6 * u.diff(t) == 400 * u.diff(x, 2)
    return closed_form(u, equation, lambda t, x: 293.15 + sin(q * x) * exp(-q * q * t / 8625) / 2)


def trap():
    t, x, u = ring(1, -10, 10, complex)
    return closed_form(
        u,
        2j * u.diff(t) == -u.diff(x, 2) + x**2 * u,
        lambda t, x: exp(-((x - cos(t)) ** 2) / 2 - 1j * (t / 2 + x * sin(t) - sin(2 * t) / 4)),
    )


def phases():
    t, x, u = ring(1, 0, 2 * pi)
    return driven(
        u,
        lambda u: u.diff(t) - (u**3 - u - u.diff(x, 2) / 5).diff(x, 2) / 10,
        lambda t, x: sin(x + cos(x - t)),
    )


def torus():
    domain = rf.Time(0, 0.5) * rf.Box((0, -1), (2 * pi, 1))
    t, _, y = domain.coords
    return driven(
        rf.Field("u", domain),
        lambda u: u.diff(t) - rf.laplacian(u) / 10 + u * u.diff(y),
        lambda t, x, y: cos(pi * y + sin(x - t)),
    )


def kink():
    t, x, u = ring(0.3, 0, 1)
    problem = starting(u, u.diff(t) + 0.01 * u.diff(x, 3) == 0, u == x * x - x + 1 / 6)
    return series(problem, lambda k: 2 / k**2, lambda k: 0.01j * k**3, 5000)


def jump():
    t, x, u = ring(1, 0, 1)
    problem = starting(u, u.diff(t) == u.diff(x, 2) / 100, u == rf.where(x < 0.37, 0.63, -0.37))
    return series(problem, lambda k: 1j * (exp(-0.37j * k) - 1) / k, lambda k: -k * k / 100, 2000)


def viscous_kink():
    """The highest derivative damps, but far too little to stop the ripples."""
    t, x, u = ring(0.3, 0, 1)
    equation = u.diff(t) + 0.01 * u.diff(x, 3) + 1e-10 * u.diff(x, 4) == 0
    problem = starting(u, equation, u == x * x - x + 1 / 6)
    return series(problem, lambda k: 2 / k**2, lambda k: 0.01j * k**3 - 1e-10 * k**4, 5000)


def corner():
    """With no weak form, rough initial values stay in waves."""
    t, x, u = ring(1, 0, 1)
    problem = starting(u, u.diff(t) + u.diff(x, 4) / 1e5 == 0, u == rf.where(x < 0.37, 0.63, -0.37))
    return series(problem, lambda k: 1j * (exp(-0.37j * k) - 1) / k, lambda k: -(k**4) / 1e5, 2000)


def sawtooth():
    """The source jumps at the seam."""
    t, x, u = ring(1, 0, 1)
    problem = starting(u, u.diff(t) + u.diff(x, 4) / 1e4 == x - 0.5, u == 0)

    def table():
        points, k = problem.domain.sample(300), 2 * pi * np.arange(1, 2000)
        growths = -np.expm1(-np.outer(points[:, 0], k**4) / 1e4) * 1e4 / k**4
        return points, (growths * sin(np.outer(points[:, 1], k))) @ (-2 / k)

    return Case(problem, table=table)


def cube():
    domain = rf.Time(0, 0.5) * rf.Box((0, 0, 0), (2 * pi, 2 * pi, 1))
    t, *_, z = domain.coords
    return driven(
        rf.Field("u", domain),
        lambda u: u.diff(t) - rf.laplacian(u) / 10 + u * u.diff(z),
        lambda t, x, y, z: cos(2 * pi * z + sin(x - y - t)),
    )


def speck():
    t, x, u = ring(0.1, -1, 1)

    def exact(t, x):
        spread = 1e-7 + t / 25
        peak = (1e-7 / spread) ** 0.5 * exp(-((x - 0.123) ** 2) / spread)
        return cos(pi * x) * exp(-pi * pi * t / 100) + peak

    return closed_form(u, u.diff(t) == u.diff(x, 2) / 100, exact)


def flash():
    t, x, u = ring(1, 0, 2 * pi)
    return driven(
        u,
        lambda u: u.diff(t) - u.diff(x, 2) + u**3,
        lambda t, x: sin(x) + exp(-3000 * (x - 2) ** 2 - 2000 * (t - 0.4) ** 2),
    )


def switch():
    t, x, u = ring(1, 0, 2 * pi)
    problem = starting(u, u.diff(t) == u.diff(x, 2) + rf.where(t > 0.3, sin(x), 0), u == 0)
    return Case(problem, lambda t, x: sin(x) * (1 - exp(-np.maximum(t - 0.3, 0))))


def overtone():
    """On 15, 21 or 35 points this source is uniform."""
    t, x, u = ring(1, 0, 2 * pi)
    equation = u.diff(t) == -u.diff(x, 4) / 105**4 + cos(105 * x)
    return closed_form(
        u, equation, lambda t, x: sin(x) * exp(-t / 105**4) + cos(105 * x) * (1 - exp(-t))
    )


def faint_instability():
    t, x, u = ring(20, 0, 2 * pi)
    equation = u.diff(t) == -u / 2 - 3e-4 * u.diff(x, 2) - 1.5e-8 * u.diff(x, 4)
    slow = -0.5 + 3e-4 - 1.5e-8
    return closed_form(
        u, equation, lambda t, x: sin(x) * exp(slow * t) + sin(100 * x) * exp(t) / 1e9
    )


@pytest.mark.parametrize(
    ("build", "tol"),
    [
        *((build, tol) for build in (soliton, copper, phases) for tol in (1e-3, 1e-10)),
        *((build, 1e-6) for build in (shallow_water, trap, torus, cube, switch, overtone)),
        *((build, 1e-4) for build in (kink, viscous_kink, corner, faint_instability)),
        (sawtooth, 1e-3),
        (ROWS["B3"].build, 1e-7),
    ],
)
def test_the_estimate_covers_the_error(build, tol):
    case = build()
    solution = rf.solve(case.problem, tol=tol, max_time=30)
    assert is_in_waves(solution)
    assert case.error(solution) <= solution.error_estimate + 1e-12
    assert solution.error_estimate <= tol


@pytest.mark.parametrize(
    ("build", "tol"), [(speck, 1e-6), (flash, 1e-6), (jump, 1e-4), (ROWS["B2"].build, 1e-6)]
)
def test_narrow_features_that_diffuse_go_to_the_cells(build, tol):
    case = build()
    solution = rf.solve(case.problem, tol=tol, max_time=30)
    assert not is_in_waves(solution)
    assert case.error(solution) <= tol


def test_chaos_is_followed_as_a_method_of_lines_follows_it():
    t, x, u = ring(60, 0, 22)
    equation = u.diff(t) + u * u.diff(x) + u.diff(x, 2) + u.diff(x, 4) == 0
    places, k = np.arange(64) * 22 / 64, 2 * pi / 22 * np.arange(33)

    def start(x):
        return cos(2 * pi * x / 22) + sin(6 * pi * x / 22 + 1)

    def rate(_, v):
        return np.fft.irfft((k**2 - k**4) * np.fft.rfft(v) - 0.5j * k * np.fft.rfft(v * v))

    times = np.linspace(0, 60, 13)
    path = solve_ivp(rate, (0, 60), start(places), "LSODA", times, rtol=1e-10, atol=1e-10).y
    solution = rf.solve(starting(u, equation, u == start(x)), tol=1e-4)
    assert is_in_waves(solution)
    assert relative_error(solution(t=times, x=places[:, None]).ravel(), path.ravel()) < 1e-4


def test_sound_in_si_units():
    t, x, p = ring(0.01, 0, 1)
    v = rf.Field("v", p.domain)
    right, left = (exp(sin(2 * pi * (x + speed * t))) for speed in (-340, 340))
    equations = [p.diff(t) + 1.2 * 340**2 * v.diff(x) == 0, 1.2 * v.diff(t) + p.diff(x) == 0]
    solution = rf.solve(starting(p, equations, p == 1e5 + right + left, v == 0), tol=1e-8)
    points = p.domain.sample(200)
    assert is_in_waves(solution)
    for field, exact in ((p, 1e5 + right + left), (v, (right - left) / 408)):
        assert relative_error(solution[field](points), solution[exact](points)) < 1e-8


def test_a_corner_travels_for_a_thousand_periods_in_few_steps():
    t, x, p = ring(1000, 0, 1)
    v, pulse = rf.Field("v", p.domain), lambda x: (x % 1 - 0.5) ** 2
    equations = [p.diff(t) + 50 * v.diff(x) == 0, 50 * v.diff(t) + p.diff(x) == 0]
    solution = rf.solve(starting(p, equations, p == 2 * (x - 0.5) ** 2, v == 0), tol=1e-4)
    points = p.domain.sample(300)
    right, left = pulse(points @ [-1, 1]), pulse(points @ [1, 1])
    assert solution.stats.cells < 10
    assert relative_error(solution[p](points), right + left) < 1e-4
    assert relative_error(solution[v](points), (right - left) / 50) < 1e-4


def test_a_guess_lends_its_grid():
    case = soliton()
    fine = rf.solve(case.problem, tol=1e-9)
    own, lent = (rf.solve(case.problem, tol=1e-3, guess=guess) for guess in (None, fine))
    assert own.functions.plan < lent.functions.plan == fine.functions.plan
    assert case.error(lent) < 1e-3


@functools.cache
def solved_soliton():
    case = soliton()
    return case, rf.solve(case.problem, tol=1e-9)


def test_derivatives_and_integrals():
    case, solution = solved_soliton()
    (t, x), (u,) = case.problem.domain.coords, solution.fields
    points, exact = case.problem.domain.sample(300), case.exact(t, x)
    for along in ((t,), (x,), (t, t), (t, x, x)):
        found, true = (solution[e.diff(*along)](points) for e in (u, exact))
        assert relative_error(found, true) < 1e-6
    lines = {"t": np.array([[0.4], [2.9]]), "x": np.linspace(-40, 40, 50)}
    np.testing.assert_allclose(
        solution[u.diff(t)](**lines), solution[exact.diff(t)](**lines), atol=1e-7
    )
    np.testing.assert_allclose(solution.integrate(abs(u) ** 2, t=[0, 1.7, 3]), 2, rtol=1e-9)
    assert case.error(solution) / 3 < solution.error_of(u) < 1e-9


def test_it_pickles_and_serves_as_data_and_as_a_guess():
    t, x, u = ring(0.5, 0, 2 * pi)
    case = driven(u, lambda u: u.diff(t) - u.diff(x, 2) + u**2, lambda t, x: sin(x - t))
    first = pickle.loads(pickle.dumps(rf.solve(case.problem, tol=1e-9)))
    in_cells = rf.solve(case.problem, guess=first, activation="sin")
    assert not is_in_waves(in_cells)
    assert case.error(in_cells) < 1e-6
    cooling = rf.solve(starting(u, u.diff(t) == u.diff(x, 2), u == first["u"]))
    assert is_in_waves(cooling)
    assert Case(case.problem, lambda t, x: sin(x) * exp(-t)).error(cooling) < 1e-6


def test_any_backend_gets_the_same_answer(backend):
    case = torus()
    points, solutions = (
        case.problem.domain.sample(50),
        (rf.solve(case.problem, backend=b) for b in (backend, "numpy")),
    )
    np.testing.assert_allclose(*(solution(points) for solution in solutions), atol=1e-12)


def test_the_transforms_are_the_backends(monkeypatch):
    backend, shapes = Backend("strict", array_api_strict), []
    monkeypatch.setattr(
        backend, "to_host", lambda array: shapes.append(array.shape) or np.from_dlpack(array).copy()
    )
    assert is_in_waves(rf.solve(copper().problem, backend=backend))
    assert shapes


def test_the_features_are_those_that_the_format_names():
    features = WaveFeatures(np.array([[3], [-1]]), np.array([0.0, 2.5]), np.array([1, 2]))
    points = np.random.default_rng(0).uniform(-1, 1, (5, 2))
    t, x = points.T
    a, b = 3 * pi * x, 2.5 * t - pi * x
    matrix = features.at(points).matrix(((),), np.ones((1, 5)))
    np.testing.assert_allclose(matrix, [cos(a), sin(a), cos(b), sin(b), t * cos(b), t * sin(b)])


@pytest.mark.parametrize(
    "equation",
    [
        pytest.param(lambda t, x, u: u.diff(t) == u.diff(x, 2) + u**2, id="a blow-up"),
        pytest.param(lambda t, x, u: u.diff(t) == -u.diff(x, 2), id="backward diffusion"),
        pytest.param(lambda t, x, u: u.diff(t) + u * u.diff(x) == 0, id="a shock"),
        pytest.param(lambda t, x, u: u.diff(t) == u * u.diff(x, 2), id="quasilinear"),
        pytest.param(lambda t, x, u: u * u.diff(t) == u.diff(x, 2), id="a varying capacity"),
        pytest.param(lambda t, x, u: u.diff(t) == u.diff(x, 2) + u.diff(t, x, x), id="mixed"),
        pytest.param(lambda t, x, u: u.diff(t) == rf.where(x > 1, 1, 0), id="a jump"),
        pytest.param(lambda t, x, u: u.diff(t) == rf.where(u > 2, 1, 0), id="a threshold"),
        pytest.param(lambda t, x, u: u.diff(t) == rf.function(np.sin, x), id="opaque data"),
        pytest.param(lambda t, x, u: u.diff(t) == sin(x) * t**-0.7, id="a pole in time"),
        pytest.param(lambda t, x, u: u.diff(t) == (1 - cos(x - 1)) ** -0.1, id="a pole in space"),
        pytest.param(
            lambda t, x, u: u.diff(t) == 1e6 * (sin(x - t) ** 3 - u**3) + u.diff(x, 2), id="stiff"
        ),
        pytest.param(lambda t, x, u: u.diff(t) == rf.integral(u), id="nonlocal"),
    ],
)
def test_what_is_left_to_the_cells(equation):
    t, x, u = ring(2, 0, 2 * pi)
    problem = starting(u, equation(t, x, u), u == 2 + sin(x))
    context = context_for(1e-5, "numpy", None, 0, 30, None)
    with np.errstate(all="ignore"):
        assert in_waves(evolution_of(problem), None, context) is None


def test_bad_data_and_limits_are_reported():
    t, x, u = ring(1, -1, 1)
    with pytest.raises(rf.ProblemError, match="NaN"):
        rf.solve(starting(u, u.diff(t) == u.diff(x, 2), u == np.sqrt(x)))
    with pytest.raises(rf.ConvergenceError, match="max_time"):
        rf.solve(soliton().problem, max_time=1e-4)


def test_the_time_that_was_reached_is_kept():
    t, x, u = ring(1e5, 0, 22)
    equation = u.diff(t) + u * u.diff(x) + u.diff(x, 3) == 0
    with pytest.raises(rf.ConvergenceError, match="up to t") as failure:
        rf.solve(starting(u, equation, u == cos(2 * pi * x / 22)), max_time=1)
    assert failure.value.solution(t=0, x=0) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("level", [0, 5])
def test_a_state_of_rest(level):
    t, x, u = ring(1, 0, 1)
    solution = rf.solve(starting(u, u.diff(t) + u * u.diff(x) + u.diff(x, 3) == 0, u == level))
    assert is_in_waves(solution)
    assert solution(t=1, x=0.3) == pytest.approx(level, abs=1e-12)
