"""A weak form as the stepper's lines: its factors, its error in space, and its next mesh."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from rfsolve.adapt.galerkin.audit import missed_in_time
from rfsolve.adapt.galerkin.coarsen import mergers
from rfsolve.adapt.galerkin.consistency import coupling_rows
from rfsolve.adapt.galerkin.constitutive import with_constitutive_error
from rfsolve.adapt.galerkin.estimate import SPREAD_MARGIN, Estimate, estimate_over, shares_of
from rfsolve.adapt.galerkin.growth import FrozenSymbol
from rfsolve.adapt.galerkin.norms import by_unknown
from rfsolve.adapt.galerkin.posedness import Probe, contradiction, require_regular
from rfsolve.adapt.galerkin.quadrature import add_quadrature
from rfsolve.adapt.galerkin.refine import refined, spread_out
from rfsolve.adapt.galerkin.rounds import space_on
from rfsolve.adapt.galerkin.start import limited, with_true_means
from rfsolve.adapt.stepping.audit import Watch
from rfsolve.adapt.stepping.lines import Linearised, Norm, Remeshed, Review
from rfsolve.adapt.stepping.step import Step
from rfsolve.arrays import Host
from rfsolve.context import Context
from rfsolve.discrete.galerkin.factorization import Factorization
from rfsolve.discrete.galerkin.functions import Stored, projected, transferred
from rfsolve.discrete.galerkin.kernel import Sampled, Site
from rfsolve.discrete.galerkin.mesh import Mesh
from rfsolve.discrete.galerkin.meshing import graded
from rfsolve.discrete.galerkin.resolvents import Resolvents
from rfsolve.discrete.galerkin.space import Space
from rfsolve.discrete.galerkin.stages import Stages
from rfsolve.discrete.galerkin.system import Linearisation, System
from rfsolve.discrete.radau import Stencil
from rfsolve.problem.evolution import Evolution
from rfsolve.problem.rows import describe_point
from rfsolve.results.trajectory import Stretch
from rfsolve.symbolic.nodes import Node, Symbol

# The margins of a steady estimate are for corners. In layers and fronts, what stays in a cell measured
# below this share of it.
_LOCAL_SHARE = 0.4
# The mesh is refined ahead of need past this share of the allowance, without dissipation and with it;
# and by the dimension, to the next share of that.
_EARLY, _AIMS = (0.35, 0.7), (0, 0.15, 0.5, 0.7)
# By the dimension, how far the degree may rise above the first: every step pays for it.
_RISES = 0, 4, 2, 2
# It may rise so many times as far while no box has been halved twice.
_FEW_CELLS = 3
# The shares of the allowance for what merged cells leave out, and for what they may have spread.
_MERGED_SHARE, _SPREAD_SHARE = 0.3, 0.2
# Merging pays if it saves this share of the cells, or half of it along with refinement; and so many modes.
_SAVED_SHARES, _LEAST_SAVED = (0.5, 0.3), 400
# It is tried every so many steps: without dissipation, and with it by the dimension.
_MERGING_PERIODS = 8, 8, 2, 1
# Spare constraints contradict the rest if their loads move the fields by so many tolerances.
_CONTRADICTORY = 10.0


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


class _Details(NamedTuple):
    estimate: Estimate
    sizes: Host


class _StepResponse(Factorization):
    """Factors whose responses are those at the end of a step, to loads that last all of it."""

    def __init__(self, step: Step, system: System, at: Linearisation) -> None:
        self.system, self.at, self._step = system, at, step

    def solve(self, loads: Host) -> Host:
        return self._step.response(loads[:, None].repeat(self._step.rule.stages, axis=1))[:, -1]


class WeakLines:
    """A state is that of a space."""

    def __init__(self, setting: Setting, space: Space) -> None:
        self._setting, self.space, form = setting, space, space.form
        self.system, self.symbols = System(space, setting.waves), (form.fields, form.numbers)
        self.is_linear, self.is_constant = form.is_linear, form.is_constant
        is_real = not any(unknown.is_complex for unknown in form.problem.unknowns)
        self.is_dissipative = setting.evolution.order == 1 and is_real and form.is_diffusive
        self._frozen: tuple[System, Linearisation, list[Linearisation], float] | None = None
        self._misfits: Host | None = None
        """By cell and field, the mean square of what the first state leaves out."""
        self._doubts: Host | None = None
        """The rows of the last step's quadrature error."""
        self._steps = 0

    @cached_property
    def norm(self) -> Norm:
        space, form, count = self.space, self.space.form, len(self.space.form.fields)
        levels, weights = np.zeros((2, len(form.unknown_of), space.size))
        for row in range(count):
            space.parts(levels[row])[0][:, row, 0] = 1.0
            space.parts(weights[row])[0][:, row] = shares_of(space.cells.volumes)[:, None]
        for own in levels, weights:
            space.parts(own)[2][count:, : len(form.numbers)] = np.eye(len(form.numbers))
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

    def start(self) -> tuple[Host, Host]:
        space, form, evolution = self.space, self.space.form, self._setting.evolution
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

    def admissible(self, state: Host, time: float) -> Host:
        return state if self.is_linear else limited(self.system.at(np.array([time])), state)

    def _standing_for(self, squares: Host) -> Host:
        """A state with some mean squares by cell and field, in the modes that are nearest to being lost."""
        state, first = np.zeros(self.space.size), self.space.lower_modes
        last = self.space.parts(state)[0][:, : self.space.form.traced, first:]
        last[...] = np.sqrt(squares[:, : self.space.form.traced, None] / last.shape[2])
        return state

    def rows(self, stencil: Stencil) -> Callable[[Host, Resolvents], Host]:
        stages = Stages(self.system, stencil)
        return lambda stacks, resolvents: stages.rows(stacks, resolvents.at)

    def linearised(self, stack: Host, stencil: Stencil, shifts: Host) -> Linearised:
        if not (self.is_constant and self._frozen):
            system, (state,) = Stages(self.system, stencil).bound(stack[None])
            terms = system.rate_terms(state, at := system.linearise(state))
            symbol = FrozenSymbol(self.space, [at, *terms])
            if self._misfits is not None and self.is_linear:
                symbol.require_well_posed()
            self._frozen = system, at, terms, symbol.growth(abs(shifts[0]))
        system, at, terms, growth = self._frozen
        will_last = self.is_constant and not self.is_dissipative and self.space.form.dimension < 3
        resolvents = Resolvents(system, at, terms, shifts, self._setting.context, will_last)
        return Linearised(resolvents, growth)

    def loads(self, stack: Host, stencils: Sequence[Stencil], resolvents: Resolvents) -> list[Host]:
        space, states = self.space, stencils[0].derivatives[0] @ stack
        loads = SPREAD_MARGIN * self.system.penalty_rows(states, resolvents.at)
        if space.form.has_spatial_data or any(faces.is_curved for faces in space.cells.faces):
            # With no rates, which a rule of other nodes would not have.
            system, state = self.system.at(stencils[2].times), states.mean(axis=0)
            self._doubts, summed = (
                np.zeros(space.size),
                np.zeros((len(space.cells), len(system.sums))),
            )
            add_quadrature(self._doubts, summed, system, state, space.lifted(state[None])[0])
            loads += self._doubts
        coupled = coupling_rows(self.system, resolvents.at, states)
        return [loads, coupled] if coupled.any() else [loads]

    def review(self, step: Step, sizes: Host) -> Review:
        space, form, resolvents = self.space, self.space.form, step.linearised.resolvents
        assert isinstance(resolvents, Resolvents)
        spread = np.sqrt(step.rule.weights @ self.norm.squares(step.made[1])) / sizes
        found, roughness = estimate_over(
            resolvents.factors, step.states, step.rule.weights, sizes, spread
        )
        found = replace(found, squares=_LOCAL_SHARE**2 * found.squares)
        if self._doubts is not None:
            works = space.by_cell(np.abs(self._doubts * step.made[1, -1]))
            total = works.sum()
            whole = np.abs(
                SPREAD_MARGIN
                * self.system.penalty_rows(step.states[-1:], resolvents.at)[0]
                @ step.made[1, -1]
            )
            part = total / (total + whole + 1e-300)
            found = replace(found, pollution=(1 - part) * found.pollution).plus(
                part * np.outer(shares_of(works), spread)
            )
        if form.has_spatial_diffusivity:
            system, state = self.system.at(step.stencils[0].times[-1:]), step.states[-1]
            factors = _StepResponse(
                step, system, resolvents.at if self.is_constant else system.linearise(state)
            )
            more = with_constitutive_error(
                replace(found, pollution=0 * found.pollution),
                factors,
                state,
                space.lifted(state[None])[0],
                sizes,
            )
            found = replace(
                more,
                pollution=found.pollution,
                squares=more.squares + more.pollution * more.pollution.sum(axis=0),
            )
        if step.start == self._setting.evolution.span[0] and self._misfits is not None:
            members = np.eye(len(sizes))[form.unknown_of[: len(form.fields)]]
            found = found.plus(
                0 * found.pollution,
                shares_of(space.cells.volumes)[:, None] * self._misfits @ members / sizes**2,
            )
        return Review(found.squares.sum(axis=0), _LOCAL_SHARE * roughness, _Details(found, sizes))

    def require_sound(self, step: Step, sizes: Host) -> None:
        space, form, tol = self.space, self.space.form, self._setting.context.tol
        resolvents, self._steps = step.linearised.resolvents, self._steps + 1
        assert isinstance(resolvents, Resolvents)
        is_first = step.start == self._setting.evolution.span[0]
        if is_first and self._setting.evolution.indices([*form.fields, *form.numbers]).any():
            Probe(resolvents.real_factors()).require_unique()
        if (
            form.spare
            and (
                amounts := np.abs(space.parts(step.states)[2][:, len(form.numbers) :]).max(axis=0)
            ).any()
        ):
            loads = amounts @ resolvents.at.loads[: form.spare]
            moved = np.sqrt(
                self.norm.squares(
                    step.response(np.tile(loads, (1, step.rule.stages, 1)))[0, -1]
                    * (self.indices < 2)
                )
            )
            if (moved > _CONTRADICTORY * max(tol, 1e-8) * sizes).any():
                raise contradiction(form)
        if form.has_axis and not self._steps & (self._steps - 1):
            require_regular(
                self.system.at(step.stencils[0].times[-1:]),
                step.states[-1],
                max(tol, 1e-8)
                * sizes
                / np.sqrt(step.length / np.ptp(self._setting.evolution.span)),
            )

    def remeshed(
        self, step: Step, review: Review, excess: float, allowed: float | None
    ) -> Remeshed | None:
        space, (found, sizes), d = self.space, review.details, self.space.form.dimension
        mesh, degree, count = space.cells.mesh, space.degree, len(space.cells)
        if excess > _EARLY[self.is_dissipative]:
            most = self._setting.degree + _RISES[d] * (1 if count > 2**d else _FEW_CELLS)
            mesh, degree = refined(
                space, found, _AIMS[d] * _EARLY[self.is_dissipative] * found.error / excess, most
            )
            mesh = mesh if self.is_dissipative else spread_out(space.cells.mesh, mesh)
            mesh = mesh.with_only(self._setting.base.features)
        is_refined = len(mesh.lower) > len(space.cells.mesh.lower) or degree > space.degree
        is_due = not self._steps % _MERGING_PERIODS[d * self.is_dissipative]
        if not allowed or count * space.modes < _LEAST_SAVED or not (is_refined or is_due):
            return self._on(mesh, degree) if is_refined else None
        scales = sizes[space.form.unknown_of[: len(space.form.fields)], None]
        before, after = space.parts(np.array([step.stack[0], step.states[-1]]))[0] / scales
        tails = [(own[..., space.lower_modes :] ** 2).sum(axis=(1, 2)) for own in (before, after)]
        # A front is coming where the last modes grow.
        is_free = (tails[1] < 2 * tails[0] + (_SPREAD_SHARE * allowed) ** 4) & (
            mesh.children[space.cells.boxes] < 0
        )
        spread = np.sort(found.pollution.max(axis=1))
        is_free &= (
            found.pollution.max(axis=1)
            < spread[min(np.cumsum(spread).searchsorted(_SPREAD_SHARE * allowed), count - 1)] * 0.99
            + _SPREAD_SHARE * allowed / count
        )
        states = after if step.rule.order == 1 else np.concatenate([before, after], axis=1)
        boxes, losses = mergers(
            space,
            states,
            is_free,
            len(self._setting.base.lower),
            (_MERGED_SHARE * allowed) ** 2 / count,
        )
        saved = _SAVED_SHARES[self.is_dissipative] / (1 + is_refined * self.is_dissipative)
        if len(boxes) < saved * count or len(boxes) * space.modes < _LEAST_SAVED:
            return self._on(mesh, degree) if is_refined else None
        new = self._on(mesh.merged(boxes), degree)
        assert isinstance(new.lines, WeakLines)
        cells, squares = new.lines.space.cells, np.zeros(len(new.lines.space.cells))
        np.maximum.at(squares, cells.locate((mesh.lower + mesh.upper)[boxes] / 2), losses)
        return new._replace(
            loss=new.lines._standing_for(np.outer(squares / shares_of(cells.volumes), scales**2))
        )

    def _on(self, mesh: Mesh, degree: int) -> Remeshed:
        context = self._setting.context
        # The tables of a space take several times what its cells' matrices will.
        context.budget.require(8 * len(mesh.leaves) * self.space.modes**2)
        space = space_on(self.space.form, mesh, degree, context.tol)
        return Remeshed(WeakLines(self._setting, space), partial(transferred, space, self.space))

    def seeing(self, watch: Watch, samples: slice) -> Remeshed | None:
        mesh, points, values = self.space.cells.mesh, watch.points[samples], watch.values[samples]
        if not (
            missed := missed_in_time(
                self.system, watch.program, points, values, watch.noise, watch.is_interior
            )
        ):
            return None
        finer = graded(mesh.with_features(missed)).with_only(self._setting.base.features)
        return self._on(finer, self.space.degree) if len(finer.lower) > len(mesh.lower) else None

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
