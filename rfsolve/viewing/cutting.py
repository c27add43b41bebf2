"""Cutting simplices along a surface."""

import itertools
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import Host
from rfsolve.geometry.roots import roots_between
from rfsolve.geometry.surfaces import Surface


class Mesh(NamedTuple):
    """Points, and for each simplex a row of indices into them."""

    points: Host
    corners: Host


def cut(mesh: Mesh, surface: Surface, spacing: Host, snap: float) -> Mesh:
    """Split each edge that crosses a surface, in one order for all, so that faces still match."""
    signs = _sides(mesh.points, surface, spacing, snap)
    around = signs[mesh.corners]
    crossed = (around.min(axis=1) < 0) & (around.max(axis=1) > 0)
    if not crossed.any():
        return mesh
    pairs = np.array(list(itertools.combinations(range(mesh.corners.shape[1]), 2)))
    count, none = len(signs), len(signs) ** 2

    def crossing_edges(corners: Host) -> Host:
        ends = np.sort(corners[:, pairs], axis=2)
        return np.where(signs[ends].prod(axis=2) < 0, ends[..., 0] * count + ends[..., 1], none)

    finished, pending = [mesh.corners[~crossed]], mesh.corners[crossed]
    edges = np.setdiff1d(crossing_edges(pending), none)
    added = _crossings(mesh.points[edges // count], mesh.points[edges % count], surface)
    signs = np.append(signs, np.zeros(len(edges), signs.dtype))
    while len(pending):
        candidates = crossing_edges(pending)
        first, which = candidates.min(axis=1), candidates.argmin(axis=1)
        whole = first == none
        finished.append(pending[whole])
        middles = count + np.searchsorted(edges, first[~whole])
        pending = np.tile(pending[~whole], (2, 1))
        pending[np.arange(len(pending)), pairs[which[~whole]].T.ravel()] = np.tile(middles, 2)
    return Mesh(np.vstack([mesh.points, added]), np.concatenate(finished))


def _sides(points: Host, surface: Surface, spacing: Host, snap: float) -> Host:
    """-1 or 1 for each point; 0 for those on the surface, or too far from its box to matter."""
    columns = slice(-len(surface.lower), None)
    space, margin = points[:, columns], spacing[columns] + snap
    near = ((space >= surface.lower - margin) & (space <= surface.upper + margin)).all(axis=1)
    step = snap * np.nan_to_num(surface.normals(space[near]))
    values = np.array([surface.values(space[near] + way * step) for way in (-1, 1)])
    signs = np.zeros(len(points), np.int8)
    signs[near] = np.isfinite(values).all(axis=0) * (
        1 * (values > 0).all(axis=0) - (values < 0).all(axis=0)
    )
    return signs


def _crossings(starts: Host, stops: Host, surface: Surface) -> Host:
    def level(edges: Host, fractions: Host) -> Host:
        points = starts[edges] + fractions[:, None] * (stops - starts)[edges]
        return surface.values(points[:, -len(surface.lower) :])

    fractions = roots_between(level, np.tile([0.0, 1.0], (len(starts), 1)))
    return np.asarray(starts + fractions * (stops - starts))
