"""Small solved problems with closed forms, which between them use all that a solution can hold."""

import functools
from typing import NamedTuple

import numpy as np
from numpy import cos, exp, sin

import rfsolve as rf


class Sample(NamedTuple):
    problem: rf.Problem
    exact: dict
    """Each field's closed form, by name."""


def _poisson(domain, formula, name="u"):
    u, exact = rf.Field(name, domain), formula(*domain.coords)
    equation = rf.laplacian(u) == rf.laplacian(exact)
    return Sample(rf.Problem(equation, rf.on(domain.boundary, u == exact)), {name: exact})


def layer():
    line = rf.Interval(0, 1)
    (x,), u = line.coords, rf.Field("u", line)
    exact = x + exp((x - 1) / 1e-3)
    equation = u.diff(x) - 1e-3 * u.diff(x, 2) == 1
    return Sample(rf.Problem(equation, rf.on(line.boundary, u == exact)), {"u": exact})


def plate():
    return _poisson(rf.Box((0, 0), (2, 1)) - rf.Ball((1, 0.5), 0.2), lambda x, y: sin(x) * exp(y))


def shapes():
    """Every primitive and every set operation."""
    oval = rf.Implicit(lambda r, z: r**2 + np.cosh(z) - 2, (-2, -2), (2, 2), names=("r", "z"))
    wedge = rf.Polygon([(0, -0.5), (2, 0), (0, 0.5)])
    domain = ((oval | wedge) & rf.Box((-2, -1), (1.5, 2))) - rf.Ball((0, 0), 0.2)
    return _poisson(domain, lambda r, z: sin(r) + r * z, 'θ "$1$" <&>\\_')


def inclusion():
    """Two materials, with a curved interface."""
    square, core = rf.Box((-1, -1), (1, 1)), rf.Ball((0, 0), 0.5)
    (x, y), T = square.coords, rf.Field("T", square)
    exact = rf.where(core, x / 2, x * (1 - 0.125 / (x**2 + y**2)))
    equation = rf.div(rf.where(core, 3, 1) * rf.grad(T)) == 0
    return Sample(rf.Problem(equation, rf.on(square.boundary, T == exact)), {"T": exact})


def cube():
    domain = rf.Box((0, 0, 0), (1, 1, 1)) - rf.Ball((1, 1, 0.5), 0.4)
    return _poisson(domain, lambda x, y, z: x * y + z**2)


def flow():
    """A vector, a scalar and a Parameter."""
    square = rf.Box((0, 0), (1, 1))
    x, y = square.coords
    v, p, k = rf.Field("v", square, 2), rf.Field("p", square), rf.Parameter("k")
    exact = {"v": rf.vector(y**2, -x), "p": 1.5 * x**2}
    problem = rf.Problem(
        rf.laplacian(v) == (2, 0),
        rf.laplacian(p) == k,
        rf.on(square.boundary, v == exact["v"], p == exact["p"]),
        rf.on(square.at([0.5, 0.5]), p == exact["p"]),
    )
    return Sample(problem, exact)


def wave():
    """A complex field in time."""
    domain = rf.Time(0, 1) * rf.Interval(0, 2 * np.pi)
    (t, x), psi = domain.coords, rf.Field("psi", domain, dtype=complex)
    exact = exp(1j * (x - t))
    equation = 1j * psi.diff(t) == -psi.diff(x, 2)
    return Sample(
        rf.Problem(equation, rf.periodic(x), rf.on(domain.initial, psi == exact)), {"psi": exact}
    )


def ripples():
    """Waves in a periodic box, some of them with carriers."""
    domain = rf.Time(0, 1) * rf.Box((0, 0), (2 * np.pi, np.pi))
    (t, x, y), psi = domain.coords, rf.Field("psi", domain, dtype=complex)
    exact = exp(1j * (x - t)) + exp(1j * (2 * y - 5 * x - 29 * t)) / 10
    equation, start = 1j * psi.diff(t) == -rf.laplacian(psi), rf.on(domain.initial, psi == exact)
    return Sample(rf.Problem(equation, rf.periodic(x, y), start), {"psi": exact})


def cooling():
    """Two dimensions and time."""
    domain = rf.Time(0, 0.5) * rf.Ball((0, 0), 1)
    (t, x, y), u = domain.coords, rf.Field("u", domain)
    exact = exp(-2 * t) * sin(x) * cos(y)
    conditions = (rf.on(part, u == exact) for part in (domain.initial, domain.boundary))
    return Sample(rf.Problem(u.diff(t) == rf.laplacian(u), *conditions), {"u": exact})


def oscillator():
    """Time alone, in several steps."""
    span = rf.Time(0, 60)
    (t,), q = span.coords, rf.Field("q", span)
    problem = rf.Problem(q.diff(t, 2) == -4 * q, rf.on(span.initial, q == 1, q.diff(t) == 0))
    return Sample(problem, {"q": cos(2 * t)})


ALL = [layer, plate, shapes, inclusion, cube, flow, wave, cooling, oscillator]


@functools.cache
def solved(build, activation=None):
    """A sample and its solution, to six digits."""
    sample = build()
    return sample, rf.solve(sample.problem, activation=activation, max_time=60)
