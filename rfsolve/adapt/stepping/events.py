"""Switches that the unknown numbers throw, as in a thermostat, a diode or a contact.

No node need land where one is on, so each step's polynomial is searched for them. Steps then close
in on the first, and a very short one crosses it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rfsolve.adapt.stepping.lines import Lines
from rfsolve.adapt.stepping.step import Start, Step
from rfsolve.arrays import EPSILON, Host
from rfsolve.budget import Stuck
from rfsolve.geometry.switches import levels_of
from rfsolve.problem.evolution import Evolution, Rate
from rfsolve.results.trajectory import Stretch
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import COMPLEX, NORMAL, TIME, Node
from rfsolve.symbolic.program import Program, stack

# Where in a step the levels are sampled: most closely at its ends, where its nodes are blind.
_FRACTIONS = (1 - np.cos(np.linspace(0, np.pi, 1025))) / 2
# Of those, every so many are looked at again once the step is accepted.
_STRIDE = 16
# A step aims short of a switch by this share, since the one that found it was bent by it.
_SHORT = 1e-3
# The step that crosses is so many tolerances of the one that found it. A level must pass zero by
# what as many of its inputs' ranges would change.
_CROSSING = 1e-3
# It has at least so many roundings of the time.
_ROUNDINGS = 1e3
# A switch chatters if it is crossed so often with no step between that is so many times as long.
_CHATTER, _RESPITE = 40, 30.0


class _Passage(NamedTuple):
    """At a step's end, the rates of its state and the slopes of its levels; and those at first."""

    lines: Lines
    rates: Host
    levels: Host
    slopes: Host


class Events:
    """Those of one pass."""

    def __init__(self, evolution: Evolution, tol: float) -> None:
        self._rates, self._share = evolution.rates, _CROSSING * tol
        levels = [
            level for level in levels_of(evolution.graphs) if self._is_lumped(level, evolution)
        ]
        self._jets = nodes.unknown_jets(levels)
        self._program, self._hull = Program(levels, self._jets), np.empty((len(self._jets), 0))
        """With the least and the greatest that each of its inputs has been."""
        self._crossing, self._crossed = 0.0, 0
        """The length that may cross the switch ahead, and the crossings since a longer step."""
        self._returns = 0
        """Of those, the ones that followed a change of side at once."""
        self._starts: list[tuple[float, Host]] = []
        """The last two times that steps began at, and the levels there."""
        self._before: _Passage | None = None
        """The last step that threw no switch."""
        self._delay: float | None = None
        """How much later the error would have thrown the last one, until that is accounted for."""
        self._sides: Host | float = np.nan
        """The sign of each level that has been clear of its noise since it last passed zero."""
        self._idle = 0.0
        """The last step's length, if that was too short to change the state."""

    def _is_lumped(self, level: Node, evolution: Evolution) -> bool:
        rates = [self._rate(jet) for jet in nodes.unknown_jets([level])]
        if (
            level.axes - {TIME}
            or level.traits & (COMPLEX | NORMAL)
            or any(r.is_store for r in rates)
        ):
            return False
        return any(rate.stored.payload.symbol not in evolution.held_twins for rate in rates)

    def _rate(self, jet: Node) -> Rate:
        return self._rates.get(jet.payload.symbol, Rate(jet, 0))

    def sooner(self, lines: Lines, step: Step) -> float | None:
        """The length to try in place of a step's, if that passes a switch."""
        if not self._jets:
            return None
        if (distance := self._first(lines, step)) is None:
            if step.length > _RESPITE * self._crossing:
                self._crossed = self._returns = 0
            return None
        least = max(_ROUNDINGS * np.spacing(abs(step.stop)), 2 * self._idle)
        if step.length > 2 * max(self._crossing, least):
            self._crossing = max(
                self._share * step.length, least, self._crossing * bool(self._crossed)
            )
            return max((1 - _SHORT) * distance, self._crossing)
        self._crossed += 1
        self._returns += bool((self._starts[0][1] * self._starts[-1][1] < 0).any())
        if self._crossed > _CHATTER:
            raise _chatter(step.start)
        return None

    @property
    def is_crossing(self) -> bool:
        """Whether a switch was passed since the last step of an ordinary length."""
        return self._crossed > 0

    def dead_end(self, time: float) -> Stuck | None:
        """Why no step goes on from some time, if a switch has just gone back and forth."""
        return _chatter(time) if self._returns > 1 else None

    def carried(self, lines: Lines, step: Step, start: Start) -> Start:
        """An accepted step's end, with the saltation of its error if it follows a switch.

        An error that delays a switch keeps the old rates for so long, and they may be far greater.
        """
        end = step.end()
        if not self._jets:
            return end
        span, distances = np.array([step.start, step.stop]), step.length * _FRACTIONS[::_STRIDE]
        levels, moved = (
            self._levels(
                step.start + distances,
                self._inputs(lines, lines.stretch(span, own[None]), distances),
            )
            for own in (step.modes, step.modes + step.rule.modes @ step.carried)
        )
        changes, rates = end.values - start.values, step.stencils[0].derivatives[1:] @ step.stack
        before = self._before if self._before and self._before.lines is lines else None
        self._idle = step.length * (not changes.any())
        if before and self._delay is None:
            # Rounding may throw a switch between one step's end and the next one's start.
            known = (levels * before.levels < 0).any(axis=1) & (before.slopes != 0)
            delays = (levels - moved)[known, 0] / before.slopes[known]
            self._delay = max(delays, key=abs, default=None)
        # The rates of a step that only rounds the state may be those of either side.
        is_slight = (np.abs(changes) <= _ROUNDINGS * EPSILON * np.abs(end.values)).all()
        if is_slight or (levels * levels[:, :1] < 0).any():
            return end
        if before and self._delay:
            jump = before.rates - step.rule.backwards @ rates
            end = end._replace(errors=end.errors + self._delay * jump)
        slopes = (levels[:, -1] - levels[:, -2]) / (distances[-1] - distances[-2])
        self._before, self._delay = _Passage(lines, rates[:, -1], levels[:, :1], slopes), None
        return end

    def _first(self, lines: Lines, step: Step) -> float | None:
        """How far into a step a level first changes its sign."""
        stretch = lines.stretch(np.array([step.start, step.stop]), step.modes[None])
        distances = step.length * _FRACTIONS
        inputs, times = self._inputs(lines, stretch, distances), step.start + distances
        levels = self._levels(times, inputs)
        if not self._starts or self._starts[-1][0] < step.start:
            self._starts = [*self._starts[-1:], (step.start, levels[:, 0].copy())]
        noise = self._noise(times, inputs, levels)
        signs = np.sign(levels[np.arange(len(levels)), (levels != 0).argmax(axis=1)])[:, None]
        levels *= signs
        is_thrown = (levels < -noise * (step.length > 2 * self._crossing)).any(axis=1)
        if not is_thrown.any():
            return None
        after = int((levels[is_thrown] < 0).any(axis=0).argmax())
        left, right = levels[is_thrown & (levels[:, after] < 0)][:, after - 1 : after + 1].T
        found = np.interp((left / (left - right)).min(), [0, 1], distances[after - 1 : after + 1])
        # A step that lies mostly beyond a switch has the rates from there, and so misplaces it.
        (time, earlier), own = self._starts[0], levels[is_thrown, 0]
        ahead = (step.start - time) * own / ((earlier * signs[:, 0])[is_thrown] - own)
        closing = ahead[(ahead > 0) & np.isfinite(ahead)]
        return float(max(found, closing.min(initial=step.length / 2)) if len(closing) else found)

    def _noise(self, times: Host, inputs: Host, levels: Host) -> Host:
        """What a level must pass zero by. Unless it hovers there, that is only its rounding.

        Beyond a switch the rates may be so slow that a true crossing goes hardly any way.
        """
        known = np.hstack([self._hull, inputs[:, :1]])
        self._hull = np.column_stack([known.min(axis=1), known.max(axis=1)])
        least = _ROUNDINGS * EPSILON * np.abs(known).max(axis=1, keepdims=True)
        most = least + self._share * np.ptp(np.hstack([known, inputs]), axis=1, keepdims=True)
        # Unequal, so that they do not cancel in a difference.
        blurs = np.linspace(1, 2, len(known))[:, None] * [least, most]
        rounding, noise = (np.abs(self._levels(times, inputs + own) - levels) for own in blurs)
        sides = np.sign(levels[:, :1])
        is_clear = (np.abs(levels[:, :1]) > noise[:, :1]) | (sides == self._sides)
        self._sides = np.where(is_clear, sides, np.nan)
        return np.asarray(np.where(is_clear, rounding, noise))

    def _inputs(self, lines: Lines, stretch: Stretch, distances: Host) -> Host:
        """By jet and time."""
        times, inputs = stretch.times[0] + distances, []
        for stored, order in map(self._rate, self._jets):
            modes = stretch.numbers[[*lines.symbols[1]].index(stored.payload.symbol), 0]
            inputs.append(stretch.in_time(times, order)[1] @ modes)
        return np.array(inputs)

    def _levels(self, times: Host, inputs: Host) -> Host:
        """By level and time."""
        return stack(self._program({TIME: times}, None, list(inputs)), len(times))


def _chatter(time: float) -> Stuck:
    return Stuck(
        f"a switch in the unknowns goes back and forth without end at t = {time:.6g}, as when dry "
        "friction sticks: smooth it, with tanh for instance"
    )
