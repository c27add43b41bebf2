"""Integrands that are narrow, rough or singular, and values where a formula divides by zero."""

import numpy as np
from scipy.integrate import quad

import rfsolve as rf

from .profiles import LINEAR, cumulative, pick, spot, train
from .trap import Trap, decades


def _arch(rng):
    """A field, its solution sin(πx), and a tolerance."""
    domain, tol = rf.Interval(0, 1), decades(rng, -10, -6)
    u, (x,) = rf.Field("u", domain), domain.coords
    problem = rf.Problem(
        -u.diff(x, 2) == np.pi**2 * np.sin(np.pi * x), rf.on(domain.boundary, u == 0)
    )
    return u, x, rf.solve(problem, tol=tol), tol


def _ramp(dimension):
    """A field whose solution is 1 + x, on the unit cube."""
    domain = rf.Box([0] * dimension, [1] * dimension)
    u, x = rf.Field("u", domain), domain.coords
    return (
        u,
        x,
        rf.solve(rf.Problem(rf.laplacian(u) == 0, rf.on(domain.boundary, u == 1 + x[0])), tol=1e-8),
    )


def _number(label, ask, truth, accuracy, cause=""):
    return Trap(label, lambda **_: ask(), lambda found: abs(found / truth - 1) / accuracy, cause)


def weighted(rng):
    (u, x, solution, tol), is_opaque = _arch(rng), rng.random() < 0.3
    label, bump, ends = train(rng, (-4 if is_opaque else -6, -2.5))
    weight = rf.function(np.errstate(over="ignore")(bump), x) if is_opaque else bump(x)
    height = 1 / cumulative(bump, ends)[-1]
    truth = 1 + height * cumulative(lambda s: np.sin(np.pi * s) * bump(s), ends)[-1]
    label = f"{'opaque ' * is_opaque}weight: {label}"
    accuracy = 1e-6 if is_opaque else 1e-7 + 10 * tol
    return _number(label, lambda: solution.integrate(1 + height * u * weight), truth, accuracy)


def level(rng):
    """A narrow band of the solution's own values."""
    (u, _, solution, tol), (name, profile) = _arch(rng), pick(rng, LINEAR)
    width, height = decades(rng, -4.5, -2), rng.uniform(0.2, 0.8)
    steps = np.append(np.arange(0, 4, 0.125), 4 * 1.3 ** np.arange(50))
    ends = np.arcsin((height + width * np.append(-steps, steps)).clip(0, 1)) / np.pi
    ends = np.union1d(ends, np.linspace(0, 0.5, 101))
    truth = 2 * cumulative(lambda s: profile((np.sin(np.pi * s) - height) / width), ends)[-1]
    band = profile((u - height) / width)
    return _number(
        f"band: {name}, width {width:.0e}",
        lambda: solution.integrate(band),
        truth,
        1e-7 + 100 * tol,
    )


def pole(rng):
    (u, x, solution, tol), power = (
        _arch(rng),
        rng.choice([rng.uniform(1, 1.5), rng.uniform(2, 3), 2]),
    )
    label = f"u / x**{power:.2f}, tol {tol:.0e}"
    if power >= 2:
        return Trap(label, lambda **_: solution.integrate(u / x**power), None, "does not settle")
    truth = quad(lambda s: np.pi * np.sinc(s), 0, 1, weight="alg", wvar=(1 - power, 0))[0]
    return _number(label, lambda: solution.integrate(u / x**power), truth, np.sqrt(tol))


def limit(rng):
    u, x, solution, tol = _arch(rng)
    cases = {
        "u / x": (u / x, 0, np.pi),
        "u / (1 - x)": (u / (1 - x), 1, np.pi),
        "u² / x²": (u**2 / x**2, 0, np.pi**2),
        "u' / (x - ½)": (u.diff(x) / (x - 0.5), 0.5, -(np.pi**2)),
        "1 + u x log x": (1 + u * x * np.log(x), 0, 1),
    }
    name, (expression, place, truth) = pick(rng, cases)
    return _number(
        f"{name}, tol {tol:.0e}", lambda: solution[expression](x=place), truth, 1e-6 + 1e4 * tol
    )


def spotted(rng):
    dimension = int(rng.choice([2, 2, 3]))
    (u, x, solution), (label, bump, centre) = _ramp(dimension), spot(rng, dimension, (-5, -3.5))
    return _number(
        f"spot: {label}", lambda: solution.integrate(1 + u * bump(*x)), 2 + centre[0], 1e-6
    )


def scattered(rng):
    """Past three dimensions, a weight that random points see, or one that they may refuse."""
    dimension, is_wide = int(rng.integers(4, 12)), rng.random() < 0.5
    u, x, solution = _ramp(dimension)
    if is_wide:
        rates = rng.uniform(-1, 1, dimension)
        rates[0] = 1e-9
        weight = np.exp(sum(rate * own for rate, own in zip(rates, x, strict=True))) / np.prod(
            np.expm1(rates) / rates
        )
        return _number(
            f"exponential in {dimension}D", lambda: solution.integrate(u * weight), 1.5, 1e-3
        )
    label, bump, centre = spot(rng, dimension, (-3, -1.5))
    while "rational" in label:
        label, bump, centre = spot(rng, dimension, (-3, -1.5))
    return _number(
        label, lambda: solution.integrate(1 + u * bump(*x)), 2 + centre[0], 1e-3, "too peaked"
    )


KINDS = weighted, level, pole, limit, spotted, weighted, level, scattered
