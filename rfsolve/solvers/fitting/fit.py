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
    best: Verdict | None
    try:
        best = fitter.verdict()
    except Stalled:
        if not (best := _searched(fitter, scan := Scan(fitter, None), None)):
            raise
    else:
        if not best.is_doubtful:
            return best.answer
        best = _searched(fitter, scan := Scan(fitter, best), best) or best
    if complaint := best.complaint(scan.shows_one_valley):
        context = fitter.context
        solution = best.answer.solution(fitter.problem, context.steps, context.budget.seconds())
        raise ConvergenceError(f"{complaint}. The error's solution is that fit.", solution)
    return best.answer


def _searched(fitter: Fitter, scan: Scan, best: Verdict | None) -> Verdict | None:
    """The best of a fit and of those downhill from the lower points of a scan."""
    lowest = best
    for point in scan.lowest_points():
        if not lowest or point.verdict.beats(lowest):
            found = tried(replace(fitter, guesses=point.guesses, guess=None).verdict)
            if found and (not best or found.beats(best)):
                best = found
            lowest = best if best and not point.verdict.beats(best) else point.verdict
        # In the one valley that shows, a fit that follows the readings is only of a poor model.
        if (best and not best.is_doubtful) or not (scan.is_rugged or lowest.misses_the_signal):
            break
    return best
