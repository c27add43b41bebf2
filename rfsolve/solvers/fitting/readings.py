"""A problem's measurements and priors up to some time, as the fields' functions give them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rfsolve.arrays import Host
from rfsolve.geometry.placement import Quadrature, Sample
from rfsolve.problem.observations import Measurement
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation, Rows
from rfsolve.results.expansion import Functions

VOLUME_NODES = 12
"""Gauss nodes along each axis for the volume, which weighs a prior."""


class Part(NamedTuple):
    """One relation's rows: ``weights`` times what it gives at some points less ``values``."""

    rows: Rows
    points: Host
    inner: Host
    values: Host
    weights: Host

    def jets(self, functions: Functions) -> Host:
        wanted = [jet.payload for jet in self.rows.relation.jets]
        return functions.jets(wanted, self.points, self.inner)


class Readings:
    """A row for each measured value, in units of any stated noise, and one for each prior."""

    def __init__(self, problem: Problem, until: float = np.inf, has_priors: bool = True) -> None:
        self.problem = problem
        self.parts = [
            *map(_prior, problem.penalties * has_priors),
            *(_measured(measurement, until) for measurement in problem.measurements),
        ]
        counts = [len(part.points) for part in self.parts]
        places = np.split(np.arange(sum(counts)), np.cumsum(counts)[:-1])
        self.rows = {p.rows.relation: own for p, own in zip(self.parts, places, strict=True)}

    def linearised(self, functions: Functions) -> tuple[Host, list[Host]]:
        """The rows, and their factors for each jet."""
        rows, factors = [], []
        for part in self.parts:
            values, slopes = part.rows.linearise(part.jets(functions))
            rows.append(part.weights * (values - part.values))
            factors.append(part.weights * slopes)
        return np.concatenate(rows), factors

    def change(self, move: Functions, factors: list[Host]) -> Host:
        """The rows' change with a move."""
        pairs = zip(self.parts, factors, strict=True)
        return np.concatenate([(own * part.jets(move)).sum(axis=0) for part, own in pairs])

    def magnitudes(self, sizes: Host, factors: list[Host]) -> Host:
        """About what each row would change by, if each unknown did by its size."""
        problem, extent = self.problem, self.problem.domain.extent
        by_symbol = {
            s: size for u, size in zip(problem.unknowns, sizes, strict=True) for s in u.symbols
        }
        widths = dict(zip(extent.axes, extent.box.upper - extent.box.lower, strict=True))
        found = []
        for part, own in zip(self.parts, factors, strict=True):
            jets = (jet.payload for jet in part.rows.relation.jets)
            typical = [by_symbol[s] / np.prod([widths[a] for a in axes]) for s, axes in jets]
            found.append(typical @ np.abs(own))
        return np.concatenate(found)


def _measured(measurement: Measurement, until: float) -> Part:
    sample, values = measurement.until(until)
    inner = measurement.region.extent.inward(sample.points)
    return Part(measurement.at(sample), sample.points, inner, values, sample.weights)


def _prior(prior: Relation) -> Part:
    extent = prior.region.extent
    point = np.append(extent.box.lower[0], extent.somewhere[1:])[None]
    weights = np.sqrt(prior.region.nodes(Quadrature(VOLUME_NODES)).weights.sum(keepdims=True))
    return Part(prior.at(Sample(point, weights)), point, point, np.zeros(1), weights)
