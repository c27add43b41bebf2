"""Laws that hold for seeded random shapes, formulas and solutions."""

import itertools
import math
import operator
from collections import Counter

import numpy as np
import pytest
import sympy

import rfsolve as rf
from rfsolve.backend import NUMPY
from rfsolve.geometry.partition import Split, Wall
from rfsolve.geometry.placement import Quadrature
from rfsolve.geometry.surfaces import LevelSet, Plane, Sphere
from rfsolve.models.sampling import draw_features
from rfsolve.results.expansion import Basis, Expansion, Piece
from rfsolve.results.solution import Stats
from rfsolve.viewing.simplices import tessellate

SEEDS = range(12)
SET_OPERATIONS = [
    (operator.or_, np.logical_or),
    (operator.and_, np.logical_and),
    (operator.sub, lambda a, b: a & ~b),
]


def random_primitive(rng, centre, size):
    """A shape around a centre, and a test for its points that shares no code with it."""
    halves = size * rng.uniform(0.6, 1, 2)
    match rng.integers(4):
        case 0:
            box = rf.Box(centre - halves, centre + halves)
            return box, lambda p: (abs(p - centre) < halves).all(axis=1)
        case 1:
            return rf.Ball(centre, size), lambda p: np.linalg.norm(p - centre, axis=1) < size

        case 2:

            def level(x, y):
                return ((x - centre[0]) / halves[0]) ** 2 + ((y - centre[1]) / halves[1]) ** 2 - 1

            return rf.Implicit(level, centre - 2, centre + 2), lambda p: level(*p.T) < 0
    angles = rng.uniform(0, 7) + 2 * np.pi * np.arange(rng.integers(4, 8))
    angles = angles[0] + (angles - angles[0]) / len(angles)
    normals = np.c_[np.cos(angles), np.sin(angles)]
    half = np.pi / len(angles)
    vertices = centre + size / np.cos(half) * np.c_[np.cos(angles + half), np.sin(angles + half)]
    return rf.Polygon(vertices), lambda p: ((p - centre) @ normals.T < size).all(axis=1)


def random_shape(rng):
    """Two set operations, which leave the first shape's centre inside."""
    shape, test = random_primitive(rng, np.zeros(2), 1.0)
    for choice in rng.integers(3, size=2):
        angle, (on_shapes, on_tests) = rng.uniform(0, 7), SET_OPERATIONS[choice]
        distance, size = [(0.8, 0.6), (0.3, 0.9), (0.7, 0.3)][choice]
        other, other_test = random_primitive(
            rng, distance * np.r_[np.cos(angle), np.sin(angle)], size
        )
        shape = on_shapes(shape, other)
        test = (lambda op, a, b: lambda p: op(a(p), b(p)))(on_tests, test, other_test)
    return shape, test


def random_formula(rng, x, y, library, depth):
    """The same smooth formula for any library's functions, given the same random numbers."""
    if not depth:
        return int(rng.integers(1, 4)) * x / 2 + int(rng.integers(-2, 3)) * y / 2
    a, b = (random_formula(rng, x, y, library, depth - 1) for _ in range(2))
    forms = [
        a * b,
        a - b,
        a / (2 + b**2),
        library.sin(a) + b,
        library.tanh(a) * b,
        library.exp(library.cos(a)),
        library.log(1 + a**2),
        library.sqrt(1 + a**2 + b**2),
        (2 + library.sin(a)) ** b,
    ]
    return forms[rng.integers(len(forms))]


def random_solution(rng, domain):
    """Random features of a complex vector, on cells that walls and surfaces divide."""
    field, axes = rf.Field("w", domain, 2, complex), domain.extent.axes
    (x, y), space = domain.coords[-2:], domain.extent.box.space(domain.extent.has_time)
    dividers = [
        Wall(len(axes) - 1, rng.uniform(-0.2, 0.2)),
        Plane(rng.uniform(-0.2, 0.2, 2), rng.normal(size=2), space.lower, space.upper),
        Sphere(rng.uniform(-0.2, 0.2, 2), 0.5),
        LevelSet((y - np.sin(3 * x) / 4).nodes[0], space.lower, space.upper),
    ]

    def tree(window, left):
        if left:
            return Split(left[0], *(tree(half, left[1:]) for half in window.halves(left[0])))
        activation = str(rng.choice(["sin", "tanh", "sigmoid", "arctan"]))
        basis = Basis(draw_features(activation, [4] * len(axes), rng, NUMPY), window, axes, axes)
        coefficients = {s: rng.normal(size=basis.features.size) for s in field.symbols}
        offsets = {s: rng.normal() for s in field.symbols}
        return Piece(window, dict.fromkeys(field.symbols, basis), coefficients, offsets)

    functions = Expansion(tree(domain.extent.box, [dividers[i] for i in rng.permutation(4)[:3]]))
    return rf.Solution(domain, [field], functions, Stats(8, 0, 0, 0.0), math.inf)


@pytest.mark.parametrize("seed", SEEDS)
def test_shapes(seed):
    rng = np.random.default_rng(seed)
    shape, test = random_shape(rng)
    points = rng.uniform(-2, 2, (20_000, 2))
    np.testing.assert_array_equal(shape.contains(points), test(points))
    assert test(shape.sample(200, seed)).all()

    area, rim = (
        shape.interior.nodes(Quadrature(20)).weights.sum(),
        shape.boundary.nodes(Quadrature(30)),
    )
    assert area == pytest.approx(16 * test(points).mean(), abs=0.2)
    # The divergence theorem, for the position.
    assert rim.weights @ (rim.points * rim.normals).sum(axis=1) == pytest.approx(2 * area, rel=1e-7)
    assert test(rim.points - 1e-9 * rim.normals).all()
    assert not test(rim.points + 1e-9 * rim.normals).any()


@pytest.mark.parametrize("seed", SEEDS)
def test_triangles_tile_a_shape_with_matching_edges(seed):
    shape, _ = random_shape(np.random.default_rng(seed))
    points, corners, _ = tessellate(shape.extent, shape.extent.box, resolution=80)
    areas = np.linalg.det(points[corners[:, 1:]] - points[corners[:, :1]]) / 2
    assert areas.sum() == pytest.approx(
        shape.where(True).nodes(Quadrature(12)).weights.sum(), rel=3e-3
    )

    edges = Counter(e for row in np.sort(corners).tolist() for e in itertools.combinations(row, 2))
    outline = np.array([edge for edge, count in edges.items() if count == 1])
    length = np.linalg.norm(np.diff(points[outline], axis=1), axis=2).sum()
    assert length == pytest.approx(shape.boundary.nodes(Quadrature(12)).weights.sum(), rel=0.02)
    assert max(edges.values()) == 2


@pytest.mark.parametrize("seed", SEEDS)
def test_derivatives_agree_with_sympy(seed):
    rng, square, symbols = (
        np.random.default_rng(seed),
        rf.Box((-1, -1), (1, 1)),
        sympy.symbols("x y"),
    )
    ours = random_formula(np.random.default_rng(seed), *square.coords, np, 2)
    theirs = random_formula(np.random.default_rng(seed), *symbols, sympy, 2)
    evaluator, points = random_solution(rng, square), square.sample(10, seed)
    for axis in rng.integers(2, size=3):
        ours, theirs = ours.diff(square.coords[axis]), theirs.diff(symbols[axis])
        expected = sympy.lambdify(symbols, theirs)(*points.T)
        np.testing.assert_allclose(evaluator[ours](points), expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("seed", SEEDS)
def test_any_solution_survives_a_file(seed, tmp_path):
    rng = np.random.default_rng(seed)
    shape, _ = random_shape(rng)
    domain = rf.Time(1e3, 1e3 + 1) * shape if seed % 2 else shape
    solution = random_solution(rng, domain)
    solution.save(tmp_path / "w")
    loaded, box = rf.load(tmp_path / "w"), domain.extent.box
    points = rng.uniform(box.lower, box.upper, (400, len(box.lower)))
    e = solution.unknowns["w"].diff(domain.coords[0], domain.coords[-1], seed % 3)
    np.testing.assert_array_equal(loaded["w"](points), solution["w"](points))
    np.testing.assert_array_equal(loaded[e](points), solution[e](points))
    assert np.isfinite(loaded[e](points)).any()
    assert loaded.error_estimate == math.inf
