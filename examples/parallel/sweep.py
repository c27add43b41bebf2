"""A sweep of the Frank-Kamenetskii problem, -Δu = λ exp(u) on a disk, towards ignition at λ = 2.

Each worker follows a stretch of λ, starting every solve from the one before. The centre's
temperature is compared with Liouville's formula. The same code runs on any executor:

    python examples/parallel/sweep.py [processes | threads | dask]
"""

import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np

import rfsolve as rf

WORKERS = 2


def follow(problems):
    solutions = []
    for problem in problems:
        solutions.append(rf.solve(problem, tol=1e-8, guess=solutions[-1] if solutions else None))
    return solutions


def sweep(executor):
    disk = rf.Ball((0, 0), 1)
    u = rf.Field("u", disk)
    rates = np.linspace(0.2, 1.8, 6)
    stretches = [
        [rf.Problem(-rf.laplacian(u) == k * np.exp(u), rf.on(disk.boundary, u == 0)) for k in part]
        for part in np.array_split(rates, WORKERS)
    ]
    solutions = [solution for part in executor.map(follow, stretches) for solution in part]

    found = np.array([solution[u](x=0, y=0) for solution in solutions])
    exact = 2 * np.log((4 - np.sqrt(16 - 8 * rates)) / rates)
    for rate, centre in zip(rates, found, strict=True):
        print(f"rate {rate:.2f}: centre {centre:.8f}")
    print(f"error against Liouville: {np.abs(found / exact - 1).max():.1e}")


if __name__ == "__main__":
    kind = sys.argv[1] if len(sys.argv) > 1 else "processes"
    if kind == "dask":
        from distributed import Client

        # For a real cluster, give its scheduler's address instead.
        with Client(n_workers=WORKERS, threads_per_worker=1, dashboard_address=None) as client:
            sweep(client.get_executor())
    else:
        pools = {"processes": ProcessPoolExecutor, "threads": ThreadPoolExecutor}
        with pools[kind](WORKERS) as pool:
            sweep(pool)
