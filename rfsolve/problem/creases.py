"""Concave kinks in an energy's density, as in ``-abs(u)``: their curvature is a delta.

No node sees it, so a saddle that crosses one passes for a minimum. Rounded, it shows.
"""

from __future__ import annotations

import copy
from collections.abc import Callable

import numpy as np

from rfsolve.arrays import Host
from rfsolve.geometry.regions import Region
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.problem.switching import Crossings
from rfsolve.symbolic import nodes
from rfsolve.symbolic.derivatives import spelt_out
from rfsolve.symbolic.nodes import UNKNOWN, Node

# The width of a rounded kink, beside the range of its switch: a curvature changes by about as much.
_ROUNDING = 0.01
_LOGIC: dict[object, Callable[..., Node]] = {
    np.logical_and: lambda p, q: p * q,
    np.logical_or: lambda p, q: p + q - p * q,
    np.logical_not: lambda p: 1 - p,
}


def creases(density: Node, region: Region) -> list[Node]:
    """The comparisons across which a density's slope falls."""
    term = Relation(region, spelt_out(density), "the energy")
    tests = [
        n for n in nodes.walk(term.factors) if n.op in nodes.COMPARISONS and n.traits & UNKNOWN
    ]
    return [test for test in tests if Crossings(term.factors, test, region, term.jets).fall()]


def rounded(energy: Problem, values_of: Callable[[Relation], Host]) -> Problem | None:
    """The energy with those creases rounded that some functions meet; None if they meet none."""
    smooth = copy.copy(energy)
    smooth.energies = []
    for density, region in energy.energies:
        steps = {}
        for test in creases(density, region):
            level = _level(test)
            values = values_of(Relation(region, level, "the energy"))
            width = _ROUNDING * (np.ptp(values) or 1.0)
            if values.min() <= width and values.max() >= -width:
                steps[test] = (1 + nodes.call(np.tanh, level / width)) / 2
        smooth.energies.append((_blended(spelt_out(density), steps) if steps else density, region))
    return None if smooth.energies == energy.energies else smooth


def _level(test: Node) -> Node:
    """What is positive where a comparison holds."""
    left, right = test.args
    return left - right if test.op in (np.greater, np.greater_equal) else right - left


def _blended(density: Node, steps: dict[Node, Node]) -> Node:
    """A density whose choices are means of their branches, as some comparisons become shares."""
    new, shares = dict[Node, Node](), dict(steps)
    for node in nodes.walk([density]):
        args = [new.get(arg, arg) for arg in node.args]
        if node.op in _LOGIC and not shares.keys().isdisjoint(node.args):
            sharp = (nodes.call(np.where, arg, 1, 0) for arg in node.args)
            shares[node] = _LOGIC[node.op](*map(shares.get, node.args, sharp))
        elif node.op is np.where and node.args[0] in shares:
            new[node] = args[2] + shares[node.args[0]] * (args[1] - args[2])
        elif args != list(node.args):
            new[node] = nodes.call(node.op, *args)
    return new.get(density, density)
