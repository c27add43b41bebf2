"""Ways down from a stationary energy that are too narrow or wavy for one cell to show."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rfsolve.adapt.collocation.start import Formulas
from rfsolve.arrays import Host
from rfsolve.discrete.collocation.form import StrongForm
from rfsolve.discrete.collocation.partition import Cell, Partition, cut
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.geometry.integration import gauss_nodes
from rfsolve.geometry.partition import Window, map_leaves
from rfsolve.geometry.placement import Quadrature, Sample, concatenate
from rfsolve.problem.bands import Bands, Dip
from rfsolve.problem.curvature import curvatures, is_convex
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.results.expansion import Expansion, Functions, Sum, jets_at
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import ZERO, Jet, Symbol

# The rule for each cell's density, and two for a bump: either alone may overweigh a thin dip.
_SCAN, _COUNTS = Quadrature(12), (20, 33)
# A packet of waves takes a node more for each radian, and so many nodes at most.
_MOST_NODES = 200_000
# A bump's widths, as fractions of the domain; it is nil beyond so many of them.
_WIDTHS, _REACH = 2.0 ** -np.arange(4, 22), 4.0
# A packet's, in radians of its wave: the more, the surer it falls. It must fit into the domain.
_PACKET_WIDTHS, _WIDEST_PACKET = (40.0, 20.0, 10.0, 5.0), 0.12
# A bump's curvature below minus this fraction of the terms that it is made of is real.
_DOWNHILL = 1e-2
_HEIGHTS = np.outer(1.5 ** np.arange(-70, 70), [1, -1]).ravel()
# A mode's curvature is known far better, from so many nodes along each axis of its cells.
_LEVEL, _MODE_NODES = 1e-5, 8

_Changes = Iterable[tuple[Relation, Sample, Host]]
"""For some terms, nodes and the change of the jets there."""


@dataclass(frozen=True, eq=False)
class Bump:
    """A Gaussian in one symbol, times a wave that may be flat."""

    symbol: Symbol
    center: Host
    widths: Host
    wave: Host

    @property
    def counts(self) -> list[int]:
        """The nodes along each axis of its rules."""
        radians = int(2 * _REACH * np.abs(self.widths * self.wave).max())
        return [count + radians for count in _COUNTS]

    @property
    def window(self) -> Window:
        """Where it is not negligible."""
        return Window(self.center - _REACH * self.widths, self.center + _REACH * self.widths)

    def of_height(self, height: float) -> Functions:
        """It as functions."""
        places = enumerate(zip(self.center.tolist(), self.widths.tolist(), strict=True))
        squares = (((nodes.coordinate(axis) - at) / width) ** 2 for axis, (at, width) in places)
        phases = (
            k * (nodes.coordinate(a) - self.center[a]) for a, k in enumerate(self.wave.tolist())
        )
        graph = (
            height * nodes.call(np.exp, -sum(squares, ZERO)) * nodes.call(np.cos, sum(phases, ZERO))
        )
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

    def _scan(self, term: Relation) -> tuple[Sample, Host]:
        samples = [term.region.nodes(_SCAN, window) for window in self._base.windows()]
        if term.is_interior and (peaks := self._space.extra_points.get(self._space.form.interior)):
            samples.append(peaks)
        sample = concatenate(samples, len(self._space.form.window.lower))
        return sample, self._curvatures(term, sample)

    def _curvatures(self, term: Relation, sample: Sample) -> Host:
        return curvatures(term, sample, jets_at(term, sample, self._base))

    @property
    def is_convex(self) -> bool:
        """Whether the energy curves up at every point, within constraints that are flat."""
        constraints = [*self._problem.relations, *self._problem.totals]
        is_flat = all(constraint.is_linear for constraint in constraints)
        return is_flat and all(is_convex(second) for _, second in self._scans)

    @cached_property
    def _fields(self) -> list[Symbol]:
        return [symbol for symbol in self._problem.symbols if symbol.axes]

    @cached_property
    def _bands(self) -> Bands:
        """The curvature along plane waves, over that of the terms' moduli."""
        scans = zip(self._terms, self._scans, strict=True)
        samples = [sample for term, (sample, _) in scans if term.is_interior]
        sample = concatenate(samples, len(self._space.form.window.lower))
        stiffness: dict[Symbol, dict[Jet, Host]] = {symbol: {} for symbol in self._fields}
        mass: dict[Symbol, dict[Jet, Host]] = {symbol: {} for symbol in self._fields}
        for term in (own for own in self._terms if own.is_interior):
            holds = np.any([p.passes(sample.points, None, False) for p in term.region.patches], 0)
            second = self._curvatures(term, sample) * holds[:, None, None]
            jets = [(i, jet.payload) for i, jet in enumerate(term.jets) if jet.payload.symbol.axes]
            for (i, (row, taken)), (j, (column, axes)) in itertools.product(jets, repeat=2):
                jet, sign = Jet(column, tuple(sorted(taken + axes))), (-1) ** len(taken)
                stiffness[row][jet] = stiffness[row].get(jet, 0.0) + sign * second[:, i, j]
                if i == j:
                    mass[row][jet] = mass[row].get(jet, 0.0) + sign * np.abs(second[:, i, i])
        window = self._space.form.window
        return Bands(self._fields, [*stiffness.values()], [*mass.values()], sample, window)

    @property
    def _soft_waves(self) -> list[Dip]:
        return [dip for dip in self._bands.dips if dip.bottom < 0]

    @property
    def wavenumbers(self) -> Host:
        """By axis, the greatest of the short waves along which the density curves down most."""
        flat = np.zeros(len(self._space.form.window.lower))
        return np.asarray(np.abs([flat, *(dip.wave for dip in self._soft_waves)]).max(axis=0))

    @property
    def is_rough(self) -> bool:
        """Whether all short enough waves lower the energy, and no constraint forbids them."""
        is_free = not any(r.is_interior and r.residual.axes for r in self._problem.relations)
        return is_free and self._bands.shortest < -_DOWNHILL

    def way_down(self) -> tuple[Bump, Functions] | None:
        """The bump that lowers the energy most, if any does, and the functions after it."""
        allowed = filter(self._is_allowed, self._bumps())
        falling = [bump for bump in allowed if all(self._falls(bump, n) for n in bump.counts)]
        if not falling:
            return None
        changes = np.array([self._energy_changes(self._changes(b, b.counts[-1])) for b in falling])
        best, height = np.unravel_index(changes.argmin(), changes.shape)
        return falling[best], Sum([self._base, falling[best].of_height(float(_HEIGHTS[height]))])

    def way_along(self, curvature: float, mode: Expansion) -> Functions | None:
        """The lowest functions along a mode, if its curvature is negative beyond doubt."""
        samples = ((t, gauss_nodes(t.region, mode.windows(), _MODE_NODES)) for t in self._terms)
        changes = [(term, sample, jets_at(term, sample, mode)) for term, sample in samples]
        if curvature > -_LEVEL * self._curvature(changes)[1]:
            return None
        height = float(_HEIGHTS[self._energy_changes(changes).argmin()])
        return Sum([self._base, mode.scaled(height)])

    def _energy_changes(self, unit_changes: _Changes) -> Host:
        """For each height of a change."""
        changes = np.zeros(len(_HEIGHTS))
        for term, sample, unit in unit_changes:
            rows, jets = term.at(sample), jets_at(term, sample, self._base)
            level = rows.linearise(jets)[0]
            rises = (rows.linearise(jets + height * unit)[0] - level for height in _HEIGHTS)
            changes += [sample.weights @ rise for rise in rises]
        return np.asarray(np.nan_to_num(changes, nan=np.inf))

    def _bumps(self) -> Iterator[Bump]:
        """Those where a term curves down most in a field's value, and the softest waves."""
        sides = self._space.form.window.upper - self._space.form.window.lower
        for term, (sample, second) in zip(self._terms, self._scans, strict=True):
            for i, (symbol, axes) in enumerate(jet.payload for jet in term.jets):
                if symbol.axes and not axes and (second[:, i, i] < 0).any():
                    center = sample.points[second[:, i, i].argmin()]
                    yield from (Bump(symbol, center, w * sides, 0 * sides) for w in _WIDTHS)
        for dip, symbol in itertools.product(self._soft_waves[:1], self._fields):
            widths = np.array(_PACKET_WIDTHS)[:, None] / np.linalg.norm(dip.wave)
            widths = np.unique(np.minimum(widths, _WIDEST_PACKET * sides), axis=0)
            packets = (Bump(symbol, dip.center, own, dip.wave) for own in widths)
            yield from (own for own in packets if own.counts[-1] ** len(sides) <= _MOST_NODES)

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

    def _changes(self, bump: Bump, count: int) -> _Changes:
        for term in self._terms:
            if len((sample := term.region.nodes(Quadrature(count), bump.window)).weights):
                yield term, sample, jets_at(term, sample, bump.of_height(1.0))

    def _falls(self, bump: Bump, count: int) -> bool:
        total, size = self._curvature(self._changes(bump, count))
        return total < -_DOWNHILL * size

    def _curvature(self, changes: _Changes) -> tuple[float, float]:
        """That along a change, and the sum of its terms' moduli."""
        total = size = 0.0
        for term, sample, change in changes:
            second = self._curvatures(term, sample)
            parts = np.einsum("n,in,nij,jn->nij", sample.weights, change, second, change)
            total, size = total + parts.sum(), size + np.abs(parts).sum()
        return total, size
