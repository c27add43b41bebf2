"""A linear evolution for given controls, on cells and steps that stay.

Each control is data plus a held number that is zero. The kernels' slopes by that number are then
those by the control's value at each point, which the adjoint needs.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce

import numpy as np
from scipy.sparse import csr_array

from rfsolve.adapt.galerkin.lines import WeakLines
from rfsolve.adapt.galerkin.posedness import random_waves
from rfsolve.adapt.galerkin.rounds import space_on
from rfsolve.adapt.stepping.lines import Lines, Remeshed
from rfsolve.adapt.stepping.march import march
from rfsolve.adapt.stepping.step import Step
from rfsolve.arrays import Host
from rfsolve.context import Context
from rfsolve.discrete.galerkin.derivation import weak_form
from rfsolve.discrete.galerkin.functions import Stored
from rfsolve.discrete.galerkin.mesh import Features, Mesh
from rfsolve.discrete.galerkin.meshing import graded, like
from rfsolve.discrete.galerkin.space import Space
from rfsolve.discrete.galerkin.system import System
from rfsolve.discrete.radau import Radau, radau
from rfsolve.problem.controls import controls_of, forward_problem
from rfsolve.problem.evolution import Evolution, evolution_of
from rfsolve.problem.fluxes import Law
from rfsolve.problem.problem import Problem
from rfsolve.problem.unknowns import Parameter
from rfsolve.results.answer import WEAK_FORM
from rfsolve.results.expansion import Functions
from rfsolve.results.trajectory import Stretch, Trajectory
from rfsolve.solvers.fitting.readings import Readings
from rfsolve.solvers.fitting.reduced.controls import Controls
from rfsolve.solvers.fitting.reduced.forward import Discretised
from rfsolve.solvers.fitting.reduced.splines import Splines
from rfsolve.solvers.galerkin.fitting.adjoint import Adjoint
from rfsolve.solvers.galerkin.fitting.steps import Steps, can_transpose
from rfsolve.solvers.transient import first_lines
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import TIME, Axes, Node, Symbol

# With fewer, a cell would not feel the splines' roughest combinations, and so leave them out.
_DEGREES_PER_SPAN = 1.5
# The check has this share more degrees, and halves each step.
_MORE_DEGREES = 0.2
# Rough controls die away at once, so it also cuts the steps after a break at these fractions.
_EARLY_CUTS = 1 / 32, 1 / 8


def can_step(problem: Problem) -> bool:
    """Whether it is an initial-value problem with a weak form, whose steps can be transposed."""
    data = {s: Symbol(s.name, s.axes, values=_ones) for s in controls_of(problem)}
    if not (evolution := _evolution(problem, data)):
        return False
    form = weak_form(evolution.spatial, [*evolution.held_twins], evolution.timing(*evolution.span))
    return form is not None and can_transpose(evolution, form, data)


def _ones(coordinates: Mapping[int, Host], axes: Axes) -> Host:
    """Values for controls that are only to show the equations' type."""
    return np.ones(1)


def discretised(
    guesses: Mapping[Symbol, Node],
    controls: Controls,
    numbers: Host,
    start: Functions | None,
    context: Context,
) -> Discretised | None:
    """As fine as a checked march ever was."""
    splines, data = controls.splines, _data(controls.splines, numbers)
    evolution = _evolution(controls.problem, data)
    lines = evolution and first_lines(evolution, guesses, context)
    if not evolution or not isinstance(lines, WeakLines):
        return None
    form = lines.space.form
    answer = march(evolution, lines, WEAK_FORM, context, meshes := _Meshes(context.tol))
    marched = answer.expansion
    assert isinstance(marched, Trajectory)
    degree, box = max(degree for _, degree in meshes.plans), form.problem.domain.extent.box
    widths = [_widest(splines, axis, degree) for axis in range(form.dimension)]
    mesh = reduce(like, (mesh for mesh, _ in meshes.plans))
    mesh = graded(
        mesh.with_features(Features.smooth(box.lower[None], box.upper[None], np.array([widths])))
    )
    context.budget.require(8 * len(mesh.leaves) * lines.space.modes**2)
    rule = radau(marched.stretches[0].numbers.shape[2] - 1, evolution.order)
    times = np.unique(np.concatenate([stretch.times for stretch in marched.stretches]))
    counts = np.ceil(np.diff(times) / _widest(splines, TIME, rule.stages)).clip(1).astype(int)
    times = np.interp(np.arange(counts.sum() + 1), np.append(0, counts.cumsum()), times)
    sizes = dict(zip(map(id, evolution.stated.unknowns), meshes.sizes, strict=True))
    grid = _Grid(
        controls,
        evolution,
        data,
        space_on(form, mesh, degree, context.tol),
        rule,
        times,
        np.array([sizes.get(id(unknown), 0.0) for unknown in controls.problem.unknowns]),
        marched.fields,
        context,
    )
    forward = _Forward(grid, numbers)
    terms = [grid.with_no_controls(term) for term in answer.error_terms]
    error = max(answer.error, forward.loss)
    return Discretised(answer._replace(error=error, error_terms=terms), forward)


def _data(splines: Splines, numbers: Host) -> dict[Symbol, Symbol]:
    return {
        s: Symbol(s.name, s.axes, values=partial(splines.values, numbers, s))
        for s in splines.symbols
    }


def _evolution(stated: Problem, data: Mapping[Symbol, Symbol]) -> Evolution | None:
    problem, zeros = forward_problem(stated), {s: Parameter(s.name) for s in data}
    graphs = {
        jet: nodes.jet(data[s], axes) if axes else nodes.jet(data[s]) + zeros[s].nodes[0]
        for jet in nodes.unknown_jets(relation.written for relation in problem.relations)
        for s, axes in [jet.payload]
        if s in data
    }
    written = nodes.substitute([relation.written for relation in problem.relations], graphs)
    problem.relations = [
        r.moved(r.region, w) for r, w in zip(problem.relations, written, strict=True)
    ]
    problem.unknowns = [*(u for u in problem.unknowns if u.symbols[0] not in data), *zeros.values()]
    is_plain = not problem.totals and len(problem.symbols) == len(stated.symbols)
    return (
        evolution_of(problem, {zero.symbols[0]: 0.0 for zero in zeros.values()})
        if is_plain
        else None
    )


def _widest(splines: Splines, axis: int, degree: int) -> float:
    breaks = splines.breaks.get(axis, (0.0, np.inf))
    return float(breaks[1] - breaks[0]) * degree / _DEGREES_PER_SPAN


@dataclass
class _Meshes:
    """Follows a march, and keeps the plan of each space that it steps on."""

    enough: float
    plans: list[tuple[Mesh, int]] = field(init=False)
    sizes: Host = field(init=False)

    def begin(self) -> None:
        self.plans = []

    def advance(self, lines: Lines, step: Step, is_fresh: bool) -> None:
        if not self.plans or lines.plan is not self.plans[-1]:
            self.plans.append(lines.plan)

    def move(self, new: Remeshed) -> None:
        pass

    def end(self, sizes: Host) -> None:
        self.sizes = sizes


@dataclass(frozen=True, eq=False)
class _Grid:
    """What all trials have in common. Its evolution and its space have the ``data``."""

    controls: Controls
    evolution: Evolution
    data: Mapping[Symbol, Symbol]
    space: Space
    rule: Radau
    times: Host
    sizes: Host
    """Those of the fields that are no controls."""
    fields: Sequence[Symbol]
    context: Context

    @cached_property
    def stored(self) -> Stored:
        return Stored(self.space)

    @cached_property
    def waves(self) -> Host:
        return random_waves(self.space.form, self.context.rng)

    @cached_property
    def kinds(self) -> tuple[list[Symbol], list[Symbol]]:
        """The controls that vary in space, and those that do not."""
        spatial = [symbol for symbol in self.data if set(symbol.axes) - {TIME}]
        return spatial, [symbol for symbol in self.data if symbol not in spatial]

    def trajectory(self, stretches: Sequence[Stretch]) -> Trajectory:
        """Of the fields and then of the controls."""
        return Trajectory([*self.fields, *self.kinds[0]], self.kinds[1], stretches)

    def with_no_controls(self, marched: Functions) -> Trajectory:
        """Functions of the march, with zeros for those."""
        assert isinstance(marched, Trajectory)
        added = [(0, len(self.kinds[0]))] + [(0, 0)] * 4
        return self.trajectory(
            [
                replace(
                    own,
                    fields=np.pad(own.fields, added),
                    numbers=0 * own.numbers[: len(self.kinds[1])],
                )
                for own in marched.stretches
            ]
        )


@dataclass(frozen=True, eq=False)
class _Forward:
    _grid: _Grid
    _numbers: Host
    has_tangents = False

    @cached_property
    def _steps(self) -> Steps:
        grid, form = self._grid, self._grid.space.form
        data = _data(grid.controls.splines, self._numbers)
        graphs = {nodes.jet(grid.data[symbol]): nodes.jet(own) for symbol, own in data.items()}
        laws = (nodes.substitute([law.source, *law.flux], graphs) for law in form.laws)
        form = replace(
            form,
            laws=[Law(source, flux) for source, *flux in laws],
            conditions=[
                r.moved(r.region, nodes.substitute([r.residual], graphs)[0])
                for r in form.conditions
            ],
        )
        initial = grid.evolution.initial
        first = [
            initial.get((s, k), nodes.ZERO) for k in range(grid.rule.order) for s in form.fields
        ]
        system = System(Space(form, grid.space.traces), grid.waves)
        return Steps(
            system,
            form.kernel(nodes.substitute(first, graphs)),
            grid.rule,
            grid.times,
            grid.context,
        )

    @property
    def sizes(self) -> Host:
        return np.asarray(np.maximum(self._grid.sizes, self._grid.controls.sizes(self._numbers)))

    def at(self, coefficients: Host) -> _Forward | None:
        other = replace(self, _numbers=coefficients)
        try:
            # Past a diffusivity or a mass of zero lie fits that mean nothing.
            return other if other._steps.signs <= self._steps.signs and other.functions else None
        except np.linalg.LinAlgError:
            return None

    def enriched(self) -> _Forward:
        grid, space = self._grid, self._grid.space
        degree = space.degree + max(1, round(_MORE_DEGREES * space.degree))
        finer = space_on(space.form, space.cells.mesh, degree, grid.context.tol)
        starts, lengths = grid.times[:-1], np.diff(grid.times)
        is_fresh = np.isin(starts, [starts[0], *grid.evolution.breaks])
        early = starts[is_fresh, None] + np.outer(lengths[is_fresh], _EARLY_CUTS)
        times = np.sort(np.concatenate([grid.times, starts + lengths / 2, early.ravel()]))
        return replace(self, _grid=replace(grid, space=finer, times=times))

    def slopes(self, readings: Readings, factors: Sequence[Host], mixtures: csr_array) -> Host:
        grid = self._grid
        adjoint = Adjoint(
            self._steps, grid.fields, grid.controls.splines, self.functions.stretches[0]
        )
        return adjoint.slopes(readings, factors, mixtures)

    @cached_property
    def functions(self) -> Trajectory:
        grid, (spatial, uniform) = self._grid, self._grid.kinds
        modes = grid.rule.modes @ self._steps.stacks
        fields = [grid.stored.coefficients(modes), *(self._projected(s)[0] for s in spatial)]
        numbers = np.reshape(
            [self._in_time(s, np.empty((1, 0)))[..., 0] for s in uniform], (-1, *modes.shape[:2])
        )
        joined = np.concatenate(fields, axis=3).transpose(3, 2, 0, 1, 4)
        return grid.trajectory([Stretch(grid.times, grid.stored.layout, joined, numbers)])

    @property
    def loss(self) -> float:
        """The relative error with which the cells hold the controls."""
        splines, owners = self._grid.controls.splines, self._grid.controls.owners
        losses = (
            self._projected(s)[1] / self.sizes[owners[splines.places[s].start]]
            for s in self._grid.kinds[0]
        )
        return float(max(losses, default=0.0))

    def _in_time(self, symbol: Symbol, points: Host) -> Host:
        """A control by step, degree and point."""
        grid, coordinates = self._grid, dict(enumerate(points.T))
        values = partial(grid.controls.splines.values, self._numbers, symbol)
        shape = len(grid.times) - 1, grid.rule.stages + 1, len(points)
        if TIME not in symbol.axes:
            modes = np.zeros(shape)
            modes[:, 0] = values(coordinates, ())
            return modes
        times = grid.times[:-1, None] + np.outer(np.diff(grid.times), np.append(0, grid.rule.nodes))
        return np.asarray(grid.rule.to_modes @ values({**coordinates, TIME: times[..., None]}, ()))

    def _projected(self, symbol: Symbol) -> tuple[Host, float]:
        """A control as the one field of some states, and the norm of what those leave out."""
        grid, space, squares = self._grid, self._grid.space, 0.0
        states = np.zeros((len(grid.times) - 1, grid.rule.stages + 1, space.size))
        for site in space.sites:
            values = self._in_time(symbol, site.points.mT.reshape(-1, space.form.dimension))
            values = np.moveaxis(values.reshape(*states.shape[:2], len(site.cells), -1), 2, 0)
            moments = site.moments(values, space.modes)
            space.parts(states)[0][:, :, site.cells, 0] = np.moveaxis(moments, 0, 2)
            lost = site.moments((values - site.values(moments))[:, :, 0] ** 2, 1)[..., 0]
            squares += space.cells.volumes[site.cells] @ lost.mean(axis=1)
        return grid.stored.coefficients(states)[..., :1, :], float(
            np.sqrt(squares / space.cells.volumes.sum())
        )
