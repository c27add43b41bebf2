"""Lowering an energy itself, as in Deep Ritz: its equations also hold at saddles and maxima.

One cell of features corrects a given function. That is too coarse for the answer, but finds the
valley that it lies in, and shows a direction downhill from any stationary point that is no minimum.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from rfsolve.adaptive.setup import Setup
from rfsolve.arrays import Host
from rfsolve.backend import NUMPY
from rfsolve.errors import ProblemError
from rfsolve.geometry.partition import Window
from rfsolve.geometry.placement import Quadrature, Sample
from rfsolve.geometry.regions import Region
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.results.expansion import Basis, Expansion, Functions, Piece, Sum
from rfsolve.symbolic.nodes import Jet, Symbol

# The degree of the correction, by the number of axes.
_DEGREES = {1: 32, 2: 14, 3: 6}
# Combinations of features smaller than this are round-off; unit ones that break the conditions by
# less than the second figure are allowed, as no feature is exactly zero on a curved boundary.
_RANK, _ALLOWED = 1e-7, 1e-4
# A curvature below minus this fraction of the terms that it is made of is real.
_DOWNHILL = 1e-3
# A descent that does not end, and has grown so much, never will.
_RUNAWAY = 1e9
_AMPLITUDES = np.append(0.0, np.outer(8.0 ** np.arange(-15, 15), [1, -1]))
_MOST_STEPS, _ENOUGH, _SHORTEST_STEP = 60, 1e-2, 1e-6


def curvatures(relation: Relation, sample: Sample, jets: Host) -> Host:
    """A relation's matrix of second derivatives by its jets, at each point."""
    second = np.zeros((len(sample.weights), len(jets), len(jets)))
    for i, slope in enumerate(Relation(relation.region, f, "") for f in relation.factors):
        if used := [relation.jets.index(jet) for jet in slope.jets]:
            second[:, i, used] = slope.at(sample).linearise(jets[used])[1].T
    return np.asarray(np.nan_to_num(second))


@dataclass(eq=False)
class _Part:
    """A relation at weighted points: its jets there, and each one's matrix for the correction."""

    relation: Relation
    sample: Sample
    base: Host
    matrices: Host

    def __post_init__(self) -> None:
        self._rows = self.relation.at(self.sample)

    def linearise(self, move: Host) -> tuple[Host, Host]:
        """The values at the points, and their gradients."""
        values, factors = self._rows.linearise(self.base + self.matrices @ move)
        return values, np.einsum("jn,jnm->nm", factors, self.matrices)

    def hessian(self, move: Host, weights: Host) -> tuple[Host, Host]:
        """The weighted sum of the Hessians at the points, and the same of their moduli."""
        second = curvatures(self.relation, self.sample, self.base + self.matrices @ move)
        values, vectors = np.linalg.eigh(second * weights[:, None, None])
        rows = np.einsum("nji,jnm->nim", vectors, self.matrices).reshape(-1, len(move))
        scaled = rows * values.reshape(-1, 1)
        return NUMPY.matmul(rows.T, scaled), NUMPY.matmul(
            (rows * np.sign(values).reshape(-1, 1)).T, scaled
        )


class Landscape:
    """A problem's energy and constraints near some functions."""

    def __init__(self, setup: Setup, problem: Problem, window: Window, base: Functions) -> None:
        self._setup, self._base, self._window, axes = setup, base, window, setup.extent.axes
        degrees = (_DEGREES[len(axes)],) * len(axes)
        self._rule = Quadrature(degrees[0] + 4)
        self._bases = {
            s: Basis(setup.features(s, degrees), window, s.axes, axes) for s in problem.symbols
        }
        self._cuts = [density for density, _ in problem.energies]
        self._inside = inside = self._nodes(problem.domain.interior)
        self._frames = {symbol: self._frame(symbol, inside) for symbol in problem.symbols}
        self._energies = [
            self._part(Relation(region, d, "the energy")) for d, region in problem.energies
        ]
        self._conditions = [self._part(relation) for relation in problem.relations]
        self._totals = [self._part(total) for total in problem.totals]
        self._seams = [self._seam(axis, ends) for axis, ends in problem.periods.items()]
        self._unit = float(any(part.base.any() for part in self._energies))
        """The size of the base, in the unit of a correction."""
        self.size = sum(frame.shape[1] for frame in self._frames.values())

    def _nodes(self, region: Region) -> Sample:
        return region.cut_at(self._cuts).nodes(self._rule, self._window)

    def _matrix(self, jet: Jet, points: Host) -> Host:
        basis = self._bases[jet.symbol]
        matrix = basis.matrix(basis.at(points), (jet.axes,), np.ones((1, len(points))))
        return self._setup.backend.to_host(matrix).T

    def _frame(self, symbol: Symbol, inside: Sample) -> Host:
        """Combinations of a symbol's features that are orthogonal, and about as large as it is."""
        shares = inside.weights / inside.weights.sum()
        weighted = np.sqrt(shares)[:, None] * self._matrix(Jet(symbol, ()), inside.points)
        _, sizes, vectors = scipy.linalg.svd(weighted, full_matrices=False)
        kept = sizes > _RANK * sizes[0]
        values = self._base.jets([Jet(symbol, ())], inside.points)[0]
        return np.asarray(vectors[kept].T / sizes[kept] * (np.sqrt(shares @ values**2) or 1.0))

    def _correction(self, jet: Jet, points: Host) -> Host:
        return np.hstack(
            [
                NUMPY.matmul(self._matrix(jet, points), frame)
                if symbol == jet.symbol
                else np.zeros((len(points), frame.shape[1]))
                for symbol, frame in self._frames.items()
            ]
        )

    def _part(self, relation: Relation) -> _Part:
        sample, jets = self._nodes(relation.region), [jet.payload for jet in relation.jets]
        base = self._base.jets(jets, sample.points, self._setup.extent.inward(sample.points))
        return _Part(
            relation, sample, base, np.array([self._correction(j, sample.points) for j in jets])
        )

    def _seam(self, axis: int, ends: tuple[float, float]) -> Host:
        """Rows for the jump of the correction across a period."""
        here = self._nodes(self._setup.problem.domain.boundary).points
        here = here[np.abs(here[:, axis] - ends[0]) < 1e-9 * (ends[1] - ends[0])]
        there = here.copy()
        there[:, axis] = ends[1]
        jets = [
            Jet(s, (axis,) * k)
            for s in self._frames
            for k in range(-(-self._setup.orders.get((s, axis), 0) // 2))
        ]
        return np.vstack([self._correction(j, here) - self._correction(j, there) for j in jets])

    def energy(self, move: Host) -> float:
        """The energy of the base plus a correction; NaN counts as infinite."""
        total = sum(part.sample.weights @ part.linearise(move)[0] for part in self._energies)
        return float(np.nan_to_num(total, nan=np.inf))

    def _constraints(self, move: Host) -> tuple[Host, Host, list[Host]]:
        """Residuals and rows, each set of them scaled to a like size, and those scales."""
        sets = [part.linearise(move) for part in self._conditions]
        for part in self._totals:
            values, rows = part.linearise(move)
            sets.append(
                (
                    np.atleast_1d(part.sample.weights @ values),
                    np.atleast_2d(part.sample.weights @ rows),
                )
            )
        sets += ((rows @ move, rows) for rows in self._seams)
        scales = [np.full(len(v), 1 / (np.linalg.norm(rows) or 1.0)) for v, rows in sets]
        values = np.concatenate(
            [np.empty(0), *(v * s for (v, _), s in zip(sets, scales, strict=True))]
        )
        rows = np.vstack(
            [
                np.empty((0, self.size)),
                *(r * s[:, None] for (_, r), s in zip(sets, scales, strict=True)),
            ]
        )
        return values, rows, scales

    def _restored(self, move: Host) -> Host:
        """The nearest correction that meets the constraints, or NaN."""
        for _ in range(_MOST_STEPS):
            values, rows, _ = self._constraints(move)
            if not np.isfinite(values).all() or not np.isfinite(rows).all():
                break
            move = move - (
                step := scipy.linalg.lstsq(rows, values, _ALLOWED)[0] if len(rows) else 0 * move
            )
            if np.linalg.norm(step) <= _ENOUGH**3 * (self._unit + np.linalg.norm(move)):
                return move
        return move * np.nan

    def _first_move(self) -> Host:
        """From zero, where many energies and constraints are flat, the best multiple of a bump."""
        rest = np.zeros(self.size)
        if self._unit:
            return rest
        rows, jets = self._constraints(rest)[1], [Jet(symbol, ()) for symbol in self._frames]
        bump = sum(self._inside.weights @ self._correction(j, self._inside.points) for j in jets)
        if len(rows):
            bump = bump - scipy.linalg.lstsq(rows, rows @ bump, _ALLOWED)[0]
        bump /= np.linalg.norm(bump)
        if any(not part.relation.is_linear for part in self._totals):
            return np.asarray(bump)
        return min((size * bump for size in _AMPLITUDES), key=self.energy)

    def _direction(self, move: Host) -> tuple[Host, bool]:
        """Newton's step within the constraints, and whether it leaves a saddle instead."""
        gradient = sum(p.sample.weights @ p.linearise(move)[1] for p in self._energies)
        _, rows, scales = self._constraints(move)
        left, sizes, right = (
            scipy.linalg.svd(rows, full_matrices=len(rows) < self.size)
            if len(rows)
            else (rows[:, :0], np.empty(0), np.eye(self.size))
        )
        rank = int((sizes > _ALLOWED * sizes.max(initial=0)).sum())
        free = right[rank:].T
        multipliers = -left[:, :rank] @ (right[:rank] @ gradient / sizes[:rank])
        forces = np.split(multipliers, np.cumsum([len(scale) for scale in scales])[:-1])
        weighted = [(part, part.sample.weights) for part in self._energies]
        for part, force, scale in zip(
            self._conditions + self._totals, forces, scales, strict=False
        ):
            if not part.relation.is_linear:
                weighted.append(
                    (part, force * scale * (part.sample.weights if part in self._totals else 1))
                )
        hessian, modulus = (
            free.T @ sum(own) @ free
            for own in zip(*(p.hessian(move, w) for p, w in weighted), strict=True)
        )
        if not free.size or not modulus.any():
            return np.zeros(self.size), False
        modulus += 1e-12 * np.trace(modulus) * np.eye(len(modulus))
        curvatures, modes = scipy.linalg.eigh(hessian, modulus)
        slopes = modes.T @ (free.T @ gradient)
        step = -free @ (modes @ (slopes / np.maximum(np.abs(curvatures), _DOWNHILL)))
        if curvatures[0] > -_DOWNHILL or np.linalg.norm(step) > _ENOUGH * (
            self._unit + np.linalg.norm(move)
        ):
            return step, False
        away = free @ modes[:, 0] * (-1 if slopes[0] > 0 else 1)
        return away / np.linalg.norm(away), True

    def is_saddle(self) -> bool:
        """Whether the energy falls in some direction, though it is level."""
        return self._direction(np.zeros(self.size))[1]

    def lowest(self) -> Functions:
        """The functions at the bottom of the valley, roughly."""
        move = self._restored(self._first_move())
        if not np.isfinite(move).all():
            return self._base
        first = np.linalg.norm(move)
        for _ in range(_MOST_STEPS):
            self._setup.budget.require()
            (step, is_saddle), energy = self._direction(move), self.energy(move)
            size = self._unit + np.linalg.norm(move)
            if not is_saddle and np.linalg.norm(step) <= _ENOUGH * size:
                break
            while not self.energy(trial := self._restored(move + step)) < energy:
                if np.linalg.norm(step := step / 2) < _SHORTEST_STEP * size:
                    return self._functions(move)
            move = trial
        else:
            if np.linalg.norm(move) > _RUNAWAY * (self._unit + first):
                raise ProblemError("the energy has no minimum: it falls without bound")
        return self._functions(move)

    def _functions(self, move: Host) -> Functions:
        parts = np.split(move, np.cumsum([frame.shape[1] for frame in self._frames.values()])[:-1])
        coefficients = {
            symbol: self._setup.backend.asarray(frame @ part)
            for (symbol, frame), part in zip(self._frames.items(), parts, strict=True)
        }
        return Sum([self._base, Expansion(Piece(self._window, self._bases, coefficients, {}))])
