"""Random problems in 4 to 100 dimensions: ``python -m benchmarks.random_dimensions FIRST LAST``."""

import math
import sys
import time
from functools import partial

import numpy as np
from numpy import cos, exp, sin, tanh
from scipy.special import erf, erfc

import rfsolve as rf

from .dimensions import squared_radius
from .problems import Case, manufactured, value

PROFILES = (sin, cos, lambda z: exp(z / 2), lambda z: tanh(z / 2), lambda z: z**2 + z**3 / 4)


def _profile(rng):
    function, slope, shift = rng.choice(PROFILES), rng.uniform(0.7, 2.5), rng.uniform(-1, 1)
    return lambda z: function(slope * z + shift)


def _singles(rng, dimension):
    profiles = [_profile(rng) for _ in range(dimension)]
    return lambda x: sum(f(z) for f, z in zip(profiles, x, strict=True)) / dimension**0.5


def _ridges(rng, dimension, count):
    directions = rng.normal(size=(count, dimension)) / dimension**0.5
    pairs = [(_profile(rng), direction.tolist()) for direction in directions]
    return lambda x: sum(f(sum(a * z for a, z in zip(w, x, strict=True))) for f, w in pairs)


def _product(rng, dimension):
    pairs = [(_profile(rng), i) for i in rng.permutation(dimension)[: rng.integers(2, 4)]]
    return lambda x: math.prod(f(x[i]) for f, i in pairs)


def _radial(rng, dimension):
    profile = _profile(rng)
    return lambda x: profile(squared_radius(x) / dimension)


def _mixed(rng, dimension):
    ridge, singles = _ridges(rng, dimension, 1), _singles(rng, dimension)
    return lambda x: ridge(x) + singles(x)


# Each kind of solution, and the most dimensions that it is drawn in.
KINDS = {
    "single coordinates": (_singles, 100),
    "a ridge": (partial(_ridges, count=1), 100),
    "two ridges": (partial(_ridges, count=2), 100),
    "three ridges": (partial(_ridges, count=3), 100),
    "a product": (_product, 100),
    "a ridge and single coordinates": (_mixed, 100),
    "radial": (_radial, 10),
}


def random_case(seed):
    """A description, a tolerance and a case, on a box or a ball in any units."""
    rng = np.random.default_rng(seed)
    build, most = KINDS[kind := rng.choice(list(KINDS))]
    dimension = round(4 * (most / 4) ** rng.random())
    shape, length, center = build(rng, dimension), 10 ** rng.uniform(-2, 2), rng.uniform(-2, 2)
    size, level = 10 ** rng.uniform(-3, 3), rng.choice([0, 300])
    is_ball, has_time, is_nonlinear = rng.random(3) < (0.4, 0.25, 0.3)
    corner = np.full(dimension, length * center)
    space = rf.Ball(corner, length) if is_ball else rf.Box(corner - length, corner + length)
    domain = rf.Time(0, 0.5) * space if has_time else space

    def exact(*coordinates):
        x = [z / length - center for z in coordinates[int(has_time) :]]
        return size * (level + shape(x) * (exp(-coordinates[0]) if has_time else 1))

    def operator(u):
        reaction = size * tanh(u / size - level) if is_nonlinear else 0
        return (
            (u.diff(domain.coords[0]) if has_time else u) + reaction - length**2 * rf.laplacian(u)
        )

    traces = {"Dirichlet": value, "Neumann": rf.dn, "Robin": lambda u: u + length * rf.dn(u)}
    conditions = [(domain.boundary, traces[condition := rng.choice(list(traces))])]
    conditions += [(domain.initial, value)] if has_time else []
    words = [kind, f"d = {dimension}", "ball" if is_ball else "box", condition]
    words += [word for word, used in (("in time", has_time), ("nonlinear", is_nonlinear)) if used]
    tol = 10.0 ** -rng.integers(3, 5 if kind == "radial" else 8)
    return ", ".join(words), tol, manufactured(domain, operator, exact, *conditions)


def _torsion(*x):
    """The solution of -Δu = 1 on the unit cube: the time integral of a product of cooling rods."""
    logs, waves, total = np.arange(-14, 1.5, 0.25), np.pi * np.arange(1, 40, 2)[:, None], 0.0
    for t in np.exp(logs):
        if t < 5e-3:
            rods = [erf(s / (2 * t**0.5)) - erfc((1 - s) / (2 * t**0.5)) for s in x]
        else:
            rods = [(4 / waves * sin(waves * s) * exp(-(waves**2) * t)).sum(axis=0) for s in x]
        total += 0.25 * t * math.prod(rods)
    return total


def ordinary_case(seed):
    """The same for problems as users bring them, which are mostly out of the method's reach."""
    rng = np.random.default_rng(seed)
    dimension, tol = int(rng.integers(4, 11)), 10.0 ** -rng.integers(2, 5)
    if rng.random() < 0.5:
        cube = rf.Box([0] * dimension, [1] * dimension)
        u = rf.Field("u", cube)
        problem = rf.Problem(-rf.laplacian(u) == 1, rf.on(cube.boundary, u == 0))
        return f"a uniform source, d = {dimension}", tol, Case(problem, _torsion)
    cube, rate = rf.Box([-1] * dimension, [1] * dimension), rng.uniform(1, 4)
    case = manufactured(cube, rf.laplacian, lambda *x: exp(-rate * squared_radius(x)))
    return f"a Gaussian, d = {dimension}", tol, case


def attempt(seed, max_time=60):
    """A random problem's description, error in tolerances (NaN if it raised) and CPU seconds."""
    description, tol, case = (random_case if seed % 5 else ordinary_case)(seed)
    started = time.process_time()
    try:
        solution = rf.solve(case.problem, tol=tol, max_time=max_time)
    except rf.ConvergenceError:
        solution = None
    seconds = time.process_time() - started
    return (
        f"{description}, tol {tol:g}",
        case.error(solution) / tol if solution else np.nan,
        seconds,
    )


if __name__ == "__main__":
    for seed in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
        print("{}: {}: error {:.2g} tol, {:.1f} s".format(seed, *attempt(seed)), flush=True)
