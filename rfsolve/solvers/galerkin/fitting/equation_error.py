"""A start for a fit that does not depend on the guess: the method of equation error.

The fields are first drawn through the readings, by smooth loads that the equations do not have.
The numbers are then those with which the equations need such loads least. That is a linear problem
for a coefficient, so it has none of the misfit's local minima.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from rfsolve.adapt.galerkin.newton import factorise
from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.discrete.galerkin.factorization import Factorization
from rfsolve.discrete.galerkin.system import Linearisation
from rfsolve.solvers.fitting.marquardt import descend, is_finite
from rfsolve.solvers.galerkin.fitting.misfit import Trial
from rfsolve.solvers.galerkin.sensitivity import held_places, sources, unit_moves, without_held

MOST_LOADS = 64
"""The fields are drawn with so many degrees of freedom."""
# A start need not be closer than this.
_ACCURACY = 1e-2
# Passes end when they move the numbers by less than this.
_MOST_PASSES, _SETTLED = 4, 0.05
# A load whose effect is this far below the greatest is not used.
_RANK = 1e-7
# Each load counts as so many degrees of freedom, or cross-validation may interpolate the noise.
_OVERFIT = 1.4


@dataclass(frozen=True, eq=False)
class _Drawn:
    """Fields that follow the readings. The misfits are those after one step of the equations."""

    origin: Trial
    factors: Factorization
    state: Host
    mixing: Host | None
    """What takes those to the loads that would remove them, if the loads are to be least."""
    is_geometric = False

    @cached_property
    def _at(self) -> Linearisation:
        return self.factors.system.linearise(self.state)

    def _mixed(self, rows: Host) -> Host:
        return rows if self.mixing is None else np.asarray(rows @ self.mixing)

    @cached_property
    def misfits(self) -> Host:
        (step,) = self.factors.solve(self.factors.system.residual(self.state[None], self._at))
        return self._mixed(self.origin.weights * self.origin.readings.misfits(self.state - step))

    @cached_property
    def jacobian(self) -> Host:
        readings, moves = self.origin.readings, unit_moves(space := self.origin.space)
        moves -= without_held(
            space, self.factors.solve(sources(self.factors.system, self._at, moves))
        )
        return self._mixed(
            self.origin.weights * readings.change(moves, readings.slopes(self.state))
        ).T

    @cached_property
    def scales(self) -> Host:
        return np.asarray(np.where(self.numbers, 1 / np.abs(self.numbers), self.origin.scales))

    @property
    def numbers(self) -> Host:
        return np.asarray(self.state[held_places(self.origin.space)])

    def change(self, step: Host) -> float:
        return float(np.abs(step * self.scales).max())

    def moved(self, step: Host) -> Self | None:
        self.origin.context.budget.require()
        following = replace(self, state=self.state + step @ unit_moves(self.origin.space))
        return following if following.is_finite else None

    @property
    def is_finite(self) -> bool:
        try:
            return is_finite(self)
        except np.linalg.LinAlgError:
            return False


def starts_from_data(origin: Trial) -> Iterator[Host]:
    """States whose fields follow the readings, with the numbers that suit those.

    Errors in the drawing bias the least response towards smooth fields, and the least loads
    towards rough ones, so both are tried.
    """
    move, mixing = _drawing(origin)
    state = origin.state + without_held(origin.space, move)
    for own in None, mixing:
        if (start := _suited(_Drawn(origin, origin.factors, state, own))) is not None:
            yield start


def _suited(drawn: _Drawn) -> Host | None:
    origin = drawn.origin
    reached, places = None, held_places(origin.space)
    for _ in range(_MOST_PASSES):
        if not drawn.is_finite:
            break
        reached = descend(drawn, _ACCURACY, np.inf, is_rough=True).point.state
        if drawn.mixing is None and drawn.change((reached - drawn.state)[places]) < _SETTLED:
            break
        # Steiglitz and McBride's iteration: the loads are weighed by the response to them.
        if not (factors := factorise(origin.factors.system, reached, 0.0, origin.context)):
            break
        drawn = _Drawn(origin, factors, reached, None)
    return reached


def _drawing(origin: Trial) -> tuple[Host, Host]:
    """The response to the least loads that remove the misfit, but for what looks like noise.

    With it comes the matrix that takes any misfits to such loads.
    """
    space, factors, count = origin.space, origin.factors, len(origin.misfits)
    mixtures = origin.context.rng.normal(size=(min(count, MOST_LOADS), count))
    goals = origin.readings.transposed(mixtures * origin.weights, origin.slopes)
    # The deviation of each row under white noise, of about the size of each law's terms.
    volumes, deviations = space.cells.volumes[:, None, None], np.zeros(space.size)
    strengths = np.abs(space.parts(factors.at.loads[-1])[0] / volumes).max(axis=(0, 2))
    traced = slice(space.form.traced)
    space.parts(deviations)[0][:, traced] = np.sqrt(volumes) * strengths[traced, None]
    loads = np.linalg.qr((factors.solve_adjoint(goals) * deviations).T)[0].T * deviations
    moves = factors.solve(loads)
    effects = origin.seen(moves)
    # The numbers may change too, as freely as the smoothest load: one may be a boundary value.
    ease = np.linalg.norm(effects) / (np.linalg.norm(origin.jacobian, axis=0)[:, None] + UNDERFLOW)
    moves = np.vstack([moves, ease * origin.tangents])
    left, values, right = np.linalg.svd(
        np.vstack([effects, ease * origin.jacobian.T]).T, full_matrices=False
    )
    parts = origin.misfits @ left
    # Generalised cross-validation says how many singular values to keep.
    rest = np.maximum(origin.misfits @ origin.misfits - np.cumsum(parts**2), UNDERFLOW)
    freedom = np.maximum(count - _OVERFIT * np.arange(1, 1 + len(parts)), 0.0)
    kept = slice(1 + int((rest / freedom**2)[values >= _RANK * values[0]].argmin()))
    return -(parts[kept] / values[kept]) @ right[kept] @ moves, left[:, kept] / values[kept]
