"""rfsolve with default options. Stating the problem and the check are in its time."""

from benchmarks.problems import ROWS

import rfsolve as rf


def solve(name, tol, seed):
    case = ROWS[name].build()
    solution = rf.solve(case.problem, tol=tol, seed=seed)
    return lambda: case.error(solution)
