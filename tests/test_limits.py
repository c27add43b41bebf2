"""Input past a stated limit is refused within a cap on memory and time; large input works."""

import functools
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rfsolve as rf
from rfsolve import limits

TOO_MUCH = {
    "rf.Ball(np.zeros(10**6), 1)": limits.DIMENSIONS,
    "u.diff(x, 10**9)": limits.ORDER,
    "forever(lambda e: e.diff(x), u)": limits.ORDER,
    "forever(np.sin, x)": limits.DEPTH,
    "sum(np.sin(np.cos(k + x)) for k in range(65_000)).diff(x)": limits.OPERATIONS,
    "rf.identity(10**6)": limits.ENTRIES,
    "x * np.ones(10**7)": limits.ENTRIES,
    "rf.Field('v', square, 10**9)": limits.COMPONENTS,
    "rf.Loss(problem, rf.Network((10**6, 10**6)))": limits.PARAMETERS,
    "rf.Loss(problem, rf.Network(3), interior=1e12)": limits.COORDINATES,
    "square.sample(10**12)": limits.COORDINATES,
    "rf.Polygon(np.ones((10**6, 2)))": limits.VERTICES,
    "forever(lambda shape: shape | shape, square)": limits.PARTS,
    "forever(lambda shape: (shape | square) & square, square)": limits.NESTING,
}
CAPPED = """
import json, resource, sys
import numpy as np, rfsolve as rf

square = rf.Box((0, 0), (1, 1))
(x, y), u = square.coords, rf.Field("u", square)
problem = rf.Problem(u == 1)
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 2 * 10**9,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))

def forever(step, value):
    while True:
        value = step(value)

def refusal(code):
    try:
        eval(code)
    except rf.ProblemError as error:
        return str(error)

print(json.dumps({code: refusal(code) for code in sys.argv[1:]}))
"""


@functools.cache
def refusals():
    return json.loads(subprocess.check_output([sys.executable, "-c", CAPPED, *TOO_MUCH]))


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
@pytest.mark.parametrize("code", TOO_MUCH)
def test_refusals(code):
    assert f"over the limit of {TOO_MUCH[code].most:,} {TOO_MUCH[code].what}" in refusals()[code]


def test_the_manual_states_every_limit():
    page = (Path(__file__).parent.parent / "docs" / "reference.md").read_text("utf-8")
    for limit in vars(limits).values():
        assert not isinstance(limit, limits.Limit) or f"| {limit.most:,} | {limit.what} |" in page


def test_a_sum_of_ten_thousand_terms_is_ordinary():
    line, ranks = rf.Interval(0, 1), np.arange(1, 10_001)
    (x,), u = line.coords, rf.Field("u", line)
    source = sum(np.cos(k / 5000 * x) for k in ranks.tolist())
    problem = rf.Problem(u.diff(x) == source, rf.on(line.at(0), u == 0))
    assert len(repr(problem)) < 500
    solution = rf.solve(pickle.loads(pickle.dumps(problem)))
    assert solution(x=1) == pytest.approx((np.sin(ranks / 5000) * 5000 / ranks).sum(), rel=1e-6)
