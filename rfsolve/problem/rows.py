"""One real scalar equation on a region, and the rows that it gives at points."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from rfsolve.arrays import Host
from rfsolve.errors import ProblemError
from rfsolve.geometry.extents import Extent
from rfsolve.geometry.partition import Window
from rfsolve.geometry.placement import Collocation, Sample
from rfsolve.geometry.regions import Region
from rfsolve.symbolic import nodes
from rfsolve.symbolic.derivatives import is_linear, partials
from rfsolve.symbolic.nodes import TIME, ZERO, Node
from rfsolve.symbolic.program import StagedProgram, by_axis, stack

_SCAN_POINTS = 1500


class Relation:
    """``residual == 0`` on a region.

    The residual is a function of the coordinates and of ``jets``, the values and derivatives of
    unknowns. Its partial derivatives by them, the ``factors``, give the rows of the Jacobian.
    """

    def __init__(self, region: Region, residual: Node, label: str, weight: float = 1.0) -> None:
        self.region, self.label, self.weight = region, label, weight
        self.written, self.residual = residual, nodes.expanded(residual)
        """The residual with its fluxes still marked, and without."""
        self.jets = nodes.unknown_jets([self.residual])

    def __repr__(self) -> str:
        return self.label

    def moved(self, region: Region, residual: Node) -> Relation:
        """The relation on another region. If its residual stays, so does all derived from that."""
        if residual is not self.residual:
            return Relation(region, residual, self.label, self.weight)
        twin = self.on(region)
        twin.program, twin.is_linear = self.program, self.is_linear
        return twin

    def on(self, region: Region) -> Relation:
        """The same on another region, with whatever has been derived so far."""
        twin = copy.copy(self)
        twin.region = region
        return twin

    @cached_property
    def factors(self) -> list[Node]:
        """The residual's partial derivative by each jet."""
        (slopes,) = partials([self.residual], set(self.jets))
        return [slopes.get(jet, ZERO) for jet in self.jets]

    @property
    def has_slope(self) -> bool:
        """Whether any factor is not zero. The last jets' are cheap, and nearly always tell."""
        (last,) = partials([self.residual], self.jets[-2:])
        return bool({*last.values()} - {ZERO} or {*self.factors} - {ZERO})

    @cached_property
    def is_linear(self) -> bool:
        """Whether the residual is affine in the unknowns."""
        return is_linear(self.residual, self.factors)

    @property
    def is_interior(self) -> bool:
        """Whether this is a differential equation of the domain, not a condition."""
        return all(p.kind == "interior" and p.instant is None for p in self.region.patches)

    @cached_property
    def program(self) -> StagedProgram:
        """Computes the residual, then the factors."""
        return StagedProgram([self.residual, *self.factors], self.jets)

    def at(self, sample: Sample) -> Rows:
        """The rows at some points of the region."""
        return Rows(self, sample)


class Rows:
    """A relation at fixed points, with its data evaluated once."""

    def __init__(self, relation: Relation, sample: Sample) -> None:
        self.relation, self.count = relation, len(sample.points)
        extent = relation.region.extent
        self.data = relation.program.data(by_axis(sample.points, extent.has_time), sample.normals)
        if not all(np.isfinite(values).all() for values in self.data):
            # Data in a branch that is not taken may be anything, so judge by the results.
            trials = (self.linearise(np.full((len(relation.jets), 1), v)) for v in (0.5, 2.0))
            bad = np.logical_and(*(~np.isfinite(r + f.sum(axis=0)) for r, f in trials))
            if bad.any():
                place = describe_point(extent, sample.points[bad.argmax()])
                raise ProblemError(f"the data of {relation} are NaN or infinite at {place}")

    def linearise(self, jets: Host | Sequence[Host]) -> tuple[Host, Host]:
        """The residuals ``(n,)`` and factors ``(jets, n)`` at the jets' values ``(jets, n)``."""
        values = stack(self.relation.program(self.data, jets), self.count)
        return values[0], values[1:]


def require_finite(relations: Sequence[Relation], window: Window) -> None:
    """Raise if some data are NaN or infinite at points that are spread over a window."""
    for region in dict.fromkeys(relation.region for relation in relations):
        axes = region.extent.axes
        counts = dict.fromkeys(axes, round(_SCAN_POINTS ** (1 / len(axes))))
        if len((sample := region.nodes(Collocation(counts, 0.07), window)).weights):
            for relation in (own for own in relations if own.region is region):
                relation.at(sample)


def describe_point(extent: Extent, point: Host) -> str:
    """A point as text for a message."""
    frame = extent.frame
    names = (frame.time_name if axis == TIME else frame.names[axis] for axis in extent.axes)
    # Rounded to the domain's size, so that 1e-17 reads as 0.
    digits = 6 - np.ceil(np.log10(extent.box.upper - extent.box.lower)).astype(int)
    shown = (round(float(x), int(n)) + 0.0 for x, n in zip(point, digits, strict=True))
    return ", ".join(f"{name} = {x:.12g}" for name, x in zip(names, shown, strict=True))
