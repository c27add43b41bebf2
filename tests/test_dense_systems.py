"""Large systems of ordinary equations in which every unknown drives every other."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import rfsolve as rf
from rfsolve.symbolic import derivatives, nodes

SPAN = rf.Time(0, 1)
(t,) = SPAN.coords


def matrix(size, seed=0):
    return np.random.default_rng(seed).normal(size=(size, size)) / np.sqrt(size)


def reference(rate, start):
    return solve_ivp(rate, (0, 1), start, "DOP853", rtol=1e-11, atol=1e-12).y[:, -1]


@pytest.mark.parametrize(("size", "factor"), [(120, 1.0), (30, 1j)])
def test_a_dense_linear_system(size, factor):
    a, v = factor * matrix(size), rf.Field("v", SPAN, shape=size, dtype=type(factor))
    solution = rf.solve(rf.Problem(v.diff(t) == a @ v, rf.on(SPAN.initial, v == 1)))
    np.testing.assert_allclose(solution(t=1), expm(a).sum(axis=1), atol=1e-6)


def test_coupled_oscillators():
    own, start = matrix(40)[:2] * 6
    v = rf.Field("v", SPAN, shape=40)
    pulls = rf.vector([sum(np.sin(other - phase) for other in v) / 20 for phase in v])
    problem = rf.Problem(v.diff(t) == own + pulls, rf.on(SPAN.initial, v == start))
    expected = reference(lambda _, y: own + np.sin(y - y[:, None]).sum(axis=1) / 20, start)
    np.testing.assert_allclose(rf.solve(problem)(t=1), expected, atol=1e-5)


def test_a_network_with_forcing_a_mass_matrix_and_coupled_initial_values():
    a, mass = matrix(40), np.eye(40) + matrix(40, 1) / 4
    v = rf.Field("v", SPAN, shape=40)
    equation = (mass @ v).diff(t) == np.cos(3 * t) * np.tanh(a @ v) - v**3
    solution = rf.solve(rf.Problem(equation, rf.on(SPAN.initial, mass @ v == 1)))
    expected = reference(
        lambda s, y: np.linalg.solve(mass, np.cos(3 * s) * np.tanh(a @ y) - y**3),
        np.linalg.solve(mass, np.ones(40)),
    )
    np.testing.assert_allclose(solution(t=1), expected, atol=1e-5)


def test_the_work_is_in_proportion_to_the_entries(monkeypatch):
    counts, chain, walk = [], derivatives._chain, nodes.walk

    def counted_walk(*args):
        counts.append(len(order := walk(*args)))
        return order

    monkeypatch.setattr(nodes, "walk", counted_walk)
    monkeypatch.setattr(derivatives, "_chain", lambda *args: counts.append(1) or chain(*args))

    def work(size):
        counts.clear()
        v = rf.Field("v", SPAN, shape=size)
        equation = v.diff(t) == np.sin(t) * np.tanh(matrix(size) @ v)
        rf.solve(rf.Problem(equation, rf.on(SPAN.initial, v == 1)))
        return sum(counts)

    assert work(40) < 4.5 * work(20)


def test_max_time_is_heeded_while_the_jacobian_is_derived():
    v = rf.Field("v", SPAN, shape=40)
    problem = rf.Problem(v.diff(t) == matrix(40) @ v, rf.on(SPAN.initial, v == 1))
    with pytest.raises(rf.ConvergenceError, match="max_time"):
        rf.solve(problem, max_time=1e-6)
