"""An energy's density around a stationary state: whether it curves up, and how far it falls."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from rfsolve.arrays import Host
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.geometry.integration import gauss_nodes
from rfsolve.geometry.placement import Quadrature, Sample, concatenate
from rfsolve.problem.curvature import curvatures, is_convex
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.results.expansion import Expansion, Functions, Sum, jets_at

MODE_NODES = 16
"""Along each axis of a mode's cells."""
_SCAN = Quadrature(12)
_HEIGHTS = np.outer(1.5 ** np.arange(-300, 300), [1, -1]).ravel()
# A curvature within this share of the terms that it is made of may be a neutral mode's error.
_LEVEL = 1e-5


class Dips:
    """An energy's density at some functions."""

    def __init__(self, problem: Problem, space: FeatureSpace, base: Functions) -> None:
        self._space, self._problem, self._base = space, problem, base
        cuts = [density for density, _ in problem.energies]
        self._terms = [Relation(r.cut_at(cuts), d, "the energy") for d, r in problem.energies]

    def _scan(self, term: Relation) -> Sample:
        samples = [term.region.nodes(_SCAN, window) for window in self._base.windows()]
        if term.is_interior and (peaks := self._space.extra_points.get(self._space.form.interior)):
            samples.append(peaks)
        return concatenate(samples, len(self._space.form.window.lower))

    @property
    def is_convex(self) -> bool:
        """Whether the energy curves up at every point, within constraints that are flat."""
        constraints = [*self._problem.relations, *self._problem.totals]
        return all(constraint.is_linear for constraint in constraints) and all(
            is_convex(
                curvatures(term, sample := self._scan(term), jets_at(term, sample, self._base))
            )
            for term in self._terms
        )

    def _along(self, mode: Expansion) -> Iterator[tuple[Relation, Sample, Host, Host]]:
        for term in self._terms:
            sample = gauss_nodes(term.region, mode.windows(), MODE_NODES)
            yield term, sample, jets_at(term, sample, self._base), jets_at(term, sample, mode)

    def falls(self, curvature: float, mode: Expansion) -> bool:
        """Whether the curvature along a mode is negative beyond doubt."""
        sizes = (
            np.einsum("n,in,nij,jn", s.weights, abs(unit), abs(curvatures(t, s, jets)), abs(unit))
            for t, s, jets, unit in self._along(mode)
        )
        return bool(curvature < 0 and curvature < -_LEVEL * sum(sizes))

    def lowest_along(self, mode: Expansion) -> Functions:
        """The functions plus the multiple of a mode that makes the energy least."""
        changes = np.zeros(len(_HEIGHTS))
        for term, sample, jets, unit in self._along(mode):
            level = (rows := term.at(sample)).linearise(jets)[0]
            rises = (rows.linearise(jets + height * unit)[0] - level for height in _HEIGHTS)
            changes += [sample.weights @ rise for rise in rises]
        height = float(_HEIGHTS[np.nan_to_num(changes, nan=np.inf).argmin()])
        return Sum([self._base, mode.scaled(height)])
