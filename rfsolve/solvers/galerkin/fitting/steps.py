"""Given steps of Radau's method, for linear equations whose coefficients do not change in time."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from functools import cached_property, partial

import numpy as np

from rfsolve.arrays import Host
from rfsolve.context import Context
from rfsolve.discrete.galerkin.factorization import Factorization
from rfsolve.discrete.galerkin.form import Form
from rfsolve.discrete.galerkin.functions import projected
from rfsolve.discrete.galerkin.kernel import Kernel, Sampled, Site
from rfsolve.discrete.galerkin.stages import Stages
from rfsolve.discrete.galerkin.system import Pencil, System
from rfsolve.discrete.radau import Radau
from rfsolve.problem.evolution import Evolution
from rfsolve.solvers.galerkin.fitting.misfit import diagonal_signs
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import TIME, Symbol

# Steps share their factors if their lengths agree to so many digits.
_EQUAL_DIGITS = 10


def can_transpose(evolution: Evolution, form: Form, data: Mapping[Symbol, Symbol]) -> bool:
    """Whether it is of that kind, its masses are symmetric, and it has only the data's values."""
    conditions = form.kernel([condition.residual for condition in form.conditions])
    channels = len(form.inputs) - len(form.numbers)
    graphs = nodes.walk([*form.interior.outputs, *conditions.outputs, *evolution.initial.values()])
    slopes = (
        slope
        for own in (form.interior, conditions)
        for (_, k), slope in own.slopes.items()
        if k < channels
    )
    return (
        form.is_linear
        and not any(TIME in slope.axes for slope in [*slopes, *form.rate_slopes])
        and not (form.constraints or form.has_timed_regions or conditions.rates)
        and form.traced == len(form.fields)
        and not evolution.indices(form.fields).any()
        and not any(rate.is_store for rate in evolution.rates.values())
        and all(
            row == k and not row % (form.dimension + 1)
            for own in form.interior.by_rates
            for row, k in own.slopes
        )
        and not any(
            n.op == "jet" and n.payload.axes and n.payload.symbol in data.values() for n in graphs
        )
    )


class Steps:
    """Those between some times. A kernel gives the first values, by order in time and by field."""

    def __init__(
        self, system: System, first: Kernel, rule: Radau, times: Host, context: Context
    ) -> None:
        self.system, self.first, self.rule, self.times, self.context = (
            system,
            first,
            rule,
            times,
            context,
        )
        self.stencils = [rule.stencils(*ends)[0] for ends in itertools.pairwise(times)]
        self.stages = [Stages(system, stencil) for stencil in self.stencils]
        rest = np.zeros((1, rule.order + rule.stages, system.space.size))
        bound, (state,) = Stages(system, rule.stencils(*times[:2])[2]).bound(rest)
        self._bound, self.at = bound, bound.linearise(state)
        self.terms = bound.rate_terms(state, self.at)
        self._factors: dict[float, Factorization] = {}

    @cached_property
    def signs(self) -> set[tuple[int, int, bool]]:
        """Those that the diffusivities and the masses have somewhere."""
        width = self.system.form.dimension + 1
        diffusive = (own for own in diagonal_signs(self.at) if own[0] % width)
        return {(0, *own) for own in diffusive} | {
            (1, *own) for own in diagonal_signs(self.terms[-1])
        }

    def factors(self, step: int) -> Factorization:
        """Those of a step's shifts."""
        length, context = float(self.times[step + 1] - self.times[step]), self.context
        if (key := round(np.log(length), _EQUAL_DIGITS)) not in self._factors:
            pencil, inertia = (
                Pencil(self.terms, self.rule.shifts / length),
                np.zeros(self.system.form.traced),
            )
            self._factors[key] = Factorization(
                self._bound, self.at, inertia, context.backend, context.budget, pencil=pencil
            )
            context.steps += 1
        return self._factors[key]

    def sampled_first(self, site: Site) -> Sampled:
        """The first values at a site."""
        return Sampled(self.first, site, self.times[:1])

    @cached_property
    def stacks(self) -> Host:
        """Each step's."""
        rule, space = self.rule, self.system.space

        def values_at(site: Site) -> Host:
            sampled = self.sampled_first(site)
            values = sampled.stacked(sampled.values(space.form.at_rest()), 1)
            return values.reshape(len(site.cells), rule.order, len(space.form.fields), -1)

        values = projected(space, values_at, np.zeros((rule.order, 0)))
        stacks = np.zeros((len(self.stages), rule.order + rule.stages, space.size))
        for step, (stack, stages) in enumerate(zip(stacks, self.stages, strict=True)):
            self.context.budget.require()
            stack[: rule.order], start = values, space.number_start
            rows, factors = stages.rows(stack[None], self.at)[..., :start], self.factors(step)
            stack[rule.order :, :start] = -rule.decoupled(
                partial(factors.solve_fields, transposed=False), rows
            )[0]
            values = rule.ends(stack, self.times[step + 1] - self.times[step])
        return self.context.budget.hold(stacks, stacks.size)
