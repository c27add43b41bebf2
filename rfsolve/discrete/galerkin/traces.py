"""The modes on the faces, and how each meets the cells on its two sides."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import Host
from rfsolve.discrete.galerkin.bases import (
    CellBasis,
    Rules,
    face_modes,
    padded_rules,
    reference_table,
)
from rfsolve.discrete.galerkin.cells import Faces
from rfsolve.discrete.galerkin.kernel import Site
from rfsolve.geometry.cubature import tensor_rule
from rfsolve.models.polynomials import derivative_matrices, exponents, mode_count
from rfsolve.ragged import chunks, distinct

# Faces whose places on their cells differ by less than this lie alike.
_ALIKE = 2.0**-44


class Sides(NamedTuple):
    """A row for each mode of each face, for each cell that the face bounds."""

    cells: Host
    modes: Host
    rows: Host
    """Its row of ``Traces.values``, which faces that lie alike on whole cells share."""
    areas: Host
    normals: Host
    """The mean outward normal."""
    inverse_widths: Host
    """One over the cell's thickness across the face."""
    places: Host
    """Orders the faces of equal cells alike."""


class Rim(NamedTuple):
    """Faces of the boundary, seen from their cells, with their own modes and those's numbers."""

    site: Site
    traces: Host
    modes: Host
    areas: Host


class Traces:
    """Flat faces have the cells' degree less ``lag``; curved ones span the cells' polynomials."""

    def __init__(self, basis: CellBasis, lag: int) -> None:
        self.basis, self.lag, cells = basis, lag, basis.cells
        d, size = cells.dimension, basis.size
        self.rims: list[Rim] = []
        self._slopes = np.zeros(
            (len(cells) - cells.whole_count, d, mode_count(d, basis.degree - 1), size)
        )
        self._values, self._lifts, self._count = [np.empty((0, size))], [np.empty((0, d, size))], 0
        sides: list[Sides] = []
        pairs, kept = [], []
        for faces in cells.faces:
            for rules, normals, traces, is_kept in self._batches(faces):
                pairs.append(faces.cells[rules.members])
                kept.append(is_kept)
                sides += self._sides(faces, rules, normals, traces)
        degrees = exponents(d, basis.degree).sum(axis=1)
        self.flaws = self._flaws(degrees)
        """For each cell and mode, about the error of the cell's rule for it."""
        self._slopes *= degrees[: self._slopes.shape[2], None] < degrees
        self.sides = Sides(*map(np.concatenate, zip(*sides, strict=True)))
        self.values = np.concatenate(self._values)
        """The mean over a face of one of its modes times each of a cell's."""
        self.lifts = np.concatenate(self._lifts)
        """For the last of those, which are on curved faces, the same times the normal."""
        del self._values, self._lifts
        self.pairs = np.concatenate(pairs)
        """Each face's two cells."""
        counts = np.concatenate([np.full(len(own), own.shape[1]) for own in kept])
        self.faces = np.arange(len(counts)).repeat(counts)
        self.is_kept = np.concatenate([own.ravel() for own in kept])
        """For each mode, whether it is independent of the others on its face."""

    def _batches(self, faces: Faces) -> Iterator[tuple[Rules, Host, Host, Host]]:
        """Rules, normals, modes, and which of those are kept."""
        cells, d = self.basis.cells, self.basis.cells.dimension
        degree = self.basis.degree - self.lag * (not faces.is_curved)
        size = 1 if faces.is_whole else self.basis.size
        for rules in padded_rules(faces.nodes, np.arange(len(faces.cells)), size):
            normals = faces.normals[rules.places].swapaxes(1, 2)
            if faces.is_whole:
                table = reference_table(d - 1, degree, cells.count)
                rules = rules._replace(weights=tensor_rule(d - 1, cells.count)[1][None])
                yield rules, normals, table[None], np.ones((len(rules.members), len(table)), bool)
            else:
                yield rules, normals, *face_modes(rules, normals, degree, faces.is_curved)

    def _sides(self, faces: Faces, rules: Rules, normals: Host, traces: Host) -> Iterator[Sides]:
        basis, count, size = self.basis, len(rules.members), traces.shape[1]
        modes = self._count + np.arange(count * size).reshape(count, size)
        self._count += modes.size
        own, side = np.nonzero(faces.cells[rules.members] >= 0)
        members, outward = rules.members[own], (1 - 2 * side)[:, None, None] * normals[own]
        cells, areas = (
            faces.cells[members, side],
            np.bincount(faces.nodes.rows, faces.nodes.weights)[members],
        )
        points = rules.points[own] + (side[:, None] * faces.shifts[members])[..., None]
        weights, traces = (a if faces.is_whole else a[own] for a in (rules.weights, traces))
        w, frames = weights[:, None], basis.frames[cells]
        middles = (frames @ ((points * w).sum(axis=2) - basis.centers[cells])[..., None])[..., 0]
        first = kinds = np.arange(len(own))
        if faces.is_whole:
            spans = (frames @ (points[..., -1:] - points[..., :1]))[..., 0]
            first, kinds = distinct(np.round(np.hstack([middles, spans]) / _ALIKE) + 0.0)
        table, tested = basis.at(cells[first], points[first]), traces * w
        rows = sum(map(len, self._values)) + size * kinds[:, None] + np.arange(size)
        self._values.append((tested @ table.mT).reshape(-1, basis.size))
        if faces.is_curved:
            lifts = [(tested * part[:, None]) @ table.mT for part in outward.swapaxes(0, 1)]
            self._lifts.append(np.stack(lifts, axis=2).reshape(-1, len(lifts), basis.size))
        shares = areas / basis.cells.volumes[cells]
        if not faces.is_whole:
            self._close(cells, table, shares[:, None, None] * w, outward, faces.is_curved)
        inverse = np.maximum(np.sqrt(((frames @ outward) ** 2 * w).sum(axis=(1, 2))) / 2, shares)
        places = (middles @ np.sqrt([2, 3, 5][: len(middles.T)])).round(6)
        each = (a.repeat(size, axis=0) for a in (areas, (outward * w).sum(axis=2), inverse, places))
        yield Sides(cells.repeat(size), modes[own].ravel(), rows.ravel(), *each)
        if (rim := np.flatnonzero(faces.cells[members, 1] < 0)).size:
            weights, traces = (
                np.broadcast_to(a, (len(own), *a.shape[1:]))[rim] for a in (weights, traces)
            )
            site = Site(cells[rim], points[rim], weights, table[kinds[rim]], outward[rim])
            self.rims.append(Rim(site, traces, modes[own[rim]], areas[rim]))

    def _close(
        self, cells: Host, table: Host, weights: Host, normals: Host, is_curved: bool
    ) -> None:
        """Add some faces to the cut cells' derivatives.

        A derivative lowers the degree, so by the divergence theorem its matrix is ∮ ψ_i ψ_j n above
        the diagonal, and nothing else.
        """
        whole, (_, d, rows, columns) = self.basis.cells.whole_count, self._slopes.shape
        cut = np.flatnonzero(cells >= whole)
        for part in chunks(len(cut), d * rows * max(columns, table.shape[2])):
            own = cut[part]
            modes = table[own]
            if is_curved:
                weighted = modes[:, None, :rows] * (weights[own] * normals[own])[:, :, None]
                terms = weighted.reshape(len(own), d * rows, -1) @ modes.mT
            else:
                terms = (
                    normals[own, :, :1, None]
                    * ((modes[:, :rows] * weights[own]) @ modes.mT)[:, None]
                )
            for cell, term in zip(cells[own].tolist(), terms, strict=True):
                self._slopes[cell - whole] += term.reshape(d, rows, columns)

    def _flaws(self, degrees: Host) -> Host:
        """For modes of one degree ∮ ψ_i ψ_j n vanishes, but for the rules' error at twice that."""
        basis, whole = self.basis, self.basis.cells.whole_count
        by_degree, stretches = (
            np.zeros((len(basis.cells), basis.degree)),
            np.linalg.inv(basis.frames[whole:]).mT,
        )
        for degree in range(basis.degree // 2 + 2 if whole < len(basis.cells) else 0):
            own = np.flatnonzero(degrees == degree)
            block = self._slopes[:, :, own[:, None], own].reshape(
                len(stretches), basis.cells.dimension, -1
            )
            by_degree[whole:, degree] = np.abs(stretches @ block).max(axis=(1, 2)) / (
                2 * degree + 1
            )
        return np.asarray(by_degree[:, (degrees + 1) // 2])

    def derivatives(self, cells: Host) -> Host:
        """For some cells and each axis, the matrix that differentiates their polynomials."""
        basis, d = self.basis, self.basis.cells.dimension
        stretches = np.einsum("cii->ci", basis.frames[cells])[..., None, None]
        found = stretches * derivative_matrices(d, basis.degree)[:, : self._slopes.shape[2]]
        cut = cells >= basis.cells.whole_count
        found[cut] = self._slopes[cells[cut] - basis.cells.whole_count]
        return np.asarray(found)

    def gradients(self, coefficients: Host) -> Host:
        """From all cells' ``(cells, k, modes)`` to ``(cells, k, axes, fewer modes)``."""
        (count, size, columns), whole = coefficients.shape, self.basis.cells.whole_count
        reference, stretches, cut = self._parts()
        found = np.empty((count, size, *reference.shape[:2]))
        product = coefficients[:whole].reshape(-1, columns) @ reference.reshape(-1, columns).T
        found[:whole] = product.reshape(found[:whole].shape) * stretches
        found[whole:] = (coefficients[whole:, None] @ cut.mT).swapaxes(1, 2)
        return found

    def divergences(self, moments: Host) -> Host:
        """The transpose of ``gradients``."""
        whole, (reference, stretches, cut) = self.basis.cells.whole_count, self._parts()
        flat = reference.reshape(-1, reference.shape[2])
        product = (moments[:whole] * stretches).reshape(-1, len(flat)) @ flat
        rest = (moments[whole:].swapaxes(1, 2) @ cut).sum(axis=1)
        return np.concatenate([product.reshape(whole, *rest.shape[1:]), rest])

    def _parts(self) -> tuple[Host, Host, Host]:
        basis, d = self.basis, self.basis.cells.dimension
        stretches = np.einsum("cii->ci", basis.frames[: basis.cells.whole_count])[:, None, :, None]
        reference = derivative_matrices(d, basis.degree)[:, : self._slopes.shape[2]]
        return reference, stretches, self._slopes
