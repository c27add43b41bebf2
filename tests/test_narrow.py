"""Data that no node lands on, against what conservation or quadrature says they must add."""

import numpy as np
import pytest
from numpy import cos, exp, pi, sin, sqrt
from scipy.integrate import quad, solve_ivp

import rfsolve as rf

ROD = rf.Interval(0, 1)
(X,) = ROD.coords


def gaussian(x, centre, width):
    return exp(-(((x - centre) / width) ** 2)) / (width * sqrt(pi))


Z, AREA = (X - 0.37) / 0.005, 0.005 * sqrt(pi)
BUMPS = {
    "exp": (exp(-(Z**2)) / AREA, 1),
    "a power of e": (np.e ** -(Z**2) / AREA, 1),
    "a power of 2": (2 ** (-(Z**2) / np.log(2)) / AREA, 1),
    "an expanded square": (exp(-(X * X - 0.74 * X + 0.37**2) / 0.005**2) / AREA, 1),
    "two fronts": ((np.tanh((X - 0.37) / 1e-5) - np.tanh((X - 0.3701) / 1e-5)) / 2e-4, 1),
    "a mirrored pair": (gaussian(abs(X - 0.5), 0.2, 3e-4), 2),
    "a comb": (exp(-((sin(3 * pi * X + 0.4) / 3e-3) ** 2)) * sqrt(pi) / 1e-3, 3 + 3 * 3e-3**2 / 4),
    "opaque": (rf.function(lambda x: gaussian(x, 0.37, 3e-6), X), 1),
}


@pytest.mark.parametrize("activation", [None, "sin"])
@pytest.mark.parametrize("name", BUMPS)
def test_an_insulated_rod_holds_all_of_a_bump(name, activation):
    (bump, mass), u = BUMPS[name], rf.Field("u", ROD)
    problem = rf.Problem(
        -u.diff(X, 2) + u == cos(pi * X) + bump, rf.on(ROD.boundary, rf.dn(u) == 0)
    )
    assert rf.solve(problem, activation=activation).integrate(u) == pytest.approx(mass, abs=2e-6)


DISK, SQUARE = rf.Ball((0, 0), 1), rf.Box((-1, -1), (1, 1))


def absorbed(domain, source):
    """What an insulated plate holds of a source, beside a plain one."""
    u, x = rf.Field("u", domain), domain.coords[0]
    insulated = rf.on(domain.boundary, rf.dn(u - x) == 0)
    problem = rf.Problem(-rf.laplacian(u) + u == x + source(*domain.coords), insulated)
    return rf.solve(problem, tol=1e-3).integrate(u - x)


def test_a_skin_whose_formula_overflows_outside():
    def cap(x, y):
        return exp((0.6 * x + 0.8 * y - 1) / 1e-4) / (1e-6 * sqrt(2 * pi))

    assert absorbed(DISK, cap) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    ("domain", "source"),
    [
        (DISK, lambda x, y: 1e6 * exp((x**2 + y**2 - 1) / 1e-6)),
        (rf.Polygon([(0, 0), (1, 0), (0, 1)]), lambda x, y: 1e6 * exp((x + y - 1) / 1e-6)),
        (SQUARE, lambda x, y: rf.where(x + y < 0.3, 1e6 * exp((x + y - 0.3) / 1e-6), 0)),
        (SQUARE, lambda x, y: gaussian(x**2 + y**2, 0.25, 1e-9)),
    ],
    ids=["rim", "slant", "interface", "ring"],
)
def test_a_sheet_that_would_take_millions_of_cells_is_refused(domain, source):
    with pytest.raises(rf.ConvergenceError, match="than cells can resolve"):
        absorbed(domain, source)


def test_a_daily_dose():
    span = rf.Time(0, 240)
    (t,), u = span.coords, rf.Field("u", span)
    infusion = rf.where(t % 24 < 0.25, 1, 0)
    solution = rf.solve(rf.Problem(u.diff(t) == infusion - u, rf.on(span.initial, u == 1)))
    assert solution(t=24 * np.arange(1, 10) + 0.25) == pytest.approx(1 - exp(-0.25), abs=1e-6)


def test_pulses_at_the_crests_of_a_sine():
    span = rf.Time(0, 100)
    (t,), u = span.coords, rf.Field("u", span)
    pulses = rf.where(sin(2 * pi * t) > 0.999, 100, 0)
    solution = rf.solve(rf.Problem(u.diff(t) == pulses, rf.on(span.initial, u == 0)))
    assert solution(t=100) == pytest.approx(1e4 * np.arccos(0.999) / pi, rel=1e-6)


@pytest.mark.parametrize(
    ("source", "heat"),
    [
        (lambda t, x: rf.where((x - 0.4) ** 2 + (t - 0.3) ** 2 < 1e-4, 1e4 / pi, 0), 1),
        (lambda t, x: gaussian(x, 0.4, 0.003) * gaussian(t, 0.3, 0.003), 1),
        (lambda t, x: exp(-((sin(3 * pi * t + 0.5) / 0.01) ** 2)) * 300 * sqrt(pi), 3),
    ],
    ids=["disk", "product", "train"],
)
def test_pulses_in_space_and_time(source, heat):
    domain = rf.Time(0, 1) * ROD
    (t, x), u = domain.coords, rf.Field("u", domain)
    problem = rf.Problem(
        u.diff(t) == u.diff(x, 2) + cos(pi * x) + source(t, x),
        rf.on(domain.initial, u == 0),
        rf.on(domain.boundary, rf.dn(u) == 0),
    )
    assert rf.solve(problem, tol=1e-3).integrate(u, t=1) == pytest.approx(heat, rel=1e-3)


@pytest.mark.parametrize(
    "latent",
    [lambda T: gaussian(T, 58, 0.5), lambda T: rf.where(abs(T - 58) < 2, 1 / 4, 0)],
    ids=["smooth", "switched"],
)
def test_latent_heat_is_paid(latent):
    span = rf.Time(0, 600)
    (t,), T = span.coords, rf.Field("T", span)
    problem = rf.Problem((2000 + 2e5 * latent(T)) * T.diff(t) == 600, rf.on(span.initial, T == 20))
    assert rf.solve(problem)(t=600) == pytest.approx(100, abs=2e-4)


@pytest.mark.parametrize("seed", range(6))
def test_no_step_leaps_out_of_a_latent_heat(seed):
    span, width = rf.Time(0, 1), 10 ** np.random.default_rng(seed).uniform(-4, -3)
    (t,), T = span.coords, rf.Field("T", span)
    capacity = 1 + 2 * gaussian(T, 0.4, width)
    solution = rf.solve(
        rf.Problem(capacity * T.diff(t) == 3, rf.on(span.initial, T == 0)), tol=1e-2
    )
    assert solution(t=1) == pytest.approx(1, abs=3e-3)


@pytest.mark.parametrize("activation", [None, "sin"])
def test_first_values_keep_their_mean_where_no_wall_follows_their_jumps(activation):
    domain = rf.Time(0, 0.1) * ROD
    (t, x), u = domain.coords, rf.Field("u", domain)
    teeth = rf.where(abs(3 * x % 1 - 0.6257) < 0.0082, 0.1 / 0.0164, 0)
    problem = rf.Problem(
        u.diff(t) == u.diff(x, 2),
        rf.on(domain.initial, u == cos(pi * x) + teeth),
        rf.on(domain.boundary, rf.dn(u) == 0),
    )
    solution = rf.solve(problem, tol=1e-3, activation=activation)
    assert solution.integrate(u, t=0.1) == pytest.approx(0.1, abs=5e-4)


def test_a_particle_rebounds_from_a_thin_barrier():
    def force(u):
        return 2 * (u - 0.83) / 0.01**2 * exp(-(((u - 0.83) / 0.01) ** 2))

    span = rf.Time(0, 3)
    (t,), u = span.coords, rf.Field("u", span)
    problem = rf.Problem(u.diff(t, 2) == force(u), rf.on(span.initial, u == 0, u.diff(t) == 1))
    path = solve_ivp(
        lambda _, y: [y[1], force(y[0])], (0, 3), [0, 1], max_step=2e-3, rtol=1e-11, atol=1e-12
    )
    assert rf.solve(problem)(t=3) == pytest.approx(path.y[0, -1], abs=3e-6)


def conducted(conductivity, **options):
    u = rf.Field("u", ROD)
    problem = rf.Problem((conductivity * u.diff(X)).diff(X) == 0, rf.on(ROD.boundary, u == X))
    return rf.solve(problem, **options)(x=0.3)


@pytest.mark.parametrize(("width", "least"), [(0.1, 1e-2), (0.1, 1e-3), (0.01, 1e-3)])
def test_a_smooth_dip_in_a_conductivity(width, least):
    def k(x):
        return 1 - (1 - least) * exp(-(((x - 0.37) / width) ** 2))

    near, whole = (
        quad(lambda x: 1 / k(x), 0, end, points=[0.37], limit=500)[0] for end in (0.3, 1)
    )
    assert conducted(k(X)) == pytest.approx(near / whole, abs=1e-6)


def test_a_layer_far_thinner_than_any_cell():
    layered = rf.where((X > 0.4) & (X < 0.4 + 1e-9), 1e-6, 1.0)
    assert conducted(layered) == pytest.approx(0.3 / 1.001, abs=1e-6)


def test_a_narrow_well_binds_a_mode():
    """Pöschl and Teller's, whose only level is -1 / width²."""
    u, level, width = rf.Field("u", ROD), rf.Parameter("level"), 1e-4
    well = -2 / (width * np.cosh((X - 0.37) / width)) ** 2
    problem = rf.Problem(-u.diff(X, 2) + well * u == level * u, rf.on(ROD.boundary, u == 0))
    assert rf.eigs(problem, level, 1)[0][0] == pytest.approx(-1 / width**2, rel=1e-6)
