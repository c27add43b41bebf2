"""Sizes at which unknowns weigh alike in the equations they share, so that units need no care."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from rfsolve.arrays import Host
from rfsolve.discrete.galerkin.form import Form

# A typical field turns by so many radians across its domain.
_WAVENUMBER = 3.0


def typical_rate(form: Form) -> float:
    """About the ratio of a field's gradient to its variation."""
    box = form.problem.domain.extent.box
    return float(_WAVENUMBER / (box.upper - box.lower).max())


class Weights:
    """The greatest Jacobian coefficient of each field and number in each equation."""

    def __init__(self, form: Form) -> None:
        self._form, self._rate = form, typical_rate(form)
        self._sizes: dict[tuple[Hashable, int], float] = {}

    def note(self, equation: Hashable, k: int, slope: Any, is_flux: bool = False) -> None:
        """Add the slope by one input. A law's name is its number."""
        fields, width = len(self._form.fields), self._form.dimension + 1
        symbol, order = divmod(k, width) if k < fields * width else (k - fields * (width - 1), 0)
        size = float(np.abs(slope).max()) * self._rate ** (bool(order) + is_flux)
        if self._sizes.get((equation, symbol), 0.0) < size < np.inf:
            self._sizes[equation, symbol] = size

    def balanced(self) -> tuple[Host, Host]:
        """Each field's and number's unit, and the size of each law's terms in those."""
        form, count = self._form, len(self._form.problem.unknowns)
        units, strengths = np.ones(len(form.unknown_of)), np.zeros(len(form.fields))
        if count > 1:
            # Least squares in the logarithms, with one more unknown for each equation's size.
            equations = list(dict.fromkeys(equation for equation, _ in self._sizes))
            design = np.zeros((len(self._sizes), count + len(equations)))
            for row, (equation, symbol) in enumerate(self._sizes):
                design[row, [form.unknown_of[symbol], count + equations.index(equation)]] = 1.0
            logarithms = np.linalg.lstsq(design, -np.log([*self._sizes.values()]))[0]
            units[:] = np.exp(logarithms[form.unknown_of])
        for (equation, symbol), size in self._sizes.items():
            if isinstance(equation, int) and symbol < len(form.fields):
                strengths[equation] = max(strengths[equation], size * units[symbol])
        return units, strengths
