"""A slab's equations on one mesh: linearised, factorised up the tree, and solved.

An iterate is the values of the jets at the collocation points, not coefficients. So Newton's method
can start from any function, and every step is anchored at zero, which keeps coefficients small.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rfsolve.adaptive.element import PROBES, Element
from rfsolve.adaptive.joints import Contact, Joint, contacts
from rfsolve.adaptive.mesh import Cell, Mesh
from rfsolve.adaptive.setup import Slab
from rfsolve.adaptive.ties import Tie, interface_ties, total_ties
from rfsolve.arrays import Array, Host
from rfsolve.geometry.partition import Split, leaves, map_leaves
from rfsolve.geometry.placement import Sample
from rfsolve.linalg.tree import Block, Elimination, Front, Link, Merge, Motion
from rfsolve.problem.rows import Relation, Rows
from rfsolve.results.expansion import Expansion, Functions, JetPlan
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


@dataclass
class Step:
    """The solution of a linearised system, and the weighted residuals that it leaves."""

    expansion: Expansion
    jets: Host
    residuals: Host
    jumps: Host
    """The residuals of the joints' rows."""


class System:
    """The rows of all cells. Whatever a ``previous`` system of the slab shares is reused."""

    def __init__(self, slab: Slab, mesh: Mesh, previous: System | None = None) -> None:
        self.slab, self.mesh, self.setup = slab, mesh, slab.setup
        self.relations = [*slab.relations, *slab.objective, *slab.totals]
        """All that give rows, in the order that ``row_relations`` counts them."""
        if isinstance(mesh, Split) and self.setup.materials.surfaces:
            self.relations += (relation for relation, _ in self.setup.materials.conditions)
        values = [Jet(symbol, ()) for symbol in self.setup.symbols]
        used = (jet.payload for relation in self.relations for jet in relation.jets)
        self.plan = JetPlan(list(dict.fromkeys([*values, *used])))
        """The jets, starting with the value of each symbol."""
        self._probe: Link = (
            previous._probe if previous else Link(PROBES * len(self.setup.fields), 0)
        )
        self._merges: list[Merge] = previous._hand_over() if previous else []
        self._blocks: list[Block] = []
        self._tree: Elimination | None = None
        self._adjoint: Motion = {}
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
        self._joints_of: list[list[Joint]] = [[] for _ in self.elements]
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
                    self._joints_of[cell].append(link)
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
        own = sum(len(element.points) for element in elements)
        unweighted = np.zeros(len(self.points) - own)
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
        spans = _spans(counts + [len(tie.measures) for tie in self.ties])
        self.row_spans, self._tie_spans = spans[: len(counts)], spans[len(counts) :]

    @cached_property
    def links(self) -> list[LinkRows]:
        """The ties, then the joints, with their rows counted on from those of the cells."""
        sides = [[(t.element.cell, t.sample.points) for t in tie.terms] for tie in self.ties]
        sides += (list(zip(joint.cells, joint.points, strict=True)) for joint in self.joints)
        spans = _spans([len(self.row_cells), *(link.size for link in (*self.ties, *self.joints))])
        return [
            LinkRows(rows, [self._numbers[cell] for cell, _ in own], [points for _, points in own])
            for rows, own in zip(spans[1:], sides, strict=True)
        ]

    @cached_property
    def is_objective(self) -> Host:
        """Which of the cells' rows are only minimised."""
        return np.asarray(self.row_relations[: len(self.row_cells)] >= len(self.slab.relations))

    def weighted(self, raw: Host) -> Host:
        """Values of the raw rows as those of the cells' and ties' rows of unit norm."""
        if self.ties:
            tied = (tie.summed(raw[s]) for tie, s in zip(self.ties, self._tie_spans, strict=True))
            raw = np.concatenate([raw[: len(self.row_cells)], *tied])
        return np.asarray(self.weights * raw)

    def entries(self) -> int:
        """How many numbers the cells that are not yet factorised will hold."""
        return sum(element.entries for element in self.elements if element.factors is None)

    def release(self) -> None:
        """Free the factorisations. They are made again if a later system needs them."""
        for element in self.elements:
            element.release()
        for tie in self.ties:
            tie.factors, tie.couplings = None, {}
        self._hand_over()

    def _hand_over(self) -> list[Merge]:
        """Give up the merges, so that those which the next factorisation cannot use are freed."""
        merges, self._merges, self._blocks = self._merges, [], []
        self._tree, self._adjoint = None, {}
        return merges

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
        return functions.jets(self.plan.jets, self.points, self._inner)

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

    def factorise(self, factors: Host, staleness: float) -> None:
        """Factorise the cells whose rows are new, or have changed by more than a fraction."""
        self.setup.budget.require(self.entries())
        earlier = self._hand_over()
        tied: dict[Element, dict[Link, Array]] = {element: {} for element in self.elements}
        for tie, span in zip(self.ties, self._tie_spans, strict=True):
            tie.factorise(factors[:, span], staleness)
            for element, coupling in tie.couplings.items():
                tied[element][tie] = coupling
        for element, span, joints in zip(
            self.elements, self.row_spans, self._joints_of, strict=True
        ):
            own = factors[:, span]
            if element.factors is None or (not self.is_linear and _drift(element, own) > staleness):
                element.factorise(own)
            self._blocks.append(element.block(joints, tied[element], self._probe))
        self._tree = Elimination(self._blocks, earlier, self._merge)
        self._merges = self._tree.merges
        parts: list[Element | Tie] = [*self.elements, *self.ties]
        self.weights = np.concatenate([part.weights for part in parts])
        self._factors = np.hstack([part.factors for part in parts if part.factors is not None])
        self._measure_influence(self._tree.influence())

    def _merge(self, fronts: Sequence[Front]) -> Merge:
        # Forming it takes about three copies of what it keeps.
        entries = Merge.entries(fronts)
        self.setup.budget.require(3 * entries)
        return self.setup.budget.hold(Merge(fronts), entries)

    def _measure_influence(self, motion: Motion) -> None:
        """The squared error of each field that a unit residual in each row would cause."""
        self._adjoint = motion
        damping, rows = zip(*(b.qr.rows_of(motion[b]) for b in self._blocks), strict=True)

        def by_field(moves: Host) -> Host:
            return np.asarray((moves**2).reshape(-1, len(self.setup.fields), PROBES).sum(axis=2))

        linked = (motion[link] for link in (*self.ties, *self.joints))
        self.influence = by_field(self._fetch([*rows, *linked]))
        """Rows by fields: the cells' rows, then the links'."""
        total = self.influence.sum(axis=0) + by_field(self._fetch(damping)).sum(axis=0)
        self.sensitivities = np.sqrt(total)
        """Each field's error for unit noise in every row, the damping's included."""

    def _fetch(self, arrays: Sequence[Array]) -> Host:
        return self.setup.backend.to_host(self.setup.backend.xp.concat(list(arrays), axis=0))

    def _joint_rows(self, motion: Motion) -> Host:
        rows = [motion[joint] for joint in self.joints]
        return self._fetch([*rows, motion[self._blocks[0]][:0, :]])

    def step(self, state: Linearisation) -> Step:
        """Solve the equations as linearised at a state, with the Jacobian last factorised."""
        means = self.means(state.jets)
        offsets = dict(zip(self.setup.symbols, means.tolist(), strict=True))
        targets = self.change(state.jets - self.plan.offsets(offsets)) - state.residuals
        return self.step_to(self.weighted(targets), offsets)

    def step_to(self, targets: Host, offsets: dict[Symbol, float]) -> Step:
        """The best functions for some weighted targets, and what they leave of them."""
        expansion, motion = self.respond(targets, offsets)
        jets = self.jets_of(expansion)
        residuals = self.weighted(self.change(jets - self.plan.offsets(offsets))) - targets
        self.setup.steps += 1
        return Step(expansion, jets, residuals, self._joint_rows(motion)[:, 0])

    def jets_of(self, expansion: Expansion) -> Host:
        """The jets of a combination of this system's own features."""
        pieces = dict(zip(self.elements, leaves(expansion.tree), strict=True))
        parts = [(e, e.tables, len(e.points)) for e in self.elements]
        parts += ((t.element, t.tables, len(t.sample.weights)) for t in self._terms)
        return np.hstack([pieces[e].jets(self.plan, tables, count) for e, tables, count in parts])

    def change(self, jets: Host) -> Host:
        """What a change of the jets does to the raw rows, by the Jacobian last factorised."""
        return np.asarray((self._factors * jets[:, self.row_points]).sum(axis=0))

    def respond(self, targets: Host, offsets: dict[Symbol, float]) -> tuple[Expansion, Motion]:
        """The functions whose rows of the Jacobian best meet some weighted targets."""
        coefficients, motion = self.solve(self.setup.backend.asarray(targets[:, None]))
        return self.expansion(coefficients, offsets), motion

    def solve(self, targets: Array) -> tuple[list[Array], Motion]:
        """Each cell's coefficients, for columns of weighted targets."""
        assert self._tree is not None
        spans = _spans([len(self.row_cells), *(tie.size for tie in self.ties)])[1:]
        tied: dict[Link, Array] = {t: targets[s, :] for t, s in zip(self.ties, spans, strict=True)}
        return self._tree.solve([targets[span, :] for span in self.row_spans], tied)

    def softest_mode(self, field: int) -> Expansion:
        """The functions that move a field most for the least residual."""
        column = slice(field * PROBES, field * PROBES + 1)
        moves = [b.qr.displacement(self._adjoint[b][:, column]) for b in self._blocks]
        return self.expansion(moves, {})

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
        ends = np.cumsum([len(element.points) for element in self.elements])
        cells = np.split(jets[list(symbols)] * np.sqrt(self.shares), ends, axis=1)[:-1]
        return np.concatenate([values.ravel() for values in cells])

    def sizes(self, jets: Host) -> Host:
        """What each field's error is relative to: its deviation from its mean, as a rule."""
        values, weights = jets[: len(self.setup.symbols)], self.shares / self.shares.sum()
        deviations = self.norms(values - self.means(values)[:, None], weights)
        return self.slab.sizes(deviations * self.setup.varies, self.norms(values, weights))


def _spans(counts: Sequence[int]) -> list[slice]:
    ends = itertools.accumulate(counts)
    return [slice(end - count, end) for end, count in zip(ends, counts, strict=True)]


def _drift(element: Element, factors: Host) -> float:
    """The greatest change of a unit row since it was factorised."""
    assert element.factors is not None
    changes = np.abs(factors - element.factors) * element.magnitudes()[:, None]
    return float((changes.sum(axis=0) * element.weights).max(initial=0.0) / element.emphasis)
