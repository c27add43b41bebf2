"""An eigenvalue problem, as equations ``A u = λ B u`` with their two parts told apart."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.errors import ProblemError, named
from rfsolve.geometry.partition import Window
from rfsolve.geometry.placement import Collocation, Sample, concatenate
from rfsolve.geometry.regions import Region
from rfsolve.geometry.sweep import MOST_SWEPT_DIMENSIONS
from rfsolve.problem.bands import Bands
from rfsolve.problem.binding import Binding, Terms
from rfsolve.problem.laws import Laws
from rfsolve.problem.narrow.search import narrow_data
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.problem.symbol import FrozenSymbol
from rfsolve.problem.unknowns import Parameter
from rfsolve.symbolic import nodes
from rfsolve.symbolic.derivatives import partial
from rfsolve.symbolic.nodes import TIME, ZERO, Symbol

NO_LOWEST = (
    "the eigenvalues have no lowest, as they fall without bound: check the signs, as in "
    "-laplacian(u) == lam * u, or ask for those near= a value"
)
EVER_LOWER = (
    "each search below the eigenvalues found lower ones: check the signs of the conditions, or ask "
    "for those near= a value"
)
UNREACHED = (
    "a lower eigenvalue could be complex, further from the real line than a search can reach: ask "
    "for those near= a value"
)
FAR = 1e6
"""Where the coefficients give no bound, values are sought so many spacings below the potential."""
# So much of the lowest well may lie below the potential's rough bottom, which may have a pole.
_QUANTILE = 0.02
# The coefficients are scanned at about so many points, and no more along one axis than the second.
_PILOT_POINTS, _MOST_ALONG = 2500, 600
# A mode that decays so many times faster than the domain's slowest wave may hide from a mesh.
_THIN = 5.0
# A mass on the boundary is tried at these depths, in units of the slowest wave's value.
_DEPTHS = 2.0 ** np.arange(80)
# Points in each box around a narrow feature of the coefficients.
_NARROW_POINTS = 8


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
        self.stated, self.eigenvalue = problem, eigenvalue
        # As data, the eigenvalue can still be found in whatever is derived from the equations.
        self._slot = nodes.jet(Symbol(eigenvalue.name, (), values=lambda *_: np.array(self.shift)))
        fixed = dict(zip(map(nodes.jet, eigenvalue.symbols), (self._slot, ZERO), strict=False))
        self.problem = copy.copy(problem)
        self.problem.unknowns = [u for u in problem.unknowns if u.symbols != eigenvalue.symbols]
        self.problem.relations = [
            Relation(r.region, nodes.substitute([r.written], fixed)[0], r.label)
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

    def stiffness(self, relation: Relation) -> Relation:
        """``A``."""
        return self.at(relation, 0.0)

    def mass(self, relation: Relation) -> Relation:
        """``B``."""
        unknown = nodes.jet(Symbol("", ()))
        (slope,) = partial(nodes.substitute([relation.residual], {self._slot: unknown}), unknown)
        return Relation(relation.region, -slope, relation.label)

    @cached_property
    def equations(self) -> list[Relation]:
        """Those of the fields, in the interior."""
        return [r for r in self.problem.relations if r.is_interior and r.residual.axes]

    @cached_property
    def bands(self) -> Bands | None:
        """None unless each field has an equation in the whole domain."""
        extent, laws = self.problem.domain.extent, Laws.of(self.problem)
        if not laws or len(extent.axes) > MOST_SWEPT_DIMENSIONS:
            return None
        sample = _with_narrows(pilot(self.problem.domain.interior), laws)
        stiffness, mass = (
            replace(laws, relations=[*map(part, laws.relations)]).frozen(sample.points, {}).entries
            for part in (self.stiffness, self.mass)
        )
        rates = {(i, j, (TIME, *axes)): own for (i, j, axes), own in mass.items()}
        symbol = FrozenSymbol({**stiffness, **rates}, len(laws.fields), len(sample.points))
        return Bands(symbol, sample, extent.box) if rates else None

    @property
    def dispersion(self) -> Bands | None:
        """The bands, unless a lone equation of second order makes them rise from the potential."""
        return self.bands if len(self.equations) > 1 or self.order > 2 else None

    @cached_property
    def order(self) -> int:
        """That of the highest derivative."""
        return max((len(j.payload.axes) for r in self.equations for j in r.jets), default=0)

    @property
    def has_lowest(self) -> bool:
        """False if short waves, inside or along the boundary, show that there is none."""
        has_surface = self.order == 2 and len(self.problem.domain.extent.axes) > 1
        sinks = has_surface and any(binding.sinks for _, binding in self._bindings)
        return not (sinks or (self.bands and self.bands.is_unbounded))

    @property
    def has_kernel(self) -> bool:
        """Whether a number, such as an integral, drives the fields in a shape that may be fine."""
        factors = (
            own for r in self.problem.relations for own in zip(r.jets, r.factors, strict=True)
        )
        return any(factor.axes and not jet.payload.symbol.axes for jet, factor in factors)

    @property
    def is_plainly_positive(self) -> bool:
        """Whether every wave's value is, and no boundary or number could lower a mode's."""
        has_numbers = not all(symbol.axes for symbol in self.problem.symbols)
        return bool(self.bands and self.bands.least > 0 and not self._bindings and not has_numbers)

    @cached_property
    def _bindings(self) -> list[tuple[list[Relation], Binding]]:
        """The conditions of each part of the boundary, unless each has only one order."""
        groups: dict[object, list[Relation]] = {}
        for relation in self.problem.relations:
            if relation.region.patches[0].kind == "boundary":
                groups.setdefault(relation.region.patches, []).append(relation)
        found = []
        for own in groups.values():
            if any(len({len(jet.payload.axes) for jet in r.jets}) > 1 for r in own):
                sample = pilot(own[0].region)
                assert sample.normals is not None
                stiffness, mass = zip(*(self._terms(r, sample) for r in own), strict=True)
                found.append((own, Binding(stiffness, mass, sample.normals)))
        return found

    def outline(self, relations: Sequence[Relation], window: Window) -> Outline:
        """Where the spectrum starts, by the equations' coefficients alone."""
        outlines = [self._outline(r, window) for r in relations if self.mass(r).jets]
        bottom = min(outline.bottom for outline in outlines)
        # An equation with no derivative has no spacing of its own.
        spaced = [outline for outline in outlines if 0 < outline.slowest < np.inf]
        spacing = min((outline.spacing for outline in spaced), default=abs(bottom) or 1.0)
        slowest = min((outline.slowest for outline in spaced), default=spacing)
        if (bands := self.dispersion) and bands.dips:
            dip = bands.dips[0]
            if dip.bottom < max(bottom, bands.longest):
                bottom, spacing = dip.bottom, dip.spacing
        return Outline(bottom, spacing, slowest)

    def _terms(self, relation: Relation, sample: Sample) -> tuple[Terms, Terms]:
        return (
            coefficients(self.stiffness(relation), sample),
            coefficients(self.mass(relation), sample),
        )

    def _outline(self, relation: Relation, window: Window) -> Outline:
        sample, rates = pilot(relation.region), np.pi / (window.upper - window.lower)
        stiffness, mass = self._terms(relation, sample)
        kinetic, slowest = _kinetic(stiffness, mass), _rise(stiffness, mass, rates)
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

    def thin_layers(self, relations: Sequence[Relation], window: Window) -> dict[int, float]:
        """By position, each condition that may bind thin modes, and about how low those lie."""
        rates, layers = np.pi / (window.upper - window.lower), dict[int, float]()
        if not self._bindings or not (inner := [r for r in self.equations if self.mass(r).jets]):
            return layers
        whole = self.outline(inner, window)
        terms = [self._terms(relation, pilot(relation.region)) for relation in inner]

        def depth_at(rate: float) -> float:
            rises = (_rise(*own, rate * rates / np.linalg.norm(rates)) for own in terms)
            return min((own for own in rises if own > 0), default=0.0)

        for conditions, binding in self._bindings:
            if binding.has_mass:
                # The rate depends on the value, so a mode lies where the two agree.
                trials = whole.slowest * _DEPTHS
                is_deeper = [*map(depth_at, binding.rates(whole.bottom - trials))] > trials
                depth = trials[1:][np.diff(is_deeper)].max(initial=0.0)
            else:
                depth = depth_at(binding.rates(np.zeros(1)).item())
            if depth > depth_at(_THIN * rates.max()):
                numbers = [i for i, r in enumerate(relations) if r.label in map(str, conditions)]
                layers |= dict.fromkeys(numbers, whole.bottom - float(depth))
        return layers


def _kinetic(stiffness: Terms, mass: Terms) -> Terms:
    return {jet: factor for jet, factor in stiffness.items() if jet not in mass}


def _rise(stiffness: Terms, mass: Terms, wave: Host) -> float:
    """About what a wave adds to the potential."""
    sizes = (size_of(own, wave) for own in (_kinetic(stiffness, mass), mass))
    return float(np.nanmedian(np.divide(*sizes)))


def size_of(terms: Terms, wave: Host) -> Any:
    """The sum of some terms' moduli, for a wave vector."""
    return sum(np.abs(factor) * wave[list(jet.axes)].prod() for jet, factor in terms.items())


def _with_narrows(sample: Sample, laws: Laws) -> Sample:
    """With points in the narrow features of the coefficients."""
    graphs = ((relation.region, relation.residual) for relation in laws.relations)
    lower, upper = (
        own.repeat(_NARROW_POINTS, 0) for own in narrow_data(graphs, laws.extent.box)[:2]
    )
    if not len(lower):
        return sample
    points = np.random.default_rng(0).uniform(lower, upper)
    more = Sample(points, (upper - lower).prod(axis=1) / _NARROW_POINTS)
    return concatenate([sample, more.take(laws.extent.contains(points))], points.shape[1])


def pilot(region: Region) -> Sample:
    """The points at which coefficients are scanned."""
    axes = region.extent.axes
    counts = dict.fromkeys(axes, min(round(_PILOT_POINTS ** (1 / len(axes))), _MOST_ALONG))
    return region.nodes(Collocation(counts, 0.1))


def _at_zero(relation: Relation, sample: Sample) -> tuple[Host, Host]:
    return relation.at(sample).linearise(np.zeros((len(relation.jets), 1)))


def coefficients(relation: Relation, sample: Sample) -> Terms:
    """Those of a linear relation's jets."""
    jets = (jet.payload for jet in relation.jets)
    return dict(zip(jets, _at_zero(relation, sample)[1], strict=True))


def _require_homogeneous(relation: Relation) -> None:
    if _at_zero(relation, pilot(relation.region))[0].any():
        raise ProblemError(f"{relation} must hold for zero fields; eigs normalises them itself")
