"""The degrees that cells may have."""

from typing import Any, NamedTuple

import numpy as np

from rfsolve.arrays import Host

# Half of a cell needs about this fraction of the degree of the whole.
HALF_DEGREE = 0.65


class Limits(NamedTuple):
    """Bounds on a cell's degree along each axis, and on its number of features."""

    least: int
    first: int
    most: int
    features: int
    most_alone: int
    """For a lone cell, which may also have twice the features."""
    is_costly: bool
    """Whether one step in degree along one axis is worth saving: the cost goes as its cube."""

    def check_step(self, degrees: Host) -> Host:
        """By how much the check raises some degrees."""
        return np.where((degrees > 8) & (not self.is_costly), 4, 2)

    def even(self, degrees: Host) -> tuple[int, ...]:
        """Round up to the degrees that features come in."""
        return tuple((2 * np.ceil(np.maximum(degrees, self.least) / 2)).astype(int).tolist())


# By the number of axes. The most is where cutting a cell becomes cheaper than its next degree.
_LIMITS = {
    1: Limits(4, 16, 28, 100, 36, False),
    2: Limits(4, 12, 22, 500, 32, False),
    3: Limits(4, 8, 24, 3000, 28, True),
    4: Limits(4, 6, 12, 3000, 14, True),
}
# A GPU takes about as long for a small cell as for one of thousands of features, so it gets fewer,
# larger ones. These are chosen for accuracy alone: they have not been timed on one.
_ACCELERATED: dict[int, dict[str, Any]] = {
    2: {"first": 16, "most": 36, "features": 1200, "most_alone": 48},
    3: {"most": 28, "features": 6000, "most_alone": 32},
}


def degree_limits(axes: int, activation: str, tol: float, is_accelerated: bool) -> Limits:
    """The limits for a problem."""
    limits = _LIMITS[min(axes, len(_LIMITS))]
    if is_accelerated:
        limits = limits._replace(**_ACCELERATED.get(axes, {}))
    if activation == "sin" or axes > 2:
        return limits
    # Few random ridges fit even a straight line only to a few digits, however small the cell.
    least = min(2 * int(np.ceil(1 - 0.7 * np.log10(tol))), limits.most)
    return limits._replace(
        least=least, first=max(limits.first, least), most=max(limits.most, least + 6)
    )
