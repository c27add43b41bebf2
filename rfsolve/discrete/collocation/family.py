"""The random features that a cell of any degrees gets, and the nodes that suit them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from rfsolve.backend import Backend
from rfsolve.discrete.collocation.degrees import Limits, degree_limits
from rfsolve.discrete.collocation.form import StrongForm
from rfsolve.geometry.placement import Collocation, Placement
from rfsolve.models.features import Features
from rfsolve.models.sampling import LOWEST_FLOOR, draw_features, node_counts
from rfsolve.symbolic.nodes import Axes, Symbol

# The floor starts at this share of the tolerance.
_FLOOR_SHARE = 1e-2
_HIGHEST_FLOOR = 1e-7
# The range of the fraction of their spacing that keeps nodes off lines of symmetry.
_SKEWS = 0.03, 0.12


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
    _features: dict[tuple[int, ...], Features] = field(default_factory=dict, init=False)
    _nodes: dict[tuple[int, ...], Collocation] = field(default_factory=dict, init=False)

    def features(self, symbol: Symbol, degrees: tuple[int, ...]) -> Features:
        """A symbol's, on a cell of some degrees."""
        own = tuple(degrees[self.axes.index(axis)] for axis in symbol.axes)
        if own not in self._features:
            self._features[own] = draw_features(
                self.activation, own, self.rng, self.backend, self.floor
            )
        return self._features[own]

    def nodes(self, degrees: Sequence[int], spare: bool = True) -> Placement:
        """Enough for features of these degrees, with some to spare for the residual."""
        counts = tuple(node_counts(self.activation, degrees, spare))
        if counts not in self._nodes:
            self._nodes[counts] = Collocation(dict(zip(self.axes, counts, strict=True)), self.skew)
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
