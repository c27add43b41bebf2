"""One cell's part of a factorisation: the QR of its own rows, and its coupling to the links."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rfsolve.arrays import Array, Host
from rfsolve.context import Context
from rfsolve.discrete.collocation.assembly import Request, assembled
from rfsolve.discrete.collocation.continuity import Continuity
from rfsolve.discrete.collocation.element import Element
from rfsolve.linalg.dense import DampedQR
from rfsolve.linalg.tree import Link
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

    def drift(self, coefficients: Host) -> float:
        """The greatest change of a unit row at other coefficients."""
        changes = self.element.magnitudes @ np.abs(coefficients - self.coefficients)
        return float((changes * self.weights).max(initial=0.0) / self.element.emphasis)

    def rows_like(self, coefficients: Host) -> Request:
        """Rows with other coefficients but the same weights."""
        return _own_rows(self.element, coefficients * self.weights)


def _own_rows(element: Element, coefficients: Host) -> Request:
    return Request(element, element.plan, element.points[element.row_points], coefficients)


def factorised(wanted: Mapping[Element, Host], context: Context) -> dict[Element, CellFactors]:
    """The factors of some cells at their coefficients. Cells with the same matrix share them."""
    equal: dict[Hashable, list[Element]] = {}
    for element in sorted(wanted, key=lambda element: element.cell.degrees):
        key = element.shape, np.ascontiguousarray(wanted[element]).tobytes()
        equal.setdefault(key, []).append(element)
    firsts = [own[0] for own in equal.values()]
    sizes = [_weights(element, wanted[element]) for element in firsts]
    blocks = [
        _own_rows(element, wanted[element] * weights).blocks()
        for element, (weights, _) in zip(firsts, sizes, strict=True)
    ]
    matrices, found = assembled(itertools.chain(*blocks)), dict[Element, CellFactors]()
    for (first, *others), (weights, unscaled), own in zip(
        equal.values(), sizes, blocks, strict=True
    ):
        rows = _scaled(itertools.islice(matrices, len(own)), weights, unscaled, context)
        order = context.rng.permutation(first.size) if len(first.bases) > 1 else None
        qr = DampedQR(rows, first.size, DAMPING, context.backend, order)
        context.budget.hold(qr, first.entries)
        coefficients = wanted[first].copy()
        found |= {e: CellFactors(e, coefficients, weights, qr) for e in [first, *others]}
    return found


def _weights(element: Element, coefficients: Host) -> tuple[Host, Host | None]:
    """Those of the rows; and which rows have a norm that only the matrix will show, if any."""
    (weights, is_unit), squares = element.row_sizes(), element.squared_norms(coefficients)
    if squares is None:
        return weights, is_unit
    return weights / np.sqrt(np.where(is_unit & (squares > 0), squares, 1.0)), None


def _scaled(
    matrices: Iterable[Array], weights: Host, unscaled: Host | None, context: Context
) -> Iterator[Array]:
    """A cell's blocks of rows. The ``unscaled`` ones' norms show, and join their weights."""
    backend, start = context.backend, 0
    for matrix in matrices:
        context.budget.require()
        rows = slice(start, start := start + matrix.shape[1])
        if unscaled is not None:
            norms = np.sqrt(backend.to_host(backend.xp.vecdot(matrix, matrix, axis=-2)))
            ratios = np.where(unscaled[rows] & (norms > 0), weights[rows] / norms, 1.0)
            matrix *= backend.asarray(ratios)
            weights[rows] *= ratios
        yield matrix.T


def couplings(
    wanted: Mapping[Element, Sequence[Continuity]], rng: np.random.Generator
) -> dict[Element, Array]:
    """Some cells' parts of their faces' rows and then of the probes, as unknowns by rows."""
    elements = sorted(wanted, key=lambda element: element.cell.degrees)
    matrices = assembled(_linked_rows(element, wanted[element], rng) for element in elements)
    return {e: _coupling(e, wanted[e], own, rng) for e, own in zip(elements, matrices, strict=True)}


def _sides(element: Element, faces: Sequence[Continuity]) -> list[tuple[Continuity, int]]:
    return [(f, side) for f in faces for side in (0, 1) if f.cells[side] is element.cell]


def _linked_rows(
    element: Element, faces: Sequence[Continuity], rng: np.random.Generator
) -> Request:
    """Runs of one jet at some points, in the order of the links' rows; then the probed ones."""
    runs = [
        (jet, face.points[side], (1 - 2 * side) * weight / element.scales[jet.symbol])
        for face, side in _sides(element, faces)
        for jet, weight in zip(face.jets, face.weights, strict=True)
    ]
    total = element.shares.sum()
    chosen = rng.choice(len(element.points), _PROBE_POINTS, p=element.shares / total)
    runs += [
        (Jet(s, ()), element.points[chosen], np.sqrt(total / _PROBE_POINTS))
        for s in element.space.form.symbols
    ]
    plan, points = element.space.form.joined_jets, np.concatenate([own for _, own, _ in runs])
    counts = [len(own) for _, own, _ in runs]
    coefficients = np.zeros((len(plan.jets), len(points)))
    terms = np.repeat([plan.jets.index(jet) for jet, _, _ in runs], counts)
    coefficients[terms, np.arange(len(points))] = np.repeat([w for _, _, w in runs], counts)
    return Request(element, plan, points, coefficients)


def _coupling(
    element: Element, faces: Sequence[Continuity], matrix: Array, rng: np.random.Generator
) -> Array:
    """From those rows: a face's two sides are added if both are here, and probes are mixed."""
    form, backend = element.space.form, element.space.family.backend
    columns: dict[Link, Array] = {}
    start = 0
    for face, _ in _sides(element, faces):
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
            share = np.sqrt(len(members) * element.shares.sum() / _PROBE_POINTS)
            signs[member, :, field, part :: len(members)] = share
    mixing = backend.asarray(signs.reshape(matrix.shape[1] - start, -1) / np.sqrt(PROBES))
    return backend.xp.concat([*columns.values(), backend.matmul(matrix[:, start:], mixing)], axis=1)
