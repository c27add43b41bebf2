"""Each hypothesis of the paper's theorems, on losses that meet it and that only just do not."""

import numpy as np
import pytest

import rfsolve as rf

SLAB = rf.Time(0, 0.5) * rf.Interval(0, 0.5)
(T, X), U = SLAB.coords, rf.Field("u", SLAB)
START, WALLS = rf.on(SLAB.initial, U == X), rf.on(SLAB.boundary, U == 0)
HEAT = rf.Problem(U.diff(T) == U.diff(X, 2), START, WALLS)
WIDE = rf.Network(9, ntk_scaling=True, outer_init="sign")
FIXED = rf.RandomFeatures(5)


def verdict(theorem, words, problem, model, boundary=None, **options):
    found = rf.theory.guarantees(rf.Loss(problem, model, 50, boundary, **options))[theorem]
    (hypothesis,) = (own for own in found.hypotheses if words in own.statement)
    return hypothesis.status


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (1 / X, "fails"),
        (np.log(X), "fails"),
        (100 * T + 1e-6 / (X - 0.3), "fails"),
        (np.tan(5 * X), "fails"),
        (((X - 0.2) ** 2 + (T - 0.1) ** 2) ** -0.25, "fails"),
        (rf.function(lambda x: 1 / np.sqrt(x), X), "fails"),
        (1 / (X + 1e-5), "holds"),
        (np.sin(X) / X, "holds"),
        (1 + X * np.log(X), "holds"),
        (1 + np.exp(-1 / X), "holds"),
        (rf.where(X > 0.1, 1 / X, 10), "holds"),
    ],
)
def test_coefficients_and_sources_must_be_bounded(data, status):
    scaled = rf.Problem(U.diff(T) == data * U.diff(X, 2), START, WALLS)
    forced = rf.Problem(U.diff(T) == U.diff(X, 2) + data, START, WALLS)
    assert verdict("Theorem 1", "Definition 1", scaled, WIDE) == status
    assert verdict("Theorem 3", "are bounded", forced, FIXED) == status


def test_theorem_1_has_one_condition_and_distinct_points_of_equal_weight():
    mixed = rf.Problem(U.diff(T) == U.diff(X, 2), START, rf.on(SLAB.boundary, rf.dn(U) == 0))
    assert verdict("Theorem 1", "Robin", mixed, WIDE) == "fails"
    assert verdict("Theorem 1", "Robin", HEAT, WIDE) == "holds"
    assert verdict("Theorem 1", "Eq. 6", HEAT, WIDE, quadrature="gauss") == "fails"
    assert verdict("Theorem 1", "Eq. 6", HEAT, WIDE, [[0, 0.2], [0, 0.2], [0.1, 0]]) == "fails"


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({}, "holds"),
        ({"outer_init": "zeros"}, "fails"),
        ({"init": "xavier"}, "fails"),
        ({"bias": False}, "fails"),
        ({"weight_scale": 0}, "fails"),
        ({"init": [(np.ones((2, 2)), [1, 2])] * 2}, "fails"),
        ({"init": [([[1, 2], [3, 4]], [5, 6]), ([[7, 8], [9, 10]], [11, 12])]}, "not checkable"),
    ],
)
def test_theorem_6_needs_a_random_start(options, status):
    model = rf.Network((2, 2), ntk_scaling=True, **options)
    assert verdict("Theorem 6", "standard normal", HEAT, model) == status


def test_theorem_5_holds_with_no_normal_weights():
    problem, model = rf.Problem(U.diff(T) == U**2, START), rf.RandomFeatures
    level = model(3, init=[([[0, 1], [0, 2], [0, -3]], None)])
    loss = rf.Loss(problem, level, 50, 10)
    assert rf.theory.guarantees(loss)["Theorem 5"].status == "holds"
    assert not rf.theory.guarantees(loss)["Theorem 3"].applies
    assert rf.theory.coercivity(loss).resolved
    assert verdict("Theorem 5", "δ", problem, model(3), 10) == "not checkable"
    twins = model(2, init=[([[0, 1], [0, -1]], None)])
    assert verdict("Theorem 5", "no two units", problem, twins, 10) == "fails"
    assert verdict("Theorem 5", "a point for each", problem, level, [[0, 0.1]] * 3) == "fails"
    assert verdict("Theorem 5", "are random", problem, level, [[0, 0.1]] * 3) == "not checkable"


def test_units_are_compared_on_the_flat_part():
    problem, second = rf.Problem(U.diff(T) == U**2, START), ([[1, 2], [3, 5]], [0, 1])
    for biases, status in ([0, 0], "fails"), ([0, 1], "holds"):
        model = rf.RandomFeatures((2, 2), init=[([[1, 2], [3, 2]], biases), second])
        assert verdict("Theorem 7", "Proposition 5", problem, model) == status
    vanishing = rf.RandomFeatures(2, init=[([[1, 0], [1, 2]], None)])
    assert verdict("Theorem 3", "Definition 3", problem, vanishing) == "fails"


@pytest.mark.parametrize("term", [np.log(9 + U), np.tan(U), (9 + U) ** X, np.hypot(U, X)])
def test_only_what_is_known_to_be_analytic_holds(term):
    problem = rf.Problem(U.diff(T) == term, START)
    assert verdict("Theorem 3", "analytic", problem, FIXED) == "not checkable"


def test_the_cutoff_must_be_smooth_and_vanish_on_all_of_the_boundary():
    disk = rf.Ball((0, 0), 1)
    ring, corner = disk - rf.Ball((0, 0), 0.3), disk - rf.Box((0, 0), (2, 2))
    for domain, shape, status in [
        (ring, ring, "holds"),
        (ring, disk, "fails"),
        (corner, corner, "not checkable"),
    ]:
        u = rf.cutoff(shape, plateau=0.5) * rf.Field("v", domain)
        assert verdict("Theorem 4", "cutoff", rf.Problem(rf.laplacian(u) == 1), FIXED) == status
    u = rf.cutoff(disk, plateau=0.5) * (v := rf.Field("v", disk))
    half = rf.Problem(rf.on(disk.interior.where(disk.coords[0] > 0), rf.laplacian(u) == 1))
    assert verdict("Theorem 4", "whole domain", half, FIXED) == "fails"
    energies = rf.minimize(rf.dot(rf.grad(u), rf.grad(u))), rf.minimize(-(v**4), disk.boundary)
    assert verdict("Appendix E", "on the boundary", rf.Problem(energies), FIXED) == "fails"
