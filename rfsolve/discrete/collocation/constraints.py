"""Rows that add up a relation over several cells: interface conditions, and integrals."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rfsolve.arrays import Array, Host
from rfsolve.discrete.collocation.assembly import Request, assembled
from rfsolve.discrete.collocation.continuity import Contact, face_sample
from rfsolve.discrete.collocation.element import Element
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.geometry.placement import Sample
from rfsolve.geometry.regions import Region
from rfsolve.linalg.tree import Link
from rfsolve.models.features import Table
from rfsolve.problem.rows import Relation
from rfsolve.results.expansion import Basis
from rfsolve.symbolic.nodes import TIME


@dataclass(eq=False)
class Term:
    """One cell's part of a constraint: points for each of its rows in turn, over and over."""

    element: Element
    sample: Sample

    @cached_property
    def tables(self) -> dict[Basis, Table]:
        """Each distinct basis at the points."""
        return self.element.tables_at(self.sample.points)


class Constraint(Link):
    """Each row is the weighted sum of a relation's residual over the points of some terms."""

    def __init__(self, relation: Relation, terms: Sequence[Term], size: int) -> None:
        super().__init__(size, len({term.element for term in terms}))
        self.relation, self.terms = relation, terms
        self.measures = np.concatenate([term.sample.weights for term in terms])

    def summed(self, values: Host) -> Host:
        """The rows, from values at the terms' points."""
        return np.asarray((self.measures * values).reshape(-1, self.size).sum(axis=0))

    def by_term(self, values: Host) -> list[Host]:
        """Columns of values at the points, split among the terms."""
        ends = np.cumsum([len(term.sample.weights) for term in self.terms])
        return np.split(values, ends[:-1], axis=1)

    def norms(self, coefficients: Host) -> Host:
        """About those of the rows with some Jacobian coefficients."""
        pairs = zip(self.terms, self.by_term(np.abs(coefficients)), strict=True)
        norms = [term.element.magnitudes @ own / term.element.emphasis for term, own in pairs]
        return self.summed(np.sign(self.measures) * np.concatenate(norms))


class ConstraintRows:
    """A constraint's rows at some Jacobian coefficients, weighted to about unit norm."""

    def __init__(self, constraint: Constraint, coefficients: Host) -> None:
        self.constraint, self.coefficients = constraint, coefficients.copy()
        norms, measures = constraint.norms(coefficients), constraint.measures
        self.weights = 1 / np.where(norms > 0, norms, np.inf)
        weighted = coefficients * measures * np.tile(self.weights, len(measures) // len(norms))
        self.couplings: dict[Element, Array] = {}
        """Each element's part of them, as unknowns by rows."""
        blocks = [
            block
            for t, own in zip(constraint.terms, constraint.by_term(weighted), strict=True)
            for block in Request(t.element, t.element.plan, t.sample.points, own).blocks(len(norms))
        ]
        for (element, *_), matrix in zip(blocks, assembled(blocks), strict=True):
            xp = element.space.family.backend.xp
            part = xp.sum(xp.reshape(matrix, (element.size, -1, constraint.size)), axis=1)
            self.couplings[element] = self.couplings.get(element, 0.0) + part

    def drift(self, coefficients: Host) -> float:
        """The greatest change of a unit row at other coefficients."""
        changes = self.constraint.norms(coefficients - self.coefficients)
        return float(
            np.max(
                changes * np.where(self.weights > 0, self.weights, np.inf),
                where=changes > 0,
                initial=0.0,
            )
        )


def interface_constraints(
    space: FeatureSpace, contact: Contact, below: Element, above: Element
) -> list[Constraint]:
    """The conditions between two cells of different zones."""
    lower, upper = face_sample(space, contact)
    if not len(lower.weights):
        return []
    constraints = []
    for relation, parity in space.form.materials.conditions:
        ones = np.ones(len(lower.weights))
        terms = (
            Term(below, lower._replace(weights=ones)),
            Term(above, upper._replace(weights=parity * ones)),
        )
        constraints.append(Constraint(relation, terms, len(ones)))
    return constraints


def total_constraints(
    space: FeatureSpace, relation: Relation, elements: Sequence[Element]
) -> Iterator[Constraint]:
    """An integral over all cells: once, or at nodes in each stretch of time that no wall cuts."""
    form, region = space.form, relation.region
    instant = region.patches[0].instant
    stretches: list[tuple[Host | None, list[Element]]]
    if not form.extent.has_time:
        stretches = [(None, list(elements))]
    elif instant is not None or TIME not in relation.residual.axes:
        time = form.window.lower[0] if instant is None else instant
        last = time == form.window.upper[0]
        held = [
            e for e in elements if _spans(e, time, time) and (last or e.cell.window.upper[0] > time)
        ]
        stretches = [(np.array([time]), held)]
    else:
        stretches = list(_stretches(space, elements))
    lasting = Region(form.extent, (p.at(None) for p in region.patches), str(region))
    for times, held in stretches:
        terms = [Term(element, _quadrature(lasting, element, times)) for element in held]
        terms = [term for term in terms if len(term.sample.weights)]
        yield Constraint(relation, terms, 1 if times is None else len(times))


def _spans(element: Element, start: float, stop: float) -> bool:
    window = element.cell.window
    return bool(window.lower[0] <= start and stop <= window.upper[0])


def _stretches(
    space: FeatureSpace, elements: Sequence[Element]
) -> Iterator[tuple[Host, list[Element]]]:
    walls = np.unique([(e.cell.window.lower[0], e.cell.window.upper[0]) for e in elements])
    for start, stop in itertools.pairwise(walls.tolist()):
        held = [element for element in elements if _spans(element, start, stop)]
        degrees = np.max([element.cell.degrees for element in held], axis=0).tolist()
        yield start + (stop - start) * space.family.nodes(degrees).line(TIME)[0], held


def _quadrature(region: Region, element: Element, times: Host | None) -> Sample:
    rule, window = element.space.quadrature(element.cell.degrees), element.cell.window
    if times is None:
        return region.nodes(rule, window)
    once = region.nodes(rule, window.between(0, times[0], times[0]))
    sample = once.take(np.arange(len(once.weights)).repeat(len(times)))
    sample.points[:, 0] = np.tile(times, len(once.weights))
    return sample
