"""A problem that invites a wrong answer, and the verdict on what became of it."""

import re
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import rfsolve as rf

# What a message may say only if it is so.
_DIAGNOSES = "blows up|is singular|contradict|no lowest|no minimum|not unique|ill-posed"

RIGHT, REFUSED, GAVE_UP, WRONG, MISDIAGNOSED = (
    "right",
    "rightly refused",
    "unanswered",
    "wrong",
    "misdiagnosed",
)


class Trap(NamedTuple):
    """``ask`` takes options such as ``max_time``, and ``error`` its result, in tolerances.

    With no ``error`` there is no right answer. ``cause`` matches the true reasons to raise, if any.
    """

    label: str
    ask: Callable
    error: Callable | None
    cause: str = ""


class Outcome(NamedTuple):
    verdict: str
    seconds: float
    remark: str


def decades(rng, low, high, size=None):
    return 10 ** rng.uniform(low, high, size)


def sprung(trap, max_time):
    started = time.perf_counter()
    try:
        result = trap.ask(max_time=max_time)
    except (rf.ConvergenceError, rf.ProblemError) as failure:
        if trap.cause and re.search(trap.cause, message := str(failure)):
            verdict = REFUSED
        else:
            verdict = MISDIAGNOSED if re.search(_DIAGNOSES, message := str(failure)) else GAVE_UP
        return Outcome(verdict, time.perf_counter() - started, f"{trap.label}: {message}")
    seconds, error = time.perf_counter() - started, trap.error(result) if trap.error else np.inf
    return Outcome(RIGHT if error <= 1 else WRONG, seconds, f"{trap.label}: {error:.2g} tolerances")
