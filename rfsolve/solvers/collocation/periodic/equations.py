"""Recognising a semilinear system, and splitting it into a diagonal part and the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.linalg import matrix_balance

from rfsolve.arrays import Host
from rfsolve.discrete.collocation.form import StrongForm
from rfsolve.geometry.solids import BoxSolid
from rfsolve.geometry.switches import switch_levels
from rfsolve.problem.rows import Relation
from rfsolve.solvers.collocation.periodic.grid import Grid
from rfsolve.symbolic import nodes
from rfsolve.symbolic.calculus import HostFunction
from rfsolve.symbolic.derivatives import partial
from rfsolve.symbolic.nodes import ONE, TIME, UNKNOWN, ZERO, Node
from rfsolve.symbolic.program import Program, StagedProgram, stack

# Eigenvectors that are worse conditioned than this would cost digits.
_WORST_CONDITION = 1e3

Factors: TypeAlias = dict[Node, Host]
"""For each of some jets, its factor in each equation."""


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


class Split(NamedTuple):
    """The modes' rates of change in a slab, as ``rates * modes + rest(modes)``."""

    rates: Host
    rest: Callable[[Host], Host]


class Semilinear:
    """Equations for the symbols' rates of change, whose highest derivatives have constant factors.

    The symbols' spectra are ``mixing @ modes``, plus ``offsets`` that keep large means out of the
    sums. The highest derivatives do not couple the modes: those of a complex field are itself and
    its conjugate.
    """

    def __init__(self, form: StrongForm) -> None:
        self.symbols, self.fields, self.window = form.symbols, form.fields, form.extent.box
        self.span = float(self.window.upper[0] - self.window.lower[0])
        self.equations = [r for r in form.stated if r.is_interior]
        self.conditions = [r for r in form.stated if not r.is_interior]
        _require_plain(form, self.equations, self.conditions)
        residuals = [equation.residual for equation in self.equations]
        jets, count = nodes.unknown_jets(residuals), len(self.symbols)
        inverse = self._inverted(residuals, (TIME,))
        fixed = {
            j: f for j in jets if j.payload.axes and (f := _constants(residuals, j)) is not None
        }
        self.constant = {j: f for j, f in fixed.items() if j.payload.axes != (TIME,)}
        """The derivatives in space that have constant factors."""
        self._jets = [jet for jet in jets if jet not in fixed]
        order = max([1, *(len(jet.payload.axes) for jet in self.constant)])
        require(
            all(len(jet.payload.axes) < order for jet in self._jets)
            and not any(TIME in jet.payload.axes for jet in [*self.constant, *self._jets]),
            "the equations are not semilinear and of first order in time",
        )
        rest = nodes.substitute(residuals, dict.fromkeys(fixed, ZERO))
        self._rest = StagedProgram(rest, self._jets)
        self._factors = Program([f for jet in self._jets for f in partial(rest, jet)], self._jets)
        self._is_timed = any(TIME in node.axes for node in self._rest.data.outputs)

        self.offsets, highest = np.zeros(count), np.zeros((count, count))
        for jet, factors in self.constant.items():
            if jet.payload.axes == jet.payload.axes[:1] * order:
                highest[:, self._column(jet)] -= inverse @ factors
        balanced, units = matrix_balance(highest)
        vectors = np.linalg.eig(balanced)[1]
        require(np.linalg.cond(vectors) < _WORST_CONDITION, "the highest derivatives have no modes")
        self.mixing = units @ vectors
        self.unmixing = np.linalg.inv(self.mixing)
        self._forcing = -self.unmixing @ inverse

    def initial_values(self, grid: Grid) -> Host:
        """The symbols at a grid's points."""
        residuals = [condition.residual for condition in self.conditions]
        jets = nodes.unknown_jets(residuals)
        require(not any(jet.payload.axes for jet in jets), "a derivative is given at the start")
        data = Program(nodes.substitute(residuals, dict.fromkeys(jets, ZERO)))
        values = stack(data(grid.coordinates(self.window.lower[:1])), grid.size)
        require(np.isfinite(values).all(), "the initial values are not finite")
        return np.asarray(-self._inverted(residuals, ()) @ values)

    def rates(self, grid: Grid, factors: Factors) -> Host:
        """What some terms do to the modes, as a matrix for each wave."""
        rates = np.zeros((*self.mixing.shape, len(grid.copies)), complex)
        for jet, column in factors.items():
            between = np.outer(self._forcing @ column, self.mixing[self._column(jet)])
            rates += between[..., None] * grid.derivative(jet.payload.axes)
        return rates

    def diagonal(self, grid: Grid, factors: Factors) -> Host:
        """What they do to each mode by itself."""
        return np.asarray(np.einsum("iik->ik", self.rates(grid, factors)))

    def mean_factors(self, grid: Grid, state: Host, time: Host) -> Factors:
        """The factors of all terms about a state, with those that vary at their means."""
        values = self._factors(grid.coordinates(time), None, self._jets_of(grid, state))
        means = np.nan_to_num(stack(values, grid.size).mean(axis=1), posinf=0, neginf=0)
        return self.constant | dict(zip(self._jets, means.reshape(-1, len(state)), strict=True))

    def split(self, grid: Grid, state: Host, times: Host) -> Split:
        """The split for a slab that starts from a state. Its ``rest`` takes modes at the times."""
        rates = self.diagonal(grid, self.mean_factors(grid, state, times[:1]))
        coupling = self.rates(grid, self.constant) - np.eye(len(state))[..., None] * rates
        data = self._rest.data(grid.coordinates(times if self._is_timed else times[:1]))
        data = [
            np.reshape(values, (-1, grid.size)) if np.ndim(values) else values for values in data
        ]

        def rest(modes: Host) -> Host:
            values = np.empty((*modes.shape[:2], grid.size))
            for row, value in enumerate(self._rest(data, self._jets_of(grid, modes))):
                values[:, row] = value
            total = self._forcing @ grid.spectra(values)
            for column in range(len(state)):
                total += coupling[:, column] * modes[:, column, None]
            return np.asarray(total)

        return Split(rates, rest)

    def _jets_of(self, grid: Grid, modes: Host) -> list[Host]:
        spectra, jets = self.mixing @ modes, []
        for jet in self._jets:
            column, axes = self._column(jet), jet.payload.axes
            own = spectra[..., column, :]
            jets.append(
                grid.values(own * grid.derivative(axes))
                if axes
                else grid.values(own) + self.offsets[column]
            )
        return jets

    def _column(self, jet: Node) -> int:
        return self.symbols.index(jet.payload.symbol)

    def _inverted(self, residuals: list[Node], axes: tuple[int, ...]) -> Host:
        """The inverse of the matrix by which one derivative of the symbols enters."""
        columns = [_constants(residuals, nodes.jet(symbol, axes)) for symbol in self.symbols]
        require(all(column is not None for column in columns), "a leading factor varies")
        matrix = np.array(columns).T
        require(np.linalg.slogdet(matrix)[0], "a field has no rate of change or no initial value")
        return np.linalg.inv(matrix)


def _constants(residuals: list[Node], jet: Node) -> Host | None:
    factors = partial(residuals, jet)
    is_constant = all(factor.op == "constant" for factor in factors)
    return np.array([factor.payload for factor in factors]) if is_constant else None


def _require_plain(form: StrongForm, equations: list[Relation], conditions: list[Relation]) -> None:
    """Waves need a whole box, and equations that do not switch from place to place."""
    extent, patches = form.extent, [p for r in form.stated for p in r.region.patches]
    require(
        type(extent.solid) is BoxSolid
        and set(form.problem.periods) == set(extent.axes[1:])
        and all(patch.kind == "interior" and patch.mask is ONE for patch in patches)
        and all(symbol.axes == extent.axes for symbol in form.symbols)
        and len(equations) == len(conditions) == len(form.symbols),
        "it is not a problem of initial values alone in a periodic box",
    )
    residuals = [equation.residual for equation in equations]
    steps = nodes.walk(relation.residual for relation in form.stated)
    switches = [*switch_levels(residuals), *nodes.fixed_tests(residuals)]
    require(
        not is_opaque(residuals)
        and all(switch.axes <= {TIME} for switch in switches)
        and not any(n.op is nodes.across for n in nodes.walk(residuals))
        and not any(n.op in nodes.COMPARISONS and n.traits & UNKNOWN for n in steps),
        "the equations may not be smooth",
    )
