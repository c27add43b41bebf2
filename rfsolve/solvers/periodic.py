"""An initial-value problem in a periodic box, in Fourier modes for as long as those pay."""

from __future__ import annotations

import logging
from dataclasses import replace

import numpy as np

from rfsolve.adapt.fourier.initial import InitialValues
from rfsolve.adapt.fourier.limits import Limits
from rfsolve.adapt.fourier.lines import FourierLines, Setting
from rfsolve.adapt.stepping.march import march
from rfsolve.budget import Stuck
from rfsolve.context import Best, Context
from rfsolve.discrete.fourier.equations import Semilinear, Unsuited
from rfsolve.discrete.fourier.pieces import in_pieces
from rfsolve.discrete.galerkin.form import weak_form
from rfsolve.problem.evolution import Evolution
from rfsolve.results.answer import Answer
from rfsolve.results.solution import Solution

logger = logging.getLogger("rfsolve")

_FORMULATION = "Fourier"


def in_waves(evolution: Evolution, guess: Solution | None, context: Context) -> Answer | None:
    """None if the problem is of another kind, or proves to be better left to the cells."""
    own = replace(context, best=None)
    try:
        return in_pieces(march(evolution, _first_lines(evolution, guess, own), _FORMULATION, own))
    except (Unsuited, Stuck) as reason:
        logger.debug("waves give way to cells: %s", reason)
    finally:
        context.steps = own.steps
    try:
        context.budget.require()
    except Stuck:
        if best := own.best:
            context.best = Best(lambda: in_pieces(best.answer()), best.error)
        raise
    return None


def _first_lines(evolution: Evolution, guess: Solution | None, context: Context) -> FourierLines:
    equations, timing = Semilinear(evolution), evolution.timing(*evolution.span)
    limits = Limits(equations, lambda: bool(weak_form(evolution.spatial, timing=timing)))
    initial = InitialValues(equations, limits, context)
    grid = initial.first_grid(least := initial.least_grid())
    lent = getattr(guess and guess.functions, "plan", None)
    if isinstance(lent, np.ndarray) and lent.shape == grid.shape.shape:
        grid = grid.resized(np.maximum(grid.shape, lent))
    return FourierLines.first(Setting(initial, least.shape, limits, context), equations, grid)
