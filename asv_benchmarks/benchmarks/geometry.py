"""What comes before a solve: stating a problem, and placing points. All of it is on the host."""

from rfsolve.geometry.placement import Quadrature

from .common import POINTS
from .problems import ROWS

_DOMAINS = ["A1", "A6", "A8", "B11", "C12c"]


class Geometry:
    params, param_names = _DOMAINS, ("problem",)

    def setup(self, name):
        self.domain = ROWS[name].build().problem.domain

    def time_build(self, name):
        ROWS[name].build()

    def time_quadrature(self, name):
        self.domain.interior.nodes(Quadrature(24))


class Sampling:
    params, param_names = (_DOMAINS, POINTS), ("problem", "points")

    def setup(self, name, count):
        self.domain = ROWS[name].build().problem.domain
        # As many numbers in 100 dimensions as in a few.
        self.count = count // max(1, len(self.domain.coords) // 4)

    def time_interior(self, name, count):
        self.domain.sample(self.count)

    def time_boundary(self, name, count):
        self.domain.boundary.sample(self.count)

    def peakmem_interior(self, name, count):
        self.domain.sample(self.count)
