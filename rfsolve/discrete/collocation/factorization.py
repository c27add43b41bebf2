"""A collocated system's Jacobian: each cell's rows by a damped QR, and their links up a tree.

Every step is anchored at zero, which keeps coefficients small.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from rfsolve.arrays import Array, Host
from rfsolve.discrete.collocation.blocks import PROBES, CellFactors, coupling_of
from rfsolve.discrete.collocation.constraints import ConstraintRows
from rfsolve.discrete.collocation.system import CollocationSystem, RowValues, spans_of
from rfsolve.linalg.tree import Block, Elimination, Front, Link, Merge, Motion
from rfsolve.results.expansion import Expansion
from rfsolve.symbolic.nodes import Symbol

Part = TypeVar("Part")

# A cell keeps its factors until its unit rows have changed by this much.
STALENESS = 0.02
# Nor does it once they have changed by this share of what any have, so that new factors do help.
_STALE_SHARE = 0.1


@dataclass(frozen=True)
class Step:
    """The solution of a linearised system, and the weighted residuals that it leaves."""

    expansion: Expansion
    jets: Host
    residuals: Host
    jumps: Host
    """The residuals of the continuity rows."""


class _Reusable(NamedTuple):
    """Parts by all that they are made from, the merges of those, and the link that probes them."""

    parts: dict[Hashable, Any]
    merges: list[Merge]
    probe: Link


class QRFactorization:
    """Of a system at some Jacobian coefficients, jets by rows.

    It takes what it can use from an ``earlier`` one, which can then solve no more.
    """

    def __init__(
        self,
        system: CollocationSystem,
        coefficients: Host,
        earlier: QRFactorization | None = None,
        staleness: float = STALENESS,
    ) -> None:
        self.system, self._context = system, system.context
        self._earlier, merges, self._probe = (
            earlier.release() if earlier else ({}, [], Link(PROBES * len(system.form.fields), 0))
        )
        self._parts: dict[Hashable, Any] = {}
        owners = [*system.elements, *system.constraints]
        own = [coefficients[:, span] for span in (*system.row_spans, *system.constraint_spans)]
        self.is_stale = self._drop_stale(dict(zip(owners, own, strict=True)), staleness)
        """Whether some of its parts are those of other coefficients."""
        new = (element for element in system.elements if element not in self._earlier)
        self._context.budget.require(sum(element.entries for element in new))
        equal: dict[Hashable, CellFactors] = {}
        self.cells = [
            self._part(element, partial(CellFactors.of, element, rows, self._context, equal))
            for element, rows in zip(system.elements, own, strict=False)
        ]
        constraints = [
            self._part(constraint, partial(ConstraintRows, constraint, rows))
            for constraint, rows in zip(system.constraints, own[len(self.cells) :], strict=True)
        ]
        parts: list[CellFactors | ConstraintRows] = [*self.cells, *constraints]
        self.weights: Host = np.concatenate([part.weights for part in parts])
        self._coefficients = np.hstack([part.coefficients for part in parts])
        self._blocks = list(self._coupled(constraints))
        self._earlier.clear()
        self._tree: Elimination | None = Elimination(self._blocks, merges, self._merge)

    def _drop_stale(self, coefficients: Mapping[Any, Host], staleness: float) -> bool:
        """Forget the earlier rows that have drifted too far, and say if any that stay have."""
        if self.system.is_linear:
            return False
        kept = self._earlier
        drifts = {o: kept[o].drift(own) if o in kept else np.inf for o, own in coefficients.items()}
        most = min(staleness, _STALE_SHARE * max(drifts.values()))
        for owner, drift in drifts.items():
            if not drift <= most:
                kept.pop(owner, None)
        return any(0 < drift <= most for drift in drifts.values())

    def _part(self, key: Hashable, make: Callable[[], Part]) -> Part:
        part: Part = self._earlier.pop(key) if key in self._earlier else make()
        self._parts[key] = part
        return part

    def _coupled(self, constraints: Sequence[ConstraintRows]) -> Iterator[Block]:
        system, tied = (
            self.system,
            {element: list[ConstraintRows]() for element in self.system.elements},
        )
        for rows in constraints:
            for element in rows.couplings:
                tied[element].append(rows)
        for element, cell, faces in zip(system.elements, self.cells, system.faces_of, strict=True):
            coupling = self._part(
                (element, *faces), partial(coupling_of, element, faces, self._context.rng)
            )
            links = [*faces, self._probe, *(rows.constraint for rows in tied[element])]
            couplings = [coupling, *(rows.couplings[element] for rows in tied[element])]
            key = cell, element, *faces, *tied[element]
            yield self._part(key, partial(self._block, cell, links, couplings))

    def _block(self, cell: CellFactors, links: Sequence[Link], couplings: list[Array]) -> Block:
        xp = self._context.backend.xp
        block = Block(
            cell.qr, links, xp.concat(couplings, axis=1) if couplings[1:] else couplings[0]
        )
        return self._context.budget.hold(block, 2 * cell.qr.size * block.reach.shape[0])

    def _merge(self, fronts: Sequence[Front]) -> Merge:
        # Forming it takes about three copies of what it keeps.
        entries = Merge.entries(fronts)
        self._context.budget.require(3 * entries)
        return self._context.budget.hold(Merge(fronts), entries)

    def release(self) -> _Reusable:
        """Give up the matrices. What has been measured with them stays."""
        reusable = _Reusable(self._parts, self._tree.merges if self._tree else [], self._probe)
        self._parts, self.cells, self._blocks, self._tree = {}, [], [], None
        return reusable

    def weighted(self, raw: Host) -> Host:
        """Values of the raw rows as those of the cells' and constraints' rows of unit norm."""
        return np.asarray(self.weights * self.system.summed(raw))

    def change(self, jets: Host) -> Host:
        """What a change of the jets does to the raw rows."""
        return np.asarray((self._coefficients * jets[:, self.system.row_points]).sum(axis=0))

    def solve(self, targets: Array) -> tuple[list[Array], Motion]:
        """Each cell's coefficients, for columns of weighted targets."""
        assert self._tree is not None
        system = self.system
        spans = spans_of([len(system.row_cells), *(link.size for link in system.constraints)])[1:]
        linked: dict[Link, Array] = {
            link: targets[span, :] for link, span in zip(system.constraints, spans, strict=True)
        }
        return self._tree.solve([targets[span, :] for span in system.row_spans], linked)

    def respond(
        self, targets: Host, offsets: Mapping[Symbol, float] | None = None
    ) -> tuple[Expansion, Motion]:
        """The functions whose rows of the Jacobian best meet some weighted targets."""
        coefficients, motion = self.solve(self._context.backend.asarray(targets[:, None]))
        return self.system.expansion(coefficients, offsets or {}), motion

    def step(self, values: RowValues) -> Step:
        """Solve the equations as linearised at a state, with this Jacobian."""
        system = self.system
        offsets = dict(zip(system.form.symbols, system.means(values.jets).tolist(), strict=True))
        targets = self.change(values.jets - system.plan.offsets(offsets)) - values.residuals
        return self.step_to(self.weighted(targets), offsets)

    def step_to(self, targets: Host, offsets: Mapping[Symbol, float]) -> Step:
        """The best functions for some weighted targets, and what they leave of them."""
        system, (expansion, motion) = self.system, self.respond(targets, offsets)
        jets = system.jets_of(expansion)
        residuals = self.weighted(self.change(jets - system.plan.offsets(offsets))) - targets
        jumps = self._fetch([*(motion[f] for f in system.faces), motion[self._blocks[0]][:0, :]])
        self._context.steps += 1
        return Step(expansion, jets, residuals, jumps[:, 0])

    @property
    def adjoint_weights(self) -> Host:
        """The squared error of each field that a unit residual in each row would cause.

        It is rows by fields: the cells' rows, then the links'.
        """
        return self._adjoint[0]

    @property
    def sensitivities(self) -> Host:
        """Each field's error for unit noise in every row, the damping's included."""
        return self._adjoint[1]

    @cached_property
    def _adjoint(self) -> tuple[Host, Host]:
        assert self._tree is not None
        motion, system = self._tree.influence(), self.system
        damping, rows = zip(*(b.qr.rows_of(motion[b]) for b in self._blocks), strict=True)

        def by_field(moves: Sequence[Array]) -> Host:
            squares = self._fetch(moves) ** 2
            return np.asarray(squares.reshape(-1, len(system.form.fields), PROBES).sum(axis=2))

        weights = by_field([*rows, *(motion[k] for k in (*system.constraints, *system.faces))])
        return weights, np.sqrt(weights.sum(axis=0) + by_field(damping).sum(axis=0))

    def softest_mode(self, field: int) -> Expansion:
        """The functions that move a field most for the least residual."""
        assert self._tree is not None
        motion, column = self._tree.influence(), slice(field * PROBES, field * PROBES + 1)
        moves = [block.qr.displacement(motion[block][:, column]) for block in self._blocks]
        return self.system.expansion(moves, {})

    def _fetch(self, arrays: Sequence[Array]) -> Host:
        backend = self._context.backend
        return backend.to_host(backend.xp.concat(list(arrays), axis=0))
