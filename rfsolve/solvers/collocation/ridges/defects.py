"""What a function leaves of one relation at some points, and the error that this stands for."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.geometry.placement import Sample
from rfsolve.geometry.regions import Region
from rfsolve.problem.rows import Relation
from rfsolve.results.expansion import Functions
from rfsolve.solvers.collocation.ridges.cloud import Cloud

# The step of difference quotients on [-1, 1], which balances truncation against rounding.
_STEP = 1e-7
# Points, and entries of gradients, from which a residual's wavenumbers are measured.
_LEAST_POINTS, _GRADIENT_ENTRIES = 24, 1500
# A residual may hide a part that is this much smoother than the whole.
_SMOOTHER = 2.0
# No term varies faster than this. A residual that seems to is round-off.
_FASTEST = 60.0


class Defect:
    """A relation's ``residuals`` and ``factors`` at a sample."""

    def __init__(
        self, cloud: Cloud, relation: Relation, functions: Functions, sample: Sample
    ) -> None:
        self.cloud, self.relation, self.functions, self.sample = cloud, relation, functions, sample
        self.jets = [jet.payload for jet in relation.jets]
        values = functions.jets(self.jets, sample.points)
        self.residuals, self.factors = relation.at(sample).linearise(values)
        self._halves = (cloud.form.extent.box.upper - cloud.form.extent.box.lower) / 2

    def at(self, sample: Sample) -> Defect:
        """The same at other points."""
        return Defect(self.cloud, self.relation, self.functions, sample)

    def thinned(self, count: int) -> Defect:
        """The same at fewer of the points."""
        index = self.cloud.context.rng.permutation(len(self.residuals))[:count]
        return self.at(self.sample.take(index))

    def at_one_time(self) -> Defect:
        """The same with every point at the first one's time, if there is time."""
        points = self.sample.points.copy()
        points[:, : self.cloud.form.extent.has_time] = points[0, 0]
        return self.at(self.sample._replace(points=points))

    def error(self, sizes: Host) -> float:
        """The residual over the terms that errors as large as the fields' ``sizes`` would give.

        Such errors vary across the domain, or in an equation about as fast as its residual does.
        """
        cloud, first = self.cloud, int(self.cloud.form.extent.has_time)
        pairs = zip(cloud.form.fields, sizes, strict=True)
        by_symbol = {cloud.form.symbols[i]: size for own, size in pairs for i in own}
        columns = [[cloud.form.extent.axes.index(axis) for axis in jet.axes] for jet in self.jets]
        typical = [
            by_symbol[j.symbol] / self._halves[c].prod()
            for j, c in zip(self.jets, columns, strict=True)
        ]
        terms = np.abs(self.factors) * np.array(typical)[:, None]
        weights = self.sample.weights / self.sample.weights.max()
        weights, squares = weights / weights.sum(), (terms**2).sum(axis=0)
        # However rough a residual is, its mean is not.
        mean = (weights @ self.residuals) ** 2 / (weights @ squares + UNDERFLOW)
        if self.relation.is_interior:
            wavenumbers = np.pad(self._wavenumbers() / _SMOOTHER, (first, 0))
            rough = np.array([[wavenumbers[c].prod()] for c in columns])
            squares = np.fmax(squares, (terms * rough).sum(axis=0) ** 2)
        residual = weights @ self.residuals**2
        ratio = residual and np.maximum(residual / (weights @ squares), mean)
        return float(np.sqrt(ratio)) if np.isfinite(ratio) else np.inf

    def _wavenumbers(self) -> Host:
        """How fast the residual varies along each space axis; medians ignore its steep edges."""
        few = self.thinned(max(_LEAST_POINTS, _GRADIENT_ENTRIES // len(self._halves)))
        ratios = np.median(np.abs(few.gradients), axis=0) / np.median(np.abs(few.residuals))
        return np.asarray(np.nan_to_num(ratios, posinf=0.0).clip(max=_FASTEST))

    @cached_property
    def gradients(self) -> Host:
        """The residual's difference quotients along the space axes of [-1, 1]^d, by points."""
        (points, _, normals), first = self.sample, int(self.cloud.form.extent.has_time)
        count, size = len(points), points.shape[1] - first
        self.cloud.footprint.evaluate(size * count)
        # Inwards, since the data need not exist outside.
        outward = self.cloud.reference(points)[:, first:]
        outward = outward if normals is None else np.where(normals == 0, outward, normals)
        steps = np.where(outward > 0, -_STEP, _STEP)
        moved, columns = np.repeat(points[None], size, axis=0), np.arange(size)
        moved[columns, :, columns + first] += (steps * self._halves[first:]).T
        stencil = self.sample.take(np.tile(np.arange(count), size))
        shifted = self.at(stencil._replace(points=moved.reshape(size * count, -1))).residuals
        return np.asarray((shifted.reshape(size, count) - self.residuals).T / steps)


def defects(cloud: Cloud, functions: Functions, samples: dict[Region, Sample]) -> list[Defect]:
    """The defect of each relation, at the sample of its region."""
    pairs = ((relation, samples[relation.region]) for relation in cloud.form.relations)
    return [Defect(cloud, r, functions, sample) for r, sample in pairs if len(sample.weights)]
