"""Functions that are polynomials in time on each step, and cells' features in space."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rfsolve.arrays import Host
from rfsolve.geometry.partition import Tree, Window, locate
from rfsolve.models.polynomials import PolynomialFeatures, derivative_matrices, legendre
from rfsolve.results.expansion import BLOCK_ENTRIES, Basis
from rfsolve.symbolic.nodes import TIME, Axes, Jet, Symbol

# Past so many windows in all, each spans several steps.
_MOST_WINDOWS = 2000


@dataclass(frozen=True, eq=False)
class Layout:
    """A tree of cells' numbers, and their features in space."""

    tree: Tree[int]
    bases: Sequence[Basis]

    @cached_property
    def polynomials(self) -> _Polynomials | None:
        """All the cells' features at once, if they are polynomials."""
        features = [b.features for b in self.bases if isinstance(b.features, PolynomialFeatures)]
        if not features or len(features) < len(self.bases):
            return None
        lower, upper = np.swapaxes([(b.window.lower, b.window.upper) for b in self.bases], 0, 1)
        frames = np.array([own.weights for own in features]) * 2 / (upper - lower)[:, None]
        biases = np.array([own.biases for own in features])
        return _Polynomials(
            max(own.degree for own in features), (lower + upper) / 2, frames, biases
        )


class _Polynomials(NamedTuple):
    """By cell, the map ``frames @ (x - middles) + biases`` to the modes' own coordinates."""

    degree: int
    middles: Host
    frames: Host
    biases: Host

    def modes(self, cells: Host, points: Host) -> Host:
        mapped = np.einsum("pij,pj->ip", self.frames[cells], points - self.middles[cells])
        return legendre(mapped + self.biases[cells].T, self.degree)

    def differentiated(self, cells: Host, coefficients: Host, axes: Axes) -> Host:
        for axis in axes:
            slopes = derivative_matrices(self.frames.shape[1], self.degree) @ coefficients
            coefficients = np.einsum("pi,imp->mp", self.frames[cells, :, axis], slopes)
        return coefficients


NO_CELLS = Layout(0, ())


@dataclass(frozen=True, eq=False)
class Stretch:
    """Steps on one mesh, between some ``times``. Degrees are of Legendre's modes in a step."""

    times: Host
    layout: Layout
    fields: Host
    """By field, cell, step, degree and feature. Cells with fewer features are padded."""
    numbers: Host
    """By number, step and degree."""

    def in_time(self, times: Host, order: int) -> tuple[Host, Host]:
        """Each time's step, and a derivative of the modes there."""
        steps = np.searchsorted(self.times[1:-1], times, "right")
        lengths, degree = np.diff(self.times)[steps], self.numbers.shape[2] - 1
        table = legendre(2 * ((times - self.times[steps]) / lengths)[None] - 1, degree).T
        for _ in range(order):
            table = table @ derivative_matrices(1, degree)[0] * (2 / lengths[:, None])
        return steps, table

    def values(self, wanted: Sequence[tuple[int, Axes]], cells: Host, points: Host) -> Host:
        """Derivatives of fields at points of some cells, or of one if they hold random features."""
        # The points of a picture or an integral share a few times, and so their coefficients.
        times, index = np.unique(points[:, 0], return_inverse=True)
        keys, index = np.unique(cells * len(times) + index, return_inverse=True)
        (owners, instants), places = np.divmod(keys, len(times)), points[:, 1:]
        values, basis = np.empty((len(wanted), len(points))), self.layout.bases[cells[0]]
        if polynomials := self.layout.polynomials:
            modes = polynomials.modes(cells, places)
        for row, (field, axes) in zip(values, wanted, strict=True):
            steps, table = self.in_time(times[instants], order := axes.count(TIME))
            coefficients = (table[:, None] @ self.fields[field, owners, steps])[:, 0].T
            if polynomials:
                coefficients = polynomials.differentiated(
                    owners, coefficients[: len(modes)], axes[order:]
                )
            else:
                matrix = basis.matrix(basis.at(places), (axes[order:],), np.ones((1, len(points))))
                modes = basis.features.backend.to_host(matrix)
            row[:] = np.einsum("mp,mp->p", modes, coefficients[: len(modes), index])
        return values


class Trajectory:
    """Some fields and numbers over stretches that follow each other, and NaN ``until`` they end."""

    def __init__(
        self,
        fields: Sequence[Symbol],
        numbers: Sequence[Symbol],
        stretches: Sequence[Stretch],
        until: float | None = None,
    ) -> None:
        self.fields, self.numbers, self.stretches, self.until = fields, numbers, stretches, until
        self.plan: Any = None

    def jets(self, wanted: Sequence[Jet], points: Host, inner: Host | None = None) -> Host:
        """Derivatives at ``(n, d)`` points, as ``(jets, n)``."""
        values, inner = np.empty((len(wanted), len(points))), points if inner is None else inner
        owners = np.searchsorted(
            [own.times[0] for own in self.stretches[1:]], points[:, 0], "right"
        )
        order = np.argsort(owners, kind="stable")
        for index in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1) * bool(len(order)):
            stretch = self.stretches[owners[index[0]]]
            values[:, index] = self._within(stretch, wanted, points[index], inner[index])
        if self.until is not None:
            values[:, points[:, 0] > self.until] = np.nan
        return values

    def _within(self, stretch: Stretch, wanted: Sequence[Jet], points: Host, inner: Host) -> Host:
        values, fields = np.empty((len(wanted), len(points))), dict[int, tuple[int, Axes]]()
        for row, (symbol, axes) in enumerate(wanted):
            if symbol in self.numbers:
                steps, table = stretch.in_time(points[:, 0], len(axes))
                values[row] = (table * stretch.numbers[self.numbers.index(symbol), steps]).sum(1)
            else:
                fields[row] = self.fields.index(symbol), axes
        if not fields:
            return values
        cells, groups = np.empty(len(points), int), []
        for cell, index in locate(stretch.layout.tree, inner[:, 1:]):
            cells[index] = cell
            groups.append(index)
        size = max(1, BLOCK_ENTRIES // (stretch.fields.shape[3] * stretch.fields.shape[4]))
        for group in [np.concatenate(groups)] if stretch.layout.polynomials else groups:
            for block in np.split(group, range(size, len(group), size)):
                found = stretch.values([*fields.values()], cells[block], points[block])
                values[np.ix_(np.array([*fields]), block)] = found
        return values

    def scaled(self, factor: float) -> Trajectory:
        """A multiple of the functions."""
        stretches = [
            replace(own, fields=factor * own.fields, numbers=factor * own.numbers)
            for own in self.stretches
        ]
        return Trajectory(self.fields, self.numbers, stretches, self.until)

    def windows(self) -> list[Window]:
        """Each cell over each step, or over a few if there are very many."""
        found, stride = list[Window](), -(-self.cells // _MOST_WINDOWS)
        for stretch in self.stretches:
            ends = np.append(stretch.times[:-1:stride], stretch.times[-1])
            boxes = [basis.window for basis in stretch.layout.bases] or [Window(*np.empty((2, 0)))]
            found += (
                Window(np.append(start, box.lower), np.append(stop, box.upper), box.sides)
                for start, stop in itertools.pairwise(ends)
                for box in boxes
            )
        return found

    @property
    def cells(self) -> int:
        """Those of all steps together."""
        return sum((len(own.times) - 1) * max(len(own.layout.bases), 1) for own in self.stretches)

    @property
    def unknowns(self) -> int:
        """The number of coefficients."""
        return sum(own.fields.size + own.numbers.size for own in self.stretches)
