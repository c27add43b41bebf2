"""Halving boxes wherever a term's bounds far exceed what samples show, until they do not.

A feature is then boxed at about its own size, however narrow it is and however it is spelled.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rfsolve.arrays import Host
from rfsolve.geometry.regions import Region
from rfsolve.geometry.solids import ImplicitSolid
from rfsolve.problem.narrow.narrows import Narrows, joined
from rfsolve.problem.narrow.terms import arguments_of
from rfsolve.problem.narrow.views import Boxes, Fields, Mask, View, lattice
from rfsolve.symbolic.nodes import Node

EXCESS = 8.0
"""Bounds so many times as wide as the usual samples' range may hide a feature."""
NEGLIGIBLE = 1e-10
"""A change below this share of a term's size is none."""

# A box holds a feature, and not only its tail, if it has this share of the range around it.
_CORE = 0.1
# Bounds are only loose if, on parts so many times smaller, they shrink by between these factors.
_LENS, _SHRINKS = 16, (4.0, 1000.0)
# An argument changes much along an axis if by this share of its greatest change.
_MUCH = 0.2
# Where the lines cross along which that is measured, off any centre of symmetry.
_OFF_CENTRE = 0.41
# A box with no finite bounds is cut in so many parts at once, since none can yet fit a feature.
_LEAP = 8
# The least side of a box as a share of the whole; and of one that still has no finite bounds.
_FINEST, _AT_A_POLE = 1e-13, 1e-8
# What is so much lower and lighter than a feature that was found is only its rim.
_LOW, _LIGHT = 1e-2, 1e-6
# Around a pole, the samples' range is at least this share of the greatest anywhere.
_SIMILAR = 1e-3
# The most boxes at a time: with no finite bounds, with nothing yet in sight, and in any case.
_MOST_UNBOUNDED, _MOST_BLIND, _MOST_BOXES = 256, 1 << 11, 1 << 15
# Of more than that, so many are followed, to learn whether there is anything in them.
_SCOUTS = 16
# By the number of axes along which a box was cut, the multiple of its sides that a cell may have.
# That is at most about ten widths of a Gaussian.
_REACHES = np.array([np.inf, 1.0, 2.0, 3.0, 3.0])
# A cell that is already there may be so many times as wide as that.
_SLACK = 2.1


class Scope(NamedTuple):
    """The one box that a search stays in, and the unknowns there if it is about those."""

    whole: Boxes
    fields: Fields | None = None
    has_ends: bool = False
    """Whether the solver sees the last corners of the first boxes, as it does a step's end."""
    noise: float = 0.0
    """A change in the term that is no feature."""


class _Look(NamedTuple):
    """By box: the width of the bounds, the whole and the usual range of the samples around it."""

    widths: Host
    ranged: Host
    usual: Host
    peaks: Host
    is_open: Host
    """Whether it may hide something."""
    is_resolved: Host
    """Whether it holds something, and its samples show all of that."""


class Bisection:
    """That of one term."""

    def __init__(self, graph: Node, region: Region) -> None:
        self._region, self.view = region, View([graph], region, is_tight=True)
        self._arguments = View(arguments_of(graph), region)

    def features(self, starts: Boxes, scope: Scope, counts: Mask) -> tuple[Narrows, Narrows]:
        """In some boxes, which are too wide for them; and samples of any that are too many."""
        whole = scope.whole
        sides = np.where(self.view.varies & (whole.sides > 0), whole.sides, np.nan)
        boxes, origins = starts, np.arange(len(starts.lower))
        before, found, ranges = np.full(len(origins), np.inf), list[Narrows](), [np.empty(0)]
        seen = self.view.at_end(starts, scope.fields) if scope.has_ends else 0.0 * origins
        is_scout, scouted = np.zeros(len(origins), bool), [np.empty(0, bool)]
        is_sighted, greatest, mass, roughest, at_poles = False, 0.0, 0.0, 0.0, 0.0
        while len(origins) and np.isfinite(sides).any():
            look, greatest = self._look(boxes, scope, counts, greatest)
            widths, ranged, usual, _, is_open, is_resolved = look
            # A feature's box is the first whose samples show what those of the last did not.
            is_new = is_resolved & (ranged > EXCESS / 2 * np.maximum(before, seen[origins]))
            found.append(_narrows(boxes.take(is_new), starts.sides[origins[is_new]]))
            ranges.append(ranged[is_new] * np.isfinite(found[-1].widths).any(axis=1))
            scouted.append(is_scout[is_new])
            is_sighted |= bool(((ranged > EXCESS * usual) & (EXCESS * ranged > widths)).any())

            shares, is_unbounded = boxes.sides / sides, np.isinf(widths)
            least = np.nanmin(shares, axis=1)
            is_pole = is_unbounded & (least < _AT_A_POLE)
            roughest, at_poles = max(roughest, usual.max()), usual[is_pole].max(initial=at_poles)
            volumes = np.nanprod(shares, axis=1)
            mass = (ranged * volumes)[is_new].max(initial=mass)
            is_rim = (widths < _LOW * greatest) & (widths * volumes < _LIGHT * mass)
            # Far from the origin, halving a box of a few roundings would give the same box.
            is_rounded = (shares > 0) & (boxes.sides < _LEAP * np.spacing(np.abs(boxes.upper)))
            is_open = is_open & ~is_pole & ~is_rim & (least > _FINEST) & ~is_rounded.any(axis=1)
            most = _MOST_BOXES if is_sighted else _MOST_BLIND
            crowds = (is_scout, _SCOUTS), (is_unbounded, _MOST_UNBOUNDED), (is_open, most)
            for is_member, limit in crowds:
                if len(crowd := np.flatnonzero(is_member & is_open)) > limit:
                    is_scout[crowd], is_open[crowd] = True, False
                    is_open[_scouts(crowd, look)] = True
            if not len(index := np.flatnonzero(is_open)):
                break
            count, boxes = _LEAP if is_unbounded[index].all() else 2, boxes.take(index)
            boxes = _split(boxes, self._axes(boxes, shares[index], scope), count)
            index = index.repeat(count)[is_near := may_meet(self._region, boxes)]
            boxes, before = boxes.take(is_near), usual[index]
            origins, is_scout = origins[index], is_scout[index]
        # A pole looks alike at every scale. It is no bump, and the estimate sees it.
        floor = np.inf if at_poles > _SIMILAR * roughest else NEGLIGIBLE * greatest + scope.noise
        narrows, is_real = joined(found, whole.lower.shape[1]), np.concatenate(ranges) > floor
        is_scout = np.concatenate(scouted)
        return narrows.take(is_real & ~is_scout), narrows.take(is_real & is_scout)

    def _look(
        self, boxes: Boxes, scope: Scope, counts: Mask, greatest: float
    ) -> tuple[_Look, float]:
        """With the greatest sample so far."""
        (widths,) = self.view.widths(boxes, scope.fields, counts)
        near, afar, is_sparse = self.view.spreads(boxes, scope.whole, scope.fields, counts)
        if scope.fields and is_sparse.any():
            widths[is_sparse] = self.view.widths(boxes.take(is_sparse), scope.fields)[0]
        ranged, usual, farther, beyond = near.whole, near.usual, afar.whole, afar.usual
        greatest = max(greatest, near.peak.max(), afar.peak.max())
        is_core = widths > _CORE * np.maximum(ranged, farther) + scope.noise
        is_open = is_core & (widths > EXCESS * np.maximum(usual, beyond) + NEGLIGIBLE * greatest)
        if (is_plain := is_open & (ranged <= EXCESS / 2 * usual)).any():
            is_open[is_plain] = ~self._are_loose(boxes.take(is_plain), widths[is_plain], scope)
        is_resolved = is_core & (ranged > _CORE * farther) & (~is_open | (EXCESS * usual > ranged))
        return _Look(widths, ranged, usual, near.peak, is_open, is_resolved), greatest

    def _are_loose(self, boxes: Boxes, widths: Host, scope: Scope) -> Host:
        """Whether wide bounds shrink with the box everywhere in it, as a feature's do not."""
        corners = (1 - 1 / _LENS) * lattice(5, boxes.lower.shape[1])
        small = self.view.widths(boxes.parts(corners, corners + 1 / _LENS), scope.fields)
        least, most = np.sort(small.reshape(len(widths), -1), axis=1)[:, [1, -1]].T
        return np.asarray((_SHRINKS[0] * most < widths) & (widths < _SHRINKS[1] * least))

    def _axes(self, boxes: Boxes, shares: Host, scope: Scope) -> Host:
        """For each box, the longest axis of those along which the term's arguments change much."""
        axes, scores = np.eye(shares.shape[1]), np.nan_to_num(shares)
        if np.count_nonzero(scores[0]) > 1:
            crossing = (1 - axes) * _OFF_CENTRE
            lines = boxes.afar(scope.whole).parts(crossing, crossing + axes)
            changes = np.nan_to_num(self._arguments.widths(lines, scope.fields))
            changes = changes.reshape(-1, *shares.shape)
            is_much = (changes > _MUCH * changes.max(axis=2, keepdims=True)).any(axis=0)
            scores += is_much * (scores > 0)
        return np.asarray(axes[scores.argmax(axis=1)])


def _scouts(crowd: Host, look: _Look) -> Host:
    """Those that show the most, and others from all over."""
    best = crowd[np.argsort(look.peaks[crowd])[-_SCOUTS // 2 :]]
    return np.append(best, crowd[(lattice(_SCOUTS // 2, 1)[:, 0] * len(crowd)).astype(int)])


def _split(boxes: Boxes, axes: Host, count: int) -> Boxes:
    steps = (boxes.sides * axes / count).repeat(count, axis=0)
    ranks = np.arange(len(steps))[:, None] % count
    lower, upper = (end.repeat(count, axis=0) for end in boxes)
    return Boxes(lower + steps * ranks, upper - steps * (count - 1 - ranks))


def _narrows(boxes: Boxes, origins: Host) -> Narrows:
    """With no limit along an axis where the box that each came from is nearly narrow enough."""
    is_cut = boxes.sides < (1 - _CORE) * origins
    widths = _REACHES[is_cut.sum(axis=1), None] * np.where(is_cut, boxes.sides, np.inf)
    return Narrows(*boxes, np.where(_SLACK * widths < origins, widths, np.inf))


def may_meet(region: Region, boxes: Boxes) -> Host:
    """Which boxes may hold some of a region. A level set gives no distance, so then all may."""
    solid, first = region.extent.solid, region.extent.has_time
    if not solid or any(isinstance(own, ImplicitSolid) for own in solid.primitives()):
        return np.ones(len(boxes.lower), bool)
    distances = solid.distance((boxes.lower + boxes.upper)[:, first:] / 2)
    if all(patch.kind == "boundary" for patch in region.patches):
        distances = np.abs(distances)
    return np.asarray(distances <= np.linalg.norm(boxes.sides[:, first:], axis=1) / 2 + solid.slack)
