"""Solving past three dimensions, against closed forms."""

import itertools
import math

import numpy as np
import pytest
from benchmarks.dimensions import cube, squared_radius
from benchmarks.problems import ROWS, Case, manufactured
from numpy import cos, exp, pi, sin

import rfsolve as rf
from rfsolve.solvers.collocation.ridges import terms
from rfsolve.solvers.collocation.ridges.products import Products
from rfsolve.solvers.collocation.ridges.tangents import WithTangents


def along(seed, coordinates):
    direction = np.random.default_rng(seed).normal(size=len(coordinates))
    return sum(
        w * x for w, x in zip(direction / np.linalg.norm(direction), coordinates, strict=True)
    )


def check(case, tol, **options):
    solution = rf.solve(case.problem, tol=tol, max_time=120, **options)
    assert case.error(solution) <= solution.error_estimate <= tol
    return solution


def robin(domain, exact):
    return manufactured(domain, rf.laplacian, exact, (domain.boundary, lambda u: u + rf.dn(u)))


def torsion():
    u = rf.Field("u", ball := rf.Ball([0] * 12, 1))
    problem = rf.Problem(-rf.laplacian(u) == 1, rf.on(ball.boundary, u == 0))
    return Case(problem, lambda *x: (1 - squared_radius(x)) / 24)


KINDS = {
    "single coordinates": lambda: manufactured(
        cube(12), rf.laplacian, lambda *x: sum(sin(2 * xi + i) for i, xi in enumerate(x))
    ),
    "two ridges, Robin": lambda: robin(
        rf.Ball([0] * 20, 1), lambda *x: sin(3 * along(1, x)) + exp(along(2, x))
    ),
    "a ridge and a bowl": lambda: manufactured(
        cube(10), rf.laplacian, lambda *x: cos(along(3, x)) + sum(cos(xi) for xi in x)
    ),
    "a product": lambda: manufactured(cube(15), rf.laplacian, lambda *x: x[2] * x[7] * sin(x[11])),
    "nonlinear": lambda: manufactured(
        cube(8), lambda u: rf.div((1 + u**2) * rf.grad(u)), lambda *x: sin(along(4, x))
    ),
    "kelvin and metres": lambda: manufactured(
        rf.Box([1e-3] * 6, [3e-3] * 3 + [9e-3] * 3),
        lambda u: 400 * rf.laplacian(u),
        lambda *x: 293.15 + 0.5 * sin(100 * sum(x)),
    ),
    "no source to read": torsion,
}


@pytest.mark.parametrize("name", ["C12c", "C13"])
def test_standard_problems(name):
    check(ROWS[name].build(), ROWS[name].tol)


@pytest.mark.parametrize("kind", KINDS)
def test_kinds_of_solution(kind):
    check(KINDS[kind](), 1e-6)


def test_values_and_derivatives_on_every_backend(backend):
    solution = check(ROWS["C12a"].build(), 1e-7, backend=backend)
    x = solution.domain.coords[0]
    mean = 0.3
    slope = solution[solution.unknowns["u"].diff(x)](np.full((1, 5), mean))
    assert slope == pytest.approx((2 * mean + cos(mean)) / 5, abs=1e-6)


def test_periodic_axes():
    u = rf.Field("u", box := cube(4))

    def exact(*x):
        return sin(pi * x[0]) + cos(pi * x[3])

    source = (1 + pi**2) * exact(*box.coords)
    problem = rf.Problem(u - rf.laplacian(u) == source, [*map(rf.periodic, box.coords)])
    check(Case(problem, exact), 1e-5)


def test_two_fields_and_a_parameter():
    box = cube(6)
    u, v, k = rf.Field("u", box), rf.Field("v", box), rf.Parameter("k")
    wave = sin(along(5, box.coords))
    problem = rf.Problem(
        rf.laplacian(u) == 1e-3 * v,
        rf.laplacian(v) == 1e3 * u + k - 2,
        rf.on(box.boundary, u == wave, v == -1e3 * wave),
        rf.on(box.at([0.0] * 6), u == 0),
    )
    solution, points = rf.solve(problem, tol=1e-6), box.sample(1000)
    assert solution[v](points) == pytest.approx(-1e3 * sin(along(5, points.T)), abs=1e-3)
    assert solution[k] == pytest.approx(2, rel=1e-6)


def test_a_peak_that_no_random_point_meets_is_not_ignored():
    case = manufactured(
        cube(5), rf.laplacian, lambda *x: x[0] + exp(-3000 * squared_radius(xi - 0.2 for xi in x))
    )
    with pytest.raises(rf.ConvergenceError, match="must be smooth") as failure:
        rf.solve(case.problem, tol=1e-7)
    assert failure.value.solution(np.full((1, 5), -0.5)) == pytest.approx(-0.5)


@pytest.mark.parametrize(
    "source",
    [
        lambda x: math.prod(exp(-(((s - 0.4) / 0.02) ** 2)) / (0.02 * pi**0.5) for s in x),
        lambda x: rf.where(rf.Ball([0.4] * 6, 0.1), 6e6 / pi**3, 0),
    ],
    ids=["a product of bumps", "a small ball"],
)
def test_a_source_that_no_random_point_meets_is_not_ignored(source):
    u = rf.Field("u", box := rf.Box([0] * 6, [1] * 6))
    load = cos(pi * box.coords[0]) + source(box.coords)
    problem = rf.Problem(-rf.laplacian(u) + u == load, rf.on(box.boundary, rf.dn(u) == 0))
    with pytest.raises(rf.ConvergenceError, match="must be smooth"):
        rf.solve(problem, tol=1e-4)


def test_a_core_with_a_millionth_of_the_volume_is_not_ignored():
    u = rf.Field("u", ball := rf.Ball([0] * 20, 1))
    core = rf.where(squared_radius(ball.coords) < 0.25, 1e8, 0)
    problem = rf.Problem(-rf.laplacian(u) == core, rf.on(ball.boundary, u == ball.coords[0]))
    with pytest.raises(rf.ConvergenceError):
        rf.solve(problem, tol=1e-4, max_time=3)


def test_a_resonance_with_a_mode_that_no_term_has_is_refused():
    u = rf.Field("u", box := rf.Box([0] * 5, [pi] * 5))
    x = box.coords[0]
    with pytest.raises(rf.ConvergenceError, match="resonance"):
        rf.solve(rf.Problem(rf.laplacian(u) + 5 * u == 5 * x, rf.on(box.boundary, u == x)))


def test_a_small_part_that_vanishes_on_the_boundary_is_not_ignored():
    def exact(*x):
        return sin(x[0]) + 1e-3 * math.prod(cos(pi * xi / 2) for xi in x)

    check(manufactured(cube(4), rf.laplacian, exact), 1e-5)


def test_ill_posed_problems_are_refused():
    u = rf.Field("u", box := cube(6))
    with pytest.raises(rf.ProblemError, match="any constant"):
        rf.solve(rf.Problem(rf.laplacian(u) == 0, rf.on(box.boundary, rf.dn(u) == 0)))
    with pytest.raises(rf.ProblemError, match="features are sines"):
        rf.solve(ROWS["C12a"].build().problem, activation="tanh")
    u = rf.Field("u", domain := rf.Time(0, 1) * box)
    heat = u.diff(domain.coords[0]) == rf.laplacian(u)
    with pytest.raises(rf.ProblemError, match="initial value"):
        rf.solve(rf.Problem(heat, rf.on(domain.boundary, u == 1)))


def test_a_convex_energy_with_natural_conditions():
    u = rf.Field("u", box := rf.Box([0] * 8, [1] * 8))

    def exact(*x):
        return sum(cos(pi * xi) for xi in x)

    stiffness = rf.dot(rf.grad(u), rf.grad(u)) / 2
    load = (1 + pi**2) * exact(*box.coords) * u
    check(Case(rf.Problem(rf.minimize(stiffness + u**2 / 2 - load)), exact), 1e-6)
    with pytest.raises(rf.ProblemError, match="only a convex"):
        ramp = rf.on(box.boundary, u == box.coords[0])
        rf.solve(rf.Problem(rf.minimize(stiffness - u**2 / 2 + box.coords[0] * u), ramp), tol=1e-3)


def test_what_needs_cells_or_quadrature_is_refused():
    u = rf.Field("u", box := cube(5))
    x, insulated = box.coords[0], rf.on(box.boundary, rf.dn(u) == 0)
    with pytest.raises(rf.ProblemError, match="takes no"):
        rf.solve(rf.Problem(rf.laplacian(u) == x, insulated, rf.integral(u) == 0))
    layered = rf.div(rf.where(x > 0.1, 2, 1) * rf.grad(u)) == 0
    with pytest.raises(rf.ProblemError, match="jump"):
        rf.solve(rf.Problem(layered, rf.on(box.boundary, u == x)))


def test_derivatives_of_products_and_tangents_match_differences(backend):
    rng = np.random.default_rng(0)
    spread, rotation = rng.uniform(-1, 1, (500, 4)), np.linalg.qr(rng.normal(size=(4, 4)))[0]
    products = Products(sorted(terms.dense([0, 2, 4, 5], 3, 4)), rotation[:2], spread, backend)
    profile = backend.asarray(rng.normal(size=products.size))
    features = WithTangents(products, products, profile, rotation[2:])
    coefficients, points = backend.asarray(rng.normal(size=features.size)), spread[:7] / 2

    def values(columns, at):
        return backend.to_host(features.at(at).values((columns,), coefficients))[0]

    wanted = [
        c for order in (1, 2) for c in itertools.combinations_with_replacement(range(4), order)
    ]
    for columns in wanted:
        step = 1e-4 * np.eye(4)[columns[0]]
        quotient = (values(columns[1:], points + step) - values(columns[1:], points - step)) / 2e-4
        assert values(columns, points) == pytest.approx(quotient, rel=1e-5, abs=1e-4)
    factors = rng.normal(size=(len(wanted), len(points)))
    matrix = backend.to_host(features.at(points).matrix(tuple(wanted), factors))
    combined = sum(f * values(columns, points) for f, columns in zip(factors, wanted, strict=True))
    assert backend.to_host(coefficients) @ matrix == pytest.approx(combined)
