"""Fits by the weak form, beside SciPy's of closed forms, to readings that no parameters explain."""

import numpy as np
import pytest
from numpy import cos, cosh, exp, pi, sin
from scipy.optimize import least_squares
from scipy.special import erf
from truth import assert_survives

import rfsolve as rf

LINE, SQUARE = rf.Interval(0, 1), rf.Box((0, 0), (1, 1))
ELL = rf.Box((-1, -1), (1, 1)) - rf.Box((0, -1), (1, 0))
(x,), u, w = LINE.coords, rf.Field("u", LINE), rf.Field("w", SQUARE)
a, b = rf.Parameter("a"), rf.Parameter("b")
LEFT, RIGHT, ENDS = LINE.face(x=0), LINE.face(x=1), rf.on(LINE.boundary, u == 0)


def readings(values, share=0.02):
    """With noise, and with a bias that no model here has."""
    flat = np.random.default_rng(0).normal(size=values.size) + sin(np.arange(values.size) / 3) / 2
    return values + share * values.std() * flat.reshape(values.shape)


def classical(misfits, start):
    """SciPy's minimum, finished by Gauss-Newton steps; and its standard errors for unit noise."""
    best = least_squares(misfits, start, x_scale=np.abs(start)).x
    for _ in range(30):
        steps = np.diag(1e-5 * best)
        slopes = np.array([misfits(best + step) - misfits(best - step) for step in steps]).T / 2e-5
        best = best * (1 - np.linalg.lstsq(slopes, misfits(best))[0])
    return best, np.abs(best) * np.sqrt(np.diag(np.linalg.inv(slopes.T @ slopes)))


def check(items, quantity, points, model, truth, tol=1e-6, share=0.02, **options):
    values = readings(model(*truth), share)
    problem = rf.Problem(items, rf.observe(quantity, points, values))
    solution, unknowns = rf.solve(problem, tol=tol, **options), [a, b][: len(truth)]
    best, errors = classical(lambda p: (model(*p) - values).ravel(), truth)
    noise = np.sqrt(np.sum((model(*best) - values) ** 2) / (values.size - len(truth)))
    assert solution.stats.formulation == "weak form"
    assert [solution[p] for p in unknowns] == pytest.approx(best, rel=tol, abs=0)
    assert [solution.stderr(p) for p in unknowns] == pytest.approx(noise * errors, rel=1e-2, abs=0)
    return solution


def heated(z, place, power, width=0.02):
    def twice_integrated(s):
        return width * (np.sqrt(pi) * s * erf(s / width) + width * exp(-((s / width) ** 2))) / 2

    ends = twice_integrated(place) * (1 - z) + twice_integrated(1 - place) * z
    return power * (ends - twice_integrated(z - place))


Z = np.linspace(0.01, 0.99, 60)
ON_A_LINE = {
    "a tiny conductivity": ([-a * u.diff(x, 2) == 1, ENDS], lambda k: Z * (1 - Z) / 2 / k, [1e-9]),
    "a great modulus": ([-a * u.diff(x, 2) == 1, ENDS], lambda k: Z * (1 - Z) / 2 / k, [2e11]),
    "a conductivity and a film": (
        [
            -a * u.diff(x, 2) == 100,
            rf.on(LEFT, rf.dn(u) == 0),
            rf.on(RIGHT, -a * rf.dn(u) == b * (u - 300)),
        ],
        lambda k, h: 300 + 50 * (1 - Z**2) / k + 100 / h,
        [15, 8],
    ),
    "Brinkman's flow": (
        [-a / 0.4 * u.diff(x, 2) + 1e-3 * u / b == 1, ENDS],
        lambda n, k: 1e3 * k * (1 - cosh((Z - 0.5) * (r := 0.02 / np.sqrt(n * k))) / cosh(r / 2)),
        [1e-3, 1e-3],
    ),
    "a wave past many resonances": (
        [u.diff(x, 2) + a * u == 0, rf.on(LINE.boundary, u == 1 - x)],
        lambda square: sin(np.sqrt(square) * (1 - Z)) / sin(np.sqrt(square)),
        [400],
    ),
    "a nonlinear flux": (
        [-(exp(b * u) * u.diff(x)).diff(x) == a, ENDS],
        lambda q, rate: np.log1p(rate * q * Z * (1 - Z) / 2) / rate,
        [30, 2],
    ),
    "the place of a narrow source": (
        [-u.diff(x, 2) == b * exp(-(((x - a / 2) / 0.02) ** 2)), ENDS],
        lambda place, power: heated(Z, place / 2, power),
        [0.6, 40],
    ),
}


@pytest.mark.parametrize(("items", "model", "truth"), ON_A_LINE.values(), ids=ON_A_LINE)
def test_from_a_guess_of_one(items, model, truth):
    check(items, u, Z, model, truth)


def test_a_large_misfit():
    items = u.diff(x, 2) == a * u.diff(x), rf.on(LINE.boundary, u == x)
    check(items, u, Z[::6], lambda speed: np.expm1(speed * Z[::6]) / np.expm1(speed), [6], share=1)


def test_a_gain_that_only_the_readings_have():
    check([-u.diff(x, 2) == 2, ENDS], a * u, Z, lambda gain: gain * Z * (1 - Z), [3e9])


def test_a_load_that_is_zero():
    problem = rf.Problem(-u.diff(x, 2) == a, rf.on(LINE.boundary, u == x), rf.observe(u, Z, Z))
    assert rf.solve(problem)[a] == pytest.approx(0, abs=1e-9)


def corner(x, y, conductivity, strength):
    """It is singular at the re-entrant corner, and has -k Δu = 4."""
    angle = pi * 3 / 4 + np.arctan2(-x - y, y - x)
    return strength * (x**2 + y**2) ** (1 / 3) * sin(2 * angle / 3) - (x**2 + y**2) / conductivity


@pytest.mark.parametrize(("count", "tol"), [(4, 1e-3), (3000, 1e-4)])
def test_beside_a_singular_corner(count, tol):
    v, points = rf.Field("v", ELL), ELL.sample(count, 1) * np.linspace(0.02, 1, count)[:, None]
    items = -a * rf.laplacian(v) == 4, rf.on(ELL.boundary, v == corner(*ELL.coords, a, b))
    check(items, v, points, lambda *p: corner(*points.T, *p), [3, 2], tol)


def test_an_inclusion_from_its_heat_fluxes(backend, tmp_path):
    def field(x, y, k):
        return x * (1 - (k - 1) / (k + 1) * 0.16 / (x**2 + y**2))

    plate = rf.Box((-1, -1), (1, 1))
    v, k = rf.Field("v", plate), rf.where(rf.Ball((0, 0), 0.4), a, 1)
    items = rf.div(k * rf.grad(v)) == 0, rf.on(plate.boundary, v == field(*plate.coords, a))
    points = np.column_stack([np.ones(9), np.linspace(-0.9, 0.9, 9)])

    def model(k):
        return field(1 + 1e-20j, points[:, 1], k).imag * 1e20

    assert_survives(check(items, k * rf.dn(v), points, model, [5], 1e-4, backend=backend), tmp_path)


def test_elastic_moduli_from_displacements():
    v, points = rf.Field("v", SQUARE, shape=2), SQUARE.sample(20)
    strain = (rf.grad(v) + rf.grad(v).T) / 2
    stress = a * strain + b * rf.trace(strain) * np.eye(2)
    items = (
        rf.div(stress) == 0,
        rf.on(SQUARE.face(x=0), v[0] == 0, stress[0, 1] == 0),
        rf.on(SQUARE.face(y=0), v[1] == 0, stress[0, 1] == 0),
        rf.on(SQUARE.face(x=1), stress @ SQUARE.normal == (1e6, 0)),
        rf.on(SQUARE.face(y=1), stress @ SQUARE.normal == 0),
    )

    def model(shear, bulk):
        return points * 1e6 * np.array([shear + bulk, -bulk]) / (shear * (shear + 2 * bulk))

    check(items, v, points, model, [1.5e11, 7e10])


def test_a_complex_field():
    z = rf.Field("z", LINE, dtype=complex)
    items = z.diff(x, 2) == 1j * a * z, rf.on(LEFT, z == 1), rf.on(RIGHT, rf.dn(z) == 0)

    def model(rate):
        return np.abs(cosh(np.sqrt(1j * rate) * (1 - Z)) / cosh(np.sqrt(1j * rate)))

    check(items, abs(z), Z, model, [30])


def test_a_constraint_binds_one_parameter():
    """The flow rate fixes the pressure drop, and the velocities then fix the drag."""
    drop = rf.Parameter("drop")
    items = -u.diff(x, 2) + a * u == drop, ENDS, rf.integral(u) == 1

    def model(drag, z=Z):
        half = np.sqrt(drag) / 2
        return (1 - cosh(half * (2 * z - 1)) / cosh(half)) / (1 - np.tanh(half) / half)

    solution = check(items, u, Z, model, [80])
    half = np.sqrt(solution[a]) / 2
    assert solution[drop] == pytest.approx(solution[a] / (1 - np.tanh(half) / half), rel=1e-6)
    assert solution.stderr(drop) > solution.stderr(a)


def test_a_constraint_on_the_parameters_alone():
    items = -u.diff(x, 2) == a + 6 * b * x, ENDS, a + b == 5
    check(items, u, Z, lambda p: p * Z * (1 - Z) / 2 + (5 - p) * (Z - Z**3), [2])


def test_a_constraint_that_only_fixes_the_level():
    points = SQUARE.sample(30)
    items = (
        -a * rf.laplacian(w) == cos(pi * SQUARE.coords[0]),
        rf.on(SQUARE.boundary, rf.dn(w) == 0),
        rf.integral(w) == 0,
    )
    check(items, w, points, lambda k: cos(pi * points[:, 0]) / pi**2 / k, [0.02])


def test_a_prior():
    shape, values = Z * (1 - Z) / 2, readings(3 * Z * (1 - Z) / 2)
    items = -u.diff(x, 2) == a, ENDS, rf.minimize(50 * (a - 2) ** 2), rf.observe(u, Z, values, 0.1)
    solution, precision = rf.solve(rf.Problem(items)), 100 * shape @ shape + 100
    assert solution.stats.formulation == "weak form"
    assert solution[a] == pytest.approx((100 * shape @ values + 200) / precision, rel=1e-6)
    assert solution.stderr(a) == pytest.approx(precision**-0.5, rel=1e-6)


def test_two_instruments_are_weighed_by_their_own_scatter():
    shapes, rng = [Z * (1 - Z) / 2, 0.5 - Z], np.random.default_rng(0)
    values = [
        3 * s + noise * rng.normal(size=60) for s, noise in zip(shapes, (1e-3, 1), strict=True)
    ]
    observed = [rf.observe(e, Z, own) for e, own in zip((u, u.diff(x)), values, strict=True)]
    solution = rf.solve(rf.Problem(-u.diff(x, 2) == a, ENDS, observed))
    error = 1e-3 / np.linalg.norm(shapes[0])
    assert solution[a] == pytest.approx(shapes[0] @ values[0] / sum(shapes[0] ** 2), abs=error / 10)
    assert solution.stderr(a) == pytest.approx(error, rel=0.2)


def test_data_stand_in_for_a_level():
    items = -u.diff(x, 2) == a * cos(pi * x), rf.on(LINE.boundary, rf.dn(u) == 0)
    solution = rf.solve(rf.Problem(items, rf.observe(u, Z, 7 + cos(pi * Z))))
    assert (solution[a], solution(0.5)) == pytest.approx((pi**2, 7), rel=1e-6)


def test_a_common_factor_is_named():
    v, points, load = rf.Field("v", ELL), ELL.sample(30), rf.Parameter("load")
    items = -a * rf.laplacian(v) == load, rf.on(ELL.boundary, -a * rf.dn(v) == b * v)
    values = readings(3 - np.sum(points**2, axis=1))
    with pytest.raises(rf.ProblemError, match="cannot determine load and a and b"):
        rf.solve(rf.Problem(items, rf.observe(v, points, values)), tol=1e-3)


def test_a_load_that_the_sensors_miss_by_symmetry_is_named():
    items = -rf.laplacian(w) == a + b * (SQUARE.coords[0] - 0.5), rf.on(SQUARE.boundary, w == 0)
    observed = rf.observe(w, [(0.5, 0.2), (0.5, 0.5), (0.5, 0.7)], [1, 1.5, 1.2])
    with pytest.raises(rf.ProblemError, match="cannot determine b"):
        rf.solve(rf.Problem(items, observed), tol=1e-3, max_time=20)


def test_a_number_does_not_absorb_the_error_of_coarse_cells():
    rng = np.random.default_rng(2)
    points, noise = rng.random(20), 0.002

    def model(b):
        return np.log1p(b * points) / np.log1p(b)

    values = model(1000) + noise * rng.normal(size=20)
    problem = rf.Problem(
        ((1 + b * x) * u.diff(x)).diff(x) == 0,
        rf.on(LINE.boundary, u == x),
        rf.observe(u, points, values, noise=noise),
    )
    best, _ = classical(lambda p: model(*p) - values, [1000.0])
    assert rf.solve(problem, tol=1e-2)[b] == pytest.approx(best[0], rel=1e-2)


def test_a_prior_weighs_as_much_as_its_region():
    rod, load = rf.Interval(0, 2), rf.Parameter("load")
    sag, points = rf.Field("sag", rod), np.linspace(0.1, 1.9, 10)
    shape = points * (2 - points) / 2
    problem = rf.Problem(
        -rf.laplacian(sag) == load,
        rf.on(rod.boundary, sag == 0),
        rf.observe(sag, points, 3 * shape, noise=0.5),
        rf.minimize(2 * (load - 1) ** 2, rod.interior.where(rod.coords[0] < 0.5)),
    )
    evidence = shape @ shape / 0.5**2
    assert rf.solve(problem)[load] == pytest.approx((3 * evidence + 2) / (evidence + 2), rel=1e-5)
