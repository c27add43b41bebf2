"""Recognising problems with many solutions or none, and saying where the fault is."""

from __future__ import annotations

import itertools

import numpy as np

from rfsolve.adaptive.newton import Fit
from rfsolve.adaptive.setup import Setup
from rfsolve.arrays import Host
from rfsolve.errors import ProblemError
from rfsolve.geometry.placement import Collocation, Sample
from rfsolve.problem.rows import Relation, describe_point
from rfsolve.symbolic.nodes import TIME

# A sensitivity above this, of which the damping holds a fair share, is a null space.
_FREE, _DAMPED_SHARE = 1e9, 0.03


def require_determined(fit: Fit) -> None:
    """Raise if the linearised equations leave some function free."""
    system, setup = fit.system, fit.system.setup
    scales = np.array([system.slab.scales[members].max() for members in setup.fields])
    field = int((fit.sensitivities / scales).argmax())
    if fit.sensitivities[field] < _FREE * scales[field]:
        return
    if system.damping_influence[field] ** 0.5 < _DAMPED_SHARE * fit.sensitivities[field]:
        return
    name = setup.problem.unknowns[field].name
    values = system.values(system.softest_mode(field))[setup.fields[field]]
    if np.ptp(values, axis=1).max() < 1e-3 * np.abs(values).max():
        cause = (
            f"any constant can be added to {name}; pin its value with rf.on(domain.at(point), ...)"
        )
    else:
        place = describe_point(setup.extent, system.points[np.abs(values).max(axis=0).argmax()])
        cause = missing_condition(setup) or (
            f"{name} is free to change, most near {place}; a boundary condition is missing "
            "there, or the problem is at a resonance"
        )
    raise ProblemError(
        f"the solution is not unique, as the conditions leave it undetermined: {cause}"
    )


def missing_condition(setup: Setup) -> str:
    """What is wrong with the count of initial conditions, if anything."""
    needed = sum(setup.orders.get((symbol, TIME), 0) for symbol in setup.symbols)
    given = sum(any(p.instants() for p in r.region.patches) for r in setup.relations)
    if given >= needed or TIME in setup.problem.periods:
        return ""
    second = given and any(setup.orders.get((symbol, TIME), 0) > 1 for symbol in setup.symbols)
    advice = "give the initial velocity too" if second else "give each field's initial value"
    return f"the equations need {needed} initial conditions and have {given}; {advice}"


def require_compatible(setup: Setup) -> None:
    """Raise if two linear conditions prescribe different values for one quantity at one place."""
    conditions = [r for r in setup.relations if r.is_linear and not r.is_interior]
    pilot = Collocation(dict.fromkeys(setup.extent.axes, 5), 0.1)
    for a, b in itertools.combinations(conditions, 2):
        if set(a.jets) != set(b.jets):
            continue
        sample = a.region.overlap(b.region).nodes(pilot)
        (ra, fa), (rb, fb) = (_unit_rows(r, a, sample) for r in (a, b))
        cosines = (fa * fb).sum(axis=0)
        gaps = np.where(np.abs(cosines) > 1 - 1e-14, np.abs(ra - cosines * rb), 0.0)
        if gaps.max(initial=0) > 1e-6 * np.abs([ra, rb]).max(initial=0) + 1e-14:
            place = describe_point(setup.extent, sample.points[gaps.argmax()])
            raise ProblemError(f"the conditions {a} and {b} contradict each other at {place}")


def _unit_rows(relation: Relation, like: Relation, sample: Sample) -> tuple[Host, Host]:
    residuals, factors = relation.at(sample).linearise(np.zeros((len(relation.jets), 1)))
    norms = np.maximum(np.linalg.norm(factors, axis=0), 1e-300)
    return residuals / norms, factors[[relation.jets.index(jet) for jet in like.jets]] / norms


def require_consistent(fit: Fit, tol: float) -> None:
    pass
