"""What the equations' symbol, with frozen coefficients, says of growth and of dissipation."""

from __future__ import annotations

import numpy as np

from rfsolve.arrays import Host
from rfsolve.discrete.collocation.lines.system import SemiDiscrete
from rfsolve.problem.evolution import Evolution
from rfsolve.problem.narrow.narrows import Narrows
from rfsolve.problem.symbol import FrozenSymbol, Growth
from rfsolve.symbolic.nodes import TIME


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


def growth_of(lines: SemiDiscrete, coefficients: Host, shift: float, span: float) -> Growth:
    """By cell, with each coefficient frozen at its mean there."""
    system, states = lines.system, lines.states
    laws, count = [rows for _, rows in lines.laws], len(states.cells)
    means = np.zeros((count, len(laws), *coefficients.shape[1:]))
    for law, rows in enumerate(laws):
        shares = lines.roots[rows] ** 2 / states.shares[system.row_cells[rows]]
        np.add.at(means[:, law], system.row_cells[rows], (coefficients[rows].T * shares).T)
    # An integral's mean has no law in the cells.
    means = means[:, :, :, [not s.owner.is_auxiliary or bool(s.axes) for s in states.symbols]]
    entries = {
        (i, j, (TIME,) * order + lines.derivatives[k]): means[:, i, order, j, k]
        for i, order, j, k in np.argwhere(means.any(axis=0)).tolist()
    }
    symbol = FrozenSymbol(entries if len(laws) == means.shape[3] else {}, len(laws), count)
    return symbol.growth(system.form.window.upper - system.form.window.lower, shift, span)


def hidden_bands(lines: SemiDiscrete, growth: Growth) -> Narrows | None:
    """The cells too wide for waves that grow in them, and widths that would do at any degree."""
    cells = [element.cell for element in lines.system.elements]
    lower, upper = np.array([(cell.window.lower, cell.window.upper) for cell in cells]).swapaxes(
        0, 1
    )
    degrees = np.array([cell.degrees for cell in cells])
    return growth.hidden(lower, upper, degrees, lines.space.family.limits.least)
