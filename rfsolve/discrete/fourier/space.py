"""Semilinear equations on a grid, for the envelopes of its waves.

A free wave turns at its own rate, and is smooth in time once a *carrier* ``exp(iωt)`` is factored
out: that is Lawson's integrating factor. A wave that others drive is smooth as it is, and has none.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np

from rfsolve.arrays import Host
from rfsolve.discrete.fourier.equations import Semilinear
from rfsolve.discrete.fourier.grid import Grid, derivative
from rfsolve.discrete.radau import Radau, Stencil
from rfsolve.symbolic.nodes import TIME
from rfsolve.symbolic.program import StagedProgram, stack


class Sampling:
    """The rest of the equations at a grid's points."""

    def __init__(self, equations: Semilinear, grid: Grid) -> None:
        self.equations, self.grid = equations, grid
        self._columns = [*map(equations.column, equations.jets)]
        self._factors = np.array(
            [derivative(grid.wavevectors, j.payload.axes) for j in equations.jets]
        )
        self._lasting: dict[StagedProgram, list[Any]] = {}

    @cached_property
    def shifted(self) -> Sampling:
        """The same at other points."""
        return Sampling(self.equations, self.grid.shifted)

    @cached_property
    def constant(self) -> tuple[Host, Host | None]:
        """What the constant terms do to each mode by itself, and to others if anything."""
        rates = self.equations.rates(self.grid.wavevectors)
        coupling = rates * (1 - np.eye(len(rates)))[..., None]
        return np.einsum("iik->ik", rates), coupling if coupling.any() else None

    def _data(self, program: StagedProgram, times: Host) -> list[Any]:
        if program in self._lasting:
            return self._lasting[program]
        data = program.data(self.grid.coordinates() | {TIME: times[:, None]})
        return data if program.has_time else self._lasting.setdefault(program, data)

    def _jets(self, spectra: Host) -> list[Host]:
        pairs = zip(self._columns, self._factors, strict=True)
        return [self.grid.values(spectra[..., column, :] * factors) for column, factors in pairs]

    def rest(self, times: Host) -> Callable[[Host], Host]:
        """What takes the symbols' spectra, at those times, to its part of the modes' rates."""
        equations, data = self.equations, self._data(self.equations.rest, times)

        def rest(spectra: Host) -> Host:
            values = np.empty((*spectra.shape[:-1], self.grid.size))
            for row, value in enumerate(equations.rest(data, self._jets(spectra))):
                values[..., row, :] = value
            return mixed(equations.forcing, self.grid.spectra(values))

        return rest

    def slopes(self, spectra: Host, time: Host, is_level: bool = False) -> Host:
        """Those of the rest about the symbols' spectra at one time, by jet, equation and point.

        At each point, the symbols may be taken to be level.
        """
        program, pairs = (
            self.equations.slopes,
            zip(self.equations.jets, self._jets(spectra), strict=True),
        )
        jets = [0 * own if is_level and jet.payload.axes else own for jet, own in pairs]
        values = stack(program(self._data(program, time), jets), self.grid.size)
        finite = np.where(np.isfinite(values), values, 0.0)
        return finite.reshape(len(self._columns), len(spectra), self.grid.size)


def mixed(matrix: Host, spectra: Host) -> Host:
    """A matrix times each wave's components."""
    return np.asarray(matrix @ spectra if len(matrix) > 1 else matrix[0, 0] * spectra)


class Space:
    """A state has the real and imaginary parts of each wave's amplitudes.

    Those are the symbols' own, or the envelopes of the modes if any of them has a carrier.
    """

    def __init__(self, sampling: Sampling, frequencies: Host) -> None:
        """The carriers' ``frequencies`` are by mode and wave."""
        self.sampling, self.frequencies = sampling, frequencies
        self.equations, self.grid = sampling.equations, sampling.grid
        self.is_carried = np.asarray(frequencies.any(axis=0))
        self._carried = np.flatnonzero(self.is_carried)

    def amplitudes(self, states: Host) -> Host:
        """Some states, by component and wave."""
        values = np.ascontiguousarray(states).view(complex)
        return values.reshape(*states.shape[:-1], *self.frequencies.shape)

    def envelopes(self, states: Host) -> Host:
        """Those of the modes."""
        return self._unless_carried(self.equations.unmixing, self.amplitudes(states))

    def states(self, envelopes: Host) -> Host:
        """The inverse of that."""
        return flattened(self._unless_carried(self.equations.mixing, envelopes))

    def adopt(self, old: Space, time: float, states: Host) -> Host:
        """Those of another space, at some time."""
        envelopes = self.grid.adopt(old.envelopes(states), old.grid)
        gaps = self.grid.adopt(old.frequencies, old.grid) - self.frequencies
        return self.states(
            envelopes * np.exp(1j * gaps * (time - self.equations.evolution.span[0]))
        )

    def _unless_carried(self, matrix: Host, amplitudes: Host) -> Host:
        if not self.equations.is_mixed:
            return amplitudes
        return np.where(self.is_carried, amplitudes, matrix @ amplitudes)

    def carriers(self, times: Host) -> Host | None:
        """By time, mode and wave; None if all are 1."""
        if not len(self._carried):
            return None
        phases = (times - self.equations.evolution.span[0])[:, None, None]
        carriers = np.ones((len(times), *self.frequencies.shape), complex)
        carriers[..., self._carried] = np.exp(1j * phases * self.frequencies[:, self._carried])
        return carriers

    def spectra(self, modes: Host) -> Host:
        """The symbols'."""
        return self.equations.mixing @ modes if self.equations.is_mixed else modes

    @cached_property
    def weights(self) -> Host:
        """Those of amplitudes in mean squares, by component, wave and unknown.

        Modes that turn at different rates do not interfere, in the mean over time.
        """
        members, mixing = self.equations.members, self.equations.mixing
        shares = np.where(
            self.is_carried[:, None], (np.abs(mixing.T) ** 2 @ members)[:, None], members[:, None]
        )
        return np.asarray(shares * self.grid.copies[:, None])

    def rows(self, stencil: Stencil, is_shifted: bool = False) -> Callable[[Host], Host]:
        """What takes stacks to their envelopes' rates less those that the equations give."""
        own, coupling = self.sampling.constant
        rest = (self.sampling.shifted if is_shifted else self.sampling).rest(stencil.times)
        own, carriers = own - 1j * self.frequencies, self.carriers(stencil.times)
        backwards = None if carriers is None else carriers.conj()

        def rows(stacks: Host) -> Host:
            both = stencil.derivatives[:, None] @ flattened(self.envelopes(stacks))
            envelopes, rows = self.amplitudes(both)
            modes = envelopes if carriers is None else envelopes * carriers
            forces = rest(self.spectra(modes))
            if coupling is not None:
                forces += np.einsum("ijk,...jk->...ik", coupling, modes)
            rows -= forces if backwards is None else forces * backwards
            rows -= own * envelopes
            return flattened(rows)

        return rows


def flattened(amplitudes: Host) -> Host:
    """Real vectors, from amplitudes by component and wave."""
    return np.ascontiguousarray(amplitudes).reshape(*amplitudes.shape[:-2], -1).view(float)


class Diagonal:
    """The resolvents of the equations with each mode on its own, and with slopes at their means."""

    is_direct = False

    def __init__(self, space: Space, rates: Host) -> None:
        """The modes' ``rates`` are by mode and wave, without their carriers."""
        self._space, self.rates = space, rates
        self._step: tuple[Radau, float, Host] | None = None

    def response(self, rows: Host, rule: Radau, length: float, *_: Any) -> Host:
        """By stack and node, the increments that some rows at the nodes of a step cause."""
        space = self._space
        if not self._step or self._step[:2] != (rule, length):
            self._step = rule, length, inverses(rule, length, self.rates - 1j * space.frequencies)
        return space.states(responses(rule, self._step[2], space.amplitudes(rows)))


def inverses(rule: Radau, length: float, rates: Host) -> Host:
    """Those of ``w' - rates * w``, by eigenvalue of differentiation."""
    return np.asarray(1 / (_eigenvectors(rule)[0][:, None] / length - rates.ravel()))


def responses(rule: Radau, inverses: Host, loads: Host) -> Host:
    """The increments for some loads, which are by anything, node, mode and wave."""
    _, forwards, backwards = _eigenvectors(rule)
    flat = loads.reshape(*loads.shape[:-2], -1)
    return np.asarray((backwards @ ((forwards @ flat) * inverses)).reshape(loads.shape))


@cache
def _eigenvectors(rule: Radau) -> tuple[Host, Host, Host]:
    """All the shifts, since amplitudes are complex; what takes the nodes to them; its inverse."""
    is_paired = rule.shifts.imag > 0
    forwards = np.vstack([rule.to_shifts, rule.to_shifts[is_paired].conj()])
    return np.append(rule.shifts, rule.shifts[is_paired].conj()), forwards, np.linalg.inv(forwards)
