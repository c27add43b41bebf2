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


class Crossings:
    """Random segments that are halved down to where a test changes, and some quantities there."""

    def __init__(
        self, quantities: list[Node], test: Node, region: Region, jets: list[Node]
    ) -> None:
        rng, extent, width = np.random.default_rng(0), region.extent, len(region.extent.axes)
        program, sample = Program([test, *quantities], jets), region.draw(_SEGMENTS, rng)
        shape = (2, len(jets), _SEGMENTS)
        trials = rng.choice([-1, 1], shape) * 10 ** rng.uniform(-_DECADES, _DECADES, shape)
        # A band such as |2u - 546| < 1 is too narrow for those, and lies at a ratio of constants.
        given = [1.0, *(n.payload.real or 1.0 for n in nodes.walk([test]) if n.op == "constant")]
        ratios = np.divide(*rng.choice(given, shape))
        trials[0, :, ::2] = (np.sign(trials[0]) * ratios)[:, ::2]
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
            first, last, self._moves = at(low), at(high), (high - low)[width:]
            for _ in range(_HALVINGS):
                same = at(middle := (low + high) / 2)[0] == first[0]
                low, high = np.where(same, middle, low), np.where(same, high, middle)
            gaps, sizes = (at(high) - at(low))[1:], np.maximum(np.abs(first), np.abs(last))[1:]
            is_jump = (np.abs(gaps) > CONTINUOUS * sizes) & extent.contains(low[:width].T)
        self._jumps = np.where(is_jump, gaps, 0.0)
        self.places = low[:width].T[is_jump.any(axis=0)]
        """Points at which a quantity jumps."""

    def fall(self) -> bool:
        """If the quantities are the slopes by the jets, whether that along a segment drops."""
        return bool(((self._jumps * self._moves).sum(axis=0) < 0).any())


def find_jump(quantity: Node, test: Node, region: Region) -> Host | None:
    """A point where a quantity jumps as a test changes, for some values of the unknowns."""
    parts = [n for n in nodes.walk([test]) if n.op in nodes.COMPARISONS and n.traits & UNKNOWN]
    for part in dict.fromkeys([test, *parts]):
        places = Crossings([quantity], part, region, nodes.unknown_jets([test, quantity])).places
        if len(places):
            return np.asarray(places[0])
    return None


def require_no_moving_jump(graph: Node, region: Region, label: str) -> None:
    """Raise if the unknowns move a jump in what is minimised: no derivative shows that it moves."""
    for test in tests_in(graph):
        if test.traits & UNKNOWN and find_jump(graph, test, region) is not None:
            raise ProblemError(
                f"{label} jumps at a place that depends on an unknown, which a search for a "
                "minimum cannot follow: smooth the jump, with np.tanh for instance"
            )
