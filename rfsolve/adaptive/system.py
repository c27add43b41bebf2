"""A slab's equations on one mesh: factorised up the tree, and solved.

Every step is anchored at zero, which keeps coefficients small.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rfsolve.adaptive.element import PROBES, Element
from rfsolve.adaptive.layout import Layout, Linearisation, spans_of
from rfsolve.adaptive.mesh import Mesh
from rfsolve.adaptive.setup import Slab
from rfsolve.adaptive.ties import Tie
from rfsolve.arrays import Array, Host
from rfsolve.linalg.tree import Block, Elimination, Front, Link, Merge, Motion
from rfsolve.results.expansion import Expansion
from rfsolve.symbolic.nodes import Symbol


@dataclass
class Step:
    """The solution of a linearised system, and the weighted residuals that it leaves."""

    expansion: Expansion
    jets: Host
    residuals: Host
    jumps: Host
    """The residuals of the joints' rows."""


class System(Layout):
    """The factorised rows of all cells, which keeps what it can of a ``previous`` system's."""

    def __init__(self, slab: Slab, mesh: Mesh, previous: System | None = None) -> None:
        self._probe: Link = (
            previous._probe if previous else Link(PROBES * len(slab.setup.fields), 0)
        )
        self._merges: list[Merge] = previous._hand_over() if previous else []
        self._blocks: list[Block] = []
        self._tree: Elimination | None = None
        self._adjoint: Motion = {}
        super().__init__(slab, mesh, previous)

    def weighted(self, raw: Host) -> Host:
        """Values of the raw rows as those of the cells' and ties' rows of unit norm."""
        if self.ties:
            tied = (tie.summed(raw[s]) for tie, s in zip(self.ties, self.tie_spans, strict=True))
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

    def factorise(self, factors: Host, staleness: float) -> None:
        """Factorise the cells whose rows are new, or have changed by more than a fraction."""
        self.setup.budget.require(self.entries())
        earlier = self._hand_over()
        tied: dict[Element, dict[Link, Array]] = {element: {} for element in self.elements}
        for tie, span in zip(self.ties, self.tie_spans, strict=True):
            tie.factorise(factors[:, span], staleness)
            for element, coupling in tie.couplings.items():
                tied[element][tie] = coupling
        for element, span, joints in zip(
            self.elements, self.row_spans, self.joints_of, strict=True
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
        self._is_measured = False

    def _merge(self, fronts: Sequence[Front]) -> Merge:
        # Forming it takes about three copies of what it keeps.
        entries = Merge.entries(fronts)
        self.setup.budget.require(3 * entries)
        return self.setup.budget.hold(Merge(fronts), entries)

    @property
    def influence(self) -> Host:
        """The squared error of each field that a unit residual in each row would cause.

        It is rows by fields: the cells' rows, then the links'.
        """
        self._measure()
        return self._influence

    @property
    def sensitivities(self) -> Host:
        """Each field's error for unit noise in every row, the damping's included."""
        self._measure()
        return self._sensitivities

    def _measure(self) -> None:
        if self._is_measured:
            return
        assert self._tree is not None
        motion = self._adjoint = self._tree.influence()
        damping, rows = zip(*(b.qr.rows_of(motion[b]) for b in self._blocks), strict=True)

        def by_field(moves: Host) -> Host:
            return np.asarray((moves**2).reshape(-1, len(self.setup.fields), PROBES).sum(axis=2))

        linked = (motion[link] for link in (*self.ties, *self.joints))
        self._influence = by_field(self._fetch([*rows, *linked]))
        total = self._influence.sum(axis=0) + by_field(self._fetch(damping)).sum(axis=0)
        self._sensitivities: Host = np.sqrt(total)
        self._is_measured = True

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
        spans = spans_of([len(self.row_cells), *(tie.size for tie in self.ties)])[1:]
        tied: dict[Link, Array] = {t: targets[s, :] for t, s in zip(self.ties, spans, strict=True)}
        return self._tree.solve([targets[span, :] for span in self.row_spans], tied)

    def softest_mode(self, field: int) -> Expansion:
        """The functions that move a field most for the least residual."""
        column = slice(field * PROBES, field * PROBES + 1)
        moves = [b.qr.displacement(self._adjoint[b][:, column]) for b in self._blocks]
        return self.expansion(moves, {})


def _drift(element: Element, factors: Host) -> float:
    """The greatest change of a unit row since it was factorised."""
    assert element.factors is not None
    changes = np.abs(factors - element.factors) * element.magnitudes()[:, None]
    return float((changes.sum(axis=0) * element.weights).max(initial=0.0) / element.emphasis)
