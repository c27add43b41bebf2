"""Energies: their minima, natural conditions and constraints."""

import numpy as np
import pytest
from numpy import cos, pi, sin
from truth import assert_row_is_met, assert_survives, copied, error, solved

import rfsolve as rf
from rfsolve import dot, grad, minimize

LINE, SQUARE = rf.Interval(0, 1), rf.Box((0, 0), (1, 1))
(x,), (X, Y) = LINE.coords, SQUARE.coords
u, w, v = rf.Field("u", LINE), rf.Field("w", SQUARE), rf.Field("v", SQUARE, shape=2)
STRETCH, MEMBRANE = u.diff(x) ** 2 / 2, dot(grad(w), grad(w)) / 2
BENDING, STRAIN = dot(grad(grad(w)), grad(grad(w))) / 2, (grad(v) + grad(v).T) / 2
HELD, ENDS = rf.on(LINE.at(0), u == 0), rf.on(LINE.boundary, u == 0)
DIP = 1 - 3 * np.exp(-(((x - 0.37) / 0.003) ** 2))

MINIMA = {
    "a free end": ([minimize(STRETCH - u), HELD], {"u": lambda x: x - x**2 / 2}),
    "a spring at an end": (
        [minimize(STRETCH), minimize(u**2 - 3 * u, LINE.at(1)), HELD],
        {"u": lambda x: x},
    ),
    "a cantilever": (
        [minimize(u.diff(x, 2) ** 2 / 2 - u), HELD, rf.on(LINE.face(x=0), u.diff(x) == 0)],
        {"u": lambda x: x**2 * (6 - 4 * x + x**2) / 24},
    ),
    "a period": (
        [minimize(STRETCH + u**2 / 2 - sin(2 * pi * x) * u), rf.periodic(x)],
        {"u": lambda x: sin(2 * pi * x) / (1 + 4 * pi**2)},
    ),
    "a given mean": (
        [minimize(MEMBRANE - 2 * pi**2 * cos(pi * X) * cos(pi * Y) * w), rf.integral(w) == 0],
        {"w": lambda x, y: cos(pi * x) * cos(pi * y)},
    ),
    "two materials": (
        [
            minimize(MEMBRANE),
            minimize(9 * MEMBRANE, SQUARE.where(X > 0.5)),
            minimize(-10 * w, SQUARE.face(x=1)),
            rf.on(SQUARE.face(x=0), w == 0),
        ],
        {"w": lambda x, y: x + 9 * np.minimum(x, 0.5)},
    ),
    "a hinged plate": (
        [
            minimize(BENDING - 4 * pi**4 * sin(pi * X) * sin(pi * Y) * w),
            rf.on(SQUARE.boundary, w == 0),
        ],
        {"w": lambda x, y: sin(pi * x) * sin(pi * y)},
    ),
    "rollers": (
        [
            minimize(dot(STRAIN, STRAIN) + rf.trace(STRAIN) ** 2 / 2),
            minimize(-v[0], SQUARE.face(x=1)),
            rf.on(SQUARE.face(x=0) | SQUARE.face(y=0), dot(v, SQUARE.normal) == 0),
        ],
        {"v": lambda x, y: (3 * x / 8, -y / 8)},
    ),
    "an incompressible flow": (
        [
            minimize(dot(grad(v), grad(v))),
            rf.div(v) == 0,
            rf.on(SQUARE.boundary, v == (4 * X * Y**3, X**4 - Y**4)),
        ],
        {"v": lambda x, y: (4 * x * y**3, x**4 - y**4)},
    ),
}


@pytest.mark.parametrize(("items", "formulas"), MINIMA.values(), ids=MINIMA)
def test_quadratic_energies(items, formulas):
    solved(items, formulas=formulas, tol=1e-5)


def test_the_four_laplacian():
    assert_row_is_met("C14")


def test_a_held_front(backend):
    assert_row_is_met("C15", backend=backend)


def test_a_hanging_chain():
    y = rf.Field("y", LINE, guess=x * (x - 1))
    arc = np.sqrt(1 + y.diff(x) ** 2)
    chain = minimize(y * arc), rf.on(LINE.boundary, y == 0), rf.integral(arc) == 2 * np.sinh(0.5)
    solved(chain, formulas={"y": lambda x: np.cosh(x - 0.5) - np.cosh(0.5)})


@pytest.mark.parametrize("guess", [None, sin(2 * pi * x)], ids=["from rest", "from a saddle"])
def test_the_ground_state(guess):
    y = rf.Field("y", LINE, guess=guess)
    items = minimize(y.diff(x) ** 2), rf.on(LINE.boundary, y == 0), rf.integral(y**2) == 1
    assert error(rf.solve(rf.Problem(items)), abs(y), lambda x: 2**0.5 * sin(pi * x)) <= 1e-6


def test_it_leaves_the_top_of_a_double_well():
    solution = rf.solve(rf.Problem(minimize(0.01 * STRETCH + (u**2 - 1) ** 2 / 4)))
    assert abs(solution.integrate(u)) == pytest.approx(1, rel=1e-6)


def test_it_buckles_just_past_the_critical_load():
    energy = STRETCH - 1.0005 * pi**2 * u**2 / 2 + u**4 / 4
    middle = rf.solve(rf.Problem(minimize(energy), ENDS))(0.5)
    # By the first term of the expansion about the critical load.
    assert abs(middle) == pytest.approx(np.sqrt(0.0005 * pi**2 * 4 / 3), rel=1e-3)


def test_it_falls_into_a_narrow_dip():
    energy = 1e-6 * STRETCH + DIP * u**2 / 2 + u**4 / 4
    solution = rf.solve(rf.Problem(minimize(energy), ENDS), tol=1e-4)
    assert solution.integrate(energy) < 0
    assert abs(solution(0.37)) > 1


def test_a_rigid_punch_balances_its_load():
    sinking, top = rf.Parameter("sinking"), SQUARE.face(y=1)
    solved(
        minimize((1 + X) * MEMBRANE),
        minimize(-3 * sinking, top),
        rf.on(top, w == sinking),
        rf.on(SQUARE.face(y=0), w == 0),
        formulas={"w": lambda x, y: 2 * y},
    )


def test_a_parameter_is_varied_too():
    a = rf.Parameter("a")
    problem = rf.Problem(
        minimize((u.diff(x) - a) ** 2 + (a - 3) ** 2), rf.on(LINE.boundary, u == x)
    )
    assert rf.solve(problem)[a] == pytest.approx(2, rel=1e-6)


def test_it_is_saved_and_pickled(tmp_path):
    problem = rf.Problem(minimize(STRETCH), ENDS, rf.integral(u) == 1)
    solution = rf.solve(copied(problem))
    assert error(solution, u, lambda x: 6 * x * (1 - x)) <= 1e-6
    assert_survives(solution, tmp_path)


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ([minimize(STRETCH - 20 * u**2 - u), ENDS], "falls without bound"),
        ([minimize(STRETCH - 20 * u**2 - u**4), ENDS], "falls without bound"),
        ([minimize(1e-6 * STRETCH + DIP * u**2 / 2 - u), ENDS], "falls without bound"),
        ([minimize(u), ENDS], "falls without bound"),
        ([minimize(STRETCH + rf.where(u > 0.5, 1, 0)), HELD], "smooth the jump"),
        ([minimize(STRETCH), rf.on(LINE.boundary, rf.dn(u) == rf.Parameter("a"))], "on values"),
        ([minimize(-STRETCH - u), ENDS], "falls without bound"),
        ([minimize(STRETCH - cos(pi * x) * u)], "any constant can be added"),
        ([minimize(MEMBRANE), minimize(-w, SQUARE.at((0.5, 0.5)))], "spread it out"),
        ([minimize(BENDING - w), rf.on(SQUARE.face(x=0), w == 0, rf.dn(w) == 0)], "a free edge"),
        ([minimize(MEMBRANE), minimize(MEMBRANE, SQUARE.boundary)], "no derivative"),
        ([minimize(rf.Field("y", rf.Time(0, 1)) ** 2)], "over space alone"),
    ],
)
def test_refusals(items, message):
    with pytest.raises(rf.ProblemError, match=message):
        rf.solve(rf.Problem(items))


def test_a_reaction_counts_once_where_conditions_overlap():
    c, side = rf.Parameter("c"), SQUARE.face(x=1)
    punch = [rf.on(side.where(part), w == c) for part in (Y < 0.7, Y > 0.3)]
    problem = rf.Problem(minimize(MEMBRANE - c), rf.on(SQUARE.face(x=0), w == 0), punch)
    assert rf.solve(problem, tol=1e-4)[c] == pytest.approx(1, rel=1e-4)


def test_a_number_feels_no_periodic_face():
    c = rf.Parameter("c")
    springs = minimize((w - c) ** 2 / 2 + c**2 / 2, SQUARE.boundary)
    problem = rf.Problem(minimize(MEMBRANE - c), springs, rf.periodic(X))
    assert rf.solve(problem, tol=1e-4)[c] == pytest.approx(0.5, rel=1e-4)


@pytest.mark.parametrize("place", ["a face", "a face to round-off", "an end"])
def test_a_load_on_a_periodic_face_is_refused(place):
    domain = rf.Interval(0, 0.3) if place == "an end" else rf.Box((0, 0), (3 * 0.1, 1))
    f, seam = rf.Field("f", domain), 0.3 if place == "a face to round-off" else 0
    load = minimize(-f, domain.at(seam) if place == "an end" else domain.face(x=seam))
    items = minimize(dot(grad(f), grad(f)) + f**2), load, rf.periodic(domain.coords[0])
    with pytest.raises(rf.ProblemError, match="a periodic face"):
        rf.solve(rf.Problem(items))


def test_a_value_that_is_tied_to_a_slope_is_refused():
    clamp, lever = rf.on(LINE.at(0), u == 0, u.diff(x) == 0), rf.on(LINE.at(1), u == -u.diff(x))
    with pytest.raises(rf.ProblemError, match="ties a value to a slope"):
        rf.solve(rf.Problem(minimize(u.diff(x, 2) ** 2 / 2 - u), clamp, lever))


@pytest.mark.parametrize("domain", [LINE, SQUARE], ids=["line", "square"])
def test_a_chain_of_ties_shares_its_forces(domain):
    a, b, c = fields = [rf.Field(name, domain) for name in "abc"]
    problem = rf.Problem(
        minimize(sum(k * dot(grad(f), grad(f)) for k, f in zip((1, 2, 3), fields, strict=True))),
        rf.on(domain.face(x=0), a == 0, b == 1, c == 5),
        rf.on(domain.face(x=1), a == b, b == c),
    )
    tip = np.ones((1, len(domain.coords)))
    assert rf.solve(problem)[a](tip) == pytest.approx(17 / 6, rel=1e-6)


def test_a_punch_feels_what_is_tied_to_it():
    c, other = rf.Parameter("c"), rf.Field("other", SQUARE)
    problem = rf.Problem(
        minimize(MEMBRANE + dot(grad(other), grad(other)) - c),
        rf.on(SQUARE.face(x=0), w == 0, other == 0),
        rf.on(SQUARE.face(x=1), w == c, other == 2 * w),
    )
    assert rf.solve(problem)[c] == pytest.approx(1 / 9, rel=1e-6)


def test_a_slip_wall_that_is_driven_on_one_face():
    flow = rf.Field("flow", SQUARE, shape=2)
    problem = rf.Problem(
        minimize(dot(grad(flow), grad(flow))),
        rf.on(SQUARE.boundary, dot(flow, SQUARE.normal) == 0),
        rf.on(SQUARE.face(y=1), flow[0] == np.sin(np.pi * X)),
    )
    middle = np.cosh(np.pi / 2) / np.cosh(np.pi)
    assert rf.solve(problem)(x=0.5, y=0.5) == pytest.approx([middle, 0], abs=1e-6)


def test_a_string_that_is_pinned_and_loaded_between_its_ends():
    pins, load = rf.on(LINE.at([0.25, 0.75]), u == 0), minimize(-3 * u, LINE.at(0.4))
    solution = rf.solve(rf.Problem(minimize(u.diff(x) ** 2 / 2 - u), pins, load))
    under_load = 0.15 * 0.35 * (1 / 2 + 3 / 0.5)
    assert solution(np.array([0, 0.4, 1])) == pytest.approx([1 / 32, under_load, 1 / 32], rel=1e-5)


def test_a_beam_of_two_spans():
    problem = rf.Problem(minimize(u.diff(x, 2) ** 2 / 2 - u), rf.on(LINE.at([0, 0.5, 1]), u == 0))
    # Each span is clamped at the middle support, by symmetry.
    assert rf.solve(problem)(0.25) == pytest.approx(0.5**4 / 192, rel=1e-5)


def test_a_clamp_between_the_ends_is_refused():
    clamp = rf.on(LINE.at(0.5), u == 0, u.diff(x) == 0)
    with pytest.raises(rf.ProblemError, match="solve each span by itself"):
        rf.solve(rf.Problem(minimize(u.diff(x, 2) ** 2 / 2 - u), clamp))
