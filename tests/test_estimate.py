"""The weak form's estimate, on errors that the derivative by log τ does not show."""

import numpy as np
import pytest

import rfsolve as rf

LINE, DISK = rf.Interval(0, 1), rf.Ball((0, 0), 1)


def relative_error(found, exact, weights=None):
    deviations = exact - np.average(exact, weights=weights)
    squares = (np.average(own**2, weights=weights) for own in (found - exact, deviations))
    return np.sqrt(np.divide(*squares))


@pytest.mark.parametrize("diffusivity", [1e-7, 1e-9])
def test_closed_streamlines(diffusivity):
    (x, y), u = DISK.coords, rf.Field("u", DISK)
    exact = np.cos(3 * (x**2 + y**2))
    law = x * u.diff(y) - y * u.diff(x) == diffusivity * rf.laplacian(u - exact)
    solution = rf.solve(rf.Problem(law, rf.on(DISK.boundary, u == exact)), tol=1e-2)
    points = DISK.sample(4000)
    assert relative_error(solution(points), np.cos(3 * (points**2).sum(axis=1))) < 1e-2


def vanishing_at_a_wall(power):
    (x,), u = LINE.coords, rf.Field("u", LINE)
    return rf.Problem((x**power * u.diff(x)).diff(x) == 0, rf.on(LINE.boundary, u == x))


@pytest.mark.parametrize(("power", "tol"), [(0.5, 1e-3), (0.7, 1e-3), (0.8, 1e-2)])
def test_a_diffusivity_that_vanishes_at_a_wall(power, tol):
    solution = rf.solve(vanishing_at_a_wall(power), tol=tol)
    roots = (np.arange(4000) + 0.5) / 4000
    assert relative_error(solution(x=roots**4), roots ** (4 - 4 * power), roots**3) < tol


def test_a_resistance_too_near_a_wall_for_float64_raises():
    with pytest.raises(rf.ConvergenceError):
        rf.solve(vanishing_at_a_wall(0.95), tol=0.1)


def test_conserving_the_fluxes_keeps_within_the_tolerance():
    box, contrast = rf.Box((0, 0), (1, 1)), 665.0
    (x, _), u = box.coords, rf.Field("u", box)
    ends = box.face(x=0) | box.face(x=1)
    law = rf.div(np.exp(np.log(contrast) * u) * rf.grad(u)) == 0
    problem = rf.Problem(law, rf.on(ends, u == x), rf.on(box.boundary - ends, rf.dn(u) == 0))
    solution = rf.solve(problem, tol=1e-3)
    roots, heights = (own.ravel() for own in np.meshgrid(*[(np.arange(100) + 0.5) / 100] * 2))
    exact = np.log1p((contrast - 1) * roots**3) / np.log(contrast)
    assert (
        relative_error(solution(x=roots**3, y=heights), exact, roots**2) < solution.error_estimate
    )
