"""Refinement spends unknowns where the solution needs them."""

import numpy as np
from benchmarks.problems import manufactured, square

import rfsolve as rf


def test_an_unresolved_wave_is_not_taken_for_a_singular_corner():
    case = manufactured(square(), rf.laplacian, lambda x, y: np.sin(60 * x + 1) * np.cos(60 * y))
    solution = rf.solve(case.problem, tol=1e-7)
    assert case.error(solution) < 1e-7
    # Nineteen wavelengths a side, at eleven unknowns to each.
    assert solution.stats.unknowns < (19 * 11) ** 2
