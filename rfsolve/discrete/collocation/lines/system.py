"""The rows of states at the times of a step, and their Jacobians by order in time.

Rows are numbered as a collocated system's are: those of the cells, the constraints, and the faces.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import Host
from rfsolve.context import Context
from rfsolve.discrete.collocation.continuity import Continuity
from rfsolve.discrete.collocation.lines.equations import Equation, Histories, Sampled
from rfsolve.discrete.collocation.lines.modes import Modes
from rfsolve.discrete.collocation.lines.states import CellModes, States, Tables, Tabulated
from rfsolve.discrete.collocation.partition import Partition
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.discrete.collocation.system import CollocationSystem, spans_of
from rfsolve.discrete.radau import Stencil
from rfsolve.geometry.placement import Sample
from rfsolve.linalg.tree import Link
from rfsolve.problem.evolution import Timing
from rfsolve.problem.rows import Relation
from rfsolve.symbolic.nodes import Node


class Jacobians(NamedTuple):
    """Those by the state, and by each of its derivatives in time."""

    coefficients: Host
    """By raw row, order in time, symbol and derivative in space."""
    matrices: list[Host]
    """For each cell, by order in time, row that it has a part in, and entry."""


class SemiDiscrete:
    """An evolution on some cells. What an ``earlier`` one has of them is reused."""

    def __init__(
        self, space: FeatureSpace, timing: Timing, context: Context, earlier: SemiDiscrete | None
    ) -> None:
        self.space, self._timing = space, timing
        system = CollocationSystem(space, context, earlier.system if earlier else None)
        self.system: CollocationSystem = system
        old = {cell.element: cell for cell in earlier.states.cells} if earlier else {}
        modes: dict[Hashable, Modes] = {cell.key: cell.modes for cell in old.values()}
        self._tables: Tables = Tables(earlier._tables if earlier else None)
        context.budget.require(sum(e.entries for e in system.elements))
        cells = []
        for element in system.elements:
            context.budget.require()
            cells.append(old.get(element) or CellModes(element, modes))
        self.states: States = States(system, cells)
        known: dict[Relation, Equation] = earlier.equations if earlier else {}
        self.equations: dict[Relation, Equation] = {
            r: known.get(r) or Equation(r, timing) for r in system.relations
        }
        self.order = max(rate.order for rate in timing.rates.values())
        jets = (jet for own in self.equations.values() for jet in own.jets)
        self.derivatives = tuple(dict.fromkeys([(), *(jet.payload.axes for jet in jets)]))
        self._sampled = [self._at_rows(*pair) for pair in system.relation_rows.items()]
        self._tabulate(earlier._sides if earlier else {})

    def on(self, mesh: Partition) -> SemiDiscrete:
        """The same on other cells."""
        return SemiDiscrete(self.space.on(mesh), self._timing, self.system.context, self)

    def _at_rows(self, relation: Relation, rows: Host) -> tuple[Sampled, Host, Host]:
        system, points = self.system, self.system.row_points[rows]
        sample = Sample(system.points[points], system.shares[points], system.normals[points])
        return Sampled(self.equations[relation], sample), rows, points

    def _tabulate(self, old: dict[Continuity, list[Host]]) -> None:
        system, cells = self.system, self.states.cells
        numbers = {element: i for i, element in enumerate(system.elements)}
        parts = [(numbers[e], e.points) for e in system.elements]
        parts += ((numbers[term.element], term.sample.points) for term in system.terms)
        self._parts = [
            (i, self._tables.at(cells[i], points, self.derivatives)) for i, points in parts
        ]
        """The cells' own points, and then those of the constraints' terms."""
        self._point_spans = spans_of([len(points) for _, points in parts])
        faces = list(zip(system.faces, system.links[len(system.constraints) :], strict=True))
        self._sides: dict[Continuity, list[Host]] = {
            f: old.get(f) or self._jumps(f, own.cells) for f, own in faces
        }
        jumps: list[dict[Link, Host]] = [{} for _ in cells]
        for face, own in faces:
            for i, side in zip(own.cells, self._sides[face], strict=True):
                jumps[i][face] = jumps[i].get(face, 0.0) + side
        self._faces = [
            np.vstack([np.empty((0, span.stop - span.start)), *own.values()])
            for own, span in zip(jumps, self.states.spans, strict=True)
        ]
        self.links: list[list[Link]] = [[] for _ in cells]
        """For each cell, in the order of its rows."""
        rows = [[np.arange(span.start, span.stop)] for span in system.row_spans]
        for link, own in zip([*system.constraints, *system.faces], system.links, strict=True):
            for i in dict.fromkeys(own.cells):
                self.links[i].append(link)
                rows[i].append(np.arange(own.rows.start, own.rows.stop))
        self.rows_of = [np.concatenate(own) for own in rows]
        """The rows that each cell has a part in."""
        self.height = system.links[-1].rows.stop if system.links else len(system.row_cells)

    def _jumps(self, face: Continuity, cells: list[int]) -> list[Host]:
        """Each side's part of a face's rows."""
        states, found = self.states, []
        derivatives = tuple(dict.fromkeys(jet.axes for jet in face.jets))
        for i, points, sign in zip(cells, face.points, (1, -1), strict=True):
            tabulated = self._tables.at(states.cells[i], points, derivatives)
            picks = np.zeros((len(face.jets), 1, len(states.symbols), len(derivatives)))
            for pick, (symbol, axes) in zip(picks, face.jets, strict=True):
                pick[:, states.symbols.index(symbol), derivatives.index(axes)] = sign
            by_point = np.broadcast_to(picks[:, 0], (len(points), *picks[:, 0].shape))
            found.append(self._matrices(by_point, tabulated).reshape(face.size, -1))
        return found

    def _matrices(self, coefficients: Host, tabulated: Tabulated) -> Host:
        """From coefficients by row, matrix, symbol and derivative; by matrix, row and entry."""
        (rows, count, _, terms), fields = coefficients.shape, len(self.states.fields)
        stretched = (coefficients[:, :, :fields] * tabulated.stretches).reshape(rows, -1, terms)
        own = (stretched @ tabulated.table).reshape(rows, count, -1)
        return np.concatenate([own, coefficients[:, :, fields:, 0]], axis=2).swapaxes(0, 1)

    @cached_property
    def is_interior(self) -> Host:
        """Which rows are those of differential equations."""
        system, found = self.system, np.zeros(self.height, bool)
        kinds = np.array([relation.is_interior for relation in system.form.relations])
        found[: len(system.row_cells)] = kinds[system.row_relations[: len(system.row_cells)]]
        return found

    @cached_property
    def roots(self) -> Host:
        """For each of the cells' rows, the root of the share of the domain that it stands for."""
        measures = np.concatenate([e.measures[e.row_points] for e in self.system.elements])
        return np.asarray(
            np.sqrt(measures * self.is_interior[: len(measures)] / self.system.form.volume)
        )

    @cached_property
    def laws(self) -> list[tuple[Equation, Host]]:
        """The differential equations, with their rows."""
        pairs = self.system.relation_rows.items()
        return [
            (self.equations[r], own)
            for r, own in pairs
            if own[0] < len(self.roots) and r.is_interior
        ]

    def _histories(self, stacks: Host) -> Callable[[Host], Histories]:
        """What gives the jets of some stacks at some of the points."""
        states, count = self.states, len(self.system.points)
        flat = stacks.reshape(-1, states.size)
        fields = np.empty((len(flat), len(states.fields), count, len(self.derivatives)))
        numbers = np.empty((len(flat), len(states.numbers), count, 1))
        for (cell, (table, stretches)), span in zip(self._parts, self._point_spans, strict=True):
            own, numbers[:, :, span, 0].T[...] = (parts := states.parts(flat, cell))[0], parts[1].T
            values = own.reshape(-1, table.shape[2]) @ table.reshape(-1, table.shape[2]).T
            np.multiply(
                values.reshape(*own.shape[:2], *table.shape[:2]), stretches, out=fields[:, :, span]
            )

        def history(points: Host, jet: Node) -> Host:
            symbol, derivative = self._place(jet)
            own = fields[:, symbol] if jet.axes else numbers[:, symbol - len(states.fields)]
            return np.asarray(own[:, points, derivative].reshape(*stacks.shape[:2], -1))

        return lambda points: cache(partial(history, points))

    def _place(self, jet: Node) -> tuple[int, int]:
        symbol, axes = jet.payload
        return self.states.symbols.index(symbol), self.derivatives.index(axes)

    def rows(self, stencil: Stencil) -> Callable[[Host], Host]:
        """What takes some stacks to their rows, by stack and time."""
        system, own = self.system, len(self.system.row_cells)
        residuals = [
            (part.residuals(stencil), index, points) for part, index, points in self._sampled
        ]
        constraints = list(
            zip(system.constraints, system.constraint_spans, system.links, strict=False)
        )

        def rows(stacks: Host) -> Host:
            shape, at = (len(stacks), len(stencil.times)), self._histories(stacks)
            raw, found = np.empty((*shape, len(system.row_points))), np.zeros((*shape, self.height))
            for residual, index, points in residuals:
                raw[..., index] = residual(at(points))
            found[..., :own] = raw[..., :own]
            for constraint, span, link in constraints:
                terms = (constraint.measures * raw[..., span]).reshape(*shape, -1, constraint.size)
                found[..., link.rows] = terms.sum(axis=2)
            states = stencil.derivatives[0] @ stacks
            for faces, index, span in zip(
                self._faces, self.rows_of, self.states.spans, strict=True
            ):
                found[..., index[len(index) - len(faces) :]] += states[..., span] @ faces.T
            return found

        return rows

    def jacobians(self, stack: Host, stencil: Stencil) -> Jacobians:
        """At a stencil of one time."""
        system, at = self.system, self._histories(stack[None])
        shape = self.order + 1, len(self.states.symbols), len(self.derivatives)
        coefficients = np.zeros((len(system.row_points), *shape))
        for part, rows, points in self._sampled:
            slopes = part.slopes(at(points), stencil)
            for (order, jet), slope in zip(part.equation.slopes, slopes, strict=True):
                coefficients[rows, order, *self._place(jet)] = slope
        if not np.isfinite(coefficients).all():
            raise np.linalg.LinAlgError
        blocks: list[dict[Link | None, Host]] = []
        for (_, own), element, span in zip(
            self._parts, system.elements, system.row_spans, strict=False
        ):
            at_rows = own._replace(table=own.table[element.row_points])
            blocks.append({None: self._matrices(coefficients[span], at_rows)})
        terms = iter(self._parts[len(blocks) :])
        for link, span in zip(system.constraints, system.constraint_spans, strict=True):
            for measured in link.by_term((coefficients[span].T * link.measures).swapaxes(1, -1)):
                cell, own = next(terms)
                matrices = self._matrices(measured.swapaxes(1, -1).T, own)
                summed = matrices.reshape(shape[0], -1, link.size, matrices.shape[2]).sum(axis=1)
                blocks[cell][link] = blocks[cell].get(link, 0.0) + summed
        lowest = np.eye(shape[0])[0, :, None, None]
        pairs = zip(blocks, self._faces, strict=True)
        return Jacobians(
            coefficients, [np.concatenate([*own.values(), lowest * f], axis=1) for own, f in pairs]
        )
