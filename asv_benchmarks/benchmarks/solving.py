"""Time, peak memory and true error of ``solve``."""

import numpy as np

import rfsolve as rf
from rfsolve.backend import get_backend

from . import random_problems
from .problems import ROWS, oscillator


class _Rows:
    param_names = ("problem", "backend")
    timeout = 600

    def setup(self, name, backend):
        try:
            get_backend(backend)
        except (ImportError, RuntimeError) as missing:
            raise NotImplementedError from missing
        self.case = ROWS[name].build()

    def _solve(self, name, backend):
        return rf.solve(self.case.problem, tol=ROWS[name].tol, backend=backend)

    def time_solve(self, name, backend):
        self._solve(name, backend)

    def peakmem_solve(self, name, backend):
        self._solve(name, backend)

    def track_error(self, name, backend):
        return self.case.error(self._solve(name, backend))

    track_error.unit = "relative error"


class Smooth(_Rows):
    params = ([name for name in ROWS if name.startswith("A")], ["numpy", "cupy"])


class Sharp(_Rows):
    params = ([name for name in ROWS if name.startswith("B")], ["numpy", "cupy"])
    number, repeat, rounds, warmup_time = 1, 1, 1, 0


class RandomProblems:
    """No answer may miss its tolerance, and nearly all problems should get one."""

    timeout = 3600

    def setup_cache(self):
        return np.array([random_problems.attempt(seed).error for seed in range(1000, 1200)])

    def track_worst_error(self, errors):
        return float(np.nanmax(errors))

    track_worst_error.unit = "tolerances"

    def track_answered(self, errors):
        return 100 * float(np.isfinite(errors).mean())

    track_answered.unit = "%"


class TimeSpan:
    params, param_names = [600, 6000], ("span",)

    def time_oscillator(self, span):
        rf.solve(oscillator(span).problem, tol=1e-8)
