"""The error in the constitutive relation, where a diffusivity κ varies within a cell.

The equations balance only the projection ΠF of the flux. Where κ is small, the gradient that would
carry ΠF differs from the cell's by δ = (ΠF - F) / κ, and no jump or last mode need show that.
"""

from __future__ import annotations

import numpy as np

from rfsolve.adapt.estimate import Estimate
from rfsolve.adapt.norms import norms
from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.discrete.factorization import Factorization
from rfsolve.discrete.galerkin import Linearisation, System

# The error is at most this times what δ causes to first order.
_MARGIN = 2.0


def with_constitutive_error(
    found: Estimate, factors: Factorization, state: Host, sizes: Host
) -> Estimate:
    """An estimate that includes it. The resolved part of δ acts as an eigenstrain."""
    space, form = factors.system.space, factors.system.form
    gradients = np.flatnonzero(np.arange(form.traced * (form.dimension + 1)) % (form.dimension + 1))
    diagonals = (
        slopes.get((k, k), 0.0) for slopes in factors.at.interior for k in gradients.tolist()
    )
    if not any(np.ndim(slope) == 3 and np.ptp(slope, axis=2).any() for slope in diagonals):
        return found
    load, strains, rest = _strains(factors.system, factors.at, state, gradients)
    causes = (strains / (strains.sum(axis=0) + UNDERFLOW)).sum(axis=1)
    spread = norms(space, factors.solve(load[None])[0]) / sizes
    owners, volumes = np.eye(len(sizes))[form.unknown_of[: form.traced]], space.cells.volumes
    squares = rest @ owners / sizes**2 * (volumes / volumes.sum())[:, None]
    return found.plus(np.outer(causes / (causes.sum() + UNDERFLOW), spread), squares)


def _strains(
    system: System, at: Linearisation, state: Host, gradients: Host
) -> tuple[Host, Host, Host]:
    """δ's load; by cell and field, its integral and the mean square that its rest adds to u."""
    space, form, d = system.space, system.form, system.form.dimension
    channels, numbers = space.lifted(state[None])[0], space.parts(state[None])[2]
    moments, (sizes, squares) = (
        np.zeros_like(channels),
        np.zeros((2, len(space.cells), form.traced)),
    )
    widths = space.cells.mesh.widths[space.cells.boxes, None]
    # Upwinding, and the floor of a degenerate flux, act as diffusion does.
    least = at.stabilisation.speeds * widths / space.degree**2
    least += np.abs(at.stabilisation.floors)[:, None]
    for part, slopes in zip(system.interior, at.interior, strict=True):
        diffusivities = part.stacked([slopes.get((k, k), 0.0) for k in gradients.tolist()], 1)
        site, cells = part.site, part.site.cells
        fluxes = system.outputs(part, channels, numbers)[:, gradients]
        excess = site.values(site.moments(fluxes, space.gradient_modes)) - fluxes
        diffusivities += np.copysign(least[cells].reshape(len(cells), -1, 1, 1), diffusivities)
        strains = _MARGIN * np.nan_to_num(excess / diffusivities, posinf=0.0, neginf=0.0)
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
    load, inner = np.zeros(space.size), slice(space.trace_start + form.traced * space.shared_modes)
    load[inner] = space.tested(moments * space.cells.volumes[:, None, None, None])[0, inner]
    return load, sizes, squares
