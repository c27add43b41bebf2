"""The tables of docs/performance.md.

``python -m benchmarks.report rows [names] [--seeds N] [--activation A]`` solves standard problems;
``python -m benchmarks.report scaling`` measures how the cost grows with the unknowns.
"""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import rfsolve as rf

from .problems import ROWS, manufactured, square


def rows(names, seeds, activation):
    rf.solve(ROWS["A1"].build().problem)
    print("| Problem | tol | Worst error | Median s | Worst s | Budget s |\n" + "|---" * 6 + "|")
    for name in names or ROWS:
        row, errors, seconds = ROWS[name], [], []
        for seed in range(seeds):
            case, started = row.build(), time.perf_counter()
            solution = case.solve(tol=row.tol, seed=seed, activation=activation)
            seconds.append(time.perf_counter() - started)
            errors.append(case.error(solution))
        times = f"{np.median(seconds):.3g} | {max(seconds):.3g} | {row.seconds:g}"
        print(f"| {name} | {row.tol:.0e} | {max(errors):.0e} | {times} |", flush=True)


def _ripples(wavenumber):
    """A solve in a fresh process: its unknowns, seconds, error and the memory that it added."""
    case = manufactured(
        square(), rf.laplacian, lambda x, y: np.sin(wavenumber * x + 1) * np.cos(wavenumber * y)
    )
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    solution = rf.solve(case.problem, tol=1e-7)
    added = 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    return solution.stats.unknowns, solution.stats.seconds, case.error(solution), added


def scaling():
    print("| Wavenumber | Unknowns | Seconds | Error | GB |\n" + "|---" * 5 + "|")
    for wavenumber in (30, 60, 130):
        with ProcessPoolExecutor(1) as pool:
            unknowns, seconds, error, added = pool.submit(_ripples, wavenumber).result()
        print(f"| {wavenumber} | {unknowns} | {seconds:.3g} | {error:.0e} | {added / 1e9:.2f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["rows", "scaling"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--activation")
    options = parser.parse_args()
    if options.table == "rows":
        rows(options.names, options.seeds, options.activation)
    else:
        scaling()
