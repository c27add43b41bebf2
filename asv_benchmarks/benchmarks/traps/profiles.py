"""Bumps of unit height in many spellings, for arrays and expressions alike, and rules for them."""

import numpy as np
from scipy import special

import rfsolve as rf

from .trap import decades


def _where(test, a, b):
    return np.where(test, a, b) if isinstance(test, np.ndarray) else rf.where(test, a, b)


# Of the square of the distance in widths. Those that jump or kink do so at 1.
RADIAL = {
    "exp": lambda q: np.exp(-q),
    "power of 2": lambda q: 2**-q,
    "power of e": lambda q: np.e**-q,
    "expm1": lambda q: 1 + np.expm1(-q),
    "super-Gaussian": lambda q: np.exp(-(q**3)),
    "rational": lambda q: 1 / (1 + q) ** 3,
    "high power": lambda q: (1 + q / 40) ** -40,
    "tanh": lambda q: 1 - np.tanh(q),
    "erfc": lambda q: special.erfc(q),
    "logistic": lambda q: special.expit(4 - 4 * q),
    "cap": lambda q: np.maximum(1 - q, 0) ** 2,
    "where": lambda q: _where(q < 1, 1.0, 0.0),
}
# Of the signed distance.
LINEAR = {
    **{name: lambda z, own=own: own(z * z) for name, own in RADIAL.items()},
    "Lorentzian": lambda z: 1 / (1 + z**2),
    "sech": lambda z: np.cosh(z) ** -2,
    "two fronts": lambda z: (np.tanh(3 * z + 3) - np.tanh(3 * z - 3)) / 2,
    "product of fronts": lambda z: (1 + special.erf(z + 1)) * special.erfc(z - 1) / 4,
    "cusp": lambda z: np.exp(-abs(z - 1)),
    "hat": lambda z: np.clip(1 - abs(z), 0, 1),
    "complex": lambda z: np.real(np.exp(-(z**2) + 0.5j * z)),
    "two steps": lambda z: np.heaviside(z + 1, 0) - np.heaviside(z - 1, 0),
}


def pick(rng, table):
    name = list(table)[rng.integers(len(table))]
    return name, table[name]


def train(rng, widths=(-6, -2.5)):
    """On (0, 1): a label, a function with one or more bumps, and the ends of panels that fit it."""
    (name, profile), width, place = pick(rng, LINEAR), decades(rng, *widths), rng.uniform(0.1, 0.9)
    count = int(rng.integers(2, 12))
    teeth, offset = (
        (place + np.arange(count)) / count,
        np.arcsin(np.pi * count * width) / (np.pi * count),
    )
    layouts = {
        "single": (lambda s: (s - place) / width, [place], width),
        "mirrored": (
            lambda s: (abs(s - 0.5) - place / 2) / width,
            0.5 + np.array([-place, place]) / 2,
            width,
        ),
        "comb": (
            lambda s: np.sin(np.pi * (count * s - place)) / (np.pi * count * width),
            teeth,
            offset,
        ),
        "sawtooth": (lambda s: ((count * s) % 1 - place) / (count * width), teeth, width),
    }
    layout, (argument, centres, reach) = pick(rng, layouts)
    steps = np.append(np.arange(0, 4, 0.125), 4 * 1.3 ** np.arange(60))
    ends = np.add.outer(centres, reach * np.append(-steps, steps))
    ends = np.union1d(ends.clip(0, 1), np.union1d(np.linspace(0, 1, 401), np.arange(count) / count))
    return f"{layout} {name}, width {width:.0e}", lambda s: profile(argument(s)), ends


def cumulative(function, ends):
    """Its integrals from the first end to each."""
    nodes, weights = np.polynomial.legendre.leggauss(12)
    halves = np.diff(ends)[:, None] / 2
    with np.errstate(over="ignore"):
        values = function(ends[:-1, None] + halves * (1 + nodes))
    return np.append(0.0, np.cumsum((halves * values) @ weights))


def spot(rng, dimension, widths):
    """A label, a function of the unit cube's coordinates with a unit integral, and its centre."""
    (name, profile), centre = pick(rng, RADIAL), rng.uniform(0.3, 0.7, dimension)
    sides = decades(rng, *widths) * (
        rng.uniform(0.5, 2, dimension) if rng.random() < 0.5 else np.ones(dimension)
    )
    radii = np.append(np.arange(0, 4, 0.125), 4 * 1.3 ** np.arange(40))
    area = 2 * np.pi ** (dimension / 2) / special.gamma(dimension / 2)
    mass = (
        area * sides.prod() * cumulative(lambda r: r ** (dimension - 1) * profile(r * r), radii)[-1]
    )

    def bump(*coordinates):
        return (
            profile(
                sum(((s - c) / w) ** 2 for s, c, w in zip(coordinates, centre, sides, strict=True))
            )
            / mass
        )

    return f"{name} in {dimension}D, width {sides.min():.0e}", bump, centre


def misfit(found, truth, ends):
    """The error as ``tol`` defines it, from values at the ends of panels."""
    weights = np.gradient(ends)
    deviations = truth - np.average(truth, weights=weights)
    return np.sqrt(weights @ (found - truth) ** 2 / (weights @ deviations**2))
