"""Modes that a boundary binds: ``dn(u) == a * u`` holds one that is as thin as 1 / a."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.symbolic.nodes import Jet

# A real part that is this share of some eigenvalues is no round-off.
_PLAIN = 1e-6

Terms = Mapping[Jet, Host]
"""The coefficients of a condition's jets, at some points."""


class Binding:
    """The conditions ``A u = λ B u`` of one region, with their coefficients frozen."""

    def __init__(self, stiffness: Sequence[Terms], mass: Sequence[Terms], normals: Host) -> None:
        rows = [*stiffness, *mass]
        symbols = list(dict.fromkeys(jet.symbol for row in rows for jet in row))
        self._orders = [max((len(jet.axes) for jet in row), default=0) for row in stiffness]
        normal = np.zeros((max(self._orders) + 1, len(normals), len(rows), len(symbols)))
        surface = np.zeros(normal.shape[1:])
        for i, row in enumerate(rows):
            for (symbol, axes), values in row.items():
                along, j = normals[:, list(axes)].prod(axis=1), symbols.index(symbol)
                normal[len(axes), :, i, j] += np.nan_to_num(values * along)
                if len(axes) == 2:
                    surface[:, i, j] += np.nan_to_num(values * ((axes[0] == axes[1]) - along))
        self._stiffness, self._mass = np.split(normal, 2, axis=2)
        """Those of normal derivatives, by order, point, condition and symbol."""
        self._surface = surface[:, : len(stiffness)]
        """Those of A's second derivatives along the boundary."""

    @property
    def has_mass(self) -> bool:
        """Whether the eigenvalue stands in the conditions."""
        return bool(self._mass.any())

    def rates(self, values: Host) -> Host:
        """For each λ the greatest a, for any mixture of fields and orders of derivatives; or 0."""
        normal = self._stiffness[:, None] - values[:, None, None, None] * self._mass[:, None]
        found = np.zeros(len(values))
        for low, high in itertools.combinations(range(len(normal)), 2):
            leading, steps = normal[high] * np.equal(self._orders, high)[:, None], high - low
            ratios = binding_ratios(normal[low], leading)
            # The sign of a spring alternates with each integration by parts.
            powers = ratios.real * (-1) ** (steps // 2) if steps % 2 else np.abs(ratios)
            found = np.maximum(found, powers.max(axis=(1, 2), initial=0.0) ** (1 / steps))
        return found

    @property
    def sinks(self) -> bool:
        """Whether, for equations of second order, waves along the boundary fall without bound.

        They do if its mass is negative, or its tension, as in ``dn(u) == -u_ss``.
        """
        if len(self._stiffness) < 2 or self._mass[1:].any():
            return False
        is_tense = np.abs(self._stiffness[2:]).sum(axis=0) < _PLAIN * np.abs(self._surface)
        if is_tense.any():
            weights = -self._surface * is_tense
        elif len(self._stiffness) == 2:
            weights = self._mass[0]
        else:
            return False
        ratios = binding_ratios(weights, self._stiffness[1])
        return bool((ratios.real > _PLAIN * np.abs(ratios).max(axis=1, keepdims=True)).any())


def binding_ratios(terms: Host, leading: Host) -> Host:
    """The a with ``(a leading + terms) v = 0``, in the rows that have a leading term."""
    sizes = np.abs(leading).max(axis=-1, keepdims=True)
    scales = (sizes > 0) / (sizes + UNDERFLOW)
    matrices = -np.linalg.pinv(np.nan_to_num(scales * leading)) @ (scales * terms)
    return np.asarray(np.linalg.eigvals(np.nan_to_num(matrices)))
