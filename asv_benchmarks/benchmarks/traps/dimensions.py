"""Past three dimensions: what random points cannot see, or the terms cannot form, must raise."""

import math
from functools import partial

import numpy as np

import rfsolve as rf

from ..problems import Case
from .profiles import LINEAR, pick, spot
from .trap import Trap, decades

_OUT_OF_REACH = "Past three dimensions|max_time"


def _insulated(rng):
    """A cube's coordinates, and what states a problem whose solution is smooth but for a load."""
    dimension = int(rng.integers(4, 13))
    cube = rf.Box([0] * dimension, [1] * dimension)
    u, x = rf.Field("u", cube), cube.coords

    def problem(load):
        return rf.Problem(
            -rf.laplacian(u) + u == x[0] ** 2 / 2 - 1 + load,
            rf.on(cube.boundary, rf.dn(u - x[0] ** 2 / 2) == 0),
        )

    return x, problem


def _refused(label, problem, rng, cause=_OUT_OF_REACH):
    def ask(max_time):
        return rf.solve(problem, tol=decades(rng, -4, -2), max_time=min(max_time, 3))

    return Trap(label, ask, None, cause)


def peak(rng):
    """Of unit mass, so that the mean rises by 1."""
    x, problem = _insulated(rng)
    label, bump, _ = spot(rng, len(x), (-3, -1.7))
    return _refused(label, problem(bump(*x)), rng)


def product(rng):
    (x, problem), (name, profile), width = (
        _insulated(rng),
        pick(rng, LINEAR),
        decades(rng, -3, -1.7),
    )
    load = math.prod(profile((s - rng.uniform(0.2, 0.8)) / width) / width for s in x)
    return _refused(f"product of {name} in {len(x)}D", problem(load), rng)


def sheet(rng):
    (x, problem), (name, profile), width = _insulated(rng), pick(rng, LINEAR), decades(rng, -8, -5)
    if is_flat := rng.random() < 0.5:
        level = sum(rng.normal() * (s - 0.5) for s in x) / len(x) ** 0.5 - 0.1
    else:
        level = sum((s - 0.5) ** 2 for s in x) - len(x) / 12
    label = f"{'flat' if is_flat else 'round'} sheet of {name} in {len(x)}D"
    return _refused(label, problem(profile(level / width) / width), rng)


def small_shape(rng):
    (x, problem), size = _insulated(rng), decades(rng, -2, -1.2)
    corner = rng.uniform(0.2, 0.7, len(x))
    shape = (
        rf.Box(corner, corner + size)
        if rng.random() < 0.5
        else rf.Ball(corner, size * len(x) ** 0.5 / 3)
    )
    return _refused(f"a source in {shape}", problem(rf.where(shape, size ** -len(x), 0)), rng)


def _wave(rng, share):
    """Helmholtz's equation at a share of the lowest eigenvalue."""
    dimension, length = int(rng.integers(4, 9)), decades(rng, -2, 2)
    cube = rf.Box([0] * dimension, [length] * dimension)
    u, x, square = rf.Field("u", cube), cube.coords[0], share * dimension * (np.pi / length) ** 2
    problem = rf.Problem(rf.laplacian(u) + square * u == square * x, rf.on(cube.boundary, u == x))
    return f"{share:.2f} of resonance in {dimension}D", problem


def resonant(rng):
    return _refused(*_wave(rng, 1.0), rng, "resonance")


def detuned(rng):
    (label, problem), tol = _wave(rng, rng.uniform(0.1, 0.8)), decades(rng, -6, -3)
    case = Case(problem, lambda *x: x[0])
    return Trap(label, partial(case.solve, tol=tol), lambda solution: case.error(solution) / tol)


KINDS = peak, product, sheet, small_shape, resonant, detuned
