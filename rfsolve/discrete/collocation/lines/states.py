"""States on a system's cells: each field's modes and then each number, cell by cell.

A number has a copy in every cell, and the rows between cells make those agree.
"""

from __future__ import annotations

from collections.abc import Hashable, MutableMapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import EPSILON, Host
from rfsolve.discrete.collocation.element import Element
from rfsolve.discrete.collocation.lines.modes import Modes, key_of
from rfsolve.discrete.collocation.system import CollocationSystem, spans_of
from rfsolve.geometry.partition import locate, map_leaves
from rfsolve.models.features import Derivatives
from rfsolve.results.expansion import Basis, Piece
from rfsolve.results.trajectory import Layout, Stretch

# A mode's round-off beside its coefficients, with a margin for that of the solves.
_ROUNDING = 4 * EPSILON
# A cell that fills less than this of its box is cut.
_WHOLE = 0.99


class Tabulated(NamedTuple):
    """Modes by point, derivative and mode, and the chain rule's factor for each derivative."""

    table: Host
    stretches: Host


class CellModes:
    """An element's modes, and the rule by which they are orthonormal."""

    def __init__(self, element: Element, known: MutableMapping[Hashable, Modes]) -> None:
        self.element, degrees = element, element.cell.degrees
        self.basis: Basis = next(own for symbol, own in element.bases.items() if symbol.axes)
        inside = element.shares > 0
        self.points, self.share = element.points[inside], float(element.shares.sum())
        self.weights, mapped = element.shares[inside] / self.share, self.basis.mapped(self.points)
        box = np.prod(element.cell.window.upper - element.cell.window.lower)
        is_cut = bool(self.share * element.space.form.volume < _WHOLE * box)
        self.key = self.basis.features, key_of(mapped), key_of(self.weights)
        """The same for cells that can share their modes."""
        self.modes = known[self.key] = known.get(self.key) or Modes(
            self.basis.features, degrees, mapped, self.weights, is_cut
        )
        self.size, counts = self.modes.size, np.array(degrees) + 1
        kept = 1 - element.space.family.limits.check_step(counts - 1) / counts
        self.lower = max(1, round(self.size * kept.prod()))
        """How many of them the check has."""

    def at(self, points: Host) -> Host:
        """At any points, by point and mode."""
        return self.modes.at(self.basis.mapped(points), ((),))[:, 0]

    def projected(self, values: Host) -> Host:
        """The coefficients nearest to values at its points, along the last axis."""
        means = values @ self.weights
        found = (values - means[..., None]) @ self.modes.projector
        found[..., 0] += means
        return np.asarray(found)

    def misfits(self, values: Host) -> Host:
        """The mean squares of what those leave out."""
        return np.asarray(
            (values - self.projected(values) @ self.modes.values.T) ** 2 @ self.weights
        )


class Tables:
    """Modes at points. Cells with the same points share a table, which may be an earlier one."""

    def __init__(self, earlier: Tables | None) -> None:
        self._earlier: dict[Hashable, Host] = earlier._own if earlier else {}
        self._own: dict[Hashable, Host] = {}

    def at(self, cell: CellModes, points: Host, derivatives: Derivatives) -> Tabulated:
        """Some derivatives of a cell's."""
        key = cell.modes, derivatives, key_of(mapped := cell.basis.mapped(points))
        if key not in self._own:
            is_old = key in self._earlier
            self._own[key] = self._earlier[key] if is_old else cell.modes.at(mapped, derivatives)
        return Tabulated(self._own[key], cell.basis.terms(derivatives)[1][:, 0])


class States:
    """Where each entry of a state belongs, and the functions that states stand for."""

    def __init__(self, system: CollocationSystem, cells: list[CellModes]) -> None:
        self.system, self.cells, form = system, cells, system.form
        self.fields = [symbol for symbol in form.symbols if symbol.axes]
        self.numbers = [symbol for symbol in form.symbols if not symbol.axes]
        self.symbols = [*self.fields, *self.numbers]
        counts = [[cell.size] * len(self.fields) + [1] * len(self.numbers) for cell in cells]
        self.spans = spans_of([sum(own) for own in counts])
        self.size, flat = self.spans[-1].stop, np.ravel(counts)
        self.cell_of, self.symbol_of = np.divmod(
            np.arange(flat.size).repeat(flat), len(self.symbols)
        )
        self.mode_of = np.arange(self.size) - (flat.cumsum() - flat).repeat(flat)
        self.is_lower = self.mode_of < np.array([cell.lower for cell in cells])[self.cell_of]
        self.shares = np.array([cell.share for cell in cells])
        self.shares /= self.shares.sum()
        owners = {s: i for i, own in enumerate(form.problem.unknowns) for s in own.symbols}
        self.unknown_of = np.array([owners[symbol] for symbol in self.symbols])
        """For each symbol."""
        self.weights = (
            self.shares[self.cell_of, None]
            * np.eye(len(form.fields))[self.unknown_of[self.symbol_of]]
        )
        """Those of the entries in each unknown's mean square."""

    def parts(self, states: Host, cell: int) -> tuple[Host, Host]:
        """Views of a cell's fields, by field and mode, and of its numbers."""
        own, end = states[..., self.spans[cell]], len(self.fields) * self.cells[cell].size
        return own[..., :end].reshape(*own.shape[:-1], len(self.fields), -1), own[..., end:]

    def by_cell(self, squares: Host) -> Host:
        """Each cell's part of each unknown's mean square, from the squares of the entries."""
        return np.add.reduceat(squares[:, None] * self.weights, [own.start for own in self.spans])

    def mean_numbers(self, states: Host) -> Host:
        """By number, along the last axis."""
        copies = states[..., self.symbol_of >= len(self.fields)]
        return np.asarray(self.shares @ copies.reshape(*states.shape[:-1], len(self.cells), -1))

    @cached_property
    def layout(self) -> Layout:
        """The cells, for a trajectory."""
        numbers = {own.element.cell: i for i, own in enumerate(self.cells)}
        tree = map_leaves(self.system.space.mesh, numbers.__getitem__)
        return Layout(tree, [cell.basis for cell in self.cells])

    def values(self, states: Host, points: Host) -> Host:
        """The fields of some states, by state, field and point."""
        found = np.empty((len(states), len(self.fields), len(points)))
        for cell, index in locate(self.layout.tree, points):
            table = self.cells[cell].at(points[index])
            found[..., index] = self.parts(states, cell)[0] @ table.T
        return found

    def taken_from(self, other: States, states: Host) -> Host:
        """The nearest to some states on other cells."""
        found, numbers = np.empty((len(states), self.size)), other.mean_numbers(states)
        old = {cell: i for i, cell in enumerate(other.cells)}
        for i, cell in enumerate(self.cells):
            fields, copies = self.parts(found, i)
            copies[...] = numbers
            if cell in old:
                fields[...] = other.parts(states, old[cell])[0]
            else:
                fields[...] = cell.projected(other.values(states, cell.points))
        return found

    def losses(self, other: States, states: Host) -> Host:
        """By cell and field, the greatest mean square of what those leave out."""
        found = np.zeros((len(self.cells), len(self.fields)))
        for own, cell in zip(found, self.cells, strict=True):
            if cell not in other.cells:
                own[:] = cell.misfits(other.values(states, cell.points)).max(axis=0)
        return found

    def standing_for(self, squares: Host) -> Host:
        """A state with some mean squares by cell and field, in the modes that the check lacks."""
        state = np.zeros(self.size)
        for i, cell in enumerate(self.cells):
            last = self.parts(state, i)[0][:, cell.lower :]
            last[...] = np.sqrt(squares[i, :, None] / max(last.shape[1], 1))
        return state

    def rounding(self, state: Host) -> Host:
        """One for a state's round-off, which is that of its modes' great coefficients."""
        norms, starts = self._amplifications, np.flatnonzero(self.mode_of == 0)
        sizes = np.sqrt(np.add.reduceat((state * norms) ** 2, starts))
        # Unequal parts, which cannot cancel in any smooth function.
        parts = self._signs / (1 + self.mode_of)
        return np.asarray(_ROUNDING * parts * sizes.repeat(np.diff(starts, append=self.size)))

    @cached_property
    def _amplifications(self) -> Host:
        """For each entry, the norm of its mode's coefficients."""
        found = np.ones(self.size)
        for i, cell in enumerate(self.cells):
            self.parts(found, i)[0][...] = np.linalg.norm(cell.modes.combinations, axis=0)
        return found

    @cached_property
    def _signs(self) -> Host:
        return np.asarray(self.system.context.rng.choice([-1.0, 1.0], self.size))

    def pieces(self, state: Host) -> list[Piece]:
        """A state's functions on each cell."""
        backend, found = self.system.context.backend, list[Piece]()
        for i, (cell, element) in enumerate(zip(self.cells, self.system.elements, strict=True)):
            fields, numbers = self.parts(state, i)
            columns = map(backend.asarray, [*fields @ cell.modes.combinations.T, *numbers[:, None]])
            coefficients = dict(zip(self.symbols, columns, strict=True))
            found.append(Piece(element.cell.window, element.bases, coefficients, {}))
        return found

    def stretch(self, times: Host, states: Host) -> Stretch:
        """From states by step and degree. Cells with fewer features are padded."""
        most = max(cell.basis.features.size for cell in self.cells)
        fields = np.zeros((len(self.fields), len(self.cells), *states.shape[:2], most))
        for i, cell in enumerate(self.cells):
            own = self.parts(states, i)[0] @ cell.modes.combinations.T
            fields[:, i, ..., : own.shape[-1]] = own.transpose(2, 0, 1, 3)
        return Stretch(times, self.layout, fields, self.mean_numbers(states).transpose(2, 0, 1))
