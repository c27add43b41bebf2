"""A weak form's rows at several times within a step."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from rfsolve.arrays import Host
from rfsolve.discrete.galerkin.boundary import Boundary
from rfsolve.discrete.galerkin.kernel import Sampled
from rfsolve.discrete.galerkin.system import Linearisation, System
from rfsolve.discrete.radau import Stencil
from rfsolve.symbolic.nodes import Node


class Stages:
    """A system at a stencil's times, whose data are evaluated once for any number of stacks."""

    def __init__(self, system: System, stencil: Stencil) -> None:
        self._system, self._stencil = system.at(stencil.times), stencil
        self._stores: dict[Sampled, Sampled] = {}

    def rows(self, stacks: Host, at: Linearisation) -> Host:
        """By stack and time."""
        system, states = self.bound(stacks)
        return system.residual(states, at).reshape(len(stacks), -1, stacks.shape[2])

    def bound(self, stacks: Host) -> tuple[System, Host]:
        """The system with the times and rates of some stacks, and their states."""
        system, stencil, space = self._system, self._stencil, self._system.space

        @cache
        def derived(order: int) -> tuple[Host, Host, Host]:
            """The channels, traces and numbers of a derivative; or, for 0, at the nodes."""
            matrix = stencil.derivatives[order] if order else stencil.nodes
            states = (matrix @ stacks).reshape(-1, space.size)
            channels = (
                space.lifted(states)[0] if space.form.has_sloped_rates else space.plain(states)
            )
            return channels, *space.parts(states)[1:]

        def with_rates(part: Sampled, boundary: Boundary | None) -> Sampled:
            def inputs(order: int, used: list[int]) -> list[Any]:
                channels, traces, numbers = derived(order)
                if boundary:
                    return boundary.inputs(channels, traces, numbers)
                return system.inputs(part, channels, numbers, used)

            return self._with_rates(part, inputs, len(stacks)) if part.kernel.rates else part

        states = (stencil.derivatives[0] @ stacks).reshape(-1, space.size)
        return system.with_parts(with_rates), states

    def _with_rates(
        self, part: Sampled, inputs: Callable[[int, list[int]], list[Any]], count: int
    ) -> Sampled:
        kernel, stencil, values = part.kernel, self._stencil, dict[Node, Host]()
        for order, places in kernel.rate_inputs.items():
            own = inputs(order, [*places.values()])
            values.update((jet, own[k]) for jet, k in places.items())
        if jets := [jet for jet, rate in kernel.rates.items() if rate.is_store]:
            if part not in self._stores:
                self._stores[part] = part.with_kernel(kernel.stores).at(stencil.node_times)
            found = self._stores[part].values(inputs(0, kernel.stores.used))
            for jet, stored in zip(jets, found, strict=True):
                by_node = stored.reshape(-1, count, len(stencil.nodes), stored.shape[-1])
                rates = stencil.differences @ (by_node - by_node[:, :, :1])
                values[jet] = rates.reshape(len(rates), -1, rates.shape[-1])
        return part.with_rates([values[jet] for jet in kernel.rates])
