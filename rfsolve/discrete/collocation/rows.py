"""One cell's points and rows, and how much each row weighs."""

import numpy as np

from rfsolve.arrays import Host
from rfsolve.discrete.collocation.objective import objective_rows
from rfsolve.discrete.collocation.partition import Cell
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.geometry.placement import Sample, concatenate
from rfsolve.geometry.regions import Region

# The weight of a condition that a cell cannot meet. At full weight, least squares bends the
# equation for many cells around to hide a singularity, which measured 15 times the error.
YIELDING = 0.1


class CellRows:
    """A cell of a space. Its rows are each relation's points in turn."""

    def __init__(self, space: FeatureSpace, cell: Cell) -> None:
        self.space, self.cell, form, window = space, cell, space.form, cell.window
        self.emphasis = space.zone_weights.get(cell.window.zone, 1.0)
        """The norm of its rows."""
        placement = space.family.nodes(self.cell.degrees)
        samples: list[Sample] = []
        spans: dict[Region, slice] = {}
        for region in dict.fromkeys([form.interior, *(r.region for r in form.relations)]):
            sample = region.nodes(placement, window)
            if extra := space.extra_points.get(region):
                sample = concatenate(
                    [sample, extra.take(window.holds(extra.points))], len(window.lower)
                )
            start = sum(len(s.weights) for s in samples)
            spans[region] = slice(start, start + len(sample.weights))
            samples.append(sample)
        self._spans = [spans[relation.region] for relation in form.relations]
        self._fixed_weights: list[Host] = []
        self.targets = np.zeros(sum(span.stop - span.start for span in self._spans))
        """What each row's residual should be: zero, but for measurements."""
        for relation, weight in form.objective.items():
            sample, targets = objective_rows(form, relation, self.cell)
            start = sum(len(s.weights) for s in samples)
            self._spans.append(slice(start, start + len(targets)))
            self._fixed_weights.append(weight * sample.weights)
            self.targets = np.append(self.targets, targets)
            samples.append(sample)
        self.points = np.concatenate([sample.points for sample in samples])
        dimension = len(window.lower) - form.extent.has_time
        self.normals = np.concatenate(
            [
                np.zeros((len(s.weights), dimension)) if s.normals is None else s.normals
                for s in samples
            ]
        )
        self.measures = np.concatenate([sample.weights for sample in samples])
        self.shares = np.zeros(len(self.points))
        """The share of the whole domain that each interior point stands for."""
        self.shares[spans[form.interior]] = samples[0].weights / form.volume
        self.row_points = np.concatenate([np.arange(s.start, s.stop) for s in self._spans])
        counts = [span.stop - span.start for span in self._spans]
        self.row_relations = np.repeat(np.arange(len(counts)), counts)

    def row_sizes(self) -> tuple[Host, Host]:
        """The norm wanted of each row, or else its weight; and which are the former."""
        sizes = []
        for relation, span in zip(self.space.form.relations, self._spans, strict=False):
            yielding = self.cell.is_singular and not relation.is_interior
            size = self.emphasis * relation.weight * (YIELDING if yielding else 1.0)
            by_measure = relation.is_interior and span.stop > span.start
            sizes.append(
                size * (self._by_measure(span) if by_measure else np.ones(span.stop - span.start))
            )
        is_unit = self.row_relations < len(self.space.form.relations)
        return np.concatenate([*sizes, *self._fixed_weights]), is_unit

    def _by_measure(self, span: slice) -> Host:
        """Weights that make the rows a quadrature; extra points count fully.

        Else the nodes that crowd at the walls outweigh the rest, which measured less accurate,
        and gives eigenvalue problems spurious modes.
        """
        measures = self.measures[span]
        return np.asarray(np.sqrt(np.where(measures > 0, measures / measures.max(), 1.0)))
