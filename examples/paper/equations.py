"""The paper's equations, each with its exact solution, so that every run can report its error."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.integrate import solve_bvp

import rfsolve as rf


@dataclass(frozen=True, eq=False)
class Case:
    """A problem, the expression ``u`` that it is for, and the true ``u`` at ``(n, d)`` points."""

    name: str
    problem: rf.Problem
    u: rf.Expr
    exact: Callable[[np.ndarray], np.ndarray]

    def error(self, solution: rf.Solution) -> float:
        """The relative L2 error on points that no loss has seen."""
        points = self.problem.domain.sample(5000, seed=2718)
        truth = self.exact(points)
        return float(np.linalg.norm(solution[self.u](points) - truth) / np.linalg.norm(truth))


def manufactured(name, domain, u, operator, formula, dirichlet=True) -> Case:
    """``operator(u) == source``, with data from a formula that takes arrays and expressions."""
    exact = formula(*domain.coords)
    conditions = [rf.on(domain.initial | domain.boundary, u == exact)] if dirichlet else []
    problem = rf.Problem(operator(u) == operator(exact), conditions)
    return Case(name, problem, u, lambda points: formula(*points.T))


def burgers() -> Case:
    """Eq. 7. The exact solution is Cole and Hopf's integral."""
    domain, viscosity = rf.Time(0, 1) * rf.Interval(-1, 1), 0.01 / np.pi
    t, x = domain.coords
    u = rf.Field("u", domain)
    problem = rf.Problem(
        u.diff(t) + u * u.diff(x) == viscosity * u.diff(x, 2),
        rf.on(domain.initial, u == -np.sin(np.pi * x)),
        rf.on(domain.boundary, u == 0),
    )

    def exact(points):
        z = np.linspace(-12, 12, 241)
        foot = np.pi * (points[:, 1:] - np.sqrt(4 * viscosity * points[:, :1]) * z)
        weights = np.exp(-(z**2) - np.cos(foot) / (2 * np.pi * viscosity))
        return -(np.sin(foot) * weights).sum(axis=1) / weights.sum(axis=1)

    return Case("Burgers", problem, u, exact)


def allen_cahn() -> Case:
    """Eq. 47, whose solution has a ripple of ten times its main frequency."""

    def formula(t, x, y):
        waves = [np.sin(k * np.pi * x) * np.cos(k * np.pi * y) for k in (1, 10)]
        return (waves[0] + 0.1 * waves[1]) * np.exp(-t)

    return _reaction_diffusion("Allen-Cahn", 0.1**2, lambda u: u - u**3, formula)


def fisher_kpp() -> Case:
    """Section H.3.2."""
    return _reaction_diffusion(
        "Fisher-KPP", 1.0, lambda u: u * (1 - u), lambda t, x, y: np.exp(-(x**2 + y**2 + t))
    )


def _reaction_diffusion(name, diffusivity, reaction, formula) -> Case:
    domain = rf.Time(0, 1) * rf.Box((-1, -1), (1, 1))

    def operator(u):
        return u.diff(domain.coords[0]) - diffusivity * rf.laplacian(u) - reaction(u)

    return manufactured(name, domain, rf.Field("u", domain), operator, formula)


def quasilinear(plateau: float | None = None) -> Case:
    """Section H.4: the second operator of Eq. 11 on the unit disk, under a cutoff."""
    disk = rf.Ball((0, 0), 1)
    return manufactured(
        "Quasilinear",
        disk,
        rf.cutoff(disk, plateau) * rf.Field("v", disk),
        lambda u: -rf.div((1 + u**2) * rf.grad(u)) + u + u**3,
        lambda x, y: 1 - x**2 - y**2,
        dirichlet=False,
    )


def p_laplace_energy(p: float = 4) -> Case:
    """Eq. 24 on the unit square. The paper gives no data, so the solution is our choice."""

    def formula(x, y):
        return x + y / 2 + 0.1 * np.sin(np.pi * x) * np.sin(np.pi * y)

    square = rf.Box((0, 0), (1, 1))
    u, exact = rf.Field("u", square), formula(*square.coords)
    slope, true_slope = rf.grad(u), rf.grad(exact)
    source = -rf.div(rf.dot(true_slope, true_slope) ** (p / 2 - 1) * true_slope)
    problem = rf.Problem(
        rf.minimize(rf.dot(slope, slope) ** (p / 2) / p - source * u),
        rf.on(square.boundary, u == exact),
    )
    return Case(f"{p:g}-Laplace", problem, u, lambda points: formula(*points.T))


def allen_cahn_energy(epsilon: float = 0.25) -> Case:
    """Eq. 26 on a square, with the boundary values of a flat, tilted front between the phases."""

    def formula(x, y):
        return np.tanh((0.8 * x + 0.6 * y) / (np.sqrt(2) * epsilon))

    square = rf.Box((-1, -1), (1, 1))
    u = rf.Field("u", square)
    problem = rf.Problem(
        rf.minimize(epsilon**2 / 2 * rf.dot(rf.grad(u), rf.grad(u)) + (u**2 - 1) ** 2 / 4),
        rf.on(square.boundary, u == formula(*square.coords)),
    )
    return Case("Allen-Cahn energy", problem, u, lambda points: formula(*points.T))


def clamped_energies(plateau: float | None, epsilon: float = 0.25) -> list[Case]:
    """Eq. 24 with p = 4, and Eq. 26, as Appendix E has them: zero on a circle, by a cutoff."""
    disk = rf.Ball((0, 0), 1)
    u = rf.cutoff(disk, plateau) * rf.Field("v", disk)
    squares, slopes = sum(x**2 for x in disk.coords), rf.dot(rf.grad(u), rf.grad(u))
    power = rf.Problem(rf.minimize(slopes**2 / 4 - 32 * squares * u))
    wells = rf.Problem(rf.minimize(epsilon**2 / 2 * slopes + (u**2 - 1) ** 2 / 4))

    def profile(points):
        """The positive minimiser is radial, so SciPy's collocation gives it."""
        radii = np.linspace(0, 1, 50)
        found = solve_bvp(
            lambda _, y: [y[1], (y[0] ** 3 - y[0]) / epsilon**2],
            lambda centre, edge: [centre[1], edge[0]],
            radii,
            [1 - radii**4, -4 * radii**3],
            S=np.diag([0.0, -1.0]),
            tol=1e-9,
            max_nodes=10_000,
        )
        return found.sol(np.linalg.norm(points, axis=1))[0]

    return [
        Case("4-Laplace", power, u, lambda points: 1 - (points**2).sum(axis=1)),
        # Its opposite is a minimiser too.
        Case("Allen-Cahn energy", wells, abs(u), profile),
    ]


def beam() -> Case:
    """u_t + u_xxxx = f: linear, admissible, and on a domain within Theorem 1's ball.

    The theorem allows one condition at each boundary point, which is too few for a fourth-order
    equation. It speaks of the loss alone, and the error shows it.
    """
    domain = rf.Time(0, 0.5) * rf.Interval(-0.7, 0.7)
    t, x = domain.coords
    return manufactured(
        "Fourth-order diffusion",
        domain,
        rf.Field("u", domain),
        lambda u: u.diff(t) + u.diff(x, 4),
        lambda t, x: np.exp(-t) * np.sin(2 * x),
    )
