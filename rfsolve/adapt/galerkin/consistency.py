"""The errors that no jump shows: of quadrature, oblique conditions, constraints and thin cells.

Each is bounded row by row, and its effect is the response to those bounds.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rfsolve.adapt.galerkin.constitutive import with_constitutive_error
from rfsolve.adapt.galerkin.crosswind import with_crosswind_error
from rfsolve.adapt.galerkin.estimate import (
    DEGREE_STEP,
    TAIL_MARGIN,
    Estimate,
    last_modes,
    pointwise,
    shares_of,
)
from rfsolve.adapt.galerkin.norms import norms
from rfsolve.adapt.galerkin.quadrature import add_quadrature, add_uniform, are_singular
from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.discrete.galerkin.factorization import Factorization
from rfsolve.discrete.galerkin.system import Linearisation, System
from rfsolve.models.polynomials import mode_count

# A cut cell is thin if it is so many times as long as it is wide.
_THIN = 2.0
# The modes that a cell lacks are at most about this much of its last.
_LACKING = 0.5


def completed(
    found: Estimate, factors: Factorization, state: Host, sizes: Host, near: float = np.inf
) -> Estimate:
    """An estimate with what jumps do not show. One above ``near`` gets only the greatest term."""
    channels = factors.system.space.lifted(state[None])[0]
    found = with_constitutive_error(found, factors, state, channels, sizes)
    if found.error > near:
        return found
    found = with_crosswind_error(found, factors, state, sizes)
    return _with_inconsistency(found, factors, state, channels, sizes)


def _with_inconsistency(
    found: Estimate, factors: Factorization, state: Host, channels: Host, sizes: Host
) -> Estimate:
    system, space = factors.system, factors.system.space
    is_inexact = not space.form.is_polynomial or space.is_curved
    loads, causes = inconsistent_rows(system, factors.at, state, channels, found.ratios, is_inexact)
    if not loads.any():
        return found
    responses = factors.solve(loads)
    causes[:, 0] = space.by_cell(np.abs(loads[0] * responses[0]))
    effects = shares_of(causes) @ (norms(space, responses) / sizes)
    is_most = effects.max(axis=1) > found.indicators
    roughness = _with_singular_data(found.roughness, system, state, channels, is_most)
    return replace(found.plus(effects), roughness=roughness)


def inconsistent_rows(
    system: System, at: Linearisation, state: Host, channels: Host, ratios: Host, is_inexact: bool
) -> tuple[Host, Host]:
    """Loads: of quadrature and oblique conditions, of thin cells, and of each doubted constraint.

    With them comes each cell's part in all but the first. Quadrature counts if it ``is_inexact``.
    """
    space = system.space
    rows, summed = np.zeros(space.size), _truncations(system, state, channels, ratios)
    _add_obliquities(rows, system, at, channels)
    if is_inexact:
        add_quadrature(rows, summed, system, state, channels)
    # Each constraint has a load of its own, since their errors may have any signs.
    doubted = np.flatnonzero(summed.any(axis=0))
    loads = np.zeros((2 + len(doubted), space.size))
    loads[0], loads[2:, space.number_start + doubted] = rows, np.diag(summed.sum(axis=0)[doubted])
    lost = _add_stiffening(loads[1], system, at, channels, ratios)
    return loads, np.column_stack([0 * lost, lost, summed[:, doubted]])


def coupling_rows(system: System, at: Linearisation, states: Host) -> Host:
    """What a varying reaction makes, in the lower modes, of those that the cells lack.

    The last modes stand for those. Where reactions outweigh diffusion, no jump shows this.
    """
    space, width, rows = system.space, system.form.dimension + 1, np.zeros_like(states)
    first, fields = mode_count(width - 1, space.degree - DEGREE_STEP), len(system.form.fields)
    modes, is_last = space.parts(states)[0].transpose(1, 2, 0, 3), np.arange(space.modes) >= first
    for site, slopes in zip(space.sites, at.interior, strict=True):
        pairs = [
            p
            for p, s in slopes.items()
            if np.ndim(s) == 3 and not p[0] % width and not p[1] % width and p[1] < fields * width
        ]
        if pairs:
            values = site.values(_LACKING * modes[site.cells] * is_last)
            sources = np.zeros_like(values)
            for row, k in pairs:
                sources[:, row // width] += slopes[row, k] * values[:, k // width]
            moments = (
                site.moments(sources, first) * space.cells.volumes[site.cells, None, None, None]
            )
            space.parts(rows)[0][:, site.cells, :, :first] = moments.transpose(2, 0, 1, 3)
    return rows


def _with_singular_data(
    roughness: Host, system: System, state: Host, channels: Host, is_most: Host
) -> Host:
    """Where singular sources cause most of the error, their last modes say how to cut a cell."""
    space, roughness, numbers = system.space, roughness.copy(), system.space.parts(state[None])[2]
    for part in system.interior:
        if (own := is_most[part.site.cells] & are_singular(part, space, numbers)).any():
            values = system.outputs(part, channels, numbers)
            moments = last_modes(space, part.site.moments(values, space.modes)[own])
            sources, cells = moments[:, :: system.form.dimension + 1], part.site.cells[own]
            sizes = np.linalg.norm(sources, axis=(1, 2), keepdims=True) + UNDERFLOW
            roughness[cells] = sources / sizes
    return roughness


def _truncations(system: System, state: Host, channels: Host, ratios: Host) -> Host:
    """For each cell and constraint, about what the cell's degree leaves out of the sum.

    A value or a slope at a point, or on a wall, is less exact than a field is in the mean.
    """
    space, numbers = system.space, system.space.parts(state[None])[2]
    last, squares = last_modes(space, channels), np.zeros((len(space.cells), len(system.sums)))
    for row, part in ((row, part) for row, parts in enumerate(system.sums) for part in parts):
        site = part.site
        for (_, k), slope in part.slopes(system.inputs(part, channels, numbers)).items():
            if k < channels.shape[1]:
                moments = site.moments(part.stacked([slope], 1), space.modes)[:, 0, 0]
                terms = moments * last[site.cells, k]
                np.add.at(squares[:, row], site.cells, (terms**2).sum(axis=1))
    return np.asarray(np.sqrt(squares) * pointwise(ratios)[:, None])


def _add_obliquities(rows: Host, system: System, at: Linearisation, channels: Host) -> None:
    """A condition that gives no value and no flux takes gradients from the cells.

    Their error at a wall is about that of their last modes.
    """
    space, d = system.space, system.form.dimension
    is_last = np.arange(space.modes) >= mode_count(d, space.degree - DEGREE_STEP)
    for part, tangent in zip(system.boundaries, at.boundary, strict=True):
        site = part.rim.site
        for row, k, slope in part.leftovers(tangent):
            if k % (d + 1) or k >= (d + 1) * system.form.traced:
                errors = np.abs(slope * site.values(channels[site.cells, k] * is_last)).max(axis=2)
                add_uniform(space.parts(rows)[1][:, row : row + 1], part.rim, errors)


def _add_stiffening(
    rows: Host, system: System, at: Linearisation, channels: Host, ratios: Host
) -> Host:
    """Add the flux that thin cut cells pass in excess, and return the energy of that in each.

    As in one dimension, such a cell meets both its ends' traces with no jump, however its width
    varies. It is too stiff by the share of its gradient's square that its degree leaves out.
    """
    space, form, d = system.space, system.form, system.form.dimension
    cut, lost = np.arange(space.cells.whole_count, len(space.cells)), np.zeros(len(space.cells))
    if not len(thin := cut[np.linalg.cond(space.basis.frames[cut]) > _THIN]):
        return lost
    is_slope = np.arange(channels.shape[1]) % (d + 1) > 0
    squares = (channels[thin][:, is_slope, 0] ** 2).reshape(len(thin), len(form.fields), d, -1)
    last = squares[..., mode_count(d, space.degree - 1 - DEGREE_STEP) :].sum(axis=(2, 3))
    excess = np.zeros(len(space.cells))
    excess[thin] = (last / (squares.sum(axis=(2, 3)) + UNDERFLOW)).max(axis=1)
    excess *= (TAIL_MARGIN * ratios) ** 2
    slopes, moments = channels * is_slope[:, None, None], np.zeros_like(channels)
    numbers = np.zeros((1, len(form.sums)))
    for part, own in zip(system.interior, at.interior, strict=True):
        if excess[part.site.cells].any():
            fluxes = system.outputs(part, slopes, numbers, own)
            moments[part.site.cells] = part.site.moments(fluxes, space.modes)
    moments *= np.outer(excess * space.cells.volumes, is_slope)[..., None, None]
    inner = slice(space.boundary_start)
    rows[inner] += space.tested(moments)[0, inner]
    works = np.abs((moments * slopes).reshape(len(lost), len(form.fields), -1).sum(axis=2))
    return np.asarray(shares_of(works).sum(axis=1))
