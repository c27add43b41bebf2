"""A slab's points and rows on one mesh, and the values of functions there.

An iterate is the values of the jets at the collocation points, not coefficients. So Newton's method
can start from any function.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rfsolve.adaptive.element import Element
from rfsolve.adaptive.joints import Contact, Joint, contacts
from rfsolve.adaptive.mesh import Cell, Mesh
from rfsolve.adaptive.setup import Slab
from rfsolve.adaptive.ties import Tie, interface_ties, total_ties
from rfsolve.arrays import Array, Host
from rfsolve.geometry.partition import Split, leaves, map_leaves
from rfsolve.geometry.placement import Sample
from rfsolve.problem.rows import Relation, Rows
from rfsolve.results.expansion import Expansion, Functions, JetPlan, evaluate
from rfsolve.symbolic.nodes import Jet, Symbol


class Linearisation(NamedTuple):
    """The rows' residuals and factors at some values of the jets."""

    jets: Host
    residuals: Host
    factors: Host


class LinkRows(NamedTuple):
    """A link's rows, the cells that share them, and its points as each of those sees them."""

    rows: slice
    cells: list[int]
    points: list[Host]


class Layout:
    """The cells, their links and their rows. Whatever a ``previous`` one shares is reused."""

    def __init__(self, slab: Slab, mesh: Mesh, previous: Layout | None = None) -> None:
        self.slab, self.mesh, self.setup = slab, mesh, slab.setup
        self.relations = [*slab.relations, *slab.objective, *slab.totals]
        """All that give rows, in the order that ``row_relations`` counts them."""
        if isinstance(mesh, Split) and self.setup.materials.surfaces:
            self.relations += (relation for relation, _ in self.setup.materials.conditions)
        values = [Jet(symbol, ()) for symbol in self.setup.symbols]
        used = (jet.payload for relation in self.relations for jet in relation.jets)
        self.plan = JetPlan(list(dict.fromkeys([*values, *used])))
        """The jets, starting with the value of each symbol."""
        self._gather_elements({e.cell: e for e in previous.elements} if previous else {})
        self._join(previous._contacts if previous else {})
        self._lay_out()
        self._bind_rows()

    def _gather_elements(self, old: dict[Cell, Element]) -> None:
        self.elements: list[Element] = []
        for cell in leaves(self.mesh):
            self.setup.budget.require()
            self.elements.append(old.get(cell) or Element(self.slab, cell, self.plan))
        self._numbers = {element.cell: i for i, element in enumerate(self.elements)}

    def _join(self, old: dict[Contact, Sequence[Joint | Tie]]) -> None:
        self._contacts: dict[Contact, Sequence[Joint | Tie]] = {}
        self.ties: list[Tie] = []
        self.joints: list[Joint] = []
        self.joints_of: list[list[Joint]] = [[] for _ in self.elements]
        pairs = []
        for contact in contacts(self.setup, list(self._numbers)):
            pair = self._numbers[contact.below], self._numbers[contact.above]
            links = self._contacts[contact] = (
                old[contact] if contact in old else self._link(contact)
            )
            pairs += [pair] * bool(links)
            for link in links:
                if isinstance(link, Tie):
                    self.ties.append(link)
                    continue
                self.joints.append(link)
                for cell in set(pair):
                    self.joints_of[cell].append(link)
        self.neighbours = np.array(pairs, int).reshape(-1, 2)
        """The pairs of cells that touch."""
        for relation in self.slab.totals:
            self.ties += total_ties(self.slab, relation, self.elements)

    def _link(self, contact: Contact) -> Sequence[Joint | Tie]:
        below, above = (self.elements[self._numbers[cell]] for cell in contact[:2])
        if contact.is_interface:
            return interface_ties(self.slab, contact, below, above)
        joint = Joint(self.setup, contact, (below.bases, above.bases), below.emphasis)
        return [joint] if joint.size else []

    def _lay_out(self) -> None:
        """Number the points, and the raw rows: those of the cells, then the ties' terms."""
        elements, self._terms = self.elements, [term for tie in self.ties for term in tie.terms]
        parts: list[Element | Sample] = [*elements, *(term.sample for term in self._terms)]
        self.points = np.concatenate([part.points for part in parts])
        self._point_spans = spans_of([len(element.points) for element in elements])
        unweighted = np.zeros(len(self.points) - self._point_spans[-1].stop)
        self.shares = np.concatenate([*(e.shares for e in elements), unweighted])
        self.gauge = np.concatenate([*(e.gauge for e in elements), unweighted])
        self._normals = np.zeros_like(self.points[:, self.setup.extent.has_time :])
        start, row_points = 0, []
        for part in parts:
            if part.normals is not None:
                self._normals[start : start + len(part.points)] = part.normals
            rows = part.row_points if isinstance(part, Element) else np.arange(len(part.points))
            row_points.append(start + rows)
            start += len(part.points)
        self.row_points = np.concatenate(row_points)
        tied = (np.full(len(t.measures), self.relations.index(t.relation)) for t in self.ties)
        self.row_relations = np.concatenate([*(e.row_relations for e in elements), *tied])
        self._targets = np.concatenate([*(e.targets for e in elements), unweighted])
        counts = [len(element.row_points) for element in elements]
        self.row_cells = np.repeat(np.arange(len(counts)), counts)
        spans = spans_of(counts + [len(tie.measures) for tie in self.ties])
        self.row_spans, self.tie_spans = spans[: len(counts)], spans[len(counts) :]

    @cached_property
    def links(self) -> list[LinkRows]:
        """The ties, then the joints, with their rows counted on from those of the cells."""
        sides = [[(t.element.cell, t.sample.points) for t in tie.terms] for tie in self.ties]
        sides += (list(zip(joint.cells, joint.points, strict=True)) for joint in self.joints)
        spans = spans_of([len(self.row_cells), *(link.size for link in (*self.ties, *self.joints))])
        return [
            LinkRows(rows, [self._numbers[cell] for cell, _ in own], [points for _, points in own])
            for rows, own in zip(spans[1:], sides, strict=True)
        ]

    @cached_property
    def is_objective(self) -> Host:
        """Which of the cells' rows are only minimised."""
        return np.asarray(self.row_relations[: len(self.row_cells)] >= len(self.slab.relations))

    def totals(self, raw: Host) -> Host:
        """The rows of the integrals, which come last, from values of the raw rows."""
        pairs = zip(self.ties, self.tie_spans, strict=True)
        return np.concatenate(
            [t.summed(raw[s]) for t, s in pairs if t.relation in self.slab.totals]
        )

    def _bind_rows(self) -> None:
        normals = self._normals
        # A boundary may lie along a wall: its points belong to the cell behind them.
        self._inner, solid = self.points.copy(), self.setup.extent.solid
        self._inner[:, self.setup.extent.has_time :] -= 2 * (solid.gap if solid else 0) * normals
        self._rows = []
        for number, relation in enumerate(self.relations):
            rows = np.flatnonzero(self.row_relations == number)
            if len(rows):
                self._rows.append((*self._bound(relation, rows), rows, self.row_points[rows]))
        self.is_linear = all(bound.relation.is_linear for bound, *_ in self._rows)

    def _bound(self, relation: Relation, rows: Host) -> tuple[Rows, Host]:
        """A relation at the points of some rows, and the positions of its jets as a column."""
        points = self.row_points[rows]
        sample = Sample(self.points[points], self.shares[points], self._normals[points])
        jets = np.array([self.plan.jets.index(jet.payload) for jet in relation.jets], int)
        return relation.at(sample), jets[:, None]

    def sample(self, functions: Functions) -> Host:
        """The jets of any functions at the points."""
        jets, is_new = (
            np.empty((len(self.plan.jets), len(self.points))),
            np.ones(len(self.points), bool),
        )
        pieces = set(leaves(functions.tree)) if isinstance(functions, Expansion) else ()
        for element, span in zip(self.elements, self._point_spans, strict=True):
            # A cell that refinement left alone has these values already.
            if element.latest and element.latest[0] in pieces:
                jets[:, span], is_new[span] = element.latest[1], False
        jets[:, is_new] = functions.jets(self.plan.jets, self.points[is_new], self._inner[is_new])
        return jets

    def values(self, functions: Functions) -> Host:
        """The symbols' values alone."""
        return functions.jets(self.plan.jets[: len(self.setup.symbols)], self.points, self._inner)

    def linearise(self, jets: Host) -> Linearisation:
        """The residuals and factors of all rows."""
        residuals = np.empty(len(self.row_points))
        factors = np.zeros((len(jets), len(residuals)))
        for bound, own, rows, points in self._rows:
            residuals[rows], factors[own, rows] = bound.linearise(jets[own, points])
        return Linearisation(jets, residuals - self._targets, factors)

    def factors_of(self, relations: Sequence[Relation]) -> Host:
        """The factors of other linear relations, each in the rows of one of the slab's."""
        factors = np.zeros((len(self.plan.jets), len(self.row_points)))
        for number, relation in enumerate(relations):
            rows = np.flatnonzero(self.row_relations == number)
            bound, jets = self._bound(relation, rows)
            factors[jets, rows] = bound.linearise(np.zeros((len(jets), 1)))[1]
        return factors

    def jets_of(self, expansion: Expansion) -> Host:
        """The jets of a combination of this system's own features."""
        pieces = dict(zip(self.elements, leaves(expansion.tree), strict=True))
        parts = [(pieces[element], element.tables) for element in self.elements]
        jets = evaluate(self.plan, parts + [(pieces[t.element], t.tables) for t in self._terms])
        for element, span in zip(self.elements, self._point_spans, strict=True):
            element.latest = pieces[element], jets[:, span]
        return jets

    def expansion(self, columns: list[Array], offsets: dict[Symbol, float]) -> Expansion:
        """The functions with a column of coefficients on each cell."""
        pieces = {e.cell: e.piece(c, offsets) for e, c in zip(self.elements, columns, strict=True)}
        return Expansion(map_leaves(self.mesh, pieces.__getitem__))

    def means(self, jets: Host) -> Host:
        """Each symbol's mean over the slab."""
        return np.asarray(
            (jets[: len(self.setup.symbols)] * self.shares).sum(axis=1) / self.shares.sum()
        )

    def norms(self, jets: Host, weights: Host | None = None) -> Host:
        """Each field's norm, as errors are measured unless other weights are given."""
        values = jets[: len(self.setup.symbols)]
        squares = (values**2 * (self.gauge if weights is None else weights)).sum(axis=1)
        return np.sqrt([squares[members].sum() for members in self.setup.fields])

    def weighted_values(self, jets: Host, symbols: Sequence[int]) -> Host:
        """Some symbols' values as ``Element.sampler`` lays them out."""
        values = jets[list(symbols)] * np.sqrt(self.shares)
        return np.concatenate([values[:, span].ravel() for span in self._point_spans])

    def sizes(self, jets: Host) -> Host:
        """What each field's error is relative to: its deviation from its mean, as a rule."""
        values, weights = jets[: len(self.setup.symbols)], self.shares / self.shares.sum()
        deviations = self.norms(values - self.means(values)[:, None], weights)
        return self.slab.sizes(deviations * self.setup.varies, self.norms(values, weights))


def spans_of(counts: Sequence[int]) -> list[slice]:
    """The slices of consecutive runs of these lengths."""
    ends = itertools.accumulate(counts)
    return [slice(end - count, end) for end, count in zip(ends, counts, strict=True)]
