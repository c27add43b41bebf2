"""Modes that coarse cells lack: no eigenvalue is skipped, and no saddle passes for a minimum."""

import numpy as np
import pytest
from numpy import exp, pi, sin
from scipy.linalg import eigh_tridiagonal
from scipy.optimize import brentq
from truth import solved

import rfsolve as rf

LINE, SQUARE, lam = rf.Interval(0, 1), rf.Box((0, 0), (1, 1)), rf.Parameter("lam")
(x,), u, v, w = LINE.coords, rf.Field("u", LINE), rf.Field("v", LINE), rf.Field("w", SQUARE)
LEFT, RIGHT, ENDS = LINE.face(x=0), LINE.face(x=1), rf.on(LINE.boundary, u == 0)
HINGES, TONES = [ENDS, rf.on(LINE.boundary, u.diff(x, 2) == 0)], (pi * np.arange(1, 200)) ** 2
SPECK, WAVE = exp(-(((x - 0.371) / 1e-4) ** 2)), sin(60 * pi * x)
either_way = pytest.mark.parametrize("activation", [None, "sin"])


def lowest(items, k, **options):
    return rf.eigs(rf.Problem(items), lam, k, **options)[0]


def off_centre(y):
    return y * y - 400 * exp(-(((y - 8) / 0.05) ** 2))


def twins(y):
    return -1e5 * exp(-(((abs(y - 0.5) - 0.2) / 3e-4) ** 2))


@pytest.mark.parametrize(
    ("ends", "potential", "is_opaque"), [((-10, 10), off_centre, True), ((0, 1), twins, False)]
)
def test_narrow_wells(ends, potential, is_opaque):
    places, step = np.linspace(*ends, 200_001, retstep=True)
    diagonal, beside = 2 / step**2 + potential(places[1:-1]), np.full(199_998, -(step**-2))
    exact = eigh_tridiagonal(diagonal, beside, True, "i", (0, 2))
    domain = rf.Interval(*ends)
    (y,), psi = domain.coords, rf.Field("psi", domain)
    well = rf.function(potential, y) if is_opaque else potential(y)
    items = -psi.diff(y, 2) + well * psi == lam * psi, rf.on(domain.boundary, psi == 0)
    np.testing.assert_allclose(lowest(items, 3), exact, 1e-4)


SPECTRA = {
    "two fields that feed each other at a wall": (
        [
            -u.diff(x, 2) == lam * u,
            -v.diff(x, 2) == lam * v,
            rf.on(LEFT, u == 0, v == 0),
            rf.on(RIGHT, u.diff(x) == 300 * v, v.diff(x) == 300 * u),
        ],
        [-(300.0**2), brentq(lambda k: k * np.cos(k) + 300 * sin(k), 2, pi) ** 2],
    ),
    "a compressed beam": (
        [u.diff(x, 4) + 3200 * pi**2 * u.diff(x, 2) == lam * u, HINGES],
        np.sort(TONES**2 - 3200 * pi**2 * TONES)[:3],
    ),
    "a negative mass at an end": (
        [-u.diff(x, 2) == lam * u, rf.on(LEFT, u == 0), rf.on(RIGHT, 500 * rf.dn(u) == -lam * u)],
        [-(500.0**2)],
    ),
    "an integral that attracts a short wave": (
        [-u.diff(x, 2) - 2e5 * WAVE * rf.integral(WAVE * u) == lam * u, ENDS],
        [TONES[59] - 1e5, TONES[0]],
    ),
}


@either_way
@pytest.mark.parametrize("name", SPECTRA)
def test_the_lowest_are_found(name, activation):
    items, exact = SPECTRA[name]
    np.testing.assert_allclose(lowest(items, len(exact), activation=activation), exact, 1e-6)


def test_a_wall_binds_a_mode_by_the_flux_that_a_field_carries():
    flux, potential = u.diff(x) + 50 * u, 2501
    items = (
        -flux.diff(x) + 50 * u.diff(x) + potential * u == lam * u,
        rf.on(LINE.boundary, flux == 0),
    )
    np.testing.assert_allclose(lowest(items, 2), [1, potential + TONES[0]], 1e-6)


BED = SQUARE.face(y=0)
BOTTOMLESS = {
    "a sign": [u.diff(x, 2) == lam * u, ENDS],
    "a speck of negative mass": [-u.diff(x, 2) == lam * (1 - 3 * SPECK) * u, ENDS],
    "Dirac's equation": [v.diff(x) + u == lam * u, -u.diff(x) - v == lam * v, ENDS],
    "a negative tension": [
        -rf.laplacian(w) == lam * w,
        rf.on(BED, rf.dn(w) + 0.01 * w.diff(SQUARE.coords[0], 2) == 0),
        rf.on(SQUARE.boundary - BED, w == 0),
    ],
}


@either_way
@pytest.mark.parametrize("name", BOTTOMLESS)
def test_there_is_no_lowest(name, activation):
    with pytest.raises(rf.ProblemError, match="no lowest"):
        lowest(BOTTOMLESS[name], 1, activation=activation)


def loaded(kind, load, rate=40 * pi):
    """An energy that is stationary at sin⁴ πx, and a minimum there up to a load of about one."""
    e = u - sin(pi * x) ** 4
    stretch, bend = (e.diff(x) / rate) ** 2, (e.diff(x, 2) / rate**2) ** 2
    return {
        "short waves": [rf.minimize(bend - 2 * load * stretch + e**2), ENDS],
        "free ends": [rf.minimize(bend - load * stretch + e**2)],
        "a spring": [rf.minimize(stretch + e**2), rf.minimize(-load / rate * e**2, RIGHT)],
        "a speck": [rf.minimize(e.diff(x) ** 2 - load * 24_180 * SPECK * e**2), ENDS],
        "an integral": [
            rf.minimize(stretch - 4.5 * load * WAVE * e * rf.integral(WAVE * e)),
            ENDS,
        ],
    }[kind]


KINDS = "short waves", "free ends", "a spring", "a speck", "an integral"


@either_way
@pytest.mark.parametrize("kind", KINDS)
def test_below_the_critical_load_there_is_a_minimum(kind, activation):
    formulas = {"u": lambda x: sin(pi * x) ** 4}
    solved(*loaded(kind, 0.95), formulas=formulas, tol=1e-5, activation=activation)


@either_way
@pytest.mark.parametrize("kind", KINDS)
def test_above_it_there_is_none(kind, activation):
    with pytest.raises(rf.ProblemError, match="no minimum"):
        rf.solve(rf.Problem(loaded(kind, 1.1)), tol=1e-5, activation=activation)


def _oscillators():
    line, lam = rf.Interval(0, 1), rf.Parameter("lam")
    a, b, c = (rf.Field(name, line) for name in "abc")
    return lam, rf.Problem(
        -0.1 * rf.laplacian(a) - a - 8 * b == lam * a,
        -0.1 * rf.laplacian(b) - b + 8 * a == lam * b,
        -0.1 * rf.laplacian(c) + c == lam * c,
        rf.on(line.boundary, rf.dn(a) == 0, rf.dn(b) == 0, rf.dn(c) == 0),
    )


@pytest.mark.parametrize("activation", [None, "tanh"])
def test_real_fields_do_not_skip_an_unstable_oscillation(activation):
    lam, problem = _oscillators()
    with pytest.raises(rf.ProblemError, match=r"8j is complex"):
        rf.eigs(problem, lam, k=2, activation=activation)


def test_real_fields_do_not_skip_a_mode_that_a_vortex_turns():
    disk, lam = rf.Ball((0, 0), 1), rf.Parameter("lam")
    (x, y), u = disk.coords, rf.Field("u", disk)
    swirl = 100 * (x * u.diff(y) - y * u.diff(x))
    problem = rf.Problem(-rf.laplacian(u) + swirl == lam * u, rf.on(disk.boundary, u == 0))
    with pytest.raises(rf.ProblemError, match=r"14.7.100j is complex"):
        rf.eigs(problem, lam, k=2)
    assert rf.eigs(problem, lam, k=1)[0] == pytest.approx([5.783185963])


@pytest.mark.parametrize(("near", "nearest"), [(0.499, 0), (2.999, 2), (4.499, 4), (4.501, 5)])
def test_a_multiple_value_does_not_crowd_out_a_nearer_one(near, nearest):
    torus, lam = rf.Box((0, 0), (2 * np.pi, 2 * np.pi)), rf.Parameter("lam")
    u = rf.Field("u", torus)
    problem = rf.Problem(-rf.laplacian(u) == lam * u, rf.periodic(*torus.coords))
    assert rf.eigs(problem, lam, k=1, near=near)[0] == pytest.approx([nearest])
