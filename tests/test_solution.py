"""Evaluating and integrating solutions."""

import pickle
import tracemalloc

import numpy as np
import pytest
from benchmarks.problems import ROWS, manufactured
from numpy import exp, pi, sin

import rfsolve as rf

DISK = rf.Ball((0, 0), 1)
x, y = DISK.coords
PROBLEM = manufactured(DISK, rf.laplacian, lambda x, y: x**2 + sin(y)).problem
(u,) = PROBLEM.unknowns


@pytest.fixture(scope="module")
def solution():
    return rf.solve(PROBLEM, tol=1e-10)


def test_points_in_every_form(solution):
    xs = np.array([0, 0.5, 1])
    for found in (
        solution([[0, 0], [0.5, 0], [1, 0]]),
        solution(np.c_[xs, 0 * xs].astype(np.float32)),
        solution(x=xs, y=0),
        solution({x: xs.tolist(), y: 0}),
        solution["u"]({"y": 0, "x": xs}),
    ):
        np.testing.assert_allclose(found, xs**2, atol=1e-9)
    assert solution(x=xs[:, None] / 2, y=[0, 0.1]).shape == (3, 2)
    assert solution(np.empty((0, 2))).shape == (0,)
    assert np.isnan(solution([[1, 1], [np.nan, 0]])).all()


def test_device_points_give_device_values(solution, backend):
    points = backend.asarray(np.array([[0.5, 0.0]]))
    found = solution(points)
    assert type(found) is type(points)
    np.testing.assert_allclose(backend.to_host(found), [0.25], atol=1e-9)


def test_any_expression(solution):
    np.testing.assert_allclose(solution[rf.grad(u)]([[0.5, 0]]), [[1, 1]], atol=1e-8)
    np.testing.assert_allclose(solution[rf.dn(u)]([[1, 0], [0, 0]]), [2, np.nan], atol=1e-7)
    assert solution[u].diff(x, 2).shape == ()
    assert solution[x * exp(u)](x=0.5, y=0) == pytest.approx(0.5 * exp(0.25))


def test_a_solved_field_has_the_error_of_its_unknown(solution):
    assert solution.error_of(rf.grad(solution["u"])) == solution.error_of(rf.grad(u)) > 1e-14
    assert solution["u"].diff(y)(x=0, y=0) == pytest.approx(1)


def test_integrals(solution):
    assert solution.integrate(u) == pytest.approx(pi / 4, rel=1e-10)
    assert solution.integrate(rf.dn(u), DISK.boundary) == pytest.approx(2 * pi, rel=1e-8)
    assert solution.integrate(u * DISK.normal, DISK.boundary)[0] == pytest.approx(0, abs=1e-10)
    assert solution.integrate(u, rf.Ball((0, 0), 0.5)) == pytest.approx(pi / 64, rel=1e-10)
    assert solution.integrate(rf.where(x > y, 1, 0)) == pytest.approx(pi / 2, rel=1e-12)
    assert solution.integrate(exp(-900 * (x**2 + y**2))) == pytest.approx(pi / 900, rel=1e-10)


def test_the_integral_of_what_should_vanish_is_its_noise(solution):
    assert abs(solution.integrate((u - x**2 - sin(y)) ** 2, DISK.boundary)) < 1e-16
    assert abs(solution.integrate(u - x**2 - sin(y))) < 1e-10


def test_a_singular_integrand_converges_or_raises(solution):
    assert solution.integrate(np.log(x**2 + y**2)) == pytest.approx(-pi, rel=1e-10)
    with pytest.raises(rf.ConvergenceError, match="singular or very rough"):
        solution.integrate(1 / (x**2 + y**2))


def test_an_integral_over_two_materials():
    problem = ROWS["C5"].build().problem
    solution, (v,) = rf.solve(problem, tol=1e-7), problem.unknowns
    # By SciPy's quad, of the closed form in polar coordinates.
    assert solution.integrate(v**2) == pytest.approx(0.83698175798056, rel=1e-7)


def test_integrals_in_time():
    problem = ROWS["A4"].build().problem
    solution, (v,) = rf.solve(problem, tol=1e-9), problem.unknowns
    energy = (v.diff(problem.domain.coords[0]) ** 2 + rf.dot(rf.grad(v), rf.grad(v))) / 2
    np.testing.assert_allclose(solution.integrate(energy, t=[0, 0.3, 1]), 5 * pi**2 / 16, rtol=1e-7)
    assert solution.integrate(v, problem.domain.initial) == pytest.approx(1 / pi)
    with pytest.raises(rf.ProblemError, match="which time"):
        solution.integrate(v)


def test_a_flux_through_a_face_that_most_cells_miss():
    problem = ROWS["B9"].build().problem
    solution, (v,) = rf.solve(problem, tol=1e-9), problem.unknowns
    assert solution.stats.cells > 1
    assert solution.integrate(rf.dn(v), problem.domain.face(x=0)) == pytest.approx(-1, rel=1e-5)


def test_values_on_both_sides_of_a_slot():
    solution = rf.solve(ROWS["B13"].build().problem, tol=1e-7)
    angle = np.arctan2(0.01, 0.7)
    np.testing.assert_allclose(
        solution(x=0.7, y=[0.01, 0, -0.01]), [angle, np.nan, 2 * pi - angle], atol=1e-5
    )
    squares = solution.integrate(solution["u"] ** 2, solution.domain.boundary)
    assert squares == pytest.approx(142.89165437059, rel=2e-8)


def test_a_solution_is_data_for_another_problem(solution):
    w = rf.Field("w", inner := rf.Box((0, 0), (0.5, 0.5)))
    problem = rf.Problem(
        rf.laplacian(w) == rf.laplacian(solution[u]), rf.on(inner.boundary, w == solution[u])
    )
    assert rf.solve(problem)(x=0.2, y=0.3) == pytest.approx(0.04 + sin(0.3), abs=1e-6)


def test_pickling(solution):
    assert pickle.loads(pickle.dumps(solution))[u](x=0.5, y=0) == solution(x=0.5, y=0)


def test_evaluation_takes_bounded_memory(solution):
    points = DISK.sample(300_000)
    tracemalloc.start()
    solution(points)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda s: s(x=0), r"need the coordinates \(x, y\)"),
        (lambda s: s(np.zeros((2, 5))), "as columns"),
        (lambda s: s(x=[0, 0], y=[0, 0, 0]), "mismatched shapes"),
        (lambda s: s["p"], "no unknown is named"),
        (lambda s: s[rf.Field("q", DISK)], "not an unknown"),
        (lambda s: s.integrate(rf.dn(u)), "only on the boundary"),
    ],
)
def test_mistakes_name_their_cause(solution, call, cause):
    with pytest.raises(rf.ProblemError, match=cause):
        call(solution)
