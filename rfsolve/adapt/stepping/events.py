"""Switches that the unknown numbers throw, as in a thermostat, a diode or a contact.

No node need land where one is on, so each step's polynomial is searched for them. Steps then close
in on the first, and a very short one crosses it.
"""

from __future__ import annotations

import numpy as np

from rfsolve.adapt.stepping.lines import Lines
from rfsolve.adapt.stepping.step import Step
from rfsolve.arrays import Host
from rfsolve.budget import Stuck
from rfsolve.geometry.switches import levels_of
from rfsolve.problem.evolution import Evolution, Rate
from rfsolve.results.trajectory import Stretch
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import COMPLEX, NORMAL, TIME, Node
from rfsolve.symbolic.program import Program

# Where in a step the levels are sampled: most closely at its ends, where its nodes are blind.
_FRACTIONS = (1 - np.cos(np.linspace(0, np.pi, 1025))) / 2
# A step aims short of a switch by this share, since the one that found it was bent by it.
_SHORT = 1e-3
# The step that crosses is so many tolerances of the one that found it. A level must pass zero by as
# many of its greatest size.
_CROSSING = 1e-3
# It has at least so many roundings of the time.
_ROUNDINGS = 1e3
# A switch chatters if it is crossed so often with no step between that is so many times as long.
_CHATTER, _RESPITE = 40, 30.0


class Events:
    """Those of one pass."""

    def __init__(self, evolution: Evolution, tol: float) -> None:
        self._rates, self._share = evolution.rates, _CROSSING * tol
        levels = [
            level for level in levels_of(evolution.graphs) if self._is_lumped(level, evolution)
        ]
        self._jets = nodes.unknown_jets(levels)
        self._program, self._sizes = Program(levels, self._jets), np.zeros((len(levels), 1))
        self._crossing, self._crossed = 0.0, 0
        """The length that may cross the switch ahead, and the crossings since a longer step."""
        self._starts: list[tuple[float, Host]] = []
        """The last two times that steps began at, and the levels there."""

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
                self._crossed = 0
            return None
        least = _ROUNDINGS * np.spacing(abs(step.stop))
        if step.length > 2 * max(self._crossing, least):
            self._crossing = max(
                self._share * step.length, least, self._crossing * bool(self._crossed)
            )
            return max((1 - _SHORT) * distance, self._crossing)
        self._crossed += 1
        if self._crossed > _CHATTER:
            raise Stuck(
                f"a switch in the unknowns goes back and forth without end at t = {step.start:.6g}"
                ", as when dry friction sticks: smooth it, with tanh for instance"
            )
        return None

    def _first(self, lines: Lines, step: Step) -> float | None:
        """How far into a step a level first changes its sign."""
        stretch = lines.stretch(np.array([step.start, step.stop]), step.modes[None])
        distances = step.length * _FRACTIONS
        levels = self._levels(lines, stretch, distances)
        if not self._starts or self._starts[-1][0] < step.start:
            self._starts = [*self._starts[-1:], (step.start, levels[:, 0].copy())]
        self._sizes = np.maximum(self._sizes, np.abs(levels[:, :1]))
        noise = self._share * np.maximum(self._sizes, np.abs(levels).max(axis=1, keepdims=True))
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
        is_closing = (ahead > 0).all()
        return float(max(found, min(ahead.min(), step.length / 2)) if is_closing else found)

    def _levels(self, lines: Lines, stretch: Stretch, distances: Host) -> Host:
        """By level and time."""
        times, inputs = stretch.times[0] + distances, []
        for stored, order in map(self._rate, self._jets):
            modes = stretch.numbers[[*lines.symbols[1]].index(stored.payload.symbol), 0]
            inputs.append(stretch.in_time(times, order)[1] @ modes)
        return np.array(np.broadcast_arrays(times, *self._program({TIME: times}, None, inputs))[1:])
