"""How fast a cell's solution converges along each axis, from its Chebyshev coefficients."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from rfsolve.adapt.collocation.estimate import Judged
from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.discrete.collocation.form import StrongForm
from rfsolve.geometry.partition import Window
from rfsolve.results.expansion import JetPlan
from rfsolve.symbolic.nodes import TIME

# Coefficients that fall by less than this a degree mean a singularity nearby. Those that fall
# faster go on to fall faster still, by about the second factor.
_SLOW_DECAY, _SPEEDUP = 0.5, 1.3
# A resolved tail is this far below the first coefficient; one this far above the tail is no noise.
_RESOLVED, _ABOVE_NOISE = 0.02, 5.0
# Fractions of a cell's list of points that lie evenly over it, whatever the grid.
_SPREAD = (np.arange(1, 9) * 0.618034) % 1


class Decay(NamedTuple):
    """For each column: the degree, the first coefficient left out, the rate of decay, and all."""

    degrees: Host
    tails: Host
    rates: Host
    envelopes: list[Host]
    is_broken: Host
    """Whether a hole interrupts the lines, so that they show only part of the difficulty."""

    @property
    def is_slow(self) -> Host:
        """Which columns converge too slowly for more features to pay."""
        return self.rates < _SLOW_DECAY

    @property
    def is_resolved(self) -> bool:
        """Whether the coefficients have fallen well below their start."""
        return bool(self.tails.max() < _RESOLVED * max(e[1] for e in self.envelopes))

    def is_below(self, level: float) -> bool:
        """Whether half of the degrees already bring the coefficients down to a relative level."""
        pairs = zip(self.envelopes, self.degrees, strict=True)
        return bool(
            max(e[p // 2 + 1] for e, p in pairs) < level * max(e[1] for e in self.envelopes)
        )

    def degrees_for(self, gain: float) -> Host:
        """The degrees that would divide the cell's error by ``gain``, which may be below 1."""
        target = self.tails.max() / gain
        lowered = np.clip([(e > target).sum() - 1 for e in self.envelopes], 1, self.degrees)
        raised = self.degrees + np.log(self.tails / target) / self.rates
        return np.asarray(np.where(self.tails <= target, lowered, raised))


def measure_decay(fit: Judged, number: int) -> Decay:
    """The decay in one of a fit's cells."""
    degrees = fit.system.elements[number].cell.degrees
    envelopes, broken = _envelopes(fit, number)
    noise = _ABOVE_NOISE * max(e[p - 1] for e, p in zip(envelopes, degrees, strict=True))
    clear = np.array([(e > noise).sum() - 1 for e in envelopes])
    steady = clear >= 3 * np.array(degrees) // 4 - 1
    # Where one axis converges steadily, another's level tail is that one's error, not its own.
    # The error of random ridges is such a noise along every axis.
    noisy = ~steady & steady.any() if fit.space.family.activation == "sin" else clear.max() > 2
    for column in np.flatnonzero(np.broadcast_to(noisy, len(degrees))).tolist():
        envelopes[column] = _extrapolated(envelopes[column], max(int(clear[column]), 1))
    # Where cells are costly, a needless cut is worse than a higher degree that fails.
    hopeful = fit.space.family.limits.is_costly
    tails, rates = np.array(
        [_tail(e, p, hopeful) for e, p in zip(envelopes, degrees, strict=True)]
    ).T
    return Decay(np.array(degrees), tails * np.exp(-2 * rates), rates, envelopes, broken)


def _extrapolated(envelope: Host, last: int) -> Host:
    """An envelope continued past a degree at the rate that it had before."""
    rate = np.log(envelope[last // 2] / envelope[last + 1]) / (last + 1 - last // 2)
    beyond = np.maximum(np.arange(len(envelope)) - last, 0)
    continued = envelope[last] * np.exp(-max(rate, 1 / last) * beyond) + UNDERFLOW
    return np.where(beyond, np.minimum(envelope, continued), envelope)


def _tail(envelope: Host, degree: int, hopeful: bool) -> tuple[float, float]:
    """The size of the coefficients at the top degree, and their logarithmic rate of decay."""

    def rate(low: int, high: int) -> float:
        return float(np.log(envelope[low] / envelope[high]) / (high - low))

    late = 3 * degree // 4
    # A wave's coefficients are level up to its wavenumber, and only then fall.
    early = max(rate(max(1, degree // 2 - 2), late), rate(late - 2, late) / _SPEEDUP)
    if hopeful:
        early = max(early, rate(late - 1, degree - 1) / _SPEEDUP)
    if early < _SLOW_DECAY:
        # A fit of a rough function falls off at its last degrees, though the function does not.
        carried = envelope[late] * np.exp(-early * (degree - 1 - late))
        return max(carried, envelope[degree - 1]), max(early, 1e-3)
    return envelope[degree - 1], max(_SPEEDUP * rate(degree // 2 - 1, degree - 1), _SLOW_DECAY)


def _envelopes(fit: Judged, number: int) -> tuple[list[Host], Host]:
    """The envelope along each column, and whether a hole interrupts its lines."""
    system, form, element = fit.system, fit.form, fit.system.elements[number]
    window, degrees = element.cell.window, element.cell.degrees
    # Lines through the worst interior residual, and through a few points spread over the cell.
    residuals = np.zeros(len(element.points))
    residuals[element.row_points] = fit.row_squares[system.row_spans[number]]
    inside = np.flatnonzero(element.shares)
    chosen = [inside[residuals[inside].argmax()], *inside[(len(inside) * _SPREAD).astype(int)]]
    lines = [
        chord_nodes(form, window, element.points[chosen], c, p + 3) for c, p in enumerate(degrees)
    ]
    points = np.concatenate([line.reshape(-1, len(degrees)) for line in lines])
    plan = JetPlan(system.plan.jets[: len(form.symbols)])
    values = fit.pieces[number].jets(plan, points)
    values -= values.mean(axis=1, keepdims=True)
    for members, size in zip(form.fields, fit.sizes, strict=True):
        values[members] /= size
    envelopes, start = [], 0
    for line in lines:
        count = line.shape[1]
        envelopes.append(envelope(values[:, start : start + len(line) * count], count))
        start += len(line) * count
    return envelopes, np.array([len(line) > len(chosen) for line in lines])


def envelope(values: Host, count: int) -> Host:
    """The greatest coefficient at or above each degree, of values on chords of ``count`` nodes."""
    spectrum = np.abs(values.reshape(-1, count) @ _chebyshev(count)[1]).max(axis=0, initial=0.0)
    return np.asarray(
        np.maximum.accumulate(spectrum[::-1])[::-1] + 1e-17 * spectrum.max() + UNDERFLOW
    )


@cache
def _chebyshev(count: int) -> tuple[Host, Host]:
    """Chebyshev nodes on [0, 1], and the matrix from values there to coefficients."""
    angles = np.pi * (np.arange(count) + 0.5) / count
    return (1 - np.cos(angles)) / 2, 2 / count * np.cos(np.outer(angles, np.arange(count)))


def chord_nodes(form: StrongForm, window: Window, through: Host, column: int, count: int) -> Host:
    """Nodes on the inside parts of lines along a column, as ``(chords, count, d)``."""
    axis, timed = form.extent.axes[column], form.extent.has_time
    if axis == TIME:
        lines = np.arange(len(through))
        starts, stops = (np.full(len(through), end[0]) for end in (window.lower, window.upper))
    else:
        lines, starts, stops = form.section(window).chords(through[:, timed:], axis)
    nodes = np.repeat(through[lines, None], count, axis=1)
    nodes[..., column] = starts[:, None] + (stops - starts)[:, None] * _chebyshev(count)[0]
    return nodes
