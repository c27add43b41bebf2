"""What the benchmarks share: the profile in ``config.json``, and skipping without a GPU.

``RFSOLVE_BENCH_PROFILE`` overrides the profile: ``fast``, ``regular`` or ``large_scale``.
"""

import json
import os
from pathlib import Path

from rfsolve.backend import get_backend

from .problems import ROWS

_CONFIG = json.loads(Path(__file__).with_name("config.json").read_text())
_PROFILE = _CONFIG["profiles"][os.environ.get("RFSOLVE_BENCH_PROFILE", _CONFIG["profile"])]
BACKENDS, POINTS, RANDOM_PROBLEMS = (
    _CONFIG["backends"],
    _PROFILE["points"],
    _PROFILE["random_problems"],
)


def backend_or_skip(name):
    """asv skips a case whose setup raises NotImplementedError."""
    try:
        return get_backend(name)
    except (ImportError, RuntimeError) as missing:
        raise NotImplementedError from missing


def row_or_skip(name):
    if ROWS[name].seconds > _PROFILE["most_budget"]:
        raise NotImplementedError(f"{name} is too large for this profile")
    return ROWS[name]


def solved(name, backend):
    """A standard problem's case and its solution."""
    backend, row = backend_or_skip(backend), row_or_skip(name)
    case = row.build()
    return case, case.solve(tol=row.tol, backend=backend)


class Once:
    """For benchmarks that take seconds, and need no repeats to be timed."""

    number, repeat, rounds, warmup_time, timeout = 1, 1, 1, 0, 600
