"""Reference solutions by classical methods, independent of rfsolve."""

from functools import cache

import numpy as np
from scipy.integrate import solve_bvp, solve_ivp
from scipy.optimize import least_squares


def cole_hopf(viscosity):
    """Burgers' equation from -sin(pi x), by Gauss-Hermite quadrature of the Cole-Hopf formula."""
    nodes, weights = np.polynomial.hermite.hermgauss(150)

    def solution(t, x):
        y = x[:, None] - np.sqrt(4 * viscosity * t)[:, None] * nodes
        exponent = -np.cos(np.pi * y) / (2 * np.pi * viscosity)
        kernel = weights * np.exp(exponent - exponent.max(axis=1, keepdims=True))
        return -(np.sin(np.pi * y) * kernel).sum(axis=1) / kernel.sum(axis=1)

    return solution


def etdrk4(initial, linear, nonlinear, modes, steps, snapshots=20):
    """``u_t = linear(ik) u + nonlinear(u, ik)`` on [0, 1] x (-1, 1), periodic: points and values.

    The snapshots are at the midpoints of equal stretches of time, so their mean is an L2 norm.
    """
    x = np.linspace(-1, 1, modes, endpoint=False)
    ik, h = 1j * np.pi * np.arange(modes // 2 + 1), 1 / steps
    z = h * linear(ik)[:, None] + np.exp(2j * np.pi * (np.arange(32) + 0.5) / 32)
    whole, half, e = np.exp(h * linear(ik)), np.exp(h * linear(ik) / 2), np.exp(z)
    q = h * ((np.exp(z / 2) - 1) / z).mean(axis=1)
    f1 = h * ((-4 - z + e * (4 - 3 * z + z**2)) / z**3).mean(axis=1)
    f2 = h * ((2 + z + e * (z - 2)) / z**3).mean(axis=1)
    f3 = h * ((-4 - 3 * z - z**2 + e * (4 - z)) / z**3).mean(axis=1)

    def force(v):
        return nonlinear(np.fft.irfft(v), ik)

    v, points, values = np.fft.rfft(initial(x)), [], []
    for step in range(1, steps + 1):
        fv = force(v)
        a = half * v + q * fv
        fa = force(a)
        fb = force(half * v + q * fa)
        fc = force(half * a + q * (2 * fb - fv))
        v = whole * v + f1 * fv + 2 * f2 * (fa + fb) + f3 * fc
        if step % (steps // snapshots) == steps // snapshots // 2:
            points.append(np.column_stack([np.full(modes, step * h), x]))
            values.append(np.fft.irfft(v))
    return np.concatenate(points), np.concatenate(values)


@cache
def allen_cahn():
    return etdrk4(
        lambda x: x**2 * np.cos(np.pi * x),
        lambda ik: 1e-4 * ik**2 + 5,
        lambda u, ik: np.fft.rfft(-5 * u**3),
        modes=16384,
        steps=400,
    )


@cache
def korteweg_de_vries():
    return etdrk4(
        lambda x: np.cos(np.pi * x),
        lambda ik: -0.0025 * ik**3,
        lambda u, ik: -ik * np.fft.rfft(u**2) / 2,
        modes=512,
        steps=8000,
    )


@cache
def four_holes(terms=24):
    """Laplace's equation, 1 on the square of side 1 and 0 on four disks, by a multipole series."""
    centers = 0.3 * np.array([1 + 1j, 1 - 1j, -1 + 1j, -1 - 1j])
    # The disks' images in the walls carry the singularities that lie just outside.
    images = [complex(a, b) for a in (-0.7, -0.3, 0.3, 0.7) for b in (-0.7, -0.3, 0.3, 0.7)]

    def basis(z):
        columns = [(z / 0.7) ** n for n in range(3 * terms)]
        for pole in images:
            columns += [np.log(np.abs(z - pole)) + 0j]
            columns += [(0.1 / (z - pole)) ** n for n in range(1, terms)]
        return np.hstack([np.real(columns).T, np.imag(columns).T])

    side = 0.5 * np.cos(np.linspace(0, np.pi, 400)) + 0.5j
    walls = np.concatenate([side * 1j**k for k in range(4)])
    rims = (centers[:, None] + 0.1 * np.exp(2j * np.pi * np.arange(150) / 150)).ravel()
    data = np.r_[np.ones(len(walls)), np.zeros(len(rims))]
    weights = np.linalg.lstsq(basis(np.r_[walls, rims]), data, rcond=1e-13)[0]
    return lambda x, y: basis(x + 1j * y) @ weights


@cache
def schroedinger(modes=8192, steps=4000, snapshots=20):
    """``i h_t + h_xx / 2 + |h|² h = 0`` from 2 sech x, by Strang splitting and extrapolation."""
    x = np.linspace(-5, 5, modes, endpoint=False)
    wavenumbers = 2 * np.pi * np.fft.fftfreq(modes, 10 / modes)

    def march(count):
        dt, h, kept = np.pi / 2 / count, 2 / np.cosh(x) + 0j, []
        drift = np.exp(-0.5j * dt * wavenumbers**2)
        for step in range(1, count + 1):
            h = np.fft.ifft(drift * np.fft.fft(h * np.exp(0.5j * dt * np.abs(h) ** 2)))
            h *= np.exp(0.5j * dt * np.abs(h) ** 2)
            if step % (count // snapshots) == count // snapshots // 2:
                kept.append(h)
        return np.concatenate(kept)

    times = np.pi / 2 * (np.arange(snapshots) + 0.5) / snapshots
    points = np.column_stack([times.repeat(modes), np.tile(x, snapshots)])
    return points, (4 * march(2 * steps) - march(steps)) / 3


def lorenz(u, sigma, rho, beta):
    return sigma * (u[1] - u[0]), u[0] * (rho - u[2]) - u[1], u[0] * u[1] - beta * u[2]


def _lorenz_path(times, parameters):
    path = solve_ivp(
        lambda t, u: lorenz(u, *parameters),
        (0, 3),
        (-8, 7, 27),
        "DOP853",
        times,
        rtol=1e-12,
        atol=1e-12,
    )
    return path.y.T


@cache
def lorenz_samples():
    times = np.linspace(0.03, 3, 100)
    return times, _lorenz_path(times, (10, 15, 8 / 3))


def lorenz_fit(samples):
    """The parameters that fit samples best, by shooting from the true ones."""
    times = lorenz_samples()[0]
    fit = least_squares(
        lambda p: (_lorenz_path(times, p) - samples).ravel(),
        (10, 15, 8 / 3),
        "3-point",
        xtol=1e-12,
        ftol=1e-15,
    )
    return dict(zip(("sigma", "rho", "beta"), fit.x, strict=True))


def reaction(rate):
    """The solution of ``0.01 u'' - rate u = sin 2 pi x`` with zero ends, by collocation."""
    x = np.linspace(0, 1, 400)
    found = solve_bvp(
        lambda x, u: [u[1], 100 * (rate(x) * u[0] + np.sin(2 * np.pi * x))],
        lambda a, b: [a[0], b[0]],
        x,
        np.zeros((2, len(x))),
        tol=1e-8,
        max_nodes=100_000,
    )
    return lambda x: found.sol(x)[0]
