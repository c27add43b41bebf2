"""Independent references from NGSolve's hp finite elements, for ``benchmarks.descriptions``."""

import ngsolve as ng
import numpy as np
from benchmarks.descriptions import Cavity, Channel, Linear, Modes

from . import flows, linear

# The order, and the layers of geometric refinement, in two dimensions and in three.
LADDERS = {
    2: [(4, 4), (6, 8), (8, 12), (10, 15), (12, 18)],
    3: [(3, 1), (4, 2), (5, 3), (6, 4), (7, 5), (8, 6)],
}
METHODS = {Linear: linear.steady, Modes: linear.modes, Channel: flows.channel, Cavity: flows.cavity}


def resolutions(description, points, most_unknowns):
    """Yield the fields at some points, ever more finely, and at least twice."""
    ng.SetNumThreads(1)
    for rung, (order, layers) in enumerate(LADDERS[description.body.dimension]):
        space, solve = METHODS[type(description)](description, order, layers)
        if rung > 1 and space.ndof > most_unknowns:
            return
        located = space.mesh(*points.T)
        yield {name: _values(field, located) for name, field in solve().items()}


def _values(field, located):
    """NaN outside the mesh."""
    values, inside = np.full((len(located), field.dim), np.nan), located["nr"] >= 0
    values[inside] = field(located[inside])
    return values.squeeze()
