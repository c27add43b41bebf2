"""Recognising problems with many solutions or none, and saying where the fault is."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from rfsolve.adapt.collocation.estimate import Fit
from rfsolve.arrays import Host
from rfsolve.discrete.collocation.form import StrongForm
from rfsolve.errors import FreeMultiplier, ProblemError
from rfsolve.geometry.placement import Collocation, Sample
from rfsolve.geometry.regions import Region
from rfsolve.problem.rows import Relation, describe_point
from rfsolve.problem.unknowns import Parameter
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import TIME, UNKNOWN, ZERO
from rfsolve.symbolic.program import by_axis, stack

# A sensitivity above this, beyond what small cells explain, is a null space.
_FREE = 1e9
# So is this one, if it has been leaping with the degree.
_SUSPECT = 1e7
# A Parameter that data of seven digits would leave wholly uncertain is not determined by them.
_UNSEEN = 1e7
# States that solve nothing measured residuals of at least six times this share of their terms.
_BACKWARD_ERROR = 3e-3


def _looseness(fit: Fit, is_suspect: bool) -> tuple[Host, bool]:
    """Each field's sensitivity in its own scale, and whether the greatest is a null space."""
    form, cells = fit.form, [element.cell.window for element in fit.system.elements]
    scales = np.array([fit.space.scales[members].max() for members in form.fields])
    looseness = form.data_weight * fit.factors.sensitivities / scales
    narrowest = np.min([window.upper - window.lower for window in cells], axis=0)
    allowance = ((form.window.upper - form.window.lower) / narrowest).max() ** max(
        form.orders.values()
    )
    return looseness, bool(looseness.max() >= (_SUSPECT if is_suspect else _FREE) * allowance)


def require_determined(fit: Fit, is_final: bool = False, is_suspect: bool = False) -> None:
    """Raise if the linearised equations leave some function free."""
    system, form, (looseness, is_free) = fit.system, fit.form, _looseness(fit, is_suspect)
    field = int(looseness.argmax())
    if is_free or is_final:
        _require_fixed_parameters(fit, looseness, 1e-3 * looseness[field] if is_free else _UNSEEN)
    if not is_free:
        return
    name = form.problem.unknowns[field].name
    values = system.values(fit.factors.softest_mode(field))[form.fields[field]]
    if np.ptp(values, axis=1).max() < 1e-3 * np.abs(values).max():
        if form.problem.unknowns[field].is_auxiliary:
            raise FreeMultiplier(form.problem.unknowns[field])
        cause = (
            f"any constant can be added to {name}; pin its value with rf.on(domain.at(point), ...)"
        )
    else:
        place = describe_point(form.extent, system.points[np.abs(values).max(axis=0).argmax()])
        cause = missing_condition(form) or (
            f"{name} is free to change, most near {place}; a boundary condition is missing "
            "there, or the problem is at a resonance"
        )
    if form.objective:
        cause = f"the observations do not fix {name}; add a condition, or a regulariser on it"
    raise ProblemError(
        f"the solution is not unique, as the conditions leave it undetermined: {cause}"
    )


def _require_fixed_parameters(fit: Fit, looseness: Host, most: float) -> None:
    form = fit.form
    pairs = zip(form.problem.unknowns, looseness.tolist(), strict=True)
    free = [u.name for u, own in pairs if isinstance(u, Parameter) and own > most]
    if free:
        source = "observations" if fit.form.objective else "conditions"
        cause = (
            "nothing that they say depends on it"
            if len(free) == 1
            else "only a combination matters"
        )
        raise ProblemError(
            f"the solution is not unique, as the {source} cannot determine {' and '.join(free)} "
            f"({cause}): give it a value, or add {source}"
        )


def missing_condition(form: StrongForm) -> str:
    """What is wrong with the count of initial conditions, if anything."""
    needed = sum(form.orders.get((symbol, TIME), 0) for symbol in form.symbols)
    given = sum(any(p.instants() for p in r.region.patches) for r in form.stated)
    if given >= needed or TIME in form.problem.periods or form.problem.measurements:
        return ""
    second = given and any(form.orders.get((symbol, TIME), 0) > 1 for symbol in form.symbols)
    advice = "give the initial velocity too" if second else "give each field's initial value"
    return f"the equations need {needed} initial conditions and have {given}; {advice}"


def require_consistent(fit: Fit, tol: float) -> None:
    """Raise if a condition is still missed when the fields have converged.

    Small cells let least squares give up a condition on derivatives, or at a point, at almost no
    cost. So each is judged by its mean violation in the units of the whole domain. Data that
    disagree only at a corner leave a mean of about the root of the tolerance at most.
    """
    for relation, share, point in _backward_errors(fit, lambda relation: not relation.is_interior):
        if share > min(0.2, 10 * tol**0.5):
            raise ProblemError(
                f"the conditions contradict each other or the equations: {relation} cannot be "
                f"met, most of all near {describe_point(fit.form.extent, point)}"
            )


def may_be_spurious(fit: Fit) -> bool:
    """Whether a fit misses an equation whose leading coefficients depend on derivatives.

    A spike in those makes its rows so great that, at unit norm, they show no residual.
    """
    return any(share > _BACKWARD_ERROR for _, share, _ in _backward_errors(fit, _stiffens))


def _stiffens(relation: Relation) -> bool:
    if relation.is_linear or not relation.is_interior:
        return False
    orders = [len(jet.payload.axes) for jet in relation.jets]
    leading = [f for f, own in zip(relation.factors, orders, strict=True) if own == max(orders)]
    return any(jet.payload.axes for jet in nodes.unknown_jets(leading))


def _backward_errors(
    fit: Fit, is_wanted: Callable[[Relation], bool]
) -> Iterator[tuple[Relation, float, Host]]:
    """Some relations, each one's mean residual as a share of its terms, and its worst point."""
    system, form = fit.system, fit.form
    wanted = [(n, relation) for n, relation in enumerate(form.relations) if is_wanted(relation)]
    if not wanted:
        return
    state = system.linearise(fit.step.jets)
    sizes = {
        form.symbols[i]: size for own, size in zip(form.fields, fit.sizes, strict=True) for i in own
    }
    lengths = dict(zip(form.extent.axes, form.window.upper - form.window.lower, strict=True))
    typical = np.array(
        [[sizes[j.symbol] / np.prod([lengths[a] for a in j.axes])] for j in system.plan.jets]
    )
    means = system.plan.offsets(dict(zip(form.symbols, system.means(state.jets), strict=True)))
    terms = (
        np.abs(state.coefficients) * (typical + np.abs(state.jets - means)[:, system.row_points])
    ).sum(axis=0)
    measures = np.concatenate([e.measures[e.row_points] for e in system.elements])
    for number, relation in wanted:
        rows = np.flatnonzero(system.row_relations == number)
        if (violations := np.abs(state.residuals[rows]) * measures[rows]).any():
            point = system.points[system.row_points[rows[violations.argmax()]]]
            yield relation, float(violations.sum() / (terms[rows] @ measures[rows])), point


def require_covered(form: StrongForm) -> None:
    """Raise if part of the boundary has no condition, where a diffusive equation needs one.

    The function that this leaves free may be too rough for the features to show it.
    """
    problem, extent = form.problem, form.extent
    equations = [r for r in problem.relations if r.is_interior and not problem.measurements]
    if len(equations) != 1 or len(form.symbols) != 1 or not extent.solid or len(extent.axes) < 2:
        return
    patches = problem.open_boundary()
    for relation in problem.relations:
        lasting = [
            p for p in relation.region.patches if p.kind == "boundary" or p.points is not None
        ]
        if extent.solid.dimension == 1 and any(p.points is not None for p in lasting):
            return
        patches = [
            p
            for p in Region(extent, patches, "").less(Region(extent, lasting, ""))
            if p.mask is not ZERO
        ]
    sample = Region(extent, patches, "").nodes(Collocation(dict.fromkeys(extent.axes, 4), 0.1))
    if len(sample.weights) and (needs := _is_diffusive(equations[0], sample)).any():
        raise ProblemError(
            "the solution is not unique, as the conditions leave it undetermined: the boundary has "
            f"no condition near {describe_point(extent, sample.points[needs.argmax()])}; there is "
            "no default, so state rf.dn(u) == 0 for an insulated side"
        )


def _is_diffusive(equation: Relation, sample: Sample) -> Host:
    """At which points the second derivatives in space are the highest, and definite.

    Where a coefficient vanishes or is infinite, as on an axis, the equation is its own condition.
    """
    axes, timed = [jet.payload.axes for jet in equation.jets], equation.region.extent.has_time
    data = equation.program.data(by_axis(sample.points, timed))
    factors = stack(equation.program(data, np.ones((len(axes), 1)))[1:], len(sample.weights))
    size = sample.points.shape[1] - timed
    symbol = np.zeros((len(sample.weights), size, size))
    for along, factor in zip(axes, np.nan_to_num(factors), strict=True):
        if len(along) == 2 and TIME not in along:
            symbol[:, along[1], along[0]] = factor / len(set(along))
    eigenvalues = np.linalg.eigvalsh(symbol)
    definite = eigenvalues[:, 0] * eigenvalues[:, -1] > 1e-12 * np.abs(eigenvalues).max() ** 2
    is_plain = equation.is_linear or not any(
        f.traits & UNKNOWN
        for f, along in zip(equation.factors, axes, strict=True)
        if len(along) == 2
    )
    return np.asarray(
        definite & np.isfinite(factors).all(axis=0) & (is_plain and max(map(len, axes)) == 2)
    )
