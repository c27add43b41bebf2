"""A slab's equations on one mesh: linearised, factorised up the tree, and solved.

An iterate is the values of the jets at the collocation points, not coefficients. So Newton's method
can start from any function, and every step is anchored at zero, which keeps coefficients small.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rfsolve.adaptive.element import PROBES, Element
from rfsolve.adaptive.joints import Contact, Joint, contacts
from rfsolve.adaptive.mesh import Cell, Mesh
from rfsolve.adaptive.setup import Slab
from rfsolve.arrays import Array, Host
from rfsolve.geometry.partition import leaves, map_leaves
from rfsolve.geometry.placement import Sample
from rfsolve.linalg.tree import Block, Elimination, Front, Link, Merge, Motion
from rfsolve.results.expansion import Expansion, Functions, JetPlan
from rfsolve.symbolic.nodes import Jet, Symbol


class Linearisation(NamedTuple):
    """The rows' residuals and factors at some values of the jets."""

    jets: Host
    residuals: Host
    factors: Host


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
        values = [Jet(symbol, ()) for symbol in self.setup.symbols]
        used = (jet.payload for relation in slab.relations for jet in relation.jets)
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
        self._join(previous._joints if previous else {})
        self._bind_rows()

    def _gather_elements(self, old: dict[Cell, Element]) -> None:
        self.elements: list[Element] = []
        for cell in leaves(self.mesh):
            self.setup.budget.require()
            self.elements.append(old.get(cell) or Element(self.slab, cell, self.plan))
        self.points = np.concatenate([e.points for e in self.elements])
        self.shares = np.concatenate([e.shares for e in self.elements])
        self.gauge = np.concatenate([e.gauge for e in self.elements])
        starts = np.cumsum([0] + [len(e.points) for e in self.elements])
        self.row_points = np.concatenate(
            [s + e.row_points for s, e in zip(starts, self.elements, strict=False)]
        )
        self.row_relations = np.concatenate([e.row_relations for e in self.elements])
        counts = [len(e.row_points) for e in self.elements]
        self.row_cells = np.repeat(np.arange(len(counts)), counts)
        ends = np.cumsum(counts).tolist()
        self.row_spans = [slice(end - count, end) for end, count in zip(ends, counts, strict=True)]

    def _join(self, old: dict[Contact, Joint]) -> None:
        number = {e.cell: i for i, e in enumerate(self.elements)}
        self._joints: dict[Contact, Joint] = {}
        for contact in contacts(self.setup, list(number)):
            bases = tuple(self.elements[number[cell]].bases for cell in contact[:2])
            self._joints[contact] = old.get(contact) or Joint(self.setup, contact, bases)
        self.joints = [joint for joint in self._joints.values() if joint.size]
        self.joint_cells = np.array(
            [[number[c] for c in j.cells] for j in self.joints], int
        ).reshape(-1, 2)
        self._joints_of: list[list[Joint]] = [[] for _ in self.elements]
        for joint, pair in zip(self.joints, self.joint_cells.tolist(), strict=True):
            for cell in set(pair):
                self._joints_of[cell].append(joint)

    def entries(self) -> int:
        """How many numbers the cells that are not yet factorised will hold."""
        return sum(element.entries for element in self.elements if element.factors is None)

    def release(self) -> None:
        """Free the factorisations. They are made again if a later system needs them."""
        for element in self.elements:
            element.release()
        self._hand_over()

    def _hand_over(self) -> list[Merge]:
        """Give up the merges, so that those which the next factorisation cannot use are freed."""
        merges, self._merges, self._blocks = self._merges, [], []
        self._tree, self._adjoint = None, {}
        return merges

    def _bind_rows(self) -> None:
        normals = np.concatenate([e.normals for e in self.elements])
        # A boundary may lie along a wall: its points belong to the cell behind them.
        self._inner, solid = self.points.copy(), self.setup.extent.solid
        self._inner[:, self.setup.extent.has_time :] -= 2 * (solid.gap if solid else 0) * normals
        self._rows = []
        for number, relation in enumerate(self.slab.relations):
            rows = np.flatnonzero(self.row_relations == number)
            if len(rows):
                points = self.row_points[rows]
                sample = Sample(self.points[points], self.shares[points], normals[points])
                jets = np.array([self.plan.jets.index(jet.payload) for jet in relation.jets])[
                    :, None
                ]
                self._rows.append((relation.at(sample), rows, jets, points))
        self.is_linear = all(bound.relation.is_linear for bound, *_ in self._rows)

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
        for bound, rows, own, points in self._rows:
            residuals[rows], factors[own, rows] = bound.linearise(jets[own, points])
        return Linearisation(jets, residuals, factors)

    def factorise(self, factors: Host, staleness: float) -> None:
        """Factorise the cells whose rows are new, or have changed by more than a fraction."""
        self.setup.budget.require(self.entries())
        earlier = self._hand_over()
        for element, span, joints in zip(
            self.elements, self.row_spans, self._joints_of, strict=True
        ):
            own = factors[:, span]
            if element.factors is None or (not self.is_linear and _drift(element, own) > staleness):
                element.factorise(own)
            self._blocks.append(element.block(joints, self._probe))
        self._tree = Elimination(self._blocks, earlier, self._merge)
        self._merges = self._tree.merges
        self.weights = np.concatenate([e.weights for e in self.elements])
        self._factors = np.hstack([e.factors for e in self.elements if e.factors is not None])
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

        self.influence = by_field(np.vstack([self._fetch(rows), self._joint_rows(motion)]))
        """Rows by fields: the cells' rows, then the joints'."""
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
        varying = (state.jets - self.plan.offsets(offsets))[:, self.row_points]
        targets = (self._factors * varying).sum(axis=0) - state.residuals
        expansion, motion = self.respond(targets, offsets)
        pairs = zip(self.elements, leaves(expansion.tree), strict=True)
        jets = np.hstack([piece.jets(self.plan, e.tables, len(e.points)) for e, piece in pairs])
        change = (self._factors * (jets - state.jets)[:, self.row_points]).sum(axis=0)
        self.setup.steps += 1
        return Step(
            expansion,
            jets,
            self.weights * (state.residuals + change),
            self._joint_rows(motion)[:, 0],
        )

    def respond(self, targets: Host, offsets: dict[Symbol, float]) -> tuple[Expansion, Motion]:
        """The functions whose rows of the Jacobian best meet some targets."""
        assert self._tree is not None
        column = self.setup.backend.asarray((self.weights * targets)[:, None])
        coefficients, motion = self._tree.solve([column[span, :] for span in self.row_spans])
        return self._expansion(coefficients, offsets), motion

    def softest_mode(self, field: int) -> Expansion:
        """The functions that move a field most for the least residual."""
        column = slice(field * PROBES, field * PROBES + 1)
        moves = [b.displacement(self._adjoint[b][:, column]) for b in self._blocks]
        return self._expansion(moves, {})

    def _expansion(self, columns: list[Array], offsets: dict[Symbol, float]) -> Expansion:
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

    def sizes(self, jets: Host) -> Host:
        """What each field's error is relative to: its deviation from its mean, as a rule."""
        values, weights = jets[: len(self.setup.symbols)], self.shares / self.shares.sum()
        deviations = self.norms(values - self.means(values)[:, None], weights)
        return self.slab.sizes(deviations, self.norms(values, weights))


def _drift(element: Element, factors: Host) -> float:
    """The greatest change of a unit row since it was factorised."""
    assert element.factors is not None
    changes = np.abs(factors - element.factors) * element.magnitudes()[:, None]
    return float((changes.sum(axis=0) * element.weights).max(initial=0.0))
