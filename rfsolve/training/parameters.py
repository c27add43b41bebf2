"""One model for each real scalar unknown, with all their parameters in one flat vector."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rfsolve.arrays import Array, Host
from rfsolve.backend import Backend
from rfsolve.geometry.partition import Window
from rfsolve.models.ansatz import Ansatz, Pass
from rfsolve.models.jets import Operator, plain
from rfsolve.models.networks import Model, constant
from rfsolve.problem.problem import Problem
from rfsolve.results.expansion import JetPlan
from rfsolve.symbolic.nodes import Axes, Jet, Symbol
from rfsolve.training.terms import derivative_of


class Layout:
    """The models of a problem's symbols, whose parameters follow one another in their order."""

    def __init__(
        self, problem: Problem, model: Model, rng: np.random.Generator, backend: Backend
    ) -> None:
        self.backend, self.box = backend, problem.domain.extent.box
        self._axes = problem.domain.extent.axes
        self.models: dict[Symbol, Ansatz] = {}
        self.slices: dict[Symbol, slice] = {}
        self._columns: dict[Symbol, list[int]] = {}
        self.size = 0
        for symbol in problem.symbols:
            columns = [self._axes.index(axis) for axis in symbol.axes]
            if columns:
                ansatz = model.draw(self.box.lower[columns], self.box.upper[columns], rng, backend)
            else:
                ansatz = constant(
                    symbol.owner.by_symbol(symbol.owner.guess)[symbol].payload, backend
                )
            self.models[symbol], self._columns[symbol] = ansatz, columns
            self.slices[symbol] = slice(self.size, self.size + len(ansatz.initial))
            self.size += len(ansatz.initial)
        self.block_points = min(ansatz.block_points for ansatz in self.models.values())

    @property
    def initial(self) -> Host:
        """The parameters as they were drawn."""
        return np.concatenate([ansatz.initial for ansatz in self.models.values()])

    @property
    def is_outer(self) -> Host:
        """Which parameters are outer weights."""
        mask = np.zeros(self.size, bool)
        for symbol, part in self.slices.items():
            mask[part.stop - len(self.models[symbol].layers[-1].weights) : part.stop] = True
        return mask

    def bind(
        self, symbol: Symbol, points: Host, operators: Sequence[Operator]
    ) -> Callable[[Array], Pass]:
        """A symbol's model at points of the domain; the result takes its own parameters."""
        return self.models[symbol].bind(points[:, self._columns[symbol]], operators)

    def trained(self, theta: Array) -> Trained:
        """The models at given parameters."""
        models = {s: (model, theta[self.slices[s]]) for s, model in self.models.items()}
        return Trained(models, self.box, self._axes, self.backend)


@dataclass(frozen=True, eq=False)
class Trained:
    """Each symbol's model with its parameters: what the Solution of a loss wraps."""

    models: Mapping[Symbol, tuple[Ansatz, Array]]
    box: Window
    axes: Axes
    backend: Backend

    def jets(self, wanted: Sequence[Jet], points: Host, inner: Host | None = None) -> Host:
        """Derivatives at ``(n, d)`` points, as ``(jets, n)``."""
        values = np.empty((len(wanted), len(points)))
        for symbol, rows, _ in JetPlan(wanted).groups:
            operators = [plain(derivative_of(wanted[row])) for row in rows]
            model, theta = self.models[symbol]
            own = points[:, [self.axes.index(axis) for axis in symbol.axes]]
            for start in range(0, len(points), model.block_points):
                block = slice(start, start + model.block_points)
                values[rows, block] = self.backend.to_host(
                    model.bind(own[block], operators)(theta).values
                )
        return values

    def windows(self) -> list[Window]:
        """A model is smooth on the whole box."""
        return [self.box]
