"""A fit: searched further while its misfit is not noise, and refused if it stays too large."""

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
    context = fitter.context
    try:
        best = fitter.verdict()
        seconds = context.budget.seconds()
    except Stalled:
        seconds = context.budget.seconds()
        if not (found := _better(fitter, Scan(fitter, None, seconds), None)):
            raise
        best = found
    while best.is_doubtful:
        if found := _better(fitter, scan := Scan(fitter, best, seconds), best):
            best = found
        elif complaint := best.complaint(scan.shows_one_valley):
            solution = best.answer.solution(fitter.problem, context.steps, context.budget.seconds())
            raise ConvergenceError(f"{complaint}. The error's solution is that fit.", solution)
        else:
            break
    return best.answer


def _better(fitter: Fitter, scan: Scan, best: Verdict | None) -> Verdict | None:
    """The first fit that beats another, downhill from the lowest points of a scan."""
    lowest = best
    for point in scan.lowest_points():
        if not lowest or point.verdict.beats(lowest):
            lowest = point.verdict
            found = tried(replace(fitter, guesses=point.guesses, guess=None).verdict)
            if found and (not best or found.beats(best)):
                return found
        # In the one valley that shows, a fit that follows the readings is only of a poor model.
        if not (scan.is_rugged or lowest.misses_the_signal):
            break
    return None
