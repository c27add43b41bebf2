"""Telling modes apart: in real arithmetic, each one of complex fields comes with its conjugate."""

from __future__ import annotations

import numpy as np

from rfsolve.adapt.collocation.estimate import Fit
from rfsolve.arrays import Host
from rfsolve.discrete.collocation.system import CollocationSystem
from rfsolve.solvers.collocation.spectra.finder import ModalFit
from rfsolve.solvers.collocation.spectra.modes import Resolvent

# A complex mode that is this much outside the span of the others is a new one.
_INDEPENDENT = 0.1
# Values are one if they differ by less than so many predicted errors, or by round-off.
_SAME, _ROUND_OFF = 10.0, 1e-12


def distinct_modes(fit: Fit) -> tuple[Host, Host, Resolvent]:
    """The wanted modes as real columns, with no conjugates; those of one value are orthogonal."""
    assert isinstance(fit, ModalFit) and fit.modes is not None and fit.resolvent is not None
    system, resolvent, modes = fit.system, fit.resolvent, fit.modes
    is_complex = any(unknown.is_complex for unknown in system.form.problem.unknowns)
    found: list[tuple[complex, Host]] = []
    for value, mode in zip(modes.values[: modes.wanted], modes.coefficients.T, strict=False):
        if is_complex:
            # This leaves the mode of the value, and cancels that of its conjugate.
            column = mode.real + times_i(system, mode.imag)
        else:
            column = mode.real if value.imag >= 0 else mode.imag
        gap = max(_SAME * fit.predicted, _ROUND_OFF) * abs(value - resolvent.shift)
        column = _less(resolvent, column, [c for v, c in found if abs(v - value) <= gap])
        samples, *parts = resolvent.sample(np.column_stack([column, mode.real, mode.imag])).T
        if not is_complex or np.linalg.norm(samples) > _INDEPENDENT * np.linalg.norm(parts):
            found.append((value, column * np.sign(samples[np.abs(samples).argmax()])))
    values, columns = zip(*found, strict=True)
    return np.array(values), np.column_stack(columns), resolvent


def _less(resolvent: Resolvent, column: Host, others: list[Host]) -> Host:
    """A mode less its part in some others and in i times those."""
    if not others:
        return column
    span = np.column_stack(others + [times_i(resolvent.system, other) for other in others])
    amounts = np.linalg.lstsq(resolvent.sample(span), resolvent.sample(column[:, None]), 1e-8)[0]
    return np.asarray(column - span @ amounts[:, 0])


def times_i(system: CollocationSystem, column: Host) -> Host:
    """The coefficients of i times the complex fields, and of zero for the real ones."""
    product, start = np.zeros_like(column), 0
    for element in system.elements:
        for unknown in system.form.problem.unknowns:
            size = element.bases[unknown.symbols[0]].features.size
            own = slice(start, start := start + size * len(unknown.symbols))
            if unknown.is_complex:
                parts = column[own].reshape(-1, 2, size)
                product[own] = (parts[:, ::-1] * [[-1], [1]]).ravel()
    return product
