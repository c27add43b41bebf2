"""Figures, their panels and their labels. No Matplotlib setting is changed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rfsolve import extras
from rfsolve.errors import ProblemError
from rfsolve.geometry.domains import Domain

# In inches: the widest row of panels, the largest panel, and the room for labels around one.
_ROW, _PANEL, _MARGINS = 10.0, (5.6, 3.8), (1.0, 0.8)
# A shape longer than this for its width is stretched, as it would be only a line.
_MOST_ELONGATION = 12.0
_LONGEST_LABEL = 70
# With more, long numbers run into each other.
_TICKS = 5
PLAIN_ASPECT = 0.62


def panels(
    ax: Any, count: int, columns: int, aspect: float = PLAIN_ASPECT, **kind: Any
) -> list[Any]:
    """The user's axes, or those of a new figure; ``aspect`` is a panel's height over its width."""
    if ax is not None:
        given = list(np.ravel(ax))
        if len(given) != count or not all(hasattr(axes, "plot") for axes in given):
            raise ProblemError(
                f"ax must be {count} Matplotlib Axes for this picture: pass so many, or choose "
                "one expression and one slice, as in plot(u, t=1, ax=ax)"
            )
        return given
    rows = -(-count // columns)
    width = min(_PANEL[0], _ROW / columns - _MARGINS[0] / 2, _PANEL[1] / aspect)
    size = (width + _MARGINS[0]) * columns + 0.5, (width * aspect + _MARGINS[1]) * rows
    figure = extras.require("matplotlib.pyplot", "plot").figure(figsize=size, layout="compressed")
    made = [figure.add_subplot(rows, columns, i + 1, **kind) for i in range(count)]
    for axes in made:
        axes.locator_params(nbins=_TICKS)
    return made


def figure_of(axes: Any) -> Any:
    """The whole figure that some axes are in."""
    return axes.get_figure(root=True)


def true_aspect(domain: Domain, columns: Sequence[int]) -> float | None:
    """The height over the width of two columns, if they should be drawn to one scale."""
    box = domain.extent.box
    width, height = (box.upper - box.lower)[list(columns)]
    spatial = not (domain.extent.has_time and 0 in columns)
    fits = max(width / height, height / width) <= _MOST_ELONGATION
    return float(height / width) if spatial and fits else None


def label(setter: Any, text: object) -> None:
    """Set a title or a label. Names are the user's text, in which ``$`` starts no formula."""
    setter(_shortened(text), parse_math=False)


def name_axes(axes: Any, domain: Domain, columns: Sequence[int]) -> None:
    """Label each axis with its coordinate."""
    for letter, column in zip("xyz", columns, strict=False):
        label(getattr(axes, f"set_{letter}label"), domain.coords[column])


def legend(axes: Any, handles: Sequence[Any], texts: Sequence[str], **placement: Any) -> None:
    """A legend whose entries are plain text."""
    shown = axes.legend(handles, list(map(_shortened, texts)), fontsize="small", **placement)
    for text in shown.get_texts():
        text.set_parse_math(False)


def _shortened(text: object) -> str:
    whole, half = str(text), _LONGEST_LABEL // 2
    return whole if len(whole) <= _LONGEST_LABEL else f"{whole[: half - 3]} ... {whole[2 - half :]}"
