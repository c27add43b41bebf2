"""The error in the constitutive relation, where a diffusivity κ varies within a cell.

The equations balance only the projection ΠF of the flux. Where κ is small, the gradient that would
carry ΠF differs from the cell's by δ = (ΠF - F) / κ, and no jump or last mode need show that.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rfsolve.adapt.galerkin.estimate import DEGREE_STEP, Estimate, shares_of
from rfsolve.adapt.galerkin.norms import norms
from rfsolve.adapt.galerkin.quadrature import radicands
from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.discrete.galerkin.factorization import Factorization
from rfsolve.discrete.galerkin.kernel import Sampled, Slopes
from rfsolve.discrete.galerkin.space import Space
from rfsolve.discrete.galerkin.system import Linearisation, System
from rfsolve.models.polynomials import mode_count

# The error is at most this times what δ causes to first order.
_MARGIN = 2.5
# Where κ varies by less than this factor, the solution converges as its flux does.
_STEEP = 8.0
# κ counts as vanishing with at most this power of the distance, since at 1 its resistance diverges.
_GREATEST_POWER = 0.99
# Resistance before the first node counts so many times, which covers true errors up to degree 20.
_HIDDEN_MARGIN = 1.3


class Strains(NamedTuple):
    """What δ does. Its resolved part acts as an eigenstrain."""

    load: Host
    causes: Host
    """Each cell's part in that."""
    rest: Host
    """By cell and field, the mean square that the other part adds to u."""
    decays: Host
    """The ratio ρ of each cell's flux, or NaN if κ is too steep for that to count."""

    def added_to(self, found: Estimate, space: Space, sizes: Host, spread: Host) -> Estimate:
        """An estimate that includes it, given the load's relative response."""
        form, volumes = space.form, space.cells.volumes
        owners = np.eye(len(sizes))[form.unknown_of[: form.traced]]
        squares = self.rest @ owners / sizes**2 * (volumes / volumes.sum())[:, None]
        whole = found.plus(np.outer(self.causes, spread), squares)
        # There the jumps come from the flux's own truncation, and show no layer.
        is_mild = np.isfinite(self.decays) & (squares.sum(axis=1) > found.squares.sum(axis=1))
        return replace(whole, ratios=np.where(is_mild, self.decays, whole.ratios))


def with_constitutive_error(
    found: Estimate, factors: Factorization, state: Host, channels: Host, sizes: Host
) -> Estimate:
    """A steady estimate that includes it."""
    if not (strains := strains_of(factors.system, factors.at, state, channels)):
        return found
    space, (response,) = factors.system.space, factors.solve(strains.load[None])
    return strains.added_to(found, space, sizes, norms(space, response) / sizes)


def strains_of(system: System, at: Linearisation, state: Host, channels: Host) -> Strains | None:
    """None if κ is uniform in each cell."""
    form = system.form
    gradients = np.flatnonzero(np.arange(form.traced * (form.dimension + 1)) % (form.dimension + 1))
    pairs = [pair for pair in form.interior.slopes if set(pair) <= set(gradients.tolist())]
    tensors = (slopes[pair] for slopes in at.interior for pair in pairs)
    if not any(np.ndim(slope) == 3 and np.ptp(slope, axis=2).any() for slope in tensors):
        return None
    return _strains(system, at, state, channels, gradients)


def _strains(
    system: System, at: Linearisation, state: Host, channels: Host, gradients: Host
) -> Strains:
    space, form, d = system.space, system.form, system.form.dimension
    numbers = space.parts(state[None])[2]
    moments, decays = np.zeros_like(channels), np.empty(len(space.cells))
    sizes, squares = np.zeros((2, len(space.cells), form.traced))
    widths = space.cells.mesh.widths[space.cells.boxes, None]
    # Upwinding, and the floor of a degenerate flux, act as diffusion does.
    least = at.stabilisation.speeds * widths / space.degree**2
    least += np.abs(at.stabilisation.floors)[:, None]
    for part, slopes in zip(system.interior, at.interior, strict=True):
        site, cells = part.site, part.site.cells
        fluxes = system.outputs(part, channels, numbers)[:, gradients]
        projected = site.moments(fluxes, space.gradient_modes)
        excess = site.values(projected) - fluxes
        left = site.moments(excess**2, 1).sum(axis=(1, 2, 3))
        last = (projected[..., mode_count(d, space.degree - 1 - DEGREE_STEP) :] ** 2).sum(
            axis=(1, 2, 3)
        )
        own = np.abs(part.stacked([slopes.get((k, k), 0.0) for k in gradients.tolist()], 1))
        is_steep = (own.max(axis=3) > _STEEP * own.min(axis=3)).any(axis=(1, 2))
        decays[cells] = np.where(is_steep, np.nan, np.sqrt(left / (left + last + UNDERFLOW)))
        strains = _MARGIN * _carrying(
            excess, slopes, least[cells] * at.stabilisation.signs[:, None]
        )
        powers = _vanishing_powers(part, space, numbers, own[:, :, 0])[..., None, None]
        strains *= 1 + _HIDDEN_MARGIN * powers / (1 - powers)
        own, resolved = site.moments(strains, space.gradient_modes), np.zeros_like(channels)
        resolved[cells[:, None], gradients, :, : space.gradient_modes] = own
        changes = system.outputs(part, resolved, 0 * numbers, slopes)[:, gradients]
        moments[cells[:, None], gradients] = site.moments(changes, space.modes)
        whole, rest = (
            site.moments(values**2, 1).reshape(len(cells), -1, d)
            for values in (strains, strains - site.values(own))
        )
        sizes[cells] = np.sqrt(whole.sum(axis=2)) * space.cells.volumes[cells, None]
        squares[cells] = (rest * (widths[cells] / (2 * space.degree)) ** 2).sum(axis=2)
    load, inner = np.zeros(space.size), slice(space.boundary_start)
    load[inner] = space.tested(moments * space.cells.volumes[:, None, None, None])[0, inner]
    return Strains(load, shares_of(shares_of(sizes).sum(axis=1)), squares, decays)


def _vanishing_powers(part: Sampled, space: Space, numbers: Host, diffusivities: Host) -> Host:
    """By cell and gradient, the power a of the distance with which κ vanishes, if by a root.

    The resistance ∫ 1 / κ is then 1 / (1 - a) times what the nodes nearest the zero suggest.
    """
    values, may_vanish = radicands(part, space, numbers)
    cells, roots = np.nonzero(may_vanish)
    distances = np.abs(values[cells, roots, None]) + UNDERFLOW
    # A fit of log κ, in which the nearest nodes count the most.
    weights = distances.min(axis=2, keepdims=True) / distances
    weights *= np.broadcast_to(part.site.weights, values.shape[::2])[cells, None]
    logs = np.log(distances)
    logs -= np.average(logs, axis=2, weights=weights + UNDERFLOW, keepdims=True)
    slopes = (weights * logs * np.log(diffusivities[cells] + UNDERFLOW)).sum(axis=2)
    powers = np.zeros(diffusivities.shape[:2])
    np.maximum.at(powers, cells, slopes / ((weights * logs**2).sum(axis=2) + UNDERFLOW))
    return np.asarray(powers.clip(max=_GREATEST_POWER))


def _carrying(fluxes: Host, slopes: Slopes, least: Host) -> Host:
    """The fields' slopes along each axis that would carry some fluxes along it."""
    (count, traced, d), points = least.shape, fluxes.shape[-1]
    tensors = np.zeros((count, d, points, traced, traced))
    np.einsum("caqii->ciaq", tensors)[...] = least[..., None]
    for (row, k), slope in slopes.items():
        (i, a), (j, b) = divmod(row, d + 1), divmod(k, d + 1)
        if a == b > 0 and max(i, j) < traced:
            tensors[:, None, a - 1, :, i, j] += slope
    # Where a diffusivity vanishes, no slope carries anything.
    diagonals = np.einsum("...ii->...i", tensors)
    diagonals[~tensors.any(axis=4)] = 1 / UNDERFLOW
    columns = np.moveaxis(fluxes.reshape(count, traced, d, points), 1, 3)[..., None]
    found = columns / tensors if traced == 1 else np.linalg.solve(tensors, columns)
    return np.moveaxis(found[..., 0], 3, 1).reshape(fluxes.shape)
