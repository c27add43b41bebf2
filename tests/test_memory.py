"""A solve stays within ``max_memory``, and keeps nothing once its results are dropped."""

import gc
import tracemalloc
from collections import Counter

import numpy as np
import pytest

import rfsolve as rf
from rfsolve.geometry.extents import Extent
from rfsolve.geometry.regions import Region


def peak_of(problem, max_memory):
    tracemalloc.start()
    try:
        outcome = rf.solve(problem, tol=1e-4, max_memory=max_memory, max_time=60)
    except rf.ConvergenceError as error:
        outcome = error
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return outcome, peak


@pytest.mark.parametrize(("dimension", "max_memory"), [(100, 1e8), (100, 3e8), (30, 2e8), (6, 9e7)])
def test_max_memory_bounds_the_peak_past_three_dimensions(dimension, max_memory):
    cube = rf.Box([0] * dimension, [1] * dimension)
    u = rf.Field("u", cube)
    problem = rf.Problem(-rf.laplacian(u) == 1, rf.on(cube.boundary, u == 0))
    error, peak = peak_of(problem, max_memory)
    assert "max_memory" in str(error)
    assert peak < max_memory


@pytest.mark.parametrize("max_memory", [1e8, 3e8])
def test_a_nonlinear_start_is_counted_and_what_fits_is_solved(max_memory):
    ball = rf.Ball([0] * 20, 1)
    u, exact = rf.Field("u", ball), np.sin(sum(ball.coords) / 5)
    equation = rf.laplacian(u) - u**3 == rf.laplacian(exact) - exact**3
    outcome, peak = peak_of(rf.Problem(equation, rf.on(ball.boundary, u == exact)), max_memory)
    assert peak < max_memory
    if max_memory > 2e8:
        assert outcome([0.2] * 20) == pytest.approx(np.sin(0.8), abs=1e-4)


class Source:
    """Its expression and its method lead to each other."""

    def __init__(self, x):
        self.table = np.linspace(1, 2, 50)
        self.term = rf.function(self.at, x)

    def at(self, x):
        return self.table[0] + x * self.table[-1]


def steady(activation=None, **options):
    oval = rf.Implicit(lambda x, y: x**4 + 2 * y**2 - 1, (-1.1, -1), (1.1, 1))
    (x, _), u = oval.coords, rf.Field("u", oval)
    problem = rf.Problem(rf.laplacian(u) == Source(x).term, rf.on(oval.boundary, u == 0))
    return rf.solve(problem, tol=1e-3, activation=activation, **options)


def by_least_squares():
    return steady("sin")


def failure():
    with pytest.raises(rf.ConvergenceError):
        steady(max_memory=1e4)


def chained():
    first = steady()
    first.integrate(rf.grad(first["u"])[0] ** 2), first.error_of(first.unknowns["u"])
    core, v = rf.Ball((0, 0), 0.3), rf.Field("v", first.domain, shape=2, guess=first["u"])
    stiffness = rf.where(core, 2, 1)
    equation = rf.div(stiffness * rf.grad(v)) == first["u"] + rf.integral(v[0])
    return rf.solve(rf.Problem(equation, rf.on(v.domain.boundary, v == 0)), tol=1e-2)


def spectrum():
    line, value = rf.Interval(0, 1), rf.Parameter("value")
    u = rf.Field("u", line)
    equation = -rf.laplacian(u) + Source(*line.coords).term * u == value * u
    return rf.eigs(rf.Problem(equation, rf.on(line.boundary, u == 0)), value, 2)


def energy():
    line = rf.Interval(0, 1)
    u = rf.Field("u", line)
    density = u.diff(*line.coords) ** 2 + np.cos(u) - Source(*line.coords).term * u
    return rf.solve(rf.Problem(rf.minimize(density), rf.on(line.boundary, u == 0)))


def steady_fit():
    line, k = rf.Interval(0, 1), rf.Parameter("k")
    u = rf.Field("u", line)
    readings = rf.observe(u, np.array([0.25, 0.5]), np.array([3 / 64, 1 / 16]))
    return rf.solve(rf.Problem(-k * rf.laplacian(u) == 1, rf.on(line.boundary, u == 0), readings))


def transient(activation=None, is_periodic=False):
    domain = rf.Time(0, 0.1) * rf.Interval(0, 1)
    (t, x), u = domain.coords, rf.Field("u", domain)
    ends = rf.periodic(x) if is_periodic else rf.on(domain.boundary, u == 0)
    start = rf.on(domain.initial, u == np.sin(2 * np.pi * x))
    problem = rf.Problem(u.diff(t) == u.diff(x, 2) - u**3, ends, start)
    return rf.solve(problem, tol=1e-3, activation=activation)


def transient_by_least_squares():
    return transient("sin")


def periodic():
    return transient(is_periodic=True)


def transient_fit():
    span, k, times = rf.Time(0, 1), rf.Parameter("k"), np.array([0.5, 1.0])
    u = rf.Field("u", span)
    readings = rf.observe(u, times, np.exp(-2 * times))
    return rf.solve(
        rf.Problem(u.diff(*span.coords) == -k * u, rf.on(span.initial, u == 1), readings)
    )


def high_dimensions():
    ball = rf.Ball([0] * 4, 1)
    u = rf.Field("u", ball)
    return rf.solve(rf.Problem(rf.laplacian(u) == 1, rf.on(ball.boundary, u == 0)))


def training():
    line = rf.Interval(0, 1)
    problem = rf.Problem(rf.Field("u", line) == Source(*line.coords).term)
    return rf.train(rf.Loss(problem, rf.RandomFeatures(5), interior=20), rf.Adam(), steps=2)


def census():
    gc.collect()
    kinds = map(type, gc.get_objects())
    return Counter(k for k in kinds if k is Source or str(k.__module__).startswith("rfsolve"))


@pytest.mark.parametrize(
    "work",
    [
        *(steady, by_least_squares, failure, chained, spectrum, energy, steady_fit, training),
        *(transient, transient_by_least_squares, periodic, transient_fit, high_dimensions),
    ],
)
def test_nothing_outlives_its_results(work):
    first = census()
    work()
    # Tables of rules and degrees may stay from the first call, but nothing of the user's.
    second = census()
    assert not {Source, rf.Field, rf.Problem, Extent} & {*(second - first)}
    work()
    assert not census() - second


@pytest.mark.parametrize("activation", [None, "sin"])
def test_a_domain_and_a_solution_gather_nothing_from_their_uses(activation):
    oval = rf.Implicit(lambda x, y: x**4 + 2 * y**2 - 1, (-1.1, -1), (1.1, 1))
    (x, y), u = oval.coords, rf.Field("u", oval)
    kept = rf.solve(rf.Problem(rf.laplacian(u) == 1, rf.on(oval.boundary, u == 0)), tol=1e-2)

    def use(k):
        source = Source(x).term + rf.where(y > k / 10, kept["u"], k)
        problem = rf.Problem(rf.laplacian(u) == source, rf.on(oval.boundary, u == 0))
        rf.solve(problem, tol=1e-2, activation=activation, seed=k)
        kept.integrate(source * u, oval.boundary.where(x > k / 10))
        return census()

    first = use(1)
    grown = use(2) - first
    assert not {Source, rf.Problem, Region} & {*grown}
