"""A weak form as the stepper's lines: its factors, its error in space, and its next mesh."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from rfsolve.adapt.galerkin.coarsen import mergers
from rfsolve.adapt.galerkin.constitutive import with_constitutive_error
from rfsolve.adapt.galerkin.estimate import SPREAD_MARGIN, Estimate, estimate_over
from rfsolve.adapt.galerkin.norms import by_unknown
from rfsolve.adapt.galerkin.posedness import random_waves
from rfsolve.adapt.galerkin.quadrature import add_quadrature
from rfsolve.adapt.galerkin.refine import refined
from rfsolve.adapt.galerkin.rounds import space_on
from rfsolve.adapt.stepping.lines import Norm, Remeshed, Review
from rfsolve.adapt.stepping.step import Step
from rfsolve.arrays import Host
from rfsolve.context import Context
from rfsolve.discrete.galerkin.factorization import Factorization
from rfsolve.discrete.galerkin.functions import Stored, projected, transferred
from rfsolve.discrete.galerkin.kernel import Sampled, Site
from rfsolve.discrete.galerkin.mesh import Mesh
from rfsolve.discrete.galerkin.space import Space
from rfsolve.discrete.galerkin.stages import Stages
from rfsolve.discrete.galerkin.system import Linearisation, Pencil, System
from rfsolve.discrete.radau import Stencil
from rfsolve.linalg.pencils import growth_rates
from rfsolve.problem.evolution import Evolution
from rfsolve.results.trajectory import Stretch
from rfsolve.symbolic.nodes import ZERO


@dataclass(frozen=True)
class _Resolvents:
    factors: Factorization
    growth: float
    units: Host

    def solve(self, loads: Host) -> Host:
        return self.factors.solve(loads)


class _StepResponse(Factorization):
    """Factors whose responses are those at the end of a step, to loads that last all of it."""

    def __init__(self, step: Step, system: System, at: Linearisation) -> None:
        self.system, self.at, self._step = system, at, step

    def solve(self, loads: Host) -> Host:
        return self._step.response(loads[:, None].repeat(self._step.rule.stages, axis=1))[:, -1]


class WeakLines:
    def __init__(self, evolution: Evolution, space: Space, base: Mesh, waves: Host, context: Context) -> None:
        self._evolution, self.space, self._base, self._context = evolution, space, base, context
        self._waves, self.system, form = waves, System(space, waves), space.form
        self.symbols, self.is_linear = (form.fields, form.numbers), form.is_linear
        self.is_constant = form.is_constant
        self.is_dissipative = evolution.order == 1 and not any(u.is_complex for u in form.problem.unknowns)
        self._frozen = None
        self._misfits = None
        self._waited = 0

    @cached_property
    def norm(self) -> Norm:
        space, form = self.space, self.space.form
        levels = np.zeros((len(form.unknown_of), space.size))
        weights, count = np.zeros((len(form.problem.unknowns), space.size)), len(form.fields)
        shares = space.cells.volumes / space.cells.volumes.sum()
        for row, owner in enumerate(form.unknown_of):
            if row < count:
                space.parts(levels[row])[0][:, row, 0] = 1.0
                space.parts(weights[owner])[0][:, row] = shares[:, None]
            else:
                levels[row, space.number_start + row - count] = 1.0
                weights[owner, space.number_start + row - count] = 1.0
        order = [[*form.fields, *form.numbers].index(s) for s in form.problem.symbols]
        return Norm(np.ascontiguousarray(weights.T), levels[order])

    @cached_property
    def indices(self) -> Host:
        space, form = self.space, self.space.form
        found, own = np.ones(space.size, int), self._evolution.indices([*form.fields, *form.numbers])
        cells, traces, numbers = space.parts(found)
        cells[...], numbers[: len(form.numbers)] = own[: len(form.fields), None], own[len(form.fields) :]
        if form.has_sloped_rates:
            traces[...] = own[: form.traced]
        return found

    def start(self) -> Host:
        space, form, evolution = self.space, self.space.form, self._evolution
        count = len(form.fields)
        kernel = form.kernel([evolution.initial.get((s, k), ZERO) for k in range(evolution.order) for s in [*form.fields, *form.numbers]])
        self._misfits = np.zeros((len(space.cells), count))
        numbers = np.zeros((evolution.order, len(form.numbers)))

        def values_at(site: Site) -> Host:
            sampled = Sampled(kernel, site)
            values = sampled.stacked(sampled.values([]), 1).reshape(len(site.cells), evolution.order, -1, site.points.shape[2])
            numbers[...], own = values[0, :, count:, 0], values[:, 0, :count]
            self._misfits[site.cells] = site.moments((own - site.values(site.moments(own, space.modes))) ** 2, 1)[..., 0]
            return values[:, :, :count]

        states = projected(space, values_at, numbers)
        return states

    def rows(self, stencil: Stencil) -> Callable[[Host, Any], Host]:
        stages = Stages(self.system, stencil)
        return lambda stacks, resolvents: stages.rows(stacks, resolvents.factors.at)

    def factorised(self, stack: Host, stencil: Stencil, shifts: Host) -> _Resolvents:
        context, form = self._context, self.space.form
        if not (self.is_constant and self._frozen):
            system, (state,) = Stages(self.system, stencil).bound(stack[None])
            at = system.linearise(state)
            terms = system.rate_terms(state, at)
            self._frozen = system, at, terms, self._growth(at, terms, abs(shifts[0]))
        system, at, terms, growth = self._frozen
        factors = Factorization(system, at, np.zeros(form.traced), context.backend, context.budget, pencil=Pencil(terms, shifts))
        return _Resolvents(factors, growth, by_unknown(self.space, at.units))

    def _growth(self, at: Linearisation, terms: list[Linearisation], shift: float) -> float:
        """That of the reactions alone, in the mean over each cell."""
        space, form, width = self.space, self.space.form, self.space.form.dimension + 1
        count = len(form.fields)
        matrices = np.zeros((1 + len(terms), len(space.cells), count, count))
        for matrix, term in zip(matrices, [at, *terms], strict=True):
            for site, slopes in zip(space.sites, term.interior, strict=True):
                for (row, k), slope in slopes.items():
                    if not row % width and not k % width and k < count * width:
                        values = slope[:, 0] if np.ndim(slope) == 3 else np.full((1, 1), slope)
                        matrix[site.cells, row // width, k // width] = (values * site.weights).sum(axis=1)
        own = np.flatnonzero(self._evolution.indices(form.fields) == 0)
        if not matrices[0].any() or not len(own):
            return 0.0
        return float(growth_rates(matrices, shift).max())

    def loads(self, stack: Host, stencil: Stencil, resolvents: Any) -> Host:
        states, at = stencil.derivatives[0] @ stack, resolvents.factors.at
        return SPREAD_MARGIN * self.system.penalty_rows(states, at)

    def review(self, step: Step, sizes: Host, is_first: bool) -> Review:
        space, form = self.space, self.space.form
        response = np.sqrt(step.rule.weights @ self.norm.squares(step.in_space[step.rule.order :])) / sizes
        found, roughness = estimate_over(step.factors.resolvents.factors, step.states, step.rule.weights, sizes, response)
        if is_first:
            shares = space.cells.volumes / space.cells.volumes.sum()
            members = np.eye(len(sizes))[form.unknown_of[: len(form.fields)]]
            found = found.plus(0 * found.pollution, 4 * shares[:, None] * self._misfits @ members / sizes**2)
        return Review(found.squares.sum(axis=0), roughness, (found, sizes))

    def remeshed(self, step: Step, review: Review, excess: float, allowed: float) -> Remeshed | None:
        space, mesh, degree = self.space, self.space.cells.mesh, self.space.degree
        found, sizes = review.details
        self._waited += 1
        if excess > 0.5:
            mesh, degree = refined(space, found, 0.2 * found.error / excess)
            mesh = mesh.with_only(self._base.features)
        is_refined = len(mesh.lower) > len(space.cells.mesh.lower) or degree > space.degree
        if not is_refined and (self._waited & (self._waited - 1) and self._waited % 8):
            return None
        states = step.stencil.nodes[[0, step.rule.stages // 2, -1]] @ step.stack if excess > 1 else step.states[-1:]
        relative = space.parts(states)[0] / sizes[space.form.unknown_of[: len(space.form.fields)], None]
        count = len(space.cells)
        is_free = (mesh.children[space.cells.boxes] < 0) & (found.pollution.max(axis=1) < 0.03 * allowed / count)
        boxes = mergers(space, relative.swapaxes(0, 1).reshape(count, -1, space.modes), is_free, len(self._base.lower), (0.1 * allowed) ** 2 / count)
        if not is_refined and len(boxes) < 0.3 * count:
            return None
        new = space_on(space.form, mesh.merged(boxes), degree, self._context.tol)
        lines = WeakLines(self._evolution, new, self._base, self._waves, self._context)
        return Remeshed(lines, partial(transferred, new, space))

    def after(self, start: float, stop: float) -> WeakLines:
        return self

    @cached_property
    def _stored(self) -> Stored:
        return Stored(self.space)

    def stretch(self, times: Host, coefficients: Host) -> Stretch:
        fields, numbers = self._stored.coefficients(coefficients), self.space.parts(coefficients)[2]
        numbers = numbers[..., : len(self.space.form.numbers)].transpose(2, 0, 1).copy()
        return Stretch(times, self._stored.layout, fields.transpose(3, 2, 0, 1, 4), numbers)
