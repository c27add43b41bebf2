"""`eigs`: checked eigenvalues and eigenfunctions."""

from __future__ import annotations

import contextlib
from functools import partial

import numpy as np

from rfsolve import limits
from rfsolve.adapt.galerkin.rounds import first_space
from rfsolve.arrays import Host, finite_number, whole_number
from rfsolve.backend import Backend
from rfsolve.context import Context
from rfsolve.discrete.galerkin.derivation import weak_form
from rfsolve.errors import ConvergenceError, ProblemError, named
from rfsolve.problem.compatibility import require_well_stated
from rfsolve.problem.pencil import NO_LOWEST, Pencil
from rfsolve.problem.problem import Problem
from rfsolve.problem.similarity import shared_growth
from rfsolve.problem.unknowns import Parameter
from rfsolve.progress import showing
from rfsolve.results.solution import Solution
from rfsolve.solvers.galerkin.spectra.modes import find_modes, is_pencil
from rfsolve.solvers.options import context_for, guesses_for

_MOST_MODES = limits.Limit(1000, "eigenvalues in one call", "ask for those near= several values")


def eigs(
    problem: Problem,
    eigenvalue: Parameter,
    k: int = 6,
    *,
    near: float | None = None,
    tol: float = 1e-6,
    backend: str | Backend = "numpy",
    activation: str | None = None,
    guess: Solution | None = None,
    seed: int = 0,
    max_time: float | None = None,
    max_memory: float | None = None,
    progress: bool | None = None,
) -> tuple[Host, list[Solution]]:
    """The ``k`` lowest eigenvalues, or those nearest ``near``, and their eigenfunctions.

    ``eigenvalue`` is a Parameter that enters the problem linearly. The values ascend, and are
    repeated by multiplicity. The functions have unit L2 norm. ``tol`` is the relative error of
    each value and each function; a ``guess`` lends its cells. The rest is as for ``solve``.
    """
    if not isinstance(problem, Problem):
        raise ProblemError(f"eigs takes an rf.Problem, not {named(problem)}")
    count = _MOST_MODES.require(whole_number(k, "k", 1))
    target = None if near is None else finite_number(near, "near")
    pencil = Pencil(problem, eigenvalue)
    context = context_for(tol, backend, activation, seed, max_time, max_memory)
    guesses_for(pencil.problem, guess)
    with np.errstate(all="ignore"), showing("eigs", progress):
        require_well_stated(pencil.problem)
        if target is None and not pencil.has_lowest:
            raise ProblemError(NO_LOWEST)
        find = partial(_spectrum, eigenvalue, count, target, activation, guess)
        if (growth := shared_growth(pencil, context.tol)) is not None:
            from rfsolve.solvers.rescaling import by_rescaling

            # Modes that are not all large in the same place may be better found as they are.
            with contextlib.suppress(ConvergenceError):
                return by_rescaling(find, problem, eigenvalue, growth, context)
        return find(problem, pencil, context)


def _spectrum(
    eigenvalue: Parameter,
    count: int,
    target: float | None,
    activation: str | None,
    guess: Solution | None,
    problem: Problem,
    pencil: Pencil,
    context: Context,
) -> tuple[Host, list[Solution]]:
    # Only least squares refines for a kernel before any mode has its shape.
    form = None if activation or pencil.has_kernel else weak_form(problem, eigenvalue.symbols)
    if not (space := form and first_space(form, context.tol, guess)) or not is_pencil(space):
        from rfsolve.solvers.collocation.spectra.eigs import by_least_squares, require_none_lower

        values, found = by_least_squares(pencil, count, target, context, activation, guess)
        if target is None and not any(unknown.is_complex for unknown in pencil.problem.unknowns):
            require_none_lower(pencil, values, context, activation)
        return values, found
    with context.reporting(problem):
        values, modes = find_modes(space, pencil, count, target, context)
    # A real Parameter cannot hold a complex value.
    stated = [problem if eigenvalue.is_complex or not v.imag else pencil.problem for v in values]
    pairs, seconds = zip(modes, stated, strict=True), context.budget.seconds()
    return values, [mode.solution(own, context.steps, seconds) for mode, own in pairs]
