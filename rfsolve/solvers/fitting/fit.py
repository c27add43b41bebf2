"""A fit: searched further while its misfit is not noise, and refused if that stays far too large."""

from __future__ import annotations

from dataclasses import replace

from rfsolve.budget import Stalled
from rfsolve.errors import ConvergenceError
from rfsolve.results.answer import Answer
from rfsolve.solvers.fitting.methods import Fitter, tried
from rfsolve.solvers.fitting.scan import Scan
from rfsolve.solvers.fitting.verdict import Verdict


def fit(fitter: Fitter) -> Answer:
    """The answer with the least misfit."""
    try:
        best = fitter.verdict()
    except Stalled:
        found = _searched(fitter, scan := Scan(fitter, None), None)
        if not found:
            raise
        best = found
    else:
        if not best.is_doubtful:
            return best.answer
        best = _searched(fitter, scan := Scan(fitter, best.answer), best) or best
    if complaint := best.complaint(scan.is_rugged):
        context = fitter.context
        solution = best.answer.solution(fitter.problem, context.steps, context.budget.seconds())
        raise ConvergenceError(f"{complaint}. The error's solution is that fit.", solution)
    return best.answer


def _searched(fitter: Fitter, scan: Scan, best: Verdict | None) -> Verdict | None:
    """The best of a fit and of those downhill from lower points of a scan."""
    for point in scan.lowest_points():
        if not best or point.verdict.beats(best):
            found = tried(replace(fitter, guesses=point.guesses, guess=None).verdict)
            best = found if found and (not best or found.beats(best)) else best
        if best and not best.is_doubtful:
            break
        # A fit that follows the readings, in the one valley that shows, is only of a poor model.
        if (best or point.verdict).follows_the_readings and not scan.is_rugged:
            break
    return best
