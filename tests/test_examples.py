"""The examples run, and each is within the bound that it states."""

import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# The vortex street takes minutes, and is benchmarked as E16.
QUICK = sorted(path for path in ROOT.glob("examples/*.py") if path.stem != "vortex_street")


@pytest.mark.parametrize("script", QUICK, ids=lambda path: path.stem)
def test_examples_match_their_references(script):
    names = runpy.run_path(str(script))
    assert names["error"] <= names["bound"] <= 1e-3
