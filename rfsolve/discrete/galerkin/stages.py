"""A weak form's rows at several times within a step."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from rfsolve.arrays import Host
from rfsolve.discrete.galerkin.boundary import Boundary
from rfsolve.discrete.galerkin.kernel import Sampled
from rfsolve.discrete.galerkin.system import Linearisation, System
from rfsolve.discrete.radau import Stencil


class Stages:
    """A system at a stencil's times, whose data are evaluated once for any number of stacks."""

    def __init__(self, system: System, stencil: Stencil) -> None:
        self._system, self._stencil = system, stencil
        parts = [*system.interior, *(part.sampled for part in system.boundaries)]
        parts += (part for own in system.sums for part in own)
        self._timed = {part: part.at(stencil.times) for part in parts}
        self._stores = {
            part: part.with_kernel(part.kernel.stores).at(stencil.node_times)
            for part in parts
            if any(rate.is_store for rate in part.kernel.rates.values())
        }

    def rows(self, stacks: Host, at: Linearisation) -> Host:
        """By stack and time."""
        system, states = self.bound(stacks)
        return system.residual(states, at).reshape(len(stacks), -1, stacks.shape[2])

    def bound(self, stacks: Host) -> tuple[System, Host]:
        """The system with the times and rates of some stacks, and their states."""
        system, stencil, space = copy.copy(self._system), self._stencil, self._system.space

        @cache
        def derived(order: int) -> tuple[Host, Host, Host]:
            """The channels, traces and numbers of a derivative; or, for 0, at the nodes."""
            matrix = stencil.derivatives[order] if order else stencil.nodes
            states = (matrix @ stacks).reshape(-1, space.size)
            channels = space.lifted(states)[0] if space.form.has_sloped_rates else space.plain(states)
            return channels, *space.parts(states)[1:]

        def inside(part: Sampled) -> Sampled:
            def inputs(order: int, used: list[int]) -> list[Any]:
                return system.inputs(part, derived(order)[0], derived(order)[2], used)

            return self._with_rates(part, inputs, len(stacks))

        def around(part: Boundary) -> Boundary:
            twin = copy.copy(part)
            twin.sampled = self._with_rates(
                part.sampled, lambda order, _: part.inputs(*derived(order)), len(stacks)
            )
            return twin

        system.interior = [*map(inside, system.interior)]
        system.boundaries = [*map(around, system.boundaries)]
        system.sums = [[*map(inside, parts)] for parts in system.sums]
        return system, (stencil.derivatives[0] @ stacks).reshape(-1, space.size)

    def _with_rates(
        self, part: Sampled, inputs: Callable[[int, list[int]], list[Any]], count: int
    ) -> Sampled:
        kernel, values = part.kernel, {}
        for order, places in kernel.rate_inputs.items():
            own = inputs(order, [*places.values()])
            values.update((jet, own[k]) for jet, k in places.items())
        if stores := self._stores.get(part):
            jets = (jet for jet, rate in kernel.rates.items() if rate.is_store)
            for jet, stored in zip(jets, stores.values(inputs(0, stores.kernel.used)), strict=True):
                by_node = stored.reshape(-1, count, len(self._stencil.nodes), stored.shape[-1])
                rates = self._stencil.differences @ (by_node - by_node[:, :, :1])
                values[jet] = rates.reshape(len(rates), -1, rates.shape[-1])
        return self._timed[part].with_rates([values[jet] for jet in kernel.rates])
