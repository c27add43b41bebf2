"""The implicit step over a tree of blocks that are coupled by a few rows, the links.

Each block is first solved alone by its damped QR. Moving it from there by ``R⁻¹ z`` costs
``|z|²``, and changes its links' residuals by a matrix times ``z``. A front is a subtree reduced to
that form. Merging fronts takes one QR, which settles the links that close between them and leaves
no more directions than open link rows. This is the square-root form of Gaussian conditioning: it
uses only orthogonal operations, and no matrix is larger than the links around one subtree.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rfsolve.arrays import Array
from rfsolve.backend import Backend
from rfsolve.linalg.dense import DampedQR


@dataclass(eq=False)
class Link:
    """``size`` rows that are sums over ``members`` blocks, and should be zero.

    A link with no members never closes: it only observes, as ``Front.influence`` needs.
    """

    size: int
    members: int


@dataclass
class Motion:
    """What a pass down the tree finds: ``z`` for each block, and the residuals of the links."""

    blocks: dict[Block, Array]
    links: list[tuple[list[Link], Array]]


class Front:
    """A subtree, as its ``reach``: the open links' rows by the directions that it can move in."""

    backend: Backend
    reach: Array
    open: dict[Link, int]
    """The open links, in the order of their rows, and how many members each has here."""

    def solve(self, targets: dict[Block, Array]) -> tuple[dict[Block, Array], Motion]:
        """The coefficients of each block that minimise all rows, links and damping together."""
        alone = {block: block.qr.solve(target) for block, target in targets.items()}
        settled: dict[Front, Array] = {}
        columns = self._ascend(alone, settled).shape[1]
        motion = Motion({}, [])
        self._descend(self.backend.zeros(self.reach.shape[1], columns), settled, motion)
        return {b: alone[b] + b.displacement(z) for b, z in motion.blocks.items()}, motion

    def influence(self) -> Motion:
        """How much each block's rows and each link move the observing link: the adjoint solve."""
        motion = Motion({}, [])
        self._descend(self.reach.T, {}, motion)
        return motion

    def _ascend(self, alone: dict[Block, Array], settled: dict[Front, Array]) -> Array:
        """Settle the closed links, and return the residuals of the open ones."""
        raise NotImplementedError

    def _descend(self, move: Array, settled: dict[Front, Array], motion: Motion) -> None:
        raise NotImplementedError


class Block(Front):
    """A leaf: its factorised rows, and its ``coupling`` to the links, unknowns by link rows."""

    def __init__(self, qr: DampedQR, links: Sequence[Link], coupling: Array) -> None:
        self.backend, self.qr, self.coupling = qr.backend, qr, coupling
        self.open = dict.fromkeys(links, 1)
        self.reach = self.backend.solve_upper(qr.triangle, coupling, transpose=True).T

    def displacement(self, move: Array) -> Array:
        """The change of coefficients ``R⁻¹ z``."""
        return self.backend.solve_upper(self.qr.triangle, move)

    def _ascend(self, alone: dict[Block, Array], settled: dict[Front, Array]) -> Array:
        return self.backend.matmul(self.coupling.T, alone[self])

    def _descend(self, move: Array, settled: dict[Front, Array], motion: Motion) -> None:
        motion.blocks[self] = move


class Merge(Front):
    """Fronts joined by the links that have all their members among them."""

    def __init__(self, children: Sequence[Front]) -> None:
        self.children, self.backend = tuple(children), children[0].backend
        backend, xp = self.backend, self.backend.xp
        seen: dict[Link, int] = {}
        for child in children:
            for link, count in child.open.items():
                seen[link] = seen.get(link, 0) + count
        self._closed = [link for link, count in seen.items() if count == link.members]
        self.open = {link: count for link, count in seen.items() if count != link.members}
        links = [*self._closed, *self.open]
        self._rows = [backend.asarray(_rows_in(child, links)) for child in children]
        self._settled = settled = sum(link.size for link in self._closed)

        # The closed rows' own residuals are further directions, each costing its square.
        parts = [self._gather(i, child.reach) for i, child in enumerate(children)]
        slack = backend.zeros(parts[0].shape[0], settled)
        slack[:settled, :] = backend.eye(settled)
        self._rotation, triangle = backend.qr(xp.concat([*parts, slack], axis=1).T)
        self._pivot = xp.asarray(triangle[:settled, :settled], copy=True)
        self._spill = xp.asarray(triangle[:settled, settled:].T, copy=True)
        self.reach = xp.asarray(triangle[settled:, settled:].T, copy=True)

    def _gather(self, child: int, rows: Array) -> Array:
        """A child's rows in this front's order, with zeros for the links that it lacks."""
        padded = self.backend.xp.concat([rows, self.backend.zeros(1, rows.shape[1])], axis=0)
        return self.backend.xp.take(padded, self._rows[child], axis=0)

    def _ascend(self, alone: dict[Block, Array], settled: dict[Front, Array]) -> Array:
        parts = (self._gather(i, c._ascend(alone, settled)) for i, c in enumerate(self.children))
        residuals: Array = sum(parts)
        if not self._settled:
            return residuals
        closed, still_open = residuals[: self._settled, :], residuals[self._settled :, :]
        settled[self] = -self.backend.solve_upper(self._pivot, closed, transpose=True)
        return still_open + self.backend.matmul(self._spill, settled[self])

    def _descend(self, move: Array, settled: dict[Front, Array], motion: Motion) -> None:
        own = settled[self] if self in settled else self.backend.zeros(self._settled, move.shape[1])
        moves, start = self._rotation.expand(self.backend.xp.concat([own, move], axis=0)), 0
        for child in self.children:
            stop = start + child.reach.shape[1]
            child._descend(moves[start:stop, :], settled, motion)
            start = stop
        if self._closed:
            motion.links.append((self._closed, -moves[start:, :]))


def _rows_in(front: Front, links: list[Link]) -> Array:
    """Where the rows of the links are in a front; one past its last for those that it lacks."""
    ends = np.cumsum([link.size for link in front.open])
    starts = {link: end - link.size for link, end in zip(front.open, ends.tolist(), strict=True)}
    sizes = np.array([link.size for link in links])
    first = np.array([starts.get(link, ends[-1]) for link in links])
    rows = np.arange(sizes.sum()) + np.repeat(first - (np.cumsum(sizes) - sizes), sizes)
    return np.minimum(rows, ends[-1])
