"""Shapes whose surfaces are hard to trace or to tell apart, judged by their known measures."""

import numpy as np
import pytest
from numpy import pi
from scipy.integrate import quad
from scipy.special import ellipe, gamma

import rfsolve as rf
from rfsolve.geometry.integration import Accuracy, integrate
from rfsolve.geometry.roots import roots_between

TOL = 1e-3
TURN = np.array([[np.cos(0.3), np.sin(0.3)], [-np.sin(0.3), np.cos(0.3)]])
SQUARE, DISK = ((0, 0), (1, 1)), rf.Ball((0, 0), 1)


def arc(slope, start, stop, **options):
    return quad(lambda x: np.hypot(1, slope(x)), start, stop, limit=200, **options)[0]


def superellipse(power, box, center=0.0, radius=1.0):
    def level(x, y):
        return sum(abs((own - center) / radius) ** power for own in (x, y)) - 1

    area = 4 * gamma(1 + 1 / power) ** 2 / gamma(1 + 2 / power)
    eighth = arc(lambda x: (x**-power - 1) ** (1 / power - 1), 0, 0.5 ** (1 / power))
    return rf.Implicit(level, (box[0],) * 2, (box[1],) * 2), area * radius**2, 8 * eighth * radius


def hole(shape, area, perimeter):
    return rf.Box((-4, -4), (4, 4)) - shape, 64 - area, 32 + perimeter


def waves(count, height, start=0.0):
    k = 2 * pi * count
    shape = rf.Implicit(lambda x, y: y - 0.5 - height * np.sin(k * (x - start)), *SQUARE)
    top = count * arc(lambda x: k * height * np.cos(k * x), 0, 1 / count)
    return shape, 0.5, 2 - 2 * height * np.sin(k * start) + top


def bump(height, width):
    shape = rf.Implicit(
        lambda x, y: y - 0.5 - height * np.exp(-(((x - 0.41) / width) ** 2)), *SQUARE
    )
    top = 2 * width * arc(lambda s: 2 * height / width * s * np.exp(-s * s), 0, 8)
    return shape, 0.5 + height * width * pi**0.5, 3 - 16 * width + top


def bump_on_a_plate():
    shape, *measures = bump(0.2, 0.03)
    return rf.Box((0, 0), (1, 0.5)) | shape, *measures


def aerofoil():
    half = 0.6 * np.polynomial.Polynomial([0, 0.2969, -0.126, 0, -0.3516, 0, 0.2843, 0, -0.1036])

    def level(x, y):
        return (
            abs(y) - half.coef[1] * np.sqrt(x) - sum(half.coef[2 * n] * x**n for n in range(1, 5))
        )

    area = quad(lambda s: 4 * s * half(s), 0, 1)[0]
    perimeter = 2 * quad(lambda s: np.hypot(2 * s, half.deriv()(s)), 0, 1)[0]
    return rf.Implicit(level, (0, -0.1), (1, 0.1)), area, perimeter


def fin(offset, width):
    def block(x0, y0, x1, y1):
        return rf.Polygon(np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)]) @ TURN + offset)

    return block(0.4, 0.3, 0.4 + width, 0.8) | block(0, 0, 1, 0.3), 0.3 + width / 2, 3.6


def oval(x, y):
    return x**2 / 4 + y**2 - 1


def tube(x, y, z):
    return x**2 + y**2 - 1


def cap(radius):
    """The area and the perimeter of a unit-wide box under an arc whose top is at 0.6."""
    sag = 0.25 / (radius + np.sqrt(radius**2 - 0.25))
    return 0.6 - sag / 3, 2.2 - 2 * sag + 2 * radius * np.arcsin(0.5 / radius)


OVAL, PARABOLA = (2 * pi, 8 * ellipe(0.75)), arc(lambda y: 2 * y, 0, 1)
SHAPES = {
    "fin far from the origin": lambda: fin(1e3, 0.05),
    "thin fin": lambda: fin(1, 1e-4),
    "flat poles in a tight box": lambda: superellipse(20, (-1, 1)),
    "flat poles off centre": lambda: superellipse(20, (-0.1, 0.1 + 0.2), 0.1, 0.2),
    "hole with flat poles": lambda: hole(*superellipse(20, (-1, 1))),
    "small body in a large box": lambda: superellipse(8, (0, 1), 0.31, 0.02),
    "fractional power": lambda: superellipse(2.5, (-1.2, 1.1)),
    "astroid": lambda: superellipse(2 / 3, (-1.2, 1.1)),
    "steep waves": lambda: waves(20, 0.1),
    "crests just through a wall": lambda: waves(13, 0.02, 0.6),
    "narrow dent": lambda: bump(-0.3, 0.002),
    "bump on a plate": bump_on_a_plate,
    "aerofoil": aerofoil,
    "half disk": lambda: (
        rf.Implicit(lambda x, y: y - np.sqrt(1 - x**2), (-1.5, 0), (1.5, 1.5)),
        *(pi / 2, pi + 2),
    ),
    "edge of a root": lambda: (
        rf.Implicit(lambda x, y: y - 0.5 - np.sqrt(x), (-0.3, 0), (1, 2)),
        *(7 / 6, 3 + PARABOLA),
    ),
    "root that ends on a wall": lambda: hole(
        rf.Implicit(lambda x, y: y - 0.5 - np.sqrt(np.maximum(x, 0)), (-1, 0), (1, 2)),
        *(5 / 3, 5 + PARABOLA),
    ),
    "edge of a power": lambda: (
        rf.Implicit(lambda x, y: y - 0.5 - x**1.5, (-0.3, 0), (1, 2)),
        *(0.9, 3 + (13**1.5 - 8) / 27),
    ),
    "edges of an arcsine": lambda: (
        rf.Implicit(lambda x, y: y - 2 - np.arcsin(x), (-1.3, 0), (1.2, 4)),
        *(4, 6 + arc(np.cos, -pi / 2, pi / 2)),
    ),
    "pole": lambda: (
        rf.Implicit(lambda x, y: y - 1 / x, (-0.7, 0), (2, 2)),
        *(1 + np.log(4), 5 + arc(lambda x: x**-2, 0.5, 2)),
    ),
    "step": lambda: (rf.Implicit(lambda x, y: y - np.where(x < 0.4, 0.3, 0.7), *SQUARE), 0.54, 3.4),
    "sign": lambda: (rf.Implicit(lambda x, y: y - 0.5 - np.sign(x - 0.4) / 5, *SQUARE), 0.54, 3.4),
    "comb": lambda: (
        rf.Implicit(lambda x, y: y - np.where(np.sin(4 * pi * x) > 0, 0.3, 0.7), *SQUARE),
        *(0.5, 4.2),
    ),
    "sector": lambda: (
        DISK & rf.Implicit(lambda x, y: np.arctan2(y, x) - 1, (-1.1, -1.2), (1.3, 1.4)),
        *((pi + 1) / 2, pi + 3),
    ),
    "spiral": lambda: (
        rf.Implicit(lambda x, y: np.hypot(x, y) - 1 - np.arctan2(y, x) / 10, (-2, -2), (2, 2)),
        pi + pi**3 / 300,
        pi / 5 + quad(lambda t: np.hypot(1 + t / 10, 0.1), -pi, pi)[0],
    ),
    "lemniscate": lambda: (
        rf.Implicit(lambda x, y: (x**2 + y**2) ** 2 - x**2 + y**2, (-2, -2), (2, 2)),
        *(1, gamma(0.25) ** 2 / np.sqrt(2 * pi)),
    ),
    "oval in two boxes": lambda: (
        rf.Implicit(oval, (-3, -2), (0.5, 2)) | rf.Implicit(oval, (-0.5, -2), (3, 2)),
        *OVAL,
    ),
    "oval in two spellings": lambda: (
        rf.Implicit(oval, (-3, -2), (3, 2))
        & rf.Implicit(lambda x, y: np.exp(x**2 + 4 * y**2 - 4) - 1, (-3, -2), (3, 2)),
        *OVAL,
    ),
    "overlapping tubes": lambda: (
        rf.Implicit(tube, (-1, -1, 0), (1, 1, 1.2)) | rf.Implicit(tube, (-1, -1, 1), (1, 1, 2)),
        *(2 * pi, 6 * pi),
    ),
    "cut by a large ball": lambda: (
        rf.Box((-0.5, 0), (0.5, 1)) & rf.Ball((0, 0.6 - 1e4), 1e4),
        *cap(1e4),
    ),
    "cut by a huge ball": lambda: (
        rf.Box((-0.5, 0), (0.5, 1)) & rf.Ball((0, 0.6 - 1e8), 1e8),
        *cap(1e8),
    ),
    "level whose terms cancel": lambda: (
        rf.Implicit(lambda x, y: 2 * x**2 + (y + 1e6 - 0.6) ** 2 - 1e12, (-0.5, 0), (0.5, 1)),
        *cap(5e5),
    ),
}


def heated(domain):
    """With a unit flux in, and a loss equal to u, the integral of u is the perimeter."""
    u = rf.Field("u", domain)
    problem = rf.Problem(rf.laplacian(u) == u, rf.on(domain.boundary, rf.dn(u) == 1))
    return u, rf.solve(problem, tol=TOL)


@pytest.mark.parametrize("name", SHAPES)
def test_a_solve_sees_the_whole_shape(name):
    domain, area, perimeter = SHAPES[name]()
    u, solution = heated(domain)
    assert solution.integrate(u) == pytest.approx(perimeter, rel=TOL)
    assert solution.integrate(1 + 0 * u) == pytest.approx(area, rel=1e-7)
    assert solution.integrate(1 + 0 * u, domain.boundary) == pytest.approx(perimeter, rel=1e-7)


def test_a_thin_fin_stays_joined_to_its_bar():
    outline = [(0, 0), (1, 0), (1, 0.3), (0.45, 0.3), (0.45, 0.8), (0.4, 0.8), (0.4, 0.3), (0, 0.3)]
    whole, joined = heated(rf.Polygon(outline))[1], heated(fin(1e3, 0.05)[0])[1]
    tip = np.array([0.425, 0.7])
    assert joined(tip @ TURN + 1e3) == pytest.approx(whole(tip), rel=TOL)


def test_a_face_that_ends_within_a_window_is_measured():
    def ones(sample):
        return np.ones((1, len(sample.weights)))

    domain = rf.Box((-4, -4), (4, 4)) - rf.Box((0, 0), (1, 0.4))
    found = integrate(ones, domain.boundary, [domain.extent.box], Accuracy(1e-11, 1e-11, 0.0))
    assert found[0] == pytest.approx(34.8, rel=1e-12)


def test_the_face_on_a_jump_or_on_the_edge_of_a_root_is_in_the_shape():
    step = SHAPES["step"]()[0]
    points = [(0.4 - 1e-12, 0.5), (0.4 - 1e-12, 0.7), (0.39, 0.5), (0.4, 0.8)]
    assert step.contains(points).tolist() == [True, True, False, False]
    root = SHAPES["edge of a root"]()[0]
    assert root.contains([(-1e-12, 0.2), (0, 0.6), (-0.1, 0.2)]).tolist() == [True, False, False]


def test_materials_may_name_one_circle_in_several_ways():
    (x, y), u = DISK.coords, rf.Field("u", DISK)
    r = np.sqrt(x**2 + y**2)
    k, q = rf.where(rf.Ball((0, 0), 0.5), 10, rf.where(r <= 1, 1, 2)), rf.where(r < 0.5, 1, 0)
    solution = rf.solve(rf.Problem(-rf.div(k * rf.grad(u)) == q, rf.on(DISK.boundary, u == 0)))
    assert solution(x=0, y=0) == pytest.approx(1 / 160 + np.log(2) / 8, rel=1e-6)


def test_every_layer_of_a_fine_laminate_is_found():
    rod = rf.Interval(0, 1)
    (x,), u = rod.coords, rf.Field("u", rod)
    k = rf.where(np.sin(190 * pi * x) > 0.5, 1, 100)
    ends = rf.on(rod.face(x=0), u == 0), rf.on(rod.face(x=1), k * rf.dn(u) == 1)
    solution = rf.solve(rf.Problem(rf.div(k * rf.grad(u)) == 0, *ends))
    assert solution(x=1.0) == pytest.approx(1 / 3 + 2 / 300, rel=1e-9)


def test_surfaces_that_nearly_coincide_are_refused():
    other = rf.Implicit(lambda x, y: 4 * oval(x, y) - 1e-10 * x, (-3, -2), (3, 2))
    with pytest.raises(rf.ConvergenceError, match="nearly coincides with another"):
        heated(rf.Implicit(oval, (-3, -2), (3, 2)) & other)


def test_a_jump_that_cannot_be_traced_is_refused():
    comb = rf.Implicit(lambda x, y: y - np.where(x % 0.2 < 0.1, 0.3, 0.7), *SQUARE)
    with pytest.raises(rf.ProblemError, match="condition that has no derivative"):
        heated(comb)


def test_a_face_that_round_off_would_move_too_far_is_refused():
    with pytest.raises(rf.ProblemError, match="far larger shape"):
        rf.Box(*SQUARE) & rf.Ball((0, 0.6 - 1e14), 1e14)
    assert (rf.Box(*SQUARE) & rf.Ball((0, 0), 1e14)).contains([(0.5, 1.001)]).tolist() == [False]


def test_a_root_that_regula_falsi_crawls_towards_is_still_found():
    roots = roots_between(lambda lines, x: (x - 0.3) ** 9, np.array([[0.0, 1.0]]))
    assert roots[0, 0] == pytest.approx(0.3, abs=1e-14)


@pytest.mark.parametrize(("base", "height", "place"), [(0.2, 1e-3, 0.33), (0.0, 1e-4, 0.749)])
def test_a_shallow_bump_between_the_nodes_is_felt(base, height, place):
    floor = rf.Implicit(
        lambda x, y: base + height * np.exp(-(((x - place) / 4e-3) ** 2)) - y, (0, 0), (1, 1)
    )
    u, sides = rf.Field("u", floor), floor.face(x=0) | floor.face(x=1)
    problem = rf.Problem(
        rf.laplacian(u) == 0,
        rf.on(floor.face(y=1), u == 1),
        rf.on(sides, rf.dn(u) == 0),
        rf.on(floor.boundary - sides - floor.face(y=1), u == 0),
    )
    assert abs(rf.solve(problem)(x=place, y=base + height)) < height / 10
