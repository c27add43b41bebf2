"""An eigenvalue problem, as equations ``A u = λ B u`` with their two parts told apart."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from rfsolve.arrays import Host
from rfsolve.errors import ProblemError
from rfsolve.geometry.partition import Window
from rfsolve.geometry.placement import Collocation, Sample
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.problem.unknowns import Parameter
from rfsolve.symbolic import nodes
from rfsolve.symbolic.derivatives import partial
from rfsolve.symbolic.nodes import ZERO, Jet, Symbol

# So much of the domain may lie below the potential's rough bottom, which may have a pole.
_QUANTILE = 0.02
# A mode that decays so many times faster than the domain's slowest wave may hide from a mesh.
_THIN = 5.0


class Pencil:
    """A linear, homogeneous problem in which the eigenvalue has become a number, the ``shift``."""

    shift = 1.0

    def __init__(self, problem: Problem, eigenvalue: Parameter) -> None:
        if not isinstance(eigenvalue, Parameter) or not any(
            u is eigenvalue for u in problem.unknowns
        ):
            raise ProblemError(
                f"the eigenvalue must be a Parameter of the problem, not {eigenvalue!r}"
            )
        if problem.energies or problem.measurements or problem.domain.extent.has_time:
            raise ProblemError("eigs takes equations in space: no time, energy or observation")
        # As data, the eigenvalue can still be found in whatever is derived from the equations.
        self._slot = nodes.jet(Symbol(eigenvalue.name, (), values=lambda *_: self.shift))
        fixed = dict(zip(map(nodes.jet, eigenvalue.symbols), (self._slot, ZERO), strict=False))
        self.problem = copy.copy(problem)
        self.problem.unknowns = [u for u in problem.unknowns if u is not eigenvalue]
        self.problem.relations = [
            Relation(r.region, nodes.substitute([r.residual], fixed)[0], r.label)
            for r in problem.relations
        ]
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
        marks = (
            n for r in problem.relations for n in nodes.walk([r.residual]) if n.op is nodes.across
        )
        if own in nodes.unknown_jets(mark.args[1] for mark in marks):
            raise ProblemError(f"{eigenvalue} may not be a part of the flux across an interface")

    def at(self, relation: Relation, shift: float) -> Relation:
        """``A - shift B``."""
        # A true zero would fold B's jets away.
        (residual,) = nodes.substitute(
            [relation.residual], {self._slot: nodes.constant(shift or 1e-300)}
        )
        return Relation(relation.region, residual, relation.label)

    def mass(self, relation: Relation) -> Relation:
        """``B``."""
        unknown = nodes.jet(Symbol("", ()))
        (slope,) = partial(nodes.substitute([relation.residual], {self._slot: unknown}), unknown)
        return Relation(relation.region, -slope, relation.label)

    def rough_bottom(self, relations: Sequence[Relation], window: Window) -> tuple[float, float]:
        """About the least of the potential, and about the spacing of the lowest values."""
        bottoms, spacings, rates = [], [], np.pi / (window.upper - window.lower)

        def size(part: dict[Jet, Host]) -> Any:
            return sum(np.abs(f) * rates[list(jet.axes)].prod() for jet, f in part.items())

        for relation in (r for r in relations if self.mass(r).jets):
            stiffness, mass = _factors(self.at(relation, 0.0)), _factors(self.mass(relation))
            kinetic = {jet: factor for jet, factor in stiffness.items() if jet not in mass}
            spacings.append(np.nanmedian(size(kinetic) / size(mass)))
            ratios = np.concatenate([stiffness[jet] / factor for jet, factor in mass.items()])
            weights = np.tile(_pilot(relation).weights, len(mass)) * np.isfinite(ratios)
            bottom = np.quantile(
                np.nan_to_num(ratios), _QUANTILE, method="inverted_cdf", weights=weights + 1e-300
            )
            bottoms.append(float(bottom))
        spacing = min((s for s in spacings if 0 < s < np.inf), default=abs(min(bottoms)) or 1.0)
        self._curvature = spacing / (rates**2).sum()
        self._bottom, self._slowest = float(max(bottoms)), float(rates.max())
        return float(min(bottoms)), float(spacing)

    def require_surface_modes(self, relations: Sequence[Relation], lowest: float) -> None:
        """Raise if ``dn(u) == a * u`` must bind a mode that was too thin to be found."""
        for relation in (r for r in relations if r.region.patches[0].kind == "boundary"):
            if self.mass(relation).jets or len({jet.payload.symbol for jet in relation.jets}) > 1:
                continue
            factors, normals = _factors(relation), _pilot(relation).normals
            if normals is None or {len(jet.axes) for jet in factors} != {0, 1}:
                continue
            slope = sum(f * normals[:, jet.axes[0]] for jet, f in factors.items() if jet.axes)
            value = sum(f for jet, f in factors.items() if not jet.axes)
            rate = np.nan_to_num(-value / slope, posinf=0.0, neginf=0.0).max()
            depth = self._curvature * rate**2
            if rate > _THIN * self._slowest and lowest > self._bottom - depth / 10:
                raise ProblemError(
                    f"{relation} binds modes to the boundary that are too thin to find unaided: "
                    f"check its sign, or ask for those near={self._bottom - depth:.3g}"
                )


def _pilot(relation: Relation) -> Sample:
    return relation.region.nodes(Collocation(dict.fromkeys(relation.region.extent.axes, 16), 0.1))


def _factors(relation: Relation) -> dict[Jet, Host]:
    factors = relation.at(_pilot(relation)).linearise(np.zeros((len(relation.jets), 1)))[1]
    return {jet.payload: factor for jet, factor in zip(relation.jets, factors, strict=True)}


def _require_homogeneous(relation: Relation) -> None:
    if relation.at(_pilot(relation)).linearise(np.zeros((len(relation.jets), 1)))[0].any():
        raise ProblemError(f"{relation} must hold for zero fields; eigs normalises them itself")
