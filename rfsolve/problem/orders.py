"""The order of a system along a line: how many conditions it takes there.

At a singular point, boundedness may stand in for some of them. The order is then given as zero.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rfsolve.arrays import Host
from rfsolve.problem.laws import Laws
from rfsolve.problem.narrow.views import Fields
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import Node

# Points on a stretch of the line.
_ALONG = 257
# Beside a pole, a coefficient is at least twice what it is two points further off.
_POLE = 1.9
# A steep coefficient stops looking so within so many magnifications, each by 64; at so many places.
_ZOOMS, _MOST_SUSPECTS = 5, 16

_State: TypeAlias = Mapping[Node, Any]


class _Leading(NamedTuple):
    order: int
    coefficient: complex
    """At one point."""


class Line(NamedTuple):
    """Across the domain's box, along an axis and through a point."""

    laws: Laws
    axis: int
    through: Host

    def order_at(self, solution: Fields) -> int:
        """Of the equations that are linearised about a solution."""
        extent, jets = self.laws.extent, nodes.unknown_jets(self.laws.terms.values())

        def state(points: Host) -> dict[Node, Host]:
            if len(self.laws.inside(points := extent.inward(points))) < len(points):
                return {}
            return dict(zip(jets, solution([jet.payload for jet in jets], points), strict=True))

        return found.order if (found := self._leading(state)) else 0

    def order_at_any(self, states: Sequence[_State]) -> int:
        """The least at some uniform states. Past the first, those out of range do not count."""
        first, *others = map(self._leading, states)
        if not first:
            return 0
        found = [first, *filter(None, others)]
        # A leading coefficient that has both signs vanishes at some state.
        turns = any((own.coefficient * np.conj(first.coefficient)).real <= 0 for own in found)
        return 0 if turns and self._may_be_sonic else min(own.order for own in found)

    @property
    def _may_be_sonic(self) -> bool:
        """Whether a solution can cross a zero of it smoothly, as none does one of a diffusivity."""
        terms = [(i, axes.count(self.axis), own) for (i, _, axes), own in self.laws.terms.items()]
        highest = dict(sorted((i, order) for i, order, _ in terms))
        return any(
            jet.payload.axes.count(self.axis) >= order - 1
            for i, order, own in terms
            if order == highest[i]
            for jet in nodes.unknown_jets([own])
        )

    def _leading(self, state: _State | Callable[[Host], _State]) -> _Leading | None:
        """None if the coefficients are not all finite."""
        extent, column = self.laws.extent, self.laws.extent.axes.index(self.axis)
        waves = 1j * np.random.default_rng(0).uniform(1, 2, len(extent.axes))
        across = {a: wave for a, wave in zip(extent.axes, waves, strict=True) if a != self.axis}
        ends = np.array([[extent.box.lower[column]], [extent.box.upper[column]]])
        found = None
        for _ in range(_ZOOMS):
            places = np.linspace(ends[0], ends[1], _ALONG, axis=1)
            points = np.tile(self.through, (places.size, 1))
            points[:, column] = places.ravel()
            symbol = self.laws.frozen(points, state(points) if callable(state) else state)
            if not all(np.isfinite(own).all() for own in symbol.entries.values()):
                return None
            polynomial = symbol.determinant({self.axis: 1}, across)
            if not (powers := [power for power, own in polynomial.items() if own.any()]):
                break
            leading = polynomial[max(powers)]
            found = found or _Leading(max(powers)[0], complex(leading[0]))
            stretches, steps = _suspects([1 / leading, *symbol.entries.values()], places.shape)
            if not len(steps):
                return found
            if len(steps) > _MOST_SUSPECTS or not leading.all():
                break
            ends = places[stretches, (steps + np.array([[-2], [2]])).clip(0, _ALONG - 1)]
        return _Leading(0, 0j)


def _suspects(coefficients: Sequence[Host], shape: tuple[int, ...]) -> tuple[Host, ...]:
    """The stretches and the points near which any of some evenly spaced values may be unbounded."""
    sizes = np.abs([own for own in coefficients if len(own) > 1]).reshape(-1, *shape)
    around = np.pad(sizes, [(0, 0), (0, 0), (2, 2)])
    return np.nonzero((sizes > _POLE * np.maximum(around[..., :-4], around[..., 4:])).any(axis=0))
