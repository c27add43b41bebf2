"""Real parts, in which nothing is manufactured. Figures with no other source are NGSolve's."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy import cos, exp, pi, sin
from scipy.optimize import brentq

import rfsolve as rf

from .described_parts import reference
from .engineering import Spectrum
from .problems import Case, relative_error, row, square
from .samples import aligned

YOUNG, POISSON = 210e9, 0.3
MU0 = 4e-7 * pi


@dataclass
class Part(Case):
    """``figures(solution)`` maps each number's name to what was found and what it should be.

    Without a formula, ``error`` needs NGSolve, the first time that it is asked for a row.
    """

    name: str | None = None
    figures: Callable | None = None

    def error(self, solution):
        if self.exact:
            return super().error(solution)
        points, fields, _ = reference(self.name)
        return max(relative_error(solution[u](points), values) for u, values in fields.items())


def steel(u):
    """The stress of a displacement; in two dimensions, plane stress."""
    strain, d = (rf.grad(u) + rf.grad(u).T) / 2, u.shape[0]
    dilation = POISSON / (1 - (d - 1) * POISSON) * rf.trace(strain) * rf.identity(d)
    return YOUNG / (1 + POISSON) * (strain + dilation)


def cantilever(domain, clamped, loaded, load):
    u = rf.Field("u", domain, shape=len(load))
    traction = steel(u) @ domain.normal
    return rf.Problem(
        rf.div(steel(u)) == 0,
        rf.on(clamped, u == 0),
        rf.on(loaded, traction == load),
        rf.on(domain.boundary - clamped - loaded, traction == 0),
    )


def torsion(domain):
    u = rf.Field("u", domain)
    return rf.Problem(-rf.laplacian(u) == 1, rf.on(domain.boundary, u == 0))


def channel_flow(domain, viscosity, inlet, outlet, speed):
    """The problem, the velocity, and the traction that vanishes at the free outlet."""
    v, p = rf.Field("v", domain, shape=2), rf.Field("p", domain)
    traction = viscosity * rf.dn(v) - p * domain.normal
    problem = rf.Problem(
        rf.grad(v) @ v + rf.grad(p) == viscosity * rf.laplacian(v),
        rf.div(v) == 0,
        rf.on(inlet, v == (speed, 0)),
        rf.on(outlet, traction == 0),
        rf.on(domain.boundary - inlet - outlet, v == 0),
    )
    return problem, v, traction


@row("D1", 1e-3, 1.5)
def heat_sink():
    domain = rf.Box((0, 0, 0), (40, 40, 4))
    for a in 2, 13.5, 24.5, 36:
        domain = domain | rf.Box((a, 0, 4), (a + 2, 40, 24))
    T, base = rf.Field("T", domain), domain.face(z=0)
    cooled, loss = domain.boundary - base, 5e-5 * (T - 25)
    problem = rf.Problem(
        rf.laplacian(T) == 0,
        rf.on(base, 0.2 * rf.dn(T) == 20 / 1600),
        rf.on(cooled, -0.2 * rf.dn(T) == loss),
    )
    return Part(
        problem,
        name="D1",
        figures=lambda s: {
            "T(20, 20, 0)": (s(x=20, y=20, z=0), 71.559),
            "heat lost": (s.integrate(loss, cooled), 20),
        },
    )


@row("D2", 1e-3, 0.5)
def c_core():
    domain, iron = square(-100, 100), square(-40, 40) - square(-20, 20) - rf.Box((10, -2), (50, 2))
    go, back = rf.Box((-18, -10), (-8, 10)), rf.Box((-52, -10), (-42, 10))
    A, current = rf.Field("A", domain), rf.where(go, 1, 0) - rf.where(back, 1, 0)
    problem = rf.Problem(
        -rf.div(rf.where(iron, 1e-3, 1) * rf.grad(A)) == MU0 * current,
        rf.on(domain.boundary, A == 0),
    )
    return Part(problem, name="D2", figures=lambda s: {"A(20, 0)": (s(x=20, y=0), 1.48229e-3)})


@row("D3", 1e-4, 1)
def saturating_iron():
    def reluctivity(squared):
        return 3.8 * exp(2.17 * squared) + 396.2

    def exact(x, y):
        """Ampère's law gives H, and A is the integral of B from the outside in."""

        def induction(r):
            return brentq(lambda b: reluctivity(b**2) * b - 300 / (2 * pi * r), 0, 3, xtol=1e-15)

        r = np.hypot(x, y)
        flux = np.polynomial.Chebyshev.interpolate(np.vectorize(induction), 40, (0.03, 0.05))
        air = np.log(0.1 / np.maximum(r, 0.05)) + np.log(0.03 / np.clip(r, 0.01, 0.03))
        wire = np.maximum(1 - (r / 0.01) ** 2, 0) / 2
        return MU0 * 300 / (2 * pi) * (air + wire) - flux.integ(lbnd=0.05)(np.clip(r, 0.03, 0.05))

    domain, iron = rf.Ball((0, 0), 0.1), rf.Ball((0, 0), 0.05) - rf.Ball((0, 0), 0.03)
    A, current = rf.Field("A", domain), rf.where(rf.Ball((0, 0), 0.01), 300 / (pi * 0.01**2), 0)
    nu = rf.where(iron, reluctivity(rf.dot(rf.grad(A), rf.grad(A))), 1 / MU0)
    problem = rf.Problem(-rf.div(nu * rf.grad(A)) == current, rf.on(domain.boundary, A == 0))
    return Part(problem, exact, figures=lambda s: {"A(0, 0)": (s(x=0, y=0), exact(0, 0))})


@row("D4", 1e-5, 0.5)
def strip():
    domain = rf.Box((0, 0), (1, 0.05))
    problem = cantilever(domain, domain.face(x=0), domain.face(x=1), (0, -1e6))
    return Part(
        problem, name="D4", figures=lambda s: {"u_y(1, 0.025)": (s(x=1, y=0.025)[1], -7.627433e-3)}
    )


@row("D5", 1e-3, 2.5)
def bracket():
    domain = rf.Box((0, 0, 0), (60, 10, 30)) | rf.Box((0, 0, 0), (10, 60, 30))
    return Part(
        cantilever(domain, domain.face(y=60), domain.face(x=60), (0, -1e6, 0)),
        name="D5",
        figures=lambda s: {
            "u_x(60, 5, 15)": (s(x=60, y=5, z=15)[0], -0.04665),
            "u_y(60, 5, 15)": (s(x=60, y=5, z=15)[1], -0.12015),
        },
    )


@row("D6", 1e-3, 2.5)
def lug():
    hole = rf.Implicit(
        lambda x, y, z: (x - 70) ** 2 + (y - 20) ** 2 - 6**2, (60, 10, -1), (80, 30, 9)
    )
    domain = rf.Box((0, 0, 0), (100, 40, 8)) - hole
    return Part(
        cantilever(domain, domain.face(x=0), domain.face(x=100), (1e7, 0, 0)),
        name="D6",
        figures=lambda s: {"u_x(100, 20, 4)": (s(x=100, y=20, z=4)[0], 5.278e-3)},
    )


@row("D7", 1e-3, 1)
def fichera():
    return Part(
        torsion(rf.Box((-1, -1, -1), (1, 1, 1)) - rf.Box((0, 0, 0), (1, 1, 1))),
        name="D7",
        figures=lambda s: {"u(-0.5, -0.5, -0.5)": (s(x=-0.5, y=-0.5, z=-0.5), 0.1094)},
    )


@row("D8", 1e-6, 1)
def many_corners():
    domain = rf.Polygon([(cos(k * pi / 32), sin(k * pi / 32)) for k in range(64)])
    return Part(torsion(domain), name="D8", figures=lambda s: {"u(0, 0)": (s(x=0, y=0), 0.2495941)})


@row("D9", 1e-4, 2.5)
def embedded_ball():
    domain = rf.Box((-1, -1, -1), (1, 1, 1))
    T, k = rf.Field("T", domain), rf.where(rf.Ball((0.1, 0.2, 0), 0.5), 100, 1)
    cold, heated = domain.face(x=-1), domain.face(x=1)
    problem = rf.Problem(
        rf.div(k * rf.grad(T)) == 0,
        rf.on(cold, T == 0),
        rf.on(heated, rf.dn(T) == 1),
        rf.on(domain.boundary - cold - heated, rf.dn(T) == 0),
    )
    return Part(problem, name="D9", figures=lambda s: {"T(1, 0, 0)": (s(x=1, y=0, z=0), 1.57278)})


@row("D10", 1e-3, 2.5)
def backward_step():
    step = 0.9423
    domain = rf.Box((-2, step), (0, step + 1)) | rf.Box((0, 0), (15, step + 1))
    _, y = domain.coords
    inlet, outlet = domain.face(x=-2), domain.face(x=15)
    problem, v, _ = channel_flow(domain, 0.02, inlet, outlet, 6 * (y - step) * (step + 1 - y))

    def figures(solution):
        shear = solution[v[0].diff(y)]
        return {"reattachment / step": (brentq(lambda x: shear(x=x, y=0), 1, 6) / step, 2.8752)}

    return Part(problem, name="D10", figures=figures)


@row("D11", 1e-4, 5)
def heated_cavity():
    domain, prandtl, rayleigh = square(0, 1), 0.71, 1e6
    v, p, T = rf.Field("v", domain, shape=2), rf.Field("p", domain), rf.Field("T", domain)
    hot, cold = domain.face(x=0), domain.face(x=1)
    buoyancy = rf.vector(0, rayleigh * prandtl * T)
    problem = rf.Problem(
        rf.grad(v) @ v + rf.grad(p) == prandtl * rf.laplacian(v) + buoyancy,
        rf.div(v) == 0,
        rf.dot(v, rf.grad(T)) == rf.laplacian(T),
        rf.integral(p) == 0,
        rf.on(domain.boundary, v == 0),
        rf.on(hot, T == 0.5),
        rf.on(cold, T == -0.5),
        rf.on(domain.boundary - hot - cold, rf.dn(T) == 0),
    )
    # The figure is Le Quéré's.
    return Part(
        problem, name="D11", figures=lambda s: {"Nusselt": (s.integrate(rf.dn(T), hot), 8.8252)}
    )


@row("D12", 1e-5, 1.5)
def cylinder():
    """Schäfer and Turek's benchmark 2D-1."""
    speed, diameter, height = 0.2, 0.1, 0.41
    body = rf.Ball((0.2, 0.2), diameter / 2)
    domain = rf.Box((0, 0), (2.2, height)) - body
    _, y = domain.coords
    inflow = 6 * speed * y * (height - y) / height**2
    problem, _, traction = channel_flow(domain, 1e-3, domain.face(x=0), domain.face(x=2.2), inflow)
    drag = -2 * traction[0] / (speed**2 * diameter)
    return Part(
        problem,
        name="D12",
        figures=lambda s: {"drag": (s.integrate(drag, domain.boundary_of(body)), 5.5795352)},
    )


@row("D13", 1e-4, 0.5)
def microstrip():
    conductor = rf.Box((-1, 1), (1, 1.035))
    domain = square(0, 30) - conductor
    (_, y), V = domain.coords, rf.Field("V", domain)
    permittivity = rf.where(y < 1, 4.4, 1)
    live, mirror = domain.boundary_of(conductor), domain.face(x=0)
    problem = rf.Problem(
        rf.div(permittivity * rf.grad(V)) == 0,
        rf.on(live, V == 1),
        rf.on(mirror, rf.dn(V) == 0),
        rf.on(domain.boundary - live - mirror, V == 0),
    )
    energy, charge = permittivity * rf.dot(rf.grad(V), rf.grad(V)), permittivity * rf.dn(V)
    return Part(
        problem,
        name="D13",
        figures=lambda s: {
            "capacitance from energy": (s.integrate(energy), 7.133363),
            "capacitance from charge": (s.integrate(charge, live), 7.133363),
        },
    )


@dataclass
class Vibration(Spectrum):
    """The error is that of the worst eigenvalue or mode."""

    name: str | None = None

    def solve(self, **options):
        (eigenvalue,) = (u for u in self.problem.unknowns if isinstance(u, rf.Parameter))
        self.values, self.modes = rf.eigs(self.problem, eigenvalue, len(self.exact), **options)
        return self.modes[-1]

    def error(self, solution):
        points, shapes, _ = reference(self.name)
        pairs = zip(self.modes, shapes.values(), strict=True)
        errors = [relative_error(aligned(mode(points), shape), shape) for mode, shape in pairs]
        return max(super().error(solution), *errors)

    def figures(self, solution):
        pairs = enumerate(zip(self.values, self.exact, strict=True), 1)
        return {f"eigenvalue {k}": pair for k, pair in pairs}


@row("D14", 1e-3, 5)
def ringing_bar():
    domain = rf.Box((0, 0, 0), (1, 0.1, 0.05))
    u, squared, clamped = rf.Field("u", domain, shape=3), rf.Parameter("omega2"), domain.face(x=0)
    problem = rf.Problem(
        -rf.div(steel(u)) == 7850 * squared * u,
        rf.on(clamped, u == 0),
        rf.on(domain.boundary - clamped, steel(u) @ domain.normal == 0),
    )
    return Vibration(
        problem, np.array([69219, 272825, 2.6564e6, 9.8150e6, 1.4230e7, 2.0108e7]), name="D14"
    )
