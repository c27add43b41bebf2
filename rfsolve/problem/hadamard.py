"""Refusing evolutions in which ever shorter waves grow ever faster, as in backward diffusion.

Features that lack those waves would give a smooth answer, which the least change in the data
would overthrow. Only growth at a branch's own order counts: a lower term may be an artefact of
freezing the coefficients.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rfsolve.arrays import Host
from rfsolve.errors import ProblemError
from rfsolve.geometry.placement import Collocation
from rfsolve.geometry.sweep import MOST_SWEPT_DIMENSIONS
from rfsolve.geometry.switches import has_switch
from rfsolve.linalg.determinants import Roots
from rfsolve.problem.evolution import Evolution
from rfsolve.problem.laws import Laws, first_state
from rfsolve.problem.narrow.search import narrow_data
from rfsolve.problem.narrow.views import Fields
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import describe_point
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import TIME, Node

# A coefficient below this share of its greatest may have its sign from round-off.
_ROUNDED = 1e-12
# A state may be out by so many times its estimated error.
_DOUBT = 10.0
# Beside a front, it may be out by far more at up to this share of the points.
_OUTLIERS = 0.02
# Points in all narrow features together, most of which fall in their skirts.
_IN_FEATURES = 400


class ShortWaves:
    """Those of an initial-value problem. It raises if the data alone show them to be unbounded."""

    def __init__(self, evolution: Evolution, tol: float) -> None:
        stated = evolution.as_data(evolution.stated)
        self._laws, self._first, self._tol = None, evolution.span[0], tol
        if not stated.domain.extent.solid or not (laws := Laws.of(stated)):
            return
        points = _places(laws)
        points[:, 0] = points[:, 0].clip(*evolution.span)
        _refuse(laws, points, (roots := _branches(laws, points, {})).right > 0)
        self._jets = nodes.unknown_jets(laws.terms.values())
        if self._jets and not roots.is_known.all():
            self._laws, points = laws, self._until(laws, self._first)
            state = first_state(evolution, self._jets, points)
            self._require(laws, points, state, dict.fromkeys(state, 0.0))

    @property
    def depend_on_state(self) -> bool:
        """Whether a solution may yet make them unbounded."""
        return self._laws is not None

    def require_bounded(self, fields: Fields, errors: Fields, until: float) -> None:
        """At a solution so far."""
        assert self._laws
        points, wanted = self._until(self._laws, until), [jet.payload for jet in self._jets]
        doubts = _DOUBT * np.sqrt(np.mean(errors(wanted, points) ** 2, axis=1))
        pairs = (zip(self._jets, own, strict=True) for own in (fields(wanted, points), doubts))
        self._require(self._laws, points, *map(dict, pairs))

    def _until(self, laws: Laws, time: float) -> Host:
        points = laws.scattered(rng := np.random.default_rng(0))
        points[:, 0] = rng.uniform(self._first, time, len(points))
        return points

    def _require(
        self, laws: Laws, points: Host, state: Mapping[Node, Any], doubts: Mapping[Node, Any]
    ) -> None:
        """Only what holds of the nearby states too: a porous medium may dip below zero."""
        is_unbounded, rng = _branches(laws, points, state).right > 0, np.random.default_rng(0)
        margins = np.array([self._tol**0.5 * np.std(state[jet]) + doubts[jet] for jet in state])
        mixed = margins * rng.choice([-1, 1], len(state))
        for moves in margins, -margins, mixed, -mixed:
            if is_unbounded.mean() <= max(_OUTLIERS, self._tol):
                return
            near = {jet: state[jet] + move for jet, move in zip(state, moves, strict=True)}
            is_unbounded &= _branches(laws, points, near).right > 0
        _refuse(laws, points, is_unbounded)


def require_rightly_placed(problem: Problem) -> None:
    """For conditions at any instants: each branch must be given at the end that it decays from."""
    extent = problem.domain.extent
    if problem.measurements or TIME in problem.periods or not (extent.solid and extent.span):
        return
    if not (laws := Laws.of(problem)):
        return
    places = [[patch.instant for patch in r.region.patches] for r in problem.relations]
    first, last = (sum(end in own for own in places) for end in extent.span)
    if first + last:
        roots = _branches(laws, points := _places(laws), {})
        _refuse(laws, points, (roots.right > last) | (roots.left > first))


def _places(laws: Laws) -> Host:
    """Random points, and some in the pieces and the narrow features of a leading coefficient."""
    found, whole = [laws.scattered(rng := np.random.default_rng(0))], laws.whole
    leading = [own for (*_, axes), own in laws.terms.items() if len(axes) > 1 or TIME in axes]
    is_swept = len(laws.extent.axes) <= 1 + MOST_SWEPT_DIMENSIONS
    if (leading := [own for own in leading if own.axes]) and is_swept:
        narrows = narrow_data([(whole, own) for own in leading], laws.extent.box)
        if count := len(narrows.lower):
            boxes = narrows.take(rng.integers(count, size=_IN_FEATURES))
            found.append(laws.inside(rng.uniform(boxes.lower, boxes.upper)))
        if any(map(has_switch, leading)):
            placement = Collocation(dict.fromkeys(laws.extent.axes, 2), 0.1)
            found.append(whole.cut_at(leading).nodes(placement).points)
    return np.vstack(found)


def _branches(laws: Laws, points: Host, state: Mapping[Node, Any]) -> Roots:
    """The rates of short waves, each point in a direction of its own; the first along the axes."""
    d = len(laws.extent.axes) - 1
    directions = np.random.default_rng(0).normal(size=(len(points), d))
    directions[: 4 * d] = np.tile(np.eye(d), (4, 1))[: len(points)]
    symbol = laws.frozen(points, state)
    entries = {
        key: np.where((own != 0) & (np.abs(own) < _ROUNDED * np.abs(own).max()), np.nan, own)
        for key, own in symbol.entries.items()
    }
    return replace(symbol, entries=entries).branches(directions)


def _refuse(laws: Laws, points: Host, is_unbounded: Host) -> None:
    if is_unbounded.any():
        place = describe_point(laws.extent, points[is_unbounded.argmax()])
        raise ProblemError(
            "the problem is ill-posed, as the shortest waves grow fastest"
            + f" near {place}" * (not is_unbounded.all())
            + ": check the signs of the diffusion and of the derivative in time"
        )
