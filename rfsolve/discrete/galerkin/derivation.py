"""Deriving a weak form from the equations as they are written, if they have one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rfsolve.discrete.galerkin.form import Form
from rfsolve.discrete.galerkin.kernel import Kernel
from rfsolve.geometry.branches import is_opaque
from rfsolve.geometry.placement import Quadrature
from rfsolve.geometry.regions import Patch, Region, face_mask
from rfsolve.geometry.sweep import MOST_SWEPT_DIMENSIONS
from rfsolve.geometry.switches import switch_levels
from rfsolve.problem.evolution import STEADY, Timing
from rfsolve.problem.fluxes import Law, balance_law, eliminated, is_first_order
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import GRADIENT, ONE, TIME, ZERO, Node, Symbol
from rfsolve.symbolic.program import Program, by_axis, stack

# Random points of the domain's box at which the laws must be elliptic.
_TRIALS = 200
# Each constraint costs a solve, and many given points are data, which least squares fits.
_MOST_CONSTRAINTS = 64
# Spare ones, for each field and axis. More than pin a few loose bodies have dependent loads.
_MOST_SPARE = 4


def weak_form(
    problem: Problem, held: Sequence[Symbol] = (), timing: Timing = STEADY
) -> Form | None:
    """The form of a steady, elliptic system of second order; None for any other equations."""
    extent = problem.domain.extent
    d = len(extent.axes)
    if extent.has_time or d > MOST_SWEPT_DIMENSIONS:
        return None
    relations = [r for r in eliminated(problem.relations) if r.residual is not ZERO]
    equations = [r for r in relations if r.is_interior and r.residual.axes - {TIME}]
    symbols = [symbol for symbol in problem.symbols if symbol.axes]
    second = {j.payload.symbol for r in equations for j in r.jets if len(j.payload.axes) > 1}
    traced = [symbol for symbol in symbols if symbol in second]
    values = {*map(nodes.jet, traced)}
    sloped = {*traced, *(symbol for symbol, rate in timing.rates.items() if rate.stored in values)}
    balances = [r for r in equations if any(len(jet.payload.axes) > 1 for jet in r.jets)]
    pointwise = [r for r in equations if r not in balances]
    if not traced or len(balances) != len(traced) or len(equations) != len(symbols):
        return None
    laws = [law for r in balances if (law := balance_law(r.written, sloped, d, held))]
    if len(laws) < len(balances) or not (order := _pairing(problem, laws, traced, timing.instant)):
        return None
    conditions, constraints = _sorted_out([r for r in relations if r not in equations])
    if d == 1:
        conditions, surplus = _without_surplus(conditions, len(traced), timing.instant)
        constraints += surplus
    constraints = [*problem.totals, *constraints]
    form = Form(
        problem,
        traced + [symbol for symbol in symbols if symbol not in second],
        [symbol for symbol in problem.symbols if not symbol.axes],
        len(traced),
        [laws[i] for i in order] + [Law(r.residual, [ZERO] * d) for r in pointwise],
        [r.label for r in [*(balances[i] for i in order), *pointwise]],
        conditions,
        constraints,
        held,
        timing=timing,
    )
    masks = [p.mask for r in [*conditions, *constraints] for p in r.region.patches]
    is_plain = (
        all(patch.mask is ONE for r in equations for patch in r.region.patches)
        and all(p.kind == "boundary" for r in conditions for p in r.region.patches)
        and all(p.mask is ONE for r in constraints for p in r.region.patches if p.kind == "points")
        and not any(problem.names_a_seam(r.region) for r in conditions + constraints)
        and not any(map(is_opaque, switch_levels(masks)))
        and is_first_order([r.residual for r in pointwise + conditions + constraints], sloped)
        and is_first_order([rate.stored for rate in timing.rates.values()], sloped)
    )
    is_few = len(form.sums) - len(held) <= _MOST_CONSTRAINTS
    return (
        form if is_plain and is_few and 0 <= form.spare <= _MOST_SPARE * len(symbols) * d else None
    )


def _sorted_out(relations: list[Relation]) -> tuple[list[Relation], list[Relation]]:
    """The boundary conditions, with repeats joined, and the constraints."""
    conditions: dict[Node, Relation] = {}
    constraints = []
    for stated in relations:
        region = stated.region.with_ends_as_faces()
        if stated.is_interior or all(patch.kind == "points" for patch in region.patches):
            constraints.append(stated)
            continue
        if twin := conditions.get(stated.residual):
            region = Region(region.extent, twin.region.patches + region.patches, str(region))
        conditions[stated.residual] = Relation(region, stated.residual, stated.label)
    return list(conditions.values()), constraints


def _without_surplus(
    conditions: list[Relation], count: int, instant: float
) -> tuple[list[Relation], list[Relation]]:
    """In one dimension, conditions past so many at an end are constraints at that point.

    Those that give values are kept first.
    """
    if not conditions:
        return [], []
    kept, surplus, extent = list(conditions), [], conditions[0].region.extent
    assert extent.solid is not None
    ends = Patch(extent, "boundary").nodes(Quadrature(1), extent.box)
    assert ends.normals is not None
    masks = Program([condition.region.mask_of("boundary") for condition in conditions])
    holds = (
        stack(
            masks({0: ends.points[:, 0], TIME: np.array(instant)}, ends.normals), len(ends.points)
        )
        > 0
    )
    order = np.argsort([bool(r.residual.traits & GRADIENT) for r in conditions], kind="stable")
    for point, normal, own in zip(ends.points, ends.normals[:, 0], holds.T, strict=True):
        for number in order[own[order]][count:].tolist():
            stated, here = kept[number], ~face_mask(extent.solid, 0, float(point[0]))
            patches = [replace(patch, mask=patch.mask & here) for patch in stated.region.patches]
            kept[number] = Relation(
                Region(extent, patches, str(stated.region)), stated.written, stated.label
            )
            pin = Region(extent, [Patch(extent, "points", points=point[None])], str(stated.region))
            fixed = {nodes.normal(0, 1): nodes.constant(float(normal))}
            surplus.append(
                Relation(pin, nodes.substitute([stated.residual], fixed)[0], stated.label)
            )
    return kept, surplus


def _pairing(problem: Problem, laws: list[Law], traced: list[Symbol], instant: float) -> list[int]:
    """For each symbol, a law that diffuses it in every direction; nothing if there is none."""
    extent, d, count = problem.domain.extent, len(laws[0].flux), len(traced)
    assert extent.solid is not None
    rng = np.random.default_rng(0)
    points = rng.uniform(extent.box.lower, extent.box.upper, (_TRIALS, d))
    points = (
        points[inside] if (inside := extent.solid.inside(points)).any() else extent.somewhere[None]
    )
    fluxes = [part for law in laws for part in law.flux]
    gradients = [nodes.jet(symbol, (axis,)) for symbol in traced for axis in range(d)]
    inputs = list(dict.fromkeys(gradients + nodes.unknown_jets(fluxes)))
    kernel = Kernel(fluxes, inputs)
    trials = rng.uniform(0.01, 0.1, (len(kernel.used), len(points)))
    coordinates = {**by_axis(points, False), TIME: np.full(len(points), instant)}
    slopes = kernel.programs[1](kernel.programs[1].data(coordinates), trials)
    tensors = np.zeros((count, count, len(points), d, d))
    for (row, k), slope in zip(kernel.slopes, slopes, strict=True):
        if k < len(gradients):
            tensors[row // d, k // d, :, row % d, k % d] = slope
    # A trial state may be out of a law's range, and then says nothing.
    is_known = np.isfinite(tensors).all(axis=(0, 1, 3, 4))
    tensors = tensors[:, :, is_known]
    values = np.linalg.eigvalsh(tensors + tensors.mT)
    strengths = (np.sign(values[..., 0]) * np.sign(values[..., -1]) > 0) * np.abs(values).min(
        axis=3
    )
    strengths = strengths.min(axis=2, initial=np.inf)
    order = [-1] * count
    for law in np.argsort(np.count_nonzero(strengths, axis=1), kind="stable").tolist():
        if not strengths[law].any():
            return []
        order[symbol := int(strengths[law].argmax())] = law
        strengths[:, symbol] = 0.0
    return order
