"""`solve`: the checked answer to a problem, with nothing to tune."""

from __future__ import annotations

import numpy as np

from rfsolve.backend import Backend
from rfsolve.budget import Stuck
from rfsolve.discrete.form import weak_form
from rfsolve.errors import ProblemError
from rfsolve.problem.compatibility import require_compatible
from rfsolve.problem.junctions import require_no_checkerboard
from rfsolve.problem.problem import Problem
from rfsolve.problem.variation import Lagrangian
from rfsolve.progress import showing
from rfsolve.results.solution import Solution
from rfsolve.solvers.options import context_for, guesses_for
from rfsolve.solvers.steady import first_space, solve_weakly


def solve(
    problem: Problem,
    *,
    tol: float = 1e-6,
    backend: str | Backend = "numpy",
    activation: str | None = None,
    guess: Solution | None = None,
    seed: int = 0,
    max_time: float | None = None,
    max_memory: float | None = None,
    progress: bool | None = None,
) -> Solution:
    """Solve a problem to a tolerance, or raise.

    Parameters
    ----------
    tol
        The L2 error wanted in every field, relative to its deviation from its mean.
    backend
        ``"numpy"``, or ``"cupy"`` for a GPU.
    activation
        ``"tanh"``, ``"sigmoid"``, ``"arctan"`` or ``"sin"``; None lets the solver choose.
    guess
        An earlier solution to start from, matched by field name. It overrides ``Field.guess``,
        and lends its cells.
    seed
        The same seed gives the same answer.
    max_time, max_memory
        Limits in seconds and bytes; by default 300 s and 12 GB.
    progress
        Whether to show a line of progress. None shows one after two seconds, if tqdm is installed
        and a person is watching. Details go to the ``rfsolve`` logger.

    Raises
    ------
    ProblemError
        If the problem is stated wrongly, has many solutions or contradicts itself.
    ConvergenceError
        If the tolerance was not met. Its ``solution`` is the best one found.
    """
    if not isinstance(problem, Problem):
        raise ProblemError(f"solve takes an rf.Problem, not {problem!r}")
    energy = problem if problem.energies and not problem.measurements else None
    equations = Lagrangian(problem).stationary() if energy else problem
    context = context_for(tol, backend, activation, seed, max_time, max_memory)
    guesses = guesses_for(equations, guess)
    with np.errstate(all="ignore"), showing("solve", progress):
        require_compatible(equations)
        require_no_checkerboard(equations)
        form = weak_form(equations) if activation is None else None
        if (
            form
            and not energy
            and (
                space := first_space(
                    form, context, guess and getattr(guess.functions, "plan", None)
                )
            )
        ):
            try:
                answer = solve_weakly(space, guesses, context)
                return answer.solution(equations, context.steps, context.budget.seconds())
            except Stuck as stuck:
                failure = context.failure(equations, stuck)
            raise failure
        from rfsolve.adaptive.run import Run
        from rfsolve.adaptive.solve import configure, least_squares

        run = Run(configure(equations, context, activation), guesses, guess)
        try:
            return run.solution(least_squares(run, energy, may_choose=activation is None))
        except Stuck as stuck:
            failure = run.failure(stuck)
    raise failure
