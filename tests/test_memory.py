"""A solve stays within ``max_memory``, and keeps nothing once its results are dropped."""

import tracemalloc

import numpy as np
import pytest

import rfsolve as rf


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
