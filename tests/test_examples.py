"""The examples run, and are right."""

import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_examples_match_their_references(script):
    assert runpy.run_path(str(script))["error"] < 1e-7
