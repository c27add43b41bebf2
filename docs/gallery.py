"""Draw the manual's pictures, and write gallery.md from the scripts in examples/."""

import re
import runpy
from pathlib import Path

from matplotlib import pyplot as plt
from PIL import Image

import rfsolve as rf

DOCS = Path(__file__).parent
INTRODUCTION = """# Gallery

Each script prints its error against an independent reference, and the tests run all but the vortex
street. The pictures are `solution.plot()`, which slices a solid. `python docs/gallery.py` writes
this page.
"""
MORE = """
## More

- [parallel/sweep.py](../examples/parallel/sweep.py): a sweep on threads, processes or Dask.
- [paper/](../examples/paper): the training experiments of [the paper](paper.md).
"""
# Where the default slice would miss the shape, or the event.
SLICES = {"finned_heat_sink": {"y": 20}, "vortex_street": {"t": 5.7}}


def keep(figure, name):
    """Save with a palette, which makes the file a quarter of the size."""
    path = DOCS / "images" / f"{name}.png"
    figure.savefig(path, dpi=75, bbox_inches="tight")
    plt.close(figure)
    Image.open(path).convert("RGB").quantize(128, dither=Image.Dither.NONE).save(
        path, optimize=True
    )


def entry(script):
    names = runpy.run_path(str(script))
    found = [names.get("solution"), *names.get("modes", ())[-1:], *names.values()]
    solution = next(thing for thing in found if isinstance(thing, rf.Solution))
    keep(solution.plot(**SLICES.get(script.stem, {})), script.stem)
    summary = names["__doc__"].split("\n\n")[0].strip()
    link = f"[{script.name}](../examples/{script.name})"
    return f"\n## {link}\n\n{summary}\n\n![The solution](images/{script.stem}.png)\n"


def draw_tutorial():
    names, text = {}, (DOCS / "tutorial.md").read_text("utf-8")
    for block, name in re.findall(
        r"```python\n(.*?)```(?:\s*!\[.*?images/(\w+))?", text, re.DOTALL
    ):
        if ".save(" not in block:
            exec(block, names)
        if name:
            keep(plt.gcf(), name)


if __name__ == "__main__":
    draw_tutorial()
    entries = map(entry, sorted(DOCS.parent.glob("examples/*.py")))
    (DOCS / "gallery.md").write_text(INTRODUCTION + "".join(entries) + MORE, "utf-8")
