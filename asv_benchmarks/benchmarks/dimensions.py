"""The standard problems in high dimensions."""

from functools import partial

from numpy import exp, sin

import rfsolve as rf

from .problems import manufactured, row, value


def cube(dimension):
    return rf.Box([-1] * dimension, [1] * dimension)


def squared_radius(coordinates):
    return sum(x**2 for x in coordinates)


def diagonal_ridge(dimension):
    def exact(*coordinates):
        mean = sum(coordinates) / dimension
        return mean**2 + sin(mean)

    return manufactured(cube(dimension), rf.laplacian, exact)


row("C12a", 1e-7, 2)(partial(diagonal_ridge, 5))
row("C12b", 1e-5, 10)(partial(diagonal_ridge, 10))
row("C12c", 1e-3, 60)(partial(diagonal_ridge, 100))


@row("C13", 2e-5, 60)
def heated_ball():
    domain = rf.Time(0, 1) * rf.Ball([0] * 5, 1)
    t, *space = domain.coords
    return manufactured(
        domain,
        lambda u: u.diff(t) - rf.laplacian(u) / 5 + squared_radius(space) / 5 * u,
        lambda t, *x: exp(squared_radius(x) / 2 + t),
        (domain.boundary, rf.dn),
        (domain.initial, value),
    )
