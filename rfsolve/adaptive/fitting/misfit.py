"""Gauss-Newton on one mesh for a system with observations, where a misfit remains."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rfsolve.adaptive.layout import Linearisation
from rfsolve.adaptive.newton import Fit, is_finite, norm
from rfsolve.arrays import Host

_SHORTEST_STEP = 1e-4


def descend(fit: Fit, state: Linearisation, length: float) -> tuple[Linearisation, float] | None:
    """Shorten a step until the next one, by the same Jacobian, would be shorter still.

    This is Deuflhard's test. One of the residual would refuse all but tiny steps along equations
    that weigh so much more than the data.
    """
    system, step = fit.system, fit.step.jets - state.jets
    sizes = np.maximum(fit.sizes, system.sizes(state.jets))
    while length >= _SHORTEST_STEP:
        trial = system.linearise(state.jets + length * step)
        if is_finite(trial):
            following = system.norms(system.step(trial).jets - trial.jets)
            if norm(following / sizes) <= (1 - length / 4) * norm(system.norms(step) / sizes):
                return trial, length
        length /= 3
    return None


@dataclass
class Tension:
    """How the equations and the data of a fit strain against each other."""

    fit: Fit

    @cached_property
    def _fitted(self) -> Host:
        system = self.fit.system
        tied = np.zeros(len(system.weights) - len(system.row_cells), bool)
        return np.append(system.is_objective, tied)

    @cached_property
    def _scales(self) -> Host:
        system = self.fit.system
        return np.asarray(system.slab.scales[[members[0] for members in system.setup.fields]])

    @cached_property
    def unit(self) -> float:
        """The size of the fields in the unit of the rows."""
        return float((self.fit.sizes / self._scales)[self.fit.system.setup.varies].max())

    @property
    def violation(self) -> float:
        """The norm of the equations' residuals, relative to the fields."""
        return norm(self.fit.step.residuals[~self._fitted], self.fit.step.jumps) / self.unit

    @property
    def misfit(self) -> float:
        """The typical miss of the data, relative to the fields."""
        return norm(self.fit.step.residuals[self._fitted]) / self.fit.system.slab.pull / self.unit

    @cached_property
    def softness(self) -> float:
        """The greatest change of a field, in its scale, for unit noise in the equations' rows."""
        system = self.fit.system
        influence = np.delete(system.influence, np.flatnonzero(self._fitted), axis=0)
        return float((np.sqrt(influence.sum(axis=0)) / self._scales)[system.setup.varies].max())

    @cached_property
    def _response(self) -> Host:
        """How the jets move with the logarithm of the pull: the response to the misfit itself."""
        system = self.fit.system
        return system.jets_of(system.respond(self.fit.step.residuals * self._fitted, {})[0])

    @property
    def bias(self) -> float:
        """The relative error that comes of weighing data against equations at all."""
        return self.fit.relative(self._response)

    @property
    def is_bent(self) -> bool:
        """Whether that is the data bending the equations, not the mesh's error moving the fit."""
        system = self.fit.system
        rows = system.weighted(system.change(self._response))
        moved, bent = norm(rows[self._fitted]) / system.slab.pull, norm(rows[~self._fitted])
        return moved < 2 * self.softness * bent
