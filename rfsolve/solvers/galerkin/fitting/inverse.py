"""Parameters fitted to observations, by the weak form.

The form holds the Parameters, so the equations are solved as ever, and the misfit is a function of
those alone. Each space has its own least misfit, which the estimate covers.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from rfsolve.adapt.galerkin.consistency import completed
from rfsolve.adapt.galerkin.estimate import Estimate, estimate
from rfsolve.adapt.galerkin.newton import converge, correction, factorise
from rfsolve.adapt.galerkin.norms import by_unknown, norms
from rfsolve.adapt.galerkin.posedness import Probe, random_waves, require_finite_data
from rfsolve.adapt.galerkin.rounds import Round, first_space, halves_of, space_on
from rfsolve.adapt.galerkin.start import first_state, on_first_branch
from rfsolve.adapt.loop import adapt
from rfsolve.adapt.newton import Iterate
from rfsolve.arrays import Host
from rfsolve.budget import Stalled
from rfsolve.context import Context
from rfsolve.discrete.galerkin.derivation import weak_form
from rfsolve.discrete.galerkin.factorization import Factorization
from rfsolve.discrete.galerkin.form import Form
from rfsolve.discrete.galerkin.functions import transferred
from rfsolve.discrete.galerkin.kernel import Kernel
from rfsolve.discrete.galerkin.mesh import Features
from rfsolve.discrete.galerkin.meshing import first_mesh, graded
from rfsolve.discrete.galerkin.space import Space
from rfsolve.discrete.galerkin.system import System
from rfsolve.errors import ProblemError
from rfsolve.problem.controls import are_linear, parameters_of
from rfsolve.problem.fluxes import is_first_order
from rfsolve.problem.narrow.terms import terms_of
from rfsolve.problem.noise import NoiseLevels
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.problem.unknowns import Parameter
from rfsolve.results.answer import Answer
from rfsolve.results.solution import Solution
from rfsolve.solvers.fitting.marquardt import FIRST_RADIUS, Minimum, descend, is_finite
from rfsolve.solvers.fitting.misfit import BETTER, SAME, weights_of
from rfsolve.solvers.galerkin.fitting.equation_error import MOST_LOADS, starts_from_data
from rfsolve.solvers.galerkin.fitting.errors import fit_estimate
from rfsolve.solvers.galerkin.fitting.misfit import Trial, accuracy_for
from rfsolve.solvers.galerkin.fitting.readings import StateReadings
from rfsolve.solvers.galerkin.sensitivity import tangents, without_held
from rfsolve.solvers.galerkin.steady import SteadySolver
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import ONE, Node, Symbol

# The descent stops at this share of the tolerance.
_DESCENT_SHARE = 0.02
# Starts are compared on spaces until one of those has an error below this.
_RESOLVED = 0.03
# Spaces on which the descent may fail to settle.
_MOST_FAILURES = 4
# Polynomials need about so many modes for each wave that they are to show.
_MODES_PER_LOAD = 1.5
# A number is bound by a constraint if the loads that keep that make this much of its effect.
_BOUND = 1e-2


class _Fitter(SteadySolver):
    """Finds the least misfit on one space after another."""

    _found: Minimum[Trial]
    _missed: Features | None

    def __init__(self, space: Space, guesses: Mapping[Symbol, Node], context: Context) -> None:
        super().__init__(space, guesses, context)
        if space.form.is_linear and space.form.denominators.outputs:
            self.space = on_first_branch(system := System(space, self._waves), self._first(system))
        form, self._noise = space.form, NoiseLevels(space.form.problem)
        self._kernels = {r: Kernel([r.residual], form.inputs) for r in self._noise.precisions()}
        self._is_convex = are_linear(form.problem) or not form.held
        self._is_searching, self._failures = not self._is_convex, 0

    def __call__(self, space: Space, last: Round | None) -> Round:
        found = super().__call__(space, last)
        return replace(found, missed=found.missed or self._missed)

    def _converge(self, system: System, last: Round | None) -> Iterate[Factorization]:
        readings, found = StateReadings(system.space, self._kernels), None
        if last and not self._found.point.undetermined:
            start = transferred(system.space, last.space, last.state[None])[0]
            found = self._descend(
                system, readings, self._admissible(system, start), self._found.second
            )
        if found and last and not found.point.signs <= self._found.point.signs:
            # Finer cells show that the last fit lay past a diffusivity of zero.
            found, self._is_searching = None, True
        found = found or self._descend(system, readings, self._first(system))
        if self._is_searching:
            found = self._search(system, readings, found)
        if not found:
            require_finite_data(system)
            raise Stalled(
                "at the parameters' guesses no solution was found, or what is observed is NaN: "
                "give other guesses"
            )
        tol = self._context.tol
        while found.is_settled and self._noise.reweigh(
            found.point.scatter, max(tol, last.estimate.error / 10 if last else 0.0)
        ):
            found = self._settle(
                replace(found.point, weights=weights_of(self._noise, readings.rows))
            )
        self._found, trial = found, found.point
        self._missed = None if self._is_convex else _moved_features(trial)
        return Iterate(trial.state, trial.factors, found.change, _is_sound(found))

    def _trial(self, readings: StateReadings, factors: Factorization, state: Host) -> Trial | None:
        trial = Trial(
            readings, weights_of(self._noise, readings.rows), factors, state, self._context
        )
        return trial if is_finite(trial) else None

    def _descend(
        self, system: System, readings: StateReadings, start: Host, second: Host | None = None
    ) -> Minimum[Trial] | None:
        """The minimum downhill from a state's numbers; None if those have no solution."""
        trial = self._solved(system, readings, start)
        return self._settle(trial, second) if trial else None

    def _solved(self, system: System, readings: StateReadings, start: Host) -> Trial | None:
        solved = converge(system, start, accuracy_for(self._context.tol), self._context)
        if not solved or not solved.is_settled:
            return None
        return self._trial(readings, solved.factors, solved.state)

    def _settle(self, trial: Trial, second: Host | None = None) -> Minimum[Trial]:
        radius = np.inf if self._is_convex else FIRST_RADIUS
        return descend(trial, _DESCENT_SHARE * self._context.tol, radius, second)

    def _search(
        self, system: System, readings: StateReadings, found: Minimum[Trial] | None
    ) -> Minimum[Trial] | None:
        """The best of a minimum and of those below the starts that the data give."""

        def origins() -> Iterator[Trial | None]:
            yield found and found.point
            if begun := _begun(system, self._first(system), self._context):
                yield self._trial(readings, *begun)

        if found and found.point.is_plausible:
            return found
        for start in (own for origin in origins() if origin for own in starts_from_data(origin)):
            other = self._solved(system, readings, start)
            if not other:
                continue
            # A start that leads to a better minimum is soon lower than the one that is known.
            rough = descend(other, SAME / 3, FIRST_RADIUS, is_rough=True)
            if not found or rough.cost < BETTER * found.cost:
                lower = self._settle(rough.point)
                # A start far out may reach equations so degenerate that any fields solve them.
                found = lower if not found or _is_sound(lower) >= _is_sound(found) else found
            if found.point.is_plausible or _is_confirmed(found, rough.point):
                break
        return found

    def _estimate(self, factors: Factorization, state: Host, sizes: Host) -> Estimate:
        found, trial = self._found, self._found.point
        is_sound = _is_sound(found)
        forward = completed(estimate(factors, state, trial.sizes), factors, state, trial.sizes, 0.0)
        self._is_searching &= forward.error > _RESOLVED or self._missed is not None
        if is_sound:
            # Numbers can absorb the error of cells that are too coarse for their true values.
            return forward if forward.error > _RESOLVED else fit_estimate(found)
        self._failures += 1
        is_resolved = forward.error < _RESOLVED / 10 and self._missed is None
        if is_resolved or self._failures > _MOST_FAILURES:
            raise trial.failure()
        return forward

    def standard_errors(self) -> dict[str, float]:
        """Those of the last fit."""
        return self._found.point.standard_errors(self._noise)


def _is_sound(found: Minimum[Trial]) -> bool:
    return found.is_settled and not found.point.undetermined


def _is_confirmed(found: Minimum[Trial], other: Trial) -> bool:
    """Whether a minimum explains most of the data, and a start from those led to it too."""
    distance = float(np.linalg.norm((other.numbers - found.point.numbers) * found.point.scales))
    return found.is_settled and found.point.explains_the_data and distance < SAME


def _moved_features(trial: Trial) -> Features | None:
    """Narrow bumps in the data that the numbers place, if the cells are too wide for them."""
    form, mesh, problem = (
        trial.space.form,
        trial.space.cells.mesh,
        copy.copy(trial.space.form.problem),
    )
    values = dict(zip(map(nodes.jet, form.held), map(nodes.constant, trial.numbers), strict=True))
    fixed = nodes.substitute([r.residual for r in problem.relations], values)
    stated, extent = [r.residual for r in problem.relations], problem.domain.extent
    if terms_of(fixed, extent, False) == terms_of(stated, extent, False):
        return None
    pairs = zip(problem.relations, fixed, strict=True)
    problem.relations = [Relation(r.region, residual, r.label) for r, residual in pairs]
    features = (first_mesh(replace(form, problem=problem)) or mesh).features
    return features if len(graded(mesh.with_features(features)).lower) > len(mesh.lower) else None


def _begun(system: System, start: Host, context: Context) -> tuple[Factorization, Host] | None:
    """The factors at a start, and the start, which is a solution if the form is linear."""
    try:
        if not (factors := factorise(system, start, 0.0, context)):
            return None
        step = correction(factors, start)
    except np.linalg.LinAlgError:
        return None
    return (factors, start + step * system.form.is_linear) if np.isfinite(step).all() else None


def _released(form: Form, choices: Sequence[Symbol]) -> Form:
    """The form with one of some numbers left to a constraint: if it can be, still linear."""
    forms = [replace(form, held=[s for s in form.held if s != own]) for own in choices]
    return next((own for own in forms if own.is_linear), forms[0])


def _with_free_numbers(
    space: Space, guesses: Mapping[Symbol, Node], context: Context
) -> Space | None:
    """A space that holds only the numbers that no constraint binds.

    None if those do not determine the fields, so that the data stand in for conditions.
    """
    form = space.form
    for constraint in form.constraints:
        symbols = [jet.payload.symbol for jet in constraint.jets]
        if all(isinstance(symbol.owner, Parameter) for symbol in symbols):
            if not (choices := [symbol for symbol in symbols if symbol in form.held]):
                return None
            form = _released(form, choices)
    while True:
        space = space if form is space.form else Space(form, space.traces)
        system = System(space, random_waves(form, context.rng))
        if not (begun := _begun(system, first_state(system, guesses, context), context)):
            return None
        factors, state = begun
        try:
            (probe := Probe(factors)).require_unique()
        except ProblemError:
            return None
        if not form.spare:
            return space
        moves = without_held(space, tangents(factors, state, _BOUND**2))
        units = by_unknown(space, factors.at.units)
        bound = [
            symbol
            for symbol, move in zip(form.held, moves, strict=True)
            if probe.imbalance(move, units) > _BOUND * (norms(space, move) / units).max()
        ]
        if not bound:
            return space
        form = _released(form, bound)


def _fine_enough(space: Space, tol: float) -> Space:
    """A space with enough modes to draw the fields through the readings."""
    count = sum(len(measurement.values) for measurement in space.form.problem.measurements)
    while len(space.cells) * space.modes < _MODES_PER_LOAD * min(count, MOST_LOADS):
        mesh = space.cells.mesh
        mesh = graded(mesh.with_features(halves_of(mesh, space.cells.boxes)))
        space = space_on(space.form, mesh, space.degree, tol)
    return space


def fit(
    problem: Problem, guesses: Mapping[Symbol, Node], guess: Solution | None, context: Context
) -> Answer | None:
    """The solution that misses the observations least; None if the weak form cannot find it."""
    if not (form := weak_form(problem, parameters_of(problem))):
        return None
    observed = [measurement.residual for measurement in problem.measurements]
    is_readable = is_first_order(observed, form.fields[: form.traced]) and all(
        prior.region.mask_of("interior") is ONE and not prior.residual.axes
        for prior in problem.penalties
    )
    space = first_space(form, context.tol, guess) if is_readable else None
    if not (space := space and _with_free_numbers(space, guesses, context)):
        return None
    if space.form.held and not are_linear(problem):
        space = _fine_enough(space, context.tol)
    fitter = _Fitter(space, guesses, context)
    found = adapt(fitter.space, fitter, context)
    answer = found.answer(found.state, found.estimate)
    return answer._replace(standard_errors=fitter.standard_errors())
