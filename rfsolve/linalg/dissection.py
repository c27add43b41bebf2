"""An order of elimination for unknowns that live between pairs of cells."""

from __future__ import annotations

import heapq
from dataclasses import dataclass

from rfsolve.arrays import Host

# Adding an entry of a front to its parent takes as long as so many floating-point operations.
_ENTRY_COST = 100
# The Python of a front takes as long as so many.
_FRONT_COST = 5e6


@dataclass(eq=False)
class Front:
    """Some cells and earlier fronts, and the faces between them, which it eliminates.

    A group of cells cannot fix its own level of pressure, so one cell of each keeps its means open.
    Those of the ``closed`` cells are eliminated here, after the faces.
    """

    cells: list[int]
    children: list[Front]
    faces: list[int]
    closed: list[int]
    pivots: int = 0


def dissect(pairs: Host, sizes: Host, count: int) -> list[Front]:
    """Fronts in postorder, for faces of some sizes between pairs of so many cells.

    The two groups of cells whose boundaries are least, and most shared, join first. That is nested
    dissection on an even mesh, and peels a graded one from its corner.
    """
    links: list[dict[int, tuple[int, list[int]]]] = [{} for _ in range(count)]
    boundaries = [0] * count
    for face, ((a, b), size) in enumerate(zip(pairs.tolist(), sizes.tolist(), strict=True)):
        _link(links, a, b, size, [face])
        boundaries[a] += size
        boundaries[b] += size

    def score(a: int, b: int) -> float:
        return (boundaries[a] + boundaries[b]) ** 2 / (links[a][b][0] or 1)

    groups = {cell: Front([cell], [], [], []) for cell in range(count)}
    waiting = sorted((score(a, b), a, b) for a in range(count) for b in links[a] if a < b)
    while waiting:
        noted, a, b = heapq.heappop(waiting)
        if b not in (own := links[a]) or noted != score(a, b):
            continue
        pivots, faces = own.pop(b)
        del links[b][a]
        for other, link in own.items():
            del links[other][a]
            _link(links, b, other, *link)
        own.clear()
        parts = [(groups.pop(c), boundaries[c]) for c in (a, b)]
        groups[b] = _merged(parts, Front([], [], faces, [a], pivots))
        boundaries[b] += boundaries[a] - 2 * pivots
        for other in links[b]:
            heapq.heappush(waiting, (score(other, b), other, b))
    for cell, root in groups.items():
        root.closed.append(cell)
    order, pending = [], list(groups.values())
    while pending:
        order.append(pending.pop())
        pending += order[-1].children
    return order[::-1]


def _link(
    links: list[dict[int, tuple[int, list[int]]]], a: int, b: int, size: int, faces: list[int]
) -> None:
    if old := links[a].get(b):
        size, faces = old[0] + size, old[1] + faces
    links[a][b] = links[b][a] = size, faces


def _merged(parts: list[tuple[Front, int]], front: Front) -> Front:
    """A front of two parts with their boundaries, which takes them in where that costs less."""
    size = sum(boundary for _, boundary in parts) - front.pivots
    for part, boundary in parts:
        wasted = part.pivots * ((size + part.pivots) ** 2 - (boundary + part.pivots) ** 2)
        if wasted > _ENTRY_COST * boundary**2 + _FRONT_COST:
            front.children.append(part)
        else:
            front.cells += part.cells
            front.children += part.children
            front.closed += part.closed
            front.faces, front.pivots = part.faces + front.faces, part.pivots + front.pivots
            size += part.pivots
    return front
