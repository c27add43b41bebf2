"""Checks that the tests of engineers' problems share."""

import pickle

import numpy as np
from benchmarks.problems import ROWS, relative_error

import rfsolve as rf


def error(solution, expression, formula):
    """The true error of an expression, as ``tol`` defines it."""
    points = solution.domain.sample(5000, seed=1)
    return relative_error(solution[expression](points), np.transpose(formula(*points.T)))


def solved(*items, formulas, tol=1e-8, **options):
    """A solution, whose fields of some names have been found to be within ``tol`` of formulas."""
    solution = rf.solve(rf.Problem(*items), tol=tol, **options)
    assert max(error(solution, name, formula) for name, formula in formulas.items()) <= tol
    return solution


def assert_row_is_met(name, tol=None, **options):
    case, tol = ROWS[name].build(), tol or ROWS[name].tol
    solution = case.solve(tol=tol, **options)
    assert solution.error_estimate <= tol
    assert case.error(solution) <= tol


def copied(thing):
    return pickle.loads(pickle.dumps(thing))


def assert_survives(solution, folder):
    """Saving and pickling keep the unknowns' values, errors and standard errors."""
    solution.save(folder / "solution")
    points = solution.domain.sample(50)
    for other in rf.load(folder / "solution"), copied(solution):
        assert other.standard_errors == solution.standard_errors
        for name in solution.unknowns:
            np.testing.assert_array_equal(other.solved(name)(points), solution.solved(name)(points))
            assert other.error_of(name) == solution.error_of(name)
