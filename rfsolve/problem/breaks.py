"""The instants at which data jump or kink, even where no formula says so.

A schedule such as ``t % 24 < 1``, or a table behind ``rf.function``, is sampled finely.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from rfsolve.arrays import Host
from rfsolve.geometry.switches import switch_times
from rfsolve.symbolic import nodes
from rfsolve.symbolic.calculus import HostFunction
from rfsolve.symbolic.nodes import COMPLEX, TIME, UNKNOWN, Node
from rfsolve.symbolic.program import Program, stack

_SAMPLES = 1 << 16
_STEPPED = frozenset({*nodes.COMPARISONS, np.floor, np.ceil, np.sign, np.remainder, np.fmod})
_KINKED = frozenset({np.absolute, np.maximum, np.minimum})
# A difference of samples is a jump or a kink if it is so many times those beside it.
_OUTLIER = 20.0
# A smaller jump than this share of the range may be the rounding of a table's digits.
_LEAST_JUMP = 1e-3
# A smaller bend than this share of the values may be that of float32.
_LEAST_BEND = 1e-6
# Breaks within this share of the span are one.
_SAME = 1e-11
# A switch throws within so many roundings of its level's root.
_ULPS = 2


def breaks_of(graphs: Sequence[Node], first: float, last: float) -> Host:
    """Those strictly between two times."""
    known, times = switch_times(graphs, first, last), np.linspace(first, last, _SAMPLES)
    found, gap = [known[:0]], _SAME * (last - first)
    for node in filter(_may_hide_breaks, nodes.walk(graphs)):
        if node.op in nodes.COMPARISONS or node.op in _KINKED:
            level = node.args[0] - node.args[1] if node.args[1:] else node.args[0]
            test = node if node.op in nodes.COMPARISONS else nodes.call(np.less, level, 0)
            # A brief pulse begins at a break of its level, or lies around an extremum.
            inner = np.concatenate([known, *found, _extrema(_in_time(level), times)])
            own = np.union1d(times, np.add.outer(inner, [-gap, 0.0, gap]).clip(first, last))
            flips = np.flatnonzero(np.diff((function := _in_time(test))(own)))
            found.append(_bisected(function, own[flips], own[flips + 1]))
        else:
            found += _sampled(_in_time(node), times)
    more = np.unique(np.concatenate(found))
    more = more[np.diff(more, prepend=first) > gap]
    ends = np.concatenate([[first], known, [last]])
    places = np.searchsorted(ends, more).clip(1, len(ends) - 1)
    more = more[np.minimum(more - ends[places - 1], ends[places] - more) > gap]
    return np.union1d(_first_instants(graphs, known), more)


def _first_instants(graphs: Sequence[Node], times: Host) -> Host:
    """Those at which the switches have thrown: ``t > 1`` leaves t = 1 to the earlier step."""
    comparisons = (n for n in nodes.walk(graphs) if n.op in nodes.COMPARISONS)
    tests = [n for n in comparisons if n.axes == {TIME} and not n.traits & UNKNOWN]
    if not tests or not len(times):
        return times
    trials = times[:, None] + np.abs(np.spacing(times))[:, None] * np.arange(-_ULPS, _ULPS + 1)
    values = stack(Program(tests)({TIME: trials.ravel()}), trials.size).reshape(-1, *trials.shape)
    is_thrown = (values == values[..., -1:]).all(axis=0)
    return np.where(is_thrown[:, 0], times, trials[np.arange(len(times)), is_thrown.argmax(axis=1)])


def _in_time(graph: Node) -> Callable[[Host], Host]:
    program = Program([graph])
    return lambda times: stack(program({TIME: times}), len(times))[0]


def _extrema(function: Callable[[Host], Host], times: Host) -> Host:
    """By parabolas through the samples."""
    rises = np.diff(function(times))
    turns = np.flatnonzero(rises[1:] * rises[:-1] < 0)
    shares = rises[turns] / (rises[turns] - rises[turns + 1])
    return np.asarray(times[turns] + (shares + 0.5) * (times[1] - times[0]))


def _may_hide_breaks(node: Node) -> bool:
    if node.axes != {TIME} or any(own.traits & (UNKNOWN | COMPLEX) for own in (node, *node.args)):
        return False
    if isinstance(node.op, HostFunction):
        return not node.op.breaks
    plain = "constant", "coordinate", np.add, np.subtract, np.negative
    is_switch = node.op in _STEPPED or node.op in _KINKED
    is_traced = node.op in nodes.COMPARISONS or node.op in _KINKED
    return is_switch and not (is_traced and all(own.op in plain for own in nodes.walk(node.args)))


def _sampled(function: Callable[[Host], Host], times: Host) -> list[Host]:
    """The jumps, and the kinks."""
    values = function(times)
    # The ends may be singular, or beyond a table.
    times, values = times[np.isfinite(values)], values[np.isfinite(values)]
    if len(values) < _SAMPLES - 2:
        return []
    noise, rises = _LEAST_BEND * np.abs(values).max(), np.diff(values)
    # Beside the mean of its neighbours, so that a slope hides no jump.
    around = np.pad(rises, 1, "reflect")
    odd, bends = np.abs(rises - (around[2:] + around[:-2]) / 2), np.abs(around[2:] - around[:-2])
    jumps = np.flatnonzero(odd > _OUTLIER * bends + noise + _LEAST_JUMP * np.ptp(values))
    # A kink bends the samples at both ends of its interval, and no others.
    turns = np.diff(around)
    inner, wide = np.abs(turns[1:] + turns[:-1]), np.abs(np.pad(turns, 1))
    is_kink = inner > _OUTLIER * (wide[:-3] + wide[3:]) + noise
    kinks = np.flatnonzero(
        is_kink & (np.diff(inner, prepend=0) > 0) & (np.diff(inner, append=0) <= 0)
    )
    shares = turns[kinks + 1] / (turns[kinks] + turns[kinks + 1])
    at_kinks = times[kinks] + shares * (times[1] - times[0])
    is_inside = (shares >= 0) & (shares <= 1)
    return [_bisected(function, times[jumps], times[jumps + 1]), at_kinks[is_inside]]


def _bisected(function: Callable[[Host], Host], before: Host, after: Host) -> Host:
    """The first instants after the jump in each interval."""
    if not len(before):
        return after
    left, right = function(before), function(after)
    for _ in range(np.finfo(float).nmant):
        values = function(middles := (before + after) / 2)
        is_past = np.abs(values - right) < np.abs(values - left)
        before, left = np.where(is_past, [before, left], [middles, values])
        after, right = np.where(is_past, [middles, values], [after, right])
    return after
