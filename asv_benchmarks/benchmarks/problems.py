"""The standard problems, each with its tolerance, its time budget and an independent reference."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy import cos, exp, pi, sin

import rfsolve as rf

from . import references


@dataclass
class Case:
    """A problem and its solution: a NumPy formula, or a function that returns points and values."""

    problem: rf.Problem
    exact: Callable | None = None
    table: Callable | None = None

    def solve(self, **options):
        return rf.solve(self.problem, **options)

    def error(self, solution):
        """The error as ``tol`` defines it, on fresh points."""
        if self.table:
            points, values = self.table()
        else:
            points = self.problem.domain.sample(20_000, seed=12345)
            values = self.exact(*points.T)
        return relative_error(solution(points), values)


def relative_error(found, values):
    """The L2 error of values at uniform points, relative to their deviation from their mean."""
    # Not np.linalg.norm, whose threads would go on spinning through the next timed solve.
    squares = (np.abs(part) ** 2 for part in (found - values, values - values.mean(axis=0)))
    return float(np.sqrt(np.divide(*map(np.sum, squares))))


@dataclass
class Row:
    """``seconds`` is a budget for two cores that multiply matrices at 180 GFLOP/s."""

    build: Callable[[], Case]
    tol: float
    seconds: float


ROWS: dict[str, Row] = {}


def row(name, tol, seconds):
    def register(build):
        ROWS[name] = Row(build, tol, seconds)
        return build

    return register


def manufactured(domain, operator, exact, *conditions):
    """The problem whose source comes from ``exact``, as do its conditions: (region, operator).

    By default they give the value on the boundary and at the start.
    """
    u, known = rf.Field("u", domain), exact(*domain.coords)
    if not conditions:
        regions = [domain.boundary, domain.initial] if domain.extent.has_time else [domain.boundary]
        conditions = [(region, value) for region in regions]
    items = [rf.on(region, trace(u) == trace(known)) for region, trace in conditions]
    return Case(rf.Problem(operator(u) == operator(known), *items), exact)


def value(u):
    return u


def dirichlet(domain, operator, exact):
    """``operator(u) == 0``, with the values of ``exact`` on the boundary."""
    u = rf.Field("u", domain)
    return Case(
        rf.Problem(operator(u) == 0, rf.on(domain.boundary, u == exact(*domain.coords))), exact
    )


def evolution(span, interval):
    domain = rf.Time(0, span) * rf.Interval(*interval)
    return domain, *domain.coords, rf.Field("u", domain)


def square(lower=-1, upper=1):
    return rf.Box((lower, lower), (upper, upper))


@row("A1", 1e-10, 0.15)
def poisson():
    return manufactured(
        square(0, 1), rf.laplacian, lambda x, y: sin(2 * pi * x) * sin(3 * pi * y) + exp(x * y)
    )


@row("A2", 1e-10, 0.3)
def quasilinear():
    return manufactured(
        rf.Ball((0, 0), 1),
        lambda u: -rf.div((1 + u**2) * rf.grad(u)) + u + u**3,
        lambda x, y: (1 - x**2 - y**2) * exp(x) * cos(2 * y),
    )


@row("A3", 1e-6, 2)
def fisher_kpp():
    domain = rf.Time(0, 1) * square()
    return manufactured(
        domain,
        lambda u: u.diff(domain.coords[0]) - rf.laplacian(u) - u * (1 - u),
        lambda t, x, y: exp(-(x**2 + y**2 + t)),
    )


@row("A4", 1e-8, 0.3)
def wave():
    domain, t, x, u = evolution(1, (0, 1))
    problem = rf.Problem(
        u.diff(t, 2) == u.diff(x, 2),
        rf.on(domain.boundary, u == 0),
        rf.on(domain.initial, u == sin(pi * x) / 2, u.diff(t) == pi * sin(3 * pi * x)),
    )
    return Case(
        problem, lambda t, x: sin(pi * x) * cos(pi * t) / 2 + sin(3 * pi * x) * sin(3 * pi * t) / 3
    )


@row("A5", 1e-7, 1)
def smooth_burgers():
    def exact(t, x):
        return 2 * pi * sin(pi * x) / (2 * exp(pi**2 * t) + cos(pi * x))

    domain, t, x, u = evolution(0.1, (0, 1))
    equation = u.diff(t) + u * u.diff(x) == u.diff(x, 2)
    return Case(
        rf.Problem(
            equation, rf.on(domain.boundary, u == 0), rf.on(domain.initial, u == exact(0, x))
        ),
        exact,
    )


@row("A6", 1e-8, 0.3)
def plate():
    domain = rf.Polygon([(cos(k * pi / 3), sin(k * pi / 3)) for k in range(6)])
    return manufactured(
        domain,
        lambda u: rf.laplacian(rf.laplacian(u)),
        lambda x, y: sin(2 * x + y) * exp(y),
        (domain.boundary, value),
        (domain.boundary, rf.dn),
    )


@row("A7", 1e-9, 0.2)
def periodic_channel():
    domain = square(0, 1)
    (x, y), u = domain.coords, rf.Field("u", domain)
    equation = -rf.laplacian(u) == 1 + 5 * pi**2 * sin(2 * pi * x) * sin(pi * y)
    problem = rf.Problem(equation, rf.periodic(x), rf.on(domain.boundary, u == 0))
    return Case(problem, lambda x, y: y * (1 - y) / 2 + sin(2 * pi * x) * sin(pi * y))


@row("A8", 1e-8, 1)
def mixed_cube():
    domain = rf.Box((0, 0, 0), (1, 1, 1))
    natural = domain.face(x=1) | domain.face(y=0) | domain.face(z=1)
    conditions = (natural, rf.dn), (domain.boundary - natural, value)
    return manufactured(domain, rf.laplacian, lambda x, y, z: sin(x) * cos(y) * exp(z), *conditions)


@row("A9", 1e-8, 0.3)
def holed_helmholtz():
    outer, hole = square(-0.5, 0.5), rf.Ball((0, 0), 0.25)
    domain = outer - hole
    return manufactured(
        domain,
        lambda u: -rf.laplacian(u) - 4 * pi**2 * u,
        lambda x, y: sin(2 * pi * x) * sin(2 * pi * y),
        (domain.boundary_of(hole), rf.dn),
        (domain.boundary_of(outer), lambda u: u + rf.dn(u)),
    )


@row("A10", 1e-8, 0.2)
def copper():
    def exact(t, x):
        return 293.15 + 0.5 * sin(pi / 0.002 * x) * exp(-400 * (pi / 0.002) ** 2 * t / 3.45e6)

    domain, t, x, u = evolution(0.005, (0, 0.002))
    conditions = rf.on(domain.boundary, u == 293.15), rf.on(domain.initial, u == exact(0, x))
    return Case(rf.Problem(3.45e6 * u.diff(t) == 400 * u.diff(x, 2), *conditions), exact)


def bratu(upper):
    theta = 10.0 if upper else 1.0
    for _ in range(200):
        theta = 4 * np.arccosh(theta / 2**0.5) if upper else 2**0.5 * np.cosh(theta / 4)
    domain = rf.Interval(0, 1)
    (x,) = domain.coords
    u = rf.Field("u", domain, guess=16 * x * (1 - x) if upper else None)
    problem = rf.Problem(-u.diff(x, 2) == exp(u), rf.on(domain.boundary, u == 0))
    return Case(problem, lambda x: -2 * np.log(np.cosh(theta * (x - 0.5) / 2) / np.cosh(theta / 4)))


row("A11", 1e-9, 0.2)(lambda: bratu(upper=False))
row("A11u", 1e-9, 0.2)(lambda: bratu(upper=True))


@row("B1", 1e-8, 3)
def burgers():
    domain, t, x, u = evolution(1, (-1, 1))
    problem = rf.Problem(
        u.diff(t) + u * u.diff(x) == 0.01 / pi * u.diff(x, 2),
        rf.on(domain.initial, u == -sin(pi * x)),
        rf.on(domain.boundary, u == 0),
    )
    return Case(problem, references.cole_hopf(0.01 / pi))


@row("B2", 1e-6, 10)
def allen_cahn():
    domain, t, x, u = evolution(1, (-1, 1))
    equation = u.diff(t) == 1e-4 * u.diff(x, 2) + 5 * u - 5 * u**3
    problem = rf.Problem(equation, rf.periodic(x), rf.on(domain.initial, u == x**2 * cos(pi * x)))
    return Case(problem, table=references.allen_cahn)


@row("B3", 1e-7, 6)
def korteweg_de_vries():
    domain, t, x, u = evolution(1, (-1, 1))
    equation = u.diff(t) + u * u.diff(x) + 0.0025 * u.diff(x, 3) == 0
    problem = rf.Problem(equation, rf.periodic(x), rf.on(domain.initial, u == cos(pi * x)))
    return Case(problem, table=references.korteweg_de_vries)


@row("B4", 1e-6, 3)
def l_shape():
    def exact(x, y):
        # The branch cut of the angle runs through the missing quarter.
        return (x**2 + y**2) ** (1 / 3) * sin(2 / 3 * (np.arctan2(-x - y, y - x) + 3 * pi / 4))

    return dirichlet(square() - rf.Box((0, -1), (1, 0)), rf.laplacian, exact)


@row("B5", 1e-8, 4)
def helmholtz():
    return dirichlet(
        square(),
        lambda u: rf.laplacian(u) + 2500 * u,
        lambda x, y: cos(50 * (0.6 * x + 0.8 * y)) + sin(50 * (0.28 * x - 0.96 * y)),
    )


@row("B6", 1e-6, 3)
def peak():
    return manufactured(
        square(), rf.laplacian, lambda x, y: exp(-1000 * ((x - 0.3) ** 2 + (y - 0.2) ** 2))
    )


@row("B7", 1e-5, 5)
def quench():
    from scipy.special import erf

    domain, t, x, u = evolution(1, (0, 10))
    problem = rf.Problem(
        u.diff(t) == 0.0486 * u.diff(x, 2),
        rf.on(domain.initial, u == 1),
        rf.on(domain.face(x=0), u == 0),
        rf.on(domain.face(x=10), u.diff(x) == 0),
    )
    return Case(problem, lambda t, x: erf(x / (2 * np.sqrt(0.0486 * t))))


@row("B8", 1e-8, 1)
def oscillator(span=600):
    domain = rf.Time(0, span)
    (t,), y = domain.coords, rf.Field("y", domain)
    problem = rf.Problem(y.diff(t, 2) + 2 * y == 0, rf.on(domain.initial, y == 1, y.diff(t) == 0))
    return Case(problem, lambda t: cos(2**0.5 * t))


@row("B9", 1e-8, 0.5)
def boundary_layer():
    domain = rf.Interval(0, 1)
    (x,), u = domain.coords, rf.Field("u", domain)
    problem = rf.Problem(-1e-6 * u.diff(x, 2) + u.diff(x) == 1, rf.on(domain.boundary, u == 0))
    # An even grid, fine enough to put twenty points in the layer.
    grid = (np.arange(2_000_000) + 0.5) / 2_000_000
    return Case(problem, table=lambda: (grid, grid - exp((grid - 1) / 1e-6)))


@row("B10", 1e-6, 15)
def moving_front():
    def exact(t, x):
        return 0.5 - 0.5 * np.tanh((x - 0.4 - t / 2) / 0.008)

    domain, t, x, u = evolution(2, (0, 2))
    equation = u.diff(t) + u * u.diff(x) == 0.002 * u.diff(x, 2)
    return Case(
        rf.Problem(equation, rf.on(domain.boundary | domain.initial, u == exact(t, x))), exact
    )


@row("B11", 1e-7, 3)
def four_holes():
    domain = outer = square(-0.5, 0.5)
    for center in [(0.3, 0.3), (0.3, -0.3), (-0.3, 0.3), (-0.3, -0.3)]:
        domain = domain - rf.Ball(center, 0.1)
    u, walls = rf.Field("u", domain), domain.boundary_of(outer)
    problem = rf.Problem(
        rf.laplacian(u) == 0, rf.on(walls, u == 1), rf.on(domain.boundary - walls, u == 0)
    )
    return Case(problem, lambda x, y: references.four_holes()(x, y))


@row("B12", 1e-6, 120)
def rippled_allen_cahn():
    domain = rf.Time(0, 1) * square()
    return manufactured(
        domain,
        lambda u: u.diff(domain.coords[0]) - 0.1**2 * rf.laplacian(u) + u**3 - u,
        lambda t, x, y: (
            (sin(pi * x) * cos(pi * y) + 0.1 * sin(10 * pi * x) * cos(10 * pi * y)) * exp(-t)
        ),
    )


@row("B13", 1e-7, 3)
def slotted_ring():
    domain = rf.Ball((0, 0), 1) - rf.Ball((0, 0), 0.5) - rf.Box((0, -0.01), (2, 0.01))
    return dirichlet(domain, rf.laplacian, lambda x, y: np.arctan2(-y, -x) + pi)
