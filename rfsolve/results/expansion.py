"""Functions made of features, cell by cell."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from rfsolve.arrays import Array, Host
from rfsolve.geometry.partition import Tree, Window, leaves, locate, map_leaves
from rfsolve.geometry.placement import Sample
from rfsolve.models.features import Derivatives, Features, Table
from rfsolve.problem.rows import Relation
from rfsolve.symbolic.nodes import Axes, Jet, Symbol

# Features times points that are evaluated at once: large enough to hide Python, small enough for
# the cache.
BLOCK_ENTRIES = 1 << 19


class Functions(Protocol):
    """Values for the unknowns of a problem: what a Solution wraps."""

    def jets(self, wanted: Sequence[Jet], points: Host, inner: Host | None = None) -> Host:
        """Derivatives at ``(n, d)`` points, as ``(jets, n)``, in bounded memory.

        ``inner`` are the points moved off the boundary, for choosing among cells.
        """

    def windows(self) -> Sequence[Window]:
        """Pieces that cover the domain, on each of which the functions are smooth."""


class Basis:
    """Features on [-1, 1]^k, mapped onto some axes of a cell."""

    def __init__(self, features: Features, window: Window, axes: Axes, all_axes: Axes) -> None:
        self.features, self.window, self._axes = features, window, axes
        self._columns = [all_axes.index(axis) for axis in axes]
        self._center = (window.lower + window.upper)[self._columns] / 2
        self._half = (window.upper - window.lower)[self._columns] / 2
        self._terms: dict[tuple[Axes, ...], tuple[Derivatives, Host]] = {}

    def at(self, points: Host) -> Table:
        """The features at points of the domain."""
        return self.features.at(self.mapped(points))

    def mapped(self, points: Host) -> Host:
        """Points of the domain in the features' own coordinates."""
        return np.asarray((points[:, self._columns] - self._center) / self._half)

    def terms(self, derivatives: tuple[Axes, ...]) -> tuple[Derivatives, Host]:
        """Derivatives in the features' own columns, and the chain rule's factor for each."""
        if derivatives not in self._terms:
            own = tuple(tuple(map(self._axes.index, axes)) for axes in derivatives)
            stretch = np.array([1 / self._half[list(along)].prod() for along in own])
            self._terms[derivatives] = own, stretch[:, None]
        return self._terms[derivatives]

    def magnitudes(self, derivatives: tuple[Axes, ...]) -> Host:
        """The typical norm, over the features, of each derivative."""
        own, stretch = self.terms(derivatives)
        return np.asarray(self.features.magnitudes(own) * stretch[:, 0])

    def matrix(self, table: Table, derivatives: tuple[Axes, ...], factors: Host) -> Array:
        """A differential operator applied to the features, as features by points."""
        own, stretch = self.terms(derivatives)
        return table.matrix(own, factors * stretch)

    def squared_norms(self, derivatives: tuple[Axes, ...], factors: Host) -> Host | None:
        """Those of the matrix's columns, if the features tell them without forming it."""
        own, stretch = self.terms(derivatives)
        if (gram := self.features.gram(own)) is None:
            return None
        return np.asarray(np.einsum("in,ij,jn->n", factors, gram * stretch * stretch.T, factors))


class JetPlan:
    """Some jets, grouped by symbol so that each symbol's are computed together."""

    def __init__(self, jets: Sequence[Jet]) -> None:
        self.jets = list(jets)
        rows: dict[Symbol, list[int]] = {}
        for row, jet in enumerate(jets):
            rows.setdefault(jet.symbol, []).append(row)
        self.groups = [(s, own, tuple(jets[i].axes for i in own)) for s, own in rows.items()]
        self.places = np.argsort([row for own in rows.values() for row in own])
        """Where each jet comes when they are taken group by group."""

    def offsets(self, offsets: Mapping[Symbol, float]) -> Host:
        """What constants added to the symbols add to the jets, as a column."""
        return np.array([[0.0 if j.axes else offsets.get(j.symbol, 0.0)] for j in self.jets])


@dataclass(frozen=True, eq=False)
class Piece:
    """Each symbol on one cell, as an offset plus a combination of features."""

    window: Window
    bases: Mapping[Symbol, Basis]
    coefficients: Mapping[Symbol, Array]
    offsets: Mapping[Symbol, float]

    def tables(self, points: Host) -> dict[Basis, Table]:
        """Each distinct basis at the points."""
        return {basis: basis.at(points) for basis in set(self.bases.values())}

    def jets(self, plan: JetPlan, points: Host) -> Host:
        """The planned derivatives at some points."""
        return evaluate(plan, [(self, self.tables(points))])


def evaluate(plan: JetPlan, parts: Iterable[tuple[Piece, Mapping[Basis, Table]]]) -> Host:
    """The jets of pieces at their tables' points, side by side, in one fetch from a device."""
    blocks, stretches, offsets = [], [], []
    for piece, tables in parts:
        found, factors = [], []
        for symbol, _, derivatives in plan.groups:
            basis = piece.bases[symbol]
            own, stretch = basis.terms(derivatives)
            found.append(tables[basis].values(own, piece.coefficients[symbol]))
            factors.append(stretch)
        backend = basis.features.backend
        blocks.append(backend.xp.concat(found, axis=0) if len(found) > 1 else found[0])
        stretches.append(np.concatenate(factors))
        offsets.append(plan.offsets(piece.offsets))
    counts = [block.shape[1] for block in blocks]
    grouped = backend.to_host(backend.xp.concat(blocks, axis=1))
    grouped *= np.hstack(stretches).repeat(counts, axis=1)
    return np.asarray(grouped[plan.places] + np.hstack(offsets).repeat(counts, axis=1))


class Expansion:
    """Pieces on a tree of cells. An unfinished march has values only ``until`` some time."""

    def __init__(self, tree: Tree[Piece], until: float | None = None) -> None:
        self.tree, self.until = tree, until
        self.plan: Any = None
        """The solver's cells, from which a solve of a like problem can start. It is not saved."""

    def jets(self, wanted: Sequence[Jet], points: Host, inner: Host | None = None) -> Host:
        """Derivatives at ``(n, d)`` points, as ``(jets, n)``."""
        plan, values = JetPlan(wanted), np.empty((len(wanted), len(points)))
        blocks: list[tuple[Piece, Host]] = []
        for piece, index in locate(self.tree, points if inner is None else inner):
            step = max(256, BLOCK_ENTRIES // max(b.features.size for b in piece.bases.values()))
            blocks += ((piece, index[start : start + step]) for start in range(0, len(index), step))
        if blocks and wanted:
            parts = ((piece, piece.tables(points[block])) for piece, block in blocks)
            values[:, np.concatenate([block for _, block in blocks])] = evaluate(plan, parts)
        if self.until is not None:
            values[:, points[:, 0] > self.until] = np.nan
        return values

    def scaled(self, factor: float) -> Expansion:
        """A multiple of the functions."""

        def multiple(piece: Piece) -> Piece:
            coefficients = {symbol: factor * c for symbol, c in piece.coefficients.items()}
            offsets = {symbol: factor * offset for symbol, offset in piece.offsets.items()}
            return Piece(piece.window, piece.bases, coefficients, offsets)

        return Expansion(map_leaves(self.tree, multiple), self.until)

    def windows(self) -> list[Window]:
        """The cells."""
        return [piece.window for piece in leaves(self.tree)]

    @property
    def cells(self) -> int:
        """Their number."""
        return sum(1 for _ in leaves(self.tree))

    @property
    def unknowns(self) -> int:
        """The number of coefficients."""
        return sum(b.features.size for piece in leaves(self.tree) for b in piece.bases.values())


@dataclass(frozen=True)
class Sum:
    """The sum of some functions, on the windows of the first."""

    terms: Sequence[Functions]

    def jets(self, wanted: Sequence[Jet], points: Host, inner: Host | None = None) -> Host:
        return np.asarray(sum(term.jets(wanted, points, inner) for term in self.terms))

    def windows(self) -> Sequence[Window]:
        return self.terms[0].windows()


def jets_at(relation: Relation, sample: Sample, functions: Functions) -> Host:
    """The values that some functions give to a relation's jets."""
    inner = relation.region.extent.inward(sample.points)
    return functions.jets([jet.payload for jet in relation.jets], sample.points, inner)
