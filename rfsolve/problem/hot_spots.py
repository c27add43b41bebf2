"""Places where the data let a disturbance grow, such as a reactive spot in a cooled body.

A wide cell would average that with the decay around it, and damp a seed that is still slight.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from rfsolve.geometry.partition import Window
from rfsolve.problem.evolution import Evolution
from rfsolve.problem.laws import Laws, first_state
from rfsolve.problem.narrow.narrows import Narrows, joined
from rfsolve.problem.narrow.search import narrow_data
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import TIME, UNKNOWN

# By the dimension, the points along each axis of a scan; and the instants, if the data change.
_POINTS, _INSTANTS = (0, 512, 64, 20), 5
# So many breaks and narrow features of the data get a scan of their own.
_MOST_ZOOMS = 32
# Steps that only follow the fields still follow a seed through fewer e-foldings than this.
_FOLDINGS = 6.0
# A spot is where the rate is within this ratio of its peak. Cells may be so many times as wide.
_LEVEL, _REACH = 0.75, 0.7
_MOST_LEVELS = 12


def hot_spots(evolution: Evolution) -> Narrows | None:
    """With the widths that cells may have there, as the initial values have the coefficients."""
    if not (laws := Laws.of(evolution.as_data(evolution.stated))):
        return None
    reactions = [own for (*_, axes), own in laws.terms.items() if not axes]
    data = [node for node in nodes.walk(reactions) if not node.args and not node.traits & UNKNOWN]
    if not any(node.axes - {TIME} for node in data):
        return None
    whole, (first, last) = laws.extent.box, evolution.span
    narrows = narrow_data(((laws.whole, own) for own in reactions), whole)
    narrows, times = narrows.take(slice(_MOST_ZOOMS)), np.array([(first + last) / 2])
    if any(TIME in node.axes for node in data):
        ends = np.union1d(np.linspace(first, last, _INSTANTS + 1), evolution.breaks[:_MOST_ZOOMS])
        times = np.union1d(ends[1:] + ends[:-1], narrows.lower[:, 0] + narrows.upper[:, 0]) / 2
    windows = [whole.space(True), *map(Window, *narrows.in_space()[:2])]
    scans = (
        _spots(evolution, laws, window, time, window is windows[0])
        for window in windows
        for time in times
    )
    found = joined(itertools.chain(*scans), len(whole.lower) - 1).within(windows[0])
    return found if len(found.lower) else None


def _spots(
    evolution: Evolution, laws: Laws, window: Window, time: float, is_whole: bool
) -> Iterator[Narrows]:
    from scipy import ndimage

    d, span = len(window.lower), float(np.ptp(evolution.span))
    shape, steps = (_POINTS[d],) * d, (window.upper - window.lower) / _POINTS[d]
    places = window.lower + (np.indices(shape).reshape(d, -1).T + 0.5) * steps
    points = np.column_stack([np.full(len(places), time), places])
    state = first_state(evolution, nodes.unknown_jets(laws.terms.values()), points)
    symbol = laws.frozen(points, state)
    rates = np.where(laws.extent.contains(points), symbol.rates(0 * places, 1 / span), 0.0)
    # A spot goes on across a period, and at a wall it is half of one twice as wide.
    numbers, margin = np.arange(len(points)).reshape(shape), _POINTS[d] // 2 * is_whole
    for axis, is_periodic in enumerate(axis in evolution.stated.periods for axis in range(d)):
        margins = [(margin * (own == axis),) * 2 for own in range(d)]
        numbers = np.pad(numbers, margins, "wrap" if is_periodic else "symmetric")
    for level in rates.max() * _LEVEL ** np.arange(1, _MOST_LEVELS):
        if level * span < _LEVEL * _FOLDINGS:
            break
        labels, _ = ndimage.label(rates[numbers] > level, np.ones((3,) * d))
        for label, box in enumerate(ndimage.find_objects(labels), 1):
            own = numbers[box][labels[box] == label]
            peak, ends = (
                own[rates[own].argmax(), None],
                np.array([(a.start, a.stop) for a in box]).T,
            )
            lower, upper = window.lower + (ends - margin) * steps
            # One that reaches the edge of the scan may go on beyond it.
            sides = np.where((ends[0] > 0) & (ends[1] < len(numbers)), upper - lower, np.inf)
            is_new = rates[peak] * _LEVEL**1.5 < level
            # Diffusion may drain it.
            if is_new and symbol.take(peak).rates(1j / sides[None], 1 / span) * span > _FOLDINGS:
                lower, upper = np.clip([lower, upper], window.lower, window.upper)
                if (lower < upper).all():
                    yield Narrows(lower[None], upper[None], _REACH * sides[None])
