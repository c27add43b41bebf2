"""Controls as products of B-splines on the domain's box. A Parameter has one, which is constant."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.interpolate import BSpline
from scipy.sparse import csr_array

from rfsolve.arrays import Host
from rfsolve.geometry.extents import Extent
from rfsolve.geometry.partition import Window
from rfsolve.geometry.placement import Quadrature, Sample, concatenate
from rfsolve.geometry.regions import Region
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import Axes, Jet, Node, Symbol

# Sensors leave a regularised field no smoother than this degree could use.
_DEGREE = 5


@dataclass(frozen=True, eq=False)
class Splines:
    """The coefficients are those of each symbol in turn."""

    extent: Extent
    symbols: Sequence[Symbol]
    most_spans: int
    """Those of time, and of the longest side."""

    def with_spans(self, count: int) -> Splines:
        """With another number of them. Those of a multiple hold these exactly."""
        return replace(self, most_spans=count)

    @property
    def coarser_share(self) -> float:
        """Along the longest side, the share of them that half of the spans would have."""
        return (self.most_spans / 2 + _DEGREE) / (self.most_spans + _DEGREE)

    @cached_property
    def breaks(self) -> dict[int, Host]:
        """The ends of the spans, along each axis that a control has."""
        box, timed = self.extent.box, self.extent.has_time
        shares = np.ones(len(box.lower))
        shares[timed:] = (sides := (box.upper - box.lower)[timed:]) / sides.max(initial=0.0)
        counts = np.maximum(self.most_spans * 2 ** np.rint(np.log2(shares)), 1).astype(int)
        return {
            axis: np.linspace(box.lower[i], box.upper[i], counts[i] + 1)
            for i, axis in enumerate(self.extent.axes)
            if any(axis in symbol.axes for symbol in self.symbols)
        }

    @cached_property
    def _lines(self) -> dict[int, BSpline]:
        """Of the few that overlap at a point, each is in the column of its number's remainder."""
        found = {}
        for axis, breaks in self.breaks.items():
            columns = np.eye(_DEGREE + 1)[np.arange(self._count(axis)) % (_DEGREE + 1)]
            found[axis] = BSpline(np.pad(breaks, _DEGREE, "edge"), columns, _DEGREE)
        return found

    def _count(self, axis: int) -> int:
        return len(self.breaks[axis]) - 1 + _DEGREE

    @cached_property
    def places(self) -> dict[Symbol, slice]:
        """Each symbol's among the coefficients."""
        counts = (math.prod(map(self._count, symbol.axes)) for symbol in self.symbols)
        ends = itertools.pairwise(itertools.accumulate(counts, initial=0))
        return dict(zip(self.symbols, itertools.starmap(slice, ends), strict=True))

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return int(self.places[self.symbols[-1]].stop)

    def table(self, jet: Jet, coordinates: Mapping[int, Host], count: int) -> csr_array:
        """What takes the coefficients to a jet's values at so many points."""
        values, columns = np.ones((count, 1)), np.zeros((count, 1), int)
        for axis in jet.symbol.axes:
            first = np.searchsorted(self.breaks[axis][1:-1], coordinates[axis], "right")[:, None]
            numbers = first + (np.arange(_DEGREE + 1) - first) % (_DEGREE + 1)
            line = self._lines[axis](coordinates[axis], jet.axes.count(axis))
            shape = count, values.shape[1] * (_DEGREE + 1)
            values = (values[:, :, None] * line[:, None]).reshape(shape)
            columns = (columns[:, :, None] * self._count(axis) + numbers[:, None]).reshape(shape)
        columns += self.places[jet.symbol].start
        starts = values.shape[1] * np.arange(count + 1)
        return csr_array((values.ravel(), columns.ravel(), starts), shape=(count, self.size))

    def at(self, jet: Jet, points: Host) -> csr_array:
        """The same at points of the domain."""
        return self.table(jet, dict(zip(self.extent.axes, points.T, strict=True)), len(points))

    def values(
        self, coefficients: Host, symbol: Symbol, coordinates: Mapping[int, Host], axes: Axes
    ) -> Host:
        """A derivative of one control, as data are asked for."""
        if not symbol.axes:
            return np.full(1, coefficients[self.places[symbol].start])
        spread = np.broadcast_arrays(*(coordinates[axis] for axis in symbol.axes))
        flat = dict(zip(symbol.axes, map(np.ravel, spread), strict=True))
        table = self.table(Jet(symbol, axes), flat, spread[0].size)
        return np.asarray(table @ coefficients).reshape(spread[0].shape)

    def graphs(self, coefficients: Host) -> dict[Symbol, Node]:
        """Each control as data."""
        return {
            s: nodes.jet(Symbol(s.name, s.axes, values=partial(self.values, coefficients, s)))
            if s.axes
            else nodes.constant(float(coefficients[place.start]))
            for s, place in self.places.items()
        }

    def rule(self, region: Region, axes: Axes) -> Sample:
        """Gauss's on every span, for what varies along some axes alone."""
        box, columns = self.extent.box, [self.extent.axes.index(axis) for axis in axes]
        ends = (
            self.breaks.get(axis, (box.lower[i], box.upper[i]))
            for axis, i in zip(axes, columns, strict=True)
        )
        samples = []
        for spans in itertools.product(*map(itertools.pairwise, ends)):
            lower, upper = box.lower.copy(), box.upper.copy()
            lower[columns], upper[columns] = np.reshape(spans, (-1, 2)).T
            samples.append(region.nodes(Quadrature(_DEGREE + 1), Window(lower, upper)))
        whole = concatenate(samples, len(box.lower))
        keys = np.column_stack([0 * whole.weights, whole.points[:, columns]])
        _, firsts, kinds = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        return whole.take(firsts)._replace(weights=np.bincount(kinds.ravel(), whole.weights))
