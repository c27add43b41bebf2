"""Data that no point lands on, and terms that are narrow in the unknown."""

from functools import partial

import numpy as np
from scipy.linalg import eigh_tridiagonal
from scipy.special import erf

import rfsolve as rf

from .profiles import LINEAR, cumulative, misfit, pick, spot, train
from .trap import Trap, decades


def _line(rng):
    """An interval in random units, a field on it, its length, and its unit coordinate."""
    length = decades(rng, -4, 4)
    start = length * rng.choice([0, -0.5, 3])
    domain = rf.Interval(start, start + length)
    return domain, rf.Field("u", domain), length, (domain.coords[0] - start) / length


def _options(rng, tightest=-7):
    return {"tol": decades(rng, tightest, -2), "activation": "sin" if rng.random() < 0.2 else None}


def _along(label, problem, options, ends, truth):
    """With the truth at some shares of the domain's one axis."""
    box = problem.domain.extent.box
    points = box.lower + (box.upper - box.lower) * ends[:, None]
    return Trap(
        f"{label}, {options}",
        partial(rf.solve, problem, **options),
        lambda solution: misfit(solution(points), truth, ends) / options["tol"],
    )


def _heated_rod(bump, ends):
    """The solution of -u'' + u = cos(πs) + bump with insulated ends, by Green's function."""
    left, right = (cumulative(lambda s, k=k: np.cosh(k - s) * bump(s), ends) for k in (0, 1))
    response = (np.cosh(1 - ends) * left + np.cosh(ends) * (right[-1] - right)) / np.sinh(1)
    return response + np.cos(np.pi * ends) / (1 + np.pi**2)


def source(rng):
    is_opaque = rng.random() < 0.2
    (domain, u, length, s), (label, bump, ends) = (
        _line(rng),
        train(rng, (-4 if is_opaque else -6, -2.5)),
    )
    height = decades(rng, -2, 0) / cumulative(bump, ends)[-1]
    load = rf.function(np.errstate(over="ignore")(bump), s) if is_opaque else bump(s)
    problem = rf.Problem(
        -(length**2) * rf.laplacian(u) + u == np.cos(np.pi * s) + height * load,
        rf.on(domain.boundary, rf.dn(u) == 0),
    )
    truth = _heated_rod(lambda own: height * bump(own), ends)
    return _along(
        f"{'opaque ' * is_opaque}source: {label}", problem, _options(rng, -5), ends, truth
    )


def resistance(rng):
    (domain, u, _, s), (label, bump, ends) = _line(rng), train(rng)
    # A remainder has no derivative, so it cannot stand in a flux.
    while "sawtooth" in label:
        label, bump, ends = train(rng)
    height = decades(rng, -2, 0) / cumulative(bump, ends)[-1]
    problem = rf.Problem(
        rf.div(rf.grad(u) / (1 + height * bump(s))) == 0, rf.on(domain.boundary, u == s)
    )
    truth = cumulative(lambda own: 1 + height * bump(own), ends)
    return _along(
        f"resistance: {label}", problem, {"tol": decades(rng, -5, -2)}, ends, truth / truth[-1]
    )


def layer(rng):
    """A film, thinner than any other cell, across a bar or a plate."""
    dimension, length = int(rng.integers(1, 3)), decades(rng, -3, 3)
    domain = rf.Box([0] * dimension, [length] * dimension)
    u, x = rf.Field("u", domain), domain.coords[0]
    start, thickness, share = rng.uniform(0.2, 0.8), decades(rng, -10, -4), decades(rng, -3, 0)
    ends = start * length, (start + thickness) * length
    inside = (x > ends[0]) & (x < ends[1])
    k, tol = rf.where(inside, (ends[1] - ends[0]) / length / share, 1), decades(rng, -6, -2)
    walls = domain.face(x=0) | domain.face(x=length)
    sides = [rf.on(domain.boundary - walls, rf.dn(u) == 0)] if dimension > 1 else []
    problem = rf.Problem(rf.div(k * rf.grad(u)) == 0, rf.on(walls, u == x / length), sides)
    points = domain.sample(2000)
    places = points[:, 0] / length
    truth = (places + (share - thickness) * (places > start)) / (1 + share - thickness)
    return Trap(
        f"layer of {thickness:.0e} in {dimension}D, tol {tol:.0e}",
        partial(rf.solve, problem, tol=tol),
        lambda solution: np.sqrt(np.mean((solution(points) - truth) ** 2)) / truth.std() / tol,
    )


def _by_its_mean(label, problem, options, mean, **at):
    """The error of a field's mean, which is no greater than its own."""

    def error(solution):
        points = problem.domain.sample(2000)
        values = solution(points)
        found = solution.integrate(solution.fields[0], **at) / solution.integrate(1, **at)
        return abs(found - mean) / max(values.std(), abs(mean) / 10) / options["tol"]

    return Trap(f"{label}, {options}", partial(rf.solve, problem, **options), error)


def hot_spot(rng):
    dimension, length = 2 + int(rng.random() < 0.25), decades(rng, -3, 3)
    domain = rf.Box([0] * dimension, [length] * dimension)
    u, unit = rf.Field("u", domain), [x / length for x in domain.coords]
    label, bump, _ = spot(rng, dimension, (-4.5, -2.5) if dimension == 2 else (-3, -2.5))
    problem = rf.Problem(
        -(length**2) * rf.laplacian(u) + u == np.cos(np.pi * unit[0]) + bump(*unit),
        rf.on(domain.boundary, rf.dn(u) == 0),
    )
    return _by_its_mean(f"source: {label}", problem, {"tol": decades(rng, dimension - 6, -2)}, 1.0)


def flux(rng):
    """Through spots on one side of a square."""
    domain, (label, bump, ends) = rf.Box((0, 0), (1, 1)), train(rng, (-5, -2.5))
    u, (x, _), side = rf.Field("u", domain), domain.coords, domain.face(y=0)
    problem = rf.Problem(
        -rf.laplacian(u) + u == np.cos(np.pi * x),
        rf.on(side, rf.dn(u) == bump(x) / cumulative(bump, ends)[-1]),
        rf.on(domain.boundary - side, rf.dn(u) == 0),
    )
    return _by_its_mean(f"flux: {label}", problem, {"tol": decades(rng, -4, -2)}, 1.0)


def doses(rng):
    span, (label, bump, ends) = decades(rng, -4, 4), train(rng)
    domain, height = rf.Time(0, span), decades(rng, -2, 0) / cumulative(bump, ends)[-1]
    u, (t,) = rf.Field("u", domain), domain.coords
    problem = rf.Problem(
        span * u.diff(t) == -u + height * bump(t / span), rf.on(domain.initial, u == 1)
    )
    truth = np.exp(-ends) * (1 + height * cumulative(lambda s: np.exp(s) * bump(s), ends))
    return _along(f"doses: {label}", problem, {"tol": decades(rng, -7, -2)}, ends, truth)


def flash(rng):
    """Heat that enters an insulated rod briefly, at one place, or from a spot that moves."""
    domain = rf.Time(0, 1) * rf.Interval(0, 1)
    u, (t, x), speed = rf.Field("u", domain), domain.coords, rng.choice([0, 0.3])
    label, bump, centre = spot(rng, 2, (-3.5, -2.5))
    problem = rf.Problem(
        u.diff(t) == u.diff(x, 2) + np.cos(np.pi * x) + bump(t, x - speed * (t - centre[0])),
        rf.on(domain.initial, u == 0),
        rf.on(domain.boundary, rf.dn(u) == 0),
    )
    return _by_its_mean(f"flash: {label}", problem, _options(rng, -3), 1.0, t=1)


def first_values(rng):
    domain, (label, bump, ends) = rf.Time(0, 0.1) * rf.Interval(0, 1), train(rng, (-4, -2.5))
    u, (t, x), mean = rf.Field("u", domain), domain.coords, cumulative(bump, ends)[-1]
    problem = rf.Problem(
        u.diff(t) == u.diff(x, 2),
        rf.on(domain.initial, u == np.cos(np.pi * x) + bump(x) / mean / 10),
        rf.on(domain.boundary, rf.dn(u) == 0),
    )
    return _by_its_mean(
        f"first values: {label}", problem, {"tol": decades(rng, -4, -2)}, 0.1, t=0.1
    )


def latent_heat(rng):
    """A body or a rod is heated at a steady rate through a narrow peak of its heat capacity."""
    (name, profile), width = pick(rng, LINEAR), decades(rng, -5, -2)
    level, rise, melting = rng.choice([0, 293.15]), decades(rng, -1, 3), rng.uniform(0.2, 0.8)
    steps = np.append(np.arange(0, 4, 0.125), 4 * 1.3 ** np.arange(50))
    shares = np.union1d(
        (melting + width * np.append(-steps, steps)).clip(0, 1), np.linspace(0, 1, 201)
    )
    heats = cumulative(lambda s: profile((s - melting) / width), shares)
    latent, tol = decades(rng, -2, 0.5) / heats[-1], decades(rng, -7, -2)
    is_rod, is_divided = rng.random(2) < (0.5, 0.3)
    domain = rf.Time(0, 1) * rf.Interval(0, 1) if is_rod else rf.Time(0, 1)
    T, (t, *x), total = rf.Field("T", domain), domain.coords, 1 + latent * heats[-1]
    capacity = 1 + latent * profile(((T - level) / rise - melting) / width)
    heating = total * rise + (T.diff(*x, 2) if is_rod else 0)
    problem = rf.Problem(
        T.diff(t) == heating / capacity if is_divided else capacity * T.diff(t) == heating,
        rf.on(domain.initial, T == level),
        *(rf.on(domain.boundary, rf.dn(T) == 0) for _ in x),
    )
    ends = (shares + latent * heats) / total
    points = np.column_stack([ends, *(rng.random(len(ends)) for _ in x)])
    return Trap(
        f"latent heat{' in a rod' * bool(is_rod)}{', divided' * bool(is_divided)}: {name}, "
        f"width {width:.0e}, tol {tol:.0e}",
        partial(rf.solve, problem, tol=tol),
        lambda solution: misfit(solution(points), level + rise * shares, ends) / tol,
    )


def conductive_band(rng):
    """A wall conducts far better in a narrow band of temperature. The truth is Kirchhoff's."""
    (domain, u, _, s), width, middle = _line(rng), decades(rng, -4, -2), rng.uniform(0.2, 0.8)
    gain = decades(rng, -2, -1)
    k = 1 + gain * np.exp(-(((u - middle) / width) ** 2)) / (width * np.sqrt(np.pi))
    problem = rf.Problem(rf.div(k * rf.grad(u)) == 0, rf.on(domain.boundary, u == s))
    truth = np.union1d(np.linspace(0, 1, 401), middle + width * np.linspace(-4, 4, 81))
    ends = (truth + gain * (1 + erf((truth - middle) / width)) / 2) / (1 + gain)
    return _along(f"band of {width:.0e}", problem, {"tol": decades(rng, -5, -3)}, ends, truth)


def well(rng):
    """The lowest levels in a box with narrow wells, against graded differences."""
    (domain, u, length, s), (label, bump, ends) = _line(rng), train(rng, (-5, -3))
    depth, lam, tol = decades(rng, 0, 1.5) / cumulative(bump, ends)[-1], rf.Parameter("lam"), 1e-3
    problem = rf.Problem(
        -(length**2) * rf.laplacian(u) + (200 - depth * bump(s)) * u == lam * u,
        rf.on(domain.boundary, u == 0),
    )

    def error(found):
        grid = ends[np.diff(ends, prepend=-1) > 1e-9]
        steps, wells = np.diff(grid), np.diff(cumulative(bump, grid))
        masses, wells = (steps[1:] + steps[:-1]) / 2, (wells[1:] + wells[:-1]) / 2
        diagonal = (1 / steps[1:] + 1 / steps[:-1] - depth * wells) / masses + 200
        beside = -1 / steps[1:-1] / np.sqrt(masses[1:] * masses[:-1])
        truth = eigh_tridiagonal(diagonal, beside, True, "i", (0, 1), tol=1e-6)
        return np.abs(found[0] - truth).max() / 200 / tol

    return Trap(f"well: {label}", partial(rf.eigs, problem, lam, 2, tol=tol), error)


def chained(rng):
    """An earlier solution, which is a narrow peak, as the source of the next."""
    (domain, u, length, s), width, place = _line(rng), decades(rng, -5, -3), rng.uniform(0.2, 0.8)

    def bump(own):
        return np.exp(-(((own - place) / width) ** 2)) / width

    insulated, options = rf.on(domain.boundary, rf.dn(u) == 0), {"tol": decades(rng, -5, -2)}
    earlier = rf.solve(
        rf.Problem(rf.laplacian(u - bump(s)) == 0, rf.on(domain.boundary, u == 0)), tol=1e-7
    )
    problem = rf.Problem(
        -(length**2) * rf.laplacian(u) + u == np.cos(np.pi * s) + earlier[u], insulated
    )
    ends = np.union1d(np.linspace(0, 1, 401), place + width * np.linspace(-7, 7, 57))
    return _along(f"chained peak of {width:.0e}", problem, options, ends, _heated_rod(bump, ends))


KINDS = (
    *(source, resistance, layer, hot_spot, flux, doses, flash, first_values),
    *(latent_heat, conductive_band, well, chained),
)
