"""A Jacobian at one real shift, with its rows weighted and its unknowns in balanced units.

Steps are stable if the equations' rows make up the norm in which the solution has an energy, and
if the conditions and the links outweigh the roughest mode.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.discrete.collocation.lines.squares import Squares, product, row_norms
from rfsolve.discrete.collocation.lines.system import Jacobians, SemiDiscrete
from rfsolve.problem.norms import balanced_units

# A typical field turns by so many radians across its domain.
_WAVENUMBER = 3.0
# The weight of conditions and links beside the roughest mode's. On a line they can all be met.
# Elsewhere less lets ripples grow, and more leaves the equations too few modes.
_FIRMNESS_ON_LINES, _FIRMNESS = 100.0, 8.0
# A mass counts as at least this share of its mean.
_LEAST_MASS = 1e-4
# The damping of a correction, beside a smooth field's rows, and at least beside the roughest's.
_DAMPING, _LEAST_DAMPING = 1e-7, 1e-14


class Weighted:
    """J(γ) = J₀ + γ J₁ + γ² J₂ + …, factorised. A smooth field's rows have a norm of about 1."""

    def __init__(
        self,
        lines: SemiDiscrete,
        at: Jacobians,
        shift: float,
        is_dissipative: bool,
        damping: float = _DAMPING,
    ) -> None:
        self.lines, self.at, self.shift = lines, at, shift
        states, system = lines.states, lines.system
        sizes = term_sizes(lines, at.coefficients, shift)
        self.units = units_for(lines, sizes)
        """For each unknown."""
        self.scales = self.units[states.unknown_of[states.symbol_of]]
        """The same for each entry of a state."""
        powers, pairs = (
            shift ** np.arange(lines.order + 1),
            zip(at.matrices, states.spans, strict=True),
        )
        self._whole = [np.tensordot(powers, own, 1) * self.scales[span] for own, span in pairs]
        weights = _equation_weights(lines, sizes @ self.units[states.unknown_of])
        norms, smooth = row_norms(lines, self._whole), np.sqrt(states.shares)
        self.levels = np.array(
            [(weights[s] * norms[s]).max(initial=UNDERFLOW) for s in system.row_spans]
        )
        """For each cell, about the norm of the rows of its roughest mode."""
        is_line = len(system.form.extent.axes) == 1
        if is_dissipative and not is_line:
            # A corner's singularity has a finite norm only with less weight on stiffer cells.
            eased = np.sqrt(smooth / self.levels / (smooth / self.levels).max())
            weights[: len(system.row_cells)] *= eased[system.row_cells]
            self.levels, smooth = eased * self.levels, eased * smooth
        self.firmness, wanted = _FIRMNESS_ON_LINES if is_line else _FIRMNESS, np.zeros(lines.height)
        for rows, level in zip(lines.rows_of, self.firmness * self.levels, strict=True):
            wanted[rows] = np.maximum(wanted[rows], level)
        self.weights = np.where(lines.is_interior, weights, wanted / np.where(norms, norms, np.inf))
        for own, rows in zip(self._whole, lines.rows_of, strict=True):
            own *= self.weights[rows, None]
        self._dampings = np.maximum(damping * smooth, _LEAST_DAMPING * self.levels)
        self.factors = Squares(lines, self._whole, self._dampings, np.ones(states.size, bool))

    @cached_property
    def lower_factors(self) -> Squares:
        """Those of the modes that the check has."""
        return Squares(self.lines, self._whole, self._dampings, self.lines.states.is_lower)

    def rows(self, states: Host) -> Host:
        """The weighted ones that it makes of some states."""
        return product(self.lines, self._whole, states / self.scales)

    def term(self, order: int, states: Host) -> Host:
        """The same for the Jacobian by one derivative in time."""
        matrices = [own[order] for own in self.at.matrices]
        return np.asarray(self.weights * product(self.lines, matrices, states))


def term_sizes(lines: SemiDiscrete, coefficients: Host, rate: float) -> Host:
    """By raw row, order in time and symbol, for fields that vary over the domain and at a rate."""
    window = lines.system.form.window
    wavenumbers = _WAVENUMBER / (window.upper - window.lower)
    in_space = [wavenumbers[list(axes)].prod() for axes in lines.derivatives]
    return np.asarray(np.abs(coefficients) @ in_space * rate ** np.arange(lines.order + 1)[:, None])


def units_for(lines: SemiDiscrete, sizes: Host) -> Host:
    """For each unknown, a size at which it weighs as much as the others, given those of terms."""
    members = np.eye(len(lines.system.form.fields))[lines.states.unknown_of]
    if members.shape[1] == 1:
        return np.ones(1)
    by_unknown, rows = sizes.sum(axis=1) @ members, lines.system.relation_rows.values()
    return balanced_units(np.array([by_unknown[own].max(axis=0) for own in rows]))


def _equation_weights(lines: SemiDiscrete, sizes: Host) -> Host:
    """A quadrature of the squared residual over the mass, from terms' sizes by row and order."""
    weights = np.zeros(lines.height)
    for equation, rows in lines.laws:
        shares, masses = lines.roots[rows] ** 2, sizes[rows, equation.order]
        densities = np.maximum(masses / (shares @ masses + UNDERFLOW), _LEAST_MASS)
        roots = np.sqrt(shares / densities if equation.order and masses.any() else shares)
        weights[rows] = roots / (shares @ sizes[rows].sum(axis=1) or 1.0)
    return weights
