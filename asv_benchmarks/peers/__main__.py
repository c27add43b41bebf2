"""Time to tolerance for rfsolve and its peers, as Markdown, and then each target."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from . import SHARP, SMOOTH, SOLVERS
from .measure import tuned

_FOLDER = Path(__file__).parent.parent
_ON_TORCH = ("FastLSQ", "pyRFM", "DeepXDE")
_SCRIPTS, _SCRIPT_RUNS = SMOOTH[::2], 2
_PACKAGES = ("numpy", "scipy", "torch", "FastLSQ", "pyrfm", "scikit-fem", "DeepXDE")


class Result(NamedTuple):
    seconds: float
    error: float


def _python(*arguments):
    """Run a module of this checkout, and return what it prints."""
    paths = os.pathsep.join([str(_FOLDER), str(_FOLDER.parent)])
    command, environment = [sys.executable, "-m", *arguments], os.environ | {"PYTHONPATH": paths}
    # The peers were compiled when they were installed, so the checkout may be too.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(arguments)} failed:\n{done.stderr}")
    return done.stdout


def _warm(solver):
    print(f"measuring {solver}", file=sys.stderr)
    lines = (line for line in _python("peers.measure", solver).splitlines() if line.startswith("["))
    return {(name, tol): Result(*rest) for name, tol, *rest in map(json.loads, lines)}


def _script(solver, row):
    seconds = []
    for _ in range(_SCRIPT_RUNS):
        started = time.perf_counter()
        _python("peers.script", SOLVERS[solver], json.dumps([*row, tuned(solver)[row]]))
        seconds.append(time.perf_counter() - started)
    return min(seconds)


def _leads(results, row, peers):
    """How many times as long as rfsolve each peer takes, of those that reach a row's tolerance."""
    ours = results["rfsolve"][row].seconds
    found = {
        peer: results[peer].get(row) for peer in peers if peer in results and peer != "rfsolve"
    }
    return [result.seconds / ours for result in found.values() if result and result.error <= row[1]]


def _table(title, results, rows):
    solvers = [solver for solver, found in results.items() if any(row in found for row in rows)]
    print(f"\n| {title} | tol | {' | '.join(solvers)} | Best peer / rfsolve |")
    print("|---" * (len(solvers) + 3) + "|")
    for row in rows:
        cells = [_cell(results[solver].get(row), row[1]) for solver in solvers]
        leads = _leads(results, row, solvers)
        cells.append(f"{min(leads):.2g}" if leads else "-")
        print(f"| {row[0]} | {row[1]:.0e} | {' | '.join(cells)} |")


def _cell(result, tol):
    if result is None:
        return "-"
    seconds = f"{result.seconds:.3g}"
    return seconds if result.error <= tol else f"missed: {result.error:.0e} in {seconds}"


def _targets(warm, scripts):
    best = [min(leads) for row in SMOOTH if (leads := _leads(warm, row, SOLVERS))]
    elements = [lead for row in SMOOTH for lead in _leads(warm, row, ["scikit-fem"])]
    whole = [lead for row in _SCRIPTS for lead in _leads(scripts, row, _ON_TORCH)]
    is_right = all(result.error <= tol for (_, tol), result in warm["rfsolve"].items())
    print("\n| Target: rfsolve's speed over the peer's | Needed | Measured | |\n|---|---|---|---|")
    for text, needed, leads, summary in (
        ("best peer of each A row, geometric mean", 2, best, statistics.geometric_mean),
        ("best peer, on the worst A row", 0.5, best, min),
        ("scikit-fem, on the worst A row", 2, elements, min),
        ("a whole script beside any PyTorch peer, at worst", 3, whole, min),
    ):
        if leads:
            verdict = "met" if is_right and summary(leads) >= needed else "MISSED"
            print(f"| {text} | {needed} | {summary(leads):.2f} | {verdict} |")


def main():
    parser = argparse.ArgumentParser(prog="python -m peers", description=__doc__)
    parser.add_argument("--skip", nargs="*", default=[], choices=list(SOLVERS)[1:])
    parser.add_argument("--deepxde-seconds", type=float, default=12, help="for each problem")
    options = parser.parse_args()
    os.environ["DEEPXDE_SECONDS"] = str(options.deepxde_seconds)
    warm = {solver: _warm(solver) for solver in SOLVERS if solver not in options.skip}
    scripts = {
        solver: {
            row: found[row]._replace(seconds=_script(solver, row))
            for row in _SCRIPTS
            if row in found and found[row].error <= row[1] and solver != "DeepXDE"
        }
        for solver, found in warm.items()
    }
    print(f"{os.cpu_count()} cores; " + ", ".join(f"{name} {version(name)}" for name in _PACKAGES))
    _table("Warm seconds", warm, SMOOTH)
    _table("Whole script, seconds", scripts, _SCRIPTS)
    _table("Warm seconds", warm, SHARP)
    _targets(warm, scripts)


if __name__ == "__main__":
    main()
