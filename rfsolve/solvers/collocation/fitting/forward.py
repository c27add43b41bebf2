"""The solution for given controls by least squares, and its tangents by them.

The controls stay unknowns, and one more equation holds each at its value. So the answer has them,
the cells resolve them, and a tangent is the response to a change in those rows alone.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.sparse import csr_array

from rfsolve.adapt.collocation.continuation import solve_or_continue
from rfsolve.adapt.collocation.estimate import Fit
from rfsolve.adapt.collocation.gauss_newton import Diverged, converge
from rfsolve.adapt.collocation.refine import enriched
from rfsolve.adapt.collocation.start import starting_point
from rfsolve.adapt.collocation.survey import first_mesh, first_space, like_earlier
from rfsolve.arrays import Host
from rfsolve.context import Context
from rfsolve.discrete.collocation.assembly import Request, assembled
from rfsolve.discrete.collocation.factorization import QRFactorization
from rfsolve.discrete.collocation.partition import Cell, Partition, cut
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.discrete.collocation.system import CollocationSystem
from rfsolve.geometry.partition import Split, locate, map_leaves
from rfsolve.problem.controls import forward_problem
from rfsolve.problem.rows import Relation
from rfsolve.results.expansion import Expansion, Functions, JetPlan
from rfsolve.solvers.fitting.readings import Readings
from rfsolve.solvers.fitting.reduced.controls import Controls
from rfsolve.solvers.fitting.reduced.forward import Discretised
from rfsolve.solvers.fitting.reduced.splines import Splines
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import Jet, Node, Symbol

# Trials are solved this far below the tolerance, since their differences are what counts.
_TRIAL_SHARE = 1e-2
# The weight of the rows that hold a control, or it would yield to the fields' own residuals.
_HOLD = 100.0
# With fewer, those rows could not be met for the splines' roughest combinations.
_DEGREES_PER_SPAN = 3.0


def discretised(
    guesses: Mapping[Symbol, Node],
    activation: str | None,
    controls: Controls,
    numbers: Host,
    start: Functions | None,
    context: Context,
) -> Discretised | None:
    """On the cells that a checked solve ends with."""
    splines, forward = controls.splines, forward_problem(controls.problem)
    graphs = splines.graphs(numbers)
    holds = [
        Relation(
            forward.domain.interior, nodes.jet(symbol) - graph, f"the value of {symbol.name}", _HOLD
        )
        for symbol, graph in graphs.items()
    ]
    space = first_space(forward.with_relations(holds), activation, context)
    # A guess may be nearly flat, and its deviation then says nothing of the fit's.
    least = controls.sizes if start else controls.norms
    space = space.posing(least_sizes=least(numbers))
    # With values for the numbers, the bumps that they place can be seen.
    values = {nodes.jet(symbol): graph for symbol, graph in graphs.items() if not symbol.axes}
    stated = space.form.stated[: len(forward.relations)]
    pairs = zip(stated, nodes.substitute([r.residual for r in stated], values), strict=True)
    seen = space.posing(stated=[r.moved(r.region, residual) for r, residual in pairs])
    mesh = first_mesh(seen, None, context)
    if isinstance(plan := getattr(start, "plan", None), Cell | Split):
        mesh = like_earlier(space.form, mesh, plan)
    mesh = map_leaves(mesh, partial(_resolving, space, splines))
    space, start = starting_point(space, {**guesses, **graphs}, start, context)
    found = solve_or_continue(space.on(mesh), start, context)
    answer, fit = found.answer(), found.latest
    forward_fit = _Forward(splines, least, fit, context, answer.expansion.plan).at(numbers)
    return Discretised(answer, forward_fit) if forward_fit else None


def _resolving(space: FeatureSpace, splines: Splines, cell: Cell) -> Partition:
    limits, widths = space.family.limits, cell.window.upper - cell.window.lower
    breaks = (splines.breaks.get(axis, (0.0, np.inf)) for axis in space.form.extent.axes)
    needed = _DEGREES_PER_SPAN * widths / [own[1] - own[0] for own in breaks]
    if (wide := np.flatnonzero(needed > limits.most)).size:
        parts = cut(space.form, cell, dict.fromkeys(wide.tolist(), 0.5))
        return map_leaves(parts, partial(_resolving, space, splines))
    return replace(cell, degrees=limits.even(np.maximum(np.floor(needed), cell.degrees)))


@dataclass(frozen=True, eq=False)
class _Forward:
    """The last relations of its form are those that hold the controls."""

    _splines: Splines
    _least_sizes: Callable[[Host], Host]
    _fit: Fit
    _context: Context
    _plan: Partition
    has_tangents = True

    @property
    def functions(self) -> Expansion:
        return self._fit.step.expansion

    @property
    def sizes(self) -> Host:
        return self._fit.sizes

    def at(self, coefficients: Host) -> _Forward | None:
        space, graphs = self._fit.space, self._splines.graphs(coefficients)
        relations, count = space.form.relations, len(graphs)
        holds = (
            hold.moved(hold.region, nodes.jet(symbol) - graph)
            for hold, (symbol, graph) in zip(relations[-count:], graphs.items(), strict=True)
        )
        least = self._least_sizes(coefficients)
        space = space.posing(relations=[*relations[:-count], *holds], least_sizes=least)
        system, factors = CollocationSystem(space, self._context), self._fit.factors
        if not (system.is_linear and factors.cells):
            return self._on(system)
        step = factors.step(system.linearise(jets := self._fit.step.jets))
        return self._with(Fit(space, factors, step, jets, system.sizes(step.jets)))

    def enriched(self) -> _Forward | None:
        return self._on(CollocationSystem(self._fit.space.on(enriched(self._fit)), self._context))

    def _on(self, system: CollocationSystem) -> _Forward | None:
        try:
            fit = converge(system, self.functions, _TRIAL_SHARE * self._context.tol, final=True)
        except Diverged:
            return None
        return self._with(fit)

    def _with(self, fit: Fit) -> _Forward:
        fit.step.expansion.plan = self._plan
        return replace(self, _fit=fit)

    @cached_property
    def _tangents(self) -> dict[Cell, Host]:
        """Each cell's features by the coefficients."""
        system, backend = self._fit.system, self._context.backend
        factors = self._fit.factors
        if not system.is_linear:
            factors = QRFactorization(system, system.linearise(self._fit.step.jets).coefficients)
        self._context.budget.require(3 * len(factors.weights) * self._splines.size)
        targets = np.zeros((len(factors.weights), self._splines.size))
        symbols = self._splines.symbols
        for symbol, hold in zip(symbols, system.form.relations[-len(symbols) :], strict=True):
            rows = system.relation_rows[hold]
            table = self._splines.at(Jet(symbol, ()), system.points[system.row_points[rows]])
            targets[rows] = factors.weights[rows, None] * table.toarray()
        solved = map(backend.to_host, factors.solve(backend.asarray(targets))[0])
        return {element.cell: own for element, own in zip(system.elements, solved, strict=True)}

    def slopes(self, readings: Readings, factors: Sequence[Host], mixtures: csr_array) -> Host:
        system, blocks = self._fit.system, []
        elements = {element.cell: element for element in system.elements}
        for part, own in zip(readings.parts, factors, strict=True):
            plan = JetPlan([jet.payload for jet in part.rows.relation.jets])
            blocks.append(block := np.empty((len(part.points), self._splines.size)))
            for cell, index in locate(system.space.mesh, part.inner):
                (matrix,) = assembled(
                    [Request(elements[cell], plan, part.points[index], own[:, index])]
                )
                block[index] = self._context.backend.to_host(matrix).T @ self._tangents[cell]
        return np.asarray(mixtures @ np.vstack(blocks))
