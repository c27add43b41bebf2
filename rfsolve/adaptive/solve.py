"""Least squares on random features, for problems with no weak form and for named activations."""

from __future__ import annotations

from collections.abc import Mapping

from rfsolve.adapt.context import Context
from rfsolve.adaptive.continuation import solve_or_continue
from rfsolve.adaptive.diagnosis import require_covered
from rfsolve.adaptive.march import can_march, march
from rfsolve.adaptive.narrow import post_sentinels
from rfsolve.adaptive.run import Run, answer_of
from rfsolve.adaptive.setup import Setup
from rfsolve.budget import Stuck
from rfsolve.errors import ProblemError
from rfsolve.geometry.sweep import MOST_SWEPT_DIMENSIONS
from rfsolve.problem.problem import Problem
from rfsolve.results.answer import Answer
from rfsolve.results.solution import Solution
from rfsolve.symbolic.nodes import Node, Symbol


def configure(problem: Problem, context: Context, activation: str | None) -> Setup:
    """The setup for a problem, of the kind that its dimension needs."""
    kind: type[Setup] = Setup
    solid = problem.domain.extent.solid
    if solid and solid.dimension > MOST_SWEPT_DIMENSIONS:
        from rfsolve.adaptive.ridges.setup import RidgeSetup

        kind = RidgeSetup
        if problem.totals or problem.measurements:
            raise ProblemError(
                "past three space dimensions, solve takes no rf.integral of an unknown and no "
                "rf.observe; a value at a point can be stated with rf.on(domain.at(point), ...)"
            )
    # Sines measured as fast as the others or faster, on smooth and on sharp problems.
    setup = kind(
        problem, context.backend, activation or "sin", context.rng, context.budget, context.tol
    )
    require_covered(setup)
    return setup


def by_least_squares(
    equations: Problem,
    energy: Problem | None,
    context: Context,
    activation: str | None,
    guesses: Mapping[Symbol, Node],
    guess: Solution | None,
) -> Solution:
    """Solve some equations, which may be those that make an energy stationary."""
    run = Run(configure(equations, context, activation), guesses, guess)
    try:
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
        return answer_of(checked)._replace(
            standard_errors=fitter.noise.standard_errors(checked.fine)
        )
    return answer_of(solve_or_continue(run.adapter, run.slab, run.mesh(), run.start(), setup.tol))
