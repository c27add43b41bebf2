"""The weak form of a steady problem: its balance laws, boundary conditions and constraints."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from rfsolve.arrays import Host
from rfsolve.discrete.galerkin.kernel import Kernel
from rfsolve.geometry.regions import Patch, Region
from rfsolve.geometry.switches import moves
from rfsolve.problem.evolution import STEADY, Timing
from rfsolve.problem.fluxes import Law
from rfsolve.problem.jumps import from_inside
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import COMPLEX, GRADIENT, NORMAL, TIME, UNKNOWN, ZERO, Node, Symbol
from rfsolve.symbolic.program import Program, StagedProgram, by_axis, stack


class _Hold(Kernel):
    """A row that is always met, yet has a slope by one number: Newton leaves that as it is."""

    def __init__(self, number: Node, inputs: Sequence[Node], timing: Timing) -> None:
        super().__init__([number], inputs, timing)
        self.programs = StagedProgram([ZERO], [number]), self.programs[1]


@dataclass(frozen=True, eq=False)
class Form:
    """A law for each field, in the same order; those with a flux, and a trace, come first.

    Kernels take *channels*, which are each field's value and then its gradient, and then the
    numbers. The laws' outputs are in the same order: a source and then a flux.
    """

    problem: Problem
    fields: list[Symbol]
    numbers: list[Symbol]
    traced: int
    """How many fields have traces."""
    laws: list[Law]
    labels: list[str]
    conditions: list[Relation]
    constraints: list[Relation]
    """Relations that hold when summed over their regions, or at each of their points."""
    held: Sequence[Symbol] = ()
    """Numbers that keep the values that a state gives them. Their rows are the last."""
    has_axis: bool = False
    """Whether the last conditions are those of an axis, where the others must follow from them."""
    nonzero: frozenset[int] = frozenset()
    """Unknowns that are slight beside the others, but have proved not to be zero."""
    timing: Timing = STEADY
    initial: Sequence[Node] = ()
    """An evolution's first values."""
    _on_boundary: dict[tuple[int, ...], Kernel] = field(default_factory=dict, init=False)

    @property
    def dimension(self) -> int:
        """That of space."""
        return len(self.laws[0].flux)

    @cached_property
    def inputs(self) -> list[Node]:
        """The channels, then the numbers."""
        orders = [(), *((axis,) for axis in range(self.dimension))]
        channels = (nodes.jet(symbol, axes) for symbol in self.fields for axes in orders)
        return [*channels, *map(nodes.jet, self.numbers)]

    def kernel(self, outputs: Sequence[Node]) -> Kernel:
        """Some functions of the inputs."""
        return Kernel(outputs, self.inputs, self.timing)

    def coordinates(self, points: Host) -> dict[int, Any]:
        """Those of some points, by axis, at the instant of a snapshot."""
        return {**by_axis(points, False), TIME: np.full(len(points), self.timing.instant)}

    def at_rest(self, numbers: Mapping[Symbol, float] | None = None) -> list[Host]:
        """Inputs that are zero, but for some numbers."""
        given = (numbers or {}).get
        return [np.full((1, 1, 1), given(jet.payload.symbol, 0.0)) for jet in self.inputs]

    @cached_property
    def unknown_of(self) -> Host:
        """For each field and then each number, the position of its unknown in the problem's."""
        owners = {s: i for i, unknown in enumerate(self.problem.unknowns) for s in unknown.symbols}
        return np.array([owners[symbol] for symbol in [*self.fields, *self.numbers]])

    @cached_property
    def interior(self) -> Kernel:
        """The laws."""
        return self.kernel([part for law in self.laws for part in (law.source, *law.flux)])

    def on_boundary(self, active: tuple[int, ...]) -> Kernel:
        """Some conditions; unless those give only traces, then each law's normal flux or source."""
        if active not in self._on_boundary:
            outputs, d = [self.conditions[i].residual for i in active], self.dimension
            traces = (
                self.inputs[: self.traced * (d + 1) : d + 1]
                + self.inputs[len(self.laws) * (d + 1) :]
            )
            rates = self.timing.rates
            jets = nodes.unknown_jets(
                self.timing.rate_of(jet).stored if jet.payload.symbol in rates else jet
                for jet in nodes.unknown_jets(outputs)
            )
            if not set(jets) <= set(traces):
                outputs += self._normal_fluxes
                outputs += (law.source for law in self.laws[self.traced :])
            self._on_boundary[active] = self.kernel([*map(self._from_inside, outputs)])
        return self._on_boundary[active]

    @cached_property
    def _normal_fluxes(self) -> list[Node]:
        normal = [nodes.normal(axis, self.dimension) for axis in range(self.dimension)]
        return [sum(map(operator.mul, law.flux, normal), ZERO) for law in self.laws[: self.traced]]

    @cached_property
    def normal_fluxes(self) -> Kernel:
        """What each law passes out through the boundary."""
        return self.kernel([*map(self._from_inside, self._normal_fluxes)])

    @cached_property
    def sums(self) -> list[tuple[Kernel, Region]]:
        """Each row of the constraints: what it sums, and over which region."""
        rows: list[tuple[Kernel, Region]] = []
        for relation in self.constraints:
            region, patches = relation.region, relation.region.patches
            is_rim = all(patch.kind == "boundary" for patch in patches)
            residual = self._from_inside(relation.residual) if is_rim else relation.residual
            kernel = self.kernel([residual])
            points = [p for patch in patches if patch.points is not None for p in patch.points]
            pins = (Patch(region.extent, "points", points=point[None]) for point in points)
            regions = [Region(region.extent, [pin], str(region)) for pin in pins] or [region]
            rows += ((kernel, part) for part in regions)
        domain = self.problem.domain
        for symbol in self.held:
            rows.append(
                (
                    _Hold(nodes.jet(symbol), self.inputs, self.timing),
                    domain.at(domain.extent.somewhere[None]),
                )
            )
        return rows

    @cached_property
    def material_tests(self) -> list[Node]:
        """The conditions on the position by which the laws choose."""
        return nodes.fixed_tests(self.interior.outputs)

    def _from_inside(self, graph: Node) -> Node:
        solid = self.problem.domain.extent.solid
        assert solid is not None
        return from_inside(graph, self.material_tests, self.dimension, solid.slack)

    @cached_property
    def denominators(self) -> Kernel:
        """Those in the laws that depend on an unknown."""
        found = []
        for node in nodes.walk(self.interior.outputs, nodes.Lacking(UNKNOWN)):
            is_pole = (
                node.op is np.power
                and node.args[1].op == "constant"
                and node.args[1].payload.real < 0
            )
            if is_pole or node.op is np.divide:
                found.append(node.args[not is_pole])
        return self.kernel(
            [n for n in dict.fromkeys(found) if n.traits & (UNKNOWN | COMPLEX) == UNKNOWN]
        )

    def on_branch(self, signs: Host) -> Form:
        """The form with its laws NaN wherever a denominator has lost its sign, unless that is 0."""
        pairs = zip(self.denominators.outputs, signs.tolist(), strict=True)
        guarded = {
            node: sign * nodes.call(np.sqrt, sign * node) ** 2 for node, sign in pairs if sign
        }
        laws = (nodes.substitute([law.source, *law.flux], guarded) for law in self.laws)
        return replace(self, laws=[Law(source, flux) for source, *flux in laws])

    @property
    def spare(self) -> int:
        """How many constraints determine no number, and so must fix what the laws leave free."""
        return len(self.sums) - len(self.numbers)

    @cached_property
    def rate_slopes(self) -> list[Node]:
        """The slopes of all rows by the rates of what is not held."""
        if not self.timing.rates:
            return []
        others = self.kernel([r.residual for r in self.conditions + self.constraints])
        kernels = self.interior.by_rates + others.by_rates
        return [
            slope
            for kernel in kernels
            for (_, k), slope in kernel.slopes.items()
            if self.inputs[k].payload.symbol not in self.held
        ]

    @cached_property
    def is_linear(self) -> bool:
        """Whether everything is affine in the unknowns that are not held."""
        relations, held = self.conditions + self.constraints, {*map(nodes.jet, self.held)}
        slopes = [(self.inputs[k], slope) for (_, k), slope in self.interior.slopes.items()]
        slopes += (pair for r in relations for pair in zip(r.jets, r.factors, strict=True))
        slopes += ((ZERO, slope) for slope in self.rate_slopes)
        graphs = nodes.walk([*self.interior.outputs, *(r.residual for r in relations)])
        jets = nodes.unknown_jets(
            [slope for jet, slope in slopes if jet not in held]
            + [node for node in graphs if node.op in nodes.COMPARISONS]
        )
        return held.issuperset(jets)

    @cached_property
    def is_constant(self) -> bool:
        """Whether its Jacobians are the same at all states and times."""
        slopes = [*self.interior.slopes.values(), *self.rate_slopes]
        slopes += (slope for r in self.conditions + self.constraints for slope in r.factors)
        return self.is_linear and not any(TIME in slope.axes for slope in slopes)

    @cached_property
    def is_diffusive(self) -> bool:
        """Whether no two laws hold each other's rates in place of their own, as a wave's do."""
        width = self.dimension + 1
        rates = {(row // width, k // width) for row, k in self.interior.by_rates[0].slopes}
        timed = {law for law, _ in rates}
        return all((law, law) in rates or k not in timed for law, k in rates if law < self.traced)

    @cached_property
    def has_spatial_data(self) -> bool:
        """Whether some data vary within a material."""
        graphs = [*self.interior.outputs, *(r.residual for r in self.conditions + self.constraints)]
        return _vary_in_space(graphs)

    @cached_property
    def has_spatial_diffusivity(self) -> bool:
        """Whether those of the fluxes' slopes do."""
        slopes, width = self.interior.slopes.items(), self.dimension + 1
        return _vary_in_space([slope for (row, k), slope in slopes if row % width and k % width])

    @property
    def diffusivities(self) -> list[Node]:
        """The slope of each flux by its own gradient, where that has no unknown."""
        slopes, width = self.interior.slopes.items(), self.dimension + 1
        own = (slope for (row, k), slope in slopes if row == k and k % width)
        return [slope for slope in dict.fromkeys(own) if not slope.traits & UNKNOWN]

    @cached_property
    def has_moving_jumps(self) -> bool:
        """Whether the laws' data switch on a surface that moves."""
        return moves(self.interior.outputs)

    @cached_property
    def switches_on_unknowns(self) -> bool:
        """Whether a law or a condition chooses its formula by their values."""
        graphs = [*self.interior.outputs, *(r.residual for r in self.conditions + self.constraints)]
        return any(n.op is np.where and n.args[0].traits & UNKNOWN for n in nodes.walk(graphs))

    @cached_property
    def has_timed_regions(self) -> bool:
        """Whether a condition holds for only part of the time."""
        regions = (r.region for r in self.conditions + self.constraints)
        return any(TIME in patch.mask.axes for region in regions for patch in region.patches)

    @cached_property
    def has_sloped_rates(self) -> bool:
        """Whether a gradient has a rate, as in a viscoelastic solid."""
        residuals = [r.residual for r in self.conditions + self.constraints]
        kernels = self.interior, self.kernel(residuals)
        return any(r.stored.traits & GRADIENT for own in kernels for r in own.rates.values())

    @cached_property
    def is_polynomial(self) -> bool:
        """Whether it is linear with uniform data, which Gauss rules integrate exactly."""
        return self.is_linear and not self.has_spatial_data

    @cached_property
    def is_advective(self) -> bool:
        """Whether a field is carried: its source has its gradient, or its flux its value."""
        pairs = (np.divmod(pair, self.dimension + 1) for pair in self.interior.slopes)
        return any(i == j < self.traced and bool(a) != bool(b) for (i, j), (a, b) in pairs)

    @cached_property
    def graphs(self) -> list[Node]:
        """All data and masks, whose switches cells must follow."""
        return [*self.inner_graphs, *_data_of(self.conditions)]

    @property
    def inner_graphs(self) -> list[Node]:
        """Those that may matter away from the boundary."""
        stores = (rate.stored for rate in self.timing.rates.values())
        return [*self.interior.outputs, *_data_of(self.constraints), *stores, *self.initial]

    def active(self, points: Host, normals: Host) -> Host:
        """Which conditions are imposed at each of some points of the boundary."""
        found = self.stated(points, normals)
        if self.has_axis:
            found[found[:, -1], : -self.traced] = False
        return found

    def stated(self, points: Host, normals: Host) -> Host:
        """Which are to hold there."""
        return stack(self._masks(self.coordinates(points), normals), len(points)).T > 0

    @cached_property
    def _masks(self) -> Program:
        return Program([condition.region.mask_of("boundary") for condition in self.conditions])


def _vary_in_space(graphs: Sequence[Node]) -> bool:
    leaves = (n for n in nodes.walk(graphs, set(nodes.fixed_tests(graphs))) if not n.args)
    return any(n.axes - {TIME} and not n.traits & (UNKNOWN | NORMAL) for n in leaves)


def _data_of(relations: Sequence[Relation]) -> list[Node]:
    masks = (patch.mask for relation in relations for patch in relation.region.patches)
    return [*(relation.residual for relation in relations), *masks]
