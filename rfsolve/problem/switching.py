"""Telling a ``where`` that jumps from one whose branches meet, by trying values."""

from __future__ import annotations

import numpy as np

from rfsolve.arrays import Host
from rfsolve.errors import ProblemError
from rfsolve.geometry.regions import Region
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import UNKNOWN, Node
from rfsolve.symbolic.program import Program, by_axis, stack

CONTINUOUS = 1e-6
"""Values on the two sides of a switch that differ by less than this fraction do not jump."""
# Random segments along which a switch is sought, and halvings of each.
_SEGMENTS, _HALVINGS = 400, 100
# The unknowns' units are arbitrary, so their trial values span so many decades each side of one.
_DECADES = 10


def tests_in(graph: Node) -> list[Node]:
    """The conditions of every ``where``."""
    return list(dict.fromkeys(n.args[0] for n in nodes.walk([graph]) if n.op is np.where))


def find_jump(quantity: Node, test: Node, region: Region) -> Host | None:
    """A point where a quantity jumps as a test changes, for some values of the unknowns."""
    rng, extent = np.random.default_rng(0), region.extent
    jets, width = nodes.unknown_jets([test, quantity]), len(extent.axes)
    program, sample = Program([test, quantity], jets), region.draw(_SEGMENTS, rng)
    shape = (2, len(jets), _SEGMENTS)
    trials = rng.choice([-1, 1], shape) * 10 ** rng.uniform(-_DECADES, _DECADES, shape)
    # A state is a point and the jets. Each segment changes only what the test depends on.
    low = np.vstack([sample.points.T, trials[0]])
    high, tested = low.copy(), nodes.unknown_jets([test])
    for jet in tested:
        high[width + jets.index(jet)] = trials[1, jets.index(jet)]
    if not tested:
        high[:width] = np.roll(low[:width], 1, axis=1)

    def at(states: Host) -> Host:
        coordinates = by_axis(states[:width].T, extent.has_time)
        return stack(program(coordinates, sample.normals, list(states[width:])), _SEGMENTS)

    with np.errstate(all="ignore"):
        (side, first), (_, last) = at(low), at(high)
        for _ in range(_HALVINGS):
            same = at(middle := (low + high) / 2)[0] == side
            low, high = np.where(same, middle, low), np.where(same, high, middle)
        gaps = np.abs(at(low)[1] - at(high)[1])
        jumps = gaps > CONTINUOUS * np.maximum(np.abs(first), np.abs(last))
    points = low[:width].T[jumps & extent.contains(low[:width].T)]
    return points[0] if len(points) else None


def require_no_moving_jump(graph: Node, region: Region, label: str) -> None:
    """Raise if the unknowns move a jump in what is minimised: no derivative shows that it moves."""
    for test in tests_in(graph):
        if test.traits & UNKNOWN and find_jump(graph, test, region) is not None:
            raise ProblemError(
                f"{label} jumps at a place that depends on an unknown, which a search for a "
                "minimum cannot follow: smooth the jump, with np.tanh for instance"
            )
