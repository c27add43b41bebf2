"""Noticing that rounds of refinement have stopped helping."""

import numpy as np

from rfsolve.adaptive.decay import measure_decay
from rfsolve.adaptive.mesh import Mesh
from rfsolve.adaptive.newton import Fit
from rfsolve.budget import ROUND_OFF, Stalled, Stuck

# Rounds of refinement without halving the error, after which it has stalled. A round that closes
# in on one place counts for less, and one that looks like a contradiction for more.
PATIENCE, _LOCAL_ROUND, _SUSPECT_ROUND = 14, 0.3, 3
# An error within this factor of the features' floor may be its doing, if half of the degrees
# resolve the solution to the second figure.
_ABOVE_FLOOR, _PLAIN = 1e6, 1e-5


class Progress:
    """Stops a refinement that has not halved the error in so many rounds.

    It goes by the sum of the cells' bounds, which spreading a defect over more cells cannot lower.
    """

    def __init__(self, patience: int) -> None:
        self._patience, self._record, self._waited, self._cells = patience, np.inf, 0.0, 1

    def is_at_floor(self, fit: Fit) -> bool:
        """Whether refining failed, on a solution that needs far fewer degrees than it has."""
        if (
            fit.bounds.sum() <= self._record / 2
            or fit.predicted > _ABOVE_FLOOR * fit.system.setup.floor
        ):
            return False
        worst = int(fit.indicators.argmax())
        if fit.is_cornered or fit.system.elements[worst].cell.is_singular:
            return False
        return measure_decay(fit, worst).is_below(_PLAIN)

    def restart(self) -> Mesh:
        """Forget the rounds since the best, and return its mesh."""
        self._record, self._waited = np.inf, 0.0
        return self._mesh

    def note(self, fit: Fit) -> None:
        bound, cells = float(fit.bounds.sum()), len(fit.bounds)
        spreading, self._cells = cells > 1.3 * self._cells + 1, cells
        if bound <= self._record / 2:
            self._record, self._waited, self._mesh = bound, 0, fit.system.mesh
            return
        if self._waited and fit.is_round_off:
            raise Stuck(ROUND_OFF)
        if not spreading:
            # Closing in on one place is cheap, and ends when its cells get too small.
            self._waited += _LOCAL_ROUND
        else:
            # A solution that has settled, or is smooth, while its residual stays is a compromise.
            settled = fit.relative(fit.step.jets - fit.start) < 0.02 * min(bound, 1)
            smooth = measure_decay(fit, int(fit.indicators.argmax())).is_resolved
            self._waited += _SUSPECT_ROUND if settled or smooth else 1
        if self._waited >= self._patience:
            raise Stalled(
                "refining no longer helps, so the solution is singular there, or the equations "
                "and conditions contradict each other"
            )
