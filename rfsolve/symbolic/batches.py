"""Evaluating a wide graph at few points: all like operations of one depth in one call."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from rfsolve.arrays import Host
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import COMPLEX, UNKNOWN, Node
from rfsolve.symbolic.program import Program, StagedProgram

# Gathering a batch's arguments costs about as much as so many single operations.
_LEAST_MEAN_BATCH = 6


def for_few_points(outputs: Sequence[Node], jets: Sequence[Node]) -> StagedProgram | Batches:
    """The quicker program for some real outputs, where calls cost more than their arithmetic."""
    alike: dict[tuple[Any, ...], list[Node]] = defaultdict(list)
    for node in nodes.walk(outputs, nodes.Lacking(UNKNOWN)):
        if node.args:
            alike[node.depth, node.op, *[a.traits & COMPLEX for a in node.args]].append(node)
    batches = sorted(alike.values(), key=lambda batch: batch[0].depth)
    if sum(map(len, batches)) + len(outputs) > _LEAST_MEAN_BATCH * (len(batches) + len(jets)):
        return Batches(outputs, jets, batches)
    return StagedProgram(outputs, jets)


class Batches:
    """As a ``StagedProgram``, with all values in one table: the inputs, constants, then batches."""

    def __init__(
        self, outputs: Sequence[Node], jets: Sequence[Node], batches: Sequence[Sequence[Node]]
    ) -> None:
        computed = [node for batch in batches for node in batch]
        used = [*outputs, *(arg for node in computed for arg in node.args)]
        known = dict.fromkeys(node for node in used if not node.traits & UNKNOWN)
        constants = [node for node in known if node.op == "constant"]
        self.data = Program([node for node in known if node.op != "constant"])
        every = [*self.data.outputs, *jets, *constants, *computed]
        row = {node: i for i, node in enumerate(every)}
        self._constants = np.array([node.payload for node in constants])
        self._rows, self._results = len(every), np.array([row[node] for node in outputs])
        self._dtype = complex if any(node.traits & COMPLEX for node in every) else float
        self._steps = [
            (batch[0], np.array([[row[arg] for arg in node.args] for node in batch]).T)
            for batch in batches
        ]

    def __call__(self, data: Sequence[Any], jets: Sequence[Any] | Host) -> Host:
        """The outputs along the first axis, from what ``self.data`` returned and the jets."""
        inputs = [*data, *jets]
        table = np.empty((self._rows, *np.broadcast_shapes(*{*map(np.shape, inputs)})), self._dtype)
        for row, values in enumerate(inputs):
            table[row] = values
        end = len(inputs) + len(self._constants)
        table[len(inputs) : end].T[...] = self._constants
        with np.errstate(all="ignore"):
            for first, rows in self._steps:
                pairs = zip(first.args, rows, strict=True)
                args = [table[own] if a.traits & COMPLEX else table[own].real for a, own in pairs]
                table[end : (end := end + rows.shape[1])] = first.op(*args)
        return np.asarray(table[self._results].real)
