"""Losses, training steps and kernels on the paper's equations, with the true error beside speed."""

import rfsolve as rf

from .common import BACKENDS, backend_or_skip
from .problems import ROWS

XAVIER = {"init": "xavier", "outer_init": "xavier"}
# The row of the standard problems, the model, and the interior and boundary points.
LOSSES = {
    "100 features": ("B1", rf.RandomFeatures(100, bias=False), 10_000, 100),
    "1000 features": ("A3", rf.RandomFeatures(1000), 10_000, 500),
    "NTK network": ("B1", rf.Network(1000, ntk_scaling=True), 100, 20),
    "4 x 12 network": ("A3", rf.Network((12,) * 4, **XAVIER), 1500, 1000),
    "4 x 100 network": ("B12", rf.Network((100,) * 4, **XAVIER), 256, 32),
}


class _OnLoss:
    """Every timed call ends in a number on the host, so a GPU has finished by then."""

    param_names = ("loss", "backend")

    def setup(self, name, backend):
        backend_or_skip(backend)
        row, model, *points = LOSSES[name]
        self.case = ROWS[row].build()
        self.build = lambda: rf.Loss(self.case.problem, model, *points, backend=backend)
        self.loss = self.build()
        self.theta = self.loss.theta0


class Steps(_OnLoss):
    params = (list(LOSSES), BACKENDS)

    def time_build(self, name, backend):
        self.build()(self.theta)

    def time_loss_and_gradient(self, name, backend):
        # A loss remembers its last parameters, so never ask for the same twice.
        self.theta = self.theta + 1e-9
        self.loss(self.theta)
        float(self.loss.gradient(self.theta)[0])

    def time_algorithm_1_step(self, name, backend):
        rf.train(self.loss, rf.ImplicitGD(0.5, "lbfgs", 10, 0.1), steps=1)

    def time_self_sized_step(self, name, backend):
        rf.train(self.loss, rf.GaussNewton(), steps=1)

    def peakmem_self_sized_step(self, name, backend):
        rf.train(self.loss, rf.GaussNewton(), steps=1)


class Convergence(_OnLoss):
    """Twenty self-sized steps."""

    params = (["100 features", "1000 features", "4 x 12 network"], BACKENDS)
    timeout = 120

    def track_error(self, name, backend):
        return self.case.error(rf.train(self.loss, rf.GaussNewton(), steps=20).solution)

    def track_gradient_norm(self, name, backend):
        return rf.train(self.loss, rf.GaussNewton(), steps=20).gradient_norm[-1]


class Kernels(_OnLoss):
    params = (["NTK network", "4 x 100 network"], BACKENDS)

    def time_ntk(self, name, backend):
        rf.theory.ntk(self.loss, self.theta)

    def time_ntk_drift(self, name, backend):
        rf.theory.ntk_drift(self.loss, 2 * self.theta)
