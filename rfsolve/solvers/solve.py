"""`solve`: the checked answer to a problem, with nothing to tune."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rfsolve.adapt.galerkin.rounds import first_space
from rfsolve.arrays import Host
from rfsolve.backend import Backend
from rfsolve.context import Context
from rfsolve.discrete.galerkin.derivation import weak_form
from rfsolve.errors import ProblemError, named
from rfsolve.geometry.sweep import MOST_SWEPT_DIMENSIONS
from rfsolve.problem.compatibility import require_well_stated
from rfsolve.problem.creases import rounded
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.problem.variation import Lagrangian
from rfsolve.progress import showing
from rfsolve.results.answer import Answer
from rfsolve.results.expansion import jets_at
from rfsolve.results.solution import Solution
from rfsolve.solvers.galerkin.energy.minimise import minimise
from rfsolve.solvers.galerkin.steady import require_held, solve_weakly
from rfsolve.solvers.options import context_for, guesses_for
from rfsolve.symbolic.nodes import Node, Symbol

# Points at which a state is tried for meeting a crease, and the tolerance that finds its valley.
_CREASE_POINTS, _ROUNDED_TOL = 2000, 1e-3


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
        raise ProblemError(f"solve takes an rf.Problem, not {named(problem)}")
    energy = Lagrangian(problem) if problem.energies and not problem.measurements else None
    equations = energy.stationary() if energy else problem
    context = context_for(tol, backend, activation, seed, max_time, max_memory)
    guesses = guesses_for(equations, guess)
    with np.errstate(all="ignore"), showing("solve", progress):
        with context.reporting(equations):
            _require_room(equations, context)
            require_well_stated(equations)
            found = _answer(equations, energy, guesses, guess, activation, context)
            if energy:
                found = _off_creases(found, energy, equations, activation, context)
        return found.solution(equations, context.steps, context.budget.seconds())


def _require_room(equations: Problem, context: Context) -> None:
    """Past three dimensions, even the points that check a statement are large."""
    extent = equations.domain.extent
    if len(extent.axes) - extent.has_time > MOST_SWEPT_DIMENSIONS:
        from rfsolve.solvers.collocation.ridges.footprint import to_sample

        context.budget.require(to_sample(equations))


def _answer(
    equations: Problem,
    energy: Lagrangian | None,
    guesses: Mapping[Symbol, Node],
    guess: Solution | None,
    activation: str | None,
    context: Context,
) -> Answer:
    found = None
    if equations.measurements:
        # It needs scipy.sparse, which is slow to import.
        from rfsolve.solvers.fitting.fit import fit
        from rfsolve.solvers.fitting.methods import Fitter

        found = fit(Fitter(equations, guesses, guess, activation, context))
    elif not activation:
        found = _by_weak_form(equations, energy, guesses, guess, context)
    if found:
        return found
    from rfsolve.solvers.collocation.solve import by_least_squares

    if activation:
        require_held(equations, guesses, context)
    stated = energy.stated if energy else None
    return by_least_squares(equations, stated, guesses, guess, activation, context)


def _off_creases(
    found: Answer, energy: Lagrangian, equations: Problem, activation: str | None, context: Context
) -> Answer:
    """A stationary state that meets a concave kink is sought again, from the rounded minimum."""

    def values_of(level: Relation) -> Host:
        sample = level.region.draw(_CREASE_POINTS, context.rng)
        return level.at(sample).linearise(jets_at(level, sample, found.expansion))[0]

    if not (problem := rounded(energy.stated, values_of)):
        return found
    smooth, start = Lagrangian(problem), found.solution(equations, 0, 0.0)
    stationary, context.best = smooth.stationary(), None
    roughly = replace(context, tol=_ROUNDED_TOL)
    valley = _answer(stationary, smooth, guesses_for(stationary, start), None, None, roughly)
    guesses = guesses_for(equations, valley.solution(stationary, 0, 0.0))
    return _answer(equations, energy, guesses, None, activation, context)


def _by_weak_form(
    equations: Problem,
    energy: Lagrangian | None,
    guesses: Mapping[Symbol, Node],
    guess: Solution | None,
    context: Context,
) -> Answer | None:
    """None if the problem has no weak form."""
    if equations.domain.extent.has_time:
        from rfsolve.solvers.transient import by_steps

        return None if energy else by_steps(equations, guesses, guess, context)
    form = weak_form(equations)
    if not (space := form and first_space(form, context.tol, guess)):
        return None
    if energy:
        return minimise(energy, space, guesses, context)
    return solve_weakly(space, guesses, context)
