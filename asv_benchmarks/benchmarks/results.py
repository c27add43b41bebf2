"""What comes after a solve: evaluating, integrating, saving and loading."""

import tempfile
from pathlib import Path

import numpy as np

import rfsolve as rf

from .common import BACKENDS, POINTS, solved

# One cell, and many.
_SOLUTIONS = ["A1", "B1"]


class Solutions:
    params, param_names = (_SOLUTIONS, POINTS, BACKENDS), ("problem", "points", "backend")

    def setup(self, name, count, backend):
        case, self.solution = solved(name, backend)
        self.points = case.problem.domain.sample(count)
        self.gradient = self.solution[rf.grad(self.solution.unknowns["u"])]

    def time_evaluate(self, *_):
        self.solution(self.points)

    def time_gradient(self, *_):
        self.gradient(self.points)

    def peakmem_evaluate(self, *_):
        self.solution(self.points)


class Integrals:
    """The flux through the boundary equals the integral of the Laplacian."""

    params, param_names = (["A1", "A9", "B6"], BACKENDS), ("problem", "backend")

    def setup(self, name, backend):
        _, self.solution = solved(name, backend)
        self.u = self.solution.unknowns["u"]

    def time_interior(self, *_):
        self.solution.integrate(self.u**2)

    def time_flux(self, *_):
        self.solution.integrate(rf.dn(self.u), self.solution.domain.boundary)

    def track_divergence_theorem(self, *_):
        flux = self.solution.integrate(rf.dn(self.u), self.solution.domain.boundary)
        return abs(flux - self.solution.integrate(rf.laplacian(self.u)))

    track_divergence_theorem.unit = "absolute error"


class Files:
    params, param_names = (_SOLUTIONS, BACKENDS), ("problem", "backend")

    def setup(self, name, backend):
        _, self.solution = solved(name, backend)
        self.folder = tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name) / "solution.npz"
        self.solution.save(self.path)

    def teardown(self, *_):
        if hasattr(self, "folder"):
            self.folder.cleanup()

    def time_save(self, *_):
        self.solution.save(self.path)

    def time_load(self, *_):
        rf.load(self.path)

    def track_size(self, *_):
        return self.path.stat().st_size

    track_size.unit = "bytes"

    def track_change(self, *_):
        points = self.solution.domain.sample(1000)
        return float(np.abs(rf.load(self.path)(points) - self.solution(points)).max())

    track_change.unit = "absolute error"
