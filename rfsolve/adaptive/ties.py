"""Rows that add up a relation over several cells: interface conditions, and integrals."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rfsolve.adaptive.element import Element
from rfsolve.adaptive.joints import Contact, face_sample
from rfsolve.adaptive.setup import Slab
from rfsolve.arrays import Array, Host
from rfsolve.geometry.placement import Sample
from rfsolve.geometry.regions import Region
from rfsolve.linalg.tree import Link
from rfsolve.models.features import Table
from rfsolve.problem.rows import Relation
from rfsolve.results.expansion import Basis
from rfsolve.symbolic.nodes import TIME


@dataclass(eq=False)
class Term:
    """One cell's part of a tie: points for each of its rows in turn, over and over."""

    element: Element
    sample: Sample

    @cached_property
    def tables(self) -> dict[Basis, Table]:
        """Each distinct basis at the points."""
        return self.element.tables_at(self.sample.points)


class Tie(Link):
    """Each row is the weighted sum of a relation's residual over the points of some terms."""

    def __init__(self, relation: Relation, terms: Sequence[Term], size: int) -> None:
        super().__init__(size, len({term.element for term in terms}))
        self.relation, self.terms = relation, terms
        self.measures = np.concatenate([term.sample.weights for term in terms])
        self.factors: Host | None = None
        self.weights = np.ones(size)
        self.couplings: dict[Element, Array] = {}

    def summed(self, values: Host) -> Host:
        """The rows, from values at the terms' points."""
        return np.asarray((self.measures * values).reshape(-1, self.size).sum(axis=0))

    def factorise(self, factors: Host, staleness: float) -> None:
        """Assemble rows of about unit norm, unless they have changed by less than a fraction."""
        if self.factors is not None and (
            self.relation.is_linear
            or (self._norms(factors - self.factors) * self.weights).max() <= staleness
        ):
            return
        norms = self._norms(factors)
        self.factors, self.weights = factors.copy(), 1 / np.where(norms > 0, norms, np.inf)
        weighted = factors * self.measures * np.tile(self.weights, len(self.measures) // self.size)
        self.couplings = {}
        for term, own in zip(self.terms, self._by_term(weighted), strict=True):
            part = term.element.summed_rows(own, term.tables, self.size)
            self.couplings[term.element] = self.couplings.get(term.element, 0.0) + part

    def _by_term(self, values: Host) -> list[Host]:
        ends = np.cumsum([len(term.sample.weights) for term in self.terms])
        return np.split(values, ends[:-1], axis=1)

    def _norms(self, factors: Host) -> Host:
        pairs = zip(self.terms, self._by_term(np.abs(factors)), strict=True)
        norms = np.concatenate(
            [t.element.magnitudes() @ own / t.element.emphasis for t, own in pairs]
        )
        return self.summed(np.sign(self.measures) * norms)


def interface_ties(slab: Slab, contact: Contact, below: Element, above: Element) -> list[Tie]:
    """The conditions between two cells of different zones."""
    lower, upper = face_sample(slab.setup, contact)
    if not len(lower.weights):
        return []
    ties = []
    for relation, parity in slab.setup.materials.conditions:
        ones = np.ones(len(lower.weights))
        terms = (
            Term(below, lower._replace(weights=ones)),
            Term(above, upper._replace(weights=parity * ones)),
        )
        ties.append(Tie(relation, terms, len(ones)))
    return ties


def total_ties(slab: Slab, relation: Relation, elements: Sequence[Element]) -> Iterator[Tie]:
    """An integral over all cells: once, or at nodes in each stretch of time that no wall cuts."""
    setup, region = slab.setup, relation.region
    instant = region.patches[0].instant
    stretches: list[tuple[Host | None, list[Element]]]
    if not setup.extent.has_time:
        stretches = [(None, list(elements))]
    elif instant is not None or TIME not in relation.residual.axes:
        time = slab.window.lower[0] if instant is None else instant
        last = time == slab.window.upper[0]
        held = [
            e for e in elements if _spans(e, time, time) and (last or e.cell.window.upper[0] > time)
        ]
        stretches = [(np.array([time]), held)]
    else:
        stretches = list(_stretches(slab, elements))
    lasting = Region(setup.extent, (p.at(None) for p in region.patches), str(region))
    for times, held in stretches:
        terms = [Term(element, _quadrature(lasting, element, times)) for element in held]
        terms = [term for term in terms if len(term.sample.weights)]
        yield Tie(relation, terms, 1 if times is None else len(times))


def _spans(element: Element, start: float, stop: float) -> bool:
    window = element.cell.window
    return bool(window.lower[0] <= start and stop <= window.upper[0])


def _stretches(slab: Slab, elements: Sequence[Element]) -> Iterator[tuple[Host, list[Element]]]:
    walls = np.unique([(e.cell.window.lower[0], e.cell.window.upper[0]) for e in elements])
    for start, stop in itertools.pairwise(walls.tolist()):
        held = [element for element in elements if _spans(element, start, stop)]
        degrees = np.max([element.cell.degrees for element in held], axis=0).tolist()
        yield start + (stop - start) * slab.setup.collocation(degrees).line(TIME)[0], held


def _quadrature(region: Region, element: Element, times: Host | None) -> Sample:
    rule, window = element.slab.quadrature(element.cell.degrees), element.cell.window
    if times is None:
        return region.nodes(rule, window)
    space = region.nodes(rule, window.between(0, times[0], times[0]))
    sample = space.take(np.arange(len(space.weights)).repeat(len(times)))
    sample.points[:, 0] = np.tile(times, len(space.weights))
    return sample
