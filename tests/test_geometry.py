"""Domains and regions, judged by closed-form measures and the divergence theorem."""

import numpy as np
import pytest
from numpy import pi

import rfsolve as rf
from rfsolve.geometry.placement import Quadrature


def square():
    return rf.Box((0, 0), (1, 1))


def star(x, y):
    return np.hypot(x, y) - 1 - 0.2 * np.cos(5 * np.arctan2(y, x))


# Each shape's volume, its area if that has a closed form, and the accuracy of one Gauss rule.
SHAPES = {
    "interval": (lambda: rf.Interval(0, 3) - rf.Ball(1, 0.5), 2, 4, 1e-12),
    "disk": (lambda: rf.Ball((0, 0), 1), pi, 2 * pi, 1e-12),
    "L": (lambda: rf.Box((-1, -1), (1, 1)) - rf.Box((0, -1), (1, 0)), 3, 8, 1e-12),
    "touching": (lambda: square() | rf.Box((1, 0), (2, 0.5)), 1.5, 6, 1e-12),
    "overlapping": (lambda: square() | rf.Box((0.5, 0), (2, 1)), 2, 6, 1e-12),
    "float32": (
        lambda: rf.Box((0, 0), (0.1, 1)) | rf.Box(np.float32([0.1, 0]), (1, 1)),
        1,
        4,
        1e-12,
    ),
    "pinhole": (lambda: square() - rf.Ball((0.3, 0.6), 1e-5), 1 - pi * 1e-10, 4 + 2e-5 * pi, 1e-12),
    "clockwise": (lambda: rf.Polygon([(0, 0), (0, 3), (4, 0), (0, 0)]), 6, 12, 1e-12),
    "needle": (lambda: rf.Polygon([(0, 0), (3, 4), (3, 4 + 1e-5)]), 1.5e-5, 10 + 1.8e-5, 1e-8),
    "far": (lambda: rf.Ball((1e6, -1e6), 0.5), pi / 4, pi, 1e-7),
    "thin ring": (
        lambda: rf.Ball((9, 0), 1) - rf.Ball((9, 0), 0.999),
        0.001999 * pi,
        3.998 * pi,
        1e-8,
    ),
    "ellipse": (
        lambda: rf.Implicit(lambda x, y: x**2 / 4 + y**2 - 1, (-3, -3), (3, 3)),
        2 * pi,
        9.688448220547675,
        1e-10,
    ),
    "diamond": (
        lambda: rf.Implicit(lambda x, y: abs(x) + abs(y) - 1, (-1, -1), (1, 1)),
        2,
        32**0.5,
        1e-12,
    ),
    "star": (lambda: rf.Implicit(star, (-2, -2), (2, 2)), 1.02 * pi, None, 1e-3),
    "bitten cube": (
        lambda: rf.Box((0, 0, 0), (1, 1, 1)) - rf.Ball((0, 0, 0), 0.5),
        1 - pi / 48,
        6 - pi / 16,
        1e-12,
    ),
    "lens": (
        lambda: rf.Ball((0, 0, 0), 1) & rf.Ball((0.6, 0.48, 0.64), 1),
        5 * pi / 12,
        2 * pi,
        1e-9,
    ),
    "ball in 5D": (lambda: rf.Ball([0] * 5, 1), 8 * pi**2 / 15, 8 * pi**2 / 3, 1e-3),
}


def rule(region):
    return region.nodes(Quadrature(64 if len(region.extent.axes) < 3 else 22))


@pytest.mark.parametrize("name", SHAPES)
def test_measures_and_normals(name):
    build, volume, area, accuracy = SHAPES[name]
    domain = build()
    assert rule(domain.interior).weights.sum() == pytest.approx(volume, rel=accuracy)
    points, weights, normals = rule(domain.boundary)
    assert area is None or weights.sum() == pytest.approx(area, rel=accuracy)
    flux = weights @ ((points - points.mean(axis=0)) * normals).sum(axis=1)
    assert flux == pytest.approx(points.shape[1] * volume, rel=10 * accuracy)


@pytest.mark.parametrize("name", SHAPES)
def test_samples_are_uniform(name):
    domain = SHAPES[name][0]()
    for region in (domain.interior, domain.boundary):
        sample, (points, weights, _) = region.sample(2000), rule(region)
        assert sample.shape == (2000, points.shape[1])
        assert domain.contains(sample).all()
        misses = np.abs(sample.mean(axis=0) - np.average(points, axis=0, weights=weights))
        assert np.all(misses < 4.5 * sample.std(axis=0) / 2000**0.5)


@pytest.mark.parametrize("seed", range(12))
def test_set_operations_add_up(seed):
    rng = np.random.default_rng(seed)
    angles = 2 * pi * (np.arange(7) + rng.uniform(0, 0.8, 7)) / 7
    a = rf.Polygon(rng.uniform(0.5, 1.2, (7, 1)) * np.c_[np.cos(angles), np.sin(angles)])
    b = rf.Ball(rng.uniform(0.3, 0.5, 2), 0.7) | rf.Box(rng.uniform(-0.5, 0, 2), (1.5, 0.1))
    va, vb, union, both, rest = (
        rule(d.interior).weights.sum() for d in (a, b, a | b, a & b, a - b)
    )
    assert union + both == pytest.approx(va + vb, rel=1e-9)
    assert rest + both == pytest.approx(va, rel=1e-9)


def test_named_parts():
    outer, hole = square(), rf.Ball((1, 0.5), 0.25)
    domain = rf.Time(0, 2) * (outer - hole)
    t, x, y = domain.coords
    rim = domain.boundary_of(hole)
    measures = [
        (domain.face(x=1), 1),
        (rim, pi / 2),
        (domain.boundary - rim - domain.face(x=0), 5),
        (domain.face(y=0) | domain.boundary.where(y < 0.1), 2.4),
        (domain.face(y=0).where(abs(x - 0.3) < 1e-6), 4e-6),
        (domain.face(x=0).where((t > 0.5) & ~(y > 0.25)), 0.375),
        (domain.initial.where(x + y < 0.5), 0.125),
        (domain.at([(0.1, 0.2), (0.3, 0.4)]), 4),
    ]
    for region, measure in measures:
        assert region.nodes(Quadrature(24)).weights.sum() == pytest.approx(measure, rel=1e-9)


def test_contains():
    shape = rf.Box((-1, -1), (1, 1)) - rf.Box((0, -1), (1, 0))
    inside = [(0, 0), (0, -1), (1, 0), (0.5, -1e-10), (1 + 1e-9, 1)]
    outside = [(1, -0.5), (0.5, -1), (1, -1), (0.5, -1e-7), (np.nan, 0)]
    assert shape.contains(inside).all()
    assert not shape.contains(outside).any()
    assert rf.Interval(0, 0.1).contains(np.float32([0.1]))
    assert shape.contains(dict(zip(shape.coords, (0.5, [-1, 1]), strict=True))).tolist() == [
        False,
        True,
    ]


def test_coordinates():
    shape = rf.Box((0, 0), (1, 1), names=("r", "z"))
    assert str((rf.Time(0, 1) * shape).coords) == "(t, r, z)"
    assert (rf.Time(0, 1) * shape).coords[1] is shape.coords[0]
    assert str(rf.Ball([0] * 4, 1).coords) == "(x0, x1, x2, x3)"
    assert rf.Ball([0] * 100, 1).boundary.sample(5).shape == (5, 100)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: rf.Interval(1, 0), "empty"),
        (lambda: square() & rf.Ball((1.9, 1.9), 1), "empty"),
        (lambda: square() - square(), "empty"),
        (lambda: rf.Implicit(lambda x: x**2 + 1, -1, 1), "empty"),
        (lambda: square().face(x=0.5), "empty"),
        (lambda: rf.Ball((0, 0), 1).face(x=1), "empty"),
        (lambda: (d := square()).boundary.where(d.coords[0] > 2), "empty"),
        (lambda: square().boundary_of(rf.Ball((0.5, 0.5), 0.1)), "empty"),
        (lambda: square().boundary | square().boundary, "mixed domains"),
        (lambda: square() | rf.Interval(0, 1), "mixed domains"),
        (lambda: square().at((2, 2)), "outside"),
        (lambda: square().initial, "no initial time"),
        (lambda: rf.Box((0, 0), (1, 1, 1)), "mismatched"),
        (lambda: rf.Ball((0, np.nan), 1), "NaN"),
        (lambda: rf.Polygon([(0, 0), (1, 1), (1, 0), (0, 1)]), "self-crossing"),
        (lambda: rf.Polygon([(0, 0), (2, 0), (2, 1), (1, 0), (0, 1)]), "self-crossing"),
        (lambda: rf.Polygon([(0, 0), (1, 1), (2, 2)]), "self-crossing"),
    ],
)
def test_mistakes_name_their_cause(build, cause):
    with pytest.raises(rf.ProblemError, match=cause):
        build()
