"""Where an expression switches from one formula to another, as surfaces and instants."""

from collections.abc import Iterable

import numpy as np

from rfsolve.arrays import Host
from rfsolve.errors import ProblemError
from rfsolve.geometry.surfaces import LevelSet, Plane, Sphere, Surface
from rfsolve.symbolic import nodes
from rfsolve.symbolic.calculus import HostFunction
from rfsolve.symbolic.derivatives import differentiate
from rfsolve.symbolic.nodes import COMPLEX, NORMAL, TIME, UNKNOWN, ZERO, Node
from rfsolve.symbolic.program import Program, by_axis

# Each abs, maximum or where can double the smooth branches of a level function.
_MOST_BRANCHES = 256
_KINKS = (np.maximum, np.minimum)
_SWITCHES = frozenset({*nodes.COMPARISONS, *_KINKS, np.absolute})


def switch_levels(roots: Iterable[Node]) -> list[Node]:
    """Functions of the coordinates whose zeros are the jumps and kinks of the roots."""
    return [n for n in levels_of(roots) if not n.traits & (UNKNOWN | NORMAL | COMPLEX)]


def levels_of(roots: Iterable[Node]) -> list[Node]:
    """The same of any kind, such as those of the unknowns."""
    levels: list[Node] = []
    for node in nodes.walk(roots):
        if node.op in nodes.COMPARISONS or node.op in _KINKS:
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


def is_opaque(level: Node) -> bool:
    """Whether a level has an operation with no derivative, so that its zeros cannot be traced."""
    return any(node.args and not _is_formula(node) for node in nodes.walk([level]))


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


def zero_surfaces(level: Node, lower: Host, upper: Host) -> list[Surface]:
    """Smooth surfaces that together contain the zero set of a piecewise smooth level."""
    return [_classify(branch, lower, upper) for branch in _branches(level) if branch.axes]


def _is_formula(node: Node) -> bool:
    """Whether an operation can be differentiated wherever it is smooth."""
    try:
        differentiate([nodes.call(node.op, *(_placeholder(arg) for arg in node.args))], 0)
    except ProblemError:
        return False
    return True


def _placeholder(arg: Node) -> Node:
    return nodes.coordinate(0) if arg.axes else arg


def _branches(level: Node) -> list[Node]:
    smooth: dict[Node, None] = {}
    pending = [level]
    while pending:
        candidate = pending.pop()
        # The outermost switch first: nested maxima then give one branch each.
        switch = next((n for n in reversed(nodes.walk([candidate])) if _options(n)), None)
        if candidate.op is np.multiply:
            # The zeros of a product cross each other, which one smooth surface cannot.
            pending += candidate.args
        elif switch is None:
            smooth[candidate] = None
        else:
            pending += (nodes.substitute([candidate], {switch: o})[0] for o in _options(switch))
        if len(smooth) + len(pending) > _MOST_BRANCHES:
            raise ProblemError(
                f"a level function may have at most {_MOST_BRANCHES} smooth pieces: "
                "build the shape from simpler ones with |, & and -"
            )
    return list(smooth)


def _options(node: Node) -> tuple[Node, ...]:
    if node.op is np.absolute and not node.args[0].traits & COMPLEX:
        return node.args[0], -node.args[0]
    return node.args[-2:] if node.op in _KINKS or node.op is np.where else ()


def _classify(level: Node, lower: Host, upper: Host) -> Surface:
    """Recognise planes and spheres, which have closed forms for everything."""
    axes, middle = range(len(lower)), (lower + upper) / 2
    gradient = [differentiate([level], axis)[0] for axis in axes]
    value, *slopes = map(float, Program([level, *gradient])(by_axis(middle, False)))
    slope = np.array(slopes)
    if all(not g.axes for g in gradient) and slope.any():
        if np.count_nonzero(slope) == 1:
            axis = int(np.flatnonzero(slope)[0])
            # From the origin, so that the plane of `x > 0.3` lies at exactly 0.3.
            (offset,) = Program([level])(by_axis(0 * middle, False))
            return Plane.across(axis, -offset / slope[axis], lower, upper)
        return Plane(middle - value * slope / (slope @ slope), slope, lower, upper)
    curvatures = {differentiate([gradient[axis]], axis)[0] for axis in axes}
    separable = all(g.axes == {axis} for axis, g in enumerate(gradient))
    if separable and len(curvatures) == 1 < len(lower):
        (curvature,) = curvatures
        if curvature.op == "constant" and curvature is not ZERO:
            shift = slope / curvature.payload
            if (square := shift @ shift - 2 * value / curvature.payload) > 0:
                return Sphere(middle - shift, float(np.sqrt(square)))
    return LevelSet(level, lower, upper)
