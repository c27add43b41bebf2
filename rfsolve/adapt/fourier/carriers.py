"""Choosing which waves have carriers: those that are smoother in time with them."""

from __future__ import annotations

import numpy as np

from rfsolve.adapt.stepping.step import Step
from rfsolve.arrays import Host
from rfsolve.discrete.fourier.space import Diagonal, Sampling, Space, flattened, inverses, responses

# A wave that turns by fewer radians in a step is as easy to draw without a carrier.
_SLOW_TURN = 2.0
# A wave changes its form if that leaves less than this of the square of its tail, or of its rate.
_GAIN = 0.25
# The space changes if such waves have this share of all the squared tails.
_WORTHWHILE = 0.3
# Squares this far below the tolerance's are noise.
_NEGLIGIBLE = 1e-6


def first_frequencies(sampling: Sampling, spectra: Host, tol: float) -> Host:
    """Those of the waves whose rates at the first instant are nearly all their own turning."""
    equations, grid = sampling.equations, sampling.grid
    time, modes = np.array(equations.evolution.span[:1]), equations.unmixing @ spectra
    own = np.einsum(
        "iik->ik", equations.rates(grid.wavevectors, sampling.slopes(spectra, time).mean(axis=2))
    )
    constant = np.einsum("ijk,jk->ik", equations.rates(grid.wavevectors), modes)
    rates, energies = constant + sampling.rest(time)(spectra[None])[0], grid.energies(modes)
    is_free = np.abs(rates - 1j * own.imag * modes) ** 2 < _GAIN * np.abs(rates) ** 2
    is_free &= energies * energies.size > _NEGLIGIBLE * tol**2 * energies[:, 1:].sum()
    return np.asarray(is_free * _fast(own, equations.span))


def _fast(rates: Host, length: float) -> Host:
    """The frequencies of waves that turn far in some time, and more than they decay; else zero."""
    is_fast = np.abs(rates.imag) > np.maximum(_SLOW_TURN / length, np.abs(rates.real))
    # The means stay the symbols' own.
    is_fast[:, 0] = False
    return np.asarray(is_fast * rates.imag)


def better_frequencies(space: Space, step: Step, sizes: Host, tol: float) -> Host | None:
    """Those with which a step's tails would have been much less, if any.

    Each wave is solved again in its other form, for the forces that the step found.
    """
    rule, nodes, diagonal = step.rule, step.stencils[0], step.linearised.resolvents
    assert isinstance(diagonal, Diagonal)
    present = space.frequencies
    other = np.where(present, 0.0, _fast(diagonal.rates, step.length))
    if not (present.any() or other.any()) or rule.stages == 1:
        return None
    stack = space.envelopes(step.stack)
    envelopes, rates = space.amplitudes(nodes.derivatives @ flattened(stack))
    times = nodes.node_times - space.equations.evolution.span[0]
    turns = np.exp(1j * times[:, None, None] * (present - other))
    forces = (rates - (diagonal.rates - 1j * present) * envelopes) * turns[1:]
    own = diagonal.rates - 1j * other
    increments = responses(
        rule, inverses(rule, step.length, own), forces + own * stack[0] * turns[0]
    )
    weights = np.abs(space.equations.mixing.T) ** 2 @ space.equations.members @ (tol * sizes) ** -2
    tails, others = (
        weights[:, None] * space.grid.energies(np.tensordot(rule.modes[-2:, 1:], a, 1)).sum(axis=0)
        for a in (stack[1:], increments)
    )
    is_better = others < _GAIN * tails
    gain = (tails - others)[is_better].sum()
    if gain < max(_WORTHWHILE * tails.sum(), _NEGLIGIBLE):
        return None
    return np.where(is_better & (tails * tails.size > _NEGLIGIBLE), other, present)
