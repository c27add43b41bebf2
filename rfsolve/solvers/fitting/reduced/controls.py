"""What a problem says of its controls alone: their norms, regularisers and conditions."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array, vstack
from scipy.sparse.linalg import splu

from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.problem.controls import forward_problem
from rfsolve.problem.norms import TINY, ZERO_FIELD
from rfsolve.problem.observations import density_of
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation, Rows
from rfsolve.solvers.fitting.reduced.splines import Splines
from rfsolve.symbolic.nodes import Jet, Symbol

# A spline that barely reaches into the domain is fitted as if it had this share of the usual mass.
_LEAST_MASS = 1e-14


class _Term(NamedTuple):
    """A relation at the nodes of a rule, the roots of its weights, and a table for each jet."""

    rows: Rows
    roots: Host
    tables: list[csr_array]

    def linearised(self, coefficients: Host) -> tuple[Host, csr_array]:
        values, factors = self.rows.linearise([table @ coefficients for table in self.tables])
        parts = (diags_array(self.roots * f) @ t for f, t in zip(factors, self.tables, strict=True))
        return self.roots * values, sum(parts)


class Controls:
    """Those of a problem on some splines."""

    def __init__(self, problem: Problem, splines: Splines) -> None:
        self.problem, self.splines, forward = problem, splines, forward_problem(problem)
        interior = problem.domain.interior
        rules = {axes: splines.rule(interior, axes) for axes in {s.axes for s in splines.symbols}}
        volume = float(rules[splines.symbols[0].axes].weights.sum())
        self._means: dict[Symbol, tuple[Host, Host, csr_array]] = {}
        for symbol in splines.symbols:
            points, weights, _ = rules[symbol.axes]
            self._means[symbol] = (
                points,
                weights / weights.sum(),
                splines.at(Jet(symbol, ()), points),
            )
        self.mass: csr_array = sum(t.T @ diags_array(w) @ t for _, w, t in self._means.values())
        """Gives the mean squares."""
        numbers = {s: i for i, unknown in enumerate(problem.unknowns) for s in unknown.symbols}
        self.owners = np.concatenate(
            [
                np.full(place.stop - place.start, numbers[symbol])
                for symbol, place in splines.places.items()
            ]
        )
        """Each coefficient's unknown."""

        def term(relation: Relation) -> _Term:
            axes = tuple(sorted(relation.residual.axes))
            is_known = relation.region is interior and axes in rules
            sample = rules[axes] if is_known else splines.rule(relation.region, axes)
            tables = [splines.at(jet.payload, sample.points) for jet in relation.jets]
            return _Term(
                relation.at(sample), np.sqrt(sample.weights * density_of(relation, volume)), tables
            )

        self._penalties = [*map(term, problem.penalties)]
        self._conditions = [term(r) for r in problem.relations if r not in forward.relations]

    def projected(self, values: Callable[[Symbol, Host], Host]) -> Host:
        """The coefficients nearest to the symbols' values at any points."""
        return _nearest([(w, t, values(s, at)) for s, (at, w, t) in self._means.items()])

    def taken_from(self, splines: Splines, coefficients: Host) -> Host:
        """Those nearest to the functions of other splines."""
        return self.projected(lambda symbol, at: splines.at(Jet(symbol, ()), at) @ coefficients)

    def functionals(self, coarser: Controls, rows: Host) -> Host:
        """Linear functions of coarser splines, as functions of the part of these that they hold."""
        densities = _solved(coarser.mass, rows.T)
        parts = (
            table.T @ diags_array(weights) @ coarser.splines.at(Jet(symbol, ()), points)
            for symbol, (points, weights, table) in self._means.items()
        )
        return np.asarray(sum(parts) @ densities).T

    def coarsened(self, coefficients: Host, factor: int) -> Host:
        """Those of the nearest functions whose spans are so many times as long."""
        if not self.splines.breaks:
            return coefficients
        coarse = self.splines.with_spans(self.splines.most_spans // factor)
        samples = [
            (weights, coarse.at(Jet(symbol, ()), points), table @ coefficients)
            for symbol, (points, weights, table) in self._means.items()
        ]
        return self.taken_from(coarse, _nearest(samples))

    def norms(self, coefficients: Host) -> Host:
        """Each unknown's root mean square."""
        squares = coefficients * (self.mass @ coefficients)
        return np.asarray(
            np.sqrt(np.abs(np.bincount(self.owners, squares, len(self.problem.unknowns))))
        )

    def sizes(self, coefficients: Host) -> Host:
        """What their errors are relative to; next to nothing for other unknowns."""
        deviations = coefficients.copy()
        for symbol, (_, weights, table) in self._means.items():
            # Splines add up to one.
            deviations[self.splines.places[symbol]] -= weights @ (table @ coefficients)
        # No fit is exact enough to leave a constant with a deviation of mere round-off.
        spreads, norms = self.norms(deviations), self.norms(coefficients)
        return np.asarray(np.where(spreads > ZERO_FIELD * norms, spreads, norms) + TINY)

    def penalties(self, coefficients: Host) -> tuple[Host, csr_array]:
        """Rows whose squares add up to twice the energy, and their Jacobian."""
        return self._stacked(self._penalties, coefficients)

    def conditions(self, coefficients: Host) -> tuple[Host, csr_array]:
        """The same for the conditions, each row with a unit norm."""
        values, slopes = self._stacked(self._conditions, coefficients)
        weights = 1 / np.sqrt(slopes.power(2).sum(axis=1) + UNDERFLOW)
        return weights * values, diags_array(weights) @ slopes

    def _stacked(self, terms: list[_Term], coefficients: Host) -> tuple[Host, csr_array]:
        nothing = np.empty(0), csr_array((0, self.splines.size))
        values, slopes = zip(nothing, *(t.linearised(coefficients) for t in terms), strict=True)
        return np.concatenate(values), vstack(slopes, format="csr")


def _nearest(samples: list[tuple[Host, csr_array, Host]]) -> Host:
    """The coefficients that best meet some values, from their weights, their table and them."""
    mass = sum(table.T @ diags_array(weights) @ table for weights, table, _ in samples)
    moments = [table.T @ (weights * values) for weights, table, values in samples]
    return _solved(mass, np.sum(moments, axis=0))


def _solved(mass: csr_array, moments: Host) -> Host:
    ridge = diags_array(np.full(len(moments), _LEAST_MASS / len(moments)))
    return np.asarray(splu((mass + ridge).tocsc()).solve(moments))
