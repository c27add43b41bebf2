"""The error of upwinding, which gathers where streamlines close.

Upwinding dissipates the difference between two cells whatever τ is, so the derivative by log τ is
blind to it. An open flow carries that error away. In a closed one only diffusion does.
"""

from __future__ import annotations

import numpy as np

from rfsolve.adapt.galerkin.estimate import Estimate, shares_of
from rfsolve.adapt.galerkin.norms import norms
from rfsolve.arrays import EPSILON, UNDERFLOW, Host
from rfsolve.discrete.galerkin.factorization import Factorization
from rfsolve.discrete.galerkin.space import Space
from rfsolve.discrete.galerkin.system import Linearisation, System


def with_crosswind_error(
    found: Estimate, factors: Factorization, state: Host, sizes: Host
) -> Estimate:
    """An estimate that includes it.

    The response z to upwinding's flux is itself damped by upwinding. Without that it would be
    greater by the ratio of all its dissipation to diffusion's, or by the laps that it lasts.
    """
    space = factors.system.space
    if not space.form.is_advective:
        return found
    (response,) = factors.solve(upwinding_rows(factors.system, factors.at, state[None]))
    own, caused = (_dissipations(factors, _steps(space, a[None])) for a in (state, response))
    upwind, physical = caused.sum(axis=0), _diffusion(factors, response)
    gains = 1 + upwind / (physical + EPSILON * upwind + UNDERFLOW)
    gains = np.minimum(gains, _laps(factors, response))
    space.parts(response)[0][:, : space.form.traced] *= gains[:, None]
    shares = shares_of(shares_of(np.sqrt(own * caused)).sum(axis=1))
    return found.plus(np.outer(shares, norms(space, response) / sizes))


def upwinding_rows(system: System, at: Linearisation, states: Host) -> Host:
    """What it adds to the rows of some states."""
    pairs = zip(at.stabilisation.upwindings, _steps(system.space, states), strict=True)
    return system.flux_rows([own * step / 2 for own, step in pairs], at)


def _steps(space: Space, states: Host) -> list[Host]:
    """Each batch's jumps, less those of the cells across its faces."""
    jumps, form = space.jumps(states), space.form
    shape = len(space.cells), len(form.fields) * (form.dimension + 1), len(states), space.modes
    sums = space.tested(np.zeros(shape), jumps)
    space.parts(sums)[0][...] = 0.0
    return [2 * own - both for own, both in zip(jumps, space.jumps(sums), strict=True)]


def _dissipations(factors: Factorization, steps: list[Host]) -> Host:
    """Upwinding's, by cell and field."""
    space, upwindings = factors.system.space, factors.at.stabilisation.upwindings
    found = np.empty((len(space.cells), space.form.traced))
    for batch, own, step in zip(space.batches, upwindings, steps, strict=True):
        found[batch.cells] = (np.abs(own) * step**2).sum(axis=(2, 3)) / 2
    return found


def _diffusion(factors: Factorization, state: Host) -> Host:
    """What it dissipates of each field."""
    space, form = factors.system.space, factors.system.form
    squares = (space.lifted(state[None])[0] ** 2).sum(axis=(2, 3))
    slopes = squares.reshape(len(squares), -1, form.dimension + 1)[:, : form.traced, 1:]
    return np.asarray(
        space.cells.volumes @ (slopes * factors.at.stabilisation.diffusivities).sum(axis=2)
    )


def _laps(factors: Factorization, state: Host) -> Host:
    """How many times the flow crosses the domain while each field of a disturbance lasts."""
    space, stabilisation = factors.system.space, factors.at.stabilisation
    traced, mesh, volumes = space.form.traced, space.cells.mesh, space.cells.volumes
    rates = (stabilisation.speeds / (mesh.upper.max(axis=0) - mesh.lower.min(axis=0))).max(axis=2)
    load, given = np.zeros_like(state), space.parts(state)[0][:, :traced]
    space.parts(load)[0][:, :traced] = given * (rates * volumes[:, None])[..., None]
    lasting = space.parts(factors.solve(load[None])[0])[0][:, :traced]
    after, before = (volumes @ (own**2).sum(axis=2) for own in (lasting, given))
    return np.asarray(np.sqrt(after / (before + UNDERFLOW)))
