"""Least squares on random features, for problems with no weak form and for named activations."""

from __future__ import annotations

from collections.abc import Mapping

from rfsolve.adapt.collocation.continuation import solve_or_continue
from rfsolve.adapt.collocation.start import lent_functions, starting_point
from rfsolve.adapt.collocation.survey import first_mesh, first_space
from rfsolve.budget import Stalled, Stuck
from rfsolve.context import Context
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.problem.closure import surplus_of
from rfsolve.problem.evolution import evolution_of
from rfsolve.problem.hadamard import require_rightly_placed
from rfsolve.problem.problem import Problem
from rfsolve.results.answer import Answer
from rfsolve.results.solution import Solution
from rfsolve.symbolic.nodes import Node, Symbol


def by_least_squares(
    equations: Problem,
    energy: Problem | None,
    guesses: Mapping[Symbol, Node],
    guess: Solution | None,
    activation: str | None,
    context: Context,
) -> Answer:
    """Solve some equations, which may be those that make an energy stationary."""
    space = first_space(equations, activation, context)
    try:
        return _answer(space, energy, guesses, guess, context)
    except Stuck as stuck:
        if (surplus := surplus_of(equations)) and isinstance(stuck, Stalled):
            raise Stuck(
                f"the conditions contradict each other or the equations: {surplus}"
            ) from None
        if surplus:
            raise Stuck(f"{surplus}, and they may not all be met; {stuck}") from None
        raise


def _by_steps(
    space: FeatureSpace, guesses: Mapping[Symbol, Node], guess: Solution | None, context: Context
) -> Answer | None:
    """None unless it is an initial-value problem."""
    problem = space.form.problem
    if problem.measurements or not (evolution := evolution_of(problem)):
        return None
    from rfsolve.adapt.collocation.lines.lines import first_lines
    from rfsolve.adapt.stepping.march import march
    from rfsolve.solvers.transient import by_steps

    if not space.form.extent.solid:
        # With no space, no features are needed.
        return by_steps(problem, guesses, guess, context)
    lines = first_lines(evolution, guesses, guess, space.family.activation, context)
    return march(evolution, lines, "least squares", context)


def _answer(
    space: FeatureSpace,
    energy: Problem | None,
    guesses: Mapping[Symbol, Node],
    guess: Solution | None,
    context: Context,
) -> Answer:
    """Each kind of problem has its method. The rarer ones load when they are needed."""
    if not space.form.is_swept:
        require_rightly_placed(space.form.problem)
        from rfsolve.solvers.collocation.energy.minimise import require_convex
        from rfsolve.solvers.collocation.ridges.search import search

        answer = search(space, guesses, guess, context)
        if energy:
            require_convex(energy, answer, context.rng)
        return answer
    if stepped := _by_steps(space, guesses, guess, context):
        return stepped
    require_rightly_placed(space.form.problem)
    mesh = first_mesh(space, guess, context)
    if space.form.problem.measurements:
        from rfsolve.solvers.collocation.fitting.inverse import Fitter

        return Fitter(space.form.problem, guesses, context).answer(space.on(mesh))
    space, start = starting_point(space, guesses, lent_functions(space, guess), context)
    if energy:
        from rfsolve.solvers.collocation.energy.minimise import minimise

        return minimise(energy, space, mesh, start, context)
    return solve_or_continue(space.on(mesh), start, context).answer()
