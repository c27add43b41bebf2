"""Transients by series, transforms and classical solvers, none of which uses rfsolve."""

import numpy as np
from numpy import cos, exp, pi, sin
from scipy import fft, sparse
from scipy.integrate import solve_ivp
from scipy.interpolate import CubicSpline
from scipy.optimize import brentq


def talbot(transform, t, nodes=32):
    """The inverse of a Laplace transform with poles near the negative axis, for t by points."""
    a = (np.arange(nodes // 2) + 0.5) * 2 * pi / nodes
    z = nodes * (0.5017 * a / np.tan(0.6407 * a) - 0.6122 + 0.2645j * a)
    dz = 0.5017 / np.tan(0.6407 * a) - 0.5017 * 0.6407 * a / sin(0.6407 * a) ** 2 + 0.2645j
    return 2 * (exp(z) * dz * transform(z / t[:, None])).sum(axis=1).imag / t


def quenched_slab(biot, t, x):
    """Of unit width and diffusivity, from 1, with -T_n = biot T on both sides."""

    def transform(s):
        q, own = np.sqrt(s), x[:, None]
        waves = exp(-q * own) + exp(q * (own - 1))
        return (1 - waves / (1 + exp(-q) + q / biot * (1 - exp(-q)))) / s

    return talbot(transform, t)


def instants(span, count=200):
    """Even times, of which each stands for an equal part of a span."""
    return span * (np.arange(count) + 0.5) / count


def as_table(times, positions, fields):
    """Points and values by name, from fields by time and position."""
    points = np.column_stack([times.repeat(len(positions)), np.tile(positions.T, len(times)).T])
    return points, {name: np.ravel(values) for name, values in fields.items()}


def finite_volumes(rates, first, faces, times, fields=1, rtol=1e-8, atol=1e-10):
    """Integrate ``rates(t, values)``, by field and cell, whose cells feel only their neighbours."""
    count = len(faces) - 1
    band = sparse.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(count, count))
    found = solve_ivp(
        lambda t, y: np.ravel(rates(t, y.reshape(fields, count))),
        (0, times[-1]),
        np.ravel(first),
        "BDF",
        times,
        rtol=rtol,
        atol=atol,
        jac_sparsity=sparse.kron(np.ones((fields, fields)), band),
    )
    assert found.success, found.message
    return found.y.reshape(fields, count, -1).transpose(0, 2, 1)


def resampled(faces, values, count=400):
    """Even positions, and cells' values there."""
    positions = faces[0] + instants(faces[-1] - faces[0], count)
    return positions, CubicSpline((faces[1:] + faces[:-1]) / 2, values, axis=-1)(positions)


def gray_scott(size=192, step=0.5):
    """Cosine modes, and the integrating-factor Runge-Kutta method."""
    grid, times = instants(0.5, size), instants(2000, 100)
    seed = exp(-((grid[:, None] - 0.25) ** 2 + (grid - 0.25) ** 2) / 0.004)
    squares = (2 * pi * np.arange(size)) ** 2
    half = exp(-step / 2 * np.multiply.outer([2e-5, 1e-5], squares[:, None] + squares))

    def rest(modes):
        u, v = fft.idctn(modes, axes=(1, 2))
        return step * fft.dctn([0.04 * (1 - u) - u * v * v, u * v * v - 0.1 * v], axes=(1, 2))

    modes, found = fft.dctn([1 - seed / 2, seed / 4], axes=(1, 2)), []
    for count in np.diff(np.round(times / step).astype(int), prepend=0):
        for _ in range(count):
            a = rest(modes)
            b = rest(half * (modes + a / 2))
            c = rest(half * modes + b / 2)
            d = rest(half * (half * modes + c))
            modes = half * (half * (modes + a / 6) + (b + c) / 3) + d / 6
        found.append(fft.idctn(modes, axes=(1, 2))[:, 1::6, 2::6])
    positions = np.stack(np.meshgrid(grid[1::6], grid[2::6], indexing="ij"), axis=2).reshape(-1, 2)
    return as_table(times, positions, dict(zip("uv", np.swapaxes(found, 0, 1), strict=True)))


def pulse_in_a_box(modes=80):
    """A Gaussian at rest between fixed walls, by its cosine series."""
    times, grid, k = instants(10, 40), instants(10, 61), (np.arange(modes) + 0.5) * pi / 10
    amplitudes = np.sqrt(0.18 * pi) / 10 * exp(-0.045 * k**2) * cos(np.outer(grid, k))
    values = amplitudes @ cos(times[:, None, None] * np.hypot(k[:, None], k)) @ amplitudes.T
    positions = np.stack(np.meshgrid(grid, -grid, indexing="ij"), axis=2).reshape(-1, 2)
    return as_table(times, positions, {"u": values})


def ions(count=1600):
    faces, times = 5 - 5 * cos(np.linspace(0, pi, count + 1)), instants(20)
    widths, gaps = np.diff(faces), np.diff([0, *(faces[1:] + faces[:-1]) / 2, 10])
    laplacian = sparse.diags_array(
        [1 / gaps[1:-1], -1 / gaps[1:] - 1 / gaps[:-1], 1 / gaps[1:-1]], offsets=[-1, 0, 1]
    )
    solve, walls = sparse.linalg.factorized(laplacian.tocsc()), np.zeros(count)
    walls[[0, -1]] = -1 / gaps[0], 1 / gaps[-1]

    def potential(p, n):
        return solve((n - p) * widths - walls)

    def rates(t, c):
        drift = [[1], [-1]] * (c[:, 1:] + c[:, :-1]) / 2 * np.diff(potential(*c))
        return np.diff((np.diff(c) + drift) / gaps[1:-1], prepend=0, append=0) / widths

    p, n = finite_volumes(rates, np.ones((2, count)), faces, times, fields=2)
    positions, values = resampled(faces, [p, n, [*map(potential, p, n)]])
    return as_table(times, positions, dict(zip(["p", "n", "phi"], values, strict=True)))


def van_genuchten(h):
    """The saturation and the conductivity of a loam under suction."""
    m = 1 - 1 / 1.56
    saturation = (1 + (-3.6 * h) ** 1.56) ** -m
    return saturation, 0.2496 * saturation**0.5 * (1 - (1 - saturation ** (1 / m)) ** m) ** 2


def infiltration(count=2000):
    faces, times = np.linspace(0, 1, count + 1) ** 1.5, instants(1)
    gaps = np.diff([0, *(faces[1:] + faces[:-1]) / 2])

    def rates(t, values):
        h = np.append(-0.01, np.minimum(values[0], -1e-9))
        k = van_genuchten(h)[1]
        fluxes = np.append((k[1:] + k[:-1]) / 2 * (np.diff(h) / gaps - 1), -k[-1])
        capacity = 0.352 * van_genuchten(h[1:] + 1e-30j)[0].imag * 1e30
        return np.diff(fluxes) / np.diff(faces) / capacity

    (h,) = finite_volumes(rates, -np.ones(count), faces, times, rtol=1e-6)
    positions, values = resampled(faces, h)
    return as_table(times, positions, {"h": values})


def melting(count=1000):
    faces, times = np.linspace(0, 1, count + 1) ** 1.5, instants(0.25)
    gaps = np.diff([0, *(faces[1:] + faces[:-1]) / 2])

    def rates(t, values):
        fluxes = np.append(np.diff(values[0], prepend=1) / gaps, 0)
        return np.diff(fluxes) / np.diff(faces) / (1 + 25 * (1 - np.tanh(values[0] / 0.02) ** 2))

    (temperature,) = finite_volumes(rates, np.full(count, -0.1), faces, times, rtol=1e-7)
    positions, values = resampled(faces, temperature)
    return as_table(times, positions, {"T": values})


def particle(knots, fluxes, radius=5e-6, diffusivity=1e-14, modes=3000):
    """What a piecewise linear outward flux adds to a ball's concentration, by Duhamel's sum."""
    roots = np.array(
        [brentq(lambda a: a * cos(a) - sin(a), k * pi, (k + 0.5) * pi) for k in range(1, modes)]
    )
    rates, positions = diffusivity * (roots / radius) ** 2, instants(radius, 200)
    shapes = 2 * np.sinc(np.outer(roots, positions) / radius / pi) * (roots / sin(roots))[:, None]
    times = knots[:-1] + np.diff(knots) * np.random.default_rng(0).random(len(knots) - 1)
    grid = np.sort(np.append(knots, times))
    loads, amounts, total, found = np.interp(grid, knots, fluxes), np.zeros(modes - 1), 0.0, []
    for length, before, after in zip(np.diff(grid), loads, loads[1:], strict=False):
        z = rates * length
        mean = -np.expm1(-z) / z
        amounts = amounts * exp(-z) + (after * (1 - mean) + before * (mean - exp(-z))) / rates
        total += length * (before + after) / 2
        found.append(-(3 * total + amounts @ shapes) / radius)
    return as_table(times, positions, {"c": found[::2]})


def robertson():
    def rates(t, y):
        slow, fast = 0.04 * y[0] - 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
        return -slow, slow - fast, fast

    times = instants(1e5, 200_000)
    found = solve_ivp(rates, (0, 1e5), [1, 0, 0], "Radau", times, rtol=1e-11, atol=1e-18)
    return times[:, None], dict(zip("abc", found.y, strict=True))
