"""Least squares as the stepper's lines: its factors, its error in space, and its next mesh."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from rfsolve.adapt.collocation.grading import graded_to
from rfsolve.adapt.collocation.lines.audit import seeing
from rfsolve.adapt.collocation.lines.check import Check
from rfsolve.adapt.collocation.lines.conformity import conforming, thinner
from rfsolve.adapt.collocation.lines.growth import growth_of, hidden_bands, is_dissipative
from rfsolve.adapt.collocation.lines.posedness import Progress, require_unique
from rfsolve.adapt.collocation.lines.remesh import balanced, coarser, finer, narrowed
from rfsolve.adapt.collocation.lines.start import first_states, first_system, form_at
from rfsolve.adapt.collocation.survey import like_earlier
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
from rfsolve.discrete.collocation.lines.resolvents import Resolvents
from rfsolve.discrete.collocation.lines.system import Jacobians, SemiDiscrete
from rfsolve.discrete.collocation.lines.weighted import term_sizes, units_for
from rfsolve.discrete.collocation.partition import Partition
from rfsolve.discrete.radau import Stencil, radau
from rfsolve.geometry.partition import Split, Wall, in_prefix_order, leaves
from rfsolve.problem.evolution import Evolution
from rfsolve.problem.narrow.narrows import Narrows
from rfsolve.problem.symbol import Growth
from rfsolve.problem.walls import growing_layers
from rfsolve.results.solution import Solution
from rfsolve.results.trajectory import Stretch
from rfsolve.symbolic.nodes import TIME, Axes, Node, Symbol

# Coarsening is tried every so many steps: without dissipation, and with it.
_COARSENING_PERIODS = 6, 3
# It may lose this share of the allowance.
_LOST_SHARE = 0.1
# Uniqueness is probed at no less than so many times the fastest growth.
_BEYOND_GROWTH = 4.0
# An error of so many tolerances that lasts has a step taken again.
_REJECTED = 10.0


@dataclass(frozen=True)
class Setting:
    """What all meshes of an evolution have in common."""

    evolution: Evolution
    guesses: Mapping[Symbol, Node]
    walls: Collection[Wall]
    """Those of the first mesh, which the data asked for."""
    gain: float
    """The rate of a thin mode that a wall feeds at first."""


class Plan(NamedTuple):
    """The cells of a first step, which are not cells of space and time."""

    mesh: Partition
    axes: Axes


def first_lines(
    evolution: Evolution,
    guesses: Mapping[Symbol, Node],
    guess: Solution | None,
    activation: str,
    context: Context,
) -> StrongLines:
    """On the cells that the problem's statement shows to be needed."""
    timing = evolution.timing(evolution.span[0], [*evolution.breaks, evolution.span[1]][0])
    system = first_system(evolution, timing, activation, context)
    if layers := growing_layers(evolution, system.space.family.limits.least):
        system = system.on(graded_to(system.space.form, system.space.mesh, layers.narrows))
    space = system.space
    walls = _walls(space.mesh)
    plan = getattr(guess.functions, "plan", None) if guess else None
    if isinstance(plan, Plan) and plan.axes == space.form.extent.axes:
        system = system.on(like_earlier(space.form, space.mesh, plan.mesh))
    if not is_dissipative(system, evolution) and len(system.states.cells) > 1:
        system = system.on(balanced(space.form, system.space.mesh))
    return StrongLines(Setting(evolution, guesses, walls, layers.rate if layers else 0.0), system)


def _walls(mesh: Partition) -> set[Wall]:
    dividers = (node.divider for node in in_prefix_order(mesh) if isinstance(node, Split))
    return {divider for divider in dividers if isinstance(divider, Wall)}


class StrongLines:
    """A state is the coefficients of each cell's modes."""

    def __init__(
        self, setting: Setting, system: SemiDiscrete, earlier: StrongLines | None = None
    ) -> None:
        self._setting, self._system, evolution = setting, system, setting.evolution
        self._states = states = self._system.states
        self.symbols = states.fields, states.numbers
        self.is_linear = all(own.is_linear for own in self._system.equations.values())
        self.is_constant = all(own.is_constant for own in self._system.equations.values())
        self.is_dissipative = is_dissipative(self._system, evolution)
        self.indices = evolution.indices(states.symbols)[states.symbol_of]
        places = [states.symbols.index(symbol) for symbol in system.space.form.symbols]
        self.norm = Norm.of(
            states.weights, np.equal.outer(places, states.symbol_of) * (states.mode_of == 0) * 1.0
        )
        self._steps: int = earlier._steps if earlier else 0
        self._progress: Progress = earlier._progress if earlier else Progress()
        self._is_probed: bool = earlier._is_probed if earlier else False
        self._frozen: tuple[Jacobians, Growth] | None = None
        self._fed = FedGrowth()
        self._misfits: dict[float, Host] = {}
        """For the time of the last fresh start, its error's mean squares by cell and unknown."""
        self._thinner: dict[float, Partition] = {}
        """And the cells that it needs, if these made its layer too thick."""
        self._check: Check | None = None
        """That of the last step that was tried."""

    @property
    def plan(self) -> Plan:
        return Plan(self._system.space.mesh, self._system.space.form.extent.axes)

    def start(self, varied: Evolution | None = None) -> tuple[Host, Host]:
        evolution, states = varied or self._setting.evolution, self._states
        values, misfits = first_states(states, evolution, self._setting.guesses)
        errors = np.array([states.standing_for(own) for own in misfits])
        values[0], error = self.admissible(values[0], evolution.span[0])
        self._misfits[evolution.span[0]] += states.by_cell(errors[0] ** 2)
        errors[0] += error + states.rounding(values[0])
        return values, errors

    def units(self, state: Host, rate: float) -> Host:
        rule, count = radau(1, self._system.order), self.norm.weights.shape[1]
        stack, mean = (
            np.eye(rule.order + 1)[0, :, None] * state,
            rule.stencils(*self._setting.evolution.span)[2],
        )
        with suppress(np.linalg.LinAlgError):
            if count > 1:
                coefficients = self._system.jacobians(stack, mean).coefficients
                return units_for(self._system, term_sizes(self._system, coefficients, rate))
        return np.ones(count)

    def admissible(self, state: Host, time: float) -> tuple[Host, Host]:
        evolution, tol = self._setting.evolution, self._system.system.context.tol
        found = conforming(self._system, evolution, state, time)
        move = (found - state) * (self.indices == 0)
        # Diffusion is rid of a mismatch with the conditions at once, unless that makes a front.
        error = 0 * move if self.is_dissipative else move
        self._misfits, self._thinner = {time: self._states.by_cell(error**2)}, {}
        may_make_fronts = self.is_dissipative and not self.is_linear
        if may_make_fronts and (mesh := thinner(evolution, self._states, state, move, time, tol)):
            self._thinner[time] = mesh
        return found, error

    def rows(self, stencil: Stencil) -> Callable[[Host, Resolvents], Host]:
        rows = self._system.rows(stencil)
        return lambda stacks, _: rows(stacks)

    def linearised(self, stack: Host, stencil: Stencil, shifts: Host) -> Linearised:
        at, growth = self._freeze(stack, stencil, abs(shifts[0]))
        resolvents = Resolvents(self._system, at, shifts, self.is_constant, self.is_dissipative)
        if self._may_gain:
            weights = self.norm.weights @ resolvents.units**-2
            self._fed.renew(partial(resolvents.growth, weights), self.is_constant)
        return Linearised(resolvents, self._gain_of(growth), is_perishable=self._may_gain)

    def gain(self, stack: Host, stencil: Stencil, shift: float) -> Gain:
        return self._gain_of(self._freeze(stack, stencil, shift)[1])

    def _freeze(self, stack: Host, stencil: Stencil, shift: float) -> tuple[Jacobians, Growth]:
        if not (self.is_constant and self._frozen):
            at = self._system.jacobians(stack, stencil)
            span = np.ptp(self._setting.evolution.span)
            self._frozen = at, growth_of(self._system, at.coefficients, shift, span)
        return self._frozen

    def _gain_of(self, growth: Growth) -> Gain:
        bands = hidden_bands(self._system, growth)
        holding = partial(StrongLines._holding, bands=bands) if bands else None
        rate = max(growth.rate, self._fed.rate, self._setting.gain * self.is_constant)
        return Gain(rate, holding)

    @cached_property
    def _may_gain(self) -> bool:
        """Whether growth may come from a wall or an integral, which no frozen symbol shows."""
        evolution = self._setting.evolution
        conditions = (r for r in evolution.spatial.relations if not r.is_interior)
        is_mixed = any(len({len(jet.payload.axes) for jet in r.jets}) > 1 for r in conditions)
        is_plain = evolution.order == 1 and 2 not in self.indices
        return is_plain and (is_mixed or bool(self._states.numbers))

    def _holding(self, is_everywhere: bool, bands: Narrows) -> StrongLines:
        """On cells that are never to be too wide for some bands."""
        space = self._system.space
        bands = bands.everywhere(space.form.window) if is_everywhere else bands
        mesh = graded_to(space.form, space.mesh, bands)
        return StrongLines(replace(self._setting, walls=_walls(mesh)), self._system.on(mesh))

    def loads(self, stack: Host, stencils: Sequence[Stencil], resolvents: Resolvents) -> list[Host]:
        self._check = Check(resolvents, stack, stencils[0])
        aliased = [self._check.aliased()] if self._setting.evolution.has_moving_jumps else []
        return [self._check.loads(), *aliased]

    def review(self, step: Step, sizes: Host) -> Review:
        assert self._check is not None and self._frozen is not None
        if not self._is_probed:
            self._is_probed, span = True, np.ptp(self._setting.evolution.span)
            # At a rate at which some wave grows, that wave would seem free.
            rate = max(1 / span, _BEYOND_GROWTH * self._frozen[1].rate)
            require_unique(self._system, self._frozen[0], rate)
        spread = step.rule.weights @ self.norm.squares(step.made[1:]).sum(axis=0)
        misfits, (first, last) = self._misfits.get(step.start, 0.0), self._setting.evolution.span
        if step.start == first and self.is_dissipative:
            share = step.length / (last - first)
            misfits = with_aliasing(self._misfits[first], self._states.shares, share)
        review = self._check.review(step, sizes, misfits, spread)
        if step.start in self._thinner:
            excess = (_REJECTED * self._system.system.context.tol) ** 2
            return review._replace(squares=np.maximum(review.squares, excess), is_lasting=True)
        return review

    def require_sound(self, step: Step, sizes: Host) -> None:
        self._steps += 1

    def remeshed(
        self, step: Step, review: Review, excess: float, allowed: float | None
    ) -> Remeshed | None:
        if thin := self._thinner.get(step.start):
            return self._on(thin, step.stack[:1])
        evolution = self._setting.evolution
        snapshot = narrowed(
            review.details, step.linearised.gain.rate * (evolution.span[1] - step.start)
        )
        if not allowed:
            self._progress = self._progress.after((step.start, step.stop), excess)
        if mesh := finer(snapshot, excess, self.is_dissipative):
            return self._on(mesh, step.states[-1:] if allowed else step.stack[:1])
        if not allowed or self._steps % _COARSENING_PERIODS[self.is_dissipative]:
            return None
        if not (mesh := coarser(snapshot, step, allowed, self._setting.walls, self.is_dissipative)):
            return None
        new, most = self._on(mesh, step.states), _LOST_SHARE * allowed * snapshot.sizes
        return new if (new.lines.norm.squares(np.asarray(new.loss)) <= most**2).all() else None

    def _on(self, mesh: Partition, kept: Host | None = None) -> Remeshed:
        """Other cells, with the most that they lose of some states."""
        lines = StrongLines(self._setting, self._system.on(mesh), self)
        new = Remeshed(lines, partial(lines._states.taken_from, self._states))
        if kept is None:
            return new
        losses = lines._states.losses(self._states, kept * (self.indices == 0))
        return new._replace(loss=lines._states.standing_for(losses))

    def seeing(self, watch: Watch, samples: slice) -> Remeshed | None:
        return self._on(mesh) if (mesh := seeing(self._states, watch, samples)) else None

    def around(self, narrows: Narrows) -> Remeshed | None:
        mesh = graded_to(self._system.space.form, self._system.space.mesh, narrows)
        return self._on(mesh) if len([*leaves(mesh)]) > len(self._states.cells) else None

    def between(self, start: float, stop: float) -> StrongLines:
        evolution = self._setting.evolution
        if not any(
            TIME in p.mask.axes for r in evolution.spatial.relations for p in r.region.patches
        ):
            return self
        timing = evolution.timing(start, stop)
        space = replace(self._system.space, form=form_at(evolution, timing))
        system = SemiDiscrete(space, timing, self._system.system.context, self._system)
        return StrongLines(self._setting, system, self)

    def stretch(self, times: Host, coefficients: Host) -> Stretch:
        return self._states.stretch(times, coefficients)

    def place(self, review: Review) -> str:
        return str(review.details.worst_place())
