"""A weak form as the stepper's lines: its factors, its error in space, and its next mesh."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple, TypeAlias

import numpy as np

from rfsolve.adapt.galerkin.audit import missed_in_time
from rfsolve.adapt.galerkin.doubts import Doubts, also
from rfsolve.adapt.galerkin.estimate import Estimate, shares_of
from rfsolve.adapt.galerkin.norms import by_unknown
from rfsolve.adapt.galerkin.posedness import Probe, contradiction, require_regular
from rfsolve.adapt.galerkin.remeshing import Plan, Remesher
from rfsolve.adapt.galerkin.rounds import space_on
from rfsolve.adapt.galerkin.start import limited, with_true_means
from rfsolve.adapt.galerkin.symbol import frozen_symbol
from rfsolve.adapt.stepping.audit import Watch
from rfsolve.adapt.stepping.lines import (
    FedGrowth,
    Gain,
    Linearised,
    Norm,
    Remeshed,
    Review,
    with_aliasing,
)
from rfsolve.adapt.stepping.step import Step
from rfsolve.arrays import Host
from rfsolve.context import Context
from rfsolve.discrete.galerkin.functions import Stored, projected, transferred
from rfsolve.discrete.galerkin.kernel import Sampled, Site
from rfsolve.discrete.galerkin.mesh import Features, Mesh
from rfsolve.discrete.galerkin.meshing import graded, like
from rfsolve.discrete.galerkin.resolvents import Resolvents
from rfsolve.discrete.galerkin.space import Space
from rfsolve.discrete.galerkin.stages import Stages
from rfsolve.discrete.galerkin.system import Linearisation, System
from rfsolve.discrete.radau import Stencil
from rfsolve.errors import ProblemError
from rfsolve.problem.evolution import Evolution
from rfsolve.problem.narrow.narrows import Narrows
from rfsolve.problem.rows import describe_point
from rfsolve.problem.symbol import Growth
from rfsolve.results.trajectory import Stretch
from rfsolve.symbolic.nodes import Node, Symbol

# Spare constraints contradict the rest if their loads move the fields by so many tolerances.
_CONTRADICTORY = 2.0
# A tolerance below this is no measure of what is wrongly posed.
_ROUNDING = 1e-8


@dataclass(frozen=True)
class Setting:
    """What all meshes of an evolution have in common."""

    evolution: Evolution
    guesses: Mapping[Symbol, Node]
    base: Mesh
    """The coarsest."""
    degree: int
    waves: Host
    context: Context
    gain: float = 0.0
    """The rate of a thin mode that a wall feeds at first."""
    pushes: list[Host] = field(default_factory=list)
    """How far the loads of spare constraints have moved the fields in this pass, if at all."""


_Frozen: TypeAlias = tuple[System, Linearisation, list[Linearisation], Growth]


class _Details(NamedTuple):
    estimate: Estimate
    sizes: Host


class WeakLines:
    """A state is that of a space."""

    _doubts: Doubts
    """Those of the last step."""

    def __init__(self, setting: Setting, space: Space) -> None:
        self._setting, self.space, form = setting, space, space.form
        self.system, self.symbols = System(space, setting.waves), (form.fields, form.numbers)
        self.plan = space.cells.mesh, space.degree
        self.is_linear, self.is_constant = form.is_linear, form.is_constant
        is_real = not any(unknown.is_complex for unknown in form.problem.unknowns)
        self.is_dissipative = setting.evolution.order == 1 and is_real and form.is_diffusive
        self._frozen: _Frozen | None = None
        self._misfits: Host | None = None
        """By cell and field, the mean square of what the first state leaves out."""
        self._remesher = Remesher(
            space, setting.base, setting.degree, setting.context.tol, self.is_dissipative
        )
        self._steps, self._fed = 0, FedGrowth()

    @cached_property
    def norm(self) -> Norm:
        space, form, count = self.space, self.space.form, len(self.space.form.fields)
        levels, weights = np.zeros((2, len(form.unknown_of), space.size))
        for row in range(count):
            space.parts(levels[row])[0][:, row, 0] = 1.0
            space.parts(weights[row])[0][:, row] = shares_of(space.cells.volumes)[:, None]
        for own in levels, weights:
            space.parts(own)[2][count:, : len(form.numbers)] = np.eye(len(form.numbers))
        weights[[count + form.numbers.index(symbol) for symbol in form.held]] = 0.0
        order = [[*form.fields, *form.numbers].index(s) for s in form.problem.symbols]
        return Norm.of(
            weights.T @ np.eye(len(form.problem.unknowns))[form.unknown_of], levels[order]
        )

    @cached_property
    def indices(self) -> Host:
        space, form, count = self.space, self.space.form, len(self.space.form.fields)
        found, own = (
            np.ones(space.size, int),
            self._setting.evolution.indices([*form.fields, *form.numbers]),
        )
        cells, traces, numbers = space.parts(found)
        cells[...], numbers[: len(form.numbers)] = own[:count, None], own[count:]
        if form.has_sloped_rates:
            traces[...] = own[: form.traced]
        return found

    def start(self, varied: Evolution | None = None) -> tuple[Host, Host]:
        space, form, evolution = self.space, self.space.form, varied or self._setting.evolution
        count, order, symbols = len(form.fields), evolution.order, [*form.fields, *form.numbers]
        kernel = form.kernel(
            [
                evolution.first_value(s, k, self._setting.guesses)
                for k in range(order)
                for s in symbols
            ]
        )
        misfits, numbers = (
            np.zeros((len(space.cells), order, count)),
            np.zeros((order, len(form.numbers))),
        )

        def values_at(site: Site) -> Host:
            sampled = Sampled(kernel, site, np.array(evolution.span[:1]))
            values = sampled.stacked(sampled.values([]), 1).reshape(
                len(site.cells), order, len(symbols), -1
            )
            numbers[...], own = values[0, :, count:, 0], values[:, :, :count]
            misfits[site.cells] = site.moments(
                (own - site.values(site.moments(own, space.modes))) ** 2, 1
            )[..., 0]
            return own

        states = projected(space, values_at, numbers)
        with_true_means(self.system, states[0])
        misfits *= evolution.indices(form.fields) == 0
        self._misfits = misfits[:, 0]
        return states, np.array([self._standing_for(misfits[:, k]) for k in range(order)])

    def units(self, state: Host, rate: float) -> Host:
        if len(self.space.form.problem.unknowns) == 1:
            return np.ones(1)
        return by_unknown(self.space, self.system.units(state, rate))

    def admissible(self, state: Host, time: float) -> tuple[Host, Host]:
        found = state if self.is_linear else limited(self.system.at(np.array([time])), state)
        return found, found - state

    def _standing_for(self, squares: Host) -> Host:
        """A state with some mean squares by cell and field, in the modes nearest to being lost."""
        state, first = np.zeros(self.space.size), self.space.lower_modes
        last = self.space.parts(state)[0][:, : self.space.form.traced, first:]
        last[...] = np.sqrt(squares[:, : self.space.form.traced, None] / last.shape[2])
        return state

    def rows(self, stencil: Stencil) -> Callable[[Host, Resolvents], Host]:
        stages = Stages(self.system, stencil)
        return lambda stacks, resolvents: stages.rows(stacks, resolvents.at)

    def linearised(self, stack: Host, stencil: Stencil, shifts: Host) -> Linearised:
        system, at, terms, growth = self._freeze(stack, stencil, abs(shifts[0]))
        will_last = self.is_constant and not self.is_dissipative and self.space.form.dimension < 3
        resolvents = Resolvents(system, at, terms, shifts, self._setting.context, will_last)
        if self._may_gain:
            weights = self.norm.weights @ by_unknown(self.space, at.units) ** -2
            self._fed.renew(partial(resolvents.growth, weights), self.is_constant)
        return Linearised(resolvents, self._gain_of(growth), resolvents.worth, self._may_gain)

    def gain(self, stack: Host, stencil: Stencil, shift: float) -> Gain:
        return self._gain_of(self._freeze(stack, stencil, shift)[-1])

    def _freeze(self, stack: Host, stencil: Stencil, shift: float) -> _Frozen:
        if not (self.is_constant and self._frozen):
            system, (state,) = Stages(self.system, stencil).bound(stack[None])
            terms = system.rate_terms(state, at := system.linearise(state))
            symbol, span = frozen_symbol(self.space, [at, *terms]), self._setting.evolution.span
            lengths = self.space.cells.mesh.widths[0]
            self._frozen = system, at, terms, symbol.growth(lengths, shift, np.ptp(span))
        return self._frozen

    def _gain_of(self, growth: Growth) -> Gain:
        mesh, boxes = self.space.cells.mesh, self.space.cells.boxes
        degrees = self.space.degree, self._setting.degree
        hidden = growth.hidden(mesh.lower[boxes], mesh.upper[boxes], *degrees)
        holding = partial(WeakLines._holding, hidden=hidden) if hidden else None
        rate = max(growth.rate, self._fed.rate, self._setting.gain * self.is_constant)
        return Gain(rate, holding)

    def _holding(self, is_everywhere: bool, hidden: Narrows) -> WeakLines:
        """On cells that are never to be wider than some boxes ask."""
        setting, base, mesh = self._setting, self._setting.base, self.space.cells.mesh
        if is_everywhere:
            hidden = hidden.everywhere(self.space.form.problem.domain.extent.box)
        count = ((hidden.upper - hidden.lower) / hidden.widths).clip(1).prod(axis=1).sum()
        setting.context.budget.require(8 * count * self.space.modes**2)
        base = graded(base.with_features(Features.smooth(*hidden))).with_only(base.features)
        space = space_on(self.space.form, like(base, mesh), self.space.degree, setting.context.tol)
        return WeakLines(replace(setting, base=base), space)

    @cached_property
    def _may_gain(self) -> bool:
        """Whether growth may come from a wall or an integral, which no frozen symbol shows."""
        assert self._frozen
        is_mixed = any(own.slopes and np.any(own.gain) for own in self._frozen[1].boundary)
        is_plain = self._setting.evolution.order == 1 and 2 not in self.indices
        return is_plain and (is_mixed or bool(self.space.form.numbers))

    def loads(self, stack: Host, stencils: Sequence[Stencil], resolvents: Resolvents) -> list[Host]:
        self._doubts = Doubts(self.system, resolvents.at, stack, stencils)
        return self._doubts.loads

    def review(self, step: Step, sizes: Host) -> Review:
        space, form, resolvents = self.space, self.space.form, step.linearised.resolvents
        assert isinstance(resolvents, Resolvents)
        spreads = np.sqrt(step.rule.weights @ self.norm.squares(step.made[1:])) / sizes
        found, roughness = self._doubts.estimate(
            resolvents.factors, step.rule.weights, sizes, spreads
        )
        if step.start == self._setting.evolution.span[0] and self._misfits is not None:
            members = np.eye(len(sizes))[form.unknown_of[: len(form.fields)]]
            volumes = shares_of(space.cells.volumes)
            squares = volumes[:, None] * self._misfits @ members / sizes**2
            if self.is_dissipative:
                share = step.length / float(np.ptp(self._setting.evolution.span))
                squares = with_aliasing(squares, volumes, share)
            found = also(found, 0 * found.pollution, squares)
        return Review(
            found.squares.sum(axis=0), roughness, _Details(found, sizes), self._doubts.is_swept
        )

    def require_sound(self, step: Step, sizes: Host) -> None:
        space, form, tol = self.space, self.space.form, self._setting.context.tol
        resolvents, self._steps = step.linearised.resolvents, self._steps + 1
        assert isinstance(resolvents, Resolvents)
        is_first = step.start == self._setting.evolution.span[0]
        if is_first and self._setting.evolution.indices([*form.fields, *form.numbers]).any():
            try:
                Probe(resolvents.real_factors()).require_unique()
            except ProblemError:
                # In a very short step a pressure answers any load almost without bound.
                slowest = 1 / float(np.ptp(self._setting.evolution.span))
                Probe(resolvents.real_factors(slowest)).require_unique()
        allowed = max(tol, _ROUNDING) * sizes
        amounts = np.abs(space.parts(step.states)[2][:, len(form.numbers) :]).max(axis=0)
        if amounts.any():
            push, shift = resolvents.pushed(amounts @ resolvents.at.loads[: form.spare])
            moved, pushes = (
                np.sqrt(self.norm.squares(push * (self.indices < 2))),
                self._setting.pushes,
            )
            # A source's effects add up. One in a multiplier's law acts at once, and no longer.
            if 2 not in self.indices:
                moved = moved * shift * step.length + (0.0 if is_first else sum(pushes))
            pushes[:] = [moved]
            if (moved > _CONTRADICTORY * allowed).any():
                raise contradiction(form)
        if form.has_axis and self._steps.bit_count() == 1:
            share = step.length / np.ptp(self._setting.evolution.span)
            system = self.system.at(step.stencils[0].times[-1:])
            require_regular(system, step.states[-1], allowed / np.sqrt(share))

    def remeshed(
        self, step: Step, review: Review, excess: float, allowed: float | None
    ) -> Remeshed | None:
        (found, sizes), form, remesher = review.details, self.space.form, self._remesher
        foldings = step.linearised.gain.rate * (self._setting.evolution.span[1] - step.start)
        plan, scales = (
            remesher.finer(found, excess, foldings),
            sizes[form.unknown_of[: len(form.fields)]],
        )
        if allowed and (plan or remesher.is_due(self._steps)):
            plan = remesher.merged(plan, step, found, scales, allowed)
        return self._on(plan, scales) if plan else None

    def _on(self, plan: Plan, scales: Host | float = 0.0) -> Remeshed:
        context = self._setting.context
        # The tables of a space take several times what its cells' matrices will.
        context.budget.require(8 * len(plan.mesh.leaves) * self.space.modes**2)
        space = space_on(self.space.form, plan.mesh, plan.degree, context.tol)
        lines, cells, squares = (
            WeakLines(self._setting, space),
            space.cells,
            np.zeros(len(space.cells)),
        )
        new = Remeshed(lines, partial(transferred, space, self.space))
        if plan.middles is None or plan.losses is None:
            return new
        np.maximum.at(squares, cells.locate(plan.middles), plan.losses)
        losses = np.outer(squares / shares_of(cells.volumes), np.square(scales))
        return new._replace(loss=lines._standing_for(losses))

    def seeing(self, watch: Watch, samples: slice) -> Remeshed | None:
        watched = watch.points[samples], watch.values[samples], watch.noise, watch.is_interior
        missed = missed_in_time(self.system, watch.program, *watched)
        return self.around(missed) if missed else None

    def around(self, narrows: Narrows) -> Remeshed | None:
        mesh, features = self.space.cells.mesh, Features.smooth(*narrows)
        finer = graded(mesh.with_features(features)).with_only(self._setting.base.features)
        is_finer = len(finer.lower) > len(mesh.lower)
        return self._on(Plan(finer, self.space.degree)) if is_finer else None

    def between(self, start: float, stop: float) -> WeakLines:
        if not self.space.form.has_timed_regions:
            return self
        form = replace(self.space.form, timing=self._setting.evolution.timing(start, stop))
        return WeakLines(self._setting, Space(form, self.space.traces))

    @cached_property
    def _stored(self) -> Stored:
        return Stored(self.space)

    def stretch(self, times: Host, coefficients: Host) -> Stretch:
        fields, numbers = self._stored.coefficients(coefficients), self.space.parts(coefficients)[2]
        numbers = numbers[..., : len(self.space.form.numbers)].transpose(2, 0, 1).copy()
        return Stretch(times, self._stored.layout, fields.transpose(3, 2, 0, 1, 4), numbers)

    def place(self, review: Review) -> str:
        point = self.space.cells.inner[review.details.estimate.indicators.argmax()]
        return f"the cells near {describe_point(self.space.form.problem.domain.extent, point)}"
