"""Factorisations are kept for other loads and for adjoints, and equal cells share their work."""

import numpy as np
import pytest
from benchmarks.problems import manufactured, square

import rfsolve as rf
from rfsolve.adapt.collocation import survey
from rfsolve.adapt.collocation.gauss_newton import converge
from rfsolve.adapt.collocation.start import zero_on
from rfsolve.adapt.galerkin.newton import factorise
from rfsolve.adapt.galerkin.posedness import random_waves
from rfsolve.adapt.galerkin.rounds import first_space
from rfsolve.discrete.collocation.partition import cut
from rfsolve.discrete.collocation.system import CollocationSystem
from rfsolve.discrete.galerkin.derivation import weak_form
from rfsolve.discrete.galerkin.system import System
from rfsolve.geometry.partition import leaves, map_leaves
from rfsolve.solvers.options import context_for
from rfsolve.symbolic.nodes import Jet


@pytest.mark.parametrize("speed", [0, 30])
def test_a_weak_forms_factors_serve_any_load_and_any_goal(speed, backend):
    plate = rf.Box((0, 0), (2, 1)) - rf.Ball((0.7, 0.4), 0.2)
    (x, _), u, load = plate.coords, rf.Field("u", plate), rf.Parameter("load")
    problem = rf.Problem(
        speed * u.diff(x) - rf.laplacian(u) == load,
        rf.on(plate.boundary, rf.dn(u) + u == 0),
        rf.integral(u) == 1,
    )
    context = context_for(1e-4, backend, None, 0, None, None)
    space = first_space(weak_form(problem), context.tol)
    system = System(space, random_waves(space.form, context.rng))
    factors = factorise(system, np.zeros(space.size), 0.0, context)
    states, goals = context.rng.normal(size=(2, 3, space.size))
    loads = system.change(states, factors.at)
    np.testing.assert_allclose(factors.solve(loads), states, atol=1e-5)
    np.testing.assert_allclose(factors.solve_adjoint(goals) @ loads.T, goals @ states.T, atol=1e-4)
    assert context.steps == 1


def halved(space):
    return space.on(map_leaves(space.mesh, lambda cell: cut(space.form, cell, {0: 0.5, 1: 0.5})))


def wave(x, y):
    return np.sin(2 * x + 1) * np.cos(y)


def fitted(space, context, earlier=None):
    """A fit by least squares, with its error against the wave."""
    system = CollocationSystem(space, context, earlier and earlier.system)
    fit = converge(system, zero_on(space.form), context.tol, earlier=earlier)
    points = context.rng.uniform(-1, 1, (200, 2))
    values = fit.step.expansion.jets([Jet(space.form.symbols[0], ())], points)[0]
    return fit, np.abs(values - wave(*points.T)).max()


@pytest.mark.parametrize(("conductivity", "distinct"), [(lambda x: 1, 9), (lambda x: 2 + x, 12)])
def test_equal_cells_of_least_squares_share_their_factors(conductivity, distinct):
    domain, context = square(), context_for(1e-8, "numpy", None, 0, None, None)
    k = conductivity(domain.coords[0])
    problem = manufactured(domain, lambda u: rf.div(k * rf.grad(u)), wave).problem
    fit, error = fitted(halved(halved(survey.first_space(problem, "sin", context))), context)
    assert error < 1e-8
    assert len({id(cell.qr) for cell in fit.factors.cells}) == distinct


def test_least_squares_keeps_the_factors_of_cells_that_refinement_leaves():
    context = context_for(1e-8, "numpy", None, 0, None, None)
    problem = manufactured(square(), rf.laplacian, wave).problem
    space = halved(survey.first_space(problem, "sin", context))
    coarse, first = fitted(space, context)[0], next(iter(leaves(space.mesh)))
    before = [cell.qr for cell in coarse.factors.cells]
    mesh = map_leaves(space.mesh, lambda c: cut(space.form, c, {0: 0.5}) if c is first else c)
    fine, error = fitted(space.on(mesh), context, coarse)
    assert error < 1e-7
    assert [cell.qr in before for cell in fine.factors.cells] == [False, False, True, True, True]
