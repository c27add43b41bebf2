"""The error of a state, from its difference δ from a softer solve that is two degrees lower.

The finer one's error is a multiple of δ that follows the ratio ρ of the two errors. Each cell has
its own ρ, which is small where the solution is smooth and near one at a singular point. An adjoint
solve says what share of δ each cell causes, wherever that shows.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rfsolve.adapt.norms import norms
from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.discrete.factorization import Factorization
from rfsolve.discrete.space import Space
from rfsolve.discrete.traces import DEGREE_STEP
from rfsolve.models.polynomials import mode_count

# A cell's error is its δ times ρ times this, within bounds. The margin and the upper bound cover
# singular exponents down to 1/4.
_MARGIN, _MOST_MULTIPLE = 2.2, 2.5
# The lower bound, by the dimension: with few modes to a degree, a small ρ can be chance.
_LEAST_MULTIPLES = 0.0, 1.0, 1.0, 0.2
# A stiffer penalty narrows jumps, so their ratio understates that of the errors by about this.
_NARROWING = 1.4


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

    def accumulated(self, order: Host) -> Host:
        """The error of the first so many cells in an order."""
        pollution, squares = (np.cumsum(a[order], axis=0) for a in (self.pollution, self.squares))
        return np.asarray(np.sqrt(pollution**2 + squares).max(axis=1))

    @cached_property
    def error(self) -> float:
        """That of the worst unknown."""
        return float(self.accumulated(np.arange(len(self.ratios)))[-1])

    @cached_property
    def indicators(self) -> Host:
        """Each cell's share of it."""
        totals = self.pollution.sum(axis=0)
        return np.asarray(
            (self.pollution * totals + self.squares).max(axis=1) / (self.error or 1.0)
        )


def estimate(
    fine: Factorization,
    coarse: Factorization,
    state: Host,
    lower: Host,
    sizes: Host,
    adjoint: Host | None = None,
) -> Estimate:
    """Compare a state with a lower one. ``sizes`` are what each unknown's error is relative to.

    A mode is its own ``adjoint``, or near enough.
    """
    space, form, fields = fine.system.space, fine.system.form, len(fine.system.form.fields)
    shares, scales = space.cells.volumes / space.cells.volumes.sum(), sizes[form.unknown_of]
    field_scales, members = scales[:fields, None], np.eye(len(sizes))[form.unknown_of[:fields]]
    difference = state - space.nested(coarse.system.space, lower[None])[0]
    cells, top = space.parts(difference)[0], _above(space, DEGREE_STEP)

    # The part of δ that the coarse space could have held came from elsewhere.
    goal = difference.copy()
    goal_cells, goal_traces, goal_numbers = space.parts(goal)
    goal_cells *= ~top
    spread = norms(space, goal) / sizes
    goal_cells *= shares[:, None, None] / field_scales**2
    goal_numbers *= np.append(scales[fields:] ** -2, np.zeros(form.spare))
    goal_traces[...] = 0.0
    adjoint = fine.solve_adjoint(goal[None])[0] if adjoint is None else adjoint
    causes = _pollution(fine, cells, space.parts(adjoint)[0] * top)
    causes = causes / causes.sum() if causes.any() else shares

    jumps = space.jumps(state[None])
    ratios = _ratios(fine, coarse, jumps, state, lower, field_scales)
    multiples = np.clip(_MARGIN * ratios, _LEAST_MULTIPLES[form.dimension], _MOST_MULTIPLE)[:, None]
    layers, lifts = _layers(space, jumps, field_scales)
    rough = cells * top / field_scales
    squares = ((rough**2).sum(axis=2) @ members * multiples**2 + layers @ members) * shares[:, None]
    roughness = cells / field_scales * np.minimum(multiples, 1)[..., None] + lifts
    distance = float((norms(space, difference) / sizes).max())
    return Estimate(
        causes[:, None] * multiples * spread,
        squares,
        ratios,
        difference,
        distance,
        roughness,
    )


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


def _above(space: Space, steps: int) -> Host:
    """For each field, which modes are of its last so many degrees."""
    degrees = [
        space.degree - (field >= space.form.traced) for field in range(len(space.form.fields))
    ]
    firsts = [mode_count(space.form.dimension, max(degree - steps, 0)) for degree in degrees]
    return np.asarray(np.arange(space.modes) >= np.array(firsts)[:, None])


def _pollution(factors: Factorization, errors: Host, weights: Host) -> Host:
    """In each cell, the product of the energy norms of an error and of the adjoint's fine part."""
    space, stabilisation = factors.system.space, factors.at.stabilisation
    traced, widths = space.form.traced, space.cells.mesh.widths[space.cells.boxes, None]
    diffusivities = stabilisation.diffusivities + stabilisation.speeds * widths / space.degree**2
    squares = (
        (space.traces.gradients(own[:, :traced], space.degree) ** 2).sum(axis=3)
        for own in (errors, weights)
    )
    first, second = (np.sqrt((own * diffusivities).sum(axis=2)) for own in squares)
    return np.asarray((first * second).sum(axis=1) * space.cells.volumes)


def _ratios(
    fine: Factorization,
    coarse: Factorization,
    jumps: list[Host],
    state: Host,
    lower: Host,
    scales: Host,
) -> Host:
    """Each cell's ρ: that of the two solves' jumps, or the decay of its coefficients if slower."""
    space, sizes = fine.system.space, []
    for own, own_jumps in (
        (space, jumps),
        (coarse.system.space, coarse.system.space.jumps(lower[None])),
    ):
        squares = np.empty(len(space.cells))
        for batch, values in zip(own.batches, own_jumps, strict=True):
            weights = batch.areas * own.traces.sides.inverse_widths[batch.sides]
            relative = values[:, :, 0] / scales[: space.form.traced]
            squares[batch.cells] = np.einsum("cfm,cfm,cm->c", relative, relative, weights)
        sizes.append(squares)
    squares, top = (space.parts(state)[0] / scales) ** 2, _above(space, DEGREE_STEP)
    last, before = (
        (squares * own).sum(axis=(1, 2)) for own in (top, _above(space, 2 * DEGREE_STEP) & ~top)
    )
    return np.asarray(
        np.sqrt(
            np.maximum(
                _NARROWING**2 * sizes[0] / (sizes[1] + UNDERFLOW),
                last / (before + last + UNDERFLOW),
            )
        )
    )


def _layers(space: Space, jumps: list[Host], scales: Host) -> tuple[Host, Host]:
    """The mean square error of layers too thin for either solve, and their shapes in the cells.

    Such a layer shows only as a jump, and is no wider than the space between nodes at a wall.
    """
    traced, volumes = space.form.traced, space.cells.volumes
    lifts = np.zeros((len(volumes), len(scales), space.modes))
    squares = np.zeros(lifts.shape[:2])
    for batch, values in zip(space.batches, jumps, strict=True):
        widths = 1 / (space.traces.sides.inverse_widths[batch.sides] * space.degree**2)
        shares, relative = (
            batch.areas * widths / volumes[batch.cells, None],
            values[:, :, 0] / scales[:traced],
        )
        squares[batch.cells, :traced] = np.einsum("cfm,cfm,cm->cf", relative, relative, shares)
        lifts[batch.cells, :traced] = (relative * shares[:, None]) @ batch.values
    return squares, lifts
