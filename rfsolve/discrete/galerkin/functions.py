"""Between a space's states and functions that stand alone."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.discrete.galerkin.kernel import Site
from rfsolve.discrete.galerkin.space import Space
from rfsolve.geometry.partition import Split, Tree, Wall, Window, map_leaves
from rfsolve.models.polynomials import PolynomialFeatures, legendre
from rfsolve.results.expansion import Basis, Expansion, Piece
from rfsolve.results.trajectory import Layout
from rfsolve.symbolic.nodes import Symbol

# Volumes that are this close are those of one cell.
_SAME = 1e-9


def projected(space: Space, values_at: Callable[[Site], Host], numbers: Host) -> Host:
    """The states nearest some fields, which are given as cells by states by fields by points."""
    coefficients = np.empty((len(space.cells), len(numbers), len(space.form.fields), space.modes))
    for site in space.sites:
        coefficients[site.cells] = site.moments(values_at(site), space.modes)
    return space.with_traces(coefficients.swapaxes(0, 1), numbers)


def transferred(space: Space, old: Space, states: Host) -> Host:
    """States of a space whose cells have since been cut or merged, or given another degree."""
    parents, (coefficients, _, numbers) = old.cells.locate(space.cells.inner), old.parts(states)
    found = np.zeros((len(space.cells), len(states), len(space.form.fields), space.modes))
    heirs = space.cells.locate(old.cells.inner)
    is_merged = (heirs >= 0) & (space.cells.volumes[heirs] > (1 + _SAME) * old.cells.volumes)
    is_merged &= (heirs < space.cells.whole_count) & (np.arange(len(heirs)) < old.cells.whole_count)
    is_kept = (np.arange(len(parents)) < space.cells.whole_count) & (
        parents < old.cells.whole_count
    )
    is_kept &= (parents >= 0) & np.isclose(
        space.cells.volumes, old.cells.volumes[parents], _SAME, 0
    )
    modes = min(space.modes, old.modes)
    found[is_kept, ..., :modes] = coefficients[:, parents[is_kept], :, :modes].swapaxes(0, 1)
    is_kept[heirs[is_merged]] = True
    for site in (s.take(~is_kept[s.cells]) for s in space.sites if not is_kept[s.cells].all()):
        # A speck that the old rule missed has no parent, and starts from any cell's mean.
        own = parents[site.cells]
        kept = coefficients[:, own] * ((own >= 0)[:, None, None] | (np.arange(old.modes) == 0))
        table = old.basis.at(np.maximum(own, 0), site.points)
        values = site._replace(table=table).values(kept.swapaxes(0, 1))
        found[site.cells] = site.moments(values, space.modes)
    if is_merged.any():
        site = old.sites[0].take(np.flatnonzero(is_merged))
        own, values = heirs[site.cells], site.values(coefficients[:, site.cells].swapaxes(0, 1))
        moments = site._replace(table=space.basis.at(own, site.points)).moments(values, space.modes)
        shares = old.cells.volumes[site.cells] / space.cells.volumes[own]
        np.add.at(found, own, shares[:, None, None, None] * moments)
    return space.with_traces(found.swapaxes(0, 1), numbers)


class Stored:
    """Takes a space's states to Legendre's basis of a box around each cell, which needs no rule."""

    def __init__(self, space: Space) -> None:
        self._space, mesh, d = space, space.cells.mesh, space.form.dimension
        self._features = [PolynomialFeatures(space.degree, np.eye(d), np.zeros(d))] * len(
            space.cells
        )
        self._changes: list[tuple[Host, Host]] = []
        """Some cut cells, and the boxes' modes in their own."""
        for site in space.sites[bool(space.cells.whole_count) :]:
            frames, boxes = space.basis.frames[site.cells], space.cells.boxes[site.cells]
            mapped = frames @ (site.points - (mesh.lower + mesh.upper)[boxes, :, None] / 2)
            low, high = mapped.min(axis=2, keepdims=True), mapped.max(axis=2, keepdims=True)
            stretch = 2 / (high - low + UNDERFLOW)
            table = legendre((stretch * (mapped - low) - 1).swapaxes(0, 1), space.degree)
            self._changes.append((site.cells, site.moments(table.swapaxes(0, 1), space.modes).mT))
            weights, biases = (
                stretch * frames * mesh.widths[boxes, None] / 2,
                -1 - (stretch * low)[..., 0],
            )
            for cell, *affine in zip(site.cells.tolist(), weights, biases, strict=True):
                self._features[cell] = PolynomialFeatures(space.degree, *affine)

    def coefficients(self, states: Host) -> Host:
        """By cell and field. Their rounding is what the change of basis loses."""
        found = self._space.parts(states)[0].copy()
        for cells, change in self._changes:
            own = np.moveaxis(found, -3, 0)[cells]
            solved = np.linalg.solve(change, own.reshape(len(cells), -1, own.shape[-1]).mT)
            np.moveaxis(found, -3, 0)[cells] = solved.mT.reshape(own.shape)
        return found

    @cached_property
    def layout(self) -> Layout:
        """The cells and their features."""
        (tree, windows), axes = self._partition, tuple(range(self._space.form.dimension))
        pairs = zip(self._features, windows, strict=True)
        return Layout(tree, [Basis(*pair, axes, axes) for pair in pairs])

    def expansion(self, state: Host) -> Expansion:
        """A state as functions."""
        form, coefficients = self._space.form, self.coefficients(state)
        offsets = dict(zip(form.numbers, self._space.parts(state)[2].tolist(), strict=False))
        zeros, (tree, windows) = dict.fromkeys(form.numbers, np.zeros(1)), self._partition

        def piece(cell: int) -> Piece:
            own = dict(zip(form.fields, coefficients[cell], strict=True)) | zeros
            return Piece(windows[cell], self._bases[cell], own, offsets)

        return Expansion(map_leaves(tree, piece))

    @cached_property
    def _bases(self) -> list[dict[Symbol, Basis]]:
        form, windows = self._space.form, self._partition[1]
        axes, constant = (
            tuple(range(form.dimension)),
            PolynomialFeatures(0, np.empty((0, 0)), np.empty(0)),
        )
        numbers = dict.fromkeys(form.numbers, Basis(constant, windows[0], (), axes))
        return [dict.fromkeys(form.fields, basis) | numbers for basis in self.layout.bases]

    @cached_property
    def _partition(self) -> tuple[Tree[int], list[Window]]:
        """A tree of the cells' numbers, and their windows."""
        cells, mesh = self._space.cells, self._space.cells.mesh
        windows = [Window(mesh.lower[box], mesh.upper[box]) for box in cells.boxes]
        members: dict[int, list[int]] = {}
        for cell, box in enumerate(cells.boxes.tolist()):
            members.setdefault(box, []).append(cell)

        def by_sides(own: list[int], slot: int) -> Tree[int]:
            if len(own) == 1:
                return own[0]
            halves = [[c for c in own if cells.sides[c] >> slot & 1 == side] for side in (0, 1)]
            if not all(halves):
                return by_sides(own, slot + 1)
            surface = mesh.arrangement.surfaces[cells.cutters[cells.boxes[own[0]], slot]]
            for cell in own:
                sides = *windows[cell].sides, (surface, cell in halves[1])
                windows[cell] = replace(windows[cell], sides=sides)
            return Split(surface, *(by_sides(half, slot + 1) for half in halves))

        trees = {box: by_sides(own, 0) for box, own in members.items()}
        for box in np.flatnonzero(mesh.children >= 0)[::-1].tolist():
            below, axis = int(mesh.children[box]), int(mesh.axes[box])
            if halves := [trees.pop(half) for half in (below, below + 1) if half in trees]:
                wall = Wall(axis, float(mesh.upper[below, axis]))
                trees[box] = Split(wall, *halves) if len(halves) == 2 else halves[0]
        return trees[0], windows
