"""Many surfaces as arrays, so that a question about any mix of them is one call.

Planes, spheres, cylinders and ellipsoids are all quadrics, which have closed forms.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from rfsolve.arrays import Host
from rfsolve.geometry.surfaces import LevelSet, Plane, Sphere, Surface
from rfsolve.symbolic import nodes
from rfsolve.symbolic.derivatives import differentiate
from rfsolve.symbolic.program import Program, by_axis, stack

MOST_CUTTERS = 3
"""The surfaces that a box should have, as its pieces and their slivers grow as their square."""
SIDE_BITS = 30
"""A piece's key is its box, then a bit for its side of each of at most so many surfaces."""
CROWDED = 1e-5
"""Surfaces that meet in a point are never parted, so boxes stop at this fraction of the domain."""
# A quadric is straight along directions with this much less curvature than its greatest.
_SINGULAR = 1e-14
# A level has turned if a Newton step leaves this share of its slope. Of x⁴ it leaves 0.3.
_TURNED = 0.1


class Arrangement:
    """Surfaces by number. Each method takes a surface's number for each point or box."""

    def __init__(
        self,
        surfaces: Iterable[Surface],
        dimension: int,
        gap: float,
        periods: Mapping[int, tuple[float, float]],
    ) -> None:
        self.gap = gap
        """Things that are nearer than this touch."""
        self.surfaces = [part for surface in surfaces for part in parts_of(surface)]
        self.count = len(self.surfaces)
        """After these come their copies for each periodic axis in turn, moved on by its period."""
        for axis, (start, stop) in sorted(periods.items()):
            offset = (stop - start) * np.eye(dimension)[axis]
            self.surfaces += [_moved(surface, offset) for surface in self.surfaces[: self.count]]
        count, d = len(self.surfaces), dimension
        self.lower, self.upper = (
            np.reshape([getattr(s, end) for s in self.surfaces], (count, d))
            for end in ("lower", "upper")
        )
        self.origins = (self.lower + self.upper) / 2
        """A point near each quadric, about which its level cancels least."""
        self._value = np.zeros(count)
        self._slope, self._hessian = np.zeros((count, d)), np.zeros((count, d, d))
        self._general: dict[int, tuple[LevelSet, Program]] = {}
        for number, surface in enumerate(self.surfaces):
            self._describe(number, surface)
        self.is_curved = np.asarray(self._hessian.any(axis=(1, 2)))
        self.varies: Host = (self._slope != 0) | self._hessian.any(axis=1)
        """Along which axes each level changes."""
        self.is_quadric = np.ones(count, bool)
        for number, (surface, _) in self._general.items():
            self.is_curved[number], self.is_quadric[number] = True, False
            self.varies[number] = [axis in surface.level.axes for axis in range(d)]
        self.is_wall = self.varies.sum(axis=1) == 1
        """Which are planes across an axis."""

    def _describe(self, number: int, surface: Surface) -> None:
        d = len(surface.lower)
        if isinstance(surface, Plane):
            self.origins[number], self._slope[number] = surface.point, surface.normal
        elif isinstance(surface, Sphere):
            self.origins[number], self._value[number] = surface.center, -(surface.radius**2)
            self._hessian[number] = 2 * np.eye(d)
        else:
            assert isinstance(surface, LevelSet)
            slopes = [differentiate([surface.level], axis)[0] for axis in range(d)]
            seconds = [second for axis in range(d) for second in differentiate(slopes, axis)]
            program = Program([surface.level, *slopes, *seconds])
            if any(second.axes for second in seconds):
                self._general[number] = surface, program
                return
            jet = np.array(program(by_axis(self.origins[number], False)), float)
            self._hessian[number] = jet[d + 1 :].reshape(d, d)
            step = np.linalg.lstsq(self._hessian[number], jet[1 : d + 1], rcond=_SINGULAR)[0]
            self.origins[number] = np.clip(
                self.origins[number] - step, surface.lower, surface.upper
            )
            jet = np.array(program(by_axis(self.origins[number], False)), float)
            self._value[number], self._slope[number] = jet[0], jet[1 : d + 1]

    def _general_among(self, numbers: Host) -> Iterator[tuple[LevelSet, Program, Host]]:
        for number, (surface, program) in self._general.items():
            if (index := np.flatnonzero(numbers == number)).size:
                yield surface, program, index

    def radii(self) -> Host:
        """About each curved quadric's radius of curvature, and zero for the others."""
        slopes = self._quadrics(np.arange(len(self.surfaces)), self.lower)[1]
        bends = np.abs(self._hessian).max(axis=(1, 2))
        return np.asarray(np.linalg.norm(slopes, axis=1) / np.where(bends > 0, bends, np.inf))

    def level_set(self, number: int) -> LevelSet:
        """One of the surfaces that are no quadrics."""
        return self._general[number][0]

    def _quadrics(self, numbers: Host, points: Host) -> tuple[Host, Host, Host]:
        offsets, slopes = points - self.origins[numbers], self._slope[numbers]
        hessians = self._hessian[numbers]
        gradients = slopes + np.einsum("nij,nj->ni", hessians, offsets)
        values = self._value[numbers] + np.einsum("ni,ni->n", slopes + gradients, offsets) / 2
        return values, gradients, hessians

    def jets(self, numbers: Host, points: Host) -> tuple[Host, Host, Host]:
        """The levels, their gradients and their Hessians."""
        (values, gradients, hessians), d = self._quadrics(numbers, points), points.shape[1]
        for _, program, index in self._general_among(numbers):
            jet = stack(program(by_axis(points[index], False)), len(index)).T
            values[index], gradients[index] = jet[:, 0], jet[:, 1 : d + 1]
            hessians[index] = jet[:, d + 1 :].reshape(-1, d, d)
        return values, gradients, hessians

    def sides(self, table: Host, points: Host) -> Host:
        """For each point, a bit for each surface in its row of a table: whether it is above."""
        rows, slots = np.nonzero(table >= 0)
        numbers, places = table[rows, slots], points[rows]
        values = self._quadrics(numbers, places)[0]
        for surface, _, index in self._general_among(numbers):
            values[index] = surface.values(places[index])
        return np.bincount(rows, (values >= 0) * 2.0**slots, len(points)).astype(int)

    def crossings(
        self, numbers: Host, points: Host, axes: Host, starts: Host, stops: Host
    ) -> tuple[Host, Host]:
        """Which lines, along an axis through each point, cross between two ends, and where."""
        lines, points = np.arange(len(points)), points.copy()
        points[lines, axes] = origins = self.origins[numbers, axes]
        values, gradients, hessians = self._quadrics(numbers, points)
        steps = quadratic_roots(values, gradients[lines, axes], hessians[lines, axes, axes])
        found = [(lines.repeat(2), (origins[:, None] + steps).ravel())]
        for surface, _, index in self._general_among(numbers):
            hits, roots = surface.roots(points[index], axes[index], starts[index], stops[index])
            found.append((index[hits], roots))
        lines, roots = map(np.concatenate, zip(*found, strict=True))
        is_within = (roots > starts[lines]) & (roots < stops[lines])
        return lines[is_within], roots[is_within]

    def contacts(
        self, numbers: Host, points: Host, axes: Host, starts: Host, stops: Host
    ) -> tuple[Host, Host]:
        """The same, but a line that dips less than the gap under a surface touches it in a point.

        Round-off of ε would otherwise part a tangent's double root by √ε.
        """
        lines, roots = self.crossings(numbers, points, axes, starts, stops)
        if self.is_curved[numbers[lines]].any():
            rows, axes, points = np.arange(len(lines)), axes[lines], points[lines]
            points[rows, axes] = roots
            _, gradients, hessians = self.jets(numbers[lines], points)
            slopes, bends = gradients[rows, axes], hessians[rows, axes, axes]
            touches = slopes**2 < 2 * self.gap * np.abs(bends) * np.linalg.norm(gradients, axis=1)
            if len(own := np.flatnonzero(touches)):
                turns = points[own, axes[own]] = roots[own] - slopes[own] / bends[own]
                # An asymptote looks the same, but does not turn where its parabola does.
                left = self.jets(numbers[lines[own]], points[own])[1][rows[: len(own)], axes[own]]
                is_turn = np.abs(left) <= _TURNED * np.abs(slopes[own])
                is_turn |= self.is_quadric[numbers[lines[own]]]
                roots[own[is_turn]] = turns[is_turn]
        return lines, roots

    def meets(self, numbers: Host, lower: Host, upper: Host) -> Host:
        """Whether each surface may pass through a box."""
        middles, halves = (lower + upper) / 2, (upper - lower) / 2
        values, gradients, hessians = self._quadrics(numbers, middles)
        bends = np.einsum("nij,nj->ni", np.abs(hessians), halves) / 2
        found = np.abs(values) <= ((np.abs(gradients) + bends) * halves).sum(axis=1)
        for surface, _, index in self._general_among(numbers):
            found[index] = surface.bounds.may_vanish(lower[index], upper[index])
        overlaps = (self.lower[numbers] <= upper) & (self.upper[numbers] >= lower)
        return np.asarray(found & overlaps.all(axis=1))


def quadratic_roots(values: Host, slopes: Host, bends: Host) -> Host:
    """Both zeros of parabolas with these derivatives at 0. One that is missing is not finite."""
    with np.errstate(all="ignore"):
        # The form of the quadratic formula that cancels nothing, and holds for lines.
        sums = -slopes - np.copysign(np.sqrt(slopes**2 - 2 * bends * values), slopes)
        return np.column_stack([2 * values / sums, sums / bends])


def parts_of(surface: Surface) -> list[Surface]:
    """A level set of one coordinate is some planes."""
    if not isinstance(surface, LevelSet) or len(surface.level.axes) != 1:
        return [surface]
    (axis,), lower, upper = surface.level.axes, surface.lower, surface.upper
    roots = surface.crossings(lower[None], axis, lower[axis], upper[axis])[0]
    return [Plane.across(axis, root, lower, upper) for root in roots.tolist()]


def _moved(surface: Surface, offset: Host) -> Surface:
    box = surface.lower + offset, surface.upper + offset
    if isinstance(surface, Plane):
        return Plane(surface.point + offset, surface.normal, *box)
    back = {
        nodes.coordinate(a): nodes.coordinate(a) - step for a, step in enumerate(offset.tolist())
    }
    return LevelSet(nodes.substitute([surface.level], back)[0], *box)
