"""Which slices of a domain to show, from keywords such as ``t=[0, 1], z=0.5``."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rfsolve.arrays import Host, finite_array
from rfsolve.errors import ProblemError
from rfsolve.geometry.domains import Domain
from rfsolve.geometry.partition import Window
from rfsolve.symbolic.nodes import TIME
from rfsolve.viewing.simplices import tessellate

# Intervals along each axis in the test of whether a slice misses the domain.
_PILOT_RESOLUTION = 8


@dataclass(frozen=True)
class Slices:
    """Parallel slices: some columns are fixed, and at most one of those has several positions."""

    domain: Domain
    positions: Mapping[int, Host]
    idle: tuple[int, ...] = ()
    """The fixed columns whose position does not matter."""

    @classmethod
    def named(cls, domain: Domain, given: Mapping[str, Any]) -> "Slices":
        """The slices at some positions, by the names of the coordinates."""
        names, box = [str(coordinate) for coordinate in domain.coords], domain.extent.box
        positions = {}
        for name, value in given.items():
            if name not in names:
                raise ProblemError(f"{name!r} is no option, nor one of ({', '.join(names)})")
            column, values = names.index(name), finite_array(value, name).ravel()
            start, stop = box.lower[column], box.upper[column]
            positions[column] = values.clip(start, stop)
            if not len(values) or not np.allclose(
                positions[column], values, rtol=0, atol=1e-9 * (stop - start)
            ):
                raise ProblemError(f"{name} must lie from {start:g} to {stop:g}, unlike {value}")
        if sum(len(values) > 1 for values in positions.values()) > 1:
            raise ProblemError("only one coordinate may be given several values")
        if len(positions) == len(names):
            raise ProblemError("leave a coordinate free; for one value, call the solution")
        return cls(domain, positions)

    @property
    def free(self) -> list[int]:
        """The columns that are not fixed."""
        return [c for c in range(len(self.domain.coords)) if c not in self.positions]

    @property
    def time_is_free(self) -> bool:
        """Whether the domain has time, and it is not fixed."""
        return self.domain.extent.has_time and 0 not in self.positions

    def __len__(self) -> int:
        return max(map(len, self.positions.values()), default=1)

    def along(self, axes: Collection[int]) -> "Slices":
        """With time, or all of space, fixed anywhere if what is shown varies along other axes."""
        extent = self.domain.extent
        factors = {axis == TIME for axis in axes}
        idle = tuple(c for c in self.free if (extent.axes[c] == TIME) not in factors)
        if len(idle) in (0, len(self.free)):
            return self
        anywhere = {column: extent.somewhere[column, None] for column in idle}
        return Slices(self.domain, {**self.positions, **anywhere}, idle)

    def at_instants(self, count: int) -> "Slices":
        """With time fixed at so many even instants, up to the last. A series gets only the last."""
        start, stop = self.domain.extent.box.lower[0], self.domain.extent.box.upper[0]
        instants = np.linspace(stop, start, count if len(self) == 1 else 1)[::-1]
        return replace(self, positions={**self.positions, 0: instants})

    def flattened(self, dimension: int) -> "Slices":
        """With the last columns fixed until so many are free: in the middle, if that is inside."""
        extent, surplus = self.domain.extent, self.free[dimension:]

        def through(point: Host) -> Slices:
            return replace(
                self, positions={**self.positions, **{c: point[c, None] for c in surplus}}
            )

        central = through((extent.box.lower + extent.box.upper) / 2)
        if surplus and not len(
            tessellate(extent, central.views()[0], (), _PILOT_RESOLUTION).points
        ):
            return through(extent.somewhere)
        return central

    def views(self) -> list[Window]:
        """Each slice as a flat box."""
        views = [self.domain.extent.box] * len(self)
        for column, values in self.positions.items():
            pairs = zip(views, np.broadcast_to(values, len(views)), strict=True)
            views = [view.between(column, value, value) for view, value in pairs]
        return views

    def label(self, view: Window) -> str:
        """Where a slice is, as text."""
        columns = sorted(self.positions.keys() - self.idle)
        parts = [f"{self.domain.coords[c]} = {view.lower[c]:.4g}" for c in columns]
        return ", ".join(parts if len(parts) <= 3 else [*parts[:2], "..."])

    def missed(self, view: Window) -> ProblemError:
        """The error for a slice with no point in the domain."""
        return ProblemError(f"the slice {self.label(view)} misses {self.domain}")
