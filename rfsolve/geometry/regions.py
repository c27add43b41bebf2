"""Parts of a domain on which equations hold and integrals run."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np

from rfsolve import limits
from rfsolve.arrays import Host, whole_number
from rfsolve.errors import ProblemError, named
from rfsolve.geometry.extents import Extent
from rfsolve.geometry.partition import Window
from rfsolve.geometry.placement import Collocation, Placement, Random, Sample, concatenate
from rfsolve.geometry.solids import Solid
from rfsolve.geometry.surfaces import Plane, Surface, Surfaces
from rfsolve.geometry.sweep import Section
from rfsolve.geometry.switches import switch_surfaces, switch_times
from rfsolve.symbolic import nodes
from rfsolve.symbolic.expression import as_condition
from rfsolve.symbolic.nodes import ONE, TIME, UNKNOWN, ZERO, Node
from rfsolve.symbolic.program import Program, by_axis

# Nodes along each axis in the test for emptiness; more only for masks that are not surfaces.
_PILOT_COUNTS = (3, 48)
# Rounds of random points after which a region is too small a part of its box to sample.
_SAMPLING_ROUNDS = 200
# More than the cells and faces of a large mesh, and some tens of megabytes at most.
_KEPT_SECTIONS = 2000


@dataclass(frozen=True, eq=False)
class Patch:
    """The part of the interior, of the boundary or of some points that passes a mask."""

    extent: Extent
    kind: Literal["interior", "boundary", "points"]
    mask: Node = ONE
    instant: float | None = None
    """The one time at which the patch exists, if it does not last."""
    plane: tuple[int, float] | None = None
    """The axis and position of the face that holds the patch, if the user named one."""
    points: Host | None = None
    """Whole points, or spatial ones that stand for all times."""
    cuts: tuple[Node, ...] = field(default=())
    """Expressions whose jumps and kinks should fall between nodes."""

    @cached_property
    def surfaces(self) -> Surfaces:
        """The solid's, and those of the mask and the cuts."""
        solid = self.extent.solid
        assert solid is not None
        extra = switch_surfaces([self.mask, *self.cuts], solid.lower, solid.upper)
        return Surfaces([*solid.surfaces, *extra], solid.gap) if extra else solid.surfaces

    @cached_property
    def breaks(self) -> Host:
        """The instants at which the mask or the cuts jump or kink."""
        assert self.extent.span is not None
        return switch_times([self.mask, *self.cuts], *self.extent.span)

    @cached_property
    def _program(self) -> Program:
        return Program([self.mask])

    def passes(self, points: Host, normals: Host | None, has_time: bool) -> Host:
        """Which points pass the mask."""
        return _passes(self._program, has_time, points, normals)

    def section(self, window: Window) -> Section:
        """The spatial part of the patch within a window."""
        space = window.space(self.extent.has_time)
        key = space.lower.tobytes(), space.upper.tobytes(), space.sides
        if (section := self._sections.get(key)) is None:
            assert self.extent.solid is not None
            if len(self._sections) > _KEPT_SECTIONS:
                self._sections.clear()
            fixed = self.mask is not ONE and TIME not in self.mask.axes
            mask = partial(_passes, self._program, False) if fixed else None
            section = self._sections[key] = Section(self.extent.solid, self.surfaces, space, mask)
        return section

    @cached_property
    def _sections(self) -> dict[object, Section]:
        """Rounds of refinement ask for the same ones again and again."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_sections"}

    def at(self, instant: float | None) -> Patch:
        """The same part of space at one instant, or lasting."""
        patch = replace(self, instant=instant)
        if self.extent.solid:
            vars(patch).update(surfaces=self.surfaces, _sections=self._sections)
        return patch

    def nodes(self, placement: Placement, window: Window) -> Sample:
        """Nodes of the part of the patch within a window."""
        timed, lower, upper = self.extent.has_time, window.lower, window.upper
        if self.points is not None:
            sample = Sample(self.points, np.ones(len(self.points))).take(self.held_by(window))
        elif self.instant is not None and not self._owned(
            self.instant, lower[:1], upper[:1], slice(1)
        ):
            return concatenate([], len(lower))
        elif self.extent.solid is None:
            sample = Sample(np.empty((1, 0)), np.ones(1))
        elif self.kind == "interior":
            sample = self.section(window).volume(placement)
        else:
            sample = self.section(window).boundary(placement, self.may_hold)
        if sample.points.shape[1] < len(lower):
            sample = self._over_time(sample, placement, lower[0], upper[0])
        if len(sample.weights) and (
            TIME in self.mask.axes or self.points is not None or self.mask is ZERO
        ):
            return sample.take(self.passes(sample.points, sample.normals, timed))
        return sample

    def interface(self, surface: Surface, placement: Placement, window: Window) -> Sample:
        """Nodes on a surface that passes through the patch, within a window."""
        sample = self.section(window).interface(surface, placement)
        if not self.extent.has_time:
            return sample
        return self._over_time(sample, placement, window.lower[0], window.upper[0])

    def held_by(self, window: Window) -> Host:
        """Which of the patch's points belong to a window; each does to one of a partition's."""
        inner = self._inner_points
        columns = slice(len(window.lower) - inner.shape[1], None)
        held = self._owned(inner, window.lower[columns], window.upper[columns], columns)
        return np.asarray(held & window.on_sides(inner))

    @cached_property
    def _inner_points(self) -> Host:
        """A boundary may lie along a wall that has no cell beyond it."""
        assert self.points is not None
        is_spatial = self.points.shape[1] < len(self.extent.axes)
        return (replace(self.extent, span=None) if is_spatial else self.extent).inward(self.points)

    def _owned(self, points: Any, lower: Host, upper: Host, columns: slice) -> Host:
        """Which points belong to a box. One on a wall goes to the box above, if there is one."""
        first, last = self.extent.box.lower[columns], self.extent.box.upper[columns]
        above = (points >= lower) | (lower <= first)
        return np.asarray((above & ((points < upper) | (upper >= last))).all(axis=-1))

    def may_hold(self, face: Surface) -> bool:
        """Whether some of a boundary patch may lie on a face."""
        if self.plane is None:
            return True
        assert self.extent.solid is not None
        axis, position = self.plane
        aligned = isinstance(face, Plane) and abs(face.normal[axis]) > 1 - 1e-12
        return aligned and abs(face.lower[axis] - position) <= self.extent.solid.slack

    def _over_time(self, sample: Sample, placement: Placement, start: float, stop: float) -> Sample:
        count, breaks = (
            len(sample.weights),
            self.breaks[(self.breaks > start) & (self.breaks < stop)],
        )
        if self.instant is not None or start == stop or not count:
            times = np.full(count, start if self.instant is None else self.instant)
            return sample._replace(points=np.column_stack([times, sample.points]))
        if placement.exact and not len(breaks):
            position, weight = placement.line(TIME)
            line = np.repeat(np.arange(count), len(weight))
            both = np.array([[start + (stop - start) * position], [(stop - start) * weight]])
            times, weight = both.repeat(count, axis=1).reshape(2, -1)
        else:
            ends = np.r_[start, breaks, stop]
            lines = np.repeat(np.arange(count), len(ends) - 1)
            starts, lengths = np.tile(ends[:-1], count), np.tile(np.diff(ends), count)
            panel, position, weight = placement.fractions(TIME, lines, lengths, False)
            line, weight = lines[panel], weight * lengths[panel]
            times = starts[panel] + position * lengths[panel]
        points, weights, normals = sample.take(line)
        return Sample(np.column_stack([times, points]), weights * weight, normals)

    def without(self, other: Patch) -> Patch:
        """This patch less another. Taking away something of lower dimension changes nothing."""
        if self.points is not None and other.points is not None:
            if self.points.shape[1] != other.points.shape[1]:
                return self
            repeated = (self.points[:, None] == other.points).all(axis=2).any(axis=1)
            return replace(self, points=self.points[~repeated])
        if self.kind != other.kind or other.instant not in (None, self.instant):
            return self
        return replace(self, mask=self.mask & ~other.mask)

    def instants(self) -> list[float]:
        """The times at which the patch exists, or none if it lasts."""
        if self.points is not None and self.points.shape[1] == len(self.extent.axes):
            return list(self.points[:, 0].tolist()) if self.extent.has_time else []
        return [] if self.instant is None else [self.instant]

    def is_empty(self) -> bool:
        """Whether the patch has no part of positive measure."""
        counts = _PILOT_COUNTS if self.mask is not ONE else _PILOT_COUNTS[:1]
        pilots = (Collocation(dict.fromkeys(self.extent.axes, n), 0.1) for n in counts)
        return self.mask is ZERO or not any(
            len(self.nodes(pilot, self.extent.box).weights) for pilot in pilots
        )


class Region:
    """A part of a domain: of its interior, of its boundary, of one instant, or some points.

    Regions come from a domain, as ``domain.boundary`` does, and combine with ``|`` and ``-``.
    """

    def __init__(self, extent: Extent, patches: Iterable[Patch], label: str) -> None:
        self.extent, self.patches, self._label = extent, tuple(patches), label

    @classmethod
    def nonempty(cls, extent: Extent, patches: Iterable[Patch], label: str) -> Region:
        """The region of those patches that are not empty, of which there must be one."""
        kept = [patch for patch in patches if not patch.is_empty()]
        if not kept:
            raise ProblemError(f"the region {label} is empty")
        return cls(extent, kept, label)

    def __repr__(self) -> str:
        return self._label

    def where(self, condition: Any) -> Region:
        """The part where a comparison of the coordinates holds, or that lies in a shape."""
        test = as_condition(condition)
        self.extent.frame.join(test.frame)
        if test.node.traits & UNKNOWN or not test.node.axes <= set(self.extent.axes):
            raise ProblemError(f"a region depends only on its domain's coordinates, unlike {test}")
        patches = (replace(patch, mask=patch.mask & test.node) for patch in self.patches)
        return Region.nonempty(self.extent, patches, f"{self}.where({test})")

    def __or__(self, other: Region) -> Region:
        extra = (patch for patch in self._sibling(other).less(self) if not patch.is_empty())
        return Region(self.extent, [*self.patches, *extra], f"({self} | {other})")

    def __sub__(self, other: Region) -> Region:
        return Region.nonempty(self.extent, self.less(self._sibling(other)), f"({self} - {other})")

    def __and__(self, other: Region) -> Region:
        shared = self.overlap(self._sibling(other))
        return Region.nonempty(self.extent, shared.patches, str(shared))

    def overlap(self, other: Region) -> Region:
        """The part that is also in another region, which may be empty."""
        outside = Region(self.extent, self.less(other), "")
        return Region(self.extent, self.less(outside), f"({self} & {other})")

    def _sibling(self, other: Any) -> Region:
        if not isinstance(other, Region):
            raise ProblemError(
                f"a region combines with regions, not {named(other)}: see region.where"
            )
        return other.on(self.extent)

    def less(self, other: Region) -> list[Patch]:
        """The patches less another region's, which may leave some empty."""
        patches = list(self.patches)
        for removed in other.patches:
            patches = [patch.without(removed) for patch in patches]
        return patches

    def on(self, extent: Extent) -> Region:
        """This region in a domain that is its own, or has its own as the spatial factor."""
        if extent == self.extent:
            return self
        if self.extent.has_time or extent.frame.shapes != self.extent.frame.shapes:
            raise ProblemError(
                f"mixed domains: the region {self} belongs to another domain; "
                "for the edge of one of a domain's parts, use domain.boundary_of(shape)"
            )
        return Region(extent, (replace(p, extent=extent) for p in self.patches), self._label)

    def with_ends_as_faces(self) -> Region:
        """The same region. In one dimension, a point at an end is a face."""
        solid, patches = self.extent.solid, []
        for patch in self.patches:
            if solid is None or solid.dimension > 1 or patch.points is None:
                patches.append(patch)
                continue
            at_end = np.abs(solid.distance(patch.points)) <= solid.slack
            patches += (
                Patch(self.extent, "boundary", face_mask(solid, 0, x), plane=(0, x))
                for x in patch.points[at_end, 0].tolist()
            )
            patches += [replace(patch, points=patch.points[~at_end])] * (not at_end.all())
        return self if patches == list(self.patches) else Region(self.extent, patches, str(self))

    def mask_of(self, kind: str) -> Node:
        """The test for being in its part of one kind."""
        mask = ZERO
        for patch in self.patches:
            mask |= patch.mask if patch.kind == kind else ZERO
        return mask

    def cut_at(self, expressions: Iterable[Node]) -> Region:
        """The same region, with nodes that respect the expressions' jumps and kinks."""
        cuts = tuple(expressions)
        return Region(self.extent, (replace(p, cuts=cuts) for p in self.patches), self._label)

    def nodes(self, placement: Placement, window: Window | None = None) -> Sample:
        """Weighted nodes of the region, or of its part within a window."""
        samples = [patch.nodes(placement, window or self.extent.box) for patch in self.patches]
        return concatenate(samples, len(self.extent.axes))

    def sample(self, n: int, seed: int = 0) -> Host:
        """An ``(n, d)`` array of points drawn uniformly by measure."""
        count = whole_number(n, "the number of points")
        limits.COORDINATES.require(count * len(self.extent.axes))
        return self.draw(count, np.random.default_rng(seed)).points

    def draw(self, count: int, rng: np.random.Generator) -> Sample:
        """Uniform random points with their normals, each standing for an equal measure."""
        batches, found, measures = [], 0, []
        while found < max(count, 1):
            pool = self.nodes(Random(max(1000, min(2 * count, 1 << 18)), rng))
            measures.append(pool.weights.sum())
            # A volume in many dimensions may underflow, but its points all weigh the same.
            odds = (
                pool.weights if pool.normals is not None or pool.weights.any() else pool.weights + 1
            )
            accepted = rng.random(len(odds)) * odds.max(initial=0) < odds
            batches.append(pool.take(accepted))
            found += int(accepted.sum())
            if not found and len(batches) == _SAMPLING_ROUNDS:
                raise ProblemError(f"the region {self} is too small a part of its box to sample")
        sample = concatenate(batches, len(self.extent.axes)).take(rng.permutation(found)[:count])
        return sample._replace(weights=np.full(count, np.mean(measures) / max(count, 1)))


def _passes(mask: Program, has_time: bool, points: Host, normals: Host | None) -> Host:
    (passed,) = mask(by_axis(points, has_time), normals)
    return np.broadcast_to(passed, len(points)).astype(bool)


def face_mask(solid: Solid, axis: int, position: float) -> Node:
    """Passes the boundary points that lie in a plane across an axis and face along it."""
    offset = nodes.call(_Within(solid.slack), nodes.coordinate(axis) - position)
    tilt = nodes.call(_Within(1e-12), nodes.normal(axis, solid.dimension) ** 2 - 1)
    return offset & tilt


@dataclass(frozen=True)
class _Within:
    """Tests for zero. A comparison would add two surfaces, a hair apart, to every sweep."""

    slack: float
    __name__ = "is_zero"

    def __call__(self, values: Host) -> Host:
        return np.abs(values) <= self.slack
