"""The roots of a function on many lines at once, from samples along each."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import EPSILON, Host
from rfsolve.ragged import padded

# Regula falsi gains a factor 1.7 in digits per step. What it has not found in so many is bisected.
_SECANT_STEPS = 30
# A step that gains less than this tells nothing of the curvature, and the far end is halved.
_LEAST_DAMPING = 0.1
# A level dips between two samples by at most so many times its change around them. A parabola's
# figure is 1/4; the rest is for a narrow Gaussian, of which the samples see only the skirt.
_DEEPEST_DIP = 100.0

OnLines = Callable[[Host, Host], Host]
"""A function of lines' numbers, and of a position on each."""


class _Brackets(NamedTuple):
    """Intervals of some lines, and a function's values at their ends."""

    lines: Host
    starts: Host
    stops: Host
    first: Host
    last: Host

    def take(self, index: Host) -> _Brackets:
        return _Brackets(*(part[index] for part in self))


def roots_between(function: OnLines, scan: Host) -> Host:
    """The sign changes of a function between the columns of ``scan``."""
    values = function(np.arange(len(scan)).repeat(scan.shape[1]), scan.ravel())
    brackets = _sign_changes(scan, values.reshape(scan.shape))
    return by_line(brackets.lines, _roots(function, brackets), len(scan))


def all_roots(values: OnLines, slopes: OnLines, scan: Host, levels: Host) -> tuple[Host, Host]:
    """Which lines have roots and where, in order, given a function's ``levels`` at the ``scan``."""
    found = _sign_changes(scan, levels), *_dips(values, slopes, scan, levels)
    brackets = _Brackets(*map(np.concatenate, zip(*found, strict=True)))
    roots = _roots(values, brackets)
    order = np.lexsort((roots, brackets.lines))
    return brackets.lines[order], roots[order]


def _intervals(scan: Host, values: Host, is_chosen: Host) -> _Brackets:
    lines, column = np.nonzero(is_chosen)
    found = _Brackets(lines, *(a[lines, column + end] for a in (scan, values) for end in (0, 1)))
    return found.take(np.isfinite(found.last - found.first))


def _sign_changes(scan: Host, values: Host) -> _Brackets:
    is_below = values < 0
    return _intervals(scan, values, is_below[:, :-1] != is_below[:, 1:])


def _dips(values: OnLines, slopes: OnLines, scan: Host, levels: Host) -> list[_Brackets]:
    """Pairs of roots between two samples, which hide only at a turning point or next to an end."""
    rises = np.diff(levels, axis=1)
    may_turn, is_rising = np.ones(levels.shape, bool), rises > 0
    may_turn[:, 1:-1] = is_rising[:, 1:] != is_rising[:, :-1]
    lines, column = np.nonzero(may_turn)
    around = np.abs(rises[lines, np.clip(column + np.array([[-1], [0]]), 0, rises.shape[1] - 1)])
    is_near = np.abs(levels[lines, column]) <= _DEEPEST_DIP * np.fmax(*around)
    may_turn[lines, column] = is_near | (column % rises.shape[1] == 0)
    near = _intervals(scan, levels, may_turn[:, :-1] | may_turn[:, 1:])
    near = near.take((near.first < 0) == (near.last < 0))
    first, last = slopes(np.tile(near.lines, 2), np.append(near.starts, near.stops)).reshape(2, -1)
    falls = np.where(near.first < 0, -1.0, 1.0) * (near.starts - near.stops)
    is_dip = (first * falls >= 0) & (last * falls <= 0)
    is_dip &= np.abs(near.first) <= _DEEPEST_DIP * (first - last) * falls
    if not len((near := near.take(is_dip)).lines):
        return []
    # An extremum's value has twice the digits of its place.
    slack = np.sqrt(EPSILON) * (near.stops - near.starts).min()
    turns = _roots(slopes, near._replace(first=first[is_dip], last=last[is_dip]), slack)
    depths = values(near.lines, turns)
    halves = near._replace(stops=turns, last=depths), near._replace(starts=turns, first=depths)
    return [half.take((depths < 0) != (near.first < 0)) for half in halves]


@np.errstate(all="ignore")
def _roots(function: OnLines, brackets: _Brackets, slack: float = 0.0) -> Host:
    """One in each bracket, by regula falsi as Anderson and Björck damp it."""
    lines, a, b, fa, fb = brackets
    precision = slack + 2 * EPSILON * np.abs([a, b]).max(initial=0.0)
    roots, waiting = b.copy(), np.arange(len(lines))
    for step in itertools.count():
        share = fb / np.where(fb == fa, 1.0, fb - fa) if step < _SECANT_STEPS else 0.5
        roots[waiting] = c = b - share * (b - a)
        if not (going := np.flatnonzero(np.abs(c - b) > precision)).size:
            break
        waiting, a, fa, b, fb, c = (own[going] for own in (waiting, a, fa, b, fb, c))
        fc = function(lines[waiting], c)
        crossed, damping = (fc < 0) != (fb < 0), 1 - fc / fb
        damped = fa * np.where(damping > _LEAST_DAMPING, damping, 0.5)
        a, fa, b, fb = np.where(crossed, b, a), np.where(crossed, fb, damped), c, fc
    return roots


def by_line(lines: Host, roots: Host, count: int) -> Host:
    """A row of roots for each of so many lines, padded with NaN."""
    return np.asarray(np.append(roots, np.nan)[padded(lines, np.arange(len(lines)), count)])
