"""A strong form's unknowns on some cells of features, with the scales and points that they get."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from rfsolve.arrays import Host
from rfsolve.discrete.collocation.family import FeatureFamily
from rfsolve.discrete.collocation.form import StrongForm
from rfsolve.discrete.collocation.partition import Partition
from rfsolve.geometry.placement import Quadrature, Sample
from rfsolve.geometry.regions import Region

# For the data and the curved panels in an integral.
_SPARE_GAUSS_NODES = 8


@dataclass(frozen=True, eq=False)
class FeatureSpace:
    """All that a system's rows depend on."""

    form: StrongForm
    family: FeatureFamily
    mesh: Partition
    scales: Host
    """The size of each symbol's variation, by which its features are multiplied."""
    units: Host | float = 1.0
    """For each unknown, a size at which it weighs as much as the others in their equations."""
    zone_weights: Mapping[int, float] = field(default_factory=dict)
    """For the rows of zones in which the fields vary far less than they do elsewhere."""
    extra_points: Mapping[Region, Sample] = field(default_factory=dict)
    """Points on narrow features of opaque data, which every mesh collocates."""
    oversampling: int = 1
    """How many times the usual Gauss nodes the integrals get."""

    def on(self, mesh: Partition) -> FeatureSpace:
        """The same on other cells."""
        return replace(self, mesh=mesh)

    def posing(self, **changes: Any) -> FeatureSpace:
        """The same for a form with some changes."""
        return replace(self, form=replace(self.form, **changes))

    def with_floor(self, floor: float) -> FeatureSpace:
        """The same with features that are at least so exact, if there are any."""
        return replace(self, family=self.family.lowered(floor))

    def is_like(self, other: FeatureSpace) -> bool:
        """Whether a cell has the same rows in both."""
        parts = "form", "family", "scales", "zone_weights", "extra_points"
        is_shared = all(getattr(self, part) is getattr(other, part) for part in parts)
        return is_shared and self.oversampling == other.oversampling

    def quadrature(self, degrees: tuple[int, ...]) -> Quadrature:
        """A rule for integrals of functions that are resolved by these degrees."""
        spatial = degrees[self.form.extent.has_time :] or degrees
        return Quadrature(self.oversampling * (max(spatial) // 2 + _SPARE_GAUSS_NODES))
