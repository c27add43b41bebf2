"""Modes that the features lack: free, resonant, growing or barely held."""

import numpy as np
import pytest
from benchmarks.problems import evolution, square
from numpy import cos, exp, pi, sin
from scipy.special import erfi
from truth import error, solved

import rfsolve as rf

LINE, SPAN, SQUARE = rf.Interval(0, 1), rf.Time(0, 1), square(0, 1)
(s,), (r,), (X, Y) = LINE.coords, SPAN.coords, SQUARE.coords
w, f, h = rf.Field("w", LINE), rf.Field("f", SPAN), rf.Field("h", SQUARE)
ENDS, LEFT, RIGHT = LINE.boundary, LINE.face(x=0), LINE.face(x=1)
STRIP, t, x, u = evolution(1, (0, 1))
v, START = rf.Field("v", STRIP), STRIP.initial
COLD, INSULATED = rf.on(STRIP.boundary, u == 0), rf.on(STRIP.boundary, rf.dn(u) == 0)
HUMP = rf.on(START, u == sin(pi * x))

both_ways = pytest.mark.parametrize("activation", [None, "sin"])


def cases(**named):
    return pytest.mark.parametrize("items", named.values(), ids=named)


@cases(
    wave=[w.diff(s, 2) + 900 * w == s, rf.on(LEFT, w == 0)],
    drift=[100 * w.diff(s) - w.diff(s, 2) == 1, rf.on(LEFT, w == 0)],
    steep=[(s + 1e-3) * w.diff(s, 2) + 2500 * w == s, rf.on(RIGHT, w == 1 / 2500)],
    conductivity=[((2 + w) * w.diff(s)).diff(s) == 4000 * (w - s), rf.on(LEFT, w == 0)],
    by_regions=[
        rf.on(LINE.interior.where(s < 0.5), w.diff(s, 2) + 2500 * w == s),
        rf.on(LINE.interior.where(s > 0.5), w.diff(s, 2) + 1600 * w == 0.64 * s),
        rf.on(LEFT, w == 0),
    ],
    oscillator=[f.diff(r, 2) + 900 * f == r, rf.on(SPAN.initial, f == 0)],
    decay=[f.diff(r) + 100 * f == r],
    capacity=[(1 + f) * f.diff(r) + 100 * (f - r) == 1 + r],
    heat=[u.diff(t) == 100 * u.diff(x, 2) + t * sin(pi * x), COLD],
    string=[u.diff(t, 2) == 1000 * u.diff(x, 2) + t * sin(pi * x), COLD, rf.on(START, u == 0)],
)
def test_a_missing_condition_is_named(items):
    with pytest.raises(rf.ProblemError, match="not unique"):
        rf.solve(rf.Problem(items))


SONIC = rf.Field("w", LINE, guess=s + 0.4)
UNUSUAL = {
    "a sonic point": ("w", lambda s: s + 0.5, (SONIC - 1) * SONIC.diff(s) == s - 0.5),
    "a saturating condition": (
        "w",
        lambda s: s * (s - 1),
        w.diff(s, 2) == 2,
        rf.on(ENDS, np.minimum(w, 0.1) == 0),
    ),
    "a singular point": ("w", lambda s: s**2, (s - 0.3) * w.diff(s) + w == 3 * s**2 - 0.6 * s),
    "both ends of time": (
        "f",
        lambda r: sin(r) / sin(1),
        f.diff(r, 2) == -f,
        rf.on(SPAN.initial, f == 0),
        rf.on(SPAN.face(t=1), f == 1),
    ),
    "two outflows": (
        "u",
        lambda t, x: (x - 0.5) / (1 + t),
        u.diff(t) + u * u.diff(x) == 0,
        rf.on(START, u == x - 0.5),
    ),
    "a redundant curl": (
        "h",
        lambda x, y: x * y,
        (q := rf.Field("q", SQUARE, shape=2)) == rf.grad(h),
        rf.div(q) == 0,
        q[0].diff(Y) == q[1].diff(X),
        rf.on(SQUARE.boundary, h == X * Y),
    ),
    "a condition times the radius": (
        "h",
        lambda x, y: 1 + x**2,
        rf.div(X * rf.grad(h)) == 4 * X,
        rf.on(SQUARE.boundary, X * (rf.dn(h - X**2) + h - 1 - X**2) == 0),
    ),
}


@both_ways
@pytest.mark.parametrize("name", UNUSUAL)
def test_a_well_posed_problem_is_not_refused(name, activation):
    field, exact, *items = UNUSUAL[name]
    solved(*items, formulas={field: exact}, tol=1e-5, activation=activation)


def test_gas_between_walls_needs_only_two_conditions():
    p = rf.Field("p", STRIP)
    gas = rf.Problem(
        u.diff(t) + (u * v).diff(x) == 0,
        v.diff(t) + v * v.diff(x) + p.diff(x) / u == 0,
        p.diff(t) + v * p.diff(x) + 1.4 * p * v.diff(x) == 0,
        rf.on(START, u == 1, v == 0, p == 1 + 1e-4 * cos(pi * x)),
        rf.on(STRIP.boundary, v == 0),
    )
    speed = 1.4**0.5
    sound = 1e-4 / speed * sin(pi * speed * 0.4)
    assert rf.solve(gas, tol=1e-3)[v](t=0.4, x=0.5) == pytest.approx(sound, rel=3e-3)


@both_ways
def test_a_faint_source_near_resonance(activation):
    k2 = (30 * pi) ** 2 * (1 + 1e-6)
    solved(
        w.diff(s, 2) + k2 * w == sin(pi * s) + 1e-5 * sin(30 * pi * s),
        rf.on(ENDS, w == 0),
        formulas={
            "w": lambda s: (
                sin(pi * s) / (k2 - pi**2) + 1e-5 * sin(30 * pi * s) / (k2 - (30 * pi) ** 2)
            )
        },
        tol=1e-4,
        activation=activation,
    )


@pytest.mark.parametrize("tol", [1e-2, 1e-6])
@cases(
    fixed=[w.diff(s, 2) + (60 * pi) ** 2 * w == sin(pi * s), rf.on(ENDS, w == 0)],
    free=[w.diff(s, 2) + (41 * pi) ** 2 * w == cos(2 * pi * s), rf.on(ENDS, rf.dn(w) == 0)],
    room=[rf.laplacian(h) + 34 * pi**2 * h == cos(pi * X), rf.on(SQUARE.boundary, rf.dn(h) == 0)],
)
def test_an_exact_resonance_has_no_answer(items, tol):
    with pytest.raises((rf.ProblemError, rf.ConvergenceError), match="resonance"):
        rf.solve(rf.Problem(items), tol=tol)


@both_ways
@cases(
    plain=[u.diff(t) == -1e-3 * u.diff(x, 2), COLD, HUMP],
    late=[u.diff(t) == rf.where(t < 0.998, 1e-3, -1e-3) * u.diff(x, 2), COLD, HUMP],
    narrow=[u.diff(t) == (1e-4 - 2e-4 * exp(-1e5 * (x - 0.3) ** 2)) * u.diff(x, 2), COLD, HUMP],
    when_warm=[
        u.diff(t) == 1e-3 * ((0.5 - u) * u.diff(x)).diff(x) + 1,
        INSULATED,
        rf.on(START, u == cos(pi * x) / 10),
    ],
    by_a_field=[u.diff(t) == 1e-3 * (v * u.diff(x)).diff(x), v == -1 - u**2, COLD, HUMP],
)
def test_backward_diffusion_is_refused(items, activation):
    with pytest.raises(rf.ProblemError, match="ill-posed"):
        rf.solve(rf.Problem(items), tol=1e-4, activation=activation)


def test_a_diffusivity_that_dips_below_zero_by_an_error_is_not():
    def exact(t, x):
        return np.maximum(x - 0.5, 0) ** 2 / (1 - 6 * t / 10)

    porous = u.diff(t) == (u * u.diff(x)).diff(x) / 10
    given = rf.on(START | STRIP.boundary, u == exact(t, x) - 1e-9)
    solved(porous, given, formulas={"u": exact}, tol=1e-3, max_time=20)


@both_ways
def test_a_long_wave_grows_from_a_seed(activation):
    def exact(t, x):
        return exp(-4 * t) * sin(2 * pi * x) + 1e-9 * exp(20 * t) * sin(pi * x)

    heat = u.diff(t) == 8 * u.diff(x, 2) / pi**2 + 28 * u
    tol = 1e-2 if activation else 1e-6
    first = rf.on(START, u == exact(t, x))
    solved(heat, COLD, first, formulas={"u": exact}, tol=tol, activation=activation)


def test_a_short_wave_grows_from_a_seed():
    def exact(t, x):
        return exp((0.1 - 1 / 8000) * t) * sin(pi * x) + 1e-8 * exp(20 * t) * sin(20 * pi * x)

    solved(
        u.diff(t) == -u.diff(x, 2) / (10 * pi**2) - u.diff(x, 4) / (8000 * pi**4),
        rf.on(STRIP.boundary, u == 0, u.diff(x, 2) == 0),
        rf.on(START, u == exact(t, x)),
        formulas={"u": exact},
        tol=1e-4,
    )


def test_a_band_that_terms_of_odd_order_make():
    k = 24 * pi

    def wave(shape):
        return lambda t, x: (
            exp(16 * 23 / 144 * t) * shape(k * x / 12) + 1e-7 * exp(16 * t) * shape(k * x)
        )

    solved(
        u.diff(t) == 16 * (u.diff(x, 2) / k**2 - 2 * v.diff(x) / k),
        v.diff(t) == 16 * (v.diff(x, 2) / k**2 + 2 * u.diff(x) / k),
        rf.on(START, u == wave(sin)(t, x), v == wave(cos)(t, x)),
        rf.on(STRIP.boundary, u == 0, v.diff(x) == 0),
        formulas={"u": wave(sin), "v": wave(cos)},
        tol=1e-3,
        activation="sin",
        max_time=20,
    )


def test_a_value_dips_and_regrows():
    law, first = f.diff(r) == 72 * (2 * r - 1) * f, rf.on(SPAN.initial, f == 1)
    solved(law, first, formulas={"f": lambda r: exp(72 * r * (r - 1))}, tol=1e-6)


def test_a_rare_species_invades():
    g = rf.Field("g", SPAN)
    solved(
        g.diff(r) == -5 * g - 50 * f * g,
        f.diff(r) == 50 * f * (1 - f),
        rf.on(SPAN.initial, g == 1, f == 1e-9),
        formulas={"f": lambda r: 1 / (1 + (1e9 - 1) * exp(-50 * r))},
        tol=1e-6,
    )


@both_ways
def test_a_metastable_level_is_right_or_beyond_float64(activation):
    def well(depth):
        return w.diff(s, 2) == 4 * depth * (2 * s - 1) * w.diff(s), rf.on(ENDS, w == 1 + 2 * s)

    exact = {"w": lambda s: 2 + erfi(3 * (2 * s - 1)) / erfi(3)}
    solved(*well(9), formulas=exact, tol=1e-5, activation=activation)
    with pytest.raises(rf.ConvergenceError, match="round-off in float64"):
        rf.solve(rf.Problem(*well(167)), activation=activation)


@pytest.mark.parametrize("level", [0, 300])
def test_a_switched_flux_is_no_blow_up(level):
    heated = rf.on(STRIP.boundary, rf.dn(u) == x * rf.where(t < 0.5, 10, 0))
    rod = rf.Problem(u.diff(t) == u.diff(x, 2), heated, rf.on(START, u == level))
    assert rf.solve(rod, tol=1e-4).integrate(u, t=1) - level == pytest.approx(5, rel=1e-4)


def test_a_rod_of_two_materials():
    def exact(t, x):
        """The Laplace transform, inverted on Talbot's contour."""
        a = (np.arange(24) + 0.5) * pi / 12 - pi
        z = 24 * (0.5017 * a / np.tan(0.6407 * a) - 0.6122 + 0.2645j * a)
        dz = 0.5017 / np.tan(0.6407 * a) - 0.5017 * 0.6407 * a / sin(0.6407 * a) ** 2 + 0.2645j
        rate, x = z / t[:, None], x[:, None]
        p, q = np.sqrt(rate / 1.14), np.sqrt(rate / 0.01)

        def ramp(k, depth):
            return exp(k * (depth - 0.5)) * np.expm1(-2 * k * depth) / np.expm1(-k)

        admittance = 1.14 * p / np.tanh(p / 2) + 0.01 * q / np.tanh(q / 2)
        middle = -0.02 * q * exp(-q / 2) / np.expm1(-q) / admittance
        left, right = np.minimum(x, 0.5), np.maximum(x, 0.5)
        beyond = middle * ramp(q, 1 - right) + ramp(q, right - 0.5)
        shape = np.where(x < 0.5, middle * ramp(p, left), beyond)
        return (exp(z) * dz * shape / rate).sum(axis=1).imag / t

    heat = u.diff(t) == (rf.where(x < 0.5, 1.14, 0.01) * u.diff(x)).diff(x)
    rod = rf.Problem(heat, rf.on(START, u == 0), rf.on(STRIP.boundary, u == x))
    assert error(rf.solve(rod, tol=1e-4), u, exact) <= 1e-4


def test_a_blow_up_is_named_early():
    fuse = rf.Problem(u.diff(t) == u.diff(x, 2) + u**2, INSULATED, rf.on(START, u == 4))
    with pytest.raises(rf.ConvergenceError, match=r"blows up at about t = 0\.25"):
        rf.solve(fuse, tol=1e-3)


@pytest.mark.parametrize("rate", [2 * f**2 * (1 - f / 1e18), exp(f / (1 + f / 50))], ids=str)
def test_an_ignition_too_quick_for_float64_is_not_called_one(rate):
    with pytest.raises(rf.ConvergenceError, match="no step is short enough") as caught:
        rf.solve(rf.Problem(f.diff(r) == rate, rf.on(SPAN.initial, f == 1)), tol=1e-4)
    assert "blows up" not in str(caught.value)


def test_a_runaway_that_its_coefficient_ends_in_time_is_followed():
    span = rf.Time(0, 3)
    (t,), g = span.coords, rf.Field("g", span)
    problem = rf.Problem(g.diff(t) == cos(t) * g**2, rf.on(span.initial, g == 1 / (1 + 1e-8)))
    assert rf.solve(problem, tol=1e-3)(t=np.pi / 2) == pytest.approx(1e8, rel=1e-2)


def test_amplified_round_off_is_named():
    law = f.diff(r) == 60 * (f - sin(r)) + cos(r)
    with pytest.raises(rf.ConvergenceError, match="errors grow too fast in time for float64"):
        rf.solve(rf.Problem(law, rf.on(SPAN.initial, f == 0)))


def test_a_spare_condition_that_agrees_is_no_contradiction():
    with pytest.raises(rf.ConvergenceError, match="too small for float64") as caught:
        rf.solve(rf.Problem(w.diff(s) == s**-0.9 / 10, rf.on(ENDS, w == s)), tol=1e-3)
    assert "contradict" not in str(caught.value)


def test_a_flat_start_is_not_taken_for_a_free_mode():
    with pytest.raises(rf.ConvergenceError, match="give the field a guess"):
        rf.solve(rf.Problem(w.diff(s) ** 2 == 1 + s, rf.on(LEFT, w == 0)))
