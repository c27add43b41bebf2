"""A problem's items as LaTeX, for notebooks."""

from collections.abc import Iterable, Iterator
from typing import Any

from rfsolve.problem.items import Energy, On
from rfsolve.symbolic import latex
from rfsolve.symbolic.expression import Equation


def typeset(items: Iterable[Any], domain: object) -> str:
    """Each statement on a line, beside where it holds."""
    return latex.lines([row for item in items for row in _rows(item, domain)])


def _rows(item: Any, domain: object) -> Iterator[list[str]]:
    if isinstance(item, Equation):
        yield [item.latex(), latex.text(f"in {domain}")]
    elif isinstance(item, On):
        yield from ([e.latex(), latex.text(f"on {item.region}")] for e in item.equations)
    elif isinstance(item, Energy):
        integral = rf"\min \int \left({item.density.latex()}\right)"
        yield [integral, latex.text(f"over {item.region or domain}")]
    else:
        yield [latex.text(item)]
