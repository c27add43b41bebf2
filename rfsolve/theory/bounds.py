"""Whether data are bounded on a domain, by closing in on the places where they might not be."""

from collections.abc import Sequence

import numpy as np

from rfsolve.arrays import Host
from rfsolve.geometry.domains import Domain
from rfsolve.problem.rows import describe_point
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import Node
from rfsolve.symbolic.program import Program, by_axis, stack

# Operations that are bounded wherever their arguments are.
_TAME = frozenset(
    {
        *("constant", "coordinate", "normal", np.add, np.subtract, np.multiply, np.negative),
        *(np.sin, np.cos, np.tanh, np.arctan, np.exp, np.sqrt, np.hypot, np.absolute),
        *(np.maximum, np.minimum, np.where, np.logical_and, np.logical_or, np.logical_not),
        *(nodes.damped_product, *nodes.COMPARISONS, *nodes.MARKS),
    }
)
# Random points at first, and then in each of the boxes around the greatest value so far.
_FIRST_POINTS, _POINTS = 2000, 48
_RADII = 2.0 ** -np.arange(2, 42)
# A logarithm grows by half from the box at this radius to the last, and anything bounded by nil.
_MIDWAY, _GROWTH = 2.0**-27, 1.2
# Growth below this share of the values elsewhere is the rounding of a zero.
_NIL = 1e-6


def unbounded(graphs: Sequence[Node], domain: Domain) -> str | None:
    """A place near which one of some real graphs with no unknown grows without bound."""
    suspects = [n for n in nodes.walk(graphs) if n.axes and not _is_tame(n)]
    for suspect in dict.fromkeys(1 / n.args[1] if n.op is np.divide else n for n in suspects):
        points = _climbed(Program([suspect]), domain)
        midway, last = _moduli(Program(graphs), points, domain).T
        typical = _moduli(Program(graphs), domain.sample(_POINTS), domain).max(axis=1)
        if (np.isinf(last) | (last > _GROWTH * np.maximum(midway, _NIL * typical))).any():
            return describe_point(domain.extent, points[-1])
    return None


def _is_tame(node: Node) -> bool:
    if node.op is np.power:
        return bool(node.args[1].op == "constant" and node.args[1].payload.real >= 0)
    return node.op in _TAME or (node.op is np.divide and not node.args[1].axes)


def _climbed(program: Program, domain: Domain) -> Host:
    """The points with the greatest modulus, midway and at the end of a search in halving boxes."""
    extent, rng = domain.extent, np.random.default_rng(0)
    lower, upper, points = extent.box.lower, extent.box.upper, domain.sample(_FIRST_POINTS)
    found = {}
    for radius in _RADII:
        best = found[radius] = points[_moduli(program, points, domain)[0].argmax()]
        near = best + radius * (upper - lower) * rng.uniform(-1, 1, (_POINTS, len(best)))
        # The domain is open, and its formulas may mean nothing just outside.
        inside = ((lower < near) & (near < upper)).all(axis=1)
        if extent.solid:
            inside &= extent.solid.distance(near[:, extent.has_time :]) < 0
        points = np.vstack([best, near[inside]])
    return np.array([found[_MIDWAY], best])


def _moduli(program: Program, points: Host, domain: Domain) -> Host:
    # Normals are bounded, so any will do.
    normals = np.full(points.shape, points.shape[1] ** -0.5)
    values = stack(program(by_axis(points, domain.extent.has_time), normals), len(points))
    return np.asarray(np.nan_to_num(np.abs(values), nan=0.0, posinf=np.inf))
