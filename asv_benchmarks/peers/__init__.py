"""rfsolve beside its peers: run ``python -m peers`` in ``asv_benchmarks/``.

Each solver is a module with ``solve(problem, tol, seed, **settings)``, which does the work that is
timed and returns a function that measures the error, and ``ladders(problem)``, which yields lists
of settings to tune over, each from the cheapest up.
"""

SOLVERS = {
    "rfsolve": "with_rfsolve",
    "FastLSQ": "with_fastlsq",
    "pyRFM": "with_pyrfm",
    "scikit-fem": "with_skfem",
    "DeepXDE": "with_deepxde",
    "Fourier ETDRK4": "with_fourier",
}
SMOOTH = [(problem, tol) for problem in ("A1", "A2", "A3") for tol in (1e-6, 1e-10)]
SHARP = [("B1", 1e-8), ("B2", 1e-6), ("B3", 1e-7)]
