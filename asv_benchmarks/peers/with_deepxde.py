"""DeepXDE on PyTorch, in float64: Adam, then L-BFGS until its time is up."""

import contextlib
import io
import os
import time

import numpy as np
import torch

from .smooth import PROBLEMS

os.environ["DDE_BACKEND"] = "pytorch"
import deepxde as dde

dde.config.set_default_float("float64")
SECONDS = float(os.environ.get("DEEPXDE_SECONDS", 12))


def ladders(name):
    for layers in ([20, 20], [32, 32, 32]):
        yield [{"layers": layers, "points": 500, "boundary_weight": 100}]


def solve(name, tol, seed, layers, points, boundary_weight):
    problem, started = PROBLEMS[name], time.perf_counter()
    dde.config.set_random_seed(seed)
    model = dde.Model(
        _data(problem, points),
        dde.nn.FNN([len(problem.lower), *layers, 1], "tanh", "Glorot normal"),
    )
    weights = [1] + [boundary_weight] * (1 + problem.has_time)
    with contextlib.redirect_stdout(io.StringIO()):
        model.compile("adam", lr=3e-3, loss_weights=weights)
        model.train(iterations=300)
        dde.optimizers.set_LBFGS_options(gtol=0, maxiter=10**6)
        # The clock is read once a step.
        dde.optimizers.LBFGS_options.update(iter_per_step=100, fun_per_step=125)
        model.compile("L-BFGS", loss_weights=weights)
        model.train(callbacks=[dde.callbacks.Timer((SECONDS - time.perf_counter() + started) / 60)])

    def error():
        fresh = problem.fresh_points()
        return problem.error(fresh, model.predict(_time_last(problem, fresh))[:, 0])

    return error


def _time_last(problem, points, shift=-1):
    return np.roll(points, shift, axis=1) if problem.has_time else points


def _data(problem, count):
    def residual(x, u):
        slopes = [dde.grad.jacobian(u, x, j=axis) for axis in range(x.shape[1])]
        laplacian = sum(dde.grad.hessian(u, x, i=axis, j=axis) for axis in (0, 1))
        source = problem.source(torch, *x.detach().roll(int(problem.has_time), 1).T)[:, None]
        total = sum(slopes[2:]) - laplacian + problem.react(u)[0] - source
        if k := problem.stiffening:
            total -= k * u * (u * laplacian + 2 * (slopes[0] ** 2 + slopes[1] ** 2))
        return total

    def given(x):
        return problem.exact(np, *_time_last(problem, x, 1).T)[:, None]

    shape = dde.geometry.Rectangle(problem.lower[-2:], problem.upper[-2:])
    shape = dde.geometry.Disk((0, 0), 1) if problem.is_disk else shape
    if problem.has_time:
        shape = dde.geometry.GeometryXTime(shape, dde.geometry.TimeDomain(0, 1))
    conditions = [dde.icbc.DirichletBC(shape, given, lambda _, on_boundary: on_boundary)]
    if not problem.has_time:
        return dde.data.PDE(shape, residual, conditions, count, count // 4)
    conditions.append(dde.icbc.IC(shape, given, lambda _, is_initial: is_initial))
    return dde.data.TimePDE(shape, residual, conditions, count, count // 2, count // 4)
