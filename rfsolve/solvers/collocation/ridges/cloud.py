"""The one cell of a domain of many dimensions: pools of random points, and products on them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from rfsolve.arrays import Host
from rfsolve.context import Context
from rfsolve.discrete.collocation.family import FeatureFamily
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.errors import ProblemError
from rfsolve.geometry.placement import Placement, Random, Sample, concatenate
from rfsolve.geometry.regions import Region
from rfsolve.models.features import Features
from rfsolve.problem.narrow.summits import near_summits
from rfsolve.problem.rows import Relation
from rfsolve.solvers.collocation.ridges.footprint import Footprint
from rfsolve.solvers.collocation.ridges.pools import Pooled
from rfsolve.solvers.collocation.ridges.products import Products
from rfsolve.solvers.collocation.ridges.terms import Term, degree
from rfsolve.symbolic.nodes import Axes, Symbol

# Points of each region: so many for each feature, and so many more for each axis and in any case.
_PER_FEATURE, _PER_AXIS, _LEAST_POINTS = 1.6, 8, 400
# The squares of so many random features stand for those of all.
_LEVERAGE_TERMS = 24
# One point in so many is pushed outwards, by between so many standard deviations.
_PER_PUSH, _PUSH = 5, (2.0, 7.0)


@dataclass(frozen=True, eq=False)
class _Chosen(FeatureFamily):
    """Features that a search has chosen, by the axes of their symbols."""

    chosen: Mapping[Axes, Features]
    counted: Callable[[object, int, int], None]

    def make_room(self, system: object, points: int, rows: int) -> None:
        self.counted(system, points, rows)

    def features(self, symbol: Symbol, degrees: tuple[int, ...]) -> Features:
        return self.chosen[symbol.axes]

    def nodes(self, degrees: Sequence[int], spare: bool = True) -> Placement:
        """A pooled region has its nodes already, so this serves only the others."""
        return Random(_LEAST_POINTS, self.rng)


class Cloud:
    """A form whose regions are pooled."""

    def __init__(self, space: FeatureSpace, context: Context) -> None:
        form, self.context = space.form, context
        if space.family.activation != "sin":
            raise ProblemError(
                f"past three dimensions the features are sines, not {space.family.activation}: "
                "leave activation out"
            )
        if form.totals or form.problem.measurements:
            raise ProblemError(
                "past three space dimensions, solve takes no rf.integral of an unknown and no "
                "rf.observe; a value at a point can be stated with rf.on(domain.at(point), ...)"
            )
        regions = dict.fromkeys([form.interior, *(r.region for r in form.relations)])
        self.footprint = Footprint(form.problem, context.budget)
        pooled = {region: Pooled(region, context.rng, self.footprint.pool) for region in regions}
        self.regions = list(pooled.values())
        volume = float(sum(pool.weights.sum() for pool in self.regions[0].pools))
        own = [Relation(pooled[r.region], r.residual, r.label) for r in form.relations]
        self.form = replace(
            form, interior=self.regions[0], volume=volume, stated=own, relations=own
        )

    def samples(self, count: int) -> dict[Region, Sample]:
        """About so many uniform points of each region."""
        return {region: region.some(count) for region in self.regions}

    def audit(self) -> dict[Region, Sample]:
        """Many points of each region that no solve has seen, and more on the data's peaks."""
        samples: dict[Region, Sample] = {}
        for region in self.regions:
            fresh = region.fresh()
            own = [r.residual for r in self.form.relations if r.region is region]
            peaks = near_summits(own, region, fresh, self.context.rng) if len(fresh.weights) else ()
            samples[region] = concatenate([fresh, *peaks], len(self.form.extent.axes))
        self.footprint.evaluate(max(len(sample.weights) for sample in samples.values()))
        return samples

    def space(
        self, like: FeatureSpace, features: dict[Axes, Features], leading: Products
    ) -> FeatureSpace:
        """One with some features, by the axes of their symbols, at points that suit the leading."""
        size = max(own.size for own in features.values())
        count = int(_PER_FEATURE * size) + _PER_AXIS * len(self.form.extent.axes) + _LEAST_POINTS
        some = self.context.rng.permutation(leading.size)[:_LEVERAGE_TERMS]
        sampled = self.products([(), *(leading.terms[i] for i in some)], leading.frame)

        def leverage(points: Host) -> Host:
            table, xp = sampled.at(self.reference(points)), self.context.backend.xp
            values = table.matrix(((),), np.ones((1, len(points))))
            values /= self.context.backend.asarray(sampled.gains[:, None])
            return self.context.backend.to_host(xp.sum(values * values, axis=0))

        pushes = self._pushes(leading, count // _PER_PUSH)
        for region in self.regions:
            region.choose(count, leverage, pushes)
        old = like.family
        family = _Chosen(
            old.axes,
            old.activation,
            old.floor,
            old.limits,
            old.skew,
            old.backend,
            old.rng,
            features,
            partial(self.footprint.round, leading),
        )
        return replace(like, form=self.form, family=family)

    def _pushes(self, features: Products, count: int) -> Host:
        """Random steps of a few standard deviations, each along the directions of some term."""
        deviations = {i: ladder.deviation for i, ladder in features.ladders.items()}
        chances = np.array([degree(term) ** 2 for term in features.terms], float)
        steps = np.zeros((count, len(features.weights)))
        for step, k in zip(
            steps,
            self.context.rng.choice(features.size, count, p=chances / chances.sum()),
            strict=True,
        ):
            term = features.terms[k]
            for i, own in term:
                step[i] = deviations[i] * (own / degree(term)) ** 0.5
        steps *= self.context.rng.choice([-1.0, 1.0], steps.shape) * self.context.rng.uniform(
            *_PUSH, (count, 1)
        )
        return np.asarray(np.einsum("nk,kj->nj", steps, features.weights))

    def products(self, terms: Iterable[Term], frame: Host, axes: Axes | None = None) -> Products:
        """The features of some terms; with ``axes``, of those that need no other axis."""
        # Terms of equal width side by side waste the least on padding.
        ordered = sorted(terms, key=lambda term: (len(term), degree(term), term))
        if axes is None or axes == self.form.extent.axes:
            return Products(ordered, frame, self.spread, self.context.backend)
        columns = [self.form.extent.axes.index(axis) for axis in axes]
        frame = frame[: len(frame) * (len(columns) > 1)]
        kept = {i: k for k, i in enumerate(self.directions(axes, len(frame)))}
        own = [tuple((kept[i], p) for i, p in t) for t in ordered if all(i in kept for i, _ in t)]
        return Products(own, frame[:, columns], self.spread[:, columns], self.context.backend)

    def directions(self, axes: Axes, learned: int) -> list[int]:
        """Which of all the directions are those of a symbol's features."""
        dimension = len(self.form.extent.axes)
        return [*map(self.form.extent.axes.index, axes), *range(dimension, dimension + learned)]

    def reference(self, points: Host) -> Host:
        """Points as the features see them, with the domain's box mapped to [-1, 1]^d."""
        box = self.form.extent.box
        return np.asarray((points - (box.lower + box.upper) / 2) / ((box.upper - box.lower) / 2))

    @cached_property
    def spread(self) -> Host:
        """Reference points from the first pools of all regions, which the ladders must reach."""
        pools = [pool.points for pool in self.regions[0].pools]
        pools += [p.points for r in self.regions[1:] for p in r.pools if len(p.weights)]
        return np.asfortranarray(self.reference(np.concatenate(pools)))
