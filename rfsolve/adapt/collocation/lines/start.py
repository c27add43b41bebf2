"""The first space of an evolution, and its first state."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from rfsolve.adapt.collocation.lines.audit import around_missed
from rfsolve.adapt.collocation.survey import first_mesh
from rfsolve.arrays import Host
from rfsolve.context import Context
from rfsolve.discrete.collocation.family import family_for
from rfsolve.discrete.collocation.form import StrongForm, strong_form
from rfsolve.discrete.collocation.lines.states import States
from rfsolve.discrete.collocation.lines.system import SemiDiscrete
from rfsolve.discrete.collocation.partition import Cell
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.geometry.regions import Region
from rfsolve.problem.evolution import Evolution, Timing
from rfsolve.problem.rows import Relation
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import TIME, UNKNOWN, Axes, Jet, Node, Symbol
from rfsolve.symbolic.program import Program, by_axis, stack

# A cell has at least so many degrees beyond the order of the equations, since the check has fewer.
_SPARE_DEGREES = 6
# The sines' floor as a share of the tolerance, and its bounds: a lower one leaves fewer modes.
_FLOOR_SHARE, _FLOORS = 0.1, (1e-13, 1e-7)
# In a small cell, each derivative past the second magnifies the floor's residual about so much.
_MAGNIFICATION = 1e3
# Times that the first mesh is graded towards what its points miss of an ``rf.function``.
_MOST_AUDITS = 8


def form_at(evolution: Evolution, timing: Timing) -> StrongForm:
    """With the regions that its relations have at an instant. Equal ones share their points."""
    problem = copy.copy(evolution.spatial)
    regions = {_key(problem.domain.interior): problem.domain.interior}

    def placed(relation: Relation) -> Relation:
        old = relation.region
        masks = _at([patch.mask for patch in old.patches], timing.instant)
        # Cells must have the same points at all times, so the masks as stated still cut them.
        pairs = zip(old.patches, masks, strict=True)
        patches = (p if m is p.mask else replace(p, mask=m, cuts=(p.mask,)) for p, m in pairs)
        new = Region(old.extent, patches, str(old))
        return relation.moved(regions.setdefault(_key(new), new), relation.residual)

    problem.relations = [*map(placed, problem.relations)]
    return strong_form(problem, timing, [*evolution.initial.values()])


def _key(region: Region) -> tuple[object, ...]:
    return tuple((p.kind, p.mask, p.cuts, p.plane, id(p.points)) for p in region.patches)


def _at(graphs: Sequence[Node], instant: float) -> list[Node]:
    """Some graphs with their data frozen in time."""

    def frozen(jet: Jet, coordinates: Mapping[int, Host], axes: Axes) -> Host:
        assert jet.symbol.values is not None
        times = np.full(len(coordinates[0]), instant)
        return jet.symbol.values({**coordinates, TIME: times}, jet.axes + axes)

    values = {nodes.coordinate(TIME): nodes.constant(instant)}
    for node in nodes.walk(graphs):
        if node.op == "jet" and TIME in node.axes and not node.traits & UNKNOWN:
            axes = tuple(sorted(node.axes - {TIME}))
            values[node] = nodes.jet(Symbol("data", axes, values=partial(frozen, node.payload)))
    return nodes.substitute(graphs, values)


def first_system(
    evolution: Evolution, timing: Timing, activation: str, context: Context
) -> SemiDiscrete:
    """On cells whose points miss nothing of the steady data."""
    system = SemiDiscrete(
        _first_space(evolution, timing, activation, context), timing, context, None
    )
    for _ in range(_MOST_AUDITS):
        if not (finer := around_missed(system.states, evolution)):
            break
        system = system.on(finer)
    return system


def _first_space(
    evolution: Evolution, timing: Timing, activation: str, context: Context
) -> FeatureSpace:
    """Cells that follow the interfaces, and the bumps of the data and of the initial values."""
    form = form_at(evolution, timing)
    family = family_for(form, activation, context.tol, context.backend, context.rng)
    limits, order = family.limits, max(form.orders.values())
    least = max(limits.least, order + order % 2 + _SPARE_DEGREES - 2 * limits.is_costly)
    limits = limits._replace(least=least, first=max(limits.first, least))
    floor = np.clip(_FLOOR_SHARE * context.tol / _MAGNIFICATION ** max(order - 2, 0), *_FLOORS)
    family = replace(family, floor=float(floor), limits=limits, is_stepped=True)
    cell = Cell(form.window, (limits.first,) * len(form.window.lower))
    space = FeatureSpace(form, family, cell, np.ones(len(form.symbols)), oversampling=2)
    stated, totals = (
        [Relation(r.region, _at([r.residual], timing.instant)[0], r.label) for r in own]
        for own in (form.stated, form.totals)
    )
    stated += (
        Relation(
            form.interior,
            nodes.jet(symbol) - _at([graph], timing.instant)[0],
            f"the initial value of {symbol.name}",
        )
        for (symbol, _), graph in evolution.initial.items()
    )
    return space.on(first_mesh(space.posing(stated=stated, totals=totals), None, context))


def first_states(
    states: States, evolution: Evolution, guesses: Mapping[Symbol, Node]
) -> tuple[Host, Host]:
    """The nearest to the initial values; and the mean squares missed, by order, cell and field."""
    orders, count = range(evolution.order), len(states.fields)
    program = Program(
        [evolution.first_value(s, k, guesses) for k in orders for s in states.symbols]
    )
    found = np.zeros((len(orders), states.size))
    misfits = np.zeros((len(orders), len(states.cells), count))
    for i, cell in enumerate(states.cells):
        places = by_axis(cell.points, False) | {TIME: np.full(len(cell.points), evolution.span[0])}
        values = stack(program(places), len(cell.points)).reshape(len(orders), -1, len(cell.points))
        fields, numbers = states.parts(found, i)
        fields[...], numbers[...] = cell.projected(values[:, :count]), values[:, count:, 0]
        misfits[:, i] = cell.misfits(values[:, :count])
    return found, misfits * (evolution.indices(states.fields) == 0)
