"""An evolution with no space: ordinary differential equations, and algebraic ones beside them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rfsolve.arrays import Host
from rfsolve.budget import Budget
from rfsolve.discrete.radau import Stencil
from rfsolve.problem.evolution import Evolution
from rfsolve.symbolic import nodes
from rfsolve.symbolic.batches import for_few_points
from rfsolve.symbolic.derivatives import is_linear, partials
from rfsolve.symbolic.nodes import ONE, TIME, UNKNOWN, ZERO, Node
from rfsolve.symbolic.program import Program, stack


class Jacobians(NamedTuple):
    """By the order of the rates, rows by symbols."""

    terms: Host

    def at(self, shifts: Host) -> Host:
        """Their sum with each shift's powers."""
        return np.tensordot(shifts[:, None] ** np.arange(len(self.terms)), self.terms, 1)


class Ordinary:
    """The equations' rows, and their Jacobians."""

    @nodes.in_bulk()
    def __init__(self, evolution: Evolution, budget: Budget) -> None:
        problem, rates = evolution.spatial, evolution.rates
        self._places = {nodes.jet(symbol): i for i, symbol in enumerate(problem.symbols)}
        self._shape = evolution.order + 1, len(self._places), len(self._places)
        held = [nodes.jet(symbol) for symbol in evolution.held_twins]
        plain = {nodes.jet(s): rate for s, rate in rates.items() if not rate.is_store}
        stores = {nodes.jet(s): rate.stored for s, rate in rates.items() if rate.is_store}
        self._orders = [0] * len(self._places) + [rate.order for rate in plain.values()]
        self._columns = [*self._places.values(), *(self._places[r.stored] for r in plain.values())]
        jets, slopes = [*self._places, *plain, *stores], dict[tuple[int, int, int], Node]()
        chains = {jet: self._chain(*rates.get(jet.payload.symbol, (jet, 0)), held) for jet in jets}
        for row, relation in enumerate(problem.relations):
            budget.require()
            for jet, outer in zip(relation.jets, relation.factors, strict=True):
                for order, column, inner in chains[jet]:
                    key, term = (order, row, column), outer if inner is ONE else outer * inner
                    slopes[key] = slopes[key] + term if key in slopes else term
        # The row of a held number is always met, so that Newton's method leaves it as it is.
        for row, jet in enumerate(held, len(problem.relations)):
            slopes[0, row, self._places[jet]] = ONE
        residuals = [relation.residual for relation in problem.relations] + [ZERO] * len(held)
        switches = (n for n in nodes.walk(residuals, nodes.Lacking(UNKNOWN)) if n.op is np.where)
        tests = [*dict.fromkeys(n.args[0] for n in switches if n.args[0].traits & UNKNOWN)]
        self._rows, self._tests = (
            for_few_points(residuals, jets + tests),
            for_few_points(tests, jets),
        )
        self._slopes, self._has_tests = for_few_points([*slopes.values()], jets), bool(tests)
        self._stores = Program([*stores.values()], [*self._places])
        self._entries = tuple(np.array([*slopes]).T)
        self.is_linear = all(is_linear(evolution.valued(own), ()) for own in residuals) and not any(
            evolution.valued(slope).traits & UNKNOWN for slope in slopes.values()
        )
        self.is_constant = self.is_linear and not any(TIME in own.axes for own in slopes.values())
        """Whether the Jacobians are."""

    def _chain(self, stored: Node, order: int, held: list[Node]) -> list[tuple[int, int, Node]]:
        """The order of a rate, with each column that it depends on and its derivative by that."""
        free = [jet for jet in nodes.unknown_jets([stored]) if jet not in held]
        (slopes,) = partials([stored], set(free))
        return [(order, self._places[jet], slopes.get(jet, ZERO)) for jet in free]

    def rows(self, stencil: Stencil) -> Callable[[Host], Host]:
        """What takes some stacks to their rows, by stack and time.

        The first throws the switches for all, or a difference of rows would have their jumps.
        """
        data = self._rows.data(times := {TIME: stencil.times})
        tested = self._tests.data(times) if self._has_tests else []

        def rows(stacks: Host) -> Host:
            found = np.empty((len(stacks), len(stencil.times), self._shape[1]))
            inputs = self._inputs(stacks, stencil)
            if self._has_tests:
                inputs += self._tests(tested, [own[0] for own in inputs])
            for row, values in enumerate(self._rows(data, inputs)):
                found[..., row] = values
            return found

        return rows

    def jacobians(self, stack_: Host, stencil: Stencil) -> Jacobians:
        """Those at a stencil of one time."""
        data = self._slopes.data({TIME: stencil.times})
        slopes = self._slopes(data, [own[0] for own in self._inputs(stack_[None], stencil)])
        terms = np.zeros(self._shape)
        terms[self._entries] = stack(slopes, 1)[:, 0]
        return Jacobians(terms)

    def _inputs(self, stacks: Host, stencil: Stencil) -> list[Any]:
        inputs = list((stencil.derivatives[:, None] @ stacks)[self._orders, :, :, self._columns])
        if self._stores.outputs:
            values = list(np.moveaxis(stencil.nodes @ stacks, 2, 0))
            stored = self._stores({TIME: stencil.node_times}, None, values)
            inputs += ((own - own[:, :1]) @ stencil.differences.T for own in stored)
        return inputs
