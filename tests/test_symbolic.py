"""Expressions, judged by their values against SymPy's."""

import math
import pickle

import numpy as np
import pytest
import scipy.special
import sympy

import rfsolve as rf
from rfsolve.symbolic import nodes
from rfsolve.symbolic.derivatives import partial
from rfsolve.symbolic.program import Program, by_axis, stack

DOMAIN = rf.Box((0.1, 0.1), (0.9, 0.9))
x, y = DOMAIN.coords
X, Y = sympy.symbols("x y", positive=True)
POINTS = DOMAIN.sample(7)
u, v = rf.Field("u", DOMAIN), rf.Field("v", DOMAIN, shape=2)


def values(expression):
    found = stack(Program(expression.nodes)(by_axis(POINTS, False)), len(POINTS))
    return found.reshape(*expression.shape, -1)


def oracle(formula):
    function = sympy.lambdify((X, Y), formula, "mpmath")
    return np.array([complex(function(*point)) for point in POINTS])


SAME_NAME = "sin cos tan sinh cosh tanh exp log sqrt cbrt"
FUNCTIONS = {
    **{getattr(np, name): getattr(sympy, name) for name in SAME_NAME.split()},
    **{
        getattr(np, f"arc{n}"): getattr(sympy, f"a{n}")
        for n in ["sin", "cos", "tan", "sinh", "tanh"]
    },
    **{getattr(scipy.special, n): getattr(sympy, n) for n in ["erf", "erfc", "erfi", "gamma"]},
    np.log1p: lambda z: sympy.log(1 + z),
    np.expm1: lambda z: sympy.exp(z) - 1,
    np.exp2: lambda z: 2**z,
    np.log2: lambda z: sympy.log(z, 2),
    np.log10: lambda z: sympy.log(z, 10),
    np.square: lambda z: z**2,
    np.reciprocal: lambda z: 1 / z,
    scipy.special.expit: lambda z: 1 / (1 + sympy.exp(-z)),
    scipy.special.logit: lambda z: sympy.log(z / (1 - z)),
    scipy.special.ndtr: lambda z: sympy.erfc(-z / sympy.sqrt(2)) / 2,
    scipy.special.erfcx: lambda z: sympy.exp(z**2) * sympy.erfc(z),
    scipy.special.dawsn: lambda z: sympy.sqrt(sympy.pi) / 2 * sympy.exp(-(z**2)) * sympy.erfi(z),
    scipy.special.gammaln: sympy.loggamma,
    scipy.special.expi: sympy.Ei,
    scipy.special.exp1: lambda z: -sympy.Ei(-z),
    **{
        getattr(scipy.special, f"{kind}{n}"): lambda z, kind=kind, n=n: getattr(
            sympy, f"bessel{kind}"
        )(n, z)
        for kind in "jyik"
        for n in (0, 1)
    },
}


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda f: f.__name__)
def test_ufuncs_differentiate(function):
    derivative = function(x * y).diff(x, 2, y)
    expected = oracle(FUNCTIONS[function](X * Y).diff(X, 2, Y))
    np.testing.assert_allclose(values(derivative), expected, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (x**y, X**Y),
        (np.arctan2(y, x), sympy.atan2(Y, X)),
        (np.hypot(x, y), sympy.sqrt(X**2 + Y**2)),
        (np.logaddexp(x, y), sympy.log(sympy.exp(X) + sympy.exp(Y))),
        (np.arccosh(1 + x * y), sympy.acosh(1 + X * Y)),
        (abs(x * y - 2) ** 3, (2 - X * Y) ** 3),
        (np.clip(x**2 * y, 0, np.inf), X**2 * Y),
        (np.where(x > 1, x, np.minimum(x**3 * y, 5)), X**3 * Y),
        (np.real(np.exp(1j * x * y)), sympy.cos(X * Y)),
        (abs(x + 1j * y), sympy.sqrt(X**2 + Y**2)),
        (scipy.special.jv(2.5, x * y), sympy.besselj(2.5, X * Y)),
    ],
)
def test_other_functions_differentiate(ours, theirs):
    np.testing.assert_allclose(values(ours.diff(x, y)), oracle(theirs.diff(X, Y)), rtol=1e-10)


@pytest.mark.parametrize("seed", range(15))
def test_random_expressions_differentiate(seed):
    rng = np.random.default_rng(seed)
    pool = [(x, X), (y, Y)]
    for _ in range(5):
        (a, sa), (b, sb) = pool[-1], pool[rng.integers(len(pool))]
        options = [
            (a * b + y, sa * sb + Y),
            (np.sin(a) - 2 * b, sympy.sin(sa) - 2 * sb),
            (a / (1 + b**2), sa / (1 + sb**2)),
        ]
        pool.append(options[rng.integers(3)])
    ours, theirs = pool[-1]
    np.testing.assert_allclose(values(ours.diff(x, y)), oracle(theirs.diff(X, Y)), atol=1e-10)


def test_index_conventions():
    w = rf.vector(x * y, x**3)
    px, py = POINTS.T
    np.testing.assert_allclose(values(rf.grad(w)[1, 0]), 3 * px**2)
    np.testing.assert_allclose(values(rf.div(rf.grad(w).T)), [0 * px, 0 * px + 1])
    np.testing.assert_allclose(values(rf.grad(w) @ w), [px * py**2 + px**4, 3 * px**3 * py])
    np.testing.assert_allclose(values(rf.trace(rf.grad(w) + rf.identity(2))), py + 2)
    np.testing.assert_allclose(values(rf.dot((1j, 2), w)), 1j * px * py + 2 * px**3)


def test_fractional_powers_linearise_at_zero():
    g = rf.grad(u)
    (residual,) = rf.div(rf.dot(g, g) ** 0.5 * g).nodes
    jets = nodes.unknown_jets([residual])
    factors = [partial([residual], jet)[0] for jet in jets]
    assert np.all(stack(Program(factors, jets)({}, None, np.zeros((len(jets), 1))), 1) == 0)


def test_shared_subexpressions_are_evaluated_once():
    calls = []
    f = rf.function(lambda s: calls.append(1) or s, x)
    np.testing.assert_allclose(values(np.sin(f) ** 2 + np.cos(f) ** 2), 1)
    assert len(calls) == 1


def test_a_long_sum_is_ordinary():
    total = sum(np.sin(k * x) / k**3 for k in range(1, 5001))
    k = np.arange(1, 5001)[:, None]
    expected = (np.cos(k * POINTS[:, 0]) / k**2).sum(axis=0)
    np.testing.assert_allclose(values(pickle.loads(pickle.dumps(total)).diff(x)), expected)
    assert len(repr(total)) < 300


def test_repr_reads_like_the_formula():
    assert repr(u.diff(x, 2) - (u + 1) * u.diff(y) == np.sin(x) / (2 * y)) == (
        "u_xx - (u + 1)*u_y == sin(x)/(2*y)"
    )
    assert repr(-((-x) ** 2) * v) == "[-(-x)**2*v[0], -(-x)**2*v[1]]"


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: u + v, "mismatched shapes"),
        (lambda: v * v, "rf.dot"),
        (lambda: v == (1, 2, 3), "mismatched shapes"),
        (lambda: u == (1, 2), "mismatched shapes"),
        (lambda: rf.div(u), "components"),
        (lambda: u + rf.Box((0, 0), (1, 1)).coords[0], "mixed domains"),
        (lambda: u.diff(rf.Interval(0, 1).coords[0]), "mixed domains"),
        (lambda: u.diff(2 * x), "domain.coords"),
        (lambda: u.diff(x, -1), "at least 0"),
        (lambda: u == np.nan, "NaN"),
        (lambda: bool(u == 0), "not a bool"),
        (lambda: 0 < x < 1, "not a bool"),
        (lambda: math.sin(x), "np.sin"),
        (lambda: np.interp(x, [0, 1], [0, 1]), "rf.function"),
        (lambda: u == (lambda s: s), "rf.function"),
        (lambda: rf.function(np.sin, x).diff(x), "cannot be differentiated"),
        (lambda: (x % 0.5 * u).diff(x), "cannot be differentiated"),
        (lambda: rf.function(np.sin, u), "no unknown"),
        (lambda: rf.dn(u).diff(x), "only on the boundary"),
    ],
)
def test_mistakes_name_their_cause(build, cause):
    with pytest.raises(rf.ProblemError, match=cause):
        build()
