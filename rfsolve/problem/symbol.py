"""The symbol of linearised equations with frozen coefficients: what they make of exp(ζ·x).

Its roots show modes that no features need have: waves that may resonate, bands that grow, and
solutions that decay from a boundary, each of which takes a condition.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import Host
from rfsolve.linalg.determinants import Polynomial, add_product, determinant, monomial
from rfsolve.linalg.pencils import finite_roots, growth_rates
from rfsolve.problem.narrow.narrows import Narrows
from rfsolve.symbolic.nodes import TIME, Axes

# A cell holds at most so many radians of a mode, or lengths of its decay, for each degree.
RADIANS = 1.5
# A wave that decays by more than this in a radian cannot resonate.
_DAMPED = 0.3
# A band is taken to reach at least so many times its peak's wavenumber.
_BAND = 1.25
# A root below this share of the greatest may be a double zero.
_LEAST_ROOT = 1e-6

Direction = Mapping[int, Host | complex]
"""Components by axis, which may differ from place to place."""


class Growth(NamedTuple):
    """That of disturbances, in time."""

    rate: float
    """The greatest."""
    peaks: Host
    edges: Host
    """By place, the wavenumber of the shortest band that outgrows longer waves, and its end."""

    def hidden(self, lower: Host, upper: Host, degrees: Host | int, least: int) -> Narrows | None:
        """Which cells are too wide for their bands, and what would do even at the least degree."""
        is_wide = (self.peaks[:, None] * (upper - lower) > RADIANS * degrees).any(axis=1)
        if not is_wide.any():
            return None
        widths = RADIANS * least / self.edges[is_wide, None] + 0 * lower[is_wide]
        return Narrows(lower[is_wide], upper[is_wide], widths)


@dataclass(frozen=True)
class FrozenSymbol:
    """That of as many laws as fields, at some places."""

    entries: Mapping[tuple[int, int, Axes], Host]
    """By law, field and derivative, a coefficient for each place or for all."""
    size: int
    count: int

    def determinant(self, along: Direction, across: Direction) -> dict[tuple[int, int], Host]:
        """As a polynomial in z and k, for ζ = z along + k across; empty if it is out of reach."""
        factors = {
            axis: monomial((1, 0), along.get(axis, 0.0)) | monomial((0, 1), across.get(axis, 0.0))
            for axis in {axis for *_, axes in self.entries for axis in axes}
        }
        # Reactions among many species fill the matrix, and matter least to short waves.
        for least in 0, 1:
            rows: list[dict[int, Polynomial]] = [{} for _ in range(self.size)]
            for (i, j, axes), coefficients in self.entries.items():
                if len(axes) >= least:
                    term = monomial((0, 0), 1.0)
                    for axis in axes:
                        term = add_product({}, term, factors[axis])
                    add_product(rows[i].setdefault(j, {}), term, monomial((0, 0), coefficients))
            if (found := determinant(rows)) is not None:
                return found
        return {}

    def _along(self, axis: int) -> Host:
        """The matrices by order in time and along an axis, for modes that vary along no other."""
        orders = {k: (k[2].count(TIME) * (axis != TIME), k[2].count(axis)) for k in self.entries}
        orders = {key: own for key, own in orders.items() if sum(own) == len(key[2])}
        shape = np.max([(0, 0), *orders.values()], axis=0) + 1
        terms = np.zeros((*shape, self.count, self.size, self.size))
        for key, own in orders.items():
            terms[*own, :, *key[:2]] = self.entries[key]
        return np.nan_to_num(terms, copy=False, posinf=0.0, neginf=0.0)

    def exponents(self, axis: int, length: float) -> Host:
        """By place, the z of the steady modes exp(z x) along an axis of some length."""
        terms = self._along(axis)[0]
        if len(terms) == 1 or not terms[:-1].any():
            return np.zeros((self.count, 1))
        return _roots(terms, 1 / length)

    def drifts(self, axis: int, length: float) -> Host:
        """By place, the sum of those: a layer's exponent, at the wall where a flow leaves."""
        return np.asarray(self.exponents(axis, length).real.sum(axis=1))

    def wavenumbers(self, axis: int, length: float) -> Host:
        """By place, the greatest of the steady waves along an axis that may resonate."""
        roots = self.exponents(axis, length)
        # A drift makes a wave grow as much one way as it decays the other.
        drifts = roots.real.sum(axis=1) / np.maximum(np.count_nonzero(roots, axis=1), 1)
        decays = np.minimum(np.abs(roots.real), np.abs(roots.real - drifts[:, None]))
        return np.asarray((roots.imag * (decays < _DAMPED * roots.imag)).max(axis=1))

    def rates(self, exponents: Host, shift: float) -> Host:
        """By place, the greatest rate of the mode exp(ζ·x) for a real ζ by place and axis."""
        order = max(axes.count(TIME) for *_, axes in self.entries)
        terms = np.zeros((order + 1, self.count, self.size, self.size))
        for (i, j, axes), own in self.entries.items():
            k = axes.count(TIME)
            terms[k, :, i, j] += own * exponents[:, axes[k:]].prod(axis=1)
        return growth_rates(np.nan_to_num(terms, posinf=0.0, neginf=0.0), shift)

    def growth(self, lengths: Host, shift: float, span: float) -> Growth:
        """Of waves along axes of some lengths, over a span of time.

        ``shift`` is as large as the rates that matter. Terms of odd order only carry waves along.
        """
        rate, bands, last = 0.0, np.zeros((2, self.count)), None
        for axis, length in enumerate(lengths.tolist()):
            terms = self._along(axis)[:, ::2]
            if len(terms) > 1 and not (last is not None and np.array_equal(terms, last)):
                found, last = _growth(terms, length, shift, span), terms
                rate, bands = max(rate, found.rate), np.maximum(bands, found[1:])
        return Growth(rate, *bands)


def _roots(terms: Host, least: float) -> Host:
    """Those of matrix polynomials by order and place, which matter from some size up."""
    # Round-off would bring the infinite roots of a constraint to where they could pass for waves.
    is_used = terms[-1].any(axis=0)
    if not (is_used.any(axis=0).all() and is_used.any(axis=1).all()):
        terms = _determinants(terms)
    sizes = np.abs(terms).max(axis=(1, 2, 3))
    if len(used := np.flatnonzero(sizes)) < 2:
        return np.zeros((terms.shape[1], 1))
    terms = terms[used[0] : used[-1] + 1]
    typical = (sizes[used[0]] / sizes[used[-1]]) ** (1 / (used[-1] - used[0]))
    scale = max(typical, least) if terms.shape[-1] == 1 else _balance(terms, least)
    weights = np.tensordot(scale ** np.arange(len(terms)), np.abs(terms), 1)
    columns = (weights / (weights.max(axis=2, keepdims=True) + 1e-300)).max(axis=1, keepdims=True)
    return finite_roots(terms / np.where(columns > 0, columns, 1.0), scale)


def _determinants(terms: Host) -> Host:
    """The same roots as those of matrices with one row; or none, if they are out of reach."""
    rows: list[dict[int, Polynomial]] = [{} for _ in range(terms.shape[-1])]
    for order, i, j in np.argwhere(terms.any(axis=1)).tolist():
        rows[i].setdefault(j, {}).update(monomial((order, 0), terms[order, :, i, j]))
    polynomial = determinant(rows) or {}
    found = np.zeros((max(polynomial, default=(0,))[0] + 1, terms.shape[1], 1, 1))
    for (order, _), own in polynomial.items():
        found[order, :, 0, 0] = own
    return found


def _balance(terms: Host, least: float) -> float:
    """The size of z at which the terms of a system weigh most alike, whatever its units are."""
    sizes, size = np.abs(terms).max(axis=1), terms.shape[-1]
    orders, laws, fields = np.nonzero(sizes)
    design = np.column_stack([orders, np.eye(size)[laws], np.eye(size)[fields]])
    wanted = -np.log(sizes[orders, laws, fields]) - orders * np.log(least)
    return float(least * np.exp(max(np.linalg.lstsq(design, wanted)[0][0], 0.0)))


def _growth(terms: Host, length: float, shift: float, span: float) -> Growth:
    """From matrices by order in time, power of -k² and place.

    A band ends where a wave is steady, so the rates are taken at those k² and half way between.
    """
    _, powers, count, size, _ = terms.shape
    squares, nowhere = np.zeros((count, 1)), np.zeros(count)
    if not terms[0, : max(powers - 1, 1)].any():
        return Growth(0.0, nowhere, nowhere)
    if (powers - 1) * size > 1:
        ends = np.abs(_roots(terms[0], length**-2))
        # The pencil of a constraint is nearly singular at a wavenumber that is only round-off.
        ends *= ends > np.maximum(_LEAST_ROOT * ends.max(axis=1, keepdims=True), length**-2)
        ends = np.sort(np.column_stack([squares, ends]), axis=1)
        ends = ends[:, max(np.count_nonzero(~ends.any(axis=0)) - 1, 0) :].repeat(2, axis=1)
        squares = (ends[:, :-1] + ends[:, 1:]) / 2
    matrices = np.einsum("cwp,kpcij->kcwij", (-squares[..., None]) ** np.arange(powers), terms)
    rates = growth_rates(matrices.reshape(len(terms), -1, size, size), shift).reshape(count, -1)
    # The last modes of a cell stand for any shorter ones that grow no faster.
    is_band = (rates - np.minimum.accumulate(rates, axis=1))[:, :-1] * span > 1
    peaks, edges = (
        np.sqrt((own * is_band).max(axis=1, initial=0.0))
        for own in (squares[:, :-1], squares[:, 1:])
    )
    return Growth(float(rates.max()), peaks, np.maximum(edges, _BAND * peaks))
