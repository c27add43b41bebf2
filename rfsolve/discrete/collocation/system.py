"""A space's points and rows, and the values of functions there.

An iterate is the values of the jets at the collocation points, not coefficients. So Newton's method
can start from any function.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import Array, Host
from rfsolve.context import Context
from rfsolve.discrete.collocation.constraints import (
    Constraint,
    interface_constraints,
    total_constraints,
)
from rfsolve.discrete.collocation.continuity import Contact, Continuity, contacts
from rfsolve.discrete.collocation.element import Element
from rfsolve.discrete.collocation.partition import Cell
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.geometry.partition import Split, leaves, map_leaves
from rfsolve.geometry.placement import Sample
from rfsolve.problem.norms import error_scales
from rfsolve.problem.rows import Relation, Rows
from rfsolve.results.expansion import Expansion, Functions, JetPlan, evaluate
from rfsolve.symbolic.nodes import Jet, Symbol

# One QR serves all fields, and leaves about this much of each in the others.
LEAKAGE = 1e-12


class RowValues(NamedTuple):
    """The rows' residuals and Jacobian coefficients at some values of the jets."""

    jets: Host
    residuals: Host
    coefficients: Host

    @property
    def is_finite(self) -> bool:
        """Whether no row is NaN or infinite."""
        return bool(np.isfinite(self.residuals).all() and np.isfinite(self.coefficients).all())


class LinkRows(NamedTuple):
    """A link's rows, the cells that share them, and its points as each of those sees them."""

    rows: slice
    cells: list[int]
    points: list[Host]


class CollocationSystem:
    """The cells, their links and their rows. What an ``earlier`` one has of those is reused."""

    def __init__(
        self, space: FeatureSpace, context: Context, earlier: CollocationSystem | None = None
    ) -> None:
        self.space, self.form, self.context = space, space.form, context
        earlier = earlier if earlier and space.is_like(earlier.space) else None
        self.relations = [*self.form.relations, *self.form.objective, *self.form.totals]
        """All that give rows, in the order that ``row_relations`` counts them."""
        if isinstance(space.mesh, Split) and self.form.materials.surfaces:
            self.relations += (relation for relation, _ in self.form.materials.conditions)
        values = [Jet(symbol, ()) for symbol in self.form.symbols]
        used = (jet.payload for relation in self.relations for jet in relation.jets)
        self.plan = JetPlan(list(dict.fromkeys([*values, *used])))
        """The jets, starting with the value of each symbol."""
        self._gather_elements({e.cell: e for e in earlier.elements} if earlier else {})
        sizes = [(len(element.points), len(element.row_points)) for element in self.elements]
        space.family.make_room(self, *map(sum, zip(*sizes, strict=True)))
        self._join(earlier._contacts if earlier else {})
        self._lay_out()

    def in_units(self, units: Host | float) -> CollocationSystem:
        """The same rows, with other units for the unknowns."""
        system = copy.copy(self)
        system.space = replace(self.space, units=units)
        return system

    def _gather_elements(self, old: dict[Cell, Element]) -> None:
        self.elements: list[Element] = []
        for cell in leaves(self.space.mesh):
            self.context.budget.require()
            self.elements.append(old.get(cell) or Element(self.space, cell, self.plan))
        self._numbers = {element.cell: i for i, element in enumerate(self.elements)}

    def _join(self, old: dict[Contact, Sequence[Continuity | Constraint]]) -> None:
        self._contacts: dict[Contact, Sequence[Continuity | Constraint]] = {}
        self.constraints: list[Constraint] = []
        self.faces: list[Continuity] = []
        self.faces_of: list[list[Continuity]] = [[] for _ in self.elements]
        pairs = []
        for contact in contacts(self.form, list(self._numbers)):
            pair = self._numbers[contact.below], self._numbers[contact.above]
            links = self._contacts[contact] = (
                old[contact] if contact in old else self._link(contact)
            )
            pairs += [pair] * bool(links)
            for link in links:
                if isinstance(link, Constraint):
                    self.constraints.append(link)
                    continue
                self.faces.append(link)
                for cell in set(pair):
                    self.faces_of[cell].append(link)
        self.neighbours = np.array(pairs, int).reshape(-1, 2)
        """The pairs of cells that touch."""
        for relation in self.form.totals:
            self.constraints += total_constraints(self.space, relation, self.elements)

    def _link(self, contact: Contact) -> Sequence[Continuity | Constraint]:
        below, above = (self.elements[self._numbers[cell]] for cell in contact[:2])
        if contact.is_interface:
            return interface_constraints(self.space, contact, below, above)
        face = Continuity(self.space, contact, (below.bases, above.bases), below.emphasis)
        return [face] if face.size else []

    def _lay_out(self) -> None:
        """Number the points, and the raw rows: those of the cells, then the constraints' terms."""
        elements, self.terms = (
            self.elements,
            [term for own in self.constraints for term in own.terms],
        )
        parts: list[Element | Sample] = [*elements, *(term.sample for term in self.terms)]
        self.points = np.concatenate([part.points for part in parts])
        self._point_spans = spans_of([len(element.points) for element in elements])
        unweighted = np.zeros(len(self.points) - self._point_spans[-1].stop)
        self.shares = np.concatenate([*(e.shares for e in elements), unweighted])
        self.normals = np.zeros_like(self.points[:, self.form.extent.has_time :])
        start, row_points = 0, []
        for part in parts:
            if part.normals is not None:
                self.normals[start : start + len(part.points)] = part.normals
            rows = part.row_points if isinstance(part, Element) else np.arange(len(part.points))
            row_points.append(start + rows)
            start += len(part.points)
        self.row_points = np.concatenate(row_points)
        summed = (
            np.full(len(t.measures), self.relations.index(t.relation)) for t in self.constraints
        )
        self.row_relations = np.concatenate([*(e.row_relations for e in elements), *summed])
        self._targets = np.concatenate([*(e.targets for e in elements), unweighted])
        counts = [len(element.row_points) for element in elements]
        self.row_cells = np.repeat(np.arange(len(counts)), counts)
        spans = spans_of(counts + [len(own.measures) for own in self.constraints])
        self.row_spans, self.constraint_spans = spans[: len(counts)], spans[len(counts) :]

    @cached_property
    def links(self) -> list[LinkRows]:
        """The constraints, then the faces, with their rows counted on from those of the cells."""
        sides = [[(t.element.cell, t.sample.points) for t in own.terms] for own in self.constraints]
        sides += (list(zip(face.cells, face.points, strict=True)) for face in self.faces)
        spans = spans_of(
            [len(self.row_cells), *(link.size for link in (*self.constraints, *self.faces))]
        )
        return [
            LinkRows(rows, [self._numbers[cell] for cell, _ in own], [points for _, points in own])
            for rows, own in zip(spans[1:], sides, strict=True)
        ]

    @cached_property
    def is_objective(self) -> Host:
        """Which of the cells' rows are only minimised."""
        return np.asarray(self.row_relations[: len(self.row_cells)] >= len(self.form.relations))

    def summed(self, raw: Host) -> Host:
        """Values of the raw rows as those of the cells' rows, and then of the constraints'."""
        pairs = zip(self.constraints, self.constraint_spans, strict=True)
        return np.concatenate([raw[: len(self.row_cells)], *(c.summed(raw[s]) for c, s in pairs)])

    def totals(self, raw: Host) -> Host:
        """The rows of the integrals, which come last, from values of the raw rows."""
        pairs = zip(self.constraints, self.constraint_spans, strict=True)
        return np.concatenate(
            [t.summed(raw[s]) for t, s in pairs if t.relation in self.form.totals]
        )

    @cached_property
    def _inner(self) -> Host:
        """A boundary may lie along a wall: its points belong to the cell behind them."""
        inner, solid = self.points.copy(), self.form.extent.solid
        inner[:, self.form.extent.has_time :] -= 2 * (solid.gap if solid else 0) * self.normals
        return inner

    @cached_property
    def relation_rows(self) -> dict[Relation, Host]:
        """The raw rows of each relation that has any."""
        rows = (np.flatnonzero(self.row_relations == n) for n in range(len(self.relations)))
        return {r: own for r, own in zip(self.relations, rows, strict=True) if len(own)}

    @cached_property
    def _rows(self) -> list[tuple[Rows, Host, Host, Host]]:
        pairs = self.relation_rows.items()
        return [(*self._bound(r, rows), rows, self.row_points[rows]) for r, rows in pairs]

    @cached_property
    def is_linear(self) -> bool:
        """Whether all rows are affine."""
        return all(relation.is_linear for relation in self.relation_rows)

    def _bound(self, relation: Relation, rows: Host) -> tuple[Rows, Host]:
        """A relation at the points of some rows, and the positions of its jets as a column."""
        points = self.row_points[rows]
        sample = Sample(self.points[points], self.shares[points], self.normals[points])
        jets = np.array([self.plan.jets.index(jet.payload) for jet in relation.jets], int)
        return relation.at(sample), jets[:, None]

    def sample(self, functions: Functions, known: Mapping[Element, Host] | None = None) -> Host:
        """The jets of any functions at the points, which may be ``known`` in some elements."""
        jets = np.empty((len(self.plan.jets), len(self.points)))
        is_new = np.ones(len(self.points), bool)
        for element, span in zip(self.elements, self._point_spans, strict=True):
            if known and element in known:
                jets[:, span], is_new[span] = known[element], False
        jets[:, is_new] = functions.jets(self.plan.jets, self.points[is_new], self._inner[is_new])
        return jets

    def by_element(self, jets: Host) -> dict[Element, Host]:
        """Each element's columns of some jets."""
        return {e: jets[:, span] for e, span in zip(self.elements, self._point_spans, strict=True)}

    def values(self, functions: Functions) -> Host:
        """The symbols' values alone."""
        return functions.jets(self.plan.jets[: len(self.form.symbols)], self.points, self._inner)

    def linearise(self, jets: Host) -> RowValues:
        """The residuals and Jacobian coefficients of all rows."""
        residuals = np.empty(len(self.row_points))
        coefficients = np.zeros((len(jets), len(residuals)))
        for bound, own, rows, points in self._rows:
            residuals[rows], coefficients[own, rows] = bound.linearise(jets[own, points])
        return RowValues(jets, residuals - self._targets, coefficients)

    def coefficients_of(self, relations: Sequence[Relation]) -> Host:
        """The coefficients of other linear relations, each in the rows of one of the form's."""
        coefficients = np.zeros((len(self.plan.jets), len(self.row_points)))
        for number, relation in enumerate(relations):
            rows = np.flatnonzero(self.row_relations == number)
            bound, jets = self._bound(relation, rows)
            coefficients[jets, rows] = bound.linearise(np.zeros((len(jets), 1)))[1]
        return coefficients

    def jets_of(self, expansion: Expansion) -> Host:
        """The jets of a combination of this system's own features."""
        pieces = dict(zip(self.elements, leaves(expansion.tree), strict=True))
        parts = [(pieces[element], element.tables) for element in self.elements]
        return evaluate(self.plan, parts + [(pieces[t.element], t.tables) for t in self.terms])

    def expansion(self, columns: list[Array], offsets: Mapping[Symbol, float]) -> Expansion:
        """The functions with a column of coefficients on each cell."""
        pieces = {e.cell: e.piece(c, offsets) for e, c in zip(self.elements, columns, strict=True)}
        return Expansion(map_leaves(self.space.mesh, pieces.__getitem__))

    def means(self, jets: Host) -> Host:
        """Each symbol's mean over the window."""
        return np.asarray(
            (jets[: len(self.form.symbols)] * self.shares).sum(axis=1) / self.shares.sum()
        )

    def norms(self, jets: Host, weights: Host | None = None) -> Host:
        """Each field's norm, by the points' shares unless other weights are given."""
        values = jets[: len(self.form.symbols)]
        squares = (values**2 * (self.shares if weights is None else weights)).sum(axis=1)
        return np.sqrt([squares[members].sum() for members in self.form.fields])

    def weighted_values(self, jets: Host, symbols: Sequence[int]) -> Host:
        """Some symbols' values as ``assembly.sampling`` lays them out."""
        values = jets[list(symbols)] * np.sqrt(self.shares)
        return np.concatenate([values[:, span].ravel() for span in self._point_spans])

    def sizes(self, jets: Host) -> Host:
        """What each field's error is relative to: its deviation from its mean, as a rule."""
        values, weights = jets[: len(self.form.symbols)], self.shares / self.shares.sum()
        deviations = self.norms(values - self.means(values)[:, None], weights)
        norms, units = self.norms(values, weights), self.space.units
        sizes = error_scales(
            self.form.problem, deviations * self.form.varies, norms, units, leakage=LEAKAGE
        )
        return np.asarray(np.maximum(sizes, self.form.least_sizes))


def spans_of(counts: Sequence[int]) -> list[slice]:
    """The slices of consecutive runs of these lengths."""
    ends = itertools.accumulate(counts)
    return [slice(end - count, end) for end, count in zip(ends, counts, strict=True)]
