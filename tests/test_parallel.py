"""Pickling, threads, processes and clusters."""

import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import samples
from samples import solved

import rfsolve as rf

SWEEP = Path(__file__).parent.parent / "examples" / "parallel" / "sweep.py"
SETTINGS = """
import io, logging, multiprocessing, os, random, signal, sys, threading, warnings
import numpy as np, scipy.linalg, scipy.special, tqdm

def settings():
    logger = logging.getLogger("rfsolve")
    return repr([
        np.geterr(), np.get_printoptions(), np.random.get_state(), random.getstate(),
        warnings.filters, dict(os.environ), sys.getrecursionlimit(), threading.active_count(),
        logging.root.handlers, logger.handlers, logger.level, signal.getsignal(signal.SIGINT),
        multiprocessing.get_start_method(allow_none=True),
    ])

before = settings()
import rfsolve as rf, samples
problem = samples.cooling().problem
rf.solve(problem, progress=True)
rf.train(rf.Loss(problem, rf.Network(4), interior=20), rf.Adam(), steps=2, progress=True)
assert settings() == before
"""


def copied(thing):
    return pickle.loads(pickle.dumps(thing))


@pytest.mark.parametrize("build", samples.ALL)
def test_a_pickled_problem_and_solution_know_the_original_fields(build):
    (problem, _), solution = solved(build)
    points, field = problem.domain.sample(10), solution.fields[0]
    again = copied(rf.solve(copied(problem)))
    np.testing.assert_allclose(again[field](points), solution[field](points), atol=1e-12)


def test_a_pickled_solution_knows_the_original_regions():
    (problem, _), solution = solved(samples.cooling)
    rim = copied(solution).integrate(1, problem.domain.boundary, t=0.1)
    assert rim == pytest.approx(2 * np.pi)


def test_threads_share_problems_and_agree_to_the_last_bit():
    builds = [samples.layer, samples.plate, samples.wave, samples.oscillator]
    problems, interval = [build().problem for build in builds] * 3, sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(6) as pool:
            solutions = list(pool.map(rf.solve, problems))
    finally:
        sys.setswitchinterval(interval)
    for build, solution in zip(builds * 3, solutions, strict=True):
        points = solution.domain.sample(10)
        np.testing.assert_array_equal(solution(points), solved(build)[1](points))


def test_fresh_processes_return_solutions_and_failures():
    (problem, _), solution = solved(samples.plate)
    span = rf.Time(0, 2)
    q = rf.Field("q", span)
    explosion = rf.Problem(q.diff(*span.coords) == q**2, rf.on(span.initial, q == 1))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        found = pool.submit(rf.solve, problem, guess=solution).result()
        failure = pool.submit(rf.solve, explosion, tol=1e-3).exception()
    assert found[problem.unknowns[0]](x=1, y=0) == pytest.approx(np.sin(1))
    assert isinstance(failure, rf.ConvergenceError)
    assert failure.solution[q](t=0.5) == pytest.approx(2, rel=1e-2)


def test_no_global_setting_changes():
    subprocess.run([sys.executable, "-c", SETTINGS], cwd=Path(__file__).parent, check=True)


@pytest.mark.parametrize("executor", ["threads", "processes", "dask"])
def test_the_sweep_runs_on_any_executor(executor):
    printed = subprocess.check_output([sys.executable, SWEEP, executor], text=True, timeout=300)
    assert float(printed.split()[-1]) < 1e-7
