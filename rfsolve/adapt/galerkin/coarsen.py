"""Merging cells that a front has left, and taking states to the merged ones."""

from __future__ import annotations

import numpy as np

from rfsolve.adapt.galerkin.estimate import DEGREE_STEP
from rfsolve.arrays import Host
from rfsolve.discrete.galerkin.space import Space
from rfsolve.geometry.cubature import tensor_rule
from rfsolve.models.polynomials import exponents, legendre, mode_count

# What a cell leaves out measured about this much of its last modes.
_TAIL = 0.3


def mergers(
    space: Space, coefficients: Host, is_free: Host, least: int, allowed: float
) -> tuple[Host, Host]:
    """The boxes, past the first so many, whose free cells could be one; and their losses.

    ``coefficients`` are relative ones, by cell, function and mode. What each box leaves out of
    them may add ``allowed`` to their mean square over the domain.
    """
    cells, mesh, d = space.cells, space.cells.mesh, space.form.dimension
    whole = np.flatnonzero(is_free[: cells.whole_count])
    rows = np.full(len(mesh.lower), -1)
    rows[cells.boxes[whole]] = whole
    lost, found = np.zeros(len(cells)), [whole[:0]]
    coefficients, is_last = (
        coefficients.copy(),
        np.arange(space.modes) >= mode_count(d, space.degree - DEGREE_STEP),
    )
    waiting = np.flatnonzero(mesh.children >= least)
    while (is_ready := (rows[mesh.children[waiting, None] + [0, 1]] >= 0).all(axis=1)).any():
        boxes, waiting = waiting[is_ready], waiting[~is_ready]
        halves, axes = mesh.children[boxes, None] + [0, 1], mesh.axes[boxes]
        shares = mesh.widths[halves, axes[:, None]] / mesh.widths[boxes, axes, None]
        restrictions, own = _restrictions(shares, axes, d, space.degree), coefficients[rows[halves]]
        merged = (shares[..., None, None] * own @ restrictions).sum(axis=1)
        misfits = ((own - merged[:, None] @ restrictions.mT) ** 2).sum(axis=3).max(axis=2)
        volumes = mesh.widths[boxes].prod(axis=1) / cells.volumes.sum()
        losses = volumes * (shares * misfits).sum(axis=1) + lost[rows[halves]].sum(axis=1)
        tails = _TAIL**2 * volumes * (merged[..., is_last] ** 2).sum(axis=2).max(axis=1)
        is_merged = losses + tails < allowed
        kept = rows[boxes[is_merged]] = rows[halves[is_merged, 0]]
        coefficients[kept], lost[kept] = merged[is_merged], losses[is_merged]
        found.append(boxes[is_merged])
    boxes = np.concatenate(found)
    return boxes, lost[rows[boxes]]


def _restrictions(shares: Host, axes: Host, dimension: int, degree: int) -> Host:
    """For each half of some boxes, its coefficients from the box's."""
    nodes, weights = tensor_rule(1, degree + 1)
    starts = np.column_stack([np.zeros(len(shares)), shares[:, 0]])
    outer = legendre(2 * (starts[..., None] + shares[..., None] * nodes[:, 0])[None] - 1, degree)
    lines = (legendre(2 * nodes.T - 1, degree) * weights) @ np.moveaxis(outer, 0, 3)
    powers = exponents(dimension, degree).T
    differs = powers[:, :, None] != powers[:, None]
    is_alike = differs.sum(axis=0) == differs
    along = powers[axes]
    index = np.arange(len(axes))[:, None, None, None], np.arange(2)[:, None, None]
    return np.asarray(
        lines[*index, along[:, None, :, None], along[:, None, None]] * is_alike[axes, None]
    )
