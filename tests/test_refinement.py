"""Refinement spends unknowns where the solution needs them."""

from dataclasses import replace

import numpy as np
from benchmarks.problems import manufactured, square

import rfsolve as rf
from rfsolve.discrete.galerkin.derivation import weak_form
from rfsolve.discrete.galerkin.meshing import first_mesh, graded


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


def test_a_box_that_just_misses_a_corner_is_graded_with_it():
    corner = np.array([0.005, 0.4])
    domain = rf.Polygon([(-1, -1), (1, -1), (1, 1), (0.5, 1), corner, (-0.5, 1), (-1, 1)])
    u = rf.Field("u", domain)
    problem = rf.Problem(-rf.laplacian(u) == 1, rf.on(domain.boundary, u == 0))
    mesh = first_mesh(weak_form(problem))
    is_corner = np.isclose(mesh.features.lower, corner).all(axis=1)
    assert is_corner.sum() == 1
    widths = np.where(is_corner[:, None], 1e-5, mesh.features.widths)
    mesh = replace(mesh, features=mesh.features._replace(widths=widths))
    wide = mesh.locate(corner[None] - 1e-9)
    mesh = graded(mesh.split(wide, np.array([1]), corner[1:] - 1e-3))
    lower, upper = mesh.lower[mesh.leaves], mesh.upper[mesh.leaves]
    gaps = (np.maximum(lower - corner, corner - upper) / (upper - lower)).max(axis=1)
    assert ((gaps > 0.1) | ((upper - lower).max(axis=1) < 1.1e-5)).all()
