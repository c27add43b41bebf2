"""Seeded random parts under plain loads, in random units and at random places.

Nothing is manufactured: the truth is NGSolve's, or an exact singular solution on a wedge.
``python -m benchmarks.random_parts [count] [first seed] [max_time]`` shows each outcome.
"""

import sys
from dataclasses import replace
from math import pi

import numpy as np

from .descriptions import Ball, Body, Box, Fixed, Flux, Half, Linear, Material, Plane, Polygon, Side
from .posing import Units, pose
from .problems import Case
from .random_problems import survey
from .samples import MARGIN, samples
from .wedges import HELD, INSULATED, Wedge

MOST_UNKNOWNS, CLEARANCE = 350_000, 0.07


def plain(numbers):
    """Python's own numbers, rounded so that every platform draws the same description."""
    return tuple(map(plain, numbers)) if np.ndim(numbers) else round(float(numbers), 4)


class Draw:
    """The random choices of one part, in units in which its thickness is near 1."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.dimension = d = self.pick(2, 2, 2, 3)
        self.kind = self.pick(
            *["diffusion"] * 7,
            *["elasticity"] * 5,
            *["wedge"] * 3,
            "reaction",
            "helmholtz",
            "advection",
        )
        self.shape = (d,) if self.kind == "elasticity" else ()
        self.tol = 10.0 ** -int(self.rng.integers(2, 7 if d == 2 or self.kind == "wedge" else 5))
        self.words, self.levels = [f"{d}D", self.kind], [[] for _ in range(d)]
        length, amplitude, strength = 10 ** self.rng.uniform(-6, 9, 3)
        origin = length * self.rng.uniform(-3, 3, d) * self.pick(0, 1, 30)
        offset = 0 if self.shape else amplitude * self.pick(0, 0, 1, 100)
        self.units = Units(origin, length, offset, amplitude, strength)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def told(self, *options):
        self.words.append(self.pick(*options))
        return self.words[-1]

    def between(self, low, high):
        """A positive number whose logarithm is uniform."""
        return float(f"{low * (high / low) ** self.rng.random():.3g}")

    def load(self, size=1):
        return plain(size * self.rng.uniform(-1, 1, self.shape))

    def level(self, axis, low, high):
        """A new coordinate, clear of those in use, so that no two features only just touch."""
        candidates = plain(self.rng.uniform(low, high, 30))
        level = max(candidates, key=lambda x: self.room(axis, x))
        self.levels[axis].append(level)
        return level

    def room(self, axis, x):
        return min([CLEARANCE, *(abs(x - level) for level in self.levels[axis])])

    def solids(self):
        """Shapes that start at the origin, and run along x."""
        d = self.dimension
        kind = self.told("box", "union", "union", *["convex", "polygon", "polygon"] * (d == 2))
        is_boxy = kind in ("box", "union")
        longest = 100 if is_boxy and self.kind not in ("helmholtz", "advection") else 8
        if kind == "union" and self.shape == (3,):
            longest = 15
        span = self.pick(self.between(1, 4), self.between(1, longest))
        if not is_boxy:
            return [self.polygon(span, is_convex=kind == "convex")]
        span, depth = max(span, 3 * (kind == "union")), [self.between(0.7, 2.5)] * (d - 2)
        self.words.append(f"1:{span:.0f}")
        boxes = [Box((0,) * d, (span, 1, *depth))]
        arms = self.pick(1, 1, 2, 5 - d) * (kind == "union")
        for k in range(arms):
            width = min(self.between(0.4, 1.2), 0.5 * span / arms)
            left = self.rng.uniform(k + 0.1, k + 0.4) * span / arms * (k > 0 or self.pick(0, 1))
            height = 1 + self.between(0.5, max(2, span / arms / (d - 1)))
            front, back = (
                [z * self.pick(*shares) for z in depth] for shares in ((0, 0, 0.3), (1, 1, 0.7))
            )
            boxes.append(
                Box(plain((left, self.pick(0, 1), *front)), plain((left + width, height, *back)))
            )
        return boxes

    def polygon(self, span, is_convex):
        corners = self.rng.integers(3 if is_convex else 5, 13)
        turns = (np.arange(corners) + self.rng.uniform(0, 0.6, corners)) / corners
        radii = 1 if is_convex else self.rng.uniform(0.35, 1, corners)
        points = radii * np.exp(2j * pi * (turns + self.rng.random()))
        vertices = np.c_[points.real, points.imag]
        return Polygon(
            plain((vertices - vertices.min(axis=0)) / np.ptp(vertices, axis=0) * (span, 1))
        )

    def island(self, body, kind):
        """A shape well inside a body, or bored through it along z; None if no room is found."""
        d = 2 if kind == "bored" else self.dimension
        base = Body(body.solids[:1], body.holes)
        for _ in range(100):
            center = self.rng.uniform(*base.bounds)
            radius = self.between(0.05 if self.dimension == 2 else 0.18, 0.35)
            reach = (radius + CLEARANCE) * (np.arange(self.dimension) < d)
            if base.contains(center + reach * self.rng.uniform(-1, 1, (4000, len(reach)))).all():
                for levels, x in zip(self.levels, center[:d], strict=False):
                    levels.extend((x - radius, x + radius))
                if kind == "square":
                    return Box(plain(center - radius), plain(center + radius))
                return Ball(plain(center[:d]), radius)
        return None

    def body(self):
        body = Body(tuple(self.solids()))
        for solid in body.solids:
            points = solid.vertices if isinstance(solid, Polygon) else solid.bounds
            for levels, coordinates in zip(self.levels, np.transpose(points), strict=True):
                levels.extend(coordinates)
        kinds = ["round", "round", "square"] if self.dimension == 2 else ["round", "bored"]
        for _ in range(self.pick(0, 0, 1, 1, 3 if self.dimension == 2 else 1)):
            kind = self.pick(*kinds)
            if hole := self.island(body, kind):
                self.words.append(f"{kind}-hole")
                body = Body(body.solids, (*body.holes, hole))
        return body

    def region(self, body):
        kind, (_, upper) = self.pick("layer", "block", "ball"), body.bounds
        if kind == "ball" and (ball := self.island(body, "round")):
            return kind, ball
        if kind == "block":
            _, base = body.solids[0].bounds
            ranges = [
                (self.level(axis, -0.2 * end, 0.4 * end), self.level(axis, 0.6 * end, far * end))
                for axis, (end, far) in enumerate(zip(base, (0.9, 1.2, 1.2), strict=False))
            ]
            return kind, Box(*zip(*ranges, strict=True))
        axis = int(self.rng.integers(self.dimension))
        level = self.level(axis, 0.15 * upper[axis], 0.85 * upper[axis])
        return "layer", Half(axis, level, self.pick(-1, 1))

    def materials(self, body):
        """The poorest has a stiffness of 1, so that no Robin condition acts as a given value."""
        source, materials = self.pick(self.load(), self.load(0)), []
        count = self.pick(0, 0, 1, 1, 4 - self.dimension) * (
            self.kind in ("diffusion", "elasticity")
        )
        for _ in range(count):
            kind, shape = self.region(body)
            most = self.pick(1e2, 1e4 if self.shape else 1e6) ** (1 / count)
            contrast = self.between(1 / most, most)
            self.words.append(f"{kind}*{contrast:.0e}")
            materials.append(Material(shape, contrast, self.pick(source, source, self.load())))
        materials.append(Material(source=source))
        least = min(material.stiffness for material in materials)
        return tuple(replace(m, stiffness=plain(m.stiffness / least)) for m in materials)

    def sides(self, body):
        """Disjoint parts of the boundary: the two ends, maybe a patch, the holes, and the rest."""
        base = body.solids[0]
        _, (span, _, *depth) = base.bounds

        def cut(axis, low, high, sign):
            return Half(axis, self.level(axis, low, high), sign)

        if isinstance(base, Polygon):
            sides = [
                Side(base, (cut(0, 0.1 * span, 0.4 * span, -1),)),
                Side(base, (cut(0, 0.6 * span, 0.9 * span, 1),)),
            ]
        else:
            part = (cut(1, 0.3, 0.7, self.pick(-1, 1)),) if self.rng.random() < 0.3 else ()
            sides = [Side(Plane(0, 0), part), Side(Plane(0, span))]
            if self.rng.random() < 0.5:
                limits = [cut(0, 0.15 * span, 0.45 * span, 1), cut(0, 0.55 * span, 0.85 * span, -1)]
                limits += [cut(2, 0.3 * z, 0.7 * z, 1) for z in depth]
                sides.append(Side(Plane(1, 0), tuple(limits[: self.rng.integers(len(limits)) + 1])))
        return [*sides, *map(Side, body.holes), Side()]

    def conditions(self, body):
        """The first end holds the part, and the second loads it."""
        sides = self.sides(body)
        first = self.pick("fixed", "fixed", "fixed", "robin")
        second = self.pick("fixed", "load", "load", "robin")
        others = [self.pick("free", "free", "fixed", "load", "robin") for _ in sides[3:]]
        last = self.pick(*["free"] * (9 if self.shape else 3), "fixed", "robin", "load")
        # A solid that is held all round has too many singular edges for a quick reference.
        kinds = [first, second, *others, "free" if self.shape == (3,) else last]
        self.words.append("/".join(kinds))
        # Given values share one formula unless their sides are sure to be apart.
        apart = sides[:2] + [Side(hole) for hole in body.holes if self.dimension == 2]
        is_shared = any(kinds[k] == "fixed" for k, side in enumerate(sides) if side not in apart)
        slope = plain(self.rng.uniform(-1, 1, (*self.shape, self.dimension)) / body.bounds[1].max())
        if second != "fixed":
            slope = self.pick(slope, None, None)

        def condition(k, side, kind):
            if kind == "fixed":
                return Fixed(side, slope=slope) if is_shared else Fixed(side, self.load(k > 0))
            transfer = self.between(0.01, 100) if kind == "robin" else 0
            return Flux(side, self.load((kind != "free") * (transfer or 1)), transfer)

        return tuple(map(condition, range(len(sides)), sides, kinds))

    def coefficients(self, body):
        """Whatever the kind of equation adds to diffusion."""
        d, span = self.dimension, body.bounds[1].max()
        match self.kind:
            case "elasticity":
                poisson = self.pick(0.2, 0.3, 0.3, 0.45, 0.49, 0.49 if d == 3 else 0.4999)
                is_thin = d == 2 and poisson < 0.49 and self.told("stress", "strain") == "stress"
                self.words.append(f"ν={poisson}")
                return {"lame": plain(2 * poisson / (1 - (2 - is_thin) * poisson))}
            case "reaction":
                return {"reaction": self.between(0.1, 1000 if d == 2 else 50)}
            case "helmholtz":
                return {"reaction": -self.between(1, 200 if d == 2 else 20)}
            case "advection":
                direction = np.r_[1, self.rng.uniform(-0.3, 0.3, d - 1)]
                return {
                    "velocity": plain(direction * self.between(3, 100 if d == 2 else 20) / span)
                }
        return {}

    def description(self):
        body = self.body()
        size = 0.3 if self.dimension == 2 else min(0.3 + body.bounds[1].max() / 15, 1.5)
        return Linear(
            body,
            plain(size),
            self.conditions(body),
            self.materials(body),
            **self.coefficients(body),
        )

    def wedge(self):
        """Its exponent is at least 1/4: less would mean good conductors that touch at a point."""
        rng, d = self.rng, self.dimension
        kind = self.told("plain", "plain", "square", "materials", "materials", "inclusion")
        while True:
            start, opening = rng.uniform(0, 2 * pi), pi * rng.uniform(0.55, 1.95)
            phases = self.pick(HELD, INSULATED), self.pick(HELD, INSULATED)
            if kind == "square":
                start, opening = 0, 1.5 * pi
            if kind == "inclusion":
                opening, phases = 2 * pi, phases[:1] * 2
            inner, contrast = opening, 1
            if kind in ("materials", "inclusion"):
                inner, contrast = opening * rng.uniform(0.15, 0.85), self.between(1e-6, 1e6)
            lower, upper = rng.uniform(0.5, 1.2, (2, d)) * [[-1], [1]]
            wedge = Wedge(
                lower, upper, start, opening, inner, contrast, phases, rng.uniform(0, 0.7)
            )
            if 0.25 <= wedge.exponent < 0.97:
                sides = "/".join("fixed" if phase == HELD else "free" for phase in phases)
                self.words.append(
                    f"{opening / pi:.2f}π {sides} *{contrast:.0e} a={wedge.exponent:.2f}"
                )
                return wedge


def random_case(seed):
    """A case, its tolerance and a description."""
    draw = Draw(seed)
    tol, units = draw.tol, draw.units
    if draw.kind == "wedge":
        return draw.wedge().case(units), tol, " ".join(draw.words)
    description = draw.description()
    points, fields, disagreement = samples(description, tol, MOST_UNKNOWNS)
    if MARGIN * disagreement > tol:
        draw.words.append(f"(loosened from {tol:g})")
        tol = float(f"{1.05 * MARGIN * disagreement:.1e}")
    table = units.place(points), units.value(fields["u"])
    return Case(pose(description, units), table=lambda: table), tol, " ".join(draw.words)


if __name__ == "__main__":
    survey(random_case, *map(int, sys.argv[1:]))
