"""The manual's code runs, its links lead somewhere, and it leaves out no public name."""

import inspect
import re
from pathlib import Path

import matplotlib as mpl
import pytest
from matplotlib import pyplot as plt

import rfsolve as rf

ROOT = Path(__file__).parent.parent
PAGES = {path.name: path for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}
TEXTS = {name: path.read_text("utf-8") for name, path in PAGES.items()}
PUBLIC = {
    **{name: getattr(rf, name) for name in rf.__all__},
    **{name: getattr(rf.theory, name) for name in rf.theory.__all__},
}


@pytest.mark.parametrize("page", [name for name, text in TEXTS.items() if "```python" in text])
def test_the_code_runs(page, tmp_path, monkeypatch):
    mpl.use("Agg")
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", TEXTS[page], re.DOTALL):
        exec(compile(block, page, "exec"), names)
    plt.close("all")
    assert any(isinstance(value, rf.Solution | rf.Run) for value in names.values())


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", TEXTS[page], flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (PAGES[page].parent / target).exists()] == []


def test_the_readme_lists_every_page():
    pages = [f"docs/{path.name}" for path in ROOT.glob("docs/*.md")]
    assert [page for page in pages if page not in TEXTS["README.md"]] == []


@pytest.mark.parametrize("name", PUBLIC)
def test_the_reference_has_every_name_with_its_arguments(name):
    entry = re.search(rf"`{name}(\(.*?\))?`", TEXTS["reference.md"])
    assert entry
    if entry[1] and "..." not in entry[1]:
        listed = re.findall(r"(?:^\(|, )\*?([a-z]\w*)", entry[1])
        assert listed == list(inspect.signature(PUBLIC[name]).parameters)


def test_the_gallery_has_every_example():
    scripts = [script.name for script in ROOT.glob("examples/*.py")]
    assert [script for script in scripts if script not in TEXTS["gallery.md"]] == []
