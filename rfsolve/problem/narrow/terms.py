"""The parts of some graphs that could be narrow, and so are worth a search."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rfsolve.geometry.branches import is_opaque, zero_surfaces
from rfsolve.geometry.extents import Extent
from rfsolve.geometry.regions import Region
from rfsolve.geometry.solids import Solid
from rfsolve.geometry.surfaces import LevelSet, Plane, Sphere
from rfsolve.geometry.sweep import MOST_SWEPT_DIMENSIONS
from rfsolve.geometry.switches import levels_of
from rfsolve.problem.rows import Relation
from rfsolve.symbolic import nodes
from rfsolve.symbolic.derivatives import differentiate, is_linear, partials
from rfsolve.symbolic.intervals import SUMS
from rfsolve.symbolic.nodes import NORMAL, TIME, UNKNOWN, ZERO, Node
from rfsolve.symbolic.rectangular import real_parts

# A polynomial of at most this degree, in the variables and their sines, has no narrow feature.
_GENTLE = 10
_PRODUCTS = frozenset({np.multiply, nodes.damped_product})
_KINKS = frozenset({np.maximum, np.minimum})
_BRANCHED = frozenset({*SUMS, *nodes.MARKS, np.absolute, np.hypot, np.logical_not})


class Term(NamedTuple):
    """A node, and the summand through which it acts."""

    node: Node
    summand: Node
    switched: Node
    """What that is a branch of."""
    operands: frozenset[Node]
    """If it only adds or multiplies other terms, those."""


def terms_of(graphs: Sequence[Node], extent: Extent, of_unknowns: bool) -> list[Term]:
    """Those of the data, or else those that have an unknown; operands first."""
    trait, axes = UNKNOWN * of_unknowns, set(extent.axes)

    def varies(node: Node) -> bool:
        return bool(node.traits & UNKNOWN if of_unknowns else node.axes)

    def is_wanted(node: Node) -> bool:
        return node.traits & UNKNOWN == trait and node.axes <= axes

    if not _sharp_nodes(graphs, varies, is_wanted):
        return []
    found, summands = dict[Node, Term](), [*_summands(real_parts(graphs), varies, is_wanted)]
    if extent.solid and any(own.traits & NORMAL for own in summands):
        sides = (nodes.substitute(summands, normal) for normal in _normals(extent.solid))
        summands = [*dict.fromkeys(itertools.chain(*sides))]
    for summand in summands:
        for branch in _branches(summand, extent):
            for node, operands in _sharp_nodes([branch], varies, is_wanted).items():
                found.setdefault(node, Term(node, branch, summand, operands))
    # A sum of fronts may be a bump.
    for node, operands in _sharp_nodes(graphs, varies, is_wanted).items():
        if (
            node.op in SUMS
            and sum(own in found for own in operands) > 1
            and _is_plain(node, extent)
        ):
            found.setdefault(node, Term(node, node, node, operands))
    return list(found.values())


def conserved(relations: Iterable[Relation], axes: Container[int]) -> list[tuple[Region, Node]]:
    """Their fluxes along some axes, as a weak form has them, and then the rest of each."""
    found = []
    for relation in relations:
        graph, new = relation.written, dict[Node, Node]()
        for node in nodes.walk([graph], nodes.Lacking(nodes.FLUX | nodes.PIECEWISE)):
            args = [new.get(arg, arg) for arg in node.args]
            if node.op not in nodes.MARKS:
                new[node] = nodes.call(node.op, *args)
            elif args[2].payload in axes:
                found.append((relation.region, args[1]))
                new[node] = nodes.ONE
            else:
                new[node] = args[0]
        found.append((relation.region, new.get(graph, graph)))
    return found


def ramp_of(node: Node) -> Node | None:
    """If it is one kink that is linear in the unknowns on each side, their part of its level."""
    if node.op not in _KINKS:
        return None
    jets = nodes.unknown_jets([level := node.args[0] - node.args[1]])
    (slopes,) = partials([level], jets)
    if not is_linear(level, slopes.values()):
        return None
    return sum((slope * jet for jet, slope in slopes.items()), ZERO)


def arguments_of(graph: Node) -> list[Node]:
    """Those of its outermost functions, whose change sets the width of what it has."""
    pending, found = [graph], dict[Node, None]()
    for node in pending:
        if node.op in nodes.COMPARISONS or node.op in _KINKS:
            found[node.args[0] - node.args[1]] = None
        elif node.op is np.divide or node.op is np.where:
            pending.append(node.args[0])
            found[node.args[1]] = None
        elif node.op in (*SUMS, *_PRODUCTS, np.logical_and, np.logical_or, np.logical_not):
            pending += (arg for arg in node.args if arg.args and arg not in pending)
        else:
            found.update(dict.fromkeys(node.args))
    return [node for node in found if node.axes] or [graph]


def _sharp_nodes(
    roots: Sequence[Node], varies: Callable[[Node], bool], is_wanted: Callable[[Node], bool]
) -> dict[Node, frozenset[Node]]:
    """Each with its operands. A multiple of one, or a part of a longer sum, is left out."""
    degrees, beneath = dict[Node, float](), dict[Node, frozenset[Node]]()
    found: dict[Node, frozenset[Node]] = {}
    for node in filter(varies, nodes.walk(roots)):
        degrees[node] = _degree(node, [degrees.get(arg, 0.0) for arg in node.args], varies)
        if degrees[node] <= _GENTLE or not is_wanted(node):
            continue
        own = [beneath[arg] for arg in node.args if arg in beneath]
        is_plain = own and np.isfinite(_degree(node, [1.0 * varies(a) for a in node.args], varies))
        is_plain = is_plain and node.op not in (np.power, np.sin, np.cos, np.absolute)
        beneath[node] = frozenset().union(*own) if is_plain else frozenset([node])
        if len(own) > 1 or not is_plain:
            found[node] = beneath[node] - {node}
            for arg in node.args if node.op in SUMS else ():
                if arg.op in SUMS:
                    found.pop(arg, None)
    return found


def _degree(node: Node, degrees: list[float], varies: Callable[[Node], bool]) -> float:
    """That of a polynomial, from its arguments'; infinite for other functions."""
    op, args = node.op, node.args
    if not args:
        # An earlier solution may be anything.
        return np.inf if op == "jet" and not node.traits & UNKNOWN else 1.0
    if op in _BRANCHED or op in (np.sin, np.cos, np.real, np.imag, np.conjugate):
        return max(degrees)
    if op in _PRODUCTS or (op is np.divide and not varies(args[1])):
        return sum(degrees)
    if op is np.power and args[1].op == "constant" and args[1].payload in range(_GENTLE + 1):
        return float(degrees[0] * args[1].payload)
    return max(degrees) if op is np.where and not varies(args[0]) else np.inf


def _summands(
    roots: Sequence[Node], varies: Callable[[Node], bool], is_wanted: Callable[[Node], bool]
) -> Iterator[Node]:
    """The greatest wanted parts, one by one so that none can hide another."""
    pending, seen = list(roots), set[Node]()
    while pending:
        if (node := pending.pop()) not in seen and varies(node):
            seen.add(node)
            if node.op in SUMS or node.op in nodes.MARKS or not is_wanted(node):
                pending += node.args
            else:
                yield node


def _normals(solid: Solid) -> Iterator[dict[Node, Node]]:
    """Formulas for the normal on either side of each face."""
    axes = range(solid.dimension)
    # On a flat face the normal makes no feature, so one stands for all.
    flat = [face for face in solid.surfaces if isinstance(face, Plane)][:1]
    for face in [*flat, *(face for face in solid.surfaces if not isinstance(face, Plane))]:
        if isinstance(face, Sphere):
            normal = [(nodes.coordinate(k) - face.center[k]) / face.radius for k in axes]
        else:
            gradient = [differentiate([face.level], axis)[0] for axis in axes]
            length = nodes.call(np.sqrt, sum((own**2 for own in gradient), ZERO))
            normal = [own / length for own in gradient]
        for sign in (1,) if face in flat else (1, -1):
            yield {nodes.normal(k, len(axes)): sign * normal[k] for k in axes}


def _branches(graph: Node, extent: Extent) -> list[Node]:
    """A graph with each branch in turn of the switches that are traced, and their levels."""
    variants, switches = dict[Node, list[Node]](), list[Node]()
    for node in nodes.walk([graph]):
        args = [variants[arg] for arg in node.args]
        if _is_traced(node, extent):
            switches.append(node)
            own = [*dict.fromkeys(args[-2] + args[-1])]
            variants[node] = [branch for branch in own if branch.op != "constant"] or own[:1]
        elif any(own != [arg] for own, arg in zip(args, node.args, strict=True)):
            turns = range(max(map(len, args)))
            variants[node] = [nodes.call(node.op, *(a[k % len(a)] for a in args)) for k in turns]
        else:
            variants[node] = [node]
    return variants[graph] + levels_of(switches)


def _is_plain(graph: Node, extent: Extent) -> bool:
    own = nodes.walk([graph])
    return not any(
        node.traits & (NORMAL | nodes.COMPLEX) or _is_traced(node, extent) for node in own
    )


def _is_traced(node: Node, extent: Extent) -> bool:
    """Whether it switches at instants, or on planes and spheres, which are traced exactly."""
    if node.op is not np.where and node.op not in _KINKS:
        return False
    test, solid = node.args[0] if node.op is np.where else node, extent.solid
    if test.traits & UNKNOWN or (solid and solid.dimension > MOST_SWEPT_DIMENSIONS):
        return False
    for level in levels_of([test]):
        if solid and level.axes - {TIME}:
            if TIME in level.axes or is_opaque(level):
                return False
            if any(isinstance(s, LevelSet) for s in zero_surfaces(level, solid.lower, solid.upper)):
                return False
    return True
