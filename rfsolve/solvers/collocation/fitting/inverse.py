"""Fitting observations, subject to the equations.

The measurements are rows of the same least-squares system, with a small *data weight*. This is
penalty continuation: a great weight makes the fields follow the data and the parameters follow the
fields, which converges from far away. It is then eased until the equations hold to the tolerance.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rfsolve.adapt.collocation.estimate import Fit
from rfsolve.adapt.collocation.gauss_newton import Diverged, GaussNewton, first_values
from rfsolve.adapt.collocation.posedness import require_determined
from rfsolve.adapt.collocation.refine import can_climb, enriched, refined
from rfsolve.adapt.collocation.rounds import FIRST_EFFECTIVITY, Attempt, Collocator, Method
from rfsolve.adapt.collocation.scaling import balanced, rescaled
from rfsolve.adapt.collocation.start import through_the_data
from rfsolve.adapt.collocation.survey import first_mesh, first_space
from rfsolve.adapt.collocation.waves import resolving_modes
from rfsolve.adapt.newton import Effort, iterate
from rfsolve.arrays import Host
from rfsolve.budget import Stalled
from rfsolve.context import Context
from rfsolve.discrete.collocation.factorization import QRFactorization
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.discrete.collocation.system import CollocationSystem, RowValues
from rfsolve.errors import ProblemError
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.results.answer import Answer
from rfsolve.results.expansion import Functions
from rfsolve.solvers.collocation.fitting.locking import locking_error
from rfsolve.solvers.collocation.fitting.misfit import Tension
from rfsolve.solvers.collocation.fitting.noise import Noise
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import Node, Symbol

# A parameter may hang on a small term of high order, which magnifies the features' floor. Below
# this one, the damping would rival a weak regulariser.
_FLOOR = 1e-12
# With a misfit left, old factors would move the answer.
_EFFORT = Effort(factorisations=40, least_damping=1e-4, contraction=0.0)
_MOST_STAGES, _MOST_RETUNINGS = 50, 12
# Each stage keeps this much of the last one's weight.
_EASING = 0.2
_STAGE_ACCURACY = 0.1
# The equations rule once the weight times their softness is below this.
_STIFF = 0.1
# If they do not even at this weight, the data are standing in for conditions.
_FAINTEST = 1e-8
# That product cannot rise by this as the weight is eased, unless the mesh's error rivals the data.
_LEAP = 1.5
# Above this, something is fixed by neither equations nor data.
_LOOSE = 1e5
# A stage's mesh leaves a residual this far below the data's, or it would move the parameters.
_MESH_SHARE = 0.1
_LEAST_MISFIT = 1e-2
# The mesh is to blame if more degrees leave less than this of the residual.
_HELPED = 0.5
# Below this weight it gets the blame once a stage, as a rough solution gains little from degrees.
_STRONG = 0.1
# With residuals this far below the tolerance, the data agree with the equations.
_EXACT, _ROUND_OFF = 1e-4, 1e-12
# The weight for such data if a noise is stated, so that standard errors respect the equations.
_EXACT_WEIGHT = 1e-3
# Parameters that have shrunk by this much without settling are a common factor of an equation.
_COLLAPSE = 1e-20


class _WithMisfit(GaussNewton):
    """The residual of a fit to data never vanishes, so only its steps say when it has converged."""

    def __init__(
        self,
        factors: QRFactorization,
        values: RowValues,
        start: Host,
        tol: float,
        final: bool,
        last: float,
    ) -> None:
        super().__init__(factors, values, start, tol, final)
        fit = self.first
        self.change = fit.relative(fit.step.jets - values.jets)
        self.is_slight = self.change < min(max(fit.predicted, tol / 5), _STAGE_ACCURACY)
        """Whether the step may be only the mesh's own error, or round-off."""
        self._is_stalled = self.is_slight and self.change > last / 2
        self.enough = max(tol / 30, 0 if final else min(fit.predicted, 1e-2) / 100)

    def leaves_nothing(self, fit: Fit, values: RowValues) -> bool:
        return False

    def is_negligible(self, change: float) -> bool:
        return self._is_stalled or change <= self.enough


class Fitter:
    """Refines an inverse problem, easing the data weight as the mesh improves."""

    def __init__(self, problem: Problem, guesses: Mapping[Symbol, Node], context: Context) -> None:
        self._problem, self._guesses, self._context = problem, guesses, context
        self._noise = Noise(problem)

    def answer(self, space: FeatureSpace) -> Answer:
        """The checked fit: from the data if they draw the fields, else from the equations."""
        context, plain = self._context, space.with_floor(_FLOOR)
        drawn, start = through_the_data(plain, self._guesses, context)
        ways = [lambda: self._first(1.0, drawn, start), lambda: self._from_equations(plain, start)]
        if sum(len(m.values) for m in self._problem.measurements) <= 2 * (~space.form.varies).sum():
            ways.reverse()
        try:
            fit = self._eased(ways[0]())
        except (Diverged, Stalled, ProblemError) as failure:
            try:
                fit = self._eased(ways[1]())
            except (Diverged, Stalled, ProblemError):
                raise failure from None
        method = Method(self._converge, self._retuned, _MOST_RETUNINGS)
        found = Collocator(fit.step.expansion, context.tol, context, method).solve(fit.space)
        require_determined(found.latest, is_final=True)
        return found.answer()._replace(standard_errors=self._noise.standard_errors(found.latest))

    def drawn(self, space: FeatureSpace) -> Functions:
        """Fields that follow the data, and the controls that suit those."""
        drawn, start = through_the_data(space.with_floor(_FLOOR), self._guesses, self._context)
        return self._first(1.0, drawn, start).step.expansion

    def _stage(self, space: FeatureSpace, start: Functions) -> Fit:
        fit = self._converge(CollocationSystem(space, self._context), start, _STAGE_ACCURACY)
        require_determined(fit)
        Attempt(fit, _STAGE_ACCURACY).note(self._context)
        return fit

    def _first(self, weight: float, space: FeatureSpace, start: Functions) -> Fit:
        space = balanced(CollocationSystem(space, self._context), start)
        system = CollocationSystem(space.posing(objective=self._noise.precisions()), self._context)
        return self._stage(self._weighted(weight, system, system.sample(start)), start)

    def _from_equations(self, space: FeatureSpace, start: Functions) -> Fit:
        """Start from the forward solution, with whatever has a guess held there."""
        form, context = space.form, self._context
        regularised = {jet.payload.symbol for penalty in form.penalties for jet in penalty.jets}
        held = [
            Relation(form.interior, nodes.jet(symbol) - guess, f"the guess for {symbol.name}")
            for symbol, guess in self._guesses.items()
            if not symbol.axes or symbol in regularised
        ]
        system = CollocationSystem(space.posing(relations=[*form.relations, *held]), context)
        solver = Collocator(start, _LEAST_MISFIT * _MESH_SHARE**3, context)
        forward = solver.sketch(balanced(system, start))
        weight = _STIFF / Tension(forward).softness
        return self._first(weight, replace(forward.space, form=form), forward.step.expansion)

    def _eased(self, fit: Fit) -> Fit:
        """Lower the weight until the equations rule, unless the data agree with them anyway."""
        is_noisy = any(m.noise is not None for m in self._problem.measurements)
        exact, refined_at, slack = max(_EXACT * self._context.tol, _ROUND_OFF), _STRONG, np.inf
        for _ in range(_MOST_STAGES):
            now, weight, space = Tension(fit), fit.form.data_weight, fit.space
            if weight < _STRONG and (mesh := resolving_modes(fit)):
                # Cells that lack a free wave hold it at zero as the weight falls.
                fit = self._stage(space.on(mesh), fit.step.expansion)
                continue
            if weight * now.softness > _LOOSE:
                # At a fainter weight, the features' own error would seem to fix what is free.
                require_determined(fit, is_final=True)
            is_coarse = now.violation > _MESH_SHARE * weight * max(now.misfit, _LEAST_MISFIT)
            violation, finer = now.violation, None
            if is_coarse and weight < refined_at:
                refined_at, space = weight, _refined(fit)
            elif is_coarse or (now.misfit < _LEAST_MISFIT**2 and violation > exact):
                # Only more degrees tell the mesh's residual from the data's: cuts lower both.
                finer = _one_step(space.on(enriched(fit)), fit)
                # In the old unit: data that bend the fields far also change their size.
                violation = (then := Tension(finer)).violation * then.unit / now.unit
            if violation < exact and (weight <= _EXACT_WEIGHT or not is_noisy):
                return fit
            if finer and exact <= violation < _HELPED * now.violation:
                space = finer.space if can_climb(finer) else _refined(fit)
            if space is fit.space and weight * now.softness > _LEAP * slack:
                space = (space.on(enriched(fit)) if can_climb(fit) else _refined(fit)).with_floor(
                    0.0
                )
            slack = weight * now.softness if space is fit.space else np.inf
            if space is fit.space:
                if weight * now.softness <= _STIFF:
                    return fit
                if weight < _FAINTEST:
                    break
                space = self._weighted(_EASING * weight, fit.system, fit.step.jets)
            fit = self._stage(space, fit.step.expansion)
        raise ProblemError(
            "the solution is not unique: the conditions leave whole functions free, which noisy "
            "observations cannot determine; add conditions, or a regulariser"
        )

    def _weighted(self, weight: float, system: CollocationSystem, jets: Host) -> FeatureSpace:
        """A system's space, with the data weighed so that together their rows have this norm."""
        size = self._noise.size(system, system.linearise(jets).coefficients)
        objective = {r: weight / size * own for r, own in self._noise.precisions().items()}
        return system.space.posing(objective=objective, data_weight=weight)

    def _retuned(self, fit: Fit, tol: float) -> FeatureSpace:
        is_changed, weight = self._noise.reweigh(fit, tol), fit.form.data_weight
        goal = max(0.03 * tol, 0.1 * FIRST_EFFECTIVITY * fit.predicted)
        if fit.bias > goal and weight * (now := Tension(fit)).softness < 2 * _STIFF and now.is_bent:
            weight *= float(np.clip(0.5 * np.sqrt(goal / fit.bias), 0.02, 0.5))
            is_changed = True
        if weight < _FLOOR:
            raise Stalled(
                "the fit fades away as the equations are enforced: add conditions, or start nearer"
            )
        return self._weighted(weight, fit.system, fit.step.jets) if is_changed else fit.space

    def _converge(
        self,
        system: CollocationSystem,
        start: Functions,
        tol: float,
        final: bool = False,
        earlier: Fit | None = None,
    ) -> Fit:
        """Gauss-Newton with fresh Jacobians, and with scales that follow the parameters."""
        first, latest = first_values(system, start, earlier), None

        def linearise(state: Host, _: float) -> _WithMisfit:
            nonlocal system, latest
            values = latest.values_at(state)._replace(jets=state) if latest else first
            space = system.space if final else rescaled(system, state)
            if space.is_like(system.space):
                system = system.in_units(space.units)
            else:
                space = self._weighted(
                    space.form.data_weight, CollocationSystem(space, self._context), state
                )
                system = CollocationSystem(space, self._context)
            before = latest.first if latest else earlier
            factors = QRFactorization(
                system, values.coefficients, before.factors if before else None, 0.0
            )
            last = latest.change if latest else np.inf
            return (latest := _WithMisfit(factors, values, first.jets, tol, final, last))

        found = iterate(linearise, first.jets, _EFFORT)
        assert latest is not None
        fit = latest.first
        if (found and found.is_settled) or latest.is_slight:
            left = latest.change * (latest.change > latest.enough)
            now = Tension(fit)
            locking = locking_error(fit) if final and now.misfit > _EXACT * tol else 0.0
            return replace(fit, bias=now.bias + left + locking)
        _require_no_collapse(system, first.jets, latest.values.jets)
        require_determined(fit, is_final=True)
        raise Diverged(
            "the fit to the observations did not settle: start the parameters nearer their "
            "values, or add data or a regulariser"
        )


def drawn_start(
    problem: Problem, guesses: Mapping[Symbol, Node], activation: str | None, context: Context
) -> Functions:
    """A start that hardly depends on the guesses."""
    space = first_space(problem, activation, context)
    return Fitter(problem, guesses, context).drawn(space.on(first_mesh(space, None, context)))


def _refined(fit: Fit) -> FeatureSpace:
    return fit.space.on(refined(fit, fit.predicted / 30))


def _one_step(space: FeatureSpace, start: Fit) -> Fit:
    system = CollocationSystem(space, start.system.context)
    values = system.linearise(system.sample(start.step.expansion))
    factors = QRFactorization(system, values.coefficients)
    return Fit.of(factors, factors.step(values), values.jets)


def _require_no_collapse(system: CollocationSystem, first: Host, last: Host) -> None:
    form = system.form
    shrunk = (system.norms(last) < _COLLAPSE * system.norms(first)) & ~form.varies
    if names := [u.name for u, gone in zip(form.problem.unknowns, shrunk, strict=True) if gone]:
        raise ProblemError(
            "the solution is not unique, as the observations cannot determine "
            f"{' and '.join(names)} (an equation holds for any common factor): give one a value"
        )
