"""Answers that lie outside the cells' functions, at a corner or a kink, and their look-alikes."""

from functools import partial

import numpy as np
from numpy import pi, sin
from scipy.optimize import brentq
from scipy.special import erf, jvp, yvp

import rfsolve as rf
from rfsolve import div, dot, grad, laplacian

from .trap import Trap, decades

LAM = rf.Parameter("lam")
# The lowest eigenvalue of the Laplacian on three unit squares, with zero on the boundary.
ELL_TONE = 9.6397238440219
ELL = [(-1, -1), (0, -1), (0, 0), (1, 0), (1, 1), (-1, 1)]


def placed(rng, vertices):
    """A polygon of random size, turn and place, and that size."""
    size = decades(rng, -3, 3)
    corners = size * (np.array(vertices) @ [1, 1j] * np.exp(2j * pi * rng.random()) + rng.normal())
    return rf.Polygon(np.c_[corners.real, corners.imag]), size


def notched(rng):
    if rng.random() < 0.3:
        return rf.Ball((0, 0), 1) | rf.Ball((rng.uniform(0.3, 1.6), 0), 1)
    return placed(
        rng, [(0, 0), (2, 0), (2, 1), (rng.uniform(0.3, 1.7), rng.uniform(0.2, 0.9)), (0, 1)]
    )[0]


def maxwell(rng, domain):
    """A field, an operator whose lowest modes have no divergence, and its walls."""
    E, normal = rf.Field("E", domain, shape=len(domain.normal.nodes)), domain.normal
    spin = grad(E) - grad(E).T
    operator = [-laplacian(E), -div(spin) - decades(rng, 0, 1) * grad(div(E))][rng.integers(2)]
    along = (
        E[0] * normal[1] == E[1] * normal[0] if E.shape == (2,) else E == dot(E, normal) * normal
    )
    return E, operator, rf.on(domain.boundary, along, div(E) == 0)


def maxwell_at_a_corner(rng):
    kind = rng.choice(["modes", "source", "pulse", "energy", "magnetic", "curl alone", "slopes"])
    space = notched(rng)
    domain = rf.Time(0, 1) * space if kind == "pulse" else space
    (E, operator, walls), (t, *_), (*_, x, y) = maxwell(rng, domain), domain.coords, domain.coords
    curl = E[1].diff(x) - E[0].diff(y)
    items = {
        "modes": lambda: [operator == LAM * E, walls],
        "source": lambda: [operator + E == (1, x), walls],
        "pulse": lambda: [
            E.diff(t, 2) + operator == (1, x),
            walls,
            rf.on(domain.initial, E == 0, E.diff(t) == 0),
        ],
        "energy": lambda: [
            rf.minimize(curl**2 + div(E) ** 2 - E[0]),
            rf.on(domain.boundary, walls.equations[0]),
        ],
        "magnetic": lambda: [
            operator == (y, 0),
            rf.on(domain.boundary, dot(E, domain.normal) == 0, curl == 0),
        ],
        "curl alone": lambda: [
            rf.vector(curl.diff(y), -curl.diff(x)) + E == (y, 1),
            rf.on(domain.boundary, walls.equations[0]),
        ],
        "slopes": lambda: [
            -laplacian(E) == (1, x),
            rf.on(domain.boundary, walls.equations[0], dot(rf.dn(E), domain.normal) == 0),
        ],
    }[kind]()
    ask = partial(rf.eigs, eigenvalue=LAM, k=2) if kind == "modes" else rf.solve
    return Trap(f"Maxwell's {kind}", partial(ask, rf.Problem(items), tol=1e-2), None, "re-entrant")


def maxwell_at_an_edge(rng):
    cube, (a, b) = rf.Box((0, 0, 0), (1, 1, 1)), rng.uniform(0.1, 0.4, 2)
    post = rf.Implicit(lambda x, y, z: (x - 0.5) ** 2 + (y - 0.5) ** 2 - a**2, (0, 0, b), (1, 1, 2))
    shapes = [post, rf.Box((a, b, -1), (2, 2, 2)), rf.Box((a, a, b), (2 * a, 2 * a, 2 * b))]
    domain = [*(cube - shape for shape in shapes), cube | rf.Ball((1, 0.5, 0.5), a)][
        rng.integers(4)
    ]
    E, operator, walls = maxwell(rng, domain)
    ask = partial(rf.eigs, rf.Problem(operator == LAM * E, walls), LAM, 1, tol=1e-2)
    return Trap(f"a cavity {domain}", ask, None, "re-entrant")


def maxwell_with_no_corner(rng):
    """The lowest cutoff of a turned rectangle, or of a coaxial line after its static mode."""
    ratio, tol = rng.uniform(0.3, 0.8), decades(rng, -5, -3)
    if is_round := rng.random() < 0.5:
        size = decades(rng, -3, 3)
        domain = rf.Ball((0, 0), size) - rf.Ball((0, 0), ratio * size)
        root = brentq(
            lambda k: jvp(1, k) * yvp(1, ratio * k) - yvp(1, k) * jvp(1, ratio * k), 0.9, 2
        )
    else:
        (domain, size), root = placed(rng, [(0, 0), (1, 0), (1, ratio), (0, ratio)]), pi
    E, operator, walls = maxwell(rng, domain)
    ask = partial(rf.eigs, rf.Problem(operator == LAM * E, walls), LAM, 1 + is_round, tol=tol)
    return Trap(
        f"a guide {domain}", ask, lambda found: abs(found[0][-1] * (size / root) ** 2 - 1) / tol
    )


def hinged_at_a_corner(rng):
    domain, spelling = notched(rng), rng.choice(["Navier's", "a moment", "an energy"])
    u, n = rf.Field("u", domain), domain.normal
    bend, poisson = grad(grad(u)), rng.uniform(0, 0.5)
    moment = (
        laplacian(u)
        if spelling == "Navier's"
        else poisson * laplacian(u) + (1 - poisson) * dot(n, bend @ n)
    )
    items = [laplacian(laplacian(u)) == 1, rf.on(domain.boundary, moment == 0)]
    if spelling == "an energy":
        items = [rf.minimize(dot(bend, bend) - u)]
    ask = partial(rf.solve, rf.Problem(items, rf.on(domain.boundary, u == 0)), tol=1e-2)
    return Trap(f"a plate by {spelling}", ask, None, "re-entrant")


def scalars_at_a_corner(rng):
    """Two Poisson problems, or a vector with given values, have answers that cells do hold."""
    (domain, size), tol = placed(rng, ELL), decades(rng, -3, -2)
    if rng.random() < 0.5:
        u, w, power = rf.Field("u", domain), rf.Field("w", domain), 2
        items = -laplacian(u) == w, -laplacian(w) == LAM * u, rf.on(domain.boundary, u == 0, w == 0)
    else:
        E, power = rf.Field("E", domain, shape=2), 1
        items = -div(grad(E) - grad(E).T) - grad(div(E)) == LAM * E, rf.on(domain.boundary, E == 0)
    ask, exact = partial(rf.eigs, rf.Problem(items), LAM, 1, tol=tol), (ELL_TONE / size**2) ** power
    return Trap(
        f"an ell to the power {power}", ask, lambda found: abs(found[0][0] / exact - 1) / tol
    )


def strip(rng):
    """A field in time, and its time and place in units of the span and of the half width."""
    span, half = decades(rng, -3, 3, 2)
    domain = rf.Time(0, span) * rf.Interval(-half, half)
    t, x = domain.coords
    u, unit = rf.Field("u", domain), decades(rng, -3, 3)
    return domain, u / unit, t / span, x / half, span * u.diff(t) / unit, lambda e: half * e.diff(x)


def compared(label, domain, items, tol, u, exact, cause=""):
    """``exact`` is an expression."""
    points = domain.interior.sample(4000)

    def error(solution):
        return np.sqrt(np.mean(solution[u - exact](points) ** 2)) / solution[u](points).std() / tol

    return Trap(label, partial(rf.solve, rf.Problem(items), tol=tol), error, cause)


def obstacle(rng):
    """Heat from a kink rises off its first values, so they are an obstacle that changes nothing."""
    (domain, u, t, x, rate, slope), kappa = strip(rng), decades(rng, -2.7, -2)
    y, is_far = x - rng.uniform(-0.4, 0.4), rng.random() < 0.4
    tilt, spread = rng.uniform(-1, 1), np.sqrt(4 * kappa * t)
    first = [abs(y), np.maximum(y, -y), rf.where(y > 0, y, -y)][rng.integers(3)] + tilt * y
    exact = y * erf(y / spread) + spread / pi**0.5 * np.exp(-((y / spread) ** 2)) + tilt * y
    if not is_far and rng.random() < 0.3:
        # The unknown is the height above the obstacle, so the kink is in the data.
        u = u + first
    a, b = rate - kappa * slope(slope(u)), u - first + 50 * is_far
    forms = [np.minimum(a, b), np.maximum(-b, -a), a + b - abs(a - b), rf.where(a < b, a, b)]
    form, tol = rng.integers(len(forms)), decades(rng, -4, -2)
    items = forms[form] == 0, rf.on(domain.initial, u == first), rf.on(domain.boundary, u == first)
    cause = "" if is_far else "delta function|free boundary"
    return compared(
        f"an obstacle of form {form}, far {is_far}", domain, items, tol, u, exact, cause
    )


def hamilton_jacobi(rng):
    """A kink that characteristics enter stays, and one that they leave opens."""
    (domain, u, t, x, rate, slope), speed = strip(rng), rng.uniform(0.1, 0.4)
    y, sign, opens = x - rng.uniform(-0.4, 0.4), rng.choice([-1, 1]), rng.random() < 0.5
    if rng.random() < 0.5:
        energy, drop = slope(u) ** 2 / 2, speed * t / 2
        fan = rf.where(abs(y) < speed * t, y**2 / (2 * speed * t), abs(y) - drop)
    else:
        energy, drop = abs(slope(u)), speed * t
        fan = np.maximum(abs(y) - drop, 0)
    first, exact = (abs(y), fan) if opens else (-abs(y), -abs(y) - drop)
    items = [decades(rng, -2, 2) * rng.choice([-1, 1]) * (rate + sign * speed * energy) == 0]
    items += [
        rf.on(domain.initial, u == sign * first),
        rf.on(domain.boundary, u == sign * (first - drop)),
    ]
    label, cause = f"a kink that opens {opens}", "viscosity solution" * opens
    return compared(label, domain, items, decades(rng, -5, -2), u, sign * exact, cause)


def rarefaction(rng):
    """The jump that stands still also meets Burgers' equation."""
    (domain, u, t, x, rate, slope), speed = strip(rng), rng.uniform(0.1, 0.4)
    y, viscosity = x - rng.uniform(-0.4, 0.4), rng.choice([0, 1e-7])
    flux = [slope(u**2 / 2), u * slope(u)][rng.integers(2)]
    items = [
        rate + speed * flux == viscosity * slope(slope(u)),
        rf.on(domain.initial, u == np.sign(y)),
    ]
    items += [rf.on(domain.boundary, u == np.sign(y))] * bool(viscosity)
    exact, tol = np.clip(y / (speed * t), -1, 1), decades(rng, -1.7, -1.2)
    return compared(f"a fan with viscosity {viscosity}", domain, items, tol, u, exact)


def bellman(rng):
    """A switch between two diffusivities leaves the slope continuous."""
    half, contrast = decades(rng, -3, 3), rng.uniform(1.5, 5)
    domain = rf.Interval(-half, half)
    u, (x,) = rf.Field("u", domain), domain.coords
    bend, phase = half**2 * u.diff(x, 2), x / half - rng.uniform(-0.5, 0.5)
    exact = (phase - sin(phase)) * rf.where(phase > 0, 1 / contrast, 1)
    items = np.maximum(bend, contrast * bend) == sin(phase), rf.on(domain.boundary, u == exact)
    return compared("two diffusivities", domain, items, decades(rng, -5, -3), u, exact)


KINDS = [
    maxwell_at_a_corner,
    obstacle,
    maxwell_with_no_corner,
    hamilton_jacobi,
    hinged_at_a_corner,
    rarefaction,
    maxwell_at_an_edge,
    scalars_at_a_corner,
    bellman,
]
