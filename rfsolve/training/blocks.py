"""A loss on one block of points, and its derivatives in the parameters.

The model's readings come to the host, where the terms and their partial derivatives are
evaluated. Those go back to the model as seeds for its adjoint.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import EPSILON, Array, Host
from rfsolve.geometry.placement import concatenate
from rfsolve.models.ansatz import Pass
from rfsolve.symbolic.nodes import Symbol
from rfsolve.training.parameters import Layout
from rfsolve.training.points import Group
from rfsolve.training.terms import Reading, Seam


class _Probe(NamedTuple):
    """A symbol's model at the points or across a seam, and the readings that it adds to."""

    symbol: Symbol
    slots: list[int]
    sign: float
    run: Callable[[Array], Pass]


def blocks_of(groups: Sequence[Group], strength: float, layout: Layout) -> list[Block]:
    """The model bound to some points: large groups in parts, and small, like ones together."""
    step, runs = layout.block_points, list[list[Group]]()
    for sample, terms in groups:
        for start in range(0, len(sample.points), step):
            part = Group(sample.take(slice(start, start + step)), terms)
            fits = runs and sum(len(g.sample.points) for g in (*runs[-1], part)) <= step
            if not fits or _form(runs[-1][0]) != _form(part):
                runs.append([])
            runs[-1].append(part)
    return [Block(run, strength, layout) for run in runs]


def _form(group: Group) -> list[tuple[bool, list[Reading]]]:
    return [(term.is_energy, term.readings) for term in group.terms]


class Block:
    """Groups whose terms read the same from the model, which one pass of it then serves.

    A residual r adds ``strength * weight * r² / 2`` to the loss.
    """

    def __init__(self, groups: Sequence[Group], strength: float, layout: Layout) -> None:
        self.groups, self.terms, self.layout = groups, groups[0].terms, layout
        self.sample = concatenate([group.sample for group in groups], len(layout.box.lower))
        self.scales = np.sqrt(strength * self.sample.weights)
        self.rows = [[term.relation.at(sample) for term in terms] for sample, terms in groups]
        ends = itertools.accumulate((len(group.sample.points) for group in groups), initial=0)
        self.spans = list(itertools.starmap(slice, itertools.pairwise(ends)))
        readings = list(dict.fromkeys(r for term in self.terms for r in term.readings))
        self.slots = [[readings.index(r) for r in term.readings] for term in self.terms]
        self.shape = len(readings), len(self.scales)
        self.probes = list(self._probes(readings))

    def _probes(self, readings: list[Reading]) -> Iterator[_Probe]:
        sites: dict[tuple[Symbol, Seam | None], list[int]] = {}
        for slot, (symbol, _, seam) in enumerate(readings):
            sites.setdefault((symbol, seam), []).append(slot)
        for (symbol, seam), slots in sites.items():
            points, operators = self.sample.points, [readings[slot].operator for slot in slots]
            yield _Probe(symbol, slots, 1.0, self.layout.bind(symbol, points, operators))
            if seam is not None:
                far = points.copy()
                far[:, seam.column] = seam.stop
                yield _Probe(symbol, slots, -1.0, self.layout.bind(symbol, far, operators))


class Linearised:
    """A block at given parameters. Rows run over its points, and at each over its terms."""

    def __init__(self, block: Block, theta: Array) -> None:
        self.block, self._backend = block, block.layout.backend
        self._passes = [
            probe.run(theta[block.layout.slices[probe.symbol]]) for probe in block.probes
        ]
        self._readings = np.zeros(block.shape)
        for probe, done in zip(block.probes, self._passes, strict=True):
            self._readings[probe.slots] += probe.sign * self._backend.to_host(done.values)
        self._values = np.empty((len(block.terms), block.shape[1]))
        self._factors = np.zeros((len(block.terms), *block.shape))
        for span, own in zip(block.spans, block.rows, strict=True):
            for i, (rows, slots) in enumerate(zip(own, block.slots, strict=True)):
                found = rows.linearise(self._readings[slots, span])
                self._values[i, span], self._factors[i, slots, span] = found
        self._is_energy = np.array([[term.is_energy] for term in block.terms])
        # The derivative of the loss by each term's value at each point.
        self._slopes = np.where(
            self._is_energy, block.sample.weights, block.scales**2 * self._values
        )

    def value(self) -> float:
        """The block's part of the loss."""
        return float(np.sum(np.where(self._is_energy, 1.0, 0.5) * self._slopes * self._values))

    def add_gradient(self, total: Array, moved: Linearised | None = None) -> None:
        """Add the block's part of the gradient, or of that at ``moved`` by this Jacobian."""
        moved = moved or self
        factors = np.where(self._is_energy[:, None], moved._factors, self._factors)
        seeds = (moved._slopes[:, None] * factors).sum(axis=0)
        for symbol, done, own in self._seeded(seeds):
            total[self.block.layout.slices[symbol]] += done.gradient(own)

    def residuals(self) -> Host:
        """The weighted residuals."""
        return np.asarray((self.block.scales * self._values).T.ravel())

    def jacobian(self, scales: Host | float) -> Array:
        """The Jacobian of the terms' values times a scale for each point."""
        xp, parts = self._backend.xp, [self._pull(scales * f) for f in self._factors]
        if len(parts) == 1:
            return parts[0].T
        return xp.reshape(xp.stack(parts, axis=2), (self.block.layout.size, -1)).T

    def curvature(self, newton: bool) -> Iterator[tuple[float, Array]]:
        """Signs and matrices A with Σ ± AᵀA the Hessian, but for a network's own curvature.

        Unless ``newton``, residuals count as linear in the readings: Gauss-Newton.
        """
        block = self.block
        for i, term in enumerate(block.terms):
            if not term.is_energy:
                yield 1.0, self._pull(block.scales * self._factors[i]).T
        bent = [i for i, term in enumerate(block.terms) if term.is_energy or newton]
        if not bent:
            return
        hessians = np.zeros((block.shape[1], block.shape[0], block.shape[0]))
        for i in bent:
            hessians[:, np.c_[block.slots[i]], block.slots[i]] += self._hessians(i)
        # A density such as |∇u|^1.5 has no second derivative where the gradient vanishes.
        values, vectors = np.linalg.eigh(np.nan_to_num(hessians, posinf=0.0, neginf=0.0))
        noise = block.shape[0] * EPSILON * np.abs(values).max(axis=1, keepdims=True)
        for sign in (1.0, -1.0) if newton else (1.0,):
            roots = np.sqrt(np.where(sign * values > noise, sign * values, 0.0))
            for k in np.flatnonzero(roots.any(axis=0)):
                yield sign, self._pull(roots[:, k] * vectors[:, :, k].T).T

    def _hessians(self, i: int) -> Host:
        """A term's second derivatives in its readings times its slope, point by point."""
        block, slots = self.block, self.block.slots[i]
        entries = np.hstack(
            [
                terms[i].second_derivatives(sample, self._readings[slots, span])
                for (sample, terms), span in zip(block.groups, block.spans, strict=True)
            ]
        )
        return np.asarray((self._slopes[i] * entries).T.reshape(-1, len(slots), len(slots)))

    def _pull(self, seeds: Host) -> Array:
        """The gradient of the seeded readings at each point, as parameters by points."""
        found: dict[Symbol, Array] = {}
        for symbol, done, own in self._seeded(seeds):
            part = done.jacobian(own)
            found[symbol] = found[symbol] + part if symbol in found else part
        parts = [
            found[symbol]
            if symbol in found
            else self._backend.zeros(len(a.initial), seeds.shape[1])
            for symbol, a in self.block.layout.models.items()
        ]
        return parts[0] if len(parts) == 1 else self._backend.xp.concat(parts, axis=0)

    def _seeded(self, seeds: Host) -> Iterator[tuple[Symbol, Pass, Array]]:
        for probe, done in zip(self.block.probes, self._passes, strict=True):
            yield probe.symbol, done, self._backend.asarray(probe.sign * seeds[probe.slots])
