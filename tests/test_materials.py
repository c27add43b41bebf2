"""Interfaces: what is continuous across them follows from the equations."""

import numpy as np
import pytest
from benchmarks.engineering import inclusion
from benchmarks.random_engineering import attempt
from truth import assert_row_is_met, assert_survives, copied, error, solved

import rfsolve as rf

LINE, SQUARE = rf.Interval(0, 1), rf.Box((-1, -1), (1, 1))
(x,), (X, Y) = LINE.coords, SQUARE.coords
u, w = rf.Field("u", LINE), rf.Field("w", SQUARE)
LEFT, RIGHT = LINE.face(x=0), LINE.face(x=1)


def halves(left, right):
    return rf.where(x < 0.5, left, right)


def test_layers(backend):
    assert_row_is_met("C4", backend=backend)


def test_an_inclusion():
    assert_row_is_met("C5")


@pytest.mark.parametrize("contrast", [1e-6, 1e6])
def test_an_inclusion_of_extreme_contrast(contrast):
    case = inclusion(contrast)
    assert case.error(case.solve(tol=1e-4)) <= 1e-4


@pytest.mark.parametrize("contrast", [1e-6, 1e6])
@pytest.mark.parametrize("tol", [1e-4, 1e-8])
def test_a_sandwich(contrast, tol):
    def exact(x):
        resistance = np.minimum(x, 0.3) + np.clip(x - 0.3, 0, 0.4) / contrast
        return 300 + (resistance + np.maximum(x - 0.7, 0)) / (0.6 + 0.4 / contrast)

    k = rf.where(abs(x - 0.5) < 0.2, contrast, 1)
    ends = rf.on(LINE.boundary, u == 300 + x)
    solved((k * u.diff(x)).diff(x) == 0, ends, formulas={"u": exact}, tol=tol)


JUMPS = {
    "a coefficient outside the derivative": (halves(1, 3) * u.diff(x, 2), lambda x: x),
    "a partition coefficient": (
        (u / halves(1, 3)).diff(x, 2),
        lambda x: np.where(x < 0.5, x, 3 * x),
    ),
    "a heat capacity": (
        (halves(1, 3) * u.diff(x)).diff(x) / halves(7, 2),
        lambda x: 2 * x + 4 * np.minimum(x, 0.5),
    ),
    "a sheet source": (u.diff(x, 2) - halves(1, 0).diff(x), lambda x: np.minimum(x, 1 - x) / 2),
    "a nonlinear material": (
        (halves(1, 2 * u) * u.diff(x)).diff(x),
        lambda x: np.where(x < 0.5, x + 0.5, np.sqrt(x + 0.5)),
    ),
}


@pytest.mark.parametrize(("residual", "exact"), JUMPS.values(), ids=JUMPS)
def test_the_form_of_the_equation_decides_what_jumps(residual, exact):
    solved(residual == 0, rf.on(LINE.boundary, u == exact(x)), formulas={"u": exact})


def test_a_coefficient_whose_branches_meet_may_depend_on_the_field():
    def exact(x):
        return np.where(x < 0.5, x, np.sqrt(abs(x - 0.25)))

    flux = rf.where(u < 0.5, 1, 2 * u) * u.diff(x)
    solved(flux.diff(x) == 0, rf.on(LINE.boundary, u == exact(x)), formulas={"u": exact}, tol=1e-4)


def test_a_stepped_beam_passes_on_its_moment():
    solved(
        (halves(2, 1) * u.diff(x, 2)).diff(x, 2) == 0,
        rf.on(LEFT, u == 0, u.diff(x) == 0),
        rf.on(RIGHT, u.diff(x, 2) == 2, u.diff(x, 3) == 0),
        formulas={"u": lambda x: (x**2 + np.maximum(x - 0.5, 0) ** 2) / 2},
        tol=1e-6,
    )


def test_a_period_may_end_on_an_interface():
    cell = (halves(1, 3) * (1 + u.diff(x))).diff(x) == 0, rf.periodic(x), rf.integral(u) == 0
    solved(cell, formulas={"u": lambda x: np.minimum(x, 1 - x) / 2 - 1 / 8})


def test_two_fluids_share_their_traction():
    def velocity(x, y):
        return np.where(y < 0, 1e3 * y, y), 0 * x

    v, p = rf.Field("v", SQUARE, shape=2), rf.Field("p", SQUARE)
    stress = rf.where(Y < 0, 1e-3, 1) * (rf.grad(v) + rf.grad(v).T)
    solution = solved(
        rf.div(stress) == rf.grad(p) + rf.vector(0, rf.where(Y < 0, 1000, 1)),
        rf.div(v) == 0,
        rf.on(SQUARE.at((0, 0)), p == 0),
        rf.on(SQUARE.boundary, v == velocity(X, Y)),
        formulas={"v": velocity, "p": lambda x, y: -np.where(y < 0, 1000, 1) * y},
        tol=1e-6,
    )
    assert solution[stress[0, 1]](x=0.1, y=[-0.1, 0, 0.1]) == pytest.approx(1, rel=1e-4)


def test_a_flux_that_is_a_field():
    def exact(x, y):
        return np.where(x + y < 0, (x + y) / 5, x + y)

    q = rf.Field("q", SQUARE, shape=2)
    darcy = q == -rf.where(X + Y < 0, 5, 1) * rf.grad(w), rf.div(q) == 0
    solved(darcy, rf.on(SQUARE.boundary, w == exact(X, Y)), formulas={"w": exact}, tol=1e-5)


@pytest.mark.parametrize("seed", [1, 2, 3, 5, 8, 11, 12, 14])
def test_random_systems_and_interfaces(seed):
    assert attempt(seed, max_time=None).error <= 1


def test_error_of_follows_the_true_error_of_a_flux():
    def slope(x, y):
        z = x + 1j * y
        return np.where(abs(z) < 0.4, 20 / 11, 1 + 9 / 11 * 0.16 * np.real(z**-2))

    solution = inclusion(10).solve(tol=1e-4)
    x, _ = solution.domain.coords
    flux = rf.where(rf.Ball((0, 0), 0.4), 10, 1) * solution.unknowns["T"].diff(x)
    assert 0.5 < solution.error_of(flux) / error(solution, flux, slope) < 300


def test_it_is_saved_and_pickled(tmp_path):
    case = inclusion(10)
    solution = rf.solve(copied(case.problem), tol=1e-3)
    assert case.error(solution) <= 1e-3
    assert_survives(solution, tmp_path)


@pytest.mark.parametrize("condition", [u < 0.5, rf.function(np.cos, x) < 0.9], ids=str)
def test_interfaces_that_cells_cannot_follow_are_refused(condition):
    equation = (rf.where(condition, 1, 2) * u.diff(x)).diff(x) == 0
    with pytest.raises(rf.ProblemError, match="must be a fixed formula"):
        rf.solve(rf.Problem(equation, rf.on(LINE.boundary, u == x)))


def test_a_moving_interface_is_refused():
    domain = rf.Time(0, 1) * LINE
    (t, _), heat = domain.coords, rf.Field("T", domain)
    equation = heat.diff(t) == (rf.where(x < t, 1, 9) * heat.diff(x)).diff(x)
    with pytest.raises(rf.ProblemError, match="smooth the jump"):
        rf.solve(rf.Problem(equation, rf.on(domain.boundary | domain.initial, heat == x)))


def test_a_product_of_jumps_with_no_meaning_is_refused():
    k = rf.where(X + Y < 0, 1, 5)
    equation = k * (k * w.diff(X)).diff(X) + (k * w.diff(Y)).diff(Y) == 0
    with pytest.raises(rf.ProblemError, match=r"under one rf\.div"):
        rf.solve(rf.Problem(equation, rf.on(SQUARE.boundary, w == X)))
