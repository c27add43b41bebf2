"""Answers that cells cannot hold are refused with the reason, and the advice given is sound."""

import numpy as np
import pytest

import rfsolve as rf
from rfsolve import div, dot, grad, laplacian

ELL = rf.Polygon([(-1, -1), (0, -1), (0, 0), (1, 0), (1, 1), (-1, 1)])
(x, y), normal, lam = ELL.coords, ELL.normal, rf.Parameter("lam")
E, p = rf.Field("E", ELL, shape=2), rf.Field("p", ELL)
CURL, TANGENT = E[1].diff(x) - E[0].diff(y), rf.vector(-normal[1], normal[0])
CURL_CURL, WALL = rf.vector(CURL.diff(y), -CURL.diff(x)), rf.on(ELL.boundary, dot(E, TANGENT) == 0)
# The lowest Maxwell eigenvalues of that shape, by Dauge.
CUTOFFS = [1.47562, 3.53403]


def guide(domain):
    field, n = rf.Field("E", domain, shape=2), domain.normal
    walls = rf.on(domain.boundary, field[0] * n[1] == field[1] * n[0], div(field) == 0)
    return [-laplacian(field) == lam * field, walls]


GUIDES = {
    "a Laplacian": guide(ELL),
    "slopes": [-laplacian(E) == lam * E, WALL, rf.on(ELL.boundary, dot(rf.dn(E), normal) == 0)],
    "a curl alone": [lam * E == CURL_CURL, WALL],
    "a multiplier": [
        CURL_CURL + grad(p) == lam * E,
        div(E) == 0,
        WALL,
        rf.on(ELL.boundary, p == 0),
    ],
}


@pytest.mark.parametrize("name", GUIDES)
def test_maxwell_at_a_re_entrant_corner_is_refused(name):
    with pytest.raises(rf.ProblemError, match=r"re-entrant corner near x = 0, y = 0.*r\^-0.333"):
        rf.eigs(rf.Problem(GUIDES[name]), lam, 3, near=2)


def test_the_curl_as_a_scalar_has_its_values():
    problem = rf.Problem(-laplacian(p) == lam * p, rf.on(ELL.boundary, rf.dn(p) == 0))
    np.testing.assert_allclose(rf.eigs(problem, lam, 3, tol=1e-4)[0][1:], CUTOFFS, 1e-4)


def test_so_has_a_rounded_corner():
    fillet = rf.Box((0, -1e-4), (1e-4, 0)) - rf.Ball((1e-4, -1e-4), 1e-4)
    values, _ = rf.eigs(rf.Problem(guide(ELL | fillet)), lam, 2, tol=1e-3)
    np.testing.assert_allclose(values, CUTOFFS, 1e-3)


@pytest.mark.parametrize("is_fluid", [False, True])
def test_slip_at_such_a_corner_is_no_trouble(is_fluid):
    exact = rf.vector(np.sin(np.pi * x) * np.cos(np.pi * y), -np.cos(np.pi * x) * np.sin(np.pi * y))
    strain, force = grad(E) + grad(E).T, 2 * np.pi**2 * exact
    solid = [-div(strain) == force]
    fluid = [grad(p) - laplacian(E) == force + grad(x), div(E) == 0, rf.integral(p) == 0]
    slip = rf.on(ELL.boundary, dot(E, normal) == 0, dot(TANGENT, strain @ normal) == 0)
    solution = rf.solve(rf.Problem(fluid if is_fluid else solid, slip), tol=1e-3)
    assert np.abs(solution[E - exact](ELL.sample(200))).max() < 1e-2


def test_a_hinged_plate_there_is_ambiguous():
    hinges = rf.on(ELL.boundary, p == 0, laplacian(p) == 0)
    with pytest.raises(rf.ProblemError, match="two solutions"):
        rf.solve(rf.Problem(laplacian(laplacian(p)) == 1, hinges))


MARKET = rf.Time(0, 1) * rf.Interval(0, 400, names=("S",))
(t, S), V = MARKET.coords, rf.Field("V", MARKET)
PAYOFF = np.maximum(100 - S, 0)


def put(law, value=V):
    """``law`` takes the residual of Black and Scholes' equation, and the excess over the payoff."""
    pricing = 0.02 * S**2 * value.diff(S, 2) + 0.05 * (S * value.diff(S) - value)
    ends = (rf.on(part, value == PAYOFF) for part in (MARKET.initial, MARKET.boundary))
    return rf.Problem(law(value.diff(t) - pricing, value - PAYOFF) == 0, *ends)


@pytest.mark.parametrize("value", [V, V + PAYOFF], ids=["the value", "its excess"])
@pytest.mark.parametrize("law", [np.minimum, lambda a, b: a + b - np.sqrt(a * a + b * b)])
def test_an_american_put_hides_a_delta(law, value):
    with pytest.raises(rf.ProblemError, match=r"S = 100.*delta function"):
        rf.solve(put(law, value), tol=1e-3)


def test_a_penalty_prices_it():
    rise = np.exp(0.2 / 1000**0.5)
    chance = (np.exp(0.05 / 1000) - 1 / rise) / (rise - 1 / rise)
    tree = np.zeros(1002)
    for step in range(1000, -1, -1):
        held = np.exp(-0.05 / 1000) * (chance * tree[1:] + (1 - chance) * tree[:-1])
        tree = np.maximum(held, 100 - 100 * rise ** np.arange(-step, step + 1.0, 2))
    solution = rf.solve(put(lambda a, b: a - 1e4 * np.maximum(-b, 0)), tol=1e-3)
    assert solution(t=1, S=100) == pytest.approx(tree.item(), abs=0.03)


STRIP = rf.Time(0, 0.2) * rf.Interval(-1, 1)
(time, z), u = STRIP.coords, rf.Field("u", STRIP)


def test_a_kink_that_should_open_into_a_fan_is_refused():
    items = [u.diff(time) + u.diff(z) ** 2 / 2 == 0, rf.on(STRIP.initial, u == abs(z))]
    with pytest.raises(rf.ProblemError, match="not the viscosity solution"):
        rf.solve(rf.Problem(items, rf.on(STRIP.boundary, u == 1 - time / 2)), tol=1e-3)


def test_characteristics_that_leave_by_both_ends_need_no_condition():
    problem = rf.Problem(u.diff(time) + u * u.diff(z) == 0, rf.on(STRIP.initial, u == z))
    assert rf.solve(problem)(t=0.2, x=0.6) == pytest.approx(0.5, abs=1e-5)


def test_the_eikonal_equations_conditions_are_not_said_to_contradict():
    line = rf.Interval(-1, 1)
    distance = rf.Field("distance", line)
    items = abs(distance.diff(*line.coords)) == 1, rf.on(line.boundary, distance == 0)
    with pytest.raises(rf.ConvergenceError, match=r"^abs.* may have a kink"):
        rf.solve(rf.Problem(items), tol=1e-3)
