"""Integrals over regions, refined until two Gauss rules agree in each box."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import EPSILON, Host
from rfsolve.errors import ConvergenceError
from rfsolve.geometry.covering import Boxes, Covering
from rfsolve.geometry.partition import Window
from rfsolve.geometry.placement import MIDPOINTS, Quadrature, Sample, concatenate
from rfsolve.geometry.regions import Patch, Region
from rfsolve.geometry.sweep import MOST_SWEPT_DIMENSIONS

Integrand = Callable[[Sample], Host]
"""Gives ``(k, n)`` values."""

# Nodes a panel in rules that are each compared with the next, by the dimension of space. Two even
# rules would agree on a jump anywhere near the middle.
_COUNTS = {1: (31, 44), 2: (9, 13, 19, 29, 40), 3: (5, 7, 10, 15, 20)}
# Enough for several point singularities, which take a few boxes for each of 40 halvings.
_MOST_HALVINGS = 2000
# Errors that have not fallen in so many rounds of halving never will.
_PATIENCE = 40
# Points are moved by so many roundings to measure an integrand's noise.
_ROUNDINGS = 4
# The nodes of so many whole boxes are evaluated at once. Cut ones have several times as many.
_BLOCK = 1 << 17


class Accuracy(NamedTuple):
    """Errors relative to the integral of the modulus."""

    aim: float
    enough: float
    """If the integrand is too rough for that."""
    at_poles: float
    """If a singular weight magnifies the integrand's own error, so that refining makes it worse."""


def integrate(
    integrand: Integrand,
    region: Region,
    windows: Sequence[Window],
    accuracy: Accuracy,
    is_smooth: bool = False,
) -> Host:
    """In up to three dimensions.

    If the integrand ``is_smooth`` on the scale of each window, small ones start with few nodes.
    """
    solid, width = region.extent.solid, len(region.extent.axes)
    # With no point, this gives the number of integrals. Normals are asked for all the same.
    none = Sample(np.empty((0, width)), np.empty(0), np.empty((0, solid.dimension if solid else 0)))
    total, (covering, others) = integrand(none).sum(axis=1), _covered(region, windows)
    for sample in (patch.nodes(MIDPOINTS, window) for patch in others for window in windows):
        if len(sample.weights):
            total = total + integrand(sample) @ sample.weights
    if covering:
        with np.errstate(all="ignore"):
            totals = _Refinement(integrand, len(total), covering, is_smooth).settled(accuracy)
        if totals is None:
            raise ConvergenceError(
                f"the integral over {region} does not settle: the integrand is NaN, singular or "
                "very rough. If its limit is finite, a tighter tol may let it"
            )
        total = total + totals
    return np.asarray(total)


def gauss_nodes(region: Region, windows: Sequence[Window], count: int) -> Sample:
    """So many to a panel, in each window."""
    covering, others = _covered(region, windows)
    samples = [patch.nodes(Quadrature(count), window) for patch in others for window in windows]
    if covering:
        samples += (sample for _, sample in covering.nodes(covering.boxes(), count))
    return concatenate(samples, len(region.extent.axes))


def _covered(region: Region, windows: Sequence[Window]) -> tuple[Covering | None, list[Patch]]:
    """The patches that can be swept in all windows at once, and the others."""
    solid, lasts = region.extent.solid, region.extent.has_time
    lasts = lasts and any(window.upper[0] > window.lower[0] for window in windows)
    swept = [patch for patch in region.patches if patch.points is None]
    if not (solid and swept and windows) or lasts or solid.dimension > MOST_SWEPT_DIMENSIONS:
        return None, list(region.patches)
    return Covering(solid, swept, windows), [p for p in region.patches if p not in swept]


class _Refinement:
    """Boxes, with the sums of their last two rules. They get more nodes, and then are halved."""

    def __init__(self, integrand: Integrand, count: int, covering: Covering, is_smooth: bool):
        self._integrand, self._count, self._covering = integrand, count, covering
        self._sizes = covering.solid.upper - covering.solid.lower
        self._counts, self._boxes = np.array(_COUNTS[len(self._sizes)]), covering.boxes()
        # No box starts with its nodes further apart than one around the whole solid would.
        shares = self._shares(self._boxes).max(axis=1).clip(not is_smooth, 1)
        self._levels = np.searchsorted(self._counts, shares * self._counts[-2]) + 1
        self._rough, self._fine = (
            self._sums(integrand, self._boxes, self._levels - back) for back in (1, 0)
        )

    def settled(self, accuracy: Accuracy) -> Host | None:
        """The integrals, refined to an accuracy or to round-off; None if they never get there."""
        halvings, noise, history = 0, None, list[tuple[float, Host]]()
        while np.isfinite(totals := self._fine.sum(axis=0)).all():
            errors, size = np.abs(self._fine - self._rough)[:, :-1].max(axis=1), totals[-1].real
            if not errors.sum() > (allowed := accuracy.aim * size + (noise or 0.0)):
                return np.asarray(totals[:-1])
            order, is_low = np.argsort(errors), self._levels < len(self._counts) - 1
            marked = order[np.cumsum(errors[order]) > allowed / 2]
            if is_low[marked].any():
                self._raise(marked[is_low[marked]])
            elif noise is None:
                noise = self._noise()
            elif is_low.any():
                # What is rough in one box may have fallen between the nodes of another.
                self._raise(np.flatnonzero(is_low))
            else:
                history.append((errors.sum() / size, totals[:-1]))
                marked = marked[errors[marked] > errors.max() / 4]
                halvings, least = halvings + len(marked), np.argmin([own for own, _ in history])
                is_enough = halvings > _MOST_HALVINGS / 10 and history[-1][0] <= accuracy.enough
                if is_enough:
                    return np.asarray(totals[:-1])
                if halvings > _MOST_HALVINGS:
                    return None
                if len(history) - least > _PATIENCE:
                    break
                self._halve(marked)
        # One difference may be small by chance.
        pairs = ((max(a[0], b[0]), b[1]) for a, b in itertools.pairwise(history))
        error, best = min(pairs, key=lambda pair: pair[0], default=(np.inf, None))
        return best if error <= accuracy.at_poles else None

    def _noise(self) -> float:
        """What rounding the points changes. An integrand that should vanish is little else."""
        solid = self._covering.solid
        nudge = _ROUNDINGS * EPSILON * np.maximum(np.abs(solid.lower), np.abs(solid.upper))

        def change(sample: Sample) -> Host:
            points = sample.points.copy()
            points[:, -len(nudge) :] += nudge
            return self._integrand(sample._replace(points=points)) - self._integrand(sample)

        found = self._sums(change, self._boxes, np.zeros_like(self._levels))
        return float(np.nansum(found[:, -1].real))

    def _raise(self, index: Host) -> None:
        self._levels[index] += 1
        finer = self._sums(self._integrand, self._boxes.take(index), self._levels[index])
        self._rough, self._fine = (
            a.astype(np.result_type(a, finer)) for a in (self._rough, self._fine)
        )
        self._rough[index], self._fine[index] = self._fine[index], finer

    def _halve(self, index: Host) -> None:
        boxes, kept = self._boxes.take(index), np.delete(np.arange(len(self._levels)), index)
        axes = self._shares(boxes).argmax(axis=1)
        middles = (boxes.lower + boxes.upper)[np.arange(len(axes)), axes] / 2
        halves = self._covering.split(boxes, axes, middles)
        levels = np.full(len(halves.lower), len(self._counts) - 1)
        self._boxes = self._boxes.take(kept).joined(halves)
        self._levels = np.append(self._levels[kept], levels)
        self._rough, self._fine = (
            np.vstack([old[kept], self._sums(self._integrand, halves, levels - back)])
            for old, back in ((self._rough, 1), (self._fine, 0))
        )

    def _shares(self, boxes: Boxes) -> Host:
        return np.asarray((boxes.upper - boxes.lower) / self._sizes)

    def _sums(self, integrand: Integrand, boxes: Boxes, levels: Host) -> Host:
        """For each box the integrals, then that of their modulus."""
        found = np.zeros((len(levels), self._count + 1))
        for level in np.unique(levels).tolist():
            index, count = np.flatnonzero(levels == level), int(self._counts[level])
            for own in np.array_split(index, -(-len(index) * count ** len(self._sizes) // _BLOCK)):
                for rows, sample in self._covering.nodes(boxes.take(own), count):
                    terms = integrand(sample) * sample.weights
                    terms = np.vstack([terms, np.abs(terms).sum(axis=0)])
                    found = found.astype(np.result_type(found, terms), copy=False)
                    starts = np.flatnonzero(np.diff(rows, prepend=-1))
                    np.add.at(found, own[rows[starts]], np.add.reduceat(terms, starts, axis=1).T)
        return found
