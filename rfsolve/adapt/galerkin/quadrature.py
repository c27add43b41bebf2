"""The error of the Gauss rules in a state's rows, which no jump shows."""

from __future__ import annotations

import itertools
from functools import cache

import numpy as np
from scipy.special import roots_jacobi

from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.discrete.galerkin.kernel import Sampled, Site
from rfsolve.discrete.galerkin.space import Space
from rfsolve.discrete.galerkin.system import System
from rfsolve.discrete.galerkin.traces import Rim
from rfsolve.models.polynomials import legendre, mode_count

# Gauss nodes reach about four times as far beyond a cell's modes as the upper half of those spans.
# A decay over that half is trusted for two such steps, and for all four as it falls below this.
_GEOMETRIC = 0.4
# Any point of a cell is within this over the degree squared of a node, in the square of a distance
# or, at a wall, in the distance itself.
_FIRST_NODE = 3.0
# By the dimension, the error in the sum of singular data over the mass of the peak that the modes
# leave of them. A line has more nodes to spare, which show more.
_ALIASED = 0.0, 3.0, 10.0, 10.0
# Two rules are compared by their moments up to this degree, since one sum can agree by chance.
_COMPARED_DEGREE = 2
# Lobatto's end nodes are this fraction of a cell inside it, and so in its own material.
_INSET = 1e-9
# For singular data, a gap so many times the other doubt is only a node next to a pole.
_POLE = 10.0


def add_quadrature(rows: Host, summed: Host, system: System, state: Host, channels: Host) -> None:
    """``summed`` takes each cell's part of each constraint."""
    space, traced = system.space, system.form.traced
    (_, traces, numbers), moments = space.parts(state[None]), np.zeros_like(channels)
    for part in system.interior:
        values, is_singular = (
            system.outputs(part, channels, numbers),
            are_singular(part, space, numbers),
        )
        doubts = _doubts(part.site, values, is_singular, space.traces.flaws)
        if part.site.cells[0] < space.cells.whole_count:
            gaps, own = (
                _beside_lobatto(system, part, values, channels, numbers),
                doubts[is_singular],
            )
            gaps[is_singular] = np.maximum(
                own, gaps[is_singular] * (gaps[is_singular] < _POLE * own)
            )
            doubts = gaps
        moments[part.site.cells, ..., 0] = doubts
    inner = slice(space.boundary_start)
    rows[inner] += space.tested(moments * space.cells.volumes[:, None, None, None])[0, inner]
    for boundary in system.boundaries:
        sampled, rim = boundary.sampled, boundary.rim
        values = sampled.stacked(
            sampled.values(boundary.inputs(channels, traces, numbers))[:traced], 1
        )
        add_uniform(
            space.parts(rows)[1],
            rim,
            _doubts(
                rim.site._replace(table=rim.traces), values, are_singular(sampled, space, numbers)
            )[..., 0],
        )
    for row, parts in enumerate(system.sums):
        for part in (part for part in parts if part.site.weights.shape[1] > 1):
            tables = (rim.traces for rim in space.rims if rim.site.points is part.site.points)
            site = part.site._replace(table=next(tables, part.site.table))
            doubts = _doubts(
                site, system.outputs(part, channels, numbers), are_singular(part, space, numbers)
            )
            np.add.at(summed[:, row], site.cells, doubts[:, 0, 0])


def _beside_lobatto(
    system: System, part: Sampled, values: Host, channels: Host, numbers: Host
) -> Host:
    """How far whole cells' sums are from those of a rule that is as exact, and has nodes at walls.

    The tail of a front may lie between a wall and the first Gauss node.
    """
    space, cells, d = system.space, part.site.cells, system.form.dimension
    unit, weights, table = _lobatto(d, space.degree, space.cells.count + 1)
    boxes, mesh = space.cells.boxes[cells], space.cells.mesh
    points = mesh.lower[boxes, :, None] + mesh.widths[boxes, :, None] * unit
    # In a thin layer, rounding would undo the inset.
    inset = mesh.solid.gap / 4
    points = points.clip(mesh.lower[boxes, :, None] + inset, mesh.upper[boxes, :, None] - inset)
    other, modes = (
        Sampled(part.kernel, Site(cells, points, weights, table), part.times),
        mode_count(d, _COMPARED_DEGREE),
    )
    gaps = other.site.moments(system.outputs(other, channels, numbers), modes) - part.site.moments(
        values, modes
    )
    # A jump that moves past the nodes errs each way in turn, which does not add up.
    signs = np.copysign(1.0, gaps[..., 0]) if system.form.has_moving_jumps else 1.0
    return np.asarray(np.nan_to_num(signs * np.linalg.norm(gaps, axis=3), posinf=0.0, neginf=0.0))


@cache
def _lobatto(dimension: int, degree: int, count: int) -> tuple[Host, Host, Host]:
    """The tensor rule on the unit cube, and Legendre's modes there."""
    nodes = np.concatenate([[-1.0], roots_jacobi(count - 2, 1, 1)[0], [1.0]])
    nodes *= 1 - 2 * _INSET * (np.abs(nodes) == 1)
    weights = np.linalg.solve(legendre(nodes[None], count - 1), np.eye(count)[0])
    index = np.array(list(itertools.product(range(count), repeat=dimension))).T
    return (
        (nodes[index] + 1) / 2,
        weights[index].prod(axis=0)[None],
        legendre(nodes[index], degree)[None],
    )


def add_uniform(rows: Host, rim: Rim, errors: Host) -> None:
    """Add to the traces' rows the moments of an error for each face and condition."""
    means = rim.traces @ (rim.site.weights * rim.areas[:, None])[..., None]
    rows[rim.modes[rim.modes >= 0]] += (means * errors[:, None])[rim.modes >= 0]


def are_singular(sampled: Sampled, space: Space, numbers: Host) -> Host:
    """In which of a site's cells or faces the data may be, as 1 / √x is at a wall."""
    return np.asarray(radicands(sampled, space, numbers)[1].any(axis=1))


def radicands(sampled: Sampled, space: Space, numbers: Host) -> tuple[Host, Host]:
    """By cell, the data under each root at the nodes, and whether they may vanish there."""
    site, kernel = sampled.site, sampled.kernel.radicands
    values = np.zeros((len(site.cells), 0, site.weights.shape[1]))
    if kernel.outputs:
        own = Sampled(kernel, site, sampled.times)
        values = own.stacked(
            own.values(space.form.at_rest(dict(zip(space.form.numbers, numbers[0], strict=False)))),
            1,
        )[:, :, 0]
    # What overflows, as under a sech does, is far from vanishing.
    values = values.clip(-1 / UNDERFLOW**0.5, 1 / UNDERFLOW**0.5)
    low, high = values.min(axis=2), values.max(axis=2)
    return values, np.maximum(low, -high) < _FIRST_NODE / space.degree**2 * (high - low)


def _doubts(site: Site, values: Host, is_singular: Host, flaws: Host | None = None) -> Host:
    """About the error in the sums of ``(cells, outputs, 1, points)``, given orthonormal modes.

    What the modes leave of the values is extrapolated, at its own rate of decay, to the degree that
    the rule does not integrate; but not for singular data, whose modes only seem to decay. On a
    curved cell the rule also has ``flaws`` for each mode.
    """
    measures = site.weights.sum(axis=1)
    rule = site._replace(weights=site.weights / (measures[:, None] + UNDERFLOW))
    moments = rule.moments(values, site.table.shape[1])
    residuals = values - rule.values(moments)
    left = (residuals**2 * rule.weights[:, None, None]).sum(axis=3)
    upper = (moments[..., (moments.shape[3] + 1) // 2 :] ** 2).sum(axis=3)
    decays = left / (left + upper + UNDERFLOW)
    doubts = np.sqrt(left) * decays * np.minimum(decays / _GEOMETRIC**2, 1.0)
    peaks = np.abs(residuals[is_singular]).max(axis=3) + UNDERFLOW
    doubts[is_singular] = _ALIASED[site.points.shape[1]] * left[is_singular] / peaks
    if flaws is not None:
        doubts += np.linalg.norm(
            moments * flaws[site.cells, None, None, : moments.shape[3]], axis=3
        )
    return np.asarray(measures[:, None, None] * doubts)
