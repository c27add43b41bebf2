"""Spectra with closed forms: no value is missing, spurious or beyond the tolerance."""

import numpy as np
import pytest
from numpy import pi
from scipy.optimize import brentq
from scipy.special import jn_zeros, jv
from truth import assert_row_is_met, assert_survives, copied, error

import rfsolve as rf

LINE, SQUARE, DISK = rf.Interval(0, 1), rf.Box((0, 0), (1, 1)), rf.Ball((0, 0), 1)
(x,), lam = LINE.coords, rf.Parameter("lam")
u, z, w = rf.Field("u", LINE), rf.Field("z", LINE, dtype=complex), rf.Field("w", SQUARE)
pair, tip = rf.Field("pair", LINE, shape=2), rf.Parameter("tip")
LEFT, RIGHT, ENDS = LINE.face(x=0), LINE.face(x=1), rf.on(LINE.boundary, u == 0)
STRING, TONES = [-u.diff(x, 2) == lam * u, ENDS], (pi * np.arange(1, 201)) ** 2
DRUM = -rf.laplacian(w) == lam * w


def check(items, exact, tol=1e-6, **options):
    values, modes = rf.eigs(rf.Problem(items), lam, len(exact), tol=tol, **options)
    sizes = np.where(exact, np.abs(exact), np.abs(exact).max())
    assert (np.abs(values - exact) <= tol * sizes).all()
    return modes


def particle(half_width, potential):
    line = rf.Interval(-half_width, half_width)
    psi, (x,) = rf.Field("psi", line), line.coords
    return [-psi.diff(x, 2) + potential(x) * psi == lam * psi, rf.on(line.boundary, psi == 0)]


def square_well():
    inner = brentq(lambda k: k * np.tan(k / 20) - np.sqrt(400 - k**2), 1, 19.99, xtol=1e-14)
    return particle(8, lambda x: rf.where(abs(x - 1) < 0.05, -400, 0)), [inner**2 - 400]


def wells(*shapes):
    """Each ``(center, width, n)`` has the levels -((n - j) / width)² for j < n."""

    def potential(x):
        return sum(-n * (n + 1) / (size * np.cosh((x - at) / size)) ** 2 for at, size, n in shapes)

    return particle(1, potential)


def steklov():
    v = rf.Field("v", DISK)
    return [rf.laplacian(v) == 0, rf.on(DISK.boundary, rf.dn(v) == lam * v)], [0, 1, 1, 2, 2]


def bound_to_an_end(rate, u=u):
    return [-u.diff(x, 2) == lam * u, rf.on(LEFT, rf.dn(u) == rate * u), rf.on(RIGHT, u == 0)]


SPECTRA = {
    "many": (STRING, TONES[:30]),
    "tiny units": ([-1e-38 * u.diff(x, 2) == lam * u, ENDS], 1e-38 * TONES[:3]),
    "free edges": ([DRUM, rf.on(SQUARE.boundary, rf.dn(w) == 0)], pi**2 * np.r_[0, 1, 1, 2, 4, 4]),
    "a torus": ([DRUM, rf.periodic(*SQUARE.coords)], 4 * pi**2 * np.r_[0, 1, 1, 1, 1]),
    "a negative value": (
        bound_to_an_end(12),
        [-(brentq(lambda k: k - 12 * np.tanh(k), 1, 13) ** 2)],
    ),
    "a thin layer of a complex field": (bound_to_an_end(3000, z), [-9e6]),
    "a thin layer": (bound_to_an_end(3000), [-9e6]),
    "buckling": (
        [u.diff(x, 4) == -lam * u.diff(x, 2), ENDS, rf.on(LINE.boundary, rf.dn(u) == 0)],
        [4 * pi**2],
    ),
    "convection": ([-u.diff(x, 2) + 10 * u.diff(x) == lam * u, ENDS], TONES[:4] + 25),
    "an oscillator": (particle(10, lambda x: x**2), np.arange(1, 12, 2)),
    "a mode far thinner than its box": (particle(1, lambda x: 1e8 * x**2), [1e4, 3e4, 5e4]),
    "a square well": square_well(),
    "a narrow well beside a deep one": (
        wells((-0.5, 0.02, 8), (0.4, 0.0027, 1)),
        -(np.r_[400, 1 / 0.0027, 350] ** 2),
    ),
    "shallow levels over a deep one": (
        wells((-0.5, 0.002, 1), (0.3, 0.03, 2)),
        -(np.r_[500, 2 / 0.03, 1 / 0.03] ** 2),
    ),
    "a well with no formula": (
        particle(10, lambda x: rf.function(lambda y: -800 / np.cosh(20 * (y - 8)) ** 2, x)),
        [-400.0],
    ),
    "two wells of one formula": (
        particle(1, lambda x: -2e7 / np.cosh(1e7**0.5 * (abs(x) - 0.37)) ** 2),
        [-1e7] * 2,
    ),
    "in a condition": steklov(),
    "Bloch waves": (
        [-z.diff(x, 2) - 2j * z.diff(x) + z == lam * z, rf.periodic(x)],
        (1 + 2 * pi * np.r_[0, -1, 1, -2]) ** 2,
    ),
    "complex values": (
        [-z.diff(x, 2) + 3j * z == lam * z, rf.on(LINE.boundary, z == 0)],
        TONES[:3] + 3j,
    ),
    "a complex diffusivity": (
        [-(1 + 2j) * z.diff(x, 2) == lam * z, rf.on(LINE.boundary, z == 0)],
        (1 + 2j) * TONES[:3],
    ),
    "Davies's oscillator": (
        [-z.diff(x, 2) / 576 + 576j * (x - 0.5) ** 2 * z == lam * z, rf.on(LINE.boundary, z == 0)],
        1j**0.5 * np.r_[1, 3, 5, 7],
    ),
    "a conjugate": (
        [-z.diff(x, 2) + np.conj(z) == lam * z, rf.on(LINE.boundary, z == 0)],
        TONES[0] + np.r_[-1, 1],
    ),
    "a strong vector potential": (
        [-z.diff(x, 2) - 200j * z.diff(x) + 1e4 * z == lam * z, rf.periodic(x)],
        (100 - 2 * pi * np.r_[16, 15, 17]) ** 2,
    ),
    "a strong coupling": (
        [
            -pair.diff(x, 2) + 1e4 * rf.vector(pair[1], pair[0]) == lam * pair,
            rf.on(LINE.boundary, pair == 0),
        ],
        TONES[:3] - 1e4,
    ),
    "a layer that a coupling binds": (
        [
            -pair.diff(x, 2) == lam * pair,
            rf.on(LEFT, pair == 0),
            rf.on(RIGHT, pair.diff(x) == 300 * rf.vector(pair[1], pair[0])),
        ],
        [-9e4, brentq(lambda k: np.tan(k) + k / 300, 2, 3.5) ** 2],
    ),
    "corners below the edges' modes": (
        [DRUM, rf.on(SQUARE.boundary, rf.dn(w) == 60 * w)],
        [-7200.0] * 4,
    ),
    "in a flux": (
        [-u.diff(x, 2) == lam * (u - 0.01 * u.diff(x, 2)), ENDS],
        TONES[:3] / (1 + 0.01 * TONES[:3]),
    ),
    "a nonlocal term": (
        [-u.diff(x, 2) - 3000 * rf.integral(u) == lam * u, ENDS],
        [-(brentq(lambda k: 3000 * (1 - 2 * np.tanh(k / 2) / k) - k**2, 9, 60) ** 2), TONES[1]],
    ),
    "a mass at the tip that is a Parameter": (
        [STRING[0], rf.on(LEFT, u == 0), rf.on(RIGHT, u == tip, u.diff(x) == lam * tip)],
        [brentq(lambda k: k * np.tan(k) - 1, 0, 1.5, xtol=1e-14) ** 2],
    ),
    "only two, and one far down": (
        [u.diff(x, 2) + 9.8 * u == 0, rf.on(LINE.boundary, rf.dn(u) == lam * u)],
        9.8**0.5 * np.r_[-np.tan(9.8**0.5 / 2), 1 / np.tan(9.8**0.5 / 2)],
    ),
    "strong anisotropy": (
        [
            -w.diff(SQUARE.coords[0], 2) - 1e-4 * w.diff(SQUARE.coords[1], 2) == lam * w,
            rf.on(SQUARE.boundary, w == 0),
        ],
        pi**2 + 1e-4 * TONES[:2],
    ),
    "nearly zero": (
        [STRING[0], rf.on(LINE.boundary, rf.dn(u) == -1e-7 * u)],
        [brentq(lambda k: k * np.tan(k / 2) - 1e-7, 0, 1, xtol=1e-20) ** 2],
    ),
}


@pytest.mark.parametrize("name", SPECTRA)
def test_the_lowest_values(name):
    mode, *_ = check(*SPECTRA[name])
    assert (mode.stats.formulation == "weak form") == (name != "buckling")


@pytest.mark.parametrize("speed", [30, 40, 100, 1000])
def test_strong_advection(speed):
    check([-u.diff(x, 2) + speed * u.diff(x) == lam * u, ENDS], TONES[:3] + speed**2 / 4)


@pytest.mark.parametrize("tol", [1e-2, 1e-4, 1e-6])
def test_a_value_at_a_re_entrant_corner(tol):
    assert_row_is_met("C11", tol)


def test_a_turned_sector_that_takes_the_narrowest_cells():
    start, angle = 1.8, 1.65 * pi
    turns = start + np.linspace(0, angle, 6)
    wedge = rf.Polygon([(0, 0), *(3 * np.c_[np.cos(turns), np.sin(turns)])])
    sector = DISK & wedge
    v, side = rf.Field("v", sector), (-np.sin(turns[-1]), np.cos(turns[-1]))
    free = sector.boundary_of(wedge).where(rf.dot(sector.normal, side) > 0.99)
    walls = rf.on(free, rf.dn(v) == 0), rf.on(sector.boundary - free, v == 0)
    root = brentq(lambda k: jv(pi / angle / 2, k), 2, 4)
    check([-rf.laplacian(v) == lam * v, walls], [root**2])


def test_close_values_have_their_own_modes():
    """Those of a rectangle that is nearly square."""
    box = rf.Box((0, 0), (1, 1.0001))
    v = rf.Field("v", box)
    exact = pi**2 * (np.r_[1, 1, 4] + np.r_[1, 4, 1] / 1.0001**2)
    mode = check([-rf.laplacian(v) == lam * v, rf.on(box.boundary, v == 0)], exact)[2]
    size = np.sign(mode(x=0.25, y=0.5)) * 2 / 1.0001**0.5
    assert error(mode, v, lambda x, y: size * np.sin(2 * pi * x) * np.sin(pi * y / 1.0001)) <= 1e-6


def test_a_quadratic_pencil_as_two_fields():
    rate = rf.Field("rate", LINE, dtype=complex)
    items = z.diff(x, 2) - rate == lam * rate, rate == lam * z, rf.on(LINE.boundary, z == 0)
    values, modes = rf.eigs(rf.Problem(items), lam, 2, near=0)
    assert values == pytest.approx(-0.5 + np.r_[-1j, 1j] * np.sqrt(pi**2 - 0.25), rel=1e-6)
    assert modes[0].integrate(abs(z) ** 2 + abs(rate) ** 2) == pytest.approx(1)


def test_a_mass_of_both_signs_has_no_lowest():
    with pytest.raises(rf.ProblemError, match="have no lowest"):
        rf.eigs(rf.Problem(-u.diff(x, 2) == lam * (x - 0.3) * u, ENDS), lam, 3)


def test_a_complex_mode_and_its_value():
    value = rf.Parameter("value", 1j)
    problem = rf.Problem(-z.diff(x, 2) + 3j * z == value * z, rf.on(LINE.boundary, z == 0))
    (mode,) = rf.eigs(problem, value, 1)[1]
    assert mode[value] == pytest.approx(pi**2 + 3j, rel=1e-6)
    assert error(mode, abs(z), lambda x: 2**0.5 * np.sin(pi * x)) <= 1e-6


def test_a_round_drum():
    assert_row_is_met("C10")


def test_the_modes_of_a_string(backend):
    for n, mode in enumerate(check(STRING, TONES[:3], backend=backend), 1):
        sign = np.sign(mode(0.01))
        assert error(mode, sign * u, lambda x, n=n: 2**0.5 * np.sin(n * pi * x)) <= 1e-6
        assert mode[lam] == pytest.approx(TONES[n - 1], rel=1e-6)


def test_the_modes_of_one_value_are_orthonormal():
    modes = check([DRUM, rf.on(SQUARE.boundary, w == 0)], pi**2 * np.r_[2, 5, 5])
    products = [[mode.integrate(w * other[w]) for mode in modes] for other in modes]
    np.testing.assert_allclose(products, np.eye(3), atol=1e-6)


@pytest.mark.parametrize(
    ("items", "near", "exact"),
    [
        (STRING, TONES[19], TONES[18:21]),
        (bound_to_an_end(3000), -8e6, [-9e6]),
        (wells((-0.5, 0.0101, 4), (0.4, 0.0025, 1)), -1.59e5, [-1.6e5]),
    ],
)
def test_the_values_near_a_number(items, near, exact):
    check(items, exact, near=near)


def test_it_is_saved_and_pickled(tmp_path):
    values, modes = rf.eigs(*copied((rf.Problem(STRING), lam)), 2)
    assert values == pytest.approx(TONES[:2], rel=1e-6)
    assert_survives(modes[1], tmp_path)


REFUSED = {
    "contradict each other": [*STRING, rf.integral(u) == 0],
    "have no lowest": [u.diff(x, 2) == lam * u, ENDS],
    "dtype=complex": [-u.diff(x, 2) + 5 * u.diff(x) == lam * u, rf.periodic(x)],
    "must be a Parameter of the problem": [-u.diff(x, 2) == u, ENDS],
    "linear in the fields and in lam": [-u.diff(x, 2) == lam**2 * u, ENDS],
    "must hold for zero fields": [STRING[0], rf.on(LINE.boundary, u == 1)],
    "normalises them itself": [*STRING, rf.integral(u**2) == 1],
    "no time, energy or observation": [*STRING, rf.minimize(u**2)],
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(message):
    with pytest.raises(rf.ProblemError, match=message):
        rf.eigs(rf.Problem(REFUSED[message]), lam, 3)


@pytest.mark.parametrize(("level", "tol"), [(9.6398, 1e-2), (9.64, 1e-3), (9.6397, 1e-4)])
def test_a_small_value_is_not_taken_for_zero(level, tol):
    ell = rf.Box((-1, -1), (1, 1)) - rf.Box((0, 0), (1, 1))
    f = rf.Field("f", ell)
    items = [-rf.laplacian(f) - level * f == lam * f, rf.on(ell.boundary, f == 0)]
    (value,), _ = rf.eigs(rf.Problem(items), lam, 1, tol=tol)
    exact = 9.6397238440219 - level
    # The spread of the lowest values is about ten.
    assert value == pytest.approx(exact, rel=tol) or (value == 0 and abs(exact) < tol / 10)


def test_close_modes_are_not_mixed():
    turn = np.array([[np.cos(0.65), np.sin(0.65)], [-np.sin(0.65), np.cos(0.65)]])
    arm = np.array([(1.5, -0.5), (1.5, 0.5), (0.5, 0.5), (0.5, 1.504), (-0.5, 1.504), (-0.5, 0.5)])
    cross = rf.Polygon(np.vstack([arm, -arm]) @ turn)
    f = rf.Field("f", cross)
    problem = rf.Problem(-rf.laplacian(f) == lam * f, rf.on(cross.boundary, rf.dn(f) == 0))
    mode, points = rf.eigs(problem, lam, 3, tol=1e-3)[1][1], cross.sample(4000)
    # It is even across the longer arms.
    odd = (mode(points) - mode(points @ turn.T * [-1, 1] @ turn)) / 2
    assert np.linalg.norm(odd) < 1e-3 * np.linalg.norm(mode(points))


def test_the_pole_of_a_radial_equation_is_no_advection():
    radius = rf.Interval(0, 40)
    (r,), psi = radius.coords, rf.Field("psi", radius)
    hydrogen = -psi.diff(r, 2) / 2 - psi.diff(r) / r - psi / r == lam * psi
    check([hydrogen, rf.on(radius.face(x=40), psi == 0)], [-0.5])


def test_modes_of_a_flow_that_have_no_pressure():
    flow, pressure = rf.Field("flow", DISK, shape=2), rf.Field("pressure", DISK)
    stokes = [-rf.laplacian(flow) + rf.grad(pressure) == lam * flow, rf.div(flow) == 0]
    walls = [rf.on(DISK.boundary, flow == 0), rf.integral(pressure) == 0]
    zeros = [jn_zeros(order, 1)[0] for order in (1, 2, 2, 3)]
    modes = check(stokes + walls, np.square(zeros), tol=1e-2)
    assert modes[0].stats.unknowns < 20_000


@pytest.mark.parametrize("count", [1, 3])
def test_the_rigid_modes_of_a_free_beam(count):
    free = rf.on(LINE.boundary, u.diff(x, 2) == 0, u.diff(x, 3) == 0)
    values, _ = rf.eigs(rf.Problem(u.diff(x, 4) == lam * u, free), lam, count)
    assert values == pytest.approx([0, 0, 4.730040744862704**4][:count], rel=1e-6)
