"""One slab: Radau collocation, implicit in the diagonal part and iterated on the rest."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy.linalg import schur

from rfsolve.arrays import Host
from rfsolve.solvers.collocation.periodic.equations import Split

# A wave that turns by fewer radians in a slab is as easy to draw without a carrier.
_SLOW_TURN = 2.0
# A carrier makes evaluation slower, so it must leave at most this share of a wave's tail.
_CARRIER_GAIN = 0.5
# Carriers are chosen anew in so many iterations, then kept so that the iteration can converge.
_CHOICES = 2


class Radau:
    """The right Radau nodes of [0, 1], at which collocation damps what it cannot resolve."""

    def __init__(self, count: int) -> None:
        polynomial = legendre.Legendre([0] * (count - 1) + [-1, 1])
        roots = polynomial.roots().real
        roots = roots - polynomial(roots) / polynomial.deriv()(roots)
        self.nodes = (roots + 1) / 2
        self.to_legendre = np.linalg.inv(legendre.legvander(np.append(-1, roots), count))
        """From values at the start and at the nodes."""
        lagrange = np.linalg.inv(legendre.legvander(roots, count - 1))
        integrals = legendre.legval(roots, legendre.legint(lagrange, lbnd=-1)).T / 2
        self.weights = integrals[-1]
        self._triangle, self._rotation = schur(integrals, "complex")
        self._rotated_integrals = self._rotation.conj().T @ integrals

    def solve(self, start: Host, rates: Host, forcing: Host) -> Host:
        """At the start and the nodes, the solutions of ``w' = rates * w + forcing``."""
        rates, triangle = rates.ravel(), self._triangle
        # As changes from the start, so that round-off is relative to those.
        rotated = self._rotated_integrals @ (
            forcing.reshape(len(triangle), -1) + rates * start.ravel()
        )
        for i in reversed(range(len(triangle))):
            rotated[i] += rates * (triangle[i, i + 1 :] @ rotated[i + 1 :])
            rotated[i] /= 1 - rates * triangle[i, i]
        values = np.zeros((len(triangle) + 1, start.size), complex)
        np.matmul(self._rotation, rotated, out=values[1:])
        return np.asarray(values.reshape(-1, *start.shape) + start)

    def tails(self, values: Host) -> Host:
        """The size of the last two Legendre coefficients."""
        return np.asarray(np.abs(np.tensordot(self.to_legendre[-2:], values, 1)).sum(axis=0))


radau = cache(Radau)


class Step(NamedTuple):
    """Modes in a slab, each a polynomial times a carrier ``exp(i turn s)`` for s in [0, 1]."""

    rule: Radau
    envelopes: Host
    """The polynomials at the start and at the nodes."""
    turns: Host
    modes: Host
    """At the nodes."""

    def polynomials(self) -> Host:
        """The Legendre coefficients."""
        return np.tensordot(self.rule.to_legendre, self.envelopes, 1)

    def at(self, fractions: Host) -> Host:
        """The modes at other fractions of the slab."""
        table = legendre.legvander(2 * fractions - 1, len(self.rule.nodes)) @ self.rule.to_legendre
        return np.asarray(np.tensordot(table, self.envelopes, 1) * carriers(self.turns, fractions))


def carriers(turns: Host, fractions: Host) -> Host | float:
    """``exp(i turns s)`` at each fraction s of a slab."""
    return np.exp(1j * fractions[:, None, None] * turns) if turns.any() else 1.0


def iterations(
    rule: Radau, split: Split, length: float, start: Host, modes: Host, negligible: Host
) -> Iterator[Step]:
    """Better and better steps from a first guess at the modes.

    A free wave turns at its own rate, and is smooth once that is factored out. A wave that others
    drive is smooth as it is. So each takes the form that leaves the smaller tail, unless the plain
    one's is ``negligible``.
    """
    rates = length * split.rates
    own_turns = np.where(np.abs(rates.imag) > _SLOW_TURN, rates.imag, 0.0)
    own_carriers = carriers(own_turns, rule.nodes)
    turns, chosen = own_turns, own_carriers
    for number in itertools.count():
        forcing = length * split.rest(modes)
        if number < _CHOICES and own_turns.any():
            plain = rule.solve(start, rates, forcing)
            carried = rule.solve(start, rates - 1j * own_turns, forcing * np.conj(own_carriers))
            is_free = _CARRIER_GAIN * rule.tails(plain) > rule.tails(carried) + negligible
            envelopes = np.where(is_free, carried, plain)
            turns, chosen = own_turns * is_free, np.where(is_free, own_carriers, 1.0)
        else:
            envelopes = rule.solve(start, rates - 1j * turns, forcing * np.conj(chosen))
        modes = envelopes[1:] * chosen
        yield Step(rule, envelopes, turns, modes)
