"""What a search finds: places, and the length scales that cells and steps must have there."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.geometry.partition import Wall, Window
from rfsolve.ragged import distinct

# Each skirt around a feature allows cells so many times as wide as the last.
_GRADING = 8.0


class Narrows(NamedTuple):
    """Boxes around features, and how long a cell or a step that meets each may be."""

    lower: Host
    upper: Host
    widths: Host

    def take(self, index: Any) -> Narrows:
        """Some of them."""
        return Narrows(*(own[index] for own in self))

    def in_space(self) -> Narrows:
        """Without the column of time."""
        return Narrows(*(own[:, 1:] for own in self))

    def everywhere(self, window: Window) -> Narrows:
        """One box that asks as much of a whole window as any does."""
        return Narrows(window.lower[None], window.upper[None], self.widths.min(axis=0)[None])

    def within(self, window: Window) -> Narrows:
        """Those that meet a window, and that it is too wide for."""
        meets = ((self.lower <= window.upper) & (window.lower <= self.upper)).all(axis=1)
        return self.take(meets & (self.widths < window.upper - window.lower).any(axis=1))

    def column(self, window: Window) -> int:
        """That along which a window is most too wide for some that are within it."""
        return int(((window.upper - window.lower) / self.widths.min(axis=0)).argmax())

    def skirted(self, window: Window) -> Narrows:
        """With boxes around each that grow geometrically, since no cell may hide a tail either."""
        return joined(_skirts(self, window), len(window.lower))

    def parts(self, window: Window) -> Iterator[Window]:
        """A window, halved until no part is too wide."""
        if len((own := self.within(window)).lower):
            column = own.column(window)
            for half in window.halves(Wall(column, (window.lower + window.upper)[column] / 2)):
                yield from own.parts(half)
        else:
            yield window


def joined(found: Iterable[Narrows], width: int) -> Narrows:
    """All of several, of which there may be none."""
    return Narrows(
        *map(np.concatenate, zip(Narrows(*np.empty((3, 0, width))), *found, strict=True))
    )


def _skirts(found: Narrows, window: Window) -> Iterator[Narrows]:
    sides, share = window.upper - window.lower, 1 / 4
    while len((found := found.take((found.widths < sides).any(axis=1))).lower):
        lower, upper, widths = found
        margins = np.where(np.isfinite(widths), share * widths, 0.0)
        yield Narrows(
            np.maximum(lower - margins, window.lower),
            np.minimum(upper + margins, window.upper),
            widths,
        )
        # Neighbours' wider skirts are nearly the same.
        places = np.round(lower / (np.where(margins, 4 * margins, upper - lower) + UNDERFLOW))
        found = Narrows(lower, upper, _GRADING * widths)
        found, share = found.take(distinct(np.hstack([places, widths]))[0]), 1 / 2
