"""Binary trees that divide a domain among cells."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from rfsolve.arrays import Host
from rfsolve.geometry.surfaces import Surface

Leaf = TypeVar("Leaf")
Other = TypeVar("Other")


class Wall(NamedTuple):
    """A position along one column of the points."""

    column: int
    position: float


Divider: TypeAlias = Wall | Surface


def is_above(divider: Divider, points: Host) -> Host:
    """Which points are on the upper side. A surface reads the last columns, which are space."""
    if isinstance(divider, Wall):
        return np.asarray(points[:, divider.column] >= divider.position)
    return divider.values(points[:, -len(divider.lower) :]) >= 0


@dataclass(frozen=True, eq=False)
class Window:
    """A box, less what is on the wrong side of some surfaces; True marks the upper side."""

    lower: Host
    upper: Host
    sides: tuple[tuple[Surface, bool], ...] = ()
    zone: int = 0
    """Tells apart the parts of a domain that interfaces divide it into."""

    def on_sides(self, points: Host) -> Host:
        """Which points are on the right side of every surface."""
        found = np.ones(len(points), bool)
        for surface, above in self.sides:
            found &= is_above(surface, points) == above
        return found

    def holds(self, points: Host) -> Host:
        """Which points are in the window or on its walls."""
        in_box = ((points >= self.lower) & (points <= self.upper)).all(axis=1)
        return np.asarray(in_box & self.on_sides(points) if self.sides else in_box)

    def between(self, column: int, start: float, stop: float) -> Window:
        """The window with other ends along one column."""
        lower, upper = self.lower.copy(), self.upper.copy()
        lower[column], upper[column] = start, stop
        return Window(lower, upper, self.sides, self.zone)

    def halves(self, divider: Divider) -> tuple[Window, Window]:
        """The parts below and above a divider."""
        if isinstance(divider, Wall):
            column, at = divider
            start, stop = self.lower[column], self.upper[column]
            return self.between(column, start, at), self.between(column, at, stop)
        below, above = ((*self.sides, (divider, side)) for side in (False, True))
        return replace(self, sides=below), replace(self, sides=above)

    def space(self, has_time: bool) -> Window:
        """The window without its time column."""
        return Window(self.lower[1:], self.upper[1:], self.sides) if has_time else self


@dataclass(frozen=True, eq=False)
class Split(Generic[Leaf]):
    """Two trees on either side of a divider."""

    divider: Divider
    below: Tree[Leaf]
    above: Tree[Leaf]


Tree: TypeAlias = Leaf | Split[Leaf]


def in_prefix_order(tree: Tree[Leaf]) -> Iterator[Tree[Leaf]]:
    """Each split, then what is below it, then what is above."""
    pending = [tree]
    while pending:
        yield (node := pending.pop())
        if isinstance(node, Split):
            pending += node.above, node.below


def leaves(tree: Tree[Leaf]) -> Iterator[Leaf]:
    """The leaves, from below to above."""
    return (node for node in in_prefix_order(tree) if not isinstance(node, Split))


def map_leaves(tree: Tree[Leaf], change: Callable[[Leaf], Tree[Other]]) -> Tree[Other]:
    """The tree with each leaf replaced, in order, by a leaf or a subtree."""
    if isinstance(tree, Split):
        below, above = (map_leaves(cast(Leaf, half), change) for half in (tree.below, tree.above))
        return Split(tree.divider, below, above)
    return change(tree)


def locate(tree: Tree[Leaf], points: Host) -> Iterator[tuple[Leaf, Host]]:
    """Each leaf that holds any of the points, with their indices."""
    pending = [(tree, np.arange(len(points)))]
    while pending:
        node, index = pending.pop()
        if not len(index):
            continue
        if isinstance(node, Split):
            above = is_above(node.divider, points[index])
            pending += (node.above, index[above]), (node.below, index[~above])
        else:
            yield node, index


def chain(trees: Sequence[Tree[Leaf]], starts: Sequence[float], column: int) -> Tree[Leaf]:
    """A balanced tree of trees that follow each other along a column."""
    if len(trees) == 1:
        return trees[0]
    half = len(trees) // 2
    below, above = (chain(trees[s], starts[s], column) for s in (slice(half), slice(half, None)))
    return Split(Wall(column, starts[half]), below, above)
