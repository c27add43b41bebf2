"""The standard systems, materials, inverse problems, spectra and energies."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy import cos, exp, pi, sin
from scipy.special import jn_zeros

import rfsolve as rf

from . import references
from .problems import Case, relative_error, row, square


@dataclass
class Several(Case):
    """``exact`` maps each field's name to its formula."""

    def error(self, solution):
        points = self.problem.domain.sample(20_000, seed=12345)
        return max(
            relative_error(solution[name](points), np.transpose(formula(*points.T)))
            for name, formula in self.exact.items()
        )


def navier_stokes(domain, viscosity):
    v, p = rf.Field("v", domain, shape=2), rf.Field("p", domain)
    momentum = rf.grad(v) @ v + rf.grad(p) == viscosity * rf.laplacian(v)
    return v, [momentum, rf.div(v) == 0, rf.integral(p) == 0]


@row("C1", 1e-8, 3)
def kovasznay():
    rate = 20 - np.sqrt(400 + 4 * pi**2)

    def velocity(x, y):
        return 1 - exp(rate * x) * cos(2 * pi * y), rate / (2 * pi) * exp(rate * x) * sin(
            2 * pi * y
        )

    def pressure(x, y):
        return ((exp(2 * rate) - exp(-rate)) / (3 * rate) - exp(2 * rate * x)) / 2

    domain = rf.Box((-0.5, -0.5), (1, 1.5))
    v, equations = navier_stokes(domain, 1 / 40)
    problem = rf.Problem(equations, rf.on(domain.boundary, v == velocity(*domain.coords)))
    return Several(problem, {"v": velocity, "p": pressure})


@dataclass
class Converged(Case):
    """There is no closed form, so the reference is a solve to 1e-5."""

    def error(self, solution):
        reference = _tight_cavity()
        points = self.problem.domain.sample(200_000, seed=12345)
        return max(
            relative_error(solution[u](points), reference[u](points)) for u in solution.unknowns
        )


@cache
def _tight_cavity():
    return cavity().solve(tol=1e-5, seed=99)


@row("C2", 1e-3, 30)
def cavity():
    domain = square(0, 1)
    (x, _), lid = domain.coords, domain.face(y=1)
    v, equations = navier_stokes(domain, 0.01)
    walls = rf.on(lid, v == (4 * x * (1 - x), 0)), rf.on(domain.boundary - lid, v == 0)
    return Converged(rf.Problem(equations, walls))


@dataclass
class Plate(Several):
    """The error of the peak stress counts a hundredth, since it is a derivative at one point."""

    stress: rf.Expr | None = None

    def error(self, solution):
        peak = solution[self.stress](x=0, y=0.02) / 3e8 - 1
        return max(super().error(solution), abs(peak) / 100)


@row("C3", 1e-6, 10)
def kirsch():
    young, poisson, radius, load = 210e9, 0.3, 0.02, 1e8
    shear, kolosov = young / (2 + 2 * poisson), (3 - poisson) / (1 + poisson)

    def displacement(x, y):
        z, size = (x + 1j * y) / radius, load * radius / (8 * shear)
        # Muskhelishvili's potentials for a hole under tension along x.
        phi, slope, psi = z + 2 / z, 1 - 2 / z**2, -2 * (z + 1 / z - 1 / z**3)
        w = size * (kolosov * phi - z * np.conj(slope) - np.conj(psi))
        return np.real(w), np.imag(w)

    def stress(w):
        strain = (rf.grad(w) + rf.grad(w).T) / 2
        return 2 * shear * (strain + poisson / (1 - poisson) * rf.trace(strain) * rf.identity(2))

    domain = square(-0.1, 0.1) - rf.Ball((0, 0), radius)
    u, known = rf.Field("u", domain, shape=2), rf.vector(displacement(*domain.coords))
    problem = rf.Problem(
        rf.div(stress(u)) == 0,
        rf.on(domain.boundary, stress(u) @ domain.normal == stress(known) @ domain.normal),
        rf.on(domain.at([(-0.1, 0), (0.1, 0)]), u[1] == 0),
        rf.on(domain.at((0, 0.1)), u[0] == 0),
    )
    return Plate(problem, {"u": displacement}, stress=stress(u)[0, 0])


@row("C4", 1e-9, 0.3)
def layers():
    domain = square(0, 1)
    (_, y), temperature = domain.coords, rf.Field("T", domain)
    k = rf.where(y < 0.5, 1.38, 400)
    problem = rf.Problem(
        rf.div(k * rf.grad(temperature)) == 0,
        rf.on(domain.face(y=0), temperature == 293.15),
        rf.on(domain.face(y=1), k * temperature.diff(y) == 200),
        rf.on(domain.face(x=0) | domain.face(x=1), rf.dn(temperature) == 0),
    )
    return Case(
        problem, lambda x, y: 293.15 + 200 * np.minimum(y, 0.5) / 1.38 + np.maximum(y - 0.5, 0) / 2
    )


@row("C5", 1e-7, 2)
def inclusion(contrast=1000):
    def exact(x, y):
        squared, dipole = x**2 + y**2, (contrast - 1) / (contrast + 1) * 0.16
        return np.where(squared < 0.16, 2 * x / (contrast + 1), x * (1 - dipole / squared))

    domain = square()
    temperature, k = rf.Field("T", domain), rf.where(rf.Ball((0, 0), 0.4), contrast, 1)
    problem = rf.Problem(
        rf.div(k * rf.grad(temperature)) == 0,
        rf.on(domain.boundary, temperature == exact(*domain.coords)),
    )
    return Case(problem, exact)


@row("C6", 1e-5, 20)
def schroedinger():
    domain = rf.Time(0, pi / 2) * rf.Interval(-5, 5)
    (t, x), h = domain.coords, rf.Field("h", domain, dtype=complex)
    problem = rf.Problem(
        1j * h.diff(t) + h.diff(x, 2) / 2 + abs(h) ** 2 * h == 0,
        rf.periodic(x),
        rf.on(domain.initial, h == 2 / np.cosh(x)),
    )
    return Case(problem, table=references.schroedinger)


@dataclass
class Identified(Case):
    """The error is the field's, or the worst parameter's times ``weight`` if that is greater."""

    parameters: dict | None = None
    weight: float = 1.0

    def error(self, solution):
        misses = [abs(solution[name] / value - 1) for name, value in self.parameters.items()]
        return max(super().error(solution), self.weight * max(misses))


@row("C7", 1e-6, 2)
def dispersion(seed=0):
    domain = rf.Time(0, 1) * rf.Interval(0, 1)
    (t, x), u = domain.coords, rf.Field("u", domain)
    a, b, c = (rf.Parameter(*start) for start in zip("ABC", (0.6, 0.2, 0.8), strict=True))
    g = -sin(2 * x) * sin(t) ** 2 / 2 + 0.0025 * cos(x) * sin(t) - sin(x) * cos(t)
    points = domain.sample(400, seed)
    problem = rf.Problem(
        u.diff(t) + a * u * u.diff(x) + b * u.diff(x, 3) + c * g == 0,
        rf.observe(u, points, sin(points).prod(axis=1)),
    )
    truth = {"A": 1, "B": 0.0025, "C": 1}
    return Identified(problem, lambda t, x: sin(x) * sin(t), parameters=truth, weight=1e-2)


@dataclass
class Fitted(Case):
    """``exact`` gives the best-fitting parameters by a classical method."""

    def error(self, solution):
        return max(abs(solution[name] / value - 1) for name, value in self.exact().items())


@row("C8", 1e-6, 3)
def lorenz(seed=0):
    times, truth = references.lorenz_samples()
    samples = truth + np.random.default_rng(seed).normal(0, 0.1, truth.shape)
    domain = rf.Time(0, 3)
    (t,), u = domain.coords, rf.Field("u", domain, shape=3)
    sigma, rho, beta = (rf.Parameter(name, 1) for name in ("sigma", "rho", "beta"))
    problem = rf.Problem(
        u.diff(t) == references.lorenz(u, sigma, rho, beta),
        rf.on(domain.initial, u == (-8, 7, 27)),
        rf.observe(u, times, samples, noise=0.1),
    )
    return Fitted(problem, lambda: references.lorenz_fit(samples))


@dataclass
class Recovered(Case):
    """The noise lets k be found only to 1e-2, so its error counts a tenth."""

    def error(self, solution):
        x = np.linspace(0, 1, 2001)
        return np.linalg.norm(solution["k"](x) - self.exact(x)) / np.linalg.norm(self.exact(x)) / 10


@row("C9", 1e-3, 2)
def reaction_rate(seed=0, smoothing=1e-2):
    def rate(x):
        return 0.1 + exp(-((x - 0.5) ** 2) / 0.045)

    domain, places = rf.Interval(0, 1), (np.arange(50) + 0.5) / 50
    (x,), u, k = domain.coords, rf.Field("u", domain), rf.Field("k", domain)
    samples = references.reaction(rate)(places) + np.random.default_rng(seed).normal(0, 1e-4, 50)
    problem = rf.Problem(
        0.01 * u.diff(x, 2) - k * u == sin(2 * pi * x),
        rf.on(domain.boundary, u == 0),
        rf.observe(u, places, samples, noise=1e-4),
        rf.minimize(smoothing * k.diff(x, 2) ** 2),
    )
    return Recovered(problem, rate)


@row("C14", 1e-8, 2)
def four_laplace():
    def exact(x, y):
        return x + y / 2 + 0.1 * sin(pi * x) * sin(pi * y)

    domain = square(0, 1)
    u, known = rf.Field("u", domain), exact(*domain.coords)
    source = -rf.div(rf.dot(rf.grad(known), rf.grad(known)) * rf.grad(known))
    energy = rf.minimize(rf.dot(rf.grad(u), rf.grad(u)) ** 2 / 4 - source * u)
    return Case(rf.Problem(energy, rf.on(domain.boundary, u == known)), exact)


@row("C15", 1e-7, 2)
def front():
    def exact(x):
        return np.tanh(x / (0.1 * 2**0.5))

    domain = rf.Interval(-1, 1)
    (x,) = domain.coords
    u = rf.Field("u", domain, guess=x)
    energy = rf.minimize(0.01 * u.diff(x) ** 2 / 2 + (u**2 - 1) ** 2 / 4)
    return Case(
        rf.Problem(energy, rf.on(domain.boundary, u == exact(x)), rf.integral(u) == 0), exact
    )


@dataclass
class Spectrum(Case):
    """``exact`` is the lowest eigenvalues."""

    def solve(self, **options):
        (eigenvalue,) = (u for u in self.problem.unknowns if isinstance(u, rf.Parameter))
        self.values, modes = rf.eigs(self.problem, eigenvalue, len(self.exact), **options)
        return modes[-1]

    def error(self, solution):
        return float(np.abs(self.values / self.exact - 1).max())


def drum(domain, lowest):
    u, eigenvalue = rf.Field("u", domain), rf.Parameter("lam")
    return Spectrum(
        rf.Problem(-rf.laplacian(u) == eigenvalue * u, rf.on(domain.boundary, u == 0)), lowest
    )


@row("C10", 1e-8, 2)
def round_drum():
    zeros = [zero for order in range(-5, 6) for zero in jn_zeros(abs(order), 3)]
    return drum(rf.Ball((0, 0), 1), np.sort(zeros)[:10] ** 2)


@row("C11", 1e-5, 20)
def l_shaped_drum():
    return drum(square() - rf.Box((0, -1), (1, 0)), np.array([9.6397238440219]))
