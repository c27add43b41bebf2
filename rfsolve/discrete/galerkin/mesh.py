"""A binary tree of boxes around a domain, with the surfaces and the features in each leaf."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import Host
from rfsolve.geometry.arrangement import Arrangement
from rfsolve.geometry.poles import Ledges, ledges
from rfsolve.geometry.solids import Solid
from rfsolve.ragged import padded

# Boxes narrower than this many slacks of the boundary cannot be told from it.
_NARROWEST = 4
# A wall moves onto a corner only if that leaves both sides this fraction of the box.
_SNAP_MARGIN = 0.02
# A box is halved where its parent would have been, if that is within this much of its centre.
_OFF_CENTER = 0.17
# A wall may pass just beside a corner. The box beyond is at most so many times as wide as it is
# far, or the corner's error would hide in it.
_STEEPEST = 10.0
# A wall steps aside from a ledge by this fraction of its box.
_LEDGE_STEP = 0.1

SMOOTH, SHARP, SINGULAR = range(3)


class Features(NamedTuple):
    """Places that a large cell would overlook: corners, edges and narrow bumps, as boxes."""

    lower: Host
    upper: Host
    widths: Host
    """The most that a cell which touches each may measure along each axis."""
    strengths: Host
    """``SMOOTH``, ``SHARP`` for a corner, or ``SINGULAR`` for one sure to matter."""

    @classmethod
    def smooth(cls, lower: Host, upper: Host, widths: Host) -> Features:
        """Some that are no corners."""
        return cls(lower, upper, widths, np.full(len(lower), SMOOTH))

    def joined(self, other: Features) -> Features:
        """These and some more."""
        return Features(*map(np.concatenate, zip(self, other, strict=True)))


@dataclass(frozen=True, eq=False)
class Mesh:
    """Boxes by number. The two halves of one are its ``children`` and the number after that."""

    solid: Solid
    arrangement: Arrangement
    ledges: Ledges
    features: Features
    lower: Host
    upper: Host
    middles: Host
    """Where each box would be halved along each axis."""
    children: Host
    axes: Host
    least_nodes: Host
    """What each box's curved panels were found to need, at any degree."""
    cuts: Host
    """Pairs of a leaf and a surface that may pass through it."""
    nearby: Host
    """Pairs of a leaf and a feature that it touches, or nearly."""

    @classmethod
    def around(
        cls, solid: Solid, arrangement: Arrangement, features: Features, lower: Host, upper: Host
    ) -> Mesh:
        """One box."""
        counts = arrangement.count, len(features.lower)
        cuts, nearby = (np.column_stack([np.zeros(n, int), np.arange(n)]) for n in counts)
        box, leaf = (lower[None], upper[None], (lower + upper)[None] / 2), np.array([-1])
        unsplit, flat = (leaf, leaf, np.zeros(1)), ledges(arrangement, (upper - lower).max())
        mesh = cls(solid, arrangement, flat, features, *box, *unsplit, cuts, nearby)
        return replace(mesh, cuts=mesh._cutting(cuts), nearby=mesh._near(nearby))

    @cached_property
    def leaves(self) -> Host:
        """The boxes that are not split."""
        return np.flatnonzero(self.children < 0)

    @cached_property
    def widths(self) -> Host:
        """Each box's sides."""
        return np.asarray(self.upper - self.lower)

    @cached_property
    def cutters(self) -> Host:
        """The cuts as a table, with a row for each box and a last, empty one."""
        return padded(self.cuts[:, 0], self.cuts[:, 1], len(self.lower) + 1)

    @cached_property
    def contacts(self) -> Host:
        """Pairs of a leaf and a feature that it touches."""
        return np.asarray(self.nearby[self.allowances(self.nearby) == 0])

    def allowances(self, pairs: Host) -> Host:
        """The width that each box may have for its distance from a feature; zero if they touch."""
        boxes, features = pairs.T
        lower, upper = self.features.lower[features], self.features.upper[features]
        apart = np.maximum(lower - self.upper[boxes], self.lower[boxes] - upper)
        # Only a point, or a line along an axis, is felt from a distance.
        is_felt = (lower == upper) & ((lower == upper).sum(axis=1, keepdims=True) > 1)
        allowed = np.where(is_felt, _STEEPEST * apart, np.inf)
        # A box that only just misses a singular corner is graded as if it touched.
        is_singular = is_felt & (self.features.strengths[features, None] == SINGULAR)
        gap = 4 * self.solid.gap + is_singular * self.widths[boxes] / _STEEPEST
        return np.asarray(allowed.max(axis=1, where=apart > gap, initial=0.0))

    def can_split(self, boxes: Host, axes: Host) -> Host:
        """Whether float64 can tell the halves apart."""
        return np.asarray(self.widths[boxes, axes] > _NARROWEST * self.solid.slack)

    def split(self, boxes: Host, axes: Host, positions: Host) -> Mesh:
        """Divide distinct leaves, whose halves follow the present boxes in the same order."""
        rows = 2 * np.arange(len(boxes))
        lower, upper = self.lower[boxes].repeat(2, axis=0), self.upper[boxes].repeat(2, axis=0)
        upper[rows, axes] = lower[rows + 1, axes] = positions
        # The middle of what grading leaves is geometric, and in line with the neighbours' walls.
        middles, centers = self.middles[boxes].repeat(2, axis=0), (lower + upper) / 2
        middles = np.where(
            np.abs(middles - centers) < _OFF_CENTER * (upper - lower), middles, centers
        )
        children, every = (
            np.append(a, np.full(len(lower), -1)) for a in (self.children, self.axes)
        )
        children[boxes], every[boxes] = len(self.lower) + rows, axes
        nodes = np.append(self.least_nodes, np.zeros(len(lower)))
        lower, upper = np.vstack([self.lower, lower]), np.vstack([self.upper, upper])
        mesh = replace(
            self,
            lower=lower,
            upper=upper,
            middles=np.vstack([self.middles, middles]),
            children=children,
            axes=every,
            least_nodes=nodes,
        )
        (cuts, new_cuts), (nearby, new_nearby) = map(mesh._handed_down, (self.cuts, self.nearby))
        cuts = np.vstack([cuts, mesh._cutting(new_cuts)])
        return replace(mesh, cuts=cuts, nearby=np.vstack([nearby, mesh._near(new_nearby)]))

    def split_near(
        self, boxes: Host, axes: Host, fractions: Host | float, least: int = SMOOTH
    ) -> Mesh:
        """Divide leaves at fractions of their widths, or else through a feature that is inside.

        A singularity costs least at a vertex of its cells. Strengths below ``least`` do not count.
        """
        starts, widths = self.lower[boxes, axes], self.widths[boxes, axes]
        positions, row_of = starts + fractions * widths, np.full(len(self.lower), -1)
        row_of[boxes] = np.arange(len(boxes))
        own, features = self.contacts[row_of[self.contacts[:, 0]] >= 0].T
        rows = row_of[own]
        places = self.features.lower[features, axes[rows]]
        is_inner = np.abs((places - starts[rows]) / widths[rows] - 0.5) < 0.5 - _SNAP_MARGIN
        is_inner &= places == self.features.upper[features, axes[rows]]
        is_inner &= self.features.strengths[features] >= least
        rows, places = rows[is_inner], places[is_inner]
        nearest_last = np.argsort(-np.abs(places - positions[rows]))
        positions[rows[nearest_last]] = places[nearest_last]
        return self.split(boxes, axes, self._off_ledges(boxes, axes, positions))

    def _off_ledges(self, boxes: Host, axes: Host, positions: Host) -> Host:
        """The positions, with any that is on a ledge moved towards the middle of its box."""
        if not len(self.ledges.numbers):
            return positions
        steps = _LEDGE_STEP * self.widths[boxes, axes]
        is_near = self.ledges.are_at(self.cutters[boxes], axes, positions, steps / 4)
        ways = np.where(2 * positions < (self.lower + self.upper)[boxes, axes], 1.0, -1.0)
        return np.asarray(positions + is_near * ways * steps)

    def halved(self, boxes: Host, counts: Host) -> Mesh:
        """Halve some leaves, which may repeat, so many times along each axis."""
        mesh, wanted = self, np.zeros(self.widths.shape, int)
        np.maximum.at(wanted, boxes, counts)
        for level, axis in np.ndindex(wanted.max(), self.solid.dimension):
            leaves = mesh.leaves
            own = leaves[(wanted[leaves, axis] > level) & mesh.can_split(leaves, np.array(axis))]
            if len(own):
                fractions = (mesh.middles - mesh.lower)[own, axis] / mesh.widths[own, axis]
                mesh = mesh.split_near(own, np.full(len(own), axis), fractions)
                wanted = np.vstack([wanted, wanted[own].repeat(2, axis=0)])
        return mesh

    def with_features(self, more: Features) -> Mesh:
        """The same boxes, with more features to resolve."""
        numbers = len(self.features.lower) + np.arange(len(more.lower))
        pairs = np.stack(np.meshgrid(self.leaves, numbers), axis=-1).reshape(-1, 2)
        mesh = replace(self, features=self.features.joined(more))
        return replace(mesh, nearby=np.vstack([self.nearby, mesh._near(pairs)]))

    def with_only(self, first: Features) -> Mesh:
        """The same boxes with only their first features, as those were."""
        return replace(
            self, features=first, nearby=self.nearby[self.nearby[:, 1] < len(first.lower)]
        )

    def merged(self, boxes: Host) -> Mesh:
        """Without the halves of some uncut boxes. Each half is a leaf, or is among them."""
        halves, heirs = self.children[boxes, None] + [0, 1], np.arange(len(self.lower))
        heirs[halves] = boxes[:, None]
        is_kept = heirs == np.arange(len(heirs))
        while not is_kept[heirs].all():
            heirs = heirs[heirs]
        numbers = (np.cumsum(is_kept) - 1)[heirs]
        children, axes = np.where(self.children < 0, -1, numbers[self.children]), self.axes.copy()
        children[boxes] = axes[boxes] = -1
        cuts, nearby = (
            np.unique(np.column_stack([numbers[own[:, 0]], own[:, 1]]), axis=0)
            for own in (self.cuts, self.nearby)
        )
        lower, upper, middles, children, axes, least_nodes = (
            own[is_kept]
            for own in (self.lower, self.upper, self.middles, children, axes, self.least_nodes)
        )
        boxed = lower, upper, middles, children, axes, least_nodes
        return Mesh(self.solid, self.arrangement, self.ledges, self.features, *boxed, cuts, nearby)

    def locate(self, points: Host) -> Host:
        """The leaf that holds each point."""
        boxes = np.zeros(len(points), int)
        while (index := np.flatnonzero(self.children[boxes] >= 0)).size:
            below, axes = self.children[boxes[index]], self.axes[boxes[index]]
            boxes[index] = below + (points[index, axes] >= self.upper[below, axes])
        return boxes

    def _handed_down(self, pairs: Host) -> tuple[Host, Host]:
        """The pairs whose boxes are still leaves, and the others for both halves."""
        below = self.children[pairs[:, 0]]
        moved = np.column_stack([below, pairs[:, 1]])[below >= 0]
        return pairs[below < 0], np.vstack([moved, moved + np.array([1, 0])])

    def _cutting(self, pairs: Host) -> Host:
        if not len(pairs):
            return pairs
        (boxes, surfaces), inset = pairs.T, 4 * self.solid.gap
        inner = self.lower[boxes] + inset, self.upper[boxes] - inset
        return np.asarray(pairs[self.arrangement.meets(surfaces, *inner)])

    def _near(self, pairs: Host) -> Host:
        boxes, features = pairs.T
        is_pinned = self.features.lower[features] == self.features.upper[features]
        widths = (is_pinned * self.widths[boxes]).max(axis=1)
        return np.asarray(pairs[self.allowances(pairs) <= widths])
