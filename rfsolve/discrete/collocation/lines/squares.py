"""Least squares on weighted rows: each cell's by a damped QR, and their links up a tree."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rfsolve.arrays import Host
from rfsolve.discrete.collocation.lines.system import SemiDiscrete
from rfsolve.linalg.dense import DampedQR
from rfsolve.linalg.tree import Block, Elimination, Front, Link, Merge


class Squares:
    """The factors of some of the columns of a matrix, which is given cell by cell."""

    def __init__(
        self, lines: SemiDiscrete, matrices: Sequence[Host], dampings: Host, columns: Host
    ) -> None:
        system, self._columns = lines.system, columns
        self._system, self._context = system, system.context
        backend, budget = self._context.backend, self._context.budget
        # A tree needs a link that stays open.
        blocks, idle = [], Link(1, 0)
        for i, (matrix, rows) in enumerate(zip(matrices, system.row_spans, strict=True)):
            budget.require(matrix.size)
            own, linked = np.split(
                matrix[:, columns[lines.states.spans[i]]], [rows.stop - rows.start]
            )
            qr = DampedQR([backend.asarray(own)], own.shape[1], float(dampings[i]), backend)
            coupling = backend.asarray(np.vstack([linked, np.zeros(own.shape[1])]).T)
            block = Block(qr, [*lines.links[i], idle], coupling)
            blocks.append(budget.hold(block, 2 * matrix.size + qr.size**2))
        self._tree = Elimination(blocks, [], self._merge)

    def _merge(self, fronts: Sequence[Front]) -> Merge:
        # Forming it takes about three copies of what it keeps.
        self._context.budget.require(3 * (entries := Merge.entries(fronts)))
        return self._context.budget.hold(Merge(fronts), entries)

    def solve(self, targets: Host) -> Host:
        """The states that best meet some rows, along the last axis."""
        system, backend = self._system, self._context.backend
        columns = backend.asarray(np.ascontiguousarray(targets.reshape(-1, targets.shape[-1]).T))
        links: list[Link] = [*system.constraints, *system.faces]
        linked = {link: columns[own.rows, :] for link, own in zip(links, system.links, strict=True)}
        parts, _ = self._tree.solve([columns[span, :] for span in system.row_spans], linked)
        found = np.zeros((*targets.shape[:-1], len(self._columns)))
        solved = backend.to_host(backend.xp.concat(parts, axis=0))
        found[..., self._columns] = solved.T.reshape(*targets.shape[:-1], -1)
        return found


def product(lines: SemiDiscrete, matrices: Sequence[Host], states: Host) -> Host:
    """The rows that a matrix makes of some states, along the last axis."""
    flat = states.reshape(-1, states.shape[-1]).T
    found = np.zeros((lines.height, flat.shape[1]))
    for matrix, rows, span in zip(matrices, lines.rows_of, lines.states.spans, strict=True):
        found[rows] += matrix @ flat[span]
    return found.T.reshape(*states.shape[:-1], -1)


def row_norms(lines: SemiDiscrete, matrices: Sequence[Host]) -> Host:
    """Those of a matrix that is given cell by cell."""
    squares = np.concatenate([np.einsum("re,re->r", own, own) for own in matrices])
    return np.sqrt(np.bincount(np.concatenate(lines.rows_of), squares, lines.height))
