"""Run the CuPy tests and measure every GPU target, within eight minutes.

It needs rfsolve[test], CuPy and a PyTorch with CUDA.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import dense
from benchmarks.problems import ROWS
from peers import torch_gradient

import rfsolve as rf
from rfsolve.backend import get_backend

from . import beside_torch

# No solve runs past the first. The rest of the eight minutes is for its last factorisation.
_SECONDS, _TEST_SECONDS = 450, 120
_LARGE_ROWS = ("B12", "C12c", "C13")


class Report:
    """A table of targets. A dry run has no GPU, and so passes no verdict."""

    def __init__(self, is_dry):
        self.is_dry, self.is_met = is_dry, True
        self._deadline = time.perf_counter() + _SECONDS
        print("| Target | Needed | Measured | |\n|---|---|---|---|")

    def seconds_left(self):
        return self._deadline - time.perf_counter()

    def line(self, target, needed, measured, is_met):
        self.is_met &= is_met
        verdict = "dry run" if self.is_dry else "met" if is_met else "MISSED"
        print(f"| {target} | {needed} | {measured} | {verdict} |", flush=True)

    def speed(self, target, needed, ours, theirs):
        measured = f"{theirs / ours:.2f} x ({ours:.3g} s against {theirs:.3g} s)"
        self.line(target, f"{needed} x", measured, theirs / ours >= needed)


def tests(report):
    selected = "strict and linalg" if report.is_dry else "cupy"
    command, root = (
        [sys.executable, "-m", "pytest", "-q", "-k", selected],
        Path(__file__).parents[2],
    )
    try:
        done = subprocess.run(
            command, cwd=root, capture_output=True, text=True, timeout=_TEST_SECONDS
        )
    except subprocess.TimeoutExpired:
        report.line("the CuPy tests", "all pass", f"not done in {_TEST_SECONDS} s", False)
        return
    if done.returncode:
        print(done.stdout, done.stderr, file=sys.stderr)
    summary = (done.stdout or done.stderr).splitlines()[-1]
    report.line("the CuPy tests", "all pass", summary, not done.returncode and "passed" in summary)


def steps(report, backend, device):
    size, alone, whole = beside_torch.compare(
        12 if report.is_dry else dense.DEGREES[-1], backend, device
    )
    report.speed(f"a step with {size} features, beside torch.linalg.lstsq", 1, *alone)
    report.speed("the same with assembly, beside PyTorch's and that call", 2, *whole)
    times = torch_gradient.compare(backend, device)
    report.speed("a deep network's loss and gradient, beside eager PyTorch", 2, *times)


def _seconds(name, backend, limit):
    case, started = ROWS[name].build(), time.perf_counter()
    case.solve(tol=ROWS[name].tol, backend=backend, max_time=max(limit, 1e-9))
    return time.perf_counter() - started


def rows(report, backend):
    """The large rows, then the rest from the cheapest up, so that few can go unmeasured."""
    names = ("A1", "A2", "C12a") if report.is_dry else ROWS
    for name in sorted(names, key=lambda name: (name not in _LARGE_ROWS, ROWS[name].seconds)):
        needed = 20 if name in _LARGE_ROWS else 0.5
        try:
            theirs = _seconds(name, "numpy", report.seconds_left())
            # A short solve runs twice, since the first may compile kernels.
            ours = min(
                _seconds(name, backend, min(10 + 2 * theirs, report.seconds_left()))
                for _ in range(1 + (theirs < 3))
            )
        except rf.ConvergenceError as failure:
            cause = "not measured: out of time" if report.seconds_left() <= 0 else str(failure)[:90]
            report.line(f"{name}, beside NumPy", f"{needed} x", cause, False)
            continue
        report.speed(f"{name}, beside NumPy", needed, ours, theirs)


def main():
    parser = argparse.ArgumentParser(prog="python -m gpu", description=__doc__)
    parser.add_argument("--dry-run", action="store_true", help="a small part, on the CPU alone")
    is_dry = parser.parse_args().dry_run
    backend, device = (get_backend("numpy"), "cpu") if is_dry else (get_backend("cupy"), "cuda")
    report = Report(is_dry)
    tests(report)
    steps(report, backend, device)
    rows(report, backend)
    sys.exit(0 if is_dry or report.is_met else 1)


if __name__ == "__main__":
    main()
