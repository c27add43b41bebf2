"""An initial-value problem, by the one time stepper."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from rfsolve.adapt.galerkin.audit import missed_by
from rfsolve.adapt.galerkin.lines import Setting, WeakLines
from rfsolve.adapt.galerkin.posedness import random_waves
from rfsolve.adapt.galerkin.rounds import first_space, lent, space_on
from rfsolve.adapt.ordinary import OrdinaryLines
from rfsolve.adapt.stepping.lines import Lines
from rfsolve.adapt.stepping.march import cheap_digits, march
from rfsolve.context import Context
from rfsolve.discrete.galerkin.derivation import weak_form
from rfsolve.discrete.galerkin.mesh import Features
from rfsolve.discrete.galerkin.meshing import graded
from rfsolve.problem.evolution import Evolution, evolution_of
from rfsolve.problem.problem import Problem
from rfsolve.problem.walls import growing_layers
from rfsolve.results.answer import WEAK_FORM, Answer
from rfsolve.results.solution import Solution
from rfsolve.symbolic.nodes import Node, Symbol

# By the dimension, the first degree beyond a steady problem's: layers want more than corners do.
_SPARE_DEGREES = (0, 0, 1, 1), (0, 2, 6, 3)
# And so many more for each digit that is cheap.
_CHEAP_DEGREES = 2
# Times that the first mesh is refined towards what its nodes miss of an ``rf.function``.
_MOST_AUDITS = 8


def by_steps(
    problem: Problem, guesses: Mapping[Symbol, Node], guess: Solution | None, context: Context
) -> Answer | None:
    """None if it is no initial-value problem, or has no weak form."""
    if problem.measurements or not (evolution := evolution_of(problem, budget=context.budget)):
        return None
    if problem.periods:
        from rfsolve.solvers.periodic import in_waves

        if answer := in_waves(evolution, guess, context):
            return answer
    lines = first_lines(evolution, guesses, context, guess)
    context.budget.require()
    return march(evolution, lines, WEAK_FORM, context) if lines else None


def first_lines(
    evolution: Evolution,
    guesses: Mapping[Symbol, Node],
    context: Context,
    guess: Solution | None = None,
) -> Lines | None:
    """The weak form on its first mesh, or ordinary equations; None for anything else."""
    problem, relations = evolution.spatial, evolution.spatial.relations
    if problem.domain.extent.solid:
        return _weak_lines(evolution, guesses, guess, context)
    is_square = len(relations) + len(evolution.held) == len(problem.symbols)
    is_plain = is_square and all(relation.is_interior for relation in relations)
    return OrdinaryLines(evolution, guesses, context.budget) if is_plain else None


def _weak_lines(
    evolution: Evolution, guesses: Mapping[Symbol, Node], guess: Solution | None, context: Context
) -> WeakLines | None:
    timing = evolution.timing(evolution.span[0], [*evolution.breaks, evolution.span[1]][0])
    if not (form := weak_form(evolution.spatial, [*evolution.held_twins], timing)):
        return None
    initial = [*map(evolution.valued, evolution.initial.values())]
    form = replace(form, problem=evolution.as_data(form.problem), initial=initial)
    spare = _SPARE_DEGREES[evolution.order > 1][form.dimension]
    spare += _CHEAP_DEGREES * cheap_digits(evolution, context.tol)
    if not (space := first_space(form, context.tol, spare=spare)):
        return None
    if layers := growing_layers(evolution, space.degree):
        mesh = graded(space.cells.mesh.with_features(Features.smooth(*layers.narrows)))
        space = space_on(space.form, mesh, space.degree, context.tol)
    waves, gain = random_waves(form, context.rng), layers.rate if layers else 0.0
    for _ in range(_MOST_AUDITS):
        setting = Setting(evolution, guesses, space.cells.mesh, space.degree, waves, context, gain)
        if not (missed := missed_by((lines := WeakLines(setting, space)).system, context.rng)):
            break
        mesh = graded(space.cells.mesh.with_features(missed))
        space = space_on(space.form, mesh, space.degree, context.tol)
    mesh, degree = lent(setting.base, setting.degree, guess)
    if len(mesh.lower) == len(setting.base.lower) and degree == setting.degree:
        return lines
    return WeakLines(setting, space_on(space.form, mesh, degree, context.tol))
