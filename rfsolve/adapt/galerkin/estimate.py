"""The error of a state, from three signs that need no other factorisation.

The exact solution has no jumps between cells and traces, so it does not depend on their penalty τ.
The state's derivative by log τ thus measures the error that spreads over the domain, and an adjoint
solve says which cells cause that. What stays in a cell shows in its jumps and its last modes.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rfsolve.adapt.galerkin.norms import norms
from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.discrete.galerkin.factorization import Factorization
from rfsolve.discrete.galerkin.space import Space
from rfsolve.models.polynomials import mode_count

DEGREE_STEP = 2
"""Degrees are compared in pairs, since a symmetric solution has only every other one."""

# These are fitted to true errors on the random suites, with singular exponents down to 1/4.
# The error that spreads is at most this times the derivative by log τ.
SPREAD_MARGIN = 3.5
# Fibres stiffen a cell's own polynomials, with no jump: by up to this power of their anisotropy.
_FIBRE_POWER = 0.25
# A cell's squared error is this times its volume and the mean of its squared jumps.
_JUMP_MARGIN = 1.5
# What its degree leaves out is its last modes times their ratio ρ to those before, times this.
TAIL_MARGIN = 2.0
# By the dimension, the least such multiple: with few modes to a degree, a small ρ can be chance.
_LEAST_TAILS = 0.0, 1.0, 0.4, 0.25
# Jumps are about so many times ρ times the last modes. Greater ones show a layer that no mode does.
_JUMPS_PER_TAIL = 5.0
# On an axis no jump is left, and the laws' weight frees the error to gather there. The multiple is
# then this times the degree and ρ.
_AXIS_MARGIN = 6.0
# The error at a point is its cell's last modes there times this and ρ, or else the least.
_POINT_MARGIN, _LEAST_AT_POINTS = 3.0, 0.3
# A ratio ρ at which a cell is cut, and gets no higher degree.
_ROUGH = 0.5


@dataclass(frozen=True)
class Estimate:
    """The relative error that each cell causes in each unknown, and a state that stands for it."""

    pollution: Host
    """What spreads over the domain, and so adds up."""
    squares: Host
    """What stays in the cell, and so adds in squares."""
    ratios: Host
    """Each cell's ρ."""
    difference: Host
    distance: float
    """The relative size of that state."""
    roughness: Host
    """For each cell and field, the relative coefficients of what its polynomials resolve worst."""

    def plus(self, pollution: Host, squares: Host | float = 0.0) -> Estimate:
        """The same with errors of another kind. A cell in which they are the most is to be cut."""
        is_other = (pollution + squares / (self.error or 1.0)).max(axis=1) > self.indicators
        return replace(
            self,
            pollution=self.pollution + pollution,
            squares=self.squares + squares,
            ratios=np.maximum(self.ratios, _ROUGH * is_other),
        )

    def times(self, gain: float) -> Estimate:
        """The same, amplified."""
        return replace(self, pollution=gain * self.pollution, squares=gain**2 * self.squares)

    @cached_property
    def errors(self) -> Host:
        """Each unknown's."""
        return np.asarray(np.sqrt(self.pollution.sum(axis=0) ** 2 + self.squares.sum(axis=0)))

    @property
    def error(self) -> float:
        """That of the worst unknown."""
        return float(self.errors.max())

    @property
    def pointwise(self) -> Host:
        """The multiples of that name, for its ratios."""
        return pointwise(self.ratios)

    @cached_property
    def indicators(self) -> Host:
        """Each cell's share of it."""
        totals = self.pollution.sum(axis=0)
        return np.asarray(
            (self.pollution * totals + self.squares).max(axis=1) / (self.error or 1.0)
        )


def pointwise(ratios: Host) -> Host:
    """For each cell, the multiple of its last modes at a point that is the error there."""
    return np.asarray(np.maximum(_POINT_MARGIN * ratios, _LEAST_AT_POINTS))


def ratios_of(space: Space, relative: Host) -> Host:
    """Each cell's ρ, as its relative coefficients alone show it."""
    last, both = ((relative**2 * _above(space, k * DEGREE_STEP)).sum(axis=(1, 2)) for k in (1, 2))
    return np.asarray(np.sqrt(last / (both + UNDERFLOW)))


def penalty_response(factors: Factorization, state: Host) -> Host:
    """A state's derivative by log τ."""
    return np.asarray(-factors.solve(factors.system.penalty_rows(state[None], factors.at))[0])


def estimate(
    factors: Factorization,
    state: Host,
    sizes: Host,
    response: Host | None = None,
    adjoint: Host | None = None,
) -> Estimate:
    """``sizes`` are what each unknown's error is relative to.

    A state that solves more than the factors' equations brings its own derivative by log τ as the
    ``response``. A mode is its own ``adjoint``, or near enough.
    """
    space, form, fields = factors.system.space, factors.system.form, len(factors.system.form.fields)
    shares, scales = space.cells.volumes / space.cells.volumes.sum(), sizes[form.unknown_of]
    response = penalty_response(factors, state) if response is None else response
    if adjoint is None:
        goal = np.zeros_like(response)
        (cells, _, numbers), given = space.parts(goal), space.parts(response)
        cells[...] = given[0] * shares[:, None, None] / scales[:fields, None] ** 2
        numbers[: len(form.numbers)] = given[2][: len(form.numbers)] / scales[fields:] ** 2
        adjoint = factors.system.test_function(factors.solve_adjoint(goal[None])[0], factors.at)
    difference = SPREAD_MARGIN * response
    spread = norms(space, difference) / sizes
    found, (roughness,) = estimate_over(factors, state[None], np.ones(1), sizes, spread, adjoint)
    difference += roughness
    distance = float((norms(space, difference) / sizes).max())
    return replace(found, difference=difference, distance=distance)


def estimate_over(
    factors: Factorization,
    states: Host,
    weights: Host,
    sizes: Host,
    spread: Host,
    adjoint: Host | None = None,
) -> tuple[Estimate, Host]:
    """That of a weighted mean over some states, given the relative error that spreads.

    With it come states that stand for what stays in the cells.
    """
    space, form, fields = factors.system.space, factors.system.form, len(factors.system.form.fields)
    shares = space.cells.volumes / space.cells.volumes.sum()
    scales, jumps = sizes[form.unknown_of[:fields], None], space.jumps(states)
    own = _energies(factors, jumps, weights)
    other = own if adjoint is None else _energies(factors, space.jumps(adjoint[None]), weights)
    causes = np.sqrt(own * other)
    causes = (causes if adjoint is not None else shares_of(causes)).sum(axis=1)
    causes = causes / causes.sum() if causes.any() else shares
    causes = causes * factors.at.stabilisation.anisotropies**_FIBRE_POWER
    relative, is_last = space.parts(states)[0] / scales, _above(space, DEGREE_STEP)
    squares = np.tensordot(weights, relative**2, 1)
    last, both = ((squares * own).sum(axis=2) for own in (is_last, _above(space, 2 * DEGREE_STEP)))
    layers, lifts = _layers(space, jumps, weights, scales)
    ratios = np.maximum(
        np.sqrt(last.sum(axis=1) / (both.sum(axis=1) + UNDERFLOW)),
        np.sqrt(layers.sum(axis=1) / (last.sum(axis=1) + UNDERFLOW)) / _JUMPS_PER_TAIL,
    ).clip(max=1.0)
    tails = np.maximum(TAIL_MARGIN * ratios, _LEAST_TAILS[form.dimension])[:, None]
    for cells in (part.rim.site.cells for part in factors.system.boundaries if part.is_axis):
        tails[cells] = (
            _AXIS_MARGIN * space.degree * np.maximum(ratios[cells, None], _LEAST_AT_POINTS)
        )
    roughness, rough = relative * is_last * tails[..., None] + lifts, np.zeros_like(states)
    space.parts(rough)[0][...] = roughness * scales
    worst = (weights[:, None] * (roughness**2).sum(axis=(2, 3))).argmax(axis=0)
    members = np.eye(len(sizes))[form.unknown_of[:fields]]
    found = Estimate(
        causes[:, None] * spread,
        (last * tails**2 + _JUMP_MARGIN * layers) @ members * shares[:, None],
        ratios,
        rough[-1],
        0.0,
        roughness[worst, np.arange(len(worst))],
    )
    return found, rough


def combined(estimates: list[Estimate], weights: list[float]) -> Estimate:
    """The estimate of the worst of some states on one space, each counting by its weight."""
    pairs = list(zip(estimates, weights, strict=True))
    shares = np.array([weight * own.indicators for own, weight in pairs]) + UNDERFLOW
    return replace(
        estimates[0],
        pollution=np.hstack([weight * own.pollution for own, weight in pairs]),
        squares=np.hstack([weight**2 * own.squares for own, weight in pairs]),
        ratios=np.average([own.ratios for own in estimates], axis=0, weights=shares),
        roughness=np.hstack([weight * own.roughness for own, weight in pairs]),
    )


def shares_of(columns: Host) -> Host:
    """Each cell's share of each column."""
    return np.asarray(columns / (columns.sum(axis=0) + UNDERFLOW))


def last_modes(space: Space, channels: Host) -> Host:
    """One state's channels, by cell, with only the modes of their last two degrees."""
    found, d = channels[:, :, 0].copy(), space.form.dimension
    for k in range(found.shape[1]):
        is_lower = bool(k % (d + 1)) or k >= (d + 1) * space.form.traced
        found[:, k, : mode_count(d, space.degree - DEGREE_STEP - is_lower)] = 0.0
    return found


def _above(space: Space, steps: int) -> Host:
    """For each field, which modes are of its last so many degrees."""
    degrees = [
        space.degree - (field >= space.form.traced) for field in range(len(space.form.fields))
    ]
    firsts = [mode_count(space.form.dimension, max(degree - steps, 0)) for degree in degrees]
    return np.asarray(np.arange(space.modes) >= np.array(firsts)[:, None])


def _energies(factors: Factorization, jumps: list[Host], weights: Host) -> Host:
    """By cell and field, the squares of some states' jumps, weighed by τ."""
    space, stabilisation = factors.system.space, factors.at.stabilisation
    found = np.empty((len(space.cells), space.form.traced))
    for batch, penalty, own in zip(space.batches, stabilisation.penalties, jumps, strict=True):
        found[batch.cells] = (weights @ own**2 * np.abs(penalty).sum(axis=2)).sum(axis=2)
    return found


def _layers(space: Space, jumps: list[Host], weights: Host, scales: Host) -> tuple[Host, Host]:
    """By cell and field, the mean squares of the jumps; and by state, layers that hold them.

    Such a layer is no wider than the space between nodes at a wall.
    """
    traced, volumes = space.form.traced, space.cells.volumes
    lifts = np.zeros((len(volumes), len(scales), len(weights), space.modes))
    squares = np.zeros(lifts.shape[:2])
    for batch, values in zip(space.batches, jumps, strict=True):
        widths = 1 / space.traces.sides.inverse_widths[batch.sides]
        shares = (batch.areas * widths / volumes[batch.cells, None])[:, None]
        relative = values / scales[:traced, None]
        squares[batch.cells, :traced] = (weights @ relative**2 * shares).sum(axis=2)
        lifts[batch.cells, :traced] = (relative * shares[:, None]) @ batch.values[:, None]
    return squares, np.moveaxis(lifts, 2, 0) / space.degree**2
