"""Anderson's acceleration of an iteration, which for a linear one is GMRES."""

from __future__ import annotations

import numpy as np

from rfsolve.arrays import Host

# The most steps that are remembered.
_DEPTH = 12
# A change of the correction with less than this outside the span of the others is not.
_DEPENDENT = 1e-6


class Anderson:
    """Remembers how the steps that were taken changed the corrections."""

    def __init__(self) -> None:
        self._last: tuple[Host, Host] | None = None
        self._changes: list[Host] = []
        """Orthonormal combinations of the weighted changes of the correction."""
        self._effects: list[Host] = []
        """The same combinations of those of the corrected iterate."""

    def mixed(self, correction: Host, roots: Host) -> Host:
        """The step to take in place of a correction, in the norm with these weights' roots."""
        step = correction
        if self._last:
            difference = correction - self._last[0]
            self._remember((difference * roots).ravel(), (self._last[1] + difference).ravel())
        if self._changes:
            amounts = np.array(self._changes) @ (correction * roots).ravel()
            step = correction - (amounts @ np.array(self._effects)).reshape(correction.shape)
        self._last = correction, step
        return step

    def _remember(self, change: Host, effect: Host) -> None:
        whole = change @ change
        if len(self._changes) == _DEPTH:
            self._changes, self._effects = [], []
        if self._changes:
            amounts = (changes := np.array(self._changes)) @ change
            change, effect = change - amounts @ changes, effect - amounts @ np.array(self._effects)
        if (square := change @ change) > _DEPENDENT**2 * whole:
            self._changes.append(change / np.sqrt(square))
            self._effects.append(effect / np.sqrt(square))
