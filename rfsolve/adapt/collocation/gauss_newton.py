"""The Gauss-Newton iteration on one space of features.

An iterate is the values of the jets at the points, so it can start from any function.
"""

from __future__ import annotations

import numpy as np

from rfsolve.adapt.collocation.estimate import Fit, norm
from rfsolve.adapt.newton import Effort, iterate
from rfsolve.arrays import Host
from rfsolve.budget import Stuck
from rfsolve.discrete.collocation.factorization import QRFactorization
from rfsolve.discrete.collocation.system import CollocationSystem, RowValues
from rfsolve.problem.norms import balanced_sizes
from rfsolve.results.expansion import Functions

# A step with old factors costs about a fifth of one with new ones.
_EFFORT = Effort(factorisations=30, least_damping=1e-6, contraction=0.1)
# The share of the tolerance that the iteration may leave.
_NEWTON_SHARE = 0.1
# The nonlinear defect that is enough, as a share of the residual that the features leave anyway.
_ROUGH_DEFECT = 0.3
_FINAL_DEFECT = 0.003
# Until it is measured, a unit residual is taken to move a field by this much of its scale.
_LEAST_SENSITIVITY = 0.1
# A residual within so many times that of the features says nothing of whether there is a solution.
_INDISTINCT = 3.0


class Diverged(Stuck):
    """Newton's method found no solution from where it started."""


class GaussNewton:
    """A system factorised at some ``values``. Its ``factors`` are the last fit that they gave."""

    is_linear = False

    def __init__(
        self, factors: QRFactorization, values: RowValues, start: Host, tol: float, final: bool
    ) -> None:
        self.system, self.values, self._tol, self._final = factors.system, values, tol, final
        self.factors = self.first = Fit.of(factors, factors.step(values), start)
        self._latest = values

    def values_at(self, state: Host) -> RowValues:
        """The rows at a state, which is often the last one that was tried."""
        if not np.array_equal(state, self._latest.jets):
            self._latest = self.system.linearise(state)
        return self._latest

    def correction(self, state: Host, origin: Host | None) -> Host:
        if state is self.values.jets:
            return np.asarray(self.first.step.jets - state)
        fit, values = self.factors, self.values_at(state)
        if not values.is_finite:
            return np.full_like(state, np.nan)
        if self.leaves_nothing(fit, values):
            return np.zeros_like(state)
        self.factors = Fit.of(fit.factors, fit.factors.step(values), fit.start)
        return np.asarray(self.factors.step.jets - state)

    def leaves_nothing(self, fit: Fit, values: RowValues) -> bool:
        """Whether the rows are so near a fit's linear ones that no solve need say so."""
        defect = norm(fit.factors.weighted(values.residuals) - fit.step.residuals)
        floor, accuracy = norm(fit.step.residuals, fit.step.jumps), _NEWTON_SHARE * self._tol
        least = _LEAST_SENSITIVITY * self.system.space.scales.min() / fit.sizes.max()
        # The sensitivities take a solve of their own, so they are asked for only near the end.
        if defect > _ROUGH_DEFECT * floor and defect * least > self._tol:
            return False
        is_final = self._final or fit.predicted < self._tol
        return bool(
            defect <= (_FINAL_DEFECT if is_final else _ROUGH_DEFECT) * floor
            or defect * (fit.factors.sensitivities / fit.sizes).max() <= accuracy
        )

    def norms(self, state: Host) -> Host:
        return self.system.norms(state)

    def sizes(self, state: Host) -> Host:
        return self.system.sizes(state)

    def natural_sizes(self, sizes: Host) -> Host:
        return balanced_sizes(sizes, self.system.space.units)

    def is_negligible(self, change: float) -> bool:
        return change <= _NEWTON_SHARE * self._tol


def first_values(system: CollocationSystem, start: Functions, earlier: Fit | None) -> RowValues:
    """The rows at some functions, which may be those of an ``earlier`` fit."""
    is_known = earlier is not None and earlier.step.expansion is start
    known = earlier.system.by_element(earlier.step.jets) if earlier and is_known else None
    if not (values := system.linearise(system.sample(start, known))).is_finite:
        raise Diverged("the equations are NaN or infinite at the start: give the field a guess")
    return values


def converge(
    system: CollocationSystem,
    start: Functions,
    tol: float,
    final: bool = False,
    earlier: Fit | None = None,
) -> Fit:
    """Iterate until what is left to gain is well below a tolerance.

    Unless the fit is ``final``, or may become so, it is enough to get below the space's own error.
    An ``earlier`` fit gives up its factors, for the cells that both have.
    """
    values = first_values(system, start, earlier)
    factors = QRFactorization(system, values.coefficients, earlier.factors if earlier else None)
    latest = GaussNewton(factors, values, values.jets, tol, final)
    if system.is_linear:
        return latest.first

    def linearise(state: Host, _: float) -> GaussNewton:
        nonlocal latest
        if state is not values.jets:
            own = latest.values_at(state)._replace(jets=state)
            fresh = QRFactorization(system, own.coefficients, latest.first.factors)
            latest = GaussNewton(fresh, own, values.jets, tol, final)
        return latest

    found = iterate(linearise, values.jets, _EFFORT)
    if found and found.is_settled:
        return found.factors
    fit = latest.first
    if not found and factors.is_stale:
        factors.release()
        return converge(system, start, tol, final)
    left = norm(fit.factors.weighted(latest.values.residuals))
    if not final and left <= _INDISTINCT * norm(fit.step.residuals, fit.step.jumps):
        return fit
    raise Diverged(f"Newton's method did not converge in {fit.worst_place()}")
