"""The sizes that errors are relative to, gathered as a march goes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rfsolve.arrays import EPSILON, Host, measured_against
from rfsolve.solvers.collocation.periodic.equations import Semilinear
from rfsolve.solvers.collocation.periodic.grid import Grid

# Tails below so many times a field's round-off are noise.
_NOISE = 32.0
# The size of a field that is exactly zero; its square must not underflow.
_TINY = 1e-100


def by_field(fields: Sequence[list[int]], squares: Host) -> Host:
    """For each symbol, the root of the sum of some squares over its field."""
    return np.sqrt([squares[members].sum() for members in fields for _ in members])


class Moments:
    """The integrals of 1, each symbol less its offset, and that squared, over the whole volume."""

    def __init__(self, system: Semilinear, integrals: Host) -> None:
        self._system, self._integrals = system, integrals
        self.share = float(integrals[0, 0])
        """How much of the span they cover."""
        means, squares = integrals[1:] / self.share
        variances = np.maximum(squares - means**2, 0)
        self.norms = by_field(system.fields, variances + (system.offsets + means) ** 2)
        self.sizes = measured_against(by_field(system.fields, variances), self.norms) + _TINY

    @classmethod
    def of(cls, system: Semilinear, grid: Grid, modes: Host, weights: Host) -> Moments:
        """Those of modes at some times, which stand for these shares of the span."""
        spectra = system.mixing @ modes
        means, squares = spectra[..., 0].real, grid.energies(spectra).sum(axis=2)
        return cls(system, weights @ np.array([np.ones(means.shape), means, squares]))

    def after(self, earlier: Moments | None) -> Moments:
        """These and some earlier ones together."""
        return Moments(self._system, self._integrals + earlier._integrals) if earlier else self

    def allowances(self, tol: float, earlier: Moments | None = None) -> Host:
        """The error that each symbol may have here; fields that have decayed may have more."""
        so_far = self.after(earlier)
        sizes = np.maximum(self.sizes, so_far.sizes * np.sqrt(so_far.share))
        return np.asarray(np.maximum(tol * sizes, _NOISE * EPSILON * self.norms))
