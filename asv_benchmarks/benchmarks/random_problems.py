"""Seeded random problems with known solutions, in random units and at random places.

``python -m benchmarks.random_problems [count] [first seed] [max_time]`` shows each outcome.
"""

import sys
import time
from typing import NamedTuple

import numpy as np

import rfsolve as rf

from .problems import Case

FEATURES = ("smooth", "smooth", "smooth", "peak", "layer", "oscillation")


class Draw:
    """The random choices of one problem. Formulas use coordinates in which the size is near 2."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.dimension = self.pick(1, 1, 2, 2, 2, 2, 2, 2, 3)
        self.time_order = self.pick(0, 0, 1, 1, 2) if self.dimension == 1 else 0
        if self.dimension == 2 and rng.random() < 0.08:
            self.time_order = 1
        self.is_large = self.dimension + bool(self.time_order) > 2
        self.feature = "smooth" if self.is_large else self.pick(*FEATURES)
        self.length, self.duration, self.amplitude, self.strength = 10 ** rng.uniform(-6, 9, 4)
        self.origin = self.length * rng.uniform(-3, 3, self.dimension) * self.pick(0, 1, 30)
        self.offset = self.amplitude * self.pick(0, 0, 1, 100)
        self.tol = 10.0 ** -rng.integers(3, 8 if self.is_large else 11)
        self.words = [f"{self.dimension}D" + "t" * self.time_order, self.feature]

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def place(self, point):
        return self.origin + self.length * np.asarray(point, float)

    def unit(self, coords):
        """The coordinates without their units, time first."""
        time = [coords[0] / self.duration] if self.time_order else []
        space = zip(coords[len(time) :], self.origin, strict=True)
        return time + [(x - origin) / self.length for x, origin in space]

    def shape(self):
        rng, d = self.rng, self.dimension
        half = rng.uniform(0.6, 1, d)
        box = rf.Box(self.place(-half), self.place(half))
        kinds = {1: ["box"], 3: ["box", "box", "ball"]}
        kind = self.pick(*kinds.get(d, ["box", "ball", "polygon", "holes", "union", "ellipse"]))
        self.words.append(kind)
        if kind == "ball":
            return rf.Ball(self.origin, self.length)
        if kind == "polygon":
            count = rng.integers(4, 9)
            angles = 2 * np.pi * (np.arange(count) + rng.uniform(0, 0.6, count)) / count
            vertices = rng.uniform(0.6, 1.1, (count, 1)) * np.c_[np.cos(angles), np.sin(angles)]
            return rf.Polygon(self.place(vertices[:: self.pick(1, -1)]))
        if kind == "holes":
            for _ in range(rng.integers(1, 4)):
                center = self.place(half * rng.uniform(-0.9, 0.9, d))
                box = box - rf.Ball(center, self.length * rng.uniform(0.03, 0.25))
        if kind == "union":
            return box | rf.Ball(self.place(half * rng.uniform(0.4, 1, d)), 0.5 * self.length)
        if kind == "ellipse":

            def level(*coords):
                scaled = zip(coords, self.origin, self.length * half, strict=True)
                return sum(((x - origin) / radius) ** 2 for x, origin, radius in scaled) - 1

            return rf.Implicit(level, self.place([-1.2, -1.2]), self.place([1.2, 1.2]))
        return box

    def domain(self):
        shape = self.shape()
        return rf.Time(0, self.duration) * shape if self.time_order else shape

    def rate(self, w, domain):
        """The highest derivative in time, without units; zero in a steady problem."""
        order = self.time_order
        return self.duration**order * w.diff(domain.coords[0], order) if order else 0 * w

    def solution(self):
        """A formula of order one in the coordinates without units, for arrays and expressions."""
        rng, size = self.rng, self.dimension + bool(self.time_order)
        a, b, c = rng.uniform(-1, 1, (3, size)) * (1 if self.is_large else 2)
        direction = rng.normal(size=size) * np.where(
            np.arange(size) < bool(self.time_order), 0.3, 1
        )
        direction /= np.linalg.norm(direction)
        center, phase, feature = rng.uniform(-0.4, 0.4, size), rng.uniform(0, 6), self.feature
        width = 10 ** rng.uniform(-3.5 if size == 1 else -2.2, -1)
        wavenumber = rng.uniform(8, 200 if size == 1 else 25)

        def formula(z):
            def along(weights):
                return sum(w * (x - x0) for w, x, x0 in zip(weights, z, center, strict=True))

            smooth = np.sin(along(a) + phase) * np.exp(along(b) / 2) + 1 / (3 + along(c) ** 2 / 2)
            if feature == "peak":
                pairs = list(zip(z, center, strict=True))[bool(self.time_order) :]
                return smooth + np.exp(-sum((x - x0) ** 2 for x, x0 in pairs) / width**2)
            if feature == "layer":
                return smooth + np.tanh(along(direction) / (width if size == 1 else 4 * width))
            if feature == "oscillation":
                return smooth + 0.3 * np.sin(wavenumber * along(direction))
            return smooth

        return formula

    def operator(self, domain):
        """A well-posed operator on functions without units, and its order in space."""
        rng, coords, length = self.rng, domain.coords, self.length
        z, space = self.unit(coords), coords[bool(self.time_order) :]
        drift, bend, decay = (
            rng.uniform(-3, 3, len(space)),
            rng.uniform(0, 0.6),
            rng.uniform(0.3, 5),
        )
        kinds = ["reaction", "convection", "variable", "cubic", "quasilinear"]
        kinds += ["burgers"] * (self.time_order == 1)
        kinds += ["biharmonic"] * (
            not self.time_order and self.feature == "smooth" and not self.is_large
        )
        kind = self.pick(*kinds[: 4 if self.time_order == 2 else None])
        self.words.append(kind)

        def operator(w):
            if kind == "biharmonic":
                return length**4 * rf.laplacian(rf.laplacian(w)) + decay * w
            conductivity = {
                "variable": 1 + bend * np.sin(2 * z[-1]),
                "quasilinear": 1 + bend * w**2,
            }
            total = decay * w - length**2 * rf.div(conductivity.get(kind, 1) * rf.grad(w))
            if kind == "convection":
                total += length * rf.dot(drift, rf.grad(w))
            total += {"cubic": w**3, "burgers": length * w * w.diff(space[0])}.get(kind, 0)
            return total + self.rate(w, domain)

        return operator, 4 if kind == "biharmonic" else 2

    def traces(self, domain, order):
        """Pairs of a region and the operator whose values are given there."""
        kinds = {
            "dirichlet": lambda w: w,
            "neumann": rf.dn,
            "robin": lambda w: self.length * rf.dn(w) + 2 * w,
            "radiation": lambda w: self.length * rf.dn(w) + w + 0.2 * w**3,
        }
        if order == 4:
            return [(domain.boundary, kinds["dirichlet"]), (domain.boundary, rf.dn)]
        first, second = self.pick("dirichlet", *kinds), self.pick("dirichlet", *kinds)
        self.words.append(f"{first}/{second}")
        upper, lower = self.halves(domain)
        return [(upper, kinds[first]), (lower, kinds[second]), *self.initial_traces(domain)]

    def halves(self, domain):
        """The boundary in two parts."""
        upper = domain.boundary.where(domain.coords[-1] > self.origin[-1] + 0.1 * self.length)
        return upper, domain.boundary - upper

    def initial_traces(self, domain):
        time = domain.coords[0]
        return [(domain.initial, lambda w, n=n: w.diff(time, n)) for n in range(self.time_order)]


def random_case(seed):
    """A case, its tolerance and a description."""
    draw = Draw(seed)
    domain = draw.domain()
    formula, (operator, order) = draw.solution(), draw.operator(domain)
    u, known = rf.Field("u", domain), formula(draw.unit(domain.coords))
    w = (u - draw.offset) / draw.amplitude
    problem = rf.Problem(
        draw.strength * operator(w) == draw.strength * operator(known),
        [rf.on(region, trace(w) == trace(known)) for region, trace in draw.traces(domain, order)],
    )
    case = Case(problem, lambda *x: draw.offset + draw.amplitude * formula(draw.unit(x)))
    return case, draw.tol, " ".join(draw.words)


class Outcome(NamedTuple):
    """``error`` is in tolerances, and NaN if the solve raised."""

    error: float
    seconds: float
    description: str


def attempt(seed, max_time=30, build=random_case):
    case, tol, words = build(seed)
    started = time.perf_counter()
    try:
        solution = rf.solve(case.problem, tol=tol, seed=seed, max_time=max_time)
    except (rf.ConvergenceError, rf.ProblemError) as failure:
        return Outcome(np.nan, time.perf_counter() - started, f"{words} {tol:g}: {failure}")
    seconds, error = time.perf_counter() - started, np.nan_to_num(case.error(solution), nan=np.inf)
    return Outcome(
        error / tol, seconds, f"{words} {tol:g}: estimate {solution.error_estimate / tol:.2g}"
    )


def survey(build, count=200, first=0, max_time=30):
    """Print the outcome of each of some seeds, and their summary."""
    errors = []
    for seed in range(first, first + count):
        error, seconds, description = attempt(seed, max_time, build)
        errors.append(error)
        print(f"{seed:5} {error:8.2g} {seconds:6.2f} s  {description[:260]}", flush=True)
    raised, missed = np.isnan(errors).sum(), np.greater(errors, 1).sum()
    print(f"{raised} raised, {missed} missed; the worst error is {np.nanmax(errors):.2g} tol")


if __name__ == "__main__":
    survey(random_case, *map(int, sys.argv[1:]))
