"""Problems as plain data, from which both rfsolve's statement and a peer's can be built."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Box:
    lower: tuple
    upper: tuple

    @property
    def bounds(self):
        return self.lower, self.upper

    def contains(self, points):
        return ((self.lower < points) & (points < self.upper)).all(axis=1)


@dataclass(frozen=True)
class Ball:
    """In three dimensions, a centre with only two coordinates makes a cylinder along z."""

    center: tuple
    radius: float

    def contains(self, points):
        return np.linalg.norm(points[:, : len(self.center)] - self.center, axis=1) < self.radius


@dataclass(frozen=True)
class Polygon:
    """The vertices run anticlockwise."""

    vertices: tuple

    @property
    def bounds(self):
        return np.min(self.vertices, axis=0), np.max(self.vertices, axis=0)

    def contains(self, points):
        rays = (np.array(self.vertices) - points[:, None]) @ [1, 1j]
        return np.angle(np.roll(rays, -1, axis=1) / rays).sum(axis=1) > np.pi


@dataclass(frozen=True)
class Half:
    """The half-space above a level, or with a negative sign below it."""

    axis: int
    level: float
    sign: int = 1

    def contains(self, points):
        return self.sign * (points[:, self.axis] - self.level) > 0


@dataclass(frozen=True)
class Body:
    """A union of solids, less some holes."""

    solids: tuple
    holes: tuple = ()

    @property
    def bounds(self):
        corners = np.concatenate([solid.bounds for solid in self.solids])
        return corners.min(axis=0), corners.max(axis=0)

    @property
    def dimension(self):
        return len(self.bounds[0])

    def contains(self, points):
        solid, hollow = (
            np.any([shape.contains(points) for shape in shapes], axis=0)
            for shapes in (self.solids, self.holes)
        )
        return solid & ~hollow

    def sample(self, count):
        rng, points = np.random.default_rng(12345), np.empty((0, self.dimension))
        while len(points) < count:
            pool = rng.uniform(*self.bounds, (count, self.dimension))
            points = np.concatenate([points, pool[self.contains(pool)]])
        return points[:count]


@dataclass(frozen=True)
class Plane:
    axis: int
    level: float


@dataclass(frozen=True)
class Side:
    """The boundary that lies on a plane or on one of the body's shapes, within some half-spaces.

    With neither, it is what the other sides leave.
    """

    on: Plane | Box | Ball | Polygon | None = None
    within: tuple = ()


@dataclass(frozen=True)
class Fixed:
    """u = value + slope · x."""

    side: Side
    value: float | tuple = 0
    slope: tuple | None = None


@dataclass(frozen=True)
class Flux:
    """The inward flux, or the traction, is load − transfer · u."""

    side: Side
    load: float | tuple = 0
    transfer: float = 0


@dataclass(frozen=True)
class Material:
    """``stiffness`` is a conductivity or a shear modulus. With no shape, it fills what is left."""

    shape: Box | Ball | Half | Body | None = None
    stiffness: float = 1
    source: float | tuple = 0


@dataclass(frozen=True)
class Linear:
    """−div(flux) + velocity · grad(u) + reaction · u = source, for a field called ``name``.

    With ``lame``, the ratio λ/μ, u is a displacement and the flux a stress. Where materials
    overlap, the first counts. ``size`` is that of the largest element.
    """

    body: Body
    size: float
    conditions: tuple
    materials: tuple = (Material(),)
    lame: float | None = None
    velocity: tuple | None = None
    reaction: float = 0
    name: str = "u"


@dataclass(frozen=True)
class Modes(Linear):
    """The lowest modes of the operator, each of unit L2 norm."""

    count: int = 6


@dataclass(frozen=True)
class Channel:
    """Steady flow along x, from a parabola across ``inlet`` in y to a free outlet."""

    body: Body
    size: float
    viscosity: float
    inlet: tuple
    mean_speed: float


@dataclass(frozen=True)
class Cavity:
    """Free convection in the unit square, between T = 1/2 at x = 0 and T = −1/2 at x = 1."""

    size: float
    prandtl: float
    rayleigh: float
    body: Body = Body((Box((0, 0), (1, 1)),))
