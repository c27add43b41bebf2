"""A Fourier space as the stepper's lines: its error in space, and its next grid and carriers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rfsolve.adapt.fourier.carriers import better_frequencies, first_frequencies
from rfsolve.adapt.fourier.initial import TOP, InitialValues, rays
from rfsolve.adapt.fourier.limits import Limits
from rfsolve.adapt.stepping.lines import Linearised, Norm, Remeshed, Review
from rfsolve.adapt.stepping.step import Step
from rfsolve.arrays import EPSILON, UNDERFLOW, Host
from rfsolve.context import Context
from rfsolve.discrete.fourier.equations import Semilinear
from rfsolve.discrete.fourier.grid import Grid
from rfsolve.discrete.fourier.pieces import WaveStretch
from rfsolve.discrete.fourier.space import Diagonal, Sampling, Space, flattened
from rfsolve.discrete.radau import Stencil
from rfsolve.problem.norms import balanced_units

# In cycles a point, where each of three bands of waves starts.
_BANDS = np.array([0.2, 0.3, TOP, np.inf])
# What a grid lacks is this times the sum of the geometric series of its last two bands' energies,
# whose ratio is taken to be within some bounds.
_MARGIN, _RATIOS = 2.0, (0.1, 0.8)
# An axis is refined past this share of the allowance, if it has the next share of the worst's error.
_EARLY, _ROUGH = 0.6, 0.3
# It gains this power of the excess in points, within some bounds.
_RESPONSE, _GAINS = 0.1, (1.25, 2.0)
# It keeps this share of its points if the bands have less than the next of the allowance.
_KEPT, _SPARE = 0.6, 0.05
# Growth is sought at so many points, and in waves whose lengths are in this ratio.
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
        self.is_dissipative = equations.is_dissipative
        self._linearised_at: Stencil | None = None
        count, waves = space.frequencies.shape
        self.indices, levels = (
            np.zeros(2 * count * waves, int),
            np.zeros((count, count, waves), complex),
        )
        levels[..., 0] = np.eye(count)
        self.norm = Norm.of(
            space.weights.reshape(count * waves, -1).repeat(2, axis=0), flattened(levels)
        )

    @classmethod
    def first(cls, setting: Setting, equations: Semilinear, grid: Grid) -> FourierLines:
        """Those of a grid, with the carriers that suit the initial values."""
        sampling, initial = Sampling(equations, grid), setting.initial
        spectra = grid.adopt(initial.spectra, initial.grid)
        return cls(
            setting, Space(sampling, first_frequencies(sampling, spectra, setting.context.tol))
        )

    def start(self, varied: Any = None) -> tuple[Host, Host]:
        space, grid, initial = self._space, self._space.grid, self._setting.initial
        spectra, misses = (
            grid.adopt(own, initial.grid) for own in (initial.spectra, initial.misses)
        )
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
        slopes = np.abs(self._slopes(state, np.array(equations.evolution.span[:1]))).mean(axis=2)
        rates = equations.mixing @ equations.rates(grid.units, slopes)[..., 0] @ equations.unmixing
        weights = np.abs(rates) * (
            np.abs(rates) > EPSILON**0.75 * np.abs(rates).max(axis=1)[:, None]
        )
        return balanced_units((weights + rate * np.eye(len(rates))) @ equations.members)

    def admissible(self, state: Host, time: float) -> tuple[Host, Host]:
        return state, 0 * state

    def rows(self, stencil: Stencil) -> Callable[[Host, Any], Host]:
        rows = self._space.rows(stencil)
        return lambda stacks, _: rows(stacks)

    def _slopes(self, state: Host, time: Host) -> Host:
        space, carriers = self._space, self._space.carriers(time)
        modes = space.envelopes(state) * (1.0 if carriers is None else carriers[0])
        return space.sampling.slopes(space.spectra(modes), time)

    def linearised(self, stack: Host, stencil: Stencil, shifts: Host) -> Linearised:
        space, grid, equations = self._space, self._space.grid, self._space.equations
        self._setting.context.budget.require(_ARRAYS * stack.size)
        # A step asks again only if its iteration did not settle.
        if stencil is self._linearised_at:
            self._setting.limits.note_failure()
        self._linearised_at = stencil
        slopes = self._slopes((stencil.derivatives[0] @ stack)[0], stencil.times)
        means, local = slopes.mean(axis=2), slopes[..., :: -(-grid.size // _GROWTH_POINTS)]
        # Each wave grows as the mean lets it, and a long one as its own place does.
        waves = grid.units * rays(grid.shape, _GROWTH_RATIO)
        growth = equations.growth_rates(
            np.pad(waves, [(0, 0), (0, local.shape[2])]),
            np.concatenate([means[..., None].repeat(waves.shape[1], axis=2), local], axis=2),
        )
        rates = np.einsum("iik->ik", equations.rates(grid.wavevectors, means))
        return Linearised(Diagonal(space, rates), float(growth.max(initial=0.0)))

    def loads(self, stack: Host, stencils: Sequence[Stencil], resolvents: Any) -> list[Host]:
        """The rows at other points, which are about twice what aliasing has added."""
        return [self._space.rows(stencils[0], is_shifted=True)(stack[None])[0]]

    @cached_property
    def _bands(self) -> Host:
        """By axis, band and wave, whether that is in it."""
        fineness = self._space.grid.fineness[:, None]
        return np.asarray(1.0 * (fineness > _BANDS[:-1, None]) * (fineness <= _BANDS[1:, None]))

    def _energies(self, states: Host) -> Host:
        """By wave and unknown, in the sum over some states."""
        amplitudes = self._space.amplitudes(states)
        squares = (amplitudes.real**2 + amplitudes.imag**2).sum(axis=0)
        return np.asarray((squares[..., None] * self._space.weights).sum(axis=0))

    def review(self, step: Step, sizes: Host) -> Review:
        bands = self._bands @ self._energies(step.modes) / sizes**2
        ratios = (bands[:, -1] / (bands[:, -2] + UNDERFLOW)).clip(*_RATIOS)
        lacking = _MARGIN * ratios / (1 - ratios) * bands[:, -1]
        factor = np.sqrt(lacking.sum() / (bands[:, -1].sum() + UNDERFLOW))
        roughness = flattened(
            self._space.amplitudes(step.states) * (factor * self._bands[:, -1].max(axis=0))
        )
        return Review(lacking.sum(axis=0), roughness, (lacking, bands.sum(axis=1), sizes))

    def require_sound(self, step: Step, sizes: Host) -> None:
        tail = (
            np.sqrt(self.norm.squares(step.modes[-1])) / sizes
        ).max() / self._setting.context.tol
        left = self._space.equations.evolution.span[1] - step.stop
        self._setting.limits.require_mild(tail, left / step.length)

    def remeshed(
        self, step: Step, review: Review, excess: float, allowed: float | None
    ) -> Remeshed | None:
        setting, space, grid = self._setting, self._space, self._space.grid
        lacking, short, sizes = review.details
        counts = 1.0 * grid.shape
        if excess > _EARLY:
            aliased = self.norm.squares(step.made[1]).max(axis=0) / sizes**2
            errors = lacking.max(axis=1) + aliased.max() * (
                aliased.max() > lacking.sum(axis=0).max()
            )
            counts[errors >= _ROUGH**2 * errors.max()] *= np.clip(excess**_RESPONSE, *_GAINS)
        elif allowed:
            is_spare = short.max(axis=1) < (_SPARE * allowed) ** 2
            counts = np.where(is_spare, np.maximum(_KEPT * counts, setting.least), counts)
        if (other := grid.resized(counts)).size > grid.size:
            setting.limits.require_grid(other.shape)
        if not allowed and step.start == space.equations.evolution.span[0]:
            lines = FourierLines.first(setting, space.equations, other)
            return Remeshed(lines, lambda states: lines._adopted(space, step.start, states))
        better = better_frequencies(space, step, sizes, setting.context.tol) if allowed else None
        if other is grid and better is None:
            return None
        sampling = space.sampling if other is grid else Sampling(space.equations, other)
        frequencies = other.adopt(space.frequencies if better is None else better, grid)
        lines, time = (
            FourierLines(setting, Space(sampling, frequencies)),
            step.stop if allowed else step.start,
        )
        loss = lines._lost(space, step) if (other.shape < grid.shape).any() else 0.0
        return Remeshed(lines, lambda states: lines._adopted(space, time, states), loss)

    def _adopted(self, old: Space, time: float, states: Host) -> Host:
        """Those of another space, at some time."""
        space, elapsed = self._space, time - old.equations.evolution.span[0]
        modes, frequencies = (
            space.grid.adopt(a, old.grid) for a in (old.envelopes(states), old.frequencies)
        )
        return space.states(modes * np.exp(1j * elapsed * (frequencies - space.frequencies)))

    def _lost(self, old: Space, step: Step) -> Host:
        """A state that stands for the waves of a step's end, and of its error, that it lacks."""
        end, equations = step.end(), old.equations
        energies = old.grid.energies(old.envelopes(np.vstack([end.values, end.errors]))).sum(axis=0)
        squares = np.abs(equations.mixing) ** 2 @ (energies @ ~old.grid.held_by(self._space.grid))
        return self._space.states(equations.unmixing @ self._standing_for(squares))

    def seeing(self, *_: Any) -> None:
        """The least grid has a point on every bump."""

    def between(self, start: float, stop: float) -> FourierLines:
        return self

    def stretch(self, times: Host, coefficients: Host) -> WaveStretch:
        return WaveStretch.of(self._space, times, coefficients)

    def place(self, review: Review) -> str:
        return ""
