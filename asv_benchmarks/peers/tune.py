"""Find each peer's fastest settings, knowing the true error.

It rewrites their entries in ``tuned.json``, and takes a few minutes a peer.
"""

import argparse
import importlib
import json
import statistics
import time
from pathlib import Path

from threadpoolctl import threadpool_limits

from . import SHARP, SMOOTH, SOLVERS

TUNED = Path(__file__).with_name("tuned.json")
# A ladder ends at a solve this long.
_MOST_SECONDS = 3.0


def key(problem, tol):
    return f"{problem} {tol:g}"


def _trial(module, problem, tol, settings):
    """The median error and least CPU time of three seeds, or those of one that is far out."""
    errors, seconds = [], []
    for seed in range(3):
        started = time.process_time()
        error = module.solve(problem, tol, seed, **settings)
        seconds.append(time.process_time() - started)
        errors.append(min(1e9, error()))
        if errors[0] > 3 * tol:
            break
    return statistics.median(errors), min(seconds)


def best_settings(module, problem, tol):
    """The fastest settings that reach a tolerance; else the most accurate."""
    best, best_rank = None, (float("inf"),) * 2
    for ladder in module.ladders(problem):
        rung = 0
        while rung < len(ladder):
            error, seconds = _trial(module, problem, tol, ladder[rung])
            if (rank := (max(error, tol), seconds)) < best_rank:
                best, best_rank = ladder[rung], rank
            longest = best_rank[1] if best_rank[0] <= tol else _MOST_SECONDS
            if error <= tol or seconds > longest:
                break
            rung += 1 + (error > 30 * tol) + (error > 1000 * tol)
    print(
        f"{key(problem, tol)}: {best}, {best_rank[1]:.3g} s, within {best_rank[0]:.0e}", flush=True
    )
    return best


def main():
    parser = argparse.ArgumentParser(prog="python -m peers.tune", description=__doc__)
    parser.add_argument("solvers", nargs="+", choices=list(SOLVERS)[1:])
    parser.add_argument("--problem", help="only this one, such as A3")
    options = parser.parse_args()
    for solver in options.solvers:
        module = importlib.import_module(f"peers.{SOLVERS[solver]}")
        for problem, tol in {"DeepXDE": SMOOTH[::2], "Fourier ETDRK4": SHARP}.get(solver, SMOOTH):
            if options.problem in (None, problem):
                with threadpool_limits(1):
                    best = best_settings(module, problem, tol)
                tuned = json.loads(TUNED.read_text())
                tuned.setdefault(solver, {})[key(problem, tol)] = best
                TUNED.write_text(json.dumps(tuned, indent=1) + "\n")


if __name__ == "__main__":
    main()
