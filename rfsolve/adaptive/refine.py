"""Choosing between more features and more cells, axis by axis.

The Chebyshev coefficients of the solution along a cell's lines say how fast the error falls with
the degree. Where a modest degree will do, the cell gets it; elsewhere it is cut.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from rfsolve.adaptive.mesh import Cell, Mesh, bisect, section, separate
from rfsolve.adaptive.newton import Fit
from rfsolve.adaptive.setup import Setup, Stuck
from rfsolve.arrays import Host
from rfsolve.geometry.partition import Split, Wall, Window, leaves, map_leaves
from rfsolve.results.expansion import JetPlan, Piece
from rfsolve.symbolic.nodes import TIME


class Degrees(NamedTuple):
    """The degree to start from, and the most for one of many cells and for a lone cell."""

    first: int
    most: int
    alone: int


# By the number of axes. The limits are where cutting a cell becomes cheaper than its next degree.
DEGREES = {
    1: Degrees(16, 28, 36),
    2: Degrees(12, 22, 32),
    3: Degrees(8, 20, 20),
    4: Degrees(4, 8, 10),
}
_LEAST_DEGREE = 4
# Cells within this factor of the worst are refined; the residual of the rest may be its doing.
_WORST_SHARE = 0.03
# A half needs about this fraction of the degree of the whole.
_HALF_DEGREE = 0.65
# Cells narrower than this many slacks of the boundary cannot be told from it.
_NARROWEST = 4


class SlabTooLong(Exception):
    """Time is the rough axis, and a marching slab is not cut in time."""


def limits(setup: Setup) -> Degrees:
    """The degrees for this problem's number of axes."""
    return DEGREES.get(len(setup.extent.axes), Degrees(6, 22, 22))


def enriched(setup: Setup, mesh: Mesh) -> Mesh:
    """The mesh of the check: every degree higher, so every feature and point is new."""
    flat = len(setup.extent.axes) < 3

    def raised(cell: Cell) -> Cell:
        return replace(cell, degrees=tuple(p + (4 if flat and p > 8 else 2) for p in cell.degrees))

    return map_leaves(mesh, raised)


def refined(fit: Fit, goal: float, marching: bool) -> Mesh:
    """A mesh whose predicted error should be below the goal, or on the way there."""
    setup, errors = fit.system.setup, fit.indicators
    allowed = _allowance(errors, goal)
    most = limits(setup).alone if len(errors) == 1 else limits(setup).most
    changes: dict[Cell, Mesh] = {}
    pieces = list(leaves(fit.step.expansion.tree))
    for number in np.flatnonzero(
        errors >= min(max(allowed, _WORST_SHARE * errors.max()), errors.max())
    ):
        cell = fit.system.elements[number].cell
        if not setup.is_swept:
            if cell.degrees[0] >= most:
                raise Stuck("the features of one cell ran out: loosen tol")
            return Cell(cell.window, tuple(p + 2 for p in cell.degrees))
        if (parts := separate(setup, cell)) is not cell:
            changes[cell] = parts
            continue
        wanted, tails = wanted_degrees(
            fit, int(number), pieces[number], max(2.0, 2 * errors[number] / allowed)
        )
        # An axis far smoother than the roughest waits: its tail may be the other's noise.
        wanted = np.where(
            tails >= 0.02 * tails.max(), wanted, np.minimum(wanted, np.add(cell.degrees, 4))
        )
        rough = (wanted > most) & (tails >= 0.1 * tails.max())
        if marching and rough[0] and errors[number] >= 0.3 * errors.max():
            raise SlabTooLong
        rough[0] &= not marching
        changes[cell] = _changed(setup, cell, np.maximum(wanted, cell.degrees), rough, most)
    return map_leaves(fit.system.mesh, lambda cell: changes.get(cell, cell))


def _allowance(errors: Host, goal: float) -> float:
    """The level to which the greater errors must fall for their norm to be the goal."""
    squares = np.sort(errors) ** 2
    levels = (goal**2 - (np.cumsum(squares) - squares)) / np.arange(len(errors), 0, -1)
    return float(np.sqrt(levels.max()))


def _changed(setup: Setup, cell: Cell, wanted: Host, rough: Host, most: int) -> Mesh:
    now, first = np.array(cell.degrees), limits(setup).first
    halved = np.clip(_HALF_DEGREE * np.minimum(wanted, now), first, most)
    grown = np.minimum(np.minimum(wanted, 2 * now + 2), limits(setup).most if rough.any() else most)
    mesh: Mesh = replace(cell, degrees=_even(np.where(rough, halved, grown)))
    for column in np.flatnonzero(rough).tolist():
        slack = (
            setup.extent.time_slack
            if setup.extent.axes[column] == TIME
            else setup.extent.solid.slack
        )
        if (cell.window.upper - cell.window.lower)[column] < _NARROWEST * slack:
            raise Stuck("a singularity needs cells too small for float64: loosen tol, or smooth it")
        mesh = map_leaves(mesh, lambda part, column=column: bisect(setup, part, column))
    return mesh


def _even(degrees: Host) -> tuple[int, ...]:
    return tuple((2 * np.ceil(np.maximum(degrees, _LEAST_DEGREE) / 2)).astype(int).tolist())


def wanted_degrees(fit: Fit, number: int, piece: Piece, gain: float) -> tuple[Host, Host]:
    """The degrees that would divide a cell's error by ``gain``, and each axis's present tail."""
    degrees = fit.system.elements[number].cell.degrees
    envelopes = _envelopes(fit, number, piece)
    tails = np.array([envelope[p - 1] for envelope, p in zip(envelopes, degrees, strict=True)])
    target, wanted = tails.max() / gain, []
    for envelope, p in zip(envelopes, degrees, strict=True):
        if envelope[p - 1] <= target:
            wanted.append(1.0 + np.argmax(envelope <= target))
        else:
            rate = np.log(envelope[p // 2 - 1] / envelope[p - 1]) / (p - p // 2)
            wanted.append(p + np.log(envelope[p - 1] / target) / max(rate, 1e-3))
    return np.array(wanted), tails


def _envelopes(fit: Fit, number: int, piece: Piece) -> list[Host]:
    """For each axis, the greatest Chebyshev coefficient at or above each degree."""
    system, setup, element = fit.system, fit.system.setup, fit.system.elements[number]
    window, degrees = element.cell.window, element.cell.degrees
    # Lines through the worst interior residual, and through a few points spread over the cell.
    residuals = np.zeros(len(element.points))
    residuals[element.row_points] = np.abs(fit.step.residuals[system.row_spans[number]])
    inside = np.flatnonzero(element.shares)
    chosen = [inside[residuals[inside].argmax()], *inside[(len(inside) * _SPREAD).astype(int)]]
    lines = [
        _chords(setup, window, element.points[chosen], c, p + 3) for c, p in enumerate(degrees)
    ]
    points = np.concatenate([line.reshape(-1, len(degrees)) for line in lines])
    plan = JetPlan(system.plan.jets[: len(setup.symbols)])
    values = piece.jets(plan, piece.tables(points), len(points))
    values -= values.mean(axis=1, keepdims=True)
    for members, size in zip(setup.fields, fit.sizes, strict=True):
        values[members] /= size
    envelopes, start = [], 0
    for line in lines:
        count = line.shape[1]
        along = values[:, start : start + len(line) * count].reshape(-1, count)
        spectrum = np.abs(along @ _chebyshev(count)[1]).max(axis=0, initial=0.0) + 1e-17
        envelopes.append(np.maximum.accumulate(spectrum[::-1])[::-1])
        start += len(line) * count
    return envelopes


_SPREAD = (np.arange(1, 6) * 0.618034) % 1


@cache
def _chebyshev(count: int) -> tuple[Host, Host]:
    """Chebyshev nodes on [0, 1], and the matrix from values there to coefficients."""
    angles = np.pi * (np.arange(count) + 0.5) / count
    return (1 - np.cos(angles)) / 2, 2 / count * np.cos(np.outer(angles, np.arange(count)))


def _chords(setup: Setup, window: Window, through: Host, column: int, count: int) -> Host:
    """Nodes on the inside parts of lines along a column, as ``(chords, count, d)``."""
    axis, timed = setup.extent.axes[column], setup.extent.has_time
    if axis == TIME:
        lines = np.arange(len(through))
        starts, stops = (np.full(len(through), end[0]) for end in (window.lower, window.upper))
    else:
        lines, starts, stops = section(setup, window).chords(through[:, timed:], axis)
    nodes = np.repeat(through[lines, None], count, axis=1)
    nodes[..., column] = starts[:, None] + (stops - starts)[:, None] * _chebyshev(count)[0]
    return nodes


def for_next_slab(fit: Fit, goal: float) -> tuple[Mesh, float]:
    """The mesh that this slab really needed, and by what factor the next may be longer."""
    setup, errors = fit.system.setup, fit.indicators
    most = limits(setup).most
    allowed = goal / np.sqrt(len(errors)) / 4
    wanted = {
        element.cell: wanted_degrees(fit, number, piece, max(errors[number] / allowed, 1e-6))[0]
        for number, (element, piece) in enumerate(
            zip(fit.system.elements, leaves(fit.step.expansion.tree), strict=True)
        )
    }
    in_time = max(degrees[0] for degrees in wanted.values())
    stretch = float(np.clip((0.7 * most / in_time) ** 1.5, 0.5, 3.0))
    for degrees in wanted.values():
        degrees[0] *= stretch ** (2 / 3)

    def coarsened(mesh: Mesh) -> Mesh:
        if not isinstance(mesh, Split):
            return replace(mesh, degrees=_even(np.minimum(wanted[mesh] + 1, most)))
        below, above, divider = mesh.below, mesh.above, mesh.divider
        if isinstance(below, Cell) and isinstance(above, Cell) and isinstance(divider, Wall):
            joined, column = np.maximum(wanted[below], wanted[above]) + 1, divider.column
            joined[column] /= _HALF_DEGREE
            window = below.window.between(
                column, below.window.lower[column], above.window.upper[column]
            )
            aligned = np.array_equal(window.upper, above.window.upper) and np.array_equal(
                np.delete(window.lower, column), np.delete(above.window.lower, column)
            )
            if (
                aligned
                and joined[column] <= 0.85 * most
                and below.window.sides == above.window.sides
            ):
                return Cell(window, _even(np.minimum(joined, most)))
        return Split(divider, coarsened(below), coarsened(above))

    return coarsened(fit.system.mesh), stretch
