"""An initial-value problem in a periodic box, in Fourier modes for as long as those pay."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rfsolve.adapt.fourier.initial import InitialValues
from rfsolve.adapt.fourier.lines import FourierLines, Setting
from rfsolve.adapt.stepping.march import march
from rfsolve.adapt.stepping.step import Step
from rfsolve.arrays import Host
from rfsolve.budget import Stuck
from rfsolve.context import Best, Context
from rfsolve.discrete.fourier.equations import Semilinear, Unsuited, require
from rfsolve.discrete.fourier.grid import Grid
from rfsolve.discrete.fourier.pieces import in_pieces
from rfsolve.discrete.galerkin.form import weak_form
from rfsolve.problem.evolution import Evolution
from rfsolve.results.answer import Answer
from rfsolve.results.solution import Solution

logger = logging.getLogger("rfsolve")

FOURIER = "Fourier"
_MOST_POINTS = 1 << 19
_LOCAL = 0, 128, 256, 128


def in_waves(evolution: Evolution, guess: Solution | None, context: Context) -> Answer | None:
    own = replace(context, best=None)
    try:
        equations = Semilinear(evolution)
        d = len(equations.box.lower)
        most = np.full(d, (1 << 16, 1024, 128)[d - 1])
        initial = InitialValues(equations, most, context)
        least = initial.least_grid()

        def suited(grid):
            require((grid.shape <= most).all(), "narrow")

        setting = Setting(equations, initial, least.shape, suited, lambda step: None, own)
        return in_pieces(march(evolution, FourierLines.first(setting, initial.first_grid(least)), FOURIER, own))
    except Unsuited as reason:
        logger.debug("waves give way to cells: %s", reason)
    return None
