"""Limits where a formula divides by zero, as a hoop strain does on an axis."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from rfsolve.arrays import Host
from rfsolve.geometry.extents import Extent
from rfsolve.problem.narrow.views import lattice

# A point is approached from so many sides, of which those within the domain must agree.
_SIDES = 8
# The distances, as shares of the domain, and the powers of them that are fitted there.
_NEAR, _POWERS = 1e-3 * np.linspace(0.2, 1, 10), np.arange(-2, 4)
# Those at which a limit such as that of x log x has been reached.
_NEAREST = np.array([1e-11, 1e-13])
# A pole is a solution's own error, if it is within so many times that; and the least such error.
_EXPLAINED, _LEAST = 100.0, 1e-9


def limits_at(evaluate: Callable[[Host], Host], extent: Extent, points: Host, error: float) -> Host:
    """By point and entry, NaN where there is none. ``evaluate`` is NaN outside the domain."""
    sides, allowed = extent.box.upper - extent.box.lower, _EXPLAINED * max(error, _LEAST)
    ways = 2 * lattice(_SIDES, len(sides)) - 1
    ways *= sides / np.abs(ways).max(axis=1, keepdims=True)
    distances = np.append(_NEAR, _NEAREST)
    nearby = points[:, None, None] + ways[:, None] * distances[:, None]
    values = evaluate(nearby.reshape(-1, len(sides))).reshape(*nearby.shape[:3], -1).swapaxes(2, 3)
    near, nearest = np.split(values, [len(_NEAR)], axis=3)
    afar = evaluate(extent.box.lower + sides * lattice(_SIDES**2, len(sides)))
    is_known = np.isfinite(afar)
    sizes = np.where(is_known, np.abs(afar), 0.0).sum(axis=0) / is_known.sum(axis=0)

    # The field's error at the point leaves a slight pole, which is no part of the limit.
    table = (_NEAR / _NEAR[-1]) ** _POWERS[:, None]
    series = near @ np.linalg.pinv(table)
    poles = (np.abs(series) * _NEAR[-1] ** -_POWERS)[..., _POWERS < 0].sum(axis=3)
    misfits = np.abs(series @ table - near).max(axis=3)
    is_regular = (poles <= min(allowed, _NEAR[-1] ** 0.5) * sizes) & (misfits <= _LEAST * sizes)
    is_settled = np.abs(nearest[..., 0] - nearest[..., 1]) <= _LEAST * sizes
    found = np.where(
        is_regular, series[..., _POWERS == 0][..., 0], np.where(is_settled, nearest[..., 1], np.nan)
    )

    is_inside = np.isfinite(near).all(axis=3)
    counts = is_inside.sum(axis=1, keepdims=True)
    means = np.where(is_inside, found, 0.0).sum(axis=1, keepdims=True) / counts
    gaps = np.where(is_inside, np.abs(found - means), 0.0).max(axis=1)
    return np.where(gaps <= min(allowed, _NEAR[-1] ** 0.5) * sizes, means[:, 0], np.nan)
