"""Measurements, which a solution is fitted to."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rfsolve.arrays import Host, real_array, unmasked
from rfsolve.backend import to_host
from rfsolve.errors import ProblemError
from rfsolve.geometry.extents import Extent
from rfsolve.geometry.placement import Sample
from rfsolve.geometry.points import read_points
from rfsolve.geometry.regions import Patch, Region
from rfsolve.problem.integrals import unknowns_in, widest_domain
from rfsolve.problem.rows import Relation, describe_point
from rfsolve.symbolic import nodes
from rfsolve.symbolic.expression import Expr, as_expr
from rfsolve.symbolic.nodes import COMPLEX, NORMAL, ONE, TWO, UNKNOWN, ZERO, Axes, Node, Symbol


@dataclass(frozen=True, eq=False)
class Observation:
    """Values of an expression at points of an extent, with a row for each point."""

    expression: Expr
    extent: Extent
    points: Host
    values: Host
    noise: Host | None

    def __repr__(self) -> str:
        return f"{len(self.points)} observations of {self.expression}"

    def parts(self) -> Iterator[tuple[Node, Host, Host | None]]:
        """Each real quantity that was measured, with its values and their noise."""
        for column, entry in enumerate(self.expression.nodes):
            noise = None if self.noise is None else self.noise[:, column]
            for part in (np.real, np.imag) if entry.traits & COMPLEX else (np.real,):
                yield nodes.call(part, entry), part(self.values[:, column]), noise


class Measurement(Relation):
    """One real quantity of an observation. Its residual is to be near the ``values``, not zero."""

    def __init__(
        self, extent: Extent, source: Observation, quantity: Node, values: Host, noise: Host | None
    ) -> None:
        # Along an axis that the quantity lacks, any position will do.
        self.points = np.tile(extent.somewhere, (len(values), 1))
        self.points[:, [extent.axes.index(axis) for axis in source.extent.axes]] = source.points
        if nodes.fixed_tests([quantity]):
            # On an interface, the material and the field must come from the same side.
            self.points = extent.inward(extent.aside(self.points))
        self.source, self.values, self.noise = source, values, noise
        region = Region(extent, [Patch(extent, "points", points=self.points)], str(source))
        super().__init__(region, quantity, f"the {source}")

    def until(self, time: float) -> tuple[Sample, Host]:
        """The points up to a time, weighted by one over any noise, and the values there."""
        kept, normals = np.flatnonzero(self.points[:, 0] <= time), None
        weights = np.ones(len(kept)) if self.noise is None else 1 / self.noise[kept]
        if self.residual.traits & NORMAL:
            normals = self.region.extent.normals(self.source.points[kept])
        return Sample(self.points[kept], weights, normals), self.values[kept]

    def as_condition(self) -> Relation:
        """The relation that meets the values exactly; repeated ones count as their mean."""
        places, which = np.unique(self.points, axis=0, return_inverse=True)
        means = np.bincount(which, self.values) / np.bincount(which)
        table = dict(zip(map(tuple, places.tolist()), means.tolist(), strict=True))
        extent = self.region.extent

        def values(coordinates: Mapping[int, Host], axes: Axes) -> Host:
            columns = (coordinates[axis].tolist() for axis in extent.axes)
            return np.array([table[point] for point in zip(*columns, strict=True)])

        measured = nodes.jet(Symbol("measured", extent.axes, values=values))
        return Relation(self.region, self.residual - measured, self.label)


def observe(expression: Any, points: Any, values: Any, noise: Any = None) -> Observation:
    """Fit the solution to measurements of any expression.

    ``values`` has an entry for each point, with components on its last axis. ``noise`` is their
    standard deviation: one number, one for each component, or one for each value. Without it, the
    noise is estimated from the misfit.
    """
    e = as_expr(expression)
    if (domain := widest_domain(unknowns_in(e.nodes))) is None:
        raise ProblemError(f"rf.observe takes an expression of an rf.Field first, unlike {e}")
    extent = _observed_extent(e, domain.extent, points)
    given = read_points(points, extent.frame, extent.axes)
    if not len(given.array):
        raise ProblemError(f"there are no observations of {e}")
    if (outside := ~extent.contains(given.array, given.precision)).any():
        place = describe_point(extent, given.array[outside][0])
        raise ProblemError(f"the observation of {e} at {place} is outside {domain}")
    if e.has(NORMAL) and np.isnan(extent.normals(given.array)).any():
        raise ProblemError(f"{e} has a normal, so it can be observed only on the boundary")

    shape, rows = (*given.shape, *e.shape), (len(given.array), e.entries.size)
    values = _values(e, to_host(values), given.shape)
    spread = None if noise is None else _noise(noise, shape, given.shape).reshape(rows)
    inside = np.clip(given.array, extent.box.lower, extent.box.upper)
    return Observation(e, extent, inside, values.reshape(rows), spread)


def _observed_extent(e: Expr, extent: Extent, points: Any) -> Extent:
    """Time alone for what depends on nothing else, such as a total, if the points are times."""
    if extent.solid is None or any(node.axes != {nodes.TIME} for node in e.nodes):
        return extent
    if isinstance(points, Mapping):
        are_times = len(points) == 1
    else:
        are_times = np.ndim(points) < 2 or np.shape(points)[-1] == 1
    return Extent(None, extent.span, extent.frame) if are_times else extent


def _values(e: Expr, given: Any, of_points: tuple[int, ...]) -> Host:
    name, shape = f"the observed values of {e}", (*of_points, *e.shape)
    is_complex = e.has(COMPLEX) and np.iscomplexobj(unmasked(given, name))
    values = np.array(given if is_complex else real_array(given, name))
    flat = (math.prod(of_points), *e.shape)
    if values.squeeze().shape not in (_squeezed(shape), _squeezed(flat)):
        raise ProblemError(f"{name} need shape {shape}, not {values.shape}")
    if not np.isfinite(values).all():
        raise ProblemError(f"{name} have NaN or infinity: leave those out")
    return values


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def _noise(noise: Any, shape: tuple[int, ...], of_points: tuple[int, ...]) -> Host:
    spread = real_array(to_host(noise), "noise")
    if not (np.isfinite(spread) & (spread > 0)).all():
        raise ProblemError("noise is a positive standard deviation; leave it out for exact data")
    components = shape[len(of_points) :]
    if spread.size == np.prod(shape):
        return spread.reshape(shape).copy()
    if spread.size > 1 and spread.shape != components:
        if spread.size != np.prod(of_points):
            raise ProblemError(
                f"noise of shape {spread.shape} does not fit values of shape {shape}"
            )
        spread = spread.reshape(of_points + (1,) * len(components))
    return np.broadcast_to(spread.squeeze() if spread.size == 1 else spread, shape).copy()


def density_of(penalty: Relation, volume: float) -> float:
    """What a regulariser's measure counts for, in a domain of some volume.

    A function of space alone, or of time alone, is integrated only over that.
    """
    axes, span = penalty.residual.axes, penalty.region.extent.span
    if not span or not axes or penalty.region.patches[0].instant is not None:
        return 1.0
    duration = span[1] - span[0]
    return (
        duration / volume if axes == {nodes.TIME} else 1.0 if nodes.TIME in axes else 1 / duration
    )


def square_roots(density: Node) -> list[Node]:
    """Graphs whose squares add up to a regulariser's density, as linear as its form allows."""
    roots, pending = [], [(density, ONE)]
    while pending:
        node, factor = pending.pop()
        a, b = node.args[:2] if len(node.args) == 2 else (ZERO, ZERO)
        if not node.traits & UNKNOWN:
            continue
        if node.op is np.add:
            pending += (a, factor), (b, factor)
        elif node.op in (np.multiply, np.divide) and not b.traits & UNKNOWN:
            pending.append((a, nodes.call(node.op, factor, b)))
        elif node.op is np.multiply and not a.traits & UNKNOWN:
            pending.append((b, factor * a))
        else:
            roots.append(_square_root(node, factor))
    return roots


def _square_root(term: Node, factor: Node) -> Node:
    if term.op in (np.subtract, np.negative) or (factor.op == "constant" and factor.payload < 0):
        raise ProblemError("a regulariser is a sum of terms that cannot be negative")
    base, last = (term.args[0], term.args[-1]) if term.args else (term, term)
    is_square = (term.op is np.multiply and last is base) or (term.op is np.power and last is TWO)
    return nodes.call(np.sqrt, factor) * (base if is_square else nodes.call(np.sqrt, term))
