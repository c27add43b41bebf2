"""What cannot be solved ends in an error that names the cause, and never in an answer."""

import gc
import sys

import numpy as np
import pytest
from benchmarks.problems import ROWS, evolution, square
from numpy import pi, sin

import rfsolve as rf
from rfsolve.linalg.dense import DampedQR

LINE, SQUARE, HOLE = rf.Interval(0, 1), square(0, 1), rf.Ball((0.4, 0.4), 1e-3)
HOLED = SQUARE - HOLE
(s,), (x, y) = LINE.coords, SQUARE.coords
w, u, h = rf.Field("w", LINE), rf.Field("u", SQUARE), rf.Field("h", HOLED)
STRIP, t, z, v = evolution(1, (0, 1))
WALLS, ENDS = SQUARE.boundary, LINE.boundary

ILL_POSED = {
    "only Neumann": ("constant", rf.laplacian(u) == np.cos(pi * x), rf.on(WALLS, rf.dn(u) == 0)),
    "only periodic": ("constant", w.diff(s, 2) == sin(2 * pi * s), rf.periodic(s)),
    "no velocity": (
        "initial velocity",
        v.diff(t, 2) == v.diff(z, 2),
        rf.on(STRIP.boundary, v == 0),
        rf.on(STRIP.initial, v == sin(pi * z)),
    ),
    "no start": ("initial", v.diff(t) == v.diff(z, 2), rf.on(STRIP.boundary, v == 0)),
    "one end": ("not unique", w.diff(s, 2) == 1, rf.on(LINE.face(x=0), w == 0)),
    "a free side": ("no condition", rf.laplacian(u) == 0, rf.on(WALLS - SQUARE.face(x=1), u == x)),
    "a free pinhole": (
        "no condition",
        rf.laplacian(h) == 0,
        rf.on(HOLED.boundary_of(SQUARE), h == x),
    ),
    "resonance": ("not unique", rf.laplacian(u) + 5 * pi**2 * u == 0, rf.on(WALLS, u == 0)),
    "two values": (
        "contradict",
        rf.laplacian(u) == 0,
        rf.on(WALLS, u == 0),
        rf.on(SQUARE.face(x=0), u == 1),
    ),
    "too many": ("contradict", w.diff(s, 2) == 2, rf.on(ENDS, w == 0, w.diff(s) == 0)),
    "both ends": ("contradict", w.diff(s) == 0, rf.on(ENDS, w == s)),
    "a stray pin": (
        "contradict",
        w.diff(s, 2) == 0,
        rf.on(ENDS, w == s),
        rf.on(LINE.at(0.3), w == 1),
    ),
    "no solution": ("no solution", -w.diff(s, 2) == 4 * np.exp(w), rf.on(ENDS, w == 0)),
    "NaN source": ("NaN", rf.laplacian(u) == np.sqrt(x + y - 0.02), rf.on(WALLS, u == 0)),
    "NaN table": (
        "NaN",
        w.diff(s, 2) == rf.function(lambda s: np.where(abs(s - 0.6) < 0.003, np.nan, 1), s),
        rf.on(ENDS, w == 0),
    ),
    "a checkerboard": (
        "touch only at x = 0.5, y = 0.5",
        rf.div(rf.where((x - 0.5) * (y - 0.5) > 0, 100, 1) * rf.grad(u)) == 0,
        rf.on(WALLS, u == x),
    ),
    "a checkerboard of boxes": (
        "touch only",
        rf.div(rf.where(square(0, 0.3) | square(0.3, 1), 100, 1) * rf.grad(u)) == 0,
        rf.on(WALLS, u == x),
    ),
    "a moving interface": (
        "interface",
        (rf.where(w < 0.5, 1, 9) * w.diff(s)).diff(s) == 0,
        rf.on(ENDS, w == s),
    ),
}


@pytest.mark.parametrize("name", ILL_POSED)
@pytest.mark.parametrize("tol", [1e-3, 1e-8])
def test_ill_posed_problems(name, tol):
    cause, *items = ILL_POSED[name]
    with pytest.raises((rf.ProblemError, rf.ConvergenceError), match=cause):
        rf.solve(rf.Problem(*items), tol=tol, max_time=20)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: rf.Problem(), "needs an equation"),
        (lambda: rf.Problem(u.diff(x)), "expected an equation"),
        (lambda: rf.Problem(x == 1), "no unknown"),
        (lambda: rf.Problem(u == 0, w == 0), "mixed domains"),
        (lambda: rf.Problem(h == 0, rf.on(HOLE.boundary, h == 0)), "boundary_of"),
        (lambda: rf.on(ENDS, u == 0), "mixed domains"),
        (lambda: rf.Problem(u == rf.Field("u", SQUARE)), "named 'u'"),
        (lambda: rf.Problem(rf.dn(u) == 0), "only on the boundary"),
        (lambda: rf.Problem(u == 1j * x), "dtype=complex"),
        (lambda: rf.Problem(w == 0, rf.periodic(s), rf.on(ENDS, w == 0)), "empty"),
        (lambda: rf.Problem(rf.Field("d", HOLE) == 0, rf.periodic(HOLE.coords[0])), "flat faces"),
        (lambda: rf.solve(rf.Problem(w == s), tol=1e-17), "float64"),
        (lambda: rf.solve(rf.Problem(w == s), activation="relu"), "activation"),
        (lambda: rf.solve(rf.Problem(w == s), backend="torch"), "backend"),
        (lambda: rf.solve(rf.Problem(w == s), max_time=0), "max_time"),
    ],
)
def test_mistakes_name_their_cause(build, cause):
    with pytest.raises(rf.ProblemError, match=cause):
        build()


def test_a_missing_cupy_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ImportError, match="pip install 'cupy-cuda12x"):
        rf.solve(rf.Problem(w == s), backend="cupy")


def test_blow_up_says_when_and_keeps_the_rest():
    (time,), f = (span := rf.Time(0, 2)).coords, rf.Field("f", span)
    with pytest.raises(rf.ConvergenceError, match=r"blows up .* t = (1|0\.9999)") as caught:
        rf.solve(rf.Problem(f.diff(time) == f**2, rf.on(span.initial, f == 1)))
    np.testing.assert_allclose(caught.value.solution([0.5, 0.9, 1.5]), [2, 10, np.nan], rtol=1e-4)


def test_running_out_of_memory_keeps_the_best():
    case = ROWS["B4"].build()
    with pytest.raises(rf.ConvergenceError, match=r"max_memory.* near x = ") as caught:
        rf.solve(case.problem, tol=1e-9, max_memory=2e7)
    assert case.error(caught.value.solution) < 0.02


def test_running_out_of_time():
    with pytest.raises(rf.ConvergenceError, match="max_time"):
        rf.solve(ROWS["B12"].build().problem, max_time=1e-3)


def test_round_off_is_named():
    problem = rf.Problem(w.diff(s, 2) == sin(s), rf.on(ENDS, w == 1e7))
    with pytest.raises(rf.ConvergenceError, match="round-off"):
        rf.solve(problem, tol=1e-12)


def test_a_fit_that_runs_out_of_memory_does_not_offer_its_guess_as_an_answer():
    (time, place), k = (
        (rod := rf.Time(0, 1) * rf.Interval(0, 1)).coords,
        rf.Parameter("k", guess=0.3),
    )
    heat = rf.Field("heat", rod)
    problem = rf.Problem(
        heat.diff(time) == k * heat.diff(place, 2),
        rf.on(rod.initial, heat == sin(np.pi * place)),
        rf.on(rod.boundary, heat == 0),
        rf.observe(heat, [[0.5, 0.5], [1.0, 0.5]], np.exp(-0.1 * np.pi**2 * np.array([0.5, 1.0]))),
    )
    offered = []
    for memory in np.geomspace(1e3, 8e6, 6):
        try:
            offered.append(rf.solve(problem, tol=1e-3, max_memory=memory))
        except rf.ConvergenceError as failure:
            offered.append(failure.solution)
    assert offered[0] is None and offered[-1] is not None
    np.testing.assert_allclose([fit[k] for fit in offered if fit is not None], 0.1, rtol=1e-2)


def test_a_failure_keeps_no_factorisation_alive():
    with pytest.raises(rf.ConvergenceError, match="max_memory") as caught:
        rf.solve(ROWS["B4"].build().problem, tol=1e-9, activation="sin", max_memory=2e7)
    gc.collect()
    assert caught.value.solution is not None
    assert not any(type(thing) is DampedQR for thing in gc.get_objects())


LEFT, RIGHT = LINE.face(x=0), LINE.face(x=1)
CONVECTED = abs(w) ** 0.25 * w
SINGULAR_AT_REST = {
    "convection alone": (
        1.5 - s**2 / 2,
        w.diff(s, 2) == -1,
        rf.on(LEFT, rf.dn(w) == 0),
        rf.on(RIGHT, -rf.dn(w) == CONVECTED),
    ),
    "convection at one end": (
        3 * s - 2 * s**2,
        w.diff(s, 2) == -4,
        rf.on(LEFT, w == 0),
        rf.on(RIGHT, -rf.dn(w) == CONVECTED),
    ),
    "a fin": (
        sin(pi * s),
        CONVECTED - w.diff(s, 2) == pi**2 * sin(pi * s) + abs(sin(pi * s)) ** 1.25,
        rf.on(ENDS, w == 0),
    ),
    "a root": (
        sin(pi * s),
        abs(w) ** 0.5 - w.diff(s, 2) == pi**2 * sin(pi * s) + abs(sin(pi * s)) ** 0.5,
        rf.on(ENDS, w == 0),
    ),
    "a cubed flux": (
        -2 * s,
        w.diff(s, 2) == 0,
        rf.on(LEFT, w == 0),
        rf.on(RIGHT, rf.dn(w) ** 3 == -8),
    ),
}


@pytest.mark.parametrize("name", SINGULAR_AT_REST)
def test_a_jacobian_that_is_singular_at_rest_needs_no_guess(name):
    exact, *items = SINGULAR_AT_REST[name]
    found = rf.solve(rf.Problem(*items), tol=1e-5)
    np.testing.assert_allclose(found[w - exact](np.linspace(0, 1, 9)), 0, atol=1e-4)


def floating_conductor(is_held):
    law = (rf.where((s > 0.3) & (s < 0.6), 1e18, 1) * w.diff(s)).diff(s) == 0
    return law, rf.on(ENDS, w == s if is_held else rf.dn(w) == 0)


def film(is_held):
    domain = rf.Box((0, 0), (1, 1e-6))
    f, end = rf.Field("f", domain), domain.face(x=0)
    held = rf.on(end, f == 0 if is_held else rf.dn(f) == 1)
    return rf.laplacian(f) == 1, held, rf.on(domain.boundary - end, rf.dn(f) == 0)


def beam(is_held):
    domain = rf.Box((0, 0), (1, 1e-3))
    f, end = rf.Field("f", domain, shape=2), domain.face(x=0)
    stress = rf.grad(f) + rf.grad(f).T
    free = stress @ domain.normal == 0
    held = rf.on(end, f == 0 if is_held else free)
    return rf.div(stress) == (0, 1), held, rf.on(domain.boundary - end, free)


@pytest.mark.parametrize("build", [floating_conductor, film, beam])
def test_a_soft_mode_is_not_called_free(build):
    with pytest.raises(rf.ConvergenceError, match="round-off"):
        rf.solve(rf.Problem(*build(is_held=True)), tol=1e-4)
    with pytest.raises(rf.ProblemError, match="not unique"):
        rf.solve(rf.Problem(*build(is_held=False)), tol=1e-4)


def test_a_thin_wire_is_no_axis():
    (r,), f = (gap := rf.Interval(1e-9, 1)).coords, rf.Field("f", gap)
    ends = rf.on(gap.face(x=1e-9), r * rf.dn(f) == 1), rf.on(gap.face(x=1), f == 0)
    found = rf.solve(rf.Problem((r * f.diff(r)).diff(r) == 0, *ends), tol=1e-3)
    radii = np.linspace(0.01, 1, 9)
    np.testing.assert_allclose(found(radii), -np.log(radii), atol=3e-3)
