"""The implicit step for blocks that are coupled by a few rows, the links, solved up a tree.

Each block is first solved alone by its damped QR. Moving it from there by ``R⁻¹ z`` costs
``|z|²``, and changes its links' residuals by a matrix times ``z``. A front is a set of blocks
reduced to that form. Merging fronts takes one QR, which settles the links that close between them
and leaves no more directions than open link rows. This is the square-root form of Gaussian
conditioning: it is orthogonal throughout, and no matrix is larger than the links around one front.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rfsolve.arrays import Array, Host
from rfsolve.backend import Backend
from rfsolve.linalg.dense import DampedQR


@dataclass(eq=False)
class Link:
    """``size`` rows that are sums over ``members`` blocks; their targets are zero by default.

    A link with no members never closes: it only observes, for ``Elimination.influence``.
    """

    size: int
    members: int


class Front:
    """Some blocks, as their ``reach``: the open links' rows by the directions of movement."""

    backend: Backend
    reach: Array
    open: dict[Link, int]
    """The open links, in the order of their rows, and how many members each has here."""


class Block(Front):
    """A leaf: its factorised rows, and its ``coupling`` to the links, unknowns by link rows."""

    def __init__(self, qr: DampedQR, links: Sequence[Link], coupling: Array) -> None:
        self.backend, self.qr, self.coupling = qr.backend, qr, coupling
        self.open = dict.fromkeys(links, 1)
        self.reach = qr.reach(coupling)


class Merge(Front):
    """Fronts joined by the links that have all their members among them."""

    def __init__(self, children: Sequence[Front]) -> None:
        self.children, self.backend = tuple(children), children[0].backend
        backend, xp = self.backend, self.backend.xp
        self.closed, self.open = _close(children)
        sizes = [link.size for link in (*self.closed, *self.open)]
        starts = dict(
            zip((*self.closed, *self.open), itertools.accumulate([0, *sizes]), strict=False)
        )
        self._rows = [backend.asarray(_rows_of(child, starts)) for child in children]
        self.rank, self._height = sum(sizes[: len(self.closed)]), sum(sizes)

        # The closed rows' own residuals are further directions, each costing its square.
        rank, start = self.rank, 0
        joined = backend.zeros(self._height, sum(c.reach.shape[1] for c in children) + rank)
        for child, rows in zip(children, self._rows, strict=True):
            backend.place(
                joined[:, start : (start := start + child.reach.shape[1])], rows, child.reach
            )
        joined[:rank, start:] = backend.eye(rank)
        self.rotation, triangle = backend.qr(joined.T)
        self._pivot = xp.asarray(triangle[:rank, :rank], copy=True)
        self._spill = xp.asarray(triangle[:rank, rank:].T, copy=True)
        self.reach = xp.tril(triangle[rank:, rank:].T)

    @staticmethod
    def entries(children: Sequence[Front]) -> int:
        """How many numbers the merge of some fronts would hold."""
        closed, still_open = (sum(link.size for link in links) for links in _close(children))
        directions = sum(child.reach.shape[1] for child in children) + closed
        return int((closed + still_open) * (directions + min(directions, closed + still_open)))

    def settle(
        self, residuals: Iterable[Array], targets: Mapping[Link, Array]
    ) -> tuple[Array, Array]:
        """From the children's residuals, the move that settles the closed links, and the rest."""
        total: Array = 0.0
        for rows, part in zip(self._rows, residuals, strict=True):
            placed = self.backend.zeros(self._height, part.shape[1])
            self.backend.place(placed, rows, part)
            total = total + placed
        start = 0
        for link in self.closed if targets else ():
            if link in targets:
                total[start : start + link.size, :] -= targets[link]
            start += link.size
        move, still_open = total[: self.rank, :], total[self.rank :, :]
        if self.rank:
            move = -self.backend.solve_upper(self._pivot, move, transpose=True)
        return move, still_open + self.backend.matmul(self._spill, move)


def _close(fronts: Sequence[Front]) -> tuple[list[Link], dict[Link, int]]:
    seen = dict(fronts[0].open)
    for front in fronts[1:]:
        for link, count in front.open.items():
            seen[link] = seen.get(link, 0) + count
    closed = [link for link, count in seen.items() if count == link.members]
    return closed, {link: count for link, count in seen.items() if count != link.members}


def _rows_of(front: Front, starts: Mapping[Link, int]) -> Host:
    """Where a front's rows go, given where each link starts."""
    sizes = np.array([link.size for link in front.open])
    shifts = np.array([starts[link] for link in front.open]) - (sizes.cumsum() - sizes)
    return np.asarray(np.arange(sizes.sum()) + shifts.repeat(sizes))


Motion = dict[Block | Link, Array]
"""What a pass down the tree finds: ``z`` for each block, and minus the residual of each link."""


def intact(merges: Iterable[Merge], blocks: Iterable[Block]) -> list[Merge]:
    """Those of some merges, children first, that are made of some blocks alone."""
    present: set[Front] = set(blocks)
    found = []
    for merge in merges:
        if present.issuperset(merge.children):
            present.add(merge)
            found.append(merge)
    return found


class Elimination:
    """The tree of merges over some blocks.

    Those of the ``earlier`` merges whose blocks are all still there are kept. The rest is built
    greedily, smallest front first, which suits graded meshes as well as even ones. ``merge``
    makes each one, which lets the caller count time and memory.
    """

    def __init__(
        self,
        blocks: Sequence[Block],
        earlier: Sequence[Merge],
        merge: Callable[[Sequence[Front]], Merge] = Merge,
    ) -> None:
        self._blocks, self._backend, self._merge = blocks, blocks[0].backend, merge
        self._tops: dict[Front, None] = dict.fromkeys(blocks)
        self.merges: list[Merge] = []
        for old in intact(earlier, blocks):
            self._adopt(old)
        self._merge_neighbours()
        if len(self._tops) > 1 or not self.merges:
            self._adopt(merge(list(self._tops)))

    def _adopt(self, merge: Merge) -> None:
        for child in merge.children:
            del self._tops[child]
        self._tops[merge] = None
        self.merges.append(merge)

    def _merge_neighbours(self) -> None:
        holders: dict[Link, Front] = {}
        neighbours: dict[Front, dict[Front, int]] = {front: {} for front in self._tops}
        for front in self._tops:
            for link in front.open:
                if link.members == 2 and (other := holders.setdefault(link, front)) is not front:
                    shared = neighbours[front].get(other, 0) + link.size
                    neighbours[front][other] = neighbours[other][front] = shared
        queue: list[tuple[float, int, Front, Front]] = []
        ticket = itertools.count()

        def offer(front: Front) -> None:
            for other, shared in neighbours[front].items():
                # Small results first, and of those the pairs that share most of a front.
                sizes = front.reach.shape[0], other.reach.shape[0]
                cost = (sum(sizes) - 2 * shared) * min(sizes) / shared
                heapq.heappush(queue, (cost, next(ticket), front, other))

        for front in self._tops:
            offer(front)
        while queue:
            *_, a, b = heapq.heappop(queue)
            if a in self._tops and b in self._tops:
                self._adopt(merge := self._merge([a, b]))
                around = neighbours.setdefault(merge, {})
                for child in (a, b):
                    for other, shared in neighbours.pop(child).items():
                        if other in self._tops:
                            del neighbours[other][child]
                            around[other] = neighbours[other][merge] = around.get(other, 0) + shared
                offer(merge)

    def solve(
        self, targets: Sequence[Array], link_targets: Mapping[Link, Array]
    ) -> tuple[list[Array], Motion]:
        """The coefficients of each block that minimise all rows, links and damping together."""
        alone = {b: b.qr.solve(target) for b, target in zip(self._blocks, targets, strict=True)}
        residuals: dict[Front, Array] = {
            block: self._backend.matmul(block.coupling.T, c) for block, c in alone.items()
        }
        settled = {}
        for merge in self.merges:
            below = map(residuals.pop, merge.children)
            settled[merge], residuals[merge] = merge.settle(below, link_targets)
        at_rest = self._backend.zeros(self.merges[-1].reach.shape[1], targets[0].shape[1])
        motion = self._descend(at_rest, settled)
        return [c + block.qr.displacement(motion[block]) for block, c in alone.items()], motion

    def influence(self) -> Motion:
        """How much each block's rows and each link move the observing link: the adjoint solve."""
        return self._descend(self.merges[-1].reach.T, {})

    def _descend(self, move: Array, settled: dict[Merge, Array]) -> Motion:
        found: dict[Front | Link, Array] = {self.merges[-1]: move}
        for merge in reversed(self.merges):
            own = settled[merge] if settled else self._backend.zeros(merge.rank, move.shape[1])
            moves = merge.rotation.expand(self._backend.xp.concat([own, found.pop(merge)], axis=0))
            start = 0
            parts: list[Front | Link] = [*merge.children, *merge.closed]
            for part in parts:
                size = part.size if isinstance(part, Link) else part.reach.shape[1]
                found[part], start = moves[start : start + size, :], start + size
        return {part: rows for part, rows in found.items() if isinstance(part, Block | Link)}
