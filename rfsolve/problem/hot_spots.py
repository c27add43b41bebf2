"""Places where the data let a disturbance grow, such as a reactive spot in a cooled body.

A wide cell would average that with the decay around it, and damp a seed that is still slight.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from rfsolve.arrays import Host
from rfsolve.geometry.partition import Window
from rfsolve.problem.evolution import Evolution
from rfsolve.problem.laws import Laws, first_state
from rfsolve.problem.narrow.narrows import Narrows, joined
from rfsolve.problem.narrow.search import narrow_data
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import TIME, UNKNOWN

# By the dimension, the points along each axis of a scan; and the instants, if the data change.
_POINTS, _INSTANTS = (0, 512, 64, 20), 5
# So many narrow features of the data get a scan of their own.
_MOST_ZOOMS = 32
# Fewer e-foldings than this leave a seed in sight all along.
_FOLDINGS = 3.0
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
    count = _INSTANTS if any(TIME in node.axes for node in data) else 1
    times = first + (last - first) * (np.arange(count) + 0.5) / count
    narrows = narrow_data(((laws.whole, own) for own in reactions), whole).in_space()
    windows = [whole.space(True), *itertools.islice(map(Window, *narrows[:2]), _MOST_ZOOMS)]
    scans = (_spots(evolution, laws, window, time) for window in windows for time in times)
    found = joined(itertools.chain(*scans), len(whole.lower) - 1).within(windows[0])
    return found if len(found.lower) else None


def _spots(evolution: Evolution, laws: Laws, window: Window, time: float) -> Iterator[Narrows]:
    from scipy import ndimage

    d, span = len(window.lower), float(np.ptp(evolution.span))
    shape, steps = (_POINTS[d],) * d, (window.upper - window.lower) / _POINTS[d]
    places = window.lower + (np.indices(shape).reshape(d, -1).T + 0.5) * steps
    points = np.column_stack([np.full(len(places), time), places])
    state = first_state(evolution, nodes.unknown_jets(laws.terms.values()), points)
    rates: Host = laws.frozen(points, state).rates(0 * places, 1 / span)
    rates = np.where(laws.extent.contains(points), rates, 0.0).reshape(shape)
    for level in rates.max() * _LEVEL ** np.arange(1, _MOST_LEVELS):
        if level * span < _FOLDINGS:
            break
        labels, _ = ndimage.label(rates > level, np.ones((3,) * d))
        for number, box in enumerate(ndimage.find_objects(labels), 1):
            ends = np.array([(own.start, own.stop) for own in box]).T
            # One that fills the scan along an axis may go on beyond it.
            is_bounded = np.diff(ends, axis=0)[0] < shape
            if rates[box][labels[box] == number].max() * _LEVEL < level / _LEVEL**0.5:
                lower, upper = window.lower + ends * steps
                widths = np.where(is_bounded, _REACH * (upper - lower), np.inf)
                yield Narrows(lower[None], upper[None], widths[None])
