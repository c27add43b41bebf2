"""A steady problem, by its weak form."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rfsolve.adapt.context import Context
from rfsolve.adapt.estimate import estimate
from rfsolve.adapt.loop import Round, adapt, space_on
from rfsolve.adapt.newton import converge, correction, factorise
from rfsolve.adapt.norms import norms, sizes_of
from rfsolve.adapt.posedness import Probe
from rfsolve.adapt.refine import first_degree
from rfsolve.adapt.start import first_state
from rfsolve.arrays import EPSILON
from rfsolve.budget import ROUND_OFF, Stuck
from rfsolve.discrete.boundary import conditions_on
from rfsolve.discrete.form import Form
from rfsolve.discrete.functions import Stored, transferred
from rfsolve.discrete.galerkin import System
from rfsolve.discrete.meshing import first_mesh, like
from rfsolve.discrete.space import Space
from rfsolve.errors import ProblemError
from rfsolve.results.answer import Answer
from rfsolve.symbolic.nodes import Node, Symbol

# Newton's method stops at this share of the tolerance, or of the error that is expected if greater.
_NEWTON_SHARE = 0.02
# Spaces on which pseudo-time may fail to settle, and the error that each refines towards.
_MOST_UNSETTLED, _UNSETTLED_AIM = 4, 1e-2
# The error that a response to the random load is refined towards.
_PROBE_AIM = 0.05


def first_space(form: Form, context: Context, plan: object = None) -> Space | None:
    """The space to start from, unless some face has not one condition for each trace."""
    mesh, degree = first_mesh(form), first_degree(form.dimension, context.tol)
    if isinstance(plan, tuple) and plan[0].lower.shape[1] == form.dimension:
        mesh, degree = like(mesh, plan[0]), max(degree, plan[1])
    space = space_on(form, mesh, degree, context.tol)
    is_closed = all(
        (conditions_on(form, rim.site).sum(axis=1) == form.traced).all() for rim in space.rims
    )
    return space if is_closed else None


class _Solver:
    def __init__(self, form: Form, guesses: Mapping[Symbol, Node], context: Context) -> None:
        self._guesses, self._context = guesses, context
        box = form.problem.domain.extent.box
        self._waves = context.rng.normal(
            size=(form.spare + 1, len(form.fields), form.dimension + 1)
        )
        self._waves[..., 1:] *= 3 / (box.upper - box.lower)
        self._waves[..., 0] -= self._waves[..., 1:] @ (box.lower + box.upper) / 2
        self._rate, self._unsettled = 0.0, 0

    def __call__(self, space: Space, last: Round | None) -> Round:
        context, form = self._context, space.form
        system = System(space, self._waves)
        if last is None or form.is_linear:
            start = first_state(system, self._guesses)
        else:
            start = transferred(space, last.space, last.state)
        found = converge(system, start, _NEWTON_SHARE * context.tol, context, self._rate)
        if found is None:
            raise Stuck("no step")
        state, fine, self._rate = found.state, found.factors, found.rate
        lower_system = System(Space(form, space.traces, space), self._waves)
        lower = lower_system.space.nested(space, state[None])[0]
        coarse = factorise(lower_system, lower, found.rate, context)
        assert coarse
        lower += correction(coarse, lower)
        sizes = sizes_of(space, state, fine.at.units)
        checked = estimate(fine, coarse, state, lower, sizes)
        if found.rate:
            self._unsettled += 1
            if self._unsettled > _MOST_UNSETTLED:
                raise Stuck("there may be no solution")
            return Round(space, state, checked, min(_UNSETTLED_AIM, checked.error / 3))
        rounding = found.change + EPSILON * float((norms(space, state) / sizes).max())
        if last is None or checked.error <= context.tol or rounding > context.tol / 2:
            probe = Probe(fine, coarse)
            probe.require_unique()
            if rounding > context.tol / 2:
                raise Stuck(ROUND_OFF)
            if checked.error <= context.tol and not probe.is_resolved:
                checked = estimate(fine, coarse, probe.response, probe.lower, probe.sizes)
                return Round(space, state, checked, min(_PROBE_AIM, checked.error / 3))
            if checked.error <= context.tol < probe.imbalance(state, sizes):
                raise ProblemError(f"contradict {probe.imbalance(state, sizes)}")
        return Round(space, state, checked)


def solve_weakly(space: Space, guesses: Mapping[Symbol, Node], context: Context) -> Answer:
    """The answer, from a first space."""
    found = adapt(space, _Solver(space.form, guesses, context), context)
    stored = Stored(
        found.space,
        np.array(
            [
                found.state,
                found.estimate.difference * found.estimate.error / (found.estimate.distance or 1),
            ]
        ),
    )
    functions, error = stored.expansions()
    functions.plan = found.space.cells.mesh, found.space.degree
    return Answer(functions, found.estimate.error, [error], formulation="weak form")
