"""What users do before and after a solve."""

import rfsolve as rf
from rfsolve.geometry.placement import Quadrature

from .problems import ROWS


class Import:
    def timeraw_rfsolve(self):
        return "import rfsolve"

    def timeraw_dependencies(self):
        return "import scipy.linalg, array_api_compat.numpy"


class Geometry:
    params, param_names = ["A1", "A6", "A8", "B11"], ("problem",)

    def setup(self, name):
        self.domain = ROWS[name].build().problem.domain

    def time_build(self, name):
        ROWS[name].build()

    def time_sample(self, name):
        self.domain.sample(100_000)

    def time_quadrature(self, name):
        self.domain.interior.nodes(Quadrature(24))


class Solutions:
    params, param_names = (["A1", "B1"], [1000, 1_000_000]), ("problem", "points")

    def setup(self, name, count):
        problem = ROWS[name].build().problem
        self.solution, self.points = rf.solve(problem, tol=1e-8), problem.domain.sample(count)

    def time_evaluate(self, name, count):
        self.solution(self.points)

    def peakmem_evaluate(self, name, count):
        self.solution(self.points)
