"""Modes that the features lack: missing conditions, resonance, ill-posedness and growth."""

from functools import partial

import numpy as np
from numpy import cos, exp, pi, sin
from scipy.linalg import expm
from scipy.special import erfi, j0

import rfsolve as rf

from .trap import Trap, decades

NOT_UNIQUE, ILL_POSED, TOO_SOFT = "not unique", "ill-posed", "round-off in float64"


class Rod:
    """A line or a square in random units, maybe in time, with derivatives in unit coordinates."""

    def __init__(self, rng, dimension=1, is_timed=False):
        self.rng, self.length, self.span = rng, decades(rng, -2, 2), decades(rng, -2, 2)
        self.start = self.length * rng.choice([0, rng.uniform(-2, 2)])
        self.stop, self.is_timed = self.start + self.length, is_timed
        ends = (self.start, self.stop)
        domain = rf.Box(*([end] * 2 for end in ends)) if dimension == 2 else rf.Interval(*ends)
        if is_timed:
            domain = rf.Time(0, self.span) * domain if dimension else rf.Time(0, self.span)
        self.domain, self.space = domain, domain.coords[is_timed:]
        self.unit = self.scaled(domain.coords)
        self.size, self.tol = decades(rng, -3, 3), decades(rng, -6, -3)
        self.activation = rng.choice([None, None, "sin", "tanh"])
        self.rounding = {None: 1e-13, "sin": 1e-11, "tanh": 1e-10}[self.activation]
        """About what float64 leaves in the functions that answer."""
        if dimension:
            self.left, self.right = (domain.face(x=end) for end in ends)

    def scaled(self, coords):
        space = [(x - self.start) / self.length for x in coords[self.is_timed :]]
        return [coords[0] / self.span] * self.is_timed + space

    def field(self, name="u"):
        """One whose values are of the order of the random size."""
        return rf.Field(name, self.domain) / self.size

    def dx(self, u, order=1, axis=0):
        return self.length**order * u.diff(self.space[axis], order)

    def dt(self, u, order=1):
        return self.span**order * u.diff(self.domain.coords[0], order)

    def laplacian(self, u):
        return self.length**2 * rf.laplacian(u)

    def trap(self, label, items, truths=None, cause=""):
        """``truths`` pairs fields with functions of the unit coordinates."""

        def error(solution):
            points, errors = self.domain.sample(4000), []
            for field, truth in truths:
                exact = truth(*self.scaled(points.T))
                errors.append(
                    np.sqrt(np.mean((solution[field](points) - exact) ** 2)) / exact.std()
                )
            return max(errors) / self.tol

        ask = partial(rf.solve, rf.Problem(items), tol=self.tol, activation=self.activation)
        return Trap(f"{label}, {self.activation}, tol {self.tol:.0e}", ask, truths and error, cause)


def one_of(rng, cases):
    return cases[name := rng.choice([*cases])], str(name)


def a_line_lacks_a_condition(rng):
    rod = Rod(rng, int(is_line := rng.random() < 0.6), not is_line)
    d = rod.dx if is_line else rod.dt
    ends = [rod.left, rod.right] if is_line else [rod.domain.initial, rod.domain.face(t=rod.span)]
    (here, there), (x,) = ends[:: rng.choice([1, -1])], rod.unit
    u, v, k = rod.field(), rod.field("v"), decades(rng, 0.5, 2.5)
    cases = {
        "wave": [d(u, 2) + k**2 * u == x, rf.on(here, u == 0)],
        "drift": [d(u, 2) == k * (1 + x**2) * d(u) + 1, rf.on(here, u == 0)],
        "decay": [d(u) + k * u == x],
        "cubic": [d((1 + u**2) * d(u)) == k**2 * (u + u**3 - x), rf.on(here, d(u) == 1)],
        "repeated": [d(u, 2) == k**2 * (u - x), rf.on(here, u == 0, 2 * u == 0)],
        "beam": [
            d(u, 4) + k**4 * (u - x) == 0,
            rf.on(here | there, u == x),
            rf.on(here, d(u) == 1),
        ],
        "pair": [d(u) == k * v, d(v) == x - k * u, rf.on(here, v == 0)],
        "follower": [d(u) == 1, d(v) == k * (u - v), rf.on(here | there, u == x)],
    }
    items, name = one_of(rng, cases)
    return rod.trap(f"a condition short, {name}", items, cause=NOT_UNIQUE)


def an_evolution_lacks_its_start(rng):
    rod = Rod(rng, rng.integers(1, 3), True)
    (t, x, *_), u, v, k = rod.unit, rod.field(), rod.field("v"), decades(rng, 0, 3)
    walls, start, source = rf.on(rod.domain.boundary, u == 0), rod.domain.initial, t * sin(pi * x)
    heat = rod.dt(u) == k * rod.laplacian(u) + source
    cases = {
        "heat": [heat, walls],
        "part": [heat, walls, rf.on(start.where(x < rng.uniform(0.5, 0.999)), u == 0)],
        "wave": [rod.dt(u, 2) == k * rod.laplacian(u) + source, walls, rf.on(start, u == 0)],
        "tracer": [heat, walls, rod.dt(v) == k * (u - v), rf.on(start, u == 0)],
    }
    items, name = one_of(rng, cases)
    return rod.trap(f"no start, {name}", items, cause=NOT_UNIQUE)


def a_side_lacks_a_condition(rng):
    rod = Rod(rng, dimension := rng.integers(1, 3), bool(dimension == 1 or rng.random() < 0.3))
    x, u, v, k = rod.unit[rod.is_timed], rod.field(), rod.field("v"), decades(rng, 0.5, 2)
    whole = rod.domain.boundary
    gap = rod.right if dimension == 1 else rod.right.where(abs(rod.unit[-1] - 0.4) < k**-1.5)
    rate, start = (rod.dt, rod.domain.initial) if rod.is_timed else (lambda u: k**2 * u, None)
    heat, plate = rate(u) == rod.laplacian(u) + x, rod.laplacian(rod.laplacian(u))
    cases = {
        "nonlinear": [
            rate(u) == rod.length**2 * rf.div((1 + u**2) * rf.grad(u)) + x,
            rf.on(whole - gap, u == 0),
        ],
        "pair": [
            heat,
            rate(v) == rod.laplacian(v) + u,
            rf.on(whole, u == 0),
            rf.on(whole - gap, v == 0),
            [rf.on(start, v == 0)] if start else [],
        ],
        "plate": [rate(u) + plate == x, rf.on(whole, u == 0), rf.on(whole - gap, rf.dn(u) == 0)],
    }
    if start:
        cases["outflow"] = [rate(u) + rod.dx(u) * k / 10 == x, rf.on(rod.right, u == 0)]
        cases["dispersion"] = [
            rate(u) + rod.dx(u, 3) == x,
            rf.on(whole, u == 0),
            rf.on(rod.left, rod.dx(u) == 0),
        ]
    items, name = one_of(rng, cases)
    items += [rf.on(start, u == 0)] if start else []
    return rod.trap(f"a bare side, {name}", items, cause=f"{NOT_UNIQUE}|{ILL_POSED}")


def a_line_has_unusual_conditions(rng):
    rod = Rod(rng)
    (x,), u, v, d, k = rod.unit, rod.field(), rod.field("v"), rod.dx, rng.uniform(0.5, 2.2)
    pins, wave = rod.start + rod.length * rng.uniform([0.1, 0.7], [0.3, 0.9]), sin(k * x + 1)
    swings, mean = d(u, 2) + k**2 * u == 0, rf.integral(u - wave) == 0
    cases = {
        "Cauchy": [swings, rf.on(rod.right, u == wave, d(u - wave) == 0)],
        "pins": [swings, rf.on(rod.domain.at(pins[:, None]), u == wave)],
        "integral": [swings, rf.on(rod.left, u == wave), mean],
        "moments": [swings, mean, rf.integral(x * (u - wave)) == 0],
        "algebraic": [d(u) == v, v == d(wave) + wave - u, rf.on(rod.left, u == wave)],
        "singular point": [(x - 0.37) * d(u - wave) + 2 * (u - wave) == 0],
        "Legendre": [d(x * (1 - x) * d(u - wave)) == u - wave],
    }
    if rng.random() < 0.2:
        items = [d(u, 2) + d(u) / x + k**2 * u == 0, rf.on(rod.right, u == j0(k))]
        return rod.trap("an axis", items, [(u, lambda x: j0(k * x))])
    items, name = one_of(rng, cases)
    return rod.trap(f"well posed, {name}", items, [(u, lambda x: sin(k * x + 1))])


def an_evolution_has_unusual_conditions(rng):
    rod = Rod(rng, 1, True)
    (t, x), u, k, domain = rod.unit, rod.field(), rng.uniform(1, 3), rod.domain

    def exact(t, x):
        return cos(2 * pi * t) * sin(k * x + 1)

    w, last, dt, dx = u - exact(t, x), domain.face(t=rod.span), rod.dt, rod.dx
    start, walls = rf.on(domain.initial, w == 0), rf.on(domain.boundary, w == 0)
    cases = {
        "terminal": [dt(w) + x**2 * dx(w, 2) + x * dx(w) == w, rf.on(last | rod.right, w == 0)],
        "periodic": [dt(w) == dx(w, 2), walls, rf.periodic(domain.coords[0])],
        "both ends": [dt(w, 2) + dx(w, 2) == 0, walls, start, rf.on(last, w == 0)],
        "inflow": [dt(w) == k * dx(w), start, rf.on(rod.right, w == 0)],
        "backwards": [dt(w) + k * dx(w) == 0, rf.on(last | rod.right, w == 0)],
        "no inflow": [dt(w) + (x - 0.5) * dx(w) == 0, start],
        "content": [dt(w) == dx(w, 2), start, rf.on(rod.left, w == 0), rf.integral(w) == 0],
        "dispersion": [dt(w) + dx(w, 3) == 0, start, walls, rf.on(rod.right, dx(w) == 0)],
        "Sobolev": [dt(w) - dt(dx(w, 2)) == -dx(w, 2) / 3, start, walls],
    }
    items, name = one_of(rng, cases)
    return rod.trap(f"well posed, {name}", items, [(u, exact)])


def a_resonance(rng):
    """A faint source in a short wave, at or near its resonance."""
    rod = Rod(rng, dimension := 1 + (rng.random() < 0.15))
    u, v, d, whole = rod.field(), rod.field("v"), rod.dx, rod.domain.boundary
    k = pi * rng.integers(*((12, 60), (8, 12))[dimension - 1])
    detuning, rod.tol = rng.choice([0, 1, 1]) * decades(rng, -6, -4), decades(rng, -4, -3)
    shift, drift, share = k**2 * (1 + detuning), rng.uniform(1, 4), decades(rng, -2, -1)

    def wave(x, y=0.5):
        return (sin(pi * x) + share * sin(k * x)) * sin(pi * y)

    def carried(x):
        return exp(drift * x) * wave(x)

    w, walls = u - wave(*rod.unit), rf.on(whole, u == 0)
    cases = {"Helmholtz": ([rod.laplacian(w) + (shift + pi**2 * (dimension - 1)) * w == 0], wave)}
    if dimension == 1:
        c = u - carried(*rod.unit)
        pair = [d(u, 2) == shift * v, d(v, 2) == shift * w + d(wave(*rod.unit), 4) / shift]
        cases |= {
            "drift": ([d(c, 2) - 2 * drift * d(c) + (shift + drift**2) * c == 0], carried),
            "beam": ([d(w, 4) == shift**2 * w, rf.on(whole, d(u, 2) == 0)], wave),
            "pair": ([*pair, rf.on(whole, v == 0)], wave),
        }
    (items, exact), name = one_of(rng, cases)
    if not detuning:
        return rod.trap(f"resonant {name}", [items, walls], cause="resonance")
    return rod.trap(f"{name} detuned by {detuning:.0e}", [items, walls], [(u, exact)])


def short_waves_grow_without_bound(rng):
    rod = Rod(rng, dimension := rng.integers(1, 3), True)
    (t, x, *_), u, v, domain = rod.unit, rod.field(), rod.field("v"), rod.domain
    k, dt, lap, whole = decades(rng, -6, -1), rod.dt, rod.laplacian, domain.boundary
    start, walls = rf.on(domain.initial, u == sin(pi * x)), rf.on(whole, u == sin(pi * x))
    both = rf.on(domain.initial | whole, v == 0)
    cases = {
        "heat": [dt(u) + k * lap(u) + rod.dx(u) == 0, start, walls],
        "terminal": [dt(u) == k * lap(u), rf.on(domain.face(t=rod.span), u == sin(pi * x)), walls],
        "periodic": [dt(u) + k * lap(u) == 0, start, rf.periodic(*rod.space)],
        "nonlinear": [dt(u) + k * (1 + u**2) * lap(u) == 0, start, walls],
        "in part": [dt(u) == k * (0.7 - (t, x)[rng.integers(2)]) * lap(u), start, walls],
        "across": [dt(u) == k * lap(u + 3 * v), dt(v) == k * lap(u + v), start, walls, both],
        "Laplace": [dt(u, 2) + k * lap(u) == 0, start, walls, rf.on(domain.initial, dt(u) == 0)],
        "fourth order": [dt(u) == k * lap(u + k * lap(u)), start, walls, rf.on(whole, lap(u) == 0)],
    }
    if dimension == 2:
        cases["one way"] = [dt(u) == rod.dx(u, 2) - k * rod.dx(u, 2, 1), start, walls]
    items, name = one_of(rng, cases)
    return rod.trap(f"backward, {name}", items, cause=ILL_POSED)


def a_band_grows_from_a_seed(rng):
    """Sines evolve on their own, by a matrix for each."""
    rod = Rod(rng, 1, True)
    (t, x), u, v, dt, domain = rod.unit, rod.field(), rod.field("v"), rod.dt, rod.domain
    k, rate, rod.tol = pi * rng.integers(12, 30), rng.uniform(8, 13), decades(rng, -4, -2.5)
    seed, whole = exp(-rate) * decades(rng, -1.5, 0), domain.boundary
    first = rf.on(domain.initial, u == sin(pi * x) + seed * sin(k * x)), rf.on(whole, u == 0)

    def d(u):
        return rod.dx(u, 2) / k**2

    name, hinged = str(rng.choice(["Turing", "fourth", "split"])), rf.on(whole, d(u) == 0)
    delay = rng.choice([0, 1])
    gain = 2 + delay * (4 * t - 2)
    items = {
        "Turing": [
            dt(u) == rate * (d(u) + 3 * u - 4 * v),
            dt(v) == rate * (8 * d(v) + 4 * u - 7 * v),
            rf.on(domain.initial | whole, v == 0),
        ],
        "fourth": [dt(u) == -rate * d(gain * u + d(u)), hinged],
        "split": [dt(u) == -rate * d(v), v == gain * u + d(u), rf.on(whole, v == 0)],
    }[name]

    def amplitude(t, q):
        if name == "Turing":
            matrix = rate * np.array([[3 - q, -4], [4, -7 - 8 * q]])
            return expm(t[:, None, None] * matrix)[:, 0, 0]
        return exp(rate * t * q * (2 + delay * (2 * t - 2) - q))

    def exact(t, x):
        return amplitude(t, (pi / k) ** 2) * sin(pi * x) + seed * amplitude(t, 1) * sin(k * x)

    return rod.trap(f"a band, {name}, delay {delay}", [items, first], [(u, exact)])


def a_small_value_grows(rng):
    name = str(rng.choice(["regrowth", "invasion", "reaction", "wall"]))
    rod = Rod(rng, int(name in ("reaction", "wall")), True)
    u, v, dt, rate, domain = rod.field(), rod.field("v"), rod.dt, rng.uniform(10, 23), rod.domain
    seed, rod.tol = exp(-rate), decades(rng, -4, -3)
    if name == "regrowth":
        rate *= rng.uniform(1, 1.5)
        items = [dt(u) == 4 * rate * (2 * rod.unit[0] - 1) * u, rf.on(domain.initial, u == 1)]
        return rod.trap(name, items, [(u, lambda t: exp(4 * rate * t * (t - 1)))])
    if name == "invasion":
        items = [dt(v) == -v * (1 + u), dt(u) == 2 * rate * u * (1 - u)]
        items += [rf.on(domain.initial, u == seed, v == 1)]
        return rod.trap(name, items, [(u, lambda t: 1 / (1 + (1 / seed - 1) * exp(-2 * rate * t)))])
    k, gain = 2 * pi, decades(rng, 0.5, 3)
    if name == "reaction":
        heat, walls = dt(u) == rate * (rod.dx(u, 2) / pi**2 + 2 * u), u == 0
        slow, main, mode = 2 * rate, lambda x: sin(k * x), lambda x: sin(pi * x)
    else:
        heat, walls = dt(u) == rate / gain**2 * rod.dx(u, 2), rod.dx(u) == gain * u
        slow = rate * (k / gain) ** 2
        main, mode = (
            lambda x: sin(k * x + np.arctan(k / gain)),
            lambda x: exp(gain * (x - 1)) * gain**0.5,
        )

    def exact(t, x):
        return exp(-slow * t) * main(x) + seed * exp(rate * t) * mode(x)

    items = [heat, rf.on(domain.boundary, walls), rf.on(domain.initial, u == exact(*rod.unit))]
    cause = "float64" if rod.rounding / seed > rod.tol else ""
    return rod.trap(f"{name} from {seed:.0e}", items, [(u, exact)], cause)


def a_mode_is_held_by_a_tail(rng):
    rod = Rod(rng)
    (x,), u, d = rod.unit, rod.field(), rod.dx
    foldings = rng.uniform(3, 12) if rng.random() < 0.6 else rng.uniform(12, 200)
    root, middle = np.sqrt(foldings), 2 * x - 1
    cases = {
        "well": (
            [d(u, 2) == 4 * foldings * middle * d(u), rf.on(rod.domain.boundary, u == 2 + middle)],
            lambda x: 2 + erfi(root * (2 * x - 1)) / erfi(root),
        ),
        "inflow": (
            [foldings * d(u) - d(u, 2) == 1, rf.on(rod.left, d(u) == 0), rf.on(rod.right, u == 0)],
            lambda x: (x - 1 + (exp(foldings) - exp(foldings * x)) / foldings) / foldings,
        ),
    }
    (items, exact), name = one_of(rng, cases)
    # A source of one rounding would move the answer by this much.
    cause = TOO_SOFT if rod.rounding * exp(foldings) > rod.tol else ""
    return rod.trap(f"{name} of {foldings:.0f} e-foldings", items, [(u, exact)], cause)


def it_blows_up_or_only_seems_to(rng):
    rod = Rod(rng, 1, True)
    (t, x), u, dt, domain = rod.unit, rod.field(), rod.dt, rod.domain
    rod.tol, switch, level = decades(rng, -4, -3), rng.uniform(0.2, 0.8), rng.choice([0, 300])
    if rng.random() < 0.4:
        items = [dt(u) == rod.dx(u, 2) + u**2, rf.on(domain.boundary, u == 0)]
        start = rf.on(domain.initial, u == rng.uniform(20, 100) * sin(pi * x))
        return rod.trap("a blow-up", [items, start], cause="blows up")

    def heated(t, x):
        waves = pi * np.arange(1, 400)[:, None]
        ripples = 2 * cos(waves) * cos(waves * x) * exp(-(waves**2) * t.clip(0)) / waves**2
        return (t > 0) * (t + x**2 / 2 - 1 / 6 - ripples.sum(axis=0))

    items = [
        dt(u) == rod.dx(u, 2),
        rf.on(domain.initial, u == level),
        rf.on(domain.boundary, rod.dx(u) == x * rf.where(t < switch, 1, 0)),
    ]
    truth = u, lambda t, x: level + heated(t, x) - heated(t - switch, x)
    return rod.trap("a switched flux", items, [truth])


KINDS = (
    a_line_lacks_a_condition,
    an_evolution_lacks_its_start,
    a_side_lacks_a_condition,
    a_line_has_unusual_conditions,
    an_evolution_has_unusual_conditions,
    a_resonance,
    short_waves_grow_without_bound,
    a_band_grows_from_a_seed,
    a_small_value_grows,
    a_mode_is_held_by_a_tail,
    it_blows_up_or_only_seems_to,
)
