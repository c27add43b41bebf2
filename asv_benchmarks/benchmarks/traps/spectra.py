"""Eigenvalues that are easily skipped, and energies that only short waves can lower."""

import math
from functools import partial

import numpy as np
from numpy import pi, sin
from scipy.optimize import brentq

import rfsolve as rf
from rfsolve import dot, grad, laplacian

from .trap import Trap, decades

LAM, COUNTS = rf.Parameter("lam"), np.arange(1.0, 400)
# The lowest eigenvalue of the Laplacian on three unit squares, with zero on the boundary.
ELL_TONE = 9.6397238440219


def box(rng, dimension):
    """One of random size and place, the squares of its sines' wavenumbers, and its sides."""
    sides = decades(rng, -3, 3) * np.append(1, rng.uniform(0.4, 1, dimension - 1))
    lower = sides * rng.uniform(-2, 2, dimension)
    squares = sum(np.ix_(*((pi * COUNTS / side) ** 2 for side in sides)))
    domain = rf.Box(lower, lower + sides) if dimension > 1 else rf.Interval(*lower, *lower + sides)
    return (
        domain,
        squares.ravel(),
        sides,
        [x - a for x, a in zip(domain.coords, lower, strict=True)],
    )


def spectrum(rng, label, items, exact, activations=(None, "sin"), near=None, digits=(3, 7)):
    count, tol, activation = (
        rng.integers(1, 5),
        decades(rng, *-np.flip(digits)),
        rng.choice(activations),
    )
    order = np.argsort(exact if near is None else np.abs(exact - near))
    wanted = np.sort(exact[order[:count]])
    options = {"near": near, "tol": tol, "activation": activation}
    return Trap(
        f"{label}, {len(wanted)} with {options}",
        partial(rf.eigs, rf.Problem(items), LAM, len(wanted), **options),
        lambda found: np.abs(found[0] / wanted - 1).max() / tol,
    )


def compressed(rng):
    """A beam or a plate whose lowest modes are short, as one equation or two."""
    dimension, spelling = rng.choice([1, 1, 2]), rng.choice(["whole", "split", "nested"])
    domain, squares, sides, _ = box(rng, dimension)
    u, w, stiffness = rf.Field("u", domain), rf.Field("w", domain), decades(rng, -6, 6)
    load = 2 * (pi / sides[0] * rng.uniform(6, [0, 120, 10][dimension])) ** 2
    exact, edge = stiffness * (squares**2 - load * squares), partial(rf.on, domain.boundary, u == 0)
    items = {
        "whole": [stiffness * (laplacian(laplacian(u)) + load * laplacian(u)) == LAM * u],
        "nested": [LAM * u == laplacian(stiffness * (laplacian(u) + load * u))],
        "split": [w == -stiffness * laplacian(u), -laplacian(w) - load * w == LAM * u],
    }[spelling] + [edge((w if spelling == "split" else laplacian(u)) == 0)]
    near = exact.min() * rng.uniform(0.1, 0.9) if rng.random() < 0.3 and dimension == 1 else None
    label, digits = f"{spelling} in {dimension}D", (3, 8 - 2 * dimension)
    return spectrum(rng, label, items, exact, near=near, digits=digits)


def founded(rng):
    """The buckling loads of a beam on an elastic foundation."""
    domain, squares, (side,), (x,) = box(rng, 1)
    (x,), u, spring = domain.coords, rf.Field("u", domain), (pi / side * rng.uniform(5, 60)) ** 4
    items = u.diff(x, 4) + spring * u == -LAM * u.diff(x, 2)
    hinges = rf.on(domain.boundary, u == 0, u.diff(x, 2) == 0)
    return spectrum(rng, "a foundation", [items, hinges], squares + spring / squares)


def second_valley(rng):
    """Long waves have low values, and short ones of just one length have lower ones."""
    domain, squares, (side,), _ = box(rng, 1)
    u, v, (x,) = rf.Field("u", domain), rf.Field("v", domain), domain.coords
    rate, rise = pi / side * rng.uniform(20, 150), rng.uniform(0.9, 1.001)
    twist = 2 * rate * rf.vector(v.diff(x), -u.diff(x)) + rise * rate**2 * rf.vector(u, v)
    plain, pair = rf.Field("w", domain), rf.vector(u, v)
    items = [-pair.diff(x, 2) + twist == LAM * pair, -plain.diff(x, 2) == LAM * plain]
    exact = np.r_[squares, np.tile(squares + (rise - 1) * rate**2, 2)]
    ends = rf.on(domain.boundary, pair == 0, plain == 0)
    return spectrum(rng, "a twisted pair beside a string", [items, ends], exact)


def vector_potential(rng):
    domain, _, (side,), _ = box(rng, 1)
    z, (x,), rate = rf.Field("z", domain, dtype=complex), domain.coords, rng.uniform(30, 300) / side
    waves = 2 * pi / side * np.r_[-COUNTS, 0, COUNTS]
    items = -z.diff(x, 2) + 2j * rate * z.diff(x) == LAM * z, rf.periodic(x)
    return spectrum(rng, "a vector potential", items, waves**2 - 2 * rate * waves)


def advected(rng):
    """The first mode is compared too, as it is far from the one that is solved for."""
    dimension, kappa = rng.choice([1, 1, 2]), decades(rng, -6, 3)
    domain, squares, sides, places = box(rng, dimension)
    rates = (
        rng.choice([-1, 1], dimension) * decades(rng, 1, 3.1 - 0.7 * dimension, dimension) / sides
    )
    u, velocity = rf.Field("u", domain), rf.vector(*(2 * kappa * rates))
    operator = rng.choice(["flux", "plain"])
    if operator == "flux":
        equation = rf.div(velocity * u - kappa * grad(u)) == LAM * u
    else:
        equation = dot(velocity, grad(u)) == kappa * laplacian(u) + LAM * u
    items, exact = [equation, rf.on(domain.boundary, u == 0)], kappa * (squares + rates @ rates)
    trap = spectrum(
        rng, f"{operator} {(rates * sides).round()}", items, exact, digits=(3, 8 - dimension)
    )
    shape = 1.0
    for x, rate, side in zip(places, rates, sides, strict=True):
        shape = shape * np.exp(rate * (x - side * (rate > 0))) * sin(pi * x / side)

    def error(found):
        mode, points = found[1][0], domain.interior.sample(20000)
        own, true = mode[u](points), mode[shape + 0 * u](points)
        miss = np.linalg.norm(own - true * (true @ own) / (true @ true)) / np.linalg.norm(own)
        norm = abs(mode.integrate(u**2) - 1) / 2
        return max(trap.error(found), max(miss, norm) / trap.ask.keywords["tol"])

    return trap._replace(error=error)


def bound_by_a_coupling(rng):
    """Two fields, in different units, feed each other at a wall."""
    dimension, unit = rng.choice([1, 1, 2]), decades(rng, -3, 3)
    domain, _, sides, _ = box(rng, dimension)
    u, v, lower = rf.Field("u", domain), rf.Field("v", domain), domain.extent.box.lower
    rate = decades(rng, 1.5, 3.3 - 0.7 * dimension)
    wall, back = domain.face(x=lower[0]), domain.face(x=domain.extent.box.upper[0])
    slopes = rf.dn(u) == rate / sides[0] * unit * v, rf.dn(v) == rate / sides[0] / unit * u
    items = [-laplacian(u) == LAM * u, -laplacian(v) == LAM * v, rf.on(wall, *slopes)]
    items.append(rf.on(domain.boundary - wall if dimension > 1 else back, u == 0, v == 0))
    roots = [
        brentq(lambda k, a=a: k * np.cos(k) - a * sin(k), (n - 0.5) * pi, (n + 0.5) * pi)
        for a in (rate, -rate)
        for n in range(1, 5)
    ]
    across = np.append(-(rate**2), np.square(roots)) / sides[0] ** 2
    exact = np.add.outer(across, (pi * COUNTS / sides[-1]) ** 2 if dimension > 1 else 0).ravel()
    return spectrum(rng, f"a wall in {dimension}D", items, exact, digits=(3, 8 - 2 * dimension))


def bound_to_a_beams_end(rng):
    domain, _, (side,), _ = box(rng, 1)
    u, (x,), rate = rf.Field("u", domain), domain.coords, decades(rng, 1.7, 3) / side
    start, stop = (
        domain.face(x=end[0]) for end in (domain.extent.box.lower, domain.extent.box.upper)
    )
    if rng.random() < 0.5:
        end, lowest = (u == 0, u.diff(x, 2) == rate * u.diff(x)), -(rate**4) / 4
    else:
        end, lowest = (u.diff(x) == 0, u.diff(x, 3) == -(rate**3) * u), -(rate**4) / 4 ** (1 / 3)
    items = u.diff(x, 4) == LAM * u, rf.on(start, u == 0, u.diff(x) == 0), rf.on(stop, *end)
    return spectrum(rng, "a beam's end", items, np.array([lowest]), digits=(3, 6))


def bound_by_a_light_end(rng):
    """A negative mass at one end of a string has one mode, far below the others."""
    domain, _, (side,), _ = box(rng, 1)
    u, (x,), rate = rf.Field("u", domain), domain.coords, decades(rng, 1.5, 3.5) / side
    end, kappa = domain.face(x=domain.extent.box.upper[0]), decades(rng, -4, 4)
    items = [-kappa * u.diff(x, 2) == LAM * u, rf.on(domain.boundary - end, u == 0)]
    items.append(rf.on(end, kappa * rate * rf.dn(u) + LAM * u == 0))
    return spectrum(rng, "a light end", items, np.array([-kappa * rate**2]))


def sedimenting(rng):
    """Particles drift between two walls that no flux crosses, so one mode is steady."""
    domain, squares, (side,), _ = box(rng, 1)
    u, rate = rf.Field("u", domain), rng.choice([-1, 1]) * rng.uniform(3, 18) / side
    flux, loss = grad(u) + rf.vector(2 * rate * u), squares[0] * rng.uniform(0.1, 10)
    items = (
        -rf.div(flux) + loss * u == LAM * u,
        rf.on(domain.boundary, dot(flux, domain.normal) == 0),
    )
    exact = loss + np.append(0, squares + rate**2)
    return spectrum(rng, f"a drift of {rate * side:.0f}", items, exact, digits=(3, 5))


def attracted(rng):
    """An integral lowers one short wave alone: its value, or an energy along it."""
    domain, squares, (side,), (place,) = box(rng, 1)
    u, (x,), n = rf.Field("u", domain), domain.coords, rng.integers(10, 90)
    wave, depth = sin(n * pi * place / side), squares[n - 1] * decades(rng, 0.05, 1)
    force, ends = 2 * depth / side * wave * rf.integral(wave * u), rf.on(domain.boundary, u == 0)
    if rng.random() < 0.5:
        exact = squares - depth * (n == COUNTS)
        return spectrum(rng, f"wave {n}", [-u.diff(x, 2) - force == LAM * u, ends], exact)
    energy = rf.minimize(u.diff(x) ** 2 - force * u - sin(pi * place / side) * u)
    return Trap(f"wave {n}", partial(rf.solve, rf.Problem(energy, ends)), None, "no minimum")


def peeling(rng):
    """An energy that only a thin layer at an end may lower. Each is critical at a load of one."""
    domain, _, (side,), (place,) = box(rng, 1)
    u, (x,), rate = rf.Field("u", domain), domain.coords, decades(rng, 1.7, 2.8) / side
    load, end = (
        1 + rng.choice([-1, 1]) * decades(rng, -2, -0.7),
        domain.face(x=domain.extent.box.lower[0]),
    )
    w, kind = u - (exact := sin(pi * place / side) ** 4), rng.integers(3)
    stretch, bend = (w.diff(x) / rate) ** 2, (w.diff(x, 2) / rate**2) ** 2
    items = [
        [rf.minimize(stretch + w**2), rf.minimize(-load / rate * w**2, end)],
        [rf.minimize(bend + w**2), rf.minimize(-load / rate / 2**0.5 * w**2, end)],
        [rf.minimize(bend - load * stretch + w**2)],
    ][kind]
    tol, activation = decades(rng, -6, -3), rng.choice([None, "sin"])
    ask = partial(rf.solve, rf.Problem(items), tol=tol, activation=activation)
    return minimal(f"kind {kind} at {load:.3f}, {activation}", ask, load > 1, u, exact)


def minimal(label, ask, is_unstable, u, exact):
    if is_unstable:
        return Trap(label, ask, None, "no minimum")
    points, tol = u.domain.interior.sample(2000), ask.keywords["tol"]
    return Trap(label, ask, lambda s: s[u - exact](points).std() / s[u](points).std() / tol)


def bottomless(rng):
    domain, _, sides, places = box(rng, dimension := rng.choice([1, 2]))
    u, (x, *_), edge = rf.Field("u", domain), domain.coords, partial(rf.on, domain.boundary)
    slight, across = decades(rng, -6, -2), places[0] / sides[0]
    kinds = {
        "a sign": [laplacian(u) == LAM * u, edge(u == 0)],
        "a mass of both signs": [
            -laplacian(u) == LAM * (across - rng.uniform(0.05, 0.5)) * u,
            edge(u == 0),
        ],
        "a speck of negative mass": [
            -laplacian(u) == LAM * (1 - 3 * np.exp(-(((across - rng.random()) / slight) ** 2))) * u,
            edge(u == 0),
        ],
        "a slight fourth derivative": [
            -laplacian(u) - slight * sides[0] ** 2 * laplacian(laplacian(u)) == LAM * u,
            edge(u == 0, rf.dn(u) == 0),
        ],
    }
    if dimension > 1:
        kinds["one direction"] = [
            -u.diff(x, 2) + slight * u.diff(domain.coords[1], 2) == LAM * u,
            edge(u == 0),
        ]
        kinds["a condition"] = [laplacian(u) == 0, edge(rf.dn(u) == -LAM * u)]
        bed = domain.face(y=domain.extent.box.lower[1])
        kinds["a negative tension"] = [
            -laplacian(u) == LAM * u,
            rf.on(bed, rf.dn(u) + slight * sides[0] * u.diff(x, 2) == 0),
            rf.on(domain.boundary - bed, u == 0),
        ]
    kind, activation = rng.choice(list(kinds)), rng.choice([None, "sin"])
    ask = partial(rf.eigs, rf.Problem(kinds[kind]), LAM, 2, tol=1e-4, activation=activation)
    return Trap(f"no lowest by {kind}, {activation}", ask, None, "no lowest")


def wrinkling(rng):
    """A quadratic energy just to either side of the load at which short waves lower it."""
    dimension, spelling = rng.choice([1, 1, 2]), rng.choice(["bending", "twist"])
    domain, squares, sides, places = box(rng, dimension)
    u, v, (x, *_) = rf.Field("u", domain), rf.Field("v", domain), domain.coords
    rate = pi / sides[0] * decades(rng, 0.9, [0, 2.5, 1.1][dimension])
    excess = rng.choice([-1, 1]) * decades(rng, -2.3, -0.7)
    source, unit = (
        math.prod(sin(pi * a / s) for a, s in zip(places, sides, strict=True)),
        decades(rng, -6, 6),
    )
    ratios, tol = squares / rate**2, decades(rng, -6, -3)
    if spelling == "bending":
        load = (1 + excess) * ((ratios + 1 / ratios) / 2).min()
        density = (
            dot(grad(grad(u)), grad(grad(u))) / rate**4 - 2 * load * dot(grad(u), grad(u)) / rate**2
        )
        density = density + u**2 - 2 * (ratios[0] ** 2 - 2 * load * ratios[0] + 1) * source * u
        edge = rf.on(domain.boundary, u == 0)
    else:
        load, pair = (1 + excess) * (1 + ratios[0]) ** 0.5, rf.vector(u, v)
        density = dot(grad(pair), grad(pair)) / rate**2 + dot(pair, pair)
        density = density + 2 * load / rate * (u * v.diff(x) - v * u.diff(x))
        density = density - 2 * (ratios[0] + 1) * source * u + 4 * load / rate * source.diff(x) * v
        edge = rf.on(domain.boundary, pair == 0)
    problem, activation = rf.Problem(rf.minimize(unit * density), edge), rng.choice([None, "sin"])
    ask = partial(rf.solve, problem, tol=tol, activation=activation)
    label = f"{spelling} in {dimension}D, {excess:+.3f} at {rate * sides[0] / pi:.0f}, {activation}"
    return minimal(label, ask, excess > 0, u, source)


def wrinkled(rng):
    """Short waves saturate. The truth is the minimum in sines that is nearest to the answer."""
    domain, squares, (side,), (place,) = box(rng, 1)
    u, (x,), rate = rf.Field("u", domain), domain.coords, pi / side * rng.uniform(8, 45)
    load, force, tol = 1 + decades(rng, -1.7, -1), rng.choice([0, 0.01]), decades(rng, -5, -3)
    density = (
        u.diff(x, 2) ** 2 / rate**4 / 2 - load * u.diff(x) ** 2 / rate**2 + u**2 / 2 + u**4 / 4
    )
    energy = rf.minimize(density - force * sin(pi * place / side) * u)

    def error(solution):
        places, ratios = (np.arange(1600) + 0.5) / 1600, squares / rate**2
        modes, values = (
            2**0.5 * sin(pi * np.outer(places, COUNTS)),
            solution(domain.extent.box.lower + side * places),
        )
        amounts, bends = values @ modes / 1600, ratios**2 - 2 * load * ratios + 1
        for _ in range(6):
            state = modes @ amounts
            hessian = np.diag(bends) + modes.T * 3 * state**2 @ modes / 1600
            slope = bends * amounts + (state**3 - force * sin(pi * places)) @ modes / 1600
            amounts = amounts - np.linalg.solve(hessian, slope)
        is_least = np.linalg.eigvalsh(hessian)[0] > -1e-4
        return (values - state).std() / state.std() / tol if is_least else np.inf

    ask = partial(rf.solve, rf.Problem(energy, rf.on(domain.boundary, u == 0)), tol=tol)
    return Trap(f"{rate * side / pi:.1f} wrinkles at {load:.3f}", ask, error)


def nearly_critical(rng):
    """Coarse cells misplace the critical load of a re-entrant corner. The mode is the source."""
    size, excess = decades(rng, -2, 2), rng.choice([-1, 1]) * decades(rng, -3, -1.5)
    domain = rf.Box((-size, -size), (size, size)) - rf.Box((0, -size), (size, 0))
    (x, y), u = domain.coords, rf.Field("u", domain)
    load, exact = (1 + excess) * ELL_TONE / size**2, sin(pi * x / size) * sin(pi * y / size)
    density = dot(grad(u), grad(u)) - load * u**2 + 2 * (laplacian(exact) + load * exact) * u
    problem, tol = (
        rf.Problem(rf.minimize(density), rf.on(domain.boundary, u == 0)),
        decades(rng, -3, -1),
    )
    label, ask = f"an ell at {excess:+.4f}", partial(rf.solve, problem, tol=tol)
    return minimal(label, ask, excess > 0, u, exact)


KINDS = [
    compressed,
    advected,
    wrinkling,
    second_valley,
    bottomless,
    bound_by_a_coupling,
    wrinkled,
    founded,
    vector_potential,
    bound_to_a_beams_end,
    nearly_critical,
    bound_by_a_light_end,
    sedimenting,
    attracted,
    peeling,
]
