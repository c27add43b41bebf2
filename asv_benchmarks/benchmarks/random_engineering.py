"""Seeded random systems and material interfaces with known solutions, each field in its own unit.

``python -m benchmarks.random_engineering [count] [first seed] [max_time]`` shows each outcome.
"""

import functools
import sys

import numpy as np

import rfsolve as rf

from . import random_problems
from .engineering import Several


class Draw(random_problems.Draw):
    """The choices of a problem whose difficulty is its coupling, so its formulas are smooth."""

    def __init__(self, seed):
        super().__init__(seed)
        self.feature, self.tol = "smooth", max(self.tol, 1e-5 if self.is_large else 1e-8)
        self.words.pop()
        self.formulas = {}

    def field(self, name, domain, formula, **options):
        """A new field without its units. Its values are to be those of the formula."""
        amplitude = 10 ** self.rng.uniform(-6, 9)
        offset = amplitude * self.pick(0, 0, 1, 100)
        self.formulas[name] = lambda *x: offset + amplitude * np.asarray(formula(self.unit(x)))
        return (
            rf.Field(name, domain, **options) - np.full(options.get("shape", ()), offset)
        ) / amplitude

    def pair(self, name, domain, shape=(), dtype=float):
        """A new field without its units, and the data that it is to equal."""
        parts = [self.solution() for _ in range(shape or 2)]

        def formula(z):
            if shape:
                return tuple(part(z) for part in parts)
            return parts[0](z) + 1j * parts[1](z) if dtype is complex else parts[0](z)

        known = formula(self.unit(domain.coords))
        unknown = self.field(name, domain, formula, shape=shape, dtype=dtype)
        return unknown, rf.vector(*known) if shape else known

    def grad(self, w):
        return self.length * rf.grad(w)

    def div(self, w):
        return self.length * rf.div(w)

    def equal(self, operator, unknowns, knowns):
        """The equations that some data satisfy, each in a unit of its own."""
        pairs = zip(operator(*unknowns), operator(*knowns), strict=True)
        return [10 ** self.rng.uniform(-6, 9) * (left - right) == 0 for left, right in pairs]

    def held(self, domain, pair, flux=None, start=True):
        """A field's value on the boundary and at the start, or maybe on half of it a flux."""
        traces = [(domain.boundary, lambda w: w)]
        if flux and self.pick(False, True):
            self.words.append("loaded")
            traces = zip(self.halves(domain), (lambda w: w, flux), strict=True)
        traces = [*traces, *self.initial_traces(domain) * start]
        return [rf.on(region, trace(pair[0]) == trace(pair[1])) for region, trace in traces]

    def hooke(self):
        """Stress as a function of displacement, for a material that may be nearly rubber."""
        ratio, identity = 10 ** self.rng.uniform(-0.5, 2), rf.identity(self.dimension)
        return lambda w: self.grad(w) + self.grad(w).T + ratio * self.div(w) * identity

    def interface(self):
        """A function that is zero on an interface, and its gradient, of the space coordinates."""
        rng, d = self.rng, self.dimension
        kind = self.pick("layer", "inclusion", *["slant", "ellipse", "wave"] * (d == 2))
        self.words.append(kind)
        center, radii = (
            rng.uniform(-0.3, 0.3, d),
            rng.uniform(0.15, 0.5, d if kind == "ellipse" else 1),
        )
        slope = rng.normal(size=d) if kind == "slant" else np.eye(d)[-1]
        bend, radii = (kind == "wave") * rng.uniform(0.05, 0.25), np.broadcast_to(radii, d)

        def level(z):
            z = [x - x0 for x, x0 in zip(z[-d:], center, strict=True)]
            if kind in ("inclusion", "ellipse"):
                pairs = list(zip(z, radii, strict=True))
                value = (sum((x / r) ** 2 for x, r in pairs) - 1) * radii.min() / 2
                return value, [x / r**2 * radii.min() for x, r in pairs]
            value = sum(s * x for s, x in zip(slope, z, strict=True)) + bend * np.sin(3 * z[0])
            return value, [slope[0] + 3 * bend * np.cos(3 * z[0]), *slope[1:]]

        return level

    def stiffnesses(self):
        """Those on the two sides of an interface; the lesser is one."""
        contrast = 10 ** self.pick(6, self.rng.uniform(0, 6), self.rng.uniform(0, 6))
        self.words.append(f"contrast {contrast:.0e}")
        return self.pick((1.0, contrast), (contrast, 1.0))


def species(draw, domain):
    """Two substances that diffuse at different rates and react."""
    pairs = draw.pair("a", domain), draw.pair("b", domain)
    slow, coupling = 10 ** draw.rng.uniform(-2, 0), draw.rng.uniform(-3, 3)

    def operator(a, b):
        return (
            draw.rate(a, domain) - draw.div(draw.grad(a)) + a + a**3 + coupling * b,
            draw.rate(b, domain) - slow * draw.div(draw.grad(b)) + b - coupling * a,
        )

    conditions = [draw.held(domain, pair, rf.dn) for pair in pairs]
    return draw.equal(operator, *zip(*pairs, strict=True)), conditions


def waves(draw, domain):
    """A complex field with a cubic term: Schrödinger in time, and damped Helmholtz without."""
    pair = draw.pair("psi", domain, dtype=complex)
    potential = draw.rng.uniform(-10, 10) + (0 if draw.time_order else 3j)

    def operator(w):
        rate = (-1j if draw.time_order == 1 else 1) * draw.rate(w, domain)
        return [rate - draw.div(draw.grad(w)) + (potential + 0.3 * abs(w) ** 2) * w]

    return draw.equal(operator, pair[:1], pair[1:]), draw.held(domain, pair, rf.dn)


def darcy(draw, domain):
    """A pressure, and a flux that an algebraic equation gives."""
    pairs = draw.pair("p", domain), draw.pair("q", domain, draw.dimension)
    permeability = np.exp(np.sin(2 * draw.unit(domain.coords)[-1]))

    def operator(p, q):
        return q + permeability * draw.grad(p), draw.rate(p, domain) + draw.div(q)

    return draw.equal(operator, *zip(*pairs, strict=True)), draw.held(domain, pairs[0], rf.dn)


def elasticity(draw, domain):
    pair, stress = draw.pair("u", domain, draw.dimension), draw.hooke()
    equations = draw.equal(
        lambda w: [draw.rate(w, domain) - draw.div(stress(w))], pair[:1], pair[1:]
    )
    return equations, draw.held(domain, pair, lambda w: stress(w) @ domain.normal)


def flow(draw, domain):
    """Stokes or Navier-Stokes, with the mean of the pressure given."""
    pairs = draw.pair("v", domain, draw.dimension), draw.pair("p", domain)
    inertia = draw.pick(0, 1, 3)

    def operator(v, p):
        acceleration = draw.rate(v, domain) + inertia * draw.grad(v) @ v
        return acceleration + draw.grad(p) - draw.div(draw.grad(v)), draw.div(v), rf.integral(p)

    return draw.equal(operator, *zip(*pairs, strict=True)), draw.held(domain, pairs[0])


def conductors(draw, domain):
    """Two materials, with a temperature that varies along their interface."""
    level, conductivities, flux = draw.interface(), draw.stiffnesses(), draw.solution()
    along = draw.rng.uniform(-2, 2, draw.dimension)
    # A source can sustain a steep gradient even in the good conductor.
    size = draw.pick(1, 1 / max(conductivities))

    def side(k, z):
        (value, slopes), phase = level(z), 1 + sum(map(np.multiply, along, z[-len(along) :]))
        across = size * np.cos(phase) * sum(map(np.multiply, along, slopes))
        across = across / (sum(slope**2 for slope in slopes) + 4 * value**2)
        return size * np.sin(phase) + value * (flux(z) / k - across)

    return _composite(draw, domain, level, conductivities, side, draw.grad)


def laminate(draw, domain):
    """Two elastic materials."""
    level, moduli, stress = draw.interface(), draw.stiffnesses(), draw.hooke()
    parts = [draw.solution() for _ in range(draw.dimension)]

    def side(k, z):
        return tuple(level(z)[0] * part(z) / k for part in parts)

    return _composite(draw, domain, level, moduli, side, stress, draw.dimension)


def _composite(draw, domain, level, stiffnesses, side, flux, shape=()):
    """Each side's data are derived alone, so that none of them states an interface condition."""
    z, capacities = draw.unit(domain.coords), 10 ** draw.rng.uniform(-1, 1, 2)
    inside, knowns = level(z)[0] < 0, [side(k, z) for k in stiffnesses]
    knowns = [rf.vector(*known) for known in knowns] if shape else knowns

    def formula(z):
        return np.where(level(z)[0] < 0, *(side(k, z) for k in stiffnesses))

    def balance(w, k, capacity):
        return capacity * draw.rate(w, domain) - draw.div(k * flux(w))

    def load(w, k, capacity):
        return rf.dot(k * flux(w), domain.normal) if not shape else k * flux(w) @ domain.normal

    def holds(operator):
        known = rf.where(inside, *map(operator, knowns, stiffnesses, capacities))
        own = operator(w, rf.where(inside, *stiffnesses), rf.where(inside, *capacities))
        return draw.strength * own == draw.strength * known

    w, (upper, lower) = draw.field("u", domain, formula, shape=shape), draw.halves(domain)
    traces = [(upper, lambda w: w), *draw.initial_traces(domain)]
    conditions = [rf.on(r, holds(lambda w, *_, trace=trace: trace(w))) for r, trace in traces]
    is_loaded = draw.pick(False, True)
    draw.words += ["loaded"] * is_loaded
    return holds(balance), conditions, rf.on(lower, holds(load if is_loaded else lambda w, *_: w))


def random_case(seed):
    """A case, its tolerance and a description."""
    draw = Draw(seed)
    kinds = [species, waves, darcy, *[conductors] * 4]
    kinds += [elasticity, flow, laminate] * (draw.dimension > 1)
    kind = draw.pick(*kinds)
    draw.words.append(kind.__name__)
    problem = rf.Problem(kind(draw, draw.domain()))
    return Several(problem, draw.formulas), draw.tol, " ".join(draw.words)


attempt = functools.partial(random_problems.attempt, build=random_case)

if __name__ == "__main__":
    random_problems.survey(random_case, *map(int, sys.argv[1:]))
