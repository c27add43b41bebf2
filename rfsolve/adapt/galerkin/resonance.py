"""Short waves near resonance, which a smooth load barely excites."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from rfsolve.adapt.galerkin.norms import by_unknown, norms
from rfsolve.adapt.galerkin.posedness import Probe
from rfsolve.adapt.galerkin.symbol import frozen_symbol
from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.budget import Stuck
from rfsolve.discrete.galerkin.factorization import Factorization
from rfsolve.discrete.galerkin.space import Space

# A smooth load barely excites a wave of more radians than this.
_SHORT_WAVE = 2 * np.pi
# Each multiplies the softest wave's share of a response by its amplification.
_INVERSE_ITERATIONS = 3
# At a high degree, the estimate shows only so much of the error in a wave's detuning.
_EFFECTIVITY = 0.2
# With a greater error than this, it could be at resonance.
_UNRESOLVED = 0.3
# Round-off is what holds a wave if its true residual would change it by this share.
_ROUNDED = 0.05


def wavenumbers(factors: Factorization) -> Host:
    """By cell and axis, those of the steady waves that may resonate."""
    space = factors.system.space
    symbol, lengths = frozen_symbol(space, [factors.at]), space.cells.mesh.widths[0]
    found = np.column_stack([symbol.wavenumbers(*own) for own in enumerate(lengths.tolist())])
    if space.form.is_advective:
        return found
    # Across slanted fibres, waves are shorter than along any axis.
    return np.asarray(np.maximum(found, factors.at.stabilisation.wavenumbers[:, None]))


def has_short_waves(space: Space, waves: Host) -> bool:
    """Whether the cells with at least some wavenumber span more than a wavelength of it."""
    mesh, order = space.cells.mesh, np.argsort(-waves, axis=0)
    lower, upper, waves = (
        np.take_along_axis(own, order, axis=0)
        for own in (mesh.lower[space.cells.boxes], mesh.upper[space.cells.boxes], waves)
    )
    spans = np.maximum.accumulate(upper) - np.minimum.accumulate(lower)
    return bool((waves * spans).max() > _SHORT_WAVE)


def doubtful_wave(
    factors: Factorization,
    probe: Probe,
    state: Host,
    allowed: Host,
    in_double: Callable[[], Factorization | None],
) -> Probe | None:
    """The softest, if it is unresolved, or its error in a state is more than is allowed.

    It raises if that wave is free, or may as well be.
    """
    # Of several that are as soft, the state has a mixture of its own.
    starts, space = np.array([probe.response, state]), factors.system.space
    (wave, own), is_rounded = _iterated(factors, starts)
    if is_rounded:
        (wave, own), is_rounded = _iterated(factors := in_double() or factors, starts)
    (softest := Probe(factors, wave)).require_unique()
    if is_rounded:
        raise Stuck(
            "round-off in float64 cannot tell the softest wave from a free one, so the problem is "
            "at or near a resonance: change the frequency, or add some damping"
        )
    dual = _loads(factors, own[None])[0]
    part = norms(space, own) * abs(dual @ state) / (dual @ own + UNDERFLOW)
    found = softest.estimate()[0]
    # What stays in the cells is in the state's own estimate.
    is_detuned = found.pollution.sum(axis=0).max() * part > _EFFECTIVITY * allowed
    return softest if found.error > _EFFECTIVITY * _UNRESOLVED or is_detuned.any() else None


def _iterated(factors: Factorization, waves: Host) -> tuple[Host, bool]:
    """Some states after inverse iteration, and whether round-off is what holds the first."""
    space = factors.system.space

    def sizes(states: Host) -> Host:
        return np.asarray((norms(space, states) / by_unknown(space, factors.at.units)).max(axis=1))

    for _ in range(_INVERSE_ITERATIONS):
        waves = factors.solve(loads := _loads(factors, waves / (sizes(waves)[:, None] + UNDERFLOW)))
    correction = factors.solve(loads[:1] - factors.system.change(waves[:1], factors.at))
    return waves, bool(sizes(correction)[0] > _ROUNDED * sizes(waves)[0])


def _loads(factors: Factorization, states: Host) -> Host:
    """In the shapes of some states. One of the fields' units is as strong as the random load."""
    space, at, traced = factors.system.space, factors.at, factors.system.form.traced
    volumes, loads = space.cells.volumes, np.zeros_like(states)
    squares = (space.parts(at.loads[-1])[0][:, :traced] ** 2).sum(axis=2)
    masses = np.outer(volumes, np.sqrt(1 / volumes @ squares / volumes.sum()) / at.units[:traced])
    space.parts(loads)[0][:, :, :traced] = masses[..., None] * space.parts(states)[0][:, :, :traced]
    return loads
