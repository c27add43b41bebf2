"""A collocated system's Jacobian: each cell's rows by a damped QR, and their links up a tree.

Every step is anchored at zero, which keeps coefficients small.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rfsolve.arrays import Array, Host
from rfsolve.discrete.collocation.blocks import PROBES, CellFactors, couplings, factorised
from rfsolve.discrete.collocation.constraints import ConstraintRows
from rfsolve.discrete.collocation.element import Element
from rfsolve.discrete.collocation.system import CollocationSystem, RowValues, spans_of
from rfsolve.linalg.tree import Block, Elimination, Front, Link, Merge, Motion, intact
from rfsolve.results.expansion import Expansion
from rfsolve.symbolic.nodes import Symbol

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
    """What a factorisation can take from the one before."""

    rows: dict[Any, Any]
    """Those of each element and constraint."""
    derived: dict[tuple[Hashable, ...], Any]
    """Couplings and blocks, by all that they are made from."""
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
        probe = Link(PROBES * len(system.form.fields), 0)
        self._kept = earlier.release() if earlier else _Reusable({}, {}, [], probe)
        spans = *system.row_spans, *system.constraint_spans
        owners: list[Any] = [*system.elements, *system.constraints]
        own = {owner: coefficients[:, span] for owner, span in zip(owners, spans, strict=True)}
        self.is_stale = self._prune(own, staleness)
        """Whether some of its rows are those of other coefficients."""
        rows = self._kept.rows
        new = [element for element in system.elements if element not in rows]
        self._context.budget.require(sum(element.entries for element in new))
        rows |= factorised({element: own[element] for element in new}, self._context)
        rows |= {c: ConstraintRows(c, own[c]) for c in system.constraints if c not in rows}
        self.cells: list[CellFactors] = [rows[element] for element in system.elements]
        self.weights: Host = np.concatenate([rows[owner].weights for owner in owners])
        self._coefficients = np.hstack([rows[owner].coefficients for owner in owners])
        self._blocks = list(self._coupled([rows[c] for c in system.constraints]))
        self._tree: Elimination | None = Elimination(self._blocks, self._kept.merges, self._merge)

    def _prune(self, coefficients: Mapping[Any, Host], staleness: float) -> bool:
        """Free all that has gone or drifted too far, and say if any rows that stay have drifted."""
        rows, derived, merges, probe = self._kept
        drifts = {
            owner: 0.0 if self.system.is_linear else rows[owner].drift(own)
            for owner, own in coefficients.items()
            if owner in rows
        }
        if len(drifts) == len(coefficients):
            staleness = min(staleness, _STALE_SHARE * max(drifts.values()))
        rows = {owner: rows[owner] for owner, drift in drifts.items() if drift <= staleness}
        present = {*coefficients, *self.system.faces, *rows.values()}
        derived = {key: part for key, part in derived.items() if present.issuperset(key)}
        blocks = [part for part in derived.values() if isinstance(part, Block)]
        self._kept = _Reusable(rows, derived, intact(merges, blocks), probe)
        return any(drifts[owner] for owner in rows)

    def _coupled(self, constraints: Sequence[ConstraintRows]) -> Iterator[Block]:
        system, derived = self.system, self._kept.derived
        pairs = zip(system.elements, system.faces_of, strict=True)
        new = {element: faces for element, faces in pairs if (element, *faces) not in derived}
        derived |= {(e, *new[e]): own for e, own in couplings(new, self._context.rng).items()}
        sharing: dict[Element, list[ConstraintRows]] = {element: [] for element in system.elements}
        for rows in constraints:
            for element in rows.couplings:
                sharing[element].append(rows)
        for element, cell, faces in zip(system.elements, self.cells, system.faces_of, strict=True):
            if (key := (cell, *faces, *sharing[element])) not in derived:
                links = [*faces, self._kept.probe, *(rows.constraint for rows in sharing[element])]
                parts = [
                    derived[element, *faces],
                    *(r.couplings[element] for r in sharing[element]),
                ]
                derived[key] = self._block(cell, links, parts)
            yield derived[key]

    def _block(self, cell: CellFactors, links: Sequence[Link], parts: list[Array]) -> Block:
        xp = self._context.backend.xp
        block = Block(cell.qr, links, xp.concat(parts, axis=1) if parts[1:] else parts[0])
        return self._context.budget.hold(block, 2 * cell.qr.size * block.reach.shape[0])

    def _merge(self, fronts: Sequence[Front]) -> Merge:
        # Forming it takes about three copies of what it keeps.
        entries = Merge.entries(fronts)
        self._context.budget.require(3 * entries)
        return self._context.budget.hold(Merge(fronts), entries)

    def release(self) -> _Reusable:
        """Give up the matrices. What has been measured with them stays."""
        kept = self._kept._replace(merges=self._tree.merges if self._tree else [])
        self._kept = _Reusable({}, {}, [], kept.probe)
        self.cells, self._blocks, self._tree = [], [], None
        return kept

    def weighted(self, raw: Host) -> Host:
        """Values of the raw rows as those of the cells' and constraints' rows of unit norm."""
        return np.asarray(self.weights * self.system.summed(raw))

    def change(self, jets: Host) -> Host:
        """What a change of the jets does to the raw rows."""
        return np.asarray((self._coefficients * jets[:, self.system.row_points]).sum(axis=0))

    def solve(self, targets: Array) -> tuple[list[Array], Motion]:
        """Each cell's coefficients, for columns of weighted targets. The faces' may be left out."""
        assert self._tree is not None
        system, has_faces = self.system, targets.shape[0] > len(self.weights)
        links: list[Link] = [*system.constraints, *system.faces * has_faces]
        spans = spans_of([len(system.row_cells), *(link.size for link in links)])[1:]
        linked = {link: targets[span, :] for link, span in zip(links, spans, strict=True)}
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
        rows = self.weighted(self.change(jets - system.plan.offsets(offsets)))
        residuals = rows - targets[: len(rows)]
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
