"""Energies that are not convex, by the weak form: the answer is a minimum and never a saddle."""

import numpy as np
import pytest
from numpy import cos, exp, pi, sin
from scipy.optimize import brentq
from scipy.special import ellipk
from truth import error

import rfsolve as rf
from rfsolve import dot, grad, minimize

LINE, SQUARE = rf.Interval(0, 1), rf.Box((0, 0), (1, 1))
ELL = rf.Box((-1, -1), (1, 1)) - rf.Box((0, -1), (1, 0))
# The lowest eigenvalue of the Laplacian there, with zero on the boundary.
ELL_TONE = 9.6397238440219
(x,), u = LINE.coords, rf.Field("u", LINE)


def minimum(*items, **options):
    solution = rf.solve(rf.Problem(*items), **options)
    assert solution.stats.formulation == "weak form"
    return solution


def well(w, load):
    return dot(grad(w), grad(w)) / 2 - load * w**2 / 2 + w**4 / 4


@pytest.mark.parametrize("guess", [None, 0.5 * cos(2 * pi * x)], ids=["rest", "the third mode"])
@pytest.mark.parametrize("load", [12, 100])
def test_the_elastica_takes_its_first_mode(load, guess, backend):
    angle = rf.Field("angle", LINE, guess=None if guess is None else guess * sin(pi * x))
    energy = angle.diff(x) ** 2 / 2 + load * cos(angle)
    solution = minimum(minimize(energy), rf.on(LINE.boundary, angle == 0), backend=backend)
    modulus = brentq(lambda m: 4 * ellipk(m) ** 2 - load, 0, 1 - 1e-12, xtol=1e-15)
    assert abs(solution(0.5)) == pytest.approx(2 * np.arcsin(np.sqrt(modulus)), rel=1e-6)


def test_it_stays_in_the_valley_of_its_guess():
    w = rf.Field("w", LINE, guess=-0.5 + 0.2 * x)
    solution = minimum(minimize(w.diff(x) ** 2 + (w**2 - 1) ** 2 / 4 - 0.1 * w))
    assert solution(0.3) == pytest.approx(np.roots([1, 0, -1, -0.1]).min(), rel=1e-6)


def test_a_free_front_is_a_saddle():
    w = rf.Field("w", LINE, guess=np.tanh((x - 0.5) / 0.15))
    solution = minimum(minimize(0.01 * w.diff(x) ** 2 / 2 + (w**2 - 1) ** 2 / 4))
    assert abs(solution.integrate(w)) == pytest.approx(1, rel=1e-6)


@pytest.mark.parametrize("ratio", [0.999, 1.002])
def test_the_critical_load_of_a_re_entrant_corner(ratio):
    w = rf.Field("w", ELL)
    energy = well(w, ratio * ELL_TONE)
    solution = minimum(minimize(energy), rf.on(ELL.boundary, w == 0), tol=1e-2)
    # On the branch, ∫w⁴ is the excess load times ∫w², to first order.
    excess = max(ratio - 1, 0) * ELL_TONE * solution.integrate(w**2)
    assert solution.integrate(w**4) == pytest.approx(excess, rel=3e-2)
    assert (excess > 0) == (ratio > 1)


def test_a_double_well_beside_a_corner():
    w = rf.Field("w", ELL, guess=ELL.coords[0] + ELL.coords[1])
    solution = minimum(minimize(well(w, 40)), rf.on(ELL.boundary, w == 0), tol=1e-4)
    # Only one solution has no change of sign, and Newton's method finds that from above.
    v = rf.Field("v", ELL, guess=7)
    equation = -rf.laplacian(v) == 40 * v - v**3
    positive = rf.solve(rf.Problem(equation, rf.on(ELL.boundary, v == 0)), tol=1e-5)
    assert error(solution, abs(w), lambda *p: positive(np.transpose(p))) <= 1e-4


def test_a_ground_state_beside_a_corner():
    w = rf.Field("w", ELL)
    items = minimize(dot(grad(w), grad(w))), rf.on(ELL.boundary, w == 0), rf.integral(w**2) == 1
    solution = minimum(items, tol=1e-4)
    assert solution.integrate(dot(grad(w), grad(w))) == pytest.approx(ELL_TONE, rel=2e-3)


def test_ginzburg_and_landau_with_a_current():
    psi, (X, _) = rf.Field("psi", SQUARE, dtype=complex), SQUARE.coords
    amplitude = np.sqrt(1 - 0.02 * 3**2)
    kinetic = sum(abs(psi.diff(c)) ** 2 for c in SQUARE.coords)
    solution = minimum(
        minimize(0.02 * kinetic + (1 - abs(psi) ** 2) ** 2 / 2),
        rf.on(SQUARE.boundary, psi == amplitude * exp(3j * X)),
    )
    assert error(solution, psi, lambda x, _: amplitude * exp(3j * x)) <= 1e-6


@pytest.mark.parametrize("rate", [3, 2000])
def test_a_boundary_that_alone_destabilises(rate):
    """The state at rest is a saddle, with a way down in a layer of width 1 / rate."""
    bulk = u.diff(x) ** 2 / 2 + (0.9 * rate) ** 2 * u**2 / 2
    solution = minimum(minimize(bulk), minimize(u**4 / 4 - rate * u**2 / 2, LINE.face(x=0)))
    assert solution(0) ** 2 == pytest.approx(rate * (1 - 0.9 * np.tanh(0.9 * rate)), rel=1e-5)


def test_a_director_of_unit_length_turns_evenly():
    m = rf.Field("m", LINE, shape=2, guess=(1, 1))
    ends = rf.on(LINE.boundary, m == (1 - x, x))
    solution = minimum(minimize(dot(m.diff(x), m.diff(x))), dot(m, m) == 1, ends)
    assert error(solution, m, lambda x: (cos(pi * x / 2), sin(pi * x / 2))) <= 1e-6


def test_a_strut_buckles():
    """Its ends approach by twice what Euler's load for clamped ends would shorten it."""
    thickness, strain = 0.04, 2 * (2 * pi * 0.04) ** 2 / 12
    strut = rf.Box((0, 0), (1, thickness))
    v = rf.Field("v", strut, shape=2)
    green = (grad(v) + grad(v).T + grad(v).T @ grad(v)) / 2
    ends = rf.on(strut.face(x=0) | strut.face(x=1), v == (-strain * strut.coords[0], 0))
    solution = minimum(minimize(1e9 * dot(green, green)), ends, tol=1e-3)
    deflection = abs(solution[v[1]](x=0.5, y=thickness / 2))
    assert deflection == pytest.approx(2 / pi * np.sqrt(strain / 2), rel=0.03)


def test_a_body_slides_along_a_wall():
    cube = rf.Box((0, 0, 0), (1, 1, 1))
    v = rf.Field("v", cube, shape=3)
    strain, walls = (grad(v) + grad(v).T) / 2, cube.face(x=0) | cube.face(y=0) | cube.face(z=0)
    solution = minimum(
        minimize(dot(strain, strain) + rf.trace(strain) ** 2 / 2),
        minimize(-v[0], cube.face(x=1)),
        rf.on(walls, dot(v, cube.normal) == 0),
    )
    assert error(solution, v, lambda x, y, z: (0.4 * x, -0.1 * y, -0.1 * z)) <= 1e-6


def test_it_does_not_leap_a_low_pass():
    solution = minimum(minimize(u.diff(x) ** 2 / 2 - 3.5 * exp(u)), rf.on(LINE.boundary, u == 0))
    theta = brentq(lambda theta: theta - 7**0.5 * np.cosh(theta / 4), 0, 4.79)
    assert solution(0.5) == pytest.approx(2 * np.log(np.cosh(theta / 4)), rel=1e-5)


def test_it_leaves_a_saddle_that_has_a_free_mode():
    load = 4 * pi**2
    solution = minimum(minimize(u.diff(x) ** 2 / 2 + load * cos(u)), rf.on(LINE.boundary, u == 0))
    modulus = brentq(lambda m: 4 * ellipk(m) ** 2 - load, 0, 1 - 1e-12, xtol=1e-15)
    assert abs(solution(0.5)) == pytest.approx(2 * np.arcsin(np.sqrt(modulus)), rel=1e-6)


@pytest.mark.parametrize("activation", [None, "tanh"])
@pytest.mark.parametrize(
    "ridge",
    [abs(u), np.maximum(u, -u), u * np.sign(u), rf.where((u > 0) & (x < 9), u, -u)],
    ids=["abs", "maximum", "sign", "where"],
)
def test_a_saddle_on_a_concave_kink_is_left(ridge, activation):
    ends = rf.on(LINE.boundary, u == 0.02 * (2 * x - 1))
    problem = rf.Problem(minimize(u.diff(x) ** 2 / 2 - ridge), ends)
    solution = rf.solve(problem, tol=1e-3, activation=activation)
    # It is two parabolas, which meet with one slope where it is zero.
    zero = brentq(lambda z: (0.02 + (1 - z) ** 2 / 2) / (1 - z) - (0.02 + z**2 / 2) / z, 0.01, 0.2)
    rise = 0.5 - zero
    assert abs(solution(0.5)) == pytest.approx(
        (0.02 / zero + zero / 2) * rise - rise**2 / 2, abs=1e-4
    )


def test_a_minimum_that_crosses_a_concave_kink_is_kept():
    ends = rf.on(LINE.boundary, u == 0.3 * (2 * x - 1))
    solution = minimum(minimize(u.diff(x) ** 2 / 2 - abs(u)), ends, tol=1e-3)
    assert error(solution, u, lambda x: (x - 0.5) * (0.85 - abs(x - 0.5) / 2)) < 1e-3


@pytest.mark.parametrize("level", [0, 300, -1e4])
def test_wells_far_from_zero_keep_their_guess(level):
    w = rf.Field("w", LINE, guess=level + 0.45)
    energy = w.diff(x) ** 2 / 2 + ((w - level) ** 2 - 1) ** 2 / 4 - 0.1 * (w - level)
    found = minimum(minimize(energy), tol=1e-8)(0.5) - level
    assert found == pytest.approx(brentq(lambda s: s**3 - s - 0.1, 0.5, 2), abs=1e-3)
