"""Warm times of one solver, in a process of its own: ``python -m peers.measure SOLVER``.

It prints a line of JSON for each problem and tolerance.
"""

import importlib
import json
import statistics
import sys
import time

from threadpoolctl import threadpool_limits

from . import SHARP, SMOOTH, SOLVERS
from .tune import TUNED, key

# Seeds are tried until so many have been, or so many seconds have gone.
_MOST_SEEDS, _SECONDS = 9, 1.0


def tuned(solver):
    """A solver's settings for each problem and tolerance that it takes part in."""
    if solver == "rfsolve":
        return {row: {} for row in SMOOTH + SHARP}
    found = json.loads(TUNED.read_text())[solver]
    return {row: found[key(*row)] for row in SMOOTH + SHARP if key(*row) in found}


def _runs(module, row, settings, most):
    """The median seconds, and each seed's way to its error."""
    seconds, errors = [], []
    while len(seconds) < most and sum(seconds) < _SECONDS:
        started = time.perf_counter()
        errors.append(module.solve(*row, len(seconds), **settings))
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds), errors


def measure(solver):
    module, warm = importlib.import_module(f"peers.{SOLVERS[solver]}"), set()
    for row, settings in tuned(solver).items():
        if solver == "DeepXDE":
            # It trains until its time is up, and its networks are too small for threads.
            with threadpool_limits(1):
                seconds, errors = _runs(module, row, settings, 1)
        else:
            if row[0] not in warm:
                # Loosely, to load what this kind of problem needs.
                module.solve(row[0], 1e-2, 0, **settings)
                warm.add(row[0])
            seconds, errors = _runs(module, row, settings, _MOST_SEEDS)
        if solver != "rfsolve" and seconds < _SECONDS:
            with threadpool_limits(1):
                seconds = min(seconds, _runs(module, row, settings, _MOST_SEEDS)[0])
        # rfsolve answers for every seed. A peer needs one of those that it was tuned on.
        error = (max if solver == "rfsolve" else min)(error() for error in errors[:3])
        print(json.dumps([*row, seconds, error]), flush=True)


if __name__ == "__main__":
    measure(sys.argv[1])
