"""Making the flux that the cells' own polynomials pass through the boundary the conserved one.

At a corner the two differ by far more than the fields' error, and a user integrates the first.
"""

from __future__ import annotations

import numpy as np

from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.discrete.galerkin.kernel import Sampled
from rfsolve.discrete.galerkin.system import Linearisation, System

# Fluxes that are this nearly dependent are not all met.
_DEPENDENT = 1e-4


def conserving_change(system: System, state: Host, at: Linearisation) -> Host:
    """The least change of the fields that gives each cell's flux under each set of conditions."""
    space, form = system.space, system.form
    traced, width, n = form.traced, form.dimension + 1, space.modes
    (cells, _, numbers), change = space.parts(state[None]), np.zeros((len(space.cells), traced, n))
    if not system.boundaries:
        return change
    broken = np.zeros((len(space.cells), len(form.fields), width, n))
    broken[:, :, 0] = cells[0]
    broken[:, :traced, 1:, : space.lower_modes] = space.traces.gradients(cells[0, :, :traced])
    channels, conserved = broken.reshape(len(broken), -1, 1, n), system.fluxes(state, at)
    sets = list(dict.fromkeys(part.active for part in system.boundaries))
    owners = np.unique(np.concatenate([part.rim.site.cells for part in system.boundaries]))
    defects = np.zeros((len(owners), len(sets), traced))
    slopes = np.zeros((*defects.shape, traced, width, n))
    for part in system.boundaries:
        site, traces, modes, areas = part.rim
        site = site._replace(weights=site.weights * areas[:, None])
        sampled, own = Sampled(form.normal_fluxes, site), np.searchsorted(owners, site.cells)
        group = sets.index(part.active)
        inputs, means = (
            system.inputs(sampled, channels, numbers),
            traces @ part.rim.site.weights[..., None],
        )
        passed = site.moments(sampled.stacked(sampled.values(inputs), 1), 1)[:, :, 0, 0]
        np.add.at(defects[:, group], own, (conserved[modes] * means).sum(axis=1) - passed)
        for (law, k), slope in sampled.slopes(inputs).items():
            if k < traced * width:
                moments = site.moments(sampled.stacked([slope], 1), n)[:, 0, 0]
                np.add.at(slopes[:, group, law, k // width, k % width], own, moments)
    count, derivatives = len(sets) * traced, space.traces.derivatives(owners)
    gradients = slopes[..., 1:, : space.lower_modes].reshape(
        len(owners), count * traced, form.dimension * space.lower_modes
    )
    rows = slopes[..., 0, :].reshape(
        len(owners), count * traced, n
    ) + gradients @ derivatives.reshape(*gradients.shape[::2], n)
    rows = (rows.reshape(len(owners), count, traced, n) * at.units[:traced, None]).reshape(
        len(owners), count, traced * n
    )
    scales = 1 / (np.linalg.norm(rows, axis=2, keepdims=True) + UNDERFLOW)
    rows = np.nan_to_num(rows * scales)
    amounts = np.linalg.solve(
        rows @ rows.mT + _DEPENDENT**2 * np.eye(count), scales * defects.reshape(-1, count, 1)
    )
    change[owners] = (rows.mT @ amounts).reshape(-1, traced, n) * at.units[:traced, None]
    return change
