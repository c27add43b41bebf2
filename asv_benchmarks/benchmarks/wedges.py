"""Exact singular solutions, r^a sin(aθ + φ), at the tip of a wedge of one or two materials."""

from dataclasses import dataclass

import numpy as np
from numpy import cos, pi, sin
from scipy.optimize import brentq

import rfsolve as rf

from .problems import Case

HELD, INSULATED = 0, pi / 2


@dataclass
class Wedge:
    """The angles from ``start`` through ``opening``, in a box; in three dimensions, extruded.

    The first ``inner`` of them conduct ``contrast`` times as well. ``phases`` say whether each
    side is HELD or INSULATED. An opening of 2π has no sides: it is the corner of an inclusion,
    and the solution is odd (both HELD) or even about its bisector.
    """

    lower: np.ndarray
    upper: np.ndarray
    start: float
    opening: float
    inner: float
    contrast: float
    phases: tuple
    taper: float = 0

    @property
    def is_closed(self):
        return self.opening == 2 * pi

    @property
    def spans(self):
        """The angle in each material from the interface to where its phase holds."""
        return np.array([self.inner, self.opening - self.inner]) / (1 + self.is_closed)

    @property
    def exponent(self):
        """The least at which both the field and the flux are continuous."""

        def mismatch(a):
            first, second = (
                a * span + phase for span, phase in zip(self.spans, self.phases, strict=True)
            )
            return self.contrast * cos(first) * sin(second) + sin(first) * cos(second)

        grid = np.geomspace(1e-6, 20, 20_000)
        k = np.argmax(np.diff(np.sign(mismatch(grid))) != 0)
        return brentq(mismatch, grid[k], grid[k + 1], xtol=1e-15)

    def polar(self, x, y, direction):
        """The angle from a direction, between −π and π."""
        c, s = cos(direction), sin(direction)
        return np.arctan2(c * y - s * x, c * x + s * y)

    def branches(self, x, y, z=0):
        """The formula in each material."""
        a, (first, second) = self.exponent, self.phases
        rest, is_open = self.opening - self.inner, not self.is_closed
        inner = self.polar(x, y, self.start + self.inner / 2) + is_open * self.inner / 2
        outer = self.polar(x, y, self.start + self.inner + rest / 2) - is_open * rest / 2
        weights = sin(a * self.spans + self.phases)[::-1]
        weights = weights / np.abs(weights).max() if rest else (1, 0)
        radial = (x**2 + y**2) ** (a / 2) * (1 + self.taper * z)
        return weights[0] * radial * sin(a * inner + first), weights[1] * radial * sin(
            second - a * outer
        )

    def sector(self, start, end, units):
        """A shape that holds some angles, and reaches beyond the box."""
        if len(self.lower) == 2:
            angles = np.linspace(start, end, 5)
            return rf.Polygon(units.place([(0, 0), *3 * np.c_[cos(angles), sin(angles)]]))
        if np.allclose((start, end), (-pi / 2, 0)):
            return rf.Box(units.place((0, -3, -3)), units.place((3, 0, 3)))

        def level(*coords):
            x, y, _ = units.strip(coords)
            planes = sin(start) * x - cos(start) * y, cos(end) * y - sin(end) * x
            return (np.maximum if end - start < pi else np.minimum)(*planes)

        return rf.Implicit(level, units.place([-3] * 3), units.place([3] * 3))

    def case(self, units):
        box = domain = rf.Box(units.place(self.lower), units.place(self.upper))
        gap = 2 * pi - self.opening
        if gap:
            notch = self.sector(self.start - gap, self.start, units)
            domain = box - notch
        u, coords = rf.Field("u", domain), units.strip(domain.coords)
        k, (known, beyond) = units.strength, self.branches(*coords)
        if self.inner < self.opening:
            first = self.sector(self.start - gap / 2, self.start + self.inner, units)
            k, known = rf.where(first, self.contrast * k, k), rf.where(first, known, beyond)
        conditions = [rf.on(domain.boundary_of(box), u == units.value(known))]
        if gap:
            middle = self.start + self.opening / 2
            across = cos(middle) * coords[1] - sin(middle) * coords[0]
            for half, phase in zip((across < 0, across > 0), self.phases, strict=True):
                equation = u == units.offset if phase == HELD else rf.dn(u) == 0
                conditions.append(rf.on(domain.boundary_of(notch).where(half), equation))

        def exact(*points):
            x, y, *z = units.strip(points)
            is_first = (np.arctan2(y, x) - self.start + gap / 2) % (2 * pi) < self.inner + gap / 2
            return units.value(np.where(is_first, *self.branches(x, y, *z)))

        return Case(rf.Problem(rf.div(k * rf.grad(u)) == 0, conditions), exact)
