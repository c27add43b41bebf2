"""A fit by whichever method suits it, and its refusal if it is far from its readings."""

from __future__ import annotations

from functools import partial
from rfsolve.errors import ConvergenceError
from rfsolve.solvers.fitting.verdict import Verdict
from rfsolve.solvers.fitting.reduced.controls import can_reduce
from rfsolve.solvers.fitting.reduced.rounds import fit_reduced
from rfsolve.solvers.collocation.fitting.forward import discretised
from rfsolve.solvers.collocation.solve import by_least_squares
from rfsolve.solvers.fitting.transient.inverse import fit_in_time
from rfsolve.solvers.galerkin.fitting.inverse import fit as fit_steady
from rfsolve.problem.controls import controls_of


def fit(problem, guesses, guess, activation, context):
    fields = any(s.axes for s in controls_of(problem))
    answer = None
    if not fields:
        answer = (
            fit_in_time(problem, guesses, context)
            if problem.domain.extent.has_time
            else fit_steady(problem, guesses, guess, context)
        )
    if fields and not activation and can_reduce(problem):
        from rfsolve.solvers.galerkin.fitting import history

        answer = fit_reduced(problem, guesses, None, partial(history.discretised, guesses), context)
    if (activation or not answer) and can_reduce(problem):
        answer = fit_reduced(
            problem,
            guesses,
            answer and answer.expansion,
            partial(discretised, guesses, activation),
            context,
        )
    answer = answer or by_least_squares(problem, None, guesses, guess, activation, context)
    v = Verdict(problem, answer)
    if v.is_refused:
        raise ConvergenceError(
            v.complaint, answer.solution(problem, context.steps, context.budget.seconds())
        )
    return answer
