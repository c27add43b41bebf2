"""What a Loss makes of a problem: its points, weights and terms, and what it refuses."""

import pickle

import numpy as np
import pytest
from network_oracle import assert_close, complex_step, derivatives, random_layers, unpack

import rfsolve as rf

SLAB = rf.Time(0, 1) * rf.Interval(-2, 2)
T, X = SLAB.coords
U = rf.Field("u", SLAB)
HEAT = rf.Problem(
    U.diff(T) == U.diff(X, 2) + 1, rf.on(SLAB.initial, U == 2), rf.on(SLAB.boundary, U == 3)
)
ZERO = rf.RandomFeatures(4, outer_init="zeros")


def test_boundary_points_are_shared_by_measure_under_one_mean():
    loss = rf.Loss(HEAT, ZERO, interior=1e2, boundary=60, penalty=5)
    inside, edge = loss.points
    assert inside.shape == (100, 2)
    assert SLAB.contains(inside).all()
    assert ((edge[:, 0] == 0).sum(), (np.abs(edge[:, 1]) == 2).sum()) == (40, 20)
    assert loss(loss.theta0) == pytest.approx(1 / 2 + 5 * (40 * 4 + 20 * 9) / 60 / 2)


def test_points_by_region_keep_their_own_condition_at_corners():
    start = [[0, x] for x in (-2, 0, 2)]
    sides = np.float32([[0, 2], [0.3, -2]])
    loss = rf.Loss(HEAT, ZERO, {T: [0.5], X: [1]}, {SLAB.initial: start, SLAB.boundary: sides})
    assert_close(loss.residuals(loss.theta0), -np.r_[1, np.array([2, 2, 2, 3, 3]) / np.sqrt(5)])


def test_normals_at_corners_and_rounded_points():
    square, disk = rf.Box((0, 0), (1, 1)), rf.Ball((0, 0), 1)
    u, normal = rf.Field("u", square), square.normal
    left, bottom = square.face(x=0), square.face(y=0)
    problem = rf.Problem(rf.on(left | bottom, u == normal[0] + 2 * normal[1]))
    loss = rf.Loss(problem, ZERO, boundary={left: [[0, 0], [0, 1]], bottom: [[0, 0], [1, 0]]})
    assert_close(2 * loss.residuals(loss.theta0), np.array([1, 1, 2, 2]))

    ring = np.float32(np.c_[np.cos([1, 2, 3, 4]), np.sin([1, 2, 3, 4])])
    problem = rf.Problem(rf.on(disk.boundary, rf.Field("u", disk) == disk.normal[0]))
    loss = rf.Loss(problem, ZERO, boundary=ring)
    assert_close(-2 * loss.residuals(loss.theta0), ring[:, 0], 1e-6)


def test_overlapping_conditions_share_points():
    square = rf.Box((0, 0), (1, 1))
    (x, _), u = square.coords, rf.Field("u", square)
    problem = rf.Problem(
        rf.on(square.where(x < 0.5), u == 1),
        rf.on(square.boundary, u == 2),
        rf.on(square.face(x=0), rf.dn(u) == 3),
        rf.on(square.at([0.5, 0.5]), u == 4),
    )
    loss = rf.Loss(problem, ZERO, 10, 41)
    inside, edge = loss.points
    assert (inside[:, 0] < 0.5).all()
    assert len(edge) == 41
    expected = 1 + (40 * 4 + (edge[:, 0] == 0).sum() * 9 + 16) / 41
    assert loss(loss.theta0) == pytest.approx(expected / 2)


@pytest.mark.parametrize(("count", "expected"), [(None, [0, 1]), (2, [0, 1]), (4, [0, 0, 1, 1])])
def test_both_ends_of_an_interval_are_always_taken(count, expected):
    line = rf.Interval(0, 1)
    problem = rf.Problem(rf.on(line.boundary, rf.Field("u", line) == 0))
    assert sorted(rf.Loss(problem, ZERO, boundary=count).points.boundary[:, 0]) == expected


def test_seeds_repeat_and_points_do_not_change_the_model():
    first, again, more, other = (
        rf.Loss(HEAT, rf.Network(3), count, seed=seed)
        for count, seed in [(5, 0), (5, 0), (9, 0), (5, 1)]
    )
    assert np.array_equal(first.points.interior, again.points.interior)
    assert np.array_equal(first.theta0, more.theta0)
    assert not np.isin(first.theta0, other.theta0).any()
    assert not np.isin(first.points.interior, other.points.interior).any()


def test_system_with_a_parameter_a_field_of_space_and_periodicity(backend):
    line = rf.Interval(0, 2)
    domain = rf.Time(0, 1) * line
    t, x = domain.coords
    u, q, k = rf.Field("u", domain), rf.Field("q", line), rf.Parameter("k", guess=0.7)
    problem = rf.Problem(u.diff(t) == q * u.diff(x, 2), q.diff(x) == k * u, rf.periodic(x))
    inside, seam = domain.sample(5), np.array([[0.2, 0.0], [0.9, 0.0]])
    loss = rf.Loss(problem, rf.Network(3), inside, seam, backend=backend)
    theta = backend.to_host(loss.theta0)

    def residuals(theta):
        own, other, k = np.split(theta, [12, 21], axis=-1)

        def jets(points):
            u = derivatives(*unpack(own, random_layers(2, (3,))), points, 2)
            return u, derivatives(*unpack(other, random_layers(1, (3,))), points[:, 1:], 1)

        (u, q), (u0, q0), (u1, q1) = jets(inside), jets(seam), jets(seam + np.array([0, 2]))
        equations = np.stack([u[1, 0] - q[0,] * u[0, 2], q[1,] - k * u[0, 0]], -1) / np.sqrt(5)
        jumps = np.stack([u0[0, 0] - u1[0, 0], u0[0, 1] - u1[0, 1], q0[0,] - q1[0,]], -1) / 2**0.5
        return np.concatenate([a.reshape(*k.shape[:-1], -1) for a in (equations, jumps)], -1)

    assert theta[-1] == loss.solution(theta)[k] == 0.7
    assert_close(backend.to_host(loss.residuals(theta)), residuals(theta))
    assert_close(backend.to_host(loss.jacobian(theta)), complex_step(residuals, theta))
    expected = residuals(theta) @ complex_step(residuals, theta)
    assert_close(backend.to_host(loss.gradient(theta)), expected)


def test_complex_field_is_trained_to_its_solution():
    time = rf.Time(0, 1)
    z = rf.Field("z", time, dtype=complex)
    problem = rf.Problem(z.diff(*time.coords) == 2j * z, rf.on(time.initial, z == 1))
    run = rf.train(rf.Loss(problem, rf.RandomFeatures(30), 100), rf.GaussNewton(), 20)
    assert run.solution(t=0.7) == pytest.approx(np.exp(1.4j), abs=1e-8)
    assert run.solution.error_estimate is None


@pytest.mark.parametrize(("quadrature", "tol"), [(None, 1e-9), ("random", 0.03)])
def test_deep_ritz_is_the_integral_of_eq_3(quadrature, tol):
    disk = rf.Ball((0, 0), 2)
    (x, _), u = disk.coords, rf.Field("u", disk)
    problem = rf.Problem(
        rf.minimize((u - x) ** 2),
        rf.minimize(u + 1, disk.where(x > 0)),
        rf.on(disk.boundary, u == 3),
    )
    loss = rf.Loss(problem, ZERO, 4000, 200, penalty=0.01, quadrature=quadrature)
    assert loss(loss.theta0) == pytest.approx(4 * np.pi + 2 * np.pi + 0.09 * 4 * np.pi, rel=tol)
    with pytest.raises(rf.ProblemError, match="no residuals"):
        loss.jacobian(loss.theta0)


def test_many_blocks_give_the_same_as_the_oracle():
    loss = rf.Loss(rf.Problem(U * U.diff(X) == 1), rf.Network(150, ntk_scaling=True), 1500)
    layers, outer = unpack(loss.theta0, random_layers(2, (150,)))
    d = derivatives(layers, outer, loss.points.interior, 1, ntk_scaling=True)
    residuals = (d[0, 0] * d[0, 1] - 1) / np.sqrt(1500)
    assert_close(loss(loss.theta0), residuals @ residuals / 2)
    assert_close(loss.gradient(loss.theta0), residuals @ loss.jacobian(loss.theta0))
    assert_close(loss.solution(loss.theta0)(loss.points.interior), d[0, 0])


def test_batches_are_subsets_whose_mean_is_the_loss():
    loss, rng = rf.Loss(HEAT, rf.RandomFeatures(4), 20, 9), np.random.default_rng(0)
    batches = [loss.batch(8, 4, rng) for _ in range(300)]
    for part, whole, count in zip(batches[0].points, loss.points, (8, 4), strict=True):
        assert len({tuple(p) for p in part} & {tuple(p) for p in whole}) == count
    mean = np.mean([batch(loss.theta0) for batch in batches])
    assert mean == pytest.approx(loss(loss.theta0), rel=0.03)


def test_arrays_that_go_in_or_come_out_can_be_changed():
    loss = rf.Loss(HEAT, rf.Network(3), 10)
    theta = loss.theta0
    value, gradient, solution = loss(theta), loss.gradient(theta), loss.solution(theta)
    before, kept = solution(t=0.5, x=0), gradient.copy()
    gradient *= 0
    assert np.array_equal(loss.gradient(theta), kept)
    theta += 1
    assert loss(theta) != value == loss(loss.theta0.tolist())
    assert solution(t=0.5, x=0) == before


def test_losses_and_their_solutions_pickle():
    u = rf.cutoff(SLAB, plateau=0.5) * U
    loss = rf.Loss(rf.Problem(u.diff(X, 2) == 1), rf.Network(3), 10)
    value, solution = loss(loss.theta0), loss.solution(loss.theta0)
    assert pickle.loads(pickle.dumps(loss))(loss.theta0) == value
    assert pickle.loads(pickle.dumps(solution))["u"](t=0, x=1) == solution["u"](t=0, x=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"interior": [[0.5, 3.0]]}, "outside the interior"),
        ({"interior": [[np.nan, 0.0]]}, "outside the interior"),
        ({"interior": [[0.5, 0.5, 0.5]]}, "as columns"),
        ({"interior": -1}, "at least 1"),
        ({"interior": 0, "boundary": 0}, "at least one point"),
        ({"boundary": [[0.5, 0.0]]}, "t = 0.5, x = 0 is outside"),
        ({"boundary": 1}, "at least 2"),
        ({"boundary": {SLAB.initial: 5}}, "no point falls where u == 3"),
        ({"boundary": {SLAB.face(t=1): 5}}, "no such term"),
        ({"penalty": -1}, "negative"),
        ({"quadrature": "sobol"}, "quadrature must be"),
        ({"backend": "torch"}, "backend must be"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(rf.ProblemError, match=message):
        rf.Loss(HEAT, ZERO, **{"interior": 10, **options})


def test_wrong_parameters_and_material_interfaces_are_refused():
    with pytest.raises(rf.ProblemError, match="4 numbers"):
        rf.Loss(HEAT, ZERO, 10)(np.zeros(5))
    with pytest.raises(rf.ProblemError, match="material interface"):
        rf.Loss(rf.Problem((rf.where(X > 0, 1, 10) * U.diff(X)).diff(X) == 0), ZERO)
