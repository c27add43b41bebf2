"""Telling a minimum from a saddle, by the least μ with H v = μ K v within the constraints.

Those values lie between -1 and 1, whatever the units and the mesh. The least is the extreme one of
K⁻¹H, so no negative one hides beyond others, as it may from a shift.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rfsolve.adapt.galerkin.estimate import Estimate, estimate
from rfsolve.adapt.galerkin.norms import by_unknown, norms
from rfsolve.arrays import Host
from rfsolve.context import Context
from rfsolve.discrete.galerkin.mesh import Features
from rfsolve.linalg.krylov import leading
from rfsolve.solvers.galerkin.energy.descent import Slope
from rfsolve.solvers.galerkin.energy.landscape import MODULUS, Concavity, Landscape
from rfsolve.solvers.galerkin.wavelengths import hiding_places

LEVEL = 1e-4
"""A μ this near zero may be only a neutral mode's error."""
# Finer cells tell those apart, down to so many tolerances.
_NEUTRAL = 10.0
_BLOCK, _ACCURACY = 4, 1e-3
# Values below this may crowd around zero, where only inverse iteration parts them.
_CROWDED = 0.05
# The error of μ is within so many times that of its mode.
_MARGIN = 3.0


class Softest(NamedTuple):
    """The least μ, its mode, and the energy around the state."""

    value: float
    mode: Host
    slope: Slope
    missed: Features | None
    """Where the cells are too wide to show a softer one."""
    level: float
    """A μ this near zero has neither sign."""

    def doubt(self) -> tuple[Estimate, float] | None:
        """If its error could hide the sign of μ, the mode's estimate and one that could not."""
        if self.value < -_CROWDED:
            return None
        factors = self.slope.factors
        units = by_unknown(space := factors.system.space, factors.at.units)
        sizes = units * (norms(space, self.mode) / units).max()
        found = estimate(factors, self.mode, sizes, adjoint=self.mode)
        aim = max(abs(self.value), self.level) / (_MARGIN * max(1 - self.value, LEVEL))
        return (found, aim) if found.error > aim else None


def softest(landscape: Landscape, state: Host, context: Context) -> Softest | None:
    """That at a stationary state; None if the energy curves up at every point."""
    system, space = landscape.system, landscape.space
    if (concavity := landscape.concavity(state)).is_nil:
        return None
    at = system.linearise(state)
    hessian, modulus = (landscape.stiffened(at, concavity, c) for c in (0.0, MODULUS))
    slope, weights = Slope(landscape, modulus, state, context), np.zeros(space.size)
    is_varied = np.array([not symbol.owner.is_auxiliary for symbol in system.form.fields])
    shares = space.cells.volumes[:, None] * is_varied / at.units[: len(is_varied)] ** 2
    space.parts(weights)[0][...] = shares[..., None]
    is_free = ~landscape.constraint_rows(at)

    def softening(moves: Host) -> Host:
        context.budget.require()
        return slope.factors.solve(system.change(moves, modulus) - system.change(moves, hessian))

    start = context.rng.normal(size=(_BLOCK, space.size)) * (weights > 0)
    pairs = leading(
        softening,
        space.with_traces(space.parts(start)[0], np.empty((_BLOCK, 0))),
        weights,
        1,
        _ACCURACY,
    )
    if not len(pairs.values):
        return None
    value, mode = 1 - float(pairs.values[0].real), pairs.vectors[0]
    if abs(value) < _CROWDED:
        factors = Slope(landscape, hessian, state, context).factors

        def inverse(moves: Host) -> Host:
            return factors.solve(system.change(moves, modulus) * is_free)

        near = leading(inverse, pairs.vectors, weights, _BLOCK - 1, _ACCURACY)
        values = (1 / near.values[: len(near.errors)]).real
        if values.min() < max(value, 0.0) or value > -_ACCURACY:
            value, mode = float(values.min()), near.vectors[values.argmin()]
    level = min(LEVEL, _NEUTRAL * context.tol)
    return Softest(value, mode, slope, _hidden(landscape, concavity, slope), level)


def _hidden(landscape: Landscape, concavity: Concavity, slope: Slope) -> Features | None:
    """Cells too wide for the waves and layers that a concavity in a field's value can feed."""
    space, form = landscape.space, landscape.system.form
    diffusivities = slope.factors.at.stabilisation.diffusivities.min(axis=2)

    def ratios(cells: Host, negative: dict[tuple[int, int], Host]) -> Host:
        found = np.zeros(len(cells))
        for field in range(form.traced):
            own = negative.get((field * (form.dimension + 1),) * 2, 0.0) + np.zeros((1, 1, 1))
            found = np.maximum(found, own.max(axis=(1, 2)) / diffusivities[cells, field])
        return found

    squares = np.zeros(len(space.cells))
    for site, own in zip(space.sites, concavity.inside, strict=True):
        squares[site.cells] = ratios(site.cells, own)
    parts = zip(landscape.system.boundaries, concavity.on_boundary, strict=True)
    layers = ((part.rim.site, ratios(part.rim.site.cells, own)) for part, own in parts)
    return hiding_places(space, np.sqrt(squares)[:, None], layers)
