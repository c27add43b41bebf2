"""What comes before a solve: stating a problem, and placing points. All of it is on the host."""

import numpy as np

import rfsolve as rf
from rfsolve.discrete.galerkin.cells import Cells
from rfsolve.discrete.galerkin.derivation import weak_form
from rfsolve.discrete.galerkin.meshing import first_mesh, integrable
from rfsolve.geometry.placement import Quadrature

from .common import POINTS
from .problems import ROWS

_DOMAINS = ["A1", "A6", "A8", "B11", "C12c"]
LEVELS = {
    "ellipsoid": lambda x, y, z: x**2 + (y / 0.8) ** 2 + ((z + 0.3 * x) / 0.6) ** 2 - 1,
    "cylinder": lambda x, y, z: x**2 + y**2 - 1,
    "rounded prism": lambda x, y, z: x**4 + y**4 - 1,
    "torus": lambda x, y, z: (np.hypot(x, y) - 1) ** 2 + z**2 - 0.16,
    "rounded cube": lambda x, y, z: x**4 + y**4 + z**4 - 1,
}


class Geometry:
    params, param_names = _DOMAINS, ("problem",)

    def setup(self, name):
        self.domain = ROWS[name].build().problem.domain

    def time_build(self, name):
        ROWS[name].build()

    def time_quadrature(self, name):
        self.domain.interior.nodes(Quadrature(24))


class CutCells:
    """The rules of degree 6, for a tolerance of 1e-5, in a body and on its faces."""

    params, param_names = ["ball", *LEVELS], ("shape",)

    def setup(self, name):
        reach = np.array([1.5, 1.5, 1.1])
        body = rf.Implicit(LEVELS[name], -reach, reach) if name in LEVELS else rf.Ball((0, 0, 0), 1)
        u = rf.Field("u", body)
        self.form = weak_form(rf.Problem(rf.laplacian(u) == 1, rf.on(body.boundary, u == 0)))
        self.cells = self._cells()

    def _cells(self):
        with np.errstate(all="ignore"):
            return integrable(first_mesh(self.form), self.form, 6, 1e-5)

    def time_mesh_and_rules(self, name):
        self._cells()

    def time_rules(self, name):
        with np.errstate(all="ignore"):
            cells = Cells(self.cells.mesh, self.cells.count, {})
            return cells.nodes, cells.faces

    def track_cells(self, name):
        return len(self.cells)

    def track_curved_nodes(self, name):
        return sum(len(faces.normals) for faces in self.cells.faces if faces.is_curved)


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
