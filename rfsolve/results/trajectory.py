"""Functions that are polynomials in time on each step, and cells' features in space."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from rfsolve.arrays import Host
from rfsolve.geometry.partition import Tree, Window, locate
from rfsolve.models.polynomials import PolynomialFeatures, derivative_matrices, legendre
from rfsolve.results.expansion import BLOCK_ENTRIES, Basis
from rfsolve.symbolic.nodes import TIME, Jet, Symbol

# Past so many windows in all, each spans several steps.
_MOST_WINDOWS = 2000


class Layout(NamedTuple):
    """A tree of cells' numbers, and their features in space."""

    tree: Tree[int]
    bases: Sequence[Basis]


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

    def values(self, field: int, cell: int, axes: tuple[int, ...], points: Host) -> Host:
        """A derivative of a field at points of one cell."""
        basis, (times, index) = (
            self.layout.bases[cell],
            np.unique(points[:, 0], return_inverse=True),
        )
        steps, table = self.in_time(times, axes.count(TIME))
        ((along,), stretch), features = basis.terms((axes[axes.count(TIME) :],)), basis.features
        coefficients = (table[:, None] @ self.fields[field, cell, steps, :, : features.size])[:, 0]
        if isinstance(features, PolynomialFeatures):
            modes = features.modes(basis.mapped(points[:, 1:]))
            coefficients = features.differentiated(coefficients.T, along).T
        else:
            matrix = basis.at(points[:, 1:]).matrix((along,), np.ones((1, len(points))))
            modes = features.backend.to_host(matrix)
        return np.asarray(stretch[0] * np.einsum("mp,mp->p", modes, coefficients.T[:, index]))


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
        values = np.empty((len(wanted), len(points)))
        size = max(1, BLOCK_ENTRIES // max(1, stretch.fields.shape[3] * stretch.fields.shape[4]))
        blocks = [
            (cell, index[start : start + size])
            for cell, index in locate(stretch.layout.tree, inner[:, 1:])
            for start in range(0, len(index), size)
        ]
        for row, (symbol, axes) in zip(values, wanted, strict=True):
            if symbol in self.numbers:
                steps, table = stretch.in_time(points[:, 0], len(axes))
                row[:] = (table * stretch.numbers[self.numbers.index(symbol), steps]).sum(axis=1)
                continue
            for cell, block in blocks:
                row[block] = stretch.values(self.fields.index(symbol), cell, axes, points[block])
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
