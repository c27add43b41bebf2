"""Equations that are singular on a face, as on an axis of revolution, by the weak form."""

import numpy as np
import pytest
from numpy import cos, exp
from scipy.special import j0, j1, jn_zeros
from truth import solved

import rfsolve as rf

CAN, LINE = rf.Box((0, 0), (1, 1), names=("r", "z")), rf.Interval(0, 1)
(r, z), (x,) = CAN.coords, LINE.coords
u, w, v = rf.Field("u", CAN), rf.Field("w", LINE), rf.Field("v", CAN, shape=2)
AXIS, CENTRE, END = CAN.face(r=0), LINE.face(x=0), LINE.face(x=1)


def weakly(*items, **formulas):
    assert solved(*items, formulas=formulas).stats.formulation == "weak form"


def laplacian(f):
    return f.diff(r, 2) + f.diff(r) / r + f.diff(z, 2)


SPELLINGS = {
    "expanded": laplacian(u) == 0,
    "a divergence": rf.div(r * rf.grad(u)) == 0,
    "divided": (r * u.diff(r)).diff(r) / r + u.diff(z, 2) == 0,
    "an energy": rf.minimize(r * rf.dot(rf.grad(u), rf.grad(u))),
}


@pytest.mark.parametrize("stated", [[], rf.on(AXIS, rf.dn(u) == 0)], ids=["none", "symmetry"])
@pytest.mark.parametrize("name", SPELLINGS)
def test_any_spelling_with_or_without_a_condition(name, stated):
    def exact(r, z):
        return j0(2 * r) * exp(2 * z)

    weakly(SPELLINGS[name], rf.on(CAN.boundary - AXIS, u == exact(r, z)), stated, u=exact)


@pytest.mark.parametrize("given", [CAN.boundary, CAN.boundary - AXIS], ids=["zero", "none"])
def test_the_first_harmonic(given):
    def exact(r, z):
        return j1(2 * r) * exp(2 * z)

    weakly(laplacian(u) == u / r**2, rf.on(given, u == exact(r, z)), u=exact)


def test_lane_and_emden():
    equation = w.diff(x, 2) + 2 / x * w.diff(x) + w**5 == 0
    weakly(equation, rf.on(END, w == 0.75**0.5), w=lambda x: (1 + x**2 / 3) ** -0.5)


def test_a_slope_that_vanishes_only_as_a_root():
    equation = (x * abs(w.diff(x)) * w.diff(x)).diff(x) == -x
    items = equation, rf.on(CENTRE, w.diff(x) == 0), rf.on(END, w == 0)
    solved(items, formulas={"w": lambda x: 2**0.5 / 3 * (1 - x**1.5)}, tol=1e-5)


def test_a_coefficient_that_has_only_a_limit_at_an_end():
    equation = (np.sin(x) / x * (1 + w**2) * w.diff(x)).diff(x) == (
        np.sin(x) * (1 + x**4) * 2
    ).diff(x)
    weakly(equation, rf.on(CENTRE, w.diff(x) == 0), rf.on(END, w == 1), w=lambda x: x**2)


def test_a_cusp():
    equation = w.diff(x, 2) + 2 / x * (w.diff(x) + w) == w
    weakly(equation, rf.on(END, w == exp(-1)), w=lambda x: exp(-x))


def test_an_end_that_is_not_singular_enough_keeps_its_condition():
    equation = (np.sqrt(x) * w.diff(x)).diff(x) == 1.5 * np.sqrt(x)
    items = equation, rf.on(CENTRE, w.diff(x) == 0), rf.on(END, w == 0.5)
    solved(*items, formulas={"w": lambda x: x**2 / 2})


def swirl_free(r, z):
    return -r * exp(z) * (1 / 2 - r**2 / 4), exp(z) * (1 - r**2)


@pytest.mark.parametrize("stated", [[], rf.on(AXIS, v[0] == 0, rf.dn(v[1]) == 0)])
def test_a_flow(stated):
    p = rf.Field("p", CAN)
    (radial, axial), excess = v - rf.vector(*swirl_free(r, z)), p - cos(r) * z
    weakly(
        laplacian(radial) - radial / r**2 == excess.diff(r),
        laplacian(axial) == excess.diff(z),
        rf.div(v) + v[0] / r == 0,
        rf.on(CAN.boundary - AXIS, v == swirl_free(r, z)),
        rf.on(CAN.at((0.5, 0.5)), excess == 0),
        stated,
        v=swirl_free,
        p=lambda r, z: cos(r) * z,
    )


@pytest.mark.parametrize("is_stated", [False, True])
def test_a_solid(is_stated):
    own = v - rf.vector(*swirl_free(r, z))
    swelling = 3 * (rf.div(own) + own[0] / r)
    stress = rf.grad(own) + rf.grad(own).T + swelling * np.eye(2)
    hoop = 2 * own[0] / r + swelling
    weakly(
        rf.div(stress) + rf.vector(stress[0, 0] - hoop, stress[0, 1]) / r == 0,
        rf.on(CAN.face(z=0), own == 0),
        rf.on(CAN.face(r=1) | CAN.face(z=1), stress @ CAN.normal == 0),
        [rf.on(AXIS, v[0] == 0, stress[0, 1] == 0)] * is_stated,
        v=swirl_free,
    )


def test_the_spectra_of_bessel_and_legendre():
    lam, span = rf.Parameter("lam"), rf.Interval(-1, 1)
    (s,), y = span.coords, rf.Field("y", span)
    for items, exact in (
        ([-w.diff(x, 2) - w.diff(x) / x == lam * w, rf.on(END, w == 0)], jn_zeros(0, 3) ** 2),
        ([-((1 - s**2) * y.diff(s)).diff(s) + y == lam * y], [1, 3, 7]),
    ):
        values, modes = rf.eigs(rf.Problem(items), lam, 3, tol=1e-8)
        assert values == pytest.approx(exact, rel=1e-8)
        assert modes[0].stats.formulation == "weak form"


@pytest.mark.parametrize("tol", [1e-3, 1e-8])
@pytest.mark.parametrize("condition", [w == 0.5, w.diff(x) == 0], ids=["a value", "a slope"])
def test_a_condition_that_the_axis_cannot_take_is_refused(condition, tol):
    items = (x * w.diff(x)).diff(x) == 1, rf.on(END, w == 1), rf.on(CENTRE, condition)
    with pytest.raises(rf.ProblemError, match="needs no condition"):
        rf.solve(rf.Problem(items), tol=tol)


@pytest.mark.parametrize("tol", [1e-4, 1e-6])
@pytest.mark.parametrize("dimension", [2, 3])
def test_a_field_that_is_not_smooth_on_the_axis(dimension, tol):
    equation = (x ** (dimension - 1) * (w - (1 - x**1.5)).diff(x)).diff(x) == 0
    solved(equation, rf.on(END, w == 0), formulas={"w": lambda x: 1 - x**1.5}, tol=tol)
