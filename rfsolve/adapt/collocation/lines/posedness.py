"""Recognising evolutions with many solutions, or with none that refinement can reach."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rfsolve.adapt.loop import GAIN
from rfsolve.arrays import UNDERFLOW
from rfsolve.budget import Stalled
from rfsolve.discrete.collocation.lines.system import Jacobians, SemiDiscrete
from rfsolve.discrete.collocation.lines.weighted import Weighted, term_sizes, units_for
from rfsolve.errors import not_unique
from rfsolve.problem.rows import describe_point

# A function whose rows are this small beside a smooth one's is free.
_FREE = 1e-3
# The probe's rate over that at which terms balance, where those of an unstable equation may cancel.
_DETUNING = 0.6180339887
# One that varies by less than this share of itself is a constant.
_LEVEL = 1e-3
# Refinement has stalled if so many meshes in a row do not help one step.
_PATIENCE = 7


def require_unique(lines: SemiDiscrete, at: Jacobians, least_rate: float) -> None:
    """Raise if a function is free, at a rate so slow that the cells resolve any that is."""
    states, form = lines.states, lines.system.form
    units = units_for(lines, term_sizes(lines, at.coefficients, least_rate))
    sizes, rates = term_sizes(lines, at.coefficients, 1.0) @ units[states.unknown_of], [least_rate]
    for equation, rows in lines.laws:
        *lower, mass = sizes[rows, : equation.order + 1].max(axis=0)
        rates += ((own / mass) ** (1 / (len(lower) - k)) for k, own in enumerate(lower) if mass)
    weighted = Weighted(lines, at, _DETUNING * max(rates), False, _FREE)
    free = lines.system.context.rng.normal(size=states.size) * weighted.scales
    # What the damped solve cannot recover of a function is its free part.
    for _ in range(2):
        free -= weighted.scales * weighted.factors.solve(weighted.rows(free))
        free /= np.sqrt((free / weighted.scales) ** 2 @ states.weights.sum(axis=1)) + UNDERFLOW
    if not free.any() or not np.linalg.norm(weighted.rows(free)) < _FREE:
        return
    unknown = form.problem.unknowns[int(((free / weighted.scales) ** 2 @ states.weights).argmax())]
    own = [states.fields.index(symbol) for symbol in unknown.symbols if symbol.axes]
    points = np.vstack([cell.points for cell in states.cells])
    values = np.abs(states.values(free[None], points)[0, own]).max(axis=0, initial=0.0)
    if not own:
        cause = f"nothing determines {unknown.name}"
    elif np.ptp(values) < _LEVEL * values.max():
        cause = f"any constant can be added to {unknown.name}"
        cause += "; pin its value with rf.on(domain.at(point), ...)"
    else:
        place = describe_point(form.extent, points[values.argmax()])
        cause = f"{unknown.name} is free to change, most near {place}"
        cause += "; a boundary condition is missing there"
    raise not_unique(cause)


class Progress(NamedTuple):
    """The least excess that a step has had, and the meshes since then."""

    step: tuple[float, float] = (np.nan, np.nan)
    least: float = np.inf
    stalls: int = 0

    def after(self, step: tuple[float, float], excess: float) -> Progress:
        """With one more rejection in space. It raises once refining no longer helps."""
        if step != self.step or excess < GAIN * self.least:
            return Progress(step, excess)
        if self.stalls >= _PATIENCE:
            raise Stalled(
                f"refining no longer helps at t = {step[0]:.6g}: look for rough data or conditions "
                "that cannot all be met, or loosen tol"
            )
        return self._replace(stalls=self.stalls + 1)
