"""The slopes of readings by the controls, from the transposes of the steps in reverse order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array

from rfsolve.arrays import Host
from rfsolve.discrete.galerkin.boundary import Boundary, Tangent
from rfsolve.discrete.galerkin.kernel import Sampled, Site, Slopes
from rfsolve.results.trajectory import Stretch
from rfsolve.solvers.fitting.readings import Readings
from rfsolve.solvers.fitting.reduced.splines import Splines
from rfsolve.solvers.galerkin.fitting.readings import modes_at
from rfsolve.solvers.galerkin.fitting.steps import Steps
from rfsolve.symbolic.nodes import TIME, Jet, Symbol

# The adjoints of so many entries of a state are taken at once, which bounds the memory.
_ENTRIES_AT_ONCE = 1 << 17


class _Seen(NamedTuple):
    """One jet of a field in some rows of the readings."""

    field: int
    axes: tuple[int, ...]
    """Those of its derivative in space."""
    rows: Host
    steps: Host
    in_time: Host
    """By row, the jet's factor times what takes a stack to its value."""
    in_space: csr_array


class Adjoint:
    """Of some steps, whose fields and held numbers stand for the ``fields`` and the controls."""

    def __init__(
        self, steps: Steps, fields: Sequence[Symbol], splines: Splines, stretch: Stretch
    ) -> None:
        self._steps, self._fields, self._splines, self._stretch = steps, fields, splines, stretch
        self._space = steps.system.space
        form = self._space.form
        channels = len(form.inputs) - len(form.numbers)
        self._controls = dict(enumerate(splines.symbols, channels))
        """By the input that stands for each."""
        self._tables: dict[tuple[Symbol, int], csr_array] = {}

    def slopes(self, readings: Readings, factors: Sequence[Host], mixtures: csr_array) -> Host:
        """Those of some combinations of the readings' rows."""
        found, seen = np.zeros((mixtures.shape[0], self._splines.size)), []
        for part, rows, own in zip(readings.parts, readings.rows.values(), factors, strict=True):
            table = modes_at(self._space, part.points[:, 1:], part.inner[:, 1:])[1]
            for jet, factor in zip(part.rows.relation.jets, own, strict=True):
                symbol, axes = jet.payload
                if symbol in self._splines.places:
                    direct = diags_array(factor) @ self._splines.at(jet.payload, part.points)
                    found += (mixtures[:, rows] @ direct).toarray()
                    continue
                steps, modes = self._stretch.in_time(part.points[:, 0], order := axes.count(TIME))
                in_time = factor[:, None] * modes @ self._steps.rule.modes
                seen.append(
                    _Seen(self._fields.index(symbol), axes[order:], rows, steps, in_time, table)
                )
        count = max(1, _ENTRIES_AT_ONCE // self._space.size)
        for start in range(0, len(found), count):
            found[start : start + count] += self._backwards(seen, mixtures[start : start + count])
        return found

    def _backwards(self, seen: Sequence[_Seen], mixtures: csr_array) -> Host:
        steps, rule, space = self._steps, self._steps.rule, self._space
        order, start, count = rule.order, space.number_start, mixtures.shape[0]
        found, later = np.zeros((count, self._splines.size)), np.zeros((order, count, space.size))
        for step in reversed(range(len(steps.stages))):
            steps.context.budget.require()
            ends = rule.ends(np.eye(order + rule.stages), steps.times[step + 1] - steps.times[step])
            goals = self._goals(seen, mixtures, step) + np.tensordot(ends, later, (0, 0))
            loads = np.tensordot(rule.from_shifts, goals[order:, :, :start], (0, 0))
            solved, weights = steps.factors(step).solve_fields(loads, True), 0 * goals[order:]
            weights[..., :start] = -np.tensordot(rule.to_shifts, solved, (0, 0)).real
            found += self._through_rows(step, weights)
            # A stage's own equation gives the transposed stiffness from the masses.
            later = goals[:order]
            later[0] -= goals[order:].sum(axis=0)
            for term, matrix in zip(steps.terms, steps.stencils[step].derivatives[1:], strict=True):
                amounts = matrix[:, :order] - np.outer(
                    matrix[:, order:].sum(axis=1), np.eye(order)[0]
                )
                mixed = np.tensordot(amounts, weights, (0, 0)).reshape(-1, space.size)
                later += steps.system.change(mixed, term).reshape(later.shape)
        for site in space.sites:
            cells = space.parts(later)[0][:, :, site.cells].transpose(2, 0, 3, 1, 4)
            tests = site.values(cells).reshape(len(site.cells), -1, count, 1, site.points.shape[2])
            sampled = steps.sampled_first(site)
            found += self._summed(sampled, sampled.slopes(space.form.at_rest()), tests, 1.0)
        return found

    def _goals(self, seen: Sequence[_Seen], mixtures: csr_array, step: int) -> Host:
        """The readings within a step, as linear functions of its stack."""
        space, rule, count = self._space, self._steps.rule, mixtures.shape[0]
        goals = np.zeros((rule.order + rule.stages, count, space.size))
        for field, axes, rows, steps, in_time, in_space in seen:
            own = np.flatnonzero(steps == step)
            amounts, table = mixtures[:, rows[own]], in_space[own]
            parts = [
                (amounts @ (diags_array(column) @ table)).toarray() for column in in_time[own].T
            ]
            moments = np.reshape(parts, (-1, len(space.cells), space.modes)).swapaxes(0, 1)
            for axis in axes:
                along = np.eye(space.form.dimension)[axis, :, None]
                moments = space.traces.divergences(along * moments[:, :, None, : space.lower_modes])
            space.parts(goals)[0][..., field, :] += moments.swapaxes(0, 1).reshape(
                *goals.shape[:2], -1, space.modes
            )
        return goals

    def _through_rows(self, step: int, weights: Host) -> Host:
        """The slopes of a step's rows, for weights by stage and combination."""
        steps, space, (stages, count, _) = self._steps, self._space, weights.shape
        system, states = steps.stages[step].bound(steps.stacks[step][None])
        channels, (_, traces, numbers) = space.lifted(states)[0], space.parts(states)
        weights = weights.swapaxes(0, 1).reshape(-1, space.size)
        tested, found = weights.copy(), np.zeros((count, self._splines.size))
        for part, tangent in zip(system.boundaries, steps.at.boundary, strict=True):
            for own in space.parts(tested)[1]:
                part.flux_weights(own, tangent)
            tests = _tests_on(part, tangent, space.parts(weights)[1])
            slopes = part.sampled.slopes(part.inputs(channels, traces, numbers))
            shape = *tests.shape[:2], count, stages, -1
            found += self._summed(part.sampled, slopes, tests.reshape(shape), part.rim.areas)
        lifted = space.lifted(tested)[0]
        for sampled in system.interior:
            site, slopes = sampled.site, sampled.slopes(system.inputs(sampled, channels, numbers))
            tests = site.values(lifted[site.cells])
            shape = *tests.shape[:2], count, stages, -1
            found += self._summed(
                sampled, slopes, tests.reshape(shape), space.cells.volumes[site.cells]
            )
        return found

    def _summed(
        self, sampled: Sampled, slopes: Slopes, tests: Host, measures: Host | float
    ) -> Host:
        """Over a site, with tests of the outputs by cell, output, combination, time and point."""
        site, found = sampled.site, np.zeros((tests.shape[2], self._splines.size))
        weights = np.reshape(measures, (-1, 1, 1)) * site.weights[:, None]
        for k, symbol in self._controls.items():
            full = np.ones((len(tests), *tests.shape[3:]))
            terms = [
                (tests[:, row], full * weights * slope)
                for (row, own), slope in slopes.items()
                if own == k and row < tests.shape[1]
            ]
            if terms:
                kept = "ktcp" if TIME in symbol.axes else "kcp"
                density = sum(np.einsum(f"cktp,ctp->{kept}", *term) for term in terms)
                found += np.reshape(density, (len(found), -1)) @ self._table(
                    symbol, site, sampled.times
                )
        return found

    def _table(self, symbol: Symbol, site: Site, times: Host | None) -> csr_array:
        points = site.points.mT.reshape(-1, site.points.shape[1])
        if TIME in symbol.axes:
            assert times is not None
            points = np.column_stack([times.repeat(len(points)), np.tile(points, (len(times), 1))])
            return self._splines.at(Jet(symbol, ()), points)
        if (key := (symbol, id(site))) not in self._tables:
            self._tables[key] = self._splines.table(
                Jet(symbol, ()), dict(enumerate(points.T)), len(points)
            )
        return self._tables[key]


def _tests_on(part: Boundary, tangent: Tangent, traces: Host) -> Host:
    """What weights of a boundary's rows make of its outputs, by face, output, state and point."""
    site = part.rim.site._replace(table=part.rim.traces)
    tests = site.values(traces[:, part.rim.modes].transpose(1, 3, 0, 2))
    if tangent.gain is None:
        return tests
    return np.concatenate([tests, -np.einsum("fclq,fcsq->flsq", tangent.gain, tests)], axis=1)
