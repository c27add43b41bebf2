"""One draw of each kind of problem that invites a wrong answer or a false diagnosis."""

from importlib import import_module

import pytest
from benchmarks import traps
from benchmarks.traps.trap import REFUSED, RIGHT

DRAWS = [
    (family, seed)
    for family in ("integrals",)
    for seed in range(len(import_module(f"benchmarks.traps.{family}").KINDS))
]


@pytest.mark.parametrize(("family", "seed"), DRAWS)
def test_it_is_right_or_rightly_refused(family, seed):
    outcome = traps.attempt(family, seed, max_time=300)
    assert outcome.verdict in (RIGHT, REFUSED), outcome.remark
