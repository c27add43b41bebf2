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
from rfsolve.discrete.fourier.equations import Semilinear, Unsuited, require
from rfsolve.discrete.fourier.pieces import in_pieces
from rfsolve.discrete.galerkin.derivation import weak_form
from rfsolve.problem.evolution import Evolution
from rfsolve.problem.hot_spots import hot_spots
from rfsolve.problem.narrow.narrows import Narrows
from rfsolve.problem.narrow.search import Lookout
from rfsolve.problem.problem import Problem
from rfsolve.results.answer import FOURIER, Answer
from rfsolve.results.expansion import Expansion
from rfsolve.results.solution import Solution
from rfsolve.results.trajectory import Trajectory

logger = logging.getLogger("rfsolve")

# A field is taken to be smooth in parts of the box so many points wide.
_SMOOTH_POINTS = 8
# The points for each cell that a hot spot would ask for.
_SPOT_POINTS = 2


def in_waves(evolution: Evolution, guess: Solution | None, context: Context) -> Answer | None:
    """None if the problem is of another kind, or proves to be better left to the cells."""
    own = replace(context, best=None)
    try:
        answer = in_pieces(march(evolution, _first_lines(evolution, guess, own), FOURIER, own))
        _require_none_missed(evolution.stated, answer.expansion, context.tol)
        return answer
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


def _require_none_missed(problem: Problem, functions: Expansion | Trajectory, tol: float) -> None:
    """Only cells can close in on what is narrow in the unknowns."""
    if lookout := Lookout((r.region, r.residual) for r in problem.relations if r.is_interior):
        box = problem.domain.extent.box
        widths = (box.upper - box.lower) * np.append(np.inf, _SMOOTH_POINTS / functions.plan)
        grid = Narrows(box.lower[None], box.upper[None], widths[None])
        windows = [part for window in functions.windows() for part in grid.parts(window)]
        require(
            not lookout.missed(windows, functions.jets, tol), "a term is narrow in the unknowns"
        )


def _first_lines(evolution: Evolution, guess: Solution | None, context: Context) -> FourierLines:
    equations, timing = Semilinear(evolution), evolution.timing(*evolution.span)
    limits = Limits(equations, lambda: bool(weak_form(evolution.spatial, timing=timing)))
    initial = InitialValues(equations, limits, context)
    least = initial.least_grid()
    if spots := hot_spots(evolution):
        sides = equations.box.upper - equations.box.lower
        least = least.resized(np.maximum(least.shape, _SPOT_POINTS * sides / spots.widths.min(0)))
        limits.require_grid(least.shape)
    grid = initial.first_grid(least)
    lent = getattr(guess and guess.functions, "plan", None)
    if isinstance(lent, np.ndarray) and lent.shape == grid.shape.shape:
        grid = grid.resized(np.maximum(grid.shape, lent))
    return FourierLines.first(Setting(initial, least.shape, limits, context), equations, grid)
