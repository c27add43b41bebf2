"""Finding the few directions along which a residual varies, from its gradients.

The gradients of a sum of k ridge functions span k dimensions. Functions of single coordinates add
to each component a function of that coordinate alone, which is fitted and taken away.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import Host
from rfsolve.solvers.collocation.ridges.defects import Defect

# Dense terms along more directions than this are too many to be of use.
MOST_DIRECTIONS = 6
GRADIENT_POINTS = 160
# Directions stand out, or do so beyond doubt, if they are so many times as strong as the next.
_GAP, _CLEAR_GAP = 3.0, 1000.0
# A gradient this small beside the greatest, or beside the residual, may be only rounding.
_NOISE, _ROUNDING = 1e-4, 1e-7
# An axis with this share of its square among the directions is itself one of them.
_ALIGNED = 0.98
# Directions within so few axes are served as well by products of those axes.
_FEW_AXES = 3
# The degree of the functions of single coordinates.
_SINGLE_DEGREE = 11
# Passes that part them from the ridges, until one leaves this much of what is unexplained.
_MOST_PASSES, _SETTLED = 40, 0.95


class Found(NamedTuple):
    """Space axes and oblique directions, and by what factor they stand out."""

    axes: list[int]
    oblique: Host
    gap: float


def standing_out(defect: Defect, known: Host, doubt: float) -> Found | None:
    """What a residual varies along, across directions that are ``known`` to within an angle."""
    gradients, size = defect.gradients, known.shape[1]
    finite = np.isfinite(gradients).all(axis=1)
    if finite.sum() < 3 * _SINGLE_DEGREE:
        return None
    gradients = gradients[finite] - gradients[finite].mean(axis=0)
    scale = float(np.linalg.norm(gradients))
    floor = max(
        _ROUNDING * np.linalg.norm(defect.residuals[finite]), (_NOISE + _GAP * doubt) * scale
    )
    if np.linalg.norm(gradients - gradients @ known.T @ known) <= floor:
        return None
    positions = defect.cloud.reference(defect.sample.points[finite])[:, -size:]
    singles = np.linalg.qr(np.polynomial.legendre.legvander(positions.T, _SINGLE_DEGREE))[0]
    counts = range(1, min(MOST_DIRECTIONS, size - 2) - len(known) + 1)
    gap, found = _GAP, None
    for fitted, count in itertools.product((singles[..., :0], singles), counts):
        values, rows = _spectrum(gradients, fitted, known, count)
        if values[count - 1] > max(floor, gap * values[count]):
            gap, found = values[count - 1] / values[count], rows[:count]
        if gap > _CLEAR_GAP:
            break
    if found is None:
        # No few directions will do, but it may be only a few axes that interact.
        strengths = np.linalg.norm(gradients - _fitted(singles, gradients), axis=0)
        (axes,) = np.nonzero(strengths > max(floor, _GAP * np.quantile(strengths, 0.25)))
        return Found(axes.tolist(), known[:0], _GAP)
    if len(axes := np.flatnonzero((found**2).sum(axis=0) > _NOISE)) <= _FEW_AXES:
        return Found(axes.tolist(), found[:0], gap)
    shares = (known**2).sum(axis=0)
    axes = np.flatnonzero((shares + (found**2).sum(axis=0) > _ALIGNED) & (shares < _ALIGNED))
    spanned = np.linalg.qr(np.vstack([known, np.eye(size)[axes]]).T)[0]
    oblique = np.linalg.svd(found - found @ spanned @ spanned.T, full_matrices=False)[2]
    return Found(axes.tolist(), oblique[: max(len(found) - len(axes), 0)], gap)


def _spectrum(gradients: Host, singles: Host, known: Host, count: int) -> tuple[Host, Host]:
    """The singular values and directions of what ``count`` new ridges should account for."""
    rest, last = gradients, np.inf
    for _ in range(_MOST_PASSES):
        fitted = _fitted(singles, rest)
        ridges = gradients - fitted
        ridges -= ridges @ known.T @ known
        _, values, rows = np.linalg.svd(ridges, full_matrices=False)
        if not singles.size or values[count] > _SETTLED * last:
            break
        rest, last = fitted + ridges - ridges @ rows[:count].T @ rows[:count], values[count]
    return values, rows


def _fitted(singles: Host, gradients: Host) -> Host:
    """Each component's projection on functions of its own coordinate."""
    return np.asarray(np.einsum("jnp,jp->nj", singles, np.einsum("jnp,nj->jp", singles, gradients)))
