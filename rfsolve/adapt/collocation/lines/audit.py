"""Finding what a mesh's points miss of data that no formula describes, or that change in time."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from rfsolve.adapt.collocation.grading import graded_to
from rfsolve.adapt.stepping.audit import Watch
from rfsolve.arrays import Host
from rfsolve.discrete.collocation.lines.states import CellModes, States
from rfsolve.discrete.collocation.partition import Cell, Partition, cut
from rfsolve.geometry.partition import Window, leaves, locate, map_leaves
from rfsolve.geometry.regions import Region
from rfsolve.problem.evolution import Evolution
from rfsolve.problem.narrow.narrows import Narrows
from rfsolve.problem.narrow.opaque import NOISE, SURPRISE, dense_sample
from rfsolve.symbolic import nodes
from rfsolve.symbolic.calculus import HostFunction
from rfsolve.symbolic.nodes import NORMAL, TIME, UNKNOWN, Node
from rfsolve.symbolic.program import Program, by_axis, stack

# A Gaussian has died away at so many times its half-width.
_SKIRT = 3.0


def seeing(states: States, watch: Watch, samples: slice) -> Partition | None:
    """A mesh that is cut where a cell's points miss its greatest or least sample, if any do."""
    system, points, values = states.system, watch.points[samples], watch.values[samples]
    changes: dict[Cell, Partition] = {}
    for number, index in locate(states.layout.tree, points[:, 1:]):
        element, ends = (
            system.elements[number],
            index[[values[index].argmin(), values[index].argmax()]],
        )
        own = element.points[(element.shares > 0) == watch.is_interior]
        if not len(own):
            continue
        places = by_axis(np.tile(own, (2, 1)), False) | {TIME: points[ends, 0].repeat(len(own))}
        if (_outside(values[ends], watch.program(places)[0].reshape(2, -1)) > watch.noise).any():
            changes[element.cell] = cut(
                system.form, element.cell, dict.fromkeys(range(own.shape[1]), 0.5)
            )
    return map_leaves(system.space.mesh, lambda cell: changes.get(cell, cell)) if changes else None


def _outside(values: Host, seen: Host) -> Host:
    """How far each value is from a row of others, less their range."""
    low, high = seen.min(axis=-1), seen.max(axis=-1)
    return np.asarray(np.maximum(values - high, low - values) - (high - low))


def around_missed(states: States, evolution: Evolution) -> Partition | None:
    """A mesh graded to the bumps of steady ``rf.function``s that its points miss, if any."""
    system, mesh = states.system, states.system.space.mesh
    for graph, region in _opaque(states, evolution):
        points = dense_sample(region, system.context.rng).points
        values = _values(program := Program([graph]), points)
        noise = NOISE * np.abs(values).max(initial=0.0)
        for number, index in locate(states.layout.tree, region.extent.inward(points)):
            cell, is_interior = states.cells[number], region.patches[0].kind == "interior"
            gaps = _gaps(cell, program, points[index], values[index], is_interior)
            if gaps.max() > SURPRISE * noise:
                bump = _bump(cell.element.cell.window, points[index], gaps)
                mesh = graded_to(system.form, mesh, bump)
    return mesh if len([*leaves(mesh)]) > len(states.cells) else None


def _opaque(states: States, evolution: Evolution) -> Iterator[tuple[Node, Region]]:
    form = states.system.form
    stores = [rate.stored for rate in evolution.rates.values()]
    places = [([*evolution.initial.values(), *stores], form.interior)]
    places += (([r.residual], r.region) for r in [*form.relations, *form.totals])
    for graphs, region in places:
        for node in nodes.walk(graphs):
            is_steady = node.axes and TIME not in node.axes and not node.traits & (NORMAL | UNKNOWN)
            if isinstance(node.op, HostFunction) and is_steady and region.patches[0].points is None:
                yield node, region


def _values(program: Program, points: Host) -> Host:
    return np.asarray(stack(program(by_axis(points, False)), len(points))[0])


def _gaps(cell: CellModes, program: Program, points: Host, values: Host, is_interior: bool) -> Host:
    """How much farther some samples are from what a cell's points see than is usual there."""
    if not is_interior:
        rim = cell.element.points[cell.element.shares == 0]
        return _outside(values, _values(program, rim)) if len(rim) else 0 * values
    coefficients = cell.projected(seen := _values(program, cell.points))
    usual = np.abs(seen - cell.modes.values @ coefficients).max()
    return np.asarray(np.abs(values - cell.at(points) @ coefficients) - SURPRISE * usual)


def _bump(window: Window, points: Host, gaps: Host) -> Narrows:
    """A box from the greatest gap to the nearest that is less than half of it."""
    peak, widths = points[gaps.argmax()], window.upper - window.lower
    distances = np.abs((points - peak) / widths).max(axis=1)
    half = widths * distances[gaps < gaps.max() / 2].min(initial=1.0)
    return Narrows(
        *np.array([peak - _SKIRT * half, peak + _SKIRT * half, 2 * _SKIRT * half])[:, None]
    )
