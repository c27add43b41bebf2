"""Where a loss is evaluated: the points, their weights, and the terms that count at each."""

import functools
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rfsolve import limits
from rfsolve.arrays import Host, whole_number
from rfsolve.errors import ProblemError
from rfsolve.geometry.domains import Domain
from rfsolve.geometry.placement import MIDPOINTS, Sample
from rfsolve.geometry.points import read_points
from rfsolve.geometry.regions import Patch, Region
from rfsolve.problem.rows import describe_point
from rfsolve.training.patches import dimension_of, locate, measure, passing, rule
from rfsolve.training.terms import Term

# The paper's count, for conditions that are not a finite set of points.
_DEFAULT_COUNT = 100


class Group(NamedTuple):
    """Points at which the same terms count."""

    sample: Sample
    terms: tuple[Term, ...]


@dataclass(frozen=True)
class Placer:
    """Reads the ``interior=`` or ``boundary=`` argument of a loss.

    The weights are those of an integral if ``integrates``, and otherwise add up to one.
    """

    name: str
    domain: Domain
    terms: Sequence[Term]
    integrates: bool
    gauss: bool
    rng: np.random.Generator

    def groups(self, given: Any) -> list[Group]:
        """The points for a count, an array, or a mapping from regions to either."""
        if not self.terms:
            if given is not None and not np.isscalar(given) and len(given):
                raise ProblemError(f"{self.name} points were given, but no term counts there")
            return []
        if np.isscalar(given) and given == 0:
            return []
        whole = functools.reduce(operator.or_, dict.fromkeys(t.region for t in self.terms))
        by_region = isinstance(given, Mapping) and all(
            isinstance(key, Region | Domain) for key in given
        )
        requests = (
            [(self._part(whole, key), value) for key, value in given.items()]
            if by_region
            else [(whole, given)]
        )
        groups = [
            group
            for region, request in requests
            for patch, sample in self._place(region, request)
            for group in self._split(patch, sample)
        ]
        for term in self.terms:
            if not any(term in group.terms for group in groups):
                raise ProblemError(
                    f"no point falls where {term} counts: give more {self.name} points, or name "
                    f"its region, as in {self.name}={{region: count, ...}}"
                )
        total = 1.0 if self.integrates else sum(g.sample.weights.sum() for g in groups)
        return [Group(s._replace(weights=s.weights / total), terms) for s, terms in groups]

    def _part(self, whole: Region, key: Region | Domain) -> Region:
        region = self.domain.region(key)
        try:
            return region & whole
        except ProblemError:
            raise ProblemError(f"{self.name} names {key}, where no such term counts") from None

    def _place(self, region: Region, request: Any) -> Iterator[tuple[Patch, Sample]]:
        if request is None or np.isscalar(request):
            count = None if request is None else whole_number(request, self.name, 1)
            yield from self._draw(region, count)
            return
        extent = self.domain.extent
        given = read_points(request, extent.frame, extent.axes)
        if not len(given.array):
            return
        size = sum(map(measure, region.patches)) if self.integrates or self.gauss else None
        weight = 1.0 if size is None else size / len(given.array)
        left = given.array
        for patch in region.patches:
            held, sample = locate(patch, left, given.precision)
            yield patch, sample._replace(weights=np.full(len(sample.points), weight))
            left = left[~held]
        if len(left):
            place = describe_point(extent, left[0]) if np.isfinite(left[0]).all() else left[0]
            raise ProblemError(f"the {self.name} point at {place} is outside {region}")

    def _draw(self, region: Region, count: int | None) -> Iterator[tuple[Patch, Sample]]:
        """Take every isolated point, and share the rest of the count by measure."""
        box, weighted = self.domain.extent.box, self.integrates or self.gauss
        isolated = [(p, p.nodes(MIDPOINTS, box)) for p in region.patches if not dimension_of(p)]
        extended = [patch for patch in region.patches if dimension_of(patch)]
        taken = sum(len(sample.points) for _, sample in isolated)
        if count is None:
            count = taken + max(_DEFAULT_COUNT, len(extended)) * bool(extended)
        limits.COORDINATES.require(count * len(box.lower))
        if count < taken + len(extended):
            raise ProblemError(
                f"{region} needs at least {taken + len(extended)} {self.name} points"
            )
        sizes = [measure(p) if weighted or len(extended) > 1 else 1.0 for p in extended]
        cuts = [n for t in self.terms for n in (t.stated.residual, *_masks(t.region))]
        for patch, size, share in zip(extended, sizes, _shares(count - taken, sizes), strict=True):
            part = Region(region.extent, [patch], str(region))
            sample = rule(part.cut_at(cuts), share) if self.gauss else None
            if sample is None:
                weights = np.full(share, size / share if weighted else 1.0)
                sample = part.draw(share, self.rng)._replace(weights=weights)
            yield patch, sample
        # With nothing else to draw from, as at the ends of an interval, the points repeat in turn.
        turns = np.arange(taken if extended or weighted else count) % max(taken, 1)
        for patch, sample in isolated:
            yield patch, sample.take(turns[(turns >= 0) & (turns < len(sample.points))])
            turns = turns - len(sample.points)

    def _split(self, patch: Patch, sample: Sample) -> Iterator[Group]:
        if not len(sample.points):
            return
        counts = np.column_stack([passing(term.region, patch, sample) for term in self.terms])
        patterns, first, which = np.unique(counts, axis=0, return_index=True, return_inverse=True)
        for i in np.argsort(first):
            terms = tuple(t for t, counted in zip(self.terms, patterns[i], strict=True) if counted)
            yield Group(sample.take(which.ravel() == i), terms)


def subsample(groups: Sequence[Group], count: int, rng: np.random.Generator) -> list[Group]:
    """Some of the points, without repeats, weighted so that sums over them are unbiased."""
    sizes = [len(group.sample.points) for group in groups]
    if count >= sum(sizes):
        return list(groups)
    chosen, batch = np.sort(rng.choice(sum(sizes), count, replace=False)), []
    for (sample, terms), size in zip(groups, sizes, strict=True):
        part = sample.take(chosen[(chosen >= 0) & (chosen < size)])
        chosen = chosen - size
        if len(part.points):
            batch.append(Group(part._replace(weights=part.weights * sum(sizes) / count), terms))
    return batch


def _masks(region: Region) -> list[Any]:
    return [patch.mask for patch in region.patches]


def _shares(count: int, sizes: Sequence[float]) -> list[int]:
    """Whole numbers in proportion to the sizes, each at least one, that add up to the count."""
    if not sizes:
        return []
    ideal: Host = count * np.array(sizes) / sum(sizes)
    shares = np.maximum(1, ideal.astype(int))
    while excess := int(np.sign(shares.sum() - count)):
        shares[np.argmax(np.where(shares > excess, excess * (shares - ideal), -np.inf))] -= excess
    return [int(share) for share in shares]
