"""A weak form on a space: its residual, and its linearisation at a state.

    Σ_cells ∫ F(x, u, G)·G(v) + r(x, u, G) v + ∮ τ (û - u)(v̂ - v) = 0

is stable for any τ > 0. The rows of the boundary's traces are its conditions, and the last rows are
the constraints.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from rfsolve.arrays import Host
from rfsolve.discrete.galerkin.boundary import Boundary, Tangent, boundaries
from rfsolve.discrete.galerkin.kernel import Kernel, Sampled, Site, Slopes
from rfsolve.discrete.galerkin.space import Space
from rfsolve.discrete.galerkin.stabilisation import Stabilisation
from rfsolve.discrete.galerkin.units import Weights
from rfsolve.geometry.regions import Region
from rfsolve.symbolic.nodes import ONE, ZERO
from rfsolve.symbolic.program import Program


@dataclass(frozen=True, eq=False)
class Linearisation:
    """The Jacobian coefficients at a state, and what the residual takes from that state."""

    interior: list[Slopes]
    boundary: list[Tangent]
    constraints: Host
    """Their Jacobian's rows."""
    stabilisation: Stabilisation
    units: Host
    """For each field and number, a size at which it weighs as much as the others."""
    loads: Host
    """Smooth random sources, which would move the fields by about their units."""


class Pencil(NamedTuple):
    """The Jacobians J + σ J₁ + σ² J₂ + ... at some shifts σ, given J's terms for the rates."""

    terms: Sequence[Linearisation]
    shifts: Host


class System:
    """The equations for a state's coefficients.

    Each spare constraint has a multiplier for one of the loads, which must come out as zero.
    """

    def __init__(self, space: Space, waves: Host) -> None:
        """``waves`` has a wave vector and a phase, for each load and law."""
        self.space, self.form = space, space.form
        self.interior = [Sampled(self.form.interior, site) for site in space.sites]
        self.boundaries = list(boundaries(space))
        self.sums = [[Sampled(k, s) for s in self._sites(region)] for k, region in self.form.sums]
        self._waves = np.zeros((len(space.cells), len(self.form.fields), len(waves), space.modes))
        for site in space.sites:
            phases = np.einsum("lfd,cdq->cflq", waves[..., 1:], site.points) + waves.T[0, ..., None]
            self._waves[site.cells] = site.moments(np.cos(phases), space.modes)

    def with_parts(self, change: Callable[[Sampled, Boundary | None], Sampled]) -> System:
        """The same with each sampled kernel changed. That is told the boundary which it is on."""
        twin = copy.copy(self)
        twin.interior = [change(part, None) for part in self.interior]
        twin.sums = [[change(part, None) for part in parts] for parts in self.sums]
        twin.boundaries = [copy.copy(part) for part in self.boundaries]
        for part in twin.boundaries:
            part.sampled = change(part.sampled, part)
        return twin

    def at(self, times: Host) -> System:
        """The same for states at some times."""
        return self.with_parts(lambda part, _: part.at(times))

    def _sites(self, region: Region) -> Iterator[Site]:
        """Weighted points of a constraint's region."""
        space, patch = self.space, region.patches[0]
        if patch.points is not None:
            cells = space.cells.locate(region.extent.inward(patch.points))
            table = space.basis.at(cells, patch.points[..., None])
            yield Site(cells, patch.points[..., None], np.ones((1, 1)), table)
            return
        inside = [(site, space.cells.volumes[site.cells]) for site in space.sites]
        around = [(rim.site, rim.areas) for rim in space.rims]
        for kind, sites in ("interior", inside), ("boundary", around):
            mask = region.mask_of(kind)
            for site, measures in sites * (mask is not ZERO):
                if mask is not ONE:
                    points, normals = site.middles
                    measures = measures * Program([mask])(self.form.coordinates(points), normals)[0]
                yield site._replace(weights=site.weights * measures[:, None])

    def inputs(
        self, sampled: Sampled, channels: Host, numbers: Host, wanted: list[int] | None = None
    ) -> list[Any]:
        """A kernel's inputs at its site: those that it uses, or some others."""
        used = [k for k in wanted or sampled.kernel.used if k < channels.shape[1]]
        inputs: list[Any] = [None] * channels.shape[1] + list(numbers.T[..., None])
        if used:
            values = sampled.site.values(channels[sampled.site.cells[:, None], used])
            for column, k in enumerate(used):
                inputs[k] = values[:, column]
        return inputs

    def outputs(
        self, sampled: Sampled, channels: Host, numbers: Host, slopes: Slopes | None = None
    ) -> Host:
        """A kernel's values at its site, or given its slopes their change."""
        return sampled.stacked(
            sampled.values(self.inputs(sampled, channels, numbers), slopes), len(numbers)
        )

    def evaluate(self, kernel: Kernel, state: Host) -> Host:
        """A kernel's outputs, by all the cells' nodes."""
        channels, numbers = self.space.lifted(state[None])[0], self.space.parts(state[None])[2]
        others = (Sampled(kernel, site) for site in self.space.sites)
        stacks = (
            self.outputs(p, channels, numbers)
            for p in (self.interior if kernel is self.form.interior else others)
        )
        return np.hstack([own.swapaxes(0, 1).reshape(len(kernel.outputs), -1) for own in stacks])

    def residual(self, states: Host, at: Linearisation) -> Host:
        """The rows for some states, with the stabilisation of a linearisation."""
        return self._rows(states, at, is_change=False)

    def change(self, moves: Host, at: Linearisation) -> Host:
        """The Jacobian times some moves."""
        return self._rows(moves, at, is_change=True)

    def penalty_rows(self, states: Host, at: Linearisation) -> Host:
        """The residual's derivative by log τ."""
        return self.flux_rows(at.stabilisation.penalised(self.space.jumps(states)), at)

    def flux_rows(self, fluxes: list[Host], at: Linearisation) -> Host:
        """What more flux through each batch's faces adds to the residual."""
        space, form, count = self.space, self.form, fluxes[0].shape[2]
        shape = len(space.cells), len(form.fields) * (form.dimension + 1), count, space.modes
        channels, (_, traces, numbers) = np.zeros(shape), space.parts(np.zeros((count, space.size)))
        rows = space.tested(channels, fluxes)
        for part, tangent in zip(self.boundaries, at.boundary, strict=True):
            part.impose(space.parts(rows)[1], part.inputs(channels, traces, numbers), tangent, True)
        return rows

    def test_function(self, adjoint: Host, at: Linearisation) -> Host:
        """The state by which some weights of the rows test the laws."""
        state = adjoint.copy()
        for part, tangent in zip(self.boundaries, at.boundary, strict=True):
            part.flux_weights(self.space.parts(state)[1], tangent)
        return state

    def fluxes(self, state: Host, at: Linearisation) -> Host:
        """The moments of the numerical flux, for each trace mode of the boundary and each law."""
        return self.space.parts(self._balances(state[None], at, False)[0][0])[1]

    def _balances(self, states: Host, at: Linearisation, is_change: bool) -> tuple[Host, Host]:
        """The laws' rows, and the channels."""
        space, numbers = self.space, self.space.parts(states)[2]
        channels, jumps = space.lifted(states)
        moments = np.empty_like(channels)
        for part, slopes in zip(self.interior, at.interior, strict=True):
            values = self.outputs(part, channels, numbers, slopes if is_change else None)
            moments[part.site.cells] = part.site.moments(values, space.modes)
        moments *= space.cells.volumes[:, None, None, None]
        return space.tested(moments, at.stabilisation.penalised(jumps)), channels

    def _rows(self, states: Host, at: Linearisation, is_change: bool) -> Host:
        rows, channels = self._balances(states, at, is_change)
        _, traces, numbers = self.space.parts(states)
        _, trace_rows, last_rows = self.space.parts(rows)
        for part, tangent in zip(self.boundaries, at.boundary, strict=True):
            part.impose(trace_rows, part.inputs(channels, traces, numbers), tangent, is_change)
        if spare := self.form.spare:
            rows += numbers[:, -spare:] @ at.loads[:spare]
        last_rows[...] = states @ at.constraints.T if is_change else self.totals(channels, numbers)
        return rows

    def totals(self, channels: Host, numbers: Host) -> Host:
        """The constraints' rows."""
        rows = np.zeros_like(numbers)
        for row, parts in enumerate(self.sums):
            for part in parts:
                values = self.outputs(part, channels, numbers)
                rows[:, row] += part.site.moments(values, 1).sum(axis=(0, 1, 3))
        return rows

    def linearise(self, state: Host) -> Linearisation:
        """The Jacobian coefficients at one state."""
        space, (channels, _) = self.space, self.space.lifted(state[None])
        _, traces, numbers = space.parts(state[None])
        interior = [part.slopes(self.inputs(part, channels, numbers)) for part in self.interior]
        stabilisation = Stabilisation(space, interior)
        boundary = [
            part.linearise(part.inputs(channels, traces, numbers), stabilisation.floors)
            for part in self.boundaries
        ]
        sums = [[p.slopes(self.inputs(p, channels, numbers)) for p in parts] for parts in self.sums]
        units, strengths = self._balance(interior, boundary, sums)
        loads = np.zeros((self._waves.shape[2], space.size))
        sources = self._waves * (space.cells.volumes[:, None] * strengths)[..., None, None]
        sources[:, self.form.traced :, :, space.lower_modes :] = 0.0
        space.parts(loads)[0][...] = sources.transpose(2, 0, 1, 3)
        constraints = self._constraint_rows(channels.shape[1], sums)
        return Linearisation(interior, boundary, constraints, stabilisation, units, loads)

    def rate_terms(self, state: Host, at: Linearisation) -> list[Linearisation]:
        """The Jacobian coefficients of the rates at one state, by their order."""
        channels, (_, traces, numbers) = (
            self.space.lifted(state[None])[0],
            self.space.parts(state[None]),
        )

        def slopes(part: Sampled, order: int, inputs: list[Any] | None = None) -> Slopes:
            kernel = part.kernel.by_rates[order]
            if not kernel.slopes:
                return {}
            return part.with_kernel(kernel).slopes(inputs or self.inputs(part, channels, numbers))

        return [
            replace(
                at,
                interior=[slopes(part, order) for part in self.interior],
                boundary=[
                    Tangent(
                        slopes(part.sampled, order, part.inputs(channels, traces, numbers)), gain
                    )
                    for part, (_, gain) in zip(self.boundaries, at.boundary, strict=True)
                ],
                constraints=self._constraint_rows(
                    channels.shape[1], [[slopes(p, order) for p in parts] for parts in self.sums]
                ),
                stabilisation=at.stabilisation.without_penalty(),
                loads=0 * at.loads,
            )
            for order in range(len(self.form.interior.by_rates))
        ]

    def units(self, state: Host, rate: float) -> Host:
        """Those of a linearisation, but counting the inertia of changes at some rate."""
        at, channels, numbers = (
            self.linearise(state),
            self.space.lifted(state[None])[0],
            self.space.parts(state[None])[2],
        )

        def slopes(part: Sampled) -> Slopes:
            inputs = self.inputs(part, channels, numbers)
            found = {pair: np.abs(slope) for pair, slope in part.slopes(inputs).items()}
            for order, kernel in enumerate(part.kernel.by_rates, 1):
                for pair, slope in part.with_kernel(kernel).slopes(inputs).items():
                    found[pair] = found.get(pair, 0.0) + rate**order * np.abs(slope)
            return found

        sums = [[*map(slopes, parts)] for parts in self.sums]
        return self._balance([*map(slopes, self.interior)], at.boundary, sums)[0]

    def _constraint_rows(self, channels: int, sums: list[list[Slopes]]) -> Host:
        space = self.space
        if not sums:
            return np.empty((0, space.size))
        moments = np.zeros((len(space.cells), channels, len(sums), space.modes))
        by_numbers = np.zeros((len(sums), len(sums)))
        for row, (parts, slopes) in enumerate(zip(self.sums, sums, strict=True)):
            for part, own in (pair for pair in zip(parts, slopes, strict=True) if pair[1]):
                found = part.site.moments(part.stacked([*own.values()], 1), space.modes)[:, :, 0]
                for column, (_, k) in enumerate(own):
                    if k < channels:
                        np.add.at(moments[:, k, row], part.site.cells, found[:, column])
                    else:
                        by_numbers[row, k - channels] += found[:, column, 0].sum()
        rows = space.tested(moments)
        space.parts(rows)[2][...] = by_numbers
        return rows

    def _balance(
        self, interior: list[Slopes], boundary: list[Tangent], sums: list[list[Slopes]]
    ) -> tuple[Host, Host]:
        weights, width = Weights(self.form), self.form.dimension + 1
        for (row, k), slope in (item for slopes in interior for item in slopes.items()):
            weights.note(row // width, k, slope, is_flux=bool(row % width))
        for part, tangent in zip(self.boundaries, boundary, strict=True):
            for (row, k), slope in tangent.slopes.items():
                if row < self.form.traced:
                    weights.note(("condition", part.active[row]), k, slope)
        for row, slopes in ((row, own) for row, parts in enumerate(sums) for own in parts):
            for (_, k), slope in slopes.items():
                weights.note(("constraint", row), k, slope)
        return weights.balanced()
