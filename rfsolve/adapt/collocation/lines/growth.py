"""What the equations' symbol, with frozen coefficients, says of growth and of dissipation."""

from __future__ import annotations

import numpy as np

from rfsolve.arrays import Host
from rfsolve.discrete.collocation.lines.system import SemiDiscrete
from rfsolve.errors import ProblemError
from rfsolve.linalg.pencils import growth_rates
from rfsolve.problem.evolution import Evolution

# Waves this much shorter than the domain stand for the shortest.
_SHORT = 1e4
# They grow without bound if they do so within the time in which they would diffuse, by this share.
_UNBOUNDED = 1e-3
# The ratio of one wavenumber to the next in the search for the fastest growth.
_RATIO = 1.6


def is_dissipative(lines: SemiDiscrete, evolution: Evolution) -> bool:
    """Whether each law with a rate diffuses its own field, maybe through one that has no rate."""
    if lines.order > 1 or any(own.is_complex for own in evolution.spatial.unknowns):
        return False
    found = []
    for equation, _ in lines.laws:
        terms = [(order, jet.payload.symbol, jet.payload.axes) for order, jet in equation.slopes]
        if changing := {symbol for order, symbol, _ in terms if order and symbol.axes}:
            top = max(len(axes) for *_, axes in terms)
            leading = [(order, symbol) for order, symbol, axes in terms if len(axes) == top]
            is_own = any(s in changing or not evolution.orders[s] for _, s in leading)
            # A law with no derivative in space, such as a reaction's, says nothing either way.
            if top:
                found.append(is_own and not top % 2 and not any(order for order, _ in leading))
    return bool(found) and all(found)


class FrozenSymbol:
    """The mean over each cell of the terms of even order. The others only carry waves along."""

    def __init__(self, lines: SemiDiscrete, coefficients: Host) -> None:
        system, states = lines.system, lines.states
        self._lines, self._widths = lines, system.form.window.upper - system.form.window.lower
        laws = [rows for _, rows in lines.laws]
        means = np.zeros((len(states.cells), len(laws), *coefficients.shape[1:]))
        for law, rows in enumerate(laws):
            shares = lines.roots[rows] ** 2 / states.shares[system.row_cells[rows]]
            np.add.at(means[:, law], system.row_cells[rows], (coefficients[rows].T * shares).T)
        # An integral's mean has no law in the cells.
        means = means[:, :, :, [not s.owner.is_auxiliary or bool(s.axes) for s in states.symbols]]
        self._means = means.transpose(4, 2, 0, 1, 3)
        """By derivative, order in time, cell, law and symbol."""
        self._is_square = means.shape[1] == means.shape[3]
        used = [axes for axes, own in zip(lines.derivatives, self._means, strict=True) if own.any()]
        self._top = max(map(len, used), default=0)

    def _terms(self, wavenumbers: Host) -> Host:
        """By order in time, wave along each axis in each cell, law and symbol."""
        derivatives = self._lines.derivatives
        halves = np.array([[len(axes) // 2] for axes in derivatives])
        along = [
            [axes == (axis,) * (len(axes) // 2 * 2) for axes in derivatives]
            for axis in range(len(self._widths))
        ]
        factors = np.array(along)[..., None] * (-(wavenumbers**2)) ** halves
        terms = np.einsum("adw,dk...->kaw...", factors, self._means)
        return np.asarray(terms.reshape(len(terms), -1, *terms.shape[-2:]))

    def growth(self, shift: float) -> float:
        """The greatest rate, among the waves that the cells can hold."""
        if not self._is_square:
            return 0.0
        wavenumbers = np.zeros(1)
        if self._top % 2 == 0 and (self._top > 2 or self._means.shape[-1] > 1):
            cells = [element.cell for element in self._lines.system.elements]
            shortest = max((c.degrees / (c.window.upper - c.window.lower)).max() for c in cells)
            longest = np.pi / self._widths.max()
            rungs = np.arange(np.log(2 * shortest / longest) / np.log(_RATIO))
            wavenumbers = np.append(0.0, longest * _RATIO**rungs)
        return float(growth_rates(self._terms(wavenumbers), shift).max())

    def require_well_posed(self) -> None:
        """Raise if ever shorter waves grow ever faster, as they do in backward diffusion."""
        terms = self._terms(np.array([_SHORT / self._widths.max()]))
        if terms.shape[-2:] != (1, 1) or self._top % 2 or not self._top or not terms[-1].any():
            return
        rate = (np.abs(terms[0]).max() / np.abs(terms[-1]).max()) ** (1 / (len(terms) - 1))
        longer = self._terms(np.array([_SHORT / 2 / self._widths.max()]))
        growth, slower = (np.median(growth_rates(own, rate or 1.0)) for own in (terms, longer))
        if growth > max(_UNBOUNDED * rate, _RATIO * slower):
            raise ProblemError(
                "the problem is ill-posed, as the shortest waves grow fastest: "
                "check the signs of the diffusion and of the derivative in time"
            )
