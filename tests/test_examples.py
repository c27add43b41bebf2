"""The examples, and the code in the README and the manual, run and are right."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = ["README.md", "docs/problems.md", "docs/solving.md"]


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_examples_match_their_references(script):
    assert runpy.run_path(str(script))["error"] < 1e-7


@pytest.mark.parametrize("page", PAGES)
def test_code_in_the_docs_runs(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    names = {}
    exec("\n".join(blocks), names)
    assert names["solution"].error_estimate <= 1e-6
