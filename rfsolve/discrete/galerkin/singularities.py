"""Which corners and edges make a gradient infinite, by what lies on a ring around them."""

import numpy as np

from rfsolve.arrays import Host
from rfsolve.discrete.galerkin.form import Form
from rfsolve.geometry.solids import Solid
from rfsolve.symbolic.program import Program, stack

# The ring's radius, as a fraction of the corner's distance from all else, and its points.
_RADIUS, _ANGLES = 1e-2, 2 * np.pi * (np.arange(24) + 0.37) / 24
# The places along an edge at which it is drawn.
_PLACES = np.array([0.13, 0.5, 0.87])
# Halvings that put a point of the ring within the slack of the boundary.
_HALVINGS = 24


def are_singular(form: Form, lower: Host, upper: Host, sizes: Host) -> Host:
    """Those that are re-entrant, or where conditions change, or an interface bends or ends."""
    solid, d = form.problem.domain.extent.solid, form.dimension
    assert solid is not None
    if not len(lower):
        return np.empty(0, bool)
    centers = (lower[:, None] + _PLACES[:, None] * (upper - lower)[:, None]).reshape(-1, d)
    planes = np.eye(d)[np.argsort(lower != upper, axis=1, kind="stable")[:, :2]]
    frames = (_RADIUS * sizes[:, None, None] * planes).repeat(len(_PLACES), axis=0)
    rings = (centers[:, None] + _circle(_ANGLES) @ frames).reshape(-1, d)
    inside = solid.inside(rings).reshape(len(centers), -1)
    counts, half = inside.sum(axis=1), len(_ANGLES) // 2
    found = (counts > half) & (counts < len(_ANGLES))
    for labels in stack(Program(form.material_tests)(form.coordinates(rings)), len(rings)):
        own = (labels.reshape(inside.shape) * inside).sum(axis=1)
        found |= (own > 0) & (own < counts) & (own != half)
    if len(form.conditions) > form.traced:
        rows, steps = np.nonzero(inside != np.roll(inside, -1, axis=1))
        points, normals = _on_boundary(
            solid, centers[rows], frames[rows], _ANGLES[steps], inside[rows, steps]
        )
        changes = np.diff(form.active(points, normals), axis=0).any(axis=1) & (np.diff(rows) == 0)
        # A right angle between a value and a flux is singular only in a system.
        found[rows[1:][changes]] |= (counts[rows[1:][changes]] > half // 2) | (form.traced > 1)
    return np.asarray(found.reshape(len(lower), -1).any(axis=1))


def _circle(angles: Host) -> Host:
    return np.column_stack([np.cos(angles), np.sin(angles)])


def _on_boundary(
    solid: Solid, centers: Host, frames: Host, angles: Host, is_inside: Host
) -> tuple[Host, Host]:
    """Where rings cross the boundary in the step after some angles, and the normals there."""
    step = _ANGLES[1] - _ANGLES[0]
    for _ in range(_HALVINGS):
        step /= 2
        points = centers + (_circle(angles + step)[:, None] @ frames)[:, 0]
        angles = angles + step * (solid.inside(points) == is_inside)
    normals = (_circle(angles + np.where(is_inside, np.pi, -np.pi) / 2)[:, None] @ frames)[:, 0]
    return points, normals / np.linalg.norm(normals, axis=1, keepdims=True)
