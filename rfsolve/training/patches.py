"""What a loss asks of the patches of a region: their size, a rule, and which points they hold."""

import numpy as np

from rfsolve.arrays import Host
from rfsolve.geometry.placement import Quadrature, Sample
from rfsolve.geometry.regions import Patch, Region
from rfsolve.geometry.sweep import MOST_SWEPT_DIMENSIONS

# Gauss nodes a panel that give a disk's area to round-off.
_MEASURE_NODES = 16
# Finding a Gauss rule costs the cube of its length.
_MOST_GAUSS_NODES = 500


def dimension_of(patch: Patch) -> int:
    """The dimension of a patch, time included; zero for a finite set of points."""
    if patch.points is not None:
        return len(patch.extent.axes) - int(patch.points.shape[1])
    return len(patch.extent.axes) - (patch.kind == "boundary") - (patch.instant is not None)


def measure(patch: Patch) -> float:
    """The length, area or volume of a patch; isolated points count one each."""
    return float(patch.nodes(Quadrature(_MEASURE_NODES), patch.extent.box).weights.sum())


def rule(region: Region, count: int) -> Sample | None:
    """A Gauss rule with about ``count`` nodes, no more if it can; None past three dimensions."""
    solid, dimension = region.extent.solid, max(1, *map(dimension_of, region.patches))
    if solid is not None and solid.dimension > MOST_SWEPT_DIMENSIONS:
        return None
    each = min(_MOST_GAUSS_NODES, round(count ** (1 / dimension)))
    while len((sample := region.nodes(Quadrature(each))).points) > count and each > 1:
        each = max(1, int(each * (count / len(sample.points)) ** (1 / dimension)))
    return sample


def passing(region: Region, source: Patch, sample: Sample) -> Host:
    """Which points of a patch also lie in a region. Sharing only an edge does not count."""
    found = np.zeros(len(sample.points), bool)
    for patch in region.patches:
        alike = patch.kind == source.kind and patch.instant == source.instant
        if alike and dimension_of(patch) == dimension_of(source):
            passed = patch.passes(sample.points, sample.normals, patch.extent.has_time)
            found |= passed & _among(patch, sample.points, 0.0)
    return found


def locate(patch: Patch, points: Host, precision: float) -> tuple[Host, Sample]:
    """Which of a user's points a patch holds, and those points, with normals on a boundary."""
    extent, normals = patch.extent, None
    held = extent.contains(points, precision) & _among(patch, points, precision)
    if patch.kind == "boundary":
        points, normals = points.copy(), np.full_like(points[:, extent.has_time :], np.nan)
        points[held], normals[held] = _onto_boundary(patch, points[held], precision)
        held &= np.isfinite(normals).all(axis=1)
    held &= patch.passes(points, normals, extent.has_time)
    return held, Sample(points, np.ones(len(points)), normals).take(held)


def _among(patch: Patch, points: Host, precision: float) -> Host:
    """Which points are at the patch's instant or at one of its points, if it has any."""
    box = patch.extent.box
    slack = 1e-9 * (box.upper - box.lower) + precision * np.abs([box.lower, box.upper]).max(axis=0)
    if patch.instant is not None:
        return np.asarray(np.abs(points[:, 0] - patch.instant) <= slack[0])
    if patch.points is None:
        return np.ones(len(points), bool)
    from scipy.spatial import KDTree

    columns = slice(-patch.points.shape[1], None)
    scaled = np.nan_to_num(points[:, columns] / slack[columns])
    return np.asarray(KDTree(patch.points / slack[columns]).query(scaled, p=np.inf)[0] <= 1)


def _onto_boundary(patch: Patch, points: Host, precision: float) -> tuple[Host, Host]:
    """The points and their normals, which are NaN off the boundary.

    A corner takes the normal of a face of the patch, and a rounded point moves onto its face.
    """
    extent, solid = patch.extent, patch.extent.solid
    assert solid is not None
    space, normals = points[:, extent.has_time :], extent.normals(points)
    reach = 4 * (solid.slack + precision * float(np.abs([solid.lower, solid.upper]).max()))
    settled = np.isfinite(normals).all(axis=1) & patch.passes(points, normals, extent.has_time)
    waiting = np.flatnonzero(~settled & (solid.distance(space) > -reach))
    for face in solid.surfaces:
        here, along = space[waiting], face.normals(space[waiting])
        behind, ahead = face.values(here - reach * along), face.values(here + reach * along)
        inner = face.values(solid.nudge(here, reach)[0])
        with np.errstate(all="ignore"):
            outward = -np.sign(inner * (ahead - behind))[:, None] * along
            moved = here + (reach * (behind + ahead) / (behind - ahead))[:, None] * along
        moved = np.hstack([points[waiting, : extent.has_time], moved])
        found = ((behind < 0) != (ahead < 0)) & patch.passes(moved, outward, extent.has_time)
        points[waiting[found]], normals[waiting[found]] = moved[found], outward[found]
        waiting = waiting[~found]
    return points, normals
