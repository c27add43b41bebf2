"""The interfaces of a problem: where they are, and the conditions that hold on them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from rfsolve.arrays import Host
from rfsolve.errors import ProblemError
from rfsolve.geometry.placement import Collocation, Sample, concatenate
from rfsolve.geometry.regions import Region
from rfsolve.geometry.surfaces import Surface, Surfaces
from rfsolve.geometry.sweep import MOST_SWEPT_DIMENSIONS
from rfsolve.geometry.switches import switch_surfaces
from rfsolve.problem.jumps import Balance, balances, from_inside
from rfsolve.problem.rows import Relation
from rfsolve.problem.switching import CONTINUOUS
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import ONE, TIME, UNKNOWN, Node, Symbol
from rfsolve.symbolic.program import Program, by_axis, stack


class Materials:
    """The surfaces across which a problem's interior equations jump or kink."""

    def __init__(
        self,
        interior: Region,
        relations: Sequence[Relation],
        smooth: Sequence[Relation],
        symbols: Sequence[Symbol],
        instant: float,
    ) -> None:
        """Nothing that the ``smooth`` relations differentiate may jump.

        Where time is no axis, data that change are judged at an ``instant``.
        """
        self._instant = instant
        self._interior, self._extent, self._symbols = interior, interior.extent, symbols
        equations = [r for r in relations if r.is_interior]
        self._everywhere = [r for r in equations if all(p.mask is ONE for p in r.region.patches)]
        self._strict = [*(r for r in equations if r not in self._everywhere), *smooth]
        graphs = [r.residual for r in equations]
        self._tests = nodes.fixed_tests(graphs)
        self.surfaces: list[Surface] = []
        solid = self._extent.solid
        if solid and solid.dimension <= MOST_SWEPT_DIMENSIONS:
            graphs += [g for r in equations for p in r.region.patches for g in (p.mask, *p.cuts)]
            if own := switch_surfaces(graphs, solid.lower, solid.upper):
                section = interior.patches[0].section(self._extent.box)
                wanted = Surfaces(own, solid.gap)
                self.surfaces = [s for s in section.cutters() if s in wanted]
        marks = (n for n in nodes.walk(graphs) if n.op is nodes.across and n.traits & UNKNOWN)
        self.has_contrast = bool(self.surfaces) and any(marks)
        """Whether a coefficient under a derivative may jump."""

    def on_boundary(self, relation: Relation) -> Node:
        """A relation's residual, with the materials of a boundary taken from its inside."""
        on_surface = all(patch.kind == "boundary" for patch in relation.region.patches)
        return self._inside(relation.residual, self._tests) if on_surface else relation.residual

    def _inside(self, graph: Node, tests: Sequence[Node], side: float = 1.0) -> Node:
        solid = self._extent.solid
        return from_inside(graph, tests, solid.dimension, side * solid.slack) if solid else graph

    @cached_property
    def conditions(self) -> list[tuple[Relation, float]]:
        """What each side of an interface adds to a row, and the sign of the upper side's part."""
        assert self._extent.solid is not None
        found = balances(self._everywhere, self._strict, self._extent.solid.dimension, self._agree)
        uniform = [symbol for symbol in self._symbols if set(symbol.axes) <= {TIME}]
        found += (Balance(nodes.jet(s), -1.0, f"the one value of {s.name}") for s in uniform)
        conditions = []
        for quantity, parity, label in found:
            if quantity.traits & UNKNOWN:
                residual = self._inside(quantity, nodes.fixed_tests([quantity]))
                conditions.append((Relation(self._interior, residual, label), parity))
            elif not self._agree([quantity], set()):
                raise ProblemError(
                    "an equation differentiates data that jump, and nothing in it can balance the "
                    "delta function that this makes: smooth the data"
                )
        return conditions

    @cached_property
    def _pilot(self) -> Sample:
        patch, box = self._interior.patches[0], self._extent.box
        placement = Collocation(dict.fromkeys(self._extent.axes, 5), 0.1)
        samples = [patch.interface(surface, placement, box) for surface in self.surfaces]
        return concatenate(samples, len(box.lower))

    def _agree(self, graphs: Sequence[Node], continuous: set[Node]) -> bool:
        points, _, normals = self._pilot
        if not len(points):
            return True
        rng = np.random.default_rng(0)
        jets, tests = nodes.unknown_jets(graphs), nodes.fixed_tests(graphs)
        shared = [jet in continuous or jet.axes <= {TIME} for jet in jets]
        trials = rng.uniform(0.5, 1.5, (2, len(jets), 1))
        trials[1, shared] = trials[0, shared]
        # Zero on the interface says nothing of a quantity's size, so look elsewhere too.
        elsewhere = self._interior.draw(len(points), rng).points

        def at(places: Host, side: float, inputs: Host) -> Host:
            program = Program([self._inside(graph, tests, side) for graph in graphs], jets)
            coordinates = {TIME: np.full(len(places), self._instant)}
            coordinates |= by_axis(places, self._extent.has_time)
            return stack(program(coordinates, normals, list(inputs)), len(places))

        values = at(points, 1, trials[0]), at(points, -1, trials[1]), at(elsewhere, 1, trials[0])
        size = np.nanmax(np.abs(values), initial=0.0)
        return not (np.abs(values[0] - values[1]) > CONTINUOUS * size).any()
