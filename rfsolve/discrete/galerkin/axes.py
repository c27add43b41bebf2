"""Faces at which the laws are singular, as on an axis of revolution, and need no condition.

Near such a face a field goes as r^s, where s is a root of Frobenius's indicial equation. If only
one root gives a bounded field, the laws times a power of r pass no flux, and that is the condition.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rfsolve.arrays import EPSILON
from rfsolve.discrete.galerkin.form import Form
from rfsolve.discrete.galerkin.kernel import Sampled, Site
from rfsolve.geometry.regions import Patch, Region, face_mask
from rfsolve.problem.fluxes import Law
from rfsolve.problem.rows import Relation
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import TIME, UNKNOWN

# The distances from a face at which the laws are compared, relative to the coordinates, and the
# points at each. They are as small as round-off allows, since a thin wire is no axis.
_DISTANCES, _TRIALS = EPSILON * np.array([1e4, 1e5]), 16
# Exponents that are this close are equal.
_CLOSE = 1e-2
# A greater power would leave the cells at the face with no weight. Any is consistent.
_MOST_POWER = 4


def with_axes(form: Form) -> Form:
    """The form with a flux of zero through each such face, whatever was stated there."""
    extent, masks, laws = form.problem.domain.extent, [], form.laws
    assert extent.solid is not None
    leaves = (node for node in nodes.walk(form.interior.slopes.values()) if not node.args)
    varying = {axis for node in leaves if not node.traits & UNKNOWN for axis in node.axes}
    for axis in sorted(varying - {TIME, *form.problem.periods}):
        for position, inward in (extent.box.lower[axis], 1), (extent.box.upper[axis], -1):
            if (power := _lacking_power(form, axis, float(position), inward)) is not None:
                masks.append(face_mask(extent.solid, axis, float(position)))
                laws = [_weighted(law, axis, float(position), inward, power) for law in laws]
    if not masks:
        return form
    faces = Region(extent, [Patch(extent, "boundary", mask) for mask in masks], "the axis")
    fluxes = replace(form, laws=laws).normal_fluxes.outputs
    regular = [Relation(faces, flux, "regularity on the axis") for flux in fluxes]
    return replace(form, laws=laws, conditions=form.conditions + regular, has_axis=True)


def _lacking_power(form: Form, axis: int, position: float, inward: int) -> int | None:
    """The power of the distance that makes fluxes vanish at a plane; None unless it is an axis."""
    extent, d, rng = form.problem.domain.extent, form.dimension, np.random.default_rng(0)
    points = rng.uniform(extent.box.lower, extent.box.upper, (_TRIALS, d))[..., None].repeat(2, 2)
    distances = _DISTANCES * np.abs([extent.box.lower[axis], extent.box.upper[axis]]).max()
    points[:, axis] = position + inward * distances
    site = Site(np.arange(_TRIALS), points, np.empty(0), np.empty(0))
    trials = rng.uniform(0.01, 0.1, (len(form.inputs), 1, 1, 1))
    slopes, zero = Sampled(form.interior, site).slopes(list(trials)), np.zeros((_TRIALS, 1, 2))
    powers = []
    for value in range(0, form.traced * (d + 1), d + 1):
        slope = value + 1 + axis
        diffusivity, drift, decay, carried = (
            (slopes.get(pair, 0.0) + zero)[:, 0]
            for pair in ((slope, slope), (value, slope), (value, value), (slope, value))
        )
        order = np.diff(np.log(np.abs(diffusivity)))[:, 0] / np.diff(np.log(distances))
        lengths = distances[0] / diffusivity[:, 0]
        drift, carried = inward * lengths * drift[:, 0], inward * lengths * carried[:, 0]
        # The indicial equation is s² + (spread - 1) s = decay.
        spread = order - drift + carried
        decay = decay[:, 0] * lengths * distances[0] + carried * (1 - order)
        gap = np.sqrt(np.maximum((1 - spread) ** 2 + 4 * decay, 0.0))
        lesser, greater = (1 - spread - gap) / 2, (1 - spread + gap) / 2
        # The other field is unbounded, if only by a logarithm. This one must carry no flux.
        is_level = (np.abs(greater) < _CLOSE) & (np.abs(carried) < _CLOSE)
        if not (
            (is_level | ((greater > _CLOSE) & (lesser < -_CLOSE)))
            & (np.maximum(spread, order) > 1 - _CLOSE)
        ).all():
            return None
        if order.min() < 1 - _CLOSE:
            powers.append(float(np.min(spread - order).clip(1, _MOST_POWER)))
    return round(max(powers, default=0))


def _weighted(law: Law, axis: int, position: float, inward: int, power: int) -> Law:
    """A law times a power of the distance from a plane."""
    if not power:
        return law
    distance = inward * (nodes.coordinate(axis) - position)
    weight, slope = distance**power, inward * power * distance ** (power - 1)
    flux = [weight * part for part in law.flux]
    return Law(weight * law.source + slope * law.flux[axis], flux)
