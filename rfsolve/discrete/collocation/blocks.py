"""One cell's part of a factorisation: the QR of its own rows, and its coupling to the links."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rfsolve.arrays import Array, Host
from rfsolve.context import Context
from rfsolve.discrete.collocation.continuity import Continuity
from rfsolve.discrete.collocation.element import BLOCK_ENTRIES, Element
from rfsolve.linalg.dense import DampedQR
from rfsolve.linalg.tree import Link
from rfsolve.results.expansion import JetPlan
from rfsolve.symbolic.nodes import Jet

# On rows of unit norm. Ten times round-off: less lets noise in, and more costs the last digits.
DAMPING = 3e-14
# The error's norm is probed by so many random functionals a field, at so many points a cell.
PROBES, _PROBE_POINTS = 4, 32


@dataclass(frozen=True, eq=False)
class CellFactors:
    """An element's rows at some Jacobian coefficients, weighted to unit norm and factorised."""

    element: Element
    coefficients: Host
    weights: Host
    qr: DampedQR

    @classmethod
    def of(
        cls,
        element: Element,
        coefficients: Host,
        context: Context,
        equal: dict[Hashable, CellFactors],
    ) -> CellFactors:
        """Cells with the same matrix share their factors through ``equal``."""
        key = element.shape, np.ascontiguousarray(coefficients).tobytes()
        if key in equal:
            return replace(equal[key], element=element)
        (weights, is_unit), squares = element.row_sizes(), element.squared_norms(coefficients)
        if squares is not None:
            weights /= np.sqrt(np.where(is_unit & (squares > 0), squares, 1.0))
        unscaled = is_unit if squares is None else None
        blocks = _row_blocks(element, coefficients * weights, weights, unscaled, context)
        order = context.rng.permutation(element.size) if len(element.bases) > 1 else None
        qr = DampedQR(blocks, element.size, DAMPING, context.backend, order)
        context.budget.hold(qr, element.entries)
        return equal.setdefault(key, cls(element, coefficients.copy(), weights, qr))

    def drift(self, coefficients: Host) -> float:
        """The greatest change of a unit row at other coefficients."""
        changes = self.element.magnitudes @ np.abs(coefficients - self.coefficients)
        return float((changes * self.weights).max(initial=0.0) / self.element.emphasis)

    def rows_like(self, coefficients: Host) -> Array:
        """Rows with other coefficients but the same weights, as unknowns by rows."""
        return self.element.rows(coefficients * self.weights, slice(0, len(self.weights)))


def _row_blocks(
    element: Element, weighted: Host, weights: Host, unscaled: Host | None, context: Context
) -> Iterator[Array]:
    """The matrix in blocks of rows. The ``unscaled`` ones' norms show, and join their weights."""
    backend, count = context.backend, len(weights)
    blocks = -(-count // max(256, BLOCK_ENTRIES // element.size))
    for block in range(blocks):
        context.budget.require()
        rows = slice(block * count // blocks, (block + 1) * count // blocks)
        matrix = element.rows(weighted, rows)
        if unscaled is not None:
            norms = np.sqrt(backend.to_host(backend.xp.vecdot(matrix, matrix, axis=-2)))
            ratios = np.where(unscaled[rows] & (norms > 0), weights[rows] / norms, 1.0)
            matrix *= backend.asarray(ratios)
            weights[rows] *= ratios
        yield matrix.T


def coupling_of(element: Element, faces: Sequence[Continuity], rng: np.random.Generator) -> Array:
    """An element's part of its faces' rows and then of the probes, as unknowns by rows."""
    form, backend = element.space.form, element.space.family.backend
    # Each run is one jet at some points, in the order of the links' rows; then the probed ones.
    sides = [(f, side) for f in faces for side in (0, 1) if f.cells[side] is element.cell]
    runs = [
        (jet, face.points[side], (1 - 2 * side) * weight / element.scales[jet.symbol])
        for face, side in sides
        for jet, weight in zip(face.jets, face.weights, strict=True)
    ]
    total = element.norm_weights.sum()
    chosen = rng.choice(len(element.points), _PROBE_POINTS, p=element.norm_weights / total)
    runs += [
        (Jet(s, ()), element.points[chosen], np.sqrt(total / _PROBE_POINTS)) for s in form.symbols
    ]

    plan = JetPlan(list(dict.fromkeys(jet for jet, _, _ in runs)))
    points = np.concatenate([points for _, points, _ in runs])
    counts = [len(points) for _, points, _ in runs]
    coefficients = np.zeros((len(plan.jets), len(points)))
    terms = np.repeat([plan.jets.index(jet) for jet, _, _ in runs], counts)
    coefficients[terms, np.arange(len(points))] = np.repeat([w for _, _, w in runs], counts)
    matrix = element.matrix(plan, coefficients, element.tables_at(points))

    columns: dict[Link, Array] = {}
    start = 0
    for face, _ in sides:
        columns[face] = columns.get(face, 0.0) + matrix[:, start : start + face.size]
        start += face.size
    signs = np.zeros((len(form.symbols), _PROBE_POINTS, len(form.fields), PROBES))
    for field, members in enumerate(form.fields):
        if form.varies[field]:
            signs[members, :, field] = rng.choice(
                [-1.0, 1.0], (len(members), _PROBE_POINTS, PROBES)
            )
            continue
        # A number is probed exactly, since its standard error comes from this.
        for part, member in enumerate(members):
            share = np.sqrt(len(members) * total / _PROBE_POINTS)
            signs[member, :, field, part :: len(members)] = share
    mixing = backend.asarray(signs.reshape(len(points) - start, -1) / np.sqrt(PROBES))
    return backend.xp.concat([*columns.values(), backend.matmul(matrix[:, start:], mixing)], axis=1)
