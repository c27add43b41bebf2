"""``integrate`` meets its accuracy or raises, and a value is its limit where a formula has none."""

import numpy as np
import pytest
from numpy import exp, pi, sin, sqrt
from scipy.integrate import quad
from scipy.special import erf

import rfsolve as rf

ROD = rf.Interval(0, 1)
(X,), U = ROD.coords, rf.Field("u", ROD)


@pytest.fixture(scope="module")
def arch():
    problem = rf.Problem(-U.diff(X, 2) == pi**2 * sin(pi * X), rf.on(ROD.boundary, U == 0))
    return rf.solve(problem, tol=1e-9)


def test_a_pole_that_the_field_cancels(arch):
    exact = quad(lambda x: pi * np.sinc(x), 0, 1, weight="alg", wvar=(-0.5, 0))[0]
    assert arch.integrate(U / X**1.5) == pytest.approx(exact, rel=1e-5)


def test_a_pole_that_it_does_not(arch):
    with pytest.raises(rf.ConvergenceError, match="does not settle"):
        arch.integrate(U / X**2.5)


def test_a_bump_in_the_unknown(arch):
    def bump(u):
        return exp(-(((u - 0.5) / 1e-3) ** 2))

    exact = 2 * quad(lambda x: bump(sin(pi * x)), 0.16, 0.175, epsabs=1e-14)[0]
    assert arch.integrate(bump(U)) == pytest.approx(exact, rel=1e-6)


def test_a_bump_with_no_formula(arch):
    bump = rf.function(lambda x: 1e3 * exp(-(((x - 0.37) / 1e-3) ** 2)), X)
    exact = 1 + sqrt(pi) * sin(0.37 * pi) * exp(-((pi * 1e-3 / 2) ** 2))
    assert arch.integrate(1 + U * bump) == pytest.approx(exact, rel=1e-8)


@pytest.mark.parametrize("seed", range(10))
def test_a_jump_with_no_formula(arch, seed):
    start = np.random.default_rng(seed).uniform(0.1, 0.9)
    gate = rf.function(lambda x: 1e3 * ((start < x) & (x < start + 1e-3)), X)
    assert arch.integrate(gate) == pytest.approx(1, rel=1e-6)


def test_values_at_a_removable_singularity(arch):
    assert arch[U / X](x=[0, 0.5]) == pytest.approx([pi, 2], rel=1e-6)
    assert arch[X * np.log(X) + U](x=0) == pytest.approx(0, abs=1e-8)
    assert not np.isfinite(arch[U / X**2](x=0))


@pytest.fixture(scope="module")
def ramp():
    cube = rf.Box([0] * 10, [1] * 10)
    u = rf.Field("u", cube)
    problem = rf.Problem(rf.laplacian(u) == 0, rf.on(cube.boundary, u == 1 + sum(cube.coords)))
    return rf.solve(problem, tol=1e-8), u, cube.coords


def weight(coordinates, width):
    return exp(-sum((x - 0.5) ** 2 for x in coordinates) / width**2) / (width * sqrt(pi)) ** 10


def test_a_wide_weight_in_ten_dimensions(ramp):
    solution, u, x = ramp
    assert solution.integrate(u * weight(x, 0.8)) == pytest.approx(6 * erf(0.625) ** 10, rel=1e-3)


@pytest.mark.parametrize("width", [0.1, 0.003])
def test_a_narrow_one_raises_even_beside_a_plain_term(ramp, width):
    solution, u, x = ramp
    with pytest.raises(rf.ConvergenceError, match="too peaked"):
        solution.integrate(u + u * weight(x, width))
