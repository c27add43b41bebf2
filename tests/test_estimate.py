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
