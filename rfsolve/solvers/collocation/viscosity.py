"""Refusing functions that meet an equation everywhere but at a kink.

An equation that is nonlinear in its highest derivative has many such solutions, and collocation
accepts any. The one that is meant, the viscosity solution, also meets an inequality at each kink.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rfsolve.adapt.collocation.start import Formulas
from rfsolve.arrays import Host
from rfsolve.errors import ProblemError
from rfsolve.geometry.placement import Sample
from rfsolve.geometry.sweep import MOST_SWEPT_DIMENSIONS
from rfsolve.problem.evolution import evolution_of
from rfsolve.problem.fluxes import eliminated
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation, describe_point
from rfsolve.results.expansion import Functions
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import TIME, Jet

# Kinks are sought on so many lines along an axis, in so many pieces, each halved so often.
_LINES, _PIECES, _HALVINGS = 16, 96, 20
# One quantity is nothing beside another that is so many times greater.
_DOMINANT = 10.0
# A slope loses a digit, so a jump in it is real from so many tolerances, or from this share.
_SLOPE_ERROR, _PLAIN_JUMP = 10.0, 0.25
# Initial values are formulas, and have no error but round-off.
_EXACT = 1e-9
# The unknowns' units are arbitrary, so their trial values span so many decades each side of one.
_DECADES = 9
# The states between a kink's two sides at which the inequality is tested.
_BETWEEN = np.arange(1, 8) / 8


class _Side(NamedTuple):
    """Points, and there a relation's jets, a slope that may jump, and that slope's derivative."""

    points: Host
    jets: Host
    slope: Host
    bend: Host

    def where(self, test: Host, other: _Side) -> _Side:
        points = np.where(test[:, None], self.points, other.points)
        return _Side(
            points, *(np.where(test, *own) for own in zip(self[1:], other[1:], strict=True))
        )


class _Leader(NamedTuple):
    """An equation, and the position among its jets of a highest derivative along one axis."""

    relation: Relation
    row: int

    @property
    def jet(self) -> Jet:
        jet: Jet = self.relation.jets[self.row].payload
        return jet

    def linearise(self, points: Host, jets: Host) -> tuple[Host, Host]:
        return self.relation.at(Sample(points, np.ones(len(points)))).linearise(jets)


def require_followed_start(problem: Problem) -> None:
    """Raise if initial values touch an obstacle at a kink, which would then never spread."""
    leaders = [leader for leader in _leaders(problem) if len(leader.jet.axes) > 1]
    if not leaders or not (evolution := evolution_of(problem)):
        return
    stated = dict(zip(evolution.spatial.symbols, problem.symbols, strict=True))
    graphs = {
        stated[twin]: graph for (twin, order), graph in evolution.initial.items() if not order
    }
    first = Formulas(graphs, problem.domain.extent.box, has_time=True)
    for leader in leaders:
        place = None
        # Opaque data have no derivatives.
        with contextlib.suppress(ProblemError):
            place = _delta(leader, first, _EXACT, evolution.span[0])
        if place is not None:
            raise _hidden_delta(leader, place)


def require_viscosity_solution(problem: Problem, functions: Functions, tol: float) -> None:
    """Raise if some functions have a kink that an equation does not admit."""
    for leader in _leaders(problem):
        if len(leader.jet.axes) > 1:
            if (place := _delta(leader, functions, tol)) is not None:
                raise _hidden_delta(leader, place)
        elif (place := _fan(leader, functions, tol)) is not None:
            raise ProblemError(
                f"{leader.relation} has many solutions with kinks, and the one found is not the "
                f"viscosity solution: its kink near {_described(leader, place)} should open into "
                "a fan. Round that corner of the data, or add a small diffusion"
            )


def possible_kinks(problem: Problem) -> str | None:
    """Words for an equation whose solution may have kinks that no formula places, if any."""
    rng = np.random.default_rng(0)
    for relation in _nonlinear_equations(problem):
        # A smooth coefficient, such as exp(u), vanishes only by underflow.
        if not any(factor.traits & nodes.PIECEWISE for factor in relation.factors):
            continue
        shape, sample = (len(relation.jets), _PIECES), relation.region.draw(_PIECES, rng)
        states = rng.normal(size=shape) * 10 ** rng.uniform(-_DECADES, _DECADES, shape)
        orders = np.array([sum(a != TIME for a in jet.payload.axes) for jet in relation.jets])
        is_off = relation.at(sample).linearise(states)[1][orders == orders.max()] == 0
        # With no derivative, it is complementarity if there is no field that it always gives.
        if is_off.all(axis=0).any() if orders.any() else is_off.any(axis=1).all():
            return (
                f"{relation} switches its leading term off, as at an obstacle, and cells do not "
                "follow such a free boundary: state a penalty instead"
            )
    for leader in _leaders(problem):
        if len(leader.jet.axes) == 1 and not problem.domain.extent.has_time:
            return (
                f"{leader.relation} is not linear in its slope, so its solution may have a kink, "
                "which cells do not follow: add a small diffusion"
            )
    return None


def _hidden_delta(leader: _Leader, place: Host) -> ProblemError:
    return ProblemError(
        f"{leader.jet.symbol.name} has a kink near {_described(leader, place)}, where its highest "
        f"derivative is a delta function. {leader.relation} switches that derivative off beside "
        "it, so no point would see the delta: state the obstacle as a penalty, such as a source "
        "1e4 * np.maximum(obstacle - u, 0)"
    )


def _described(leader: _Leader, place: Host) -> str:
    return describe_point(leader.relation.region.extent, place)


def _nonlinear_equations(problem: Problem) -> list[Relation]:
    solid = problem.domain.extent.solid
    is_swept = solid and solid.dimension <= MOST_SWEPT_DIMENSIONS
    if not is_swept or all(relation.is_linear for relation in problem.relations):
        return []
    return [own for own in eliminated(problem.relations) if own.is_interior and not own.is_linear]


def _leaders(problem: Problem) -> Iterator[_Leader]:
    """The highest derivatives in space that an equation is not linear in."""
    for relation in _nonlinear_equations(problem):
        spatial = [jet for jet in relation.jets if TIME not in jet.payload.axes]
        order = max((len(jet.payload.axes) for jet in spatial), default=0)
        highest = {jet for jet in spatial if len(jet.payload.axes) == order}
        for row, (jet, factor) in enumerate(zip(relation.jets, relation.factors, strict=True)):
            is_plain = jet in highest and len(set(jet.payload.axes)) == 1
            if is_plain and not highest.isdisjoint(nodes.unknown_jets([factor])):
                yield _Leader(relation, row)


def _narrowing(
    leader: _Leader, functions: Functions, instant: float | None = None
) -> Iterator[tuple[_Side, _Side, _Side, Host]]:
    """The ends, middles and widths of pieces of lines, as each closes in on its worst jump."""
    (symbol, axes), region = leader.jet, leader.relation.region
    extent, order = region.extent, max(len(axes) - 1, 1)
    column, rng = extent.axes.index(axes[0]), np.random.default_rng(0)
    wanted = [jet.payload for jet in leader.relation.jets]
    wanted += (Jet(symbol, axes[:1] * count) for count in (order, order + 1))

    def at(points: Host) -> _Side:
        values = functions.jets(wanted, points)
        return _Side(points, values[:-2], values[-2], values[-1])

    def jump(a: _Side, b: _Side) -> Host:
        width = b.points[:, column] - a.points[:, column]
        return np.asarray(np.abs(b.slope - a.slope - width * (a.bend + b.bend) / 2))

    lines = region.draw(_LINES, rng).points
    if instant is not None:
        lines[:, 0] = instant
    lines[:, column] = extent.box.lower[column]
    lines = np.unique(lines, axis=0)
    step = np.eye(len(extent.axes))[column] * (extent.box.upper - extent.box.lower) / _PIECES
    offsets = np.arange(_PIECES - 1) + rng.random((len(lines), 1))
    starts = (lines[:, None] + offsets[..., None] * step).reshape(-1, len(step))
    if not len(starts := starts[extent.contains(starts) & extent.contains(starts + step)]):
        return
    left, right = at(starts), at(starts + step)
    for _ in range(_HALVINGS):
        points = (left.points + right.points) / 2
        middle = at(np.where(extent.contains(points)[:, None], points, left.points))
        yield left, middle, right, right.points[:, column] - left.points[:, column]
        is_left = jump(left, middle) > jump(middle, right)
        left, right = left.where(is_left, middle), middle.where(is_left, right)


def _delta(
    leader: _Leader, functions: Functions, tol: float, instant: float | None = None
) -> Host | None:
    """A kink whose delta nothing balances, beside which the equation lacks that derivative.

    At an ``instant`` the rates are not known, so there a side must touch an obstacle.
    """
    place = None
    for left, middle, right, widths in _narrowing(leader, functions, instant):
        jumps, smeared = right.slope - left.slope, middle.jets.copy()
        smeared[leader.row] = jumps / widths
        found = np.abs(jumps) > min(_SLOPE_ERROR * tol, _PLAIN_JUMP) * np.abs(left.slope).max()
        found &= np.abs(jumps) > _DOMINANT * widths * np.abs([left.bend, right.bend]).max(axis=0)
        if not found.any():
            continue
        residuals, factors = leader.linearise(middle.points, smeared)
        delta = factors[leader.row] * smeared[leader.row]
        found &= _DOMINANT * np.abs(residuals - delta) < np.abs(delta)
        if instant is None:
            beside = [leader.linearise(*own[:2])[1][leader.row] for own in (left, right)]
            found &= _DOMINANT**3 * np.abs(beside).min(axis=0) < np.abs(factors[leader.row])
        else:
            found &= _touches(leader, left, smeared) | _touches(leader, right, smeared)
        if found.any():
            place = middle.points[np.abs(found * jumps).argmax()]
    return place


def _touches(leader: _Leader, side: _Side, smeared: Host) -> Host:
    """Whether the equation still holds if a kink's delta is put there with the other sign."""
    jets = side.jets.copy()
    jets[leader.row] = -smeared[leader.row]
    residuals, factors = leader.linearise(side.points, jets)
    is_value = [not jet.payload.axes for jet in leader.relation.jets]
    values = np.abs(factors * jets)[is_value].sum(axis=0)
    return np.asarray((np.abs(residuals) <= _EXACT * values) & factors[is_value].any(axis=0))


def _fan(leader: _Leader, functions: Functions, tol: float) -> Host | None:
    """A kink of a first-order equation that characteristics leave, and do not enter."""
    pieces = list(_narrowing(leader, functions))
    if not pieces:
        return None
    (first, *_), (left, _, right, _) = pieces[0], pieces[-1]
    terms = np.abs(leader.linearise(first.points, first.jets)[1] * first.jets).sum(axis=0)
    # With the data of one side, so that the kink at an interface is not taken for one.
    (here, factors), (there, _) = (leader.linearise(left.points, s.jets) for s in (left, right))
    states = (left.jets + share * (right.jets - left.jets) for share in _BETWEEN)
    between = np.array([leader.linearise(left.points, state)[0] for state in states])
    # The sign that makes it rise with the rate, or else with the value, or else be convex.
    signs, jets = -np.sign(between.sum(axis=0)), [jet.payload for jet in leader.relation.jets]
    for jet in (Jet(leader.jet.symbol, axes) for axes in ((), (TIME,))):
        if jet in jets:
            signs = np.where(factors[jets.index(jet)], np.sign(factors[jets.index(jet)]), signs)
    excess = np.nan_to_num(-np.sign(right.slope - left.slope) * signs * between).max(axis=0)
    excess *= excess > np.maximum(_DOMINANT * np.abs([here, there]).max(axis=0), tol * terms.mean())
    return np.asarray(left.points[excess.argmax()]) if excess.any() else None
