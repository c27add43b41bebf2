"""Where an expression switches from one formula to another, as surfaces and instants."""

from collections.abc import Iterable

import numpy as np

from rfsolve.arrays import Host
from rfsolve.geometry.branches import KINKS, is_opaque, zero_surfaces
from rfsolve.geometry.surfaces import Surface
from rfsolve.symbolic import nodes
from rfsolve.symbolic.calculus import HostFunction
from rfsolve.symbolic.nodes import COMPLEX, NORMAL, TIME, UNKNOWN, Node

_SWITCHES = frozenset({*nodes.COMPARISONS, *KINKS, np.absolute})


def switch_levels(roots: Iterable[Node]) -> list[Node]:
    """Functions of the coordinates whose zeros are the jumps and kinks of the roots."""
    return [n for n in levels_of(roots) if not n.traits & (UNKNOWN | NORMAL | COMPLEX)]


def levels_of(roots: Iterable[Node]) -> list[Node]:
    """The same of any kind, such as those of the unknowns."""
    levels: list[Node] = []
    for node in nodes.walk(roots):
        if node.op in nodes.COMPARISONS or node.op in KINKS:
            levels.append(node.args[0] - node.args[1])
        elif node.op is np.absolute or (node.op is np.sign and node.traits & UNKNOWN):
            levels.append(node.args[0])
        elif isinstance(node.op, HostFunction):
            levels.extend(node.args[0] - kink for kink in node.op.breaks)
    return list(dict.fromkeys(levels))


def moves(roots: Iterable[Node]) -> bool:
    """Whether they jump or kink on a surface that moves, which no cell's wall can follow."""
    return any(level.axes > {TIME} for level in switch_levels(roots))


def has_switch(graph: Node) -> bool:
    """Whether a graph may jump or kink anywhere."""
    operations = {node.op for node in nodes.walk([graph])}
    return any(
        op in _SWITCHES or isinstance(op, HostFunction) or hasattr(op, "surfaces")
        for op in operations
    )


def switch_surfaces(roots: Iterable[Node], lower: Host, upper: Host) -> list[Surface]:
    """The fixed surfaces in a box across which the roots jump or kink."""
    roots = list(roots)
    surfaces = [s for node in nodes.walk(roots) for s in getattr(node.op, "surfaces", ())]
    for level in switch_levels(roots):
        if level.axes and TIME not in level.axes and not is_opaque(level):
            surfaces += zero_surfaces(level, lower, upper)
    return surfaces


def switch_times(roots: Iterable[Node], start: float, stop: float) -> Host:
    """The instants strictly between two times at which the roots jump or kink."""
    found: list[float] = []
    for level in switch_levels(roots):
        if level.axes == {TIME}:
            (line,) = nodes.substitute([level], {nodes.coordinate(TIME): nodes.coordinate(0)})
            for surface in switch_surfaces([nodes.call(np.less, line, 0)], *np.c_[[start, stop]]):
                found.extend(surface.crossings(np.zeros((1, 1)), 0, start, stop)[0])
    times = np.unique(found)
    return np.asarray(times[(times > start) & (times < stop)])
