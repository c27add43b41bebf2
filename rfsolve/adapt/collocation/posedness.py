"""Recognising problems with many solutions or none, and saying where the fault is."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from rfsolve.adapt.collocation.estimate import Fit
from rfsolve.adapt.collocation.waves import foldings, may_resonate
from rfsolve.adapt.softness import is_floating, require_no_tail
from rfsolve.arrays import Host
from rfsolve.budget import Stuck
from rfsolve.errors import FreeMultiplier, ProblemError, not_unique
from rfsolve.problem.rows import Relation, describe_point
from rfsolve.problem.unknowns import Parameter
from rfsolve.symbolic import nodes

# A sensitivity above this, beyond what small cells explain, is a null space.
_FREE = 1e9
# So is this one, if it has been leaping with the degree.
_SUSPECT = 1e7
# The round-off of other features kept that of a free wave as low as this: once it has
# stopped rising with the degree, and before.
_RESONANT = 1e7, 5e5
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
    if not (form.objective or is_floating(form.problem, form.problem.unknowns[field].symbols)):
        require_no_tail(foldings(fit))
    values = system.values(fit.factors.softest_mode(field))[form.fields[field]]
    if np.ptp(values, axis=1).max() < 1e-3 * np.abs(values).max():
        if form.problem.unknowns[field].is_auxiliary:
            raise FreeMultiplier(form.problem.unknowns[field])
        cause = (
            f"any constant can be added to {name}; pin its value with rf.on(domain.at(point), ...)"
        )
    else:
        place = describe_point(form.extent, system.points[np.abs(values).max(axis=0).argmax()])
        cause = (
            f"{name} is free to change, most near {place}; a boundary condition is missing "
            "there, or the problem is at a resonance"
        )
    if form.objective:
        cause = f"the observations do not fix {name}; add a condition, or a regulariser on it"
    raise not_unique(cause)


def require_off_resonance(fit: Fit, is_softening: bool) -> None:
    """Only sines can be made so exact that a free wave shows as one."""
    if fit.space.family.activation == "sin" or fit.form.objective:
        return
    widths = np.array([e.cell.window.upper - e.cell.window.lower for e in fit.system.elements])
    grading = (widths.max(axis=0) / widths.min(axis=0)).max() ** max(fit.form.orders.values())
    if _looseness(fit, False)[0].max() > _RESONANT[is_softening] * grading and may_resonate(fit):
        raise Stuck(
            f"{fit.space.family.activation} features cannot tell the softest wave from a free "
            "one, so the problem is at or near a resonance: leave out the activation"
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
