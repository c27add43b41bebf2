"""Every path through a factorisation inverts its matrix: Cholesky, pivoting, and float32."""

import numpy as np
import pytest
from benchmarks.problems import relative_error

import rfsolve as rf
from rfsolve.adapt.galerkin.newton import factorise
from rfsolve.adapt.galerkin.posedness import random_waves
from rfsolve.adapt.galerkin.rounds import first_space
from rfsolve.discrete.galerkin import factorization
from rfsolve.discrete.galerkin.derivation import weak_form
from rfsolve.discrete.galerkin.system import System
from rfsolve.linalg.dissection import dissect
from rfsolve.linalg.frontal import Elements, Multifrontal
from rfsolve.solvers.options import context_for


@pytest.mark.parametrize("kind", ["definite", "indefinite", "unsymmetric"])
@pytest.mark.parametrize(("side", "modes"), [(6, 5), (2, 150)])
def test_fronts_solve_as_a_dense_matrix_does(kind, side, modes, backend):
    rng, grid = np.random.default_rng(0), np.arange(side**2).reshape(side, side)
    pairs = np.vstack([np.column_stack([g[:-1].ravel(), g[1:].ravel()]) for g in (grid, grid.T)])
    fronts = dissect(pairs, np.full(len(pairs), modes), side**2)
    turns = np.argsort([face for front in fronts for face in front.faces])
    dense, blocks = np.zeros((len(pairs) * modes,) * 2), {}
    for cell in range(side**2):
        own = (modes * turns[(pairs == cell).any(axis=1), None] + np.arange(modes)).ravel()
        block = rng.normal(size=(len(own),) * 2) / len(own) ** 0.5
        block = block if kind == "unsymmetric" else block + block.T
        block += 4 * np.diag((-1.0) ** (own * (kind == "indefinite")))
        dense[np.ix_(own, own)] += block
        blocks[cell] = own, backend.asarray(block)
    counts = [modes * len(front.faces) for front in fronts]
    elements = Elements(fronts, counts, blocks, np.ones(len(dense)), kind != "unsymmetric")
    factors = Multifrontal(elements, backend, lambda entries: None)
    loads = rng.normal(size=(len(dense), 2))
    for transposed, matrix in enumerate([dense, dense.T]):
        found = backend.to_host(factors.solve(backend.asarray(loads), bool(transposed)))
        np.testing.assert_allclose(found, np.linalg.solve(matrix, loads), atol=1e-12)


def stress(u):
    return rf.grad(u) + rf.grad(u).T + rf.div(u) * np.eye(u.shape[0])


def factors_of(problem, backend="numpy", may_be_rough=False):
    context = context_for(1e-3, backend, None, 0, None, None)
    space = first_space(weak_form(problem), context.tol)
    system = System(space, random_waves(space.form, context.rng))
    return factorise(system, np.zeros(space.size), 0.0, context, may_be_rough)


@pytest.mark.parametrize("sign", [1, -1e9])
@pytest.mark.parametrize(
    "conditions",
    [
        lambda u, t: [t == 0],
        lambda u, t: [3 * t[1] + u[1] == 0, t[0] == 0],
        lambda u, t: [u[1] == 0, t[0] == 0],
        lambda u, t: [u[0] + 2 * u[1] == 0, 2 * t[0] - t[1] == 0],
        lambda u, t: [t[0] + u[1] == 0, t[1] == 0],
    ],
    ids=["free", "out of order", "a roller", "an oblique roller", "not self-adjoint"],
)
def test_conditions_of_any_kind_and_order_are_inverted(conditions, sign, backend):
    bracket = rf.Box((0, 0), (2, 1)) | rf.Box((0, 0), (1, 2))
    u, held = rf.Field("u", bracket, shape=2), bracket.face(x=0)
    problem = rf.Problem(
        sign * rf.div(stress(u)) == 0,
        rf.on(held, u == 0),
        rf.on(bracket.boundary - held, *conditions(u, stress(u) @ bracket.normal)),
    )
    factors = factors_of(problem, backend)
    states, goals = np.random.default_rng(0).normal(size=(2, 2, factors.system.space.size))
    loads = factors.system.change(states, factors.at)
    np.testing.assert_allclose(factors.solve(loads), states, atol=1e-7)
    np.testing.assert_allclose(factors.solve_adjoint(goals) @ loads.T, goals @ states.T, atol=1e-6)


def bent(length, is_held=True):
    """A notched strip under the tractions of pure bending, and its displacement."""
    strip = rf.Box((0, 0), (length, 1)) - rf.Box((0.4 * length, 0.7), (0.6 * length, 2))
    u, held = rf.Field("u", strip, shape=2), strip.face(x=0)

    def exact(x, y):
        return [3 * x * y, -(3 * x**2 + y**2) / 2]

    known = rf.vector(exact(*strip.coords))
    loaded = (stress(u) - stress(known)) @ strip.normal == 0
    conditions = [
        rf.on(held, u == known if is_held else loaded),
        rf.on(strip.boundary - held, loaded),
    ]
    return rf.Problem(rf.div(stress(u)) == 0, *conditions), exact


@pytest.mark.parametrize(("length", "needs_double"), [(2, False), (400, True)])
def test_float32_is_kept_only_where_it_costs_no_accuracy(length, needs_double, monkeypatch):
    monkeypatch.setattr(factorization, "_LEAST_SINGLE", 0)
    problem, exact = bent(length)
    assert factors_of(problem, may_be_rough=True).needs_double == needs_double
    points = problem.domain.sample(1000, seed=0)
    found = rf.solve(problem, tol=1e-6)(points)
    assert relative_error(found, np.column_stack(exact(*points.T))) < 1e-6


def test_float32_does_not_hide_a_loose_body(monkeypatch):
    monkeypatch.setattr(factorization, "_LEAST_SINGLE", 0)
    with pytest.raises(rf.ProblemError, match="not unique"):
        rf.solve(bent(2, is_held=False)[0], tol=1e-4)


@pytest.mark.parametrize("contrast", [1e2, 1e7, 1e10])
def test_float32_does_not_pin_a_floating_conductor(contrast, monkeypatch):
    monkeypatch.setattr(factorization, "_LEAST_SINGLE", 0)
    bar = rf.Box((0, 0), (3, 1))
    (x, _), u, ends = bar.coords, rf.Field("u", bar), bar.face(x=0) | bar.face(x=3)
    k = rf.where(rf.Box((1, -1), (1.5, 2)), contrast, 1) * rf.where(x > 1.2, 1, 2)
    problem = rf.Problem(
        rf.div(k * rf.grad(u)) == 0,
        rf.on(ends, u == x),
        rf.on(bar.boundary - ends, rf.dn(u) == 0),
    )
    resistances = np.cumsum([0, 1 / 2, 0.1 / contrast, 0.3 / contrast, 1.5])
    points = bar.sample(1000, seed=0)
    exact = np.interp(points[:, 0], [0, 1, 1.2, 1.5, 3], 3 * resistances / resistances[-1])
    assert relative_error(rf.solve(problem, tol=1e-3)(points), exact) < 1e-3
