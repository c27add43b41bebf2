"""Real transients, whose initial and boundary data may disagree."""

from dataclasses import dataclass
from functools import cache, reduce

import numpy as np
from numpy import cos, exp, pi, sin
from scipy.special import exp1

import rfsolve as rf

from . import histories
from .engineering import Several
from .problems import Case, evolution, relative_error, row, square


@dataclass
class History(Case):
    """Its ``table`` returns points, and each field's values there by name."""

    def error(self, solution):
        points, fields = self.table()
        return max(relative_error(solution[name](points), own) for name, own in fields.items())


def quench(dimension, biot):
    domain = rf.Time(0, 0.1) * rf.Box([0] * dimension, [1] * dimension)
    t, temperature = domain.coords[0], rf.Field("T", domain)
    loss = temperature == 0 if biot == np.inf else -rf.dn(temperature) == biot * temperature
    problem = rf.Problem(
        temperature.diff(t) == rf.laplacian(temperature),
        rf.on(domain.initial, temperature == 1),
        rf.on(domain.boundary, loss),
    )
    return Case(
        problem,
        lambda t, *xs: reduce(np.multiply, (histories.quenched_slab(biot, t, x) for x in xs)),
    )


# Budgets are half of those for 90 GFLOP/s.
row("E1", 1e-4, 0.5)(lambda: quench(2, 10))
row("E1d", 1e-3, 1)(lambda: quench(2, np.inf))
row("E2", 1e-3, 2.5)(lambda: quench(3, 10))


@row("E3", 1e-5, 2.5)
def invasion():
    def exact(t, x, y):
        return (1 + exp((0.6 * x + 0.8 * y + 10) / 6**0.5 - 5 * t / 6)) ** -2

    domain = rf.Time(0, 15) * square(-30, 30)
    t, u = domain.coords[0], rf.Field("u", domain)
    given = rf.on(domain.boundary | domain.initial, u == exact(*domain.coords))
    return Case(rf.Problem(u.diff(t) == rf.laplacian(u) + u * (1 - u), given), exact)


@row("E4", 1e-3, 15)
def gray_scott():
    domain = rf.Time(0, 2000) * square(0, 0.5)
    (t, x, y), u, v = domain.coords, rf.Field("u", domain), rf.Field("v", domain)
    seed = exp(-((x - 0.25) ** 2 + (y - 0.25) ** 2) / 0.004)
    problem = rf.Problem(
        u.diff(t) == 2e-5 * rf.laplacian(u) - u * v**2 + 0.04 * (1 - u),
        v.diff(t) == 1e-5 * rf.laplacian(v) + u * v**2 - 0.1 * v,
        rf.on(domain.initial, u == 1 - seed / 2, v == seed / 4),
        rf.on(domain.boundary, rf.dn(u) == 0, rf.dn(v) == 0),
    )
    return History(problem, table=cache(histories.gray_scott))


@row("E5", 1e-3, 15)
def pulse():
    domain = rf.Time(0, 10) * square(-10, 10)
    (t, x, y), u = domain.coords, rf.Field("u", domain)
    problem = rf.Problem(
        u.diff(t, 2) == rf.laplacian(u),
        rf.on(domain.initial, u == exp(-(x**2 + y**2) / 0.18), u.diff(t) == 0),
        rf.on(domain.boundary, u == 0),
    )
    return History(problem, table=lambda: histories.pulse_in_a_box(120))


@row("E6", 1e-6, 1)
def ripples():
    def exact(t, x, y):
        return sin(20 * pi * x) * sin(pi * y) * exp(-(1 + 0.04**2) * t)

    domain = rf.Time(0, 5) * square(0, 1)
    (t, x, y), u = domain.coords, rf.Field("u", domain)
    problem = rf.Problem(
        u.diff(t) == u.diff(x, 2) / (500 * pi) ** 2 + u.diff(y, 2) / pi**2,
        rf.on(domain.initial, u == exact(0, x, y)),
        rf.on(domain.boundary, u == 0),
    )
    return Case(problem, exact)


@row("E7", 1e-4, 1)
def tracer():
    def exact(t, x, y):
        def transform(s):
            root, own = np.sqrt(100 + 100 * s), x[:, None]
            echo = (root - 10) / (root + 10)
            waves = exp(-root * own) + echo * exp(root * (own - 0.04))
            return exp(10 * own) * waves / (1 + echo * exp(-0.04 * root)) / s

        return histories.talbot(transform, t)

    domain = rf.Time(0, 0.1) * rf.Box((0, 0), (0.02, 0.002))
    (t, x, _), c, inlet = domain.coords, rf.Field("c", domain), domain.face(x=0)
    problem = rf.Problem(
        c.diff(t) + 0.2 * c.diff(x) == 0.01 * rf.laplacian(c),
        rf.on(domain.initial, c == 0),
        rf.on(inlet, c == 1),
        rf.on(domain.boundary - inlet, rf.dn(c) == 0),
    )
    return Case(problem, exact)


@row("E8", 1e-4, 1)
def ions():
    domain = rf.Time(0, 20) * rf.Interval(0, 10)
    (t, x), (p, n, phi) = domain.coords, (rf.Field(name, domain) for name in ("p", "n", "phi"))
    cations, anions = p.diff(x) + p * phi.diff(x), n.diff(x) - n * phi.diff(x)
    problem = rf.Problem(
        p.diff(t) == cations.diff(x),
        n.diff(t) == anions.diff(x),
        phi.diff(x, 2) == n - p,
        rf.on(domain.boundary, cations == 0, anions == 0, phi == x / 5 - 1),
        rf.on(domain.initial, p == 1, n == 1),
    )
    return History(problem, table=cache(histories.ions))


@row("E9", 1e-3, 1.5)
def richards():
    domain = rf.Time(0, 1) * rf.Interval(0, 1, names=("z",))
    (t, z), h = domain.coords, rf.Field("h", domain)
    saturation, conductivity = histories.van_genuchten(h)
    problem = rf.Problem(
        0.352 * saturation.diff(t) == (conductivity * (h.diff(z) - 1)).diff(z),
        rf.on(domain.initial, h == -1),
        rf.on(domain.face(z=0), h == -0.01),
        rf.on(domain.face(z=1), h.diff(z) == 0),
    )
    return History(problem, table=cache(histories.infiltration))


@row("E10", 1e-3, 1.5)
def melting():
    domain = rf.Time(0, 0.25) * rf.Interval(0, 1)
    (t, x), temperature = domain.coords, rf.Field("T", domain)
    enthalpy = temperature + (1 + np.tanh(temperature / 0.02)) / 2
    problem = rf.Problem(
        enthalpy.diff(t) == temperature.diff(x, 2),
        rf.on(domain.initial, temperature == -0.1),
        rf.on(domain.face(x=0), temperature == 1),
        rf.on(domain.face(x=1), temperature.diff(x) == 0),
    )
    return History(problem, table=cache(histories.melting))


@row("E11", 1e-4, 1.5)
def battery():
    knots, fluxes = np.linspace(0, 3600, 721), np.random.default_rng(0).uniform(0, 1.5e-5, 721)
    domain = rf.Time(0, 3600) * rf.Interval(0, 5e-6, names=("r",))
    (t, r), c = domain.coords, rf.Field("c", domain)
    flux = rf.function(lambda t: np.interp(t, knots, fluxes), t, breaks=knots)
    problem = rf.Problem(
        c.diff(t) == 1e-14 * (r**2 * c.diff(r)).diff(r) / r**2,
        rf.on(domain.initial, c == 25000),
        rf.on(domain.face(r=0), c.diff(r) == 0),
        rf.on(domain.face(r=5e-6), -1e-14 * c.diff(r) == flux),
    )

    def table():
        points, fields = histories.particle(knots, fluxes)
        return points, {"c": 25000 + fields["c"]}

    return History(problem, table=table)


@row("E12", 1e-3, 1.5)
def plucked_string():
    def shape(x):
        return np.minimum(x / 0.3, (1 - x) / 0.7)

    def odd(x):
        x = (x + 1) % 2 - 1
        return np.sign(x) * shape(np.abs(x))

    domain, t, x, u = evolution(4, (0, 1))
    problem = rf.Problem(
        u.diff(t, 2) == u.diff(x, 2),
        rf.on(domain.initial, u == shape(x), u.diff(t) == 0),
        rf.on(domain.boundary, u == 0),
    )
    return Case(problem, lambda t, x: (odd(x - t) + odd(x + t)) / 2)


@row("E13", 1e-3, 0.5)
def well():
    domain = rf.Time(0, 1) * rf.Interval(0.15, 2e4, names=("r",))
    (t, r), h = domain.coords, rf.Field("h", domain)
    problem = rf.Problem(
        1e-4 * h.diff(t) == 500 * (h.diff(r, 2) + h.diff(r) / r),
        rf.on(domain.initial | domain.face(r=2e4), h == 0),
        rf.on(domain.face(r=0.15), 2 * pi * r * 500 * h.diff(r) == 1000),
    )
    return Case(problem, lambda t, r: -exp1(r**2 * 1e-4 / (2000 * t)) / (2 * pi))


@row("E14", 1e-4, 5)
def ethier_steinman():
    a, d = pi / 4, pi / 2

    def velocity(t, *xs):
        turns = ((xs[i], xs[(i + 1) % 3], xs[(i + 2) % 3]) for i in range(3))
        return [
            -a
            * (exp(a * x) * sin(a * y + d * z) + exp(a * z) * cos(a * x + d * y))
            * exp(-d * d * t)
            for x, y, z in turns
        ]

    def energy(*coordinates):
        return sum(part**2 for part in velocity(*coordinates)) / 2

    def pressure(t, *xs):
        nodes, weights = np.polynomial.legendre.leggauss(16)
        grid = energy(0, *np.meshgrid(nodes, nodes, nodes))
        return grid @ weights @ weights @ weights / 8 * exp(-2 * d * d * t) - energy(t, *xs)

    domain = rf.Time(0, 1) * rf.Box((-1, -1, -1), (1, 1, 1))
    t, v, p = domain.coords[0], rf.Field("v", domain, shape=3), rf.Field("p", domain)
    problem = rf.Problem(
        v.diff(t) + rf.grad(v) @ v + rf.grad(p) == rf.laplacian(v),
        rf.div(v) == 0,
        rf.on(domain.initial | domain.boundary, v == rf.vector(velocity(*domain.coords))),
        rf.integral(p, domain.interior) == 0,
    )
    return Several(problem, {"v": velocity, "p": pressure})


@row("E15", 1e-3, 10)
def warming_heat_sink():
    body = rf.Box((0, 0, 0), (40, 40, 4))
    for a in 2, 13.5, 24.5, 36:
        body = body | rf.Box((a, 0, 4), (a + 2, 40, 24))
    domain = rf.Time(0, 600) * body
    t, temperature, base = domain.coords[0], rf.Field("T", domain), domain.face(z=0)
    problem = rf.Problem(
        2.4e-3 * temperature.diff(t) == 0.2 * rf.laplacian(temperature),
        rf.on(domain.initial, temperature == 25),
        rf.on(base, 0.2 * rf.dn(temperature) == 20 / 1600),
        rf.on(domain.boundary - base, -0.2 * rf.dn(temperature) == 5e-5 * (temperature - 25)),
    )

    def table():
        from elements.linear import warming

        from .described_parts import DESCRIPTIONS

        sink, times = DESCRIPTIONS["D1"], histories.instants(600)
        points = sink.body.sample(500)
        return histories.as_table(times, points, {"T": warming(sink, 2.4e-3, 25, times, points)})

    return History(problem, table=cache(table))


@dataclass
class Shedding(Case):
    """The error is that of the greatest drag and lift, beside John's (2004)."""

    coefficients: rf.Expr | None = None
    body: rf.Region | None = None

    def error(self, solution):
        times = np.append(np.arange(3.85, 4.0, 0.01), np.arange(5.6, 5.8, 0.004))
        greatest = solution.integrate(self.coefficients, self.body, t=times).max(axis=0)
        return float(np.abs(greatest / [2.9509, 0.4779] - 1).max())


@row("E16", 1e-2, 60)
def vortex_street():
    cylinder = rf.Ball((0.2, 0.2), 0.05)
    domain = rf.Time(0, 8) * (rf.Box((0, 0), (2.2, 0.41)) - cylinder)
    (t, _, y), v, p = domain.coords, rf.Field("v", domain, shape=2), rf.Field("p", domain)
    inlet, outlet = domain.face(x=0), domain.face(x=2.2)
    traction = 1e-3 * rf.dn(v) - p * domain.normal
    problem = rf.Problem(
        v.diff(t) + rf.grad(v) @ v + rf.grad(p) == 1e-3 * rf.laplacian(v),
        rf.div(v) == 0,
        rf.on(inlet, v == (6 * sin(pi * t / 8) * y * (0.41 - y) / 0.41**2, 0)),
        rf.on(outlet, traction == 0),
        rf.on(domain.initial | (domain.boundary - inlet - outlet), v == 0),
    )
    return Shedding(problem, coefficients=-20 * traction, body=domain.boundary_of(cylinder))


@row("E17", 1e-6, 0.15)
def robertson():
    span = rf.Time(0, 1e5)
    (t,), (a, b, c) = span.coords, (rf.Field(name, span) for name in "abc")
    problem = rf.Problem(
        a.diff(t) == -0.04 * a + 1e4 * b * c,
        b.diff(t) == 0.04 * a - 1e4 * b * c - 3e7 * b**2,
        c.diff(t) == 3e7 * b**2,
        rf.on(span.initial, a == 1, b == 0, c == 0),
    )
    return History(problem, table=cache(histories.robertson))
