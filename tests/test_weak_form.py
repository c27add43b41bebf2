"""The weak form: which problems take it, and that it is right on corners, layers and real parts."""

import numpy as np
import pytest
from benchmarks import random_engineering
from benchmarks.parts import steel
from benchmarks.problems import ROWS, square
from numpy import cos, exp, pi, sin
from scipy.integrate import cumulative_simpson, cumulative_trapezoid
from scipy.optimize import brentq
from truth import assert_survives, error, solved

import rfsolve as rf

LINE, SQUARE = rf.Interval(0, 1), square(0, 1)
(s,), (x, y) = LINE.coords, SQUARE.coords
w, u, p = rf.Field("w", LINE), rf.Field("u", SQUARE), rf.Field("p", SQUARE)
v, ENDS = rf.Field("v", SQUARE, shape=2), rf.on(LINE.boundary, w == 0)
LEFT, RIGHT = SQUARE.face(x=0), SQUARE.face(x=1)
SIDES = SQUARE.boundary - LEFT - RIGHT


def weakly(*items, **options):
    solution = solved(*items, max_time=60, **options)
    assert solution.stats.formulation == "weak form"
    return solution


@pytest.mark.parametrize(
    ("name", "tol", "within"),
    [
        *[("D1", 3e-3, 3e-3), ("D2", 1e-3, 1e-3), ("D3", 1e-4, 1e-4), ("D4", 1e-5, 1e-5)],
        *[("D5", 1e-2, 1e-2), ("D6", 1e-2, 1e-2), ("D7", 2e-2, 1e-2), ("D8", 1e-4, 1e-4)],
        *[("D9", 1e-2, 1e-2), ("D10", 1e-3, 1e-2), ("D11", 1e-2, 1e-2), ("D12", 1e-3, 1e-3)],
        *[("D13", 1e-4, 5e-4), ("D14", 1e-2, 1e-2)],
    ],
)
def test_real_parts(name, tol, within):
    case = ROWS[name].build()
    solution = case.solve(tol=tol, max_time=120)
    assert solution.stats.formulation == "weak form"
    for found, expected in case.figures(solution).values():
        assert np.linalg.norm(np.subtract(found, expected)) <= within * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("items", "options"),
    [
        ([-w.diff(s, 2) == 1, ENDS], {"activation": "tanh"}),
        ([w.diff(s, 4) == 1, ENDS, rf.on(LINE.boundary, w.diff(s) == 0)], {}),
        ([w.diff(s) == 1, rf.on(LINE.face(x=0), w == 0)], {}),
        ([w.diff(s, 2) == -w, rf.on(LINE.face(x=0), w == 0, w.diff(s) == 1)], {}),
    ],
    ids=["an activation", "fourth order", "first order", "both conditions at one end"],
)
def test_what_takes_least_squares(items, options):
    assert rf.solve(rf.Problem(items), **options).stats.formulation == "least squares"


OPERATORS = {
    "a factor in front": lambda f: (2 + x * y) * rf.laplacian(f),
    "unequal factors": lambda f: (1 + x) * f.diff(x, 2) + exp(y) * f.diff(y, 2),
    "a mixed derivative": lambda f: f.diff(x, 2) + f.diff(x, y) + f.diff(y, 2),
    "a factor of the field": lambda f: (1 + f**2) * f.diff(x, 2) + f.diff(y, 2),
    "a cylinder": lambda f: ((1 + x) * f.diff(x)).diff(x) / (1 + x) + f.diff(y, 2),
    "a drift in the flux": lambda f: rf.div(rf.grad(f) - f * rf.vector(5 * y, 3)),
    "a skew flux": lambda f: rf.div(rf.vector((1, x), (-x, 2)) @ rf.grad(f)),
    "strong anisotropy": lambda f: 1e6 * f.diff(x, 2) + f.diff(y, 2),
    "a soap film": lambda f: rf.div(rf.grad(f) / np.sqrt(1 + rf.dot(rf.grad(f), rf.grad(f)))),
}


@pytest.mark.parametrize("operator", OPERATORS.values(), ids=OPERATORS)
def test_the_flux_follows_from_the_equation(operator):
    def exact(x, y):
        return sin(x + 2 * y) / 3

    known = exact(x, y)
    conditions = rf.on(SQUARE.boundary - RIGHT, u == known), rf.on(RIGHT, rf.dn(u) == rf.dn(known))
    weakly(operator(u) == operator(known), conditions, formulas={"u": exact})


def test_an_expanded_elastic_operator_bends_like_its_stress():
    bar = rf.Box((0, 0), (4, 1))
    d, end = rf.Field("d", bar, shape=2), bar.face(x=4)
    traction = steel(d) @ bar.normal
    conditions = [
        rf.on(bar.face(x=0), d == 0),
        rf.on(end, traction == (0, 1e6)),
        rf.on(bar.boundary - end - bar.face(x=0), traction == 0),
    ]
    truth = rf.solve(rf.Problem(rf.div(steel(d)) == 0, conditions), tol=1e-6)
    navier = 0.7 * rf.laplacian(d) + 1.3 * rf.grad(rf.div(d)) == 0
    weakly(navier, conditions, formulas={"d": lambda x, y: truth(x=x, y=y).T}, tol=1e-4)


@pytest.mark.parametrize("ratio", [1e3, 1e6])
def test_nearly_incompressible_solids_do_not_lock(ratio):
    def exact(x, y):
        return sin(3 * x) * cos(2 * y) * 2, -3 * cos(3 * x) * sin(2 * y)

    stress = rf.grad(v) + rf.grad(v).T + ratio * rf.div(v) * rf.identity(2)
    known = rf.vector(exact(x, y))
    equation = rf.div(stress) == rf.laplacian(known)
    solution = weakly(equation, rf.on(SQUARE.boundary, v == known), formulas={"v": exact}, tol=1e-5)
    assert solution.stats.cells <= 16


OUTLETS = {
    "pressure": [p == 0, v[1] == 0],
    "traction": [rf.dn(v) - p * SQUARE.normal == 0],
}


@pytest.mark.parametrize("outlet", OUTLETS.values(), ids=OUTLETS)
def test_outlets(outlet):
    weakly(
        rf.grad(v) @ v + rf.grad(p) == rf.laplacian(v),
        rf.div(v) == 0,
        rf.on(LEFT, p == 2, v[1] == 0),
        rf.on(RIGHT, *outlet),
        rf.on(SIDES, v == 0),
        formulas={"v": lambda x, y: (y * (1 - y), 0 * x), "p": lambda x, y: 2 - 2 * x},
    )


def test_slip_on_a_curved_wall():
    ring = rf.Ball((0, 0), 2) - (shaft := rf.Ball((0, 0), 1))
    (x, y), n, inner = ring.coords, ring.normal, ring.boundary_of(shaft)
    v, p = rf.Field("v", ring, shape=2), rf.Field("p", ring)
    shear = rf.dot((rf.grad(v) + rf.grad(v).T) @ n, rf.vector(-n[1], n[0]))
    weakly(
        rf.grad(v) @ v + rf.grad(p) == rf.laplacian(v),
        rf.div(v) == 0,
        rf.on(inner, v == (-y, x)),
        rf.on(ring.boundary - inner, rf.dot(v, n) == 0, shear == 0),
        rf.integral(p) == 0,
        formulas={"v": lambda x, y: (-y, x), "p": lambda x, y: (x**2 + y**2) / 2 - 1.25},
        tol=1e-6,
    )


def test_darcys_pair():
    k = rf.where(x < 0.4, 1, 100)
    weakly(
        v == -k * rf.grad(p),
        rf.div(v) == 2 * x,
        rf.on(LEFT, p == 0),
        rf.on(SQUARE.boundary - LEFT, rf.dot(v, SQUARE.normal) == SQUARE.normal[0]),
        formulas={
            "v": lambda x, y: (x**2, 0 * y),
            "p": lambda x, y: -(x**3 + 99 * np.minimum(x, 0.4) ** 3) / 300,
        },
    )


@pytest.mark.parametrize("peclet", [1e2, 1e5, 1e8])
@pytest.mark.parametrize("tol", [1e-2, 1e-5])
def test_advection_at_any_peclet_number(peclet, tol):
    """Its modes along the flow are exponentials."""
    root = np.hypot(peclet, 2 * pi)
    slow, fast = -2 * pi**2 / (peclet + root), (peclet + root) / 2

    def exact(x, y):
        return sin(pi * y) * (exp(slow * x) - exp(slow + fast * (x - 1))) / (1 - exp(slow - fast))

    inlet = rf.on(LEFT, u == sin(pi * y)), rf.on(SQUARE.boundary - LEFT, u == 0)
    solution = weakly(peclet * u.diff(x) == rf.laplacian(u), inlet, formulas={"u": exact}, tol=tol)
    near = 1 - np.linspace(0, 10, 200) / peclet
    in_layer = np.sqrt(np.mean((solution(x=near, y=0.5) - exact(near, 0.5)) ** 2) * 5 / peclet)
    assert in_layer <= 0.3 * tol


@pytest.mark.parametrize("width", [1e-2, 1e-5])
def test_a_small_electrode_is_not_overlooked(width):
    """A pad at a uniform flux, whose mean potential is a series."""
    pad = SQUARE.face(y=0).where(abs(x - 0.5) < width / 2)
    conditions = rf.on(SQUARE.face(y=1), u == 0), rf.on(pad, rf.dn(u) == 1 / width)
    insulated = rf.on(SQUARE.boundary - SQUARE.face(y=1) - pad, rf.dn(u) == 0)
    rates = 2 * pi * np.arange(1, 2000)[:, None]

    def exact(x, y):
        decays = (exp(-rates * y) - exp(rates * (y - 2))) / (1 + exp(-2 * rates)) / rates
        modes = 2 * np.sinc(rates * width / 2 / pi) * cos(rates * (x - 0.5)) * decays
        return 1 - y + modes.sum(axis=0)

    weakly(rf.laplacian(u) == 0, conditions, insulated, formulas={"u": exact}, tol=1e-2)


@pytest.mark.parametrize("radius", [1e-2, 1e-6])
def test_a_thin_wire_is_not_overlooked(radius):
    ring = rf.Ball((0, 0), 1) - (wire := rf.Ball((0, 0), radius))
    u, core = rf.Field("u", ring), ring.boundary_of(wire)
    conditions = rf.on(core, u == 1), rf.on(ring.boundary - core, u == 0)
    exact = lambda x, y: np.log(np.hypot(x, y)) / np.log(radius)  # noqa: E731
    weakly(rf.laplacian(u) == 0, conditions, formulas={"u": exact}, tol=1e-2)


@pytest.mark.parametrize("tol", [1e-2, 1e-4])
@pytest.mark.parametrize("turn", [0, 0.03, 0.4])
@pytest.mark.parametrize("gap", [1e-2, 1e-3, 1e-5])
def test_the_flux_through_a_neck_between_two_holes(gap, turn, tol):
    way, focus = np.array([sin(turn), cos(turn)]), np.sqrt(gap + gap**2 / 4)

    def exact(x, y):
        """The angle of bipolar coordinates."""
        along, across = way[1] * x - way[0] * y, way[0] * x + way[1] * y
        return np.arctan2(along, focus - across) + np.arctan2(along, focus + across)

    holes = rf.Ball((1 + gap / 2) * way, 1) | rf.Ball(-(1 + gap / 2) * way, 1)
    domain = rf.Box((-3, -1), (3, 1)) - holes
    f, known, inlet = rf.Field("f", domain), exact(*domain.coords), domain.face(x=-3)
    conditions = (
        rf.on(inlet, f == known),
        rf.on(domain.boundary_of(holes), rf.dn(f) == 0),
        rf.on(domain.boundary - inlet - domain.boundary_of(holes), rf.dn(f) == rf.dn(known)),
    )
    weakly(rf.laplacian(f) == 0, *conditions, formulas={"f": exact}, tol=tol)


@pytest.mark.parametrize(("dimension", "tol"), [(2, 1e-3), (2, 1e-4), (2, 1e-5), (3, 1e-2)])
@pytest.mark.parametrize("thickness", [1e-3, 1e-4])
def test_conduction_along_a_thin_shell(thickness, dimension, tol):
    def exact(*x):
        return x[0] * (1 + sum(c**2 for c in x) ** (-dimension / 2) / (dimension - 1))

    core, whole = (rf.Ball((0,) * dimension, radius) for radius in (1, 1 + thickness))
    shell = whole - core
    f = rf.Field("f", shell)
    error = f - exact(*shell.coords)
    insulated = rf.on(shell.boundary_of(core), rf.dn(f) == 0)
    cooled = rf.on(shell.boundary_of(whole), rf.dn(error) + thickness * error == 0)
    weakly(rf.laplacian(f) == 0, insulated, cooled, formulas={"f": exact}, tol=tol)


@pytest.mark.parametrize(("dimension", "tol"), [(2, 1e-9), (3, 1e-2)])
@pytest.mark.parametrize("margin", [1e-6, 1e-9])
def test_a_wall_that_is_selected_with_a_margin(margin, dimension, tol):
    def exact(*x):
        return x[0] * (1 + sum(c**2 for c in x) ** (-dimension / 2) / (dimension - 1))

    domain = rf.Box((-2,) * dimension, (2,) * dimension) - rf.Ball((0,) * dimension, 1)
    f, hole = (
        rf.Field("f", domain),
        domain.boundary.where(sum(c**2 for c in domain.coords) < 1 + margin),
    )
    held = rf.on(domain.boundary - hole, f == exact(*domain.coords))
    weakly(rf.laplacian(f) == 0, rf.on(hole, rf.dn(f) == 0), held, formulas={"f": exact}, tol=tol)


def test_a_thin_resistive_skin_on_a_disk():
    domain, thickness = square(-2, 2), 1e-5
    (a, b), f, outer = domain.coords, rf.Field("f", domain), (1 + thickness) ** 2
    slope, dipole = (1 + 1 / thickness) / 2, (1 - 1 / thickness) / 2
    value, flux = slope + dipole / outer, thickness * (slope - dipole / outer)

    def outside(x, y):
        return x * (value + flux + (value - flux) * outer / (x**2 + y**2)) / 2

    def exact(x, y):
        """But for the skin, in which no point is likely to be."""
        return np.where(x**2 + y**2 < 1, x, outside(x, y))

    k = rf.where((a**2 + b**2 > 1) & (a**2 + b**2 < outer), thickness, 1)
    held = rf.on(domain.boundary, f == outside(a, b))
    weakly(rf.div(k * rf.grad(f)) == 0, held, formulas={"f": exact}, tol=1e-7)


def test_a_thin_slanted_hole_parts_its_two_sides():
    """Potential flow across an ellipse of 100 to 1, by Joukowski's map."""
    turn, (a, b) = exp(0.6j), (0.5, 0.005)

    def exact(x, y):
        z = (x + 1j * y) / turn
        circle = z * (1 + np.sqrt(1 - (a * a - b * b) / z**2)) / 2
        return np.imag(circle - (a + b) ** 2 / 4 / circle)

    def level(x, y):
        along, across = x * turn.real + y * turn.imag, y * turn.real - x * turn.imag
        return (along / a) ** 2 + (across / b) ** 2 - 1

    plate = square() - (slot := rf.Implicit(level, (-0.6, -0.6), (0.6, 0.6)))
    u, rim = rf.Field("u", plate), plate.boundary_of(slot)
    conditions = rf.on(rim, rf.dn(u) == 0), rf.on(plate.boundary - rim, u == exact(*plate.coords))
    weakly(rf.laplacian(u) == 0, conditions, formulas={"u": exact}, tol=1e-3)


def test_a_periodic_cell_whose_inclusion_crosses_its_ends():
    def tile(*centers):
        inside = rf.Ball(centers[0], 0.25) | rf.Ball(centers[-1], 0.25)
        equation = rf.div(rf.where(inside, 10, 1) * rf.grad(u)) == 0
        walls = rf.on(SQUARE.boundary, u == y)
        return rf.solve(rf.Problem(equation, rf.periodic(x), walls), tol=1e-6)

    points, whole, split = SQUARE.sample(500), tile((0.5, 0.4)), tile((0.1, 0.4), (1.1, 0.4))
    np.testing.assert_allclose(split(points), whole((points + np.array([0.4, 0])) % 1), atol=2e-6)


def test_two_separate_bodies():
    both = rf.Ball((0, 0), 1) | rf.Ball((3, 0), 1)
    u = rf.Field("u", both)
    exact = lambda x, y: 1 - np.minimum(x**2, (x - 3) ** 2) - y**2  # noqa: E731
    weakly(-rf.laplacian(u) == 4, rf.on(both.boundary, u == 0), formulas={"u": exact}, tol=1e-7)


LEVELS = {
    "an ellipsoid": lambda x, y, z: x**2 + 2 * y**2 + 3 * z**2 + x * y - 1,
    "a rounded cube": lambda x, y, z: x**4 + y**4 + z**4 - 1,
    "a torus": lambda x, y, z: (np.hypot(x, y) - 0.8) ** 2 + z**2 - 0.1,
}


@pytest.mark.parametrize("level", LEVELS.values(), ids=LEVELS)
def test_level_sets_in_three_dimensions(level):
    def exact(x, y, z):
        return x * y + z**2 - x**2 + y

    body = rf.Implicit(level, (-1.2, -1.2, -1.2), (1.2, 1.2, 1.2))
    u, known = rf.Field("u", body), exact(*body.coords)
    cooled = rf.on(body.boundary, rf.dn(u) + u == rf.dn(known) + known)
    weakly(rf.laplacian(u) == 0, cooled, formulas={"u": exact}, tol=1e-3)


@pytest.mark.parametrize("power", [1.5, 4])
def test_a_flux_with_no_slope_at_rest(power):
    def exact(x):
        dual = power / (power - 1)
        return 1e3 ** (dual - 1) * (1 - (1 - x) ** dual) / dual

    flux = abs(w.diff(s)) ** (power - 2) * w.diff(s)
    conditions = rf.on(LINE.face(x=0), w == 0), rf.on(LINE.face(x=1), flux == 0)
    weakly(-flux.diff(s) == 1e3, conditions, formulas={"w": exact}, tol=1e-4)


def test_a_flux_with_an_opaque_narrow_load():
    load = rf.function(lambda x: exp(-(((x - 0.3141) / 1e-3) ** 2)) / (1e-3 * pi**0.5), x)
    heated, cold = SQUARE.face(y=0), SQUARE.face(y=1)
    rest = rf.on(SQUARE.boundary - heated - cold, rf.dn(u) == 0)
    problem = rf.Problem(
        rf.laplacian(u) == 0, rf.on(heated, rf.dn(u) == load), rf.on(cold, u == 0), rest
    )
    assert rf.solve(problem, tol=1e-4).integrate(u) == pytest.approx(0.5, rel=1e-4)


def test_fluxes_that_do_not_balance_are_named():
    items = rf.laplacian(u) == 1, rf.on(SQUARE.boundary, rf.dn(u) == 0.2501), rf.integral(u) == 0
    with pytest.raises(rf.ProblemError, match="must balance"):
        rf.solve(rf.Problem(items))


def test_a_loose_body_is_named():
    traction = steel(v) @ SQUARE.normal
    items = rf.div(steel(v)) == 0, rf.on(SQUARE.boundary, traction == SQUARE.normal)
    with pytest.raises(rf.ProblemError, match="not unique"):
        rf.solve(rf.Problem(items, rf.on(SQUARE.at((0, 0)), v == 0)))


@pytest.mark.parametrize("waves", [10, 24, 40])
def test_a_resonance_that_the_first_cells_lack_is_found(waves):
    with pytest.raises(rf.ProblemError, match="resonance"):
        rf.solve(rf.Problem(w.diff(s, 2) + (waves * pi) ** 2 * w == 0, ENDS), tol=1e-3)


def test_the_modes_of_a_membrane_with_a_heavy_half():
    lam, density = rf.Parameter("lam"), rf.where(s < 0.5, 1, 4)
    first = brentq(lambda k: 2 * np.tan(k / 2) + np.tan(k), 1.6, 3.1) ** 2
    values, modes = rf.eigs(rf.Problem(-w.diff(s, 2) == lam * density * w, ENDS), lam, 1, tol=1e-9)
    assert modes[0].stats.formulation == "weak form"
    assert values == pytest.approx([first], rel=1e-9)


@pytest.mark.parametrize(("name", "tol"), [("C1", 1e-4), ("C3", 1e-3), ("B4", 1e-3)])
def test_backends(name, tol, backend):
    case = ROWS[name].build()
    assert case.error(case.solve(tol=tol, backend=backend)) <= tol


def test_it_is_saved_with_its_formulation(tmp_path):
    solution = ROWS["B13"].build().solve(tol=1e-4)
    assert_survives(solution, tmp_path)
    assert rf.load(tmp_path / "solution").stats == solution.stats


@pytest.mark.parametrize("which", ["A2", "A9", "B13", "C5", 2039, 2040, 2094])
def test_curved_walls_and_interfaces_at_a_tight_tolerance(which):
    case = ROWS[which].build() if which in ROWS else random_engineering.random_case(which)[0]
    solution = case.solve(tol=1e-10)
    assert solution.stats.formulation == "weak form"
    assert case.error(solution) < 1e-10


@pytest.mark.parametrize("excess", [0, 1e-7])
def test_the_balance_of_fluxes_through_a_curved_wall_is_judged_finely(excess):
    disk = rf.Ball((0.3, 0.1), 1)
    f, known = rf.Field("f", disk), exp(disk.coords[0]) * sin(3 * disk.coords[1])
    problem = rf.Problem(
        rf.laplacian(f - known) == excess,
        rf.on(disk.boundary, rf.dn(f - known) == 0),
        rf.integral(f - known) == 0,
    )
    if excess:
        with pytest.raises(rf.ProblemError, match="must balance"):
            rf.solve(problem, tol=1e-10)
    else:
        found = rf.solve(problem, tol=1e-10)(x=0.5, y=0.5)
        assert found == pytest.approx(exp(0.5) * sin(1.5), rel=1e-9)


def test_a_disk_that_touches_its_box_gains_no_boundary():
    disk = rf.Ball((-0.15, 0.3), 0.31)
    T = rf.Field("T", disk)
    solution = rf.solve(
        rf.Problem(-rf.laplacian(T) == 4, rf.on(disk.boundary, rf.dn(T) + T == 0)), tol=1e-6
    )
    assert solution(x=-0.15, y=0.3) == pytest.approx(0.31 * 2.31, rel=1e-10)


def test_every_bump_of_one_formula_is_found():
    line = rf.Interval(0, 1)
    (s,), v = line.coords, rf.Field("v", line)
    comb = exp(-((sin(3 * np.pi * s + 0.4) / 3e-4) ** 2)) * np.sqrt(np.pi) / 1e-4
    problem = rf.Problem(-v.diff(s, 2) + v == comb, rf.on(line.boundary, rf.dn(v) == 0))
    assert rf.solve(problem).integrate(v) == pytest.approx(3, rel=1e-6)


@pytest.mark.parametrize("resistance", [((2, 0), (0, 3)), ((2, 1), (1, 3))])
def test_a_flux_that_is_a_field_is_eliminated(resistance):
    def exact(x, y):
        return sin(x + 2 * y)

    q, matrix = rf.Field("q", SQUARE, shape=2), rf.vector(*resistance)
    known = -rf.vector(*map(tuple, np.linalg.inv(resistance))) @ rf.grad(exact(x, y))
    items = rf.div(q - known) + u == exact(x, y), matrix @ q + rf.grad(u) == 0
    solution = solved(items, rf.on(SQUARE.boundary, u == exact(x, y)), formulas={"u": exact})
    assert solution.stats.formulation == "weak form"


def test_a_factor_with_no_derivative_has_no_flux():
    factor = rf.function(lambda x, y: 1 + x * y, x, y)
    items = factor * (u.diff(x, 2) - 2) + u.diff(y, 2) == 0, rf.on(SQUARE.boundary, u == x**2)
    solved(items, formulas={"u": lambda x, y: x**2})


@pytest.mark.parametrize("tol", [0.2, 1e-2, 1e-3, 1e-5])
@pytest.mark.parametrize("dimension", [1, 2])
@pytest.mark.parametrize(("gap", "loss"), [(0.03, 0), (0.1, 0), (0.3, 0), (0.1, 1e-3j)])
def test_a_conductivity_that_dips_inside_a_cell(gap, loss, dimension, tol):
    """A film's conductance is the cube of its thickness, and the drop in pressure is ∫ 1 / h³."""
    film = rf.Box((0, 0), (3, 1)) if dimension == 2 else rf.Interval(0, 3)
    x, pressure = film.coords[0], rf.Field("pressure", film, dtype=complex if loss else float)
    ends = film.face(x=0) | film.face(x=3)

    def conductance(x):
        return (gap + np.sin(0.6 * (x - 1.2)) ** 2) ** 3 + loss

    problem = rf.Problem(
        rf.div(conductance(x) * rf.grad(pressure)) == 0,
        rf.on(ends, pressure == x / 3),
        [rf.on(film.boundary - ends, rf.dn(pressure) == 0) for _ in range(dimension - 1)],
    )
    places = np.linspace(0, 3, 30001)
    drops = cumulative_trapezoid(1 / conductance(places), x=places, initial=0)
    found = rf.solve(problem, tol=tol)(np.column_stack([places, 0.37 + 0 * places])[:, :dimension])
    assert np.sqrt(np.mean(np.abs(found - drops / drops[-1]) ** 2)) < tol * np.std(
        drops / drops[-1]
    )


@pytest.mark.parametrize("tol", [1e-2, 1e-4])
def test_a_source_that_is_infinite_at_a_wall(tol):
    def exact(x, y):
        return x**1.5 * cos(y)

    walls = rf.on(LEFT, rf.dn(u) == 0), rf.on(SQUARE.boundary - LEFT, u == exact(x, y))
    solved(rf.laplacian(u - exact(x, y)) == 0, walls, formulas={"u": exact}, tol=tol)


def test_a_flux_that_is_infinite_at_a_point():
    def exact(x, y):
        return np.real(np.sqrt(x + 1j * (y - 0.37)))

    excess = u - exact(x, y)
    walls = rf.on(LEFT, rf.dn(excess) == 0), rf.on(SQUARE.boundary - LEFT, excess == 0)
    solved(rf.laplacian(u) == 0, walls, formulas={"u": exact}, tol=1e-3)


@pytest.mark.parametrize(("angle", "ratio"), [(0.5, 50), (1.0, 100), (2.4, 100)])
def test_slanted_fibres_do_not_hide_their_error(angle, ratio):
    """By Keller's duality, the conductances along a plate and across it multiply to det K."""
    plate, conductances = rf.Box((0, 0), (1, 1)), []
    fibre, u = np.array([np.cos(angle), np.sin(angle)]), rf.Field("u", plate)
    flux = (np.eye(2) + (ratio - 1) * np.outer(fibre, fibre)) @ rf.grad(u)
    points = plate.sample(3000)
    for axis, name in enumerate("xy"):
        ends = plate.face(**{name: 0}) | plate.face(**{name: 1})
        problem = rf.Problem(
            rf.div(flux) == 0,
            rf.on(ends, u == plate.coords[axis]),
            rf.on(plate.boundary - ends, flux @ plate.normal == 0),
        )
        rough, fine = (rf.solve(problem, tol=tol) for tol in (1e-2, 3e-4))
        assert np.std(rough(points) - fine(points)) < 1e-2 * np.std(fine(points))
        conductances.append(fine.integrate(flux[axis]))
    assert np.prod(conductances) == pytest.approx(ratio, rel=3e-3)


@pytest.mark.parametrize("tol", [1e-3, 1e-4, 1e-5])
@pytest.mark.parametrize("seed", range(8))
def test_a_steep_front_in_a_source(seed, tol):
    rng, strip = np.random.default_rng(seed), rf.Box((0, 0), (2, 1))
    (x, _), u, ends = strip.coords, rf.Field("u", strip), strip.face(x=0) | strip.face(x=2)
    place, width = rng.uniform(0.2, 1.8), 10 ** rng.uniform(-2.2, -1.3)
    problem = rf.Problem(
        -rf.laplacian(u) == 1 + np.tanh((x - place) / width),
        rf.on(ends, u == 0),
        rf.on(strip.boundary - ends, rf.dn(u) == 0),
    )
    places = np.linspace(0, 2, 8001)
    exact = -1 - np.tanh((places - place) / width)
    for _ in range(2):
        exact = cumulative_simpson(exact, x=places, initial=0)
    exact -= places / 2 * exact[-1]
    found = rf.solve(problem, tol=tol)(x=places, y=0.37)
    assert np.sqrt(np.mean((found - exact) ** 2)) < tol * np.std(exact)


@pytest.mark.parametrize("angle", [0.08, 0.2, 1.4])
def test_a_cantilever_of_stiff_fibres(angle):
    strip, fibre = rf.Box((0, 0), (2, 1)), np.array([np.cos(angle), np.sin(angle)])
    u, along, root = rf.Field("u", strip, shape=2), np.outer(fibre, fibre), strip.face(x=0)
    strain = (rf.grad(u) + rf.grad(u).T) / 2
    stress = 2 * strain + 1.5 * rf.div(u) * np.eye(2) + 100 * rf.dot(along, strain) * along
    problem = rf.Problem(
        rf.div(stress) == (0, 1),
        rf.on(root, u == 0),
        rf.on(strip.boundary - root, stress @ strip.normal == 0),
    )
    points = strip.sample(3000)
    rough, fine = (rf.solve(problem, tol=tol) for tol in (3e-3, 2e-4))
    error, size = rough(points) - fine(points), fine(points) - fine(points).mean(axis=0)
    assert np.linalg.norm(error) < 1.3 * rough.error_estimate * np.linalg.norm(size)
    # Clapeyron: the load's work is twice the strain energy.
    assert fine.integrate(rf.dot(stress, strain)) == pytest.approx(-fine.integrate(u[1]), rel=2e-3)


@pytest.mark.parametrize("activation", [None, "sin"])
@pytest.mark.parametrize(("level", "heating"), [(1e-9, 0), (1e-9, 1), (0.0, 1)])
def test_a_trace_species_is_not_taken_for_zero_beside_a_temperature(level, heating, activation):
    line, places = rf.Interval(0, 1), np.linspace(0, 1, 2001)
    (x,), heat, c = line.coords, rf.Field("heat", line), rf.Field("c", line)
    problem = rf.Problem(
        -heat.diff(x, 2) == 100 + heating * c,
        c.diff(x, 2) == 1e4 * c,
        rf.on(line.boundary, heat == 300, c == level),
    )
    exact = level * np.cosh(100 * (places - 0.5)) / np.cosh(50)
    found = rf.solve(problem, activation=activation)[c](x=places)
    np.testing.assert_allclose(found, exact, atol=1e-5 * level or 1e-7)


@pytest.mark.parametrize("tol", [1e-3, 3e-4, 1e-4])
def test_gravity_does_not_change_a_slow_flow_of_water(tol):
    cavity = rf.Box((0, 0), (1, 1))
    (x, _), lid, points = cavity.coords, cavity.face(y=1), cavity.sample(2000)
    v, p = rf.Field("v", cavity, shape=2), rf.Field("p", cavity)

    def flow(weight, tol):
        problem = rf.Problem(
            rf.grad(p) - 1e-3 * rf.laplacian(v) == (0, -weight),
            rf.div(v) == 0,
            rf.on(lid, v == (1.6 * x**2 * (1 - x) ** 2, 0)),
            rf.on(cavity.boundary - lid, v == 0),
            rf.integral(p) == 0,
        )
        return rf.solve(problem, tol=tol)[v](points)

    weightless = flow(0, tol / 3)
    assert np.linalg.norm(flow(9810, tol) - weightless) < tol * np.linalg.norm(weightless)


def test_a_diffusivity_vanishes_by_a_root_of_a_parameter():
    c, grid = rf.Parameter("c"), np.linspace(0, 1, 20001)[1:] ** 4
    items = ((c * s) ** 0.75 * w.diff(s)).diff(s) == 0, rf.on(LINE.boundary, w == s), c == 2
    errors = rf.solve(rf.Problem(*items), tol=1e-2)[w](grid) - grid**0.25
    assert np.sqrt(np.trapezoid(errors**2, grid) / (2 / 75)) <= 1e-2


@pytest.mark.parametrize("peclet", [23, 25, 25.125])
def test_a_slope_at_an_inlet_grows_along_the_flow(peclet):
    weakly(
        w.diff(s, 2) == peclet * w.diff(s),
        rf.on(LINE.face(x=0), w.diff(s) == 1),
        rf.on(LINE.face(x=1), w == 0),
        formulas={"w": lambda s: (exp(peclet * s) - exp(peclet)) / peclet},
        tol=1e-2,
    )


@pytest.mark.parametrize(("rise", "level"), [(0.3, 0.03), (0.2, 0.01), (0.13, 0.0002)])
def test_a_switched_source_amplifies_the_error(rise, level):
    f = rf.Field("f", LINE, guess=rise * (2 * s - 1) + 0.003 * sin(pi * s))
    ends = rf.on(LINE.boundary, f == rise * (2 * s - 1) + level)

    def slope(length, height):
        return height / length + length / 2

    zero = brentq(lambda z: slope(1 - z, rise + level) - slope(z, rise - level), 0.3, 0.5)
    try:
        solution = rf.solve(rf.Problem(-f.diff(s, 2) == np.sign(f), ends), tol=1e-2)
    except rf.ConvergenceError:
        # It is within 4% of a fold.
        assert rise < 0.15
        return
    first = slope(zero, rise - level)
    truth = error(solution, f, lambda x: (x - zero) * (first - abs(x - zero) / 2))
    assert truth < 1.5 * solution.error_estimate < 1.5e-2
