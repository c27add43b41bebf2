"""The tables of docs/performance.md.

``python -m benchmarks.report rows [names] [--seeds N] [--activation A]`` solves standard problems;
``python -m benchmarks.report scaling`` measures how the cost grows with the unknowns, and
``spans`` how it does with the span of a transient.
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


def _transients(span):
    domain = rf.Time(0, span) * square(0, 1)
    (t, x, y), u = domain.coords, rf.Field("u", domain)
    held, rest = rf.on(domain.boundary, u == 0), rf.on(domain.initial, u == 0)
    bump, heat = (16 * x * (1 - x) * y * (1 - y)) ** 4, u.diff(t) - 0.1 * rf.laplacian(u)
    plucked = rf.on(domain.initial, u == bump, u.diff(t) == 0)
    return {
        "a quench": rf.Problem(heat == 0, held, rf.on(domain.initial, u == 1)),
        "a periodic load": rf.Problem(heat == np.sin(6 * t), held, rest),
        "the same, nonlinear": rf.Problem(heat + u**3 == 10 * np.sin(6 * t), held, rest),
        "a wave": rf.Problem(u.diff(t, 2) == rf.laplacian(u), held, plucked),
    }


def spans():
    print("| Problem | Seconds | With ten times the span | Ratio |\n" + "|---" * 4 + "|")
    for name in _transients(1):
        short, long = (
            min(rf.solve(_transients(span)[name], tol=1e-3).stats.seconds for _ in range(2))
            for span in (2, 20)
        )
        print(f"| {name} | {short:.2g} | {long:.2g} | {long / short:.1f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["rows", "scaling", "spans"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--activation")
    options = parser.parse_args()
    if options.table == "rows":
        rows(options.names, options.seeds, options.activation)
    else:
        {"scaling": scaling, "spans": spans}[options.table]()
