"""Functions that vanish on a domain's boundary, to build a Dirichlet condition into a field.

A shape is the set where some signed *factors* are all positive, and its cutoff is their product.
Holes, unions and re-entrant corners join factors with Rvachev's functions, which are smooth but
at corners.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rfsolve.arrays import Host, finite_number
from rfsolve.errors import ProblemError, named
from rfsolve.geometry import solids
from rfsolve.geometry.domains import Domain
from rfsolve.geometry.extents import Extent
from rfsolve.geometry.placement import Quadrature, Sample
from rfsolve.geometry.regions import Patch
from rfsolve.geometry.solids import Solid
from rfsolve.symbolic import nodes
from rfsolve.symbolic.expression import Expr
from rfsolve.symbolic.frame import NOWHERE
from rfsolve.symbolic.nodes import ONE, Node, Symbol, call
from rfsolve.symbolic.program import Program, by_axis, stack
from rfsolve.symbolic.rules import PARTIALS

# Nodes for scaling a function and checking its sign; an odd number has each panel's centre.
_PILOT = Quadrature(7)


@dataclass(frozen=True)
class Marker:
    """The identity, as the operation by which a cutoff is recognised in a graph."""

    has_plateau: bool
    __name__ = "cutoff"

    def __call__(self, values: Any) -> Any:
        return values


def flat(power: Any, y: Any) -> Any:
    """``exp(-1/y) / y**power``, continued by zero, which makes it smooth and not piecewise."""
    positive = np.where(y > 0, y, 1.0)
    return np.where(y > 0, np.exp(-1 / positive - power * np.log(positive)), 0.0)


PARTIALS["cutoff"] = (lambda f, x: 1.0,)
PARTIALS["flat"] = (None, lambda f, k, y: call(flat, k + 2, y) - k * call(flat, k + 1, y))


def cutoff(domain: Domain, plateau: float | None = None) -> Expr:
    """A smooth function that is zero on ``domain.boundary``, positive inside and at most about 1.

    ``u = rf.cutoff(domain) * rf.Field("v", domain)`` then meets ``u == 0`` there exactly. With
    ``plateau``, between 0 and 1, it rises smoothly to exactly 1, and stays there wherever the
    plain cutoff exceeds that value, as in the paper's Section 4.3.

    Derivatives are NaN exactly on a re-entrant corner, and on a face that parts of a union share.
    """
    if not isinstance(domain, Domain) or domain.extent.solid is None:
        raise ProblemError(f"a cutoff needs a domain with a boundary in space, not {named(domain)}")
    solid = domain.extent.solid
    product = _scaled(math.prod(_factors(solid), start=ONE), solid)
    _require_no_seam(product, domain, solid)
    if plateau is not None:
        level = finite_number(plateau, "plateau")
        if not 0 < level < 1:
            raise ProblemError(f"plateau must lie between 0 and 1, not {level:g}")
        product = 1 - call(flat, 0, 1 - product / level) / call(flat, 0, 1)
    return Expr(call(Marker(plateau is not None), product), domain.extent.frame)


def cutoff_over(roots: Sequence[Node], symbol: Symbol) -> Node | None:
    """The cutoff that a symbol is multiplied by in some graphs, if there is one."""
    own = {jet for jet in nodes.unknown_jets(roots) if jet.payload.symbol == symbol}
    for node in nodes.walk(roots):
        if node.op is np.multiply and own.intersection(node.args):
            for factor in node.args:
                if isinstance(factor.op, Marker):
                    return factor
    return None


def _factors(solid: Solid) -> list[Node]:
    if isinstance(solid, solids.Difference):
        # A hole's function grows with distance, so bound it: there may be many.
        holes = [-_signed(hole) for hole in solid.parts[1:]]
        return _factors(solid.parts[0]) + [hole / call(np.hypot, hole, 1) for hole in holes]
    if isinstance(solid, solids.Intersection):
        return list(dict.fromkeys(factor for part in solid.parts for factor in _factors(part)))
    if isinstance(solid, solids.Union):
        return [functools.reduce(_either, map(_signed, solid.parts + _bridges(solid.parts)))]
    if isinstance(solid, solids.BallSolid):
        return [-solid.faces()[0].level / solid.radius**2]
    if isinstance(solid, solids.PolygonSolid):
        return _polygon(solid.vertices)
    half, walls = (solid.upper - solid.lower) / 2, []
    for axis in range(solid.dimension):
        x = nodes.coordinate(axis)
        walls += [(x - solid.lower[axis]) / half[axis], (solid.upper[axis] - x) / half[axis]]
    if not isinstance(solid, solids.ImplicitSolid):
        return walls
    edge = _nodes(solid, "boundary").points
    touched = [wall for wall in walls if (_evaluate(wall, edge) * half.min() <= solid.gap).any()]
    return [_scaled(-solid.level, solid), *touched]


def _signed(solid: Solid) -> Node:
    """One function that is positive inside and negative outside."""
    factors = _factors(solid)
    if isinstance(solid, solids.ImplicitSolid):
        factors += _factors(solids.BoxSolid(solid.lower, solid.upper))
    return functools.reduce(_both, dict.fromkeys(factors))


def _both(a: Node, b: Node) -> Node:
    return a + b - call(np.hypot, a, b)


def _either(a: Node, b: Node) -> Node:
    return a + b + call(np.hypot, a, b)


def _bridges(parts: list[Solid]) -> list[Solid]:
    """Boxes within the union that cover the faces where two of its boxes touch."""
    found: list[Solid] = []
    for a, b in itertools.combinations([p for p in parts if type(p) is solids.BoxSolid], 2):
        lower, upper = np.maximum(a.lower, b.lower), np.minimum(a.upper, b.upper)
        thin = upper - lower <= a.gap + b.gap
        if thin.sum() == 1 and (lower - upper).max() <= a.gap + b.gap:
            lower[thin] = np.minimum(a.lower, b.lower)[thin]
            upper[thin] = np.maximum(a.upper, b.upper)[thin]
            found.append(solids.BoxSolid(lower, upper))
    return found


def _polygon(vertices: Host) -> list[Node]:
    """Factors that use each edge's half-plane once, by splitting chains at their convex hulls."""
    z = vertices[:, 0] + 1j * vertices[:, 1]
    z = z if ((z - z[0]).conj() * (np.roll(z, -1) - z[0])).imag.sum() > 0 else z[::-1]
    z = z[np.abs(np.angle((np.roll(z, -1) - z) / (z - np.roll(z, 1)))) > 1e-12]
    z = np.roll(z, -int(z.argmin()))
    along, size = (np.roll(z, -1) - z) / np.abs(np.roll(z, -1) - z), np.abs(z - z.mean()).max()
    x, y = nodes.coordinate(0), nodes.coordinate(1)

    def chain(first: int, last: int) -> list[Node]:
        if first == last:
            point, unit = z[first], along[first] / size
            return [unit.real * (y - point.imag) - unit.imag * (x - point.real)]
        outward = along[first] - along[last]
        outward = outward if abs(outward) > 1e-12 else 1j * along[first]
        split = first + 1 + int((z[first + 1 : last + 1] * outward.conj()).real.argmax())
        before, after = chain(first, split - 1), chain(split, last)
        if (along[split] / along[split - 1]).imag > 0:
            return before + after
        return [_either(functools.reduce(_both, before), functools.reduce(_both, after))]

    far = int(z.argmax())
    return chain(0, far - 1) + chain(far, len(z) - 1)


def _scaled(function: Node, solid: Solid) -> Node:
    """Divide by the largest value found inside."""
    points = np.vstack([_nodes(solid, "interior").points, (solid.lower + solid.upper) / 2])
    return function / float(_evaluate(function, points[solid.inside(points)]).max())


def _require_no_seam(function: Node, domain: Domain, solid: Solid) -> None:
    """Raise if parts that only touch leave a zero where they meet."""
    for part in solid.primitives() if isinstance(solid, solids.Combination) else ():
        points, _, normals = _nodes(part, "boundary")
        assert normals is not None
        step = 4 * solid.slack * normals
        within = points[solid.inside(points + step) & solid.inside(points - step)]
        if (_evaluate(function, within) <= solid.gap / np.ptp([solid.lower, solid.upper])).any():
            raise ProblemError(
                f"no cutoff is known for {domain}, whose parts touch along a face: let them "
                "overlap, or give the outline as one rf.Polygon"
            )


def _nodes(solid: Solid, kind: Any) -> Sample:
    extent = Extent(solid, None, NOWHERE)
    return Patch(extent, kind).nodes(_PILOT, extent.box)


def _evaluate(function: Node, points: Host) -> Host:
    return np.asarray(stack(Program([function])(by_axis(points, False)), len(points))[0])
