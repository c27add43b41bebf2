"""rfsolve with default options. Stating the problem and the check are in its time."""

import numpy as np

import rfsolve as rf

from .smooth import PROBLEMS


def solve(name, tol, seed):
    if name not in PROBLEMS:
        return _standard(name, tol, seed)
    problem = PROBLEMS[name]
    solution = rf.solve(_stated(problem), tol=tol, seed=seed)
    return lambda: problem.error(points := problem.fresh_points(), solution(points))


def _stated(problem):
    """From the same formulas as the peers get."""
    space = (
        rf.Ball((0, 0), 1) if problem.is_disk else rf.Box(problem.lower[-2:], problem.upper[-2:])
    )
    domain = rf.Time(0, 1) * space if problem.has_time else space
    u, given = rf.Field("u", domain), problem.exact(np, *domain.coords)
    operator = problem.react(u)[0] - rf.div((1 + problem.stiffening * u**2) * rf.grad(u))
    conditions = [rf.on(domain.boundary, u == given)]
    if problem.has_time:
        operator += u.diff(domain.coords[0])
        conditions.append(rf.on(domain.initial, u == given))
    return rf.Problem(operator == problem.source(np, *domain.coords), conditions)


def _standard(name, tol, seed):
    # Only here, since a script's time must not include importing the reference solvers.
    from benchmarks.problems import ROWS

    case = ROWS[name].build()
    solution = case.solve(tol=tol, seed=seed)
    return lambda: case.error(solution)
