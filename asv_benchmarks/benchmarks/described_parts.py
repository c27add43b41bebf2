"""The real parts once more, described for NGSolve apart from their statements in ``parts.py``.

``python -m benchmarks.described_parts [names]`` computes their references, and shows their quality.
"""

import sys
from math import cos, pi, sin

from .descriptions import (
    Ball,
    Body,
    Box,
    Cavity,
    Channel,
    Fixed,
    Flux,
    Half,
    Linear,
    Material,
    Modes,
    Plane,
    Polygon,
    Side,
)
from .problems import ROWS
from .samples import samples

SHEAR, SOLID, PLANE_STRESS = 210e9 / 2.6, 0.6 / 0.4, 0.6 / 0.7
REST = Side()
FREE, GROUNDED = Flux(REST), Fixed(REST)


def face(axis, level):
    return Side(Plane("xyz".index(axis), level))


def square(half):
    return Box((-half, -half), (half, half))


def cantilever(body, size, clamped, loaded, load, lame=SOLID):
    conditions = Fixed(clamped), Flux(loaded, load), FREE
    return Linear(body, size, conditions, (Material(stiffness=SHEAR),), lame)


def torsion(body, size):
    return Linear(body, size, (GROUNDED,), (Material(source=1),))


FINS = [Box((a, 0, 4), (a + 2, 40, 24)) for a in (2, 13.5, 24.5, 36)]
CUBE, STRIP = Box((-1, -1, -1), (1, 1, 1)), Box((-1, 1), (1, 1.035))
DESCRIPTIONS = {
    "D1": Linear(
        Body((Box((0, 0, 0), (40, 40, 4)), *FINS)),
        6,
        (Flux(face("z", 0), 20 / 1600), Flux(REST, 5e-5 * 25, transfer=5e-5)),
        (Material(stiffness=0.2),),
        name="T",
    ),
    "D2": Linear(
        Body((square(100),)),
        10,
        (GROUNDED,),
        (
            Material(Body((square(40),), (square(20), Box((10, -2), (50, 2)))), 1e-3),
            Material(Box((-18, -10), (-8, 10)), source=4e-7 * pi),
            Material(Box((-52, -10), (-42, 10)), source=-4e-7 * pi),
            Material(),
        ),
        name="A",
    ),
    "D4": cantilever(
        Body((Box((0, 0), (1, 0.05)),)), 0.025, face("x", 0), face("x", 1), (0, -1e6), PLANE_STRESS
    ),
    "D5": cantilever(
        Body((Box((0, 0, 0), (60, 10, 30)), Box((0, 0, 0), (10, 60, 30)))),
        10,
        face("y", 60),
        face("x", 60),
        (0, -1e6, 0),
    ),
    "D6": cantilever(
        Body((Box((0, 0, 0), (100, 40, 8)),), (Ball((70, 20), 6),)),
        10,
        face("x", 0),
        face("x", 100),
        (1e7, 0, 0),
    ),
    "D7": torsion(Body((CUBE,), (Box((0, 0, 0), (1, 1, 1)),)), 0.4),
    "D8": torsion(
        Body((Polygon(tuple((cos(k * pi / 32), sin(k * pi / 32)) for k in range(64))),)), 0.2
    ),
    "D9": Linear(
        Body((CUBE,)),
        0.3,
        (Fixed(face("x", -1)), Flux(face("x", 1), 1), FREE),
        (Material(Ball((0.1, 0.2, 0), 0.5), 100), Material()),
        name="T",
    ),
    "D10": Channel(
        Body((Box((-2, 0), (15, 1.9423)),), (Box((-3, -1), (0, 0.9423)),)),
        0.5,
        viscosity=0.02,
        inlet=(0.9423, 1.9423),
        mean_speed=1,
    ),
    "D11": Cavity(0.04, prandtl=0.71, rayleigh=1e6),
    "D12": Channel(
        Body((Box((0, 0), (2.2, 0.41)),), (Ball((0.2, 0.2), 0.05),)),
        0.06,
        viscosity=1e-3,
        inlet=(0, 0.41),
        mean_speed=0.2,
    ),
    "D13": Linear(
        Body((Box((0, 0), (30, 30)),), (STRIP,)),
        3,
        (Fixed(Side(STRIP), 1), Flux(face("x", 0)), GROUNDED),
        (Material(Half(1, 1, -1), 4.4), Material()),
        name="V",
    ),
    "D14": Modes(
        Body((Box((0, 0, 0), (1, 0.1, 0.05)),)), 0.05, (Fixed(face("x", 0)), FREE), lame=SOLID
    ),
}


def reference(name):
    return samples(DESCRIPTIONS[name], ROWS[name].tol, most_unknowns=400_000)


if __name__ == "__main__":
    for name in sys.argv[1:] or DESCRIPTIONS:
        share = reference(name).disagreement / ROWS[name].tol
        print(f"{name:4} two resolutions differ by {share:.2g} tol", flush=True)
