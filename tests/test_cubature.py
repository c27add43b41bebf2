"""The rules of cut cells, judged by closed-form measures and the divergence theorem."""

import numpy as np
import pytest
from numpy import pi, sqrt
from scipy.special import ellipe, gamma

import rfsolve as rf
from rfsolve.discrete.galerkin.bases import CellBasis
from rfsolve.discrete.galerkin.cells import Cells
from rfsolve.discrete.galerkin.derivation import weak_form
from rfsolve.discrete.galerkin.mesh import SHARP, Features
from rfsolve.discrete.galerkin.meshing import first_mesh, graded, integrable
from rfsolve.discrete.galerkin.traces import Traces
from rfsolve.geometry.integration import Accuracy, integrate
from rfsolve.geometry.surfaces import LevelSet
from rfsolve.symbolic import nodes

# How far a body reaches past what it would otherwise touch.
OVERLAPS = [0.0, 1e-15, -1e-15, 1e-13, -1e-13, 1e-10, -1e-10, 1e-7, -1e-7, 1e-3]


def plate(rng, at, overlap):
    """Two holes, whose poles are level but for the overlap."""
    radius, y = rng.uniform(0.1, 0.3), rng.uniform(0.4, 0.6)
    other = radius + overlap
    holes = rf.Ball(np.add(at, [0.5, y]), radius) | rf.Ball(np.add(at, [2, y]), other)
    volume, area = 3 - pi * (radius**2 + other**2), 8 + 2 * pi * (radius + other)
    return rf.Box(at, np.add(at, [3, 1])) - holes, volume, area


def slot(rng, at, overlap):
    """Half disks that end a rectangle, so that arcs run into edges."""
    radius, length = rng.uniform(0.2, 0.5), rng.uniform(1.1, 2)
    ends = rf.Ball(at, radius) | rf.Ball(np.add(at, [length, 0]), radius)
    domain = rf.Box(np.subtract(at, [0, radius]), np.add(at, [length, radius])) | ends
    return domain, pi * radius**2 + 2 * radius * length, 2 * pi * radius + 2 * length


def drop(rng, at, overlap):
    """A disk, and the two tangents to it from a point."""
    radius, turn, half = rng.uniform(0.3, 1), rng.uniform(0, 2 * pi), rng.uniform(0.5, 1.2)
    angles, reach = turn + np.array([-half, 0, half]), radius / np.cos([[0], [half], [0]])
    kite = rf.Polygon([at, *(at + reach * np.c_[np.cos(angles), np.sin(angles)])])
    rest = pi - half + np.tan(half)
    return rf.Ball(at, radius) | kite, radius**2 * rest, 2 * radius * rest


def lens(rng, at, overlap):
    """The union of two equal balls."""
    way, apart = rng.normal(size=len(at)), rng.uniform(0.3, 1.7)
    domain = rf.Ball(at, 1) | rf.Ball(at + apart * way / np.linalg.norm(way), 1)
    if len(at) == 3:
        return domain, 2 * pi * (2 / 3 + apart / 2 - apart**3 / 24), 2 * pi * (2 + apart)
    arc = pi - np.arccos(apart / 2)
    return domain, 2 * arc + apart * sqrt(1 - apart**2 / 4), 4 * arc


def ellipse(rng, at, overlap):
    minor, turn = rng.uniform(0.4, 0.9), rng.choice([0, rng.uniform(0, pi)])

    def level(x, y):
        x, y, cos, sin = x - at[0], y - at[1], np.cos(turn), np.sin(turn)
        return (cos * x + sin * y) ** 2 + ((cos * y - sin * x) / minor) ** 2 - 1

    reach = 1 + abs(overlap)
    return rf.Implicit(level, at - reach, at + reach), pi * minor, 4 * ellipe(1 - minor**2)


def star(rng, at, overlap):
    depth, turn = rng.uniform(0.05, 0.2), rng.uniform(0, 2 * pi)

    def level(x, y):
        x, y = x - at[0], y - at[1]
        return np.hypot(x, y) - 1 - depth * np.cos(5 * np.arctan2(y, x) + turn)

    return rf.Implicit(level, at - 1.3, at + 1.3), pi * (1 + depth**2 / 2), None


def cavities(rng, at, overlap):
    radius, y = rng.uniform(0.2, 0.3), rng.uniform(0.4, 0.6)
    other = radius + overlap
    holes = rf.Ball(np.add(at, [0.5, y, 0.5]), radius) | rf.Ball(np.add(at, [1.5, y, 0.5]), other)
    volume, area = 2 - 4 * pi * (radius**3 + other**3) / 3, 10 + 4 * pi * (radius**2 + other**2)
    return rf.Box(at, np.add(at, [2, 1, 1])) - holes, volume, area


def dome(rng, at, overlap):
    """A ball, cut near its equator."""
    height = 1 + overlap
    domain = rf.Ball(at, 1) & rf.Box(np.subtract(at, [2, 2, overlap]), at + 2)
    return domain, pi * height**2 * (1 - height / 3), pi * height * (4 - height)


def leaning_cylinder(rng, at, overlap):
    a, b = rng.uniform(-0.5, 0.5, 2)

    def level(x, y, z):
        x, y, z = x - at[0], y - at[1], z - at[2]
        return (x - a * z) ** 2 + (y - b * z) ** 2 - 1

    return rf.Implicit(level, np.subtract(at, [2, 2, 0]), np.add(at, [2, 2, 1])), pi, None


def torus(rng, at, overlap):
    minor = rng.uniform(0.2, 0.5)

    def level(x, y, z):
        return (np.hypot(x - at[0], y - at[1]) - 1) ** 2 + (z - at[2]) ** 2 - minor**2

    reach = np.array([1.6, 1.6, minor + abs(overlap)])
    return rf.Implicit(level, at - reach, at + reach), 2 * pi**2 * minor**2, 4 * pi**2 * minor


def rounded_cube(rng, at, overlap):
    """Its poles are flat, so that its turning points are no square roots."""

    def level(x, y, z):
        return (x - at[0]) ** 4 + (y - at[1]) ** 4 + (z - at[2]) ** 4 - 1

    return rf.Implicit(level, at - 1.1, at + 1.1), 8 * gamma(1.25) ** 3 / gamma(1.75), None


def cells_of(domain, degree, tol):
    u = rf.Field("u", domain)
    form = weak_form(rf.Problem(rf.div(rf.grad(u)) == 1, rf.on(domain.boundary, u == 0)))
    with np.errstate(all="ignore"):
        return integrable(first_mesh(form), form, degree, tol)


def misfits(shape, dimension, seed):
    """The errors in volume, in area and in the divergence theorem, in units of what is asked."""
    rng = np.random.default_rng(seed)
    at = rng.uniform(-1, 1, dimension) * rng.choice([0, 1, 100])
    domain, volume, area = shape(rng, at, OVERLAPS[seed % len(OVERLAPS)])
    degree, tol = (12, 1e-10) if dimension == 2 else (7, 1e-7)
    cells, wave = cells_of(domain, degree, tol), rng.normal(size=dimension)
    found, fluxes = 0.0, np.zeros((len(cells) + 1, dimension))
    for faces in cells.faces:
        rows, points, weights = faces.nodes
        found += weights[faces.cells[rows, 1] < 0].sum()
        terms = (weights * np.sin((points - at) @ wave))[:, None] * faces.normals
        np.add.at(fluxes, faces.cells[rows, 0], terms)
        np.add.at(fluxes, faces.cells[rows, 1], -terms)
    for (members, _, points, weights), _ in CellBasis(cells, 0).batches():
        means = (np.cos(wave @ (points - at[:, None])) * weights).sum(axis=1)
        fluxes[members] -= np.outer(means * cells.volumes[members], wave)
    errors = cells.volumes.sum() / volume - 1, found / (area or found) - 1, abs(fluxes[:-1]).max()
    return np.abs(errors) / tol


@pytest.mark.parametrize("seed", range(len(OVERLAPS)))
@pytest.mark.parametrize("shape", [plate, slot, drop, lens, ellipse, star])
def test_plane_cells_have_the_measures_of_their_shape(shape, seed):
    assert misfits(shape, 2, seed).max() < 1


@pytest.mark.parametrize(
    ("shape", "seed"),
    [
        *((shape, seed) for shape in (cavities, dome) for seed in range(len(OVERLAPS))),
        *((shape, 0) for shape in (lens, leaning_cylinder, torus, rounded_cube)),
    ],
)
def test_solid_cells_have_the_measures_of_their_shape(shape, seed):
    assert misfits(shape, 3, seed).max() < 1


@pytest.mark.parametrize(("shape", "dimension", "degree"), [(plate, 2, 14), (lens, 3, 4)])
def test_the_modes_of_any_face_hold_linear_functions_to_round_off(shape, dimension, degree):
    domain = shape(np.random.default_rng(0), np.zeros(dimension), 1e-3)[0]
    for site, modes, _, _ in Traces(CellBasis(cells_of(domain, degree, 1e-4), degree), 1).rims:
        linear = 1 + site.points
        kept = (linear * site.weights[:, None]) @ modes.mT @ modes
        assert np.abs(kept - linear).max() < 1e-11


@pytest.mark.parametrize(("shape", "most"), [(torus, 32), (rounded_cube, 56)])
def test_a_level_set_needs_few_cells_and_nodes(shape, most):
    cells = cells_of(shape(np.random.default_rng(0), np.zeros(3), 0.0)[0], 4, 1e-3)
    assert len(cells) <= most
    assert sum(len(faces.normals) for faces in cells.faces if faces.is_curved) < 200 * most


@pytest.mark.parametrize("width", [1e-2, 4e-3])
@pytest.mark.parametrize("place", [0.002, 0.3, 0.5, 0.997])
def test_a_dip_between_two_samples_of_a_line_is_found(place, width):
    x, y = nodes.coordinate(0), nodes.coordinate(1)
    level = 1 - 1.001 * nodes.call(np.exp, -((x - place) ** 2 + y**2) / width**2)
    roots = LevelSet(level, np.zeros(2), np.ones(2)).crossings(np.zeros((1, 2)), 0, 0.0, 1.0)
    np.testing.assert_allclose(roots[0] - place, width * sqrt(np.log(1.001)) * np.array([-1, 1]))


def test_the_slivers_at_the_tip_of_a_crack_are_kept():
    overlap, way = 1e-5, np.array([np.cos(0.5), np.sin(0.5)])
    domain = rf.Ball(-way, 1) | rf.Ball((1 - overlap) * way, 1)
    cells = cells_of(domain, 4, 1e-3)
    features = cells.mesh.features
    tips = features.lower[features.strengths >= SHARP]
    mesh = graded(cells.mesh.with_features(Features.smooth(tips, tips, np.full_like(tips, 5e-8))))
    with np.errstate(all="ignore"):
        assert Cells(mesh, 6, {}).defects().max() < 1e-2


def measure(region):
    def ones(sample):
        return np.ones((1, len(sample.weights)))

    return integrate(ones, region, [region.extent.box], Accuracy(1e-11, 1e-11, 0.0))[0]


@pytest.mark.parametrize("seed", [0, 3, 5, 8])
@pytest.mark.parametrize(
    ("shape", "dimension"),
    [(plate, 2), (slot, 2), (drop, 2), (lens, 2), (ellipse, 2), (star, 2), (dome, 3)],
)
def test_integrals_give_the_measures_of_a_shape(shape, dimension, seed):
    rng = np.random.default_rng(seed)
    domain, volume, area = shape(rng, rng.uniform(-10, 10, dimension), OVERLAPS[seed])
    assert measure(domain.interior) == pytest.approx(volume, rel=1e-10)
    assert area is None or measure(domain.boundary) == pytest.approx(area, rel=1e-10)
