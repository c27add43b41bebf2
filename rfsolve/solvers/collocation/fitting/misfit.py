"""How the equations and the data of a fit strain against each other."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rfsolve.adapt.collocation.estimate import Fit, norm
from rfsolve.arrays import Host


@dataclass
class Tension:
    """Of one fit."""

    fit: Fit

    @cached_property
    def _fitted(self) -> Host:
        system = self.fit.system
        constraints = np.zeros(len(self.fit.factors.weights) - len(system.row_cells), bool)
        return np.append(system.is_objective, constraints)

    @cached_property
    def _scales(self) -> Host:
        system = self.fit.system
        return np.asarray(system.space.scales[[members[0] for members in system.form.fields]])

    @cached_property
    def unit(self) -> float:
        """The size of the fields in the unit of the rows."""
        return float((self.fit.sizes / self._scales)[self.fit.form.varies].max())

    @property
    def violation(self) -> float:
        """The norm of the equations' residuals, relative to the fields."""
        return norm(self.fit.step.residuals[~self._fitted], self.fit.step.jumps) / self.unit

    @property
    def misfit(self) -> float:
        """The typical miss of the data, relative to the fields."""
        return norm(self.fit.step.residuals[self._fitted]) / self.fit.form.data_weight / self.unit

    @cached_property
    def softness(self) -> float:
        """The greatest change of a field, in its scale, for unit noise in the equations' rows."""
        system = self.fit.system
        weights = np.delete(self.fit.factors.adjoint_weights, np.flatnonzero(self._fitted), axis=0)
        return float((np.sqrt(weights.sum(axis=0)) / self._scales)[system.form.varies].max())

    @cached_property
    def _response(self) -> Host:
        """The jets' derivative by the log of the data weight: their response to the misfit."""
        system = self.fit.system
        return system.jets_of(self.fit.factors.respond(self.fit.step.residuals * self._fitted)[0])

    @property
    def bias(self) -> float:
        """The relative error that comes of weighing data against equations at all."""
        return self.fit.relative(self._response)

    @property
    def is_bent(self) -> bool:
        """Whether that is the data bending the equations, not the mesh's error moving the fit."""
        system = self.fit.system
        rows = self.fit.factors.weighted(self.fit.factors.change(self._response))
        moved, bent = norm(rows[self._fitted]) / system.form.data_weight, norm(rows[~self._fitted])
        return moved < 2 * self.softness * bent
