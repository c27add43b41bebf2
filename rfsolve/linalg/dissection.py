"""An order of elimination for unknowns that live between pairs of cells."""

from __future__ import annotations

import heapq
from dataclasses import dataclass

from rfsolve.arrays import Host

# A front with fewer pivots than this costs more Python than arithmetic, and joins its parent.
_LEAST_PIVOTS = 48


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

    The group of cells with the least boundary joins the neighbour with which it shares the greatest
    part of their boundaries. That is nested dissection on an even mesh, and peels a graded one from
    its corner.
    """
    links: list[dict[int, tuple[int, list[int]]]] = [{} for _ in range(count)]
    boundaries = [0] * count
    for face, ((a, b), size) in enumerate(zip(pairs.tolist(), sizes.tolist(), strict=True)):
        _link(links, a, b, size, [face])
        boundaries[a] += size
        boundaries[b] += size
    groups = {cell: Front([cell], [], [], []) for cell in range(count)}
    waiting = sorted((boundary, cell) for cell, boundary in enumerate(boundaries))
    while waiting:
        boundary, a = heapq.heappop(waiting)
        if boundary != boundaries[a] or not (own := links[a]):
            continue
        b = min(((boundary + boundaries[c]) / (size or 1), c) for c, (size, _) in own.items())[1]
        pivots, faces = own.pop(b)
        del links[b][a]
        for other, link in own.items():
            del links[other][a]
            _link(links, b, other, *link)
        own.clear()
        boundaries[b] += boundary - 2 * pivots
        heapq.heappush(waiting, (boundaries[b], b))
        groups[b] = _merged([groups.pop(a), groups[b]], Front([], [], faces, [a], pivots))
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


def _merged(parts: list[Front], front: Front) -> Front:
    for part in parts:
        if part.pivots >= _LEAST_PIVOTS:
            front.children.append(part)
        else:
            front.cells += part.cells
            front.children += part.children
            front.closed += part.closed
            front.faces, front.pivots = part.faces + front.faces, part.pivots + front.pivots
    return front
