"""Radau IIA collocation, for equations of any order in time.

A step's unknowns are a *stack*: the state and its lower derivatives at the start, and then the
state's increment at each node. Increments keep a short step's rates free of cancellation.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import Legendre, leggauss

from rfsolve.arrays import Host
from rfsolve.models.polynomials import derivative_matrices, legendre


class Stencil(NamedTuple):
    """What takes a step's stack to its values at some times."""

    times: Host
    derivatives: Host
    """By order, times and rows of the stack."""
    node_times: Host
    nodes: Host
    """The state at the start and at each node; for the checks, at those and at both ends."""
    differences: Host
    """From anything at those to its rate at the times."""

    def at(self, index: int) -> Stencil:
        """For one of its times."""
        return self._replace(
            times=self.times[[index]],
            derivatives=self.derivatives[:, [index]],
            differences=self.differences[[index]],
        )


def right_nodes(count: int) -> Host:
    """Radau's, on [0, 1]. Collocation there damps what it cannot resolve."""
    polynomial = Legendre([0] * (count - 1) + [-1, 1])
    roots = polynomial.roots().real
    return np.asarray((roots - polynomial(roots) / polynomial.deriv()(roots) + 1) / 2)


def modes_at(fractions: Host, degree: int) -> Host:
    """Legendre's polynomials with a mean square of 1 over a step, as fractions by degrees."""
    return legendre(2 * fractions[None] - 1, degree).T


class Radau:
    """The rule of so many stages, for equations of some order, with so many checks for each."""

    def __init__(self, stages: int, order: int, checks: int = 1) -> None:
        self.stages, self.order, self.nodes = stages, order, right_nodes(stages)
        self.to_modes = np.linalg.inv(modes_at(np.append(0.0, self.nodes), stages))
        self._slopes = 2 * derivative_matrices(1, stages)[0] @ self.to_modes
        rates, each = modes_at(self.nodes, stages) @ self._slopes, np.eye(order + stages)
        self._values = [np.vstack([each[0], each[0] + each[order:]])]
        """For each lower derivative, its values at the start and the nodes of a unit step."""
        for lower in range(1, order):
            self._values.append(np.vstack([each[lower], self._exact(rates @ self._values[-1])]))
        self.modes = self.to_modes @ self._values[0]
        """From a stack to the coefficients of its polynomial."""
        self.modes[:, 0] = np.eye(stages + 1)[0]
        self.to_lower = np.linalg.inv(modes_at(self.nodes, stages - 1))
        """From values at the nodes alone to the coefficients of their polynomial."""
        self.weights, self.leading = self.to_lower[0], self.to_lower[-1]
        self.backwards = modes_at(np.zeros(1), stages - 1)[0] @ self.to_lower
        """From those values to that polynomial's at the start."""
        impulse = self.backwards / self.weights
        self.impulse = impulse / (self.leading @ impulse)
        """What the stages make of one at the start, with a leading coefficient of 1."""
        shifts, vectors = np.linalg.eig(rates[:, 1:])
        is_upper, copies = shifts.imag >= 0, 1 + (shifts.imag > 0)
        self.shifts = shifts[is_upper]
        """The eigenvalues of differentiation. Their conjugates need no solve of their own."""
        self.to_shifts, self.from_shifts = (
            np.linalg.inv(vectors)[is_upper],
            (copies * vectors)[:, is_upper],
        )
        points, weights = leggauss(checks * stages + 1)
        self.checks = (points + 1) / 2
        """Gauss's nodes, at which the defect is measured."""
        lower_modes = modes_at(self.checks, stages - 1).T * weights / 2
        self.projection = modes_at(self.nodes, stages - 1) @ lower_modes
        """From a defect there to the part of it that the stages can answer, at the nodes."""
        nodes = self._unit(self.nodes, np.append(0.0, self.nodes))._replace(nodes=self._values[0])
        # A store is checked by its own values between the nodes, where it may have a kink.
        between = self._unit(self.checks, np.concatenate([[0.0], self.checks, [1.0]]))
        mean = nodes._replace(
            times=np.full(1, 0.5),
            derivatives=np.tensordot(self.weights, nodes.derivatives, (0, 1))[:, None],
            differences=(self.weights @ nodes.differences)[None],
        )
        self._units = nodes, between, mean

    @staticmethod
    def _exact(rates: Host) -> Host:
        """A constant has no rate, not even by round-off."""
        rates[:, 0] = 0.0
        return rates

    def _unit(self, fractions: Host, knots: Host) -> Stencil:
        """For a step from 0 to 1, whose stores are taken at some knots."""
        table, degree = modes_at(fractions, self.stages), len(knots) - 1
        rates = (self._exact(table @ self._slopes @ values) for values in self._values)
        slopes = 2 * modes_at(fractions, degree) @ derivative_matrices(1, degree)[0]
        return Stencil(
            fractions,
            np.array([table @ self.modes, *rates]),
            knots,
            modes_at(knots, self.stages) @ self.modes,
            slopes @ np.linalg.inv(modes_at(knots, degree)),
        )

    def decoupled(self, solve: Callable[[Host], Host], rows: Host) -> Host:
        """The response to rows by stack and node, given a solver of loads by shift and stack."""
        found = solve((self.to_shifts @ rows).swapaxes(0, 1))
        return np.asarray((self.from_shifts @ found.swapaxes(0, 1)).real)

    def stencils(self, start: float, stop: float) -> list[Stencil]:
        """Those of a step's nodes, of its checks, and of its mean."""
        length, inset = stop - start, 4 * np.spacing(max(abs(start), abs(stop)))
        scales = self._scales(length)

        def times(fractions: Host) -> Host:
            # The data may jump at either end.
            return np.clip(start + length * fractions, start + inset, stop - inset)

        return [
            Stencil(times(at), derivatives * scales, times(knots), values, differences / length)
            for at, derivatives, knots, values, differences in self._units
        ]

    def _scales(self, length: float) -> Host:
        powers = np.append(np.arange(self.order), np.zeros(self.stages))
        return np.asarray(length ** (powers - np.arange(self.order + 1)[:, None, None]))

    def ends(self, stacks: Host, length: float) -> Host:
        """The state and its lower derivatives at the end of a step."""
        last = np.array([values[-1] for values in self._values])
        return np.asarray(last * self._scales(length)[:-1, 0] @ stacks)


radau = cache(Radau)
