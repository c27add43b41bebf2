"""The strong form of a problem: relations that least squares is to meet at points."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from rfsolve.arrays import Host
from rfsolve.discrete.collocation.materials import Materials
from rfsolve.geometry.extents import Extent
from rfsolve.geometry.partition import Window
from rfsolve.geometry.placement import Collocation
from rfsolve.geometry.regions import Region
from rfsolve.geometry.solids import BallSolid, BoxSolid, PolygonSolid
from rfsolve.geometry.sweep import MOST_SWEPT_DIMENSIONS, Section
from rfsolve.geometry.switches import has_switch
from rfsolve.problem.evolution import STEADY, Rate, Timing
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.results.expansion import JetPlan
from rfsolve.symbolic.derivatives import differentiate
from rfsolve.symbolic.nodes import Jet, Node, Symbol, unknown_jets

# The solids that touch every wall of their boxes.
_TIGHT = BoxSolid, BallSolid, PolygonSolid
# Nodes along each axis from which the domain's volume is taken.
_VOLUME_NODES = 10


@dataclass(frozen=True, eq=False)
class StrongForm:
    """Relations on the least window around a domain."""

    problem: Problem
    orders: Mapping[tuple[Symbol, int], int]
    """Each symbol's highest derivative along each of its axes."""
    interior: Region
    volume: float
    materials: Materials
    stated: Sequence[Relation]
    """The problem's own relations, on regions whose panels end at the data's jumps and kinks."""
    relations: Sequence[Relation]
    """Those that are to be met, which a solver may derive from them."""
    totals: Sequence[Relation]
    """Relations that hold when integrated over space."""
    penalties: Sequence[Relation]
    window: Window
    objective: Mapping[Relation, float] = field(default_factory=dict)
    """Measurements and penalties, which are only minimised, and the weights of their rows."""
    data_weight: float = 1.0
    """The norm of all the measurements' rows together."""
    least_sizes: Host | float = 0.0
    """For each unknown, what is known beforehand of the size that errors compare with."""

    @cached_property
    def extent(self) -> Extent:
        """The domain's."""
        return self.problem.domain.extent

    @cached_property
    def symbols(self) -> Sequence[Symbol]:
        """The real scalars that the unknowns are made of."""
        return self.problem.symbols

    @cached_property
    def fields(self) -> list[list[int]]:
        """For each unknown, the positions of its symbols."""
        places = {symbol: i for i, symbol in enumerate(self.symbols)}
        return [[places[s] for s in unknown.symbols] for unknown in self.problem.unknowns]

    @cached_property
    def joined_jets(self) -> JetPlan:
        """The values, and the derivatives along each axis that are continuous between cells."""
        orders = self.orders.items()
        slopes = (Jet(s, (axis,) * k) for (s, axis), order in orders for k in range(1, order))
        return JetPlan([*(Jet(symbol, ()) for symbol in self.symbols), *slopes])

    @cached_property
    def varies(self) -> Host:
        """Which unknowns are functions, not numbers."""
        return np.array([bool(unknown.symbols[0].axes) for unknown in self.problem.unknowns])

    @property
    def is_swept(self) -> bool:
        """Whether space has few enough dimensions to be cut into cells."""
        return len(self.extent.axes) - self.extent.has_time <= MOST_SWEPT_DIMENSIONS

    @property
    def breaks(self) -> Host:
        """The instants at which the data jump or kink."""
        return self.interior.patches[0].breaks

    def by_symbol(self, values: Host) -> Host:
        """Each unknown's value, once for each of its symbols."""
        return np.repeat(values, [len(members) for members in self.fields])

    def section(self, window: Window) -> Section:
        """The domain's space within a window."""
        return self.interior.patches[0].section(window)


def strong_form(
    problem: Problem, timing: Timing = STEADY, initial: Sequence[Node] = ()
) -> StrongForm:
    """A problem's, on its whole domain. That of an evolution has rates, and ``initial`` data."""
    domain, symbols = problem.domain, problem.symbols
    # Panels end at the data's jumps and kinks, so that even a thin layer gets nodes.
    every = [*problem.relations, *problem.totals, *problem.penalties]
    cuts = [*(relation.residual for relation in every), *initial]
    cuts += (rate.stored for rate in timing.rates.values())
    patches = (p for r in problem.relations if r.is_interior for p in r.region.patches)
    cuts += (graph for patch in patches for graph in (patch.mask, *patch.cuts))
    cuts = list(filter(has_switch, cuts))
    distinct = dict.fromkeys([domain.interior, *(relation.region for relation in every)])
    regions = {region: region.cut_at(cuts) for region in distinct}
    interior = regions[domain.interior]
    materials = Materials(interior, problem.relations, problem.penalties, symbols, timing.instant)
    relations, totals, penalties = (
        [r.moved(regions[r.region], materials.on_boundary(r)) for r in own]
        for own in (problem.relations, problem.totals, problem.penalties)
    )
    orders = {(s, axis): problem.order(s, axis) for s in symbols for axis in s.axes}
    for jet in (j for r in problem.relations if r.is_interior for j in r.jets):
        if jet.payload.symbol in timing.rates:
            for symbol, axes in (j.payload for j in unknown_jets([rate_in(jet, timing).stored])):
                orders |= {(symbol, a): max(orders[symbol, a], axes.count(a)) for a in axes}
    pilot = interior.nodes(Collocation(dict.fromkeys(domain.extent.axes, _VOLUME_NODES), 0.0))
    volume, window = float(pilot.weights.sum()), _tight_window(interior)
    return StrongForm(
        problem,
        orders,
        interior,
        volume,
        materials,
        relations,
        relations,
        totals,
        penalties,
        window,
    )


def rate_in(jet: Node, timing: Timing) -> Rate:
    """What a jet is a derivative in time of. That is itself, unless it is a stand-in's."""
    if (rate := timing.rates.get(jet.payload.symbol)) is None:
        return Rate(jet, 0)
    stored = rate.stored
    for axis in jet.payload.axes:
        (stored,) = differentiate([stored], axis)
    return Rate(stored, rate.order)


def _tight_window(interior: Region) -> Window:
    """The least box around a domain."""
    extent = interior.extent
    window, solid = extent.box, extent.solid
    if solid and solid.dimension <= MOST_SWEPT_DIMENSIONS and type(solid) not in _TIGHT:
        for axis in range(solid.dimension):
            ends = interior.patches[0].section(extent.box).stretches(axis).ravel()[[0, -1]]
            window = window.between(axis + extent.has_time, *ends)
    return window
