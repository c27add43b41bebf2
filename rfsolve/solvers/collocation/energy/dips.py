"""Ways down from a stationary point of an energy that are too narrow for one cell to show."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rfsolve.adapt.collocation.start import Formulas
from rfsolve.arrays import Host
from rfsolve.discrete.collocation.form import StrongForm
from rfsolve.discrete.collocation.partition import Cell, Partition, cut
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.geometry.partition import Window, map_leaves
from rfsolve.geometry.placement import Quadrature, Sample, concatenate
from rfsolve.problem.curvature import curvatures, is_convex
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.results.expansion import Functions, Sum, jets_at
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import ZERO, Symbol

# The rule for each cell's density, and two for a bump: either alone may overweigh a thin dip.
_SCAN, _RULES = Quadrature(12), (Quadrature(20), Quadrature(33))
# A bump's widths, as fractions of the domain; it is nil beyond so many of them.
_WIDTHS, _REACH = 2.0 ** -np.arange(4, 22), 4.0
# A bump's curvature below minus this fraction of the terms that it is made of is real.
_DOWNHILL = 1e-2
_HEIGHTS = np.outer(1.5 ** np.arange(-70, 70), [1, -1]).ravel()


@dataclass(frozen=True, eq=False)
class Bump:
    """A Gaussian in one symbol."""

    symbol: Symbol
    center: Host
    widths: Host

    @property
    def window(self) -> Window:
        """Where it is not negligible."""
        return Window(self.center - _REACH * self.widths, self.center + _REACH * self.widths)

    def of_height(self, height: float) -> Functions:
        """It as functions."""
        places = enumerate(zip(self.center.tolist(), self.widths.tolist(), strict=True))
        squares = (((nodes.coordinate(axis) - at) / width) ** 2 for axis, (at, width) in places)
        graph = height * nodes.call(np.exp, -sum(squares, ZERO))
        return Formulas({self.symbol: graph}, self.window, has_time=False)

    def resolved_by(self, form: StrongForm, mesh: Partition) -> Partition:
        """A mesh whose cells are no wider than the bump where they meet it."""
        window = self.window

        def halved(cell: Cell) -> Partition:
            lower, upper = cell.window.lower, cell.window.upper
            wide = np.flatnonzero(upper - lower > _REACH * self.widths).tolist()
            if not wide or (upper <= window.lower).any() or (lower >= window.upper).any():
                return cell
            return map_leaves(cut(form, cell, dict.fromkeys(wide, 0.5)), halved)

        return map_leaves(mesh, halved)


class Dips:
    """An energy's density at some functions, on their own cells and on the data's peaks."""

    def __init__(self, problem: Problem, space: FeatureSpace, base: Functions) -> None:
        self._space, self._problem, self._base = space, problem, base
        cuts = [density for density, _ in problem.energies]
        self._terms = [Relation(r.cut_at(cuts), d, "the energy") for d, r in problem.energies]
        self._scans = [self._scan(term) for term in self._terms]

    def _scan(self, term: Relation) -> tuple[Host, Host]:
        samples = [term.region.nodes(_SCAN, window) for window in self._base.windows()]
        if term.is_interior and (peaks := self._space.extra_points.get(self._space.form.interior)):
            samples.append(peaks)
        sample = concatenate(samples, len(self._space.form.window.lower))
        return sample.points, self._curvatures(term, sample)

    def _curvatures(self, term: Relation, sample: Sample) -> Host:
        return curvatures(term, sample, jets_at(term, sample, self._base))

    @property
    def is_convex(self) -> bool:
        """Whether the energy curves up at every point, within constraints that are flat."""
        constraints = [*self._problem.relations, *self._problem.totals]
        is_flat = all(constraint.is_linear for constraint in constraints)
        return is_flat and all(is_convex(second) for _, second in self._scans)

    def way_down(self) -> tuple[Bump, Functions] | None:
        """The bump that lowers the energy most, if any does, and the functions after it."""
        allowed = filter(self._is_allowed, self._bumps())
        falling = [bump for bump in allowed if all(self._falls(bump, rule) for rule in _RULES)]
        if not falling:
            return None
        changes = np.array([self._energy_changes(bump) for bump in falling])
        best, height = np.unravel_index(changes.argmin(), changes.shape)
        return falling[best], Sum([self._base, falling[best].of_height(float(_HEIGHTS[height]))])

    def _energy_changes(self, bump: Bump) -> Host:
        """For each height of a bump."""
        changes = np.zeros(len(_HEIGHTS))
        for term, sample, unit in self._changes(bump, _RULES[-1]):
            rows, jets = term.at(sample), jets_at(term, sample, self._base)
            level = rows.linearise(jets)[0]
            rises = (rows.linearise(jets + height * unit)[0] - level for height in _HEIGHTS)
            changes += [sample.weights @ rise for rise in rises]
        return np.asarray(np.nan_to_num(changes, nan=np.inf))

    def _bumps(self) -> Iterator[Bump]:
        """Those where a term curves down most in a field's value."""
        sides = self._space.form.window.upper - self._space.form.window.lower
        for term, (points, second) in zip(self._terms, self._scans, strict=True):
            for i, (symbol, axes) in enumerate(jet.payload for jet in term.jets):
                if symbol.axes and not axes and (second[:, i, i] < 0).any():
                    center = points[second[:, i, i].argmin()]
                    yield from (Bump(symbol, center, width * sides) for width in _WIDTHS)

    def _is_allowed(self, bump: Bump) -> bool:
        """Whether it keeps clear of every condition, constraint and periodic face."""
        problem, window = self._problem, bump.window
        periods = problem.periods.items()
        if any(window.lower[axis] < a or window.upper[axis] > b for axis, (a, b) in periods):
            return False
        return not any(
            len(relation.region.nodes(_SCAN, window).weights)
            for relation in [*problem.relations, *problem.totals]
            if any(jet.payload.symbol == bump.symbol for jet in relation.jets)
        )

    def _changes(self, bump: Bump, rule: Quadrature) -> Iterator[tuple[Relation, Sample, Host]]:
        for term in self._terms:
            if len((sample := term.region.nodes(rule, bump.window)).weights):
                yield term, sample, jets_at(term, sample, bump.of_height(1.0))

    def _falls(self, bump: Bump, rule: Quadrature) -> bool:
        total = size = 0.0
        for term, sample, change in self._changes(bump, rule):
            second = self._curvatures(term, sample)
            parts = np.einsum("n,in,nij,jn->nij", sample.weights, change, second, change)
            total, size = total + parts.sum(), size + np.abs(parts).sum()
        return total < -_DOWNHILL * size
