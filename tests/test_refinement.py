"""Refinement spends unknowns where the solution needs them."""

import numpy as np
from benchmarks.problems import manufactured, square

import rfsolve as rf


def wave(k):
    return manufactured(square(), rf.laplacian, lambda x, y: np.sin(k * x + 1) * np.cos(k * y))


def test_an_unresolved_wave_is_not_taken_for_a_singular_corner():
    case = wave(60)
    solution = rf.solve(case.problem, tol=1e-7, activation="sin")
    assert case.error(solution) < 1e-7
    # Nineteen wavelengths a side, at eleven unknowns to each.
    assert solution.stats.unknowns < (19 * 11) ** 2


def test_the_weak_form_does_not_grade_towards_the_corners_of_a_wave():
    case = wave(60)
    solution = rf.solve(case.problem, tol=1e-7)
    assert case.error(solution) < 1e-7
    mesh, _ = solution.functions.plan
    widths = mesh.widths[mesh.leaves]
    assert widths.max() < 2.1 * widths.min()
