"""Refusing corners at which a problem's answer lies outside the functions that cells can hold.

Near a corner, fields go as r^s. Cells hold those with square-integrable derivatives. But an energy
of curl and divergence alone, or of a Laplacian alone, is blind to the real part of v (x + μy)^s, so
its answers may be rougher. The cells would then converge to another function.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.errors import ProblemError
from rfsolve.geometry.wedges import Wedge, wedges
from rfsolve.problem.fluxes import eliminated
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation, describe_point
from rfsolve.symbolic import nodes
from rfsolve.symbolic.derivatives import differentiate
from rfsolve.symbolic.nodes import TIME, ZERO, Node, Symbol
from rfsolve.symbolic.program import Program, by_axis, stack

# A singular value of unit rows that is zero, and one that is plainly not.
_NULL, _PLAIN = 1e-7, 1e-3
# Angles and exponents that differ by less than this are the same.
_SAME = 1e-5
# Faces that meet within this angle of a straight one are tangent, as a fillet and its wall are.
_STRAIGHT = 1e-3
# Wedges with the same angle and conditions are tried so many times, as coefficients may vary.
_REPEATS = 2


class _Symbols:
    """The highest terms of relations, frozen at a wedge, as polynomials in μ for ξ = (1, μ)."""

    def __init__(self, symbols: Sequence[Symbol], wedge: Wedge, instant: list[float]) -> None:
        self._symbols, self._wedge, self._instant = list(symbols), wedge, instant

    def of(self, relation: Relation, face: int | None = None) -> Host:
        """A relation's coefficients, by power and symbol: inside, or on a face."""
        wedge, found = self._wedge, []
        for jet, factor in zip(relation.jets, relation.factors, strict=True):
            symbol, axes = jet.payload
            if symbol in self._symbols and factor is not ZERO:
                found.append((self._symbols.index(symbol), [a for a in axes if a != TIME], factor))
        order = max((len(axes) for _, axes, _ in found), default=0)
        terms = [term for term in found if len(term[1]) == order]
        point = np.append(self._instant, wedge.points[-1 if face is None else face])
        values = Program([factor for *_, factor in terms], relation.jets)(
            by_axis(point[None], bool(self._instant)),
            wedge.normals[face or 0][None],
            list(np.linspace(0.01, 0.1, len(relation.jets))),
        )
        factors, row = np.nan_to_num(stack(values, 1)), np.zeros((order + 1, len(self._symbols)))
        for (column, axes, _), factor in zip(terms, factors, strict=True):
            row[:, column] += functools.reduce(np.convolve, wedge.axes.T[axes], factor)
        return np.asarray(row / (np.abs(factors).max(initial=0.0) or 1.0))


def require_regular_corners(problem: Problem) -> None:
    """Raise if the answer may be too singular at a corner or an edge for any cells to hold."""
    extent, solid = problem.domain.extent, problem.domain.extent.solid
    if not solid or solid.dimension not in (2, 3):
        return
    if sum(bool(symbol.axes) for symbol in problem.symbols) < 2 and (
        max(map(_order, problem.relations), default=0) <= 2
    ):
        return
    corners = _Corners(problem)
    if not corners.is_suspect():
        return
    masks = [patch.mask for relation in corners.conditions for patch in relation.region.patches]
    tried: list[tuple[int, list[list[Relation]]]] = []
    for wedge in wedges(solid, masks):
        first, second = faces = corners.conditions_at(wedge)
        kind = round(wedge.angle / _SAME), faces
        is_plain = wedge.angle < np.pi + _STRAIGHT and first == second
        if is_plain or not first or not second or tried.count(kind) >= _REPEATS:
            continue
        tried.append(kind)
        if cause := corners.trouble(wedge, faces):
            place = describe_point(extent, np.append(corners.instant, wedge.apex))
            name = "corner" if solid.dimension == 2 else "edge"
            name = f"re-entrant {name}" if wedge.angle > np.pi + _SAME else "change of conditions"
            raise ProblemError(f"at the {name} near {place}, {cause}")


class _Corners:
    """What of a problem decides its singularities."""

    def __init__(self, problem: Problem) -> None:
        self._extent = extent = problem.domain.extent
        self.instant = [sum(extent.span) / 2] if extent.span else []
        relations = eliminated(problem.relations)
        self.conditions = [r for r in relations if r.region.patches[0].kind == "boundary"]
        equations = [r for r in relations if r.is_interior and _order(r)]
        owners = [jet.payload.symbol for r in equations for jet in r.jets]
        # One that only gives a field of its own restricts no other.
        self._equations = [
            r for r in equations if not any(_is_given(jet, owners) for jet in r.jets)
        ]
        self._order = max(map(_order, self._equations), default=0)
        self._fluxes = [
            Relation(r.region, flux, r.label)
            for r in self._equations
            if self._order <= 2
            for flux in _fluxes(r)
        ]

    def conditions_at(self, wedge: Wedge) -> list[list[Relation]]:
        """Those of each face."""
        points = np.array([np.append(self.instant, point) for point in wedge.points[:2]])
        holds = [
            np.any([p.passes(points, wedge.normals, bool(self.instant)) for p in patches], axis=0)
            for patches in (relation.region.patches for relation in self.conditions)
        ]
        return [
            [r for r, own in zip(self.conditions, holds, strict=True) if own[i]] for i in (0, 1)
        ]

    def is_suspect(self) -> bool:
        """Whether any face could make trouble, which is quicker to tell than where faces meet."""
        if self._order > 2:
            return True
        place = self._extent.somewhere[len(self.instant) :]
        axes = np.linalg.qr(np.random.default_rng(0).normal(size=(len(place), 2)))[0].T
        wedge = Wedge(place, axes, np.pi, np.array([place] * 3), -axes[[1, 1]])
        regions = dict.fromkeys(relation.region.patches for relation in self.conditions)
        groups = ([r for r in self.conditions if r.region.patches == own] for own in regions)
        energies = [self._natural([group]) for group in groups] + [self._stated_energy]
        return any(any(self._blind_spots(wedge, e)) for e in [*energies, self._maxwells_energy])

    @property
    def _stated_energy(self) -> list[tuple[Relation, int | None]]:
        return [(flux, None) for flux in self._fluxes]

    @functools.cached_property
    def _maxwells_energy(self) -> list[tuple[Relation, int | None]]:
        """The curl and divergence of a lone vector's Laplacian, which stands for either energy."""
        jets = [[jet.payload for jet in r.jets] for r in self._equations]
        owners = {jet.symbol.owner for own in jets for jet in own}
        leaders = [{s for s, axes in own if len(axes) == 2 and TIME not in axes} for own in jets]
        axes = range(len(self._extent.axes) - len(self.instant))
        if self._order != 2 or len(owners) > 1 or any(len(own) != 1 for own in leaders):
            return []
        if (field := owners.pop()).shape != (len(axes),):
            return []
        slopes = [differentiate(field.nodes, axis) for axis in axes]
        terms = [slopes[i][j] - slopes[j][i] for i, j in itertools.combinations(axes, 2)]
        terms.append(sum((slopes[i][i] for i in axes), ZERO))
        return [(Relation(self._equations[0].region, own, ""), None) for own in _parts(terms)]

    def _natural(self, faces: list[list[Relation]]) -> list[tuple[Relation, int | None]]:
        """The conditions on forces, which show the energy that a problem stands for."""
        return [(r, i) for i, own in enumerate(faces) for r in own if 2 * _order(r) >= self._order]

    def _blind_spots(
        self, wedge: Wedge, energy: list[tuple[Relation, int | None]]
    ) -> Iterator[tuple[_Symbols, complex, Host, Host]]:
        """Each μ, and its vectors v, that meet the equations and make an energy's terms vanish.

        With them come those terms for a real μ, which vanish only for fields that they lack.
        """
        jets = (jet.payload for relation, _ in energy for jet in relation.jets)
        if not (used := dict.fromkeys(s for s, axes in jets if set(axes) - {TIME})):
            return
        symbols = _Symbols(list(used), wedge, self.instant)
        terms = [symbols.of(relation, face) for relation, face in energy]
        rows = [row for row in (*terms, *map(symbols.of, self._equations)) if len(row) > 1]
        for root in _common_roots(rows):
            vectors, real = _null_space(_at(rows, root)), _at(terms, abs(root) / np.pi)
            if vectors.size and np.abs(real @ vectors).max() > _PLAIN:
                yield symbols, root, vectors, real

    def trouble(self, wedge: Wedge, faces: list[list[Relation]]) -> str | None:
        """Why cells would miss the answer at a wedge, if they would."""
        is_hinged = all({0} == {_order(r) for r in own} & {0, 1} for own in faces)
        if self._order == 4 and is_hinged and wedge.angle > np.pi + _SAME:
            return (
                "a hinged plate's conditions hold for two solutions: that of finite bending "
                "energy, and that of two Poisson problems. Round the corner; or if the second is "
                "meant, make the Laplacian a field of its own"
            )
        # Rougher fields are not square-integrable; or at first order, not on the boundary.
        least, most = (-1.0, self._order / 2 - 1) if self._order > 1 else (-0.5, 0.0)
        powers = [s for s in self._powers(wedge, faces) if least + _SAME < s < most - _SAME]
        if not powers:
            return None
        advice = "equations of second order" if self._order > 2 else "a scalar potential or curl"
        return (
            f"the equations and conditions allow fields that go as r^{max(powers):.3g}. Cells "
            "cannot hold those, and may converge to a wrong answer: round the corner, or state "
            f"the problem by {advice}"
        )

    def _powers(self, wedge: Wedge, faces: list[list[Relation]]) -> Iterator[float]:
        """The small s for which a field r^s meets the conditions and has no energy."""
        for energy in self._natural(faces), self._stated_energy, self._maxwells_energy:
            for symbols, root, vectors, real in self._blind_spots(wedge, energy):
                end, sides = np.cos(wedge.angle) + root * np.sin(wedge.angle), []
                for face, z in enumerate((1.0, end)):
                    rows = [symbols.of(relation, face) for relation in faces[face]]
                    scales = np.array([[z ** (1 - len(row))] for row in rows])
                    sides.append(scales * _at(rows, root) @ vectors)
                for phase in _phases(sides[0], sides[1], real @ vectors):
                    phases = phase + np.pi * np.arange(-2, self._order + 1)
                    yield from (phases / (np.angle(end) % (2 * np.pi))).tolist()


def _order(relation: Relation) -> int:
    return max((sum(a != TIME for a in jet.payload.axes) for jet in relation.jets), default=0)


def _is_given(jet: Node, owners: list[Symbol]) -> bool:
    symbol, axes = jet.payload
    return bool(symbol.axes) and not axes and owners.count(symbol) == 1


def _fluxes(equation: Relation) -> list[Node]:
    """What an equation of second order takes the derivative of; or all of one of first order."""
    if _order(equation) == 1:
        return [equation.residual]
    marks = {n for n in nodes.walk([equation.written]) if n.op in nodes.MARKS}
    marks = {mark for mark in marks if mark.args[2].payload != TIME}
    visible = nodes.walk([equation.written], marks)
    found = [arg.args[1] for node in visible for arg in node.args if arg in marks]
    found += [equation.written.args[1]] if equation.written in marks else []
    for symbol, axes in (node.payload for node in visible if node in equation.jets):
        found += [
            nodes.jet(symbol, (axis,)) for axis in axes if len(axes) == 2 and TIME not in axes
        ]
    return _parts(found)


def _parts(fluxes: list[Node]) -> list[Node]:
    parts = dict.fromkeys(nodes.call(part, flux) for flux in fluxes for part in (np.real, np.imag))
    return [flux for flux in parts if flux.traits & nodes.GRADIENT]


def _at(rows: Sequence[Host], root: complex) -> Host:
    return np.array([root ** np.arange(len(row)) @ row for row in rows])


def _null_space(matrix: Host) -> Host:
    _, sizes, right = np.linalg.svd(matrix)
    return np.asarray(right[(sizes > _NULL * max(sizes[0], 1.0)).sum() :].conj().T)


def _compressed(matrices: Host) -> Host | None:
    """Square mixtures of matrices' rows, over the last one's; None if that has a null space."""
    if not matrices.size or _null_space(matrices[-1]).size:
        return None
    mixed = np.random.default_rng(0).normal(size=matrices.shape[:0:-1]) @ matrices
    return np.asarray(np.linalg.solve(mixed[-1], mixed[:-1]))


def _common_roots(rows: Sequence[Host]) -> list[complex]:
    """Complex μ at which rows may lose rank, one of each conjugate pair."""
    degree = max(map(len, rows), default=0)
    raised = np.array([np.pad(row, [(degree - len(row), 0), (0, 0)]) for row in rows])
    if not rows:
        return []
    if (lower := _compressed(raised.swapaxes(0, 1))) is None:
        # They lose it for every μ, as a curl alone does. The gradients of harmonics are the fields.
        return [1j]
    count = lower.shape[1]
    companion = np.eye((degree - 1) * count, k=count)
    companion[-count:] = -np.hstack(list(lower))
    return [root for root in np.linalg.eigvals(companion).tolist() if root.imag > _PLAIN]


def _phases(first: Host, second: Host, witness: Host) -> Iterator[float]:
    """Each φ for which a c, that a witness sees, has Re(first c) = Re(exp(iφ) second c) = 0."""
    fixed = np.block([[first, first.conj()], [0 * second, second.conj()]])
    turned = np.block([[0 * first, 0 * first], [second, 0 * second]])
    # With w = exp(2iφ), the matrix is fixed + w turned, and w = 2 is off the unit circle.
    if (ratio := _compressed(np.array([turned, fixed + 2 * turned]))) is None:
        return
    for value in np.linalg.eigvals(ratio[0]).tolist():
        turn = 2 - 1 / (value or UNDERFLOW)
        if abs(abs(turn) - 1) < _SAME:
            amounts = _null_space(fixed + turn * turned)[: first.shape[1]]
            if np.abs(witness @ amounts).max(initial=0.0) > _PLAIN:
                yield float(np.angle(turn)) / 2
