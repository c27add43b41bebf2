"""Lowering an energy itself, as in Deep Ritz: its equations also hold at saddles and maxima.

One cell of features corrects a given function. That is too coarse for the answer, but finds the
valley that it lies in, and shows a direction downhill from any stationary point that is no minimum.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from rfsolve.arrays import Host
from rfsolve.backend import NUMPY
from rfsolve.budget import Budget
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.errors import ProblemError
from rfsolve.geometry.placement import Sample
from rfsolve.geometry.regions import Region
from rfsolve.problem.curvature import curvatures
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.problem.variation import UNBOUNDED
from rfsolve.results.expansion import Functions, jets_at
from rfsolve.solvers.collocation.energy.correction import Correction, rule_for
from rfsolve.symbolic.nodes import Jet

# Unit moves that break the conditions by less than this are allowed, as no feature is exactly zero
# on a curved boundary.
_ALLOWED = 1e-4
# A curvature, as a fraction of the terms that it is made of, is uncertain by so many times what its
# move breaks the conditions by, within these bounds. No Newton step trusts one below the upper.
_DOUBT, _LEAST_DOUBT, _MOST_DOUBT = 100.0, 1e-6, 1e-3
# An energy that falls so far would go on.
_BOTTOMLESS = -1e150
_AMPLITUDES = np.append(0.0, np.outer(8.0 ** np.arange(-15, 15), [1, -1]))
_MOST_STEPS, _ENOUGH, _SHORTEST_STEP = 60, 1e-2, 1e-6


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

    def integrate(self, move: Host) -> tuple[Host, Host]:
        """The same for the integral, as one row."""
        (values, gradients), weights = self.linearise(move), self.sample.weights[None]
        return weights @ values, weights @ gradients

    def hessians(self, move: Host, weights: Host) -> Host:
        """The weighted sum of the Hessians at the points, and the same of their moduli."""
        second = curvatures(self.relation, self.sample, self.base + self.matrices @ move)
        values, vectors = np.linalg.eigh(second * weights[:, None, None])
        rows = np.einsum("nji,jnm->nim", vectors, self.matrices).reshape(-1, len(move))
        values = values.reshape(-1, 1)
        return np.array([NUMPY.matmul(rows.T, rows * own) for own in (values, np.abs(values))])


class Landscape:
    """A problem's energy and constraints near some functions."""

    def __init__(
        self,
        problem: Problem,
        space: FeatureSpace,
        base: Functions,
        degrees: tuple[int, ...],
        budget: Budget,
    ) -> None:
        self._form = form = space.form
        self._window, self._symbols, self._budget = form.window, problem.symbols, budget
        self._rule = rule_for(degrees)
        self._cuts = [density for density, _ in problem.energies]
        self._inside = self._nodes(problem.domain.interior)
        self._correction = Correction(
            space.family, self._symbols, form.window, base, self._inside, degrees
        )
        self._rest = np.zeros(self._correction.size)
        self._energies = [self._part(Relation(r, d, "the energy")) for d, r in problem.energies]
        self._conditions = [self._part(relation) for relation in problem.relations]
        self._totals = [self._part(total) for total in problem.totals]
        self._seams = [self._seam(axis, ends) for axis, ends in problem.periods.items()]
        self._is_zero = not any(part.base.any() for part in self._energies)

    def is_saddle(self) -> bool:
        """Whether the energy falls in some direction, though it is level."""
        return self._direction(self._rest)[1]

    def lowest(self) -> Functions:
        """The functions at the bottom of the valley, roughly."""
        first = move = self._restored(self._first_move())
        if not np.isfinite(move).all():
            return self._correction.base
        for _ in range(_MOST_STEPS):
            self._budget.require()
            step, is_saddle = self._direction(move)
            if not is_saddle and np.linalg.norm(step) <= _ENOUGH * self._size(move):
                break
            if (lower := self._search(move, step)) is None:
                break
            move = lower
        else:
            if self._runs_away(move, move - first):
                raise ProblemError(UNBOUNDED)
        return self._correction.applied(move)

    def _nodes(self, region: Region) -> Sample:
        return region.cut_at(self._cuts).nodes(self._rule, self._window)

    def _part(self, relation: Relation) -> _Part:
        sample, correction = self._nodes(relation.region), self._correction
        matrices = np.array([correction.matrix(j.payload, sample.points) for j in relation.jets])
        return _Part(relation, sample, jets_at(relation, sample, correction.base), matrices)

    def _seam(self, axis: int, ends: tuple[float, float]) -> Host:
        """Rows for the jump of the correction across a period."""
        here = self._nodes(self._form.problem.domain.boundary).points
        here = here[np.abs(here[:, axis] - ends[0]) < 1e-9 * (ends[1] - ends[0])]
        there, matrix = here.copy(), self._correction.matrix
        there[:, axis] = ends[1]
        # The energy has half the order of its equations.
        orders = {s: (self._form.orders.get((s, axis), 0) + 1) // 2 for s in self._symbols}
        jets = [Jet(s, (axis,) * k) for s, order in orders.items() for k in range(order)]
        rows = (matrix(jet, here) - matrix(jet, there) for jet in jets)
        return np.vstack([np.empty((0, len(self._rest))), *rows])

    def _size(self, move: Host) -> float:
        """About that of the functions after a move, in the unit of moves."""
        return float(np.linalg.norm(move) + (not self._is_zero))

    def _energy(self, move: Host) -> float:
        total = sum(part.sample.weights @ part.linearise(move)[0] for part in self._energies)
        return float(np.nan_to_num(total, nan=np.inf))

    def _constraints(self, move: Host) -> tuple[Host, Host, list[Host]]:
        """Residuals and rows, each set of them scaled to a like size, and those scales."""
        sets = [part.linearise(move) for part in self._conditions]
        sets += (part.integrate(move) for part in self._totals)
        sets += ((rows @ move, rows) for rows in self._seams)
        sets.append((np.empty(0), np.empty((0, len(move)))))
        scales = [np.full(len(rows), 1 / (np.linalg.norm(rows) or 1.0)) for _, rows in sets]
        values, rows, scale = map(np.concatenate, (*zip(*sets, strict=True), scales))
        return scale * values, scale[:, None] * rows, scales

    def _restored(self, move: Host) -> Host:
        """The nearest correction that meets the constraints, or NaN."""
        for _ in range(_MOST_STEPS):
            values, rows, _ = self._constraints(move)
            if not np.isfinite(values).all() or not np.isfinite(rows).all():
                break
            move = move - (step := _least_move(rows, values))
            if np.linalg.norm(step) <= _ENOUGH**3 * self._size(move):
                return move
        return np.full_like(move, np.nan)

    def _search(self, move: Host, step: Host) -> Host | None:
        """Halve a step until it lowers the energy."""
        energy = self._energy(move)
        shortest = max(_SHORTEST_STEP * self._size(move), _AMPLITUDES[1])
        while np.linalg.norm(step) > shortest:
            if self._energy(trial := self._restored(move + step)) < energy:
                return trial
            step = step / 2
        return None

    def _runs_away(self, move: Host, step: Host) -> bool:
        """Whether the energy keeps falling along a ray, to the end of float64."""
        energy = self._energy(move)
        while energy > _BOTTOMLESS:
            last, energy = energy, self._energy(self._restored(move + (step := 4 * step)))
            if not energy < last:
                return False
        return True

    def _first_move(self) -> Host:
        """From zero, where many energies and constraints are flat, the best multiple of a bump."""
        if not self._is_zero:
            return self._rest
        points, weights, _ = self._inside
        bump = sum(weights @ self._correction.matrix(Jet(s, ()), points) for s in self._symbols)
        rows = self._constraints(self._rest)[1]
        bump = bump - _least_move(rows, rows @ bump)
        unit = np.asarray(bump / np.linalg.norm(bump))
        if any(not part.relation.is_linear for part in self._totals):
            return unit
        return min(np.outer(_AMPLITUDES, unit), key=self._energy)

    def _direction(self, move: Host) -> tuple[Host, bool]:
        """Newton's step within the constraints, and whether it leaves a saddle instead."""
        gradient = np.sum([part.integrate(move)[1][0] for part in self._energies], axis=0)
        _, rows, scales = self._constraints(move)
        free, multipliers = _tangents(rows, gradient)
        forces = np.split(multipliers * np.concatenate(scales), np.cumsum(list(map(len, scales))))
        hessian, modulus = free.T @ self._hessians(move, forces) @ free
        if not modulus.any():
            return self._rest, False
        modulus += 1e-12 * np.trace(modulus) * np.eye(len(modulus))
        bends, modes = scipy.linalg.eigh(hessian, modulus)
        modes = free @ modes
        slopes, softest = gradient @ modes, modes[:, 0] / np.linalg.norm(modes[:, 0])
        step = -modes @ (slopes / np.maximum(np.abs(bends), _MOST_DOUBT))
        doubt = np.clip(_DOUBT * np.linalg.norm(rows @ softest), _LEAST_DOUBT, _MOST_DOUBT)
        if bends[0] > -doubt or np.linalg.norm(step) > _ENOUGH * self._size(move):
            return step, False
        return (-softest if slopes[0] > 0 else softest), True

    def _hessians(self, move: Host, forces: list[Host]) -> Host:
        """Those of the Lagrangian, given the multipliers of each set of constraints."""
        weighted = [(part, part.sample.weights) for part in self._energies]
        for part, force in zip(self._conditions + self._totals, forces, strict=False):
            if not part.relation.is_linear:
                weighted.append(
                    (part, force * part.sample.weights if part in self._totals else force)
                )
        return np.asarray(np.sum([part.hessians(move, w) for part, w in weighted], axis=0))


def _least_move(rows: Host, values: Host) -> Host:
    if not len(rows):
        return np.zeros(rows.shape[1])
    return np.asarray(scipy.linalg.lstsq(rows, values, _ALLOWED)[0])


def _tangents(rows: Host, gradient: Host) -> tuple[Host, Host]:
    """The moves that some constraints' rows allow, and the multipliers that oppose a gradient."""
    if not len(rows):
        return np.eye(len(gradient)), np.empty(0)
    left, sizes, right = scipy.linalg.svd(rows, full_matrices=len(rows) < len(gradient))
    rank = int((sizes > _ALLOWED * sizes[0]).sum())
    return right[rank:].T, -left[:, :rank] @ (right[:rank] @ gradient / sizes[:rank])
