"""Cutoffs vanish on the boundary, to first order, and nowhere inside."""

import itertools

import numpy as np
import pytest

import rfsolve as rf

SQUARE = rf.Box((-1, -1), (1, 1))


def star(seed, corners=14):
    rng = np.random.default_rng(seed)
    angles = 2 * np.pi * (np.arange(corners) + 0.9 * rng.random(corners)) / corners
    return rf.Polygon(rng.uniform(0.2, 1, (corners, 1)) * np.c_[np.cos(angles), np.sin(angles)])


SPIRAL = [
    (0, 0),
    (5, 0),
    (5, 5),
    (1, 5),
    (1, 2),
    (3, 2),
    (3, 3),
    (2, 3),
    (2, 4),
    (4, 4),
    (4, 1),
    (0, 1),
]
DOMAINS = {
    "interval": lambda: rf.Interval(2, 5),
    "space-time": lambda: rf.Time(0, 1) * SQUARE,
    "ball": lambda: rf.Ball((1, 2, 3), 0.5),
    "five dimensions": lambda: rf.Box([0] * 5, [1] * 5),
    "triangle, clockwise": lambda: rf.Polygon([(0, 0), (0, 1), (1, 0), (0.5, 0)]),
    "spiral": lambda: rf.Polygon(SPIRAL),
    **{f"star {seed}": lambda seed=seed: star(seed) for seed in range(3)},
    "holes": lambda: SQUARE - rf.Ball((0.5, 0), 0.2) - rf.Box((-0.6, -0.2), (-0.2, 0.3)),
    "L by difference": lambda: SQUARE - rf.Box((0, 0), (1, 1)),
    "L by union": lambda: rf.Box((0, 0), (2, 1)) | rf.Box((0, 1), (1, 2)),
    "two disks": lambda: rf.Ball((0, 0), 1) | rf.Ball((1, 0), 0.7),
    "lens": lambda: rf.Ball((0, 0), 1) & rf.Ball((1, 0), 1),
    "ellipse": lambda: rf.Implicit(lambda x, y: x**2 + 4 * y**2 - 1, (-1, -0.5), (1, 0.5)),
    "under a curve": lambda: rf.Implicit(lambda x, y: y - 1 - np.sin(x) / 2, (0, 0), (3, 2)),
}


def evaluate(expression, domain, points):
    loss = rf.Loss(rf.Problem(rf.Field("u", domain) == 0), rf.RandomFeatures(1), 1)
    return loss.solution(loss.theta0)[expression](points)


@pytest.mark.parametrize("name", DOMAINS)
def test_zero_on_the_boundary_and_positive_inside(name):
    domain = DOMAINS[name]()
    phi, edge = rf.cutoff(domain), domain.boundary.sample(200)
    inside = evaluate(phi, domain, domain.sample(2000))
    assert inside.min() > 0
    assert 0.5 < inside.max() < 1.2
    assert np.abs(evaluate(phi, domain, edge)).max() < 1e-12
    slopes = evaluate(rf.dn(phi), domain, edge)
    assert np.isfinite(slopes).all() or name == "L by union"
    assert np.nanmax(slopes) < 0


def test_simple_shapes_have_the_textbook_cutoffs():
    disk = rf.Ball((0, 0), 1)
    x, y = disk.sample(20).T
    assert evaluate(rf.cutoff(disk), disk, np.c_[x, y]) == pytest.approx(1 - x**2 - y**2)
    assert evaluate(rf.cutoff(SQUARE), SQUARE, np.c_[x, y]) == pytest.approx(
        (1 - x**2) * (1 - y**2)
    )


def test_a_plateau_is_exactly_one_and_is_reached_smoothly():
    line = rf.Interval(-1, 1)
    phi, x = rf.cutoff(line, plateau=0.75), np.linspace(-1, 0.4, 4001)
    table = [evaluate(phi.diff(*line.coords, order), line, x) for order in range(4)]
    assert table[0][0] == 0
    assert (table[0][x >= -0.5] == 1).all()
    assert (np.diff(table[0]) >= 0).all()
    for values, slopes in itertools.pairwise(table):
        assert (
            np.abs(np.gradient(values, x, edge_order=2) - slopes).max()
            < 1e-3 * np.abs(slopes).max()
        )


def test_a_cutoff_imposes_the_condition_in_training():
    line = rf.Interval(0, 1)
    (x,), u = line.coords, rf.cutoff(line) * rf.Field("v", line)
    problem = rf.Problem(-u.diff(x, 2) == np.pi**2 * np.sin(np.pi * x))
    solution = rf.train(rf.Loss(problem, rf.RandomFeatures(30), 100), rf.GaussNewton(), 20).solution
    assert solution[u]([0, 0.5, 1]) == pytest.approx([0, 1, 0], abs=1e-9)
    with pytest.raises(rf.ProblemError, match="cutoff"):
        solution([0.5])


def test_refusals():
    with pytest.raises(rf.ProblemError, match="boundary in space"):
        rf.cutoff(rf.Time(0, 1))
    with pytest.raises(rf.ProblemError, match="between 0 and 1"):
        rf.cutoff(SQUARE, plateau=1)
    with pytest.raises(rf.ProblemError, match="touch along a face"):
        rf.cutoff(SQUARE | rf.Polygon([(1, -1), (2, 0), (1, 1)]))
