"""What a domain covers: a solid, a span of time, or their product."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from rfsolve.arrays import EPSILON, Host
from rfsolve.geometry.partition import Window
from rfsolve.geometry.placement import Collocation
from rfsolve.geometry.solids import Solid
from rfsolve.geometry.sweep import Section
from rfsolve.symbolic.frame import Frame


@dataclass(frozen=True)
class Extent:
    """A solid, a span of time, or their product. Points have time in their first column."""

    solid: Solid | None = field(compare=False)
    """The frame identifies it, so a pickled copy of an extent equals the original."""
    span: tuple[float, float] | None
    frame: Frame

    @property
    def has_time(self) -> bool:
        """Whether time is an axis."""
        return self.span is not None

    @cached_property
    def axes(self) -> tuple[int, ...]:
        """The axes, in the order of the columns."""
        return tuple(range(-self.has_time, self.solid.dimension if self.solid else 0))

    @cached_property
    def box(self) -> Window:
        """A box around everything."""
        parts = [np.c_[list(self.span)]] if self.span else []
        parts += [np.array([self.solid.lower, self.solid.upper])] if self.solid else []
        return Window(*np.hstack(parts))

    @property
    def time_slack(self) -> float:
        """How far apart two instants may be and count as one."""
        start, stop = self.span or (0.0, 0.0)
        return 1e-9 * (stop - start) + 8 * EPSILON * max(abs(start), abs(stop))

    def contains(self, points: Host, precision: float = 0.0) -> Host:
        """Which points are inside or on the boundary, given their relative precision."""
        found = np.asarray(np.isfinite(points).all(axis=1))
        rounding = precision * np.abs([self.box.lower, self.box.upper]).max(axis=0)
        if self.span:
            slack = self.time_slack + rounding[0]
            found &= (points[:, 0] >= self.span[0] - slack) & (points[:, 0] <= self.span[1] + slack)
        if self.solid:
            space = points[found, self.has_time :]
            found[found] = self.solid.contains(space, float(rounding[self.has_time :].max()))
        return np.asarray(found)

    def inward(self, points: Host, precision: float = 0.0) -> Host:
        """The points, with those on the boundary moved just inside."""
        if self.solid is None:
            return points
        space = points[:, self.has_time :]
        rounding = precision * float(np.abs([self.solid.lower, self.solid.upper]).max())
        edge = np.flatnonzero(self.solid.distance(space) > -self.solid.gap)
        moved = points.copy()
        moved[edge, self.has_time :] = self.solid.nudge(space[edge], rounding)[0]
        return moved

    def aside(self, points: Host) -> Host:
        """The points, moved by a hair in a direction that no surface has."""
        assert self.solid is not None
        direction = 1 / np.sqrt(np.pi + np.arange(self.solid.dimension))
        step = self.solid.slack * direction / np.linalg.norm(direction)
        return np.asarray(points + np.append(np.zeros(int(self.has_time)), step))

    def normals(self, points: Host) -> Host:
        """Outward unit normals at points of the boundary, and NaN at others."""
        assert self.solid is not None
        space, step = points[:, self.has_time :], 4 * self.solid.slack
        found = np.full(space.shape, np.nan)
        for face in self.solid.surfaces:
            normals = face.normals(space)
            behind, ahead = space - step * normals, space + step * normals
            crosses = (face.values(behind) < 0) != (face.values(ahead) < 0)
            inward = self.solid.inside(behind)
            bounds = crosses & (inward != self.solid.inside(ahead))
            found[bounds] = np.where(inward[:, None], normals, -normals)[bounds]
        return found

    @cached_property
    def somewhere(self) -> Host:
        """One point inside."""
        pilot, parts = Collocation(dict.fromkeys(self.axes, 3), 0.1), []
        if self.span:
            parts.append([sum(self.span) / 2])
        if self.solid:
            section = Section(self.solid, self.solid.surfaces, self.box.space(self.has_time))
            parts.append(section.volume(pilot).points[0].tolist())
        return np.concatenate(parts)
