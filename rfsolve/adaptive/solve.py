"""`solve`: the checked answer to a problem, with nothing to tune."""

from __future__ import annotations

import numpy as np

from rfsolve.adaptive.budget import Stuck
from rfsolve.adaptive.continuation import solve_or_continue
from rfsolve.adaptive.diagnosis import require_compatible, require_covered
from rfsolve.adaptive.march import can_march, march
from rfsolve.adaptive.narrow import post_sentinels
from rfsolve.adaptive.options import configure
from rfsolve.adaptive.run import Answer, Run
from rfsolve.backend import Backend
from rfsolve.errors import ProblemError
from rfsolve.problem.problem import Problem
from rfsolve.problem.variation import Lagrangian
from rfsolve.progress import showing
from rfsolve.results.solution import Solution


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
    setup = configure(equations, tol, backend, activation, seed, max_time, max_memory)
    require_compatible(setup)
    require_covered(setup)
    run = Run(setup, guess)
    try:
        with np.errstate(all="ignore"), showing("solve", progress):
            return run.solution(_answer(run, energy, may_choose=activation is None))
    except Stuck as stuck:
        failure = run.failure(stuck)
    raise failure


def _answer(run: Run, energy: Problem | None, may_choose: bool) -> Answer:
    """Each kind of problem has its method. The rarer ones load when they are needed."""
    setup = run.setup
    if not setup.is_swept:
        from rfsolve.adaptive.energy.minimise import require_convex
        from rfsolve.adaptive.ridges.search import search

        answer = Answer(*search(run.adapter, run.slab, run.cell, run.start, setup.tol))
        if energy:
            require_convex(run, energy, answer)
        return answer
    if can_march(setup):
        if may_choose and setup.problem.periods:
            from rfsolve.adaptive.periodic.march import march_in_waves

            if in_waves := march_in_waves(run.slab):
                return in_waves
        return march(run)
    post_sentinels(run.slab)
    if energy:
        from rfsolve.adaptive.energy.minimise import minimise

        return minimise(run, energy)
    if setup.problem.measurements:
        from rfsolve.adaptive.fitting.inverse import Fitter

        run.adapter = fitter = Fitter(run.slab, run.guesses)
        checked = fitter.fit(run.mesh(), setup.tol)
        return Answer.of(checked)._replace(
            standard_errors=fitter.noise.standard_errors(checked.fine)
        )
    return Answer.of(solve_or_continue(run.adapter, run.slab, run.mesh(), run.start(), setup.tol))
