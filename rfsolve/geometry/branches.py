"""The zero set of any level function, as surfaces with a continuous level each.

A level may have kinks, jumps and poles, and no value in places. Each of its formulas is a branch,
which goes on beyond where it holds. A seam is where the level may change sign without a zero.
Cells are told apart by their sides of surfaces, so those sides must decide the level's sign.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import EPSILON, UNDERFLOW, Host
from rfsolve.errors import ProblemError
from rfsolve.geometry.bounds import bounds_in
from rfsolve.geometry.surfaces import LevelSet, Plane, Sphere, Surface
from rfsolve.symbolic import nodes
from rfsolve.symbolic.derivatives import differentiate
from rfsolve.symbolic.intervals import DOMAINS
from rfsolve.symbolic.nodes import COMPLEX, ONE, ZERO, Node, call
from rfsolve.symbolic.program import Program, by_axis

KINKS = np.maximum, np.minimum
# Each abs, maximum or where can double the smooth branches of a level function.
_MOST_BRANCHES = 256
# A function must have values this fraction of a box beyond it, as lines are scanned that far.
_MARGIN = 1e-2
# Steps across a possible jump, as fractions of the box. A slope's rise shrinks with them.
_LONG_STEP, _SHORT_STEP = 1e-5, 1e-9


class Zeros(NamedTuple):
    """Surfaces that together hold the edge of where a level is negative."""

    branches: list[Surface]
    """And what parts the places that are on the same sides of those, yet differ in sign."""
    seams: list[Surface]


def zero_surfaces(level: Node, lower: Host, upper: Host) -> list[Surface]:
    """The branches and the seams of a level in a box."""
    branches, seams = zeros_of(level, lower, upper)
    return branches + seams


def zeros_of(level: Node, lower: Host, upper: Host) -> Zeros:
    """The same, apart."""
    return _Splitter(lower, upper).zeros(level)


def is_opaque(level: Node) -> bool:
    """Whether a level has an operation with no derivative, so that its zeros cannot be traced."""
    return any(node.args and not _is_formula(node) for node in nodes.walk([level]))


def _is_formula(node: Node) -> bool:
    """Whether an operation can be differentiated wherever it is smooth."""
    try:
        differentiate([nodes.call(node.op, *(_placeholder(arg) for arg in node.args))], 0)
    except ProblemError:
        return False
    return True


def _placeholder(arg: Node) -> Node:
    return nodes.coordinate(0) if arg.axes else arg


class _Splitter:
    def __init__(self, lower: Host, upper: Host) -> None:
        self._lower, self._upper = lower, upper
        self._seams: dict[Node, None] = {}
        self._partings: dict[Node, None] = {}

    def zeros(self, level: Node) -> Zeros:
        """What ``zeros_of`` returns."""
        order, box = nodes.walk([level]), (self._lower, self._upper)
        if halves := self._halves(level):
            return halves
        tests = (n.args[0] - n.args[1] for n in order if n.op in nodes.COMPARISONS)
        self._seams = {test: None for test in tests if not is_opaque(test)}
        smooth = (self._continuous(branch) for branch in self._branches(level))
        branches = [_classify(own, *box) for own in dict.fromkeys(smooth) if own.axes]
        seams = [s for node in order for s in getattr(node.op, "surfaces", ())]
        return Zeros(branches + self._surfaces(self._partings), seams + self._surfaces(self._seams))

    def _halves(self, level: Node) -> Zeros | None:
        """Those on either side of a modulus's wall, if the level also ends at a root's edge.

        The branches of an aerofoil's two sides would else go on along each other at its nose.
        """
        order = nodes.walk([level])
        if not any(_is_fractional(n) and self._range(n.args[0])[0] < 0 for n in order):
            return None
        for node in (n for n in order if n.op is np.absolute and not n.args[0].traits & COMPLEX):
            wall = _classify(inner := node.args[0], self._lower, self._upper)
            if not isinstance(wall, Plane) or (axis := wall.axis) is None:
                continue
            if self._lower[axis] < wall.point[axis] < self._upper[axis]:
                found, is_cut = Zeros([wall], []), np.arange(len(self._lower)) == axis
                below = self._lower, np.where(is_cut, wall.point, self._upper)
                above = np.where(is_cut, wall.point, self._lower), self._upper
                for box in below, above:
                    own = inner if sum(bounds_in(inner, *box)) > 0 else -inner
                    branches, seams = zeros_of(nodes.substitute([level], {node: own})[0], *box)
                    found = Zeros(found.branches + branches, found.seams + seams)
                return found
        return None

    def _surfaces(self, levels: Iterable[Node]) -> list[Surface]:
        real = (level for level in levels if level.axes and not np.prod(self._range(level)) > 0)
        return [s for level in real for s in zero_surfaces(level, self._lower, self._upper)]

    def _range(self, graph: Node, *spare: tuple[float, float]) -> tuple[float, float]:
        """Its bounds in the box, given those of any further axis."""
        margin = _MARGIN * (self._upper - self._lower)
        lower, upper = np.vstack([np.c_[self._lower - margin, self._upper + margin], *spare]).T
        return bounds_in(graph, lower, upper)

    def _branches(self, level: Node) -> list[Node]:
        smooth: dict[Node, None] = {}
        pending = [level]
        while pending:
            candidate = pending.pop()
            if factors := _factors(candidate):
                # The zeros of a product cross each other, which one smooth surface cannot.
                pending += factors
            elif switch := _outermost_switch(candidate):
                pending += (nodes.substitute([candidate], {switch: o})[0] for o in _options(switch))
                self._part_at(switch, candidate)
            else:
                smooth[candidate] = None
            if len(smooth) + len(pending) > _MOST_BRANCHES:
                raise ProblemError(
                    f"a level function may have at most {_MOST_BRANCHES} smooth pieces: "
                    "build the shape from simpler ones with |, & and -"
                )
        return list(smooth)

    def _part_at(self, switch: Node, level: Node) -> None:
        """A level that is monotone in a kink is the greater or the lesser of its two branches."""
        if switch.op is np.absolute or switch.op in KINKS:
            first, second = _options(switch)
            ends = [*self._range(first), *self._range(second)]
            low, high = self._range(self._slope(level, switch), (min(ends), max(ends)))
            if not (low >= 0 or high <= 0):
                self._partings[first if switch.op is np.absolute else first - second] = None

    def _slope(self, level: Node, node: Node) -> Node:
        """A level's derivative by a node, which the axis after the last stands for."""
        spare = len(self._lower)
        return differentiate(nodes.substitute([level], {node: nodes.coordinate(spare)}), spare)[0]

    def _affine(self, level: Node, node: Node) -> tuple[Node, Node] | None:
        """The a and b, both free of a node, with which a level is ``a node + b``."""
        if (slope := self._slope(level, node)) is ZERO or len(self._lower) in slope.axes:
            return None
        return slope, nodes.substitute([level], {node: ZERO})[0]

    def _continuous(self, level: Node) -> Node:
        """A level with a branch's zeros, and a value everywhere. Its seams are noted."""
        for node in reversed(nodes.walk([level])):
            if node.axes and (simpler := self._solved(level, node)):
                return self._continuous(simpler)
        new: dict[Node, Node] = {}
        for node in (node for node in nodes.walk([level]) if node.args):
            args = [new.get(arg, arg) for arg in node.args]
            new[node] = self._continued(node, args) or call(node.op, *args)
        return new.get(level, level)

    def _solved(self, level: Node, node: Node) -> Node | None:
        """The equation ``a node + b = 0`` without the node, if that is a root, ratio or angle."""
        if node.op is np.arctan2:
            return self._without_angle(level, node)
        if ratio := _as_ratio(node):
            low, high = self._range(ratio[1])
            if (
                low < 0 < high
                and self._jumps(level, ratio[1])
                and (ab := self._affine(level, node))
            ):
                return ab[0] * ratio[0] + ab[1] * ratio[1]
        if not (root := _as_root(node)) or not (ab := self._affine(level, node)):
            return None
        (radicand, order), (a, b) = root, ab
        low, high = self._range(a)
        # Where a vanishes, the zeros that a power adds would cross the level's own.
        if low <= 0 <= high:
            return None
        raised = (-b) ** order - a**order * radicand
        if self._range(radicand)[0] < 0:
            self._seams[radicand] = None
        elif not is_quadric(raised):
            return None
        if order % 2 == 0:
            self._partings[b] = None
        return raised

    def _without_angle(self, level: Node, angle: Node) -> Node | None:
        y, x = angle.args
        if not (y.axes and self._jumps(level, y)) or not (ab := self._affine(level, angle)):
            return None
        solved = -ab[1] / ab[0]
        self._partings.update(dict.fromkeys(solved - turn for turn in (-np.pi, 0.0, np.pi)))
        return y * call(np.cos, solved) - x * call(np.sin, solved)

    def _jumps(self, level: Node, across: Node) -> bool:
        """Whether a level jumps at the zeros of another, which are then a seam.

        The cosine of an angle does not, nor does sin(x) / x.
        """
        surface, size = LevelSet(across, self._lower, self._upper), self._upper - self._lower
        if not len(points := surface.samples):
            return False
        steps = np.array([_LONG_STEP, -_LONG_STEP, _SHORT_STEP, -_SHORT_STEP])[:, None, None]
        sides = (points + steps * size * surface.normals(points)).reshape(-1, len(size))
        with np.errstate(all="ignore"):
            values = Program([level])(by_axis(sides, False))[0].reshape(len(steps), -1)
            long, short = np.abs(values[::2] - values[1::2])
            noise = np.sqrt(EPSILON) * np.fmax.reduce(np.abs(values[0]))
            if jumps := bool((short > long / 2 + noise).any()):
                self._seams[across] = None
        return jumps

    def _continued(self, node: Node, args: list[Node]) -> Node | None:
        """A function of new arguments, if it must be given values where it has none."""
        argument = args[0]
        if _is_fractional(node):
            if argument.op is np.absolute:
                self._seams[argument.args[0]] = None
            elif self._range(argument)[0] < 0:
                # Odd, so that the surface goes through the seam and does not turn back at it.
                self._seams[argument] = None
                sign = call(np.where, call(np.less, argument, 0), -1, 1)
                return sign * call(node.op, call(np.absolute, argument), *args[1:])
        elif node.op.__name__ in DOMAINS:
            (start, stop), (low, high) = DOMAINS[node.op.__name__], self._range(argument)
            for end, is_passed, clip, way in (
                (start, low < start, np.maximum, 1),
                (stop, high > stop, np.minimum, -1),
            ):
                if is_passed:
                    self._seams[args[0] - end] = None
                    argument = call(clip, argument, end + way * (EPSILON * abs(end) + UNDERFLOW))
            return call(node.op, argument)
        return None


def _factors(level: Node) -> tuple[Node, ...]:
    exponent = _exponent(level) or 0.0
    if exponent > 0 and not exponent % 1:
        return level.args[:1]
    return level.args if level.op is np.multiply else ()


def _outermost_switch(level: Node) -> Node | None:
    """Nested maxima then give one branch each."""
    order = nodes.walk([level])
    # A fractional power of a modulus has no smooth branches, and stays whole.
    whole = {n.args[0] for n in order if _is_fractional(n) and n.args[0].op is np.absolute}
    return next((n for n in reversed(order) if _options(n) and n not in whole), None)


def _options(node: Node) -> tuple[Node, ...]:
    if node.op is np.absolute and not node.args[0].traits & COMPLEX:
        return node.args[0], -node.args[0]
    if node.op in nodes.COMPARISONS or hasattr(node.op, "surfaces"):
        return ZERO, ONE
    return node.args[-2:] if node.op in KINKS or node.op is np.where else ()


def _exponent(node: Node) -> float | None:
    """That of a real square root, or of a real and constant power."""
    if node.traits & COMPLEX:
        return None
    if node.op is np.power and node.args[1].op == "constant":
        return float(node.args[1].payload)
    return 0.5 if node.op is np.sqrt else None


def _is_fractional(node: Node) -> bool:
    """Whether it is a real power that a negative number may not have."""
    varies = node.op is np.power and node.args[1].axes and not node.traits & COMPLEX
    return bool(varies or (_exponent(node) or 0.0) % 1)


def _as_root(node: Node) -> tuple[Node, int] | None:
    """What a node is a root of, and of which order."""
    if node.op is np.hypot:
        return node.args[0] ** 2 + node.args[1] ** 2, 2
    exponent = 1 / 3 if node.op is np.cbrt else _exponent(node)
    if not exponent or not 0 < exponent < 1 or (1 / exponent) % 1:
        return None
    return node.args[0], round(1 / exponent)


def _as_ratio(node: Node) -> tuple[Node, Node] | None:
    """A node's numerator and its denominator, if that varies."""
    if node.op is np.divide and node.args[1].axes and not node.traits & COMPLEX:
        return node.args[0], node.args[1]
    if node.op is np.tan:
        return call(np.sin, *node.args), call(np.cos, *node.args)
    exponent = _exponent(node) or 0.0
    return (ONE, node.args[0] ** -exponent) if exponent < 0 else None


def is_quadric(level: Node) -> bool:
    """Whether it is a polynomial of at most the second degree."""
    slopes = [differentiate([level], axis)[0] for axis in level.axes]
    return not any(bend.axes for axis in level.axes for bend in differentiate(slopes, axis))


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
