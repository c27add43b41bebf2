"""The error estimate: a second solve, with new features at new points."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rfsolve.adapt.collocation.estimate import Fit, norm
from rfsolve.adapt.collocation.refine import enriched
from rfsolve.arrays import Host
from rfsolve.discrete.collocation.form import StrongForm
from rfsolve.discrete.collocation.partition import Cell
from rfsolve.discrete.collocation.system import CollocationSystem
from rfsolve.geometry.partition import map_leaves
from rfsolve.results.answer import Answer
from rfsolve.results.expansion import Expansion, Functions

# The finer solve's error is the difference of the two, times their predictions' ratio, times this.
_MARGIN = 5.0
# It is never more than this times the difference.
_MOST_SHARE = 2.0
# The further apart the two are, the less that ratio is trusted: it counts to this power.
_CAUTION = 0.75
# With several fields the error measured up to twice that, as for the flux in Darcy's law.
_SYSTEM_MARGIN = 3.0
# Nor is it less than this many predicted errors; the true one measured up to half of that.
_OVER_PREDICTED = 3.0
# A cell that keeps more than this of its prediction is singular.
_STUBBORN = 0.3
# A well-posed problem's sensitivity grows two or three times with four more degrees.
_SOFTENING = 10.0
# A check with more matrix entries than this does not keep the first solve's for a next round.
_LARGE = 2e7


Converge = Callable[[CollocationSystem, Functions, float, bool, Fit | None], Fit]
"""Solves a system from a start to a tolerance, maybe for the last time, after an earlier fit."""


def finer_share(ratios: Host | float, form: StrongForm) -> Host:
    """The finer of two solves' error over their difference, given the ratio of their residuals."""
    margin = _SYSTEM_MARGIN if form.varies.sum() > 1 else 1.0
    return np.asarray(
        np.minimum(margin * np.maximum(_MARGIN * ratios, ratios**_CAUTION), _MOST_SHARE)
    )


def check(fit: Fit, tol: float, converge: Converge) -> Checked:
    """Solve again on the same cells with higher degrees."""
    context = fit.system.context
    system = CollocationSystem(fit.space.on(enriched(fit)), context)
    entries = sum(element.entries for element in system.elements)
    if entries > _LARGE or not context.budget.affords(2 * entries):
        fit.release()
    return Checked.of(fit, converge(system, fit.step.expansion, tol, True, None))


def check_from_below(fit: Fit, tol: float, converge: Converge) -> Checked:
    """Solve again with lower degrees, which is cheaper, for a fit that should be good enough."""

    def lowered(cell: Cell) -> Cell:
        return replace(cell, degrees=tuple(max(p - 2, 2) for p in cell.degrees))

    system = CollocationSystem(
        fit.space.on(map_leaves(fit.space.mesh, lowered)), fit.system.context
    )
    return Checked.between(converge(system, fit.step.expansion, tol, False, None), fit)


@dataclass(frozen=True)
class Checked:
    """Two solves, of which the finer is the answer."""

    coarse: Fit
    fine: Fit
    difference: Host
    """The symbols' differences at the finer one's points."""
    reached: Fit
    """Whichever of the two the refinement arrived at."""

    @classmethod
    def of(cls, coarse: Fit, fine: Fit) -> Checked:
        """Compare a fit with the one that it started from."""
        difference = (fine.step.jets - fine.start)[: len(fine.form.symbols)]
        return cls(coarse, fine, difference, coarse)

    @classmethod
    def between(cls, coarse: Fit, fine: Fit) -> Checked:
        """Compare any two fits on the same cells."""
        values = fine.system.values(coarse.step.expansion)
        return cls(coarse, fine, fine.step.jets[: len(values)] - values, fine)

    @cached_property
    def error(self) -> float:
        """The estimated relative error of the finer solve.

        Its own predicted error covers an axis whose degree the check did not raise.
        """
        coarse, fine = self.coarse.predicted, self.fine.predicted
        ratio = fine / coarse if coarse else 1.0
        share = float(finer_share(ratio, self.fine.form))
        measured = share * self.fine.relative(self.difference)
        error = max(math.hypot(measured, self._stubborn), _OVER_PREDICTED * fine) + self.fine.bias
        # The residual does not show how well the cells suit a regularised field.
        return max(error, norm(self.differences)) if self.fine.form.penalties else error

    @property
    def differences(self) -> Host:
        """The relative difference of the two solves in each cell."""
        system = self.fine.system
        sizes = system.form.by_symbol(self.fine.sizes)
        squares = ((self.difference / sizes[:, None]) ** 2).sum(axis=0) * system.shares
        starts = np.cumsum([0] + [len(element.points) for element in system.elements[:-1]])
        return np.asarray(np.sqrt(np.add.reduceat(squares, starts)))

    @property
    def multiple(self) -> float:
        """The multiple of the difference that is as large as the error."""
        distance = self.fine.relative(self.difference)
        return self.error / distance if distance else 0.0

    @property
    def error_terms(self) -> list[Expansion]:
        """Functions whose sum stands for the error."""
        fine, coarse = self.fine.step.expansion, self.coarse.step.expansion
        return [fine.scaled(self.multiple), coarse.scaled(-self.multiple)]

    def answer(self) -> Answer:
        """The finer solve."""
        self.fine.step.expansion.plan = self.reached.space.mesh
        return Answer(self.fine.step.expansion, self.error, self.error_terms)

    @property
    def is_rising(self) -> bool:
        """Whether the sensitivity grows with the degree by more than a corner would make it."""
        coarse, fine = self.coarse.factors.sensitivities, self.fine.factors.sensitivities
        return bool((fine > _SOFTENING**0.5 * coarse).any())

    @property
    def is_softening(self) -> bool:
        """Whether the sensitivity leaps with the degree, as when a free function comes in reach."""
        coarse, fine = self.coarse.factors.sensitivities, self.fine.factors.sensitivities
        richer, poorer = (
            max(fit.system.elements[0].cell.degrees) for fit in (self.fine, self.coarse)
        )
        is_small = richer - poorer <= 2 and self.reached is self.fine
        return bool((fine > _SOFTENING ** (0.5 if is_small else 1) * coarse).any())

    def confirms(self, tol: float) -> bool:
        """Whether the error is below a tolerance, and not only that of one of many solutions."""
        return self.error <= tol and not self.is_softening

    @property
    def _stubborn(self) -> float:
        """The error of cells that more features did not help: both solves may share it.

        That happens at a re-entrant corner, whose error spreads over the whole domain.
        """
        stubborn = self.fine.predictions > _STUBBORN * self.coarse.predictions
        return float(np.linalg.norm(self.fine.corner_errors[stubborn]))
