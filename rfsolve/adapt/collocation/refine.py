"""Choosing between more features and more cells, axis by axis.

The Chebyshev coefficients of the solution along a cell's lines say how fast the error falls with
the degree. Where a modest degree will do, the cell gets it; elsewhere it is cut.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rfsolve.adapt.collocation.decay import Decay, measure_decay
from rfsolve.adapt.collocation.estimate import Fit, Judged
from rfsolve.adapt.collocation.grading import (
    graded_around,
    graded_towards,
    singular_corner,
    small_holes,
)
from rfsolve.arrays import Host
from rfsolve.budget import TOO_FINE, Stalled
from rfsolve.discrete.collocation.degrees import HALF_DEGREE, Limits
from rfsolve.discrete.collocation.partition import Cell, Partition, cut, separate
from rfsolve.geometry.partition import Split, map_leaves
from rfsolve.models.sampling import feature_count

# Cells within these factors of the worst get more features, or are cut; the residual of the rest
# may be its doing.
_RAISE_SHARE, _CUT_SHARE, _SINGULAR_SHARE = 0.01, 0.07, 0.02
# So may that of a cell whose tail is this small beside that of a neighbour that is cut.
_POLLUTED = 0.1
# Beside the roughest axis's tail, one this small may be its noise, or can be left as it is.
_NOISE_SHARE, _NEGLIGIBLE_SHARE = 0.05, 0.02
# A cell that converges fast gets the highest degree even if it seems to need this much more.
_BENEFIT_OF_DOUBT = 1.3
# Smooth functions' residuals gather at corners too; a singular one also decays more slowly than
# this. By whether cells are costly, when a false alarm is.
_SINGULAR_DECAY = {False: 1.0, True: 0.6}
# A costly degree rises by at most this: decay speeds up, so a longer forecast overshoots.
_COSTLY_LEAP = 4
# Higher degrees have helped if they leave less than this of the error.
_HELPED = 0.7


def enriched(fit: Fit) -> Partition:
    """The mesh of the check: higher degrees, so that the features and the points are all new."""
    limits, cells = fit.space.family.limits, {}
    for number, element in enumerate(fit.system.elements):
        degrees = np.array(element.cell.degrees)
        steps = limits.check_step(degrees)
        if limits.is_costly:
            tails = measure_decay(fit, number).tails
            steps[tails < _NEGLIGIBLE_SHARE * tails.max()] = 0
        cells[element.cell] = replace(element.cell, degrees=limits.even(degrees + steps))
    return map_leaves(fit.space.mesh, cells.__getitem__)


def is_richer(fit: Fit, other: Fit) -> bool:
    """Whether a fit is on the same cells as another, each with more features."""
    cells, others = ([element.cell for element in f.system.elements] for f in (fit, other))
    return len(cells) == len(others) and all(
        new.window is old.window and feature_count(new.degrees) > feature_count(old.degrees)
        for new, old in zip(cells, others, strict=True)
    )


def can_climb(check: Fit) -> bool:
    """Whether a check that failed is the best next mesh: a lone cell with degrees to spare."""
    (first, *others), limit = check.system.elements, check.system.space.family.limits
    degrees = first.cell.degrees
    return (
        not others
        and max(degrees) <= limit.most_alone
        and feature_count(degrees) <= 2 * limit.features
    )


def refined(fit: Judged, goal: float) -> Partition:
    """A mesh whose predicted error should be below the goal, or on the way there."""
    system, errors = fit.system, fit.indicators
    allowed, plan = _allowance(errors, goal), _Changes(fit)
    for number in np.argsort(-errors).tolist():
        is_enough = plan.changes or errors[number] < plan.least_share * errors.max()
        if is_enough and errors[number] < max(allowed, plan.least_share * errors.max()):
            break
        if system.elements[number].cell not in plan.changes:
            plan.improve(number, max(2.0, 2 * errors[number] / allowed))
    if not plan.changes:
        raise Stalled(TOO_FINE)
    return map_leaves(fit.space.mesh, lambda cell: plan.changes.get(cell, cell))


class _Changes:
    """The changes of one round, decided from the worst cell down."""

    def __init__(self, fit: Judged) -> None:
        self._fit, self._tails = fit, np.zeros(len(fit.predictions))
        self.changes: dict[Cell, Partition] = {}
        self.least_share = _RAISE_SHARE

    def improve(self, number: int, gain: float) -> None:
        """Plan to divide a cell's error by ``gain``."""
        fit, system, form = self._fit, self._fit.system, self._fit.form
        limits = fit.space.family.limits
        cell = system.elements[number].cell
        if isinstance(apart := separate(form, cell), Split):
            self.changes[cell] = apart
            return
        decay = measure_decay(fit, number)
        around = system.neighbours[(system.neighbours == number).any(axis=1)]
        if decay.tails.max() < _POLLUTED * self._tails[around].max(initial=0):
            return
        error = float(fit.predictions[number])
        wanted, corner = decay.degrees_for(gain), singular_corner(fit, number, decay.is_resolved)
        if error > cell.promised:
            wanted[decay.tails >= _NOISE_SHARE * decay.tails.max()] = np.inf
        slow = decay.rates[decay.tails.argmax()] < _SINGULAR_DECAY[limits.is_costly]
        if corner and (cell.is_singular or (slow and (wanted > decay.degrees + 2).any())):
            self.changes |= graded_towards(system, cell, corner, gain)
            self.least_share, self._tails[number] = _SINGULAR_SHARE, decay.tails.max()
            return
        degrees, rough = _raise_or_cut(limits, len(system.elements) == 1, decay, wanted)
        if rough.any() and fit.indicators[number] < _CUT_SHARE * fit.indicators.max():
            return
        if rough.any() and (holes := small_holes(form, cell)):
            parts = {e.cell: graded_around(fit.space, e.cell, holes) for e in system.elements}
            self.changes |= {old: new for old, new in parts.items() if new is not old}
            self.least_share = 1.0
            return
        self._tails[number] = decay.tails.max() * rough.any()
        cuts = dict.fromkeys(np.flatnonzero(rough).tolist(), 0.5)
        # A cell far from resolved may well get worse before it gets better.
        promised = np.inf if cuts or not decay.is_resolved else _HELPED * error
        changed = Cell(cell.window, limits.even(degrees), promised=promised)
        self.changes[cell] = cut(form, changed, cuts)


def _allowance(errors: Host, goal: float) -> float:
    """The level to which the greater errors must fall for their norm to be the goal."""
    squares = np.sort(errors) ** 2
    levels = (goal**2 - (np.cumsum(squares) - squares)) / np.arange(len(errors), 0, -1)
    return float(np.sqrt(levels.max()))


def _raise_or_cut(limit: Limits, alone: bool, decay: Decay, wanted: Host) -> tuple[Host, Host]:
    """The next degrees of a cell or its parts, and which columns to cut it across."""
    now = decay.degrees
    most = limit.most_alone if alone else limit.most
    # An axis far smoother than the roughest waits: its tail may be the other's noise.
    tails = decay.tails / decay.tails.max()
    reach = np.where(decay.is_slow | (now >= most), 1, _BENEFIT_OF_DOUBT) * most
    waits = tails < _NOISE_SHARE
    rough = (wanted > reach) & ~waits
    wanted = np.where(
        waits & (decay.is_slow | (wanted > most)), np.minimum(wanted, now + 2), wanted
    )
    # Rounding a costly degree up by habit would double the work; the roughest still gets a step.
    wanted = np.maximum(wanted - limit.is_costly, (now + 1) * (tails == 1))
    raised = np.clip(
        wanted,
        0 if alone else now,
        np.maximum(now, np.minimum(now + _COSTLY_LEAP if limit.is_costly else 2 * now + 2, most)),
    )
    if not rough.any() and feature_count(limit.even(raised)) > limit.features * (1 + alone):
        rough[np.where(raised > now, raised, 0).argmax()] = True
    if not rough.any():
        return raised, rough
    rough |= decay.is_broken
    halved = np.clip(HALF_DEGREE * np.minimum(wanted, now + 8), limit.first, limit.most)
    halved = np.where(
        (decay.is_slow & (limit.is_costly | (now >= most))) | np.isinf(wanted), limit.first, halved
    )
    return np.where(rough, halved, np.minimum(now, limit.most)), rough
