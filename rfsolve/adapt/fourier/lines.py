"""A Fourier space as the stepper's lines: its error in space, and its next grid and carriers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from rfsolve.adapt.fourier.carriers import better_frequencies, first_frequencies
from rfsolve.adapt.fourier.initial import InitialValues, rays
from rfsolve.adapt.fourier.limits import Limits
from rfsolve.adapt.fourier.truncation import Truncation, next_counts
from rfsolve.adapt.stepping.lines import Gain, Linearised, Norm, Remeshed, Review
from rfsolve.adapt.stepping.step import Step
from rfsolve.arrays import EPSILON, Host
from rfsolve.context import Context
from rfsolve.discrete.fourier.equations import Semilinear, without_round_off
from rfsolve.discrete.fourier.grid import TOP, Grid
from rfsolve.discrete.fourier.pieces import WaveStretch
from rfsolve.discrete.fourier.space import Diagonal, Sampling, Space, flattened
from rfsolve.discrete.radau import Stencil
from rfsolve.problem.norms import balanced_units

# A wave is free if it turns by so many radians, both within the span and before it has decayed.
_FREE_TURNS = 10.0
# Growth is sought at so many even points and at extremes, and in waves of lengths in this ratio.
_GROWTH_POINTS, _GROWTH_RATIO = 16, 1.4
# Arrays of the size of a step's states that are alive at once.
_ARRAYS = 60


@dataclass(frozen=True)
class Setting:
    """What all grids of an evolution have in common."""

    initial: InitialValues
    least: Host
    """The fewest points along each axis."""
    limits: Limits
    context: Context


class FourierLines:
    """A state is that of a space."""

    def __init__(self, setting: Setting, space: Space) -> None:
        self._setting, self._space, equations = setting, space, space.equations
        self.symbols, self.plan = (equations.evolution.spatial.symbols, ()), space.grid.shape
        self.is_linear, self.is_constant = equations.is_linear, equations.is_constant
        rates = space.sampling.constant[0]
        lifetimes = 1 / np.maximum(-rates.real, 1 / equations.span)
        has_free_waves = (np.abs(rates.imag) * lifetimes > _FREE_TURNS).any()
        self.is_dissipative = equations.is_dissipative and not has_free_waves
        count, waves = space.frequencies.shape
        levels = np.zeros((count, count, waves), complex)
        levels[..., 0] = np.eye(count)
        weights = space.weights.reshape(count * waves, -1).repeat(2, axis=0)
        self.norm, self.indices = Norm.of(weights, flattened(levels)), np.zeros(len(weights), int)
        self.review = Truncation(space).review
        self._linearised_at: Stencil | None = None

    @classmethod
    def first(cls, setting: Setting, equations: Semilinear, grid: Grid) -> FourierLines:
        """Those of a grid, with the carriers that suit the initial values."""
        sampling, initial = Sampling(equations, grid), setting.initial
        spectra = grid.adopt(initial.spectra, initial.grid)
        frequencies = first_frequencies(sampling, spectra, setting.context.tol)
        return cls(setting, Space(sampling, frequencies))

    def start(self, varied: Any = None) -> tuple[Host, Host]:
        space, grid, initial = self._space, self._space.grid, self._setting.initial
        spectra, misses = grid.adopt(np.array([initial.spectra, initial.misses]), initial.grid)
        rounding = EPSILON * np.sqrt(grid.energies(spectra).sum(axis=1) / grid.size)
        errors = misses + (initial.aliasing + rounding)[:, None] * self._signs
        errors += self._standing_for(initial.omitted(grid))
        values, errors = space.states(space.equations.unmixing @ np.array([spectra, errors]))
        return values[None], errors[None]

    @cached_property
    def _signs(self) -> Host:
        """Spectra of random phases."""
        phases = self._setting.context.rng.uniform(0, 2 * np.pi, self._space.frequencies.shape)
        phases[:, 0] = 0.0
        return np.asarray(np.exp(1j * phases) * (self._space.grid.copies > 0))

    def _standing_for(self, squares: Host) -> Host:
        """Spectra with some mean squares, in the waves that are nearest to being lost."""
        grid = self._space.grid
        is_top = grid.fineness.max(axis=0) > TOP
        return np.asarray(np.sqrt(squares / (grid.copies @ is_top))[:, None] * is_top * self._signs)

    def units(self, state: Host, rate: float) -> Host:
        equations, grid = self._space.equations, self._space.grid
        if equations.members.shape[1] == 1:
            return np.ones(1)
        time = np.array(equations.evolution.span[:1])
        slopes = np.abs(self._space.sampling.slopes(self._spectra(state, time), time)).mean(axis=2)
        rates = equations.mixing @ equations.rates(grid.units, slopes)[..., 0] @ equations.unmixing
        weights = without_round_off(np.abs(rates)) + rate * np.eye(len(rates))
        return balanced_units(weights @ equations.members)

    def admissible(self, state: Host, time: float) -> tuple[Host, Host]:
        return state, 0 * state

    def rows(self, stencil: Stencil) -> Callable[[Host, Any], Host]:
        rows = self._space.rows(stencil)
        return lambda stacks, _: rows(stacks)

    def _spectra(self, state: Host, time: Host) -> Host:
        space, carriers = self._space, self._space.carriers(time)
        modes = space.envelopes(state) * (1.0 if carriers is None else carriers[0])
        return space.spectra(modes)

    def linearised(self, stack: Host, stencil: Stencil, shifts: Host) -> Linearised:
        self._setting.context.budget.require(_ARRAYS * stack.size)
        # A step asks again only if its iteration did not settle.
        if stencil is self._linearised_at:
            self._setting.limits.note_failure()
        self._linearised_at, space = stencil, self._space
        means, gain = self._frozen(stack, stencil)
        rates = np.einsum("iik->ik", space.equations.rates(space.grid.wavevectors, means))
        return Linearised(Diagonal(space, rates), gain)

    def gain(self, stack: Host, stencil: Stencil, shift: float) -> Gain:
        return self._frozen(stack, stencil)[1]

    def _frozen(self, stack: Host, stencil: Stencil) -> tuple[Host, Gain]:
        """With the mean slopes of the equations."""
        space, grid, equations = self._space, self._space.grid, self._space.equations
        spectra = self._spectra((stencil.derivatives[0] @ stack)[0], stencil.times)
        slopes, local = (
            space.sampling.slopes(spectra, stencil.times, own) for own in (False, True)
        )
        flat, stride = local.reshape(-1, local.shape[2]), -(-grid.size // _GROWTH_POINTS)
        extremes = np.unique([flat.argmax(axis=1), flat.argmin(axis=1)])[:_GROWTH_POINTS]
        means, local = slopes.mean(axis=2), np.dstack([local[..., ::stride], local[..., extremes]])
        # Each wave grows as the mean lets it, and a long one as the reactions at its place do.
        waves = grid.units * rays(grid.shape, _GROWTH_RATIO)
        growth = equations.growth_rates(
            np.pad(waves, [(0, 0), (0, local.shape[2])]),
            np.concatenate([means[..., None].repeat(waves.shape[1], axis=2), local], axis=2),
        )
        return means, Gain(float(growth.max(initial=0.0)))

    def loads(self, stack: Host, stencils: Sequence[Stencil], resolvents: Any) -> list[Host]:
        """The rows at other points, which are about twice what aliasing has added."""
        return [self._space.rows(stencils[0], is_shifted=True)(stack[None])[0]]

    def require_sound(self, step: Step, sizes: Host) -> None:
        setting, last = self._setting, self._space.equations.evolution.span[1]
        tails = np.sqrt(self.norm.squares(step.modes[-1])) / (setting.context.tol * sizes)
        setting.limits.require_mild(tails.max(), (last - step.stop) / step.length)

    def remeshed(
        self, step: Step, review: Review, excess: float, allowed: float | None
    ) -> Remeshed | None:
        setting, space, grid = self._setting, self._space, self._space.grid
        counts = next_counts(grid.shape, review.details, excess, allowed)
        if (other := grid.resized(np.maximum(counts, setting.least))).size > grid.size:
            setting.limits.require_grid(other.shape)
        time, sizes = step.stop if allowed else step.start, review.details.sizes
        better = better_frequencies(space, step, sizes, setting.context.tol) if allowed else None
        if other is grid and better is None:
            return None
        if time == space.equations.evolution.span[0]:
            lines = FourierLines.first(setting, space.equations, other)
        else:
            sampling = space.sampling if other is grid else Sampling(space.equations, other)
            frequencies = other.adopt(space.frequencies if better is None else better, grid)
            lines = FourierLines(setting, Space(sampling, frequencies))
        loss = lines._lost(space, step) if (other.shape < grid.shape).any() else 0.0
        return Remeshed(lines, partial(lines._space.adopt, space, time), loss)

    def _lost(self, old: Space, step: Step) -> Host:
        """A state that stands for the waves of a step's end, and of its error, that it lacks."""
        end, equations = step.end(), old.equations
        energies = old.grid.energies(old.envelopes(np.vstack([end.values, end.errors]))).sum(axis=0)
        squares = np.abs(equations.mixing) ** 2 @ (energies @ ~old.grid.held_by(self._space.grid))
        return self._space.states(equations.unmixing @ self._standing_for(squares))

    def seeing(self, *_: Any) -> None:
        """The least grid has a point on every bump."""

    around = seeing

    def between(self, start: float, stop: float) -> FourierLines:
        return self

    def stretch(self, times: Host, coefficients: Host) -> WaveStretch:
        return WaveStretch.of(self._space, times, coefficients)

    def place(self, review: Review) -> str:
        return ""
