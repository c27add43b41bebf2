"""The critical points of an arrangement in many slices of boxes at once.

They are where surfaces meet in a point, and the turning points, where a surface or the curve in
which two meet is perpendicular to the slice's first axis.
"""

import itertools

import numpy as np

from rfsolve.arrays import EPSILON, Host
from rfsolve.geometry.arrangement import Arrangement, quadratic_roots

# A small closed curve, or a double root, only halves the distance at each step.
_MOST_STEPS = 50
# The starts along each axis, as fractions of the box. They are uneven, to avoid symmetry.
_STARTS = 0.09, 0.87
# Turning points are sought this many widths beyond a box, as they still slow its quadrature.
_MARGIN = 1.0


def critical_points(
    arrangement: Arrangement, subsets: Host, lower: Host, upper: Host, free: Host
) -> tuple[Host, Host, Host]:
    """The rows that have a critical point, those points, maybe repeated, and which are in the box.

    Each row has a subset of the surfaces, and some ``free`` axes; along the rest it is at
    ``lower``.
    """
    is_turning = subsets.shape[1] < free.shape[1]
    varies = np.asarray(arrangement.varies[subsets].any(axis=1))
    is_possible = varies[np.arange(len(free))[:, None], free].all(axis=1)
    is_possible &= arrangement.is_curved[subsets].any(axis=1) | (not is_turning)
    is_plain = arrangement.is_quadric[subsets[:, 0]] & (subsets.shape[1] == 1)
    found = [(np.empty(0, int), lower[:0])]
    if len(own := np.flatnonzero(is_possible & is_plain)):
        rows, points = _of_quadrics(arrangement, subsets[own, 0], lower[own], free[own])
        found.append((own[rows], points))
    if len(own := np.flatnonzero(is_possible & ~is_plain)):
        box = lower[own], upper[own], free[own]
        rows, points = _by_newton(arrangement, subsets[own], *box, _MARGIN * is_turning)
        found.append((own[rows], points))
    rows, points = map(np.concatenate, zip(*found, strict=True))
    is_within = (points >= lower[rows] - arrangement.gap) & (
        points <= upper[rows] + arrangement.gap
    )
    return rows, points, np.asarray(is_within.all(axis=1))


def openings(arrangement: Arrangement, subsets: Host, points: Host, free: Host) -> Host:
    """Which way along the first axis a surface leaves each turning point; 0 if maybe both."""
    if subsets.shape[1] > 1:
        return np.zeros(len(points))
    _, slopes, bends = _restricted(arrangement, subsets[:, 0], points, free)
    ways = -np.sign(slopes[:, 0] * (bends[:, 1, 1] + bends[:, -1, -1]))
    if free.shape[1] == 3:
        ways *= bends[:, 1, 1] * bends[:, 2, 2] > bends[:, 1, 2] ** 2
    return np.asarray(np.nan_to_num(ways))


def _restricted(
    arrangement: Arrangement, numbers: Host, points: Host, free: Host
) -> tuple[Host, Host, Host]:
    """The levels, and their first and second derivatives by the free axes."""
    values, gradients, hessians = arrangement.jets(numbers, points)
    lines = np.arange(len(points))[:, None]
    return (
        values,
        gradients[lines, free],
        hessians[lines[..., None], free[..., None], free[:, None]],
    )


def _of_quadrics(
    arrangement: Arrangement, numbers: Host, lower: Host, free: Host
) -> tuple[Host, Host]:
    """A quadric turns on the line along which its slopes by the other free axes vanish."""
    lines, points = np.arange(len(free))[:, None], lower.copy()
    points[lines, free] = origins = arrangement.origins[numbers[:, None], free]
    values, slopes, bends = _restricted(arrangement, numbers, points, free)
    with np.errstate(all="ignore"):
        foot, way = (-_solved(bends[:, 1:, 1:], own[:, 1:]) for own in (slopes, bends[:, 0]))
        roots = quadratic_roots(
            values + (slopes[:, 1:] * foot).sum(axis=1) / 2,
            slopes[:, 0] + (slopes[:, 1:] * way).sum(axis=1),
            bends[:, 0, 0] + (bends[:, 0, 1:] * way).sum(axis=1),
        )
    rows, column = np.nonzero(np.isfinite(roots))
    steps, points = roots[rows, column, None], points[rows]
    moves = np.hstack([steps, foot[rows] + steps * way[rows]])
    points[np.arange(len(rows))[:, None], free[rows]] = origins[rows] + moves
    return rows, points


def _by_newton(
    arrangement: Arrangement, subsets: Host, lower: Host, upper: Host, free: Host, margin: float
) -> tuple[Host, Host]:
    starts = np.array(list(itertools.product(_STARTS, repeat=free.shape[1])))
    is_curved = np.asarray(arrangement.is_curved[subsets].any(axis=1))
    is_tried = is_curved[:, None].repeat(len(starts), axis=1)
    is_tried[:, 0] = True
    rows, start = np.nonzero(is_tried)
    low, sizes = (np.take_along_axis(a, free, axis=1) for a in (lower, upper - lower))
    noise = 1e-13 + 16 * EPSILON * (np.abs(low) / sizes).max(axis=1)
    points, last = lower[rows], np.full(len(rows), np.inf)
    points[np.arange(len(rows))[:, None], free[rows]] = low[rows] + sizes[rows] * starts[start]
    found = [(rows[:0], lower[:0])]
    for count in range(_MOST_STEPS):
        if not len(rows):
            break
        along, widths = (np.arange(len(rows))[:, None], free[rows]), sizes[rows]
        values, jacobian = critical_system(arrangement, subsets[rows], points, free[rows])
        touches = np.zeros(len(rows), bool)
        if subsets.shape[1] == free.shape[1] == 2 and is_curved.any():
            touches = _to_contact(arrangement, subsets[rows], points, free[rows], values, jacobian)
        step = _solved(jacobian, values)
        points[along] -= step
        length = np.abs(step / widths).max(axis=1)
        beyond = np.abs((points[along] - low[rows]) / widths - 0.5).max(axis=1) - 0.5 - margin
        is_settled = length <= noise[rows]
        found.append((rows[is_root := is_settled & (beyond <= noise[rows])], points[is_root]))
        # Towards a root the steps shrink, and add up to at most twice the first.
        going = ~is_settled & ((length < last) | touches) & (beyond < 2 * length)
        rows, points = rows[going], points[going]
        last = length[going] if count else last[going]
    return np.concatenate([r for r, _ in found]), np.concatenate([p for _, p in found])


def critical_system(
    arrangement: Arrangement, subsets: Host, points: Host, free: Host
) -> tuple[Host, Host]:
    """The values that vanish at a critical point, and their Jacobian by the free axes."""
    jets = [_restricted(arrangement, numbers, points, free) for numbers in subsets.T]
    values, slopes, bends = map(list, zip(*jets, strict=True))
    if (size := subsets.shape[1]) < free.shape[1]:
        if size == 1:
            values, slopes = [*values, *slopes[0].T[1:]], [*slopes, *bends[0].swapaxes(0, 1)[1:]]
        else:
            cross, turn = _cross(slopes, bends)
            values, slopes = [*values, cross], [*slopes, turn]
    return np.stack(values, axis=1), np.stack(slopes, axis=1)


def _cross(slopes: list[Host], bends: list[Host]) -> tuple[Host, Host]:
    """The cross product of two levels' slopes by the last two axes, and its gradient."""
    (a, b), (da, db) = slopes, bends
    turn = da[:, -2] * b[:, -1:] + db[:, -1] * a[:, -2:-1]
    turn -= da[:, -1] * b[:, -2:-1] + db[:, -2] * a[:, -1:]
    return a[:, -2] * b[:, -1] - a[:, -1] * b[:, -2], turn


def _to_contact(
    arrangement: Arrangement, subsets: Host, points: Host, free: Host, values: Host, jacobian: Host
) -> Host:
    """Where two curves touch, make the second equation that they be parallel; and say where.

    Round-off of ε would otherwise part their double root by √ε.
    """
    lengths, gap = np.linalg.norm(jacobian, axis=2), arrangement.gap
    touches = np.asarray((np.abs(values) < gap * lengths).all(axis=1))
    if len(own := np.flatnonzero(touches)):
        jets = [_restricted(arrangement, n, points[own], free[own]) for n in subsets[own].T]
        cross, turn = _cross([slopes for _, slopes, _ in jets], [bends for _, _, bends in jets])
        along = turn[:, 0] * jacobian[own, 0, 1] - turn[:, 1] * jacobian[own, 0, 0]
        touches[own] = kept = cross**2 < 2 * gap * lengths[own, 1] * np.abs(along)
        values[touches, 1], jacobian[touches, 1] = cross[kept], turn[kept]
    return touches


def _solved(matrices: Host, values: Host) -> Host:
    """Cramer's rule, which gives NaN or infinity where a library would raise."""
    with np.errstate(all="ignore"):
        if values.shape[1] == 1:
            return np.asarray(values / matrices[:, 0])
        if values.shape[1] == 2:
            (a, b), (c, d) = matrices.transpose(1, 2, 0)
            f, g = values.T
            return np.asarray(
                np.column_stack([d * f - b * g, a * g - c * f]) / (a * d - b * c)[:, None]
            )
        cofactors = np.cross(np.roll(matrices, -1, axis=1), np.roll(matrices, -2, axis=1))
        determinants = (cofactors[:, 0] * matrices[:, 0]).sum(axis=1, keepdims=True)
        return np.asarray(np.einsum("nij,ni->nj", cofactors, values) / determinants)
