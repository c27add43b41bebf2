"""A steady problem, by its weak form."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from rfsolve.adapt.galerkin.audit import missed_by, missed_of_state
from rfsolve.adapt.galerkin.consistency import completed
from rfsolve.adapt.galerkin.estimate import Estimate, estimate
from rfsolve.adapt.galerkin.feedback import feedback_gain
from rfsolve.adapt.galerkin.newton import converge, factorise
from rfsolve.adapt.galerkin.noise import past_noise
from rfsolve.adapt.galerkin.norms import norms, sizes_of
from rfsolve.adapt.galerkin.posedness import (
    Probe,
    contradiction,
    random_waves,
    require_finite_data,
    require_regular,
)
from rfsolve.adapt.galerkin.resonance import doubtful_wave, has_short_waves, wavenumbers
from rfsolve.adapt.galerkin.rounds import Round, first_space
from rfsolve.adapt.galerkin.start import admissible, first_state, on_first_branch
from rfsolve.adapt.loop import adapt
from rfsolve.adapt.newton import Iterate
from rfsolve.adapt.softness import MOST_FOLDINGS, Metastable, round_off
from rfsolve.arrays import EPSILON, UNDERFLOW, Host, measured_against
from rfsolve.budget import NO_STEP, Stuck
from rfsolve.context import Context
from rfsolve.discrete.galerkin.derivation import weak_form
from rfsolve.discrete.galerkin.factorization import Factorization
from rfsolve.discrete.galerkin.functions import transferred
from rfsolve.discrete.galerkin.mesh import Features
from rfsolve.discrete.galerkin.reactions import conserving_change
from rfsolve.discrete.galerkin.space import Space
from rfsolve.discrete.galerkin.system import System
from rfsolve.errors import ProblemError
from rfsolve.geometry.sweep import MOST_SWEPT_DIMENSIONS
from rfsolve.problem.laws import Laws
from rfsolve.problem.norms import slight_unknowns
from rfsolve.problem.problem import Problem
from rfsolve.results.answer import Answer
from rfsolve.solvers.galerkin.wavelengths import hiding_places
from rfsolve.symbolic.nodes import Node, Symbol

# Newton's method stops at this share of the tolerance.
_NEWTON_SHARE = 0.02
# Spaces on which pseudo-time may fail to settle, and the error that each refines towards.
_MOST_UNSETTLED, _UNSETTLED_AIM = 6, 1e-2
# Within so many tolerances, an estimate is completed by the errors that jumps do not show.
_NEAR = 30.0
# An imbalance that a finer space changes by less than this fraction is the problem's own.
_PERSISTENT = 0.05
# An e-folding needs as many modes as so many radians do.
_GROWTH_MARGIN = 2.0
# The tolerance of a solve that only asks whether every mode is held.
_ROUGHLY = 1e-2


class SteadySolver:
    """Solves on one space after another. Fits and energies have a ``_converge`` of their own."""

    def __init__(self, space: Space, guesses: Mapping[Symbol, Node], context: Context) -> None:
        self._context, self._waves = context, random_waves(space.form, context.rng)
        self._first = partial(first_state, guesses=guesses, context=context)
        self._rate, self._unsettled, self._imbalance = 0.0, 0, 0.0
        self.space, self._start = space, np.zeros(space.size)
        if not space.form.is_linear:
            self._start = self._first(system := System(space, self._waves))
            self.space = on_first_branch(system, self._start)

    def __call__(self, space: Space, last: Round | None) -> Round:
        tol, system = self._context.tol, System(space, self._waves)
        found = self._converge(system, last)
        state, factors = found.state, found.factors
        sizes = sizes_of(space, state, factors.at.units)
        checked, aim = past_noise(partial(self._estimate, factors, state), factors, sizes)
        if not found.is_settled:
            return Round(space, state, checked, min(_UNSETTLED_AIM, checked.error / 3))
        if not space.form.is_linear:
            # What Newton's method leaves belongs to no cell.
            left = min(found.change, _NEWTON_SHARE * tol) / len(space.cells)
            checked = replace(checked, pollution=checked.pollution + left)
        rounding = found.change + EPSILON * float((norms(space, state) / sizes).max())
        aim, is_rough = aim and min(aim, tol), bool(aim) or checked.error > tol
        if last and is_rough and rounding < max(tol, checked.error) / 3:
            return Round(space, state, checked, aim)
        probe, afresh = Probe(factors), partial(factorise, system, state, 0.0, self._context)
        if not probe.is_resolved and not space.form.is_linear and checked.error <= tol:
            # The factors may be those of an earlier iterate.
            probe = Probe(afresh() or factors)
        probe.require_unique()
        if rounding > tol / 3 and rounding > checked.error / 100 and not aim:
            raise round_off(bool(wavenumbers(factors).any()))
        if is_rough:
            return Round(space, state, checked, aim)
        own = measured_against(norms(space, state, about_means=True), norms(space, state))
        if slight := slight_unknowns(space.form.problem, own / sizes, checked.errors):
            form = replace(space.form, nonzero=space.form.nonzero | slight)
            return self(Space(form, space.traces), Round(space, state, checked))
        if not probe.is_resolved:
            return Round(space, state, *probe.estimate())
        if space.form.switches_on_unknowns:
            gain = feedback_gain(factors, state, probe.response, tol * sizes)
            checked = checked.times(gain)
            if checked.error > tol:
                return Round(space, state, checked)
        waves = wavenumbers(factors)
        missed = _hidden_waves(factors, waves, probe) or missed_by(system, self._context.rng)
        if missed := missed or missed_of_state(space, state, tol):
            return Round(space, state, checked, missed=missed)
        is_short = has_short_waves(space, waves)
        if is_short and (wave := doubtful_wave(factors, probe, state, tol * sizes, afresh)):
            return Round(space, state, *wave.estimate())
        # Quadrature leaves an imbalance too, but refinement changes that.
        earlier, self._imbalance = self._imbalance, probe.imbalance(state, sizes)
        if self._imbalance > tol:
            if abs(self._imbalance - earlier) < _PERSISTENT * self._imbalance:
                raise contradiction(space.form)
            return Round(space, state, checked, checked.error / 10)
        require_regular(system, state, tol * sizes)
        return Round(space, _conserving(factors, state, checked, sizes, tol), checked)

    def _estimate(self, factors: Factorization, state: Host, sizes: Host) -> Estimate:
        found = estimate(factors, state, sizes)
        return completed(found, factors, state, sizes, _NEAR * self._context.tol)

    def _admissible(self, system: System, state: Host) -> Host:
        return admissible(system, state, partial(self._first, system))

    def _converge(self, system: System, last: Round | None) -> Iterate[Factorization]:
        form, context = system.form, self._context
        start = np.zeros(system.space.size) if last else self._start
        if last and not form.is_linear:
            start = self._admissible(
                system, transferred(system.space, last.space, last.state[None])[0]
            )
        found = converge(
            system, start, _NEWTON_SHARE * context.tol, context, self._rate, may_be_rough=True
        )
        if found is None:
            require_finite_data(system)
            if form.is_linear:
                raise ProblemError(
                    "the solution is not unique, as the conditions leave it undetermined"
                )
            raise Stuck(NO_STEP)
        self._rate = found.rate
        self._unsettled += not found.is_settled
        if self._unsettled > _MOST_UNSETTLED:
            raise Stuck(
                "neither Newton's method nor steps in pseudo-time settled, so there may be no "
                "solution; if there is one, give the field a guess near it"
            )
        return found


def _hidden_waves(factors: Factorization, rates: Host, probe: Probe) -> Features | None:
    """Cells too wide for a resonant mode, which the probe's smooth load would barely excite.

    Or for one that grows along a flow, and so scales the whole answer by its error.
    """
    space, stabilisation = factors.system.space, factors.at.stabilisation
    widths = space.cells.mesh.widths[space.cells.boxes]
    if space.form.is_advective:
        peclet = (stabilisation.speeds / (stabilisation.diffusivities + UNDERFLOW)).max(axis=1)
        growth = np.log(max(probe.amplification, 1.0)) / space.cells.mesh.widths[0]
        rates = np.maximum(rates, np.minimum(peclet, growth) * _GROWTH_MARGIN)
    is_wide = (rates * widths > space.degree).any(axis=1, keepdims=True)
    return hiding_places(space, rates * is_wide) if is_wide.any() else None


def _conserving(
    factors: Factorization, state: Host, found: Estimate, sizes: Host, tol: float
) -> Host:
    """A state that passes the conserved fluxes, but in cells where that would add to its error.

    The estimate does not hold the change, so that must also fit in what it leaves of ``tol``.
    """
    space, state = factors.system.space, state.copy()
    change = conserving_change(factors.system, state, factors.at)
    traced, volumes = space.form.traced, space.cells.volumes
    relative = change / sizes[space.form.unknown_of[:traced], None]
    squares = (relative**2).sum(axis=(1, 2)) * volumes / volumes.sum()
    slight = np.flatnonzero(squares <= found.squares.sum(axis=1))
    slight = slight[np.argsort(squares[slight])]
    slight = slight[np.cumsum(squares[slight]) <= tol**2 - found.error**2]
    space.parts(state)[0][slight, :traced] += change[slight]
    return state


def solve_weakly(space: Space, guesses: Mapping[Symbol, Node], context: Context) -> Answer:
    """The answer, from a first space."""
    solver = SteadySolver(space, guesses, context)
    found = adapt(solver.space, solver, context)
    return found.answer(found.state, found.estimate)


def require_held(problem: Problem, guesses: Mapping[Symbol, Node], context: Context) -> None:
    """Raise if a drift leaves a mode too soft for float64, in a problem for least squares.

    That would give up a condition in small cells instead, and agree with its own check.
    """
    if not (laws := Laws.of(problem)) or problem.domain.extent.has_time or problem.measurements:
        return
    rng, box = np.random.default_rng(0), laws.extent.box
    if len(box.lower) > MOST_SWEPT_DIMENSIONS or all(len(axes) != 1 for *_, axes in laws.terms):
        return
    symbol, lengths = laws.frozen(laws.scattered(rng), {}), (box.upper - box.lower).tolist()
    drifts = (np.abs(symbol.drifts(axis, own)) * own for axis, own in enumerate(lengths))
    if max(map(np.median, drifts)) > MOST_FOLDINGS and (form := weak_form(problem)):
        try:
            if space := first_space(form, _ROUGHLY):
                solve_weakly(space, guesses, replace(context, tol=_ROUGHLY, rng=rng))
        except (Stuck, ProblemError) as failure:
            # Least squares has its own word on anything else.
            if isinstance(failure, Metastable):
                raise
