"""scikit-fem: quadrilaterals of high order, with SciPy's Radau method in time.

Its meshes are at most quadratic, so the disk is the image of a square under an analytic map, which
enters the forms by hand.
"""

import itertools

import numpy as np
import scipy.linalg
import skfem
from skfem.helpers import dot, grad, mul

from .smooth import PROBLEMS, is_last_step

_MOST_STEPS = 10


def ladders(name):
    steppers = [{"tightening": t} for t in (0.3, 0.1)] if PROBLEMS[name].has_time else [{}]
    for order, stepper in itertools.product((8, 6, 7, 10, 12, 5, 4), steppers):
        cells = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 17, 20, 24)
        yield [{"order": order, "cells": count} | stepper for count in cells]


def solve(name, tol, seed, order, cells, tightening=1.0):
    problem = PROBLEMS[name]
    lines = np.linspace(problem.lower[-2:], problem.upper[-2:], cells + 1).T
    mesh, element = skfem.MeshQuad.init_tensor(*lines), skfem.ElementQuadP(order)
    basis = skfem.Basis(mesh, element, intorder=2 * order + 1)
    if problem.has_time:
        times, states = np.linspace(0.05, 0.95, 10), _evolve(problem, basis, tightening * tol)
    else:
        u = _on_disk(problem, basis, tol) if problem.is_disk else _poisson(problem, basis)

    def error():
        fine = skfem.Basis(mesh, skfem.ElementQuadP(order), intorder=2 * order + 6)
        points, weights = np.asarray(fine.global_coordinates()), fine.dx
        if problem.is_disk:
            points, _, area = _to_disk(*points)
            weights = weights * area
        points, weights = points.reshape(2, -1).T, weights.ravel()
        if not problem.has_time:
            return problem.error(points, np.ravel(fine.interpolate(u)), weights)
        values = np.ravel([fine.interpolate(states(t)) for t in times])
        points = np.column_stack([times.repeat(len(points)), np.tile(points, (len(times), 1))])
        return problem.error(points, values, np.tile(weights, len(times)))

    return error


def _trace(basis):
    """The boundary's unknowns, and a function that projects data onto them."""
    edge, fixed = basis.boundary(), basis.get_dofs().all()
    mass = skfem.BilinearForm(lambda u, v, _: u * v).assemble(edge)[fixed][:, fixed]
    factors, points = scipy.linalg.cho_factor(mass.toarray()), np.asarray(edge.global_coordinates())
    return fixed, lambda data: scipy.linalg.cho_solve(factors, _load(edge, data(*points))[fixed])


def _load(basis, values):
    return skfem.LinearForm(lambda v, _: values * v).assemble(basis)


def _stiffness(basis):
    return skfem.BilinearForm(lambda u, v, _: dot(grad(u), grad(v))).assemble(basis)


def _poisson(problem, basis):
    (fixed, project), u = _trace(basis), basis.zeros()
    u[fixed] = project(lambda x, y: problem.exact(np, x, y))
    load = _load(basis, problem.source(np, *np.asarray(basis.global_coordinates())))
    return skfem.solve(*skfem.condense(_stiffness(basis), load, x=u, D=fixed))


def _to_disk(a, b):
    """The points, the metric that gradients meet in the weak form, and the area factor."""
    root_a, root_b = np.sqrt(1 - a**2 / 2), np.sqrt(1 - b**2 / 2)
    x_a, x_b, y_a, y_b = root_b, -a * b / (2 * root_b), -a * b / (2 * root_a), root_a
    area, cross = x_a * y_b - x_b * y_a, -(x_a * x_b + y_a * y_b)
    metric = np.array([[x_b**2 + y_b**2, cross], [cross, x_a**2 + y_a**2]]) / area
    return np.array([a * root_b, b * root_a]), metric, area


def _on_disk(problem, basis, tol):
    points, metric, area = _to_disk(*np.asarray(basis.global_coordinates()))
    source, fixed, u = problem.source(np, *points), basis.get_dofs().all(), basis.zeros()
    for _ in range(_MOST_STEPS):
        now = basis.interpolate(u)
        values, flow = np.asarray(now), mul(metric, grad(now))
        (reaction, rate), conductivity = problem.react(values), 1 + problem.stiffening * values**2
        matrix = _tangent(
            conductivity * metric, 2 * problem.stiffening * values * flow, rate * area
        )
        residual = _residual(conductivity * flow, (reaction - source) * area)
        change = skfem.solve(
            *skfem.condense(matrix.assemble(basis), residual.assemble(basis), D=fixed)
        )
        u -= change
        if is_last_step(np.linalg.norm(change), np.linalg.norm(u), tol):
            break
    return u


def _tangent(diffusion, drift, rate):
    return skfem.BilinearForm(
        lambda u, v, _: dot(mul(diffusion, grad(u)) + drift * u, grad(v)) + rate * u * v
    )


def _residual(flux, rest):
    return skfem.LinearForm(lambda v, _: dot(flux, grad(v)) + rest * v)


def _evolve(problem, basis, tol):
    """The coefficients as a function of time. The state is M u, which needs no rate of data."""
    from scipy.integrate import solve_ivp

    (fixed, project), points = _trace(basis), np.asarray(basis.global_coordinates())
    free = basis.complement_dofs(fixed)
    mass = skfem.BilinearForm(lambda u, v, _: u * v).assemble(basis)[free].toarray()
    stiffness, inverse = _stiffness(basis)[free].toarray(), np.linalg.inv(mass[:, free])

    def whole(t, state):
        u = basis.zeros()
        u[fixed] = project(lambda x, y: problem.exact(np, t, x, y))
        u[free] = inverse @ (state - mass @ u)
        return u

    def rate(t, state):
        u = whole(t, state)
        forcing = (
            problem.source(np, t, *points) - problem.react(np.asarray(basis.interpolate(u)))[0]
        )
        return _load(basis, forcing)[free] - stiffness @ u

    first = _load(basis, problem.exact(np, 0.0, *points))[free]
    accuracy = {"rtol": tol, "atol": tol * np.abs(first).max(), "dense_output": True}
    path = solve_ivp(
        rate, (0, 1), first, "Radau", jac=-stiffness[:, free] @ inverse, **accuracy
    ).sol
    return lambda t: whole(t, path(t))
