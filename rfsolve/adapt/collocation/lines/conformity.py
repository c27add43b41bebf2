"""The nearest state that meets the conditions and the links.

A step would jump to it anyway, and no polynomial in time could follow that.
"""

from __future__ import annotations

import numpy as np

from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.discrete.collocation.lines.squares import Squares, row_norms
from rfsolve.discrete.collocation.lines.states import States
from rfsolve.discrete.collocation.lines.system import SemiDiscrete
from rfsolve.discrete.collocation.lines.weighted import term_sizes, units_for
from rfsolve.discrete.collocation.partition import Cell, Partition, cut
from rfsolve.discrete.radau import radau
from rfsolve.geometry.partition import map_leaves
from rfsolve.geometry.placement import Sample
from rfsolve.problem.evolution import Evolution
from rfsolve.problem.laws import factors_at
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import TIME

# The cost of moving what has no rate, and a number that has one, beside a field's.
_YIELDING, _UNYIELDING = 1e-4, 1e3
# The weight of the conditions, on a line and elsewhere.
_FIRMNESS_ON_LINES, _FIRMNESS = 1e6, 30.0
# The corrections that nonlinear conditions get.
_CORRECTIONS = 4
# The data are taken this share of the span after the start, since they may jump there.
_INSTANT = 1e-12
# A layer may fill this multiple of the tolerance as a share of the domain: a front's error goes as
# that share.
_LAYER_SHARE = 0.1
# It lies across every axis that has this much of the greatest distance, as in a corner.
_ACROSS = 0.8
# A move of this share of a field's size is round-off, however uniform that is.
_NOISE = 1e-6
# A coefficient makes a front if it changes so many times over, among so many values of a move.
_STEEP, _PATH_POINTS = 10.0, 17


def conforming(lines: SemiDiscrete, evolution: Evolution, state: Host, time: float) -> Host:
    """Nearest by the masses of the equations, so that what they conserve is kept."""
    states, system, span = lines.states, lines.system, np.ptp(evolution.span)
    stencil = radau(1, lines.order).stencils(time, time + _INSTANT * span)[0]
    stacks = np.zeros((1, lines.order + 1, states.size))
    stacks[0, 0] = state
    try:
        coefficients, matrices = lines.jacobians(stacks[0], stencil)
    except np.linalg.LinAlgError:
        return state
    has_rate = np.array(
        [evolution.orders[s] > 0 and not s.owner.is_auxiliary for s in states.symbols]
    )
    units = units_for(lines, term_sizes(lines, coefficients, 1 / span))[states.unknown_of]
    scales = (units / _costs(lines, coefficients, has_rate))[states.cell_of, states.symbol_of]
    rates = row_norms(lines, [np.hstack([*own[1:]]) for own in matrices])
    is_held, is_stored = (~lines.is_interior & own for own in (rates == 0, rates > 0))
    # A mass at a wall keeps what it has.
    whole = [
        np.where(is_stored[rows, None], own[1:].sum(axis=0), own[0]) * scales[entries]
        for own, rows, entries in zip(matrices, lines.rows_of, states.spans, strict=True)
    ]
    norms = row_norms(lines, whole)
    firmness = _FIRMNESS if len(system.form.extent.axes) > 1 else _FIRMNESS_ON_LINES
    weights = firmness / np.where((is_held | is_stored) & (norms > 0), norms, np.inf)
    whole = [own * weights[rows, None] for own, rows in zip(whole, lines.rows_of, strict=True)]
    factors = Squares(lines, whole, np.ones(len(whole)), np.ones(states.size, bool))
    is_plain = has_rate.all() and not system.constraints
    is_plain &= all(own.is_linear or r.is_interior for r, own in lines.equations.items())
    rows = lines.rows(stencil)
    for correction in range(1 if is_plain else _CORRECTIONS):
        if correction == 1:
            # What has no rate may have had far to go, and has dragged the rest a little way.
            stacks[0, 0] = np.where(has_rate[states.symbol_of], state, stacks[0, 0])
        stacks[0, 0] -= scales * factors.solve(np.where(is_held, weights * rows(stacks)[0, 0], 0.0))
    return stacks[0, 0] if np.isfinite(stacks).all() else state


def _makes_a_front(evolution: Evolution, states: States, point: Host, ends: Host) -> bool:
    """Whether a store or a diffusivity changes greatly, between two sets of values at a point."""
    stated = dict(zip(evolution.spatial.symbols, evolution.stated.symbols, strict=True))
    path = np.linspace(ends[0], ends[1], _PATH_POINTS).T
    values = {nodes.jet(stated[s]): own for s, own in zip(states.fields, path, strict=True)}
    sample = Sample(np.tile(point, (_PATH_POINTS, 1)), np.empty(0))
    for relation in (r for r in evolution.stated.relations if r.is_interior):
        factors = factors_at(relation, sample, dict.fromkeys(relation.jets, 0.0) | values)
        for jet, factor in factors.items():
            is_principal = len(jet.payload.axes) > 1 or TIME in jet.payload.axes
            if is_principal and np.max(np.abs(factor)) > _STEEP * np.min(np.abs(factor)):
                return True
    return False


def thinner(
    evolution: Evolution, states: States, state: Host, move: Host, time: float, tol: float
) -> Partition | None:
    """If a move to meet the conditions fills too thick a layer, finer cells.

    What it adds stays behind a front, and sets that ahead for good.
    """
    moves, fields = (
        [states.parts(own, i)[0] @ cell.modes.values.T for i, cell in enumerate(states.cells)]
        for own in (move, state)
    )
    values, peaks = np.hstack(fields), np.abs(np.hstack(moves)).max(axis=1)
    sizes = np.maximum(peaks, np.ptp(values, axis=1)) + _NOISE * np.abs(values).max(axis=1)
    squares = [((own / (sizes[:, None] + UNDERFLOW)) ** 2).max(axis=0) for own in moves]
    shares = states.shares * [own @ c.weights for own, c in zip(squares, states.cells, strict=True)]
    if not shares.sum() > _LAYER_SHARE * tol:
        return None
    worst, points = np.concatenate(squares).argmax(), np.vstack([c.points for c in states.cells])
    ends = values[:, worst] + np.outer([0, 1], np.hstack(moves)[:, worst])
    if not _makes_a_front(evolution, states, np.append(time, points[worst]), ends):
        return None
    cuts: dict[Cell, dict[int, float]] = {}
    for i in np.flatnonzero(shares > _LAYER_SHARE * tol / len(shares)).tolist():
        cell, window = states.cells[i], states.cells[i].element.cell.window
        places = (cell.points - window.lower) / (window.upper - window.lower)
        # A layer lies across the axis along which it is furthest from the middle.
        gaps = np.average(np.abs(places - 0.5), axis=0, weights=squares[i] * cell.weights)
        cuts[cell.element.cell] = dict.fromkeys(
            np.flatnonzero(gaps > _ACROSS * gaps.max()).tolist(), 0.5
        )
    form, mesh = states.system.form, states.system.space.mesh
    return map_leaves(mesh, lambda c: cut(form, c, cuts.get(c, {})))


def _costs(lines: SemiDiscrete, coefficients: Host, has_rate: Host) -> Host:
    """By cell and symbol, the norm of a unit move."""
    by_row = np.abs(coefficients[:, 1:]).sum(axis=(1, 3))
    masses = np.array([by_row[span].mean(axis=0) for span in lines.system.row_spans])
    roots = np.maximum(np.sqrt(masses / (masses.max(axis=0) + UNDERFLOW)), _YIELDING)
    roots[:, len(lines.states.fields) :] = _UNYIELDING
    return np.asarray(np.sqrt(lines.states.shares[:, None]) * np.where(has_rate, roots, _YIELDING))
