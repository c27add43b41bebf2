"""The corners of a boundary, and points of its edges, whether straight or curved, as wedges."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import Host
from rfsolve.geometry.arrangement import Arrangement
from rfsolve.geometry.solids import Solid
from rfsolve.geometry.surfaces import Surfaces
from rfsolve.geometry.switches import switch_surfaces
from rfsolve.symbolic.nodes import Node

# Starts for each pair of surfaces, and Newton's steps from them to where those meet.
_STARTS, _STEPS = 24, 20
# The faces are looked at so many slacks from the apex.
_REACH = 1e3
# Surfaces at a smaller angle are tangent.
_TANGENT = 1e-4


class Wedge(NamedTuple):
    """Its faces leave the apex along the first axis, and at an angle towards the second."""

    apex: Host
    axes: Host
    angle: float
    points: Host
    """One on each face, and then one between them."""
    normals: Host


def wedges(solid: Solid, masks: Iterable[Node]) -> list[Wedge]:
    """Where two faces of a solid meet, or one is crossed by a surface of some masks."""
    cuts = switch_surfaces(masks, solid.lower, solid.upper)
    surfaces = Surfaces([*solid.surfaces, *cuts], solid.gap)
    arrangement = Arrangement(surfaces, solid.dimension, solid.gap, {})
    pairs, apexes, normals = _crossings(arrangement, solid)
    # Four rays leave an apex, two on each surface, across the edge.
    cosines = np.einsum("nd,nd->n", normals[:, 0], normals[:, 1])[:, None, None]
    rays = (normals[:, ::-1] - cosines * normals) / np.sqrt(1 - cosines**2)
    rays, normals = np.hstack([rays, -rays]), np.hstack([normals, normals])
    points = (apexes[:, None] + _REACH * solid.slack * rays).reshape(-1, solid.dimension)
    levels, gradients, _ = arrangement.jets(np.hstack([pairs, pairs]).ravel(), points)
    points -= gradients * (levels / (gradients**2).sum(axis=1))[:, None]
    step = solid.slack * _REACH * _TANGENT / 2 * normals.reshape(points.shape)
    behind, ahead = (solid.inside(points + sign * step).reshape(-1, 4) for sign in (-1, 1))
    normals, points = np.where(behind[..., None], normals, -normals), points.reshape(rays.shape)
    found = []
    for row in np.flatnonzero((behind != ahead).sum(axis=1) == 2).tolist():
        faces = np.flatnonzero(behind[row] != ahead[row])
        axes = np.array([rays[row, faces[0]], -normals[row, faces[0]]])
        angle = float(np.arctan2(*axes[::-1] @ rays[row, faces[1]]) % (2 * np.pi))
        middle = _REACH * solid.slack * np.array([np.cos(angle / 2), np.sin(angle / 2)]) @ axes
        places = np.vstack([points[row, faces], apexes[row] + middle])
        found.append(Wedge(apexes[row], axes, angle, places, normals[row, faces]))
    return found


def _crossings(arrangement: Arrangement, solid: Solid) -> tuple[Host, Host, Host]:
    """Pairs of surfaces, points in which they cross, and their unit normals there."""
    lower, upper = arrangement.lower - solid.slack, arrangement.upper + solid.slack
    pairs = np.argwhere(np.triu(((lower[:, None] <= upper) & (upper[:, None] >= lower)).all(2), 1))
    is_point = ~arrangement.is_curved[pairs].any(axis=1) & (solid.dimension == 2)
    pairs = pairs.repeat(np.where(is_point, 1, _STARTS), axis=0)
    points = np.random.default_rng(0).uniform(lower[pairs].max(axis=1), upper[pairs].min(axis=1))
    for _ in range(_STEPS):
        levels, gradients, _ = arrangement.jets(pairs.ravel(), points.repeat(2, axis=0))
        lengths = np.linalg.norm(gradients, axis=1)
        normals = (gradients / lengths[:, None]).reshape(len(pairs), 2, solid.dimension)
        gaps, grams = (levels / lengths).reshape(-1, 2, 1), normals @ normals.mT
        crosses = np.asarray(1 - grams[:, 0, 1] ** 2 > _TANGENT**2)
        pairs, points, normals, gaps = (own[crosses] for own in (pairs, points, normals, gaps))
        if (is_met := np.abs(gaps).max(axis=(1, 2)) <= solid.gap).all():
            break
        points = points - (normals.mT @ np.linalg.solve(grams[crosses], gaps))[..., 0]
    return pairs[is_met], points[is_met], normals[is_met]
