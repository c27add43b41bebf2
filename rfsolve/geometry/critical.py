"""The critical points of an arrangement in many slices of boxes at once, by Newton's method.

They are where surfaces meet in a point, and where a surface, or the curve in which two meet, is
perpendicular to the slice's first axis.
"""

import itertools

import numpy as np

from rfsolve.arrays import EPSILON, Host
from rfsolve.geometry.arrangement import Arrangement

# A small closed curve, or a double root, only halves the distance at each step.
_MOST_STEPS = 50
# The starts along each axis, as fractions of the box. They are uneven, to avoid symmetry.
_STARTS = 0.09, 0.87


def critical_points(
    arrangement: Arrangement, subsets: Host, lower: Host, upper: Host, free: Host
) -> tuple[Host, Host]:
    """The rows that have a critical point in their box, and those points, maybe repeated.

    Each row has a subset of the surfaces, and some ``free`` axes; along the rest it is at
    ``lower``.
    """
    is_curved = np.asarray(arrangement.is_curved[subsets].any(axis=1))
    varies = np.take_along_axis(np.asarray(arrangement.varies[subsets].any(axis=1)), free, axis=1)
    starts = np.array(list(itertools.product(_STARTS, repeat=free.shape[1])))
    is_tried = is_curved[:, None].repeat(len(starts), axis=1)
    is_tried[:, 0] |= subsets.shape[1] == free.shape[1]
    rows, start = np.nonzero(is_tried & varies.all(axis=1, keepdims=True))
    low, sizes = (np.take_along_axis(a, free, axis=1) for a in (lower, upper - lower))
    noise = 1e-13 + 16 * EPSILON * (np.abs(low) / sizes).max(axis=1)
    fractions, last = starts[start], np.full(len(rows), np.inf)
    found = [(rows[:0], lower[:0])]
    for count in range(_MOST_STEPS):
        if not len(rows):
            break
        points = lower[rows]
        np.put_along_axis(points, free[rows], low[rows] + sizes[rows] * fractions, axis=1)
        values, jacobian = _equations(arrangement, subsets[rows], points, free[rows])
        step = _solved(jacobian * sizes[rows, None], values)
        fractions, length = fractions - step, np.abs(step).max(axis=1)
        reach, is_settled = np.abs(fractions - 0.5).max(axis=1), length <= noise[rows]
        is_root = is_settled & (reach <= 0.5 + noise[rows])
        found.append((rows[is_root], points[is_root]))
        # Towards a root the steps shrink, and add up to at most twice the first.
        going = ~is_settled & (length < last) & (reach < 0.5 + 2 * length + noise[rows])
        rows, fractions = rows[going], fractions[going]
        last = length[going] if count else last[going]
    return np.concatenate([r for r, _ in found]), np.concatenate([p for _, p in found])


def _equations(
    arrangement: Arrangement, subsets: Host, points: Host, free: Host
) -> tuple[Host, Host]:
    """The values that vanish at a critical point, and their Jacobian by the free axes."""
    lines, size = np.arange(len(points))[:, None], subsets.shape[1]
    jets = [arrangement.jets(numbers, points) for numbers in subsets.T]
    values, slopes = [v for v, _, _ in jets], [g[lines, free] for _, g, _ in jets]
    if size < free.shape[1]:
        bends = [h[lines[..., None], free[:, :, None], free[:, None]] for _, _, h in jets]
        if size == 1:
            values, slopes = [*values, *slopes[0].T[1:]], [*slopes, *bends[0].swapaxes(0, 1)[1:]]
        else:
            (a, b), (da, db) = slopes, bends
            values.append(a[:, 1] * b[:, 2] - a[:, 2] * b[:, 1])
            turn = da[:, 1] * b[:, 2:] + db[:, 2] * a[:, 1:2]
            slopes.append(turn - da[:, 2] * b[:, 1:2] - db[:, 1] * a[:, 2:])
    return np.stack(values, axis=1), np.stack(slopes, axis=1)


def _solved(matrices: Host, values: Host) -> Host:
    """Cramer's rule, which gives NaN or infinity where a library would raise."""
    with np.errstate(all="ignore"):
        if values.shape[1] == 2:
            (a, b), (c, d) = matrices.transpose(1, 2, 0)
            f, g = values.T
            return np.asarray(
                np.column_stack([d * f - b * g, a * g - c * f]) / (a * d - b * c)[:, None]
            )
        cofactors = np.cross(np.roll(matrices, -1, axis=1), np.roll(matrices, -2, axis=1))
        determinants = (cofactors[:, 0] * matrices[:, 0]).sum(axis=1, keepdims=True)
        return np.asarray(np.einsum("nij,ni->nj", cofactors, values) / determinants)
