"""An initial-value problem, by the one time stepper."""

from __future__ import annotations

from dataclasses import replace

from rfsolve.adapt.galerkin.lines import WeakLines
from rfsolve.adapt.galerkin.posedness import random_waves
from rfsolve.adapt.galerkin.rounds import first_space
from rfsolve.adapt.ordinary import OrdinaryLines
from rfsolve.adapt.stepping.march import march
from rfsolve.context import Context
from rfsolve.discrete.galerkin.form import weak_form
from rfsolve.problem.evolution import evolution_of
from rfsolve.problem.problem import Problem
from rfsolve.results.answer import WEAK_FORM, Answer


def by_steps(problem: Problem, context: Context) -> Answer | None:
    """None if it is no initial-value problem, or has no weak form."""
    if problem.measurements or not (evolution := evolution_of(problem)):
        return None
    if problem.domain.extent.solid is None:
        return march(evolution, OrdinaryLines(evolution), evolution.breaks, WEAK_FORM, context)
    if not (form := weak_form(evolution.spatial, timing=evolution.timing)):
        return None
    if not (space := first_space(replace(form, initial=[*evolution.initial.values()]), context.tol)):
        return None
    lines = WeakLines(evolution, space, space.cells.mesh, random_waves(form, context.rng), context)
    return march(evolution, lines, evolution.breaks, WEAK_FORM, context)
