"""An eigenvalue problem, as equations ``A u = λ B u`` with their two parts told apart."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.errors import ProblemError, named
from rfsolve.geometry.partition import Window
from rfsolve.geometry.placement import Collocation, Sample
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.problem.unknowns import Parameter
from rfsolve.symbolic import nodes
from rfsolve.symbolic.derivatives import partial
from rfsolve.symbolic.nodes import ZERO, Jet, Symbol

NO_LOWEST = (
    "the eigenvalues have no lowest, as they fall without bound: check the signs, as in "
    "-laplacian(u) == lam * u, or ask for those near= a value"
)
# So much of the lowest well may lie below the potential's rough bottom, which may have a pole.
_QUANTILE = 0.02
# The coefficients are scanned at about so many points, and no more along one axis than the second.
_PILOT_POINTS, _MOST_ALONG = 2500, 600
# A mode that decays so many times faster than the domain's slowest wave may hide from a mesh.
_THIN = 5.0


class Outline(NamedTuple):
    """About the least of a potential, and about the spacing of the lowest values."""

    bottom: float
    spacing: float
    slowest: float
    """What the slowest wave that the domain holds adds to the potential."""


class Pencil:
    """A linear, homogeneous problem in which the eigenvalue has become a number, the ``shift``."""

    shift = 1.0

    def __init__(self, problem: Problem, eigenvalue: Parameter) -> None:
        if not isinstance(eigenvalue, Parameter) or eigenvalue.symbols[0] not in problem.symbols:
            raise ProblemError(
                f"the eigenvalue must be a Parameter of the problem, not {named(eigenvalue)}"
            )
        if problem.energies or problem.measurements or problem.domain.extent.has_time:
            raise ProblemError("eigs takes equations in space: no time, energy or observation")
        # As data, the eigenvalue can still be found in whatever is derived from the equations.
        self._slot = nodes.jet(Symbol(eigenvalue.name, (), values=lambda *_: np.array(self.shift)))
        fixed = dict(zip(map(nodes.jet, eigenvalue.symbols), (self._slot, ZERO), strict=False))
        self.problem = copy.copy(problem)
        self.problem.unknowns = [u for u in problem.unknowns if u.symbols != eigenvalue.symbols]
        self.problem.relations = [
            Relation(r.region, nodes.substitute([r.residual], fixed)[0], r.label)
            for r in problem.relations
        ]
        self._require_form(problem, eigenvalue)

    def _require_form(self, problem: Problem, eigenvalue: Parameter) -> None:
        own = nodes.jet(eigenvalue.symbols[0])
        for stated, relation in zip(problem.relations, self.problem.relations, strict=True):
            if partial(partial([stated.residual], own), own) != [ZERO] or not relation.is_linear:
                raise ProblemError(f"{stated} must be linear in the fields and in {eigenvalue}")
            _require_homogeneous(relation)
        for total in problem.totals:
            if own in total.jets or not total.is_linear:
                raise ProblemError(
                    f"{total} must be linear in the fields; eigs normalises them itself"
                )
        graphs = nodes.walk(relation.residual for relation in problem.relations)
        if own in nodes.unknown_jets(n.args[1] for n in graphs if n.op is nodes.across):
            raise ProblemError(f"{eigenvalue} may not be a part of the flux across an interface")
        if not any(self.mass(relation).jets for relation in self.problem.relations):
            raise ProblemError(f"{eigenvalue} must multiply a field")

    def at(self, relation: Relation, shift: float) -> Relation:
        """``A - shift B``."""
        # A true zero would fold B's jets away.
        number = nodes.constant(shift or UNDERFLOW)
        (residual,) = nodes.substitute([relation.residual], {self._slot: number})
        return Relation(relation.region, residual, relation.label)

    def mass(self, relation: Relation) -> Relation:
        """``B``."""
        unknown = nodes.jet(Symbol("", ()))
        (slope,) = partial(nodes.substitute([relation.residual], {self._slot: unknown}), unknown)
        return Relation(relation.region, -slope, relation.label)

    def outline(self, relations: Sequence[Relation], window: Window) -> Outline:
        """Where the spectrum starts, by the equations' coefficients alone."""
        outlines = [self._outline(r, window) for r in relations if self.mass(r).jets]
        bottom = min(outline.bottom for outline in outlines)
        # An equation with no derivative has no spacing of its own.
        spaced = [outline for outline in outlines if 0 < outline.slowest < np.inf]
        if not spaced:
            return Outline(bottom, abs(bottom) or 1.0, abs(bottom) or 1.0)
        return Outline(bottom, min(o.spacing for o in spaced), min(o.slowest for o in spaced))

    def _outline(self, relation: Relation, window: Window) -> Outline:
        sample, rates = _pilot(relation), np.pi / (window.upper - window.lower)

        def size(part: dict[Jet, Host]) -> Any:
            return sum(np.abs(f) * rates[list(jet.axes)].prod() for jet, f in part.items())

        stiffness = _factors(self.at(relation, 0.0), sample)
        mass = _factors(self.mass(relation), sample)
        kinetic = {jet: factor for jet, factor in stiffness.items() if jet not in mass}
        slowest = float(np.nanmedian(size(kinetic) / size(mass)))
        potential = np.concatenate([stiffness[jet] / factor for jet, factor in mass.items()])
        weights = np.tile(sample.weights, len(mass)) * np.isfinite(potential) + UNDERFLOW
        order = np.argsort(potential := np.nan_to_num(potential))
        potential, shares = potential[order], np.cumsum(weights[order]) / weights.sum()
        # The lowest mode fills the share of the domain that makes its two energies least.
        derivatives = [max((len(jet.axes) for jet in part), default=0) for part in (kinetic, mass)]
        spacings = slowest * shares ** (-max(derivatives[0] - derivatives[1], 0) / len(rates))
        well = int(np.nan_to_num(potential + spacings, nan=np.inf).argmin())
        bottom = potential[np.searchsorted(shares, _QUANTILE * shares[well])]
        return Outline(float(bottom), float(spacings[well]), slowest)

    def thin_layers(self, relations: Sequence[Relation], window: Window) -> dict[int, Outline]:
        """By position, each ``dn(u) == a * u`` that binds thin modes, and where those start."""
        rates, layers = np.pi / (window.upper - window.lower), {}
        for number, relation in enumerate(relations):
            rate = 0.0 if self.mass(relation).jets else _binding_rate(relation)
            if rate > _THIN * rates.max():
                whole = self.outline(relations, window)
                depth = float(whole.slowest * rate**2 / (rates**2).sum())
                layers[number] = Outline(whole.bottom - depth, depth, whole.slowest)
        return layers


def _binding_rate(relation: Relation) -> float:
    """The greatest ``a`` of a condition that reads ``dn(u) == a * u + ...``; else zero."""
    orders = {len(jet.payload.axes) for jet in relation.jets}
    if orders != {0, 1} or relation.region.patches[0].kind != "boundary":
        return 0.0
    factors, rate = _factors(relation, sample := _pilot(relation)), 0.0
    if sample.normals is None:
        return rate
    for symbol in {jet.symbol for jet in factors if jet.axes}:
        gradient = (factors.get(Jet(symbol, (axis,)), 0.0) for axis in symbol.axes)
        slope = sum(map(np.multiply, gradient, sample.normals.T))
        rates = -factors.get(Jet(symbol, ()), 0.0) / slope
        rate = max(rate, float(np.nan_to_num(rates, posinf=0.0, neginf=0.0).max()))
    return rate


def _pilot(relation: Relation) -> Sample:
    axes = relation.region.extent.axes
    counts = dict.fromkeys(axes, min(round(_PILOT_POINTS ** (1 / len(axes))), _MOST_ALONG))
    return relation.region.nodes(Collocation(counts, 0.1))


def _at_zero(relation: Relation, sample: Sample) -> tuple[Host, Host]:
    return relation.at(sample).linearise(np.zeros((len(relation.jets), 1)))


def _factors(relation: Relation, sample: Sample) -> dict[Jet, Host]:
    jets = (jet.payload for jet in relation.jets)
    return dict(zip(jets, _at_zero(relation, sample)[1], strict=True))


def _require_homogeneous(relation: Relation) -> None:
    if _at_zero(relation, _pilot(relation))[0].any():
        raise ProblemError(f"{relation} must hold for zero fields; eigs normalises them itself")
