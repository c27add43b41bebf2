"""From an estimate to the next mesh and degree.

A rough cell at a corner has the mesh graded towards that corner, and one with a layer towards its
wall. Smooth cells are halved, or if they are most of the mesh, all get a higher degree.
"""

from __future__ import annotations

import itertools
import math

import numpy as np

from rfsolve.adapt.estimate import DEGREE_STEP, Estimate
from rfsolve.adapt.grading import shape_of, towards_corners, towards_walls
from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.discrete.mesh import Mesh
from rfsolve.discrete.meshing import GRADING, graded
from rfsolve.discrete.space import Space
from rfsolve.models.polynomials import MOST_DEGREES, mode_count

# The next round aims at this fraction of the tolerance.
_AIM = 0.8
# The least share of the error that a round leaves alone, and the most.
_LEAST_LEFT, _MOST_LEFT = 0.02, 0.5
# A cell with a ratio ρ below this is smooth, even at a corner.
_SMOOTH = 0.12
# One above this may hold a layer.
_ROUGH = 0.25
# Above this, cells show no rate of convergence to go by.
_UNRESOLVED = 0.45
# A level of grading is taken to divide a cell's error by this.
_GAIN = 5.0
# By the dimension, the most levels that a round adds.
_MOST_LEVELS = 0, 4, 4, 2
# An axis is cut if it has this much of the roughest one's share.
_ANISOTROPY = 0.2
# The degree may rise if this share of all cells are marked for no corner or layer.
_WIDESPREAD = 0.3
# All cells are halved if this share are to be.
_NEARLY_ALL = 0.7
# By the dimension, the most that the degree rises in a round unless cells are smooth.
_CAUTIOUS_STEPS = 0, 8, 4, 3
# By the dimension, the degree past which cut cells are cheaper halved.
_MOST_CUT_DEGREES = 0, 0, 14, 8
# Two more degrees multiply the error by this times ρ.
_FALL = 0.8
# Halving divides it by this for each degree.
_HALVING = 1.8
# A cell costs this power of its unknowns, with some added for the work that is not algebra.
_COST, _OVERHEAD = 2.5, 30.0


def first_degree(dimension: int, tol: float) -> int:
    """About the cheapest for a part with corners."""
    digits = -math.log10(tol)
    return int(np.clip(round(digits + (0, 6, 2, 0.5)[dimension]), 4, (0, 16, 12, 8)[dimension]))


def refined(space: Space, found: Estimate, tol: float) -> tuple[Mesh, int]:
    """A mesh and a degree that should come nearer a tolerance; the same ones if there are none."""
    cells, d, aim = space.cells, space.form.dimension, _AIM * tol
    order = np.argsort(found.indicators)
    left = float(np.clip(aim / 2, _LEAST_LEFT * found.error, _MOST_LEFT * found.error))
    marked = order[min(int(np.searchsorted(found.accumulated(order), left)), len(order) - 1) :]
    excess = found.indicators[marked] * len(marked) / max(left, aim / 2)
    reach = GRADING ** np.clip(np.round(np.log(excess) / np.log(_GAIN)), 1, _MOST_LEVELS[d])
    (shares, centers), ratios = shape_of(space, found.roughness, marked), found.ratios[marked]
    mesh, is_cornered = towards_corners(
        space, marked, centers, np.where(ratios < _SMOOTH, 1, reach)
    )
    is_cut = (shares >= _ANISOTROPY * shares.max(axis=1, keepdims=True)) & ~is_cornered[:, None]
    is_rough = is_cut & (ratios >= _ROUGH)[:, None]
    mesh, is_layer = towards_walls(space, mesh, marked, centers, is_rough, reach)
    is_plain, is_cut = ~is_cornered & ~is_layer.any(axis=1), is_cut & ~is_layer
    plain, degree, boxes = marked[is_plain], space.degree, cells.boxes[marked]
    if len(plain) >= _WIDESPREAD * len(cells):
        # No further than where the singular cells' error will be left.
        goal = max(aim, found.indicators[marked[~is_plain]].sum() / _GAIN ** _MOST_LEVELS[d])
        degree, halvings = _cheapest(space, found, plain, goal)
        is_cut &= bool(halvings) | ~is_plain[:, None]
        if halvings and len(plain) >= _NEARLY_ALL * len(cells):
            # The cells of an even mesh share their work.
            boxes, is_cut = cells.boxes, is_cut.any(axis=0)
    return graded(mesh.halved(boxes, is_cut)), degree


def _cheapest(space: Space, found: Estimate, plain: Host, goal: float) -> tuple[int, int]:
    """The degree, and the halvings of some cells, that bring their error down at least cost."""
    cells, d, degree = space.cells, space.form.dimension, space.degree
    ratio = np.average(found.ratios[plain], weights=found.indicators[plain] + UNDERFLOW)
    if not ratio < _UNRESOLVED:
        return degree, 1
    most = (MOST_DEGREES if cells.whole_count == len(cells) else _MOST_CUT_DEGREES)[d]
    most = most if ratio < _SMOOTH else min(most, degree + _CAUTIOUS_STEPS[d])
    # Cells that are left alone need the degree that they have.
    least = min(degree, first_degree(d, goal)) if len(plain) >= _NEARLY_ALL * len(cells) else degree
    error, options = found.accumulated(plain)[-1], []
    for new, halvings in itertools.product(range(least, max(most, degree) + 1), range(4)):
        if new > degree or halvings == 1 or (halvings and new == degree):
            fall = (_FALL * ratio + 1e-16) ** ((new - degree) / DEGREE_STEP) / _HALVING ** (
                halvings * new
            )
            size = space.form.traced * (mode_count(d, new) + 2 * d * mode_count(d - 1, new - 1))
            cost = (len(cells) + len(plain) * (2 ** (d * halvings) - 1)) * (
                size + _OVERHEAD
            ) ** _COST
            options.append((cost * max(error * fall / goal, 1.0) ** d, new, halvings))
    return min(options)[1:]
