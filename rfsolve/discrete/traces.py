"""The modes on the faces, and how each meets the cells on its two sides."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import Host
from rfsolve.discrete.bases import CellBasis, Rules, face_modes, padded_rules, reference_table
from rfsolve.discrete.cells import Faces
from rfsolve.discrete.kernel import Site
from rfsolve.geometry.cubature import tensor_rule
from rfsolve.models.polynomials import derivative_matrices, exponents

# The second solve's degree is lower by this. One would not do: a symmetric solution has only every
# other degree.
DEGREE_STEP = 2


class Sides(NamedTuple):
    """A row for each mode of each face, for each cell that the face bounds."""

    cells: Host
    modes: Host
    values: Host
    """The mean over the face of the mode times each of the cell's."""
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
        self._closed = np.zeros((len(cells) - cells.whole_count, d, size, size))
        self._count = 0
        sides, lifts, pairs, levels = [], [], [], []
        for faces in cells.faces:
            for rules, normals, traces, own_levels in self._batches(faces):
                pairs.append(faces.cells[rules.members])
                levels.append(own_levels)
                for part, lift in self._sides(faces, rules, normals, traces):
                    sides.append(part)
                    lifts.append(lift)
        self.sides = Sides(*map(np.concatenate, zip(*sides, strict=True)))
        self.lifts = np.concatenate([np.empty((0, d, size)), *lifts])
        """For the sides on curved faces, which come last: ``values`` times each of the normal's parts."""
        self.pairs = np.concatenate(pairs)
        """Each face's two cells."""
        counts = np.concatenate([np.full(len(own), own.shape[1]) for own in levels])
        self.faces = np.arange(len(counts)).repeat(counts)
        self.levels = np.concatenate([own.ravel() for own in levels])
        """For each mode, 0 if the coarse space has it, 1 if only the fine one does, and else 2."""

    def _batches(self, faces: Faces) -> Iterator[tuple[Rules, Host, Host, Host]]:
        """Rules, normals, modes and their levels."""
        cells, d = self.basis.cells, self.basis.cells.dimension
        degree = self.basis.degree - self.lag * (not faces.is_curved)
        for rules in padded_rules(faces.nodes, np.arange(len(faces.cells)), self.basis.size):
            normals = faces.normals[rules.index].swapaxes(1, 2)
            if faces.is_whole:
                levels = (exponents(d - 1, degree).sum(axis=1) > degree - DEGREE_STEP).astype(int)
                table = reference_table(d - 1, degree, cells.count)
                rules = rules._replace(weights=tensor_rule(d - 1, cells.count)[1][None])
                yield rules, normals, table[None], np.tile(levels, (len(rules.members), 1))
            else:
                degrees = degree - DEGREE_STEP, degree
                yield rules, normals, *face_modes(rules, normals, degrees, faces.is_curved)

    def _sides(
        self, faces: Faces, rules: Rules, normals: Host, traces: Host
    ) -> Iterator[tuple[Sides, Host]]:
        basis, count, (_, size, _) = self.basis, len(rules.members), traces.shape
        modes = self._count + np.arange(count * size).reshape(count, size)
        self._count += modes.size
        areas = np.bincount(faces.nodes.rows, faces.nodes.weights)[rules.members]
        pairs = faces.cells[rules.members]
        for side, sign in enumerate((1, -1)):
            if not (own := np.flatnonzero(pairs[:, side] >= 0)).size:
                continue
            cells, outward = pairs[own, side], sign * normals[own]
            weights, own_traces = (a if len(a) < count else a[own] for a in (rules.weights, traces))
            points = rules.points[own] + side * faces.shifts[rules.members[own], :, None]
            table, w = basis.at(cells, points), weights[:, None]
            mean, tested = (outward * w).sum(axis=2), own_traces * w
            self._close(cells, table, areas[own, None, None] * w, outward, faces.is_curved)
            slopes = basis.frames[cells] @ outward
            inverse = np.sqrt((slopes**2 * w).sum(axis=(1, 2))) / 2
            inverse = np.maximum(inverse, areas[own] / basis.cells.volumes[cells])
            middles = (
                basis.frames[cells] @ ((points * w).sum(axis=2) - basis.centers[cells])[..., None]
            )
            places = (middles[..., 0] @ np.sqrt([2, 3, 5][: len(mean.T)])).round(6)
            values = (tested @ table.mT).reshape(-1, basis.size)
            each = (a.repeat(size, axis=0) for a in (areas[own], mean, inverse, places))
            lifts = np.empty((0, len(mean.T), basis.size))
            if faces.is_curved:
                lifts = np.stack(
                    [(tested * n[:, None]) @ table.mT for n in outward.swapaxes(0, 1)], 2
                )
            part = Sides(cells.repeat(size), modes[own].ravel(), values, *each)
            yield part, lifts.reshape(-1, *lifts.shape[-2:])
            if (rim := np.flatnonzero(pairs[own, 1] < 0)).size:
                weights, own_traces = (
                    np.broadcast_to(a, (len(own), *a.shape[1:])) for a in (weights, own_traces)
                )
                site = Site(*(a[rim] for a in (cells, points, weights, table, outward)))
                self.rims.append(Rim(site, own_traces[rim], modes[own[rim]], areas[own[rim]]))

    def _close(
        self, cells: Host, table: Host, weights: Host, normals: Host, is_curved: bool
    ) -> None:
        """Add some faces to the cut cells' integrals of ψ_i ψ_j n around their boundaries."""
        if not (cut := np.flatnonzero(cells >= self.basis.cells.whole_count)).size:
            return
        own, table, normals = cells[cut] - self.basis.cells.whole_count, table[cut], normals[cut]
        weighted = table * weights[cut]
        if is_curved:
            terms = (weighted[:, None] * normals[:, :, None]) @ table.mT[:, None]
        else:
            terms = normals[:, :, :1, None] * (weighted @ table.mT)[:, None]
        while len(own):
            distinct, first = np.unique(own, return_index=True)
            self._closed[distinct] += terms[first]
            own, terms = np.delete(own, first), np.delete(terms, first, axis=0)

    def derivatives(self, cells: Host, rows: int, columns: int) -> Host:
        """For some cells and each axis, a leading block of the matrix that differentiates.

        A derivative lowers the degree, so by the divergence theorem it is ∮ ψ_i ψ_j n above the
        diagonal, and nothing else.
        """
        basis, d = self.basis, self.basis.cells.dimension
        stretches = np.einsum("cii->ci", basis.frames[cells])[..., None, None]
        found = stretches * derivative_matrices(d, basis.degree)[:, :rows, :columns]
        cut, degrees = cells >= basis.cells.whole_count, exponents(d, basis.degree).sum(axis=1)
        closed = self._closed[cells[cut] - basis.cells.whole_count, :, :rows, :columns]
        closed /= basis.cells.volumes[cells[cut], None, None, None]
        found[cut] = closed * (degrees[:rows, None] < degrees[:columns])
        return np.asarray(found)
