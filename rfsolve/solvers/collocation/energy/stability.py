"""An energy's second variation at a stationary state, as an eigenvalue problem.

The state is a minimum if the lowest value is positive. The search for modes that cells would skip,
in wells, layers and short waves, is then that of ``eigs``.
"""

from __future__ import annotations

import copy
from dataclasses import replace

import numpy as np

from rfsolve.adapt.collocation.start import as_data
from rfsolve.arrays import Host
from rfsolve.budget import Stuck
from rfsolve.context import Context
from rfsolve.errors import ConvergenceError, ProblemError
from rfsolve.geometry.integration import gauss_nodes
from rfsolve.problem.pencil import Pencil, coefficients, pilot, size_of
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.problem.unknowns import Parameter
from rfsolve.problem.variation import variation_label
from rfsolve.results.expansion import Expansion, Functions
from rfsolve.results.solution import Solution
from rfsolve.solvers.collocation.energy.dips import MODE_NODES
from rfsolve.solvers.collocation.spectra.eigs import by_least_squares
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import ZERO, Jet, Symbol

# Only the value's sign matters.
_TOL = 0.1


class SecondVariation:
    """That of some equations that make an energy stationary, around some functions."""

    def __init__(self, equations: Problem, base: Functions) -> None:
        problem, extent = copy.copy(equations), equations.domain.extent
        data = {symbol: as_data(base, symbol, extent.axes) for symbol in problem.symbols}
        varied = {variation_label(s): s for s in data if not s.owner.is_auxiliary}
        value, self.masses = Parameter("the least curvature"), dict[Symbol, float]()
        """Each symbol's weight in the norm, which makes the values free of units."""
        problem.unknowns = [*problem.unknowns, value]
        problem.totals = [_linearised(total, data) for total in problem.totals]
        problem.relations = [_linearised(relation, data) for relation in problem.relations]
        for i, relation in enumerate(problem.relations):
            if symbol := varied.get(relation.label):
                self.masses[symbol] = _modulus(relation, symbol)
                inertia = self.masses[symbol] * value.nodes[0] * nodes.jet(symbol)
                problem.relations[i] = relation.moved(relation.region, relation.residual - inertia)
        self._pencil, self._flat = Pencil(problem, value), np.zeros(len(extent.axes))

    @property
    def is_rough(self) -> bool:
        """Whether all short enough waves lower the energy."""
        return not self._pencil.has_lowest

    @property
    def is_firm(self) -> bool:
        """Whether the softest modes are short waves that raise the energy, as all waves do."""
        bands = self._pencil.dispersion
        return bool(bands and bands.dips and self._pencil.is_plainly_positive)

    @property
    def wavenumbers(self) -> Host:
        """By axis, the greatest of the short waves along which the density curves down most."""
        dips = bands.dips if (bands := self._pencil.dispersion) else []
        return np.asarray(np.abs([self._flat, *(d.wave for d in dips if d.bottom < 0)]).max(axis=0))

    def softest(self, guess: Solution, context: Context) -> tuple[float, Expansion]:
        """The least curvature of the energy, along a mode; and that mode."""
        rough = replace(context, tol=_TOL, best=None)
        try:
            values, (mode,) = by_least_squares(self._pencil, 1, None, rough, None, guess)
        except (ConvergenceError, ProblemError):
            context.budget.require()
            raise Stuck("a stationary state was found, but not whether it is a minimum") from None
        assert isinstance(mode.functions, Expansion)
        interior, functions = self._pencil.problem.domain.interior, mode.functions
        points, weights, _ = gauss_nodes(interior, functions.windows(), MODE_NODES)
        squares = functions.jets([Jet(symbol, ()) for symbol in self.masses], points) ** 2
        return float(values[0].real * ([*self.masses.values()] @ squares @ weights)), functions


def _linearised(relation: Relation, data: dict[Symbol, Symbol]) -> Relation:
    if relation.is_linear:
        at_rest = nodes.substitute([relation.residual], dict.fromkeys(relation.jets, ZERO))[0]
        return Relation(relation.region, relation.residual - at_rest, relation.label)
    known = {j: nodes.jet(data[j.payload.symbol], j.payload.axes) for j in relation.jets}
    terms = zip(nodes.substitute(relation.factors, known), relation.jets, strict=True)
    return Relation(relation.region, sum((f * jet for f, jet in terms), ZERO), relation.label)


def _modulus(relation: Relation, symbol: Symbol) -> float:
    """The size of a symbol's own terms, for the slowest wave that the domain holds."""
    box = relation.region.extent.box
    terms, rates = coefficients(relation, pilot(relation.region)), np.pi / (box.upper - box.lower)
    own = {jet: factor for jet, factor in terms.items() if jet.symbol == symbol}
    return float(np.mean(size_of(own, rates))) or 1.0
