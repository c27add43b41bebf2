"""Recognising a semilinear system, and parting its terms of constant factors from the rest."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.linalg import matrix_balance

from rfsolve.arrays import Host
from rfsolve.discrete.fourier.grid import derivative
from rfsolve.geometry.partition import Window
from rfsolve.geometry.solids import BoxSolid
from rfsolve.geometry.sweep import MOST_SWEPT_DIMENSIONS
from rfsolve.geometry.switches import switch_levels
from rfsolve.problem.evolution import Evolution
from rfsolve.problem.problem import Problem
from rfsolve.symbolic import nodes
from rfsolve.symbolic.calculus import HostFunction
from rfsolve.symbolic.derivatives import is_linear, partial
from rfsolve.symbolic.nodes import ONE, TIME, UNKNOWN, ZERO, Node
from rfsolve.symbolic.program import StagedProgram

# Eigenvectors that are worse conditioned than this would cost digits.
_WORST_CONDITION = 1e3
# Entries this far below a matrix's greatest are round-off.
_ROUND_OFF = 1e-13


class Unsuited(Exception):
    """The problem is better left to the cells. The message, for the log, says why."""


def require(condition: object, reason: str) -> None:
    """Leave the problem to the cells unless a condition holds."""
    if not condition:
        raise Unsuited(reason)


def is_opaque(graphs: Sequence[Node]) -> bool:
    """Whether some data have no formula that would show their narrow features."""
    return any(
        isinstance(node.op, HostFunction) or (node.op == "jet" and not node.traits & UNKNOWN)
        for node in nodes.walk(graphs)
    )


class Semilinear:
    """Equations for the symbols' rates of change, whose highest derivatives have constant factors.

    The symbols are ``mixing @ modes``, and the highest derivatives do not couple the modes: those
    of a complex field are itself and its conjugate. The modes' rates are what the terms of
    constant factors give, plus ``forcing @ rest``.
    """

    def __init__(self, evolution: Evolution) -> None:
        problem, self.evolution = evolution.stated, evolution
        whole, self.symbols = problem.domain.extent.box, problem.symbols
        self.box = Window(whole.lower[1:], whole.upper[1:])
        self.span = evolution.span[1] - evolution.span[0]
        counts = [len(unknown.symbols) for unknown in problem.unknowns]
        self.members = np.eye(len(counts)).repeat(counts, axis=0)
        """Symbols by unknowns."""
        residuals = _plain_residuals(problem)
        jets = nodes.unknown_jets(residuals)
        fixed = {
            j: f for j in jets if j.payload.axes and (f := _constants(residuals, j)) is not None
        }
        self._constant = {j: f for j, f in fixed.items() if j.payload.axes != (TIME,)}
        self.jets = [jet for jet in jets if jet not in fixed]
        """Those of the rest."""
        order = max([1, *(len(jet.payload.axes) for jet in self._constant)])
        masses = [fixed.get(nodes.jet(symbol, (TIME,))) for symbol in self.symbols]
        require(
            all(len(jet.payload.axes) < order for jet in self.jets)
            and not any(TIME in jet.payload.axes for jet in [*self._constant, *self.jets])
            and all(column is not None for column in masses)
            and np.linalg.slogdet(np.array(masses))[0],
            "the equations are not semilinear and of first order in time",
        )
        rest = nodes.substitute(residuals, dict.fromkeys(fixed, ZERO))
        slopes = [slope for jet in self.jets for slope in partial(rest, jet)]
        self.rest, self.slopes = StagedProgram(rest, self.jets), StagedProgram(slopes, self.jets)
        """The latter are by jet and equation."""
        self.is_linear = all(is_linear(own, slopes) for own in rest)
        self.is_constant = self.is_linear and not self.slopes.has_time

        inverse = -np.linalg.inv(np.array(masses).T)
        self.mixing, self.is_dissipative = self._modes(inverse, order)
        self.unmixing = np.linalg.inv(self.mixing)
        self.forcing = self.unmixing @ inverse
        self.is_mixed = bool((self.mixing != np.eye(len(inverse))).any())

    def _modes(self, inverse: Host, order: int) -> tuple[Host, bool]:
        """The eigenvectors of the highest derivatives, and whether short waves die or stand."""
        highest = np.zeros_like(inverse)
        for jet, factors in self._constant.items():
            if jet.payload.axes == jet.payload.axes[:1] * order:
                highest[:, self.column(jet)] += inverse @ factors
        balanced, units = matrix_balance(highest)
        values, vectors = np.linalg.eig(balanced)
        require(np.linalg.cond(vectors) < _WORST_CONDITION, "the highest derivatives have no modes")
        rates, is_diagonal = values * 1j**order, not np.count_nonzero(highest - np.diag(values))
        mixing = np.eye(len(values)) if is_diagonal else units @ vectors
        return mixing + 0j, bool(rates.any() and (-rates.real >= np.abs(rates.imag)).all())

    def column(self, jet: Node) -> int:
        """The place of its symbol."""
        return self.symbols.index(jet.payload.symbol)

    def rates(self, wavevectors: Host, slopes: Host | None = None) -> Host:
        """What the constant terms, and the rest with some uniform slopes, do to some waves.

        That is by mode, mode and wave. The slopes are by jet and equation, and maybe by wave.
        """
        terms = [
            *self._constant.items(),
            *(zip(self.jets, slopes, strict=True) if slopes is not None else ()),
        ]
        rates = np.zeros((*self.mixing.shape, wavevectors.shape[1]), complex)
        for jet, factors in terms:
            loads = self.forcing @ factors.reshape(len(factors), -1)
            along = derivative(wavevectors, jet.payload.axes)
            rates += (loads * along)[:, None] * self.mixing[self.column(jet), :, None]
        return without_round_off(rates)

    def growth_rates(self, wavevectors: Host, slopes: Host) -> Host:
        """The greatest of each of those waves."""
        rates = np.moveaxis(self.rates(wavevectors, slopes), 2, 0)
        values = np.linalg.eigvals(rates) if rates.shape[1] > 1 else rates[:, 0]
        return np.asarray((values.real - np.sqrt(_ROUND_OFF) * np.abs(values)).max(axis=1))


def without_round_off(matrices: Host) -> Host:
    """With zeros for the entries that are next to nothing in their rows, along the second axis."""
    sizes = np.abs(matrices)
    return np.asarray(matrices * (sizes > _ROUND_OFF * sizes.max(axis=1, keepdims=True)))


def _constants(residuals: list[Node], jet: Node) -> Host | None:
    factors = partial(residuals, jet)
    is_constant = all(factor.op == "constant" for factor in factors)
    return np.array([factor.payload for factor in factors]) if is_constant else None


def _plain_residuals(problem: Problem) -> list[Node]:
    """Waves need a whole box, and equations that do not switch from place to place."""
    extent, patches = (
        problem.domain.extent,
        [p for r in problem.relations for p in r.region.patches],
    )
    residuals = [relation.residual for relation in problem.relations if relation.is_interior]
    require(
        type(extent.solid) is BoxSolid
        and set(problem.periods) == set(extent.axes[1:])
        and len(problem.periods) <= MOST_SWEPT_DIMENSIONS
        and all(patch.kind == "interior" and patch.mask is ONE for patch in patches)
        and all(symbol.axes == extent.axes for symbol in problem.symbols)
        and len(problem.relations) == 2 * len(residuals) == 2 * len(problem.symbols),
        "it is not a problem of initial values alone in a periodic box",
    )
    steps, switches = nodes.walk(residuals), switch_levels(residuals) + nodes.fixed_tests(residuals)
    require(
        not is_opaque(residuals)
        and all(switch.axes <= {TIME} for switch in switches)
        and not any(n.op is nodes.across for n in steps)
        and not any(n.op in nodes.COMPARISONS and n.traits & UNKNOWN for n in steps),
        "the equations may not be smooth",
    )
    return residuals
