"""The random features that a cell of any degrees gets, and the nodes that suit them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from rfsolve.arrays import Host
from rfsolve.backend import Backend
from rfsolve.discrete.collocation.degrees import Limits, degree_limits
from rfsolve.discrete.collocation.form import StrongForm
from rfsolve.geometry.placement import Collocation, Placement, gauss
from rfsolve.models.features import Features
from rfsolve.models.sampling import LOWEST_FLOOR, draw_features, node_counts
from rfsolve.symbolic.nodes import Axes, Symbol

# The floor starts at this share of the tolerance.
_FLOOR_SHARE = 1e-2
_HIGHEST_FLOOR = 1e-7
# The range of the fraction of their spacing that keeps nodes off lines of symmetry.
_SKEWS = 0.03, 0.12
# On a line Gauss's nodes are cheap, and the products of the last modes want so many times more.
_SPARE_ON_LINES = 1.4
# Only about half of the usual ridges are independent in float64, and orthonormal modes need all.
# So a line gets more of them, and other cells steeper ones.
_RIDGES_PER_MODE, _STEEPENING = 3, 1.5


class _GaussNodes(Collocation):
    """As many of Gauss's nodes, but an even number, which keeps them off centres."""

    def __init__(self, counts: Mapping[int, int], skew: float) -> None:
        more = _SPARE_ON_LINES if len(counts) == 1 else 1.0
        super().__init__({axis: 2 * math.ceil(more * n / 2) for axis, n in counts.items()}, skew)

    def line(self, axis: int) -> tuple[Host, Host]:
        return gauss(self._counts[axis])

    def fractions(
        self, axis: int, lines: Host, lengths: Host, rounded: bool
    ) -> tuple[Host, Host, Host]:
        index, positions, weights = super().fractions(axis, lines, lengths, rounded)
        # Chebyshev's nodes are the better rule where the ends are square roots.
        if len(index) and not rounded:
            positions, weights = np.hstack([gauss(n) for n in np.bincount(index).tolist() if n])
        return index, positions, weights


@dataclass(frozen=True, eq=False)
class FeatureFamily:
    """Features are drawn when first asked for, and all cells of their degrees share them."""

    axes: Axes
    activation: str
    floor: float
    """How closely the features can reproduce a plain function."""
    limits: Limits
    skew: float
    backend: Backend
    rng: np.random.Generator
    is_stepped: bool = field(default=False, kw_only=True)
    """Whether it serves steps in time, whose stability needs the nodes to be a quadrature."""
    _features: dict[tuple[int, ...], Features] = field(default_factory=dict, init=False)
    _nodes: dict[tuple[int, ...], Collocation] = field(default_factory=dict, init=False)

    def make_room(self, system: object, points: int, rows: int) -> None:
        """Count what a system takes beside its matrices: in few dimensions, nothing to speak of."""

    def features(self, symbol: Symbol, degrees: tuple[int, ...]) -> Features:
        """A symbol's, on a cell of some degrees."""
        own = tuple(degrees[self.axes.index(axis)] for axis in symbol.axes)
        if own not in self._features:
            self._features[own] = self._drawn(own)
        return self._features[own]

    def _drawn(self, degrees: tuple[int, ...]) -> Features:
        if not self.is_stepped or self.activation == "sin" or not degrees:
            return draw_features(self.activation, degrees, self.rng, self.backend, self.floor)
        if len(degrees) == 1:
            more = [_RIDGES_PER_MODE * degrees[0]]
            return draw_features(self.activation, more, self.rng, self.backend)
        own = draw_features(self.activation, degrees, self.rng, self.backend)
        weights, biases = _STEEPENING * own.weights, _STEEPENING * own.biases
        return Features(self.activation, weights, biases, self.backend, own.gain)

    def nodes(self, degrees: Sequence[int], spare: bool = True) -> Placement:
        """Enough for features of these degrees, with some to spare for the residual."""
        counts = tuple(node_counts(self.activation, degrees, spare))
        if counts not in self._nodes:
            placement = _GaussNodes if self.is_stepped else Collocation
            self._nodes[counts] = placement(dict(zip(self.axes, counts, strict=True)), self.skew)
        return self._nodes[counts]

    def lowered(self, floor: float) -> FeatureFamily:
        """One that is more exact, or the same one if none is."""
        floor = max(floor, LOWEST_FLOOR)
        return (
            replace(self, floor=floor) if self.activation == "sin" and floor < self.floor else self
        )


def family_for(
    form: StrongForm, activation: str, tol: float, backend: Backend, rng: np.random.Generator
) -> FeatureFamily:
    """The family that a solve starts with."""
    # Each derivative past the second magnifies the floor about ten times.
    axes, order = form.extent.axes, max([2, *form.orders.values()])
    floor = float(np.clip(_FLOOR_SHARE * tol / 10 ** (order - 2), LOWEST_FLOOR, _HIGHEST_FLOOR))
    limits = degree_limits(len(axes), activation, tol, backend.is_accelerator)
    return FeatureFamily(axes, activation, floor, limits, rng.uniform(*_SKEWS), backend, rng)
