"""Time, peak memory and true error of ``solve``."""

from importlib.util import find_spec
from string import ascii_lowercase

import numpy as np

import rfsolve as rf

from . import random_dimensions, random_engineering, random_problems, random_transients
from .common import BACKENDS, RANDOM_PROBLEMS, Once, backend_or_skip, row_or_skip
from .problems import ROWS, oscillator


def _section(letter):
    names = [name for name in ROWS if name.startswith(letter)]
    return sorted(names, key=lambda name: int(name[1:].rstrip(ascii_lowercase))), BACKENDS


class _Rows:
    param_names = ("problem", "backend")

    def setup(self, name, backend):
        self.backend, self.row = backend_or_skip(backend), row_or_skip(name)
        self.case = self.row.build()

    def _solve(self):
        return self.case.solve(tol=self.row.tol, backend=self.backend)

    def time_solve(self, name, backend):
        self._solve()

    def peakmem_solve(self, name, backend):
        self._solve()

    def track_error(self, name, backend):
        return self.case.error(self._solve())

    track_error.unit = "relative error"


class Smooth(_Rows):
    params = _section("A")


class Sharp(_Rows, Once):
    params = _section("B")


class Engineering(_Rows, Once):
    params = _section("C")


class Parts(_Rows, Once):
    params = _section("D")

    def track_error(self, name, backend):
        """Of the worst listed figure, as the fields' references would need NGSolve."""
        figures = self.case.figures(self._solve())
        return max(float(abs(found / listed - 1)) for found, listed in figures.values())

    track_error.unit = "relative error"


class Transients(_Rows, Once):
    params, timeout = _section("E"), 1200

    def track_error(self, name, backend):
        """E15's reference needs NGSolve."""
        if name == "E15" and not find_spec("ngsolve"):
            raise NotImplementedError
        return super().track_error(name, backend)

    track_error.unit = "relative error"


class _Random:
    """No answer may miss its tolerance, and nearly all problems should get one."""

    timeout = 3600

    def track_worst_error(self, errors):
        return float(np.nanmax(errors))

    track_worst_error.unit = "tolerances"

    def track_answered(self, errors):
        return 100 * float(np.isfinite(errors).mean())

    track_answered.unit = "%"


class RandomProblems(_Random):
    def setup_cache(self):
        return np.array([random_problems.attempt(1000 + k).error for k in range(RANDOM_PROBLEMS)])


class RandomEngineering(_Random):
    def setup_cache(self):
        seeds = range(1000, 1000 + RANDOM_PROBLEMS)
        return np.array([random_engineering.attempt(seed).error for seed in seeds])


class RandomTransients(_Random):
    def setup_cache(self):
        return np.array([random_transients.attempt(1000 + k).error for k in range(RANDOM_PROBLEMS)])


class RandomDimensions(_Random):
    def setup_cache(self):
        return np.array([random_dimensions.attempt(1000 + k)[1] for k in range(RANDOM_PROBLEMS)])


class TimeSpan(Once):
    params, param_names = [600, 6000], ("span",)

    def time_oscillator(self, span):
        rf.solve(oscillator(span).problem, tol=1e-8)
